//! Whether a model keeps its accuracy on the device and, if not, where it loses it.
//!
//! A [`Comparison`] reads every op's output from the device and asks two things of it. Given the device's own
//! inputs, is it within the op's derived bound? And how far is it by now from a run of the model in f64?
//!
//! ```
//! use tilewright::kernels::Unary;
//! use tilewright::model::{Anchor, Model, Options};
//! use tilewright::{Array, DType, Target};
//! use tilewright_properties::compare::Comparison;
//!
//! let mut model = Model::new();
//! let x = model.input("x", DType::F16, &[2])?;
//! let squares = model.named("square", |model| model.unary(Unary::Square, x))?;
//! let sizes = model.named("root", |model| model.unary(Unary::Sqrt, squares))?;
//! model.anchor(sizes, Anchor::Final)?;
//!
//! let inputs = [(x, Array::from_f64(DType::F16, &[2], &[3.0, 300.0])?)];
//! let account = Comparison::new(&model, &Options::new(Target::mk2().with_tiles(4)?)).run(&inputs)?;
//! assert!(!account.passed());
//! assert_eq!(account.first_overflow().unwrap().name, "square");
//! # Ok::<(), tilewright::Error>(())
//! ```

mod account;
mod device;
mod inputs;
mod judge;
mod onnx;
mod reference;
mod text;

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::fmt;

pub use account::{Account, Element, Elements, NodeAccount, OutputAccount, Verdict};
use device::Observer;
pub use inputs::seeded_inputs;
use judge::{Distance, Output};
use ndarray::ArrayD;
pub use onnx::onnx;
use reference::Reference;
use tilewright::model::{Model, Op, OpKind, Operator, Options, TensorId, TensorInfo};
use tilewright::{Array, Result};

use crate::bound::Bounded;
use crate::evaluate::{Arithmetic, Expected, Step, Unevaluated, Value};

type Formula<'a> = dyn Fn(&dyn Any, &[ArrayD<f64>]) -> Option<Vec<ArrayD<Bounded>>> + Sync + 'a;
type Progress<'a> = dyn Fn(f64, &str) + Sync + 'a;

/// A diff of each of a model's ops against its f64 oracle, on one batch and one replica.
#[must_use]
pub struct Comparison<'a> {
    model: &'a Model,
    original: Option<(&'a Model, &'a [(TensorId, Array)])>,
    options: Options,
    formulas: Formulas<'a>,
    progress: Box<Progress<'a>>,
}

/// The user's oracles for custom ops.
#[derive(Default)]
struct Formulas<'a>(Vec<Box<Formula<'a>>>);

impl Formulas<'_> {
    /// The ideal values and the f32 bounds of a custom op.
    fn apply(&self, op: &Op, step: &Step) -> Option<Vec<ArrayD<Bounded>>> {
        let OpKind::Custom(operator) = op.kind() else { return None };
        let inputs: Vec<_> = step.inputs().iter().map(|input| input.to_f64().into_owned()).collect();
        self.0.iter().find_map(|formula| formula(operator.as_ref(), &inputs))
    }
}

impl<'a> Comparison<'a> {
    /// A comparison of `model`, compiled and run with `options`.
    pub fn new(model: &'a Model, options: &Options) -> Self {
        let options = options.clone().replicas(1).batches_per_step(1);
        Self { model, original: None, options, formulas: Formulas::default(), progress: Box::new(|_, _| {}) }
    }

    /// Takes the f64 run from the model that this one was converted from, on that model's own `inputs`, so that the
    /// gathered error includes the rounding of weights and inputs. Tensors are matched by name.
    pub fn original(self, model: &'a Model, inputs: &'a [(TensorId, Array)]) -> Self {
        Self { original: Some((model, inputs)), ..self }
    }

    /// Gives the custom op `O` an oracle; without one it goes unchecked. From the op and its inputs, `formula` works
    /// out each output on [`Bounded`] numbers, as the op's codelet does in f32.
    ///
    /// # Panics
    /// [`run`](Self::run) panics if the results do not have the shapes of the op's outputs.
    pub fn oracle<O: Operator>(
        mut self,
        formula: impl Fn(&O, &[ArrayD<f64>]) -> Vec<ArrayD<Bounded>> + Sync + 'a,
    ) -> Self {
        self.formulas
            .0
            .push(Box::new(move |operator, inputs| Some(formula(operator.downcast_ref()?, inputs))));
        self
    }

