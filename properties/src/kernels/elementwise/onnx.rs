//! An elementwise function as ONNX's operator of that name, or as a few of them.

use tilewright::Result;

use super::{Case, Elementwise, Expected, Op};
use crate::Float;
use crate::device::values;
use crate::onnx::{Expressible, Sketch};

impl Expressible for Elementwise {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let (name, operands) = (case.name(), case.operands());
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
                let y = sketch.converted(sum, values::float(case.dtype).expect("the case is valid"))?;
                let Expected::Bounded(values, bounds) = case.of_floats(&operands) else {
                    unreachable!("a scaled add rounds twice")
                };
                return sketch.expect(&name, y, &values, bounds);
            }
        };
        sketch.expect_described(&name, y)
    }
}
