//! Attention and rotary embeddings.

use std::ops::Range;

use super::node::{Made, Node};
use super::steps::{
    check_stretches, check_turns, count, float_type, joined, of_rank, of_shape, optional_of_shape, or_zero,
    padded, rearranged, tabulated,
};
use crate::error::Result;
use crate::kernels::{Activation, Binary, Reduction};
use crate::model::TensorId;
use crate::numeric::DType;

/// The most scores that are worked out at once. Further queries wait their turn, which changes no sum.
const MOST_SCORES: usize = if cfg!(test) { 64 } else { 1 << 24 };

/// An input as `[batch, heads, sequence, head size]`. One of three axes has its heads side by side in the last.
fn by_head(node: &mut Node, slot: usize, heads: &str) -> Result<(TensorId, [usize; 4])> {
    let (x, shape) = node.shaped(slot)?;
    let [batch, sequence, width] = shape[..] else { return of_rank(node, slot) };
    let count = count(node, heads, None)?;
    if width % count != 0 {
        return Err(node.misshapen(format!("the last axis of {shape:?} does not hold {count} equal heads")));
    }
    let x = node.model.reshape(x, &[batch, sequence, count, width / count])?;
    Ok((node.model.transpose(x, &[0, 2, 1, 3])?, [batch, count, sequence, width / count]))
}

/// Undoes [`by_head`], if the first input needed it.
fn laid_out_as_input(node: &mut Node, y: TensorId) -> Result<TensorId> {
    let shape = node.model.shape(y)?.to_vec();
    if node.shaped(0)?.1.len() == 4 {
        return Ok(y);
    }
    rearranged(node, y, &shape, &[0, 2, 1, 3], &[shape[0], shape[2], shape[1] * shape[3]])
}

/// The new keys or values, behind those of the cache if there is one.
fn after_cache(node: &mut Node, new: TensorId, slot: usize) -> Result<TensorId> {
    let Some(cache) = node.optional(slot) else { return Ok(new) };
    let mut shape = node.model.shape(new)?.to_vec();
    shape[2] = of_rank::<4>(node, slot)?.1[2];
    of_shape(node, slot, &shape)?;
    node.model.concat(&[cache, new], 2)
}

/// Which keys each query may see, and what is added to their scores.
struct Visibility {
    /// Of four axes, and as long as the keys.
    mask: Option<TensorId>,
    /// How many keys are not padding, as `[batch, 1, 1, 1]`.
    lengths: Option<TensorId>,
    /// How far back and how far ahead of its own position a query sees.
    window: [Option<usize>; 2],
    cached: usize,
    queries: usize,
    keys: usize,
}

impl Visibility {
    fn new(node: &mut Node, scores: [usize; 4], cached: usize) -> Result<Self> {
        let [batch, _, queries, keys] = scores;
        let reach = |name| match node.int(name)?.unwrap_or(-1) {
            -1 => Ok(None),
            size @ 0.. => Ok(Some((size as usize).min(queries + keys))),
            size => Err(node.invalid(format!("{name} is {size}, but must be at least -1"))),
        };
        let (back, ahead) = (reach("left_window_size")?, reach("right_window_size")?);
        let window = [back, if node.flag("is_causal", false)? { Some(0) } else { ahead }];
        let lengths = optional_of_shape(node, 6, &[batch])?;
        let lengths = lengths.map(|lengths| node.model.reshape(lengths, &[batch, 1, 1, 1])).transpose()?;
        let mask = node.optional(3).map(|mask| Self::whole_mask(node, mask, scores)).transpose()?;
        Ok(Self { mask, lengths, window, cached, queries, keys })
    }

    /// From opset 24 on, a mask hides the keys past its end.
    fn whole_mask(node: &mut Node, mask: TensorId, scores: [usize; 4]) -> Result<TensorId> {
        let (shape, is_bool) = (node.model.shape(mask)?.to_vec(), node.model.dtype(mask)? == DType::Bool);
        let mut mask = if is_bool { mask } else { node.converted(mask, DType::F32)? };
        if let Some(&len) = shape.last().filter(|_| node.opset >= 24) {
            let hidden = if is_bool { 0.0 } else { f64::NEG_INFINITY };
            mask = padded(node, mask, shape.len() - 1, (0, scores[3].saturating_sub(len)), hidden)?;
        }
        check_stretches(node, "the mask", mask, &scores)?;
        let shape = node.model.shape(mask)?;
        node.model.reshape(mask, &[&[1; 4][shape.len()..], shape].concat())
    }

    fn may_hide_every_key(&self) -> bool {
        self.mask.is_some() || self.lengths.is_some() || self.window[0].is_some()
    }

