//! NumPy's `.npy` and `.npz` files: compressed or not, in C or Fortran order, in either byte order.
//!
//! ```
//! use tilewright::{Array, arrays};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("results.npz");
//! let named = [("layer/output".to_owned(), Array::new(&[2], &[1.5f32, 2.5])?)];
//! arrays::write(&path, &named)?;
//! assert_eq!(arrays::read(&path)?, named);
//! # Ok::<(), tilewright::Error>(())
//! ```

mod convert;
mod npy;

use std::io::{self, Cursor};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::error::{Result, check_limit};
use crate::files::{self, failure};
use crate::numeric::{Array, DType};
pub(crate) use convert::{Converted, convert_array};
use npy::Npy;
pub use npy::stored_type;

/// What the compressed arrays that are read from one archive may inflate to.
const MAX_INFLATED_BYTES: usize = 1 << 30;
const SUFFIX: &str = ".npy";

/// Reads every array of a `.npz` file, or the one of a `.npy` file, whose name is empty.
///
/// float64 becomes f32, int8 and int16 become i32, uint16 becomes u32, and uint64 becomes i64; [`read_as_saved`]
/// converts nothing. A file holds at most 2 GiB, and its compressed arrays may inflate to 1 GiB.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<(String, Array)>> {
    read_all(path.as_ref(), |saved| match saved {
        DType::I8 | DType::I16 => DType::I32,
        DType::U16 => DType::U32,
        DType::U64 => DType::I64,
        _ => saved.on_device(),
    })
}

/// [`read`], with each array in the type that the file has.
pub fn read_as_saved(path: impl AsRef<Path>) -> Result<Vec<(String, Array)>> {
    read_all(path.as_ref(), |saved| saved)
}

fn read_all(path: &Path, wanted: fn(DType) -> DType) -> Result<Vec<(String, Array)>> {
    let mut file = ArrayFile::new(path, files::read(path)?)?;
    let names = file.names();
    names.into_iter().map(|name| file.read(&name, &wanted).map(|read| (name, read.array))).collect()
}

/// Writes a `.npz` file, whole or not at all. NumPy has neither bf16 nor FP8: see [`stored_type`].
pub fn write(path: impl AsRef<Path>, arrays: &[(String, Array)]) -> Result<()> {
    let path = path.as_ref();
    let is_storable = |name: &str| !name.contains('\0') && name.len() + SUFFIX.len() <= u16::MAX.into();
    if let Some((name, _)) = arrays.iter().find(|(name, _)| !is_storable(name)) {
        return Err(failure(path, format!("an archive cannot hold the name {name:?}")));
    }
    files::write_whole(path, |file| {
        let mut archive = ZipWriter::new(file);
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        for (name, array) in arrays {
            archive.start_file(format!("{name}{SUFFIX}"), options)?;
            npy::write(&mut archive, array)?;
        }
        archive.finish().map(drop).map_err(io::Error::from)
    })
}

/// A `.npy` or `.npz` file, whose arrays are decoded only when they are asked for.
pub(crate) struct ArrayFile<'a> {
    path: &'a Path,
    contents: Contents,
    inflated: u128,
}

enum Contents {
    One(Vec<u8>),
    Archive(ZipArchive<Cursor<Vec<u8>>>),
}

impl<'a> ArrayFile<'a> {
    pub fn recognises(bytes: &[u8]) -> bool {
        bytes.starts_with(npy::MAGIC) || bytes.starts_with(b"PK")
    }

    pub fn new(path: &'a Path, bytes: Vec<u8>) -> Result<Self> {
        let foreign = |cause| failure(path, format!("not a .npy or .npz file, or a truncated one: {cause}"));
        let contents = match bytes.starts_with(npy::MAGIC) {
            true => Contents::One(bytes),
            false => Contents::Archive(ZipArchive::new(Cursor::new(bytes)).map_err(foreign)?),
        };
        Ok(Self { path, contents, inflated: 0 })
    }

    pub fn names(&self) -> Vec<String> {
        match &self.contents {
            Contents::One(_) => vec![String::new()],
            Contents::Archive(archive) => archive
                .file_names()
                .flatten()
                .filter_map(|name| name.strip_suffix(SUFFIX).map(Into::into))
                .collect(),
        }
    }

    /// One of the [`Self::names`], in the type that is `wanted` for the saved one.
    pub fn read(&mut self, name: &str, wanted: &dyn Fn(DType) -> DType) -> Result<Converted> {
        let path = self.path;
        let in_file = |error: crate::Error| error.within(&path.display().to_string());
        let archive = match &mut self.contents {
            Contents::One(bytes) => {
                return Npy::open(&bytes[..], bytes.len() as u64)
                    .and_then(|npy| npy.read(wanted))
                    .map_err(in_file);
            }
            Contents::Archive(archive) => archive,
        };
        let what = format!("array '{name}'");
        let entry = archive.by_name(&format!("{name}{SUFFIX}"));
        let entry = entry.map_err(|cause| failure(path, format!("{what} cannot be read: {cause}")))?;
        let size = entry.size();
        if entry.compression() != CompressionMethod::Stored {
            self.inflated += u128::from(size);
            let inflated = || format!("the size in bytes that the archive inflates to with {what}");
            check_limit(self.inflated, MAX_INFLATED_BYTES, inflated).map_err(in_file)?;
        }
        let read = Npy::open(io::BufReader::new(entry), size).and_then(|npy| npy.read(wanted));
        read.map_err(|error| in_file(error.within(&what)))
    }
}
