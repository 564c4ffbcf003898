//! Between the device's arrays and the oracles'.

use std::fmt;

use ndarray::{ArrayD, ArrayRef, Axis, Dimension, Slice};
use proptest::prelude::{Strategy, prop_oneof};
use proptest::sample::select;
use tilewright::{Array, DType};
use tilewright_oracles::integer::Integer;

use crate::Float;
use crate::data::Data;
use crate::float::INTEGERS;

/// An element of any type, held exactly.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Float(f32),
    /// A bool is 0 or 1.
    Integer(i64),
}

impl fmt::Debug for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float(x) => x.fmt(f),
            Self::Integer(x) => x.fmt(f),
        }
    }
}

pub(crate) fn numbers(array: &Array) -> ArrayD<Number> {
    if array.dtype().is_float() {
        array.to_f64().mapv(|x| Number::Float(x as f32))
    } else {
        integers(array).mapv(Number::Integer)
    }
}

/// The elements of an array of integers or bools.
pub(crate) fn integers(array: &Array) -> ArrayD<i64> {
    array.to_ndarray().unwrap_or_else(|_| array.to_f64().mapv(|x| x as i64))
}

pub(crate) fn dtype(float: Float) -> DType {
    float.dtype()
}

pub(crate) fn float(dtype: DType) -> Option<Float> {
    Float::ALL.iter().copied().find(|float| float.dtype() == dtype)
}

/// Any element type, most often a floating one.
pub(crate) fn any_dtype() -> impl Strategy<Value = DType> {
    use DType::*;
    prop_oneof![3 => select(&[F32, F16][..]), 2 => select(&[U8, I32, U32, I64, Bool][..])]
}

pub(crate) fn from_floats(values: &ArrayRef<f64, impl Dimension>, float: Float) -> Array {
    convert(values, dtype(float))
}

fn convert(values: &ArrayRef<f64, impl Dimension>, dtype: DType) -> Array {
    let flat: Vec<f64> = values.iter().copied().collect();
    Array::from_f64(dtype, values.shape(), &flat).expect("a valid case is within the size limits")
}

/// The case's array called `name`, of any type.
pub(crate) fn generate(data: Data, name: &str, shape: &[usize], dtype: DType) -> Array {
    if let Some(float) = float(dtype) {
        return from_floats(&data.floats(name, shape, float), float);
    }
    let (least, greatest) = limits(dtype);
    from_integers(&data.of_integer_type(name, shape, least, greatest), dtype)
}

pub(crate) fn from_integers(values: &ArrayD<i64>, dtype: DType) -> Array {
    match dtype {
        DType::I64 => Array::from_ndarray(values).expect("a valid case is within the size limits"),
        _ => convert(&values.mapv(|x| x as f64), dtype),
    }
}

pub(crate) fn reversed(array: &Array, axis: Axis) -> Array {
    let backwards = Slice::new(0, None, -1);
    match float(array.dtype()) {
        Some(float) => from_floats(&array.to_f64().slice_axis(axis, backwards), float),
        None => from_integers(&integers(array).slice_axis_move(axis, backwards), array.dtype()),
    }
}

/// The least and the greatest value of an integer type, or of bool.
pub(crate) fn limits(dtype: DType) -> (i64, i64) {
    let (least, greatest) = if dtype == DType::Bool { (0, 1) } else { integer_type(dtype).limits() };
    (least as i64, greatest.min(i64::MAX.into()) as i64)
}

/// The oracle's arithmetic for an integer type. Bools are bytes to it.
pub(crate) fn integer_type(dtype: DType) -> Integer {
    INTEGERS.iter().find(|row| row.0 == dtype).map_or(Integer::U8, |row| row.1)
}
