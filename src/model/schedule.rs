//! Puts the ops in order, with few tensors live at a time.
//!
//! Two rules decide. An op that frees more bytes than it takes runs as soon as it is ready. Every other op waits
//! until something needs it: a depth-first walk back from the results gives that order, and takes the longest
//! chain first, so that a short one, such as a view of a weight, ends up right before its reader. Both rules look
//! only at an op's surroundings, so equal layers get equal orders, which the outliner relies on.

use std::cmp::Reverse;
use std::collections::{HashSet, VecDeque};

use smallvec::SmallVec;

use super::passes::Readers;
use super::{Model, Op, OpId, TensorId, TieBreak};
use crate::error::{Error, Result};

/// The most ops of a cycle that a message lists.
const SHOWN_OF_CYCLE: usize = 12;

pub(super) fn schedule(model: &Model, tie_break: TieBreak) -> Result<Vec<OpId>> {
    let readers = Readers::new(model);
    let edges = Edges::new(model, &readers)?;
    let on_demand = edges.demand_order(model, tie_break)?;
    let mut scheduler = Scheduler::new(model, &readers, &edges);
    for op in on_demand {
        let mut next = (!scheduler.taken[op]).then_some(op);
        while let Some(op) = next {
            scheduler.run(op);
            next = match tie_break {
                TieBreak::Newest => scheduler.freeing.pop_back(),
                TieBreak::Oldest => scheduler.freeing.pop_front(),
            };
        }
    }
    Ok(scheduler.order)
}

type Neighbours = SmallVec<[usize; 4]>;

/// What must run before what, by the ops' indices. A pruned op stays as a node, to pass its constraints on.
struct Edges {
    before: Vec<Neighbours>,
    after: Vec<Neighbours>,
}

impl Edges {
    fn new(model: &Model, readers: &Readers) -> Result<Self> {
        let mut edges = Self {
            before: vec![Neighbours::new(); model.ops.len()],
            after: vec![Neighbours::new(); model.ops.len()],
        };
        for op in model.ops() {
            op.inputs
                .iter()
                .filter_map(|&input| model.info(input).producer())
                .for_each(|first| edges.add(first, op.id));
            op.modified().for_each(|tensor| edges.read_before_change(model, readers, tensor, op));
        }
        for &(first, then) in &model.constraints {
            let [first_op, then_op] = [first, then].map(|op| &model.ops[op.index()]);
            if first_op.phase > then_op.phase {
                let cause = format!(
                    "{} follows all micro-batches, so it cannot precede {}",
                    first_op.describe(),
                    then_op.describe()
                );
                return Err(Error::invalid("schedule", cause));
            }
            edges.add(first, then);
        }
        Ok(edges)
    }

    fn add(&mut self, first: OpId, then: OpId) {
        self.before[then.index()].push(first.index());
        self.after[first.index()].push(then.index());
    }

    /// Puts the readers of a tensor, and of its views, before the op that changes it.
    fn read_before_change(&mut self, model: &Model, readers: &Readers, tensor: TensorId, changer: &Op) {
        let (mut aliases, mut seen) = (vec![tensor], HashSet::from([changer.id]));
        while let Some(alias) = aliases.pop() {
            for reader in readers.of(alias).iter().filter(|&&reader| seen.insert(reader)) {
                let reader = &model.ops[reader.index()];
                if reader.phase == changer.phase {
                    self.add(reader.id, changer.id);
                }
                if reader.traits().view {
                    aliases.extend(&reader.outputs);
                }
            }
        }
    }

    /// The length of the longest chain of ops before each one.
    fn depths(&self, model: &Model) -> Result<Vec<usize>> {
        let mut waiting: Vec<_> = self.before.iter().map(Neighbours::len).collect();
        let mut ready: Vec<_> = (0..waiting.len()).filter(|&op| waiting[op] == 0).collect();
        let mut depths = vec![0; waiting.len()];
        while let Some(op) = ready.pop() {
            for &next in &self.after[op] {
                depths[next] = depths[next].max(depths[op] + 1);
                waiting[next] -= 1;
                ready.extend((waiting[next] == 0).then_some(next));
            }
        }
        match waiting.iter().position(|&count| count > 0) {
            Some(stuck) => Err(self.cycle(model, stuck, &waiting)),
            None => Ok(depths),
        }
    }

