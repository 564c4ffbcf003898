//! Operators in which an element's position settles its value, or where it comes from.

use ndarray::{ArrayD, Dimension};

use super::tensor::{position, to_shape};
use super::{Node, Number, Result, Tensor, Values, invalid, require};

pub(super) fn trilu(node: &Node) -> Result<Values> {
    let (x, upper) = (node.input(0)?, node.flag("upper")?);
    let k = node.optional(1).map_or(Ok(Number::Integer(0)), Tensor::scalar)?.integer();
    require(x.rank() >= 2, "it takes matrices")?;
    Ok(ArrayD::from_shape_fn(x.shape(), |at| {
        let diagonal = at[x.rank() - 1] as i128 - at[x.rank() - 2] as i128;
        if diagonal == k || (diagonal > k) == upper { x.values()[at] } else { Number::Integer(0) }
    }))
}

pub(super) fn eye_like(node: &Node) -> Result<Values> {
    let (x, k) = (node.input(0)?, node.int("k")?);
    require(x.rank() == 2, "it takes a matrix")?;
    Ok(ArrayD::from_shape_fn(x.shape(), |at| Number::Integer((at[1] as i64 - at[0] as i64 == k).into())))
}

/// Opset 9 does not say what a negative index does.
pub(super) fn one_hot(node: &Node) -> Result<Values> {
    let (indices, depth, values) = (node.input(0)?, node.input(1)?, node.input(2)?);
    require(
        depth.rank() <= 1 && depth.values().len() == 1 && values.shape() == [2],
        "it needs a depth and a pair",
    )?;
    let depth = depth.values().first().map_or(0, |depth| depth.integer());
    let axis = position(node.int("axis")?, indices.rank() + 1)?;
    let mut lengths = Vec::from_iter(indices.shape().iter().map(|&len| len as i128));
    lengths.insert(axis, depth);
    require(depth > 0, "the depth must be positive")?;
    Ok(ArrayD::from_shape_fn(to_shape(lengths)?, |at| {
        let index = indices.values()[&*[&at.slice()[..axis], &at.slice()[axis + 1..]].concat()];
        if index.float().is_nan() || (index.integer() < 0 && node.opset < 11) {
            return Number::Open;
        }
        values.values()[usize::from([at[axis] as i128, at[axis] as i128 - depth].contains(&index.integer()))]
    }))
}

pub(super) fn tile(node: &Node) -> Result<Values> {
    let (x, repeats) = (node.input(0)?, node.required_list("repeats")?);
    require(repeats.len() == x.rank() && repeats.iter().all(|&count| count >= 0), "each axis needs a count")?;
    let shape = to_shape(x.shape().iter().zip(repeats).map(|(&len, count)| len as i128 * i128::from(count)))?;
    Ok(ArrayD::from_shape_fn(shape, |mut at| {
        at.slice_mut().iter_mut().zip(x.shape()).for_each(|(at, len)| *at %= len);
        x.values()[at]
    }))
}

/// For an image with so many `channels`, the index in its deep form of each index in its spatial one.
fn deep_index(node: &Node, side: usize, channels: usize) -> Result<impl Fn(&[usize]) -> [usize; 4]> {
    let mode = if node.schema().has_attribute("mode") { node.text("mode")? } else { "DCR" };
    require(matches!(mode, "DCR" | "CRD"), "there is no such mode")?;
    Ok(move |at: &[usize]| {
        let in_block = at[2] % side * side + at[3] % side;
        let depth = if mode == "DCR" { in_block * channels + at[1] } else { at[1] * side * side + in_block };
        [at[0], depth, at[2] / side, at[3] / side]
    })
}

fn image_and_side(node: &Node) -> Result<([usize; 4], usize)> {
    let side = to_shape([node.int("blocksize")?.into()])?[0];
    require(side > 0, "a block needs a size")?;
    Ok((node.input(0)?.shape().try_into().map_err(|_| invalid("it takes four axes"))?, side))
}

pub(super) fn depth_to_space(node: &Node) -> Result<Values> {
    let (x, ([batch, depth, height, width], side)) = (node.input(0)?, image_and_side(node)?);
    require(depth % (side * side) == 0, "the depth does not fill the blocks")?;
    let channels = depth / (side * side);
    let deep = deep_index(node, side, channels)?;
    let shape = to_shape([batch, channels, height * side, width * side].map(|len| len as i128))?;
    Ok(ArrayD::from_shape_fn(shape, |at| x.values()[deep(at.slice())]))
}

pub(super) fn space_to_depth(node: &Node) -> Result<Values> {
    let (x, ([batch, channels, height, width], side)) = (node.input(0)?, image_and_side(node)?);
    require(height % side == 0 && width % side == 0, "the blocks do not fill the image")?;
    let deep = deep_index(node, side, channels)?;
    let shape =
        to_shape([batch, channels * side * side, height / side, width / side].map(|len| len as i128))?;
    let mut y = ArrayD::from_elem(shape, Number::Open);
    x.values().indexed_iter().for_each(|(at, &value)| y[deep(at.slice())] = value);
    Ok(y)
}
