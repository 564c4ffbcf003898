//! Windows and Fourier transforms. A transform is a product with a table of sines and cosines, in f32.

use std::f64::consts::FRAC_PI_2;

use super::node::{Made, Node};
use super::steps::{
    float_type, named_type, of_rank, of_shape, one_integer, positive, rearranged, tabulated, with_length,
};
use crate::error::Result;
use crate::kernels::{Binary, Reduction, Window};
use crate::model::TensorId;
use crate::numeric::DType;

/// A longer transform is cut into two rounds of shorter ones, if its length has factors.
const LONGEST_DIRECT: usize = if cfg!(test) { 4 } else { 1024 };

/// The cosine and the sine of `part / whole` of a turn. They are exact at each quarter, and keep their symmetries, so
/// what should cancel does.
fn turned(part: usize, whole: usize) -> [f64; 2] {
    let (quarters, rest) = (4 * (part % whole) / whole, 4 * (part % whole) % whole);
    let sine = |rest: usize| libm::sin(FRAC_PI_2 * (rest as f64 / whole as f64));
    let (cos, sin) = (sine(whole - rest), sine(rest));
    [[cos, sin], [-sin, cos], [-cos, -sin], [sin, -cos]][quarters]
}

/// What part `from` of a complex number adds to part `to` when the number is turned back by `part / whole`, or
/// forwards for an inverse. Part 0 is the real one.
fn rotation(part: usize, whole: usize, inverse: bool, from: usize, to: usize) -> f64 {
    let [cos, sin] = turned(part, whole);
    match (from == to, (from < to) == inverse) {
        (true, _) => cos,
        (false, true) => sin,
        (false, false) => -sin,
    }
}

/// `c[0] + c[1] cos(x) + c[2] cos(2x)`, as x makes one turn.
fn cosine_window(node: &mut Node, c: [f64; 3]) -> Made {
    let size = node.integer("the size", 0)?;
    let size = node.sizes("the size", &[size])?[0];
    let period = if node.flag("periodic", true)? { size } else { size.saturating_sub(1) };
    let value = |at: usize| match period {
        0 => 1.0,
        _ => c[0] + c[2] * turned(2 * at, period)[0] + c[1] * turned(at, period)[0],
    };
    Ok(vec![tabulated(node, named_type(node, "output_datatype")?.unwrap_or(DType::F32), &[size], value)?])
}

pub(super) fn hann_window(node: &mut Node) -> Made {
    cosine_window(node, [0.5, -0.5, 0.0])
}

pub(super) fn hamming_window(node: &mut Node) -> Made {
    let usual = if node.opset < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54f32, 0.46].map(f64::from) };
    let given = |name, usual| node.float(name).map(|value| value.map_or(usual, f64::from));
    let (alpha, beta) = (given("alpha", usual[0])?, given("beta", usual[1])?);
    cosine_window(node, [alpha, -beta, 0.0])
}

pub(super) fn blackman_window(node: &mut Node) -> Made {
    cosine_window(node, [0.42, -0.5, 0.08])
}

/// An unscaled transform of this length, of which only the first bins, and perhaps their real parts, are wanted.
#[derive(Clone, Copy)]
struct Transform {
    len: usize,
    bins: usize,
    parts: usize,
    inverse: bool,
}

impl Transform {
    /// From `[rows, samples, parts]`, where missing samples are 0, to `[rows, bins, parts]`.
    fn apply(self, node: &mut Node, x: TensorId) -> Result<TensorId> {
        let (Self { len, bins, parts, inverse }, shape) = (self, node.model.shape(x)?.to_vec());
        let (rows, samples, given) = (shape[0], shape[1], shape[2]);
        let factor = (2..=len.isqrt()).rev().find(|&factor| len % factor == 0);
        if let Some(factor) = factor.filter(|_| len > LONGEST_DIRECT) {
            let x = with_length(node, x, 1, len)?;
            return self.in_two_rounds(node, x, factor);
        }
        let table = tabulated(node, DType::F32, &[samples * given, bins * parts], |at| {
            let (row, column) = (at / (bins * parts), at % (bins * parts));
            rotation((row / given) * (column / parts), len, inverse, row % given, column % parts)
        })?;
        let x = node.model.reshape(x, &[rows, samples * given])?;
        let y = node.model.matmul(x, table)?;
        node.model.reshape(y, &[rows, bins, parts])
    }

    /// Cooley and Tukey's step: with the samples in `first` rows, it transforms the columns, turns each element by the
    /// product of its indices, and transforms the rows. The bins then run down the columns.
    fn in_two_rounds(self, node: &mut Node, x: TensorId, first: usize) -> Result<TensorId> {
        let (Self { len, bins, parts, inverse }, shape) = (self, node.model.shape(x)?.to_vec());
        let (rows, given, second) = (shape[0], shape[2], len / first);
        let x = rearranged(
            node,
            x,
            &[rows, first, second, given],
            &[0, 2, 1, 3],
            &[rows * second, first, given],
        )?;
        let y = Self { len: first, bins: first, parts: 2, inverse }.apply(node, x)?;
        let y = node.model.reshape(y, &[rows, second, first, 2, 1])?;
        let turns = tabulated(node, DType::F32, &[second, first, 2, 2], |at| {
            rotation((at / 4 / first) * (at / 4 % first), len, inverse, at / 2 % 2, at % 2)
        })?;
        let terms = node.model.mul(y, turns)?;
        let y = node.model.reduce(Reduction::Sum, terms, Some(&[3]), false)?;
        let y = rearranged(node, y, &[rows, second, first, 2], &[0, 2, 1, 3], &[rows * first, second, 2])?;
        let wanted = bins.div_ceil(first);
        let y = Self { len: second, bins: wanted, parts, inverse }.apply(node, y)?;
        let y = rearranged(
            node,
            y,
            &[rows, first, wanted, parts],
            &[0, 2, 1, 3],
            &[rows, wanted * first, parts],
        )?;
        node.model.slice(y, 1, 0..bins)
    }
}

