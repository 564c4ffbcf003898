//! Quantised tensors: to them, from them, and products of them.

use super::exact;
use super::layers::{channel_bias, windows};
use super::node::{Made, Node};
use super::steps::{check_stretches, clamped, count, named_type, with_channels};
use crate::error::{Error, Result};
use crate::kernels::{Binary, Reduction, Unary};
use crate::model::TensorId;
use crate::numeric::DType;

fn in_f32(node: &mut Node, slot: usize) -> Result<TensorId> {
    node.converted(node.input(slot)?, DType::F32)
}

fn type_of(node: &Node, slot: usize) -> Result<DType> {
    node.model.dtype(node.input(slot)?)
}

/// A scale or a zero point of the first input, ready to broadcast against it. It is one number, one for each index of
/// the axis, or one for each block along the axis.
fn spread(node: &mut Node, values: TensorId) -> Result<TensorId> {
    let (shape, own) = (node.shaped(0)?.1, node.model.shape(values)?.to_vec());
    let is_blocked = node.int("block_size")?.is_some_and(|size| size != 0);
    if matches!(own[..], [] | [1]) {
        return node.model.reshape(values, &[]);
    }
    let axis = node.own_axis(1, shape.len())?;
    let (len, with_axis) =
        (shape[axis], |lengths: &[usize]| [&shape[..axis], lengths, &shape[axis + 1..]].concat());
    let block = if is_blocked { count(node, "block_size", None)?.min(len.max(1)) } else { 1 };
    let blocks = len.div_ceil(block);
    let expected = if is_blocked { with_axis(&[blocks]) } else { vec![len] };
    if own != expected {
        let cause = format!("a scale or a zero point has shape {own:?}, where {shape:?} needs {expected:?}");
        return Err(node.misshapen(cause));
    }
    if !is_blocked {
        return node.model.reshape(values, &[vec![len], vec![1; shape.len() - 1 - axis]].concat());
    }
    let values = node.model.reshape(values, &with_axis(&[blocks, 1]))?;
    let values = node.model.expand(values, &with_axis(&[blocks, block]))?;
    let values = node.model.reshape(values, &with_axis(&[blocks * block]))?;
    node.model.slice(values, axis, 0..len)
}

/// The numbers of this type that are so many steps from a zero point. Both are in f32.
fn quantised(node: &mut Node, steps: TensorId, zero: Option<TensorId>, dtype: DType) -> Result<TensorId> {
    if !(dtype.is_storage_only() || dtype.is_integer() && dtype.size() <= 2) {
        return Err(Error::dtype(node.proto.describe(), format!("it cannot quantise to {dtype}")));
    }
    let steps = if dtype.is_integer() { node.model.unary(Unary::Round, steps)? } else { steps };
    let mut y = zero.map_or(Ok(steps), |zero| node.model.add(steps, zero))?;
    // A cast to an integer saturates by itself.
    if dtype.is_float() && node.flag("saturate", true)? {
        y = clamped(node, y, -dtype.largest(), dtype.largest())?;
    }
    node.model.cast(y, dtype)
}

pub(super) fn quantize(node: &mut Node) -> Made {
    let (named, given) =
        (named_type(node, "output_dtype")?, node.optional(2).map(|_| type_of(node, 2)).transpose()?);
    if let Some((named, given)) = named.zip(given).filter(|(named, given)| named != given) {
        let cause = format!("output_dtype is {named}, but the zero point is {given}");
        return Err(Error::dtype(node.proto.describe(), cause));
    }
    let own = Some(type_of(node, 1)?).filter(|dtype| dtype.is_working_float());
    let precision = named_type(node, "precision")?.or(own).unwrap_or(DType::F32);
    precision.check_working_float(&node.proto.describe())?;
    let (x, scale) = (node.converted(node.input(0)?, precision)?, node.converted(node.input(1)?, precision)?);
    let scale = spread(node, scale)?;
    let steps = node.model.div(x, scale)?;
    let steps = node.widened(steps)?;
    let zero = given.map(|_| in_f32(node, 2).and_then(|zero| spread(node, zero))).transpose()?;
    Ok(vec![quantised(node, steps, zero, named.or(given).unwrap_or(DType::U8))?])
}

