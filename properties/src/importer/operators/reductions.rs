//! The Reduce operators, ArgMax and global pooling.

use super::operator;
use crate::bound::Accumulator;
use crate::importer::Family;
use crate::importer::bounds::Rule::{AnyZero, Exact, Within};
use crate::importer::bounds::{Bounds, Output};
use crate::importer::draw::Draw;

pub(crate) const REDUCTIONS: Family = Family {
    name: "onnx_reductions",
    cases_per_operator: 110,
    operators: &[
        operator("ArgMax", argmax, Exact),
        operator("GlobalAveragePool", global_pool, Within(mean)),
        operator("ReduceL2", reduce, Within(norm)),
        operator("ReduceMax", reduce, AnyZero),
        operator("ReduceMean", reduce, Within(mean)),
        operator("ReduceMin", reduce, AnyZero),
        operator("ReduceSum", reduce, Within(|y| y.sums(terms(y).saturating_sub(1), 1))),
    ],
};

/// The axes may be absent or empty, with or without `noop_with_empty_axes`.
fn reduce(draw: &mut Draw) {
    let shape = draw.shape(0..=4);
    draw.data(&shape);
    draw.flag("keepdims");
    draw.flag("noop_with_empty_axes");
    let count = draw.count(0..=shape.len());
    if draw.chance(75) {
        let axes = draw.some_axes(count, shape.len());
        draw.axes(&axes, shape.len());
    }
}

fn argmax(draw: &mut Draw) {
    let mut shape = draw.shape(1..=4);
    let axis = draw.axis(shape.len(), shape.len(), Some(0));
    shape[axis] = shape[axis].max(1);
    draw.data(&shape);
    draw.flag("keepdims");
    draw.flag("select_last_index");
}

fn global_pool(draw: &mut Draw) {
    let shape = draw.full_shape(3..=5);
    draw.data(&shape);
}

/// How many elements are behind each result.
fn terms(y: &Output) -> usize {
    y.node.optional(0).map_or(0, |x| x.values().len()) / y.ideal.values().len().max(1)
}

fn mean(y: &Output) -> Bounds {
    y.sums(terms(y).saturating_sub(1), terms(y).max(1))
}

/// The root of a dot product of the terms with themselves, which is the square of the ideal.
fn norm(y: &Output) -> Bounds {
    let finite = y.node.map_floats(&|x| if x.is_finite() { x } else { 0.0 }).evaluate()?[0].floats();
    let bound = |(&ideal, &finite): (&f64, &f64)| {
        let squares =
            Accumulator::F32.dot_of_totals(terms(y), ideal, finite * finite, finite * finite, i32::MIN);
        squares.monotone(|x| if x < 0.0 { 0.0 } else { x.sqrt() }, 1.0)
    };
    Ok(y.ideal.floats().iter().zip(&finite).map(bound).collect())
}
