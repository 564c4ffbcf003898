//! Operators that move elements.

use super::{operator, to_list, unary};
use crate::importer::Family;
use crate::importer::bounds::Rule::Exact;
use crate::importer::case::{Attribute, Elements};
use crate::importer::draw::Draw;

pub(crate) const LAYOUT: Family = Family {
    name: "onnx_layout",
    cases_per_operator: 130,
    operators: &[
        operator("Concat", concat, Exact),
        operator("Dropout", dropout, Exact),
        operator("Expand", expand, Exact),
        operator("Flatten", flatten, Exact),
        operator("Gather", gather, Exact),
        operator("Identity", unary, Exact),
        operator("Pad", pad, Exact),
        operator("Reshape", reshape, Exact),
        operator("Slice", slice, Exact),
        operator("Split", split, Exact),
        operator("Squeeze", squeeze, Exact),
        operator("Transpose", transpose, Exact),
        operator("Unsqueeze", unsqueeze, Exact),
    ],
};

fn concat(draw: &mut Draw) {
    let mut shape = draw.shape(1..=4);
    let axis = draw.axis(shape.len(), shape.len(), None);
    for _ in 0..draw.count(1..=4) {
        shape[axis] = draw.pick(&[1, 2, 3, 5, 0]);
        draw.data(&shape);
    }
}

fn dropout(draw: &mut Draw) {
    unary(draw);
    draw.float("ratio", &[0.0, 0.3]);
    draw.int("seed", &[0, 7]);
    let ratio = draw.pick(&[0.0, 0.5]);
    draw.next(Elements::Real(ratio));
    draw.next(Elements::Integer(0));
    draw.outputs(2);
}

fn expand(draw: &mut Draw) {
    let whole = draw.shape(0..=4);
    let [from, to] = [(); 2].map(|()| draw.narrower(&whole));
    draw.data(&from);
    draw.list("shape", to_list(&to));
}

fn flatten(draw: &mut Draw) {
    let shape = draw.shape(0..=4);
    draw.data(&shape);
    draw.axis(shape.len(), shape.len() + 1, Some(1));
}

fn gather(draw: &mut Draw) {
    let mut shape = draw.shape(1..=3);
    let axis = draw.axis(shape.len(), shape.len(), Some(0));
    shape[axis] = shape[axis].max(1);
    draw.data(&shape);
    let length = shape[axis] as i64;
    let low = if draw.case.opset >= 11 { -length } else { 0 };
    let shape = draw.shape(0..=2).iter().map(|&length| length.min(5)).collect();
    draw.next(Elements::Between { shape, low, high: length - 1 });
}

/// The axes that a list is for. Unless it names them, they are the first `otherwise`.
fn listed_axes(draw: &mut Draw, rank: usize, otherwise: usize) -> Vec<usize> {
    if !draw.has("axes") || !draw.chance(65) {
        return (0..otherwise).collect();
    }
    let count = draw.count(1..=rank);
    let axes = draw.some_axes(count, rank);
    draw.axes(&axes, rank);
    axes
}

/// Pads may be negative, and longer than the axis.
fn pad(draw: &mut Draw) {
    let modes = &["constant", "reflect", "edge", "wrap"][..if draw.case.opset >= 19 { 4 } else { 3 }];
    let copies = draw.text("mode", modes).is_some_and(|mode| mode != "constant");
    let shape = if copies { draw.full_shape(1..=3) } else { draw.shape(1..=3) };
    draw.data(&shape);
    draw.float("value", &[1.5, -0.0, 0.1]);
    if draw.chance(60) {
        draw.put(2, Elements::Data { shape: Vec::new() });
    }
    let sides = listed_axes(draw, shape.len(), shape.len()).into_iter().map(|axis| {
        let length = shape[axis] as i64;
        let [before, after] = [(); 2].map(|()| draw.pick(&[0, 0, 1, 1, 2, 3, 7, -1, -1, -2, -4]));
        if copies {
            let before = before.max(1 - length);
            return (before, after.max(1 - length - before.min(0)));
        }
        (before, after.max(-length - before))
    });
    let (before, after): (Vec<_>, Vec<_>) = sides.unzip();
    draw.list("pads", [before, after].concat());
}

