//! The ops that only move elements, whatever their type.

use ndarray::{ArrayD, ArrayRefD, Axis, Dimension};
use tilewright::model::OpKind;
use tilewright::model::ops::Slice;

use super::Value;
use super::value::reshaped;

/// The output of `kind`, which has this `shape`, or `None` if it is another sort of op.
pub(super) fn rearrange(kind: &OpKind, inputs: &[Value], shape: &[usize]) -> Option<Value> {
    match inputs.first()? {
        Value::Floats(_) => moved(kind, |slot| inputs[slot].floats(), inputs.len(), shape).map(Value::from),
        Value::Integers(_) => {
            moved(kind, |slot| inputs[slot].integers(), inputs.len(), shape).map(Value::from)
        }
    }
}

fn moved<'a, T: Copy + Default + 'a>(
    kind: &OpKind,
    input: impl Fn(usize) -> &'a ArrayRefD<T>,
    inputs: usize,
    shape: &[usize],
) -> Option<ArrayD<T>> {
    let x = input(0);
    Some(match kind {
        OpKind::Identity(_) | OpKind::Duplicate(_) | OpKind::Reshape(_) => reshaped(x, shape),
        OpKind::Transpose(op) => x.view().permuted_axes(&*op.order).as_standard_layout().into_owned(),
        OpKind::Expand(_) => x.broadcast(shape).expect("the input stretches").to_owned(),
        OpKind::Slice(op) => x.select(Axis(op.axis), &positions(op)),
        OpKind::SliceGrad(op) => {
            let (mut dx, axis) = (ArrayD::default(shape), Axis(op.slice.axis));
            for (position, dy) in positions(&op.slice).into_iter().zip(x.axis_iter(axis)) {
                dx.index_axis_mut(axis, position).assign(&dy);
            }
            dx
        }
        OpKind::Concat(op) => {
            let parts: Vec<_> = (0..inputs).map(|slot| input(slot).view()).collect();
            ndarray::concatenate(Axis(op.axis), &parts).expect("the parts agree on the other axes")
        }
        OpKind::FlipWeights(op) => ArrayD::from_shape_fn(shape, |at| {
            let (channels, filters) = (shape[0] / op.groups, shape[1]);
            let mut from = at.clone();
            (from[0], from[1]) = (at[0] / channels * filters + at[1], at[0] % channels);
            (2..at.ndim()).for_each(|axis| from[axis] = shape[axis] - 1 - at[axis]);
            x[from]
        }),
        _ => return None,
    })
}

fn positions(slice: &Slice) -> Vec<usize> {
    (0..slice.len as isize).map(|i| slice.start.wrapping_add_signed(i * slice.step)).collect()
}
