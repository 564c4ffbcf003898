//! The model: a list of tensors, and a list of ops between them.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::tensor::Lifetime;
use super::{Anchor, OpId, OpKind, Operator, Origin, TensorId, TensorInfo, TensorType, Traits};
use crate::error::{Error, Result, check_limit};
use crate::numeric::{Array, DType};

const MAX_TENSORS: usize = 1 << 24;

/// How often an op runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Phase {
    /// For every micro-batch.
    #[default]
    MicroBatch,
    /// After all micro-batches of a batch. Only gradient accumulation puts ops here.
    Update,
}

/// Which part of a training step an op belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Role {
    #[default]
    Forward,
    /// It serves the gradient of this op.
    Backward(OpId),
    Update,
}

/// Where an op stands in the work.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    pub role: Role,
    pub chip: Option<usize>,
    /// The ops of one segment are recomputed together.
    pub segment: Option<u32>,
}

impl Place {
    pub fn chip(self) -> usize {
        self.chip.unwrap_or(0)
    }
}

/// One use of an operator.
#[derive(Clone, Debug)]
pub struct Op {
    pub(super) id: OpId,
    pub(super) kind: OpKind,
    pub(super) name: Option<Arc<str>>,
    pub(super) inputs: Vec<TensorId>,
    pub(super) outputs: Vec<TensorId>,
    pub(super) phase: Phase,
    pub(super) place: Place,
}

impl Op {
    /// Its handle.
    pub fn id(&self) -> OpId {
        self.id
    }

    /// What it does, with its attributes.
    pub fn kind(&self) -> &OpKind {
        &self.kind
    }

    /// The name of the [node](Model::named) that it belongs to.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The tensors that it reads.
    pub fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    /// The tensors that it makes.
    pub fn outputs(&self) -> &[TensorId] {
        &self.outputs
    }

    pub(super) fn operator(&self) -> &dyn Operator {
        self.kind.operator()
    }

    pub(super) fn traits(&self) -> Traits {
        self.operator().traits()
    }

    /// The weights and state that it changes.
    pub(super) fn modified(&self) -> impl Iterator<Item = TensorId> {
        self.traits().modifies.iter().map(|&slot| self.inputs[slot])
    }

    /// How messages speak of it.
    pub(super) fn describe(&self) -> String {
        match &self.name {
            Some(name) => format!("{} in node '{}'", self.operator().name(), name.escape_debug()),
            None => format!("{} ({:?})", self.operator().name(), self.id),
        }
    }
}

/// What has gone into working out constants at compile time.
#[derive(Clone, Copy, Default)]
pub(super) struct Computed {
    pub bytes: usize,
    pub cycles: u64,
    /// How many of the bytes have become constants of the model, and so look as if they had been given.
    pub kept: usize,
}

/// A computation on whole tensors, and its builder.
///
/// Each method that adds an op checks the types and shapes at once. Axes count from 0. The
/// [module's page](super) has a whole example.
#[derive(Clone)]
pub struct Model {
    id: u32,
    pub(super) tensors: Vec<TensorInfo>,
    /// Every op that was ever added, so that every id keeps its meaning.
    pub(super) ops: Vec<Op>,
    /// The ops that no pass has removed, in ascending order.
    listed: Vec<OpId>,
    /// What [`Model::evaluate`] has worked out.
    pub(super) evaluations: HashMap<TensorId, Array>,
    pub(super) anchors: Vec<(TensorId, Anchor)>,
    anchored: HashMap<TensorId, Anchor>,
    pub(super) constraints: Vec<(OpId, OpId)>,
    /// The names of inputs and weights, by which checkpoints and users tell them apart.
    source_names: HashSet<String>,
    /// The name, the phase and the place of the ops that are added next.
    pub(super) node: Option<Arc<str>>,
    pub(super) phase: Phase,
    pub(super) place: Place,
    /// Micro-batches per batch, once the model is trained.
    pub(super) accumulation: Option<usize>,
    /// The state that random ops take their seeds from.
    pub(super) seed: Option<TensorId>,
    pub(super) random_ops: u32,
    pub(super) computed: Computed,
    /// How many bodies are being built, one within another.
    scopes: usize,
}