    /// Calls `progress` with the share of the nodes that is done, and what is under way.
    pub fn on_progress(self, progress: impl Fn(f64, &str) + Sync + 'a) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// Runs the model on `inputs`, which are as a session takes them. The bounds and the f64 run share rayon's current
    /// pool.
    ///
    /// # Errors
    /// Those of a session, such as that the model does not fit. A check that fails is not an error.
    pub fn run(&self, inputs: &[(TensorId, Array)]) -> Result<Account> {
        let ops: Vec<&Op> = self.model.ops().collect();
        let nodes: Vec<&[&Op]> = ops.chunk_by(|a, b| a.name().is_some() && a.name() == b.name()).collect();
        (self.progress)(0.0, "running the model");
        let unobserved = device::run(self.model, &self.options, inputs)?;
        let single = |(input, values): &(TensorId, Array)| {
            Ok((*input, device::one_batch(self.model, *input, values)?))
        };
        let inputs = &inputs.iter().map(single).collect::<Result<Vec<_>>>()?;
        let (original, compared) =
            (self.original.unwrap_or((self.model, inputs)), nodes.iter().flat_map(|ops| self.results(ops)));
        let mut reference = Reference::new(self.model, compared, original, &self.formulas)?;
        let mut observer = Observer::new(self.model, &self.options, inputs);
        let anchors: HashSet<TensorId> = self.model.anchors().iter().map(|&(tensor, _)| tensor).collect();
        let arithmetic = Arithmetic::of(&self.options);

        // For each tensor that has lost elements, the index of the node that lost them first.
        let mut losses: HashMap<TensorId, usize> = HashMap::new();
        let mut account = Account { nodes: Vec::new(), outputs: Vec::new(), notices: Vec::new() };
        for (index, ops) in nodes.iter().enumerate() {
            let done = index as f64 / nodes.len() as f64;
            if !observer.has_seen(index) {
                (self.progress)(done, "reading every op's output");
                observer.observe(&nodes, index)?;
            }
            let name = ops[0].name().map_or_else(|| format!("{:?}", ops[0].id()), str::to_owned);
            (self.progress)(done, &name);
            let results = self.results(ops);
            let (mut node, ideals) = rayon::join(
                || self.judge(name, ops, &observer, arithmetic),
                || results.iter().map(|&result| reference.value_of(result, &observer)).collect::<Vec<_>>(),
            );
            for (&result, ideal) in results.iter().zip(ideals) {
                let (got, tensor) = (observer.value(result), self.model.tensor(result)?);
                let distance = ideal.as_ref().map(|ideal| Distance::between(&got, ideal));
                let gathered_error = distance.map(|distance| distance.relative);
                node.gathered_error = node.gathered_error.into_iter().chain(gathered_error).reduce(f64::max);
                let lost = ideal.map_or(0, |ideal| judge::lost(&got, &ideal));
                if lost > 0 {
                    let earlier = ops.iter().flat_map(|op| op.inputs()).filter_map(|input| losses.get(input));
                    losses.insert(result, earlier.copied().min().unwrap_or(index));
                }
                if anchors.contains(&result) {
                    let same = device::same_bits(&got, &unobserved.get(result)?.into());
                    account.outputs.push(OutputAccount {
                        tensor: result,
                        name: tensor.name().map_or_else(|| tensor.label(), str::to_owned),
                        gathered_error,
                        largest_difference: distance.map(|distance| distance.largest),
                        lost,
                        lost_since: losses
                            .get(&result)
                            .map(|&at| account.nodes.get(at).unwrap_or(&node).name.clone()),
                        same_unobserved: (!arithmetic.stochastic).then_some(same),
                    });
                }
            }
            let mut infos = results.iter().map(|result| &self.model.tensors()[result.index()]);
            node.dtype = infos.clone().next().map(|first| first.dtype().to_string()).unwrap_or_default();
            node.constant = infos.all(TensorInfo::is_fixed);
            node.conclude();
            account.nodes.push(node);
        }
        Ok(account)
    }

    /// What a node gives: the outputs that are anchored, or that none of its own ops reads.
    fn results(&self, ops: &[&Op]) -> Vec<TensorId> {
        let read: HashSet<&TensorId> = ops.iter().flat_map(|op| op.inputs()).collect();
        let is_anchor = |tensor: &TensorId| self.model.anchors().iter().any(|(anchor, _)| anchor == tensor);
        let outputs = ops.iter().flat_map(|op| op.outputs());
        outputs.filter(|output| !read.contains(output) || is_anchor(output)).copied().collect()
    }

    fn judge(&self, name: String, ops: &[&Op], observer: &Observer, arithmetic: Arithmetic) -> NodeAccount {
        let mut node = NodeAccount { name, ..NodeAccount::default() };
        let mut moves = Vec::new();
        for op in ops {
            let (step, name) =
                (Step::new(self.model, op, |input| observer.value(input)), op.kind().operator().name());
            let got: Vec<Value> = op.outputs().iter().map(|&output| observer.value(output)).collect();
            let expected = self.expected(op, &step, &got, arithmetic);
            for (slot, got) in got.iter().enumerate() {
                let output = Output { op: &name, tensor: step.output(slot), inputs: step.inputs(), got };
                match &expected {
                    Ok(all) => node.judge(&output, &all[slot].0, all[slot].1.as_deref()),
                    Err(Unevaluated::NoOracle) => node.accept(&output, format!("{name} has no oracle")),
                    Err(cause) => node.accept(&output, cause.to_string()),
                }
            }
            let list = if step.only_moves() && !matches!(op.kind(), OpKind::Gather(_)) {
                &mut moves
            } else {
                &mut node.ops
            };
            if !list.contains(&name) {
                list.push(name);
            }
        }
        if node.ops.is_empty() {
            node.ops = moves;
        }
        node
    }

    fn expected(
        &self,
        op: &Op,
        step: &Step,
        got: &[Value],
        arithmetic: Arithmetic,
    ) -> Result<Vec<Expected>, Unevaluated> {
        let Some(outputs) = self.formulas.apply(op, step) else { return step.expected(got, arithmetic) };
        let fits = outputs.iter().map(|output| output.shape()).eq(got.iter().map(Value::shape));
        assert!(fits, "the oracle of {} must give the shapes of its outputs", op.kind().operator().name());
        let expected = |(slot, bounds): (usize, ArrayD<Bounded>)| {
            let (dtype, ideal) = (step.output(slot).dtype(), bounds.mapv(Bounded::value));
            let stored =
                dtype.is_float().then(|| bounds.mapv_into(|bound| bound.stored(arithmetic.rounding(dtype))));
            (Value::typed(ideal, dtype), stored)
        };
        Ok(outputs.into_iter().enumerate().map(expected).collect())
    }
}

impl fmt::Debug for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comparison")
            .field("model", self.model)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
