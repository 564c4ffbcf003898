//! Reading and changing the slices or the single elements that indices name.

use super::rules::{arity, has_shape, same_dtype};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels::{self, Binary, Indexed, Merge};
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::{Array, DType, element_count};

/// The slices of the first input at the tuples of indices along the last axis of the second. A negative index counts
/// from the end, and one out of range stops the run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GatherNd {
    /// How many leading axes the two share. A tuple indexes those that follow.
    pub batch_axes: usize,
}

impl Operator for GatherNd {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [data, indices] = arity(inputs)?;
        let indexed = Indexed::new("", &data.shape, (indices.dtype, &indices.shape), self.batch_axes)?;
        Ok(vec![data.with_shape(&indexed.shape)])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![kernels::gather_nd(device.graph, device.program, &inputs[0], &inputs[1], self.batch_axes)?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let places = Places { indices: op.inputs[1], batch_axes: self.batch_axes };
        let zeros = model.filled_like(op.inputs[0], 0.0)?;
        Ok(vec![Some(places.merge(model, zeros, op.gradient(), Merge::Add)?), None])
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::ROW_KERNEL_VALUE)
    }
}

/// The first input, with the third merged into the slices that a [`GatherNd`] would read at the second.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScatterNd {
    /// As a [`GatherNd`]'s.
    pub batch_axes: usize,
    /// What an update does.
    pub merge: Merge,
}

