//! A writer of NumPy's `.npy` and `.npz` files.

use std::io::{self, Cursor, Write};

use ndarray::ArrayD;
use serde::{Deserialize, Serialize};
use tilewright_oracles::onnx::Number;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::elements::float_bits;
use crate::Float;

/// NumPy's types of real numbers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Type {
    Float32,
    Float16,
    Float64,
    Int64,
    Int32,
    Int16,
    Int8,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Bool,
}

/// Each with its letter and its size in a header.
const TYPES: [(Type, char, usize); 12] = [
    (Type::Float32, 'f', 4),
    (Type::Float16, 'f', 2),
    (Type::Float64, 'f', 8),
    (Type::Int64, 'i', 8),
    (Type::Int32, 'i', 4),
    (Type::Int16, 'i', 2),
    (Type::Int8, 'i', 1),
    (Type::Uint8, 'u', 1),
    (Type::Uint16, 'u', 2),
    (Type::Uint32, 'u', 4),
    (Type::Uint64, 'u', 8),
    (Type::Bool, 'b', 1),
];

impl Type {
    pub(super) fn all() -> Vec<Self> {
        TYPES.iter().map(|row| row.0).collect()
    }

    fn code(self) -> (char, usize) {
        let (_, letter, size) = TYPES[self as usize];
        (letter, size)
    }

    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The least and the greatest value, unless it is a floating type.
    pub(super) fn limits(self) -> Option<(i128, i128)> {
        match self.code() {
            ('i', size) => Some((-1 << (8 * size - 1), (1 << (8 * size - 1)) - 1)),
            ('u', size) => Some((0, (1 << (8 * size)) - 1)),
            ('b', _) => Some((0, 1)),
            _ => None,
        }
    }

    fn bits(self, x: Number) -> u64 {
        match self {
            Self::Float16 => float_bits(x.float(), Float::F16),
            Self::Float32 => (x.float() as f32).to_bits().into(),
            Self::Float64 => x.float().to_bits(),
            _ => x.integer() as u64,
        }
    }
}

/// How an array is laid out in its file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Format {
    pub(super) saved: Type,
    pub(super) fortran_order: bool,
    pub(super) big_endian: bool,
    /// From 1 to 3.
    pub(super) version: u8,
    /// The data starts at a multiple of 16 bytes, as in old files, and not of 64.
    pub(super) old_alignment: bool,
}

pub(super) fn npy(values: &ArrayD<Number>, format: Format) -> Vec<u8> {
    let (letter, size) = format.saved.code();
    let order = match (size, format.big_endian) {
        (1, _) => '|',
        (_, true) => '>',
        (_, false) => '<',
    };
    let lengths: Vec<_> = values.shape().iter().map(usize::to_string).collect();
    let shape = lengths.join(", ") + if lengths.len() == 1 { "," } else { "" };
    let fortran = if format.fortran_order { "True" } else { "False" };
    let header =
        format!("{{'descr': '{order}{letter}{size}', 'fortran_order': {fortran}, 'shape': ({shape}), }}");

    let mut bytes = [&b"\x93NUMPY"[..], &[format.version, 0]].concat();
    let length_bytes = if format.version == 1 { 2 } else { 4 };
    let start = bytes.len() + length_bytes;
    let end = (start + header.len() + 1).next_multiple_of(if format.old_alignment { 16 } else { 64 });
    bytes.extend(&(end - start).to_le_bytes()[..length_bytes]);
    bytes.extend(format!("{header:width$}\n", width = end - start - 1).bytes());
    for &x in if format.fortran_order { values.t() } else { values.view() } {
        let element = &format.saved.bits(x).to_le_bytes()[..size];
        if format.big_endian { bytes.extend(element.iter().rev()) } else { bytes.extend(element) }
    }
    bytes
}

/// NumPy itself always writes the `zip64` fields.
pub(super) fn npz(members: &[(&str, Vec<u8>)], deflated: bool, zip64: bool) -> io::Result<Vec<u8>> {
    let method = if deflated { CompressionMethod::Deflated } else { CompressionMethod::Stored };
    let options = SimpleFileOptions::default().compression_method(method).large_file(zip64);
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(format!("{name}.npy"), options.compression_level(deflated.then_some(1)))?;
        archive.write_all(bytes)?;
    }
    Ok(archive.finish()?.into_inner())
}
