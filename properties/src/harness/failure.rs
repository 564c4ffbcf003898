//! What went wrong in one case, be it a wrong result, an error or a panic.

use std::cell::Cell;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::time::Duration;

use super::severity::Severity;

/// Why a case failed. Any error converts to one, so `?` works inside a check.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(super) summary: String,
    pub(super) detail: String,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Other,
    /// An output of floats is wrong.
    Wrong(Severity),
    /// The engine stopped a loop.
    Runaway,
    /// The watchdog gave up.
    Hang,
    /// The case was not run, since its property refuses it.
    Invalid,
}

/// What tells failures apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Signature {
    /// The words of the summary's first line, without numbers, so that shapes and ids do not count.
    pub(super) words: String,
    pub(super) kind: Kind,
}

impl Failure {
    /// A failure with a one-line `summary` and any amount of `detail`.
    ///
    /// Two failures count as the same if their summaries agree apart from numbers. Shrinking keeps to the same
    /// failure and a campaign reports each once, so put whatever else varies with the case in `detail`.
    pub fn new(summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { summary: summary.into(), detail: detail.into(), kind: Kind::Other }
    }

    /// Adds a line to the detail.
    pub(crate) fn note(&mut self, line: &str) {
        self.detail = format!("{}\n{line}", self.detail.trim_end());
    }

    pub(super) fn hang(patience: Duration) -> Self {
        let detail = format!(
            "It was given up on after {patience:?}. If it is only slow, set TILEWRIGHT_PATIENCE to more seconds."
        );
        Self { kind: Kind::Hang, ..Self::new("the case does not end", detail) }
    }

    /// The engine's round limit was reached, which takes long enough that shrinking must ration such runs.
    pub(crate) fn runaway(error: &tilewright::Error) -> Self {
        Self { kind: Kind::Runaway, ..error.into() }
    }

    pub(super) fn is_endless(&self) -> bool {
        matches!(self.kind, Kind::Runaway | Kind::Hang)
    }

    /// Whether the library refused the case for its size. An error comes here as text, whatever wraps it.
    pub(super) fn is_for_lack_of_room(&self) -> bool {
        [" is out of memory: it needs ", ", above the limit of "]
            .iter()
            .any(|words| self.summary.contains(words))
    }

    pub(super) fn signature(&self) -> Signature {
        let line = self.summary.lines().next().unwrap_or_default();
        Signature { words: line.chars().filter(|c| c.is_alphabetic()).collect(), kind: self.kind }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", format!("{}\n{}", self.summary, self.detail).trim_end())
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        let causes = std::iter::successors(error.source(), |cause| cause.source());
        Self::new(format!("error: {error}"), causes.map(|cause| format!("{cause}\n")).collect::<String>())
    }
}

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static LOCATION: Cell<Option<String>> = const { Cell::new(None) };
}

/// Runs `body`, turning a panic into a failure. Shrinking may panic thousands of times, so these are not printed;
/// panics elsewhere in the process are.
pub(crate) fn catching(body: &mut dyn FnMut() -> Result<(), Failure>) -> Result<(), Failure> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if CATCHING.get() {
                LOCATION.set(info.location().map(|location| format!("at {location}")));
            } else {
                previous(info);
            }
        }));
    });
    let outer = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(body));
    CATCHING.set(outer);
    result.unwrap_or_else(|payload| {
        let owned = payload.downcast_ref::<String>().map(String::as_str);
        let message = owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Failure::new(format!("panic: {message}"), LOCATION.take().unwrap_or_default()))
    })
}