impl Operator for ScatterNd {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [data, indices, updates] = arity(inputs)?;
        same_dtype(&[data, updates])?;
        if self.merge != Merge::Replace {
            data.dtype.check_computable("")?;
        }
        let read = GatherNd { batch_axes: self.batch_axes }.infer(&[data, indices])?;
        has_shape("the updates", updates, &read[0].shape)?;
        Ok(vec![data.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (data, indices, updates) = (&inputs[0], &inputs[1], &inputs[2]);
        Ok(vec![kernels::scatter_nd(
            device.graph,
            device.program,
            data,
            indices,
            updates,
            self.batch_axes,
            self.merge,
        )?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let (data, updates, dy) = (op.inputs[0], op.inputs[2], op.gradient());
        let places = Places { indices: op.inputs[1], batch_axes: self.batch_axes };
        let [d_data, d_updates] = match self.merge {
            Merge::Add => [dy, places.read(model, dy)?],
            Merge::Replace => places.replacing_gradients(model, updates, dy)?,
            Merge::Mul => places.product_gradients(model, [data, updates], dy)?,
            Merge::Max | Merge::Min => places.extreme_gradients(model, [data, updates, op.outputs[0]], dy)?,
        };
        Ok(vec![Some(d_data), None, Some(d_updates)])
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::ROW_KERNEL_VALUE)
    }
}

/// Where a gather reads, or a scatter's updates land.
#[derive(Clone, Copy)]
struct Places {
    indices: TensorId,
    batch_axes: usize,
}

impl Places {
    fn read(self, model: &mut Model, data: TensorId) -> Result<TensorId> {
        model.gather_nd(data, self.indices, self.batch_axes)
    }

    fn merge(self, model: &mut Model, data: TensorId, updates: TensorId, merge: Merge) -> Result<TensorId> {
        model.scatter_nd(data, self.indices, updates, self.batch_axes, merge)
    }

    /// Of the updates that land on one place, only the last has a gradient.
    fn replacing_gradients(
        self,
        model: &mut Model,
        updates: TensorId,
        dy: TensorId,
    ) -> Result<[TensorId; 2]> {
        let (mut tuples, updates) = (model.ty(self.indices)?.shape, model.ty(updates)?);
        let indexed = self.batch_axes + tuples.pop().expect("the indices have a last axis");
        let count = tuples[self.batch_axes..].iter().product();
        let numbers = model.positions(count)?;
        let numbers = model.reshaped(numbers, &tuples[self.batch_axes..])?;
        let (numbers, slots) = (model.stretched(numbers, &tuples)?, model.ty(dy)?.shape[..indexed].to_vec());
        let blank = model.full(DType::I64, &slots, 0.0)?;
        let last = self.merge(model, blank, numbers, Merge::Replace)?;
        let last = self.read(model, last)?;
        let stays = model.binary(Binary::Equal, last, numbers)?;
        tuples.resize(updates.rank(), 1);
        let (stays, landed) = (model.reshaped(stays, &tuples)?, self.read(model, dy)?);
        let zeros = model.full(updates.dtype, &updates.shape, 0.0)?;
        Ok([self.merge(model, dy, zeros, Merge::Replace)?, model.gate(stays, true, landed)?])
    }

    /// Each factor gets the product of the others. Zeros are counted apart, so that none is divided by.
    fn product_gradients(
        self,
        model: &mut Model,
        inputs: [TensorId; 2],
        dy: TensorId,
    ) -> Result<[TensorId; 2]> {
        let dtype = model.dtype(dy)?;
        let [data, updates, dy] = [inputs[0], inputs[1], dy].map(|x| model.converted(x, DType::F32));
        let (data, updates, dy) = (data?, updates?, dy?);
        let d_data = self.merge(model, dy, updates, Merge::Mul)?;

        let (zero, one) = (model.scalar_like(dy, 0.0)?, model.scalar_like(dy, 1.0)?);
        let is_zero = model.binary(Binary::Equal, updates, zero)?;
        let (factors, weighted) = (model.select(is_zero, one, updates)?, model.mul(dy, data)?);
        let products = self.merge(model, weighted, factors, Merge::Mul)?;
        let products = self.read(model, products)?;
        let others = model.div(products, factors)?;
        let (own_zeros, shape) = (model.cast(is_zero, DType::U32)?, model.ty(dy)?.shape);
        let none = model.full(DType::U32, &shape, 0.0)?;
        let zeros = self.merge(model, none, own_zeros, Merge::Add)?;
        let zeros = self.read(model, zeros)?;
        let has_no_other_zero = model.binary(Binary::Equal, zeros, own_zeros)?;
        let d_updates = model.gate(has_no_other_zero, true, others)?;
        Ok([model.converted(d_data, dtype)?, model.converted(d_updates, dtype)?])
    }

    /// Values that tie share the gradient evenly.
    fn extreme_gradients(
        self,
        model: &mut Model,
        values: [TensorId; 3],
        dy: TensorId,
    ) -> Result<[TensorId; 2]> {
        let [data, updates, y] = values;
        let landed = self.read(model, y)?;
        let (stays, wins) =
            (model.binary(Binary::Equal, data, y)?, model.binary(Binary::Equal, updates, landed)?);
        let (own, others) = (model.cast(stays, DType::F32)?, model.cast(wins, DType::F32)?);
        let count = self.merge(model, own, others, Merge::Add)?;
        let each = super::reduce::share(model, dy, count)?;
        let landed = self.read(model, each)?;
        Ok([model.gate(stays, true, each)?, model.gate(wins, true, landed)?])
    }
}

/// Indexing. Indices may be of any integer type. A negative one counts from the end, and one out of range stops the run.
impl Model {
    /// The slices of `data` at the tuples along the last axis of `indices`. The first `batch_axes` of the two go
    /// together, and a tuple indexes the axes that follow them.
    pub fn gather_nd(&mut self, data: TensorId, indices: TensorId, batch_axes: usize) -> Result<TensorId> {
        self.apply(GatherNd { batch_axes }, &[data, indices])
    }

    /// `data`, with `updates` merged into the slices that [`Model::gather_nd`] would read.
    pub fn scatter_nd(
        &mut self,
        data: TensorId,
        indices: TensorId,
        updates: TensorId,
        batch_axes: usize,
        merge: Merge,
    ) -> Result<TensorId> {
        self.apply(ScatterNd { batch_axes, merge }, &[data, indices, updates])
    }

    /// For each index, the element of `data` that has its place on the other axes and its value on `axis`. The indices
    /// have the rank of the data, and may be shorter on any axis.
    pub fn gather_elements(&mut self, data: TensorId, indices: TensorId, axis: usize) -> Result<TensorId> {
        let shape = self.check_elements("GatherElements", data, indices, axis)?;
        let mut data = data;
        for (other, &len) in shape.iter().enumerate().filter(|&(other, _)| other != axis) {
            if len < self.shape(data)?[other] {
                data = self.slice(data, other, 0..len)?;
            }
        }
        let (last, tuples) = (shape.len() - 1, self.single_tuples(indices, axis)?);
        let rows = self.moved_axis(data, axis, last)?;
        let picked = self.gather_nd(rows, tuples, last)?;
        self.moved_axis(picked, last, axis)
    }

    /// `data`, with `updates` merged into the elements that [`Model::gather_elements`] would read.
    pub fn scatter_elements(
        &mut self,
        data: TensorId,
        indices: TensorId,
        updates: TensorId,
        axis: usize,
        merge: Merge,
    ) -> Result<TensorId> {
        let shape = self.check_elements("ScatterElements", data, indices, axis)?;
        if self.shape(updates)? != shape {
            let cause = "the updates must have the shape of the indices";
            return Err(self.refuse("ScatterElements", &[data, indices, updates], cause));
        }
        let whole = self.ty(data)?.shape;
        if let Some(other) = (0..shape.len()).find(|&other| other != axis && shape[other] < whole[other]) {
            let reached = self.slice(data, other, 0..shape[other])?;
            let reached = self.scatter_elements(reached, indices, updates, axis, merge)?;
            let beyond = self.slice(data, other, shape[other]..whole[other])?;
            return self.concat(&[reached, beyond], other);
        }
        let (last, tuples) = (shape.len() - 1, self.single_tuples(indices, axis)?);
        let (rows, updates) = (self.moved_axis(data, axis, last)?, self.moved_axis(updates, axis, last)?);
        let merged = self.scatter_nd(rows, tuples, updates, last, merge)?;
        self.moved_axis(merged, last, axis)
    }

    /// The shape of the indices, if they suit the data.
    fn check_elements(
        &self,
        method: &str,
        data: TensorId,
        indices: TensorId,
        axis: usize,
    ) -> Result<Vec<usize>> {
        let (whole, shape) = (self.shape(data)?, self.shape(indices)?);
        if axis >= whole.len() {
            return Err(self.refuse(method, &[data, indices], format!("there is no axis {axis}")));
        }
        if shape.len() != whole.len()
            || (0..shape.len()).any(|other| other != axis && shape[other] > whole[other])
        {
            let cause = format!("the indices must have the data's rank, and be longer on no axis but {axis}");
            return Err(self.refuse(method, &[data, indices], cause));
        }
        Ok(shape.to_vec())
    }

    /// Indices with `axis` last, each as a tuple of one.
    fn single_tuples(&mut self, indices: TensorId, axis: usize) -> Result<TensorId> {
        let moved = self.moved_axis(indices, axis, self.shape(indices)?.len() - 1)?;
        self.reshape(moved, &[self.shape(moved)?, &[1]].concat())
    }

    /// `x` with one axis in another place, and the others in their order.
    pub(crate) fn moved_axis(&mut self, x: TensorId, from: usize, to: usize) -> Result<TensorId> {
        let mut order = Vec::from_iter((0..self.shape(x)?.len()).filter(|&axis| axis != from));
        order.insert(to, from);
        if from == to { Ok(x) } else { self.transpose(x, &order) }
    }

    /// The i64 constant 0, 1, 2 and so on.
    pub(crate) fn positions(&mut self, len: usize) -> Result<TensorId> {
        self.spend_on_constant(element_count(DType::I64, &[len])? * DType::I64.size())?;
        self.constant(&Array::new(&[len], &Vec::from_iter(0..len as i64))?)
    }

    fn filled_like(&mut self, like: TensorId, value: f64) -> Result<TensorId> {
        let TensorType { dtype, shape } = self.ty(like)?;
        self.full(dtype, &shape, value)
    }
}
