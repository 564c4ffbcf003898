//! Operators that look for the greatest or least elements along an axis.

use super::node::{Made, Node};
use crate::kernels::{Binary, Unary};

/// ArgMax, or ArgMin if it seeks the `least`.
pub(super) fn position_of_extreme(node: &mut Node, least: bool) -> Made {
    let (mut x, shape) = node.shaped(0)?;
    let (axis, keep) = (node.own_axis(0, shape.len())?, node.flag("keepdims", true)?);
    if least {
        // Unlike negation, turning the bits over reverses the order of all integers.
        x = node.unary(if node.model.dtype(x)?.is_integer() { Unary::BitNot } else { Unary::Neg }, x)?;
    }
    if !node.flag("select_last_index", false)? || shape[axis] == 0 {
        return Ok(vec![node.model.argmax(x, axis, keep)?]);
    }
    let backwards = node.model.slice_step(x, axis, shape[axis] - 1, shape[axis], -1)?;
    let from_end = node.model.argmax(backwards, axis, keep)?;
    let last = node.scalar_like(from_end, (shape[axis] - 1) as f64)?;
    Ok(vec![node.model.sub(last, from_end)?])
}

pub(super) fn hardmax(node: &mut Node) -> Made {
    super::reductions::along_rows(node, |node, rows, axis| {
        let (shape, dtype) = (node.model.shape(rows)?.to_vec(), node.model.dtype(rows)?);
        let (best, positions) =
            (node.model.argmax(rows, axis, true)?, node.positions(shape[axis], shape.len() - 1 - axis)?);
        let is_best = node.binary(Binary::Equal, best, positions)?;
        node.model.cast(is_best, dtype)
    })
}

/// The result is sorted whether or not that is asked for.
pub(super) fn top_k(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let k = match node.int("k")? {
        Some(k) => k,
        None => node.integer("K", 1)?,
    };
    let (axis, k) = (node.own_axis(-1, shape.len())?, node.sizes("K", &[k])?[0]);
    Ok(<[_; 2]>::from(node.model.top_k(x, axis, k, node.flag("largest", true)?)?).into())
}
