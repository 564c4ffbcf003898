//! Operators that read or write where indices say.

use super::node::{Made, Node};
use crate::error::{Error, Result};
use crate::kernels::{Binary, Merge, Unary};
use crate::model::{Model, TensorId};
use crate::numeric::DType;

pub(super) fn gather_nd(node: &mut Node) -> Made {
    let batch_axes = node.sizes("batch_dims", &[node.int("batch_dims")?.unwrap_or(0)])?[0];
    Ok(vec![node.model.gather_nd(node.input(0)?, node.input(1)?, batch_axes)?])
}

pub(super) fn gather_elements(node: &mut Node) -> Made {
    let (data, shape) = node.shaped(0)?;
    Ok(vec![node.model.gather_elements(data, node.input(1)?, node.own_axis(0, shape.len())?)?])
}

/// Where a scatter's updates land.
#[derive(Clone, Copy)]
struct Landing {
    indices: TensorId,
    /// The axis, if the indices name elements along one. Otherwise they are tuples.
    axis: Option<usize>,
}

impl Landing {
    fn merge(self, model: &mut Model, data: TensorId, updates: TensorId, merge: Merge) -> Result<TensorId> {
        match self.axis {
            Some(axis) => model.scatter_elements(data, self.indices, updates, axis, merge),
            None => model.scatter_nd(data, self.indices, updates, 0, merge),
        }
    }

    fn read(self, model: &mut Model, data: TensorId) -> Result<TensorId> {
        match self.axis {
            Some(axis) => model.gather_elements(data, self.indices, axis),
            None => model.gather_nd(data, self.indices, 0),
        }
    }
}

pub(super) fn scatter_nd(node: &mut Node) -> Made {
    scatter(node, Landing { indices: node.input(1)?, axis: None })
}

pub(super) fn scatter_elements(node: &mut Node) -> Made {
    scatter(node, Landing { indices: node.input(1)?, axis: Some(node.own_axis(0, node.shaped(0)?.1.len())?) })
}

fn scatter(node: &mut Node, landing: Landing) -> Made {
    let merge = match node.choice("reduction")? {
        "add" => Merge::Add,
        "mul" => Merge::Mul,
        "max" => Merge::Max,
        "min" => Merge::Min,
        "mean" => return scatter_mean(node, landing),
        _ => Merge::Replace,
    };
    let (data, updates) = (node.input(0)?, node.input(2)?);
    Ok(vec![landing.merge(node.model, data, updates, merge)?])
}

/// Dividing each term by its count first keeps a sum from overflowing. For integers the remainders make that exact,
/// and floats resort to it only if the plain sum is not finite.
fn scatter_mean(node: &mut Node, landing: Landing) -> Made {
    node.check_same_type([0, 2])?;
    let ((data, shape), (updates, update_shape)) = (node.shaped(0)?, node.shaped(2)?);
    let dtype = node.model.dtype(data)?;
    let wide = match dtype {
        DType::Bool => return Err(Error::dtype(node.proto.describe(), "bools have no mean")),
        DType::U64 => DType::U64,
        _ if dtype.is_float() => DType::F32,
        _ => DType::I64,
    };
    let (data, updates) = (node.converted(data, wide)?, node.converted(updates, wide)?);
    let (own, others) =
        (node.model.full(DType::U32, &shape, 1.0)?, node.model.full(DType::U32, &update_shape, 1.0)?);
    let counts = landing.merge(node.model, own, others, Merge::Add)?;
    let counts = node.model.cast(counts, wide)?;
    let update_counts = landing.read(node.model, counts)?;
    let sum_of = |node: &mut Node, part: Binary| {
        let (own, others) = (node.binary(part, data, counts)?, node.binary(part, updates, update_counts)?);
        landing.merge(node.model, own, others, Merge::Add)
    };
    let quotients = sum_of(node, Binary::Div)?;
    let mean = if dtype.is_float() {
        let sums = landing.merge(node.model, data, updates, Merge::Add)?;
        let (plain, size) = (node.model.div(sums, counts)?, node.unary(Unary::Abs, sums)?);
        let is_finite = node.with(Binary::Less, size, f64::INFINITY)?;
        node.model.select(is_finite, plain, quotients)?
    } else {
        let remainders = sum_of(node, Binary::Remainder)?;
        let excess = node.binary(Binary::Modulo, remainders, counts)?;
        let whole = node.model.sub(remainders, excess)?;
        let carry = node.model.div(whole, counts)?;
        node.model.add(quotients, carry)?
    };
    Ok(vec![node.converted(mean, dtype)?])
}

