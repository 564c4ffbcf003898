//! Constant folding. The ops run on a simulated device of their own, so folding has no arithmetic to get wrong.

use std::collections::{BTreeSet, HashMap};

use crate::error::{Error, Result};
use crate::model::{Anchor, Model, OpId, OpKind, Options, Origin, TensorId};
use crate::numeric::{Array, Rounding};

/// How many bytes more than its inputs a folded op's outputs may take. A constant holds its memory for good,
/// where a result gives it back.
const ALLOWED_GROWTH: usize = 64 << 10;

/// Makes constants of the results of ops on constants, and gives those ops. Views stay, since they cost nothing and
/// their results may be large. `run` works out fixed tensors on a device with the options given.
pub(in crate::model) fn fold(
    model: &mut Model,
    options: &Options,
    run: impl Fn(&mut Model, &[TensorId], Options) -> Result<Vec<Array>>,
) -> Result<Vec<OpId>> {
    let foldable = foldable_ops(model);
    let mut needed = model.anchor_flags();
    let mut folded = Vec::new();
    for op in model.ops().rev() {
        let is_needed = op.outputs.iter().any(|output| needed[output.index()]);
        if !foldable[op.id.index()] || is_needed && op.traits().view {
            op.inputs.iter().for_each(|input| needed[input.index()] = true);
        } else if is_needed {
            folded.push(op.id);
        }
    }
    let tensors: Vec<_> = folded.iter().flat_map(|op| &model.ops[op.index()].outputs).copied().collect();
    if tensors.is_empty() {
        return Ok(Vec::new());
    }
    // The same machine splits sums in the same way, so folding changes no bit.
    let engine = options.engine.rounding(Rounding::Nearest);
    let device = Options::new(options.target).partials(options.partials).engine(engine);
    let bytes = tensors.iter().map(|&tensor| model.info(tensor).ty.bytes()).sum();
    if bytes > model.computable_bytes() {
        return Ok(Vec::new());
    }
    let values = match run(model, &tensors, device.compile_limit(options.compile_limit)) {
        // The ops then stay, and the model itself gets to say what does not fit.
        Err(Error::OutOfMemory { .. } | Error::TooLarge { .. } | Error::CompileLimit { .. }) => {
            return Ok(Vec::new());
        }
        outcome => outcome?,
    };
    model.spend_on_constant(bytes)?;
    for (tensor, values) in tensors.into_iter().zip(values) {
        model.tensors[tensor.index()].origin = Origin::Constant(values);
    }
    Ok(folded)
}

fn foldable_ops(model: &Model) -> Vec<bool> {
    let pinned = model.pinned_flags();
    // The memory behind each tensor that can be folded.
    let mut stored: Vec<_> = model
        .tensors
        .iter()
        .map(|info| matches!(info.origin, Origin::Constant(_)).then(|| info.ty.bytes()))
        .collect();
    let mut foldable = vec![false; model.ops.len()];
    for op in model.ops().filter(|op| op.traits().pure && !pinned[op.id.index()]) {
        let Some(given) = op.inputs.iter().map(|input| stored[input.index()]).sum::<Option<usize>>() else {
            continue;
        };
        let bytes = |&output: &TensorId| model.info(output).ty.bytes();
        let view = op.traits().view;
        if view || op.outputs.iter().map(bytes).sum::<usize>() <= given + ALLOWED_GROWTH {
            foldable[op.id.index()] = true;
            for output in &op.outputs {
                stored[output.index()] = Some(if view { bytes(output).min(given) } else { bytes(output) });
            }
        }
    }
    foldable
}

/// A model of just the ops that these fixed tensors need, and its anchored copy of each.
pub(in crate::model) fn part_making(model: &Model, tensors: &[TensorId]) -> Result<(Model, Vec<TensorId>)> {
    let (mut part, mut copies) = (model.empty_part(), HashMap::new());
    let (mut ops, mut open) = (BTreeSet::new(), tensors.to_vec());
    while let Some(tensor) = open.pop() {
        match (model.known_values(tensor), model.info(tensor).producer()) {
            (Some(values), _) if !copies.contains_key(&tensor) => {
                copies.insert(tensor, part.constant(values)?);
            }
            (None, Some(op)) if ops.insert(op) => open.extend(&model.ops[op.index()].inputs),
            _ => {}
        }
    }
    for op in ops.into_iter().map(|op| &model.ops[op.index()]) {
        part.node.clone_from(&op.name);
        let inputs: Vec<_> = op.inputs.iter().map(|input| copies[input]).collect();
        let outputs = part.add_op(OpKind::clone(&op.kind), &inputs)?;
        copies.extend(op.outputs.iter().copied().zip(outputs));
    }
    tensors.iter().try_for_each(|tensor| part.anchor(copies[tensor], Anchor::Final))?;
    Ok((part, tensors.iter().map(|tensor| copies[tensor]).collect()))
}
