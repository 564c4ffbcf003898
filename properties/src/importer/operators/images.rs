//! Resizing, sampling and folding images.

use tilewright::DType;

use super::{operator, to_list};
use crate::data::Kind::{Exact, Large, Moderate, Positive, Special, Unit};
use crate::importer::Family;
use crate::importer::bounds::Rule::Exact as Copies;
use crate::importer::case::{Attribute, Elements};
use crate::importer::draw::Draw;
use crate::importer::formula::BY_FORMULA;

pub(crate) const IMAGES: Family = Family {
    name: "onnx_images",
    cases_per_operator: 130,
    operators: &[
        operator("AffineGrid", affine_grid, BY_FORMULA),
        operator("CenterCropPad", center_crop_pad, Copies),
        operator("Col2Im", col2im, BY_FORMULA),
        operator("GridSample", grid_sample, BY_FORMULA),
        operator("MaxUnpool", max_unpool, Copies),
        operator("Resize", resize, BY_FORMULA),
        operator("Upsample", upsample, BY_FORMULA),
    ],
};

fn small_shape(draw: &mut Draw, rank: usize) -> Vec<usize> {
    (0..rank).map(|_| draw.count(1..=[17, 17, 9, 5, 4][rank])).collect()
}

/// The axes that the node's lists speak of.
fn listed_axes(draw: &mut Draw, rank: usize) -> Vec<usize> {
    if !draw.has("axes") || draw.chance(50) {
        return (0..rank).collect();
    }
    let count = draw.count(1..=rank);
    let axes = draw.some_axes(count, rank);
    draw.axes(&axes, rank);
    axes
}

/// Truth values have no average.
fn mode(draw: &mut Draw, modes: &[&'static str]) {
    let mode = if draw.input_type(0) == DType::Bool { modes[0] } else { draw.pick(modes) };
    draw.set("mode", Attribute::Text(mode.into()));
}

fn upsample(draw: &mut Draw) {
    let rank = draw.count(1..=4);
    let shape = small_shape(draw, rank);
    draw.data(&shape);
    mode(draw, &["nearest", "linear"]);
    let scales = (0..rank).map(|_| draw.pick(&[1.0, 1.0, 2.0, 1.5, 3.0, 1.7])).collect();
    draw.reals("scales", scales);
}

fn resize(draw: &mut Draw) {
    draw.data_among(&[Exact, Unit, Positive, Moderate, Large, Special]);
    let rank = draw.count(1..=4);
    let shape = small_shape(draw, rank);
    draw.data(&shape);
    let modes: &[_] =
        if draw.case.opset < 11 { &["nearest", "linear"] } else { &["nearest", "linear", "cubic"] };
    mode(draw, modes);
    let axes = listed_axes(draw, rank);
    let mut transformations =
        vec!["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"];
    transformations.extend((draw.case.opset < 13).then_some("tf_half_pixel_for_nn"));
    transformations.extend((draw.case.opset >= 19).then_some("half_pixel_symmetric"));
    let crops = draw.text("coordinate_transformation_mode", &transformations) == Some("tf_crop_and_resize");
    // Opset 11 wants every input but the last, and takes an empty one for none.
    let needs_all = (11..13).contains(&draw.case.opset);
    if crops || needs_all {
        let starts = Vec::from_iter(axes.iter().map(|_| draw.pick(&[0.0, 0.0, 0.25, 0.4, -0.25])));
        let ends = Vec::from_iter(axes.iter().map(|_| draw.pick(&[1.0, 1.0, 0.75, 0.6, 1.25])));
        draw.reals("roi", if crops { [starts, ends].concat() } else { Vec::new() });
        draw.float("extrapolation_value", &[1.0, 7.0]);
    }
    if draw.has("sizes") && draw.chance(50) {
        let sizes = axes
            .iter()
            .map(|&axis| if draw.chance(70) { draw.count(1..=shape[axis] + 4) } else { shape[axis] });
        let sizes = to_list(&Vec::from_iter(sizes));
        if needs_all {
            draw.reals("scales", Vec::new());
        }
        draw.list("sizes", sizes);
        draw.text("keep_aspect_ratio_policy", &["stretch", "stretch", "not_larger", "not_smaller"]);
    } else {
        let scales = axes.iter().map(|_| draw.pick(&[1.0, 1.0, 2.0, 0.5, 1.5, 0.6, 0.7, 2.3, 0.3])).collect();
        draw.reals("scales", scales);
    }
    draw.text("nearest_mode", &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]);
    draw.float("cubic_coeff_a", &[-0.5, -0.6]);
    draw.flag("exclude_outside");
    draw.flag("antialias");
}

