//! Normalisations that work out their own statistics. Each computes in f32, whatever its `stash_type`.

use super::node::{Made, Node};
use super::steps::{
    check_stretches, count, float_type, magnitude_to, of_shape, rearranged, root, with_channels,
};
use crate::error::Result;
use crate::kernels::{Binary, Reduction, Unary, Window};
use crate::model::TensorId;

pub(super) fn epsilon(node: &Node) -> Result<f32> {
    Ok(node.float("epsilon")?.unwrap_or(1e-5))
}

fn mean_square(node: &mut Node, x: TensorId, axes: &[usize]) -> Result<TensorId> {
    let squares = node.model.unary(Unary::Square, x)?;
    node.model.reduce(Reduction::Mean, squares, Some(axes), true)
}

/// `sqrt(variance + epsilon)`
fn deviation(node: &mut Node, variance: TensorId) -> Result<TensorId> {
    let guarded = node.with(Binary::Add, variance, epsilon(node)?)?;
    node.model.unary(Unary::Sqrt, guarded)
}

/// In f32, with the averaged axes at length 1.
struct Moments {
    mean: TensorId,
    centred: TensorId,
    variance: TensorId,
}

impl Moments {
    fn of(node: &mut Node, x: TensorId, axes: &[usize]) -> Result<Self> {
        let x = node.widened(x)?;
        let mean = node.model.reduce(Reduction::Mean, x, Some(axes), true)?;
        let centred = node.model.sub(x, mean)?;
        Ok(Self { mean, centred, variance: mean_square(node, centred, axes)? })
    }

    /// The node's result. Its scale and its bias are `count` values each, which broadcast under this shape.
    fn normalised(&self, node: &mut Node, count: usize, shape: &[usize]) -> Result<TensorId> {
        let (scale, bias) = (parameter(node, 1, count, shape)?, parameter(node, 2, count, shape)?);
        let deviation = deviation(node, self.variance)?;
        let factor = node.model.div(scale, deviation)?;
        let scaled = node.model.mul(self.centred, factor)?;
        let y = node.model.add(scaled, bias)?;
        like_input(node, y)
    }
}

fn parameter(node: &mut Node, slot: usize, count: usize, shape: &[usize]) -> Result<TensorId> {
    float_type(node, slot)?;
    let values = node.widened(of_shape(node, slot, &[count])?)?;
    node.model.reshape(values, shape)
}

/// `y` in the type and the shape of the first input.
fn like_input(node: &mut Node, y: TensorId) -> Result<TensorId> {
    let y = node.converted(y, float_type(node, 0)?)?;
    node.model.reshape(y, &node.shaped(0)?.1)
}

/// Normalises each run of channels of each sample. There is a scale and a bias for each run, or for each channel.
fn by_group(node: &mut Node, groups: usize, per_channel: bool) -> Made {
    let ((x, shape), _) = (with_channels(node, 0)?, float_type(node, 0)?);
    node.check_same_type(0..3)?;
    let each = shape[1].checked_div(groups).unwrap_or(1);
    if groups * each != shape[1] {
        return Err(node.misshapen(format!("{groups} groups do not divide {} channels", shape[1])));
    }
    let x = node.model.reshape(x, &[shape[0], groups, each, shape[2..].iter().product()])?;
    let within = if per_channel { each } else { 1 };
    Ok(vec![Moments::of(node, x, &[2, 3])?.normalised(node, groups * within, &[groups, within, 1])?])
}

pub(super) fn instance_norm(node: &mut Node) -> Made {
    by_group(node, with_channels(node, 0)?.1[1], true)
}

pub(super) fn group_norm(node: &mut Node) -> Made {
    by_group(node, count(node, "num_groups", None)?, node.opset >= 21)
}

