//! What must hold after in-placing. The pass looks back from each last read; this walks forwards, and marks what
//! each overwrite destroys.
//!
//! - An op overwrites only an input that its lowering can, and that has the type of its one output.
//! - That input rearranges all of a tensor that an op of the same phase has put in memory of its own.
//! - Neither that tensor nor any view of it is read afterwards, or sent to the host.
//! - Ops that share code overwrite the same input.

use super::broken;
use crate::error::Result;
use crate::model::{Model, Op, Plan, TensorId};

const PASS: &str = "InPlace";

pub(in crate::model) fn verify_in_place(plan: &Plan) -> Result<()> {
    let model = &plan.model;
    let mut views: Vec<Vec<TensorId>> = vec![Vec::new(); model.tensors.len()];
    let mut destroyers: Vec<Option<&Op>> = vec![None; model.tensors.len()];
    let check_intact = |destroyers: &[Option<&Op>], tensor: TensorId, reader: &dyn Fn() -> String| {
        let Some(op) = destroyers[tensor.index()] else { return Ok(()) };
        let label = model.info(tensor).label();
        broken(PASS, format!("{} overwrites '{label}', which {} still needs", op.describe(), reader()))
    };
    for op in plan.ops() {
        for &input in &op.inputs {
            check_intact(&destroyers, input, &|| op.describe())?;
            if op.traits().view {
                views[input.index()].extend(&op.outputs);
            }
        }
        if let Some(slot) = plan.in_place.slot(op.id) {
            let mut destroyed = vec![memory_taken(model, op, slot)?];
            while let Some(tensor) = destroyed.pop() {
                destroyers[tensor.index()] = Some(op);
                destroyed.append(&mut views[tensor.index()]);
            }
        }
    }
    for readback in &plan.readbacks {
        check_intact(&destroyers, readback.source, &|| "the host".into())?;
    }
    verify_shared_code(plan)
}

/// The tensor that filled the memory which `op` takes over from this input.
fn memory_taken(model: &Model, op: &Op, slot: usize) -> Result<TensorId> {
    if !op.traits().overwrites.contains(&slot) || model.types(&op.outputs) != model.types(&[op.inputs[slot]])
    {
        return broken(PASS, format!("{} cannot put its output in input {slot}", op.describe()));
    }
    let mut tensor = op.inputs[slot];
    let cause = loop {
        match model.producer(tensor) {
            Ok(maker) if maker.kind.rearranges() => tensor = maker.inputs[0],
            Ok(maker) if maker.traits().view => break "a view of other memory",
            Ok(maker) if !maker.traits().modifies.is_empty() => break "a weight or state",
            Ok(maker) if maker.phase != op.phase => break "made in another phase",
            Ok(_) => return Ok(tensor),
            Err(_) => break "made by no op",
        }
    };
    broken(PASS, format!("{} overwrites '{}', which is {cause}", op.describe(), model.info(tensor).label()))
}

fn verify_shared_code(plan: &Plan) -> Result<()> {
    let slot = |op: &Op| plan.in_place.slot(op.id);
    for matched in plan.outline().into_iter().flat_map(|outline| outline.matches()) {
        for (offset, position) in matched.occurrences().flat_map(Iterator::enumerate) {
            let (first, op) = (plan.op_at(matched.starts()[0] + offset), plan.op_at(position));
            if slot(first) != slot(op) {
                let (first, op) = (first.describe(), op.describe());
                return broken(PASS, format!("{first} and {op} share code, but do not overwrite alike"));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Anchor, Options, Pass};
    use crate::numeric::DType;
    use crate::target::Target;

    /// The verdict on a plan in which the op that makes the first tensor from `build` is made to overwrite its first
    /// input. `build` is given an input `x` and `y = relu(x)`, and its second tensor is anchored.
    fn verdict(build: impl FnOnce(&mut Model, TensorId, TensorId) -> Result<[TensorId; 2]>) -> String {
        let plan = || {
            let mut model = Model::new();
            let x = model.input("x", DType::F32, &[4])?;
            let y = model.relu(x)?;
            model.set_name(y, "y")?;
            let [made, result] = build(&mut model, x, y)?;
            model.anchor(result, Anchor::Final)?;
            let mut plan = Plan::new(&model, &Options::new(Target::mk2()).pass(Pass::InPlace, false))?;
            plan.in_place.0.insert(model.producer(made)?.id, 0);
            Ok::<_, crate::Error>(plan)
        };
        verify_in_place(&plan().unwrap()).map_or_else(|error| error.to_string(), |()| "sound".into())
    }

    #[test]
    fn a_rearranged_value_that_nothing_else_needs_may_be_overwritten() {
        let verdict = verdict(|model, _, y| {
            let square = model.reshape(y, &[2, 2])?;
            Ok([model.relu(square)?; 2])
        });
        assert_eq!(verdict, "sound");
    }

    #[test]
    fn a_value_that_is_read_later_may_not() {
        let verdict = verdict(|model, _, y| {
            let z = model.relu(y)?;
            Ok([z, model.add(y, z)?])
        });
        assert!(verdict.contains("'InPlace': Relu (op1) overwrites 'y', which Add (op2) still"), "{verdict}");
    }

    #[test]
    fn a_value_whose_view_is_read_later_may_not() {
        let verdict = verdict(|model, _, y| {
            let square = model.reshape(y, &[2, 2])?;
            let row = model.slice(square, 0, 0..1)?;
            model.set_name(row, "row")?;
            let z = model.relu(square)?;
            model.order(model.producer(row)?.id, model.producer(z)?.id)?;
            Ok([z, model.add(z, row)?])
        });
        assert!(verdict.contains("overwrites 'row', which Add"), "{verdict}");
    }

    #[test]
    fn an_anchor_may_not() {
        let verdict = verdict(|model, _, y| {
            model.anchor(y, Anchor::Final)?;
            Ok([model.relu(y)?; 2])
        });
        assert!(verdict.contains("overwrites 'y', which the host still needs"), "{verdict}");
    }

    #[test]
    fn a_source_or_a_part_of_a_tensor_may_not() {
        let source = verdict(|model, x, _| Ok([model.relu(x)?; 2]));
        assert!(source.contains("overwrites 'x', which is made by no op"), "{source}");
        let part = verdict(|model, _, y| {
            let half = model.slice(y, 0, 0..2)?;
            Ok([model.relu(half)?; 2])
        });
        assert!(part.contains("which is a view of other memory"), "{part}");
    }

    #[test]
    fn an_op_that_cannot_work_in_place_may_not_be_told_to() {
        let verdict = verdict(|model, _, y| Ok([model.cast(y, DType::I32)?; 2]));
        assert!(verdict.contains("cannot put its output in input 0"), "{verdict}");
    }

    #[test]
    fn calls_of_one_function_must_overwrite_alike() -> Result<()> {
        let mut plan = crate::model::verify::tests::two_layers()?;
        let last = plan.order[plan.order.len() - 1];
        assert!(plan.in_place.0.remove(&last).is_some());
        let message = verify_in_place(&plan).unwrap_err().to_string();
        assert!(message.contains("share code, but do not overwrite alike"), "{message}");
        Ok(())
    }
}
