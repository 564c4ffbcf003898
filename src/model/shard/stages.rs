//! Puts each op into a stage, and finds the transfers between the stages.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::error::{Error, Result};
use crate::model::ir::{Phase, Role};
use crate::model::ops::Duplicate;
use crate::model::passes::{Readback, Timing};
use crate::model::{Model, Op, OpId, Options, Origin, TensorId};

/// When and where a stage runs. Each tick of a micro-batch has one stage, and each tick of an update one for every chip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::model) struct Slot {
    pub phase: Phase,
    pub tick: usize,
    pub chip: usize,
}

#[derive(Clone, Debug)]
pub(in crate::model) struct Stage {
    pub slot: Slot,
    /// The whole model with the stage's ops alone. What it gets from other stages are its inputs.
    pub model: Model,
    /// What other stages or the host read of it.
    pub results: Vec<TensorId>,
}

/// A value on its way from one stage to another.
#[derive(Clone, Debug)]
pub(in crate::model) struct Transfer {
    /// The value, as the reading stage knows it.
    pub tensor: TensorId,
    /// The same, or a copy that is taken before it changes.
    pub sent: TensorId,
    pub from: usize,
    pub to: usize,
    /// For how many micro-batches the reading chip holds a value at once.
    pub depth: usize,
}

/// The stages in the order of their slots.
#[derive(Clone, Debug)]
pub(in crate::model) struct Sharding {
    pub stages: Vec<Stage>,
    pub transfers: Vec<Transfer>,
    /// For each readback, the stage that has its source.
    pub senders: Vec<usize>,
    /// The rounds of a step, each of which ends with the update, and the micro-batches of a round.
    pub counts: [usize; 2],
    pub pipelined: bool,
}

struct Placer<'a> {
    model: &'a Model,
    chips: usize,
    /// The slot that makes each tensor, or that takes an input from the host.
    made: HashMap<TensorId, Slot>,
    /// The chip that holds each weight and state.
    homes: HashMap<TensorId, usize>,
    /// For a weight or a state, the latest slot of its own chip that reads it.
    last_reads: HashMap<TensorId, Slot>,
    /// Likewise the one that changes it.
    changes: HashMap<TensorId, Slot>,
    /// The views of weights, state and constants, with the ones that they view. Every stage that reads one makes it.
    free: HashMap<TensorId, Vec<TensorId>>,
    slots: HashMap<OpId, Slot>,
}

impl<'a> Placer<'a> {
    /// The first slot of a chip from this tick on. A micro-batch goes back and forth along the chips.
    fn next_slot(&self, phase: Phase, tick: usize, chip: usize) -> Slot {
        let period = 2 * (self.chips - 1);
        let is_there =
            |tick: &usize| phase == Phase::Update || (tick % period).min(period - tick % period) == chip;
        Slot { phase, tick: (tick..).find(is_there).expect("each chip has its turn"), chip }
    }

    /// What an op reads, with the sources of free views in place of those.
    fn behind(&self, op: &Op) -> Vec<TensorId> {
        op.inputs.iter().flat_map(|input| self.free.get(input).cloned().unwrap_or(vec![*input])).collect()
    }

    /// State lies with the weight, or the anchor, that it is laid out like.
    fn home(&self, stored: TensorId) -> Option<usize> {
        self.homes.get(&stored).copied().or_else(|| self.chip_of(self.model.info(stored).like?))
    }

    fn chip_of(&self, tensor: TensorId) -> Option<usize> {
        self.made.get(&tensor).map(|slot| slot.chip).or_else(|| self.home(tensor))
    }

