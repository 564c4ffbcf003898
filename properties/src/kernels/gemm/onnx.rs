//! A gemm as `MatMul`, with its factors as `Mul` and `Add`.

use tilewright::Result;

use super::{Case, Gemm};
use crate::Float;
use crate::device::{Device, values};
use crate::onnx::{Expressible, Sketch};

impl Expressible for Gemm {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let case = &Case { partials: Float::F32, ..case.clone() };
        let (operands, [in_a, in_b, in_c]) = (case.operands(), case.grouped());
        let is_bare = (case.alpha, case.beta(), case.dtype) == (1.0, 0.0, case.output);
        let mut operand = |name, values: &ndarray::Array3<f64>, float, grouped: bool, transposed: bool| {
            let shape = &values.shape()[usize::from(!grouped)..];
            let mut x = sketch.input(name, &values::from_floats(values, float).reshape(shape)?)?;
            if transposed {
                x = sketch.model.transpose(x, if grouped { &[0, 2, 1] } else { &[1, 0] })?;
            }
            // Otherwise an f16 product would be rounded before it is scaled.
            sketch.converted(x, if is_bare { float } else { Float::F32 })
        };
        let a = operand("a", &operands.a, case.dtype, in_a, case.transpose_a)?;
        let b = operand("b", &operands.b, case.dtype, in_b, case.transpose_b)?;
        let c = operand("c", &operands.c, case.output, in_c, false)?;
        let model = &mut sketch.model;
        let mut y = model.matmul(a, b)?;
        if case.alpha != 1.0 {
            y = model.scale(y, case.alpha.into())?;
        }
        if case.beta() != 0.0 {
            let old = model.scale(c, case.beta().into())?;
            y = model.add(y, old)?;
        }
        let y = sketch.converted(y, case.output)?;
        // The sketch adds the last rounding.
        let bounds = Case { output: Float::F32, ..case.clone() }.bounds(&operands, &Device::default(), true);
        sketch.expect("y", y, &case.expected(&operands), bounds)
    }
}
