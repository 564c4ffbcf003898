//! A limit on the host memory that a graph and its compiled code take.
//!
//! A few bytes of a model can ask for billions of vertices or moves. So whatever adds to a graph, or to the tables
//! compiled from it, counts its bytes here, and compiling stops at the limit rather than when the host runs out.

use crate::error::{Error, Result};

/// The most regions in one view. They are listed all at once, before anything can count them.
pub(super) const MAX_REGIONS: usize = 1 << 21;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    spent: usize,
    limit: usize,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { spent: 0, limit }
    }

    /// Raises the limit.
    pub fn grant(&mut self, bytes: usize) {
        self.limit = self.limit.saturating_add(bytes);
    }

    /// Counts bytes that stay allocated. If they are too many, the next check fails.
    pub fn charge(&mut self, bytes: usize) {
        self.spent = self.spent.saturating_add(bytes);
    }

    /// Counts bytes that will stay allocated, and fails if they are too many.
    pub fn spend(&mut self, bytes: usize) -> Result<()> {
        self.charge(bytes);
        self.check(0)
    }

    /// Fails unless there is room for this many bytes more.
    pub fn check(self, bytes: usize) -> Result<()> {
        let needed = self.spent.saturating_add(bytes);
        if needed > self.limit {
            return Err(Error::CompileLimit { what: String::new(), limit: self.limit as u64 });
        }
        Ok(())
    }
}
