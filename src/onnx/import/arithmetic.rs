//! Elementwise operators.

use super::node::{Made, Node};
use crate::error::Result;
use crate::kernels::{Activation, Binary, Unary};
use crate::model::TensorId;
use crate::numeric::DType;

pub(super) fn unary(node: &mut Node, function: Unary) -> Made {
    Ok(vec![node.model.unary(function, node.input(0)?)?])
}

pub(super) fn binary(node: &mut Node, function: Binary) -> Made {
    Ok(vec![node.model.binary(function, node.input(0)?, node.input(1)?)?])
}

pub(super) fn variadic(node: &mut Node, function: Binary) -> Made {
    let inputs = node.all_inputs()?;
    Ok(vec![inputs[1..].iter().try_fold(inputs[0], |a, &b| node.model.binary(function, a, b))?])
}

/// Narrow floats are rounded once, after the last addition.
pub(super) fn sum(node: &mut Node) -> Made {
    let inputs = node.all_inputs()?;
    if inputs.len() <= 2 {
        return variadic(node, Binary::Add);
    }
    let total = wide_sum(node, &inputs)?;
    Ok(vec![node.converted(total, node.model.dtype(inputs[0])?)?])
}

fn wide_sum(node: &mut Node, inputs: &[TensorId]) -> Result<TensorId> {
    node.check_same_type(0..inputs.len())?;
    inputs[1..].iter().try_fold(node.widened(inputs[0])?, |total, &term| {
        let term = node.widened(term)?;
        node.model.add(total, term)
    })
}

pub(super) fn mean(node: &mut Node) -> Made {
    let inputs = node.all_inputs()?;
    let dtype = node.model.dtype(inputs[0])?;
    dtype.check_working_float(&node.proto.describe())?;
    let total = wide_sum(node, &inputs)?;
    let mean = node.with(Binary::Div, total, inputs.len() as f64)?;
    Ok(vec![node.converted(mean, dtype)?])
}

pub(super) fn modulo(node: &mut Node) -> Made {
    binary(node, if node.flag("fmod", false)? { Binary::Remainder } else { Binary::Modulo })
}

/// The exponent may have any type; the result has the base's.
pub(super) fn power(node: &mut Node) -> Made {
    let ((base, shape), (exponent, exponent_shape)) = (node.shaped(0)?, node.shaped(1)?);
    let (dtype, exponent_type) = (node.model.dtype(base)?, node.model.dtype(exponent)?);
    let is_single = exponent_shape.len() <= shape.len() && exponent_shape.iter().all(|&len| len == 1);
    let known =
        if is_single { node.model.evaluate(exponent)?.map(|value| value.to_f64().sum()) } else { None };
    if known == Some(2.0) {
        return unary(node, Unary::Square);
    }
    if dtype == exponent_type {
        return binary(node, Binary::Pow);
    }
    // A u64 exponent would wrap to a negative one in i64, while the low bits of a power are the same in either.
    let whole = if exponent_type == DType::U64 { DType::U64 } else { DType::I64 };
    let working = |dtype: DType| if dtype.is_integer() { whole } else { DType::F32 };
    let base = node.converted(base, working(dtype))?;
    let result = if dtype.is_integer() || !exponent_type.is_integer() {
        let exponent = node.converted(exponent, working(exponent_type))?;
        node.model.binary(Binary::Pow, base, exponent)?
    } else if exponent_type.size() <= 2 || known.is_some_and(|value| value.abs() <= 2f64.powi(24)) {
        power_in_f32(node, base, exponent)?
    } else {
        power_of_long_exponent(node, base, exponent)?
    };
    Ok(vec![node.converted(result, dtype)?])
}

fn power_in_f32(node: &mut Node, base: TensorId, exponent: TensorId) -> Result<TensorId> {
    let exponent = node.model.cast(exponent, DType::F32)?;
    node.model.binary(Binary::Pow, base, exponent)
}

/// f32 would round the integer exponent and lose its parity, so its low 12 bits make a factor of their own. The other
/// bits are exact up to 2^36, and past that every power of an f32 is 0, 1 or infinite.
fn power_of_long_exponent(node: &mut Node, base: TensorId, exponent: TensorId) -> Result<TensorId> {
    let low = node.with(Binary::Remainder, exponent, 4096)?;
    let high = node.model.sub(exponent, low)?;
    let (low, high) = (power_in_f32(node, base, low)?, power_in_f32(node, base, high)?);
    node.model.mul(low, high)
}