    fn place(&mut self, op: &Op) {
        let (model, reads) = (self.model, self.behind(op));
        let is_held =
            |tensor: &TensorId| model.info(*tensor).producer().is_none() && !model.info(*tensor).is_input();
        if op.traits().view && reads.iter().all(is_held) {
            return self.free.extend(op.outputs.iter().map(|&output| (output, reads.clone())));
        }
        let makers = Vec::from_iter(reads.iter().filter_map(|input| self.made.get(input).copied()));
        let own = if op.place.role == Role::Update { Phase::Update } else { op.phase };
        // The sum of the gradients is taken in every micro-batch, whoever added it.
        let sums = op.phase == Phase::MicroBatch && model.accumulation > Some(1);
        let phase = makers.iter().map(|slot| slot.phase).fold(if sums { op.phase } else { own }, Phase::max);
        let largest =
            || reads.iter().filter_map(|&it| Some((model.info(it).ty.bytes(), self.chip_of(it)?))).max();
        let chip = op.modified().find_map(|stored| self.home(stored)).or(op.place.chip);
        let chip = chip.or_else(|| largest().map(|(_, chip)| chip)).unwrap_or(0);

        let stored = Vec::from_iter(reads.iter().copied().filter(|&input| model.info(input).is_stored()));
        for &stored in &stored {
            // The seed starts from the first chip, which every micro-batch visits first.
            let first = if Some(stored) == model.seed { 0 } else { chip };
            let home = self.home(stored).unwrap_or(first);
            let weight = model.info(stored).like.filter(|&like| model.info(like).is_stored());
            self.homes.extend([stored].into_iter().chain(weight).map(|stored| (stored, home)));
        }
        let lenders = stored.iter().map(|stored| self.homes[stored]).filter(|&home| home != chip);
        let lenders = lenders.map(|home| self.next_slot(phase, 0, home));
        let readers = op.modified().filter_map(|stored| self.last_reads.get(&stored).copied());
        let changers = stored.iter().filter_map(|stored| self.changes.get(stored).copied());
        let after = makers
            .into_iter()
            .chain(lenders)
            .chain(readers)
            .chain(changers)
            .filter(|slot| slot.phase == phase);
        let turn =
            if phase == Phase::MicroBatch && op.place.role != Role::Forward { self.chips - 1 } else { 0 };
        let slot = self.next_slot(
            phase,
            after.map(|slot| slot.tick + usize::from(slot.chip != chip)).fold(turn, usize::max),
            chip,
        );

        for stored in
            stored.into_iter().filter(|stored| self.homes[stored] == chip && Some(*stored) != model.seed)
        {
            self.last_reads.entry(stored).and_modify(|last| *last = slot.max(*last)).or_insert(slot);
        }
        for &input in reads.iter().filter(|&&input| model.info(input).is_input()) {
            self.made.entry(input).or_insert(slot);
        }
        self.made.extend(op.outputs.iter().map(|&output| (output, slot)));
        self.changes.extend(op.modified().map(|stored| (stored, slot)));
        self.slots.insert(op.id, slot);
    }
}

/// What one slot does.
#[derive(Default)]
struct Contents {
    ops: BTreeSet<OpId>,
    /// The tensors that it reads or gives, other than its ops' own outputs.
    needs: BTreeSet<TensorId>,
}

impl Contents {
    fn need(&mut self, placer: &Placer, tensors: &[TensorId]) {
        let mut open = tensors.to_vec();
        while let Some(tensor) = open.pop() {
            match placer.model.info(tensor).producer().filter(|_| placer.free.contains_key(&tensor)) {
                Some(view) if self.ops.insert(view) => open.extend(&placer.model.ops[view.index()].inputs),
                Some(_) => {}
                None => _ = self.needs.insert(tensor),
            }
        }
    }
}

