//! Chooses the inputs that elementwise ops overwrite.
//!
//! It follows the scheduler, and so constrains no order. An input may be overwritten if it is a whole
//! rearrangement of memory that one op filled, and no view of that memory is read later or returned to the host.
//!
//! It also follows the outliner, so that it breaks no match: an op of a body overwrites an input only if that is safe
//! in every occurrence.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::Readback;
use crate::model::{Model, OpId, TensorId};
use crate::outline::Match;

type Slots = SmallVec<[usize; 2]>;

/// For each op that works in place, the input whose memory its output takes over.
#[derive(Clone, Debug, Default)]
pub(in crate::model) struct InPlace(pub HashMap<OpId, usize>);

impl InPlace {
    pub fn slot(&self, op: OpId) -> Option<usize> {
        self.0.get(&op).copied()
    }
}

pub(in crate::model) fn choose_in_place(
    model: &Model,
    order: &[OpId],
    readbacks: &[Readback],
    matches: &[Match],
) -> InPlace {
    // For each position, the first that shares its code. Inner matches come later, and have the last word.
    let mut originals: Vec<_> = (0..order.len()).collect();
    for matched in matches {
        for (offset, position) in matched.occurrences().flat_map(Iterator::enumerate) {
            originals[position] = matched.starts()[0] + offset;
        }
    }
    let mut safe = safe_slots(model, order, readbacks);
    for (position, &original) in originals.iter().enumerate() {
        let own = safe[position].clone();
        safe[original].retain(|slot| own.contains(slot));
    }
    let chosen =
        order.iter().zip(originals).filter_map(|(&op, original)| Some((op, *safe[original].first()?)));
    InPlace(chosen.collect())
}

/// For each position, the inputs that its op may overwrite.
fn safe_slots(model: &Model, order: &[OpId], readbacks: &[Readback]) -> Vec<Slots> {
    let last_reads = last_reads(model, order, readbacks);
    // For each tensor that fills memory of its own or rearranges all of such a one, the tensor that filled it.
    let mut owners: Vec<Option<TensorId>> = vec![None; model.tensors.len()];
    let slots = order.iter().enumerate().map(|(position, id)| {
        let op = &model.ops[id.index()];
        let &[output] = &op.outputs[..] else { return Slots::new() };
        let traits = op.traits();
        owners[output.index()] = match op.kind.rearranges() {
            true => owners[op.inputs[0].index()],
            false => (traits.pure && !traits.view).then_some(output),
        };
        let is_safe = |&slot: &usize| {
            let owner = owners[op.inputs[slot].index()];
            let sharers = op.inputs.iter().filter(|input| owners[input.index()] == owner).count();
            let ends_here =
                |owner: TensorId| last_reads[owner.index()] == position && model.phase_of(owner) == op.phase;
            model.info(op.inputs[slot]).ty == model.info(output).ty
                && sharers == 1
                && owner.is_some_and(ends_here)
        };
        traits.overwrites.iter().copied().filter(is_safe).collect()
    });
    slots.collect()
}

/// For each tensor, the last position at which it or a view of it is read.
fn last_reads(model: &Model, order: &[OpId], readbacks: &[Readback]) -> Vec<usize> {
    let mut last = vec![0; model.tensors.len()];
    readbacks.iter().for_each(|readback| last[readback.source.index()] = usize::MAX);
    for (position, id) in order.iter().enumerate().rev() {
        let op = &model.ops[id.index()];
        let views = op.outputs.iter().filter(|_| op.traits().view);
        let until = views.map(|output| last[output.index()]).fold(position, usize::max);
        op.inputs.iter().for_each(|input| last[input.index()] = last[input.index()].max(until));
    }
    last
}
