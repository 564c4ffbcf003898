//! What a branch or a loop runs.
//!
//! A body is built in the model itself, so that it can read any tensor there, and is then lifted out. The tensors from
//! outside that it reads are *captured*: they become further inputs of the op.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use crate::error::{Error, Result, check_limit};
use crate::graph::Tensor;
use crate::model::operator::AcrossReplicas;
use crate::model::{Anchor, Lowering, Model, Op, OpKind, Origin, TensorId, TensorType, Traits};

const MAX_NESTING: usize = 32;
/// A constant from outside with at most this many elements is copied in, where the passes can see its values.
const COPIED_ELEMENTS: usize = 8;

/// The ops of a branch, or of one trip of a loop. Clones share them.
#[derive(Clone)]
pub struct Body {
    model: Arc<Model>,
    parameters: Vec<TensorId>,
    results: Vec<TensorId>,
    traits: Traits,
    nesting: usize,
}

/// What a body's builder gives: its own parameters, and its results.
pub(super) type Ends = (Vec<TensorId>, Vec<TensorId>);

impl Body {
    /// Its ops, as a model whose inputs are the parameters and whose anchors are the results.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The inputs of its model, in the order in which the op gives them.
    pub fn parameters(&self) -> &[TensorId] {
        &self.parameters
    }

    /// What it gives back. One tensor may stand here more than once.
    pub fn results(&self) -> &[TensorId] {
        &self.results
    }

    /// The most that can be assumed about an op that runs these bodies.
    pub(super) fn traits_of(bodies: &[Self]) -> Traits {
        joined(bodies.iter().map(|body| body.traits))
    }

    /// The same key for two ops only if they share their bodies.
    pub(super) fn identity(&self) -> String {
        format!("{:p} {:?}", self.model, self.results)
    }

    pub(super) fn result_types(&self) -> Vec<TensorType> {
        self.model.types(&self.results).into_iter().cloned().collect()
    }

    pub(super) fn check_arguments(&self, given: &[&TensorType]) -> Result<()> {
        let wanted = self.model.types(&self.parameters);
        if wanted != given {
            return Err(Error::shape("", format!("its body takes {wanted:?}, not {given:?}")));
        }
        Ok(())
    }

    /// The same ops with further results.
    pub(super) fn also_giving(&self, further: &[TensorId]) -> Result<Self> {
        let mut model = Model::clone(&self.model);
        further.iter().try_for_each(|&tensor| model.anchor(tensor, Anchor::Final))?;
        Ok(Self { model: Arc::new(model), results: [&self.results, further].concat(), ..self.clone() })
    }

    /// For each result, whether a gradient can flow from it to one of the marked parameters.
    pub(super) fn results_following(&self, parameters: &[bool]) -> Vec<bool> {
        let mut reached = marked(&self.parameters, parameters);
        for op in self.model.ops() {
            if op.inputs.iter().any(|input| reached.contains(input)) {
                reached.extend(op.outputs.iter().filter(|&&output| self.has_gradient(output)));
            }
        }
        self.results.iter().map(|result| reached.contains(result)).collect()
    }

    /// For each parameter, whether a gradient can flow to it from one of the marked results.
    pub(super) fn parameters_leading_to(&self, results: &[bool]) -> Vec<bool> {
        let mut reached = marked(&self.results, results);
        for op in self.model.ops().rev() {
            if op.outputs.iter().any(|output| reached.contains(output)) {
                reached.extend(op.inputs.iter().filter(|&&input| self.has_gradient(input)));
            }
        }
        self.parameters.iter().map(|parameter| reached.contains(parameter)).collect()
    }

    fn has_gradient(&self, tensor: TensorId) -> bool {
        self.model.info(tensor).dtype().is_working_float()
    }

    /// Has the first op that reads a parameter and has a preference create its argument.
    pub(super) fn create_argument(
        &self,
        device: &mut Lowering,
        name: &str,
        at: usize,
    ) -> Result<Option<Tensor>> {
        for op in self.model.ops() {
            if let Some(slot) = op.inputs.iter().position(|&input| input == self.parameters[at])
                && let Some(created) =
                    op.operator().create_input(device, name, &self.model.types(&op.inputs), slot)?
            {
                return Ok(Some(created));
            }
        }
        Ok(None)
    }

    /// Adds its ops to `model` once more, on these arguments, and carries the results' gradients back. It gives those
    /// of the `wanted` arguments.
    pub(super) fn gradients(
        &self,
        model: &mut Model,
        arguments: &[TensorId],
        flowing: &[Option<TensorId>],
        wanted: &[bool],
    ) -> Result<Vec<Option<TensorId>>> {
        // Stand-ins end the backward pass here, and keep apart two arguments that are one tensor.
        let arguments = arguments.iter().map(|&x| model.identity(x)).collect::<Result<Vec<_>>>()?;
        let mut copies = HashMap::from_iter(self.parameters.iter().copied().zip(arguments.iter().copied()));
        self.model.ops().try_for_each(|op| copy_op(&self.model, op, model, &mut copies))?;
        let mut seeds = Vec::new();
        for (&result, gradient) in self.results.iter().zip(flowing) {
            if let Some(gradient) = *gradient {
                seeds.push((copy_of(&self.model, result, model, &mut copies)?, gradient));
            }
        }
        let targets = Vec::from_iter(arguments.iter().zip(wanted).filter(|(_, is)| **is).map(|(&x, _)| x));
        let found = model.backpropagate(&seeds, &targets)?;
        Ok(arguments.iter().zip(wanted).map(|(&x, &is)| found.of(x).filter(|_| is)).collect())
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Body({} ops)", self.model.ops().count())
    }
}

