//! Resize and Upsample, one axis at a time, and CenterCropPad.

use super::node::{Made, Node};
use super::steps::{padded, tabulated};
use super::taps::Taps;
use crate::error::{Error, Result};
use crate::kernels::Unary;
use crate::model::TensorId;
use crate::numeric::DType;

/// How one axis is resized.
struct Stretch {
    axis: usize,
    from: usize,
    to: usize,
    /// As a fraction, so that a coordinate that lies on a tie is worked out exactly.
    scale: [f64; 2],
    /// Whether the file gives the scale. It then stands for a number that f32 may not hold, such as 0.6.
    is_given: bool,
    /// The start and the end of the region of interest.
    region: [f64; 2],
}

/// What a node says of every axis.
struct Method<'a> {
    mode: &'a str,
    coordinates: &'a str,
    rounding: &'a str,
    cubic: f64,
    antialias: bool,
    exclude_outside: bool,
}

impl<'a> Method<'a> {
    fn of(node: &Node<'a>) -> Result<Self> {
        let is_old = node.opset < 11 || node.proto.op_type == "Upsample";
        Ok(Self {
            mode: node.choice("mode")?,
            coordinates: if is_old { "asymmetric" } else { node.choice("coordinate_transformation_mode")? },
            rounding: if is_old { "old" } else { node.choice("nearest_mode")? },
            cubic: node.float("cubic_coeff_a")?.unwrap_or(-0.75).into(),
            antialias: node.flag("antialias", false)?,
            exclude_outside: node.flag("exclude_outside", false)?,
        })
    }

    fn crops(&self) -> bool {
        self.coordinates == "tf_crop_and_resize"
    }

    fn interpolates(&self) -> bool {
        matches!(self.mode, "linear" | "cubic")
    }

    /// Where an index of the result lies in the input.
    fn coordinate(&self, stretch: &Stretch, index: usize) -> f64 {
        let Stretch { scale: [above, below], region: [start, end], .. } = *stretch;
        let (x, from, to) = (index as f64, stretch.from as f64, stretch.to as f64);
        // In f32, 3 / 0.6 is the 5 that was meant. That matters where a coordinate picks one element.
        let is_rounded = stretch.is_given && !self.interpolates();
        let unscaled = |x: f64| if is_rounded { f64::from((x / above) as f32) } else { x * below / above };
        match self.coordinates {
            "asymmetric" => unscaled(x),
            "tf_half_pixel_for_nn" => unscaled(x + 0.5),
            "align_corners" | "pytorch_half_pixel" if stretch.to == 1 => 0.0,
            "align_corners" => x * (from - 1.0) / (to - 1.0),
            "half_pixel_symmetric" => (from - 1.0) / 2.0 + unscaled(x - (to - 1.0) / 2.0),
            "tf_crop_and_resize" if stretch.to == 1 => (start + end) / 2.0 * (from - 1.0),
            "tf_crop_and_resize" => (start * (to - 1.0 - x) + end * x) * (from - 1.0) / (to - 1.0),
            _ => unscaled(x + 0.5) - 0.5,
        }
    }

    fn is_outside(&self, stretch: &Stretch, index: usize) -> bool {
        self.crops() && !(0.0..=stretch.from as f64 - 1.0).contains(&self.coordinate(stretch, index))
    }

    fn nearest(&self, stretch: &Stretch, at: f64) -> f64 {
        match self.rounding {
            "old" if stretch.scale[0] < stretch.scale[1] => at.ceil(),
            "old" | "floor" => at.floor(),
            "ceil" => at.ceil(),
            "round_prefer_ceil" => (at + 0.5).floor(),
            _ => (at - 0.5).ceil(),
        }
    }

    /// The weight of an element at this distance, in the factored form that is exactly 0 at 1 and 2.
    fn weight(&self, distance: f64) -> f64 {
        let (d, a) = (distance.abs(), self.cubic);
        match self.mode {
            "linear" => (1.0 - d).max(0.0),
            _ if d <= 1.0 => (d - 1.0) * ((a + 2.0) * d * d - d - 1.0),
            _ if d < 2.0 => a * (d - 1.0) * (d - 2.0) * (d - 2.0),
            _ => 0.0,
        }
    }

