//! Matrix products, convolution, pooling and normalisation.

use super::node::Node;
use super::table::Made;
use crate::error::Result;
use crate::kernels::{Binary, Reduction, Unary, Window};
use crate::model::TensorId;
use crate::numeric::DType;

/// The matrix unit takes floats, so a product of integers is a multiplication and a sum.
fn product(node: &mut Node, a: TensorId, b: TensorId) -> Result<TensorId> {
    let (left, right) = (node.model.shape(a)?.to_vec(), node.model.shape(b)?.to_vec());
    if !node.model.dtype(a)?.is_integer() || left.is_empty() || right.is_empty() {
        return node.model.matmul(a, b);
    }
    let depth_axis = right.len().saturating_sub(2);
    if left[left.len() - 1] != right[depth_axis] {
        return Err(node.misshapen(format!("{left:?} cannot be multiplied by {right:?}")));
    }
    let is_matrix = right.len() > 1;
    let a = if is_matrix { node.model.reshape(a, &[&left[..], &[1]].concat())? } else { a };
    let b = match is_matrix && left.len() > 1 {
        true => node.model.reshape(b, &[&right[..depth_axis], &[1], &right[depth_axis..]].concat())?,
        false => b,
    };
    let terms = node.model.mul(a, b)?;
    let axis = node.model.shape(terms)?.len() - 1 - usize::from(is_matrix);
    node.model.reduce(Reduction::Sum, terms, Some(&[axis]), false)
}

pub(super) fn matmul(node: &mut Node) -> Made {
    Ok(vec![product(node, node.input(0)?, node.input(1)?)?])
}

pub(super) fn gemm(node: &mut Node) -> Made {
    let mut matrix = |slot, transposed| match node.shaped(slot)? {
        (_, shape) if shape.len() != 2 => {
            Err(node.misshapen(format!("input {slot}, {shape:?}, is not a matrix")))
        }
        (x, _) if node.flag(transposed, false)? => node.model.transpose(x, &[1, 0]),
        (x, _) => Ok(x),
    };
    let (a, b) = (matrix(0, "transA")?, matrix(1, "transB")?);
    let (alpha, beta) = (node.float("alpha")?.unwrap_or(1.0), node.float("beta")?.unwrap_or(1.0));
    let sums = product(node, a, b)?;
    let (dtype, shape) = (node.model.dtype(sums)?, node.model.shape(sums)?.to_vec());
    // The factors are f32, and another type would round them.
    let whole = |factor: f32| factor == 1.0 || (dtype.is_integer() && factor >= 0.0 && factor.fract() == 0.0);
    let working = if whole(alpha) && (whole(beta) || beta == 0.0) { dtype } else { DType::F32 };
    let scaled = |node: &mut Node, x, factor: f32| {
        let x = node.converted(x, working)?;
        if factor == 1.0 { Ok(x) } else { node.model.scale(x, factor.into()) }
    };
    let mut result = scaled(node, sums, alpha)?;
    if let Some(c) = node.optional(2).filter(|_| beta != 0.0) {
        let c = scaled(node, c, beta)?;
        result = node.model.add(result, c)?;
        if node.model.shape(result)? != shape {
            return Err(node.misshapen(format!("C does not broadcast to the product, {shape:?}")));
        }
    }
    Ok(vec![node.converted(result, dtype)?])
}

/// The windows over the spatial axes of `shape`. `kernel` is what the weights say, if there are any.
fn windows(node: &Node, shape: &[usize], kernel: Option<&[usize]>) -> Result<Vec<Window>> {
    let spatial = shape.get(2..).unwrap_or_default();
    let list = |name: &str, per_axis: usize| {
        let values = node.ints(name)?.map(|values| node.sizes(name, &values)).transpose()?;
        match values {
            Some(values)
                if values.len() != per_axis * spatial.len() || (per_axis == 1 && values.contains(&0)) =>
            {
                Err(node.misshapen(format!("{name} {values:?} does not suit an input of shape {shape:?}")))
            }
            values => Ok(values),
        }
    };
    let sizes = node.required("kernel_shape", list("kernel_shape", 1)?.or(kernel.map(<[_]>::to_vec)))?;
    if sizes.len() != spatial.len() || kernel.is_some_and(|kernel| kernel != sizes) {
        return Err(
            node.misshapen(format!("the kernel {sizes:?} does not suit the weights or the input, {shape:?}"))
        );
    }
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
        let to_keep_size =
            (len.div_ceil(stride).saturating_sub(1) * stride + 1).saturating_add(reach).saturating_sub(len);
        let (before, after) = match auto_pad {
            "SAME_UPPER" => (to_keep_size / 2, to_keep_size.div_ceil(2)),
            "SAME_LOWER" => (to_keep_size.div_ceil(2), to_keep_size / 2),
            _ => (entry(&pads, axis, 0), entry(&pads, axis + spatial.len(), 0)),
        };
        Window::new(sizes[axis]).with_stride(stride).with_dilation(dilation).with_padding(before, after)
    };
    Ok(spatial.iter().enumerate().map(window).collect())
}

fn is_automatic(auto_pad: &str) -> bool {
    !matches!(auto_pad, "" | "NOTSET")
}

/// Automatic padding fixes the number of windows by itself.
fn ceil_mode(node: &Node) -> Result<bool> {
    Ok(node.flag("ceil_mode", false)? && !is_automatic(node.choice("auto_pad")?))
}

pub(super) fn conv(node: &mut Node) -> Made {
    let ((x, shape), (weights, filters)) = (node.shaped(0)?, node.shaped(1)?);
    let windows = windows(node, &shape, Some(filters.get(2..).unwrap_or_default()))?;
    let groups = node.sizes("group", &[node.int("group")?.unwrap_or(1)])?[0];
    let sums = node.model.conv(x, weights, &windows, groups)?;
    let Some(bias) = node.optional(2) else { return Ok(vec![sums]) };
    let bias = node.model.reshape(bias, &[&filters[..1], &vec![1; windows.len()]].concat())?;
    Ok(vec![node.model.add(sums, bias)?])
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

fn epsilon(node: &Node) -> Result<f32> {
    Ok(node.float("epsilon")?.unwrap_or(1e-5))
}

pub(super) fn batch_norm(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let dtype = node.model.dtype(x)?;
    // The parameters may be wider than the data.
    let types = (0..5).map(|slot| node.model.dtype(node.input(slot)?)).collect::<Result<Vec<_>>>()?;
    let working = if dtype.is_float() && types.contains(&DType::F32) { DType::F32 } else { dtype };
    // A vector is a batch of one channel.
    let x = if let [batch] = shape[..] { node.model.reshape(x, &[batch, 1])? } else { x };
    let x = node.converted(x, working)?;
    let mut parameter = |slot| node.converted(node.input(slot)?, working);
    let [scale, bias, mean, variance] = [parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?];
    let result = node.model.batch_norm(x, scale, bias, mean, variance, epsilon(node)?)?;
    let result = if shape.len() == 1 { node.model.reshape(result, &shape)? } else { result };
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
    Ok(vec![result, mean, model.unary(Unary::Rsqrt, guarded)?])
}
