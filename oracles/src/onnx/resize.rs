//! Resize, Upsample and CenterCropPad.

use ndarray::{ArrayD, Dimension, IxDyn};

use super::real::Real;
use super::tensor::{check_size, distinct_axes, to_shape};
use super::{Attribute, Node, Number, Result, Values, invalid, require};

/// One axis of the result.
struct Resized {
    scale: f64,
    /// Where each index lies in the input, or nothing where the extrapolation value stands.
    coordinates: Vec<Option<f64>>,
}

/// Whether the operator is from before it had a choice of coordinates.
fn is_old(node: &Node) -> bool {
    !node.schema().has_attribute("nearest_mode")
}

fn axes(node: &Node) -> Result<Vec<usize>> {
    let rank = node.input(0)?.rank();
    node.list("axes")?.map_or(Ok((0..rank).collect()), |axes| distinct_axes(&axes, rank))
}

/// The numbers of this name, unless there are none.
fn numbers(node: &Node, name: &str) -> Option<Vec<f64>> {
    let numbers: Vec<f64> = match node.attribute(name) {
        Some(Attribute::Floats(items)) => items.iter().map(|&item| item.into()).collect(),
        _ => node.optional(node.schema().slot(name)?)?.floats().into_iter().collect(),
    };
    (!numbers.is_empty()).then_some(numbers)
}

/// Ties are meant exactly, which f64's roundings on the way must not spoil.
fn snapped(x: f64) -> f64 {
    let half = (2.0 * x).round() / 2.0;
    if (x - half).abs() < 1e-11 { half } else { x }
}

/// A given scale is an f32, and the lengths and the ties that follow from it are those that f32 gives.
fn layout(node: &Node) -> Result<Vec<Resized>> {
    let (shape, axes) = (node.input(0)?.shape(), axes(node)?);
    let (scales, sizes) = (numbers(node, "scales"), numbers(node, "sizes"));
    let listed = scales.as_ref().xor(sizes.as_ref()).filter(|listed| listed.len() == axes.len());
    let listed = listed.ok_or(invalid("each axis needs a scale, or a size"))?;
    require(listed.iter().all(|&it| it > 0.0 && it.is_finite()) && !shape.contains(&0), "an axis is empty")?;
    let mode = if is_old(node) { "asymmetric" } else { node.text("coordinate_transformation_mode")? };
    let whole = [vec![0.0; axes.len()], vec![1.0; axes.len()]].concat();
    let roi = numbers(node, "roi").filter(|_| mode == "tf_crop_and_resize").unwrap_or(whole);
    require(roi.len() == 2 * axes.len(), "each axis needs a start and an end")?;
    let ratios = || axes.iter().zip(listed).map(|(&axis, size)| size / shape[axis] as f64);
    let common = match node.text("keep_aspect_ratio_policy").unwrap_or("stretch") {
        "not_larger" => ratios().reduce(f64::min),
        "not_smaller" => ratios().reduce(f64::max),
        _ => None,
    };
    let resized = |axis: usize| {
        let original = shape[axis] as f64;
        let Some(i) = axes.iter().position(|&listed| listed == axis) else {
            return Ok(Resized {
                scale: 1.0,
                coordinates: (0..shape[axis]).map(|x| Some(x as f64)).collect(),
            });
        };
        let scale = if scales.is_some() { listed[i] } else { common.unwrap_or(listed[i] / original) };
        let width = scale * original;
        let length =
            if scales.is_some() { f64::from(width as f32).floor() } else { (snapped(width) + 0.5).floor() };
        let in_f32 = scales.is_some() && node.text("mode")? == "nearest";
        let over = |x: f64| if in_f32 { f64::from((x / scale) as f32) } else { x / scale };
        let (start, end, last) = (roi[i], roi[axes.len() + i], original - 1.0);
        let coordinate = |x: f64| {
            let at = snapped(match mode {
                "half_pixel" => over(x + 0.5) - 0.5,
                "half_pixel_symmetric" if in_f32 => last / 2.0 + over(x + 0.5 - length / 2.0),
                "half_pixel_symmetric" => original / 2.0 * (1.0 - length / width) + (x + 0.5) / scale - 0.5,
                "pytorch_half_pixel" | "align_corners" if length == 1.0 => 0.0,
                "pytorch_half_pixel" => over(x + 0.5) - 0.5,
                "align_corners" => x * last / (length - 1.0),
                "asymmetric" => over(x),
                "tf_half_pixel_for_nn" => over(x + 0.5),
                "tf_crop_and_resize" if length == 1.0 => 0.5 * (start + end) * last,
                "tf_crop_and_resize" => start * last + x * (end - start) * last / (length - 1.0),
                other => return Err(invalid(format!("there is no transformation {other:?}"))),
            });
            Ok((mode != "tf_crop_and_resize" || (0.0..=last).contains(&at)).then_some(at))
        };
        let coordinates = (0..to_shape([length as i128])?[0]).map(|x| coordinate(x as f64));
        Ok(Resized { scale, coordinates: coordinates.collect::<Result<_>>()? })
    };
    (0..shape.len()).map(resized).collect()
}