    fn taps(&self, stretch: &Stretch) -> Result<Taps> {
        let last = stretch.from as f64 - 1.0;
        let coordinate =
            |index| if self.is_outside(stretch, index) { 0.0 } else { self.coordinate(stretch, index) };
        if !self.interpolates() {
            let nearest = |index| self.nearest(stretch, coordinate(index)).clamp(0.0, last) as usize;
            return Taps::new(stretch.to, 1, |index| vec![(nearest(index), 1.0)]);
        }
        let widening = if self.antialias { (stretch.scale[1] / stretch.scale[0]).max(1.0) } else { 1.0 };
        let reach = widening * if self.mode == "linear" { 1.0 } else { 2.0 };
        Taps::new(stretch.to, (2.0 * reach + 1.0) as usize, |index| {
            let (at, mut taps) = (coordinate(index), Vec::<(usize, f64)>::new());
            for place in ((at - reach).ceil() as i64..=(at + reach).floor() as i64).map(|place| place as f64)
            {
                // The edge stands in for what lies outside.
                let (read, weight) = (place.clamp(0.0, last), self.weight((place - at) / widening));
                match taps.last_mut() {
                    _ if self.exclude_outside && read != place => {}
                    Some(tap) if tap.0 == read as usize => tap.1 += weight,
                    _ => taps.push((read as usize, weight)),
                }
            }
            // A weight that is 0 but for rounding must not spread an infinity.
            taps.retain(|tap| tap.1.abs() > 1e-12);
            let total: f64 = taps.iter().map(|tap| tap.1).sum();
            taps.into_iter().map(|(read, weight)| (read, weight / total)).collect()
        })
    }
}

/// The numbers of an input that is needed at compile time. An empty one counts as absent.
fn reals(node: &mut Node, slot: usize) -> Result<Option<Vec<f64>>> {
    Ok(node.setting(slot)?.filter(|values| !values.is_empty()).map(|values| values.iter_f64().collect()))
}

fn listed_axes(node: &Node, rank: usize) -> Result<Vec<usize>> {
    node.ints("axes")?.map_or(Ok((0..rank).collect()), |axes| node.axes(&axes, rank))
}

fn stretches(node: &mut Node, shape: &[usize], crops: bool) -> Result<Vec<Stretch>> {
    let (axes, is_old) =
        (listed_axes(node, shape.len())?, node.opset < 11 || node.proto.op_type == "Upsample");
    let scales = match node.floats("scales")? {
        Some(scales) => Some(scales.into_iter().map(f64::from).collect()),
        None => reals(node, if is_old { 1 } else { 2 })?,
    };
    let sizes = node.integers(3)?.filter(|sizes| !sizes.is_empty());
    let sizes = sizes.map(|sizes| node.sizes("sizes", &sizes)).transpose()?;
    let region = if crops { reals(node, 1)? } else { None };
    let region = region.unwrap_or([vec![0.0; axes.len()], vec![1.0; axes.len()]].concat());
    if region.len() != 2 * axes.len() {
        return Err(node.misshapen(format!("roi must have two values for each of {} axes", axes.len())));
    }
    let lengths = Vec::from_iter(axes.iter().map(|&axis| shape[axis] as f64));
    let resized: Vec<([f64; 2], f64)> = match (&scales, &sizes) {
        (Some(scales), None) if scales.len() == axes.len() => {
            if !scales.iter().all(|&scale| scale > 0.0 && scale.is_finite()) {
                return Err(node.invalid(format!("the scales {scales:?} must be positive and finite")));
            }
            // In f32, 10 times 0.7 is the 7 that was meant.
            let length =
                |len: f64, scale: f64| if scale == 1.0 { len } else { ((len * scale) as f32).into() };
            scales
                .iter()
                .zip(lengths)
                .map(|(&scale, len)| ([scale, 1.0], length(len, scale).floor()))
                .collect()
        }
        (None, Some(sizes)) if sizes.len() == axes.len() => {
            let ratios = Vec::from_iter(sizes.iter().zip(&lengths).map(|(&size, &len)| [size as f64, len]));
            let by_value = |a: &&[f64; 2], b: &&[f64; 2]| (a[0] * b[1]).total_cmp(&(b[0] * a[1]));
            let common = match node.choice("keep_aspect_ratio_policy")? {
                "not_larger" => ratios.iter().min_by(by_value),
                "not_smaller" => ratios.iter().max_by(by_value),
                _ => None,
            };
            let resized =
                |own: &[f64; 2]| common.map_or((*own, own[0]), |&it| (it, (own[1] * it[0] / it[1]).round()));
            ratios.iter().map(resized).collect()
        }
        _ => {
            let cause = format!("it needs either scales or sizes, with one for each of {} axes", axes.len());
            return Err(node.misshapen(cause));
        }
    };
    let stretch = |(index, (&axis, (scale, to))): (usize, (&usize, ([f64; 2], f64)))| {
        let (from, to) = (shape[axis], node.sizes("the result's shape", &[to as i64])?[0]);
        if from == 0 && to > 0 {
            return Err(node.misshapen(format!("axis {axis} is empty, and cannot be resized to {to}")));
        }
        let region = [region[index], region[axes.len() + index]];
        Ok(Stretch { axis, from, to, scale, is_given: scales.is_some(), region })
    };
    axes.iter().zip(resized).enumerate().map(stretch).collect()
}

