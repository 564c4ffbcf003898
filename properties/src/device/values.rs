//! Between the device's arrays and the oracles'.

use std::fmt;

use ndarray::{ArrayD, ArrayRef, ArrayRefD, Axis, Dimension, Slice};
use proptest::prelude::{Strategy, prop_oneof};
use proptest::sample::select;
use tilewright::{Array, DType};
use tilewright_oracles::integer::Integer;

use crate::Float;
use crate::data::Data;
use crate::float::INTEGERS;
use crate::strategy;

/// An element of any type, held exactly.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Float(f32),
    /// A bool is 0 or 1.
    Integer(i128),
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
pub(crate) fn integers(array: &Array) -> ArrayD<i128> {
    let signed = array.to_ndarray::<i64>().map(|values| values.mapv(i128::from));
    let wide = signed.or_else(|_| array.to_ndarray::<u64>().map(|values| values.mapv(i128::from)));
    wide.unwrap_or_else(|_| array.to_f64().mapv(|x| x as i128))
}

/// Integers as the oracles take indices. One that is too large for that stays out of range.
pub(crate) fn indices(integers: &ArrayRefD<i128>) -> ArrayD<i64> {
    integers.mapv(|index| index.try_into().unwrap_or(i64::MAX))
}

pub(crate) fn dtype(float: Float) -> DType {
    float.dtype()
}

pub(crate) fn float(dtype: DType) -> Option<Float> {
    Float::ALL.iter().copied().find(|float| float.dtype() == dtype)
}

/// The types that a tensor can have.
pub(crate) fn device_types() -> Vec<DType> {
    Float::ALL.iter().map(|float| float.dtype()).chain(whole_types()).collect()
}

fn whole_types() -> impl Iterator<Item = DType> {
    INTEGERS.iter().map(|row| row.0).chain([DType::Bool])
}

/// Any type that is not for storage alone, most often a floating one.
pub(crate) fn computable_dtype() -> impl Strategy<Value = DType> {
    prop_oneof![3 => strategy::working_float().prop_map(dtype), 2 => select(whole_types().collect::<Vec<_>>())]
}

/// Any type of a tensor.
pub(crate) fn any_dtype() -> impl Strategy<Value = DType> {
    let stored = strategy::Types::All.floats(DType::is_storage_only);
    prop_oneof![7 => computable_dtype(), 1 => select(stored).prop_map(dtype)]
}

/// For [`Property::validate`](crate::Property::validate).
pub(crate) fn require_working(floats: &[Float]) -> Result<(), String> {
    let stored = floats.iter().find(|float| float.dtype().is_storage_only());
    stored
        .map_or(Ok(()), |float| Err(format!("{float} is only for storing and for the operands of products")))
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

pub(crate) fn from_integers(values: &ArrayD<impl Copy + Into<i128>>, dtype: DType) -> Array {
    let values = values.mapv(Into::into);
    if dtype.size() < size_of::<u64>() {
        return convert(&values.mapv(|x| x as f64), dtype);
    }
    let bytes: Vec<u8> = values.iter().flat_map(|&x| (x as u64).to_ne_bytes()).collect();
    Array::from_bytes(dtype, values.shape(), &bytes).expect("a valid case is within the size limits")
}

pub(crate) fn reversed(array: &Array, axis: Axis) -> Array {
    let backwards = Slice::new(0, None, -1);
    match float(array.dtype()) {
        Some(float) => from_floats(&array.to_f64().slice_axis(axis, backwards), float),
        None => from_integers(&integers(array).slice_axis_move(axis, backwards), array.dtype()),
    }
}

/// The least and the greatest value of an integer type, or of bool.
pub(crate) fn limits(dtype: DType) -> (i128, i128) {
    if dtype == DType::Bool { (0, 1) } else { integer_type(dtype).limits() }
}

/// The oracle's arithmetic for an integer type. Bools are bytes to it.
pub(crate) fn integer_type(dtype: DType) -> Integer {
    INTEGERS.iter().find(|row| row.0 == dtype).map_or(Integer::U8, |row| row.1)
}
