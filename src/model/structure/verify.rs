//! Checks a structure against its plan, and shares no logic with the passes that made it.

use std::collections::HashMap;

use super::form::{Statement, Structure};
use crate::error::{Error, Result};
use crate::model::ir::Phase;
use crate::model::passes::Timing;
use crate::model::{Plan, TensorId};

/// Every op must run once and in order, with a region for each body. Once there are transfers, each anchor must be sent
/// once, after it is made. Once there are loops, all must run as often as their phase and timing say.
pub(super) fn verify(structure: &Structure, pass: &str) -> Result<()> {
    let mut walk = Walk { structure, next: 0, runs: Vec::new(), sent: HashMap::new(), has_loops: false };
    let checked = walk.region(&structure.main, 1).and_then(|()| walk.finish());
    checked.map_err(|cause| Error::BadPlan { step: pass.into(), cause })
}

struct Walk<'a> {
    structure: &'a Structure<'a>,
    /// The position of the op that is due.
    next: usize,
    /// How often each op runs in a step.
    runs: Vec<u128>,
    /// For each tensor that is sent: how often, and how many ops come before that.
    sent: HashMap<TensorId, (u128, usize)>,
    has_loops: bool,
}

impl Walk<'_> {
    fn region(&mut self, region: &[Statement], times: u128) -> Result<(), String> {
        for statement in region {
            let ops = match statement {
                Statement::Op { position, .. } => *position..position + 1,
                Statement::Call { function, positions } => {
                    let inner = self.structure.functions[*function].iter().filter_map(Statement::positions);
                    if inner.map(|ops| ops.len()).sum::<usize>() != positions.len() {
                        return Err(format!("function {function} is not as long as the ops {positions:?}"));
                    }
                    positions.clone()
                }
                Statement::Send(tensor) if self.sent.insert(*tensor, (times, self.next)).is_some() => {
                    return Err(format!("{tensor:?} is sent twice"));
                }
                Statement::Send(_) | Statement::Receive(_) => continue,
                Statement::Repeat { count, body, .. } => {
                    self.has_loops = true;
                    self.region(body, times * *count as u128)?;
                    continue;
                }
            };
            if ops.start != self.next {
                return Err(format!("the op at {} runs where the one at {} is due", ops.start, self.next));
            }
            self.next = ops.end;
            self.runs.resize(self.next, times);
        }
        Ok(())
    }

    fn finish(&self) -> Result<(), String> {
        let plan = self.structure.plan;
        if self.next != plan.order.len() {
            return Err(format!("{} of {} ops run", self.next, plan.order.len()));
        }
        let due = |phase| if self.has_loops { runs_in_a_step(plan, phase) } else { 1 };
        if let Some((op, runs)) = plan.ops().zip(&self.runs).find(|(op, runs)| **runs != due(op.phase)) {
            return Err(format!("{} runs {runs} times in a step", op.describe()));
        }
        let made: HashMap<_, _> = plan
            .ops()
            .enumerate()
            .flat_map(|(at, op)| op.outputs.iter().map(move |&out| (out, at + 1)))
            .collect();
        for readback in plan.readbacks.iter().filter(|_| self.has_loops || !self.sent.is_empty()) {
            let tensor = readback.source;
            let (times, after) = match readback.timing {
                Timing::EndOfStep => (1, self.next),
                _ => (due(plan.model.phase_of(tensor)), made.get(&tensor).copied().unwrap_or(0)),
            };
            if !self.sent.get(&tensor).is_some_and(|&(sent, at)| sent == times && at >= after) {
                return Err(format!("{tensor:?} is not sent {times} times in a step, after it is made"));
            }
        }
        Ok(())
    }
}

fn runs_in_a_step(plan: &Plan, phase: Phase) -> u128 {
    let micro_batches = if phase == Phase::MicroBatch { plan.model.accumulation.unwrap_or(1) } else { 1 };
    plan.options.batches as u128 * micro_batches as u128
}

#[cfg(test)]
mod tests {
    use super::super::passes;
    use super::*;
    use crate::model::{Anchor, Model, Options};
    use crate::{DType, Target};

    /// The verdict on two ops with an anchor in two batches, once `spoil` has changed their micro-batch.
    fn verdict(spoil: fn(&mut Vec<Statement>, &mut usize)) -> Result<()> {
        let mut model = Model::new();
        let x = model.input("x", DType::F32, &[2])?;
        let y = model.relu(x).and_then(|y| model.add(x, y))?;
        model.anchor(y, Anchor::All)?;
        let plan = Plan::new(&model, &Options::new(Target::mk2()).batches_per_step(2))?;
        let mut structure = Structure::flat(&plan);
        passes::add_transfers(&mut structure)?;
        passes::add_batch_loops(&mut structure)?;
        let Statement::Repeat { body: batch, .. } = &mut structure.main[0] else { unreachable!() };
        let Statement::Repeat { body, count, .. } = &mut batch[0] else { unreachable!() };
        spoil(body, count);
        verify(&structure, "a pass")
    }

    #[test]
    fn a_spoilt_structure_is_refused() {
        let cause = |spoil| verdict(spoil).unwrap_err().to_string();
        verdict(|_, _| {}).unwrap();
        assert!(cause(|body, _| body.swap(0, 1)).contains("where the one at 0 is due"));
        assert!(cause(|body, _| body.swap(1, 2)).contains("after it is made"));
        assert!(cause(|body, _| drop(body.remove(2))).contains("is not sent 2 times"));
        assert!(cause(|body, _| drop(body.remove(1))).contains("1 of 2 ops run"));
        assert!(cause(|_, count| *count = 3).contains("runs 6 times"));
    }
}
