//! The weights and constants that a file stores, and their narrow forms.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::error::Result;
use crate::numeric::{Array, DType};
use crate::onnx::proto::{NodeProto, TensorProto, kind};

/// Masks are written with this magnitude or more. In a narrow type, adding one wipes out what it is added to.
const LEAST_MASK: f32 = 1e4;

/// How well a narrow type holds a stored tensor, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Plain,
    /// It is one number, which would be rounded. That would bias every element that it meets.
    Literal,
    /// It is large like a mask, or tiny like a guard.
    Delicate,
    /// It has a value beyond the type's range.
    Beyond,
}

pub(super) fn largest(values: &Array) -> Result<f32> {
    // As integers the magnitudes keep their order, and the loop is vectorised.
    let bits = values.as_slice::<f32>()?.iter().map(|x| x.abs().to_bits());
    Ok(f32::from_bits(bits.max().unwrap_or(0).min(f32::INFINITY.to_bits())))
}

pub(super) fn fit(values: &Array, dtype: DType) -> Result<Fit> {
    let largest = largest(values)?;
    Ok(if f64::from(largest) > dtype.largest() {
        Fit::Beyond
    } else if largest >= LEAST_MASK || largest > 0.0 && f64::from(largest) < dtype.least_normal() {
        Fit::Delicate
    } else if values.len() == 1 && narrowed(values, dtype)?.rounded_to(DType::F32)? != *values {
        Fit::Literal
    } else {
        Fit::Plain
    })
}

/// The values of a Constant node that gives f32.
pub(super) fn of_constant(node: &NodeProto) -> Result<Array> {
    match node.attribute.first() {
        Some(value) if value.kind == kind::FLOAT => Ok(Array::scalar(value.f())),
        Some(value) if value.kind == kind::FLOATS => Array::new(&[value.floats.len()], &value.floats),
        value => value.and_then(|value| value.t.as_deref()).unwrap_or(&TensorProto::default()).to_array(),
    }
}

/// f32 values, rounded to nearest.
pub(super) fn narrowed(values: &Array, dtype: DType) -> Result<Array> {
    let (wide, mut narrow) = (values.as_slice::<f32>()?, Array::zeros(dtype, values.shape())?);
    let all = 0..narrow.bytes().len();
    match dtype {
        DType::F16 => {
            narrow.fill_bytes(all, |to| bytemuck::cast_slice_mut::<_, f16>(to).convert_from_f32_slice(wide))
        }
        DType::BF16 => {
            narrow.fill_bytes(all, |to| bytemuck::cast_slice_mut::<_, bf16>(to).convert_from_f32_slice(wide))
        }
        _ => return values.rounded_to(dtype),
    }
    Ok(narrow)
}
