//! Carrying a state along a sequence, in a loop on the device.

use super::node::Node;
use crate::error::Result;
use crate::model::TensorId;

/// Takes a `step` for each index of the sequences' first axis, which is not empty. A step gets the state and one
/// element of each sequence, and gives the next state and its outputs. The result is the last state, and the sequence
/// of each output.
pub(super) fn recur(
    node: &mut Node,
    state: TensorId,
    sequences: &[TensorId],
    reverse: bool,
    step: impl FnOnce(&mut Node, TensorId, &[TensorId]) -> Result<(TensorId, Vec<TensorId>)>,
) -> Result<(TensorId, Vec<TensorId>)> {
    let steps = node.model.shape(sequences[0])?[0];
    let in_order = |node: &mut Node, sequences: &[TensorId]| -> Result<Vec<_>> {
        let reversed = |&sequence: &TensorId| node.model.slice_step(sequence, 0, steps - 1, steps, -1);
        if reverse { sequences.iter().map(reversed).collect() } else { Ok(sequences.to_vec()) }
    };
    let sequences = in_order(node, sequences)?;
    let Node { proto, opset, narrows, .. } = *node;
    let (last, outputs) = node.model.scan(steps, &[state], &sequences, |model, states, elements| {
        let mut inner = Node { model, proto, inputs: Vec::new(), opset, file_types: Vec::new(), narrows };
        step(&mut inner, states[0], elements).map(|(next, outputs)| (vec![next], outputs))
    })?;
    Ok((last[0], in_order(node, &outputs)?))
}
