//! When each owner of blocks needs its memory.
//!
//! The steps of all programs are numbered in order, with a function's steps numbered again at each call. A
//! read keeps its variable live back to the last step that is sure to have overwritten all of it; if a loop
//! has begun since that step, it also keeps it to the loop's end, since the next round reads it again. A read
//! with no such step sees an earlier run's values, so its variable is live for good.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::planner::Plan;
use super::{Op, Span};
use crate::error::{Result, check_limit};
use crate::graph::{Contents, Graph};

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

struct Loop {
    start: u32,
    /// Variables that it reads from outside, with the steps that wrote them.
    carried: HashMap<usize, u32>,
}

struct Analysis<'a> {
    plan: &'a Plan,
    lifetimes: Vec<Lifetime>,
    /// For each variable, the last step that is sure to have overwritten it.
    overwritten: Vec<Option<u32>>,
    /// Earlier entries of `overwritten`, to undo what a branch did.
    undo: Vec<(usize, Option<u32>)>,
    loops: Vec<Loop>,
    /// The step that has each number so far.
    order: Vec<u32>,
    ops_seen: usize,
}

/// Gives each owner's lifetime, and the step that has each number.
pub(super) fn analyse(graph: &Graph, plan: &Plan) -> Result<(Vec<Lifetime>, Vec<u32>)> {
    let mut analysis = Analysis {
        plan,
        lifetimes: vec![Lifetime::default(); plan.placement.owners.len()],
        overwritten: vec![None; graph.variables.len()],
        undo: Vec::new(),
        loops: Vec::new(),
        order: Vec::new(),
        ops_seen: 0,
    };
    for &entry in &plan.code.entries {
        // The host may run the programs in any order, so none can rely on another.
        analysis.optional(entry)?;
    }
    let mut lifetimes = analysis.lifetimes;
    for (variable, lifetime) in graph.variables.iter().zip(&mut lifetimes) {
        lifetime.permanent |= lifetime.ranges.is_empty() || !matches!(variable.contents, Contents::Unset);
    }
    for (_, tensor) in graph.host_reads.iter().chain(&graph.host_writes) {
        tensor.regions()?.into_iter().for_each(|(variable, _)| lifetimes[variable.index()].permanent = true);
    }
    Ok((lifetimes, analysis.order))
}

impl Analysis<'_> {
    fn now(&self) -> u32 {
        self.order.len() as u32
    }

    fn sequence(&mut self, ops: Span) -> Result<()> {
        let plan = self.plan;
        self.ops_seen += ops.range().len();
        check_limit(self.ops_seen as u128, MAX_EXPANDED_OPS, || {
            "the number of steps, with calls written out,".into()
        })?;
        for op in ops.of(&plan.code.ops) {
            match *op {
                Op::Step(step) => self.step(step),
                Op::Repeat { count: 0, body } => drop(self.optional(body)?),
                Op::Call(body) | Op::Repeat { count: 1, body } => self.sequence(body)?,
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
    fn optional(&mut self, ops: Span) -> Result<HashMap<usize, u32>> {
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

    fn step(&mut self, step: usize) {
        let (plan, now) = (self.plan, self.now());
        self.lifetimes[self.overwritten.len() + step].include(now, now);
        for (id, effect) in &plan.effects[step].0 {
            let lifetime = &mut self.lifetimes[id.index()];
            match self.overwritten[id.index()] {
                _ if !effect.reads => lifetime.include(now, now),
                None => lifetime.permanent = true,
                Some(written) => {
                    lifetime.include(written, now);
                    if let Some(outermost) = self.loops.iter_mut().find(|open| open.start > written) {
                        outermost.carried.insert(id.index(), written);
                    }
                }
            }
        }
        plan.code.steps[step].born.iter().for_each(|id| self.overwrite(id.index(), now));
        self.order.push(step as u32);
    }

    fn overwrite(&mut self, variable: usize, time: u32) {
        self.undo.push((variable, self.overwritten[variable].replace(time)));
    }
}
