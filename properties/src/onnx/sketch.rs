//! A case on its way to ONNX.

use ndarray::{ArrayD, ArrayRef, Dimension};
use tilewright::model::{Model, TensorId};
use tilewright::onnx::File;
use tilewright::{Array, Error, Result};

use super::OnnxCase;
use crate::bound::{Accuracy, Bounded, Rounding};
use crate::device::values;
use crate::{Check, Failure, Float};

#[derive(Clone, Debug)]
pub(super) struct Output {
    name: String,
    pub(super) rounded: Array,
    /// For floats, the oracle's values and their bounds.
    ideal: Option<(ArrayD<f64>, ArrayD<Bounded>)>,
}

impl Output {
    pub(super) fn judge(&self, got: &Array, check: &mut Check) -> Result<(), Failure> {
        let Self { name, rounded, ideal } = self;
        if got.dtype() != rounded.dtype() {
            let detail = format!("It is {}, not {}.", got.dtype(), rounded.dtype());
            return Err(Failure::new(format!("`{name}` has the wrong type"), detail));
        }
        check.classify(got.dtype(), false);
        match ideal {
            Some((values, bounds)) => check.within(name, &got.to_f64(), values, bounds),
            None => check.equal(name, &values::integers(got), &values::integers(rounded)),
        }
    }
}

/// Refuses a case whose result, as the oracle has it, is tilewright's choice rather than ONNX's rule.
pub(crate) fn left_open(applies: bool, what: &str) -> Result<()> {
    if applies { Err(Error::unsupported("ONNX leaves the result open", what)) } else { Ok(()) }
}

pub(crate) struct Sketch {
    pub(crate) model: Model,
    /// That of the runtime's library functions.
    pub(crate) accuracy: Accuracy,
    inputs: Vec<(String, Array)>,
    outputs: Vec<(TensorId, Output)>,
}

impl Sketch {
    pub(super) fn new(accuracy: Accuracy) -> Self {
        Self { model: Model::new(), accuracy, inputs: Vec::new(), outputs: Vec::new() }
    }

    pub(crate) fn input(&mut self, name: &str, values: &Array) -> Result<TensorId> {
        self.inputs.push((name.into(), values.clone()));
        self.model.input(name, values.dtype(), values.shape())
    }

    /// [`input`](Self::input) for values that are already rounded to `float`.
    pub(crate) fn floats(
        &mut self,
        name: &str,
        values: &ArrayRef<f64, impl Dimension>,
        float: Float,
    ) -> Result<TensorId> {
        self.input(name, &values::from_floats(values, float))
    }

    /// `x` in this type, without an op if it has it.
    pub(crate) fn converted(&mut self, x: TensorId, float: Float) -> Result<TensorId> {
        let dtype = values::dtype(float);
        if self.model.dtype(x)? == dtype { Ok(x) } else { self.model.cast(x, dtype) }
    }

    /// Makes an output of a floating tensor. The values and bounds are in its row-major order, and the bounds need
    /// not count the last rounding.
    pub(crate) fn expect(
        &mut self,
        name: &str,
        tensor: TensorId,
        values: &ArrayRef<f64, impl Dimension>,
        bounds: impl IntoIterator<Item = Bounded>,
    ) -> Result<()> {
        let float = values::float(self.model.dtype(tensor)?).expect("the tensor is of floats");
        let shape = self.model.shape(tensor)?;
        let values = ArrayD::from_shape_vec(shape, values.iter().copied().collect());
        let stored = bounds.into_iter().map(|bound| bound.stored(Rounding::nearest(float)));
        let bounds = ArrayD::from_shape_vec(shape, stored.collect());
        let (values, bounds) = values.ok().zip(bounds.ok()).expect("the oracle agrees on the size");
        let rounded = values::from_floats(&values.mapv(|value| float.round(value)), float);
        self.outputs.push((tensor, Output { name: name.into(), rounded, ideal: Some((values, bounds)) }));
        Ok(())
    }

    /// Likewise for a tensor of integers or bools.
    pub(crate) fn expect_integers(
        &mut self,
        name: &str,
        tensor: TensorId,
        values: &ArrayD<i64>,
    ) -> Result<()> {
        let rounded = values::from_integers(values, self.model.dtype(tensor)?);
        self.outputs.push((tensor, Output { name: name.into(), rounded, ideal: None }));
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<OnnxCase> {
        let named = self.outputs.iter().map(|(tensor, output)| (&*output.name, *tensor));
        let file = File::from_outputs(&self.model, &Vec::from_iter(named))?;
        let read = file.inputs();
        if read.is_empty() {
            return Err(Error::unsupported("ONNX cannot express", "this operator on an empty tensor"));
        }
        self.inputs.retain(|(name, _)| read.iter().any(|port| port.name() == name));
        let inputs = self.inputs.into_iter().map(|(_, values)| values).collect();
        Ok(OnnxCase { file, inputs, outputs: self.outputs.into_iter().map(|(_, output)| output).collect() })
    }
}