/// What a model was like before the building of a body began.
pub(super) struct Scope {
    id: u32,
    tensors: usize,
    ops: usize,
    node: Option<Arc<str>>,
    seed: Option<TensorId>,
}

fn fresh_id() -> u32 {
    static NEXT_ID: AtomicU32 = AtomicU32::new(0);
    NEXT_ID.fetch_add(1, Ordering::Relaxed)
}

impl Default for Model {
    fn default() -> Self {
        Self::new()
    }
}

/// Building.
impl Model {
    /// A model without tensors. It can hold 2^24 of them.
    pub fn new() -> Self {
        Self {
            id: fresh_id(),
            tensors: Vec::new(),
            ops: Vec::new(),
            listed: Vec::new(),
            evaluations: HashMap::new(),
            anchors: Vec::new(),
            anchored: HashMap::new(),
            constraints: Vec::new(),
            source_names: HashSet::new(),
            node: None,
            phase: Phase::default(),
            place: Place::default(),
            accumulation: None,
            seed: None,
            random_ops: 0,
            computed: Default::default(),
            scopes: 0,
        }
    }

    /// A tensor that the host gives for each micro-batch and each replica. No two inputs or weights may
    /// share a name.
    pub fn input(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<TensorId> {
        self.add_source(name, TensorType::new(dtype, shape), Origin::Input)
    }

    /// An input that is the same on all replicas.
    pub fn broadcast_input(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<TensorId> {
        self.add_source(name, TensorType::new(dtype, shape), Origin::BroadcastInput)
    }

    /// A tensor that stays on the device, and that [`Model::train`] and the host can change. It is never
    /// folded.
    pub fn weight(&mut self, name: &str, values: &Array) -> Result<TensorId> {
        self.add_source(name, TensorType::of(values), Origin::Weight(values.clone()))
    }

    /// A tensor that never changes.
    pub fn constant(&mut self, values: &Array) -> Result<TensorId> {
        self.add_tensor(TensorType::of(values), Origin::Constant(values.clone()), true)
    }

    /// A constant of rank 0.
    pub fn scalar(&mut self, dtype: DType, value: f64) -> Result<TensorId> {
        self.constant(&Array::from_f64(dtype, &[], &[value])?)
    }

    /// A constant with one value throughout, which is stored once.
    pub fn full(&mut self, dtype: DType, shape: &[usize], value: f64) -> Result<TensorId> {
        let scalar = self.scalar(dtype, value)?;
        self.stretched(scalar, shape)
    }

    /// Adds an op, and gives its outputs. This takes the kind of any [`Op`], so it can copy ops from one model
    /// to another.
    pub fn add_op(&mut self, kind: impl Into<OpKind>, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        let id = OpId { model: self.id, index: self.ops.len() as u32 };
        let mut op = Op {
            id,
            kind: kind.into(),
            name: self.node.clone(),
            inputs: inputs.to_vec(),
            outputs: Vec::new(),
            phase: self.phase,
            place: self.place,
        };
        let types = self.infer(&op)?;
        check_limit((self.tensors.len() + types.len()) as u128, MAX_TENSORS, tensor_count)?;
        if let Some(other) = op.modified().find(|&tensor| !self.info(tensor).is_stored()) {
            let cause = format!("it changes '{}', which is not a weight", self.info(other).label());
            return Err(Error::invalid(op.describe(), cause));
        }
        op.phase = inputs.iter().map(|&input| self.phase_of(input)).fold(op.phase, Phase::max);
        // What follows from a gradient is no part of the forward pass.
        let makers = inputs.iter().filter_map(|&input| self.info(input).producer());
        let mut roles =
            [op.place.role].into_iter().chain(makers.map(|maker| self.ops[maker.index()].place.role));
        op.place.role = roles.find(|&role| role != Role::Forward).unwrap_or_default();
        let fixed = op.traits().pure && inputs.iter().all(|&input| self.info(input).fixed);
        for ty in types {
            op.outputs.push(self.add_tensor(ty, Origin::Op(id), fixed)?);
        }
        let outputs = op.outputs.clone();
        self.ops.push(op);
        self.listed.push(id);
        Ok(outputs)
    }

    /// Adds an op of the caller's own, and gives its outputs.
    pub fn custom(&mut self, operator: impl Operator, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        self.add_op(OpKind::Custom(Arc::new(operator)), inputs)
    }

    /// Runs `build`, and counts the ops that it adds as the node `name`. Errors and profiles show that name.
    /// Within another node, the two names are joined by `/`.
    pub fn named<T>(&mut self, name: &str, build: impl FnOnce(&mut Self) -> T) -> T {
        let name = self.node.as_ref().map_or_else(|| name.into(), |outer| format!("{outer}/{name}").into());
        let outer = self.node.replace(name);
        let result = build(self);
        self.node = outer;
        result
    }

    /// Names a tensor, for the text form and for messages. Inputs and weights keep their names.
    pub fn set_name(&mut self, tensor: TensorId, name: &str) -> Result<()> {
        let info = self.tensor(tensor)?;
        if info.is_input() && info.name.is_some() || info.is_stored() {
            let what = format!("tensor '{}'", info.label());
            return Err(Error::invalid(what, "an input or a weight cannot be renamed"));
        }
        self.tensors[tensor.index()].name = Some(name.into());
        Ok(())
    }

    /// Has each step return the tensor to the host. Any tensor can be anchored, in one way.
    pub fn anchor(&mut self, tensor: TensorId, anchor: Anchor) -> Result<()> {
        let info = self.tensor(tensor)?;
        self.check_outside_bodies("an anchor")?;
        let refuse = |cause: String| Err(Error::invalid(format!("anchor '{}'", info.label()), cause));
        match (self.anchored.get(&tensor), anchor) {
            (Some(&earlier), _) if earlier == anchor => return Ok(()),
            (Some(earlier), _) => return refuse(format!("it is already anchored as {earlier:?}")),
            (_, Anchor::EveryN(0)) => return refuse("EveryN takes a positive number".into()),
            (_, Anchor::Sum) if info.dtype() == DType::Bool => return refuse("bool has no sum".into()),
            _ => {}
        }
        self.anchored.insert(tensor, anchor);
        self.anchors.push((tensor, anchor));
        Ok(())
    }

    /// Makes one op run before another. Neither is then folded or simplified away.
    pub fn order(&mut self, first: OpId, then: OpId) -> Result<()> {
        self.check_outside_bodies("an ordering constraint")?;
        self.op(first)?;
        self.op(then)?;
        self.constraints.push((first, then));
        Ok(())
    }
}

/// Inspecting.
impl Model {
    /// The ops, each after those that make its inputs.
    pub fn ops(&self) -> impl DoubleEndedIterator<Item = &Op> {
        self.listed.iter().map(|op| &self.ops[op.index()])
    }

    /// One op.
    pub fn op(&self, op: OpId) -> Result<&Op> {
        self.ops.get(op.index()).filter(|found| found.id == op).ok_or_else(|| foreign(op))
    }

    /// The op that makes a tensor.
    pub fn producer(&self, tensor: TensorId) -> Result<&Op> {
        let info = self.tensor(tensor)?;
        let source = || Error::invalid(format!("tensor '{}'", info.label()), "no op makes it");
        self.op(info.producer().ok_or_else(source)?)
    }

    /// The tensors, in the order in which they were added.
    pub fn tensors(&self) -> &[TensorInfo] {
        &self.tensors
    }

    /// One tensor.
    pub fn tensor(&self, tensor: TensorId) -> Result<&TensorInfo> {
        self.tensors.get(tensor.index()).filter(|info| info.id == tensor).ok_or_else(|| foreign(tensor))
    }

    /// A tensor's shape.
    pub fn shape(&self, tensor: TensorId) -> Result<&[usize]> {
        self.tensor(tensor).map(TensorInfo::shape)
    }

    /// A tensor's element type.
    pub fn dtype(&self, tensor: TensorId) -> Result<DType> {
        self.tensor(tensor).map(TensorInfo::dtype)
    }

    /// The anchors, in the order in which they were set.
    pub fn anchors(&self) -> &[(TensorId, Anchor)] {
        &self.anchors
    }
}

impl Model {
    /// A tensor that is known to be the model's own.
    pub(super) fn info(&self, tensor: TensorId) -> &TensorInfo {
        &self.tensors[tensor.index()]
    }

    /// Whether no pass has removed the op.
    pub(super) fn lists(&self, op: OpId) -> bool {
        self.listed.binary_search(&op).is_ok()
    }

    /// Takes out the ops that a pass has found to be needless.
    pub(super) fn remove(&mut self, mut ops: Vec<OpId>) {
        ops.sort_unstable();
        self.listed.retain(|op| ops.binary_search(op).is_err());
    }

    /// Lists an op that has been taken out once more, after all others and with the same outputs.
    pub(super) fn list_again(&mut self, op: Op) -> OpId {
        let id = OpId { model: self.id, index: self.ops.len() as u32 };
        op.outputs.iter().for_each(|output| self.tensors[output.index()].origin = Origin::Op(id));
        self.ops.push(Op { id, ..op });
        self.listed.push(id);
        id
    }

    /// Runs `build`, and gives the ops that it adds this role.
    pub(super) fn in_role<T>(&mut self, role: Role, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.place, Place { role, ..Place::default() });
        let result = build(self);
        self.place = outer;
        result
    }

    /// The values of a constant, or of a tensor that has been evaluated.
    pub(super) fn known_values(&self, tensor: TensorId) -> Option<&Array> {
        match &self.info(tensor).origin {
            Origin::Constant(values) => Some(values),
            _ => self.evaluations.get(&tensor),
        }
    }

    pub(super) fn ty(&self, tensor: TensorId) -> Result<TensorType> {
        self.tensor(tensor).map(|info| info.ty.clone())
    }

    pub(super) fn types(&self, tensors: &[TensorId]) -> Vec<&TensorType> {
        tensors.iter().map(|&tensor| &self.info(tensor).ty).collect()
    }

    /// The phase in which a tensor is made. Sources count as the first.
    pub(super) fn phase_of(&self, tensor: TensorId) -> Phase {
        self.info(tensor).producer().map_or(Phase::MicroBatch, |op| self.ops[op.index()].phase)
    }

    /// Adds an op that has one output.
    pub(super) fn apply(&mut self, kind: impl Into<OpKind>, inputs: &[TensorId]) -> Result<TensorId> {
        Ok(self.add_op(kind, inputs)?[0])
    }

    pub(super) fn add_state(
        &mut self,
        name: String,
        ty: TensorType,
        like: Option<TensorId>,
    ) -> Result<TensorId> {
        let state = self.add_tensor(ty, Origin::State, false)?;
        let info = &mut self.tensors[state.index()];
        (info.name, info.like) = (Some(name), like);
        Ok(state)
    }

    /// Gives an op another kind, with the same outputs and further ones after them, and returns them all.
    pub(super) fn extend_op(&mut self, id: OpId, kind: impl Into<OpKind>) -> Result<Vec<TensorId>> {
        let mut op = Op { kind: kind.into(), ..self.ops[id.index()].clone() };
        let fixed = self.info(op.outputs[0]).fixed;
        for ty in self.infer(&op)?.split_off(op.outputs.len()) {
            op.outputs.push(self.add_tensor(ty, Origin::Op(id), fixed)?);
        }
        self.ops[id.index()] = op;
        Ok(self.ops[id.index()].outputs.clone())
    }

    /// The types of an op's outputs, by its shape rule.
    pub(super) fn infer(&self, op: &Op) -> Result<Vec<TensorType>> {
        op.inputs.iter().try_for_each(|&input| self.tensor(input).map(drop))?;
        let inputs = self.types(&op.inputs);
        let checked = op.operator().infer(&inputs).and_then(|outputs| {
            outputs.iter().try_for_each(TensorType::check_size)?;
            Ok(outputs)
        });
        checked.map_err(|error| error.within(&format!("{} of {}", op.describe(), list(&inputs))))
    }

    /// A shape error of a builder method that adds several ops.
    pub(super) fn refuse(&self, method: &str, inputs: &[TensorId], cause: impl Into<String>) -> Error {
        let node = self.node.as_ref().map(|name| format!(" in node '{}'", name.escape_debug()));
        Error::shape(format!("{method}{} of {}", node.unwrap_or_default(), list(&self.types(inputs))), cause)
    }

    fn add_source(&mut self, name: &str, ty: TensorType, origin: Origin) -> Result<TensorId> {
        let what = format!("tensor '{}'", name.escape_debug());
        self.check_outside_bodies(&what)?;
        ty.check_size().map_err(|error| error.within(&what))?;
        if self.source_names.contains(name) {
            return Err(Error::invalid(what, "another input or weight has that name"));
        }
        let tensor = self.add_tensor(ty, origin, false)?;
        self.source_names.insert(name.into());
        self.tensors[tensor.index()].name = Some(name.into());
        Ok(tensor)
    }

    fn add_tensor(&mut self, ty: TensorType, origin: Origin, fixed: bool) -> Result<TensorId> {
        check_limit(self.tensors.len() as u128 + 1, MAX_TENSORS, tensor_count)?;
        ty.dtype.check_on_device("a model's tensor")?;
        let id = TensorId { model: self.id, index: self.tensors.len() as u32 };
        self.tensors.push(TensorInfo {
            id,
            name: None,
            ty,
            origin,
            fixed,

            like: None,
            lifetime: Lifetime::Session,
        });
        Ok(id)
    }
}

/// Building a [body](super::ops::Body). Its tensors and ops carry another model's id, so that their handles are refused
/// once it has been lifted out.
impl Model {
    pub(super) fn open_scope(&mut self) -> Result<Scope> {
        let (tensors, ops, seed) = (self.tensors.len(), self.ops.len(), self.seed);
        check_limit(tensors as u128 + 1, MAX_TENSORS, tensor_count)?;
        let scope = Scope {
            id: std::mem::replace(&mut self.id, fresh_id()),
            tensors,
            ops,
            node: self.node.take(),
            seed,
        };
        self.scopes += 1;
        self.seed = Some(self.add_parameter(super::ops::seed_type())?);
        Ok(scope)
    }

