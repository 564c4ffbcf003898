//! Shorthand for operators that are formulas of several ops.

use super::node::{Made, Node};
use crate::error::Result;
use crate::kernels::{Binary, Unary};
use crate::model::TensorId;
use crate::numeric::DType;
use crate::onnx::tensor::dtype_of;

impl Node<'_> {
    pub fn unary(&mut self, function: Unary, x: TensorId) -> Result<TensorId> {
        self.model.unary(function, x)
    }

    pub fn binary(&mut self, function: Binary, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.model.binary(function, a, b)
    }

    /// A formula of the first `N` inputs, which are floats of one type. It works in f32, and is rounded once.
    pub fn in_f32<const N: usize>(
        &mut self,
        formula: impl FnOnce(&mut Self, [TensorId; N]) -> Result<TensorId>,
    ) -> Made {
        self.check_same_type(0..N)?;
        let dtype = self.model.dtype(self.input(0)?)?;
        dtype.check_working_float(&self.proto.describe())?;
        let mut wide = [self.input(0)?; N];
        for (slot, wide) in wide.iter_mut().enumerate() {
            *wide = self.widened(self.input(slot)?)?;
        }
        let result = formula(self, wide)?;
        Ok(vec![self.converted(result, dtype)?])
    }

    /// The type that an attribute names, if the node has it.
    pub fn named_type(&self, name: &str) -> Result<Option<DType>> {
        let named = self.int(name)?.map(|code| dtype_of(code).map_err(|name| self.invalid(name)));
        Ok(named.transpose()?.map(DType::on_device))
    }

    /// The type that an input would have without `half`.
    pub fn file_type(&self, slot: usize) -> Result<DType> {
        self.required(&format!("input {slot}"), self.file_types.get(slot).copied().flatten())
    }

    /// For an operator that sets its result's type: what stands for the file's `dtype`.
    pub fn result_type(&mut self, dtype: DType) -> DType {
        self.narrows &= dtype == DType::F32;
        if self.narrows { DType::F16 } else { dtype }
    }

    /// The one integer of an input that is needed at compile time.
    pub fn integer(&mut self, name: &str, slot: usize) -> Result<i64> {
        let values = self.integers(slot)?;
        match self.required(name, values)?[..] {
            [value] => Ok(value),
            ref values => Err(self.misshapen(format!("{name} must be one number, not {}", values.len()))),
        }
    }

    /// The i64 positions along an axis of `len`, followed by so many axes of length 1.
    pub fn positions(&mut self, len: usize, later_axes: usize) -> Result<TensorId> {
        let positions = self.model.positions(len)?;
        if later_axes == 0 {
            return Ok(positions);
        }
        self.model.reshape(positions, &[vec![len], vec![1; later_axes]].concat())
    }
}
