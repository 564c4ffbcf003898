//! The forward pass as `LSTM`, behind the nodes that put its weights in ONNX's order.

use tilewright::model::LstmInputs;
use tilewright::{Array, DType, Result};

use super::Lstm;
use super::case::{Case, Problem};
use crate::Float;
use crate::onnx::{Expressible, Sketch};

impl Expressible for Lstm {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let (dtype, case) = (case.dtype, &Case { partials: Float::F32, ..case.clone() });
        let problem = Problem::new(case);
        let Problem { parameters, inputs, .. } = &problem;
        let mut given = LstmInputs::new(
            sketch.floats("sequence", &inputs.sequence, dtype)?,
            sketch.floats("input weights", &parameters.input_weights, dtype)?,
            sketch.floats("recurrent weights", &parameters.recurrent_weights, dtype)?,
        );
        given.biases = Some(sketch.floats("biases", &parameters.biases, dtype)?);
        given.initial_output = Some(sketch.floats("initial output", &inputs.initial.output, dtype)?);
        given.initial_cell = Some(sketch.floats("initial cell", &inputs.initial.cell, dtype)?);
        if let Some(peepholes) = &parameters.peepholes {
            given.peepholes = Some(sketch.floats("peepholes", peepholes, dtype)?);
        }
        if let Some(lengths) = &inputs.lengths {
            let lengths = Vec::from_iter(lengths.iter().map(|&length| length as f64));
            given.lengths =
                Some(sketch.input("lengths", &Array::from_f64(DType::I32, &[lengths.len()], &lengths)?)?);
        }
        let made = sketch.model.lstm(&case.cell, &given)?;
        let expected = problem.expect_on_host(sketch.accuracy, None);
        let mut outputs = [made.sequence, made.last_output, made.last_cell].into_iter().zip(expected);
        outputs.try_for_each(|(y, (name, wanted))| sketch.expect(name, y, &wanted.values, wanted.bounds))
    }
}
