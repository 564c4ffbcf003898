//! Operators that work element by element.
//!
//! Integers wrap, and dividing them by zero gives 0, as in [`crate::integer`].

use ndarray::Array1;

use super::tensor::{common_shape, to_shape};
use super::{Element, Node, Number, Result, Tensor, Values, require};
use crate::elementwise::{Binary, Unary, select, zip};
use crate::nonlinearity::Nonlinearity;

pub(super) fn unary(node: &Node, op: Unary) -> Result<Values> {
    let x = node.input(0)?;
    Ok(x.values().mapv(|value| match value {
        Number::Integer(value) => Number::Integer(x.element().integer().unary(op, value)),
        _ => Number::Float(op.apply(value.float())),
    }))
}

/// The text does not say what an integer gives. Here it is the f32 result, cut towards zero.
pub(super) fn erf(node: &Node) -> Result<Values> {
    let x = node.input(0)?;
    let rounded = |y: f64| if x.is_float() { y } else { f64::from(y as f32) };
    Ok(x.values().mapv(|x| Number::Float(rounded(libm::erf(x.float())))))
}

pub(super) fn activation(node: &Node, function: Nonlinearity) -> Result<Values> {
    Ok(node.input(0)?.values().mapv(|x| Number::Float(function.apply(x.float()))))
}

pub(super) fn binary(element: Element, op: Binary, a: Number, b: Number) -> Number {
    match (a, b) {
        (Number::Integer(a), Number::Integer(b)) => Number::Integer(element.integer().binary(op, a, b)),
        _ => Number::Float(op.apply(a.float(), b.float())),
    }
}

fn check_broadcast(node: &Node) -> Result<()> {
    common_shape(&node.operands().map(Tensor::shape).collect::<Vec<_>>()).map(drop)
}

/// `op` of the first two inputs, then of that and the third, and so on.
pub(super) fn fold(node: &Node, op: Binary) -> Result<Values> {
    check_broadcast(node)?;
    let first = node.input(0)?;
    let with = |a: Values, b: &Tensor| zip(&a, b.values(), |a, b| binary(first.element(), op, a, b));
    Ok(node.operands().skip(1).fold(first.values().clone(), with))
}

pub(super) fn mean(node: &Node) -> Result<Values> {
    let count = node.operands().count() as f64;
    Ok(fold(node, Binary::Add)?.mapv(|sum| Number::Float(sum.float() / count)))
}

/// The exponent may have any type. The result has the base's.
pub(super) fn pow(node: &Node) -> Result<Values> {
    check_broadcast(node)?;
    let (base, exponent) = (node.input(0)?, node.input(1)?);
    Ok(zip(base.values(), exponent.values(), |x, y| match (x, y) {
        (Number::Integer(_), Number::Integer(_)) => binary(base.element(), Binary::Pow, x, y),
        (Number::Integer(x), Number::Float(y)) if y.fract() == 0.0 && (0.0..128.0).contains(&y) => {
            base.element().if_held(x.checked_pow(y as u32))
        }
        (Number::Integer(_), _) => {
            // Within f32's rounding of a whole number, truncation may fall on either side.
            let power = libm::pow(x.float(), y.float());
            let [low, high] = [-1.0, 1.0].map(|side| (power * (1.0 + side * libm::exp2(-21.0))).trunc());
            base.element().if_held((low == high && low.is_finite()).then_some(low as i128))
        }
        // An exponent of over 53 bits stays odd or even only if it is not converted.
        (_, Number::Integer(y)) => {
            let size = libm::pow(x.float().abs(), y as f64);
            Number::Float(if y % 2 == 0 { size } else { size.copysign(x.float()) })
        }
        _ => Number::Float(libm::pow(x.float(), y.float())),
    }))
}

/// The conversion itself is [`Tensor::new`]'s. `saturate` bears on the 8-bit floats alone, and before opset 24 it lets
/// an infinity become NaN in the two that have no minus zero.
pub(super) fn cast(node: &Node) -> Result<Values> {
    let (x, to) = (node.input(0)?.values(), node.output_type(0)?);
    if !to.name().starts_with("float8") || !node.flag("saturate")? {
        return Ok(x.clone());
    }
    let ([low, high], spares_infinity) = (to.limits(), to.name().ends_with("fnuz") && node.opset < 24);
    let saturated =
        |x: f64| if x.is_infinite() && spares_infinity { x } else { x.clamp(low.float(), high.float()) };
    Ok(x.mapv(|x| Number::Float(saturated(x.float()))))
}

pub(super) fn relu(node: &Node) -> Result<Values> {
    let x = node.input(0)?;
    Ok(x.values().mapv(|value| binary(x.element(), Binary::Max, value, Number::Integer(0))))
}

/// An absent bound is the type's last finite value, so it clips an infinity too.
pub(super) fn clip(node: &Node) -> Result<Values> {
    let x = node.input(0)?;
    let limit = |name, slot: usize| match node.schema().has_attribute(name) {
        true => node.float(name).map(Number::Float),
        false => node.optional(slot).map_or(Ok(x.element().limits()[slot - 1]), Tensor::scalar),
    };
    let (low, high) = (limit("min", 1)?, limit("max", 2)?);
    let with = |op, a, b| binary(x.element(), op, a, b);
    Ok(x.values().mapv(|value| with(Binary::Min, with(Binary::Max, value, low), high)))
}

/// Where.
pub(super) fn choose(node: &Node) -> Result<Values> {
    check_broadcast(node)?;
    let condition = node.input(0)?.values().mapv(|x| x.integer() != 0);
    Ok(select(&condition, node.input(1)?.values(), node.input(2)?.values()))
}

pub(super) fn range(node: &Node) -> Result<Values> {
    let [start, limit, delta] = [0, 1, 2].map(|slot| node.input(slot)?.scalar());
    let (start, limit, delta) = (start?, limit?, delta?);
    let steps = (limit.float() - start.float()) / delta.float();
    require(steps.is_finite(), "a range needs finite ends and a step")?;
    let count = match (start, limit, delta) {
        (Number::Integer(start), Number::Integer(limit), Number::Integer(delta)) => {
            (limit - start + delta - delta.signum()) / delta
        }
        _ => steps.ceil() as i128,
    };
    let count = to_shape([count.max(0)])?[0];
    Ok(Array1::from_shape_fn(count, |i| start.plus(Number::Integer(i as i128).times(delta))).into_dyn())
}
