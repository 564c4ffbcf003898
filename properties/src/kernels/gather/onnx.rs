//! `Gather`.

use tilewright::Result;

use super::{Case, Gather};
use crate::device::values;
use crate::onnx::{Expressible, Sketch};

impl Expressible for Gather {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let (axis, indices) = (case.before.len(), case.indices());
        let table = values::generate(case.data, "table", &case.with_axes(&[case.entries]), case.dtype);
        let (x, indices) = (sketch.input("table", &table)?, sketch.input("indices", &indices)?);
        let y = sketch.model.gather(x, indices, axis)?;
        sketch.expect_described("y", y)
    }
}
