//! The layers of a transformer.

use ndarray::{ArrayD, Axis, Dimension, IxDyn, concatenate, indices};

use super::real::{Real, Reals};
use super::tensor::{check_size, position, reshaped};
use super::{Node, Result, invalid, require};
use crate::nonlinearity::Nonlinearity;

/// An input as `[batch, heads, sequence, head size]`.
fn by_head<T: Real>(node: &Node, slot: usize, heads: &str) -> Result<ArrayD<T>> {
    if node.input(0)?.rank() == 4 {
        return node.lengths::<4>(slot).and_then(|_| node.reals(slot));
    }
    let ([batch, sequence, width], heads) = (node.lengths(slot)?, node.count(heads)?);
    Ok(reshaped(&node.reals(slot)?, &[batch, sequence, heads, width / heads])?
        .permuted_axes(vec![0, 2, 1, 3]))
}

fn like_first_input<T: Real>(node: &Node, y: ArrayD<T>) -> Result<ArrayD<T>> {
    let flat = [y.shape()[0], y.shape()[2], y.shape()[1] * y.shape()[3]];
    if node.input(0)?.rank() == 4 { Ok(y) } else { reshaped(&y.permuted_axes(vec![0, 2, 1, 3]), &flat) }
}

/// What is added to each score.
fn bias(node: &Node, shape: [usize; 4], cached: usize) -> Result<ArrayD<f64>> {
    let [batch, _, queries, keys] = shape;
    let mut mask = ArrayD::zeros(vec![]);
    if let Some(given) = node.optional(3) {
        let is_bool = given.element().name() == "bool";
        mask = given.floats().mapv(|x| if is_bool { libm::log(x) } else { x });
        if let Some(last) = given.rank().checked_sub(1).filter(|_| node.opset >= 24) {
            let mut missing = given.shape().to_vec();
            missing[last] = keys.saturating_sub(missing[last]);
            let hidden = ArrayD::from_elem(missing, f64::NEG_INFINITY);
            mask = concatenate(Axis(last), &[mask.view(), hidden.view()]).expect("the other axes agree");
        }
    }
    let mut bias = mask.broadcast(shape.to_vec()).ok_or(invalid("the mask does not broadcast"))?.to_owned();
    let lengths = node.optional(6).map(|_| node.reals_of::<f64>(6, &[batch])).transpose()?;
    let reach = |name| {
        let size = if node.schema().has_attribute(name) { node.int(name)? } else { -1 };
        require(size >= -1, "a window is too short")
            .map(|()| if size < 0 { f64::INFINITY } else { size as f64 })
    };
    let (left, right, causal) =
        (reach("left_window_size")?, reach("right_window_size")?, node.flag("is_causal")?);
    for (at, bias) in bias.indexed_iter_mut() {
        let length = lengths.as_ref().map(|lengths| lengths[at[0]]);
        let (own, key) =
            (at[2] as f64 + length.map_or(cached as f64, |it| it - queries as f64), at[3] as f64);
        let is_padding = length.is_some_and(|length| key >= length);
        if is_padding || key < own - left || key > own + right || causal && key > own {
            *bias = f64::NEG_INFINITY;
        }
    }
    Ok(bias)
}

