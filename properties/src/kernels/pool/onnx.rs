//! `MaxPool` and `AveragePool`.

use tilewright::Result;

use super::{Case, Pool, Spatial};
use crate::device::values;
use crate::onnx::{Expressible, Sketch};

impl Expressible for Pool {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let data = values::generate(case.data, "x", &case.shape(), case.dtype);
        let x = sketch.input("x", &data)?;
        let windows = Vec::from_iter(case.axes.iter().map(Spatial::on_device));
        let y = match self {
            Self::Average => {
                sketch.model.average_pool(x, &windows, case.ceil_mode, case.count_include_pad)?
            }
            // Without indices, which many runtimes lack, and whose choice at a tie ONNX leaves open.
            _ => sketch.model.max_pool(x, &windows, case.ceil_mode)?,
        };
        sketch.expect_described("y", y)
    }
}
