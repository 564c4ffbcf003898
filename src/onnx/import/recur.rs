//! Carrying a state along a sequence.

use super::node::Node;
use super::steps::{check_turns, joined};
use crate::error::Result;
use crate::model::TensorId;

/// Takes a `step` for each index of the sequences' first axis, which is not empty. A step gets the state and one
/// element of each sequence, and gives the next state and its outputs. The result is the last state, and the sequence
/// of each output.
pub(super) fn recur(
    node: &mut Node,
    mut state: TensorId,
    sequences: &[TensorId],
    reverse: bool,
    step: impl Fn(&mut Node, TensorId, &[TensorId]) -> Result<(TensorId, Vec<TensorId>)>,
) -> Result<(TensorId, Vec<TensorId>)> {
    let steps = node.model.shape(sequences[0])?[0];
    check_turns(steps)?;
    let mut made = vec![Vec::new(); steps];
    for index in (0..steps).map(|index| if reverse { steps - 1 - index } else { index }) {
        let element = |&sequence: &TensorId| {
            let shape = node.model.shape(sequence)?[1..].to_vec();
            let element = node.model.slice(sequence, 0, index..index + 1)?;
            node.model.reshape(element, &shape)
        };
        let elements = sequences.iter().map(element).collect::<Result<Vec<_>>>()?;
        (state, made[index]) = step(node, state, &elements)?;
    }
    let stacked = |output: usize| {
        let shape = [&[1], node.model.shape(made[0][output])?].concat();
        let parts = made.iter().map(|outputs| node.model.reshape(outputs[output], &shape));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        joined(node, &parts, 0)
    };
    Ok((state, (0..made[0].len()).map(stacked).collect::<Result<_>>()?))
}
