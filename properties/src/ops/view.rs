//! Ops that only move elements, whatever their type.

use ndarray::{ArrayD, ArrayRefD, Axis};
use tilewright::model::ops::{Concat, Expand, Identity, Reshape, Slice, SliceGrad, Transpose};

use super::{Bound, Description, Form, Indexing, Values, one};
use crate::evaluate::{Step, Value, reshaped};
use crate::random_model::MAX_RANK;

/// The short way to a [`Description`], for an op whose one output holds copies of its inputs' elements, or zeros.
pub(super) trait Moves {
    fn forms() -> Vec<Form>;

    /// The output, which has this `shape`.
    fn moved<T: Copy + Default>(&self, inputs: &[&ArrayRefD<T>], shape: &[usize]) -> ArrayD<T>;
}

#[diagnostic::do_not_recommend]
impl<M: Moves> Description for M {
    fn forms() -> Vec<Form> {
        <M as Moves>::forms()
    }

    fn oracle(&self, step: &Step) -> Values {
        let inputs = step.inputs().iter();
        match step.inputs()[0] {
            Value::Floats(_) => one(self.moved(&Vec::from_iter(inputs.map(Value::floats)), step.shape())),
            Value::Integers(_) => one(self.moved(&Vec::from_iter(inputs.map(Value::integers)), step.shape())),
        }
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::Copies
    }

    fn indexing(&self, _: usize, _: &[usize]) -> Indexing {
        Indexing::HandsOn
    }
}

impl Moves for Identity {
    fn forms() -> Vec<Form> {
        vec![Form::new("identity", |b, x| b.model.identity(x))]
    }

    fn moved<T: Copy>(&self, inputs: &[&ArrayRefD<T>], _: &[usize]) -> ArrayD<T> {
        inputs[0].to_owned()
    }
}

impl Moves for Reshape {
    fn forms() -> Vec<Form> {
        vec![Form::new("reshape", |b, x| {
            let (mut rest, mut factors) = (b.shape(x).iter().product::<usize>(), Vec::new());
            for _ in 0..b.choose(4) {
                let factor = b.pick(&Vec::from_iter((1..=6).filter(|&factor| rest.is_multiple_of(factor))));
                factors.push(factor);
                rest /= factor;
            }
            b.model.reshape(x, &[factors, vec![rest]].concat())
        })]
    }

    fn moved<T: Copy>(&self, inputs: &[&ArrayRefD<T>], shape: &[usize]) -> ArrayD<T> {
        reshaped(inputs[0], shape)
    }
}

impl Moves for Transpose {
    fn forms() -> Vec<Form> {
        let form = Form::new("transpose", |b, x| {
            let order = b.shuffled((0..b.shape(x).len()).rev().collect());
            b.model.transpose(x, &order)
        });
        vec![form.weight(2)]
    }

    fn moved<T: Copy>(&self, inputs: &[&ArrayRefD<T>], _: &[usize]) -> ArrayD<T> {
        inputs[0].view().permuted_axes(&*self.order).as_standard_layout().into_owned()
    }
}

impl Moves for Expand {
    fn forms() -> Vec<Form> {
        vec![Form::new("expand", |b, x| {
            let (mut shape, len) = (b.shape(x), 2 + b.choose(3));
            match shape.iter().rposition(|&len| len == 1) {
                Some(axis) => shape[axis] = len,
                None if shape.len() < MAX_RANK => shape.insert(0, len),
                None => {}
            }
            b.model.expand(x, &shape)
        })]
    }

    fn moved<T: Copy>(&self, inputs: &[&ArrayRefD<T>], shape: &[usize]) -> ArrayD<T> {
        inputs[0].broadcast(shape).expect("the input stretches").to_owned()
    }
}

impl Moves for Slice {
    fn forms() -> Vec<Form> {
        let form = Form::new("slice", |b, x| {
            let (x, axis) = b.with_axis(x)?;
            let len = b.shape(x)[axis];
            let (step, start) = (b.pick(&[1, 2, -1, -3isize]), b.choose(len));
            let room = if step > 0 { len - start } else { len.min(start + 1) };
            let count = room.div_ceil(step.unsigned_abs()).saturating_sub(b.pick(&[0, 0, 0, 0, 0, 1]));
            b.model.slice_step(x, axis, start, count, step)
        });
        vec![form.weight(2)]
    }

    fn moved<T: Copy>(&self, inputs: &[&ArrayRefD<T>], _: &[usize]) -> ArrayD<T> {
        inputs[0].select(Axis(self.axis), &positions(self))
    }
}

impl Moves for SliceGrad {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn moved<T: Copy + Default>(&self, inputs: &[&ArrayRefD<T>], shape: &[usize]) -> ArrayD<T> {
        let (mut dx, axis) = (ArrayD::default(shape), Axis(self.slice.axis));
        for (position, dy) in positions(&self.slice).into_iter().zip(inputs[0].axis_iter(axis)) {
            dx.index_axis_mut(axis, position).assign(&dy);
        }
        dx
    }
}

fn positions(slice: &Slice) -> Vec<usize> {
    (0..slice.len as isize).map(|i| slice.start.wrapping_add_signed(i * slice.step)).collect()
}

impl Moves for Concat {
    fn forms() -> Vec<Form> {
        let form = Form::new("concat", |b, x| {
            let (x, axis) = b.with_axis(x)?;
            let mut shape = b.shape(x);
            shape[axis] = b.pick(&[shape[axis], 1, shape[axis].min(3), 0]);
            let other = b.other(b.dtype(x), &shape)?;
            let parts = b.pick(&[&[x, other][..], &[other, x], &[x, other, x], &[x]]).to_vec();
            b.model.concat(&parts, axis)
        });
        vec![form, super::pad::form()]
    }

    fn moved<T: Copy>(&self, inputs: &[&ArrayRefD<T>], _: &[usize]) -> ArrayD<T> {
        let parts = Vec::from_iter(inputs.iter().map(|part| part.view()));
        ndarray::concatenate(Axis(self.axis), &parts).expect("the parts agree on the other axes")
    }
}
