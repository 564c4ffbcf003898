//! Operators that choose each element by its position.

use super::node::{Made, Node};
use crate::error::Result;
use crate::kernels::Binary;
use crate::model::TensorId;
use crate::numeric::DType;

/// Compares each column's position with that of the `k`th diagonal in each row.
fn against_diagonal(
    node: &mut Node,
    side: Binary,
    [rows, columns]: [usize; 2],
    k: TensorId,
) -> Result<TensorId> {
    let (rows, columns) = (node.positions(rows, 1)?, node.positions(columns, 0)?);
    // Beyond this no diagonal meets the matrix, and within it nothing overflows.
    let reach = f64::from(u32::MAX);
    let k = node.with(Binary::Max, k, -reach)?;
    let k = node.with(Binary::Min, k, reach)?;
    let diagonal = node.model.add(rows, k)?;
    node.binary(side, columns, diagonal)
}

pub(super) fn trilu(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let &matrix = shape.last_chunk().ok_or_else(|| node.misshapen(format!("{shape:?} holds no matrix")))?;
    let k = match node.optional(1) {
        Some(k) => node.model.reshape(k, &[])?,
        None => node.model.scalar(DType::I64, 0.0)?,
    };
    let side = if node.flag("upper", true)? { Binary::GreaterOrEqual } else { Binary::LessOrEqual };
    let k = node.converted(k, DType::I64)?;
    let (is_kept, zero) = (against_diagonal(node, side, matrix, k)?, node.scalar_like(x, 0)?);
    Ok(vec![node.model.select(is_kept, x, zero)?])
}

pub(super) fn eye_like(node: &mut Node) -> Made {
    let shape = node.shaped(0)?.1;
    let matrix = shape[..].try_into().map_err(|_| node.misshapen(format!("{shape:?} is not a matrix")))?;
    let k = node.model.scalar(DType::I64, node.int("k")?.unwrap_or(0) as f64)?;
    let is_on = against_diagonal(node, Binary::Equal, matrix, k)?;
    Ok(vec![node.converted(is_on, node.named_type("dtype")?.unwrap_or(node.file_type(0)?))?])
}

pub(super) fn one_hot(node: &mut Node) -> Made {
    let ((indices, mut shape), (values, value_shape)) = (node.shaped(0)?, node.shaped(2)?);
    let depth = node.setting(1)?.filter(|depth| depth.len() == 1).map(|depth| depth.to_f64().sum() as i64);
    let depth = node.sizes("the depth", &[node.required("one number for the depth", depth)?])?[0];
    if value_shape != [2] {
        return Err(node.misshapen(format!("the values must be a pair, not of shape {value_shape:?}")));
    }
    let axis = node.own_axis(-1, shape.len() + 1)?;
    shape.insert(axis, 1);
    let mut indices = node.model.reshape(indices, &shape)?;
    if node.model.dtype(indices)? == DType::U64 {
        // In i64 a great index would become a negative one.
        indices = node.with(Binary::Min, indices, depth as f64)?;
    }
    let indices = node.converted(indices, DType::I64)?;
    let (is_negative, from_end) =
        (node.with(Binary::Less, indices, 0)?, node.with(Binary::Add, indices, depth as f64)?);
    let (indices, classes) =
        (node.model.select(is_negative, from_end, indices)?, node.positions(depth, shape.len() - 1 - axis)?);
    let is_on = node.binary(Binary::Equal, indices, classes)?;
    let dtype = node.result_type(node.file_type(2)?);
    let values = node.converted(values, dtype)?;
    let (off, on) = (node.model.slice(values, 0, 0..1)?, node.model.slice(values, 0, 1..2)?);
    Ok(vec![node.model.select(is_on, on, off)?])
}
