//! A reduction as ONNX's of that name. `ArgMax` has one axis, so several are made one first.

use tilewright::Result;
use tilewright::kernels::Reduction;

use super::{Case, Op, Reduce};
use crate::device::values;
use crate::onnx::{Expressible, Sketch, left_open};

impl Expressible for Reduce {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let (name, data) =
            (format!("{:?}", case.op), values::generate(case.data, "x", &case.shape, case.dtype));
        let (x, wide) = (sketch.input("x", &data)?, data.to_f64());
        let compares = matches!(case.op, Op::Max | Op::Min | Op::Argmax);
        left_open(compares && wide.iter().any(|x| x.is_nan()), "NaN is in a maximum or a minimum")?;
        if case.dtype.is_integer() && !compares {
            // Past 2^53, a runtime that sums in f64 is off.
            let most = values::limits(case.dtype).1.min(1 << 53) as f64;
            let sizes = Op::Sum.of_floats(&wide.mapv(f64::abs), &case.axes);
            left_open(sizes.iter().any(|&size| size > most), "an integer sum may be out of range")?;
        }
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
        if !case.dtype.is_float() {
            return sketch.expect_integers(
                &name,
                y,
                &case.op.of_integers(&values::integers(&data), case.dtype, &case.axes),
            );
        }
        let (expected, bounds) = (case.op.of_floats(&wide, &case.axes), case.op.bounds(&wide, &case.axes));
        match case.op {
            Op::Argmax => sketch.expect_integers(&name, y, &expected.mapv(|position| position as i64)),
            Op::Mean => sketch.expect(&name, y, &expected, bounds.mapv(|bound| sketch.accuracy.of(bound))),
            _ => sketch.expect(&name, y, &expected, bounds),
        }
    }
}
