//! A model after the passes, with its ops in order.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use super::passes::{InPlace, Readback};
use super::replicas::{Class, differing_tensors};
use super::shard::Sharding;
use super::{Model, Op, OpId, Options, TensorId};
use crate::error::Result;
use crate::outline::{Outline, Schedule};

/// A model as it will run: rewritten by the passes, scheduled, labelled and outlined, but not yet on tiles.
///
/// It is a [`Schedule`], so [`outline::find`](crate::outline::find) and [`Outline::view`] take it.
/// `Display` prints its ops in order.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) model: Model,
    pub(super) options: Options,
    pub(super) order: Vec<OpId>,
    pub(super) readbacks: Vec<Readback>,
    /// Whether no two anchors have one name.
    pub(super) has_distinct_anchors: bool,
    differing: Vec<bool>,
    /// For each position, the first one whose op can share its code.
    kinds: Vec<usize>,
    pub(super) outline: Option<Outline>,
    /// Whether a function may call another, which copies the arguments once more.
    pub(super) nests_calls: bool,
    pub(super) in_place: InPlace,
    /// For each branch and loop, a plan for each of its bodies.
    pub(super) bodies: HashMap<OpId, Vec<Plan>>,
    /// On several chips, how the ops are shared out, and a plan for each stage. Only those plans are outlined.
    pub(super) sharding: Option<Arc<Sharding>>,
    pub(super) stages: Vec<Plan>,
}

impl Plan {
    /// A plan with nothing outlined and nothing in place.
    pub(super) fn scheduled(
        model: Model,
        options: &Options,
        order: Vec<OpId>,
        readbacks: Vec<Readback>,
    ) -> Self {
        let differing = differing_tensors(&model, options);
        Self::labelled(model, options, order, readbacks, differing)
    }

    /// Likewise for a stage of this plan. Its further tensors are copies, of tensors that this plan has.
    pub(super) fn of_stage(&self, model: Model, order: Vec<OpId>, readbacks: Vec<Readback>) -> Self {
        let copies = model.tensors[self.differing.len()..].iter().filter_map(|copy| copy.producer());
        let copies = copies.map(|op| self.differing[model.ops[op.index()].inputs[0].index()]);
        let differing = self.differing.iter().copied().chain(copies).collect();
        Self::labelled(model, &self.options, order, readbacks, differing)
    }

    fn labelled(
        model: Model,
        options: &Options,
        order: Vec<OpId>,
        readbacks: Vec<Readback>,
        differing: Vec<bool>,
    ) -> Self {
        let names =
            Vec::from_iter(readbacks.iter().filter_map(|readback| model.info(readback.anchor).name()));
        let has_distinct_anchors = HashSet::<_>::from_iter(&names).len() == names.len();
        let plan = Self {
            has_distinct_anchors,
            model,
            options: options.clone(),
            order,
            readbacks,
            differing,
            kinds: Vec::new(),
            outline: None,
            nests_calls: true,
            in_place: InPlace::default(),
            bodies: HashMap::new(),
            sharding: None,
            stages: Vec::new(),
        };
        Self { kinds: plan.find_kinds(), ..plan }
    }

    /// The rewritten model. The original's handles keep their meaning in it.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The ops in the order in which they run.
    pub fn ops(&self) -> impl ExactSizeIterator<Item = &Op> {
        self.order.iter().map(|op| &self.model.ops[op.index()])
    }

    /// The stretches that become functions, unless [`Pass::Outline`](super::Pass::Outline) is off or there are several chips.
    pub fn outline(&self) -> Option<&Outline> {
        self.outline.as_ref()
    }

    /// Whether a source, an anchor or the output of a scheduled op is sure to have the same bits on all replicas.
    pub fn is_replica_equal(&self, tensor: TensorId) -> Result<bool> {
        let removed = self.model.tensor(tensor)?.producer().is_some_and(|op| !self.model.lists(op));
        Ok(!removed && !self.differing[tensor.index()])
    }

    pub(super) fn op_at(&self, position: usize) -> &Op {
        &self.model.ops[self.order[position].index()]
    }

    pub(super) fn bodies_of(&self, op: OpId) -> &[Plan] {
        self.bodies.get(&op).map_or(&[], Vec::as_slice)
    }

    pub(super) fn class(&self, op: &Op) -> Class {
        // An op without outputs may still draw, as its inputs tell it to.
        let deciding = if op.outputs.is_empty() { &op.inputs } else { &op.outputs };
        let differs = deciding.iter().any(|tensor| self.differing[tensor.index()]);
        if differs && self.options.is_managed() { Class::Differing } else { Class::Identical }
    }

    fn find_kinds(&self) -> Vec<usize> {
        let mut first = HashMap::new();
        let kinds = self.ops().enumerate().map(|(position, op)| {
            let Some(attributes) = op.operator().equivalence() else { return position };
            let operator = <dyn Any>::type_id(op.operator());
            let types = (self.model.types(&op.inputs), self.model.types(&op.outputs));
            *first.entry((operator, attributes, types, op.phase, self.class(op))).or_insert(position)
        });
        kinds.collect()
    }
}

impl Schedule for Plan {
    type Tensor = TensorId;

    fn op_count(&self) -> usize {
        self.order.len()
    }

    fn kind(&self, op: usize) -> impl Eq + Hash {
        self.kinds[op]
    }

    fn value(&self, op: usize) -> f32 {
        self.op_at(op).traits().value
    }

    fn inputs(&self, op: usize) -> impl IntoIterator<Item = TensorId> {
        self.op_at(op).inputs.iter().copied()
    }

    fn outputs(&self, op: usize) -> impl IntoIterator<Item = TensorId> {
        self.op_at(op).outputs.iter().copied()
    }

    fn anchors(&self) -> impl IntoIterator<Item = TensorId> {
        self.readbacks.iter().map(|readback| readback.source)
    }

    fn label(&self, op: usize) -> String {
        self.model.brief(self.op_at(op))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.model.write_text(f, &self.ops().collect::<Vec<_>>(), &self.in_place)
    }
}
