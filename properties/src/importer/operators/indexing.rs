//! Operators that read or write where indices say, or by position.

use tilewright::DType;
use tilewright_oracles::onnx::Number;

use super::{operator, to_list};
use crate::bound::{Accumulator, Bounded};
use crate::formats::elements;
use crate::importer::Family;
use crate::importer::bounds::Rule::{Exact, Within};
use crate::importer::bounds::{Bounds, Output};
use crate::importer::case::{Attribute, Elements};
use crate::importer::draw::Draw;
use crate::kernels::cumulate::Factors;

pub(crate) const INDEXING: Family = Family {
    name: "onnx_indexing",
    cases_per_operator: 80,
    operators: &[
        operator("DepthToSpace", |draw| blocks(draw, |side| [1, side * side, 1, 1]), Exact),
        operator("EyeLike", eye_like, Exact),
        operator("GatherElements", |draw| drop(along_axis(draw)), Exact),
        operator("GatherND", |draw| drop(tuples(draw, 1)), Exact),
        operator("OneHot", one_hot, Exact),
        operator("ReverseSequence", reverse_sequence, Exact),
        operator("Scatter", scatter_once, Exact),
        operator("ScatterElements", |draw| scatter(draw, along_axis), Within(merged)),
        operator("ScatterND", |draw| scatter(draw, |draw| tuples(draw, 0)), Within(merged)),
        operator("SpaceToDepth", |draw| blocks(draw, |side| [1, 1, side, side]), Exact),
        operator("TensorScatter", tensor_scatter, Exact),
        operator("Tile", tile, Exact),
        operator("Trilu", trilu, Exact),
    ],
};

fn indices(draw: &mut Draw, shape: Vec<usize>, len: usize) {
    let low = if draw.case.opset >= 11 { -(len as i64) } else { 0 };
    draw.next(Elements::Between { shape, low, high: len as i64 - 1 });
}

/// Data and indices along one of its axes. Gives the shape of what they name.
fn along_axis(draw: &mut Draw) -> Vec<usize> {
    let mut shape = draw.shape(1..=3);
    let axis = draw.axis(shape.len(), shape.len(), Some(0));
    shape[axis] = shape[axis].max(1);
    draw.data(&shape);
    let len = shape[axis];
    shape.iter_mut().for_each(|len| *len -= usize::from(*len > 1 && draw.chance(25)));
    shape[axis] = draw.pick(&[1, 1, 2, 3, 7, 0]);
    indices(draw, shape.clone(), len);
    shape
}

/// Likewise with tuples of at least `least` indices.
fn tuples(draw: &mut Draw, least: usize) -> Vec<usize> {
    let mut shape = draw.shape(1..=4);
    let batch = draw.below(shape.len());
    let batch = if batch > 0 && draw.set("batch_dims", Attribute::Int(batch as i64)) { batch } else { 0 };
    let depth = if draw.chance(8) { least } else { draw.count(1..=shape.len() - batch) };
    shape[batch..batch + depth].iter_mut().for_each(|len| *len = (*len).max(1));
    draw.data(&shape);
    let mut tuples = shape[..batch].to_vec();
    tuples.extend((0..draw.count(0..=2)).map(|_| draw.pick(&[1, 2, 2, 3, 3, 0])));
    let shortest = shape[batch..batch + depth].iter().copied().min().unwrap_or(1);
    indices(draw, [&*tuples, &[depth]].concat(), shortest);
    [&tuples, &shape[batch + depth..]].concat()
}

fn scatter_once(draw: &mut Draw) {
    let updates = along_axis(draw);
    draw.data(&updates);
}

fn scatter(draw: &mut Draw, places: fn(&mut Draw) -> Vec<usize>) {
    let updates = places(draw);
    draw.data(&updates);
    let has_mean = draw.case.opset >= 29 && draw.input_type(0) != DType::Bool;
    let known = if has_mean {
        7
    } else if draw.case.opset >= 18 {
        5
    } else {
        3
    };
    draw.text("reduction", &["none", "add", "mul", "max", "min", "mean", "mean"][..known]);
}

