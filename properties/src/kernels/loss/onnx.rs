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

        let expected =
            case.loss.oracle(case.dtype).apply(&outputs, &labels).expect("every label is a class, or masked");
        let (loss_bounds, delta_bounds) = case.loss.bounds(case.dtype, &outputs, &labels, sketch.accuracy);
        sketch.expect("losses", losses, &expected.losses, loss_bounds)?;
        sketch.expect("deltas", deltas, &expected.deltas, delta_bounds)?;
        // ONNX does not say where the maximum of a row with NaN is.
        if outputs.iter().any(|p| p.is_nan()) {
            return Ok(());
        }
        sketch.expect_integers("correct", correct, &ndarray::arr0(expected.correct.into()).into_dyn())
    }
}
