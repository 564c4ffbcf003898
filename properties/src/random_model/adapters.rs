//! What makes any tensor fit an op. Each adapter gives the tensor itself if it fits already.

use std::ops::RangeInclusive;

use tilewright::kernels::{Binary, Unary};
use tilewright::model::{Padding, TensorId};
use tilewright::{DType, Result};

use super::build::Builder;
use super::recipe::{MAX_ELEMENTS, Operand};
use crate::device::values;

impl Builder {
    pub(crate) fn shape(&self, x: TensorId) -> Vec<usize> {
        self.model.tensors()[x.index()].shape().to_vec()
    }

    pub(crate) fn dtype(&self, x: TensorId) -> DType {
        self.model.tensors()[x.index()].dtype()
    }

    pub(crate) fn typed(&mut self, x: TensorId, dtype: DType) -> Result<TensorId> {
        self.fitted(x, dtype, &self.shape(x))
    }

    /// In a format that every floating op takes.
    pub(crate) fn floats(&mut self, x: TensorId) -> Result<TensorId> {
        if self.dtype(x).is_working_float() { Ok(x) } else { self.typed(x, values::dtype(self.float)) }
    }

    /// In any floating format, as the operand of a product.
    pub(crate) fn factor(&mut self, x: TensorId) -> Result<TensorId> {
        if self.dtype(x).is_float() { Ok(x) } else { self.floats(x) }
    }

    /// In any type but a storage format.
    pub(crate) fn computable(&mut self, x: TensorId) -> Result<TensorId> {
        if self.dtype(x).is_storage_only() { self.floats(x) } else { Ok(x) }
    }

    /// With at least one axis.
    pub(crate) fn ranked(&mut self, x: TensorId) -> Result<TensorId> {
        if self.shape(x).is_empty() { self.fitted(x, self.dtype(x), &[1]) } else { Ok(x) }
    }

    /// With at least one axis, and a choice among them.
    pub(crate) fn with_axis(&mut self, x: TensorId) -> Result<(TensorId, usize)> {
        let x = self.ranked(x)?;
        Ok((x, self.choose(self.shape(x).len())))
    }

    /// With one of these ranks: if need be, its elements in some small shape of the least.
    pub(crate) fn of_rank(&mut self, x: TensorId, ranks: RangeInclusive<usize>) -> Result<TensorId> {
        if ranks.contains(&self.shape(x).len()) {
            return Ok(x);
        }
        let shape: Vec<usize> = (0..*ranks.start()).map(|axis| 1 + self.choose(2 + 2 * axis)).collect();
        self.fitted(x, self.dtype(x), &shape)
    }

    /// Floats from a half upwards, unless the recipe is wild.
    pub(crate) fn positive(&mut self, x: TensorId) -> Result<TensorId> {
        let Some(float) = values::float(self.dtype(x)).filter(|_| !self.wild) else { return Ok(x) };
        if self.is_for_one_op() {
            let (name, data) = (self.source_name("x"), self.data);
            return self.source_of(Operand::Input, &name, &self.shape(x), |shape| {
                values::from_floats(
                    &data.floats(&name, shape, float).mapv(|x| float.round(x.abs() + 0.5)),
                    float,
                )
            });
        }
        let (size, half) = (self.model.unary(Unary::Abs, x)?, self.model.scalar(self.dtype(x), 0.5)?);
        self.model.binary(Binary::Add, size, half)
    }

    /// The elements in row-major order, cut short or repeated to fill `shape`.
    pub(crate) fn fitted(&mut self, x: TensorId, dtype: DType, shape: &[usize]) -> Result<TensorId> {
        if self.is_for_one_op() && (self.dtype(x) != dtype || self.shape(x) != shape) {
            return self.other(dtype, shape);
        }
        let mut x = self.cast_if_needed(x, dtype)?;
        let [has, needs] = [&self.shape(x)[..], shape].map(|shape| shape.iter().product::<usize>());
        if has == 0 && needs > 0 {
            return self.source(Operand::Weight, dtype, shape);
        }
        if has != needs {
            x = self.model.reshape(x, &[has])?;
            x = match needs.checked_sub(has) {
                Some(more) => self.model.pad(x, &[(0, more)], Padding::Wrap)?,
                None => self.model.slice(x, 0, 0..needs)?,
            };
        }
        if self.shape(x) == shape { Ok(x) } else { self.model.reshape(x, shape) }
    }

    pub(super) fn cast_if_needed(&mut self, x: TensorId, dtype: DType) -> Result<TensorId> {
        if self.dtype(x) == dtype { Ok(x) } else { self.model.cast(x, dtype) }
    }

    pub(super) fn small(&mut self, mut x: TensorId) -> Result<TensorId> {
        let mut shape = self.shape(x);
        crate::strategy::fit(&mut shape, MAX_ELEMENTS);
        for (axis, len) in shape.into_iter().enumerate() {
            if len < self.shape(x)[axis] {
                x = self.model.slice(x, axis, 0..len)?;
            }
        }
        Ok(x)
    }
}
