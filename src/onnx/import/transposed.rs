//! Operators that spread each window's values back over an image.

use super::layers::{is_automatic, kernel_sizes, plus_bias, spatial_list};
use super::node::{Made, Node};
use super::steps::{count, of_rank, rearranged, with_channels, with_length};
use super::taps::Taps;
use crate::error::Result;
use crate::kernels::Window;

/// The windows of the convolution that is transposed, each with the length of the result.
fn transposed_windows(node: &Node, shape: &[usize], kernel: &[usize]) -> Result<Vec<(Window, usize)>> {
    let (sizes, rank) = (kernel_sizes(node, shape, Some(kernel))?, shape.len() - 2);
    let list = |name, per_axis| spatial_list(node, name, per_axis, shape);
    let [strides, dilations] =
        [list("strides", 1)?, list("dilations", 1)?].map(|it| it.unwrap_or(vec![1; rank]));
    let (pads, auto_pad) = (list("pads", 2)?.unwrap_or(vec![0; 2 * rank]), node.choice("auto_pad")?);
    if is_automatic(auto_pad) && pads.iter().any(|&pad| pad > 0) {
        return Err(node.invalid(format!("it has both pads and auto_pad = {auto_pad}")));
    }
    let extra = node.sizes("output_padding", &node.ints("output_padding")?.unwrap_or(vec![0; rank]))?;
    let stated =
        node.ints("output_shape")?.map(|lengths| node.sizes("output_shape", &lengths)).transpose()?;
    // Some exporters also list the batch and the channels.
    let stated = stated.as_ref().map(|lengths| &lengths[if lengths.len() == rank + 2 { 2 } else { 0 }..]);
    if extra.len() != rank || stated.is_some_and(|lengths| lengths.len() != rank) || shape[2..].contains(&0) {
        let cause =
            format!("an axis of {shape:?} is empty, or output_padding or output_shape does not suit it");
        return Err(node.misshapen(cause));
    }
    let window = |axis: usize| {
        let window = Window::new(sizes[axis]).with_stride(strides[axis]).with_dilation(dilations[axis]);
        window.count(shape[2 + axis], false)?;
        let reached = (shape[2 + axis] - 1) * window.stride + (window.size - 1) * window.dilation + 1;
        let (whole, same) = (reached + extra[axis], shape[2 + axis] * window.stride);
        let (before, len) = match stated.map(|it| it[axis]).or(auto_pad.starts_with("SAME").then_some(same)) {
            Some(len) if auto_pad == "SAME_UPPER" => (whole.saturating_sub(len) / 2, len),
            Some(len) => (whole.saturating_sub(len).div_ceil(2), len),
            None => {
                let too_wide =
                    || node.misshapen(format!("the pads {pads:?} crop more than the whole result"));
                (pads[axis], whole.checked_sub(pads[axis] + pads[rank + axis]).ok_or_else(too_wide)?)
            }
        };
        Ok((window.with_padding(before.min(reached), reached.saturating_sub(before + len)), len))
    };
    (0..rank).map(window).collect()
}

pub(super) fn conv_transpose(node: &mut Node) -> Made {
    let ((x, shape), (weights, filters)) = (with_channels(node, 0)?, with_channels(node, 1)?);
    node.check_same_type(0..3)?;
    let (windows, lengths): (Vec<_>, Vec<_>) =
        transposed_windows(node, &shape, &filters[2..])?.into_iter().unzip();
    // A whole stride past the last window would be room for another, so zeros that far out are added afterwards.
    let within_reach = |axis: usize| {
        let Window { size, stride, dilation, pad_before, .. } = windows[axis];
        lengths[axis].min(shape[2 + axis] * stride + (size - 1) * dilation - pad_before)
    };
    let reached = Vec::from_iter((0..windows.len()).map(within_reach));
    let groups = count(node, "group", Some(1))?;
    let mut y = match node.optional(2) {
        Some(_) => node.model.unrounded_conv_transpose(x, weights, &windows, groups, &reached)?,
        None => node.model.conv_transpose(x, weights, &windows, groups, &reached)?,
    };
    for (axis, &len) in lengths.iter().enumerate() {
        y = with_length(node, y, 2 + axis, len)?;
    }
    Ok(vec![plus_bias(node, y)?])
}

/// Along each axis in turn, a place of the image is the sum of the pairs of a tap and a block that fall on it.
pub(super) fn col2im(node: &mut Node) -> Made {
    let (x, [batch, rows, columns]) = of_rank(node, 0)?;
    let mut sizes = |slot, name| {
        let values = node.integers(slot)?;
        node.sizes(name, &node.required(name, values)?)
    };
    let (image, block) = (sizes(1, "image_shape")?, sizes(2, "block_shape")?);
    let (rank, with_front) = (image.len(), [&[batch, 1], &image[..]].concat());
    if block.len() != rank {
        return Err(node.misshapen(format!("blocks of {block:?} do not suit an image of {image:?}")));
    }
    let list = |name, per_axis| spatial_list(node, name, per_axis, &with_front);
    let [strides, dilations] =
        [list("strides", 1)?, list("dilations", 1)?].map(|it| it.unwrap_or(vec![1; rank]));
    let pads = list("pads", 2)?.unwrap_or(vec![0; 2 * rank]);
    let window = |axis: usize| {
        let window = Window::new(block[axis]).with_stride(strides[axis]).with_dilation(dilations[axis]);
        window.with_padding(pads[axis], pads[rank + axis])
    };
    let counts = (0..rank).map(|axis| window(axis).count(image[axis], false)).collect::<Result<Vec<_>>>()?;
    let product = |lengths: &[usize]| lengths.iter().fold(1, |all: usize, &len| all.saturating_mul(len));
    if rows % product(&block) != 0 || columns != product(&counts) {
        let cause = format!("its {rows} rows and {columns} columns are not {counts:?} blocks of {block:?}");
        return Err(node.misshapen(cause));
    }
    let front = [batch, rows / product(&block)];
    let paired = (0..rank).flat_map(|axis| [2 + axis, 2 + rank + axis]);
    let pairs = (0..rank).map(|axis| block[axis] * counts[axis]);
    let wide = node.widened(x)?;
    let mut y = rearranged(
        node,
        wide,
        &[&front[..], &block, &counts].concat(),
        &Vec::from_iter((0..2).chain(paired)),
        &Vec::from_iter(front.into_iter().chain(pairs)),
    )?;
    for axis in 0..rank {
        let Window { size, stride, dilation, pad_before, .. } = window(axis);
        let falling_on = |place: usize| {
            let pair = |tap: usize| {
                let start = (pad_before + place).checked_sub(tap * dilation)?;
                let is_block = start % stride == 0 && start / stride < counts[axis];
                is_block.then(|| (tap * counts[axis] + start / stride, 1.0))
            };
            (0..size).filter_map(pair).collect()
        };
        y = Taps::new(image[axis], size, falling_on)?.apply(node, y, 2 + axis)?;
    }
    Ok(vec![node.converted(y, node.model.dtype(x)?)?])
}
