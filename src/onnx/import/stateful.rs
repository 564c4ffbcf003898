//! Layers that hand a state from one call to the next: LinearAttention and CausalConvWithState.

use super::layers::channel_bias;
use super::node::{Made, Node};
use super::recur::recur;
use super::steps::{count, float_type, of_rank, of_shape, optional_of_shape, rearranged};
use crate::error::Result;
use crate::kernels::{Activation, Reduction, Unary, Window};
use crate::model::TensorId;

pub(super) fn causal_conv(node: &mut Node) -> Made {
    let (dtype, (x, [batch, channels, len]), (_, [_, _, size])) =
        (float_type(node, 0)?, of_rank(node, 0)?, of_rank(node, 1)?);
    node.check_same_type(0..4)?;
    let (weights, dilation) =
        (of_shape(node, 1, &[channels, 1, size.max(1)])?, count(node, "dilation", Some(1))?);
    let history = [batch, channels, (size - 1) * dilation];
    let past =
        optional_of_shape(node, 3, &history)?.map_or_else(|| node.model.full(dtype, &history, 0.0), Ok)?;
    let all = node.model.concat(&[past, x], 2)?;
    let window = Window::new(size).with_dilation(dilation);
    let mut y = node.model.unrounded_conv(all, weights, &[window], channels.max(1))?;
    if node.optional(2).is_some() {
        let bias = channel_bias(node, 2, y)?;
        y = node.model.add(y, bias)?;
    }
    if matches!(node.choice("activation")?, "silu" | "swish") {
        y = node.model.activation(Activation::Swish, y)?;
    }
    Ok(vec![node.converted(y, dtype)?, node.model.slice(all, 2, len..len + history[2])?])
}

/// The numbers of heads of a linear attention.
#[derive(Clone, Copy)]
struct Heads {
    queries: usize,
    keys: usize,
    /// Also those of the state.
    values: usize,
}

impl Heads {
    fn of(node: &Node) -> Result<Self> {
        let (queries, keys) = (count(node, "q_num_heads", None)?, count(node, "kv_num_heads", None)?);
        let has_own_values = node.int("v_num_heads")?.is_some_and(|heads| heads != 0);
        let values = if has_own_values { count(node, "v_num_heads", None)? } else { keys };
        if queries % keys != 0 || values % keys != 0 || has_own_values && queries != keys {
            let cause = format!(
                "{queries} heads of queries, {keys} of keys and {values} of values do not go together"
            );
            return Err(node.invalid(cause));
        }
        Ok(Self { queries, keys, values })
    }

    /// The size of one of so many heads of an input.
    fn size(node: &Node, slot: usize, heads: usize) -> Result<usize> {
        let (name, [.., width]) =
            (node.input(slot).map(|_| &node.proto.input[slot])?, of_rank::<3>(node, slot)?.1);
        if width == 0 || width % heads != 0 {
            return Err(node.misshapen(format!("'{name}' is {width} wide, which is not {heads} equal heads")));
        }
        Ok(width / heads)
    }
}

/// An input `[batch, steps, width]` in f32, with the steps first and its last axis under this shape.
fn by_step(node: &mut Node, slot: usize, [batch, steps]: [usize; 2], parts: [usize; 4]) -> Result<TensorId> {
    let x = node.widened(of_shape(node, slot, &[batch, steps, parts.iter().product()])?)?;
    let x = node.model.transpose(x, &[1, 0, 2])?;
    node.model.reshape(x, &[&[steps, batch][..], &parts].concat())
}

/// A row vector times the state, for each head.
fn read(node: &mut Node, state: TensorId, column: TensorId) -> Result<TensorId> {
    let terms = node.model.mul(state, column)?;
    node.model.reduce(Reduction::Sum, terms, Some(&[3]), true)
}

