//! Operators that repeat a tensor, or move blocks of it between its axes.

use super::node::{Made, Node};
use crate::error::Result;

pub(super) fn tile(node: &mut Node) -> Made {
    let ((mut x, mut shape), repeats) = (node.shaped(0)?, node.integers(1)?);
    let repeats = node.sizes("the repeats", &node.required("the repeats", repeats)?)?;
    if repeats.len() != shape.len() {
        return Err(node.misshapen(format!("the repeats {repeats:?} are not one for each axis of {shape:?}")));
    }
    // An axis that is emptied goes first, so that no step is larger than the result.
    let mut axes = Vec::from_iter((0..shape.len()).filter(|&axis| repeats[axis] != 1));
    axes.sort_by_key(|&axis| repeats[axis] != 0);
    for axis in axes {
        let with_copies = |copies: usize| [&shape[..axis], &[copies], &shape[axis..]].concat();
        x = node.model.reshape(x, &with_copies(1))?;
        x = node.model.expand(x, &with_copies(repeats[axis]))?;
        shape[axis] *= repeats[axis];
        x = node.model.reshape(x, &shape)?;
    }
    Ok(vec![x])
}

/// The first input's four axes, and the side of a block.
fn image_and_side(node: &Node) -> Result<([usize; 4], usize)> {
    let shape = node.shaped(0)?.1;
    let side = node.sizes("blocksize", &[node.required("blocksize", node.int("blocksize")?)?])?[0];
    match shape[..].try_into() {
        Ok(image) if side > 0 => Ok((image, side)),
        _ => {
            Err(node
                .misshapen(format!("it needs four axes and a positive blocksize, not {shape:?} and {side}")))
        }
    }
}

fn rearranged(node: &mut Node, parts: [usize; 6], order: [usize; 6], shape: [usize; 4]) -> Made {
    let parted = node.model.reshape(node.input(0)?, &parts)?;
    let moved = node.model.transpose(parted, &order)?;
    Ok(vec![node.model.reshape(moved, &shape)?])
}

pub(super) fn depth_to_space(node: &mut Node) -> Made {
    let ([batch, depth, height, width], side) = image_and_side(node)?;
    if !depth.is_multiple_of(side * side) {
        return Err(node.misshapen(format!("{depth} channels do not fill blocks of {side} by {side}")));
    }
    let channels = depth / (side * side);
    let (parts, order) = match node.choice("mode")? {
        "CRD" => ([batch, channels, side, side, height, width], [0, 1, 4, 2, 5, 3]),
        _ => ([batch, side, side, channels, height, width], [0, 3, 4, 1, 5, 2]),
    };
    rearranged(node, parts, order, [batch, channels, height * side, width * side])
}

pub(super) fn space_to_depth(node: &mut Node) -> Made {
    let ([batch, channels, height, width], side) = image_and_side(node)?;
    if !height.is_multiple_of(side) || !width.is_multiple_of(side) {
        return Err(
            node.misshapen(format!("{height} by {width} does not divide into blocks of {side} by {side}"))
        );
    }
    let (rows, columns, depth) = (height / side, width / side, channels.saturating_mul(side * side));
    let order = if node.choice("mode")? == "CRD" { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    rearranged(node, [batch, channels, rows, side, columns, side], order, [batch, depth, rows, columns])
}
