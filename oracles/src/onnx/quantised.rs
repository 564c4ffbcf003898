//! Quantised tensors. Sums of integers are taken in f64, which holds them exactly.

use ndarray::{ArrayD, Axis, Dimension, IxDyn, arr0};

use super::real::Real;
use super::tensor::{Class, from_floats, reshaped};
use super::{Element, Node, Number, Result, Tensor, Values, invalid, layers, require, windows};
use crate::conv::Conv;
use crate::elementwise::zip;
use crate::rounding::Precision;

/// The scale or the zero point of each element of the first input.
fn per_element(node: &Node, slot: usize) -> Result<ArrayD<f64>> {
    let (shape, values) =
        (node.input(0)?.shape(), node.optional(slot).map_or(arr0(0.0).into_dyn(), Tensor::floats));
    if let [] | [1] = values.shape() {
        return Ok(ArrayD::from_elem(shape, values.sum()));
    }
    let (axis, mut expected) = (node.axis()?, shape.to_vec());
    let block = (node.sets("block_size") && node.int("block_size")? != 0)
        .then(|| node.count("block_size"))
        .transpose()?;
    expected[axis] = shape[axis].div_ceil(block.unwrap_or(1));
    require(
        values.shape() == if block.is_some() { &expected } else { &expected[axis..=axis] },
        "a scale does not suit",
    )?;
    Ok(ArrayD::from_shape_fn(shape, |mut at| {
        let Some(block) = block else { return values[at[axis]] };
        at[axis] /= block;
        values[at]
    }))
}

/// The number of this type that is so many steps from the zero point. NaN has no integer. The text does not say what
/// saturating makes of an infinity in a type that has none.
fn quantised(steps: f64, zero: f64, to: Element, saturates: bool) -> Number {
    let [low, high] = to.limits().map(Number::float);
    match to.class {
        Class::Float(_) if saturates && steps.is_infinite() && to.name().ends_with("fnuz") => Number::Open,
        Class::Float(precision) => {
            let sum = Precision::F32.round(steps + zero);
            Number::Float(precision.round(if saturates { sum.clamp(low, high) } else { sum }))
        }
        _ if steps.is_nan() => Number::Open,
        _ => Number::Float((steps.round_ties_even() + zero).clamp(low, high)),
    }
}

/// The division has the stated precision, or the scale's. That of integers is taken in f32.
pub(super) fn quantize(node: &Node) -> Result<Values> {
    let stated = node.sets("precision") && node.int("precision")? != 0;
    let element = if stated { Element::numbered(node.int("precision")?)? } else { node.input(1)?.element() };
    let precision = if let Class::Float(precision) = element.class { precision } else { Precision::F32 };
    let divided = |x, scale| precision.round(precision.round(x) / precision.round(scale));
    let (steps, to) = (zip(&node.floats(0)?, &per_element(node, 1)?, divided), node.output_type(0)?);
    let saturates = node.flag("saturate")?;
    Ok(zip(&steps, &per_element(node, 2)?, |steps, zero| quantised(steps, zero, to, saturates)))
}

pub(super) fn dequantize<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let steps = zip(&node.floats(0)?, &per_element(node, 2)?, |x, zero| T::constant(x - zero));
    Ok(zip(&steps, &per_element(node, 1)?, |steps, scale| steps * T::given(scale)))
}

/// Each step is in f32, the only type that the operator takes.
pub(super) fn dynamic_quantize(node: &Node) -> Result<Vec<Values>> {
    let (x, to, single) = (node.floats(0)?, node.output_type(0)?, |x| Precision::F32.round(x));
    let scalar = |x| arr0(x).into_dyn();
    if x.iter().any(|x| x.is_nan()) {
        return Ok(vec![x.mapv(|_| Number::Open), scalar(Number::Open), scalar(Number::Open)]);
    }
    let (low, high) = (x.fold(0.0, |low, &x| x.min(low)), x.fold(0.0, |high, &x| x.max(high)));
    let scale = if high == low { 1.0 } else { single(single(high - low) / 255.0) };
    let zero = quantised(single(-low / scale), 0.0, to, true);
    let y = x.mapv(|x| {
        if zero == Number::Open { zero } else { quantised(single(x / scale), zero.float(), to, true) }
    });
    Ok(vec![y, scalar(Number::Float(scale)), scalar(zero)])
}

/// The scale or the zero point in `slot`, which is one number or may vary along any axis of the operand in `of` but
/// the `summed` ones. A list runs along the axis `listed`.
fn parameter(node: &Node, slot: usize, of: usize, listed: usize, summed: &[usize]) -> Result<ArrayD<f64>> {
    let (mut shape, values) = (node.input(of)?.shape().to_vec(), node.optional(slot).map(Tensor::floats));
    let mut values = values.unwrap_or(arr0(0.0).into_dyn());
    match *values.shape() {
        [] | [1] => return Ok(arr0(values.sum()).into_dyn()),
        [len] if listed < shape.len() => {
            values = reshaped(&values, &[vec![len], vec![1; shape.len() - 1 - listed]].concat())?
        }
        _ => {}
    }
    summed.iter().for_each(|&axis| shape[axis] = 1);
    Ok(values.broadcast(shape).ok_or(invalid("a scale or a zero point does not suit"))?.to_owned())
}

