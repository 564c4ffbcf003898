//! Operators that work along axes: reductions, softmax and the losses.

use super::node::Node;
use super::table::Made;
use crate::error::Result;
use crate::kernels::{Reduction, Unary};
use crate::model::{ClassLoss, LossReduction, TensorId};
use crate::numeric::DType;

fn reduced(node: &mut Node, reduction: Reduction, x: TensorId) -> Result<TensorId> {
    let (listed, rank) = (node.list("axes", 1)?.unwrap_or_default(), node.model.shape(x)?.len());
    if listed.is_empty() && node.flag("noop_with_empty_axes", false)? {
        return Ok(x);
    }
    let axes = (!listed.is_empty()).then(|| node.axes(&listed, rank)).transpose()?;
    node.model.reduce(reduction, x, axes.as_deref(), node.flag("keepdims", true)?)
}

pub(super) fn reduce(node: &mut Node, reduction: Reduction) -> Made {
    Ok(vec![reduced(node, reduction, node.input(0)?)?])
}

/// The squares are f32, so that those of f16 values do not overflow.
pub(super) fn norm(node: &mut Node) -> Made {
    let x = node.input(0)?;
    let wide = node.converted(x, DType::F32)?;
    let squares = node.model.unary(Unary::Square, wide)?;
    let sum = reduced(node, Reduction::Sum, squares)?;
    let root = node.model.unary(Unary::Sqrt, sum)?;
    Ok(vec![node.converted(root, node.model.dtype(x)?)?])
}

pub(super) fn global_average(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    Ok(vec![node.model.reduce(Reduction::Mean, x, Some(&Vec::from_iter(2..shape.len())), true)?])
}

pub(super) fn argmax(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let (axis, keep) = (node.own_axis(0, shape.len())?, node.flag("keepdims", true)?);
    if !node.flag("select_last_index", false)? || shape[axis] == 0 {
        return Ok(vec![node.model.argmax(x, axis, keep)?]);
    }
    let backwards = node.model.slice_step(x, axis, shape[axis] - 1, shape[axis], -1)?;
    let from_end = node.model.argmax(backwards, axis, keep)?;
    let last = node.scalar_like(from_end, (shape[axis] - 1) as f64)?;
    Ok(vec![node.model.sub(last, from_end)?])
}

pub(super) fn softmax(node: &mut Node, log: bool) -> Made {
    let (x, shape) = node.shaped(0)?;
    let axis = node.own_axis(if node.opset < 13 { 1 } else { -1 }, shape.len())?;
    // Before opset 13, all axes from this one on count as one.
    let merges = node.opset < 13 && axis + 1 < shape.len();
    let rows = if merges {
        node.model.reshape(x, &[&shape[..axis], &[shape[axis..].iter().product()]].concat())?
    } else {
        x
    };
    let result = if log { node.model.log_softmax(rows, axis)? } else { node.model.softmax(rows, axis)? };
    Ok(vec![if merges { node.model.reshape(result, &shape)? } else { result }])
}

fn class_loss(node: &mut Node, log_probabilities: TensorId) -> Result<TensorId> {
    let reduction = match node.choice("reduction")? {
        "sum" => LossReduction::Sum,
        "none" => LossReduction::None,
        _ => LossReduction::Mean,
    };
    let loss = ClassLoss { reduction, class_weights: node.optional(2), ignore: node.int("ignore_index")? };
    node.model.negative_log_likelihood(log_probabilities, node.input(1)?, &loss)
}

pub(super) fn likelihood(node: &mut Node) -> Made {
    Ok(vec![class_loss(node, node.input(0)?)?])
}

pub(super) fn cross_entropy(node: &mut Node) -> Made {
    let log_probabilities = node.model.log_softmax(node.input(0)?, 1)?;
    Ok(vec![class_loss(node, log_probabilities)?, log_probabilities])
}