    /// Forgets all that was added since the scope opened.
    pub(super) fn close_scope(&mut self, scope: Scope) {
        self.tensors.drain(scope.tensors..).for_each(|info| _ = self.evaluations.remove(&info.id));
        self.ops.truncate(scope.ops);
        self.listed.truncate(self.listed.partition_point(|op| op.index() < scope.ops));
        (self.id, self.node, self.seed) = (scope.id, scope.node, scope.seed);
        self.scopes -= 1;
    }

    pub(super) fn open_scopes(&self) -> usize {
        self.scopes
    }

    /// Whether the op belongs to the body that is being built, or to the model itself if none is.
    pub(super) fn is_in_scope(&self, op: OpId) -> bool {
        op.model == self.id
    }

    /// Likewise for a tensor.
    pub(super) fn is_local(&self, tensor: TensorId) -> bool {
        tensor.model == self.id
    }

    pub(super) fn add_parameter(&mut self, ty: TensorType) -> Result<TensorId> {
        self.add_tensor(ty, Origin::Input, false)
    }

    pub(super) fn check_outside_bodies(&self, what: &str) -> Result<()> {
        if self.scopes > 0 {
            return Err(Error::invalid(what, "it cannot be added within a branch or a loop"));
        }
        Ok(())
    }
}

fn tensor_count() -> String {
    "the number of tensors in the model".into()
}

fn foreign(handle: impl fmt::Debug) -> Error {
    Error::invalid(format!("{handle:?}"), "it belongs to another model")
}

fn list(types: &[&TensorType]) -> String {
    const SHOWN: usize = 8;
    let shown: Vec<_> = types.iter().take(SHOWN).map(|ty| format!("{ty:?}")).collect();
    match types.len() {
        0 => "nothing".into(),
        count if count > SHOWN => format!("{} and {} more", shown.join(", "), count - SHOWN),
        _ => shown.join(", "),
    }
}
