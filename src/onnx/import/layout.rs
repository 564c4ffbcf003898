//! Operators that rearrange elements.

use super::node::{Made, Node};
use crate::error::Result;
use crate::kernels::broadcast_shapes;
use crate::model::Padding;

fn required_list(node: &mut Node, name: &str, slot: usize) -> Result<Vec<i64>> {
    let list = node.list(name, slot)?;
    node.required(name, list)
}

pub(super) fn reshape(node: &mut Node) -> Made {
    let ((x, old), wanted) = (node.shaped(0)?, required_list(node, "the shape", 1)?);
    let refuse = || node.misshapen(format!("{old:?} cannot be reshaped to {wanted:?}"));
    let copies_zeros = !node.flag("allowzero", false)?;
    let length = |(axis, &len): (usize, &i64)| match len {
        -1 => Some(1),
        0 if copies_zeros => old.get(axis).copied(),
        _ => usize::try_from(len).ok(),
    };
    let mut shape = wanted.iter().enumerate().map(length).collect::<Option<Vec<_>>>().ok_or_else(refuse)?;
    match (0..wanted.len()).filter(|&axis| wanted[axis] == -1).collect::<Vec<_>>()[..] {
        [] => {}
        [open] => {
            let others = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len));
            shape[open] = others
                .and_then(|others| old.iter().product::<usize>().checked_div(others))
                .ok_or_else(refuse)?;
        }
        _ => return Err(refuse()),
    }
    Ok(vec![node.model.reshape(x, &shape)?])
}

pub(super) fn flatten(node: &mut Node) -> Made {
    let ((x, shape), axis) = (node.shaped(0)?, node.int("axis")?.unwrap_or(1));
    let (rows, columns) = shape.split_at(node.axis(axis, shape.len() + usize::from(axis >= 0))?);
    Ok(vec![node.model.reshape(x, &[rows.iter().product(), columns.iter().product()])?])
}

pub(super) fn transpose(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let order = node
        .ints("perm")?
        .map_or(Ok((0..shape.len()).rev().collect()), |order| node.axes(&order, shape.len()))?;
    Ok(vec![node.model.transpose(x, &order)?])
}

pub(super) fn concat(node: &mut Node) -> Made {
    let axis = node.axis(node.required("axis", node.int("axis")?)?, node.shaped(0)?.1.len())?;
    Ok(vec![node.model.concat(&node.all_inputs()?, axis)?])
}

pub(super) fn split(node: &mut Node) -> Made {
    let ((x, shape), count) = (node.shaped(0)?, node.proto.output.len());
    let axis = node.own_axis(0, shape.len())?;
    let (len, stated) = (shape[axis], node.int("num_outputs")?);
    let lengths = match node.list("split", 1)? {
        Some(lengths) if stated.is_none() => node.sizes("the split", &lengths)?,
        // With `num_outputs`, the last part may be shorter.
        None if count > 0 && stated.map_or(len % count == 0, |stated| stated == count as i64) => {
            let each = len.div_ceil(count);
            (0..count).map(|part| each.min(len.saturating_sub(part * each))).collect()
        }
        _ => {
            return Err(node
                .misshapen(format!("it does not say how to split {len} elements into its {count} outputs")));
        }
    };
    if lengths.len() != count || lengths.iter().sum::<usize>() != len {
        return Err(node.misshapen(format!("{lengths:?} does not split {len} elements into {count} outputs")));
    }
    let ends = lengths.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)..*end));
    ends.map(|range| node.model.slice(x, axis, range)).collect()
}

