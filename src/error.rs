//! The one error type of the library.

mod need;

pub use need::{Footprint, MemoryNeed};

use crate::tile::TileId;

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and with which thing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's message shows what its fields mean")]
pub enum Error {
    /// Shapes, axes or indices break a rule of the operation.
    #[error("{what}: {cause}")]
    #[non_exhaustive]
    Shape { what: String, cause: String },

    /// Element types break a rule of the operation.
    #[error("{what}: {cause}")]
    #[non_exhaustive]
    Type { what: String, cause: String },

    /// Some other argument makes no sense.
    #[error("{what}: {cause}")]
    #[non_exhaustive]
    Invalid { what: String, cause: String },

    /// The request makes sense, but is not implemented.
    #[error("{what}: {cause}")]
    #[non_exhaustive]
    Unsupported { what: String, cause: String },

    /// A stated limit is exceeded.
    #[error("{what} is {size}, above the limit of {limit}")]
    #[non_exhaustive]
    TooLarge { what: String, size: u128, limit: u128 },

    /// A model's graph and code would take more of the host's memory than
    /// [`Options::compile_limit`](crate::model::Options::compile_limit) allows.
    #[error(
        "{what}{}compiling needs more than the limit of {} MiB of host memory",
        if what.is_empty() { "" } else { ": " },
        limit >> 20
    )]
    #[non_exhaustive]
    CompileLimit { what: String, limit: u64 },

    /// An element of a variable has no tile.
    #[error("element {element} of variable '{variable}' is not mapped to a tile")]
    #[non_exhaustive]
    Unmapped { variable: String, element: usize },

    /// An element that a compute set writes is also used through another of its fields.
    #[error(
        "race in compute set '{step}': element {element} of '{variable}' is written by {writer} and {other}"
    )]
    #[non_exhaustive]
    Race { step: String, variable: String, element: usize, writer: String, other: String },

    /// A written view holds an element twice, or holds a constant.
    #[error("'{step}' cannot write '{variable}': {cause}")]
    #[non_exhaustive]
    AliasedWrite { step: String, variable: String, cause: String },

    /// Code and data do not fit a tile. `largest` lists what fills it at its fullest step, in bytes.
    #[error(
        "{tile} is out of memory: it needs {needed} bytes and has {available}. {need}; the largest are {}",
        list_sizes(largest)
    )]
    #[non_exhaustive]
    OutOfMemory {
        tile: TileId,
        needed: u64,
        available: u64,
        largest: Vec<(String, u64)>,
        need: Box<MemoryNeed>,
    },

    /// The plan checker disagrees with the compiler. This is a bug in tilewright.
    #[error("the compiled plan is wrong at '{step}': {cause}")]
    #[non_exhaustive]
    BadPlan { step: String, cause: String },

    /// No stream, host tensor or program goes by this name.
    #[error("there is no {kind} '{name}'")]
    #[non_exhaustive]
    Unknown { kind: &'static str, name: String },

    /// A stream is unconnected, or its host side does not fit it.
    #[error("stream '{stream}': {cause}")]
    #[non_exhaustive]
    Stream { stream: String, cause: String },

    /// A vertex stopped the run.
    #[error("'{step}' stopped on {tile}: {cause}")]
    #[non_exhaustive]
    Fault { step: String, tile: TileId, cause: String },

    /// A floating-point trap fired.
    #[error("'{step}' trapped on {tile}: {cause} in '{variable}'")]
    #[non_exhaustive]
    Trap { step: String, tile: TileId, variable: String, cause: &'static str },

    /// The program reached an abort.
    #[error("the program aborted: {message}")]
    #[non_exhaustive]
    Aborted { message: String },

    /// A run reached [`EngineOptions::round_limit`](crate::EngineOptions::round_limit).
    #[error("the program does not end: its loops have gone round {rounds} times")]
    #[non_exhaustive]
    Runaway { rounds: u64 },

    /// A file cannot be read or written, or is not what it should be.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File { path: std::path::PathBuf, cause: String },

    /// Replicas took different paths to a collective.
    #[error("replicas disagree about a collective: {cause}")]
    #[non_exhaustive]
    Divergence { cause: String },
}

fn list_sizes(items: &[(String, u64)]) -> String {
    let items: Vec<_> = items.iter().map(|(name, bytes)| format!("'{name}' ({bytes})")).collect();
    items.join(", ")
}

/// Constructors, for custom kernels and ops as well as ours.
impl Error {
    /// An [`Error::Shape`].
    pub fn shape(what: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::Shape { what: what.into(), cause: cause.into() }
    }

    /// An [`Error::Type`].
    pub fn dtype(what: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::Type { what: what.into(), cause: cause.into() }
    }

    /// An [`Error::Invalid`].
    pub fn invalid(what: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::Invalid { what: what.into(), cause: cause.into() }
    }

    /// An [`Error::Unsupported`].
    pub fn unsupported(what: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::Unsupported { what: what.into(), cause: cause.into() }
    }
}

impl Error {
    /// Puts the file, node or tensor that the error arose in before its message.
    pub(crate) fn within(mut self, context: &str) -> Self {
        if let Self::Shape { what, .. }
        | Self::Type { what, .. }
        | Self::Invalid { what, .. }
        | Self::Unsupported { what, .. }
        | Self::CompileLimit { what, .. }
        | Self::TooLarge { what, .. } = &mut self
        {
            *what = if what.is_empty() { context.into() } else { format!("{context}: {what}") };
        }
        self
    }
}

/// Refuses a size above its limit; `what` is only built on failure.
pub(crate) fn check_limit(size: u128, limit: usize, what: impl FnOnce() -> String) -> Result<()> {
    if size > limit as u128 {
        return Err(Error::TooLarge { what: what(), size, limit: limit as u128 });
    }
    Ok(())
}
