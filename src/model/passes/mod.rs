//! The passes that rewrite a model. None changes the values of a tensor that is anchored or updated.

mod fold;
mod in_place;
mod readback;
mod simplify;
mod verify;

pub(super) use fold::fold;
pub(super) use in_place::choose_in_place;
pub(super) use readback::{Readback, Timing, add_readbacks};
pub(super) use simplify::simplify;
pub(super) use verify::{verify, verify_order};

use super::{Model, OpId, TensorId};

/// Removes the ops that feed neither an anchor nor an update.
pub(super) fn prune(model: &mut Model) {
    let mut needed = model.anchor_flags();
    for op in model.ops.iter_mut().rev().filter(|op| !op.removed) {
        op.removed =
            op.traits().modifies.is_empty() && !op.outputs.iter().any(|output| needed[output.index()]);
        if !op.removed {
            op.inputs.iter().for_each(|input| needed[input.index()] = true);
        }
    }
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
