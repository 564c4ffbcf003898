//! Reductions.

use tilewright::DType;
use tilewright::kernels::Reduction;
use tilewright::model::ops::{ArgMax, Reduce};

use super::{Bound, Description, Form, Values, one};
use crate::device::values;
use crate::evaluate::{Step, Value, reshaped};
use crate::kernels::reduce::{self, Op};
use crate::onnx::{EXACT_IN_F64, NAN_IN_AN_EXTREME};

impl Description for Reduce {
    fn forms() -> Vec<Form> {
        let form = Form::new("reduce", |b, x| {
            let reduction = b.pick(&[Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min]);
            let x = b.computable(x)?;
            let adds_bools = b.dtype(x) == DType::Bool && adds(reduction);
            let (x, keep_axes) = (if adds_bools { b.floats(x)? } else { x }, b.flag());
            let axes: Vec<usize> = (0..b.shape(x).len()).filter(|_| b.flag()).collect();
            b.model.reduce(reduction, x, Some(&axes), keep_axes)
        });
        vec![form.weight(2).exported_by(|| vec![Box::new(reduce::Reduce::Values)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        reduced(self.reduction.into(), step, &step.inputs()[0], &self.axes)
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        Bound::formula(|y| {
            let [x] = step.floats();
            let bounds = reshaped(&Op::from(self.reduction).bounds(x, &self.axes), step.shape());
            if self.reduction == Reduction::Mean { y.of_library(bounds) } else { bounds }
        })
    }

    fn left_open(&self, step: &Step) -> Option<&'static str> {
        let (x, dtype) = (&step.inputs()[0], step.input(0).dtype());
        if !adds(self.reduction) {
            return x.has_nan().then_some(NAN_IN_AN_EXTREME);
        }
        let may_stray = || {
            let most = (values::limits(dtype).1 as f64).min(EXACT_IN_F64);
            Op::Sum.of_floats(&x.to_f64().abs(), &self.axes).iter().any(|&size| size > most)
        };
        (dtype.is_integer() && may_stray()).then_some("an integer sum may be out of range")
    }
}

impl Description for ArgMax {
    fn forms() -> Vec<Form> {
        let form = Form::new("arg_max", |b, x| {
            let x = b.computable(x)?;
            let ((x, axis), keep_axis) = (b.with_axis(x)?, b.flag());
            b.model.argmax(x, axis, keep_axis)
        });
        vec![form.exported_by(|| vec![Box::new(reduce::Reduce::Argmax)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        reduced(Op::Argmax, step, &step.inputs()[0], &[self.axis])
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::exact()
    }

    fn left_open(&self, step: &Step) -> Option<&'static str> {
        step.inputs()[0].has_nan().then_some(NAN_IN_AN_EXTREME)
    }
}

fn adds(reduction: Reduction) -> bool {
    matches!(reduction, Reduction::Sum | Reduction::Mean)
}

/// The step's output, which reduces `terms` of its first input's type.
pub(super) fn reduced(op: Op, step: &Step, terms: &Value, axes: &[usize]) -> Values {
    let value = match terms {
        Value::Floats(x) => step.typed(op.of_floats(x, axes)),
        Value::Integers(x) => op.of_integers(x, step.input(0).dtype(), axes).into(),
    };
    one(value.reshaped(step.shape()))
}

impl From<Reduction> for Op {
    fn from(reduction: Reduction) -> Self {
        match reduction {
            Reduction::Sum => Self::Sum,
            Reduction::Mean => Self::Mean,
            Reduction::Max => Self::Max,
            Reduction::Min => Self::Min,
            _ => panic!("{reduction:?} has no oracle"),
        }
    }
}
