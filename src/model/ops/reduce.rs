//! Reductions.

use super::rules::{arity, axis_len, require, require_type};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels::{self, Binary, Reduction};
use crate::model::operator::Idle;
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::DType;
use crate::threshold::threshold;

/// A reduction over a set of axes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reduce {
    /// What is taken of the elements.
    pub reduction: Reduction,
    /// The axes, ascending. If there are none, nothing is reduced.
    pub axes: Vec<usize>,
    /// Whether the axes stay, with length 1.
    pub keep_axes: bool,
}

fn reduced_shape(shape: &[usize], axes: &[usize], keep_axes: bool) -> Vec<usize> {
    let lengths = shape.iter().enumerate();
    lengths
        .filter_map(|(axis, &len)| if axes.contains(&axis) { keep_axes.then_some(1) } else { Some(len) })
        .collect()
}

impl Operator for Reduce {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        self.axes.iter().try_for_each(|&axis| axis_len(x, axis).map(drop))?;
        require(self.axes.is_sorted_by(|a, b| a < b), || format!("{:?} holds an axis twice", self.axes))?;
        x.dtype.check_computable("")?;
        let adds = matches!(self.reduction, Reduction::Sum | Reduction::Mean);
        require_type(!adds || x.dtype != DType::Bool, "it takes numbers")?;
        Ok(vec![x.with_shape(&reduced_shape(&x.shape, &self.axes, self.keep_axes))])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let y = kernels::reduce(device.graph, device.program, self.reduction, &inputs[0], &self.axes)?;
        Ok(vec![y.reshape(&reduced_shape(inputs[0].shape(), &self.axes, self.keep_axes))?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let x = model.ty(op.inputs[0])?;
        let kept = reduced_shape(&x.shape, &self.axes, true);
        let dy = model.reshaped(op.gradient(), &kept)?;
        let dx = match self.reduction {
            Reduction::Sum => dy,
            Reduction::Mean => {
                let count = self.axes.iter().map(|&axis| x.shape[axis]).product::<usize>();
                threshold!(
                    "model_gradient",
                    count > 2048 && x.dtype != DType::F32,
                    count > 65504 && x.dtype != DType::F32
                );
                let count = model.scalar(DType::F32, count as f64)?;
                share(model, dy, count)?
            }
            // Elements that tie share the gradient evenly.
            Reduction::Max | Reduction::Min => {
                let y = model.reshaped(op.outputs[0], &kept)?;
                threshold!("model_gradient", x.len() > u16::MAX.into() && x.dtype != DType::F32);
                let chosen = model.binary(Binary::Equal, op.inputs[0], y)?;
                let ones = model.cast(chosen, DType::F32)?;
                let count = model.reduce(Reduction::Sum, ones, Some(&self.axes), true)?;
                let each = share(model, dy, count)?;
                model.gate(chosen, true, each)?
            }
        };
        Ok(vec![Some(model.stretched(dx, &x.shape)?)])
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }

    fn name(&self) -> String {
        format!("Reduce{:?}", self.reduction)
    }

    fn attributes(&self) -> String {
        format!("axes: {:?}", self.axes)
    }

    fn idle(&self) -> Idle {
        Idle::ButForStoring
    }
}

/// `dy / count`, in f32 because f16 cannot count past 2048.
pub(super) fn share(model: &mut Model, dy: TensorId, count: TensorId) -> Result<TensorId> {
    let wide = model.converted(dy, DType::F32)?;
    let each = model.div(wide, count)?;
    model.converted(each, model.dtype(dy)?)
}

/// The position of the first maximum along an axis, as i64.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ArgMax {
    /// The axis.
    pub axis: usize,
    /// Whether the axis stays, with length 1.
    pub keep_axis: bool,
}

impl Operator for ArgMax {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        axis_len(x, self.axis)?;
        x.dtype.check_computable("")?;
        Ok(vec![TensorType::new(DType::I64, &reduced_shape(&x.shape, &[self.axis], self.keep_axis))])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let positions = kernels::argmax(device.graph, device.program, &inputs[0], &[self.axis])?;
        let shape = reduced_shape(inputs[0].shape(), &[self.axis], self.keep_axis);
        Ok(vec![device.converted(positions, DType::I64)?.reshape(&shape)?])
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }
}

/// Reductions.
impl Model {
    /// Reduces `x` over `axes`, in any order. `None` means all axes, and an empty list reduces nothing. With
    /// `keep_axes` they stay, with length 1.
    pub fn reduce(
        &mut self,
        reduction: Reduction,
        x: TensorId,
        axes: Option<&[usize]>,
        keep_axes: bool,
    ) -> Result<TensorId> {
        let rank = self.shape(x)?.len();
        let mut axes = axes.map_or_else(|| (0..rank).collect(), <[usize]>::to_vec);
        axes.sort_unstable();
        self.apply(Reduce { reduction, axes, keep_axes }, &[x])
    }

    /// The position of the first maximum along an axis, as i64. NaN is the largest value.
    pub fn argmax(&mut self, x: TensorId, axis: usize, keep_axis: bool) -> Result<TensorId> {
        self.apply(ArgMax { axis, keep_axis }, &[x])
    }

    /// Sums `x` down to the shape of `like`, which broadcasts to it: the gradient of that broadcast.
    pub(in crate::model) fn sum_like(&mut self, x: TensorId, like: TensorId) -> Result<TensorId> {
        let (from, to) = (self.ty(x)?.shape, self.ty(like)?.shape);
        let padded = [vec![1; from.len() - to.len()], to.clone()].concat();
        let axes: Vec<_> = (0..from.len()).filter(|&axis| from[axis] != padded[axis]).collect();
        let sum = if axes.is_empty() { x } else { self.reduce(Reduction::Sum, x, Some(&axes), false)? };
        self.reshaped(sum, &to)
    }
}
