//! `Conv`. ONNX has no input dilation, so the input comes with its zeros.

use tilewright::Result;

use super::{Case, Conv, Spatial};
use crate::Float;
use crate::onnx::{Expressible, Sketch};

impl Expressible for Conv {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let (operands, windows) = (case.operands(), Vec::from_iter(case.axes.iter().map(Spatial::on_device)));
        let (x, w) =
            (sketch.floats("x", &operands.x, case.dtype)?, sketch.floats("w", &operands.w, case.dtype)?);
        let y = sketch.model.conv(x, w, &windows, case.groups)?;
        // The sketch adds the last rounding.
        let (bounds, _) =
            self.bounds(&Case { dtype: Float::F32, partials: Float::F32, ..case.clone() }, &operands);
        sketch.expect("y", y, &case.oracle().apply(&operands.x, &operands.w), bounds)
    }
}