impl Sharding {
    /// `order` is a schedule of the whole model.
    pub fn new(model: &Model, order: &[OpId], readbacks: &[Readback], options: &Options) -> Result<Self> {
        let (made, homes, last_reads, changes, free, slots) = Default::default();
        let mut placer =
            Placer { model, chips: options.chips, made, homes, last_reads, changes, free, slots };
        // The forward ops go first, since they settle where the weights are. One that changes a weight waits for its
        // readers, and what only fetches a weight or a state for the host joins the stage that changes it.
        let (mut late, mut fetching) = (BTreeSet::new(), Vec::new());
        for op in model.ops() {
            let waits = op
                .inputs
                .iter()
                .filter_map(|&input| model.info(input).producer())
                .any(|maker| late.contains(&maker));
            if waits
                || op.place.role != Role::Forward
                || op.place.chip.is_some() && op.modified().next().is_some()
            {
                late.insert(op.id);
            } else if op.place.chip.is_none() {
                fetching.push(op);
            } else {
                placer.place(op);
            }
        }
        let scheduled = order.iter().filter(|op| late.contains(op)).map(|op| &model.ops[op.index()]);
        scheduled.chain(fetching).for_each(|op| placer.place(op));

        let mut contents = BTreeMap::<Slot, Contents>::new();
        for op in model.ops() {
            let Some(&slot) = placer.slots.get(&op.id) else { continue };
            let stage = contents.entry(slot).or_default();
            stage.ops.insert(op.id);
            stage.need(&placer, &op.inputs);
        }
        let unread =
            model.tensors.iter().filter(|info| matches!(info.origin, Origin::Weight(_))).map(|info| info.id);
        let mut senders = Vec::new();
        for tensor in readbacks.iter().map(|readback| readback.source).chain(unread) {
            let slot = placer.settle(tensor);
            contents.entry(slot).or_default().need(&placer, &[tensor]);
            senders.push(slot);
        }
        senders.truncate(readbacks.len());
        let counts = model.accumulation.map_or([1, options.batches], |each| [options.batches, each]);
        Splitter::new(&placer, options.pipeline, counts).split(contents, readbacks, &senders)
    }
}

impl Placer<'_> {
    /// The slot that has a tensor for the host, which need not be one that any op reads.
    fn settle(&mut self, tensor: TensorId) -> Slot {
        if let Some(&change) = self.changes.get(&tensor) {
            return change;
        }
        let sources = self.free.get(&tensor).cloned().unwrap_or(vec![tensor]);
        let stored =
            Vec::from_iter(sources.into_iter().filter(|&source| self.model.info(source).is_stored()));
        stored.iter().for_each(|&stored| _ = self.homes.insert(stored, self.home(stored).unwrap_or(0)));
        let slot = self.next_slot(
            Phase::MicroBatch,
            0,
            stored.iter().map(|stored| self.homes[stored]).max().unwrap_or(0),
        );
        match self.model.info(tensor).is_input() {
            true => *self.made.entry(tensor).or_insert(slot),
            false => self.made.get(&tensor).copied().unwrap_or(slot),
        }
    }
}

/// Makes the stages' models.
struct Splitter<'a> {
    placer: &'a Placer<'a>,
    pipelined: bool,
    counts: [usize; 2],
    /// The tensors that are the same in every micro-batch of a round, and those that may share memory with changing state.
    steady: Vec<bool>,
    aliases_state: Vec<bool>,
}

impl<'a> Splitter<'a> {
    fn new(placer: &'a Placer<'a>, pipelined: bool, counts: [usize; 2]) -> Self {
        let model = placer.model;
        let change = |tensor| placer.changes.get(&tensor).map(|slot| slot.phase);
        let mut steady = Vec::from_iter(
            model.tensors.iter().map(|info| !info.is_input() && change(info.id) != Some(Phase::MicroBatch)),
        );
        let mut aliases_state = vec![false; model.tensors.len()];
        for op in model.ops() {
            let traits = op.traits();
            let is_steady = traits.pure && op.inputs.iter().all(|input| steady[input.index()]);
            let changing = |input: TensorId| aliases_state[input.index()] || change(input).is_some();
            let aliases = (traits.view || !traits.modifies.is_empty())
                && op.inputs.iter().any(|&input| changing(input));
            op.outputs.iter().for_each(|output| {
                (steady[output.index()], aliases_state[output.index()]) = (is_steady, aliases)
            });
        }
        Self { placer, pipelined, counts, steady, aliases_state }
    }