fn merged(y: &Output) -> Bounds {
    let reduction = y.node.text("reduction").unwrap_or("none");
    let bound = |(group, ideal): (&Vec<Number>, &f64)| {
        let terms = || group.iter().map(|term| term.float());
        match reduction {
            "add" => Accumulator::F32.sum(terms().map(Bounded::exact)),
            "mean" => Accumulator::F32.sum(terms().map(Bounded::exact)) / group.len() as f64,
            "mul" => terms().fold(Factors::NONE, Factors::and).bound(),
            _ => Bounded::exact(*ideal),
        }
    };
    Ok(y.node.landings()?.iter().zip(y.ideal.floats().iter()).map(bound).collect())
}

fn tensor_scatter(draw: &mut Draw) {
    let mut shape = draw.full_shape(2..=4);
    let axis = 1 + draw.below(shape.len() - 1);
    if axis + 2 != shape.len() || draw.chance(50) {
        let spelt = draw.spelt(axis, shape.len());
        draw.set("axis", Attribute::Int(spelt));
    }
    draw.data(&shape);
    let room = shape[axis];
    shape[axis] = room - draw.below(room);
    draw.data(&shape);
    let is_circular = draw.text("mode", &["linear", "circular"]) == Some("circular");
    let high = if is_circular { 3 * room } else { room - shape[axis] };
    draw.next(Elements::Between { shape: vec![shape[0]], low: 0, high: high as i64 });
}

fn reverse_sequence(draw: &mut Draw) {
    let (shape, time) = (draw.shape(2..=4), draw.below(2));
    draw.data(&shape);
    if time == 1 || draw.chance(50) {
        draw.set("time_axis", Attribute::Int(time as i64));
        draw.set("batch_axis", Attribute::Int(1 - time as i64));
    }
    draw.next(Elements::Between { shape: vec![shape[1 - time]], low: 0, high: shape[time] as i64 });
}

fn one_hot(draw: &mut Draw) {
    let (shape, depth) = (draw.shape(0..=3), draw.size().min(9) as i64);
    draw.axis(shape.len() + 1, shape.len() + 1, Some(-1));
    let indices = if draw.chance(25) {
        Elements::Data { shape }
    } else {
        Elements::Between { shape, low: -depth - 1, high: depth }
    };
    draw.next(indices);
    let depth = if draw.chance(50) { Elements::List(vec![depth]) } else { Elements::Integer(depth) };
    draw.next(depth);
    draw.data(&[2]);
}

fn trilu(draw: &mut Draw) {
    let shape = draw.shape(2..=4);
    draw.data(&shape);
    draw.flag("upper");
    let k = draw.pick(&[0, 1, -1, 2, -2, 5, -5, i64::MAX, i64::MIN]);
    draw.next(Elements::Integer(k));
}

fn eye_like(draw: &mut Draw) {
    let shape = draw.shape(2..=2);
    draw.data(&shape);
    draw.int("k", &[0, 1, -1, 3, -3, i64::MAX]);
    if draw.chance(60) {
        let dtype = elements::element(draw.output_type());
        draw.set("dtype", Attribute::Int(dtype.code()));
    }
}

fn tile(draw: &mut Draw) {
    let shape = draw.shape(0..=3);
    draw.data(&shape);
    let repeats = Vec::from_iter(shape.iter().map(|_| draw.pick(&[1, 1, 2, 2, 2, 3, 3, 0])));
    draw.list("repeats", to_list(&repeats));
}

/// An image whose axes are multiples of the `factors` that a block's side gives.
fn blocks(draw: &mut Draw, factors: fn(usize) -> [usize; 4]) {
    let side = draw.pick(&[2, 2, 3, 1]);
    let shape = factors(side).map(|factor| factor * draw.count(1..=3));
    draw.data(&shape);
    draw.set("blocksize", Attribute::Int(side as i64));
    draw.text("mode", &["DCR", "CRD", "CRD"]);
}
