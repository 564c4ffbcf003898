//! ONNX's tensors to arrays and back.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path};

use super::proto::TensorProto;
use crate::error::{Error, Result};
use crate::numeric::{Array, DType, Integer, Kind, element_count, swap_if_big_endian};

const TYPE_NAMES: &str = "undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 \
                          uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 \
                          float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0";

const EXTERNAL: i32 = 1;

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

    fn describe(&self) -> String {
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

    /// Brings data that lies in another file into the tensor, and gives its bytes. `budget` is the most to read.
    pub fn inline_external_data(&mut self, folder: &Path, budget: usize) -> Result<usize> {
        // A type that is not supported is reported later, with everything else that is not.
        if self.data_location != Some(EXTERNAL) || dtype_of(self.data_type.into()).is_err() {
            return Ok(0);
        }
        let (dtype, _, count) = self.layout()?;
        let entry = |key: &str| {
            self.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
        };
        let location = entry("location").unwrap_or("");
        let refuse = |cause: String| {
            Error::invalid(self.describe(), format!("its external data '{location}' {cause}"))
        };
        let number = |key: &str, default: u64| {
            entry(key).map_or(Ok(default), |text| {
                text.parse().map_err(|_| refuse(format!("has the {key} '{text}'")))
            })
        };
        let bytes = count * dtype.size();
        let (offset, length) = (number("offset", 0)?, number("length", bytes as u64)?);
        if length != bytes as u64 {
            return Err(refuse(format!("has {length} bytes, but the tensor needs {bytes}")));
        }
        if bytes > budget {
            return Err(refuse("takes the model past its limit of 2 GiB".into()));
        }

        let outside = || refuse("lies outside the model's folder".into());
        let unreadable = |cause: std::io::Error| refuse(format!("cannot be read: {cause}"));
        if !Path::new(location)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(outside());
        }
        // A link could lead out too.
        let path = folder.join(location).canonicalize().map_err(unreadable)?;
        if !path.starts_with(folder.canonicalize().map_err(unreadable)?) {
            return Err(outside());
        }
        let found = path.metadata().map_err(unreadable)?;
        if !found.is_file() || found.len() < offset.saturating_add(length) {
            return Err(refuse(format!("is not a file with {length} bytes at offset {offset}")));
        }
        let mut file = std::fs::File::open(path).map_err(unreadable)?;
        let mut data = Vec::new();
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.take(length).read_to_end(&mut data))
            .map_err(unreadable)?;
        (self.raw_data, self.data_location) = (Some(data.into()), None);
        self.external_data.clear();
        Ok(bytes)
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
