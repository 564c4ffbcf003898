//! Files are read within a limit, and written whole or not at all. A program that saves through this crate can
//! [check a path](check_writable) before its work and [clean up](abandon_writes) when it is interrupted.

#[doc(hidden)]
pub mod page;
mod write;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use crate::error::{Error, Result};
pub use write::{abandon_writes, check_writable};
pub(crate) use write::{uninterrupted, write_whole};

/// Protobuf's own limit, which serves for arrays too.
pub(crate) const MAX_FILE_BYTES: usize = i32::MAX as usize;
/// What a gzipped file may inflate to.
const MAX_GUNZIPPED_BYTES: usize = 1 << 29;

pub(crate) fn failure(path: &Path, cause: impl Display) -> Error {
    Error::File { path: path.into(), cause: cause.to_string() }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file's bytes, inflated if it is gzipped.
pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    let unreadable = |cause: io::Error| failure(path, format!("it cannot be read: {cause}"));
    let too_large = |verb, limit| failure(path, format!("it {verb} more than the limit of {limit} bytes"));
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    let stored = file.get_ref().metadata().map_err(unreadable)?.len();
    if stored > MAX_FILE_BYTES as u64 {
        return Err(too_large("holds", MAX_FILE_BYTES));
    }
    let (reader, verb, limit): (Box<dyn Read>, _, _) =
        match file.fill_buf().map_err(unreadable)?.starts_with(&[0x1f, 0x8b]) {
            true => {
                (Box::new(flate2::bufread::MultiGzDecoder::new(file)), "inflates to", MAX_GUNZIPPED_BYTES)
            }
            false => (Box::new(file), "holds", MAX_FILE_BYTES),
        };
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(stored as usize).map_err(|cause| unreadable(cause.into()))?;
    reader.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() > limit {
        return Err(too_large(verb, limit));
    }
    Ok(bytes)
}

/// Spells out the control characters and line separators in a name from a file, so that it can neither add a line
/// to what is printed nor steer a terminal.
#[doc(hidden)]
pub fn one_line(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
