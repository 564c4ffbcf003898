//! The positions of the greatest or least elements.

use tilewright::model::ops::ArgSort;
use tilewright_oracles::top_k::positions;

use super::{Bound, Description, Form, Values, one};
use crate::evaluate::{Step, Value};
use crate::onnx::NAN_IN_AN_EXTREME;

impl Description for ArgSort {
    fn forms() -> Vec<Form> {
        vec![Form::new("top_k", |b, x| {
            let x = b.computable(x)?;
            let (x, axis) = b.with_axis(x)?;
            let len = b.shape(x)[axis];
            let (k, largest) = (len - b.choose(len + 1), !b.flag());
            let (values, positions) = b.model.top_k(x, axis, k, largest)?;
            Ok(b.pick(&[values, values, positions]))
        })]
    }

    fn oracle(&self, step: &Step) -> Values {
        let found = match &step.inputs()[0] {
            Value::Floats(x) => positions(x, self.axis, self.k, self.largest),
            Value::Integers(x) => positions(x, self.axis, self.k, self.largest),
        };
        one(found.mapv(|position| position as i128))
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::exact()
    }

    fn left_open(&self, step: &Step) -> Option<&'static str> {
        step.inputs()[0].has_nan().then_some(NAN_IN_AN_EXTREME)
    }
}