pub(super) fn attention<T: Real>(node: &Node) -> Reals<T> {
    let q = by_head::<T>(node, 0, "q_num_heads")?;
    let (mut k, mut v) = (by_head::<T>(node, 1, "kv_num_heads")?, by_head::<T>(node, 2, "kv_num_heads")?);
    let (new, [has_keys, has_values, has_lengths]) =
        (k.shape()[2], [4, 5, 6].map(|it| node.optional(it).is_some()));
    require(has_keys == has_values && !(has_keys && has_lengths), "the caches do not go together")?;
    require(k.shape()[..3] == v.shape()[..3], "each key needs a value")?;
    if has_keys {
        for (x, slot) in [(&mut k, 4), (&mut v, 5)] {
            let past =
                node.reals_of(slot, &[x.shape()[0], x.shape()[1], node.lengths::<4>(4)?[2], x.shape()[3]])?;
            *x = concatenate(Axis(2), &[past.view(), x.view()]).expect("the other axes agree");
        }
    }
    let (&[batch, heads, queries, size], &[_, shared, keys, width]) = (q.shape(), v.shape()) else {
        unreachable!("each has four axes")
    };
    require([batch, size] == [k.shape()[0], k.shape()[3]] && size > 0, "the keys do not suit the queries")?;
    require(shared > 0 && heads % shared == 0, "the heads do not form groups")?;
    check_size(&[batch, heads, queries, keys, size + width])?;
    let scale = if node.sets("scale") { node.float("scale")? } else { 1.0 / (size as f64).sqrt() };
    let (cap, stage) = (node.float("softcap")?, position(node.int("qk_matmul_output_mode")?, 4)?);
    let bias = bias(node, [batch, heads, queries, keys], keys - new)?;
    let mut y = ArrayD::from_elem(vec![batch, heads, queries, width], T::given(0.0));
    let mut shown = ArrayD::from_elem(bias.shape(), T::given(0.0));
    for (b, h, i) in indices((batch, heads, queries)) {
        let group = h / (heads / shared);
        let product =
            |j| T::dot((0..size).map(|e| (q[[b, h, i, e]], k[[b, group, j, e]]))) * T::constant(scale);
        let soft = |&x: &T| (x / T::given(cap)).activated(Nonlinearity::Tanh) * T::given(cap);
        let scores = Vec::from_iter((0..keys).map(product));
        let capped = if cap == 0.0 { scores.clone() } else { scores.iter().map(soft).collect() };
        let with_bias = |j| match bias[[b, h, i, j]] {
            0.0 => capped[j],
            bias => capped[j] + T::constant(bias),
        };
        let (biased, mut weights) = (Vec::from_iter((0..keys).map(with_bias)), vec![T::given(0.0); keys]);
        if (0..keys).any(|j| bias[[b, h, i, j]] != f64::NEG_INFINITY) {
            weights = T::softmax(&biased);
            (0..width)
                .for_each(|e| y[[b, h, i, e]] = T::dot((0..keys).map(|j| (weights[j], v[[b, group, j, e]]))));
        }
        (0..keys).for_each(|j| shown[[b, h, i, j]] = [&scores, &capped, &biased, &weights][stage][j]);
    }
    Ok(vec![like_first_input(node, y)?, k, v, shown])
}

pub(super) fn rotary_embedding<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let x = by_head::<T>(node, 0, "num_heads")?;
    let (batch, sequence, size) = (x.shape()[0], x.shape()[2], x.shape()[3]);
    let turned =
        if node.int("rotary_embedding_dim")? == 0 { size } else { node.count("rotary_embedding_dim")? };
    require(turned % 2 == 0 && turned <= size, "the rotated part must be even, and within a head")?;
    let (pairs, interleaved) = (turned / 2, node.flag("interleaved")?);
    let positions = node.optional(3).map(|_| node.reals_of::<f64>(3, &[batch, sequence])).transpose()?;
    let cache = if positions.is_some() {
        vec![node.lengths::<2>(1)?[0], pairs]
    } else {
        vec![batch, sequence, pairs]
    };
    let (cos, sin, mut y) = (node.reals_of::<T>(1, &cache)?, node.reals_of::<T>(2, &cache)?, x.clone());
    for (b, h, t, pair) in indices((batch, x.shape()[1], sequence, pairs)) {
        let angle = match &positions {
            Some(positions) => IxDyn(&[position(positions[[b, t]] as i64, cache[0])?, pair]),
            None => IxDyn(&[b, t, pair]),
        };
        let [first, second] = if interleaved { [2 * pair, 2 * pair + 1] } else { [pair, pairs + pair] };
        let (real, imaginary, cos, sin) =
            (x[[b, h, t, first]], x[[b, h, t, second]], cos[&angle], sin[&angle]);
        y[[b, h, t, first]] = cos * real - sin * imaginary;
        y[[b, h, t, second]] = sin * real + cos * imaginary;
    }
    like_first_input(node, y)
}

pub(super) fn grouped_matmul<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let ([tokens, depth], [_, choices], mut weights) =
        (node.lengths(0)?, node.lengths(2)?, node.reals::<T>(1)?);
    node.lengths::<3>(1)?;
    if node.flag("transB")? {
        weights.swap_axes(1, 2);
    }
    let (x, groups, columns) = (node.reals::<T>(0)?, weights.shape()[0], weights.shape()[2]);
    let (chosen, bias) =
        (node.reals_of::<f64>(2, &[tokens, choices])?, node.reals_of::<T>(3, &[groups, columns])?);
    require(weights.shape()[1] == depth, "the inner sizes differ")?;
    require(chosen.iter().all(|group| (0.0..groups as f64).contains(group)), "an index is no group")?;
    check_size(&[tokens, choices, columns, depth])?;
    Ok(ArrayD::from_shape_fn(vec![tokens, choices, columns], |at| {
        let (group, column) = (chosen[&at.slice()[..2]] as usize, at[2]);
        T::dot((0..depth).map(|k| (x[[at[0], k]], weights[[group, k, column]]))) + bias[[group, column]]
    }))
}
