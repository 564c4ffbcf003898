//! ONNX's tensors to arrays and back.

use super::proto::TensorProto;
use crate::error::{Error, Result};
use crate::numeric::{Array, DType, Integer, Kind, element_count, swap_if_big_endian};

const TYPE_NAMES: &str = "undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 \
                          uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 \
                          float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 int2 float6e2m3 float6e3m2";

pub(super) const EXTERNAL: i32 = 1;

pub(super) fn code_of(dtype: DType) -> i32 {
    dtype.format().onnx_code
}

/// The type with this code, or else how to name it.
pub(super) fn dtype_of(code: i64) -> Result<DType, String> {
    DType::ALL.iter().copied().find(|&dtype| i64::from(code_of(dtype)) == code).ok_or_else(|| {
        let name = usize::try_from(code).ok().and_then(|code| TYPE_NAMES.split(' ').nth(code));
        name.map_or(format!("type {code}"), |name| format!("type {name}"))
    })
}

impl TensorProto {
    pub fn from_array(name: &str, array: &Array) -> Self {
        let mut bytes = array.bytes().to_vec();
        swap_if_big_endian(&mut bytes, array.dtype());
        Self {
            name: Some(name.into()),
            dims: array.shape().iter().map(|&len| len as i64).collect(),
            data_type: code_of(array.dtype()),
            raw_data: Some(bytes.into()),
            ..Self::default()
        }
    }

    pub fn describe(&self) -> String {
        format!("tensor '{}'", self.name())
    }

    /// The type and shape, and the number of elements.
    pub fn layout(&self) -> Result<(DType, Vec<usize>, usize)> {
        let dtype = dtype_of(self.data_type.into())
            .map_err(|name| Error::unsupported(self.describe(), format!("{name} is not supported")))?;
        let shape = self.dims.iter().map(|&len| usize::try_from(len)).collect::<Result<Vec<_>, _>>();
        let shape = shape
            .map_err(|_| Error::shape(self.describe(), format!("{:?} has a negative size", self.dims)))?;
        let count = element_count(dtype, &shape).map_err(|error| error.within(&self.describe()))?;
        Ok((dtype, shape, count))
    }

    pub fn to_array(&self) -> Result<Array> {
        let (dtype, shape, count) = self.layout()?;
        if self.segment.is_some() {
            return Err(Error::unsupported(self.describe(), "it is stored in segments"));
        }
        if self.data_location == Some(EXTERNAL) {
            return Err(Error::invalid(
                self.describe(),
                "its data is in another file, but there is no folder to look in",
            ));
        }
        let array = match (&self.raw_data, dtype.format().kind) {
            (Some(raw), _) if raw.len() == count * dtype.size() => from_little_endian(dtype, &shape, raw),
            (Some(raw), _) => {
                Err(Error::shape("raw data", format!("{} bytes do not fill {dtype} {shape:?}", raw.len())))
            }
            (None, Kind::Single) => Array::new(&shape, &self.float_data),
            (None, Kind::Double) => Array::new(&shape, &self.double_data),
            (None, Kind::Bool) => {
                Array::new(&shape, &Vec::from_iter(self.int32_data.iter().map(|&x| x != 0)))
            }
            (None, Kind::Integer(Integer { bits: 64, signed: true })) => Array::new(&shape, &self.int64_data),
            (None, Kind::Integer(Integer { bits: 32.., signed: false })) => {
                from_low_bits(dtype, &shape, self.uint64_data.iter().copied())
            }
            (None, Kind::Integer(_) | Kind::Narrow(_)) => {
                from_low_bits(dtype, &shape, self.int32_data.iter().map(|&x| x as u64))
            }
        };
        array.map_err(|error| error.within(&self.describe()))
    }
}

fn from_little_endian(dtype: DType, shape: &[usize], raw: &[u8]) -> Result<Array> {
    let mut array = Array::from_bytes(dtype, shape, raw)?;
    array.fill_bytes(0..raw.len(), |bytes| swap_if_big_endian(bytes, dtype));
    Ok(array)
}

/// A typed field holds each element of a narrower type in the low bits of one entry.
fn from_low_bits(dtype: DType, shape: &[usize], entries: impl Iterator<Item = u64>) -> Result<Array> {
    let raw: Vec<_> = entries.flat_map(|entry| entry.to_le_bytes().into_iter().take(dtype.size())).collect();
    from_little_endian(dtype, shape, &raw)
}
