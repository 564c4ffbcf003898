//! Chooses the inputs that elementwise ops overwrite.
//!
//! It follows the scheduler, and so constrains no order. An input may be overwritten if it is a whole
//! rearrangement of memory that one op filled, and no view of that memory is read later or returned to the host.

use super::Readback;
use crate::model::{Model, OpId, TensorId};

pub(in crate::model) fn choose_in_place(model: &mut Model, order: &[OpId], readbacks: &[Readback]) {
    let last_reads = last_reads(model, order, readbacks);
    // For each tensor that fills memory of its own or rearranges all of such a one, the tensor that filled it.
    let mut owners: Vec<Option<TensorId>> = vec![None; model.tensors.len()];
    for (position, id) in order.iter().enumerate() {
        let op = &model.ops[id.index()];
        let &[output] = &op.outputs[..] else { continue };
        let traits = op.traits();
        owners[output.index()] = match op.kind.rearranges() {
            true => owners[op.inputs[0].index()],
            false => (traits.pure && !traits.view).then_some(output),
        };
        let free = |&&slot: &&usize| {
            let owner = owners[op.inputs[slot].index()];
            let sharers = op.inputs.iter().filter(|input| owners[input.index()] == owner).count();
            model.info(op.inputs[slot]).ty == model.info(output).ty
                && sharers == 1
                && owner.is_some_and(|owner| {
                    last_reads[owner.index()] == position && model.phase_of(owner) == op.phase
                })
        };
        model.ops[id.index()].in_place = traits.overwrites.iter().find(free).copied();
    }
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
