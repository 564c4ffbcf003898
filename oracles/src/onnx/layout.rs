//! Operators that move elements and compute none.

use ndarray::{Array1, ArrayD, Axis, Dimension, IxDyn, Slice};

use super::tensor::{common_shape, distinct_axes, reshaped, stretched, to_shape};
use super::{Node, Number, Result, Tensor, Values, invalid, require};

fn shape_from(list: &[i64]) -> Result<Vec<usize>> {
    to_shape(list.iter().map(|&length| length.into()))
}

pub(super) fn concat(node: &Node) -> Result<Values> {
    let (axis, rank) = (node.axis()?, node.input(0)?.rank());
    require(node.operands().all(|part| part.rank() == rank), "the ranks differ")?;
    let parts: Vec<_> = node.operands().map(|part| part.values().view()).collect();
    ndarray::concatenate(Axis(axis), &parts).map_err(|_| invalid("the other axes differ"))
}

pub(super) fn constant_of_shape(node: &Node) -> Result<Values> {
    let value = node.constant()?;
    require(value.shape() == [1], "the value must be a list of one element")?;
    Ok(ArrayD::from_elem(shape_from(&node.required_list("input")?)?, value.values()[0]))
}

/// The input and the shape broadcast against each other.
pub(super) fn expand(node: &Node) -> Result<Values> {
    let x = node.input(0)?;
    stretched(x.values(), &common_shape(&[x.shape(), &shape_from(&node.required_list("shape")?)?])?)
}

pub(super) fn flatten(node: &Node) -> Result<Values> {
    let x = node.input(0)?;
    let cut = if node.int("axis")? == x.rank() as i64 { x.rank() } else { node.axis()? };
    let (outer, inner) = x.shape().split_at(cut);
    reshaped(x.values(), &[outer.iter().product(), inner.iter().product()])
}

pub(super) fn gather(node: &Node) -> Result<Values> {
    let indices = node.input(1)?.values().mapv(|index| index.integer() as i64);
    crate::gather::gather(node.input(0)?.values(), &indices, node.axis()?)
        .map_err(|error| invalid(error.to_string()))
}

/// The axes that a list is for: those of `axes`, or else the first `count`.
fn listed_axes(node: &Node, count: usize) -> Result<Vec<usize>> {
    let axes = node.list("axes")?.unwrap_or_else(|| (0..count as i64).collect());
    distinct_axes(&axes, node.input(0)?.rank())
}

/// Negative pads remove elements first, and the modes that copy read what is left.
pub(super) fn pad(node: &Node) -> Result<Values> {
    let (x, pads, mode) = (node.input(0)?, node.required_list("pads")?, node.text("mode")?);
    let axes = listed_axes(node, x.rank())?;
    require(pads.len() == 2 * axes.len(), "each axis needs two pads")?;
    let is_known = matches!(mode, "constant" | "edge" | "reflect") || (mode == "wrap" && node.opset >= 19);
    require(is_known, "there is no such mode")?;
    let filler = match node.schema().has_attribute("value") {
        true => Number::Float(node.float("value")?),
        false => node.optional(2).map_or(Ok(Number::Integer(0)), Tensor::scalar)?,
    };
    let mut sides = vec![[0; 2]; x.rank()];
    for (i, &axis) in axes.iter().enumerate() {
        sides[axis] = [pads[i], pads[axes.len() + i]].map(i128::from);
    }
    let lengths = x.shape().iter().map(|&length| length as i128);
    let shape =
        to_shape(lengths.clone().zip(&sides).map(|(length, [before, after])| before + length + after))?;
    // For each axis, the first element that is left and how many are.
    let left = |(length, &[before, after]): (i128, &[i128; 2])| {
        (-before.min(0), length + before.min(0) + after.min(0))
    };
    let kept: Vec<_> = lengths.zip(&sides).map(left).collect();
    let can_copy = |(&(_, count), &length): (&(i128, i128), &usize)| count > 0 || (count, length) == (0, 0);
    require(mode == "constant" || kept.iter().zip(&shape).all(can_copy), "there is nothing to copy")?;
    let source = |axis: usize, place: usize| {
        let ((first, count), at) = (kept[axis], place as i128 - sides[axis][0].max(0));
        let inside = match mode {
            "edge" => at.clamp(0, count - 1),
            "wrap" => at.rem_euclid(count),
            "reflect" => count - 1 - (at.rem_euclid((2 * count - 2).max(1)) - (count - 1)).abs(),
            _ => at,
        };
        (0..count).contains(&inside).then_some((first + inside) as usize)
    };
    Ok(ArrayD::from_shape_fn(shape, |index| {
        let from: Option<Vec<_>> = index.slice().iter().enumerate().map(|(i, &at)| source(i, at)).collect();
        from.map_or(filler, |from| x.values()[IxDyn(&from)])
    }))
}

