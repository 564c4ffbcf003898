//! Elementwise operators.

use super::node::Node;
use super::table::Made;
use crate::kernels::{Activation, Binary, Unary};
use crate::numeric::DType;
use crate::onnx::tensor::dtype_of;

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
    let is_whole = exponent_type.is_integer() || known.is_some_and(|value| value.fract() == 0.0);
    let common = match dtype {
        _ if dtype == exponent_type => dtype,
        _ if dtype.is_integer() && is_whole => DType::I64,
        _ => DType::F32,
    };
    let (base, exponent) = (node.converted(base, common)?, node.converted(exponent, common)?);
    let result = node.model.binary(Binary::Pow, base, exponent)?;
    Ok(vec![node.converted(result, dtype)?])
}

pub(super) fn erf(node: &mut Node) -> Made {
    let x = node.input(0)?;
    let dtype = node.model.dtype(x)?;
    let wide = node.converted(x, if dtype.is_integer() { DType::F32 } else { dtype })?;
    let result = node.model.unary(Unary::Erf, wide)?;
    Ok(vec![node.converted(result, dtype)?])
}

pub(super) fn clip(node: &mut Node) -> Made {
    let mut x = node.input(0)?;
    for (name, slot, function) in [("min", 1, Binary::Max), ("max", 2, Binary::Min)] {
        let attribute = node.float(name)?.map(|limit| node.scalar_like(x, limit)).transpose()?;
        if let Some(limit) = attribute.or(node.optional(slot)) {
            let limit =
                if node.model.shape(limit)?.is_empty() { limit } else { node.model.reshape(limit, &[])? };
            x = node.model.binary(function, x, limit)?;
        }
    }
    Ok(vec![x])
}

pub(super) fn select(node: &mut Node) -> Made {
    Ok(vec![node.model.select(node.input(0)?, node.input(1)?, node.input(2)?)?])
}

pub(super) fn cast(node: &mut Node) -> Made {
    let dtype = dtype_of(node.required("to", node.int("to")?)?).map_err(|name| node.invalid(name))?;
    cast_to(node, dtype.on_device())
}

pub(super) fn cast_like(node: &mut Node) -> Made {
    let (x, dtype) = (node.input(0)?, node.model.dtype(node.input(1)?)?);
    // Under `half`, an f32 constant is narrowed where it is used, and clamped then.
    if node.narrows && dtype.is_working_float() && node.model.tensor(x)?.is_fixed() {
        return Ok(vec![node.converted(x, DType::F32)?]);
    }
    cast_to(node, dtype)
}

/// A cast to FP8 that gives the largest value in place of an overflow.
fn saturating_cast(node: &mut Node, dtype: DType) -> Made {
    let wide = node.converted(node.input(0)?, DType::F32)?;
    let mut x = wide;
    for (function, limit) in [(Binary::Max, -dtype.largest()), (Binary::Min, dtype.largest())] {
        let limit = node.scalar_like(x, limit)?;
        x = node.model.binary(function, x, limit)?;
    }
    if node.opset < 24 && matches!(dtype, DType::F8E4M3FNUZ | DType::F8E5M2FNUZ) {
        // These opsets make NaN of an infinity, and so does multiplying it by 0.
        let spoiler = node.model.scale(wide, 0.0)?;
        x = node.model.add(x, spoiler)?;
    }
    Ok(vec![node.model.cast(x, dtype)?])
}

fn cast_to(node: &mut Node, dtype: DType) -> Made {
    if dtype.is_storage_only() && node.flag("saturate", true)? {
        return saturating_cast(node, dtype);
    }
    Ok(vec![
        node.converted(node.input(0)?, if node.narrows && dtype == DType::F32 { DType::F16 } else { dtype })?,
    ])
}

pub(super) fn activation(node: &mut Node, function: Activation) -> Made {
    Ok(vec![node.model.activation(function, node.input(0)?)?])
}

pub(super) fn relu(node: &mut Node) -> Made {
    let x = node.input(0)?;
    if node.model.dtype(x)?.is_integer() {
        let zero = node.scalar_like(x, 0)?;
        return Ok(vec![node.model.binary(Binary::Max, x, zero)?]);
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

pub(super) fn gelu(node: &mut Node) -> Made {
    activation(
        node,
        if node.choice("approximate")? == "tanh" { Activation::GeluTanh } else { Activation::Gelu },
    )
}
