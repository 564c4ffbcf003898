//! The LSTM layer and its gradient.

use ndarray::ArrayRefD;
use tilewright::Result;
use tilewright::kernels::Activation;
use tilewright::model::ops::{Lstm, LstmGrad};
use tilewright::model::{Gate, LstmCell, LstmInputs, TensorId};

use super::{Bound, Description, Form, Indexing, Values};
use crate::device::{Device, values};
use crate::evaluate::{Arithmetic, Expected, Step, Unevaluated, Value};
use crate::kernels;
use crate::kernels::lstm::op::{Layer, Output};
use crate::random_model::Builder;

/// The sequence, two weights, the biases and the first state's two halves. Any peepholes and lengths follow.
const REQUIRED_INPUTS: usize = 6;

impl Description for Lstm {
    fn forms() -> Vec<Form> {
        let form = Form::new("lstm", add);
        vec![form.exported_by(|| vec![Box::new(kernels::Lstm::forward(kernels::lstm::Ours).every_type())])]
    }

    fn oracle(&self, step: &Step) -> Values {
        Ok(ideal(layer(self, step, &floats(step.inputs()), Arithmetic::IEEE)?.forward(None)))
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        Bound::Chain(Box::new(|got, arithmetic| {
            Ok(expected(layer(self, step, &floats(step.inputs()), arithmetic)?.forward(Some(&floats(got)))))
        }))
    }

    fn indexing(&self, slot: usize, sequence: &[usize]) -> Indexing {
        if slot >= REQUIRED_INPUTS { Indexing::Below(sequence[0] + 1) } else { Indexing::No }
    }
}

impl Description for LstmGrad {
    fn forms() -> Vec<Form> {
        Vec::new()
    }

    fn oracle(&self, step: &Step) -> Values {
        backward(self, step, Arithmetic::IEEE).map(ideal)
    }

    fn bound<'a>(&'a self, step: &'a Step) -> Bound<'a> {
        Bound::Chain(Box::new(|_, arithmetic| backward(self, step, arithmetic).map(expected)))
    }
}

fn add(b: &mut Builder, x: TensorId) -> Result<TensorId> {
    let x = b.floats(x)?;
    let x = b.of_rank(x, 3..=3)?;
    let (shape, dtype, hidden) = (b.shape(x), b.dtype(x), 1 + b.choose(3));
    let (result, steps, batch) = (b.choose(4), shape[0].min(4), shape[1]);
    let x = b.fitted(x, dtype, &[steps, batch, shape[2]])?;
    let (w, u) = (b.other(dtype, &[4, shape[2], hidden])?, b.other(dtype, &[4, hidden, hidden])?);
    let mut inputs = LstmInputs::new(x, w, u);
    let mut optional = |rows: usize| b.flag().then(|| b.other(dtype, &[rows, hidden])).transpose();
    (inputs.biases, inputs.peepholes) = (optional(4)?, optional(3)?);
    (inputs.initial_output, inputs.initial_cell) = (optional(batch)?, optional(batch)?);
    if let Some(count) = b.pick(&[None, Some(batch), Some(1)]) {
        inputs.lengths = Some(b.indices(&[count], 0, steps as i64)?);
    }
    let mut cell = LstmCell::default();
    (cell.reverse, cell.coupled, cell.clip) = (b.flag(), b.choose(4) == 3, b.pick(&[None, None, Some(0.75)]));
    cell.recurrent_activation =
        b.pick(&[Activation::Sigmoid, Activation::Sigmoid, Activation::HARD_SIGMOID]).into();
    cell.candidate_activation = b.pick(&[Activation::Tanh, Activation::Relu]).into();
    cell.output_activation = b.pick(&[Activation::Tanh, Activation::Softsign]).into();
    let order = b.shuffled(vec![Gate::Forget, Gate::Input, Gate::Candidate, Gate::Output]);
    cell.gate_order.copy_from_slice(&order);
    let outputs = b.model.lstm(&cell, &inputs)?;
    Ok([outputs.sequence, outputs.sequence, outputs.last_output, outputs.last_cell][result])
}

fn backward(op: &LstmGrad, step: &Step, arithmetic: Arithmetic) -> Result<Vec<Output>, Unevaluated> {
    let floats = floats(step.inputs());
    let (forward, rest) = floats.split_at(REQUIRED_INPUTS + usize::from(op.lstm.peepholes));
    Ok(layer(&op.lstm, step, forward, arithmetic)?.backward(op, rest))
}

fn layer<'a>(
    op: &'a Lstm,
    step: &Step,
    floats: &'a [&'a ArrayRefD<f64>],
    arithmetic: Arithmetic,
) -> Result<Layer<'a>, Unevaluated> {
    let lengths = op.lengths.then(|| step.inputs()[REQUIRED_INPUTS + usize::from(op.peepholes)].integers());
    if let Some(&length) = lengths.into_iter().flatten().find(|&&len| len as usize > floats[0].shape()[0]) {
        return Err(Unevaluated::TooLong(length));
    }
    let partials = values::float(arithmetic.partials(step.input(0).dtype())).unwrap_or_default();
    let lengths = lengths.map(|lengths| lengths.iter().map(|&length| length as usize).collect());
    let device = Device::rounding_like(arithmetic.stochastic, arithmetic.overflow);
    Ok(Layer { op, floats, lengths, dtype: step.float(), partials, device })
}

fn floats(values: &[Value]) -> Vec<&ArrayRefD<f64>> {
    values.iter().filter(|value| matches!(value, Value::Floats(_))).map(Value::floats).collect()
}

fn ideal(outputs: Vec<Output>) -> Vec<Value> {
    outputs.into_iter().map(|(values, _)| values.into()).collect()
}

fn expected(outputs: Vec<Output>) -> Vec<Expected> {
    outputs.into_iter().map(|(values, bounds)| (values.into(), Some(bounds))).collect()
}
