//! Matrix products, convolution, pooling and normalisation.

use super::integers;
use super::node::{Made, Node};
use super::norms::{self, epsilon};
use super::steps::named_type;
use crate::error::Result;
use crate::kernels::{Binary, Reduction, Unary, Window, broadcast_shapes};
use crate::model::TensorId;
use crate::numeric::DType;

pub(super) fn matmul(node: &mut Node) -> Made {
    let (a, b) = (node.input(0)?, node.input(1)?);
    let is_integer = node.model.dtype(a)?.is_integer();
    Ok(vec![if is_integer { integers::matmul(node, a, b)? } else { node.model.matmul(a, b)? }])
}

pub(super) fn gemm(node: &mut Node) -> Made {
    // From opset 29 on, A may have any rank but 0.
    let (a, b) =
        (gemm_operand(node, 0, "transA", node.opset >= 29)?, gemm_operand(node, 1, "transB", false)?);
    let (alpha, beta) = (node.float("alpha")?.unwrap_or(1.0), node.float("beta")?.unwrap_or(1.0));
    let addend = node.optional(2).filter(|_| beta != 0.0).map(|c| (c, beta));
    node.check_same_type(0..2 + usize::from(addend.is_some()))?;
    let (left, right) = (node.model.shape(a)?, node.model.shape(b)?);
    let shape = [&left[..left.len() - 1], &right[1..]].concat();
    if let Some((c, _)) = addend
        && !broadcast_shapes("", &[&shape, node.model.shape(c)?]).is_ok_and(|common| common == shape)
    {
        return Err(node.misshapen(format!("C does not broadcast to the product, {shape:?}")));
    }
    let dtype = node.model.dtype(a)?;
    if dtype.is_integer() {
        return Ok(vec![integers::gemm(node, [a, b], alpha, addend)?]);
    }
    if alpha == 1.0 && addend.is_none() {
        return Ok(vec![node.model.matmul(a, b)?]);
    }
    let scaled = |node: &mut Node, x, factor: f32| {
        let x = node.widened(x)?;
        if factor == 1.0 { Ok(x) } else { node.model.scale(x, factor.into()) }
    };
    let sums = node.model.unrounded_matmul(a, b)?;
    let mut result = scaled(node, sums, alpha)?;
    if let Some((c, beta)) = addend {
        let c = scaled(node, c, beta)?;
        result = node.model.add(result, c)?;
    }
    Ok(vec![node.converted(result, dtype)?])
}

fn gemm_operand(node: &mut Node, slot: usize, transposed: &str, any_rank: bool) -> Result<TensorId> {
    let (x, shape) = node.shaped(slot)?;
    let rank = shape.len();
    if rank != 2 && !(any_rank && rank > 0) {
        return Err(node.misshapen(format!("input {slot}, {shape:?}, is not a matrix")));
    }
    if rank == 1 || !node.flag(transposed, false)? {
        return Ok(x);
    }
    node.model.transpose(x, &(0..rank - 2).chain([rank - 1, rank - 2]).collect::<Vec<_>>())
}

/// An attribute with so many sizes for each spatial axis of `shape`. Only pads, of which there are two, may be 0.
pub(super) fn spatial_list(
    node: &Node,
    name: &str,
    per_axis: usize,
    shape: &[usize],
) -> Result<Option<Vec<usize>>> {
    let rank = shape.len().saturating_sub(2);
    match node.ints(name)?.map(|values| node.sizes(name, &values)).transpose()? {
        Some(values) if values.len() != per_axis * rank || (per_axis == 1 && values.contains(&0)) => {
            Err(node.misshapen(format!("{name} {values:?} does not suit an input of shape {shape:?}")))
        }
        values => Ok(values),
    }
}

/// The size of a window along each spatial axis of `shape`. `kernel` is what the weights say, if there are any.
pub(super) fn kernel_sizes(node: &Node, shape: &[usize], kernel: Option<&[usize]>) -> Result<Vec<usize>> {
    let stated = spatial_list(node, "kernel_shape", 1, shape)?;
    let sizes = node.required("kernel_shape", stated.or(kernel.map(<[_]>::to_vec)))?;
    if sizes.len() != shape.len().saturating_sub(2) || kernel.is_some_and(|kernel| kernel != sizes) {
        return Err(
            node.misshapen(format!("the kernel {sizes:?} does not suit the weights or the input, {shape:?}"))
        );
    }
    Ok(sizes)
}