    /// Every stuck op waits for another, so walking back from one must come round.
    fn cycle(&self, model: &Model, stuck: usize, waiting: &[usize]) -> Error {
        let back = |op: usize| {
            *self.before[op].iter().find(|&&earlier| waiting[earlier] > 0).expect("it waits for one")
        };
        let mut seen = HashSet::new();
        let start = std::iter::successors(Some(stuck), |&op| Some(back(op))).find(|&op| !seen.insert(op));
        let mut cycle: Vec<_> =
            std::iter::successors(start, |&op| Some(back(op)).filter(|&op| Some(op) != start)).collect();
        cycle[1..].reverse();
        let mut names: Vec<_> =
            cycle.iter().take(SHOWN_OF_CYCLE).map(|&op| model.ops[op].describe()).collect();
        names
            .extend((cycle.len() > SHOWN_OF_CYCLE).then(|| format!("{} more", cycle.len() - SHOWN_OF_CYCLE)));
        Error::invalid(
            "schedule",
            format!("these ops form a cycle, each due before the next: {}", names.join(", ")),
        )
    }

    /// All ops, each just before it is first needed.
    fn demand_order(&self, model: &Model, tie_break: TieBreak) -> Result<Vec<usize>> {
        let depths = self.depths(model)?;
        let phase = |op: usize| model.ops[op].phase;
        let age = |op: usize| if tie_break == TieBreak::Newest { usize::MAX - op } else { op };
        let mut results: Vec<_> = (0..depths.len())
            .filter(|&op| self.after[op].iter().all(|&next| phase(next) != phase(op)))
            .collect();
        results.sort_unstable_by_key(|&op| Reverse((phase(op), depths[op], age(op))));

        let mut stack: Vec<_> = results.into_iter().map(|op| (op, false)).collect();
        let (mut order, mut opened) = (Vec::with_capacity(depths.len()), vec![false; depths.len()]);
        while let Some((op, finished)) = stack.pop() {
            if finished {
                order.push(op);
            } else if !std::mem::replace(&mut opened[op], true) {
                stack.push((op, true));
                let first = stack.len();
                stack.extend(
                    self.before[op]
                        .iter()
                        .filter(|&&earlier| !opened[earlier])
                        .map(|&earlier| (earlier, false)),
                );
                stack[first..].sort_unstable_by_key(|&(op, _)| (depths[op], Reverse(age(op))));
            }
        }
        Ok(order)
    }
}

struct Scheduler<'a> {
    model: &'a Model,
    readers: &'a Readers,
    edges: &'a Edges,
    /// For each op, the ops before it that have not run.
    waiting: Vec<usize>,
    /// For each op, the bytes that it would free if it ran now, less those that it takes.
    gain: Vec<i64>,
    /// For each tensor, the readers that have not run.
    unread: Vec<usize>,
    ran: Vec<bool>,
    /// Whether an op has run or is in `freeing`.
    taken: Vec<bool>,
    freeing: VecDeque<usize>,
    order: Vec<OpId>,
}

impl<'a> Scheduler<'a> {
    fn new(model: &'a Model, readers: &'a Readers, edges: &'a Edges) -> Self {
        let mut gain = vec![0; model.ops.len()];
        for info in &model.tensors {
            if let (Some(producer), [first, others @ ..]) = (info.producer(), readers.of(info.id)) {
                gain[producer.index()] -= info.ty.bytes() as i64;
                gain[first.index()] += if others.is_empty() { info.ty.bytes() as i64 } else { 0 };
            }
        }
        Self {
            model,
            readers,
            edges,
            waiting: edges.before.iter().map(Neighbours::len).collect(),
            gain,
            unread: model.tensors.iter().map(|info| readers.of(info.id).len()).collect(),
            ran: vec![false; model.ops.len()],
            taken: vec![false; model.ops.len()],
            freeing: VecDeque::new(),
            order: Vec::new(),
        }
    }

    fn run(&mut self, index: usize) {
        let op = &self.model.ops[index];
        (self.ran[index], self.taken[index]) = (true, true);
        let mut changed = self.edges.after[index].clone();
        changed.iter().for_each(|&next| self.waiting[next] -= 1);
        if self.model.lists(op.id) {
            self.order.push(op.id);
            let mut inputs: SmallVec<[_; 4]> = op.inputs.iter().copied().collect();
            inputs.sort_unstable();
            inputs.dedup();
            changed.extend(inputs.into_iter().filter_map(|input| self.read(input)));
        }
        changed.sort_unstable();
        for next in changed {
            let ready = self.waiting[next] == 0 && self.model.ops[next].phase == op.phase;
            if ready && self.gain[next] > 0 && !std::mem::replace(&mut self.taken[next], true) {
                self.freeing.push_back(next);
            }
        }
    }

    /// Counts one read, and gives the op that is thereby left to free the tensor.
    fn read(&mut self, tensor: TensorId) -> Option<usize> {
        let info = self.model.info(tensor);
        self.unread[tensor.index()] -= 1;
        if self.unread[tensor.index()] != 1 || info.producer().is_none() {
            return None;
        }
        let last = self.readers.of(tensor).iter().map(|op| op.index()).find(|&op| !self.ran[op])?;
        self.gain[last] += info.ty.bytes() as i64;
        Some(last)
    }
}
