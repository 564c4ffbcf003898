//! Large weights, which are never turned into f64 whole.
//!
//! They are most of a real model, and each is read once, by a product or a lookup. So a product is worked out for a few
//! columns of its weights at a time, which stay in the cache, and a lookup converts only the rows that it takes.

use std::collections::HashMap;
use std::ops::Range;

use ndarray::{ArrayD, ArrayViewD, Axis, IxDyn, ShapeBuilder, Slice, concatenate};
use tilewright::model::{Model, Op, OpKind, Origin, TensorId};
use tilewright::{Array, DType, Element, bf16, f16};

use super::{Expected, Step, Unevaluated, Value};

/// Smaller tensors are converted whole, and so are this many elements of a larger one at a time.
const BLOCK_ELEMENTS: usize = 1 << 16;
/// A narrower block would spend its time on the product's other operand.
const LEAST_BLOCK_WIDTH: usize = 128;

/// A rearrangement of the values that the host gave.
#[derive(Clone)]
struct View {
    array: Array,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl View {
    fn whole(array: &Array, shape: &[usize]) -> Self {
        let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect();
        Self { array: array.clone(), shape: shape.to_vec(), strides }
    }

    /// The op's output, if strides can express it.
    fn through(&self, op: &OpKind, shape: &[usize]) -> Option<Self> {
        let long = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&len| len != 1));
        let strides = match op {
            OpKind::Transpose(transpose) => transpose.order.iter().map(|&axis| self.strides[axis]).collect(),
            OpKind::Reshape(_) if self.strides == Self::whole(&self.array, &self.shape).strides => {
                return Some(Self::whole(&self.array, shape));
            }
            OpKind::Reshape(_) if long(shape) == long(&self.shape) => {
                let mut own = self.shape.iter().zip(&self.strides).filter(|(len, _)| **len != 1);
                shape
                    .iter()
                    .map(|&len| if len == 1 { Some(0) } else { Some(*own.next()?.1) })
                    .collect::<Option<_>>()?
            }
            _ => return None,
        };
        Some(Self { array: self.array.clone(), shape: shape.to_vec(), strides })
    }

    fn part(&self, axis: usize, range: Range<usize>) -> ArrayD<f64> {
        match self.array.dtype() {
            DType::F16 => self.part_of::<f16>(axis, range),
            DType::BF16 => self.part_of::<bf16>(axis, range),
            _ => self.part_of::<f32>(axis, range),
        }
    }

    fn part_of<T: Element>(&self, axis: usize, range: Range<usize>) -> ArrayD<f64> {
        let elements = self.array.as_slice::<T>().expect("it is a working float");
        let view = ArrayViewD::from_shape(IxDyn(&self.shape).strides(IxDyn(&self.strides)), elements);
        let view = view.expect("a rearrangement stays within its source");
        let part = view.slice_axis(Axis(axis), Slice::from(range));
        // Copying a row at a time is fast whichever axis is the contiguous one.
        let mut order = Vec::from_iter(0..part.ndim());
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis]));
        let (in_memory_order, mut values) =
            (part.view().permuted_axes(order.clone()), Vec::with_capacity(part.len()));
        in_memory_order.rows().into_iter().for_each(|row| match row.as_slice() {
            Some(row) => values.extend(row.iter().map(|x| x.to_f64())),
            None => values.extend(row.iter().map(|x| x.to_f64())),
        });
        let back =
            Vec::from_iter((0..order.len()).filter_map(|axis| order.iter().position(|&at| at == axis)));
        ArrayD::from_shape_vec(in_memory_order.shape(), values)
            .expect("each element is copied")
            .permuted_axes(back)
    }

    fn blocks(&self, axis: usize) -> impl Iterator<Item = ArrayD<f64>> {
        let len = self.shape[axis];
        let width = (BLOCK_ELEMENTS * len / self.array.len()).max(LEAST_BLOCK_WIDTH);
        (0..len).step_by(width).map(move |start| self.part(axis, start..len.min(start + width)))
    }
}

