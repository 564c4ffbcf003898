//! What must hold after outlining, so that one body can stand for all occurrences of a match. The outliner compares
//! kinds and joins ranges seam by seam; this compares the ops themselves, and each occurrence whole.
//!
//! - The ops at one offset are equivalent, and agree in their tensors' types, their phase and their generators.
//! - The occurrences are wired alike: two slots hold one tensor in all of them or in none.
//! - Each tensor that an occurrence reads from outside is an argument, and each that is needed after it a result.
//! - Each call stands where an occurrence of its callee does, within its caller and after the call before it.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::broken;
use crate::error::Result;
use crate::model::{Op, Plan, TensorId};
use crate::outline::{Call, Match};

const PASS: &str = "Outline";

pub(in crate::model) fn verify_outline(plan: &Plan) -> Result<()> {
    let Some(outline) = plan.outline() else { return Ok(()) };
    let mut last_reads = HashMap::new();
    for (position, op) in plan.ops().enumerate() {
        last_reads.extend(op.inputs.iter().map(|&input| (input, position)));
    }
    last_reads.extend(plan.readbacks.iter().map(|readback| (readback.source, usize::MAX)));

    verify_calls(outline.matches(), outline.top_level(), 0..plan.order.len())?;
    for matched in outline.matches() {
        let ops = |positions: Range<usize>| positions.map(|at| plan.op_at(at)).collect::<Vec<_>>();
        let body = matched.occurrences().next().map(ops).unwrap_or_default();
        for positions in matched.occurrences() {
            let occurrence = ops(positions.clone());
            verify_alike(plan, &body, &occurrence)?;
            let escapes = |tensor| last_reads.get(&tensor).is_some_and(|&last| last >= positions.end);
            verify_boundary(plan, matched, &occurrence, escapes)?;
            verify_calls(outline.matches(), matched.children(), positions)?;
        }
    }
    Ok(())
}

fn verify_alike(plan: &Plan, body: &[&Op], occurrence: &[&Op]) -> Result<()> {
    let nature = |op: &Op| {
        let types = [&op.inputs, &op.outputs].map(|tensors| plan.model.types(tensors));
        Some((
            <dyn Any>::type_id(op.operator()),
            op.operator().equivalence()?,
            types,
            op.phase,
            plan.class(op),
        ))
    };
    let (mut there, mut back) = (HashMap::new(), HashMap::new());
    for (first, op) in body.iter().zip(occurrence) {
        let refuse =
            |how| broken(PASS, format!("{} and {} share code, but {how}", first.describe(), op.describe()));
        if nature(first).is_none_or(|first| Some(first) != nature(op)) {
            return refuse("are not equivalent");
        }
        let mut pairs = first.inputs.iter().zip(&op.inputs).chain(first.outputs.iter().zip(&op.outputs));
        if !pairs.all(|(a, b)| *there.entry(a).or_insert(b) == b && *back.entry(b).or_insert(a) == a) {
            return refuse("are not wired alike");
        }
    }
    Ok(())
}

fn verify_boundary(
    plan: &Plan,
    matched: &Match,
    occurrence: &[&Op],
    escapes: impl Fn(TensorId) -> bool,
) -> Result<()> {
    let arguments =
        matched.arguments().iter().filter_map(|slot| occurrence[slot.offset].inputs.get(slot.index));
    let results = matched.results().iter().filter_map(|slot| occurrence[slot.offset].outputs.get(slot.index));
    let (mut known, results): (HashSet<_>, HashSet<_>) = (arguments.collect(), results.collect());
    for op in occurrence {
        let label = |tensor: &TensorId| plan.model.info(*tensor).label();
        if let Some(input) = op.inputs.iter().find(|input| !known.contains(input)) {
            return broken(
                PASS,
                format!("{} reads '{}', which its call is not given", op.describe(), label(input)),
            );
        }
        if let Some(output) = op.outputs.iter().find(|&output| escapes(*output) && !results.contains(output))
        {
            return broken(PASS, format!("'{}' is needed after its call, but is no result", label(output)));
        }
        known.extend(&op.outputs);
    }
    Ok(())
}

fn verify_calls(matches: &[Match], calls: &[Call], caller: Range<usize>) -> Result<()> {
    let mut free = caller.start;
    for call in calls {
        let (start, callee) = (caller.start + call.offset, &matches[call.callee]);
        let occurs = call.length == callee.length() && callee.starts().binary_search(&start).is_ok();
        if !occurs || start < free || start + call.length > caller.end {
            return broken(
                PASS,
                format!("the call at op {start} does not stand for an occurrence of its own"),
            );
        }
        free = start + call.length;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::Activation;
    use crate::model::verify::tests::two_layers;
    use crate::numeric::DType;

    /// Asserts that the outline is refused for this cause, once the plan has changed under it.
    fn assert_refused(cause: &str, change: impl FnOnce(&mut Plan)) {
        let mut plan = two_layers().unwrap();
        change(&mut plan);
        let message = verify_outline(&plan).unwrap_err().to_string();
        assert!(message.contains("'Outline'") && message.contains(cause), "{message}");
    }

    #[test]
    fn ops_that_share_code_must_be_equivalent() {
        assert_refused("are not equivalent", |plan| plan.model.ops[3].kind = Activation::Tanh.into());
        assert_refused("are not equivalent", |plan| {
            let weights = plan.model.ops[2].inputs[1];
            plan.model.tensors[weights.index()].ty.dtype = DType::F16;
        });
    }

    #[test]
    fn occurrences_must_be_wired_alike() {
        for op in [0, 2] {
            assert_refused("are not wired alike", |plan| {
                plan.model.ops[op].inputs[1] = plan.model.ops[op].inputs[0]
            });
        }
    }

    #[test]
    fn what_an_occurrence_reads_from_outside_must_be_an_argument() {
        assert_refused("which its call is not given", |plan| {
            for op in [1, 3] {
                plan.model.ops[op].inputs[0] = plan.model.scalar(DType::F32, 0.0).unwrap();
                let scalar = plan.model.ops[op].inputs[0];
                plan.model.tensors[scalar.index()].ty.shape = vec![2, 2];
            }
        });
    }

    #[test]
    fn what_is_needed_after_a_call_must_be_a_result() {
        assert_refused("is no result", |plan| plan.readbacks[0].source = plan.model.ops[2].outputs[0]);
    }

    #[test]
    fn a_call_must_stand_on_an_occurrence_within_its_caller() -> Result<()> {
        let plan = two_layers()?;
        let outline = plan.outline().unwrap();
        let (matches, calls) = (outline.matches(), outline.top_level());
        verify_calls(matches, calls, 0..4)?;
        assert!(verify_calls(matches, calls, 1..5).is_err());
        assert!(verify_calls(matches, calls, 0..3).is_err());
        assert!(verify_calls(matches, &[calls[0]; 2], 0..4).is_err());
        Ok(())
    }
}
