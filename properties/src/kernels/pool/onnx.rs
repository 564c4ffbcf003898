//! `MaxPool` and `AveragePool`.

use tilewright::Result;

use super::{Case, Pool, Spatial};
use crate::bound::Bounded;
use crate::device::values;
use crate::onnx::{Expressible, Sketch};

impl Expressible for Pool {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let data = values::generate(case.data, "x", &case.shape(), case.dtype);
        let (x, values) = (sketch.input("x", &data)?, data.to_f64());
        let windows = Vec::from_iter(case.axes.iter().map(Spatial::on_device));
        if *self == Self::Average {
            let expected = case.oracle().average(&values, case.count_include_pad);
            let y = sketch.model.average_pool(x, &windows, case.ceil_mode, case.count_include_pad)?;
            sketch.require_settled()?;
            let (mut bounds, accuracy) = (case.means(&values, expected.shape()), sketch.accuracy);
            if windows.iter().any(|window| window.pad_before.max(window.pad_after) >= window.size) {
                // Such a pooling is exported as the mean of all taps, over the share of them that count.
                let taps = windows.iter().map(|window| window.size).product::<usize>() as f64;
                for (mean, (_, count)) in bounds.iter_mut().zip(case.windows(expected.shape())) {
                    let share = Bounded::exact(count) / taps;
                    *mean = accuracy.of(*mean * share) / accuracy.of(share);
                }
            }
            return sketch.expect("y", y, &expected, bounds.into_iter().map(|bound| accuracy.of(bound)));
        }
        // Without indices, which many runtimes lack, and whose choice at a tie ONNX leaves open.
        let y = sketch.model.max_pool(x, &windows, case.ceil_mode)?;
        sketch.expect_described("y", y)
    }
}