    /// The tests of position that a key must pass to be seen by these queries.
    fn conditions(&self, node: &mut Node, rows: &Range<usize>) -> Result<Vec<TensorId>> {
        if self.lengths.is_none() && self.window == [None; 2] {
            return Ok(Vec::new());
        }
        let mut keys = tabulated(node, DType::I32, &[1, 1, 1, self.keys], |key| key as f64)?;
        let (mut conditions, mut first) = (Vec::new(), (self.cached + rows.start) as f64);
        if let Some(lengths) = self.lengths {
            // The queries are the last of the keys that are not padding, so positions count from the end of those.
            let positions = node.converted(keys, node.model.dtype(lengths)?)?;
            (keys, first) = (node.model.sub(positions, lengths)?, first - self.queries as f64);
            conditions.push(node.with(Binary::Less, keys, 0)?);
        }
        let sides = [(Binary::GreaterOrEqual, -1.0), (Binary::LessOrEqual, 1.0)];
        for (reach, (test, sign)) in self.window.into_iter().zip(sides) {
            let Some(reach) = reach else { continue };
            let end = |row| first + row as f64 + sign * reach as f64;
            let ends = tabulated(node, node.model.dtype(keys)?, &[rows.len(), 1], end)?;
            conditions.push(node.model.binary(test, keys, ends)?);
        }
        Ok(conditions)
    }

    /// What is added to the scores of these queries, which is minus infinity for a hidden key.
    fn bias(&self, node: &mut Node, rows: &Range<usize>) -> Result<Option<TensorId>> {
        let (mut conditions, mut bias) = (self.conditions(node, rows)?, None);
        if let Some(mut mask) = self.mask {
            if node.model.shape(mask)?[2] > rows.len().max(1) {
                mask = node.model.slice(mask, 2, rows.clone())?;
            }
            if node.model.dtype(mask)? == DType::Bool { conditions.push(mask) } else { bias = Some(mask) }
        }
        let Some((&first, others)) = conditions.split_first() else { return Ok(bias) };
        let is_seen = others.iter().try_fold(first, |all, &one| node.model.binary(Binary::And, all, one))?;
        let bias = bias.map_or_else(|| node.model.scalar(DType::F32, 0.0), Ok)?;
        let hidden = node.scalar_like(bias, f64::NEG_INFINITY)?;
        node.model.select(is_seen, bias, hidden).map(Some)
    }
}

/// The operands of an attention, by head.
struct Heads {
    queries: TensorId,
    /// Transposed.
    keys: TensorId,
    /// In f32.
    values: TensorId,
    scale: f64,
    visibility: Visibility,
}

impl Heads {
    /// For these queries, in f32: the result, and the scores at the stage that the node asks for.
    fn attend(&self, node: &mut Node, rows: Range<usize>) -> Result<[TensorId; 2]> {
        let queries = node.model.slice(self.queries, 2, rows.clone())?;
        let scores = grouped_product(node, queries, self.keys)?;
        let scaled = node.model.scale(scores, self.scale)?;
        let mut capped = scaled;
        if let Some(cap) = node.float("softcap")?.filter(|&cap| cap != 0.0) {
            let share = node.with(Binary::Div, scaled, cap)?;
            let share = node.model.activation(Activation::Tanh, share)?;
            capped = node.model.scale(share, cap.into())?;
        }
        let bias = self.visibility.bias(node, &rows)?;
        let biased = bias.map_or(Ok(capped), |bias| node.model.add(capped, bias))?;
        let [weights, result] = match bias.filter(|_| self.visibility.may_hide_every_key()) {
            None => self.weighted(node, biased)?,
            // A query that sees no key gives zeros. Its softmax runs without the bias, or its gradient would be NaN.
            Some(bias) => {
                let best = node.model.reduce(Reduction::Max, bias, Some(&[3]), true)?;
                let sees = node.with(Binary::NotEqual, best, f64::NEG_INFINITY)?;
                let bias = or_zero(node, sees, bias)?;
                let scores = node.model.add(capped, bias)?;
                let [weights, result] = self.weighted(node, scores)?;
                [or_zero(node, sees, weights)?, or_zero(node, sees, result)?]
            }
        };
        let stage = node.int("qk_matmul_output_mode")?.unwrap_or(0) as usize;
        Ok([result, [scaled, capped, biased, weights][stage]])
    }

    fn weighted(&self, node: &mut Node, scores: TensorId) -> Result<[TensorId; 2]> {
        let weights = node.model.softmax(scores, 3)?;
        Ok([weights, grouped_product(node, weights, self.values)?])
    }
}

/// The product in f32, where several neighbouring heads of `a` meet each of `b`. They are stacked, so that `b` is not
/// repeated.
fn grouped_product(node: &mut Node, a: TensorId, b: TensorId) -> Result<TensorId> {
    let (left, right) = (node.model.shape(a)?.to_vec(), node.model.shape(b)?.to_vec());
    let stacked = node.model.reshape(a, &[left[0], right[1], left[1] / right[1] * left[2], left[3]])?;
    let product = node.model.unrounded_matmul(stacked, b)?;
    node.model.reshape(product, &[left[0], left[1], left[2], right[3]])
}

