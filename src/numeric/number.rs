//! An array's elements, whatever their type, without losing a bit.

use bytemuck::cast_slice;

use super::{Array, DType, Element, Integer, Kind, with_element, with_integer};
use crate::error::Result;

/// Any element, exactly. A bool is 0 or 1.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    Float(f64),
    Integer(i128),
}

impl Integer {
    /// One element of `bytes`.
    #[inline]
    pub(crate) fn get(self, bytes: &[u8], index: usize) -> i128 {
        with_integer!(self, T => cast_slice::<u8, T>(bytes)[index].into())
    }
}

impl Array {
    /// The elements in row-major order.
    pub(crate) fn numbers(&self) -> impl ExactSizeIterator<Item = Number> {
        (0..self.len()).map(|index| match self.dtype().format().kind {
            Kind::Integer(integer) => Number::Integer(integer.get(self.bytes(), index)),
            Kind::Bool => Number::Integer(self.bytes()[index].into()),
            Kind::Single | Kind::Narrow(_) | Kind::Double => with_element!(self.dtype(), T => {
                Number::Float(Element::to_f64(bytemuck::checked::cast_slice::<u8, T>(self.bytes())[index]))
            }),
        })
    }

    /// The floats of this array in another floating type, each rounded once.
    pub(crate) fn rounded_to(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        Self::from_f64(dtype, self.shape(), &Vec::from_iter(self.to_f64()))
    }
}
