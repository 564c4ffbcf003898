//! Checks and small steps that the layers share.

use super::node::Node;
use crate::error::{Result, check_limit};
use crate::kernels::{Binary, Unary, broadcast_shapes};
use crate::model::{Padding, TensorId};
use crate::numeric::{Array, DType, element_count};

/// An input of this rank, with its shape.
pub(super) fn of_rank<const RANK: usize>(node: &Node, slot: usize) -> Result<(TensorId, [usize; RANK])> {
    let (x, shape) = node.shaped(slot)?;
    let name = &node.proto.input[slot];
    let misfit = |_| node.misshapen(format!("'{name}' has shape {shape:?}, but must have {RANK} axes"));
    Ok((x, shape[..].try_into().map_err(misfit)?))
}

/// An input `[batch, channels, ...]`, with its shape.
pub(super) fn with_channels(node: &Node, slot: usize) -> Result<(TensorId, Vec<usize>)> {
    let (x, shape) = node.shaped(slot)?;
    if shape.len() < 2 {
        return Err(node.misshapen(format!("an input of shape {shape:?} has no axis of channels")));
    }
    Ok((x, shape))
}

/// An input that must have this shape.
pub(super) fn of_shape(node: &Node, slot: usize, expected: &[usize]) -> Result<TensorId> {
    let (x, shape) = node.shaped(slot)?;
    if shape != expected {
        let name = &node.proto.input[slot];
        return Err(node.misshapen(format!("'{name}' has shape {shape:?}, where {expected:?} is needed")));
    }
    Ok(x)
}

/// Likewise, if it is given.
pub(super) fn optional_of_shape(node: &Node, slot: usize, expected: &[usize]) -> Result<Option<TensorId>> {
    node.optional(slot).map(|_| of_shape(node, slot, expected)).transpose()
}

pub(super) fn check_stretches(node: &Node, what: &str, x: TensorId, to: &[usize]) -> Result<()> {
    let shape = node.model.shape(x)?;
    match broadcast_shapes("", &[to, shape]) {
        Ok(common) if common == to => Ok(()),
        _ => Err(node.misshapen(format!("{what} has shape {shape:?}, which does not broadcast to {to:?}"))),
    }
}

/// The type of an input that must be a float to compute in.
pub(super) fn float_type(node: &Node, slot: usize) -> Result<DType> {
    let dtype = node.model.dtype(node.input(slot)?)?;
    dtype.check_working_float(&node.proto.describe()).map(|()| dtype)
}

/// The type that an attribute names, unless it is absent or 0.
pub(super) fn named_type(node: &Node, name: &str) -> Result<Option<DType>> {
    if node.int(name)? == Some(0) { Ok(None) } else { node.named_type(name) }
}

/// An attribute that counts something, of which there is at least one.
pub(super) fn count(node: &Node, name: &str, default: Option<i64>) -> Result<usize> {
    let value = node.required(name, node.int(name)?.or(default))?;
    positive(node, name, value)
}

pub(super) fn positive(node: &Node, name: &str, value: i64) -> Result<usize> {
    let fitting = i32::try_from(value).ok().filter(|&value| value > 0);
    let refusal = || node.invalid(format!("{name} is {value}, but must be positive and below 2^31"));
    Ok(fitting.ok_or_else(refusal)? as usize)
}

/// An input that is one integer at compile time, if it is given.
pub(super) fn one_integer(node: &mut Node, slot: usize) -> Result<Option<i64>> {
    node.optional(slot).map(|_| node.integer(&format!("input {slot}"), slot)).transpose()
}

/// A constant whose elements follow from their row-major positions. Its size is checked before any is worked out.
pub(super) fn tabulated(
    node: &mut Node,
    dtype: DType,
    shape: &[usize],
    element: impl FnMut(usize) -> f64,
) -> Result<TensorId> {
    let len = element_count(dtype, shape)?;
    node.model.spend_on_constant(len * dtype.size())?;
    node.model.constant(&Array::from_f64(dtype, shape, &Vec::from_iter((0..len).map(element)))?)
}

/// `x` under the shape `from`, with its axes in this order, and then under the shape `to`.
pub(super) fn rearranged(
    node: &mut Node,
    x: TensorId,
    from: &[usize],
    order: &[usize],
    to: &[usize],
) -> Result<TensorId> {
    let x = node.model.reshape(x, from)?;
    let x = node.model.transpose(x, order)?;
    node.model.reshape(x, to)
}

/// `x` with so many of a value before and after one axis.
pub(super) fn padded(
    node: &mut Node,
    x: TensorId,
    axis: usize,
    amounts: (usize, usize),
    value: f64,
) -> Result<TensorId> {
    if amounts == (0, 0) {
        return Ok(x);
    }
    let (mut pads, value) = (vec![(0, 0); node.model.shape(x)?.len()], node.scalar_like(x, value)?);
    pads[axis] = amounts;
    node.model.pad(x, &pads, Padding::Value(value))
}

/// The first `len` indices of an axis, with zeros for those that it lacks.
pub(super) fn with_length(node: &mut Node, x: TensorId, axis: usize, len: usize) -> Result<TensorId> {
    match len.checked_sub(node.model.shape(x)?[axis]) {
        Some(more) => padded(node, x, axis, (0, more), 0.0),
        None => node.model.slice(x, axis, 0..len),
    }
}

pub(super) fn joined(node: &mut Node, parts: &[TensorId], axis: usize) -> Result<TensorId> {
    if let [only] = parts { Ok(*only) } else { node.model.concat(parts, axis) }
}

/// `x` where the condition holds, and 0 elsewhere.
pub(super) fn or_zero(node: &mut Node, condition: TensorId, x: TensorId) -> Result<TensorId> {
    let zero = node.scalar_like(x, 0)?;
    node.model.select(condition, x, zero)
}

pub(super) fn clamped(node: &mut Node, x: TensorId, low: f64, high: f64) -> Result<TensorId> {
    let x = node.with(Binary::Max, x, low)?;
    node.with(Binary::Min, x, high)
}

/// The `degree`th root. Its slope is infinite at 0; passing it by there makes the gradient of a norm of zeros 0.
pub(super) fn root(node: &mut Node, x: TensorId, degree: usize) -> Result<TensorId> {
    if degree == 1 {
        return Ok(x);
    }
    let (is_not_zero, one) = (node.with(Binary::NotEqual, x, 0)?, node.scalar_like(x, 1)?);
    let x = node.model.select(is_not_zero, x, one)?;
    let root = match degree {
        2 => node.model.unary(Unary::Sqrt, x)?,
        _ => node.with(Binary::Pow, x, 1.0 / degree as f64)?,
    };
    or_zero(node, is_not_zero, root)
}

/// `|x|^power`, in f32.
pub(super) fn magnitude_to(node: &mut Node, x: TensorId, power: usize) -> Result<TensorId> {
    let x = node.widened(x)?;
    let y = node.model.unary(if power == 2 { Unary::Square } else { Unary::Abs }, x)?;
    if power <= 2 { Ok(y) } else { node.with(Binary::Pow, y, power as f64) }
}

/// Refuses an operator that would be spelt out in too many parts.
pub(super) fn check_turns(turns: usize) -> Result<()> {
    const MAX_TURNS: usize = 1 << 14;
    check_limit(turns as u128, MAX_TURNS, || "the number of parts that the operator is worked out in".into())
}