/// Integers are interpolated in f32, and rounded to nearest.
pub(super) fn resize(node: &mut Node) -> Made {
    let ((mut y, shape), method) = (node.shaped(0)?, Method::of(node)?);
    let (dtype, mut stretches) = (node.model.dtype(y)?, stretches(node, &shape, method.crops())?);
    if dtype == DType::Bool && method.interpolates() {
        return Err(Error::dtype(node.proto.describe(), "bool cannot be interpolated"));
    }
    // Shrinking comes first, so that no tensor on the way is larger than both the input and the result.
    stretches.sort_by_key(|stretch| (stretch.to > stretch.from, stretch.axis));
    for stretch in &stretches {
        let taps = method.taps(stretch)?;
        y = if taps.only_copy() { y } else { node.converted(y, DType::F32)? };
        y = taps.apply(node, y, stretch.axis)?;
    }
    if dtype.is_integer() && node.model.dtype(y)? != dtype {
        y = node.model.unary(Unary::Round, y)?;
    }
    y = node.converted(y, dtype)?;
    Ok(vec![stretches.iter().try_fold(y, |y, stretch| extrapolated(node, y, &method, stretch))?])
}

fn extrapolated(node: &mut Node, y: TensorId, method: &Method, stretch: &Stretch) -> Result<TensorId> {
    if !(0..stretch.to).any(|index| method.is_outside(stretch, index)) {
        return Ok(y);
    }
    let along_axis = [vec![stretch.to], vec![1; node.model.shape(y)?.len() - 1 - stretch.axis]].concat();
    let is_outside = tabulated(node, DType::Bool, &along_axis, |at| method.is_outside(stretch, at).into())?;
    let value = node.scalar_like(y, node.float("extrapolation_value")?.unwrap_or(0.0))?;
    node.model.select(is_outside, value, y)
}

pub(super) fn center_crop_pad(node: &mut Node) -> Made {
    let ((mut x, shape), wanted) = (node.shaped(0)?, node.integers(1)?);
    let (axes, wanted) = (listed_axes(node, shape.len())?, node.required("the shape", wanted)?);
    if wanted.len() != axes.len() {
        return Err(node.misshapen(format!("{wanted:?} is not a length for each of {} axes", axes.len())));
    }
    for (axis, len) in axes.into_iter().zip(node.sizes("the shape", &wanted)?) {
        let gap = len.abs_diff(shape[axis]);
        x = match len < shape[axis] {
            true => node.model.slice(x, axis, gap / 2..gap / 2 + len)?,
            false => padded(node, x, axis, (gap / 2, gap.div_ceil(2)), 0.0)?,
        };
    }
    Ok(vec![x])
}
