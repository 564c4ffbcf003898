//! Operators that draw from the device's generator. Each draws once, so that its `seed` settles all of its values.

use super::node::{Made, Node};
use crate::error::Result;
use crate::kernels::{Binary, Cumulation, Distribution, Reduction, Unary};
use crate::model::{TensorId, TensorType};
use crate::numeric::DType;

fn draw(node: &mut Node, distribution: Distribution, dtype: DType, shape: &[usize]) -> Result<TensorId> {
    // Dropout's seed is an integer.
    let seed = node.float("seed").map(|seed| seed.map(f32::to_bits));
    let label =
        seed.or_else(|_| node.int("seed").map(|seed| seed.map(|seed| (seed ^ seed >> u32::BITS) as u32)))?;
    node.model.labelled_random(distribution, TensorType::new(dtype, shape), label)
}

/// u32s with so many random low bits.
fn bits(node: &mut Node, count: u32, shape: &[usize]) -> Result<TensorId> {
    draw(node, Distribution::Uniform { low: 0.0, high: ((1u64 << count) - 1) as f64 }, DType::U32, shape)
}

/// f32s from 0 up to 1, exclusive, all equally far apart.
fn fractions(node: &mut Node, shape: &[usize]) -> Result<TensorId> {
    let whole = bits(node, f32::MANTISSA_DIGITS, shape)?;
    let whole = node.model.cast(whole, DType::F32)?;
    node.with(Binary::Div, whole, 1u32 << f32::MANTISSA_DIGITS)
}

/// The two halves of a draw whose first axis has length 2.
fn pair(node: &mut Node, both: TensorId, shape: &[usize]) -> Result<[TensorId; 2]> {
    let (first, second) = (node.model.slice(both, 0, 0..1)?, node.model.slice(both, 0, 1..2)?);
    Ok([node.model.reshape(first, shape)?, node.model.reshape(second, shape)?])
}

/// The result's type and shape: those of the attributes, or else of the input.
fn wanted(node: &mut Node) -> Result<(DType, Vec<usize>)> {
    let (shape, like) = match node.optional(0) {
        Some(_) => (node.shaped(0)?.1, node.file_type(0)?),
        None => (node.sizes("the shape", &node.required("the shape", node.ints("shape")?)?)?, DType::F32),
    };
    Ok((node.result_type(node.named_type("dtype")?.unwrap_or(like)), shape))
}

pub(super) fn uniform(node: &mut Node) -> Made {
    let ((dtype, shape), low, high) =
        (wanted(node)?, node.float("low")?.unwrap_or(0.0), node.float("high")?.unwrap_or(1.0));
    dtype.check_working_float(&node.proto.describe())?;
    if !(low <= high && low.is_finite() && high.is_finite()) {
        return Err(node.invalid(format!("there is no finite interval from {low} to {high}")));
    }
    Ok(vec![draw(node, Distribution::Uniform { low: low.into(), high: high.into() }, dtype, &shape)?])
}

/// By Box and Muller's transform, since the device's own normal has only a few hundred values.
pub(super) fn normal(node: &mut Node) -> Made {
    let (dtype, shape) = wanted(node)?;
    dtype.check_working_float(&node.proto.describe())?;
    let both = fractions(node, &[2, shape.iter().fold(1, |len: usize, &size| len.saturating_mul(size))])?;
    let [radial, angular] = pair(node, both, &shape)?;
    let (radial, angle) =
        (node.unary(Unary::Neg, radial)?, node.with(Binary::Mul, angular, std::f64::consts::TAU)?);
    let log = node.unary(Unary::Log1p, radial)?;
    let square = node.with(Binary::Mul, log, -2)?;
    let (radius, cosine) = (node.unary(Unary::Sqrt, square)?, node.unary(Unary::Cos, angle)?);
    let standard = node.model.mul(radius, cosine)?;
    let scaled = node.with(Binary::Mul, standard, node.float("scale")?.unwrap_or(1.0))?;
    let moved = node.with(Binary::Add, scaled, node.float("mean")?.unwrap_or(0.0))?;
    Ok(vec![node.converted(moved, dtype)?])
}

