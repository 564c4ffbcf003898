//! Running sums, products and log-sum-exps.

use super::rules::{arity, axis_len};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels::{self, Binary, Cumulation, Unary};
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::DType;

/// Each element joined with all that come before it along an axis.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cumulate {
    /// How they are joined.
    pub cumulation: Cumulation,
    /// The axis.
    pub axis: usize,
    /// Whether it runs from the end.
    pub reverse: bool,
}

impl Operator for Cumulate {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        axis_len(x, self.axis)?;
        self.cumulation.check_type("", x.dtype)?;
        Ok(vec![x.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let turned = |x: &Tensor| if self.reverse { x.reverse(self.axis) } else { Ok(x.clone()) };
        let y = kernels::cumulate(
            device.graph,
            device.program,
            self.cumulation,
            &turned(&inputs[0])?,
            self.axis,
        )?;
        Ok(vec![turned(&y)?])
    }

    /// Both recurrences have only terms that the true gradient has, so nothing is divided by an element that may be 0.
    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let (dy, dtype) = (op.gradient(), model.dtype(op.inputs[0])?);
        if self.cumulation == Cumulation::Sum {
            return Ok(vec![Some(model.cumulate(Cumulation::Sum, dy, self.axis, !self.reverse)?)]);
        }
        let (x, dy) = (model.converted(op.inputs[0], DType::F32)?, model.converted(dy, DType::F32)?);
        let y = if dtype == DType::F32 { op.outputs[0] } else { model.apply(self.clone(), &[x])? };
        let (own_slope, links) = if self.cumulation == Cumulation::Product {
            (self.earlier(model, y, 1, 1.0)?, x)
        } else {
            let before = self.earlier(model, y, 1, f64::NEG_INFINITY)?;
            (weight_in(model, x, y)?, weight_in(model, before, y)?)
        };
        let carried = self.carry_back(model, dy, links)?;
        let dx = model.mul(own_slope, carried)?;
        Ok(vec![Some(model.converted(dx, dtype)?)])
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::ROW_KERNEL_VALUE)
    }

    fn name(&self) -> String {
        format!("Cumulative{:?}", self.cumulation)
    }

    fn attributes(&self) -> String {
        format!("axis: {}, reverse: {}", self.axis, self.reverse)
    }
}

/// `exp(part - whole)`, which is 0 for a part of minus infinity whatever the whole.
fn weight_in(model: &mut Model, part: TensorId, whole: TensorId) -> Result<TensorId> {
    let (gap, nothing) = (model.sub(part, whole)?, model.scalar_like(part, f64::NEG_INFINITY)?);
    let (weight, is_absent) = (model.unary(Unary::Exp, gap)?, model.binary(Binary::Equal, part, nothing)?);
    model.gate(is_absent, false, weight)
}

impl Cumulate {
    /// For each element of `x`, the one that the run meets so many `steps` earlier.
    fn earlier(&self, model: &mut Model, x: TensorId, steps: usize, filler: f64) -> Result<TensorId> {
        model.shifted(x, self.axis, steps, self.reverse, filler)
    }

    /// Solves `r[i] = dy[i] + links[i + 1] r[i + 1]`, where `links[i]` is the slope of result `i` in the one before.
    /// Each round doubles the number of terms that are in.
    fn carry_back(&self, model: &mut Model, dy: TensorId, links: TensorId) -> Result<TensorId> {
        let (back, len) = (Self { reverse: !self.reverse, ..*self }, model.shape(dy)?[self.axis]);
        let (mut sums, mut links, mut reach) = (dy, back.earlier(model, links, 1, 0.0)?, 1);
        while reach < len {
            let later = back.earlier(model, sums, reach, 0.0)?;
            let terms = model.mul(links, later)?;
            sums = model.add(sums, terms)?;
            if 2 * reach < len {
                let later = back.earlier(model, links, reach, 0.0)?;
                links = model.mul(links, later)?;
            }
            reach *= 2;
        }
        Ok(sums)
    }
}

impl Model {
    /// Joins each element of `x` with all that come before it along `axis`, or after it if `reverse`.
    pub fn cumulate(
        &mut self,
        cumulation: Cumulation,
        x: TensorId,
        axis: usize,
        reverse: bool,
    ) -> Result<TensorId> {
        self.apply(Cumulate { cumulation, axis, reverse }, &[x])
    }

    /// `x` moved so many `steps` towards the end of an axis, or `backwards`, with `filler` in the places that it leaves.
    pub(crate) fn shifted(
        &mut self,
        x: TensorId,
        axis: usize,
        steps: usize,
        backwards: bool,
        filler: f64,
    ) -> Result<TensorId> {
        let TensorType { dtype, mut shape } = self.ty(x)?;
        let (len, steps) = (shape[axis], steps.min(shape[axis]));
        shape[axis] = steps;
        let filler = self.full(dtype, &shape, filler)?;
        let kept = self.slice(x, axis, if backwards { steps..len } else { 0..len - steps })?;
        self.concat(&if backwards { [kept, filler] } else { [filler, kept] }, axis)
    }
}
