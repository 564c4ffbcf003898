//! `Softmax` and `LogSoftmax`.

use tilewright::Result;

use super::{Case, Softmax};
use crate::onnx::{Expressible, Sketch};

impl Expressible for Softmax {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let Case { log, dtype, axis, data, .. } = *case;
        let x = sketch.floats("x", &data.floats("x", &*case.shape, dtype), dtype)?;
        let (name, y) = match log {
            true => ("log-softmax", sketch.model.log_softmax(x, axis)?),
            false => ("softmax", sketch.model.softmax(x, axis)?),
        };
        sketch.expect_described(name, y)
    }
}