fn center_crop_pad(draw: &mut Draw) {
    let shape = draw.shape(1..=3);
    draw.data(&shape);
    let lengths =
        listed_axes(draw, shape.len()).iter().map(|&axis| draw.between(0..=shape[axis] as i64 + 5)).collect();
    draw.list("shape", lengths);
}

fn grid_sample(draw: &mut Draw) {
    draw.data_among(&[Exact, Unit, Positive, Moderate]);
    let is_old = draw.case.opset < 20;
    let rank = if is_old { 2 } else { draw.pick(&[2, 2, 1, 3]) };
    let [batch, channels] = [2, 3].map(|most| draw.count(1..=most));
    let [lengths, points] = [7, 3].map(|most| Vec::from_iter((0..rank).map(|_| draw.count(1..=most))));
    draw.data(&[&[batch, channels], &lengths[..]].concat());
    draw.data(&[&[batch], &points[..], &[rank]].concat());
    mode(draw, if is_old { &["nearest", "bilinear", "bicubic"] } else { &["nearest", "linear", "cubic"] });
    draw.text("padding_mode", &["zeros", "border", "reflection"]);
    draw.flag("align_corners");
}

fn affine_grid(draw: &mut Draw) {
    let (batch, rank) = (draw.count(1..=3), draw.count(2..=3));
    draw.data(&[batch, rank, rank + 1]);
    let size = [vec![batch, 3], small_shape(draw, rank)].concat();
    draw.list("size", to_list(&size));
    draw.flag("align_corners");
}

/// A list for the spatial axes, or else its default, which is the first option.
fn spatial_list(draw: &mut Draw, name: &str, count: usize, options: &[usize]) -> Vec<usize> {
    if !draw.chance(70) {
        return vec![options[0]; count];
    }
    let items = Vec::from_iter((0..count).map(|_| draw.pick(options)));
    draw.list(name, to_list(&items));
    items
}

fn col2im(draw: &mut Draw) {
    let rank = draw.pick(&[2, 2, 3]);
    let block = Vec::from_iter((0..rank).map(|_| draw.count(1..=3)));
    let (strides, dilations) =
        (spatial_list(draw, "strides", rank, &[1, 2, 3]), spatial_list(draw, "dilations", rank, &[1, 2]));
    let pads = spatial_list(draw, "pads", 2 * rank, &[0, 1, 2]);
    let (mut image, mut columns) = (Vec::new(), 1);
    for axis in 0..rank {
        let (span, padding) = ((block[axis] - 1) * dilations[axis] + 1, pads[axis] + pads[rank + axis]);
        image.push(span.saturating_sub(padding).max(1) + draw.below(9 - 2 * rank));
        columns *= (image[axis] + padding - span) / strides[axis] + 1;
    }
    let [batch, channels] = [2, 2].map(|most| draw.count(1..=most));
    draw.data(&[batch, channels * block.iter().product::<usize>(), columns]);
    draw.list("image_shape", to_list(&image));
    draw.list("block_shape", to_list(&block));
}

fn max_unpool(draw: &mut Draw) {
    let rank = draw.count(1..=3);
    let shape = Vec::from_iter((0..2 + rank).map(|_| draw.count(1..=3)));
    let sizes = Vec::from_iter((0..rank).map(|_| draw.count(3..=4)));
    let (strides, pads) =
        (spatial_list(draw, "strides", rank, &[1, 2, 3]), spatial_list(draw, "pads", 2 * rank, &[0, 1]));
    draw.list("kernel_shape", to_list(&sizes));
    let is_stated = draw.chance(40);
    let length =
        |axis: usize| (shape[2 + axis] - 1) * strides[axis] + sizes[axis] - pads[axis] - pads[rank + axis];
    let result = Vec::from_iter(
        shape[..2].iter().copied().chain((0..rank).map(|axis| length(axis) + usize::from(is_stated))),
    );
    draw.data(&shape);
    draw.next(Elements::Between { shape, low: 0, high: result.iter().product::<usize>() as i64 - 1 });
    if is_stated {
        draw.list("output_shape", to_list(&result));
    }
}
