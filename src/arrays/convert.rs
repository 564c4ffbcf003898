//! From the type that an array was saved in to the one that is wanted.

use crate::error::{Error, Result};
use crate::numeric::{Array, DType, Element, Kind, Number, with_element, with_integer};

/// An array, and the name of the type that it was converted from, if any.
pub(crate) struct Converted {
    pub array: Array,
    pub from: Option<String>,
}

/// Floats are rounded to floats, and integers stay as they are; anything else is refused.
pub(super) fn convert(
    numbers: impl Iterator<Item = Result<Number>>,
    saved: DType,
    shape: &[usize],
    dtype: DType,
) -> Result<Converted> {
    let wanted = dtype.format().numpy_name;
    let (is_float, saved) = (saved.is_float(), saved.format().numpy_name);
    if is_float != dtype.is_float() {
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
    match (number, dtype.format().kind) {
        (Number::Float(value), _) => with_element!(dtype, T => {
            let rounded = <T as Element>::from_f64(value);
            let kept = Element::to_f64(rounded);
            let fits = kept.is_finite() == value.is_finite() && kept.is_nan() == value.is_nan();
            fits.then(|| place.copy_from_slice(bytemuck::bytes_of(&rounded)))
        }),
        (Number::Integer(value), Kind::Integer(integer)) => {
            with_integer!(integer, T => T::try_from(value).ok().map(|x| place.copy_from_slice(&x.to_ne_bytes())))
        }
        (Number::Integer(value), _) => matches!(value, 0 | 1).then(|| place[0] = value as u8),
    }
}

/// The same rules, for an array that is already in memory.
pub(crate) fn convert_array(array: &Array, dtype: DType) -> Result<Converted> {
    if array.dtype() == dtype {
        return Ok(Converted { array: array.clone(), from: None });
    }
    convert(array.numbers().map(Ok), array.dtype(), array.shape(), dtype)
}
