//! An elementwise function as ONNX's operator of that name, or as a few of them.

use tilewright::kernels::{Binary, Unary};
use tilewright::{Array, Result};
use tilewright_oracles::elementwise::zip;

use super::{Case, Destination, Elementwise, Expected, Op};
use crate::Float;
use crate::bound::Bounded;
use crate::device::values;
use crate::onnx::{Expressible, Sketch, left_open};

impl Case {
    fn check_defined(&self, [a, b, _]: &[Array; 3]) -> Result<()> {
        let any =
            |test: &dyn Fn(f64, f64) -> bool| zip(&a.to_f64(), &b.to_f64(), test).iter().any(|&found| found);
        // Past 2^53, a runtime that goes through f64 is off, and so is this test.
        let fits = |x: f64, dtype| {
            let (least, greatest) = values::limits(dtype);
            (least.max(-1 << 53) as f64..=greatest.min(1 << 53) as f64).contains(&x.trunc())
        };
        let (dtype, of_integers) = (self.dtype, self.dtype.is_integer());
        match self.op {
            Op::Binary(Binary::Div | Binary::Remainder | Binary::Modulo) if of_integers => {
                let least = values::limits(dtype).0 as f64;
                left_open(
                    any(&|a, b| b == 0.0 || (a, b) == (least, -1.0)),
                    "an integer quotient does not exist",
                )
            }
            Op::Binary(Binary::Pow) if of_integers => {
                let strays = |a: f64, b: f64| b < 0.0 || !fits(b, dtype) || !fits(libm::pow(a, b), dtype);
                left_open(any(&strays), "an integer power is a fraction, or out of range")
            }
            Op::Binary(Binary::Min | Binary::Max) => {
                left_open(any(&|a, b| a.is_nan() || b.is_nan()), "NaN is in a maximum or a minimum")
            }
            Op::Cast(to) if dtype.is_float() && to.is_integer() => left_open(
                a.to_f64().iter().any(|&a| !fits(a, to)),
                "a float is cast to an integer out of range",
            ),
            _ => Ok(()),
        }
    }
}

impl Expressible for Elementwise {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let (name, operands) = (case.name(), case.operands());
        case.check_defined(&operands)?;
        // The operands stay what they were, but ONNX always makes a new tensor.
        let case = Case { destination: Destination::New, ..case.clone() };
        let [a, b, c] =
            [("a", 0), ("b", 1), ("c", 2)].map(|(name, slot)| sketch.input(name, &operands[slot]));
        let (a, b, c) = (a?, b?, c?);
        let y = match case.op {
            Op::Unary(op) => sketch.model.unary(op, a)?,
            Op::Binary(op) => sketch.model.binary(op, a, b)?,
            Op::Select => sketch.model.select(c, a, b)?,
            Op::Cast(to) => sketch.model.cast(a, to)?,
            Op::ScaledAdd { .. } => {
                let [a, b, c] = [a, b, c].map(|x| sketch.converted(x, Float::F32));
                let product = sketch.model.mul(c?, b?)?;
                let sum = sketch.model.add(a?, product)?;
                sketch.converted(sum, values::float(case.dtype).expect("the case is valid"))?
            }
        };
        let expected =
            if case.dtype.is_float() { case.of_floats(&operands) } else { case.of_integers(&operands) };
        let (values, mut bounds) = match expected {
            Expected::Integers(values) => return sketch.expect_integers(&name, y, &values),
            Expected::Rounded(truths) | Expected::Bounded(truths, _)
                if !sketch.model.dtype(y)?.is_float() =>
            {
                return sketch.expect_integers(&name, y, &truths.mapv(|truth| truth as i64));
            }
            Expected::Rounded(values) => (values.clone(), values.mapv(Bounded::rounded)),
            Expected::Bounded(values, bounds) => (values, bounds),
        };
        use {Binary::*, Unary::*};
        if let Op::Unary(Rsqrt | Reciprocal | Exp | Log | Erf) | Op::Binary(Div | Pow) = case.op {
            bounds.mapv_inplace(|bound| sketch.accuracy.of(bound));
        }
        sketch.expect(&name, y, &values, bounds)
    }
}
