//! Reading a file within a limit, and writing one whole or not at all.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read};
use std::path::Path;

use crate::error::{Error, Result};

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

/// Lets `write` fill a new file, which takes the place of `path` once it is complete.
pub(crate) fn write_whole(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    let replace = || {
        // A link stays a link, and a device such as /dev/null stays a device.
        let target = path.canonicalize().unwrap_or_else(|_| path.into());
        let existing = fs::metadata(&target).ok();
        let is_regular = existing.as_ref().is_none_or(fs::Metadata::is_file);
        // Unlike a temporary file's, these permissions are the ones that the user's other files get.
        let temporary = match is_regular {
            true => tempfile::Builder::new().make_in(folder_of(&target), |name| File::create_new(name))?,
            false => tempfile::NamedTempFile::new()?,
        };
        let mut writer = BufWriter::new(temporary.as_file());
        write(&mut writer)?;
        writer.into_inner()?.sync_all()?;
        if !is_regular {
            return io::copy(&mut temporary.reopen()?, &mut File::create(&target)?).map(drop);
        }
        existing.map_or(Ok(()), |old| temporary.as_file().set_permissions(old.permissions()))?;
        temporary.persist(&target).map(drop).map_err(io::Error::from)
    };
    replace().map_err(|cause| failure(path, format!("it cannot be written: {cause}")))
}
