//! Reading bits as another type.

use super::rules::arity;
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels::bit_cast::{bit_cast, check_widths};
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::DType;

/// The bits of each element as another type of the same width.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BitCast {
    /// The output's type.
    pub to: DType,
}

impl Operator for BitCast {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        check_widths("", x.dtype, self.to)?;
        Ok(vec![x.with_dtype(self.to)])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![bit_cast(device.graph, device.program, &inputs[0], self.to)?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        Ok(vec![(model.dtype(op.inputs[0])? == self.to).then(|| op.gradient())])
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }

    fn attributes(&self) -> String {
        String::new()
    }
}

impl Model {
    /// The bits of each element of `x` as another type of the same width. A bool is a byte, of which any but 0 is
    /// true. The bits of a NaN that arithmetic made may differ between hosts.
    pub fn bit_cast(&mut self, x: TensorId, to: DType) -> Result<TensorId> {
        self.apply(BitCast { to }, &[x])
    }
}
