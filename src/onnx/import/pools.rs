//! The poolings that are composed of others, and the inverse of max pooling.

use super::layers::{ceil_mode, spatial_list, windows};
use super::node::{Made, Node};
use super::steps::{count, float_type, magnitude_to, of_shape, root, with_channels};
use crate::kernels::{Merge, Reduction};

pub(super) fn global_max_pool(node: &mut Node) -> Made {
    let (x, shape) = with_channels(node, 0)?;
    Ok(vec![node.model.reduce(Reduction::Max, x, Some(&Vec::from_iter(2..shape.len())), true)?])
}

pub(super) fn global_lp_pool(node: &mut Node) -> Made {
    let ((x, shape), dtype, p) = (with_channels(node, 0)?, float_type(node, 0)?, count(node, "p", Some(2))?);
    let powers = magnitude_to(node, x, p)?;
    let sums = node.model.reduce(Reduction::Sum, powers, Some(&Vec::from_iter(2..shape.len())), true)?;
    let norms = root(node, sums, p)?;
    Ok(vec![node.converted(norms, dtype)?])
}

pub(super) fn lp_pool(node: &mut Node) -> Made {
    let ((x, shape), dtype, p) = (with_channels(node, 0)?, float_type(node, 0)?, count(node, "p", Some(2))?);
    let mut windows = windows(node, &shape, None)?;
    // What the last window overhangs becomes padding, so that every mean has the same divisor.
    for (window, &len) in windows.iter_mut().zip(&shape[2..]) {
        let last = window.count(len, ceil_mode(node)?)?.saturating_sub(1);
        let end = last * window.stride + (window.size - 1) * window.dilation + 1;
        window.pad_after = end.saturating_sub(window.pad_before + len);
    }
    let powers = magnitude_to(node, x, p)?;
    let means = node.model.average_pool(powers, &windows, false, true)?;
    let sums = node.model.scale(means, windows.iter().map(|window| window.size as f64).product())?;
    let norms = root(node, sums, p)?;
    Ok(vec![node.converted(norms, dtype)?])
}

/// The indices count the elements of the result.
pub(super) fn max_unpool(node: &mut Node) -> Made {
    let (x, shape) = with_channels(node, 0)?;
    let indices = of_shape(node, 1, &shape)?;
    let sizes = node.required("kernel_shape", spatial_list(node, "kernel_shape", 1, &shape)?)?;
    let (strides, pads) = (spatial_list(node, "strides", 1, &shape)?, spatial_list(node, "pads", 2, &shape)?);
    let unpooled = |axis: usize| {
        let stride = strides.as_ref().map_or(1, |strides| strides[axis]);
        let padding = pads.as_ref().map_or(0, |pads| pads[axis] + pads[sizes.len() + axis]);
        (shape[2 + axis] as i64 - 1).saturating_mul(stride as i64) + sizes[axis] as i64 - padding as i64
    };
    let inferred = shape[..2].iter().map(|&len| len as i64).chain((0..sizes.len()).map(unpooled)).collect();
    let wanted = node.integers(2)?.unwrap_or(inferred);
    let wanted = node.sizes("the result's shape", &wanted)?;
    if wanted.len() != shape.len() || wanted[..2] != shape[..2] {
        return Err(node.misshapen(format!("{shape:?} cannot be unpooled to {wanted:?}")));
    }
    let zeros = node.model.full(node.model.dtype(x)?, &wanted, 0.0)?;
    let mut flat = |x| node.model.reshape(x, &[node.model.shape(x)?.iter().product()]);
    let (zeros, indices, x) = (flat(zeros)?, flat(indices)?, flat(x)?);
    let y = node.model.scatter_elements(zeros, indices, x, 0, Merge::Replace)?;
    Ok(vec![node.model.reshape(y, &wanted)?])
}
