//! Reductions and normalisation.

use super::writer::{Value, Writer, float, int};
use crate::kernels::Reduction;
use crate::model::ops::{BatchNorm, LayerNorm, Reduce};
use crate::numeric::DType;

pub(super) fn reduce(w: &Writer, reduce: &Reduce, x: Value, shape: &[usize]) -> Value {
    let Reduce { reduction, ref axes, keep_axes } = *reduce;
    let apply = |operator, x| w.reduce(operator, x, axes, keep_axes);
    let terms: usize = axes.iter().map(|&axis| shape[axis]).product();
    let is_float = x.dtype.is_float();
    // ONNX Runtime reduces no u32 and no bool, and ONNX sums nothing under 32 bits.
    let dtype = if is_float || matches!(x.dtype, DType::I32 | DType::U64) { x.dtype } else { DType::I64 };
    let [least, greatest] = x.dtype.integer_limits().unwrap_or_default().map(|limit| limit as f64);
    let extreme = |operator, of_nothing: f64| match terms {
        0 if dtype != x.dtype => {
            w.cast(w.with("Add", apply("ReduceSum", w.cast(x, dtype)), of_nothing), x.dtype)
        }
        _ => w.within(dtype, x, |x| apply(operator, x)),
    };
    match reduction {
        Reduction::Sum => w.within(dtype, x, |x| apply("ReduceSum", x)),
        // ONNX says neither what the mean of nothing is, nor how that of integers is rounded.
        Reduction::Mean if is_float && terms > 0 => apply("ReduceMean", x),
        Reduction::Mean if is_float => w.with("Add", apply("ReduceSum", x), f64::NAN),
        Reduction::Mean => {
            let wide = if dtype == DType::I32 { DType::I64 } else { dtype };
            w.within(wide, x, |x| w.with("Div", apply("ReduceSum", x), terms.max(1) as f64))
        }
        Reduction::Max => extreme("ReduceMax", least),
        Reduction::Min => extreme("ReduceMin", greatest),
    }
}

pub(super) fn argmax(w: &Writer, x: Value, axis: usize, keep_axis: bool) -> Value {
    let x = if matches!(x.dtype, DType::U32 | DType::Bool) { w.cast(x, DType::I64) } else { x };
    Value { dtype: DType::I64, ..w.node("ArgMax", &[x], [int("axis", axis), int("keepdims", keep_axis)]) }
}

pub(super) fn layer_norm(w: &Writer, norm: &LayerNorm, x: &[Value], shape: &[usize]) -> Value {
    if shape.contains(&0) {
        return x[0];
    }
    w.node("LayerNormalization", x, [int("axis", norm.axis), float("epsilon", norm.epsilon)])
}

pub(super) fn batch_norm(w: &Writer, norm: &BatchNorm, x: &[Value], shape: &[usize]) -> Value {
    if shape.contains(&0) {
        return x[0];
    }
    w.node("BatchNormalization", x, [float("epsilon", norm.epsilon)])
}

pub(super) fn normalise_image(w: &Writer, in_scale: f32, x: &[Value], shape: &[usize]) -> Value {
    let [image, offsets, scales] = [0, 1, 2].map(|slot| w.cast(x[slot], DType::F32));
    let scaled = w.op("Mul", &[w.op("Sub", &[w.with("Mul", image, in_scale), offsets]), scales]);
    let pads = [vec![0; 2 * shape.len() - 1], vec![1]].concat();
    w.cast(w.pad(scaled, &pads, 0.0), x[1].dtype)
}