/// An input that has one integer for each of a batch, as an i64 column.
fn per_sample(node: &mut Node, what: &str, slot: usize, batch: usize) -> Result<TensorId> {
    let (values, shape) = node.shaped(slot)?;
    if shape != [batch] || !node.model.dtype(values)?.is_integer() {
        return Err(node.misshapen(format!("{what} must be {batch} integers, one for each of the batch")));
    }
    let values = node.converted(values, DType::I64)?;
    node.model.reshape(values, &[batch, 1, 1])
}

pub(super) fn tensor_scatter(node: &mut Node) -> Made {
    let ((cache, shape), (update, update_shape)) = (node.shaped(0)?, node.shaped(1)?);
    let axis = node.own_axis(-2, shape.len())?;
    let fits = |other: usize| {
        if other == axis { update_shape[axis] <= shape[axis] } else { update_shape[other] == shape[other] }
    };
    if axis == 0 || update_shape.len() != shape.len() || !(0..shape.len()).all(fits) {
        return Err(node.misshapen(format!(
            "the update {update_shape:?} does not fit into axis {axis} of the cache {shape:?}, whose first is the batch"
        )));
    }
    let len = update_shape[axis];
    if node.optional(2).is_none() {
        let rest = node.model.slice(cache, axis, len..shape[axis])?;
        return Ok(vec![node.model.concat(&[update, rest], axis)?]);
    }
    let (mut starts, steps) = (per_sample(node, "write_indices", 2, shape[0])?, node.positions(len, 1)?);
    let is_circular = node.choice("mode")? == "circular";
    if is_circular {
        starts = node.with(Binary::Modulo, starts, shape[axis] as f64)?;
    }
    let mut places = node.model.add(starts, steps)?;
    if is_circular {
        places = node.with(Binary::Modulo, places, shape[axis] as f64)?;
    }
    let (cache, update) = (node.model.moved_axis(cache, axis, 1)?, node.model.moved_axis(update, axis, 1)?);
    let written = node.model.scatter_nd(cache, places, update, 1, Merge::Replace)?;
    Ok(vec![node.model.moved_axis(written, 1, axis)?])
}

pub(super) fn reverse_sequence(node: &mut Node) -> Made {
    let (x, shape) = node.shaped(0)?;
    let [batch, time] =
        [node.int("batch_axis")?.unwrap_or(1), node.int("time_axis")?.unwrap_or(0)].map(|axis| axis as usize);
    if shape.len() < 2 || batch == time {
        return Err(node.misshapen(format!("the first two axes of {shape:?} must be the batch and the time")));
    }
    let (lengths, steps) =
        (per_sample(node, "sequence_lens", 1, shape[batch])?, node.positions(shape[time], 1)?);
    let (is_inside, last) = (node.binary(Binary::Less, steps, lengths)?, node.with(Binary::Sub, lengths, 1)?);
    let mirrored = node.model.sub(last, steps)?;
    let (sources, x) = (node.model.select(is_inside, mirrored, steps)?, node.model.moved_axis(x, batch, 0)?);
    let reversed = node.model.gather_nd(x, sources, 1)?;
    Ok(vec![node.model.moved_axis(reversed, 0, batch)?])
}
