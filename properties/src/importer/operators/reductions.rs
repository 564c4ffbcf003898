//! Operators that work along axes.

use tilewright::kernels::Cumulation;
use tilewright_oracles::reduce::with;

use super::{einsum, operator};
use crate::bound::{Accumulator, Bounded};
use crate::importer::Family;
use crate::importer::bounds::Rule::{AnyZero, Exact, Within};
use crate::importer::bounds::{Bounds, Output};
use crate::importer::case::{Attribute, Elements};
use crate::importer::draw::Draw;
use crate::kernels::cumulate::{Factors, Run, Terms};

pub(crate) const REDUCTIONS: Family = Family {
    name: "onnx_reductions",
    cases_per_operator: 110,
    operators: &[
        operator("ArgMax", argmax, Exact),
        operator("ArgMin", argmax, Exact),
        operator("CumProd", running, Within(running_product)),
        operator("CumSum", running, Within(running_sum)),
        operator("Einsum", einsum::einsum, Within(einsum::bounds)),
        operator("GlobalAveragePool", global_pool, Within(mean)),
        operator("Hardmax", hardmax, Exact),
        operator("LogCumSumExp", |draw| along_axis(draw, 0), Within(running_log_sum_exp)),
        operator("ReduceL1", reduce, Within(|y| y.sums(terms(y).saturating_sub(1), 1))),
        operator("ReduceL2", reduce, Within(norm)),
        operator("ReduceLogSum", log_sum, Within(|y| of_terms(y, |terms| sum(terms, |x| x).ln()))),
        operator("ReduceLogSumExp", reduce, Within(|y| of_terms(y, log_sum_exp))),
        operator("ReduceMax", reduce, AnyZero),
        operator("ReduceMean", reduce, Within(mean)),
        operator("ReduceMin", reduce, AnyZero),
        operator("ReduceProd", reduce, Within(|y| of_terms(y, product))),
        operator("ReduceSum", reduce, Within(|y| y.sums(terms(y).saturating_sub(1), 1))),
        operator("ReduceSumSquare", reduce, Within(|y| y.sums(terms(y), 1))),
        operator("TopK", top_k, Exact),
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

fn log_sum(draw: &mut Draw) {
    reduce(draw);
    if let Some(Some(operand)) = draw.case.inputs.first_mut()
        && let Some(shape) = operand.elements.shape_mut().cloned()
    {
        operand.elements = Elements::Magnitudes { shape };
    }
}

fn along_axis(draw: &mut Draw, default: i64) {
    let shape = draw.shape(1..=4);
    draw.data(&shape);
    draw.axis(shape.len(), shape.len(), Some(default));
}

fn hardmax(draw: &mut Draw) {
    along_axis(draw, if draw.case.opset < 13 { 1 } else { -1 });
}

fn running(draw: &mut Draw) {
    let shape = draw.shape(1..=4);
    draw.data(&shape);
    let axis = draw.below(shape.len());
    let axis = draw.spelt(axis, shape.len());
    draw.next(Elements::Integer(axis));
    draw.flag("exclusive");
    draw.flag("reverse");
}

fn top_k(draw: &mut Draw) {
    let mut shape = draw.shape(1..=3);
    let axis = draw.axis(shape.len(), shape.len(), Some(-1));
    shape[axis] = shape[axis].max(1);
    draw.data(&shape);
    let k = draw.between(1..=shape[axis] as i64);
    if !draw.set("k", Attribute::Int(k)) {
        draw.list("K", vec![k]);
    }
    draw.flag("largest");
    draw.int("sorted", &[1]);
    draw.outputs(2);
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

/// A bound from the terms of each result.
fn of_terms(y: &Output, bound: fn(&[f64]) -> Bounded) -> Bounds {
    Ok(with(&y.node.floats(0)?, &y.node.reduced_axes()?, bound).into_iter().collect())
}

fn sum(terms: &[f64], function: impl Fn(Bounded) -> Bounded) -> Bounded {
    Accumulator::F32.sum(terms.iter().map(|&x| function(Bounded::exact(x))))
}

fn product(terms: &[f64]) -> Bounded {
    terms.iter().copied().fold(Factors::NONE, Factors::and).bound()
}

fn log_sum_exp(terms: &[f64]) -> Bounded {
    let top = terms.iter().copied().reduce(f64::max).filter(|top| top.is_finite()).unwrap_or(0.0);
    sum(terms, |x| (x - top).exp()).ln() + top
}

fn running_sum(y: &Output) -> Bounds {
    Ok(y.node.running(Terms::NONE, |terms, x| terms.and(x.float()))?.into_iter().map(Terms::bound).collect())
}

fn running_product(y: &Output) -> Bounds {
    Ok(y.node
        .running(Factors::NONE, |factors, x| factors.and(x.float()))?
        .into_iter()
        .map(Factors::bound)
        .collect())
}

fn running_log_sum_exp(y: &Output) -> Bounds {
    let run = Run { cumulation: Cumulation::LogSumExp, axis: y.node.axis()?, reverse: false };
    Ok(run.bounds(&y.node.floats(0)?).into_iter().collect())
}