/// A model's large floating weights and constants, and the transposes and reshapes of them that are not anchored.
pub(crate) struct Stored<'a> {
    model: &'a Model,
    views: HashMap<TensorId, View>,
}

impl<'a> Stored<'a> {
    pub(crate) fn of(model: &'a Model) -> Self {
        let mut views = HashMap::new();
        for tensor in model.tensors() {
            if let Origin::Weight(values) | Origin::Constant(values) = tensor.origin()
                && values.dtype().is_working_float()
                && values.len() > BLOCK_ELEMENTS
            {
                views.insert(tensor.id(), View::whole(values, values.shape()));
            }
        }
        for op in model.ops() {
            if let (&[input], &[output]) = (op.inputs(), op.outputs())
                && let Some(view) = views.get(&input)
                && model.anchors().iter().all(|&(anchor, _)| anchor != output)
                && let Some(view) = view.through(op.kind(), model.tensors()[output.index()].shape())
            {
                views.insert(output, view);
            }
        }
        Self { model, views }
    }

    pub(crate) fn has(&self, tensor: TensorId) -> bool {
        self.views.contains_key(&tensor)
    }

    pub(crate) fn makes(&self, op: &Op) -> bool {
        op.outputs().first().is_some_and(|&output| self.has(output))
    }

    /// For an op that cannot be taken in parts.
    pub(crate) fn whole(&self, tensor: TensorId) -> Option<Value> {
        self.views.get(&tensor).map(|view| view.part(0, 0..view.shape[0]).into())
    }

    /// What `work` gives for an op, if that reads one of these tensors and can be taken in parts. `value_of` is asked for
    /// the op's other input.
    pub(crate) fn in_parts(
        &self,
        op: &'a Op,
        value_of: impl Fn(TensorId) -> Option<Value>,
        work: impl Fn(&Step) -> Result<Vec<Expected>, Unevaluated>,
    ) -> Option<Expected> {
        let slot =
            op.inputs().iter().rposition(|&input| self.has(input)).filter(|_| op.inputs().len() == 2)?;
        let view = &self.views[&op.inputs()[slot]];
        let on = |part: ArrayD<f64>, other: Value| {
            let mut inputs = vec![other];
            inputs.insert(slot, part.into());
            work(&Step { model: self.model, op, inputs, on_replicas: None }).ok()?.pop()
        };
        match op.kind() {
            OpKind::MatMul(_) => {
                let (axis, other) = (view.shape.len() - 2 + slot, value_of(op.inputs()[1 - slot])?);
                let parts =
                    view.blocks(axis).map(|block| on(block, other.clone())).collect::<Option<Vec<_>>>()?;
                let values = Vec::from_iter(parts.iter().map(|(values, _)| values.floats().view()));
                let bounds =
                    parts.iter().map(|(_, bounds)| Some(bounds.as_ref()?.view())).collect::<Option<Vec<_>>>();
                let bounds = bounds.and_then(|bounds| concatenate(Axis(axis), &bounds).ok());
                Some((concatenate(Axis(axis), &values).ok()?.into(), bounds))
            }
            OpKind::Gather(gather) => {
                let (indices, len) = (value_of(op.inputs()[1])?, view.shape[gather.axis] as i128);
                let row =
                    |&index: &i128| (-len..len).contains(&index).then(|| index.rem_euclid(len) as usize);
                let rows = indices.integers().iter().map(row).collect::<Option<Vec<_>>>()?;
                let rows = Vec::from_iter(rows.into_iter().map(|row| view.part(gather.axis, row..row + 1)));
                let table =
                    concatenate(Axis(gather.axis), &Vec::from_iter(rows.iter().map(|row| row.view())))
                        .ok()?;
                on(
                    table,
                    ArrayD::from_shape_vec(indices.shape(), (0..rows.len() as i128).collect()).ok()?.into(),
                )
            }
            _ => None,
        }
    }
}