pub(super) fn slice(node: &mut Node) -> Made {
    let (mut x, shape) = node.shaped(0)?;
    let (starts, ends) = (required_list(node, "starts", 1)?, required_list(node, "ends", 2)?);
    let axes = node.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = node.integers(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    if [&ends, &axes, &steps].iter().any(|list| list.len() != starts.len()) || steps.contains(&0) {
        return Err(node.misshapen("its starts, ends, axes and steps must be equally many, and no step 0"));
    }
    for (index, axis) in node.axes(&axes, shape.len())?.into_iter().enumerate() {
        let len = shape[axis] as i64;
        let [start, end] = [starts[index], ends[index]].map(|at| if at < 0 { at + len } else { at });
        // A step longer than the axis takes one element, like any other such step.
        let step = steps[index].clamp(-len - 1, len + 1);
        let (start, distance) = if step > 0 || len == 0 {
            (start.clamp(0, len), end.clamp(0, len) - start.clamp(0, len))
        } else {
            (start.clamp(0, len - 1), start.clamp(0, len - 1) - end.clamp(-1, len - 1))
        };
        x = match (distance.max(0) as usize).div_ceil(step.unsigned_abs() as usize) {
            0 => node.model.slice(x, axis, 0..0)?,
            count => node.model.slice_step(x, axis, start as usize, count, step as isize)?,
        };
    }
    Ok(vec![x])
}

pub(super) fn squeeze(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let dropped = match node.list("axes", 1)? {
        Some(axes) => node.axes(&axes, shape.len())?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    if let Some(axis) = dropped.iter().find(|&&axis| shape[axis] != 1) {
        return Err(node.misshapen(format!("axis {axis} of {shape:?} is not of length 1")));
    }
    let kept: Vec<_> =
        (0..shape.len()).filter(|axis| !dropped.contains(axis)).map(|axis| shape[axis]).collect();
    Ok(vec![node.model.reshape(x, &kept)?])
}

pub(super) fn unsqueeze(node: &mut Node) -> Made {
    let ((x, mut shape), axes) = (node.shaped(0)?, required_list(node, "axes", 1)?);
    let mut axes = node.axes(&axes, shape.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    Ok(vec![node.model.reshape(x, &shape)?])
}

pub(super) fn expand(node: &mut Node) -> Made {
    let ((x, shape), wanted) = (node.shaped(0)?, required_list(node, "the shape", 1)?);
    let shape = broadcast_shapes(&node.proto.describe(), &[&shape, &node.sizes("the shape", &wanted)?])?;
    Ok(vec![node.model.expand(x, &shape)?])
}

pub(super) fn pad(node: &mut Node) -> Made {
    let ((mut x, shape), amounts) = (node.shaped(0)?, required_list(node, "pads", 1)?);
    let axes =
        node.integers(3)?.map_or(Ok((0..shape.len()).collect()), |axes| node.axes(&axes, shape.len()))?;
    if amounts.len() != 2 * axes.len() {
        return Err(
            node.misshapen(format!("the pads {amounts:?} are not two for each of {} axes", axes.len()))
        );
    }
    let mode = node.choice("mode")?;
    let padding = match (mode, node.optional(2)) {
        ("edge", _) => Padding::Edge,
        ("reflect", _) => Padding::Reflect,
        ("wrap", _) => Padding::Wrap,
        (_, Some(value)) => Padding::Value(value),
        (_, None) => Padding::Value(node.scalar_like(x, node.float("value")?.unwrap_or(0.0))?),
    };
    let mut pads = vec![(0, 0); shape.len()];
    for (index, &axis) in axes.iter().enumerate() {
        // A negative amount crops, before anything is added. What it takes beyond the axis comes off the other side.
        let (len, ends) = (shape[axis], [amounts[index], amounts[index + axes.len()]]);
        let [before, after] = ends.map(|amount| amount.min(0).unsigned_abs() as usize);
        let (kept, total) = (
            len.saturating_sub(before).saturating_sub(after),
            len as i128 + ends.map(i128::from).iter().sum::<i128>(),
        );
        if total < 0 {
            return Err(node.misshapen(format!("the pads {amounts:?} crop more than all of {shape:?}")));
        }
        if kept == 0 && total > 0 && !matches!(padding, Padding::Value(_)) {
            let cause = format!(
                "the pads {amounts:?} leave nothing of axis {axis} of {shape:?} for mode {mode} to repeat"
            );
            return Err(node.misshapen(cause));
        }
        if kept < len {
            x = node.model.slice(x, axis, before.min(len)..before.min(len) + kept)?;
        }
        let added = if kept == 0 {
            [i64::try_from(total).unwrap_or(i64::MAX), 0]
        } else {
            ends.map(|amount| amount.max(0))
        };
        let added = node.sizes("the pads", &added)?;
        pads[axis] = (added[0], added[1]);
    }
    Ok(vec![node.model.pad(x, &pads, padding)?])
}

pub(super) fn gather(node: &mut Node) -> Made {
    let (table, shape) = node.shaped(0)?;
    Ok(vec![node.model.gather(table, node.input(1)?, node.own_axis(0, shape.len())?)?])
}
