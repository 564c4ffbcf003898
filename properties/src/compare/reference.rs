//! The run of the original model in f64, which keeps pace with the comparison.

use std::collections::{BTreeMap, HashMap};

use tilewright::model::{Model, Op, OpKind, Origin, TensorId};
use tilewright::{Array, DType, Result};

use super::Formulas;
use super::device::{Observer, one_batch};
use super::nodes::Node;
use crate::bound::Bounded;
use crate::evaluate::{Evaluation, Value};

/// The model that runs in f64.
pub(super) struct Original<'a> {
    model: &'a Model,
    inputs: &'a [(TensorId, Array)],
    /// From a tensor of the device's model to the same one here.
    pub(super) tensors: BTreeMap<TensorId, TensorId>,
}

impl<'a> Original<'a> {
    pub(super) fn itself(model: &'a Model, inputs: &'a [(TensorId, Array)]) -> Self {
        Self {
            model,
            inputs,
            tensors: model.tensors().iter().map(|tensor| (tensor.id(), tensor.id())).collect(),
        }
    }

    /// Pairs the tensors of `copy` with those of `model` that have their names and shapes.
    pub(super) fn by_names(copy: &Model, model: &'a Model, inputs: &'a [(TensorId, Array)]) -> Self {
        if std::ptr::eq(copy, model) {
            return Self::itself(model, inputs);
        }
        let named: HashMap<_, _> = model
            .tensors()
            .iter()
            .filter_map(|tensor| Some(((tensor.name()?, tensor.shape()), tensor.id())))
            .collect();
        Self::paired(copy, model, inputs, |name, shape| named.get(&(name, shape)).copied())
    }

    /// Pairs the tensors of `copy` with those that `find` gives for their names and shapes. In f64 a cast between
    /// floats changes nothing, so one without a name goes with its input.
    pub(super) fn paired<'c>(
        copy: &'c Model,
        model: &'a Model,
        inputs: &'a [(TensorId, Array)],
        find: impl Fn(&'c str, &'c [usize]) -> Option<TensorId>,
    ) -> Self {
        let mut tensors = BTreeMap::new();
        let is_float = |tensor: TensorId| copy.dtype(tensor).is_ok_and(DType::is_float);
        for tensor in copy.tensors() {
            let same = match (tensor.name(), copy.producer(tensor.id()).map(|op| (op.kind(), op.inputs()))) {
                (Some(name), _) => find(name, tensor.shape()),
                (None, Ok((OpKind::Cast(_), &[x]))) if is_float(x) && is_float(tensor.id()) => {
                    tensors.get(&x).copied()
                }
                _ => None,
            };
            tensors.extend(same.map(|same| (tensor.id(), same)));
        }
        Self { model, inputs, tensors }
    }
}

pub(super) struct Reference<'a> {
    original: &'a Model,
    formulas: &'a Formulas<'a>,
    evaluation: Evaluation<'a>,
    /// From a tensor of the device's model to the original's, and back.
    originals: &'a BTreeMap<TensorId, TensorId>,
    copies: HashMap<TensorId, TensorId>,
    ops: Vec<&'a Op>,
    /// How many of the ops have run.
    done: usize,
    /// For each tensor, how many ops and comparisons are still to read it.
    readers: Vec<usize>,
}

impl<'a> Reference<'a> {
    /// The run is asked once for the results of each of the `nodes`.
    pub(super) fn new(original: &'a Original, nodes: &[Node], formulas: &'a Formulas) -> Result<Self> {
        let Original { model: original, inputs, tensors: originals } = original;
        let (mut evaluation, ops) = (Evaluation::new(original), original.ops().collect::<Vec<_>>());
        for (input, values) in *inputs {
            evaluation.set(*input, Value::from(&one_batch(original, *input, values)?));
        }
        // Of a tensor and its casts, the first is the one that an op without an oracle makes.
        let copies = originals.iter().rev().map(|(&copy, &original)| (original, copy)).collect();
        let mut readers = vec![0; original.tensors().len()];
        let compared = nodes.iter().flat_map(|node| &node.results).filter_map(|tensor| originals.get(tensor));
        ops.iter().flat_map(|op| op.inputs()).chain(compared).for_each(|tensor| readers[tensor.index()] += 1);
        Ok(Self { original, formulas, evaluation, originals, copies, ops, done: 0, readers })
    }

    /// The ideal values of a node's results.
    pub(super) fn results_of(&mut self, node: &Node, observer: &Observer) -> Vec<Option<Value>> {
        node.results.iter().map(|&result| self.value_of(result, observer)).collect()
    }

    fn value_of(&mut self, tensor: TensorId, observer: &Observer) -> Option<Value> {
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
            // A constant that is set is converted once, however many ops read it.
            let value = match self.original.tensors()[input.index()].origin() {
                Origin::State => on_device(input),
                _ => self.evaluation.get(*input),
            };
            if let Some(value) = value {
                self.evaluation.set(*input, value);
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
