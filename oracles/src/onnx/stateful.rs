//! Layers with a state, other than the LSTM.

use ndarray::{ArrayD, Axis, Slice, concatenate, indices};

use super::real::{Real, Reals};
use super::recurrent::{activations, reversals};
use super::tensor::check_size;
use super::{Node, invalid, require};
use crate::nonlinearity::Nonlinearity;

/// GRU and RNN.
pub(super) fn recurrent<T: Real>(node: &Node) -> Reals<T> {
    let (is_gated, reversals) = (node.schema().operator() == "GRU", reversals(node)?);
    let (gates, usual): (_, &[&str]) = if is_gated { (3, &["Sigmoid", "Tanh"]) } else { (1, &["Tanh"]) };
    let (count, batch_first, functions) = (reversals.len(), node.flag("layout")?, activations(node, usual)?);
    let ([mut steps, mut batch, width], [_, _, hidden]) = (node.lengths(0)?, node.lengths(2)?);
    require(!node.sets("hidden_size") || node.int("hidden_size")? == hidden as i64, "R has another size")?;
    let swapped = |x: ArrayD<T>| if batch_first { x.permuted_axes(vec![1, 0, 2]) } else { x };
    if batch_first {
        (steps, batch) = (batch, steps);
    }
    let x = swapped(node.reals(0)?);
    let mut state = swapped(
        node.reals_of(5, &if batch_first { [batch, count, hidden] } else { [count, batch, hidden] })?,
    );
    let (w, r) = (
        node.reals_of::<T>(1, &[count, gates * hidden, width])?,
        node.reals_of::<T>(2, &[count, gates * hidden, hidden])?,
    );
    let (b, lengths) =
        (node.reals_of::<T>(3, &[count, 2 * gates * hidden])?, node.reals_of::<f64>(4, &[batch])?);
    require(lengths.iter().all(|length| (0.0..=steps as f64).contains(length)), "a length is too long")?;
    let clip = node.sets("clip").then(|| node.float("clip")).transpose()?;
    require(clip.is_none_or(|clip| clip > 0.0), "the clip must be positive")?;
    let resets_late = node.flag("linear_before_reset")?;
    check_size(&[steps, count, batch, hidden, width + hidden])?;

    let mut y = ArrayD::from_elem(vec![steps, count, batch, hidden], T::given(0.0));
    for (d, row) in indices((count, batch)) {
        let length = if node.optional(4).is_some() { lengths[row] as usize } else { steps };
        for t in (0..length).map(|step| if reversals[d] { length - 1 - step } else { step }) {
            let h = Vec::from_iter((0..hidden).map(|unit| state[[d, row, unit]]));
            let of_input = |at| T::dot((0..width).map(|i| (x[[t, row, i]], w[[d, at, i]]))) + b[[d, at]];
            let of_state = |at, h: &[T]| {
                T::dot((0..hidden).map(|i| (h[i], r[[d, at, i]]))) + b[[d, gates * hidden + at]]
            };
            let f = |which, z: T| {
                clip.map_or(z, |clip| z.limited(clip)).activated(functions[d * usual.len() + which])
            };
            let gate = |at| f(0, of_input(at) + of_state(at, &h));
            let gated = |unit| {
                let (update, reset, at) = (gate(unit), |unit| gate(hidden + unit), 2 * hidden + unit);
                let recalled = match resets_late {
                    true => reset(unit) * of_state(at, &h),
                    false => of_state(at, &Vec::from_iter((0..hidden).map(|unit| reset(unit) * h[unit]))),
                };
                (T::given(1.0) - update) * f(1, of_input(at) + recalled) + update * h[unit]
            };
            for unit in 0..hidden {
                state[[d, row, unit]] = if is_gated { gated(unit) } else { gate(unit) };
                y[[t, d, row, unit]] = state[[d, row, unit]];
            }
        }
    }
    Ok(vec![if batch_first { y.permuted_axes(vec![2, 0, 1, 3]) } else { y }, swapped(state)])
}

