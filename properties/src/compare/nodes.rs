//! A model's ops, in the groups that a comparison speaks of.

use std::collections::HashSet;

use tilewright::model::{Model, Op, TensorId};

/// The ops in a row that have one name, or an op that has none.
pub(super) struct Node<'a> {
    pub(super) name: String,
    pub(super) ops: Vec<&'a Op>,
    /// The outputs that are anchored, or that none of its own ops reads.
    pub(super) results: Vec<TensorId>,
}

impl<'a> Node<'a> {
    pub(super) fn all_of(model: &'a Model) -> Vec<Self> {
        let (ops, anchors) = (model.ops().collect::<Vec<_>>(), anchors(model));
        let node = |ops: &[&'a Op]| {
            let read: HashSet<&TensorId> = ops.iter().flat_map(|op| op.inputs()).collect();
            let outputs = ops.iter().flat_map(|op| op.outputs());
            let results = outputs.filter(|output| !read.contains(output) || anchors.contains(output));
            let name = ops[0].name().map_or_else(|| format!("{:?}", ops[0].id()), str::to_owned);
            Self { name, ops: ops.to_vec(), results: results.copied().collect() }
        };
        ops.chunk_by(|a, b| a.name().is_some() && a.name() == b.name()).map(node).collect()
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = TensorId> {
        self.ops.iter().flat_map(|op| op.inputs()).copied()
    }

    pub(super) fn outputs(&self) -> impl Iterator<Item = TensorId> {
        self.ops.iter().flat_map(|op| op.outputs()).copied()
    }

    /// All that its ops read or make.
    pub(super) fn tensors(&self) -> impl Iterator<Item = TensorId> {
        self.inputs().chain(self.outputs())
    }
}

pub(super) fn anchors(model: &Model) -> HashSet<TensorId> {
    model.anchors().iter().map(|&(tensor, _)| tensor).collect()
}