/// The windows of those sizes.
pub(super) fn windows(node: &Node, shape: &[usize], kernel: Option<&[usize]>) -> Result<Vec<Window>> {
    let (spatial, sizes) = (shape.get(2..).unwrap_or_default(), kernel_sizes(node, shape, kernel)?);
    let list = |name, per_axis| spatial_list(node, name, per_axis, shape);
    let (strides, dilations, pads) = (list("strides", 1)?, list("dilations", 1)?, list("pads", 2)?);
    let auto_pad = node.choice("auto_pad")?;
    if is_automatic(auto_pad) && pads.iter().flatten().any(|&pad| pad > 0) {
        return Err(node.invalid(format!("it has both pads and auto_pad = {auto_pad}")));
    }
    let window = |(axis, &len): (usize, &usize)| {
        let entry =
            |list: &Option<Vec<usize>>, at: usize, default| list.as_ref().map_or(default, |list| list[at]);
        let (stride, dilation) = (entry(&strides, axis, 1), entry(&dilations, axis, 1));
        let reach = sizes[axis].saturating_sub(1).saturating_mul(dilation);
        let to_keep_size = match len.div_ceil(stride) {
            0 => 0,
            outputs => ((outputs - 1) * stride + 1).saturating_add(reach).saturating_sub(len),
        };
        let (before, after) = match auto_pad {
            "SAME_UPPER" => (to_keep_size / 2, to_keep_size.div_ceil(2)),
            "SAME_LOWER" => (to_keep_size.div_ceil(2), to_keep_size / 2),
            _ => (entry(&pads, axis, 0), entry(&pads, axis + spatial.len(), 0)),
        };
        let window =
            Window::new(sizes[axis]).with_stride(stride).with_dilation(dilation).with_padding(before, after);
        let padded = before + len + after;
        if reach >= padded && !auto_pad.starts_with("SAME") && window.count(len, ceil_mode(node)?)? == 0 {
            let (axis, span) = (2 + axis, reach + 1);
            return Err(node.misshapen(format!(
                "its kernel spans {span} elements, but axis {axis} of {shape:?} has only {padded} with its padding"
            )));
        }
        Ok(window)
    };
    spatial.iter().enumerate().map(window).collect()
}

pub(super) fn is_automatic(auto_pad: &str) -> bool {
    !matches!(auto_pad, "" | "NOTSET")
}

/// Automatic padding fixes the number of windows by itself.
pub(super) fn ceil_mode(node: &Node) -> Result<bool> {
    Ok(node.flag("ceil_mode", false)? && !is_automatic(node.choice("auto_pad")?))
}

pub(super) fn conv(node: &mut Node) -> Made {
    let ((x, shape), (weights, filters)) = (node.shaped(0)?, node.shaped(1)?);
    let windows = windows(node, &shape, Some(filters.get(2..).unwrap_or_default()))?;
    let groups = node.sizes("group", &[node.int("group")?.unwrap_or(1)])?[0];
    node.check_same_type(0..3)?;
    let sums = match node.optional(2) {
        Some(_) => node.model.unrounded_conv(x, weights, &windows, groups)?,
        None => node.model.conv(x, weights, &windows, groups)?,
    };
    Ok(vec![plus_bias(node, sums)?])
}

/// The input in this slot, which has a value for each channel of `sums`, ready to be added to them.
pub(super) fn channel_bias(node: &mut Node, slot: usize, sums: TensorId) -> Result<TensorId> {
    let (bias, shape) = (node.widened(node.input(slot)?)?, node.model.shape(sums)?);
    node.model.reshape(bias, &[vec![shape[1]], vec![1; shape.len() - 2]].concat())
}

/// A convolution's result from its sums, which are in f32 if it has a bias.
pub(super) fn plus_bias(node: &mut Node, sums: TensorId) -> Result<TensorId> {
    if node.optional(2).is_none() {
        return Ok(sums);
    }
    let bias = channel_bias(node, 2, sums)?;
    let result = node.model.add(sums, bias)?;
    node.converted(result, node.model.dtype(node.input(0)?)?)
}

