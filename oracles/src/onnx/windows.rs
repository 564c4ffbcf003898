//! Convolution and pooling: from attributes to [`Window`]s.

use ndarray::{ArrayD, IxDyn, indices};

use super::norms::sum_of_powers;
use super::real::Real;
use super::tensor::{check_size, from_floats, reshaped, to_shape};
use super::{Node, Number, Result, Values, invalid, require};
use crate::Window;
use crate::conv::Conv;
use crate::pool::Pool;

/// The text's sizes for `auto_pad` come to the same with and without `ceil_mode`, so it counts only with pads.
fn lay_out(node: &Node, sizes: &[i64]) -> Result<Pool> {
    let (shape, rank, auto_pad) = (node.input(0)?.shape(), sizes.len(), node.text("auto_pad")?);
    require(rank > 0 && shape.len() == rank + 2, "the kernel needs a size for each spatial axis")?;
    require(auto_pad == "NOTSET" || !node.sets("pads"), "pads and auto_pad exclude each other")?;
    let list = |given: Option<Vec<i64>>, count: usize, least: i64| {
        let items = given.unwrap_or(vec![least; count]);
        require(items.len() == count && items.iter().all(|&item| item >= least), "a list does not suit")?;
        items.iter().map(|&item| Ok(to_shape([item.into()])?[0])).collect::<Result<Vec<usize>>>()
    };
    let sizes = list(Some(sizes.to_vec()), rank, 1)?;
    let (strides, dilations) =
        (list(node.list("strides")?, rank, 1)?, list(node.list("dilations")?, rank, 1)?);
    let pads = list(node.list("pads")?, 2 * rank, 0)?;
    let ceil_mode = node.flag("ceil_mode")? && auto_pad == "NOTSET";
    let (mut windows, mut taps) = (Vec::new(), shape[..2].to_vec());
    for (axis, &length) in shape[2..].iter().enumerate() {
        let (size, stride, dilation) = (sizes[axis], strides[axis], dilations[axis]);
        require(length > 0, "a spatial axis is empty")?;
        let span = (size - 1) * dilation + 1;
        let same = ((length.div_ceil(stride) - 1) * stride + span).saturating_sub(length);
        let (pad_before, pad_after) = match auto_pad {
            "NOTSET" | "VALID" => (pads[axis], pads[rank + axis]),
            "SAME_UPPER" => (same / 2, same.div_ceil(2)),
            "SAME_LOWER" => (same.div_ceil(2), same / 2),
            other => return Err(invalid(format!("there is no auto_pad {other:?}"))),
        };
        let room = pad_before + length + pad_after + if ceil_mode { stride - 1 } else { 0 };
        require(span <= room, "the kernel is longer than the padded input")?;
        taps.extend([size, (room - span) / stride + 1]);
        windows.push(Window { size, stride, dilation, pad_before, pad_after });
    }
    check_size(&taps).map(|()| Pool { windows, ceil_mode })
}

/// The convolution of the first input with weights of this shape.
pub(super) fn conv_of(node: &Node, weights: &[usize]) -> Result<Conv> {
    let groups = to_shape([node.int("group")?.into()])?[0];
    let sizes: Vec<i64> = weights.iter().skip(2).map(|&size| size as i64).collect();
    require(node.list("kernel_shape")?.is_none_or(|given| given == sizes), "kernel_shape must be W's")?;
    let windows = lay_out(node, &sizes)?.windows;
    let fits =
        groups > 0 && weights[0].is_multiple_of(groups) && node.input(0)?.shape()[1] == weights[1] * groups;
    require(fits, "the groups do not fit").map(|()| Conv { windows, groups })
}

pub(super) fn conv(node: &Node) -> Result<Values> {
    let w = node.floats(1)?;
    let (mut y, filters) = (conv_of(node, w.shape())?.apply(&node.floats(0)?, &w), w.shape()[0]);
    if let Some(bias) = node.optional(2) {
        require(bias.shape() == [filters], "each filter needs a bias")?;
        y += &reshaped(&bias.floats(), &[vec![filters], vec![1; w.ndim() - 2]].concat())?;
    }
    Ok(from_floats(&y))
}

/// The mean of a window with no element is open.
pub(super) fn average_pool(node: &Node) -> Result<Values> {
    let (pool, x) = (lay_out(node, &node.required_list("kernel_shape")?)?, node.floats(0)?);
    let count_padding = node.flag("count_include_pad")?;
    let mut y = from_floats(&pool.average(&x, count_padding));
    y.zip_mut_with(&pool.average(&ArrayD::ones(x.shape()), count_padding), |y, share| {
        *y = if share.is_nan() { Number::Open } else { *y };
    });
    Ok(y)
}

/// So are its maximum and the index of that. `storage_order` turns only the spatial axes round.
pub(super) fn max_pool(node: &Node) -> Result<Vec<Values>> {
    let (pool, x) = (lay_out(node, &node.required_list("kernel_shape")?)?, node.input(0)?);
    let (found, column_major) = (pool.max_indices(&x.floats()), node.flag("storage_order")?);
    let elements: Vec<Number> = x.values().iter().copied().collect();
    let turned = |index: usize| {
        let (mut plane, mut place, mut area) = (index, 0, 1);
        for &length in x.shape()[2..].iter().rev() {
            (plane, place, area) = (plane / length, place * length + plane % length, area * length);
        }
        plane * area + place
    };
    let index = |index: usize| Number::Integer(if column_major { turned(index) } else { index } as i128);
    Ok(vec![
        found.mapv(|found| found.map_or(Number::Open, |index| elements[index])),
        found.mapv(|found| found.map_or(Number::Open, index)),
    ])
}

pub(super) fn lp_pool<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let (pool, x, p) =
        (lay_out(node, &node.required_list("kernel_shape")?)?, node.reals::<T>(0)?, node.count("p")?);
    let taps = T::given(pool.windows.iter().map(|window| window.size as f64).product());
    Ok(ArrayD::from_shape_fn(pool.average(&node.floats(0)?, true).shape(), |at| {
        let read = |tap: IxDyn| {
            let mut source = at.clone();
            for (axis, window) in pool.windows.iter().enumerate() {
                let padded = at[2 + axis] * window.stride + tap[axis] * window.dilation;
                source[2 + axis] = padded.checked_sub(window.pad_before)?;
            }
            x.get(source).copied()
        };
        let sizes = Vec::from_iter(pool.windows.iter().map(|window| window.size));
        let terms = Vec::from_iter(indices(sizes).into_iter().filter_map(read));
        // Going by way of the mean changes nothing, but leaves room in a bound for a pooling that does.
        (sum_of_powers(&terms, p) / taps * taps).power(1.0 / p as f64)
    }))
}
