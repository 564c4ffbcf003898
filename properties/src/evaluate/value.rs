//! A tensor's values as the oracles hold them.

use std::borrow::Cow;

use ndarray::{ArcArray, ArrayD, ArrayRefD, Axis, IxDyn};
use tilewright::{Array, DType};

use crate::device::values::integers;

/// Clones share their data.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    Floats(ArcArray<f64, IxDyn>),
    /// A bool is 0 or 1.
    Integers(ArcArray<i128, IxDyn>),
}

impl Value {
    /// Values that were worked out as floats, and may be truths or positions.
    pub(crate) fn typed(values: ArrayD<f64>, dtype: DType) -> Self {
        if dtype.is_float() { values.into() } else { values.mapv(|x| x as i128).into() }
    }

    pub(crate) fn shape(&self) -> &[usize] {
        match self {
            Self::Floats(values) => values.shape(),
            Self::Integers(values) => values.shape(),
        }
    }

    pub(crate) fn floats(&self) -> &ArrayRefD<f64> {
        match self {
            Self::Floats(values) => values,
            Self::Integers(_) => panic!("the op's shape rule asks for floats"),
        }
    }

    pub(crate) fn integers(&self) -> &ArrayRefD<i128> {
        match self {
            Self::Integers(values) => values,
            Self::Floats(_) => panic!("the op's shape rule asks for integers"),
        }
    }

    pub(crate) fn indices(&self) -> ArrayD<i64> {
        crate::device::values::indices(self.integers())
    }

    pub(crate) fn to_f64(&self) -> ArcArray<f64, IxDyn> {
        match self {
            Self::Floats(values) => values.clone(),
            Self::Integers(values) => values.mapv(|x| x as f64).into_shared(),
        }
    }

    pub(crate) fn has_nan(&self) -> bool {
        matches!(self, Self::Floats(values) if values.iter().any(|x| x.is_nan()))
    }

    /// One index of the first axis.
    pub(crate) fn index(&self, index: usize) -> Self {
        match self {
            Self::Floats(values) => values.index_axis(Axis(0), index).to_owned().into(),
            Self::Integers(values) => values.index_axis(Axis(0), index).to_owned().into(),
        }
    }

    /// The same elements in row-major order.
    pub(crate) fn reshaped(&self, shape: &[usize]) -> Self {
        match self {
            Self::Floats(values) => reshaped(values, shape).into(),
            Self::Integers(values) => reshaped(values, shape).into(),
        }
    }
}

pub(crate) fn reshaped<T: Clone>(values: &ArrayRefD<T>, shape: &[usize]) -> ArrayD<T> {
    values.to_shape(shape).expect("the op's shape rule keeps the size").into_owned()
}

/// The elements in row-major order. A slice is walked many times faster than an array of any rank.
pub(crate) fn in_order<T: Clone>(values: &ArrayRefD<T>) -> Cow<'_, [T]> {
    values.as_slice().map_or_else(|| values.rows().into_iter().flatten().cloned().collect(), Cow::Borrowed)
}

impl From<&Array> for Value {
    fn from(array: &Array) -> Self {
        if array.dtype().is_float() { array.to_f64().into() } else { integers(array).into() }
    }
}

impl From<ArrayD<f64>> for Value {
    fn from(values: ArrayD<f64>) -> Self {
        Self::Floats(values.into_shared())
    }
}

impl From<ArrayD<i128>> for Value {
    fn from(values: ArrayD<i128>) -> Self {
        Self::Integers(values.into_shared())
    }
}
