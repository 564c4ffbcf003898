//! What must hold of a model after every pass.
//!
//! - Every tensor that is read or anchored is a source, or is made by an op that remains and comes earlier.
//! - Each output names its op as its origin, and has the type that the op's shape rule gives.
//! - No op runs more often than one whose output it reads, and no two ops of a phase change the same tensor.
//! - A schedule holds each op once, and keeps to the data flow, the phases and the ordering constraints.

use std::collections::HashSet;

use super::broken;
use crate::error::Result;
use crate::model::{Model, OpId, Origin};

pub(in crate::model) fn verify(model: &Model, pass: &str) -> Result<()> {
    verify_flow(model, &model.ops().map(|op| op.id).collect::<Vec<_>>(), pass)?;
    let mut changed = HashSet::new();
    for op in model.ops() {
        if !model.infer(op)?.iter().eq(model.types(&op.outputs)) {
            return broken(pass, format!("the outputs of {} break its shape rule", op.describe()));
        }
        if op.outputs.iter().any(|&output| model.info(output).origin != Origin::Op(op.id)) {
            return broken(pass, format!("an output of {} has another origin", op.describe()));
        }
        if op.inputs.iter().any(|&input| model.phase_of(input) > op.phase) {
            return broken(pass, format!("{} reads a tensor of a later phase", op.describe()));
        }
        if let Some(tensor) = op.modified().find(|&tensor| !changed.insert((tensor, op.phase))) {
            return broken(pass, format!("'{}' is changed twice", model.info(tensor).label()));
        }
    }
    Ok(())
}

pub(in crate::model) fn verify_order(model: &Model, order: &[OpId]) -> Result<()> {
    const PASS: &str = "scheduling";
    let mut positions = vec![None; model.ops.len()];
    order.iter().enumerate().for_each(|(position, op)| positions[op.index()] = Some(position));
    if order.len() != model.ops().count() || model.ops().any(|op| positions[op.id.index()].is_none()) {
        return broken(PASS, "the schedule does not hold each op once".into());
    }
    if !order.is_sorted_by_key(|op| model.ops[op.index()].phase) {
        return broken(PASS, "the phases are mixed".into());
    }
    for (first, then) in &model.constraints {
        if positions[first.index()].zip(positions[then.index()]).is_some_and(|(first, then)| first >= then) {
            return broken(PASS, format!("{first:?} does not come before {then:?}"));
        }
    }
    verify_flow(model, order, PASS)
}

fn verify_flow(model: &Model, order: &[OpId], pass: &str) -> Result<()> {
    let mut made: Vec<_> = model.tensors.iter().map(|info| info.producer().is_none()).collect();
    for op in order.iter().map(|op| &model.ops[op.index()]) {
        if let Some(&input) = op.inputs.iter().find(|input| !made[input.index()]) {
            return broken(
                pass,
                format!("{} reads '{}' before it is made", op.describe(), model.info(input).label()),
            );
        }
        op.outputs.iter().for_each(|output| made[output.index()] = true);
    }
    match model.anchors.iter().find(|(tensor, _)| !made[tensor.index()]) {
        Some(&(tensor, _)) => {
            broken(pass, format!("nothing makes the anchor '{}'", model.info(tensor).label()))
        }
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Anchor;
    use crate::numeric::DType;

    #[test]
    fn a_broken_model_is_reported_with_the_pass() -> Result<()> {
        let mut model = Model::new();
        let x = model.input("x", DType::F32, &[2])?;
        let y = model.relu(x)?;
        let z = model.relu(y)?;
        model.anchor(z, Anchor::Final)?;
        verify(&model, "nothing")?;
        let message = |change: fn(&mut Model)| {
            let mut model = model.clone();
            change(&mut model);
            verify(&model, "a pass").unwrap_err().to_string()
        };
        assert!(
            message(|model| model.remove(vec![model.ops[0].id]))
                .ends_with("'a pass': Relu (op1) reads 't1' before it is made")
        );
        assert!(
            message(|model| model.remove(vec![model.ops[1].id])).contains("nothing makes the anchor 't2'")
        );
        assert!(message(|model| model.tensors[2].ty.shape = vec![3]).contains("break its shape rule"));
        assert!(verify_order(&model, &[model.ops[1].id, model.ops[0].id]).is_err());
        Ok(())
    }
}
