//! Ops that rearrange elements. On the device they are views, and move no data unless they grow too tangled.

use super::rules::{arity, axis_len, require, same_dtype, stretches};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels;
use crate::model::operator::{Idle, Rearrangement};
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};

/// The input itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Identity;

impl Operator for Identity {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        Ok(vec![x.clone()])
    }

    fn lower(&self, _: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(inputs.to_vec())
    }

    fn gradient(&self, _: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        Ok(vec![Some(op.gradient())])
    }

    fn traits(&self) -> Traits {
        Traits::view()
    }

    fn idle(&self) -> Idle {
        Idle::Always
    }

    fn rearrangement(&self) -> Option<&dyn Rearrangement> {
        Some(self)
    }
}

impl Rearrangement for Identity {
    fn input_view(&self, output: &Tensor, _: &[usize]) -> Result<Tensor> {
        Ok(output.clone())
    }
}

/// The same elements, in row-major order, under another shape.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reshape {
    /// The output's shape.
    pub shape: Vec<usize>,
}

impl Operator for Reshape {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        let y = x.with_shape(&self.shape);
        y.check_size()?;
        require(y.len() == x.len(), || format!("{:?} holds another number of elements", self.shape))?;
        Ok(vec![y])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![kernels::reshaped(device.graph, device.program, &inputs[0], &self.shape)?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let x = model.ty(op.inputs[0])?;
        op.each(|_| model.reshaped(op.gradient(), &x.shape))
    }

    fn traits(&self) -> Traits {
        Traits::view()
    }

    fn idle(&self) -> Idle {
        Idle::Always
    }

    fn rearrangement(&self) -> Option<&dyn Rearrangement> {
        Some(self)
    }
}

impl Rearrangement for Reshape {
    fn input_view(&self, output: &Tensor, input_shape: &[usize]) -> Result<Tensor> {
        output.reshape(input_shape)
    }
}

/// The axes in another order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transpose {
    /// Axis `i` of the output is axis `order[i]` of the input.
    pub order: Vec<usize>,
}

impl Transpose {
    fn inverse(&self) -> Vec<usize> {
        let mut inverse = vec![0; self.order.len()];
        self.order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
        inverse
    }
}

impl Operator for Transpose {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        let whole = self.order.len() == x.rank() && (0..x.rank()).all(|axis| self.order.contains(&axis));
        require(whole, || format!("{:?} is not an order of the axes", self.order))?;
        Ok(vec![x.with_shape(&self.order.iter().map(|&axis| x.shape[axis]).collect::<Vec<_>>())])
    }

    fn lower(&self, _: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].permute(&self.order)?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        op.each(|_| model.transpose(op.gradient(), &self.inverse()))
    }

    fn traits(&self) -> Traits {
        Traits::view()
    }

    fn idle(&self) -> Idle {
        if self.order.is_sorted() { Idle::Always } else { Idle::Never }
    }

    fn rearrangement(&self) -> Option<&dyn Rearrangement> {
        Some(self)
    }
}

impl Rearrangement for Transpose {
    fn input_view(&self, output: &Tensor, _: &[usize]) -> Result<Tensor> {
        output.permute(&self.inverse())
    }
}

/// The input repeated to fill a shape, by NumPy's rule.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Expand {
    /// The output's shape.
    pub shape: Vec<usize>,
}

impl Operator for Expand {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        require(stretches(&x.shape, &self.shape), || format!("it does not stretch to {:?}", self.shape))?;
        Ok(vec![x.with_shape(&self.shape)])
    }

    fn lower(&self, _: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![inputs[0].broadcast(&self.shape)?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        op.each(|_| model.sum_like(op.gradient(), op.inputs[0]))
    }

    fn traits(&self) -> Traits {
        Traits::view()
    }

    fn idle(&self) -> Idle {
        Idle::Always
    }
}

/// Evenly spaced indices of one axis: `start`, `start + step` and so on.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Slice {
    /// The axis.
    pub axis: usize,
    /// The first index.
    pub start: usize,
    /// The number of indices.
    pub len: usize,
    /// The distance from one to the next, which is negative to go backwards.
    pub step: isize,
}

impl Slice {
    fn output(&self, x: &TensorType) -> Result<TensorType> {
        let available = axis_len(x, self.axis)? as i128;
        require(self.step != 0, || "the step is 0".into())?;
        let last = self.start as i128 + (self.len as i128 - 1).saturating_mul(self.step as i128);
        let inside = self.len == 0 || [self.start as i128, last].iter().all(|at| (0..available).contains(at));
        require(inside, || {
            format!("indices {} to {last} are not all within axis {}", self.start, self.axis)
        })?;
        let mut y = x.clone();
        y.shape[self.axis] = self.len;
        Ok(y)
    }

    fn view(&self, x: &Tensor) -> Result<Tensor> {
        let (Self { axis, start, len, step }, stride) = (*self, self.step.unsigned_abs());
        let Some(span) = len.checked_sub(1).map(|gaps| gaps * stride) else { return x.slice(axis, 0..0) };
        if step > 0 {
            x.slice_step(axis, start..start + span + 1, stride)
        } else {
            x.slice_step(axis, start - span..start + 1, stride)?.reverse(axis)
        }
    }
}

