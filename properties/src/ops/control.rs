//! Branches and loops. They have no bound as a whole: [`crate::regions`] holds each op inside to its own.

use tilewright::kernels::{Activation, Binary, Reduction};
use tilewright::model::ops::{If, Scan, While};
use tilewright::model::{Model, TensorId};
use tilewright::{DType, Result};

use super::{Bound, Description, Form, Values};
use crate::bound::Bounded;
use crate::evaluate::Step;
use crate::random_model::{Builder, MAX_RANK};
use crate::regions;

macro_rules! describe_region {
    ($op:ident, $name:literal, $form:ident) => {
        impl Description for $op {
            fn forms() -> Vec<Form> {
                vec![Form::new($name, $form).weight(2).exported_by(Vec::new)]
            }

            fn oracle(&self, step: &Step) -> Values {
                regions::in_f64(step, &mut |inner| inner.values())
            }

            fn bound(&self, _: &Step) -> Bound<'_> {
                Bound::formula(|y| y.values.mapv(|_| Bounded::UNBOUNDED))
            }

            fn left_open(&self, _: &Step) -> Option<&'static str> {
                Some("the ops in a branch or a loop cannot be seen from outside")
            }
        }
    };
}

describe_region!(If, "branch", branch);
describe_region!(Scan, "scan", scan);
describe_region!(While, "repeat_while", repeat_while);

/// What a generated body computes from a state and an operand, both like `weights`.
struct Mixture {
    weights: TensorId,
    /// One bool, for a branch inside.
    switch: TensorId,
    /// Each picks a formula, and the later ones those of nested bodies.
    formulas: [usize; 3],
}

impl Mixture {
    fn new(b: &mut Builder, like: TensorId) -> Result<Self> {
        let formulas = [b.choose(8), b.choose(8), b.choose(6)];
        Ok(Self { weights: b.other(b.dtype(like), &b.shape(like))?, switch: switch(b)?, formulas })
    }

    fn add(&self, model: &mut Model, state: TensorId, x: TensorId, depth: usize) -> Result<TensorId> {
        let (dtype, weights) = (model.dtype(state)?, self.weights);
        let squashed = |model: &mut Model, state| {
            let product = model.mul(state, weights)?;
            let sum = model.add(product, x)?;
            if dtype.is_float() { model.activation(Activation::Tanh, sum) } else { Ok(sum) }
        };
        match self.formulas[depth] {
            6 => Ok(model.branch(self.switch, |model, holds| {
                Ok(vec![if holds { self.add(model, state, x, depth + 1)? } else { x }])
            })?[0]),
            7 => Ok(model
                .scan(2, &[state], &[], |model, held, _| {
                    Ok((vec![self.add(model, held[0], x, depth + 1)?], Vec::new()))
                })?
                .0[0]),
            _ if dtype.is_storage_only() || dtype == DType::Bool => Ok(x),
            0 => model.add(state, x),
            1 => Ok(x),
            // Enough of a repeat for the outliner.
            3 => (0..4).try_fold(state, |state, _| squashed(model, state)),
            4 if dtype.is_float() => model.dropout(state, 0.5).and_then(|kept| model.add(kept, x)),
            5 => model.reduce(Reduction::Sum, state, None, false).and_then(|sum| squashed(model, sum)),
            _ => squashed(model, state),
        }
    }
}

/// A bool that is as often true as false.
fn switch(b: &mut Builder) -> Result<TensorId> {
    let number = b.indices(&[], 0, 1)?;
    b.model.cast(number, DType::Bool)
}

/// With an axis to spare.
fn stackable(b: &mut Builder, x: TensorId) -> Result<TensorId> {
    b.of_rank(x, 0..=MAX_RANK - 1)
}

/// Tensors of one shape, as rows.
fn rows(model: &mut Model, tensors: &[TensorId]) -> Result<TensorId> {
    let row = |&x: &TensorId| model.reshape(x, &[&[1], model.shape(x)?].concat());
    let rows = tensors.iter().map(row).collect::<Result<Vec<_>>>()?;
    model.concat(&rows, 0)
}

fn branch(b: &mut Builder, x: TensorId) -> Result<TensorId> {
    let x = stackable(b, x)?;
    let (mixture, y, holds) = (Mixture::new(b, x)?, b.other(b.dtype(x), &b.shape(x))?, switch(b)?);
    let both = b.model.branch(holds, |model, holds| {
        let mixed = if holds { mixture.add(model, x, y, 0) } else { mixture.add(model, y, y, 1) }?;
        Ok(if holds { vec![mixed, x] } else { vec![mixed, mixed] })
    })?;
    rows(&mut b.model, &both)
}

/// Two states, of which the second is the first one's last value, and perhaps a sequence and a stacked result.
fn scan(b: &mut Builder, x: TensorId) -> Result<TensorId> {
    let x = stackable(b, x)?;
    let (trips, dtype, shape) = (b.pick(&[2, 1, 3, 5, 0]), b.dtype(x), b.shape(x));
    let (mixture, [has_sequence, is_stacked, is_last]) =
        (Mixture::new(b, x)?, [b.flag(), b.flag(), b.flag()]);
    let sequence = has_sequence.then(|| b.other(dtype, &[&[trips], &shape[..]].concat())).transpose()?;
    let delayed = b.other(dtype, &shape)?;
    let (last, stacked) = b.model.scan(trips, &[x, delayed], sequence.as_slice(), |model, held, row| {
        let next = mixture.add(model, held[0], row.first().copied().unwrap_or(held[1]), 0)?;
        Ok((vec![next, held[0]], if is_stacked { vec![next, held[1]] } else { Vec::new() }))
    })?;
    let last = (is_last || !is_stacked).then(|| rows(&mut b.model, &last)).transpose()?;
    b.model.concat(&[&stacked, last.as_slice()].concat(), 0)
}

fn repeat_while(b: &mut Builder, x: TensorId) -> Result<TensorId> {
    let x = if b.has_gradients { b.typed(x, DType::I32)? } else { x };
    let (mixture, left) = (Mixture::new(b, x)?, b.indices(&[], 0, 4)?);
    let [zero, one] = [0.0, 1.0].map(|value| b.model.scalar(b.dtype(left), value));
    let (zero, one) = (zero?, one?);
    let starts = b.model.binary(Binary::Greater, left, zero)?;
    let last = b.model.repeat_while(starts, &[x, mixture.weights, left], |model, held| {
        let (next, left) = (mixture.add(model, held[0], held[1], 0)?, model.sub(held[2], one)?);
        Ok((model.binary(Binary::Greater, left, zero)?, vec![next, held[0], left]))
    })?;
    Ok(last[0])
}
