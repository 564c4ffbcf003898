//! `LayerNormalization` and `BatchNormalization`. A batch's own statistics are reductions before it.

use tilewright::Result;
use tilewright::kernels::{Reduction, Unary};

use super::{Case, Expected, Norm, Problem};
use crate::Float;
use crate::bound::Rounding;
use crate::device::values;
use crate::onnx::{Expressible, Sketch};

impl Expressible for Norm {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let problem = Problem::new(case, self.of_layer());
        let is_one_operator = case.dtype == case.parameters && (self.of_layer() || !case.training);
        let working = if is_one_operator { case.dtype } else { Float::F32 };
        let x = sketch.floats("x", &problem.x, case.dtype)?;
        let x = sketch.converted(x, working)?;
        let mut parameter = |name, values: &ndarray::ArrayD<f64>| {
            let given = values::from_floats(values, case.parameters).reshape(&problem.parameter)?;
            sketch.input(name, &given).and_then(|given| sketch.converted(given, working))
        };
        let (scale, bias) = (parameter("scale", &problem.scale)?, parameter("bias", &problem.bias)?);
        let mut mean = parameter("mean", &problem.running.mean)?;
        let mut variance = parameter("variance", &problem.running.variance)?;
        let model = &mut sketch.model;
        let (y, expected) = if self.of_layer() {
            let bounds =
                problem.moments().layer_in(Rounding::nearest(working), &problem.scale, &problem.bias);
            (
                model.layer_norm(x, scale, Some(bias), case.outer.len(), case.epsilon)?,
                vec![problem.output(bounds)],
            )
        } else {
            if case.training {
                let kept = model.reduce(Reduction::Mean, x, Some(&problem.averaged), true)?;
                let centred = model.sub(x, kept)?;
                let squares = model.unary(Unary::Square, centred)?;
                mean = model.reshape(kept, &problem.parameter)?;
                variance = model.reduce(Reduction::Mean, squares, Some(&problem.averaged), false)?;
            }
            (model.batch_norm(x, scale, bias, mean, variance, case.epsilon)?, problem.batch())
        };
        let outputs = [sketch.converted(y, case.dtype)?, mean, variance].into_iter().zip(expected);
        outputs.into_iter().try_for_each(|(y, Expected(name, _, values, bounds))| {
            sketch.expect(name, y, &values, bounds.mapv(|y| sketch.accuracy.of(y)))
        })
    }
}
