//! The run of the original model in f64, which keeps pace with the comparison.

use std::collections::{BTreeMap, HashMap};

use tilewright::model::{Model, Op, OpKind, Origin, TensorId};
use tilewright::{Array, DType, Result};

use super::Formulas;
use super::device::{Observer, one_batch};
use super::nodes::Node;
use crate::bound::Bounded;
use crate::evaluate::{Evaluation, Step, Stored, Value};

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

/// A model's ops in f64, one after another. A value is kept until its last reader has had it.
struct Run<'a> {
    model: &'a Model,
    formulas: &'a Formulas<'a>,
    evaluation: Evaluation<'a>,
    stored: Stored<'a>,
    /// For each tensor, how many ops and other readers are still to read it.
    readers: Vec<usize>,
}

impl<'a> Run<'a> {
    /// Each of the tensors in `asked` is taken once.
    fn new(
        model: &'a Model,
        inputs: &[(TensorId, Array)],
        asked: impl Iterator<Item = TensorId>,
        formulas: &'a Formulas,
    ) -> Result<Self> {
        let mut evaluation = Evaluation::new(model);
        for (input, values) in inputs {
            evaluation.set(*input, Value::from(&one_batch(model, *input, values)?));
        }
        let mut readers = vec![0; model.tensors().len()];
        model
            .ops()
            .flat_map(|op| op.inputs())
            .copied()
            .chain(asked)
            .for_each(|tensor| readers[tensor.index()] += 1);
        Ok(Self { model, formulas, evaluation, stored: Stored::of(model), readers })
    }

    /// There is none for a large weight, or for a rearrangement of one.
    fn take(&mut self, tensor: TensorId) -> Option<Value> {
        let value = if self.stored.has(tensor) { None } else { self.evaluation.get(tensor) };
        self.release(tensor);
        value
    }

    fn release(&mut self, tensor: TensorId) {
        self.readers[tensor.index()] -= 1;
        if self.readers[tensor.index()] == 0 {
            self.evaluation.forget(tensor);
        }
    }

    fn advance(&mut self, op: &'a Op, on_device: &dyn Fn(&TensorId) -> Option<Value>) {
        for (&output, value) in op.outputs().iter().zip(self.outputs(op, on_device).into_iter().flatten()) {
            if self.readers[output.index()] > 0 {
                self.evaluation.set(output, value);
            }
        }
        op.inputs().iter().for_each(|&input| self.release(input));
    }

    /// An op without an oracle takes the device's results, so the run goes on from there.
    fn outputs(&mut self, op: &'a Op, on_device: &dyn Fn(&TensorId) -> Option<Value>) -> Option<Vec<Value>> {
        if self.stored.makes(op) {
            return None;
        }
        let unbounded =
            |step: &Step| Ok(Vec::from_iter(step.values()?.into_iter().map(|value| (value, None))));
        let present = |input| self.stored.whole(input).or_else(|| self.evaluation.get(input));
        if let Some((value, _)) = self.stored.in_parts(op, present, unbounded) {
            return Some(vec![value]);
        }
        for input in op.inputs() {
            // A constant that is set is converted once, however many ops read it.
            let value = match self.model.tensors()[input.index()].origin() {
                Origin::State => on_device(input),
                _ => self.evaluation.get(*input).or_else(|| self.stored.whole(*input)),
            };
            if let Some(value) = value {
                self.evaluation.set(*input, value);
            }
        }
        let got = || op.outputs().iter().map(on_device).collect::<Option<Vec<_>>>();
        self.evaluation.step(op).and_then(|step| match self.formulas.apply(op, &step) {
            Some(outputs) => {
                let typed = |(slot, output): (usize, &ndarray::ArrayD<Bounded>)| {
                    Value::typed(output.mapv(Bounded::value), step.output(slot).dtype())
                };
                Some(outputs.iter().take(op.outputs().len()).enumerate().map(typed).collect())
            }
            None => step.values().ok().or_else(|| got().map(|got| step.values_like(&got).unwrap_or(got))),
        })
    }
}

/// Runs a model in f64 with no device, and shows `visit` each input and each op's outputs. What follows from a random
/// draw has no value.
pub(crate) fn run_in_f64(
    model: &Model,
    inputs: &[(TensorId, Array)],
    mut visit: impl FnMut(TensorId, Value),
) -> Result<()> {
    let (made, formulas) = (model.ops().flat_map(|op| op.outputs()).copied(), Formulas::default());
    let mut run = Run::new(model, inputs, made, &formulas)?;
    inputs.iter().for_each(|(input, values)| visit(*input, values.into()));
    for op in model.ops() {
        run.advance(op, &|_| None);
        for &output in op.outputs() {
            run.take(output).into_iter().for_each(|value| visit(output, value));
        }
    }
    Ok(())
}

pub(super) struct Reference<'a> {
    run: Run<'a>,
    /// From a tensor of the device's model to the original's, and back.
    originals: &'a BTreeMap<TensorId, TensorId>,
    copies: HashMap<TensorId, TensorId>,
    ops: Vec<&'a Op>,
    /// How many of the ops have run.
    done: usize,
}

impl<'a> Reference<'a> {
    /// The run is asked once for the results of each of the `nodes`.
    pub(super) fn new(original: &'a Original, nodes: &[Node], formulas: &'a Formulas) -> Result<Self> {
        let Original { model, inputs, tensors: originals } = original;
        // Of a tensor and its casts, the first is the one that an op without an oracle makes.
        let copies = originals.iter().rev().map(|(&copy, &original)| (original, copy)).collect();
        let compared = nodes.iter().flat_map(|node| &node.results).filter_map(|tensor| originals.get(tensor));
        let run = Run::new(model, inputs, compared.copied(), formulas)?;
        Ok(Self { run, originals, copies, ops: model.ops().collect(), done: 0 })
    }

    /// The ideal values of a node's results.
    pub(super) fn results_of(&mut self, node: &Node, observer: &Observer) -> Vec<Option<Value>> {
        node.results.iter().map(|&result| self.value_of(result, observer)).collect()
    }

    fn value_of(&mut self, tensor: TensorId, observer: &Observer) -> Option<Value> {
        let tensor = *self.originals.get(&tensor)?;
        let producer = self.run.model.producer(tensor).ok().map(Op::id);
        while let Some(&op) = self.ops.get(self.done).filter(|op| Some(op.id()) <= producer) {
            self.run.advance(op, &|tensor| observer.get(*self.copies.get(tensor)?));
            self.done += 1;
        }
        self.run.take(tensor)
    }
}
