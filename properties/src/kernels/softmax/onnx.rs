//! `Softmax` and `LogSoftmax`.

use tilewright::Result;
use tilewright_oracles::softmax as oracle;

use super::{Case, Softmax, plain_bounds};
use crate::onnx::{Expressible, Sketch};

impl Expressible for Softmax {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let Case { log, dtype, axis, data, .. } = *case;
        let values = data.floats("x", &*case.shape, dtype);
        let x = sketch.floats("x", &values, dtype)?;
        let (name, y, expected) = match log {
            true => ("log-softmax", sketch.model.log_softmax(x, axis)?, oracle::log_softmax(&values, axis)),
            false => ("softmax", sketch.model.softmax(x, axis)?, oracle::softmax(&values, axis)),
        };
        let bounds = plain_bounds(&values, axis, log).mapv(|y| sketch.accuracy.of(y));
        sketch.expect(name, y, &expected, bounds)
    }
}