    /// The slot that a reader in `slot` gets a tensor from, unless it has the tensor itself.
    fn lender(&self, tensor: TensorId, slot: Slot) -> Result<Option<Slot>> {
        let placer = self.placer;
        let Some(&home) = placer.homes.get(&tensor) else {
            return Ok(placer.made.get(&tensor).copied().filter(|&maker| maker != slot));
        };
        let change = placer.changes.get(&tensor).copied().filter(|change| change.phase == slot.phase);
        let overlaps = self.pipelined && self.counts[1] > 1 && slot.phase == Phase::MicroBatch;
        let is_direct = slot.chip == home && change.is_none_or(|change| slot <= change);
        let holder = if is_direct { slot } else { placer.next_slot(slot.phase, 0, home) };
        if overlaps && change.is_some_and(|change| change != holder) {
            let cause = "one stage reads it and a later one changes it for the next micro-batch, so they cannot be pipelined";
            return Err(Error::unsupported(format!("'{}'", placer.model.info(tensor).label()), cause));
        }
        Ok((!is_direct).then_some(holder))
    }

    fn split(
        &self,
        mut contents: BTreeMap<Slot, Contents>,
        readbacks: &[Readback],
        senders: &[Slot],
    ) -> Result<Sharding> {
        let mut routes = Vec::new();
        for (&slot, stage) in &contents {
            for &tensor in &stage.needs {
                routes.extend(self.lender(tensor, slot)?.map(|lender| (tensor, lender, slot)));
            }
        }
        routes.iter().for_each(|&(_, lender, _)| _ = contents.entry(lender).or_default());
        let numbers: HashMap<_, _> = contents.keys().copied().zip(0..).collect();
        let mut stages = Vec::from_iter(contents.iter().map(|(&slot, stage)| self.stage(slot, stage)));

        let (mut transfers, mut copies) = (Vec::new(), HashMap::new());
        for (tensor, lender, reader) in routes {
            let (from, to) = (numbers[&lender], numbers[&reader]);
            let may_change =
                self.aliases_state[tensor.index()] || self.placer.changes.get(&tensor) == Some(&lender);
            let sent = match copies.get(&(tensor, from)) {
                Some(&copy) => copy,
                None if may_change => stages[from].model.apply(Duplicate, &[tensor])?,
                None => tensor,
            };
            copies.insert((tensor, from), sent);
            stages[from].results.push(sent);
            let input = &mut stages[to].model.tensors[tensor.index()];
            (input.origin, input.like) = (Origin::Input, None);
            transfers.push(Transfer { tensor, sent, from, to, depth: self.depth(tensor, lender, reader) });
        }
        let senders = Vec::from_iter(senders.iter().map(|slot| numbers[slot]));
        readbacks
            .iter()
            .zip(&senders)
            .for_each(|(readback, &from)| stages[from].results.push(readback.source));
        for stage in &mut stages {
            stage.results.sort_unstable();
            stage.results.dedup();
        }
        Ok(Sharding { stages, transfers, senders, counts: self.counts, pipelined: self.pipelined })
    }

    /// A value is held from the end of its maker's tick to its reader's, and each tick starts another micro-batch.
    fn depth(&self, tensor: TensorId, lender: Slot, reader: Slot) -> usize {
        if !self.pipelined || reader.phase == Phase::Update || self.steady[tensor.index()] {
            return 1;
        }
        (reader.tick - lender.tick).min(self.counts[1])
    }

    fn stage(&self, slot: Slot, contents: &Contents) -> Stage {
        let mut model = self.placer.model.clone();
        model.remove(model.ops().map(Op::id).filter(|op| !contents.ops.contains(op)).collect());
        model.anchors.clear();
        model.constraints.retain(|(first, then)| contents.ops.contains(first) && contents.ops.contains(then));
        // The weights that it holds are made whether or not an op reads them.
        let held = contents.needs.iter().filter(|tensor| self.placer.homes.get(tensor) == Some(&slot.chip));
        Stage {
            slot,
            results: held
                .copied()
                .filter(|&tensor| matches!(model.info(tensor).origin, Origin::Weight(_)))
                .collect(),
            model,
        }
    }
}

impl Stage {
    /// Its results, as the passes take them.
    pub fn readbacks(&self) -> Vec<Readback> {
        let lasting =
            |&source| Readback { anchor: source, source, timing: Timing::EndOfStep, counts: [1, 1] };
        self.results.iter().map(lasting).collect()
    }
}
