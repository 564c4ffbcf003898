//! Activations beyond those of [`crate::nonlinearity`].

use super::tensor::stretched;
use super::{Node, Number, Result, Values, invalid, require};
use crate::elementwise::zip;
use crate::nonlinearity::Nonlinearity;

fn each(node: &Node, function: impl Fn(f64) -> f64) -> Result<Values> {
    Ok(node.floats(0)?.mapv(|x| Number::Float(function(x))))
}

pub(super) fn celu(node: &Node) -> Result<Values> {
    let alpha = node.float("alpha")?;
    require(alpha != 0.0, "alpha is a divisor")?;
    each(node, |x| if x.is_nan() { x } else { x.max(0.0) + (alpha * libm::expm1(x / alpha)).min(0.0) })
}

pub(super) fn selu(node: &Node) -> Result<Values> {
    let (alpha, gamma) = (node.float("alpha")?, node.float("gamma")?);
    each(node, |x| gamma * if x > 0.0 { x } else { alpha * libm::expm1(x) })
}

pub(super) fn mish(node: &Node) -> Result<Values> {
    each(node, |x| x * libm::tanh(Nonlinearity::Softplus.apply(x)))
}

pub(super) fn swish(node: &Node) -> Result<Values> {
    let alpha = node.float("alpha")?;
    each(node, |x| x * Nonlinearity::Sigmoid.apply(alpha * x))
}

pub(super) fn gelu(node: &Node) -> Result<Values> {
    match node.text("approximate")? {
        "none" => each(node, |x| Nonlinearity::Gelu.apply(x)),
        "tanh" => each(node, |x| Nonlinearity::GeluTanh.apply(x)),
        other => Err(invalid(format!("there is no approximation {other:?}"))),
    }
}

/// The second input times an activation of the first.
pub(super) fn gated(node: &Node, activation: fn(&Node) -> Result<Values>) -> Result<Values> {
    require(node.input(0)?.shape() == node.input(1)?.shape(), "the shapes differ")?;
    Ok(zip(&activation(node)?, node.input(1)?.values(), Number::times))
}

pub(super) fn prelu(node: &Node) -> Result<Values> {
    let x = node.input(0)?;
    let slopes = stretched(node.input(1)?.values(), x.shape())?;
    Ok(zip(x.values(), &slopes, |x, slope| if x.float() < 0.0 { x.times(slope) } else { x }))
}

/// For integers the operator's function body cuts the bias to a whole number.
pub(super) fn shrink(node: &Node) -> Result<Values> {
    let (x, limit, bias) = (node.input(0)?, node.float("lambd")?, node.float("bias")?);
    let moved = |x: Number, by: f64| {
        x.plus(if matches!(x, Number::Integer(_)) { Number::Integer(by as i128) } else { Number::Float(by) })
    };
    Ok(x.values().mapv(|x| match x.float() {
        value if value < -limit => moved(x, bias),
        value if value > limit => moved(x, -bias),
        _ => Number::Integer(0),
    }))
}