fn marked(tensors: &[TensorId], marks: &[bool]) -> HashSet<TensorId> {
    tensors.iter().zip(marks).filter(|(_, is)| **is).map(|(&tensor, _)| tensor).collect()
}

fn joined(parts: impl Iterator<Item = Traits>) -> Traits {
    parts.fold(Traits::pure(), |all, part| Traits {
        pure: all.pure && part.pure,
        draws: all.draws || part.draws,
        value: all.value + part.value,
        replicas: if part.replicas == AcrossReplicas::Differing { part.replicas } else { all.replicas },
        ..all
    })
}

/// A tensor's copy. One that has none yet is a constant.
fn copy_of(
    from: &Model,
    tensor: TensorId,
    to: &mut Model,
    copies: &mut HashMap<TensorId, TensorId>,
) -> Result<TensorId> {
    if let Some(&copy) = copies.get(&tensor) {
        return Ok(copy);
    }
    let info = from.info(tensor);
    let Origin::Constant(values) = &info.origin else {
        return Err(Error::invalid(format!("tensor '{}'", info.label()), "a body cannot hold state"));
    };
    let copy = to.constant(values)?;
    to.tensors[copy.index()].name.clone_from(&info.name);
    copies.insert(tensor, copy);
    Ok(copy)
}

fn copy_op(from: &Model, op: &Op, to: &mut Model, copies: &mut HashMap<TensorId, TensorId>) -> Result<()> {
    let inputs =
        op.inputs.iter().map(|&input| copy_of(from, input, to, copies)).collect::<Result<Vec<_>>>()?;
    let outer = std::mem::replace(&mut to.node, op.name.clone());
    let outputs = to.add_op(OpKind::clone(&op.kind), &inputs);
    to.node = outer;
    for (&output, copy) in op.outputs.iter().zip(outputs?) {
        to.tensors[copy.index()].name.clone_from(&from.info(output).name);
        copies.insert(output, copy);
    }
    Ok(())
}

impl Model {
    /// Runs `build`, lifts the ops that it adds into a body, and gives that with the tensors that it captures. Those
    /// follow the body's own parameters.
    pub(super) fn enclose(
        &mut self,
        build: impl FnOnce(&mut Self) -> Result<Ends>,
    ) -> Result<(Body, Vec<TensorId>)> {
        check_limit(self.open_scopes() as u128 + 1, MAX_NESTING, nesting)?;
        let scope = self.open_scope()?;
        let seed = self.seed;
        let lifted = build(self).and_then(|ends| self.lift(ends));
        self.close_scope(scope);
        let (body, mut captured) = lifted?;
        for tensor in captured.iter_mut().filter(|tensor| Some(**tensor) == seed) {
            *tensor = self.seed_state()?;
        }
        Ok((body, captured))
    }

    fn lift(&self, (own, results): Ends) -> Result<(Body, Vec<TensorId>)> {
        results.iter().try_for_each(|&result| self.tensor(result).map(drop))?;
        let (mut needed, mut ops) = (HashSet::<TensorId>::from_iter(results.iter().copied()), Vec::new());
        for op in self.ops().rev().take_while(|op| self.is_in_scope(op.id)) {
            if !op.traits().modifies.is_empty() || op.traits().replicas == AcrossReplicas::Equal {
                return Err(Error::invalid(op.describe(), "an update or a collective cannot be in a body"));
            }
            if op.outputs.iter().any(|output| needed.contains(output)) {
                needed.extend(&op.inputs);
                ops.push(op);
            }
        }
        own.iter().chain(ops.iter().flat_map(|op| &op.outputs)).for_each(|made| _ = needed.remove(made));
        let mut captured =
            Vec::from_iter(needed.into_iter().filter(|&tensor| match &self.info(tensor).origin {
                Origin::Constant(values) => values.len() > COPIED_ELEMENTS && !self.is_local(tensor),
                _ => true,
            }));
        captured.sort_unstable_by_key(|tensor| tensor.index());

        let (mut model, mut copies, mut parameters) = (self.empty_part(), HashMap::new(), Vec::new());
        for (at, &tensor) in own.iter().chain(&captured).enumerate() {
            let info = self.info(tensor);
            let name = info.name().map_or_else(|| format!("#{at}"), |name| format!("{name}#{at}"));
            parameters.push(model.input(&name, info.dtype(), info.shape())?);
            copies.insert(tensor, parameters[at]);
        }
        ops.iter().rev().try_for_each(|op| copy_op(self, op, &mut model, &mut copies))?;
        let results = results.iter().map(|&result| copy_of(self, result, &mut model, &mut copies));
        let results = results.collect::<Result<Vec<_>>>()?;
        results.iter().try_for_each(|&result| model.anchor(result, Anchor::Final))?;

        let inner = ops.iter().flat_map(|op| op.kind.bodies()).map(|body| body.nesting).max().unwrap_or(0);
        check_limit(inner as u128 + 1, MAX_NESTING, nesting)?;
        let traits = joined(ops.iter().map(|op| op.traits()));
        Ok((Body { model: Arc::new(model), parameters, results, traits, nesting: inner + 1 }, captured))
    }
}

fn nesting() -> String {
    "the nesting of branches and loops".into()
}
