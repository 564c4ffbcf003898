//! Running results, sorting, and indexing by tuples.

use super::Shapes;
use super::writer::{Value, Writer, int, text};
use crate::kernels::{Cumulation, Merge};
use crate::model::ops::{ArgSort, Cumulate, ScatterNd};
use crate::numeric::DType;

pub(super) fn cumulate(w: &Writer, op: &Cumulate, x: Value, shape: &[usize]) -> Value {
    let Cumulate { cumulation, axis, reverse } = *op;
    // Runtimes would round a narrow float after each term, and ONNX runs over no integer under 32 bits.
    let wide = if x.dtype.is_float() { DType::F32 } else { DType::I64 };
    let run =
        |operator, x| w.node(operator, &[x, w.scalar(DType::I64, axis as f64)], [int("reverse", reverse)]);
    let len = shape[axis];
    let turned = |x| if reverse { w.slice(x, axis, len.saturating_sub(1), len, -1) } else { x };
    w.within(wide, x, |x| match cumulation {
        Cumulation::Sum => run("CumSum", x),
        Cumulation::Product => run("CumProd", x),
        Cumulation::LogSumExp => turned(w.node("LogCumSumExp", &[turned(x)], [int("axis", axis)])),
    })
}

pub(super) fn arg_sort(w: &Writer, op: &ArgSort, x: Value, output: &[usize]) -> Value {
    if output.contains(&0) {
        return w.full(DType::I64, output, 0.0);
    }
    let x = match x.dtype {
        DType::U64 => x,
        dtype => w.cast(x, if dtype.is_float() { DType::F32 } else { DType::I64 }),
    };
    let attributes = [int("axis", op.axis), int("largest", op.largest)];
    w.step(Ok("TopK"), [Some(x), Some(w.sizes(&[op.k]))], attributes, [x.dtype, DType::I64])[1]
}

/// Tuples that also index the batch axes, and a further first axis of length 1, so that none is empty.
fn full_tuples(w: &Writer, indices: Value, shape: &[usize], batch_axes: usize) -> Value {
    let last = shape.len() - 1;
    let one_each = [&shape[..last], &[1]].concat();
    let along = |axis: usize| {
        let upright = [vec![shape[axis]], vec![1; last - axis]].concat();
        w.op("Expand", &[w.reshape(w.count(shape[axis]), &upright), w.sizes(&one_each)])
    };
    let mut parts = vec![w.full(DType::I64, &one_each, 0.0)];
    parts.extend((0..batch_axes).map(along));
    parts.push(w.cast(indices, DType::I64));
    w.node("Concat", &parts, [int("axis", last)])
}

fn with_first_axis(w: &Writer, data: Value, shape: &[usize]) -> Value {
    w.reshape(data, &[&[1], shape].concat())
}

pub(super) fn gather_nd(w: &Writer, batch_axes: usize, x: &[Value], shapes: &Shapes) -> Value {
    if shapes.output.contains(&0) {
        return w.full(x[0].dtype, shapes.output, 0.0);
    }
    if shapes.inputs[1].last() == Some(&0) {
        let tuples = full_tuples(w, x[1], shapes.inputs[1], batch_axes);
        return w.op("GatherND", &[with_first_axis(w, x[0], shapes.inputs[0]), tuples]);
    }
    w.node("GatherND", &[x[0], w.cast(x[1], DType::I64)], [int("batch_dims", batch_axes)])
}

pub(super) fn scatter_nd(w: &Writer, op: &ScatterNd, x: &[Value], shapes: &Shapes) -> Value {
    if shapes.inputs[2].contains(&0) {
        return x[0];
    }
    let reduction = match op.merge {
        Merge::Replace => "none",
        Merge::Add => "add",
        Merge::Mul => "mul",
        Merge::Max => "max",
        Merge::Min => "min",
    };
    let dtype = match x[0].dtype {
        dtype if op.merge == Merge::Replace => dtype,
        // ONNX gives bools no order.
        DType::Bool => DType::I32,
        dtype if dtype.is_float() => DType::F32,
        dtype => dtype,
    };
    let scatter = |data, tuples| {
        let merged =
            |data| w.node("ScatterND", &[data, tuples, w.cast(x[2], dtype)], [text("reduction", reduction)]);
        w.within(dtype, data, merged)
    };
    if op.batch_axes == 0 && shapes.inputs[1].last() != Some(&0) {
        return scatter(x[0], w.cast(x[1], DType::I64));
    }
    let tuples = full_tuples(w, x[1], shapes.inputs[1], op.batch_axes);
    w.reshape(scatter(with_first_axis(w, x[0], shapes.output), tuples), shapes.output)
}
