//! Normalising an image, as `Mul`, `Sub` and `Pad`.

use ndarray::arr1;
use tilewright::Result;

use super::{Case, Normalise, output_type};
use crate::onnx::{Expressible, Sketch};

impl Expressible for Normalise {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let (operands, float) = (case.operands(), output_type(case.dtype));
        let image = sketch.input("image", &operands.image)?;
        let offsets = sketch.floats("offsets", &arr1(&operands.offsets), float)?;
        let scales = sketch.floats("scales", &arr1(&operands.scales), float)?;
        let out = sketch.model.normalise_image(image, case.in_scale, offsets, scales)?;
        sketch.expect_described("out", out)
    }
}