pub(super) fn dequantize(node: &mut Node) -> Made {
    node.check_same_type([0, 2])?;
    let (from, to) = (type_of(node, 0)?, named_type(node, "output_dtype")?.unwrap_or(type_of(node, 1)?));
    to.check_working_float(&node.proto.describe())?;
    let mut steps = node.input(0)?;
    if let Some(zero) = node.optional(2) {
        let exact = if from.is_integer() && from.size() > 2 { DType::I64 } else { DType::F32 };
        let (x, zero) = (node.converted(steps, exact)?, node.converted(zero, exact)?);
        let zero = spread(node, zero)?;
        steps = node.model.sub(x, zero)?;
    }
    let (steps, scale) = (node.converted(steps, DType::F32)?, in_f32(node, 1)?);
    let scale = spread(node, scale)?;
    let y = node.model.mul(steps, scale)?;
    Ok(vec![node.converted(y, to)?])
}

pub(super) fn dynamic_quantize(node: &mut Node) -> Made {
    let x = in_f32(node, 0)?;
    let mut end = |reduction, function| {
        let end = node.model.reduce(reduction, x, None, false)?;
        node.with(function, end, 0)
    };
    let (low, high) = (end(Reduction::Min, Binary::Min)?, end(Reduction::Max, Binary::Max)?);
    let range = node.model.sub(high, low)?;
    let (is_empty, one) = (node.with(Binary::Equal, range, 0)?, node.scalar_like(range, 1)?);
    let scale = node.with(Binary::Div, range, u8::MAX)?;
    let scale = node.model.select(is_empty, one, scale)?;
    let below = node.model.unary(Unary::Neg, low)?;
    let (below, steps) = (node.model.div(below, scale)?, node.model.div(x, scale)?);
    let zero = quantised(node, below, None, DType::U8)?;
    let wide_zero = node.model.cast(zero, DType::F32)?;
    Ok(vec![quantised(node, steps, Some(wide_zero), DType::U8)?, scale, zero])
}

/// Which operand of which product a tensor is. That says what its scale and its zero point may vary along.
#[derive(Clone, Copy)]
enum Role {
    /// By row.
    Left,
    /// By column.
    Right,
    /// Not at all.
    Image,
    /// By filter.
    Filters,
}

/// The scale or the zero point in `slot`, in f32 and ready to broadcast against the operand in `of`.
fn parameter(node: &mut Node, slot: usize, of: usize, role: Role) -> Result<TensorId> {
    let (values, own, mut shape) = (in_f32(node, slot)?, node.shaped(slot)?.1, node.shaped(of)?.1);
    let rank = shape.len();
    let values = match (role, &own[..]) {
        (_, [] | [1]) => return node.model.reshape(values, &[]),
        (Role::Left, &[rows]) => node.model.reshape(values, &[rows, 1])?,
        (Role::Filters, &[filters]) => {
            node.model.reshape(values, &[vec![filters], vec![1; rank.saturating_sub(1)]].concat())?
        }
        _ => values,
    };
    let summed = match role {
        Role::Left => rank.saturating_sub(1)..rank,
        Role::Right => rank.saturating_sub(2)..(rank.max(2) - 1).min(rank),
        Role::Image => 0..rank,
        Role::Filters => rank.min(1)..rank,
    };
    shape[summed].fill(1);
    check_stretches(node, &format!("'{}'", node.proto.input[slot]), values, &shape).map(|()| values)
}

