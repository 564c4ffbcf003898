//! The passes over a model. None changes the values of a tensor that is anchored or updated. What a pass finds,
//! such as the ops that may go, is the value that it returns.

mod fold;
mod in_place;
mod readback;
mod simplify;

pub(super) use fold::{fold, part_making};
pub(super) use in_place::{InPlace, choose_in_place};
pub(super) use readback::{Readback, Timing, add_readbacks};
pub(super) use simplify::simplify;

use super::{Model, OpId, TensorId};

/// The ops that feed neither an anchor nor an update.
pub(super) fn prune(model: &Model) -> Vec<OpId> {
    let (mut needed, mut needless) = (model.anchor_flags(), Vec::new());
    for op in model.ops().rev() {
        if op.traits().modifies.is_empty() && !op.outputs.iter().any(|output| needed[output.index()]) {
            needless.push(op.id);
        } else {
            op.inputs.iter().for_each(|input| needed[input.index()] = true);
        }
    }
    needless
}

/// For each tensor, the ops that read it, each once, in the order of the model's list.
pub(super) struct Readers(Vec<smallvec::SmallVec<[OpId; 2]>>);

impl Readers {
    pub fn new(model: &Model) -> Self {
        let mut readers = vec![smallvec::SmallVec::new(); model.tensors.len()];
        for op in model.ops() {
            for input in &op.inputs {
                if readers[input.index()].last() != Some(&op.id) {
                    readers[input.index()].push(op.id);
                }
            }
        }
        Self(readers)
    }

    pub fn of(&self, tensor: TensorId) -> &[OpId] {
        &self.0[tensor.index()]
    }
}

impl Model {
    fn anchor_flags(&self) -> Vec<bool> {
        let mut anchored = vec![false; self.tensors.len()];
        self.anchors.iter().for_each(|(tensor, _)| anchored[tensor.index()] = true);
        anchored
    }

    /// For each op, whether an ordering constraint names it.
    pub(super) fn pinned_flags(&self) -> Vec<bool> {
        let mut pinned = vec![false; self.ops.len()];
        self.constraints.iter().flat_map(|&(a, b)| [a, b]).for_each(|op| pinned[op.index()] = true);
        pinned
    }
}
