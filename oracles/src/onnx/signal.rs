//! Windows and Fourier transforms.

use std::f64::consts::TAU;

use ndarray::{ArrayD, Dimension};

use super::real::Real;
use super::tensor::{check_size, position, to_shape};
use super::{Node, Result, invalid, require};

/// The cosine and the sine of so many of `whole` parts of a turn. What is 0 but for the rounding of π is 0.
fn turn(parts: usize, whole: usize) -> [f64; 2] {
    let angle = TAU * (parts % whole) as f64 / whole as f64;
    [libm::cos(angle), libm::sin(angle)].map(|x| if x.abs() < 1e-14 { 0.0 } else { x })
}

/// A symmetric window of one element is 1.
pub(super) fn window<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let size = to_shape([node.input(0)?.scalar()?.integer()])?[0];
    require(size > 0, "the window is empty")?;
    let period = size - usize::from(!node.flag("periodic")?);
    let [alpha, beta, gamma] = match node.schema().operator() {
        "HannWindow" => [0.5, 0.5, 0.0],
        "BlackmanWindow" => [0.42, 0.5, 0.08],
        _ if node.opset < 29 => [25.0 / 46.0, 21.0 / 46.0, 0.0],
        _ => [node.float("alpha")?, node.float("beta")?, 0.0],
    };
    let value = |n: usize| alpha + gamma * turn(2 * n, period)[0] - beta * turn(n, period)[0];
    Ok(ArrayD::from_shape_fn(vec![size], |at| T::constant(if period == 0 { 1.0 } else { value(at[0]) })))
}

/// What a part of a number, real or imaginary, adds to a part of its product with `cos + i sin`.
fn factor([cos, sin]: [f64; 2], from: usize, to: usize) -> f64 {
    [[cos, sin], [-sin, cos]][from][to]
}

fn parts(shape: &[usize]) -> Result<usize> {
    shape
        .last()
        .copied()
        .filter(|parts| (1..=2).contains(parts))
        .ok_or(invalid("a number has one part or two"))
}

/// The inverse of one side takes the missing bins for the conjugates of their mirror images.
pub(super) fn dft<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let (x, inverse, one_sided) = (node.reals::<T>(0)?, node.flag("inverse")?, node.flag("onesided")?);
    let (given, mut shape) = (parts(x.shape())?, x.shape().to_vec());
    let axis = if node.opset < 20 { node.int("axis")? } else { node.whole(2)?.unwrap_or(-2) as i64 };
    let (axis, last, mirrored) = (position(axis, x.ndim())?, x.ndim() - 1, one_sided && inverse);
    require(axis < last && (!one_sided || given == 1 + usize::from(inverse)), "the signal does not suit")?;
    let usual = if mirrored { 2 * (shape[axis] as i128 - 1) } else { shape[axis] as i128 };
    let len = to_shape([node.whole(1)?.unwrap_or(usual)])?[0];
    require(len > 0, "the transform is empty")?;
    shape[axis] = if one_sided && !inverse { len / 2 + 1 } else { len };
    shape[last] = 2 - usize::from(mirrored);
    check_size(&[&shape[..], &[len]].concat())?;
    Ok(ArrayD::from_shape_fn(shape, |at| {
        let term = |(n, part): (usize, usize)| {
            let (mut source, is_image) = (at.clone(), mirrored && n > len / 2);
            (source[axis], source[last]) = (if is_image { len - n } else { n }, part);
            let [cos, sin] = turn(n * at[axis], len);
            let factor = factor([cos, if inverse { sin } else { -sin }], part, at[last]);
            Some((*x.get(source.slice())?, T::constant(if is_image && part == 1 { -factor } else { factor })))
        };
        let sum = T::dot(ndarray::indices((len, given)).into_iter().filter_map(term));
        if inverse { sum / T::given(len as f64) } else { sum }
    }))
}

pub(super) fn stft<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let (x, [batch, samples, _]) = (node.reals::<T>(0)?, node.lengths(0)?);
    let usual = node.optional(2).map_or(samples, |window| window.values().len());
    let sizes = to_shape([node.whole(1)?.unwrap_or(0), node.whole(3)?.unwrap_or(usual as i128)])?;
    let (step, len, given) = (sizes[0], sizes[1], parts(x.shape())?);
    require(step > 0 && (1..=samples).contains(&len), "there is no frame")?;
    let window = node.optional(2).map(|_| node.reals_of::<T>(2, &[len])).transpose()?;
    let shape =
        [batch, (samples - len) / step + 1, if node.flag("onesided")? { len / 2 + 1 } else { len }, 2];
    check_size(&[&shape[..], &[len]].concat())?;
    Ok(ArrayD::from_shape_fn(shape.to_vec(), |at| {
        T::dot(ndarray::indices((len, given)).into_iter().map(|(n, part)| {
            let [cos, sin] = turn(n * at[2], len);
            let factor = T::constant(factor([cos, -sin], part, at[3]));
            (x[[at[0], at[1] * step + n, part]], window.as_ref().map_or(factor, |window| factor * window[n]))
        }))
    }))
}
