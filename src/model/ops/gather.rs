//! Looking up slices of a table.

use super::rules::{arity, axis_len, has_shape, require_type};
use crate::error::Result;
use crate::graph::Tensor;
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};

/// The slices of a table, the first input, at the indices in the second, whose axes take the place of one of
/// the table's. A negative index counts from the end, and one out of range stops the run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Gather {
    /// The table's axis.
    pub axis: usize,
}

impl Operator for Gather {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [table, indices] = arity(inputs)?;
        require_type(indices.dtype.is_integer(), "the indices must be integers")?;
        axis_len(table, self.axis)?;
        let (before, after) = (&table.shape[..self.axis], &table.shape[self.axis + 1..]);
        Ok(vec![table.with_shape(&[before, &indices.shape, after].concat())])
    }

    fn lower(&self, _: &mut Lowering, _: &[Tensor]) -> Result<Vec<Tensor>> {
        Err(crate::error::Error::unsupported("", "the device has no kernel for it"))
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let gradient = GatherGrad { axis: self.axis, shape: model.ty(op.inputs[0])?.shape };
        Ok(vec![Some(model.apply(gradient, &[op.gradient(), op.inputs[1]])?), None])
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::ROW_KERNEL_VALUE)
    }
}

/// The gradient of a [`Gather`]'s table, from that of its output and from the indices.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GatherGrad {
    /// The table's axis.
    pub axis: usize,
    /// The table's shape.
    pub shape: Vec<usize>,
}

impl Operator for GatherGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [dy, indices] = arity(inputs)?;
        require_type(dy.dtype.is_float(), "it takes f32 or f16")?;
        let table = dy.with_shape(&self.shape);
        has_shape("the gradient", dy, &Gather { axis: self.axis }.infer(&[&table, indices])?[0].shape)?;
        Ok(vec![table])
    }

    fn lower(&self, _: &mut Lowering, _: &[Tensor]) -> Result<Vec<Tensor>> {
        Err(crate::error::Error::unsupported("", "the device has no kernel for it"))
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::ROW_KERNEL_VALUE)
    }
}

impl Model {
    /// The slices of `table` along `axis` at integer `indices`, whose axes take that axis's place. A negative
    /// index counts from the end, and one out of range stops the run.
    pub fn gather(&mut self, table: TensorId, indices: TensorId, axis: usize) -> Result<TensorId> {
        self.apply(Gather { axis }, &[table, indices])
    }
}
