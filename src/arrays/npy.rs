//! One array in NumPy's format.

use std::io::{self, Read, Write};

use half::f16;
use npyz::{NpyFile, NpyHeader, Order, TypeChar, WriterBuilder};

use super::convert::{Converted, Number, convert};
use crate::error::{Error, Result, check_limit};
use crate::files::MAX_FILE_BYTES;
use crate::numeric::{Array, DType, with_element};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_HEADER_BYTES: usize = 10_000;

/// An array whose header has been read and found to agree with the size of its data.
pub(super) struct Npy<R> {
    header: NpyHeader,
    kind: TypeChar,
    size: u64,
    data: R,
}

fn damaged(cause: impl ToString) -> Error {
    Error::invalid("not a NumPy array, or a truncated one", cause.to_string())
}

fn not_numbers(what: impl std::fmt::Display) -> Error {
    Error::unsupported("", format!("it holds {what}, not floats, integers or truth values"))
}

/// The bytes up to the data. The parser trusts their length, nesting and shape, so those are checked here.
fn header_bytes(reader: &mut impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut take = |count: usize| {
        let mut part = vec![0; count];
        reader.read_exact(&mut part).map_err(damaged)?;
        bytes.extend(&part);
        Ok::<_, Error>(part)
    };
    let start = take(MAGIC.len() + 2)?;
    if !start.starts_with(MAGIC) {
        return Err(damaged("it does not start as one"));
    }
    let length = take(if start[MAGIC.len()] == 1 { 2 } else { 4 })?;
    let length = length.iter().rev().fold(0, |length, &byte| length << 8 | u128::from(byte));
    check_limit(length, MAX_HEADER_BYTES, || "the length of its header".into())?;
    let text = String::from_utf8_lossy(&take(length as usize)?).into_owned();
    if text.matches(['{', '[', '(']).count() > 2 {
        return Err(not_numbers("records"));
    }
    let shape = text.split(['(', ')']).nth(1).unwrap_or_default();
    let lengths = shape.split(',').map(str::trim).filter(|len| !len.is_empty()).map(str::parse::<u128>);
    let lengths =
        lengths.collect::<Result<Vec<_>, _>>().map_err(|_| damaged(format!("its shape is ({shape})")))?;
    let count = lengths.iter().fold(1u128, |count, &len| count.saturating_mul(len.max(1)));
    check_limit(count, MAX_FILE_BYTES, || format!("the number of elements in the shape ({shape})"))?;
    Ok(bytes)
}

impl<R: Read> Npy<R> {
    /// `length` is that of the header and the data together.
    pub fn open(mut data: R, length: u64) -> Result<Self> {
        let bytes = header_bytes(&mut data)?;
        let header = NpyHeader::from_reader(&bytes[..]).map_err(damaged)?;
        let npyz::DType::Plain(element) = header.dtype() else { return Err(not_numbers("records")) };
        let (kind, size) = (element.type_char(), element.size_field());
        match (kind, size) {
            (TypeChar::Float, 2 | 4 | 8)
            | (TypeChar::Int | TypeChar::Uint, 1 | 2 | 4 | 8)
            | (TypeChar::Bool, 1) => {}
            _ => return Err(not_numbers(format!("the type '{element}'"))),
        }
        let (needed, found) = (header.len().saturating_mul(size), length.saturating_sub(bytes.len() as u64));
        if needed != found {
            return Err(damaged(format!(
                "shape {:?} needs {needed} bytes, but there are {found}",
                header.shape()
            )));
        }
        Ok(Self { header, kind, size, data })
    }

    pub fn read(mut self, wanted: Option<DType>) -> Result<Converted> {
        let (saved, nearest) = self.types();
        let mut shape: Vec<_> = self.header.shape().iter().map(|&len| len as usize).collect();
        let is_fortran = self.header.order() == Order::Fortran;
        if is_fortran {
            shape.reverse();
        }
        let file = NpyFile::with_header(self.header, &mut self.data);
        macro_rules! converted {
            ($type:ty => $variant:ident) => {{
                let elements = file.data::<$type>().map_err(damaged)?;
                let numbers =
                    elements.map(|element| element.map(|x| Number::$variant(x.into())).map_err(damaged));
                convert(numbers, &saved, &shape, wanted.unwrap_or(nearest))?
            }};
        }
        let mut converted = match (self.kind, self.size) {
            (TypeChar::Float, 2) => converted!(f16 => Float),
            (TypeChar::Float, 4) => converted!(f32 => Float),
            (TypeChar::Float, _) => converted!(f64 => Float),
            (TypeChar::Int, 1) => converted!(i8 => Integer),
            (TypeChar::Int, 2) => converted!(i16 => Integer),
            (TypeChar::Int, 4) => converted!(i32 => Integer),
            (TypeChar::Int, _) => converted!(i64 => Integer),
            (TypeChar::Uint, 1) => converted!(u8 => Integer),
            (TypeChar::Uint, 2) => converted!(u16 => Integer),
            (TypeChar::Uint, 4) => converted!(u32 => Integer),
            (TypeChar::Uint, _) => converted!(u64 => Integer),
            _ => converted!(bool => Integer),
        };
        // An archive tests its checksum on reaching the end.
        if self.data.read(&mut [0]).map_err(damaged)? > 0 {
            return Err(damaged("there is more data than its shape holds"));
        }
        if is_fortran {
            let array = &converted.array;
            converted.array = with_element!(array.dtype(), T => {
                let view = ndarray::ArrayViewD::from_shape(&shape[..], array.as_slice::<T>()?).map_err(damaged)?;
                Array::from_ndarray(&view.t())?
            });
        }
        Ok(converted)
    }

    /// NumPy's name for the saved type, and the device's nearest.
    fn types(&self) -> (String, DType) {
        let (family, nearest) = match (self.kind, self.size) {
            (TypeChar::Float, size) => ("float", if size == 2 { DType::F16 } else { DType::F32 }),
            (TypeChar::Int, size) => ("int", if size == 8 { DType::I64 } else { DType::I32 }),
            (TypeChar::Uint, 1) => ("uint", DType::U8),
            (TypeChar::Uint, size) => ("uint", if size == 8 { DType::I64 } else { DType::U32 }),
            _ => return ("bool".into(), DType::Bool),
        };
        (format!("{family}{}", self.size * 8), nearest)
    }
}

pub(super) fn write(out: impl Write, array: &Array) -> io::Result<()> {
    let shape: Vec<_> = array.shape().iter().map(|&len| len as u64).collect();
    with_element!(array.dtype(), T => {
        let options = npyz::WriteOptions::<T>::new().default_dtype().shape(&shape);
        let mut writer = options.writer(io::BufWriter::new(out)).begin_nd()?;
        writer.extend(array.as_slice::<T>().map_err(io::Error::other)?.iter().copied())?;
        writer.finish()
    })
}
