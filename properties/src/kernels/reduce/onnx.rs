//! A reduction as ONNX's of that name. `ArgMax` has one axis, so several are made one first.

use tilewright::Result;
use tilewright::kernels::Reduction;

use super::{Case, Op, Reduce};
use crate::device::values;
use crate::onnx::{Expressible, Sketch};

impl Expressible for Reduce {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let (name, data) =
            (format!("{:?}", case.op), values::generate(case.data, "x", &case.shape, case.dtype));
        let x = sketch.input("x", &data)?;
        let model = &mut sketch.model;
        let mut reduce = |reduction| model.reduce(reduction, x, Some(&case.axes), false);
        let y = match (case.op, &case.axes[..]) {
            (Op::Sum, _) => reduce(Reduction::Sum),
            (Op::Mean, _) => reduce(Reduction::Mean),
            (Op::Max, _) => reduce(Reduction::Max),
            (Op::Min, _) => reduce(Reduction::Min),
            (Op::Argmax, &[axis]) => model.argmax(x, axis, false),
            (Op::Argmax, axes) => {
                let (reduced, kept): (Vec<_>, Vec<_>) =
                    (0..case.shape.len()).partition(|axis| axes.contains(axis));
                let terms = reduced.iter().map(|&axis| case.shape[axis]).product();
                let shape: Vec<_> = kept.iter().map(|&axis| case.shape[axis]).chain([terms]).collect();
                let moved = model.transpose(x, &[&*kept, &reduced].concat())?;
                let rows = model.reshape(moved, &shape)?;
                model.argmax(rows, kept.len(), false)
            }
        }?;
        sketch.expect_described(&name, y)
    }
}