pub(super) fn max_pool(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let (dtype, windows, ceil_mode) = (node.model.dtype(x)?, windows(node, &shape, None)?, ceil_mode(node)?);
    let x = node.converted(x, if dtype == DType::U8 { DType::F32 } else { dtype })?;
    if !node.wants_output(1) {
        let maxima = node.model.max_pool(x, &windows, ceil_mode)?;
        return Ok(vec![node.converted(maxima, dtype)?]);
    }
    let (maxima, mut indices) = node.model.max_pool_with_indices(x, &windows, ceil_mode)?;
    if node.flag("storage_order", false)? {
        indices = column_major(node, indices, &shape[2..])?;
    }
    Ok(vec![node.converted(maxima, dtype)?, indices])
}

/// Reverses the order in which indices count the spatial axes.
fn column_major(node: &mut Node, indices: TensorId, spatial: &[usize]) -> Result<TensorId> {
    let (mut rest, mut reversed) = (indices, node.scalar_like(indices, 0)?);
    for &len in spatial.iter().rev() {
        let len = node.scalar_like(indices, len as f64)?;
        let (coordinate, shifted) =
            (node.model.binary(Binary::Modulo, rest, len)?, node.model.mul(reversed, len)?);
        (rest, reversed) = (node.model.div(rest, len)?, node.model.add(shifted, coordinate)?);
    }
    let planes = node.model.scale(rest, spatial.iter().product::<usize>() as f64)?;
    node.model.add(planes, reversed)
}

pub(super) fn average_pool(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let windows = windows(node, &shape, None)?;
    Ok(vec![node.model.average_pool(
        x,
        &windows,
        ceil_mode(node)?,
        node.flag("count_include_pad", false)?,
    )?])
}

pub(super) fn batch_norm(node: &mut Node) -> Made {
    if node.flag("training_mode", false)? {
        return norms::batch_norm_in_training(node);
    }
    let (x, shape) = node.shaped(0)?;
    let dtype = node.model.dtype(x)?;
    // The parameters may have other types than the data, and must not be rounded to its type.
    let types = (0..5).map(|slot| node.model.dtype(node.input(slot)?)).collect::<Result<Vec<_>>>()?;
    let working =
        if dtype.is_float() && types.iter().any(|&other| other != dtype) { DType::F32 } else { dtype };
    // A vector is a batch of one channel. Without `spatial`, each element of a sample is a channel.
    let is_flat = shape.len() == 1 || shape.len() > 2 && !node.flag("spatial", true)?;
    let x = if is_flat { node.model.reshape(x, &[shape[0], shape[1..].iter().product()])? } else { x };
    let x = node.converted(x, working)?;
    let mut parameter = |slot| {
        let (values, own) = node.shaped(slot)?;
        let values = if is_flat && own == shape[1..] {
            node.model.reshape(values, &[own.iter().product()])?
        } else {
            values
        };
        node.converted(values, working)
    };
    let [scale, bias, mean, variance] = [parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?];
    let result = node.model.batch_norm(x, scale, bias, mean, variance, epsilon(node)?)?;
    let result = if is_flat { node.model.reshape(result, &shape)? } else { result };
    Ok(vec![node.converted(result, dtype)?])
}

pub(super) fn layer_norm(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let (axis, epsilon) = (node.own_axis(-1, shape.len())?, epsilon(node)?);
    let result = node.model.layer_norm(x, node.input(1)?, node.optional(2), axis, epsilon)?;
    if !node.wants_output(1) && !node.wants_output(2) {
        return Ok(vec![result]);
    }
    let (wide, axes) = (node.converted(x, DType::F32)?, Vec::from_iter(axis..shape.len()));
    let (epsilon, model) = (node.scalar_like(wide, epsilon)?, &mut *node.model);
    let mean = model.reduce(Reduction::Mean, wide, Some(&axes), true)?;
    let centred = model.sub(wide, mean)?;
    let squares = model.unary(Unary::Square, centred)?;
    let variance = model.reduce(Reduction::Mean, squares, Some(&axes), true)?;
    let guarded = model.add(variance, epsilon)?;
    let inverse = model.unary(Unary::Rsqrt, guarded)?;
    let stashed = named_type(node, "stash_type")?.unwrap_or(DType::F32);
    Ok(vec![result, node.converted(mean, stashed)?, node.converted(inverse, stashed)?])
}
