//! An activation as ONNX's, or as its formula.

use tilewright::{Error, Result};

use super::{Case, Nonlinearities, Pass};
use crate::onnx::{Expressible, Sketch};

impl Expressible for Nonlinearities {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let Case { activation, pass, dtype, data, .. } = *case;
        if !matches!(pass, Pass::Forward | Pass::InPlace) {
            return Err(Error::unsupported("ONNX cannot express", "a gradient"));
        }
        let values = data.floats("x", &*case.shape, dtype);
        let x = sketch.floats("x", &values, dtype)?;
        let y = sketch.model.activation(activation, x)?;
        sketch.expect_described(&case.name(), y)
    }
}
