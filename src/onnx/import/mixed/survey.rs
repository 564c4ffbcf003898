//! What a file does not state and an import finds out: each tensor's type, and each node's work.

use std::collections::HashMap;

use crate::model::{Model, Op, OpKind, TensorId, TensorInfo};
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
        self.multiply_adds.insert(key(node).into(), multiply_adds(ops, model));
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

fn multiply_adds<'a>(ops: impl Iterator<Item = &'a Op>, model: &Model) -> u64 {
    let shape = |tensor: TensorId| model.tensors()[tensor.index()].shape();
    let count = |lengths: &[usize]| lengths.iter().product::<usize>() as u64;
    let of_op = |op: &Op| {
        let (input, output) = (|slot: usize| shape(op.inputs()[slot]), || shape(op.outputs()[0]));
        match op.kind() {
            OpKind::MatMul(_) => count(output()) * count(&input(0)[input(0).len() - 1..]),
            OpKind::Conv(_) => count(output()) * count(&input(1)[1..]),
            OpKind::ConvDataGrad(_) => count(input(0)) * count(&input(1)[1..]),
            OpKind::Lstm(_) => count(&input(0)[..2]) * (count(input(1)) + count(input(2))),
            OpKind::Scan(scan) => {
                let body = op.kind().bodies()[0].model();
                multiply_adds(Vec::from_iter(body.ops()).into_iter(), body).saturating_mul(scan.trips as u64)
            }
            _ => 0,
        }
    };
    ops.map(of_op).fold(0, u64::saturating_add)
}