/// A parameter of the left or the right matrix.
fn of_matrix(node: &Node, slot: usize, of: usize) -> Result<ArrayD<f64>> {
    let rank = node.input(of)?.rank();
    require(rank > 0, "a scalar is no matrix")?;
    let (rows, columns) = (rank.saturating_sub(2), rank - 1);
    if of == 0 {
        parameter(node, slot, of, rows, &[columns])
    } else {
        parameter(node, slot, of, columns, &[rows])
    }
}

fn single(node: &Node, slot: usize) -> Result<f64> {
    let values = node.optional(slot).map_or(arr0(0.0).into_dyn(), Tensor::floats);
    require(matches!(values.shape(), [] | [1]), "one number is needed").map(|()| values.sum())
}

fn centred_matrix(node: &Node, slot: usize, zero: usize) -> Result<ArrayD<f64>> {
    Ok(zip(&node.floats(slot)?, &of_matrix(node, zero, slot)?, |x, zero| x - zero))
}

fn product(a: &ArrayD<f64>, b: &ArrayD<f64>) -> Result<ArrayD<f64>> {
    Ok(layers::product(&from_floats(a), &from_floats(b))?.mapv(Number::float))
}

fn as_integers(sums: &ArrayD<f64>) -> Values {
    sums.mapv(|sum| Number::Integer(sum as i128))
}

pub(super) fn matmul_integer(node: &Node) -> Result<Values> {
    Ok(as_integers(&product(&centred_matrix(node, 0, 2)?, &centred_matrix(node, 1, 3)?)?))
}

/// The result of a QLinear operator, from its sums, how far off those may be, and its operands' two scales.
///
/// The text gives the rescaling no precision. So an element is open where four roundings to f32 would change it,
/// unless f32 holds each step.
fn requantised(
    node: &Node,
    sums: &ArrayD<f64>,
    errors: &ArrayD<f64>,
    scales: &ArrayD<f64>,
) -> Result<Values> {
    let (scale, zero, to) = (single(node, 6)?, single(node, 7)?, node.output_type(0)?);
    Ok(zip(&zip(sums, errors, |sum, error| (sum, error)), scales, |(sum, error), both| {
        let (factor, steps) = (both / scale, sum * both / scale);
        let is_held = [sum, both, factor, steps].iter().all(|&x| Precision::F32.round(x) == x);
        let slack =
            (error * factor).abs() + if is_held { 0.0 } else { steps.abs() * 5.0 * libm::exp2(-24.0) };
        let [low, high] = [steps - slack, steps + slack].map(|steps| quantised(steps, zero, to, true));
        if low == high { low } else { Number::Open }
    }))
}

/// Sums of float8 numbers are rounded on the way, in any order.
pub(super) fn qlinear_matmul(node: &Node) -> Result<Values> {
    let (mut a, mut b) = (centred_matrix(node, 0, 2)?, centred_matrix(node, 3, 5)?);
    let shape = product(&a, &b)?.raw_dim();
    if a.ndim() == 1 {
        a.insert_axis_inplace(Axis(0));
    }
    if b.ndim() == 1 {
        b.insert_axis_inplace(Axis(1));
    }
    let is_exact = !node.input(0)?.is_float() && !node.input(3)?.is_float();
    let roundings = if is_exact { 0.0 } else { a.shape()[a.ndim() - 1] as f64 + 3.0 };
    let errors = product(&a.abs(), &b.abs())? * roundings * libm::exp2(-24.0);
    let scales = zip(&of_matrix(node, 1, 0)?, &of_matrix(node, 4, 3)?, |a, b| a * b);
    reshaped(&requantised(node, &product(&a, &b)?, &errors, &scales)?, shape.slice())
}

fn of_filters(node: &Node, slot: usize, of: usize) -> Result<ArrayD<f64>> {
    parameter(node, slot, of, 0, &Vec::from_iter(1..node.input(of)?.rank()))
}

/// The image is the first input, and its zero point the third.
fn convolved(node: &Node, weights: usize, zero: usize) -> Result<ArrayD<f64>> {
    let w = zip(&node.floats(weights)?, &of_filters(node, zero, weights)?, |w, zero| w - zero);
    let conv: Conv = windows::conv_of(node, w.shape())?;
    Ok(conv.apply(&(node.floats(0)? - single(node, 2)?), &w))
}

pub(super) fn conv_integer(node: &Node) -> Result<Values> {
    Ok(as_integers(&convolved(node, 1, 3)?))
}

pub(super) fn qlinear_conv(node: &Node) -> Result<Values> {
    let sums = convolved(node, 3, 5)?;
    let by_channel = |x: &ArrayD<f64>| reshaped(x, &[vec![x.len()], vec![1; sums.ndim() - 2]].concat());
    let bias = by_channel(&node.reals_of(8, &sums.shape()[1..2])?)?;
    let biased = zip(&sums, &bias, |sum, bias| f64::from((sum + bias) as i64 as i32));
    requantised(
        node,
        &biased,
        &ArrayD::zeros(IxDyn(&[])),
        &(by_channel(&of_filters(node, 4, 3)?)? * single(node, 1)?),
    )
}
