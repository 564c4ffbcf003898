//! Where a command saves: checked before the work, and left as it was by an interruption.

use std::fmt;
use std::path::Path;

use anyhow::{Context, ensure};
use tilewright::files;

/// What a file holds. An output may replace an input only of its own kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Model,
    Arrays,
    ExternalData,
    Page,
    Trace,
    Checkpoint,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Model => "model",
            Self::Arrays => "arrays",
            Self::ExternalData => "external data",
            Self::Checkpoint => "checkpoint",
            Self::Trace => "trace",
            Self::Page => "web page",
        })
    }
}

/// A file that can be written.
pub struct Output<'a> {
    flag: &'static str,
    path: &'a Path,
    kind: Kind,
}

impl<'a> Output<'a> {
    pub fn new(flag: &'static str, path: &'a Path, kind: Kind) -> anyhow::Result<Self> {
        files::check_writable(path)?;
        Ok(Self { flag, path, kind })
    }

    /// Refuses to replace an input of another kind, by whatever name or link the two are reached.
    pub fn spare(&self, input: &Path, kind: Kind) -> anyhow::Result<()> {
        let (flag, path) = (self.flag, self.path.display());
        ensure!(
            kind == self.kind || !is_same_file(self.path, input),
            "{flag} {path} would replace the {kind} in {}; choose another file for the {}",
            input.display(),
            self.kind
        );
        Ok(())
    }

    /// Refuses to share a file with another output.
    pub fn avoid(&self, other: &Self) -> anyhow::Result<()> {
        ensure!(!is_same_place(self.path, other.path), "{} and {} name the same file", self.flag, other.flag);
        Ok(())
    }

    /// Lets `write` save the file through the library.
    pub fn save(&self, write: impl FnOnce(&Path) -> tilewright::Result<()>) -> anyhow::Result<()> {
        clean_up_on_signal()?;
        Ok(write(self.path)?)
    }
}

/// A terminal or a pipe loses nothing by being both read and written, and to open one may block.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a.is_file() && b.is_file() && same_file::is_same_file(a, b).unwrap_or(false)
}

/// Likewise for two outputs, which need not exist yet.
fn is_same_place(a: &Path, b: &Path) -> bool {
    let is_new = |path: &Path| !path.exists();
    is_same_file(a, b) || is_new(a) && std::path::absolute(a).ok() == std::path::absolute(b).ok()
}

/// Refuses a folder that could not be made or written in, without making it.
pub fn check_folder(folder: &Path) -> anyhow::Result<()> {
    let nearest = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(Path::new("."));
    ensure!(nearest.is_dir(), "{} is not a folder", nearest.display());
    tempfile::tempfile_in(nearest).with_context(|| format!("{} cannot be written", nearest.display()))?;
    Ok(())
}

/// From now on, Ctrl-C and SIGTERM remove what is half written before they end the process.
#[cfg(unix)]
pub fn clean_up_on_signal() -> anyhow::Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};

    // A host's signals are its own.
    if let Some(stop) = crate::host::stop_flag() {
        crate::host::leave_if_stopped(Some(&stop));
        return Ok(());
    }
    // Once this signal is caught, a write past the limit on a file's size is an error like any other.
    signal_hook::flag::register(SIGXFSZ, Default::default())?;
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new().spawn(move || {
        for signal in signals.forever() {
            files::abandon_writes(|| signal_hook::low_level::emulate_default_handler(signal)).ok();
        }
    })?;
    Ok(())
}

#[cfg(not(unix))]
pub fn clean_up_on_signal() -> anyhow::Result<()> {
    Ok(())
}
