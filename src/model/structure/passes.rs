//! The passes that give a row of ops its structure.

use std::collections::HashSet;

use super::form::{Statement, Structure};
use super::nesting::written_out;
use crate::error::Result;
use crate::model::ir::Phase;
use crate::model::passes::Timing;
use crate::model::tensor::Lifetime;
use crate::model::{Origin, Plan};
use crate::outline::{Call, Match};

/// Turns each match of the outline into one function and its calls, unless it is better written out.
pub(super) fn make_calls(structure: &mut Structure) -> Result<()> {
    let Some(outline) = structure.plan.outline() else { return Ok(()) };
    let matches = outline.matches();
    let written_out = written_out(structure.plan, matches);
    let mut maker =
        CallMaker { matches, written_out, functions: matches.iter().map(|_| Vec::new()).collect() };
    structure.main = maker.region(std::mem::take(&mut structure.main), 0, outline.top_level());
    structure.functions = maker.functions;
    Ok(())
}

struct CallMaker<'a> {
    matches: &'a [Match],
    written_out: Vec<bool>,
    functions: Vec<Vec<Statement<'a>>>,
}

impl<'a> CallMaker<'a> {
    /// The ops from position `origin` on, with these calls in place of some.
    fn region(&mut self, ops: Vec<Statement<'a>>, origin: usize, calls: &[Call]) -> Vec<Statement<'a>> {
        let (mut ops, mut region, mut done) = (ops.into_iter(), Vec::new(), 0);
        for call in calls {
            region.extend(ops.by_ref().take(call.offset - done));
            let (taken, start) = (ops.by_ref().take(call.length).collect(), origin + call.offset);
            let (function, children) = (call.callee, self.matches[call.callee].children());
            if self.written_out[function] {
                region.extend(self.region(taken, start, children));
            } else {
                if self.functions[function].is_empty() {
                    self.functions[function] = self.region(taken, start, children);
                }
                region.push(Statement::Call { function, positions: start..start + call.length });
            }
            done = call.offset + call.length;
        }
        region.extend(ops);
        region
    }
}

/// Gives each branch and loop the regions that `build` makes of its bodies' plans.
pub(super) fn open_bodies<'a>(
    structure: &mut Structure<'a>,
    build: impl Fn(&'a Plan) -> Result<Structure<'a>>,
) -> Result<()> {
    let plan = structure.plan;
    for statement in structure.main.iter_mut().chain(structure.functions.iter_mut().flatten()) {
        if let Statement::Op { position, bodies } = statement {
            *bodies = plan.bodies_of(plan.order[*position]).iter().map(&build).collect::<Result<_>>()?;
        }
    }
    Ok(())
}

/// Sends each anchor as soon as it is made, unless it is due only at the end of the step. A function's caller sends
/// its anchors. Whatever else the host sends or wants back goes at the end of the micro-batch.
pub(super) fn add_transfers(structure: &mut Structure) -> Result<()> {
    let (plan, mut region) = (structure.plan, Vec::new());
    let (last, early): (Vec<_>, Vec<_>) =
        plan.readbacks.iter().partition(|read| read.timing == Timing::EndOfStep);
    let early: HashSet<_> = early.iter().map(|readback| readback.source).collect();
    let send = |tensor| early.contains(&tensor).then_some(Statement::Send(tensor));
    for statement in structure.main.drain(..) {
        let made = statement.positions().into_iter().flatten().flat_map(|at| &plan.op_at(at).outputs);
        region.push(statement);
        region.extend(made.filter_map(|&output| send(output)));
    }
    let read = plan.ops().flat_map(|op| op.inputs.iter().copied());
    let used: HashSet<_> = read.chain(plan.readbacks.iter().map(|readback| readback.source)).collect();
    let sources = plan.model.tensors.iter().filter(|info| match info.origin {
        Origin::Op(_) => false,
        Origin::Weight(_) => true,
        _ => used.contains(&info.id),
    });
    let end = first_update(plan, &region);
    region.splice(
        end..end,
        sources.flat_map(|info| [Some(Statement::Receive(info.id)), send(info.id)]).flatten(),
    );
    region.extend(last.iter().map(|readback| Statement::Send(readback.source)));
    structure.main = region;
    Ok(())
}

/// Repeats the micro-batch within the batch, and the batch within the step.
pub(super) fn add_batch_loops(structure: &mut Structure) -> Result<()> {
    let (plan, mut micro_batch) = (structure.plan, std::mem::take(&mut structure.main));
    let last = plan.readbacks.iter().filter(|readback| readback.timing == Timing::EndOfStep).count();
    let after = micro_batch.split_off(micro_batch.len() - last);
    let mut batch = micro_batch.split_off(first_update(plan, &micro_batch));
    let count = plan.model.accumulation.unwrap_or(1);
    batch.insert(0, Statement::Repeat { lifetime: Lifetime::Batch, count, body: micro_batch });
    structure.main.push(Statement::Repeat {
        lifetime: Lifetime::Step,
        count: plan.options.batches,
        body: batch,
    });
    structure.main.extend(after);
    Ok(())
}

fn first_update(plan: &Plan, region: &[Statement]) -> usize {
    let is_update = |statement: &Statement| {
        statement.positions().is_some_and(|ops| plan.op_at(ops.start).phase == Phase::Update)
    };
    region.iter().position(is_update).unwrap_or(region.len())
}
