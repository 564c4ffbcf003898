//! Inputs for a model whose user gives none.

use tilewright::model::{Model, Origin, TensorId, TensorInfo};
use tilewright::{Array, DType, Error, Result};

use crate::data::{Data, Kind};
use crate::device::values;
use crate::ops::{Indexing, describe};

/// All made-up inputs together.
const MAX_ELEMENTS: usize = 1 << 25;

/// Values for each of a model's inputs, which follow from the seed and the input's name.
///
/// Floats are uniform in [-1, 1], and bytes take any value. Integers that index a table or name a class take any
/// value that they may, an LSTM's lengths likewise, and other integers and bools are 0 or 1.
///
/// # Errors
/// If the inputs have more than 2^25 elements in all.
pub fn seeded_inputs(model: &Model, seed: u64) -> Result<Vec<(TensorId, Array)>> {
    let is_input = |tensor: &&TensorInfo| matches!(tensor.origin(), Origin::Input | Origin::BroadcastInput);
    let inputs = || model.tensors().iter().filter(is_input);
    let elements: usize = inputs().map(|input| input.shape().iter().product::<usize>()).sum();
    if elements > MAX_ELEMENTS {
        let cause = format!("they have {elements} elements, and at most {MAX_ELEMENTS} are made up");
        return Err(Error::invalid("the inputs must be given", cause));
    }
    let data = Data::new(Kind::Unit, (seed ^ seed >> 32) as u32);
    Ok(inputs().map(|input| (input.id(), seeded(model, input, data))).collect())
}

fn seeded(model: &Model, input: &TensorInfo, data: Data) -> Array {
    let (name, shape, dtype) = (input.label(), input.shape(), input.dtype());
    if dtype.is_float() {
        return values::generate(data, &name, shape, dtype);
    }
    let usual = if dtype == DType::U8 { 255 } else { 1 };
    let greatest = greatest_index(model, input.id())
        .unwrap_or(usual)
        .min(values::limits(dtype).1.try_into().unwrap_or(i64::MAX));
    values::from_integers(&data.integers(&name, shape, 0, greatest.max(0)), dtype)
}

/// The greatest value that all ops take that read `input` as indices, directly or through views, casts and clamps.
fn greatest_index(model: &Model, input: TensorId) -> Option<i64> {
    let mut carries = vec![false; model.tensors().len()];
    carries[input.index()] = true;
    let counts = model.ops().filter_map(|op| {
        let slot = op.inputs().iter().rposition(|input| carries[input.index()])?;
        let first = model.tensors()[op.inputs()[0].index()].shape();
        match describe(op.kind()).1.indexing(slot, first) {
            Indexing::Below(count) => return Some(count),
            Indexing::HandsOn => carries[op.outputs()[0].index()] = true,
            Indexing::No => {}
        }
        None
    });
    counts.min().map(|count| count as i64 - 1)
}