pub(super) fn bernoulli(node: &mut Node) -> Made {
    let ((dtype, shape), chances) = (wanted(node)?, node.widened(node.input(0)?)?);
    let drawn = fractions(node, &shape)?;
    let succeeds = node.binary(Binary::Less, drawn, chances)?;
    Ok(vec![node.converted(succeeds, dtype)?])
}

/// Each class gets a whole number of tickets, 2^32 for the likeliest, and a drawn ticket is found by bisection. The
/// running sums are exact, so a class without tickets is never drawn.
pub(super) fn multinomial(node: &mut Node) -> Made {
    let (logits, shape) = node.shaped(0)?;
    let &[batch, classes @ (1..)] = &shape[..] else {
        return Err(node.misshapen(format!("{shape:?} is not a batch of rows with at least one class")));
    };
    let shape = [batch, node.sizes("sample_size", &[node.int("sample_size")?.unwrap_or(1)])?[0]];
    let logits = node.widened(logits)?;
    let top = node.model.reduce(Reduction::Max, logits, Some(&[1]), true)?;
    let gaps = node.model.sub(logits, top)?;
    let weights = node.unary(Unary::Exp, gaps)?;
    let tickets = node.with(Binary::Mul, weights, f64::from(u32::MAX) + 1.0)?;
    let tickets = node.model.cast(tickets, DType::U64)?;
    let ends = node.model.cumulate(Cumulation::Sum, tickets, 1, false)?;

    let words = bits(node, u32::BITS, &[2, shape[0], shape[1]])?;
    let words = node.model.cast(words, DType::U64)?;
    let [high, low] = pair(node, words, &shape)?;
    let high = node.with(Binary::ShiftLeft, high, u32::BITS)?;
    let (number, total) = (node.model.add(high, low)?, node.model.slice(ends, 1, classes - 1..classes)?);
    let ticket = node.binary(Binary::Remainder, number, total)?;

    let mut class = node.model.full(DType::I64, &shape, 0.0)?;
    for power in (0..classes.next_power_of_two().ilog2()).rev() {
        let further = node.with(Binary::Add, class, 1u32 << power)?;
        let further = node.with(Binary::Min, further, (classes - 1) as f64)?;
        let before = node.with(Binary::Sub, further, 1)?;
        let start = node.model.gather_elements(ends, before, 1)?;
        let is_reached = node.binary(Binary::LessOrEqual, start, ticket)?;
        class = node.model.select(is_reached, further, class)?;
    }
    Ok(vec![node.converted(class, node.named_type("dtype")?.unwrap_or(DType::I32))?])
}

pub(super) fn dropout(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let is_training = node.setting(2)?.is_some_and(|mode| mode.iter_f64().any(|mode| mode != 0.0));
    let ratio = if is_training { node.setting(1)?.map_or(0.5, |ratio| ratio.to_f64().sum()) } else { 0.0 };
    if ratio == 0.0 {
        let mask_type = if node.opset < 10 { node.model.dtype(x)? } else { DType::Bool };
        let mask = node.wants_output(1).then(|| node.model.full(mask_type, &shape, 1.0)).transpose()?;
        return Ok([x].into_iter().chain(mask).collect());
    }
    if !(0.0..1.0).contains(&ratio) {
        return Err(node.invalid(format!("the ratio must be from 0 up to 1, exclusive, not {ratio}")));
    }
    let drawn = fractions(node, &shape)?;
    let (is_kept, wide) = (node.with(Binary::GreaterOrEqual, drawn, ratio)?, node.widened(x)?);
    let (scaled, zero) = (node.with(Binary::Mul, wide, 1.0 / (1.0 - ratio))?, node.scalar_like(wide, 0)?);
    let y = node.model.select(is_kept, scaled, zero)?;
    Ok(vec![node.converted(y, node.model.dtype(x)?)?, is_kept])
}
