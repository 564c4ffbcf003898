//! Looking up slices of a table.

use super::rules::{arity, axis_len, has_shape, require_type};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels;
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

    fn create_input(
        &self,
        device: &mut Lowering,
        name: &str,
        inputs: &[&TensorType],
        slot: usize,
    ) -> Result<Option<Tensor>> {
        let (table, count) = (inputs[0], inputs[1].len());
        (slot == 0)
            .then(|| {
                kernels::add_gather_table(device.graph, name, table.dtype, &table.shape, self.axis, count)
            })
            .transpose()
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![kernels::gather(device.graph, device.program, &inputs[0], &inputs[1], self.axis)?])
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
        dy.dtype.check_working_float("")?;
        let table = dy.with_shape(&self.shape);
        has_shape("the gradient", dy, &Gather { axis: self.axis }.infer(&[&table, indices])?[0].shape)?;
        Ok(vec![table])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![kernels::gather_gradient(
            device.graph,
            device.program,
            &inputs[0],
            &inputs[1],
            &self.shape,
            self.axis,
        )?])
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
