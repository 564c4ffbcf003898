//! Normalisations that work out their own statistics, and global poolings.

use ndarray::{ArrayD, Axis};

use super::real::{Real, Reals};
use super::tensor::{distinct_axes, from_floats, reshaped};
use super::{Attribute, Node, Result, Values, invalid, require};
use crate::elementwise::zip;
use crate::reduce;

/// A function of the elements along these ascending axes, which stay with length 1.
fn along<T: Copy>(x: &ArrayD<T>, axes: &[usize], f: impl Fn(&[T]) -> T) -> ArrayD<T> {
    axes.iter().fold(reduce::with(x, axes, f), |y, &axis| y.insert_axis(Axis(axis)))
}

fn mean<T: Real>(x: &ArrayD<T>, axes: &[usize]) -> ArrayD<T> {
    along(x, axes, |terms| T::sum(terms.iter().copied()) / T::given(terms.len() as f64))
}

/// The mean, the distances from it, and the variance.
fn moments<T: Real>(x: &ArrayD<T>, axes: &[usize]) -> [ArrayD<T>; 3] {
    let centre = mean(x, axes);
    let centred = zip(x, &centre, |x, centre| x - centre);
    let variance = mean(&centred.mapv(|x| x * x), axes);
    [centre, centred, variance]
}

fn deviation<T: Real>(node: &Node, variance: &ArrayD<T>) -> Result<ArrayD<T>> {
    let epsilon = T::given(node.float("epsilon")?);
    Ok(variance.mapv(|variance| (variance + epsilon).power(0.5)))
}

/// The scale and the bias are lists, which broadcast under this shape.
fn normalised<T: Real>(
    node: &Node,
    [_, centred, variance]: &[ArrayD<T>; 3],
    shape: &[usize],
) -> Result<ArrayD<T>> {
    let parameter = |slot| reshaped(&node.reals_of::<T>(slot, &[shape.iter().product()])?, shape);
    let factor = zip(&parameter(1)?, &deviation(node, variance)?, |scale, deviation| scale / deviation);
    let y = zip(&zip(centred, &factor, |x, factor| x * factor), &parameter(2)?, |x, bias| x + bias);
    reshaped(&y, node.input(0)?.shape())
}

fn channels(node: &Node) -> Result<[usize; 3]> {
    match node.input(0)?.shape() {
        [batch, channels, rest @ ..] => Ok([*batch, *channels, rest.iter().product()]),
        _ => Err(invalid("it needs an axis of channels")),
    }
}

/// Before opset 21, GroupNormalization has a scale and a bias for each group.
pub(super) fn by_group<T: Real>(node: &Node, groups: usize) -> Result<ArrayD<T>> {
    let [batch, channels, places] = channels(node)?;
    require(groups > 0 && channels % groups == 0, "the groups do not divide the channels")?;
    let x = reshaped(&node.reals::<T>(0)?, &[batch, groups, channels / groups, places])?;
    let within =
        if node.schema().has_attribute("num_groups") && node.opset < 21 { 1 } else { channels / groups };
    normalised(node, &moments(&x, &[2, 3]), &[groups, within, 1])
}

pub(super) fn batch_in_training<T: Real>(node: &Node) -> Reals<T> {
    let (shape, momentum) = (channels(node)?, node.float("momentum")?);
    let moments = moments(&reshaped(&node.reals::<T>(0)?, &shape)?, &[0, 2]);
    let running = |slot, current: &ArrayD<T>| {
        let (old, current) = (node.reals_of::<T>(slot, &shape[1..2])?, reshaped(current, &shape[1..2])?);
        Ok(zip(&old, &current, |old, current| {
            old * T::given(momentum) + current * T::constant(1.0 - momentum)
        }))
    };
    Ok(vec![normalised(node, &moments, &[shape[1], 1])?, running(3, &moments[0])?, running(4, &moments[2])?])
}

pub(super) fn mean_variance<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let x = node.reals::<T>(0)?;
    let mut axes = match node.attribute("axes") {
        Some(Attribute::Ints(axes)) if axes.is_empty() => (0..x.ndim()).collect(),
        _ => distinct_axes(&node.list("axes")?.unwrap_or(vec![0, 2, 3]), x.ndim())?,
    };
    axes.sort_unstable();
    let epsilon = if node.opset < 29 { T::constant(1e-9) } else { T::given(node.float("epsilon")?) };
    let [_, centred, variance] = moments(&x, &axes);
    Ok(zip(&centred, &variance, |x, variance| x / (variance.power(0.5) + epsilon)))
}

pub(super) fn rms<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let (x, scale) = (node.reals::<T>(0)?, node.reals::<T>(1)?);
    require(scale.broadcast(x.shape()).is_some(), "the scale does not broadcast")?;
    let size = deviation(node, &mean(&x.mapv(|x| x * x), &Vec::from_iter(node.axis()?..x.ndim())))?;
    Ok(zip(&zip(&x, &size, |x, size| x / size), &scale, |x, scale| x * scale))
}

pub(super) fn sum_of_powers<T: Real>(terms: &[T], p: usize) -> T {
    T::sum(terms.iter().map(|x| x.magnitude().power(p as f64)))
}

/// Where the norm is 0, so is the result.
pub(super) fn lp<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let (x, p) = (node.reals::<T>(0)?, node.count("p")?);
    require(p <= 2, "p is 1 or 2")?;
    let norms = along(&x, &[node.axis()?], |terms| sum_of_powers(terms, p).power(1.0 / p as f64));
    Ok(zip(&x, &norms, |x, norm| x / norm.choose(0.0, norm, norm + T::given(1.0))))
}

pub(super) fn local_response<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let (x, [_, channels, _], size) = (node.reals::<T>(0)?, channels(node)?, node.count("size")?);
    let (alpha, beta, bias) = (node.float("alpha")?, node.float("beta")?, node.float("bias")?);
    Ok(ArrayD::from_shape_fn(x.shape(), |at| {
        let square = |channel| {
            let mut neighbour = at.clone();
            neighbour[1] = channel;
            x[&neighbour] * x[&neighbour]
        };
        let region =
            at[1].saturating_sub((size - 1) / 2)..=(channels - 1).min(at[1] + (size - 1).div_ceil(2));
        let mean = T::sum(region.map(square)) / T::given(size as f64);
        x[&at] / (T::given(bias) + T::given(alpha) * mean).power(beta)
    }))
}

fn spatial_axes(node: &Node) -> Result<Vec<usize>> {
    require(channels(node)?[2] > 0, "there is nothing to pool")?;
    Ok((2..node.input(0)?.rank()).collect())
}

pub(super) fn global_lp_pool<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let p = node.count("p")?;
    Ok(along(&node.reals(0)?, &spatial_axes(node)?, |terms| sum_of_powers(terms, p).power(1.0 / p as f64)))
}

pub(super) fn global_max_pool(node: &Node) -> Result<Values> {
    let greater = |a: f64, b: f64| if a.is_nan() || a > b { a } else { b };
    let greatest = |terms: &[f64]| terms.iter().copied().fold(f64::NEG_INFINITY, greater);
    Ok(from_floats(&along(&node.floats(0)?, &spatial_axes(node)?, greatest)))
}