/// BatchNormalization in training mode: by the batch's own statistics, which also move the running ones.
pub(super) fn batch_norm_in_training(node: &mut Node) -> Made {
    let ((x, shape), _) = (node.shaped(0)?, float_type(node, 0)?);
    let (batch, channels) = (shape.first().copied().unwrap_or(1), shape.get(1).copied().unwrap_or(1));
    let x = node.model.reshape(x, &[batch, channels, shape.iter().skip(2).product()])?;
    let moments = Moments::of(node, x, &[0, 2])?;
    let mut outputs = vec![moments.normalised(node, channels, &[channels, 1])?];
    let momentum = f64::from(node.float("momentum")?.unwrap_or(0.9));
    for (slot, current) in [(3, moments.mean), (4, moments.variance)] {
        let (old, current) =
            (parameter(node, slot, channels, &[channels])?, node.model.reshape(current, &[channels])?);
        let (kept, added) = (node.model.scale(old, momentum)?, node.model.scale(current, 1.0 - momentum)?);
        let running = node.model.add(kept, added)?;
        outputs.push(node.converted(running, float_type(node, slot)?)?);
    }
    Ok(outputs)
}

pub(super) fn mean_variance_norm(node: &mut Node) -> Made {
    let ((x, shape), _) = (node.shaped(0)?, float_type(node, 0)?);
    let axes = match node.ints("axes")?.unwrap_or(vec![0, 2, 3]) {
        none if none.is_empty() => (0..shape.len()).collect(),
        axes => node.axes(&axes, shape.len())?,
    };
    let moments = Moments::of(node, x, &axes)?;
    let deviation = root(node, moments.variance, 2)?;
    let guarded = node.with(Binary::Add, deviation, node.float("epsilon")?.unwrap_or(1e-9))?;
    let y = node.model.div(moments.centred, guarded)?;
    Ok(vec![like_input(node, y)?])
}

/// The result has the scale's type.
pub(super) fn rms_norm(node: &mut Node) -> Made {
    let ((x, shape), scale) = (node.shaped(0)?, node.input(1)?);
    let (_, dtype) = (float_type(node, 0)?, float_type(node, 1)?);
    check_stretches(node, "the scale", scale, &shape)?;
    let (x, scale) = (node.widened(x)?, node.widened(scale)?);
    let power = mean_square(node, x, &Vec::from_iter(node.own_axis(-1, shape.len())?..shape.len()))?;
    let size = deviation(node, power)?;
    let unit = node.model.div(x, size)?;
    let y = node.model.mul(unit, scale)?;
    Ok(vec![node.converted(y, dtype)?])
}

pub(super) fn lp_norm(node: &mut Node) -> Made {
    let ((x, shape), _, p) = (node.shaped(0)?, float_type(node, 0)?, count(node, "p", Some(2))?);
    let x = node.widened(x)?;
    let powers = magnitude_to(node, x, p)?;
    let sum = node.model.reduce(Reduction::Sum, powers, Some(&[node.own_axis(-1, shape.len())?]), true)?;
    // Zeros stay zeros.
    let (is_zero, one) = (node.with(Binary::Equal, sum, 0)?, node.scalar_like(sum, 1)?);
    let sum = node.model.select(is_zero, one, sum)?;
    let norm = if p == 2 { node.model.unary(Unary::Sqrt, sum)? } else { sum };
    let y = node.model.div(x, norm)?;
    Ok(vec![like_input(node, y)?])
}

/// The mean square of an element's neighbours is a pooling along the channels.
pub(super) fn local_response_norm(node: &mut Node) -> Made {
    let ((x, shape), _, size) = (with_channels(node, 0)?, float_type(node, 0)?, count(node, "size", None)?);
    let (batch, channels, places) = (shape[0], shape[1], shape[2..].iter().product());
    let x = node.widened(x)?;
    let squares = node.model.unary(Unary::Square, x)?;
    let rows = rearranged(node, squares, &[batch, channels, places], &[0, 2, 1], &[batch, places, channels])?;
    let window = Window::new(size).with_padding((size - 1) / 2, size / 2);
    let means = node.model.average_pool(rows, &[window], false, true)?;
    let means = rearranged(node, means, &[batch, places, channels], &[0, 2, 1], &shape)?;
    let mut divisor = means;
    for (function, name, default) in
        [(Binary::Mul, "alpha", 1e-4), (Binary::Add, "bias", 1.0), (Binary::Pow, "beta", 0.75)]
    {
        divisor = node.with(function, divisor, node.float(name)?.unwrap_or(default))?;
    }
    let y = node.model.div(x, divisor)?;
    Ok(vec![like_input(node, y)?])
}
