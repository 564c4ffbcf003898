//! From the type that an array was saved in to the one that is wanted.

use half::f16;

use crate::error::{Error, Result};
use crate::numeric::{Array, DType, Element, with_element};

/// An array, and the name of the type that it was converted from, if any.
pub(crate) struct Converted {
    pub array: Array,
    pub from: Option<String>,
}

/// Any saved element, exactly.
#[derive(Clone, Copy)]
pub(super) enum Number {
    Float(f64),
    Integer(i128),
}

/// NumPy's name for a type.
pub(super) fn numpy_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float32",
        DType::F16 => "float16",
        DType::U8 => "uint8",
        DType::I32 => "int32",
        DType::U32 => "uint32",
        DType::I64 => "int64",
        DType::Bool => "bool",
    }
}

/// Floats are rounded to floats, and integers stay as they are; anything else is refused.
pub(super) fn convert(
    numbers: impl Iterator<Item = Result<Number>>,
    saved: &str,
    shape: &[usize],
    dtype: DType,
) -> Result<Converted> {
    let wanted = numpy_name(dtype);
    if saved.starts_with("float") != dtype.is_float() {
        return Err(Error::dtype("", format!("it holds {saved}, but {wanted} is needed")));
    }
    let mut array = Array::zeros(dtype, shape)?;
    array.fill_bytes(0..array.bytes().len(), |bytes| {
        bytes.chunks_exact_mut(dtype.size()).zip(numbers).try_for_each(|(place, number)| {
            let number = number?;
            store(number, dtype, place).ok_or_else(|| {
                let value = match number {
                    Number::Float(value) => format!("{value:e}"),
                    Number::Integer(value) => value.to_string(),
                };
                Error::dtype("", format!("it holds the {saved} value {value}, which does not fit {wanted}"))
            })
        })
    })?;
    Ok(Converted { array, from: (saved != wanted).then(|| saved.into()) })
}

fn store(number: Number, dtype: DType, place: &mut [u8]) -> Option<()> {
    fn float<T: Element>(value: f64) -> Option<T> {
        Some(T::from_f64(value)).filter(|rounded| rounded.to_f64().is_finite() == value.is_finite())
    }
    let mut put = |bytes: &[u8]| place.copy_from_slice(bytes);
    match (number, dtype) {
        (Number::Float(value), DType::F16) => put(&float::<f16>(value)?.to_ne_bytes()),
        (Number::Float(value), _) => put(&float::<f32>(value)?.to_ne_bytes()),
        (Number::Integer(value), DType::I64) => put(&i64::try_from(value).ok()?.to_ne_bytes()),
        (Number::Integer(value), DType::I32) => put(&i32::try_from(value).ok()?.to_ne_bytes()),
        (Number::Integer(value), DType::U32) => put(&u32::try_from(value).ok()?.to_ne_bytes()),
        (Number::Integer(2..), DType::Bool) => return None,
        (Number::Integer(value), _) => put(&[u8::try_from(value).ok()?]),
    }
    Some(())
}

/// The same rules, for an array that is already in memory.
pub(crate) fn convert_array(array: &Array, dtype: DType) -> Result<Converted> {
    let (saved, shape) = (numpy_name(array.dtype()), array.shape());
    if array.dtype() == dtype {
        return Ok(Converted { array: array.clone(), from: None });
    }
    if let Ok(values) = array.as_slice::<i64>() {
        return convert(values.iter().map(|&value| Ok(Number::Integer(value.into()))), saved, shape, dtype);
    }
    let number =
        |value| if array.dtype().is_float() { Number::Float(value) } else { Number::Integer(value as i128) };
    with_element!(array.dtype(), T => {
        convert(array.as_slice::<T>()?.iter().map(|&value| Ok(number(Element::to_f64(value)))), saved, shape, dtype)
    })
}
