//! Confirms an executable against its source by running both on symbols.
//!
//! Every value that is written gets a new symbol. The source programs move symbols between elements of
//! variables, one element at a time. The executable moves them between bytes of tile memory, through its own
//! moves and addresses. Whenever a vertex, a stream or the host reads, the two must hold the same symbols, and
//! whatever a step writes must end on the tile that it is mapped to. So a wrong move, a missing one, and memory
//! reused too early all show, without this module knowing how exchange, liveness or allocation are planned.
//!
//! It follows a few paths, not all: every program runs several times, loops go round up to twice, branches go
//! each way, and the tiles of a step take their turns in both orders.

mod shadow;
mod steps;

use shadow::Shadow;
use steps::Checker;

use super::ids::{ControlId, StepId};
use super::{Image, Op, Span};
use crate::error::{Error, Result};
use crate::graph::{Graph, Program, ProgramStep};

/// Loops nested deeper than this go round once, to keep the walk short.
const REPEATED_DEPTH: usize = 3;

pub(super) fn check(graph: &Graph, programs: &[Program], image: &Image) -> Result<()> {
    let mut checker = Checker::new(graph, image, Shadow::new(image));
    checker.load().map_err(|cause| bad_plan("loading", cause))?;
    let branches = image.code.ops.values().any(|op| matches!(op, Op::If { .. } | Op::While { .. }));
    for pass in 0..if branches { 4 } else { 2 } {
        checker.backwards = pass % 2 == 1;
        let mut walk = Walk { checker: &mut checker, pass, decisions: 0 };
        for turn in 0..programs.len() {
            let index = if pass % 2 == 0 { turn } else { programs.len() - 1 - turn };
            walk.sequence(&programs[index], image.code.entries[index], 0)?;
            walk.checker.host_reads().map_err(|cause| bad_plan("host read", cause))?;
        }
    }
    Ok(())
}

fn bad_plan(step: &str, cause: String) -> Error {
    Error::BadPlan { step: step.into(), cause }
}

struct Walk<'c, 'a> {
    checker: &'c mut Checker<'a>,
    pass: usize,
    decisions: u32,
}

impl Walk<'_, '_> {
    /// All yes, then all no, then two opposite mixtures.
    fn decide(&mut self) -> bool {
        self.decisions += 1;
        let mixture = self.pass >= 2 && self.decisions.count_ones() % 2 == 1;
        mixture == (self.pass % 2 == 1)
    }

    fn sequence(&mut self, program: &Program, ops: Span<ControlId>, depth: usize) -> Result<()> {
        let (graph, code) = (self.checker.graph, &self.checker.image.code);
        let differs = || bad_plan("control", "the compiled control flow is not the program's".into());
        let steps = || program.steps.iter().filter(|step| !matches!(step, ProgramStep::Label(_)));
        if steps().count() != ops.len() {
            return Err(differs());
        }
        let rounds = if depth < REPEATED_DEPTH { 2 } else { 1 };
        for pair in steps().zip(ops.of(&code.ops)) {
            match pair {
                (source, &Op::Step(step)) => self.step(source, step)?,
                (ProgramStep::Repeat { count, body }, &Op::Repeat { count: times, body: ops })
                    if *count == times =>
                {
                    (0..times.min(rounds)).try_for_each(|_| self.sequence(body, ops, depth + 1))?;
                }
                (
                    source @ ProgramStep::While { condition, body, .. },
                    &Op::While { condition: first, test, body: ops },
                ) => {
                    let rounds = if self.decide() { rounds } else { 0 };
                    for round in 0..=rounds {
                        self.sequence(condition, first, depth + 1)?;
                        self.step(source, test)?;
                        if round < rounds {
                            self.sequence(body, ops, depth + 1)?;
                        }
                    }
                }
                (
                    source @ ProgramStep::If { then, otherwise, .. },
                    &Op::If { test, then: yes, otherwise: no },
                ) => {
                    self.step(source, test)?;
                    let (branch, ops) = if self.decide() { (then, yes) } else { (otherwise, no) };
                    self.sequence(branch, ops, depth)?;
                }
                (ProgramStep::Call(function), &Op::Call(ops, _)) => {
                    self.sequence(&graph.functions[function.index], ops, depth)?
                }
                (ProgramStep::Abort(_), Op::Abort(_)) => {}
                _ => return Err(differs()),
            }
        }
        Ok(())
    }

    fn step(&mut self, source: &ProgramStep, step: StepId) -> Result<()> {
        let step = &self.checker.image.code.steps[step];
        self.checker.step(source, step).map_err(|cause| bad_plan(&step.name, cause))
    }
}

#[cfg(test)]
mod tests;
