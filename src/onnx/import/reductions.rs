//! Operators that work along axes: reductions, softmax and the losses.

use super::integers;
use super::node::{Made, Node};
use crate::error::Result;
use crate::kernels::{Binary, Reduction, Unary};
use crate::model::{ClassLoss, LossReduction, TensorId};

/// The axes of the first input that a reduction works along, or none if it is to do nothing.
fn reduced_axes(node: &mut Node) -> Result<Option<Vec<usize>>> {
    let (listed, rank) = (node.list("axes", 1)?.unwrap_or_default(), node.shaped(0)?.1.len());
    if listed.is_empty() {
        return Ok((!node.flag("noop_with_empty_axes", false)?).then(|| (0..rank).collect()));
    }
    node.axes(&listed, rank).map(Some)
}

fn reduced(node: &mut Node, reduction: Reduction, x: TensorId) -> Result<TensorId> {
    let Some(axes) = reduced_axes(node)? else { return Ok(x) };
    node.model.reduce(reduction, x, Some(&axes), node.flag("keepdims", true)?)
}

fn summed(node: &mut Node, x: TensorId) -> Result<TensorId> {
    reduced(node, Reduction::Sum, x)
}

pub(super) fn reduce(node: &mut Node, reduction: Reduction) -> Made {
    Ok(vec![reduced(node, reduction, node.input(0)?)?])
}

pub(super) fn mean(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let (dtype, count) =
        (node.model.dtype(x)?, reduced_axes(node)?.iter().flatten().map(|&axis| shape[axis]).product());
    // The kernel sums integers in 64 bits, which holds any sum of narrower ones.
    if dtype.is_integer() && dtype.size() == 8 && count > 1 {
        return Ok(vec![integers::mean(node, x, count, summed)?]);
    }
    reduce(node, Reduction::Mean)
}

/// The squares of floats are f32, so that those of f16 values do not overflow.
pub(super) fn norm(node: &mut Node) -> Made {
    let x = node.input(0)?;
    let dtype = node.model.dtype(x)?;
    if dtype.is_integer() {
        return Ok(vec![integers::norm(node, x, summed)?]);
    }
    let wide = node.widened(x)?;
    let squares = node.model.unary(Unary::Square, wide)?;
    let sum = summed(node, squares)?;
    // The root's slope is infinite at 0. Passing it by there makes the gradient of a row of zeros 0.
    let (is_zero, zero, one) =
        (node.with(Binary::Equal, sum, 0)?, node.scalar_like(sum, 0)?, node.scalar_like(sum, 1)?);
    let positive = node.model.select(is_zero, one, sum)?;
    let root = node.model.unary(Unary::Sqrt, positive)?;
    let norm = node.model.select(is_zero, zero, root)?;
    Ok(vec![node.converted(norm, dtype)?])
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

fn class_loss(node: &Node) -> Result<ClassLoss> {
    let reduction = match node.choice("reduction")? {
        "sum" => LossReduction::Sum,
        "none" => LossReduction::None,
        _ => LossReduction::Mean,
    };
    Ok(ClassLoss { reduction, class_weights: node.optional(2), ignore: node.int("ignore_index")? })
}

pub(super) fn likelihood(node: &mut Node) -> Made {
    Ok(vec![node.model.negative_log_likelihood(node.input(0)?, node.input(1)?, &class_loss(node)?)?])
}

/// Narrow log-probabilities could overflow or vanish where the loss does not, so it is worked out in f32.
pub(super) fn cross_entropy(node: &mut Node) -> Made {
    node.check_same_type([0, 2])?;
    let (logits, mut loss) = (node.input(0)?, class_loss(node)?);
    let (dtype, wide) = (node.model.dtype(logits)?, node.widened(logits)?);
    loss.class_weights = loss.class_weights.map(|weights| node.widened(weights)).transpose()?;
    let log_probabilities = node.model.log_softmax(wide, 1)?;
    let results =
        [node.model.negative_log_likelihood(log_probabilities, node.input(1)?, &loss)?, log_probabilities];
    results.into_iter().take(node.proto.output.len()).map(|result| node.converted(result, dtype)).collect()
}