pub(super) fn attention(node: &mut Node) -> Made {
    let (dtype, _) = (float_type(node, 0)?, float_type(node, 2)?);
    node.check_same_type([0, 1, 4])?;
    node.check_same_type([2, 5])?;
    let (queries, q) = by_head(node, 0, "q_num_heads")?;
    let ((keys, k), (values, v)) = (by_head(node, 1, "kv_num_heads")?, by_head(node, 2, "kv_num_heads")?);
    if [q[0], q[3]] != [k[0], k[3]] || k[..3] != v[..3] || k[1] == 0 || q[1] % k[1] != 0 {
        let cause = format!("by head, the queries are {q:?}, the keys {k:?} and the values {v:?}");
        return Err(node.misshapen(format!("{cause}, which do not go together")));
    }
    let [has_keys, has_values, has_lengths] = [4, 5, 6].map(|slot| node.optional(slot).is_some());
    if has_keys != has_values || has_keys && has_lengths {
        return Err(node.invalid("past_key and past_value go together, and exclude nonpad_kv_seqlen"));
    }
    let (keys, values) = (after_cache(node, keys, 4)?, after_cache(node, values, 5)?);
    let total = node.model.shape(keys)?[2];
    if node.model.shape(values)?[2] != total {
        return Err(node.misshapen("past_key and past_value differ in length"));
    }
    let heads = Heads {
        queries,
        keys: node.model.transpose(keys, &[0, 1, 3, 2])?,
        values: node.widened(values)?,
        scale: node.float("scale")?.map_or((q[3] as f64).sqrt().recip(), f64::from),
        visibility: Visibility::new(node, [q[0], q[1], q[2], total], total - k[2])?,
    };
    let turn = (MOST_SCORES / (q[0] * q[1]).saturating_mul(total).max(1)).max(1);
    let turns = q[2].div_ceil(turn).max(1);
    check_turns(turns)?;
    let (turn, mut parts) = (q[2].div_ceil(turns), [Vec::new(), Vec::new()]);
    for index in 0..turns {
        let made = heads.attend(node, (index * turn).min(q[2])..((index + 1) * turn).min(q[2]))?;
        for (parts, part) in parts.iter_mut().zip(made) {
            parts.push(node.converted(part, dtype)?);
        }
    }
    let result = joined(node, &parts[0], 2)?;
    let scores = node.wants_output(3).then(|| joined(node, &parts[1], 2)).transpose()?;
    Ok([laid_out_as_input(node, result)?, keys, values].into_iter().chain(scores).collect())
}

/// The cosines or the sines of each token, in f32 and ready to broadcast over its heads.
fn angles(node: &mut Node, slot: usize, [batch, sequence, pairs]: [usize; 3]) -> Result<TensorId> {
    let (mut table, shape) = node.shaped(slot)?;
    if let Some(positions) = node.optional(3) {
        of_rank::<2>(node, slot)?;
        table = node.model.gather(table, positions, 0)?;
    }
    let &[rows, tokens, width] = node.model.shape(table)? else {
        let cause = format!("a cache of shape {shape:?} does not give three axes: batch, sequence and pairs");
        return Err(node.misshapen(cause));
    };
    if width != pairs {
        return Err(node.misshapen(format!("a cache has {width} angles for each token, not {pairs}")));
    }
    check_stretches(node, "the cache, by token,", table, &[batch, sequence, pairs])?;
    let table = node.widened(table)?;
    node.model.reshape(table, &[rows, 1, tokens, width])
}

pub(super) fn rotary_embedding(node: &mut Node) -> Made {
    let (dtype, (x, shape)) = (float_type(node, 0)?, by_head(node, 0, "num_heads")?);
    node.check_same_type(0..3)?;
    let turned = match node.int("rotary_embedding_dim")?.unwrap_or(0) {
        0 => shape[3],
        stated => usize::try_from(stated).unwrap_or(usize::MAX),
    };
    if turned > shape[3] || turned % 2 != 0 {
        let cause = format!("the rotated part of a head of {} must be even, and lie within it", shape[3]);
        return Err(node.misshapen(cause));
    }
    let (pairs, interleaved) = (turned / 2, node.flag("interleaved", false)?);
    let by_token = [shape[0], shape[2], pairs];
    let (cos, sin, wide) = (angles(node, 1, by_token)?, angles(node, 2, by_token)?, node.widened(x)?);
    let (step, second) = if interleaved { (2, 1) } else { (1, pairs) };
    let model = &mut *node.model;
    let (a, b) =
        (model.slice_step(wide, 3, 0, pairs, step)?, model.slice_step(wide, 3, second, pairs, step)?);
    let terms = [model.mul(a, cos)?, model.mul(b, sin)?, model.mul(a, sin)?, model.mul(b, cos)?];
    let halves = [model.sub(terms[0], terms[1])?, model.add(terms[2], terms[3])?];
    let mut y = model.concat(&halves, 3)?;
    if interleaved {
        let front = &shape[..3];
        y = rearranged(
            node,
            y,
            &[front, &[2, pairs]].concat(),
            &[0, 1, 2, 4, 3],
            &[front, &[turned]].concat(),
        )?;
    }
    y = node.converted(y, dtype)?;
    if turned < shape[3] {
        let rest = node.model.slice(x, 3, turned..shape[3])?;
        y = node.model.concat(&[y, rest], 3)?;
    }
    Ok(vec![laid_out_as_input(node, y)?])
}
