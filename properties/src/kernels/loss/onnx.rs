//! A loss as its formula, since ONNX's own have neither deltas nor a count.

use tilewright::{Array, Result};

use super::{Case, Loss};
use crate::onnx::{Expressible, Sketch, left_open};

impl Expressible for Loss {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        left_open(case.bad_label().is_some(), "a label is not a class")?;
        let outputs = case.outputs();
        let labels = case.labels(&outputs);
        let wide: Vec<_> = labels.iter().copied().map(f64::from).collect();
        let x = sketch.floats("outputs", &outputs, case.dtype)?;
        let classes = sketch.input("labels", &Array::from_f64(case.label_type, &[case.batch], &wide)?)?;
        let (losses, correct) = sketch.model.row_loss(case.kind(), x, classes)?;
        let deltas = sketch.model.producer(losses)?.outputs()[1];

        sketch.expect_described("losses", losses)?;
        sketch.expect_described("deltas", deltas)?;
        // ONNX does not say where the maximum of a row with NaN is.
        if outputs.iter().any(|p| p.is_nan()) {
            return Ok(());
        }
        sketch.expect_described("correct", correct)
    }
}
