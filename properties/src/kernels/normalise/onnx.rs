//! Normalising an image, as `Mul`, `Sub` and `Pad`.

use ndarray::arr1;
use tilewright::Result;

use super::{Case, Normalise, expected, output_type};
use crate::onnx::{Expressible, Sketch};

impl Expressible for Normalise {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let (operands, float) = (case.operands(), output_type(case.dtype));
        let image = sketch.input("image", &operands.image)?;
        let offsets = sketch.floats("offsets", &arr1(&operands.offsets), float)?;
        let scales = sketch.floats("scales", &arr1(&operands.scales), float)?;
        let out = sketch.model.normalise_image(image, case.in_scale, offsets, scales)?;
        let (expected, bounds) =
            expected(&operands.image.to_f64(), case.in_scale, operands.offsets, operands.scales);
        sketch.expect("out", out, &expected, bounds)
    }
}
