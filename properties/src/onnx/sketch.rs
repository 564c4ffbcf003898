//! A case on its way to ONNX.

use ndarray::{ArrayD, ArrayRef, Dimension};
use tilewright::model::{Model, TensorId};
use tilewright::onnx::File;
use tilewright::{Array, Error, Result};

use super::OnnxCase;
use crate::bound::{Accuracy, Bounded, Rounding};
use crate::device::values;
use crate::evaluate::{Arithmetic, Evaluation, Expected, Unevaluated, Value};
use crate::ops::describe;
use crate::{Check, Failure, Float};

#[derive(Clone, Debug)]
pub(super) struct Output {
    name: String,
    pub(super) rounded: Array,
    /// For floats, the oracle's values and their bounds.
    ideal: Option<(ArrayD<f64>, ArrayD<Bounded>)>,
}

impl Output {
    pub(super) fn exactly((name, rounded): (String, Array)) -> Self {
        Self { name, rounded, ideal: None }
    }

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
    inputs: Vec<(TensorId, Array)>,
    outputs: Vec<(TensorId, Output)>,
}

impl Sketch {
    pub(super) fn new(accuracy: Accuracy) -> Self {
        Self { model: Model::new(), accuracy, inputs: Vec::new(), outputs: Vec::new() }
    }

    pub(crate) fn input(&mut self, name: &str, values: &Array) -> Result<TensorId> {
        let input = self.model.input(name, values.dtype(), values.shape())?;
        self.inputs.push((input, values.clone()));
        Ok(input)
    }

    /// Starts from a model that is built already.
    pub(crate) fn adopt(&mut self, model: Model, inputs: Vec<(TensorId, Array)>) {
        (self.model, self.inputs) = (model, inputs);
    }

    /// Makes an output of `tensor`, with the values and bounds that its op's description gives. If that op reads
    /// rounded results, whose errors no bound follows, then those are the outputs instead.
    pub(crate) fn expect_described(&mut self, name: &str, tensor: TensorId) -> Result<()> {
        let mut reached = self.evaluate()?;
        if let Some(at) = reached.iter().position(|&(reached, _)| reached == tensor) {
            self.push(name.into(), tensor, reached.swap_remove(at).1);
            return Ok(());
        }
        for (tensor, expected) in reached.into_iter().filter(|(_, expected)| !is_exact(expected)) {
            self.push(format!("{name} {tensor:?}"), tensor, expected);
        }
        Ok(())
    }

    /// What is expected of each op whose inputs are known exactly. Refuses the case if ONNX leaves any of that open.
    fn evaluate(&self) -> Result<Vec<(TensorId, Expected)>> {
        let (mut evaluation, mut reached) = (Evaluation::new(&self.model), Vec::new());
        self.inputs.iter().for_each(|(input, values)| evaluation.set(*input, values.into()));
        for op in self.model.ops() {
            let refuse = |cause: Unevaluated| {
                Error::unsupported("ONNX cannot express", format!("{}: {cause}", op.kind().operator().name()))
            };
            if describe(op.kind()).1.draws() {
                return Err(Error::unsupported("ONNX cannot express", "the device's random draws"));
            }
            let Some(step) = evaluation.step(op) else { continue };
            step.description().left_open(&step).map_or(Ok(()), |what| left_open(true, what))?;
            let all = step
                .expected(&[], Arithmetic { runtime: Some(self.accuracy), ..Arithmetic::IEEE })
                .map_err(refuse)?;
            for (&output, expected) in op.outputs().iter().zip(all) {
                if is_exact(&expected) {
                    evaluation.set(output, expected.0.clone());
                }
                reached.push((output, expected));
            }
        }
        Ok(reached)
    }

    fn push(&mut self, name: String, tensor: TensorId, (ideal, bounds): Expected) {
        let dtype = self.model.tensors()[tensor.index()].dtype();
        let rounded = match values::float(dtype) {
            Some(float) => values::from_floats(&ideal.floats().mapv(|value| float.round(value)), float),
            None => values::from_integers(&ideal.integers().to_owned(), dtype),
        };
        let ideal = bounds.map(|bounds| (ideal.floats().to_owned(), bounds));
        self.outputs.push((tensor, Output { name, rounded, ideal }));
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
        self.push(name.into(), tensor, (Value::from(values), Some(bounds)));
        Ok(())
    }

    pub(super) fn finish(mut self) -> Result<OnnxCase> {
        let named = self.outputs.iter().map(|(tensor, output)| (&*output.name, *tensor));
        let file = File::from_outputs(&self.model, &Vec::from_iter(named))?;
        let read = file.inputs();
        if read.is_empty() {
            return Err(Error::unsupported("ONNX cannot express", "this operator on an empty tensor"));
        }
        let name = |input: &TensorId| self.model.tensors()[input.index()].name();
        self.inputs.retain(|(input, _)| read.iter().any(|port| Some(port.name()) == name(input)));
        let inputs = self.inputs.into_iter().map(|(_, values)| values).collect();
        Ok(OnnxCase { file, inputs, outputs: self.outputs.into_iter().map(|(_, output)| output).collect() })
    }
}

fn is_exact((_, bounds): &Expected) -> bool {
    bounds.iter().flatten().all(|bound| bound.error() == 0.0)
}
