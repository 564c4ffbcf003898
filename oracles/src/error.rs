//! The one error that data can cause.

use std::fmt;

/// A label or an index that names no entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutOfRange {
    /// The label or index, as it was given.
    pub index: i64,
    /// How many entries there are.
    pub size: usize,
}

impl fmt::Display for OutOfRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "index {} is out of range for {} entries", self.index, self.size)
    }
}

impl std::error::Error for OutOfRange {}
