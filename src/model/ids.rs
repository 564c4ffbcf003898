//! The handles of a model's tensors and ops.

use std::fmt;

/// A tensor of a [`Model`](super::Model). It stays valid in the model's clones and plans.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TensorId {
    pub(super) model: u32,
    pub(super) index: u32,
}

impl TensorId {
    /// Its place in [`Model::tensors`](super::Model::tensors).
    pub fn index(self) -> usize {
        self.index as usize
    }
}

impl fmt::Debug for TensorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t{}", self.index)
    }
}

/// An op of a [`Model`](super::Model). It stays valid in the model's clones and plans.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OpId {
    pub(super) model: u32,
    pub(super) index: u32,
}

impl OpId {
    /// The number of ops that were added before it.
    pub fn index(self) -> usize {
        self.index as usize
    }
}

impl fmt::Debug for OpId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "op{}", self.index)
    }
}
