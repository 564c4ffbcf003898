//! Files as other programs write them, and the properties of tilewright's readers.
//!
//! The writers here follow the formats' own descriptions and share nothing with `src/`.

pub(crate) mod arrays;
pub(crate) mod elements;
mod numpy;
pub(crate) mod protobuf;
pub(crate) mod tensors;

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::{Strategy, prop_oneof};
use proptest::sample::select;
use serde::{Deserialize, Serialize};

use crate::data::{Data, Kind};
use crate::{Failure, strategy};

/// The most elements of one array in a file.
const MAX_ELEMENTS: usize = 1 << 18;

/// How a whole file is compressed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Gzip {
    None,
    Whole,
    /// As parallel compressors and `cat a.gz b.gz` leave it.
    TwoMembers,
}

impl Gzip {
    fn any() -> impl Strategy<Value = Self> {
        select(&[Self::None, Self::None, Self::None, Self::Whole, Self::TwoMembers][..])
    }

    fn apply(self, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let member = |part: &[u8]| {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(part).and_then(|()| encoder.finish())
        };
        let (front, back) = bytes.split_at(bytes.len() / 2);
        match self {
            Self::None => Ok(bytes),
            Self::Whole => member(&bytes),
            Self::TwoMembers => Ok([member(front)?, member(back)?].concat()),
        }
    }
}

/// Usually small. The others pass a reader's buffer, deflate's window and a 16-bit count.
fn any_shape() -> impl Strategy<Value = Vec<usize>> {
    let long = (select(&[8192usize, 32768, 65536][..]), 1..40usize, 1..4usize);
    let long = long.prop_map(|(edge, excess, rows)| vec![rows, (edge + excess).div_ceil(rows)]);
    prop_oneof![30 => strategy::shape(4, 60), 9 => strategy::shape(3, 3000), 1 => long]
}

fn check_shape(shape: &[usize]) -> Result<(), String> {
    match shape.len() <= 8 && strategy::volume(shape) <= MAX_ELEMENTS {
        true => Ok(()),
        false => Err(format!("{shape:?} may have 8 axes and {MAX_ELEMENTS} elements at most")),
    }
}

/// Mostly the kinds that fill a type's whole width.
fn any_data() -> impl Strategy<Value = Data> {
    Data::of(select(&[Kind::Exact, Kind::Moderate, Kind::Wide, Kind::Wide, Kind::Special][..]))
}

/// An error names a temporary folder, which differs from run to run, so it cannot be a failure's heading.
fn without_paths(heading: &str, cause: &dyn std::fmt::Display) -> Failure {
    Failure::new(heading, cause.to_string())
}