/// The length of a signal's last axis: 1 for real numbers, and 2 for complex ones.
fn parts_of(node: &Node, shape: &[usize]) -> Result<usize> {
    match shape {
        &[.., _, parts @ (1 | 2)] => Ok(parts),
        _ => Err(node.misshapen(format!("{shape:?} is no signal with a last axis of length 1 or 2"))),
    }
}

pub(super) fn dft(node: &mut Node) -> Made {
    let ((x, mut shape), dtype) = (node.shaped(0)?, float_type(node, 0)?);
    let (given, usual) = (parts_of(node, &shape)?, if node.opset < 20 { 1 } else { -2 });
    let axis = one_integer(node, 2)?.or(node.int("axis")?).unwrap_or(usual);
    let (axis, inverse, one_sided) =
        (node.axis(axis, shape.len())?, node.flag("inverse", false)?, node.flag("onesided", false)?);
    if axis + 1 == shape.len() || one_sided && given != 1 + usize::from(inverse) {
        let cause =
            "the last axis is no signal's, and one side goes from real numbers or back from complex ones";
        return Err(node.misshapen(format!("{shape:?} cannot be transformed along axis {axis}: {cause}")));
    }
    let (is_mirrored, samples) = (one_sided && inverse, shape[axis]);
    let usual = if is_mirrored { 2 * (samples as i64 - 1) } else { samples as i64 };
    let len = one_integer(node, 1)?.unwrap_or(usual);
    let len = positive(node, "the transform's length", len)?;
    let (before, after) = (shape[..axis].iter().product(), shape[axis + 1..shape.len() - 1].iter().product());
    let x = node.widened(x)?;
    let x = rearranged(
        node,
        x,
        &[before, samples, after, given],
        &[0, 2, 1, 3],
        &[before * after, samples, given],
    )?;
    let used = samples.min(if is_mirrored { len / 2 + 1 } else { len });
    let mut x = node.model.slice(x, 1, 0..used)?;
    if is_mirrored {
        // A bin also stands for its mirror image, unless it is its own.
        let copies =
            tabulated(node, DType::F32, &[used, 1], |bin| if 2 * bin % len == 0 { 1.0 } else { 2.0 })?;
        x = node.model.mul(x, copies)?;
    }
    let (bins, parts) = (if one_sided && !inverse { len / 2 + 1 } else { len }, 2 - usize::from(is_mirrored));
    let mut y = Transform { len, bins, parts, inverse }.apply(node, x)?;
    if inverse {
        y = node.with(Binary::Div, y, len as f64)?;
    }
    let (y, last) = (node.converted(y, dtype)?, shape.len() - 1);
    (shape[axis], shape[last]) = (bins, parts);
    Ok(vec![rearranged(node, y, &[before, after, bins, parts], &[0, 2, 1, 3], &shape)?])
}

/// A convolution with a filter for each part of each bin, so that no frame is copied out.
pub(super) fn stft(node: &mut Node) -> Made {
    let ((x, shape @ [batch, samples, _]), dtype) = (of_rank(node, 0)?, float_type(node, 0)?);
    node.check_same_type([0, 2])?;
    let (given, step, stated) =
        (parts_of(node, &shape)?, node.integer("frame_step", 1)?, one_integer(node, 3)?);
    let step = positive(node, "frame_step", step)?;
    let usual = node.optional(2).map_or(Ok(samples), |_| of_rank::<1>(node, 2).map(|(_, [len])| len))?;
    let len = positive(node, "the length of a frame", stated.unwrap_or(usual as i64))?;
    if len > samples {
        return Err(node.misshapen(format!("a frame of {len} is longer than the signal, {shape:?}")));
    }
    let bins = if node.flag("onesided", true)? { len / 2 + 1 } else { len };
    let mut filters = tabulated(node, DType::F32, &[2 * bins, given, len], |at| {
        let filter = at / len / given;
        rotation((at % len) * (filter / 2), len, false, at / len % given, filter % 2)
    })?;
    if node.optional(2).is_some() {
        let window = node.widened(of_shape(node, 2, &[len])?)?;
        filters = node.model.mul(filters, window)?;
    }
    let x = node.widened(x)?;
    let x = node.model.transpose(x, &[0, 2, 1])?;
    let y = node.model.conv(x, filters, &[Window::new(len).with_stride(step)], 1)?;
    let (y, frames) = (node.converted(y, dtype)?, (samples - len) / step + 1);
    Ok(vec![rearranged(node, y, &[batch, 2 * bins, frames], &[0, 2, 1], &[batch, frames, bins, 2])?])
}
