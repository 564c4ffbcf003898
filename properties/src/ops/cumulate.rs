//! Running results.

use proptest::prelude::Strategy;
use proptest::sample::select;
use tilewright::DType;
use tilewright::kernels::Cumulation;
use tilewright::model::ops::Cumulate;

use super::{Bound, Description, Form, Values, one};
use crate::evaluate::{Step, Value};
use crate::kernels::cumulate::{ALL, Run};

fn run(op: &Cumulate) -> Run {
    Run { cumulation: op.cumulation, axis: op.axis, reverse: op.reverse }
}

impl Description for Cumulate {
    fn forms() -> Vec<Form> {
        let form = Form::with_setting(
            "cumulate",
            || select(ALL).boxed(),
            |b, cumulation, x| {
                let needs_floats = b.dtype(x) == DType::Bool || cumulation == Cumulation::LogSumExp;
                let x = if needs_floats { b.floats(x) } else { b.computable(x) }?;
                let ((x, axis), reverse) = (b.with_axis(x)?, b.flag());
                b.model.cumulate(cumulation, x, axis, reverse)
            },
        );
        vec![form.weight(2)]
    }

    fn oracle(&self, step: &Step) -> Values {
        match &step.inputs()[0] {
            Value::Floats(x) => one(run(self).of_floats(x)),
            Value::Integers(x) => one(run(self).of_integers(x, step.input(0).dtype())),
        }
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        Bound::formula(|y| {
            let bounds = run(self).bounds(step.floats::<1>()[0]);
            if self.cumulation == Cumulation::LogSumExp { y.of_library(bounds) } else { bounds }
        })
    }
}
