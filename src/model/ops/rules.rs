//! The checks that shape rules are made of. The model adds the op and its inputs to their messages.

use crate::error::{Error, Result};
use crate::model::TensorType;
use crate::numeric::DType;

/// A shape error unless the rule holds.
pub(super) fn require(holds: bool, rule: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::shape("", rule())) }
}

/// A type error unless the rule holds.
pub(super) fn require_type(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::dtype("", rule)) }
}

pub(super) fn arity<'a, const N: usize>(inputs: &[&'a TensorType]) -> Result<[&'a TensorType; N]> {
    inputs.try_into().map_err(|_| Error::invalid("", format!("it takes {N} inputs, not {}", inputs.len())))
}

/// `N` inputs of one float type.
pub(super) fn floats<'a, const N: usize>(inputs: &[&'a TensorType]) -> Result<[&'a TensorType; N]> {
    same_dtype(inputs)?;
    inputs.iter().try_for_each(|input| input.dtype.check_working_float(""))?;
    arity(inputs)
}

/// The two operands of a product, which may also be of a storage format, and the type of its result.
pub(super) fn factors<'a>(inputs: &[&'a TensorType]) -> Result<([&'a TensorType; 2], DType)> {
    let operands = arity(inputs)?;
    same_dtype(inputs)?;
    let product = operands[0].dtype.of_product();
    product.check_working_float("").map(|()| (operands, product))
}

pub(super) fn same_dtype(inputs: &[&TensorType]) -> Result<()> {
    require_type(inputs.iter().all(|input| input.dtype == inputs[0].dtype), "the element types must be equal")
}

pub(super) fn has_shape(role: &str, given: &TensorType, shape: &[usize]) -> Result<()> {
    require(given.shape == shape, || format!("{role} must have the shape {shape:?}"))
}

pub(super) fn axis_len(input: &TensorType, axis: usize) -> Result<usize> {
    input.shape.get(axis).copied().ok_or_else(|| Error::shape("", format!("there is no axis {axis}")))
}

/// The shape that all of these stretch to, by NumPy's rule.
pub(super) fn broadcast(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    crate::kernels::broadcast_shapes("", shapes)
}

pub(super) fn stretches(from: &[usize], to: &[usize]) -> bool {
    broadcast(&[from, to]).is_ok_and(|common| common == to)
}
