//! The run of the original model in f64, which keeps pace with the comparison.

use std::collections::HashMap;

use tilewright::model::{Model, Op, OpKind, Origin, TensorId};
use tilewright::{Array, DType, Result};

use super::Formulas;
use super::device::{Observer, one_batch};
use crate::bound::Bounded;
use crate::evaluate::{Evaluation, Value};

pub(super) struct Reference<'a> {
    original: &'a Model,
    formulas: &'a Formulas<'a>,
    evaluation: Evaluation<'a>,
    /// From a tensor of the device's model to the original's, and back.
    originals: HashMap<TensorId, TensorId>,
    copies: HashMap<TensorId, TensorId>,
    ops: Vec<&'a Op>,
    /// How many of the ops have run.
    done: usize,
    /// For each tensor, how many ops and comparisons are still to read it.
    readers: Vec<usize>,
}

impl<'a> Reference<'a> {
    /// The run is asked once for each of the `compared` tensors of `model`.
    pub(super) fn new(
        model: &Model,
        compared: impl Iterator<Item = TensorId>,
        (original, inputs): (&'a Model, &[(TensorId, Array)]),
        formulas: &'a Formulas,
    ) -> Result<Self> {
        let (mut evaluation, ops) = (Evaluation::new(original), original.ops().collect::<Vec<_>>());
        for (input, values) in inputs {
            evaluation.set(*input, Value::from(&one_batch(original, *input, values)?));
        }
        let originals = namesakes(model, original);
        // Of a tensor and its casts, the first is the one that an op without an oracle makes.
        let pairs =
            model.tensors().iter().rev().filter_map(|copy| Some((*originals.get(&copy.id())?, copy.id())));
        let (copies, mut readers) = (pairs.collect(), vec![0; original.tensors().len()]);
        let compared = compared.filter_map(|tensor| originals.get(&tensor));
        ops.iter().flat_map(|op| op.inputs()).chain(compared).for_each(|tensor| readers[tensor.index()] += 1);
        Ok(Self { original, formulas, evaluation, originals, copies, ops, done: 0, readers })
    }

    /// The ideal value of a tensor of the device's model.
    pub(super) fn value_of(&mut self, tensor: TensorId, observer: &Observer) -> Option<Value> {
        let tensor = *self.originals.get(&tensor)?;
        let producer = self.original.producer(tensor).ok().map(Op::id);
        while let Some(&op) = self.ops.get(self.done).filter(|op| Some(op.id()) <= producer) {
            self.run(op, observer);
            op.inputs().iter().for_each(|&input| self.release(input));
            self.done += 1;
        }
        let value = self.evaluation.get(tensor);
        self.release(tensor);
        value
    }

    fn release(&mut self, tensor: TensorId) {
        self.readers[tensor.index()] -= 1;
        if self.readers[tensor.index()] == 0 {
            self.evaluation.forget(tensor);
        }
    }

    /// An op without an oracle takes the device's results, so the run goes on from there.
    fn run(&mut self, op: &'a Op, observer: &Observer) {
        let on_device = |tensor: &TensorId| observer.get(*self.copies.get(tensor)?);
        for input in op.inputs() {
            if let (Origin::State, Some(state)) =
                (self.original.tensors()[input.index()].origin(), on_device(input))
            {
                self.evaluation.set(*input, state);
            }
        }
        let got = || op.outputs().iter().map(on_device).collect::<Option<Vec<_>>>();
        let values = self.evaluation.step(op).and_then(|step| match self.formulas.apply(op, &step) {
            Some(outputs) => {
                let typed = |(slot, output): (usize, &ndarray::ArrayD<Bounded>)| {
                    Value::typed(output.mapv(Bounded::value), step.output(slot).dtype())
                };
                Some(outputs.iter().take(op.outputs().len()).enumerate().map(typed).collect())
            }
            None => step.values().ok().or_else(|| got().map(|got| step.values_like(&got).unwrap_or(got))),
        });
        for (&output, value) in op.outputs().iter().zip(values.into_iter().flatten()) {
            if self.readers[output.index()] > 0 {
                self.evaluation.set(output, value);
            }
        }
    }
}

/// Pairs the tensors that have one name and one shape. In f64 a cast between floats changes nothing, so one
/// without a name goes with its input. A model is its own original.
fn namesakes(model: &Model, original: &Model) -> HashMap<TensorId, TensorId> {
    if std::ptr::eq(model, original) {
        return model.tensors().iter().map(|tensor| (tensor.id(), tensor.id())).collect();
    }
    let named: HashMap<_, _> = original
        .tensors()
        .iter()
        .filter_map(|tensor| Some(((tensor.name()?, tensor.shape()), tensor.id())))
        .collect();
    let mut pairs = HashMap::new();
    for tensor in model.tensors() {
        let is_float = |tensor: TensorId| model.dtype(tensor).is_ok_and(DType::is_float);
        let namesake = match (tensor.name(), model.producer(tensor.id()).map(|op| (op.kind(), op.inputs()))) {
            (Some(name), _) => named.get(&(name, tensor.shape())),
            (None, Ok((OpKind::Cast(_), &[x]))) if is_float(x) && is_float(tensor.id()) => pairs.get(&x),
            _ => None,
        };
        if let Some(&namesake) = namesake {
            pairs.insert(tensor.id(), namesake);
        }
    }
    pairs
}
