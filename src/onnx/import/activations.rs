//! Activations that are formulas of the device's own.

use super::arithmetic::activation;
use super::node::{Made, Node};
use crate::error::Result;
use crate::kernels::{Activation, Binary, Unary, broadcast_shapes};
use crate::model::TensorId;
use crate::numeric::{Array, DType};

/// The f32s nearest to the constants that make SELU self-normalising.
const SELU_ALPHA: f32 = 1.673_263_2;
const SELU_GAMMA: f32 = 1.050_701;

fn alpha(node: &Node) -> Result<f32> {
    Ok(node.float("alpha")?.unwrap_or(1.0))
}

pub(super) fn elu(node: &mut Node) -> Made {
    activation(node, Activation::Elu { alpha: alpha(node)? })
}

pub(super) fn thresholded_relu(node: &mut Node) -> Made {
    activation(node, Activation::ThresholdedRelu { alpha: alpha(node)? })
}

pub(super) fn selu(node: &mut Node) -> Made {
    let (alpha, gamma) =
        (node.float("alpha")?.unwrap_or(SELU_ALPHA), node.float("gamma")?.unwrap_or(SELU_GAMMA));
    node.in_f32(|node, [x]| {
        let elu = node.model.activation(Activation::Elu { alpha }, x)?;
        node.with(Binary::Mul, elu, gamma)
    })
}

pub(super) fn celu(node: &mut Node) -> Made {
    let alpha = alpha(node)?;
    if alpha == 0.0 {
        return Err(node.invalid("alpha is 0, and the formula divides by it"));
    }
    node.in_f32(|node, [x]| {
        // The side that is not taken must not overflow, or its gradient would be 0 times infinity.
        let below = node.with(Binary::Min, x, 0)?;
        let scaled = node.with(Binary::Div, below, alpha)?;
        let curve = node.unary(Unary::Expm1, scaled)?;
        let (curve, is_above) = (node.with(Binary::Mul, curve, alpha)?, node.with(Binary::Greater, x, 0)?);
        node.model.select(is_above, x, curve)
    })
}

pub(super) fn mish(node: &mut Node) -> Made {
    node.in_f32(|node, [x]| {
        let soft = node.model.activation(Activation::Softplus, x)?;
        let gate = node.model.activation(Activation::Tanh, soft)?;
        node.model.mul(x, gate)
    })
}

fn swished(node: &mut Node, x: TensorId) -> Result<TensorId> {
    let alpha = alpha(node)?;
    if alpha == 1.0 {
        return node.model.activation(Activation::Swish, x);
    }
    let scaled = node.with(Binary::Mul, x, alpha)?;
    let gate = node.model.activation(Activation::Sigmoid, scaled)?;
    node.model.mul(x, gate)
}

pub(super) fn swish(node: &mut Node) -> Made {
    if alpha(node)? == 1.0 {
        activation(node, Activation::Swish)
    } else {
        node.in_f32(|node, [x]| swished(node, x))
    }
}

fn gated(node: &mut Node, gate: impl FnOnce(&mut Node, TensorId) -> Result<TensorId>) -> Made {
    let (gates, values) = (node.shaped(0)?.1, node.shaped(1)?.1);
    if gates != values {
        return Err(node.misshapen(format!("its inputs must have one shape, not {gates:?} and {values:?}")));
    }
    node.in_f32(|node, [a, b]| {
        let open = gate(node, a)?;
        node.model.mul(open, b)
    })
}

pub(super) fn swiglu(node: &mut Node) -> Made {
    gated(node, swished)
}

pub(super) fn geglu(node: &mut Node) -> Made {
    let function = super::arithmetic::kind_of_gelu(node)?;
    gated(node, |node, a| node.model.activation(function, a))
}

pub(super) fn prelu(node: &mut Node) -> Made {
    let ((x, shape), (slope, slopes)) = (node.shaped(0)?, node.shaped(1)?);
    if broadcast_shapes("", &[&shape, &slopes]).ok().as_ref() != Some(&shape) {
        return Err(node.misshapen(format!("the slope {slopes:?} does not broadcast to {shape:?}")));
    }
    let (is_below, scaled) = (node.with(Binary::Less, x, 0)?, node.model.mul(x, slope)?);
    Ok(vec![node.model.select(is_below, scaled, x)?])
}

pub(super) fn shrink(node: &mut Node) -> Made {
    let (limit, bias) = (node.float("lambd")?.unwrap_or(0.5), node.float("bias")?.unwrap_or(0.0));
    let formula = |node: &mut Node, x, bias| {
        let (is_low, is_high) =
            (passes(node, x, Binary::Less, -limit)?, passes(node, x, Binary::Greater, limit)?);
        let (raised, lowered, zero) =
            (node.model.add(x, bias)?, node.model.sub(x, bias)?, node.scalar_like(x, 0)?);
        let otherwise = node.model.select(is_high, lowered, zero)?;
        node.model.select(is_low, raised, otherwise)
    };
    let x = node.input(0)?;
    let dtype = node.model.dtype(x)?;
    if dtype.is_integer() {
        // Through i64, a negative bias wraps in an unsigned type as the sums do.
        let bias = node.model.constant(&Array::scalar(bias as i64))?;
        let bias = node.converted(bias, dtype)?;
        return Ok(vec![formula(node, x, bias)?]);
    }
    node.in_f32(|node, [x]| {
        let bias = node.scalar_like(x, bias)?;
        formula(node, x, bias)
    })
}

/// Whether `x` is less or greater than `limit`, which its type need not hold.
fn passes(node: &mut Node, x: TensorId, side: Binary, limit: f32) -> Result<TensorId> {
    let Some([least, greatest]) = node.model.dtype(x)?.integer_limits() else {
        return node.with(side, x, limit);
    };
    let whole = if side == Binary::Less { limit.ceil() } else { limit.floor() };
    if (least..=greatest).contains(&(whole as i128)) && !limit.is_nan() {
        return node.with(side, x, whole);
    }
    node.model.scalar(DType::Bool, f64::from(if side == Binary::Less { limit > 0.0 } else { limit < 0.0 }))
}