/// An operand less its zero point, in f32.
fn centred(node: &mut Node, slot: usize, zero: usize, role: Role) -> Result<TensorId> {
    let dtype = type_of(node, slot)?;
    if !(dtype.size() == 1 && dtype.is_integer()
        || dtype.is_storage_only() && node.proto.op_type == "QLinearMatMul")
    {
        return Err(Error::dtype(
            node.proto.describe(),
            format!("it multiplies 8-bit integers, not {dtype}"),
        ));
    }
    node.check_same_type([slot, zero])?;
    let x = in_f32(node, slot)?;
    let Some(given) = node.optional(zero) else { return Ok(x) };
    let zero = parameter(node, zero, slot, role)?;
    // Symmetric weights list zeros, which are not worth a pass over them in every run.
    let is_symmetric =
        node.model.evaluate(given)?.is_some_and(|values| values.bytes().iter().all(|&byte| byte == 0));
    if is_symmetric { Ok(x) } else { node.model.sub(x, zero) }
}

/// The sums of a QLinear operator, times the scales of its operands, in the steps of its result.
fn requantised(node: &mut Node, sums: TensorId, scales: [TensorId; 2]) -> Result<TensorId> {
    let (scale, zero) = (parameter(node, 6, 0, Role::Image)?, parameter(node, 7, 0, Role::Image)?);
    let both = node.model.mul(scales[0], scales[1])?;
    let (factor, sums) = (node.model.div(both, scale)?, node.converted(sums, DType::F32)?);
    let steps = node.model.mul(sums, factor)?;
    quantised(node, steps, Some(zero), type_of(node, 7)?)
}

pub(super) fn matmul_integer(node: &mut Node) -> Made {
    let (a, b) = (centred(node, 0, 2, Role::Left)?, centred(node, 1, 3, Role::Right)?);
    Ok(vec![exact::matmul(node, a, b)?])
}

pub(super) fn qlinear_matmul(node: &mut Node) -> Made {
    let (a, b) = (centred(node, 0, 2, Role::Left)?, centred(node, 3, 5, Role::Right)?);
    let are_integers = type_of(node, 0)?.is_integer() && type_of(node, 3)?.is_integer();
    let sums = if are_integers { exact::matmul(node, a, b)? } else { node.model.matmul(a, b)? };
    let scales = [parameter(node, 1, 0, Role::Left)?, parameter(node, 4, 3, Role::Right)?];
    // The scales broadcast against matrices, and a vector has left an axis out of the product.
    let (shape, rank) = (node.model.shape(sums)?.to_vec(), |x| node.model.shape(x).map(<[_]>::len));
    let mut as_matrices = shape.clone();
    as_matrices.extend((rank(b)? == 1).then_some(1));
    if rank(a)? == 1 {
        as_matrices.insert(as_matrices.len() - 1, 1);
    }
    let sums = node.model.reshape(sums, &as_matrices)?;
    let y = requantised(node, sums, scales)?;
    Ok(vec![node.model.reshape(y, &shape)?])
}

/// Each operand is given by its slot and that of its zero point.
fn convolved(node: &mut Node, image: [usize; 2], filters: [usize; 2]) -> Result<TensorId> {
    let ((_, shape), (_, kernel)) = (with_channels(node, image[0])?, with_channels(node, filters[0])?);
    let (windows, groups) = (windows(node, &shape, Some(&kernel[2..]))?, count(node, "group", Some(1))?);
    let x = centred(node, image[0], image[1], Role::Image)?;
    let weights = centred(node, filters[0], filters[1], Role::Filters)?;
    exact::conv(node, x, weights, &windows, groups)
}

pub(super) fn conv_integer(node: &mut Node) -> Made {
    Ok(vec![convolved(node, [0, 2], [1, 3])?])
}

pub(super) fn qlinear_conv(node: &mut Node) -> Made {
    let mut sums = convolved(node, [0, 2], [3, 5])?;
    if node.optional(8).is_some() {
        let bias = channel_bias(node, 8, sums)?;
        sums = node.model.add(sums, bias)?;
    }
    let (of_image, of_filters) = (parameter(node, 1, 0, Role::Image)?, parameter(node, 4, 3, Role::Filters)?);
    let filters = node.model.shape(of_filters)?.iter().product();
    let by_channel = [vec![filters], vec![1; node.model.shape(sums)?.len() - 2]].concat();
    let of_filters = node.model.reshape(of_filters, &by_channel)?;
    Ok(vec![requantised(node, sums, [of_image, of_filters])?])
}
