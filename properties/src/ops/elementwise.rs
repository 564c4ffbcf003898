//! Functions of one element or of two, select, cast and copy.

use ndarray::{ArrayD, ArrayRefD};
use proptest::prelude::{Strategy, prop_oneof};
use proptest::sample::select;
use tilewright::kernels::{Activation, Binary, Unary};
use tilewright::model::TensorId;
use tilewright::model::ops::{Cast, Duplicate, Select};
use tilewright::{DType, Result};
use tilewright_oracles::elementwise::{self as oracle, zip};

use super::view::Moves;
use super::{Bound, Description, Form, Indexing, Values, one};
use crate::bound::Bounded;
use crate::device::values::{self, integer_type};
use crate::evaluate::{Step, Value};
use crate::kernels::elementwise::{
    BINARY, Elementwise, UNARY, binary_bound, binary_oracle, is_through_f64, unary_bound, unary_oracle,
};
use crate::onnx::{EXACT_IN_F64, NAN_IN_AN_EXTREME};
use crate::random_model::Builder;

impl Description for Unary {
    fn forms() -> Vec<Form> {
        let add = |b: &mut Builder, function: Self, x| {
            let mut x = b.typed(x, defined(b.dtype(x), |dtype| function.output_type(dtype).is_ok()))?;
            match function {
                Self::Sqrt | Self::Rsqrt | Self::Reciprocal | Self::Log | Self::Log1p => x = b.positive(x)?,
                // It keeps them between -1 and 1.
                Self::Tan | Self::Asin | Self::Acos | Self::Atanh => {
                    x = b.model.activation(Activation::Softsign, x)?
                }
                Self::Acosh => {
                    x = b.positive(x)?;
                    x = b.model.unary(Self::Exp, x)?;
                }
                _ => {}
            }
            b.model.unary(function, x)
        };
        let form = Form::with_setting("unary", || select(UNARY).boxed(), add);
        vec![form.weight(8).exported_by(|| vec![Box::new(Elementwise::Unary)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        let function = unary_oracle(*self);
        match &step.inputs()[0] {
            Value::Floats(x) => one(step.typed(x.mapv(|x| function.apply(x)))),
            Value::Integers(x) => {
                let of = integer_type(step.input(0).dtype());
                one(x.mapv(|x| of.unary(function, x)))
            }
        }
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        Bound::formula(|y| {
            let [x] = step.floats();
            let bounds =
                zip(x, y.values, |x, y| unary_bound(*self, x, y).unwrap_or_else(|| Bounded::rounded(y)));
            match self {
                Self::Rsqrt | Self::Reciprocal | Self::Exp | Self::Log | Self::Erf => y.of_library(bounds),
                _ if is_through_f64(*self) => y.of_library(bounds),
                _ => bounds,
            }
        })
    }

    fn jumps(&self) -> bool {
        matches!(self, Self::Floor | Self::Ceil | Self::Round | Self::Sign)
    }
}

impl Description for Binary {
    fn forms() -> Vec<Form> {
        let functions =
            || prop_oneof![3 => select(BINARY), 2 => select(&[Self::Add, Self::Sub, Self::Mul][..])].boxed();
        let form = Form::with_setting("binary", functions, add_binary).weight(8);
        vec![form.exported_by(|| vec![Box::new(Elementwise::Binary), Box::new(Elementwise::ScaledAdd)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        let (function, inputs) = (binary_oracle(*self), step.inputs());
        match &inputs[0] {
            Value::Floats(a) => one(step.typed(zip(a, inputs[1].floats(), |a, b| function.apply(a, b)))),
            Value::Integers(a) => {
                let of = integer_type(step.input(0).dtype());
                one(match &inputs[1] {
                    Value::Integers(b) => zip(a, b, |a, b| of.binary(function, a, b)),
                    // Only a power mixes the two kinds.
                    Value::Floats(b) => zip(a, b, |a, b| of.real_power(a, b)),
                })
            }
        }
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::formula(|y| {
            let bounds = y.values.mapv(|y| binary_bound(*self, y).unwrap_or_else(|| Bounded::rounded(y)));
            if matches!(self, Self::Div | Self::Pow) { y.of_library(bounds) } else { bounds }
        })
    }

    fn left_open(&self, step: &Step) -> Option<&'static str> {
        let ([a, b], dtype) = ([0, 1].map(|slot| step.inputs()[slot].to_f64()), step.input(0).dtype());
        let any = |test: &dyn Fn(f64, f64) -> bool| zip(&a, &b, test).iter().any(|&found| found);
        match self {
            Self::Div | Self::Remainder | Self::Modulo if dtype.is_integer() => {
                let least = values::limits(dtype).0 as f64;
                any(&|a, b| b == 0.0 || (a, b) == (least, -1.0))
                    .then_some("an integer quotient does not exist")
            }
            Self::Pow if dtype.is_integer() => {
                any(&|a, b| b < 0.0 || !fits(b, dtype) || !fits(libm::pow(a, b), dtype))
                    .then_some("an integer power is a fraction, or out of range")
            }
            Self::Min | Self::Max => any(&|a, b| a.is_nan() || b.is_nan()).then_some(NAN_IN_AN_EXTREME),
            _ => None,
        }
    }

    fn indexing(&self, _: usize, _: &[usize]) -> Indexing {
        if matches!(self, Self::Min | Self::Max) { Indexing::HandsOn } else { Indexing::No }
    }
}

fn add_binary(b: &mut Builder, function: Binary, x: TensorId) -> Result<TensorId> {
    // The form was released before these two had a gradient. A test beside the importer checks theirs.
    let lacks_gradient = b.has_gradients && matches!(function, Binary::Remainder | Binary::Modulo);
    let accepts = |dtype: DType| function.output_type(dtype).is_ok() && !(lacks_gradient && dtype.is_float());
    let dtype = defined(b.dtype(x), accepts);
    let (x, swapped) = (b.typed(x, dtype)?, b.flag());
    let other = b.stretching(x, dtype)?;
    let [left, right] = if swapped { [other, x] } else { [x, other] };
    let [left, right] = match function {
        Binary::Pow => [b.positive(left)?, right],
        Binary::Div | Binary::Remainder | Binary::Modulo => [left, b.positive(right)?],
        _ => [left, right],
    };
    b.model.binary(function, left, right)
}

/// The `given` type, or else one that will do.
fn defined(given: DType, accepts: impl Fn(DType) -> bool) -> DType {
    let types = [given, DType::F32, DType::I32, DType::Bool];
    types.into_iter().find(|&dtype| accepts(dtype)).expect("every function takes one of these")
}

/// Whether the whole part of `x` is a value of an integer type, on any runtime.
fn fits(x: f64, dtype: DType) -> bool {
    let (least, greatest) = values::limits(dtype);
    ((least as f64).max(-EXACT_IN_F64)..=(greatest as f64).min(EXACT_IN_F64)).contains(&x.trunc())
}

impl Description for Select {
    fn forms() -> Vec<Form> {
        let form = Form::new("select", |b, x| {
            let (condition, other) = (b.stretching(x, DType::Bool)?, b.stretching(x, b.dtype(x))?);
            let [if_true, if_false] = b.pick(&[[x, other], [other, x]]);
            b.model.select(condition, if_true, if_false)
        });
        vec![form.exported_by(|| vec![Box::new(Elementwise::Select)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        let inputs = step.inputs();
        let condition = inputs[0].integers().mapv(|holds| holds != 0);
        match &inputs[1] {
            Value::Floats(a) => one(oracle::select(&condition, a, inputs[2].floats())),
            Value::Integers(a) => one(oracle::select(&condition, a, inputs[2].integers())),
        }
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::exact()
    }
}

impl Description for Cast {
    fn forms() -> Vec<Form> {
        let form = Form::with_setting(
            "cast",
            || values::any_dtype().boxed(),
            |b, to: DType, x| {
                // No gradient passes through a storage format.
                b.model.cast(x, if b.has_gradients && to.is_storage_only() { DType::F32 } else { to })
            },
        );
        vec![form.weight(3).exported_by(|| vec![Box::new(Elementwise::Cast)])]
    }

    fn oracle(&self, step: &Step) -> Values {
        match (&step.inputs()[0], self.to) {
            (x, to) if to.is_float() => one(Value::Floats(x.to_f64())),
            (x, DType::Bool) => one(x.to_f64().mapv(|x| i128::from(oracle::to_bool(x)))),
            (Value::Floats(x), to) => one(x.mapv(|x| integer_type(to).truncate(x))),
            (Value::Integers(x), to) => one(x.mapv(|x| integer_type(to).wrap(x))),
        }
    }

    fn bound(&self, step: &Step) -> Bound<'_> {
        if self.to == DType::F32 && step.input(0).dtype().is_integer() {
            // An integer is never perturbed, so the distance to its nearest f32 is known.
            return Bound::formula(|y| y.values.mapv(|y| Bounded::new(y, (f64::from(y as f32) - y).abs())));
        }
        let Value::Integers(x) = step.inputs()[0].clone() else { return Bound::rounded() };
        Bound::formula(move |_| x.mapv(Bounded::of_integer))
    }

    fn left_open(&self, step: &Step) -> Option<&'static str> {
        let Value::Floats(x) = &step.inputs()[0] else { return None };
        (self.to.is_integer() && x.iter().any(|&x| !fits(x, self.to)))
            .then_some("a float is cast to an integer out of range")
    }

    fn indexing(&self, _: usize, _: &[usize]) -> Indexing {
        Indexing::HandsOn
    }
}

impl Moves for Duplicate {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn moved<T: Copy>(&self, inputs: &[&ArrayRefD<T>], _: &[usize]) -> ArrayD<T> {
        inputs[0].to_owned()
    }
}
