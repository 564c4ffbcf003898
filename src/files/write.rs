//! Writing a file whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::NamedTempFile;

use super::{failure, folder_of};
use crate::error::{Error, Result};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// The temporary files that are being written. Each is made and renamed under this lock.
static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// What a path leads to.
enum Place {
    /// A file to replace, with the permissions that it has if it exists. A link to it stays a link.
    File(PathBuf, Option<Permissions>),
    /// A device, a pipe, or a descriptor that the shell opened. It is appended to.
    Stream(PathBuf),
    Stdout,
    Stderr,
}

impl Place {
    fn of(path: &Path) -> io::Result<Self> {
        let existing = match fs::metadata(path) {
            Ok(found) if found.is_dir() => return Err(io::Error::other("it is a folder")),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            found => found.ok(),
        };
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let folder = folder_of(&path);
            let missing = |_| io::Error::other(format!("there is no folder {}", folder.display()));
            let folder = folder.canonicalize().map_err(missing)?;
            if folder == Path::new("/dev/fd") || (folder.starts_with("/proc") && folder.ends_with("fd")) {
                // Opened again by name, these two would have positions of their own, or be refused as sockets.
                return match path.file_name().and_then(|name| name.to_str()) {
                    _ if existing.is_none() => Err(io::Error::other("that descriptor is not open")),
                    Some("1") => Ok(Self::Stdout),
                    Some("2") => Ok(Self::Stderr),
                    _ => Ok(Self::Stream(path)),
                };
            }
            let Ok(target) = path.read_link() else { break };
            path = folder.join(target);
        }
        // `Path` itself overlooks a last "/" or "/.".
        let spelling = path.as_os_str().as_encoded_bytes();
        if !path.file_name().is_some_and(|name| spelling.ends_with(name.as_encoded_bytes())) {
            return Err(io::Error::other("it names a folder"));
        }
        Ok(match existing {
            Some(found) if !found.is_file() => Self::Stream(path),
            _ => Self::File(path, existing.map(|found| found.permissions())),
        })
    }
}

/// A temporary file beside its target, which [`abandon_writes`] knows of for as long as it lives.
struct Unfinished(Option<NamedTempFile>);

impl Unfinished {
    fn beside(target: &Path) -> io::Result<Self> {
        let mut names = unfinished();
        // Unlike a temporary file's, these permissions are the ones that the user's other files get.
        let file = tempfile::Builder::new().make_in(folder_of(target), |name| File::create_new(name))?;
        names.push(file.path().into());
        Ok(Self(Some(file)))
    }

    fn file(&self) -> &File {
        self.0.as_ref().expect("it is only taken at the end").as_file()
    }

    /// Renames the file to `target`, or without one removes it.
    fn end(&mut self, target: Option<&Path>) -> io::Result<()> {
        let Some(file) = self.0.take() else { return Ok(()) };
        let mut names = unfinished();
        names.retain(|name| name != file.path());
        match target {
            Some(target) => file.persist(target).map(drop).map_err(io::Error::from),
            None => file.close(),
        }
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.end(None).ok();
    }
}

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes the temporary files of all writes in progress, and runs `exit` while none can begin or end.
///
/// A program calls this from a thread that waits for Ctrl-C, and ends the process in `exit`. The files that were to
/// be replaced stay as they are.
pub fn abandon_writes<T>(exit: impl FnOnce() -> T) -> T {
    let names = unfinished();
    for name in names.iter() {
        fs::remove_file(name).ok();
    }
    exit()
}

/// Runs a short write of several files, which [`abandon_writes`] waits for.
pub(crate) fn uninterrupted<T>(write: impl FnOnce() -> T) -> T {
    let _held = unfinished();
    write()
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    failure(path, format!("it cannot be written: {cause}"))
}

/// Fails if a file could not be saved here, or if the one that is here is write-protected. It changes nothing, and
/// is meant to come before long work.
pub fn check_writable(path: impl AsRef<Path>) -> Result<()> {
    let check = || match Place::of(path.as_ref())? {
        Place::File(target, existing) => {
            if existing.is_some() {
                File::options().write(true).open(&target)?;
            }
            Unfinished::beside(&target).map(drop)
        }
        // To open and close a pipe would tell its reader that all has been written.
        Place::Stream(_) | Place::Stdout | Place::Stderr => Ok(()),
    };
    check().map_err(|cause| unwritable(path.as_ref(), cause))
}

/// Lets `write` fill a new file, which takes the place of `path` once it is complete.
pub(crate) fn write_whole(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    let save = || match Place::of(path)? {
        Place::File(target, permissions) => {
            let mut new = Unfinished::beside(&target)?;
            permissions.map_or(Ok(()), |old| new.file().set_permissions(old))?;
            fill(new.file(), write)?;
            new.file().sync_all()?;
            new.end(Some(&target))
        }
        Place::Stream(target) => append(File::options().append(true).open(target)?, write),
        Place::Stdout => append(io::stdout(), write),
        Place::Stderr => append(io::stderr(), write),
    };
    save().map_err(|cause| unwritable(path, cause))
}

fn fill(file: &File, write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    write(&mut writer)?;
    writer.flush()
}

/// An archive's writer seeks, which a stream cannot, so the bytes pass through a file that has no name.
fn append(
    mut stream: impl Write,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let mut staged = tempfile::tempfile()?;
    fill(&staged, write)?;
    staged.rewind()?;
    io::copy(&mut staged, &mut stream)?;
    stream.flush()
}