/// Each tensor of a step is `[batch, key heads, heads that share one, rows, columns]`, with lengths of 1 wherever it is
/// the same throughout. The state has a row for each element of a key, and a column for each of a value.
pub(super) fn linear_attention(node: &mut Node) -> Made {
    let (dtype, heads, (_, [batch, steps, _])) = (float_type(node, 0)?, Heads::of(node)?, of_rank(node, 0)?);
    node.check_same_type([0, 1, 2, 4, 5])?;
    let (rows, columns) = (Heads::size(node, 0, heads.queries)?, Heads::size(node, 2, heads.values)?);
    let (groups, sharers, front) = (heads.keys, heads.values / heads.keys, [batch, steps]);
    let rule = node.choice("update_rule")?;
    let (decays, corrects) = (!matches!(rule, "linear" | "delta"), !matches!(rule, "linear" | "gated"));
    if [decays, corrects] != [4, 5].map(|slot| node.optional(slot).is_some()) {
        return Err(
            node.invalid("decay goes with the gated rules and beta with the delta rules, and with no others")
        );
    }
    let mut sequences = vec![
        by_step(node, 0, front, [groups, heads.queries / groups, rows, 1])?,
        by_step(node, 1, front, [groups, 1, rows, 1])?,
        by_step(node, 2, front, [groups, sharers, 1, columns])?,
    ];
    if decays {
        let each = if of_rank::<3>(node, 4)?.1[2] == heads.values { 1 } else { rows };
        let logarithms = by_step(node, 4, front, [groups, sharers, each, 1])?;
        sequences.push(node.model.unary(Unary::Exp, logarithms)?);
    }
    if corrects {
        let is_shared = of_rank::<3>(node, 5)?.1[2] == 1;
        sequences.push(by_step(node, 5, front, if is_shared { [1; 4] } else { [groups, sharers, 1, 1] })?);
    }
    let state_shape = [batch, heads.values, rows, columns];
    let past = optional_of_shape(node, 3, &state_shape)?;
    let state_type = past.map_or(Ok(dtype), |_| float_type(node, 3))?;
    let past = past.map_or_else(|| node.model.full(state_type, &state_shape, 0.0), Ok)?;
    let (width, trajectory) =
        (heads.queries.max(heads.values) * columns, [&front[..], &state_shape[1..]].concat());
    if steps == 0 {
        return Ok(vec![
            node.model.full(dtype, &[batch, 0, width], 0.0)?,
            past,
            node.model.full(state_type, &trajectory, 0.0)?,
        ]);
    }
    let keeps_states = node.wants_output(2);
    let step = |node: &mut Node, state, elements: &[TensorId]| {
        let (query, key, mut update) = (elements[0], elements[1], elements[2]);
        let state = if decays { node.model.mul(state, elements[3])? } else { state };
        if corrects {
            let known = read(node, state, key)?;
            let surprise = node.model.sub(update, known)?;
            update = node.model.mul(surprise, elements[elements.len() - 1])?;
        }
        let change = node.model.mul(key, update)?;
        let state = node.model.add(state, change)?;
        let kept = keeps_states.then(|| node.converted(state, state_type)).transpose()?;
        Ok((state, [read(node, state, query)?].into_iter().chain(kept).collect()))
    };
    let state = node.widened(past)?;
    let state = node.model.reshape(state, &[batch, groups, sharers, rows, columns])?;
    let (state, made) = recur(node, state, &sequences, false, step)?;
    let scale =
        node.float("scale")?.filter(|&scale| scale != 0.0).map_or((rows as f64).sqrt().recip(), f64::from);
    let y = node.model.scale(made[0], scale)?;
    let (y, state) = (node.converted(y, dtype)?, node.converted(state, state_type)?);
    let mut outputs = vec![
        rearranged(node, y, &[steps, batch, width], &[1, 0, 2], &[batch, steps, width])?,
        node.model.reshape(state, &state_shape)?,
    ];
    if let Some(&states) = made.get(1) {
        let flat = [steps, batch, heads.values * rows * columns];
        outputs.push(rearranged(node, states, &flat, &[1, 0, 2], &trajectory)?);
    }
    Ok(outputs)
}