pub(super) fn causal_conv<T: Real>(node: &Node) -> Reals<T> {
    let ([batch, channels, len], [_, _, size]) = (node.lengths(0)?, node.lengths(1)?);
    let dilation = if node.schema().has_attribute("dilation") { node.count("dilation")? } else { 1 };
    require(size > 0, "the kernel is empty")?;
    let (past, x) = (node.reals_of::<T>(3, &[batch, channels, (size - 1) * dilation])?, node.reals::<T>(0)?);
    let (weights, bias) = (node.reals_of::<T>(1, &[channels, 1, size])?, node.reals_of::<T>(2, &[channels])?);
    let all = concatenate(Axis(2), &[past.view(), x.view()]).expect("the other axes agree");
    let mut y = ArrayD::from_shape_fn(x.shape(), |at| {
        T::dot((0..size).map(|j| (weights[[at[1], 0, j]], all[[at[0], at[1], at[2] + j * dilation]])))
            + bias[at[1]]
    });
    match node.text("activation")? {
        "none" => {}
        "silu" | "swish" => y.mapv_inplace(|z| z.activated(Nonlinearity::Swish)),
        other => return Err(invalid(format!("there is no activation {other:?}"))),
    }
    Ok(vec![y, all.slice_axis(Axis(2), Slice::from(len..)).to_owned()])
}

pub(super) fn linear_attention<T: Real>(node: &Node) -> Reals<T> {
    let (queries, keys) = (node.count("q_num_heads")?, node.count("kv_num_heads")?);
    let has_own = node.sets("v_num_heads") && node.int("v_num_heads")? != 0;
    let heads = if has_own { node.count("v_num_heads")? } else { keys };
    require(
        queries % keys == 0 && heads % keys == 0 && (queries == keys || !has_own),
        "the heads do not fit",
    )?;
    let ([batch, steps, width], outputs) = (node.lengths(0)?, queries.max(heads));
    let (rows, columns) = (width / queries, node.lengths::<3>(2)?[2] / heads);
    let (decays, corrects) = match node.text("update_rule")? {
        rule @ ("linear" | "gated" | "delta" | "gated_delta") => {
            (rule.contains("gated"), rule.contains("delta"))
        }
        other => return Err(invalid(format!("there is no rule {other:?}"))),
    };
    require(
        [decays, corrects] == [4, 5].map(|slot| node.optional(slot).is_some()),
        "the rule has other inputs",
    )?;
    require(rows * columns > 0, "a head is empty")?;
    let sequence = |slot, width| node.reals_of::<T>(slot, &[batch, steps, width]);
    let (q, k, v) = (sequence(0, queries * rows)?, sequence(1, keys * rows)?, sequence(2, heads * columns)?);
    let decay = sequence(4, heads).or_else(|_| sequence(4, heads * rows))?;
    let beta = sequence(5, heads).or_else(|_| sequence(5, 1))?;
    let scale =
        T::constant(Some(node.float("scale")?).filter(|&it| it != 0.0).unwrap_or(1.0 / (rows as f64).sqrt()));
    check_size(&[batch, steps, outputs, rows, columns])?;

    let mut s = node.reals_of::<T>(3, &[batch, heads, rows, columns])?;
    let mut y = ArrayD::from_elem(vec![batch, steps, outputs * columns], T::given(0.0));
    let mut states = ArrayD::from_elem(vec![batch, steps, heads, rows, columns], T::given(0.0));
    for (b, t, j) in indices((batch, steps, columns)) {
        for h in 0..heads {
            let key = |i| k[[b, t, h / (heads / keys) * rows + i]];
            for i in (0..rows).filter(|_| decays) {
                let at = if decay.shape()[2] == heads { h } else { h * rows + i };
                s[[b, h, i, j]] = decay[[b, t, at]].exponential() * s[[b, h, i, j]];
            }
            let mut update = v[[b, t, h * columns + j]];
            if corrects {
                let known = T::dot((0..rows).map(|i| (s[[b, h, i, j]], key(i))));
                update = beta[[b, t, h % beta.shape()[2]]] * (update - known);
            }
            for i in 0..rows {
                s[[b, h, i, j]] = s[[b, h, i, j]] + key(i) * update;
                states[[b, t, h, i, j]] = s[[b, h, i, j]];
            }
        }
        for o in 0..outputs {
            let (query, h) = (o / (outputs / queries), o / (outputs / heads));
            y[[b, t, o * columns + j]] =
                scale * T::dot((0..rows).map(|i| (q[[b, t, query * rows + i]], s[[b, h, i, j]])));
        }
    }
    Ok(vec![y, s, states])
}