fn reshape(draw: &mut Draw) {
    let from = draw.shape(0..=4);
    draw.data(&from);
    let literal_zeros = draw.flag("allowzero");
    let mut to = vec![1; draw.count(usize::from(from.iter().any(|&length| length != 1))..=4)];
    for (axis, &length) in from.iter().enumerate().filter(|&(_, &length)| length != 1) {
        let place = if axis < to.len() && !draw.chance(50) { axis } else { draw.below(to.len()) };
        to[place] *= length;
    }
    // Without `allowzero` a 0 copies, so only -1 or a 0 in the same place can give an empty axis.
    if !literal_zeros && to.iter().enumerate().any(|(axis, &it)| it == 0 && from.get(axis) != Some(&0)) {
        return draw.list("shape", vec![-1]);
    }
    let mut copies = |axis: usize| !literal_zeros && from.get(axis) == Some(&to[axis]) && draw.chance(50);
    let mut list: Vec<i64> =
        (0..to.len()).map(|axis| if copies(axis) { 0 } else { to[axis] as i64 }).collect();
    if !to.is_empty() && !to.contains(&0) && draw.chance(50) {
        list[draw.below(to.len())] = -1;
    }
    draw.list("shape", list);
}

/// Most slices select something, in either direction. Their ends may lie far outside.
fn slice(draw: &mut Draw) {
    let shape = draw.shape(1..=3);
    draw.data(&shape);
    let is_narrow = draw.schema.slot("starts").is_some_and(|slot| draw.input_type(slot).size() < 8);
    let (least, greatest) = if is_narrow { (i32::MIN.into(), i32::MAX.into()) } else { (i64::MIN, i64::MAX) };
    let (stepped, leading) = (draw.has("steps") && draw.chance(70), draw.count(1..=shape.len()));
    let (mut starts, mut ends, mut steps) = (Vec::new(), Vec::new(), Vec::new());
    for axis in listed_axes(draw, shape.len(), leading) {
        let length = shape[axis] as i64;
        let step = if stepped { draw.pick(&[1, 2, 3, -1, -1, -2, -3, greatest, least + 1]) } else { 1 };
        let (low, high) = (draw.between(0..=length / 2), draw.between(length / 2..=length));
        let mut pair = [
            draw.pick(&[low, low, low - length, low - length, -length - 1, least]),
            draw.pick(&[high, high, high - length - 1, length + 2, greatest]),
        ];
        if (step < 0) != draw.chance(12) {
            pair.reverse();
        }
        starts.push(pair[0]);
        ends.push(pair[1]);
        steps.push(step);
    }
    draw.list("starts", starts);
    draw.list("ends", ends);
    if stepped {
        draw.list("steps", steps);
    }
}

fn split(draw: &mut Draw) {
    let mut shape = draw.shape(1..=3);
    let (axis, parts) = (draw.axis(shape.len(), shape.len(), Some(0)), draw.count(1..=4));
    if draw.chance(50) {
        let sizes: Vec<usize> = (0..parts).map(|_| draw.pick(&[1, 2, 3, 5, 0])).collect();
        shape[axis] = sizes.iter().sum();
        draw.list("split", to_list(&sizes));
    } else {
        let (size, uneven) = (draw.count(1..=4), draw.set("num_outputs", Attribute::Int(parts as i64)));
        shape[axis] = size * parts - if uneven { draw.below(size.min(parts)) } else { 0 };
    }
    draw.put(0, Elements::Data { shape });
    draw.outputs(parts);
}

/// The list of axes may be absent, which differs from its being empty.
fn squeeze(draw: &mut Draw) {
    let mut shape = draw.shape(0..=5);
    let count = draw.count(0..=shape.len());
    let mut axes = draw.some_axes(count, shape.len());
    axes.iter().for_each(|&axis| shape[axis] = 1);
    draw.data(&shape);
    if draw.chance(75) {
        axes.truncate(count - usize::from(count > 0 && draw.chance(40)));
        draw.axes(&axes, shape.len());
    }
}

fn transpose(draw: &mut Draw) {
    let shape = draw.shape(0..=5);
    draw.data(&shape);
    if !shape.is_empty() && draw.chance(75) {
        let order = draw.some_axes(shape.len(), shape.len());
        draw.list("perm", to_list(&order));
    }
}

fn unsqueeze(draw: &mut Draw) {
    let (shape, count) = (draw.shape(0..=3), draw.count(1..=3));
    draw.data(&shape);
    let axes = draw.some_axes(count, shape.len() + count);
    draw.axes(&axes, shape.len() + count);
}