impl Operator for Slice {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        Ok(vec![self.output(x)?])
    }

    fn lower(&self, _: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![self.view(&inputs[0])?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let shape = model.ty(op.inputs[0])?.shape;
        Ok(vec![Some(model.apply(SliceGrad { slice: *self, shape }, &[op.gradient()])?)])
    }

    fn traits(&self) -> Traits {
        Traits::view()
    }

    fn idle(&self) -> Idle {
        if self.step == 1 { Idle::Always } else { Idle::Never }
    }
}

/// The gradient of a [`Slice`]: zeros, with the input where the slice lies.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SliceGrad {
    /// Where the input goes.
    pub slice: Slice,
    /// The output's shape.
    pub shape: Vec<usize>,
}

impl Operator for SliceGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [dy] = arity(inputs)?;
        let dx = dy.with_shape(&self.shape);
        require(self.slice.output(&dx)? == *dy, || "it does not fill the slice".into())?;
        Ok(vec![dx])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let dx = device.graph.add_spread("gradient", inputs[0].dtype(), &self.shape)?;
        kernels::fill(device.graph, device.program, &dx, 0.0)?;
        device.program.copy(&inputs[0], &self.slice.view(&dx)?)?;
        Ok(vec![dx])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        op.each(|_| model.apply(self.slice, &[op.gradient()]))
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }
}

/// The inputs joined along an axis.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Concat {
    /// The axis.
    pub axis: usize,
}

impl Operator for Concat {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        require(!inputs.is_empty(), || "there is nothing to join".into())?;
        same_dtype(inputs)?;
        let (mut y, mut total) = (inputs[0].clone(), 0);
        axis_len(&y, self.axis)?;
        for input in inputs {
            y.shape[self.axis] = axis_len(input, self.axis)?;
            require(y.shape == input.shape, || format!("the shapes may differ only in axis {}", self.axis))?;
            total += y.shape[self.axis];
        }
        y.shape[self.axis] = total;
        Ok(vec![y])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        /// A chain of concatenations can double a view's parts at each link, so past this many it is copied.
        const MOST_PARTS: usize = 1024;
        let joined = Tensor::concat(inputs, self.axis)?;
        if joined.parts() <= MOST_PARTS {
            return Ok(vec![joined]);
        }
        let copy = device.graph.add_spread("Concat", joined.dtype(), joined.shape())?;
        device.program.copy(&joined, &copy)?;
        Ok(vec![copy])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let mut starts = vec![0];
        for &input in &op.inputs {
            starts.push(starts[starts.len() - 1] + model.shape(input)?[self.axis]);
        }
        op.each(|slot| model.slice(op.gradient(), self.axis, starts[slot]..starts[slot + 1]))
    }

    fn traits(&self) -> Traits {
        Traits::view()
    }

    fn idle(&self) -> Idle {
        Idle::Always
    }
}

/// Layout. On the device these are views, and only a very tangled one is copied.
impl Model {
    /// `x` itself, as another tensor.
    pub fn identity(&mut self, x: TensorId) -> Result<TensorId> {
        self.apply(Identity, &[x])
    }

    /// The elements of `x`, in row-major order, under another shape.
    pub fn reshape(&mut self, x: TensorId, shape: &[usize]) -> Result<TensorId> {
        self.apply(Reshape { shape: shape.to_vec() }, &[x])
    }

    /// The tensor whose axis `i` is axis `order[i]` of `x`.
    pub fn transpose(&mut self, x: TensorId, order: &[usize]) -> Result<TensorId> {
        self.apply(Transpose { order: order.to_vec() }, &[x])
    }

    /// `x` repeated to fill `shape`, by NumPy's rule.
    pub fn expand(&mut self, x: TensorId, shape: &[usize]) -> Result<TensorId> {
        self.apply(Expand { shape: shape.to_vec() }, &[x])
    }

    /// A range of one axis.
    pub fn slice(&mut self, x: TensorId, axis: usize, range: std::ops::Range<usize>) -> Result<TensorId> {
        self.slice_step(x, axis, range.start, range.len(), 1)
    }

    /// `len` indices of one axis: `start`, `start + step` and so on. The step may be negative.
    pub fn slice_step(
        &mut self,
        x: TensorId,
        axis: usize,
        start: usize,
        len: usize,
        step: isize,
    ) -> Result<TensorId> {
        self.apply(Slice { axis, start, len, step }, &[x])
    }

    /// The tensors joined along an axis.
    pub fn concat(&mut self, tensors: &[TensorId], axis: usize) -> Result<TensorId> {
        self.apply(Concat { axis }, tensors)
    }

    /// [`Model::reshape`], without an op if `x` has the shape.
    pub(in crate::model) fn reshaped(&mut self, x: TensorId, shape: &[usize]) -> Result<TensorId> {
        if self.shape(x)? == shape { Ok(x) } else { self.reshape(x, shape) }
    }

    /// [`Model::expand`], without an op if `x` has the shape.
    pub(in crate::model) fn stretched(&mut self, x: TensorId, shape: &[usize]) -> Result<TensorId> {
        if self.shape(x)? == shape { Ok(x) } else { self.expand(x, shape) }
    }
}
