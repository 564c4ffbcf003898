//! Gathering and scattering by tuples of indices, or by single ones along an axis.

use std::collections::HashSet;

use ndarray::ArrayRefD;
use proptest::prelude::Strategy;
use proptest::sample::select;
use tilewright::Result;
use tilewright::kernels::Merge;
use tilewright::model::TensorId;
use tilewright::model::ops::{GatherNd, ScatterNd};
use tilewright_oracles::indexing as oracle;

use super::{Bound, Description, Form, Indexing, Values, one};
use crate::evaluate::{Step, Value};
use crate::kernels::indexing::{MERGES, Scatter};
use crate::onnx::NAN_IN_AN_EXTREME;
use crate::random_model::{Builder, MAX_RANK};

const OUT_OF_RANGE: &str = "an index is out of range";

/// Indices into `x`, the number of axes that they share with it, and the shape of the slices that they name.
fn tuples(b: &mut Builder, x: TensorId) -> Result<(TensorId, usize, Vec<usize>)> {
    let shape = b.shape(x);
    let batch_axes = b.choose(shape.len().min(MAX_RANK - 1));
    let most = shape[batch_axes..].iter().take_while(|&&len| len > 0).count();
    let depth = most - b.choose(most + 1);
    let (indexed, slice) = shape[batch_axes..].split_at(depth);
    let mut tuples = shape[..batch_axes].to_vec();
    if batch_axes + slice.len() < MAX_RANK && !b.flag() {
        tuples.push(1 + b.choose(4));
    }
    let len = indexed.iter().min().map_or(1, |&len| len as i64);
    Ok((b.indices(&[&*tuples, &[depth]].concat(), -len, len - 1)?, batch_axes, [&tuples, slice].concat()))
}

/// Indices of single elements along `axis`.
fn elements(b: &mut Builder, x: TensorId, axis: usize) -> Result<TensorId> {
    let mut shape = b.shape(x);
    let len = shape[axis] as i64;
    shape.iter_mut().for_each(|len| *len -= usize::from(*len > 0 && b.choose(4) == 3));
    shape[axis] = if len == 0 { 0 } else { 1 + b.choose(4) };
    b.indices(&shape, -len, (len - 1).max(0))
}

/// Integers that suit every axis that a tuple may index.
fn below_every_axis(data: &[usize], batch_axes: usize) -> Indexing {
    Indexing::Below(data[batch_axes..].iter().copied().min().unwrap_or(1))
}

impl Description for GatherNd {
    fn forms() -> Vec<Form> {
        let by_tuples = Form::new("gather_nd", |b, x| {
            let (indices, batch_axes, _) = tuples(b, x)?;
            b.model.gather_nd(x, indices, batch_axes)
        });
        let by_elements = Form::new("gather_elements", |b, x| {
            let (x, axis) = b.with_axis(x)?;
            let indices = elements(b, x, axis)?;
            b.model.gather_elements(x, indices, axis)
        });
        vec![by_tuples, by_elements]
    }

    fn oracle(&self, step: &Step) -> Values {
        let at = step.inputs()[1].indices();
        match &step.inputs()[0] {
            Value::Floats(data) => one(oracle::gather(data, &at, self.batch_axes)?),
            Value::Integers(data) => one(oracle::gather(data, &at, self.batch_axes)?),
        }
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::Copies
    }

    fn left_open(&self, step: &Step) -> Option<&'static str> {
        self.oracle(step).is_err().then_some(OUT_OF_RANGE)
    }

    fn indexing(&self, slot: usize, data: &[usize]) -> Indexing {
        if slot == 1 { below_every_axis(data, self.batch_axes) } else { Indexing::HandsOn }
    }
}

fn scatter<'a>(op: &ScatterNd, indices: &'a ArrayRefD<i64>) -> Scatter<'a> {
    Scatter { merge: op.merge, indices, batch_axes: op.batch_axes }
}

fn mergeable(b: &mut Builder, merge: Merge, x: TensorId) -> Result<TensorId> {
    if merge == Merge::Replace { Ok(x) } else { b.computable(x) }
}

impl Description for ScatterNd {
    fn forms() -> Vec<Form> {
        let merges = || select(MERGES).boxed();
        let by_tuples = Form::with_setting("scatter_nd", merges, |b, merge, x| {
            let x = mergeable(b, merge, x)?;
            let (indices, batch_axes, shape) = tuples(b, x)?;
            let updates = b.other(b.dtype(x), &shape)?;
            b.model.scatter_nd(x, indices, updates, batch_axes, merge)
        });
        let by_elements = Form::with_setting("scatter_elements", merges, |b, merge, x| {
            let x = mergeable(b, merge, x)?;
            let (x, axis) = b.with_axis(x)?;
            let indices = elements(b, x, axis)?;
            let updates = b.other(b.dtype(x), &b.shape(indices))?;
            b.model.scatter_elements(x, indices, updates, axis, merge)
        });
        vec![by_tuples.weight(2), by_elements]
    }

    fn oracle(&self, step: &Step) -> Values {
        let (at, updates) = (step.inputs()[1].indices(), &step.inputs()[2]);
        match &step.inputs()[0] {
            Value::Floats(data) => one(scatter(self, &at).of_floats(data, updates.floats())?),
            Value::Integers(data) => {
                one(scatter(self, &at).of_integers(data, updates.integers(), step.input(0).dtype())?)
            }
        }
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        if self.merge == Merge::Replace {
            return Bound::Copies;
        }
        let inputs = step.inputs();
        Bound::formula(|_| scatter(self, &inputs[1].indices()).bounds(inputs[0].floats(), inputs[2].floats()))
    }

    fn left_open(&self, step: &Step) -> Option<&'static str> {
        let inputs = step.inputs();
        let Ok(places) = oracle::places(step.shape(), &inputs[1].indices(), self.batch_axes) else {
            return Some(OUT_OF_RANGE);
        };
        match self.merge {
            Merge::Replace => (HashSet::<&usize>::from_iter(&places).len() < places.len())
                .then_some("two updates replace one element"),
            Merge::Max | Merge::Min => inputs.iter().any(Value::has_nan).then_some(NAN_IN_AN_EXTREME),
            _ => None,
        }
    }

    fn indexing(&self, slot: usize, data: &[usize]) -> Indexing {
        match slot {
            1 => below_every_axis(data, self.batch_axes),
            _ if matches!(self.merge, Merge::Add | Merge::Mul) => Indexing::No,
            _ => Indexing::HandsOn,
        }
    }
}
