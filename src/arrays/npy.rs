//! One array in NumPy's format.

use std::io::{self, Read, Write};

use half::f16;
use npyz::{NpyFile, NpyHeader, Order, TypeChar, WriterBuilder};

use super::convert::{Converted, convert};
use crate::error::{Error, Result, check_limit};
use crate::files::MAX_FILE_BYTES;
use crate::numeric::{Array, DType, Element, Encoding, Kind, Number, with_element, with_integer};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_HEADER_BYTES: usize = 10_000;

/// An array whose header has been read and found to agree with the size of its data.
pub(super) struct Npy<R> {
    header: NpyHeader,
    saved: DType,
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
        let saved = saved_type(&element)?;
        let size = saved.size() as u64;
        let (needed, found) = (header.len().saturating_mul(size), length.saturating_sub(bytes.len() as u64));
        if needed != found {
            return Err(damaged(format!(
                "shape {:?} needs {needed} bytes, but there are {found}",
                header.shape()
            )));
        }
        Ok(Self { header, saved, data })
    }

    /// The array, in the type that is `wanted` for the saved one.
    pub fn read(mut self, wanted: impl FnOnce(DType) -> DType) -> Result<Converted> {
        let saved = self.saved;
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
                convert(numbers, saved, &shape, wanted(saved))?
            }};
        }
        let mut converted = match saved.format().kind {
            Kind::Single => converted!(f32 => Float),
            Kind::Narrow(_) => converted!(f16 => Float),
            Kind::Double => converted!(f64 => Float),
            Kind::Integer(integer) => with_integer!(integer, T => converted!(T => Integer)),
            Kind::Bool => converted!(bool => Integer),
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
}

fn saved_type(element: &npyz::TypeStr) -> Result<DType> {
    let bits = element.size_field().saturating_mul(8);
    let name = match element.type_char() {
        TypeChar::Float => format!("float{bits}"),
        TypeChar::Int => format!("int{bits}"),
        TypeChar::Uint => format!("uint{bits}"),
        TypeChar::Bool if bits == 8 => "bool".into(),
        TypeChar::RawData if bits <= 16 => {
            let cause = format!(
                "it holds the type '{element}', as NumPy saves bfloat16 and FP8; save those as float32"
            );
            return Err(Error::unsupported("", cause));
        }
        _ => String::new(),
    };
    let found = DType::ALL.iter().copied().find(|dtype| dtype.format().numpy_name == name);
    found.ok_or_else(|| not_numbers(format!("the type '{element}'")))
}

/// The type in which a `.npy` file holds an array of this type: itself, or f32 for bf16 and FP8, which is exact.
pub fn stored_type(dtype: DType) -> DType {
    match dtype.narrow() {
        Some(narrow) if narrow.encoding != Encoding::BINARY16 => DType::F32,
        _ => dtype,
    }
}

pub(super) fn write(out: impl Write, array: &Array) -> io::Result<()> {
    fn write_as<T: Element + npyz::AutoSerialize>(out: impl Write, array: &Array) -> io::Result<()> {
        let shape: Vec<_> = array.shape().iter().map(|&len| len as u64).collect();
        let options = npyz::WriteOptions::<T>::new().default_dtype().shape(&shape);
        let mut writer = options.writer(io::BufWriter::new(out)).begin_nd()?;
        writer.extend(array.as_slice::<T>().map_err(io::Error::other)?.iter().copied())?;
        writer.finish()
    }
    let array = array.rounded_to(stored_type(array.dtype())).map_err(io::Error::other)?;
    match array.dtype().format().kind {
        Kind::Single => write_as::<f32>(out, &array),
        Kind::Narrow(_) => write_as::<f16>(out, &array),
        Kind::Double => write_as::<f64>(out, &array),
        Kind::Integer(integer) => with_integer!(integer, T => write_as::<T>(out, &array)),
        Kind::Bool => write_as::<bool>(out, &array),
    }
}
