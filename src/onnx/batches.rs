//! Cutting arrays of samples into a model's batches.

use super::{Dim, ImportOptions, Imported, Inputs, Port};
use crate::error::{Error, Result};
use crate::model::TensorId;
use crate::numeric::Array;

/// An input's samples, and the shape of one batch of them.
#[derive(Debug)]
pub(super) struct Feed {
    pub name: String,
    pub tensor: TensorId,
    pub samples: Array,
    pub batch: Vec<usize>,
    pub is_shared: bool,
}

impl Feed {
    /// These samples as batches with these `leading` axes. A batch has `per_batch` samples, each of as many rows as that
    /// takes. A scalar is the same in every batch, and so is a shared array.
    pub fn take(&self, samples: &[usize], per_batch: usize, leading: &[usize]) -> Result<Array> {
        let (dtype, shape, all) =
            (self.samples.dtype(), [leading, &self.batch].concat(), self.samples.bytes());
        if self.batch.is_empty() || self.is_shared {
            return Array::from_bytes(dtype, &shape, &all.repeat(leading.iter().product()));
        }
        let bytes = self.batch.iter().product::<usize>() / per_batch * dtype.size();
        Array::from_bytes(
            dtype,
            &shape,
            &Vec::from_iter(samples.iter().map(|at| &all[at * bytes..][..bytes])).concat(),
        )
    }
}

/// How many samples there are, and how many make a batch. Every input must last for as many batches.
pub(super) fn count_samples(feeds: &[Feed]) -> Result<[usize; 2]> {
    let sizes = || {
        feeds
            .iter()
            .filter(|feed| !feed.is_shared)
            .filter_map(|feed| Some((&feed.name, *feed.samples.shape().first()?, *feed.batch.first()?)))
    };
    let Some((first, rows, batch)) = sizes().next() else { return Ok([1, 1]) };
    if let Some((name, own, own_batch)) = sizes().find(|&(_, own, own_batch)| own * batch != rows * own_batch)
    {
        let cause = format!(
            "it has {own} samples in batches of {own_batch}, but '{first}' has {rows} in batches of {batch}"
        );
        return Err(Error::shape(format!("input '{name}'"), cause));
    }
    if batch == 0 || rows == 0 {
        return Err(Error::shape(
            format!("input '{first}'"),
            format!("it has {rows} samples, in batches of {batch}"),
        ));
    }
    // Where one input has several rows for each of another's, those rows are one sample.
    let per_batch = sizes().map(|(.., batch)| batch).fold(0, greatest_divisor);
    Ok([rows * per_batch / batch, per_batch])
}

fn greatest_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_divisor(b, a % b) }
}

/// The first `count` rows.
pub(super) fn first_rows(values: &Array, count: usize) -> Result<Array> {
    let shape = [&[count], &values.shape()[1..]].concat();
    Array::from_bytes(
        values.dtype(),
        &shape,
        &values.bytes()[..shape.iter().product::<usize>() * values.dtype().size()],
    )
}

/// The samples' shape, with the model's first dimension in place of their number.
pub(super) fn batch_shape(port: &Port, samples: &Array, import: &ImportOptions) -> Result<Vec<usize>> {
    if let Some(given) =
        import.shapes.get(port.name()).filter(|given| given.get(1..) == samples.shape().get(1..))
    {
        return Ok(given.clone());
    }
    let mut shape = samples.shape().to_vec();
    let Some(first) = shape.first_mut().filter(|_| port.shape() != Some(&[])) else { return Ok(shape) };
    let open = |advice: String| {
        let cause = format!("its first dimension, the size of a batch, is left open; {advice}");
        Error::shape(format!("input '{}'", port.name()), cause)
    };
    *first = match port.shape().and_then(<[Dim]>::first) {
        Some(Dim::Fixed(len)) => *len,
        Some(Dim::Named(name)) => {
            *import.dims.get(name).ok_or_else(|| open(format!("give --dim {name}=N")))?
        }
        _ => return Err(open("give --batch-size N".into())),
    };
    Ok(shape)
}

impl Imported {
    pub(super) fn feeds(&self, data: &Inputs) -> Result<Vec<Feed>> {
        let feed = |(name, tensor): &(String, TensorId)| {
            let samples =
                data.get(name).ok_or_else(|| Error::Unknown { kind: "array", name: name.clone() })?.clone();
            Ok(Feed {
                name: name.clone(),
                tensor: *tensor,
                samples,
                batch: self.model().shape(*tensor)?.to_vec(),
                is_shared: false,
            })
        };
        self.inputs().iter().map(feed).collect()
    }
}