pub(super) fn reshape(node: &Node) -> Result<Values> {
    let (x, mut lengths) = (node.input(0)?, node.required_list("shape")?);
    for (axis, length) in lengths.iter_mut().enumerate() {
        if *length == 0 && !node.flag("allowzero")? {
            *length = *x.shape().get(axis).ok_or(invalid("there is no length to copy"))? as i64;
        }
    }
    if let Some(open) = lengths.iter().position(|&length| length == -1) {
        lengths[open] = 1;
        let others: usize = shape_from(&lengths)?.iter().product();
        lengths[open] = x.values().len().checked_div(others).ok_or(invalid("-1 could be anything"))? as i64;
    }
    reshaped(x.values(), &shape_from(&lengths)?)
}

pub(super) fn shape(node: &Node) -> Result<Values> {
    let shape = node.input(0)?.shape();
    let rank = shape.len() as i64;
    let limit = |name, absent| {
        let axis = if node.sets(name) { node.int(name)? } else { absent };
        Ok((if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize)
    };
    let axes = limit("start", 0)?..limit("end", rank)?;
    Ok(Array1::from_iter(axes.map(|axis| Number::Integer(shape[axis] as i128))).into_dyn())
}

pub(super) fn size(node: &Node) -> Result<Values> {
    Ok(ArrayD::from_elem(IxDyn(&[]), Number::Integer(node.input(0)?.values().len() as i128)))
}

pub(super) fn slice(node: &Node) -> Result<Values> {
    let (starts, ends) = (node.required_list("starts")?, node.required_list("ends")?);
    let (axes, steps) = (listed_axes(node, starts.len())?, node.list("steps")?);
    let steps = steps.unwrap_or(vec![1; starts.len()]);
    require([ends.len(), axes.len(), steps.len()] == [starts.len(); 3], "the lists differ in length")?;
    require(!steps.contains(&0), "a step is 0")?;
    let mut y = node.input(0)?.values().clone();
    for (i, &axis) in axes.iter().enumerate() {
        let (length, step) = (y.shape()[axis] as i128, i128::from(steps[i]));
        let [start, end] = [starts[i], ends[i]].map(|at| i128::from(at) + if at < 0 { length } else { 0 });
        let (mut at, end) = match step > 0 {
            true => (start.clamp(0, length), end.clamp(0, length)),
            false => (start.max(0).min(length - 1), end.clamp(-1, length - 1)),
        };
        let mut picked = Vec::new();
        while (end - at).signum() == step.signum() {
            picked.push(at as usize);
            at += step;
        }
        y = y.select(Axis(axis), &picked);
    }
    Ok(y)
}

pub(super) fn split(node: &Node) -> Result<Vec<Values>> {
    let (x, axis, parts) = (node.input(0)?, node.axis()?, node.outputs);
    let length = x.shape()[axis];
    let sizes = match (node.list("split")?, node.sets("num_outputs")) {
        (Some(sizes), false) => {
            sizes.iter().map(|&size| Ok(shape_from(&[size])?[0])).collect::<Result<_>>()?
        }
        (None, true) if node.int("num_outputs")? == parts as i64 => {
            let size = length.div_ceil(parts);
            let last = length.checked_sub(size * (parts - 1)).ok_or(invalid("the parts run out"))?;
            [vec![size; parts - 1], vec![last]].concat()
        }
        (None, false) if !node.schema().has_attribute("num_outputs") => vec![length / parts; parts],
        _ => return Err(invalid("either the sizes or the number of outputs must be given")),
    };
    require(sizes.len() == parts && sizes.iter().sum::<usize>() == length, "the parts must fill the axis")?;
    let mut end = 0;
    let mut next = |size: usize| {
        end += size;
        x.values().slice_axis(Axis(axis), Slice::from(end - size..end)).to_owned()
    };
    Ok(sizes.into_iter().map(&mut next).collect())
}

/// Only absent axes mean all of length 1. An empty list removes none.
pub(super) fn squeeze(node: &Node) -> Result<Values> {
    let x = node.input(0)?;
    let axes = match node.list("axes")? {
        Some(axes) => distinct_axes(&axes, x.rank())?,
        None => (0..x.rank()).filter(|&axis| x.shape()[axis] == 1).collect(),
    };
    require(axes.iter().all(|&axis| x.shape()[axis] == 1), "only an axis of length 1 can go")?;
    let kept = (0..x.rank()).filter(|axis| !axes.contains(axis));
    reshaped(x.values(), &kept.map(|axis| x.shape()[axis]).collect::<Vec<_>>())
}

pub(super) fn transpose(node: &Node) -> Result<Values> {
    let x = node.input(0)?;
    let order = node.list("perm")?.unwrap_or_else(|| (0..x.rank() as i64).rev().collect());
    require(order.len() == x.rank() && order.iter().all(|&axis| axis >= 0), "perm must list every axis")?;
    Ok(x.values().clone().permuted_axes(distinct_axes(&order, x.rank())?))
}

/// The axes are positions in the result.
pub(super) fn unsqueeze(node: &Node) -> Result<Values> {
    let (x, axes) = (node.input(0)?, node.required_list("axes")?);
    let mut axes = distinct_axes(&axes, x.rank() + axes.len())?;
    axes.sort_unstable();
    Ok(axes.into_iter().fold(x.values().clone(), |y, axis| y.insert_axis(Axis(axis))))
}
