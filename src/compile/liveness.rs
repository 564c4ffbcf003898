//! When each owner of blocks needs its memory.
//!
//! The steps of all programs are numbered in order, with a function's steps numbered again at each call. A
//! read keeps its variable live back to the last step that is sure to have overwritten all of it; if a loop
//! has begun since that step, it also keeps it to the loop's end, since the next round reads it again. A read
//! with no such step sees an earlier run's values, so its variable is live for good.

use std::collections::HashMap;

use cranelift_entity::PrimaryMap;
use smallvec::SmallVec;

use super::ids::{ControlId, OwnerId, StepId};
use super::placement::Owner;
use super::planner::PlannedCode;
use super::{Op, Span};
use crate::error::{Result, check_limit};
use crate::graph::{Contents, Graph, VariableId};

/// The most ops in all programs together, with calls written out.
const MAX_EXPANDED_OPS: usize = 1 << 24;

#[derive(Clone, Debug, Default)]
pub(super) struct Lifetime {
    pub permanent: bool,
    /// Ascending, disjoint and inclusive ranges of step numbers.
    pub ranges: SmallVec<[(u32, u32); 1]>,
}

impl Lifetime {
    fn include(&mut self, mut start: u32, end: u32) {
        while let Some(&(earlier, _)) = self.ranges.last().filter(|range| range.1 >= start) {
            start = start.min(earlier);
            self.ranges.pop();
        }
        self.ranges.push((start, end));
    }

    pub fn covers(&self, time: u32) -> bool {
        self.permanent || self.meets(time, time)
    }

    pub fn meets(&self, start: u32, end: u32) -> bool {
        self.ranges
            .get(self.ranges.partition_point(|range| range.1 < start))
            .is_some_and(|range| range.0 <= end)
    }
}

/// The step that has each number, with the shift of the calls that it is in.
pub(super) type Order = Vec<(StepId, i32)>;

struct Loop {
    start: u32,
    /// Variables that it reads from outside, with the steps that wrote them.
    carried: HashMap<OwnerId, u32>,
}

struct Analysis<'a> {
    plan: &'a PlannedCode,
    lifetimes: PrimaryMap<OwnerId, Lifetime>,
    /// For each variable, the last step that is sure to have overwritten it.
    overwritten: PrimaryMap<VariableId, Option<u32>>,
    /// Earlier entries of `overwritten`, to undo what a branch did.
    undo: Vec<(VariableId, Option<u32>)>,
    loops: Vec<Loop>,
    order: Order,
    shift: i32,
    ops_seen: usize,
}

/// Gives each owner's lifetime, and the step that has each number.
pub(super) fn analyse(graph: &Graph, plan: &PlannedCode) -> Result<(PrimaryMap<OwnerId, Lifetime>, Order)> {
    let mut analysis = Analysis {
        plan,
        lifetimes: vec![Lifetime::default(); plan.placement.owners.len()].into(),
        overwritten: vec![None; graph.variables.len()].into(),
        undo: Vec::new(),
        loops: Vec::new(),
        order: Vec::new(),
        shift: 0,
        ops_seen: 0,
    };
    for &entry in &plan.code.entries {
        // The host may run the programs in any order, so none can rely on another.
        analysis.optional(entry)?;
    }
    let mut lifetimes = analysis.lifetimes;
    for (variable, lifetime) in graph.variables.iter().zip(lifetimes.values_mut()) {
        lifetime.permanent |= lifetime.ranges.is_empty() || !matches!(variable.contents, Contents::Unset);
    }
    for (_, tensor) in graph.host_reads.iter().chain(&graph.host_writes) {
        for (variable, _) in tensor.regions()? {
            lifetimes[plan.placement.owner_id(Owner::Variable(variable))].permanent = true;
        }
    }
    Ok((lifetimes, analysis.order))
}

impl Analysis<'_> {
    fn now(&self) -> u32 {
        self.order.len() as u32
    }

    fn sequence(&mut self, ops: Span<ControlId>) -> Result<()> {
        let plan = self.plan;
        self.ops_seen += ops.len();
        check_limit(self.ops_seen as u128, MAX_EXPANDED_OPS, || {
            "the number of steps, with calls written out,".into()
        })?;
        for op in ops.of(&plan.code.ops) {
            match *op {
                Op::Step(step) => self.step(step),
                Op::Repeat { count: 0, body } => drop(self.optional(body)?),
                Op::Repeat { count: 1, body } => self.sequence(body)?,
                Op::Call(body, shift) => {
                    self.shift = self.shift.wrapping_add(shift);
                    self.sequence(body)?;
                    self.shift = self.shift.wrapping_sub(shift);
                }
                Op::Repeat { body, .. } => self.looped(|this| this.sequence(body))?,
                Op::While { condition, test, body } => self.looped(|this| {
                    this.sequence(condition)?;
                    this.step(test);
                    this.optional(body).map(drop)
                })?,
                Op::If { test, then, otherwise } => {
                    self.step(test);
                    let (then, otherwise) = (self.optional(then)?, self.optional(otherwise)?);
                    for (variable, time) in then.into_iter().filter(|(v, _)| otherwise.contains_key(v)) {
                        self.overwrite(variable, time);
                    }
                }
                Op::Abort(_) => {}
            }
        }
        Ok(())
    }

    /// Walks ops that may not run, and gives the variables that they overwrite if they do.
    fn optional(&mut self, ops: Span<ControlId>) -> Result<HashMap<VariableId, u32>> {
        let mark = self.undo.len();
        self.sequence(ops)?;
        let mut written = HashMap::new();
        for (variable, earlier) in self.undo.drain(mark..).rev() {
            if let Some(time) = std::mem::replace(&mut self.overwritten[variable], earlier) {
                written.entry(variable).or_insert(time);
            }
        }
        Ok(written)
    }

    fn looped(&mut self, body: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.loops.push(Loop { start: self.now(), carried: HashMap::new() });
        body(self)?;
        let end = self.now().saturating_sub(1);
        for (variable, written) in self.loops.pop().expect("loops nest").carried {
            self.lifetimes[variable].include(written, end);
        }
        Ok(())
    }

    fn step(&mut self, step: StepId) {
        let (plan, now) = (self.plan, self.now());
        self.lifetimes[plan.placement.owner_id(Owner::Step(step))].include(now, now);
        for (&id, effect) in &plan.effects[step].0 {
            let owner = plan.placement.owner_id(Owner::Variable(id));
            let lifetime = &mut self.lifetimes[owner];
            match self.overwritten[id] {
                _ if !effect.reads => lifetime.include(now, now),
                None => lifetime.permanent = true,
                Some(written) => {
                    lifetime.include(written, now);
                    if let Some(outermost) = self.loops.iter_mut().find(|open| open.start > written) {
                        outermost.carried.insert(owner, written);
                    }
                }
            }
        }
        plan.code.steps[step].born.iter().for_each(|&id| self.overwrite(id, now));
        self.order.push((step, self.shift));
    }

    fn overwrite(&mut self, variable: VariableId, time: u32) {
        self.undo.push((variable, self.overwritten[variable].replace(time)));
    }
}
