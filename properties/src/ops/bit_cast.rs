//! Reading bits as another type.

use ndarray::{ArrayD, Zip};
use proptest::prelude::Strategy;
use tilewright::DType;
use tilewright::model::ops::BitCast;

use super::{Bound, Description, Form, Values, one};
use crate::device::values::{self, integer_type};
use crate::evaluate::{Step, Value};

fn width(dtype: DType) -> u32 {
    u8::BITS * dtype.size() as u32
}

/// The bits of each element. A NaN has many, and so has none here.
fn bits_of(value: &Value, dtype: DType) -> ArrayD<Option<u64>> {
    match (value, values::float(dtype)) {
        (Value::Floats(x), Some(float)) => x.mapv(|x| float.oracle().bits_of(x, width(dtype))),
        _ => value.integers().mapv(|x| Some(x as u64 & u64::MAX >> (u64::BITS - width(dtype)))),
    }
}

impl Description for BitCast {
    fn forms() -> Vec<Form> {
        // In a larger model, a float could show the sign of a zero or the payload of a NaN, which no law keeps.
        let form = Form::with_setting(
            "bit_cast",
            || values::any_dtype().boxed(),
            |b, to: DType, x| {
                let takes_floats = b.is_for_one_op() && !b.has_gradients;
                let to = if to.is_float() && !takes_floats { DType::U32 } else { to };
                let suits = |dtype: &DType| dtype.size() == to.size() && (takes_floats || !dtype.is_float());
                let from =
                    [b.dtype(x), DType::I8, DType::I16, DType::I32, DType::I64].into_iter().find(suits);
                let x = b.typed(x, from.expect("there is an integer of each width"))?;
                b.model.bit_cast(x, to)
            },
        );
        vec![form]
    }

    fn oracle(&self, step: &Step) -> Values {
        self.oracle_given(step, &[])
    }

    /// A NaN may have any bits that are those of a NaN.
    fn oracle_given(&self, step: &Step, got: &[Value]) -> Values {
        let (from, width) = (step.input(0).dtype(), width(self.to));
        let mut bits = bits_of(&step.inputs()[0], from);
        let is_nan = |bits: u64| {
            values::float(from).is_some_and(|float| float.oracle().value_of_bits(bits, width).is_nan())
        };
        // All ones are a NaN in each format but those that give it the code of minus zero.
        let some_nan =
            [u64::MAX >> (u64::BITS - width), 1 << (width - 1)].into_iter().find(|&bits| is_nan(bits));
        let shown = got.first().map_or_else(|| bits.clone(), |got| bits_of(got, self.to));
        Zip::from(&mut bits)
            .and(&shown)
            .for_each(|bits, shown| *bits = bits.or(shown.filter(|&it| is_nan(it))).or(some_nan));
        let bits = bits.mapv(Option::unwrap_or_default);
        match values::float(self.to) {
            Some(float) => one(bits.mapv(|bits| float.oracle().value_of_bits(bits, width))),
            None if self.to == DType::Bool => one(bits.mapv(|bits| i128::from(bits != 0))),
            None => one(bits.mapv(|bits| integer_type(self.to).wrap(bits.into()))),
        }
    }

    fn bound(&self, _: &Step) -> Bound<'_> {
        Bound::Copies
    }

    fn jumps(&self) -> bool {
        true
    }

    fn left_open(&self, step: &Step) -> Option<&'static str> {
        step.inputs()[0].has_nan().then_some("a NaN has many bit patterns")
    }
}
