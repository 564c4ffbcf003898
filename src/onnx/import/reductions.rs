//! Operators that work along axes: reductions, softmax and the losses.

use super::integers;
use super::node::{Made, Node};
use crate::error::Result;
use crate::kernels::{Binary, Cumulation, Reduction, Unary};
use crate::model::{ClassLoss, LossReduction, TensorId};
use crate::numeric::DType;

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

pub(super) fn sum_of_magnitudes(node: &mut Node) -> Made {
    let sizes = node.unary(Unary::Abs, node.input(0)?)?;
    Ok(vec![summed(node, sizes)?])
}

pub(super) fn sum_of_squares(node: &mut Node) -> Made {
    let x = node.input(0)?;
    let wide = node.widened(x)?;
    let squares = node.unary(Unary::Square, wide)?;
    let sum = summed(node, squares)?;
    Ok(vec![node.converted(sum, node.model.dtype(x)?)?])
}

/// The last of the running products.
pub(super) fn product(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let Some(axes) = reduced_axes(node)? else { return Ok(vec![x]) };
    let keeps = node.flag("keepdims", true)?;
    let left = |axis| if axes.contains(&axis) { keeps.then_some(1) } else { Some(shape[axis]) };
    let result = Vec::from_iter((0..shape.len()).filter_map(left));
    let (reduced, kept): (Vec<_>, Vec<_>) = (0..shape.len()).partition(|axis| axes.contains(axis));
    let [rows, count] = [&kept, &reduced].map(|axes| axes.iter().map(|&axis| shape[axis]).product());
    if count == 0 {
        return Ok(vec![node.model.full(node.model.dtype(x)?, &result, 1.0)?]);
    }
    let moved = node.model.transpose(x, &[kept, reduced].concat())?;
    let factors = node.model.reshape(moved, &[rows, count])?;
    let running = node.model.cumulate(Cumulation::Product, factors, 1, false)?;
    let last = node.model.slice(running, 1, count - 1..count)?;
    Ok(vec![node.model.reshape(last, &result)?])
}

/// Integers are summed in 64 bits, and only the logarithm is taken in f32.
pub(super) fn log_sum(node: &mut Node) -> Made {
    let x = node.input(0)?;
    let dtype = node.model.dtype(x)?;
    let wide = if dtype.is_integer() && dtype != DType::U64 {
        node.converted(x, DType::I64)
    } else {
        node.widened(x)
    }?;
    let sum = summed(node, wide)?;
    let sum = node.converted(sum, DType::F32)?;
    let log = node.unary(Unary::Log, sum)?;
    Ok(vec![node.converted(log, dtype)?])
}

/// `m + ln(sum(exp(x - m)))` for the greatest term `m`. Only the gaps between integers pass through f32.
pub(super) fn log_sum_exp(node: &mut Node) -> Made {
    let x = node.input(0)?;
    let Some(axes) = reduced_axes(node)? else { return Ok(vec![x]) };
    let (dtype, wide) = (node.model.dtype(x)?, node.widened(x)?);
    let mut top = node.model.reduce(Reduction::Max, wide, Some(&axes), true)?;
    let gaps = if dtype.is_float() {
        // An infinite term settles the result by itself, and taking it away would make NaN.
        let (size, zero) = (node.unary(Unary::Abs, top)?, node.scalar_like(top, 0)?);
        let is_finite = node.with(Binary::Less, size, f64::INFINITY)?;
        top = node.model.select(is_finite, top, zero)?;
        node.model.sub(wide, top)?
    } else {
        let (high, low) = (node.converted(top, DType::U64)?, node.converted(x, DType::U64)?);
        let distances = node.model.sub(high, low)?;
        let distances = node.model.cast(distances, DType::F32)?;
        node.unary(Unary::Neg, distances)?
    };
    let weights = node.unary(Unary::Exp, gaps)?;
    let sum = summed(node, weights)?;
    let shape = node.model.shape(sum)?.to_vec();
    let (top, mut log) = (node.model.reshape(top, &shape)?, node.unary(Unary::Log, sum)?);
    if dtype.is_integer() {
        // The result is cut towards zero.
        let (down, up) = (node.model.cast(log, dtype)?, node.unary(Unary::Ceil, log)?);
        let (floor, up) = (node.model.add(top, down)?, node.model.cast(up, dtype)?);
        let is_negative = node.with(Binary::Less, floor, 0)?;
        log = node.model.select(is_negative, up, down)?;
    }
    let result = node.model.add(top, log)?;
    Ok(vec![node.converted(result, dtype)?])
}

pub(super) fn global_average(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    Ok(vec![node.model.reduce(Reduction::Mean, x, Some(&Vec::from_iter(2..shape.len())), true)?])
}

/// Applies a function of the `rows` along an axis. Before opset 13, all axes from the node's own on count as one.
pub(super) fn along_rows(
    node: &mut Node,
    function: impl FnOnce(&mut Node, TensorId, usize) -> Result<TensorId>,
) -> Made {
    let (x, shape) = node.shaped(0)?;
    let axis = node.own_axis(if node.opset < 13 { 1 } else { -1 }, shape.len())?;
    if node.opset >= 13 || axis + 1 == shape.len() {
        return Ok(vec![function(node, x, axis)?]);
    }
    let rows = node.model.reshape(x, &[&shape[..axis], &[shape[axis..].iter().product()]].concat())?;
    let result = function(node, rows, axis)?;
    Ok(vec![node.model.reshape(result, &shape)?])
}

pub(super) fn softmax(node: &mut Node, log: bool) -> Made {
    along_rows(
        node,
        |node, rows, axis| {
            if log { node.model.log_softmax(rows, axis) } else { node.model.softmax(rows, axis) }
        },
    )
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
