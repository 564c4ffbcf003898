//! The greatest or least elements along an axis.

use super::rules::{arity, axis_len, require};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels;
use crate::model::{Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::DType;

/// The i64 positions of the first few elements along an axis, once it is sorted. Equal elements keep their order, and
/// NaN is the largest value.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ArgSort {
    /// The axis.
    pub axis: usize,
    /// How many positions are kept.
    pub k: usize,
    /// Whether the greatest come first.
    pub largest: bool,
}

impl Operator for ArgSort {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        x.dtype.check_computable("")?;
        let (len, mut shape) = (axis_len(x, self.axis)?, x.shape.clone());
        require(self.k <= len, || format!("axis {} has no {} elements", self.axis, self.k))?;
        shape[self.axis] = self.k;
        Ok(vec![TensorType::new(DType::I64, &shape)])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![kernels::top_k(device.graph, device.program, &inputs[0], self.axis, self.k, self.largest)?])
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::ROW_KERNEL_VALUE)
    }
}

impl Model {
    /// The `k` greatest elements along `axis`, the greatest first, or else the `k` least; and their positions, as i64.
    /// Equal elements keep their order, and NaN is the largest value.
    pub fn top_k(
        &mut self,
        x: TensorId,
        axis: usize,
        k: usize,
        largest: bool,
    ) -> Result<(TensorId, TensorId)> {
        let positions = self.apply(ArgSort { axis, k, largest }, &[x])?;
        Ok((self.gather_elements(x, positions, axis)?, positions))
    }
}
