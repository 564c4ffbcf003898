//! A whole model in f64 with its errors carried from op to op: the bound on any kernel that has it as its reference.

mod formulas;
mod steps;
mod tensor;
mod term;

use std::collections::HashMap;

pub(crate) use tensor::{Carried, Uncarried};
use tilewright::Array;
use tilewright::model::{Model, Op, Origin, TensorId};

use super::Step;
use crate::bound::Leeway;

/// The model's `outputs` for these inputs. Only the ops that lead to them are run.
pub(crate) fn carry(
    model: &Model,
    inputs: &[(TensorId, Array)],
    outputs: &[TensorId],
    leeway: &Leeway,
) -> Result<Vec<Carried>, Uncarried> {
    let mut needed = vec![false; model.tensors().len()];
    outputs.iter().for_each(|output| needed[output.index()] = true);
    let mut ops = Vec::new();
    for op in model.ops().rev() {
        if op.outputs().iter().any(|output| needed[output.index()]) {
            op.inputs().iter().for_each(|input| needed[input.index()] = true);
            ops.push(op);
        }
    }
    ops.reverse();

    let mut sources = HashMap::new();
    for tensor in model.tensors().iter().filter(|tensor| needed[tensor.id().index()]) {
        let given = inputs.iter().find(|(input, _)| *input == tensor.id());
        let source = match (given, tensor.origin()) {
            (Some((_, values)), _) => Carried::exact(values.into(), values.dtype().is_float()),
            (_, Origin::Weight(values) | Origin::Constant(values)) => Carried::exact(values.into(), false),
            (_, Origin::Op(_)) => continue,
            _ => return Err(Uncarried::Unset(tensor.label())),
        };
        sources.insert(tensor.id(), source);
    }
    let on_whole_numbers = sources.values().all(Carried::is_whole);
    let tensors =
        match on_whole_numbers.then(|| run(model, &ops, sources.clone(), leeway, true)).transpose()? {
            Some(Some(tensors)) => tensors,
            _ => run(model, &ops, sources, leeway, false)?.expect("only a run on whole numbers gives up"),
        };
    Ok(outputs.iter().map(|output| tensors[output].clone()).collect())
}

/// A run on `whole` numbers trusts exact results, and gives up if a later op is not sure to keep them exact.
fn run(
    model: &Model,
    ops: &[&Op],
    mut tensors: HashMap<TensorId, Carried>,
    leeway: &Leeway,
    whole: bool,
) -> Result<Option<HashMap<TensorId, Carried>>, Uncarried> {
    for &op in ops {
        let inputs = Vec::from_iter(op.inputs().iter().map(|input| tensors[input].clone()));
        let varies = inputs.iter().any(|input| input.varies);
        let step = Step::new(model, op, |input| tensors[&input].value.clone());
        if whole
            && varies
            && !step.only_moves()
            && !(steps::keeps_whole(op) && inputs.iter().all(Carried::is_whole))
        {
            return Ok(None);
        }
        let outputs =
            steps::Taken { step: &step, inputs: &inputs, leeway, trusting: whole || !varies }.outputs()?;
        tensors
            .extend(op.outputs().iter().zip(outputs).map(|(&id, output)| (id, Carried { varies, ..output })));
    }
    Ok(Some(tensors))
}
