//! Losses, worked out in f32 as on the device.

use super::layers::argmax;
use super::writer::{Value, Writer};
use crate::kernels::{Loss, MASKED_LABEL};
use crate::model::LossReduction;
use crate::model::ops::L1;
use crate::numeric::{Array, DType};

pub(super) fn l1(w: &Writer, loss: &L1, x: Value, shape: &[usize]) -> Value {
    w.within(DType::F32, x, |x| {
        let terms = w.op("Abs", &[x]);
        let sum = || w.reduce("ReduceSum", terms, &Vec::from_iter(0..shape.len()), false);
        let reduced = match loss.reduction {
            LossReduction::None => terms,
            LossReduction::Sum => sum(),
            LossReduction::Mean => w.with("Div", sum(), shape.iter().product::<usize>() as f64),
        };
        w.with("Mul", reduced, loss.factor)
    })
}

/// The labels as i64, with a further axis of length 1.
fn column(w: &Writer, labels: Value, shape: &[usize]) -> Value {
    w.reshape(w.cast(labels, DType::I64), &[shape, &[1]].concat())
}

fn differs(w: &Writer, labels: Value, label: i64) -> Value {
    w.op("Not", &[w.compare("Equal", labels, w.constant(Array::scalar(label)))])
}

pub(super) fn one_hot(
    w: &Writer,
    labels: Value,
    shape: &[usize],
    classes: usize,
    ignore: Option<i64>,
) -> Value {
    let labels = column(w, labels, shape);
    let hot = w.compare("Equal", labels, w.count(classes));
    ignore.map_or(hot, |ignore| w.op("And", &[hot, differs(w, labels, ignore)]))
}

/// The losses, the deltas and the number of correct rows.
pub(super) fn row_loss(w: &Writer, loss: Loss, x: &[Value], shape: &[usize]) -> Vec<Value> {
    let (dtype, outputs, labels) = (x[0].dtype, w.cast(x[0], DType::F32), w.cast(x[1], DType::I64));
    let (hot, zero) = (one_hot(w, labels, &shape[..1], shape[1], None), w.scalar(DType::F32, 0));
    let missed = |target: f32| w.op("Sub", &[outputs, w.select(hot, w.scalar(DType::F32, target), zero)]);
    let sum = |terms| w.reduce("ReduceSum", terms, &[1], false);
    let (losses, deltas) = match loss {
        Loss::SumSquared => {
            let deltas = missed(1.0);
            (w.with("Mul", sum(w.op("Mul", &[deltas, deltas])), 0.5), deltas)
        }
        Loss::CrossEntropy { output_scale, delta_scale } => {
            let epsilon = dtype.tiny();
            let likelihood = w.op("Log", &[w.with("Add", sum(w.select(hot, outputs, zero)), epsilon)]);
            let losses = w.op("Sub", &[w.scalar(DType::F32, libm::log(output_scale.into())), likelihood]);
            (losses, w.with("Mul", missed(output_scale), delta_scale / output_scale))
        }
    };
    let masked = |labels, x| w.cast(w.select(differs(w, labels, MASKED_LABEL.into()), x, zero), dtype);
    let correct = match shape.contains(&0) {
        true => w.scalar(DType::I64, 0),
        false => {
            let hits = w.compare("Equal", argmax(w, outputs, 1, false), labels);
            w.reduce("ReduceSum", w.cast(hits, DType::I64), &[0], false)
        }
    };
    vec![masked(labels, losses), masked(column(w, labels, &shape[..1]), deltas), w.cast(correct, DType::U32)]
}
