//! An activation as ONNX's, or as its formula.

use tilewright::{Error, Result};

use super::{Case, Nonlinearities, Pass, oracle, value};
use crate::bound::Bounded;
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
        let bounds = values.mapv(|x| sketch.accuracy.of(value(activation, Bounded::exact(x))));
        sketch.expect(&case.name(), y, &values.mapv(|x| oracle(activation).apply(x)), bounds)
    }
}
