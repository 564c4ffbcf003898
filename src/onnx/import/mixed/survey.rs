//! What a file does not state and an import finds out: each tensor's type, and each node's work.

use std::collections::HashMap;

use crate::model::{Model, Op, TensorInfo};
use crate::numeric::DType;
use crate::onnx::proto::NodeProto;

/// A branch that was not built has no entries.
#[derive(Default)]
pub(in crate::onnx::import) struct Survey {
    /// The type on the device, and the rank.
    types: HashMap<String, (DType, usize)>,
    /// By the node's first output.
    multiply_adds: HashMap<String, u64>,
    pub trained: Vec<String>,
    pub notices: Vec<String>,
}

impl Survey {
    pub fn note_type(&mut self, name: &str, tensor: &TensorInfo) {
        self.types.insert(name.into(), (tensor.dtype(), tensor.shape().len()));
    }

    pub fn note_work<'a>(&mut self, node: &NodeProto, ops: impl Iterator<Item = &'a Op>, model: &Model) {
        self.multiply_adds
            .insert(key(node).into(), ops.map(|op| model.multiply_adds(op)).fold(0, u64::saturating_add));
    }

    pub(super) fn dtype(&self, name: &str) -> Option<DType> {
        self.types.get(name).map(|&(dtype, _)| dtype)
    }

    pub(super) fn rank(&self, name: &str) -> Option<usize> {
        self.types.get(name).map(|&(_, rank)| rank)
    }

    pub(super) fn multiply_adds(&self, node: &NodeProto) -> u64 {
        self.multiply_adds.get(key(node)).copied().unwrap_or(0)
    }
}

/// Unlike its name, this tells a node from all others.
pub(super) fn key(node: &NodeProto) -> &str {
    node.output.iter().map(String::as_str).find(|name| !name.is_empty()).unwrap_or("")
}