/// The result, from a function of an element's coordinates.
fn each<T: Copy>(layout: &[Resized], outside: T, element: impl Fn(&[f64]) -> T) -> Result<ArrayD<T>> {
    let shape = to_shape(layout.iter().map(|axis| axis.coordinates.len() as i128))?;
    Ok(ArrayD::from_shape_fn(shape, |at| {
        let coordinates = layout.iter().zip(at.slice()).map(|(axis, &index)| axis.coordinates[index]);
        coordinates.collect::<Option<Vec<_>>>().map_or(outside, |coordinates| element(&coordinates))
    }))
}

fn extrapolation(node: &Node) -> Result<f64> {
    if is_old(node) { Ok(0.0) } else { node.float("extrapolation_value") }
}

/// The old operators round down where they enlarge, and up where they shrink.
pub(super) fn nearest(node: &Node) -> Result<Values> {
    let (x, layout) = (node.input(0)?.values(), layout(node)?);
    let mode = if is_old(node) { "old" } else { node.text("nearest_mode")? };
    each(&layout, Number::Float(extrapolation(node)?), |coordinates| {
        let index = |axis: usize| {
            let (at, fraction) = (coordinates[axis], coordinates[axis] - coordinates[axis].floor());
            let rounds_up = match mode {
                "old" => layout[axis].scale < 1.0,
                "round_prefer_floor" => fraction > 0.5,
                "round_prefer_ceil" => fraction >= 0.5,
                other => other == "ceil",
            };
            (if rounds_up { at.ceil() } else { at.floor() } as usize).min(x.shape()[axis] - 1)
        };
        x[IxDyn(&Vec::from_iter((0..x.ndim()).map(index)))]
    })
}

/// Keys' cubic, with this slope at 1.
fn cubic(distance: f64, a: f64) -> f64 {
    match distance {
        d if d <= 1.0 => (a + 2.0) * d.powi(3) - (a + 3.0) * d.powi(2) + 1.0,
        d if d < 2.0 => a * d.powi(3) - 5.0 * a * d.powi(2) + 8.0 * a * d - 4.0 * a,
        _ => 0.0,
    }
}

/// An element whose weight is 0 is not read.
pub(super) fn interpolated<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let (x, layout, mode) = (node.reals::<T>(0)?, layout(node)?, node.text("mode")?);
    require(mode == "linear" || mode == "cubic" && !is_old(node), "there is no such mode")?;
    require(node.input(0)?.element().name() != "bool", "truth values have no average")?;
    check_size(&[x.len(), layout.iter().map(|axis| axis.coordinates.len()).max().unwrap_or(0)])?;
    let (antialias, exclude_outside) = (node.flag("antialias")?, node.flag("exclude_outside")?);
    let a = if mode == "cubic" { node.float("cubic_coeff_a")? } else { 0.0 };
    let taps = |(axis, &at): (usize, &f64)| {
        let (len, narrowing) =
            (x.shape()[axis] as i64, if antialias { layout[axis].scale.min(1.0) } else { 1.0 });
        let (mut weights, margin) = (vec![0.0; len as usize], (3.0 / narrowing) as i64 + 2);
        for place in (-margin..len + margin).filter(|place| !exclude_outside || (0..len).contains(place)) {
            let distance = (place as f64 - at).abs() * narrowing;
            weights[place.clamp(0, len - 1) as usize] +=
                if mode == "cubic" { cubic(distance, a) } else { (1.0 - distance).max(0.0) };
        }
        let total: f64 = weights.iter().sum();
        let read = weights.into_iter().enumerate().filter(|(_, weight)| weight.abs() > 1e-12);
        Vec::from_iter(read.map(|(index, weight)| (index, T::constant(weight / total))))
    };
    let mut axes = Vec::from_iter(0..x.ndim());
    axes.sort_by_key(|&axis| layout[axis].coordinates.len() > x.shape()[axis]);
    each(&layout, T::given(extrapolation(node)?), |coordinates| {
        let taps = Vec::from_iter(coordinates.iter().enumerate().map(taps));
        axis_by_axis(&x, &axes, &taps, &mut vec![0; x.ndim()])
    })
}

/// One sum for each of `axes` in turn. With cubic weights an early one can overflow where a single sum would not.
fn axis_by_axis<T: Real>(x: &ArrayD<T>, axes: &[usize], taps: &[Vec<(usize, T)>], index: &mut [usize]) -> T {
    let Some((&axis, earlier)) = axes.split_last() else { return x[IxDyn(index)] };
    T::dot(taps[axis].iter().map(|&(at, weight)| {
        index[axis] = at;
        (weight, axis_by_axis(x, earlier, taps, index))
    }))
}

pub(super) fn center_crop_pad(node: &Node) -> Result<Values> {
    let (x, axes, wanted) = (node.input(0)?.values(), axes(node)?, node.required_list("shape")?);
    require(wanted.len() == axes.len(), "each axis needs a length")?;
    let mut shape = Vec::from_iter(x.shape().iter().map(|&len| len as i128));
    axes.iter().zip(wanted).for_each(|(&axis, len)| shape[axis] = len.into());
    Ok(ArrayD::from_shape_fn(to_shape(shape.clone())?, |at| {
        // Halving towards zero starts a crop early, and puts the odd element of padding at the end.
        let source = |axis: usize| {
            usize::try_from(at[axis] as i128 + (x.shape()[axis] as i128 - shape[axis]) / 2).ok()
        };
        let index: Option<Vec<_>> = (0..x.ndim()).map(source).collect();
        index.and_then(|index| x.get(IxDyn(&index)).copied()).unwrap_or(Number::Integer(0))
    }))
}
