//! Operators on integers that f32 or a wrapping sum would get wrong. Each is exact wherever its result fits the type.

use super::digits::Digits;
use super::node::Node;
use crate::error::Result;
use crate::kernels::{Binary, Reduction, Unary};
use crate::model::TensorId;
use crate::numeric::{Array, DType};

/// The bits of a square root that one step in f32 is sure to settle.
const BITS_PER_STEP: usize = 20;

/// The matrix unit takes floats, so a product of integers is a multiplication and a sum.
pub(super) fn matmul(node: &mut Node, a: TensorId, b: TensorId) -> Result<TensorId> {
    let (left, right) = (node.model.shape(a)?.to_vec(), node.model.shape(b)?.to_vec());
    let depth_axis = right.len().saturating_sub(2);
    if left.is_empty() || left.last() != right.get(depth_axis) {
        return Err(node.misshapen(format!("{left:?} cannot be multiplied by {right:?}")));
    }
    let is_matrix = right.len() > 1;
    let a = if is_matrix { node.model.reshape(a, &[&left[..], &[1]].concat())? } else { a };
    let b = match is_matrix && left.len() > 1 {
        true => node.model.reshape(b, &[&right[..depth_axis], &[1], &right[depth_axis..]].concat())?,
        false => b,
    };
    let terms = node.model.mul(a, b)?;
    let axis = node.model.shape(terms)?.len() - 1 - usize::from(is_matrix);
    node.model.reduce(Reduction::Sum, terms, Some(&[axis]), false)
}

/// `alpha * a * b + beta * c`, rounded towards zero. The `addend` is `c` with `beta`.
pub(super) fn gemm(
    node: &mut Node,
    [a, b]: [TensorId; 2],
    alpha: f32,
    addend: Option<(TensorId, f32)>,
) -> Result<TensorId> {
    let (dtype, factors) = (node.model.dtype(a)?, [alpha, addend.map_or(0.0, |(_, beta)| beta)]);
    if let Some(factor) = factors.iter().find(|factor| !factor.is_finite()) {
        return Err(node.invalid(format!("integers cannot be scaled by {factor}")));
    }
    // With whole factors, the low bits of the result follow from the low bits of each step.
    if factors.iter().all(|factor| factor.fract() == 0.0) {
        let sums = matmul(node, a, b)?;
        let sums = wrapping_scale(node, sums, alpha)?;
        let Some((c, beta)) = addend else { return Ok(sums) };
        let c = wrapping_scale(node, c, beta)?;
        return node.model.add(sums, c);
    }
    let (a, b) = (Digits::of(node, a)?, Digits::of(node, b)?);
    let mut terms = vec![(a.product(node, &b, matmul)?, alpha)];
    if let Some((c, beta)) = addend {
        terms.push((Digits::of(node, c)?, beta));
    }
    Digits::weighted_sum(node, terms)?.wrapped(node, dtype)
}

fn wrapping_scale(node: &mut Node, x: TensorId, factor: f32) -> Result<TensorId> {
    if factor == 1.0 {
        return Ok(x);
    }
    let low_bits = (f64::from(factor) % 2f64.powi(64)) as i128 as i64;
    let factor = node.model.constant(&Array::scalar(low_bits))?;
    let factor = node.converted(factor, node.model.dtype(x)?)?;
    node.model.mul(x, factor)
}

/// The mean of `count` terms, rounded towards zero. It sums the terms' quotients by `count` and their remainders,
/// neither of which can overflow.
pub(super) fn mean(
    node: &mut Node,
    x: TensorId,
    count: usize,
    sum: impl Fn(&mut Node, TensorId) -> Result<TensorId>,
) -> Result<TensorId> {
    let divided = |node: &mut Node, x| -> Result<_> {
        Ok((node.with(Binary::Div, x, count as f64)?, node.with(Binary::Remainder, x, count as f64)?))
    };
    let (quotients, remainders) = divided(node, x)?;
    let (whole, remainders) = (sum(node, quotients)?, sum(node, remainders)?);
    let (carry, rest) = divided(node, remainders)?;
    let whole = node.model.add(whole, carry)?;
    // A rest of the other sign takes the mean past `whole`, towards zero.
    let (sign, rest_sign) = (node.model.unary(Unary::Sign, whole)?, node.model.unary(Unary::Sign, rest)?);
    let (agreement, nearer) = (node.model.mul(sign, rest_sign)?, node.model.sub(whole, sign)?);
    let are_opposed = node.with(Binary::Less, agreement, 0)?;
    node.model.select(are_opposed, nearer, whole)
}

/// The root of the sum of squares, rounded down, or the type's greatest value if that is less.
///
/// It starts from the root in f32. Each step of Newton's method divides the exact residual by twice that root, in
/// f32, and rounds to nearest, which ends on the floor or one above it.
pub(super) fn norm(
    node: &mut Node,
    x: TensorId,
    sum: impl Fn(&mut Node, TensorId) -> Result<TensorId>,
) -> Result<TensorId> {
    // Keeps any sum of squares within f32's range.
    const SCALE: f64 = 1.0 / (1u64 << 32) as f64;
    let (dtype, digits) = (node.model.dtype(x)?, Digits::of(node, x)?);
    let squares = digits.product(node, &digits, |node, a, b| {
        let terms = node.model.mul(a, b)?;
        sum(node, terms)
    })?;
    let squares = squares.carried(node, 0)?;
    let residual = |node: &mut Node, root: &Digits| {
        let root = root.clone().carried(node, 4)?;
        let square = root.product(node, &root, |node, a, b| node.model.mul(a, b))?;
        squares.clone().minus(node, &square)?.carried(node, 0)
    };

    let estimate = squares.approximate(node, SCALE)?;
    let estimate = node.model.unary(Unary::Sqrt, estimate)?;
    let estimate = node.model.scale(estimate, SCALE.sqrt().recip())?;
    let slope = node.with(Binary::Max, estimate, 1)?;
    let slope = node.model.scale(slope, 2.0 * SCALE)?;
    let mut root = Digits::of_float(node, estimate)?;
    for _ in 0..(8 * dtype.size() / BITS_PER_STEP).max(1) {
        let step = residual(node, &root)?.approximate(node, SCALE)?;
        let step = node.model.div(step, slope)?;
        let step = node.with(Binary::Add, step, 0.5)?;
        let step = node.model.unary(Unary::Floor, step)?;
        root.add_at(node, 0, step)?;
    }
    let is_above = residual(node, &root)?.is_negative(node)?;
    let excess = node.model.cast(is_above, DType::I64)?;
    let back = node.model.unary(Unary::Neg, excess)?;
    root.add_at(node, 0, back)?;
    saturated(node, root, dtype)
}

/// Of a number that is not negative.
fn saturated(node: &mut Node, number: Digits, dtype: DType) -> Result<TensorId> {
    let wrapped = number.wrapped(node, dtype)?;
    let kept = Digits::of(node, wrapped)?;
    let lost = number.minus(node, &kept)?.carried(node, 0)?.approximate(node, 1.0)?;
    let (fits, greatest) = (node.with(Binary::Equal, lost, 0)?, node.model.scalar(dtype, f64::INFINITY)?);
    node.model.select(fits, wrapped, greatest)
}