pub(super) fn erf(node: &mut Node) -> Made {
    let x = node.input(0)?;
    let dtype = node.model.dtype(x)?;
    let wide = node.converted(x, if dtype.is_integer() { DType::F32 } else { dtype })?;
    let result = node.model.unary(Unary::Erf, wide)?;
    Ok(vec![node.converted(result, dtype)?])
}

/// An absent bound is the type's last finite value, which holds back an infinity.
pub(super) fn clip(node: &mut Node) -> Made {
    let mut x = node.input(0)?;
    let dtype = node.model.dtype(x)?;
    for (name, slot, function, sign) in [("min", 1, Binary::Max, -1.0), ("max", 2, Binary::Min, 1.0)] {
        x = match (node.float(name)?, node.optional(slot)) {
            (Some(limit), _) => node.with(function, x, limit)?,
            (None, Some(limit)) => {
                let limit = if node.model.shape(limit)?.is_empty() {
                    limit
                } else {
                    node.model.reshape(limit, &[])?
                };
                node.model.binary(function, x, limit)?
            }
            // As an attribute, a bound has f32's last finite value by default.
            (None, None) if dtype.is_float() && node.opset < 11 => {
                node.with(function, x, sign * DType::F32.largest())?
            }
            (None, None) if dtype.is_float() => node.with(function, x, sign * dtype.largest())?,
            (None, None) => x,
        };
    }
    Ok(vec![x])
}

pub(super) fn select(node: &mut Node) -> Made {
    Ok(vec![node.model.select(node.input(0)?, node.input(1)?, node.input(2)?)?])
}

pub(super) fn cast(node: &mut Node) -> Made {
    cast_to(node, node.required("to", node.named_type("to")?)?)
}

pub(super) fn cast_like(node: &mut Node) -> Made {
    cast_to(node, node.file_type(1)?)
}

/// A cast to FP8 that gives the largest value in place of an overflow.
fn saturating_cast(node: &mut Node, dtype: DType) -> Made {
    let wide = node.converted(node.input(0)?, DType::F32)?;
    let mut x = wide;
    for (function, limit) in [(Binary::Max, -dtype.largest()), (Binary::Min, dtype.largest())] {
        x = node.with(function, x, limit)?;
    }
    if node.opset < 24 && matches!(dtype, DType::F8E4M3FNUZ | DType::F8E5M2FNUZ) {
        // These opsets make NaN of an infinity, and so does multiplying it by 0.
        let spoiler = node.model.scale(wide, 0.0)?;
        x = node.model.add(x, spoiler)?;
    }
    Ok(vec![node.model.cast(x, dtype)?])
}

fn cast_to(node: &mut Node, dtype: DType) -> Made {
    let dtype = node.result_type(dtype);
    if dtype.is_storage_only() && node.flag("saturate", true)? {
        return saturating_cast(node, dtype);
    }
    Ok(vec![node.converted(node.input(0)?, dtype)?])
}

pub(super) fn activation(node: &mut Node, function: Activation) -> Made {
    Ok(vec![node.model.activation(function, node.input(0)?)?])
}

pub(super) fn relu(node: &mut Node) -> Made {
    let x = node.input(0)?;
    if node.model.dtype(x)?.is_integer() {
        return Ok(vec![node.with(Binary::Max, x, 0)?]);
    }
    activation(node, Activation::Relu)
}

pub(super) fn hard_sigmoid(node: &mut Node) -> Made {
    let (alpha, beta) = (node.float("alpha")?.unwrap_or(0.2), node.float("beta")?.unwrap_or(0.5));
    activation(node, Activation::HardSigmoid { alpha, beta })
}

pub(super) fn leaky_relu(node: &mut Node) -> Made {
    activation(node, Activation::LeakyRelu { alpha: node.float("alpha")?.unwrap_or(0.01) })
}

pub(super) fn kind_of_gelu(node: &Node) -> Result<Activation> {
    Ok(if node.choice("approximate")? == "tanh" { Activation::GeluTanh } else { Activation::Gelu })
}

pub(super) fn gelu(node: &mut Node) -> Made {
    activation(node, kind_of_gelu(node)?)
}
