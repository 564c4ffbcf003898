//! A model after the passes, with its ops in order.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;

use super::passes::{self, Readback};
use super::replicas::{Class, differing_tensors};
use super::schedule::schedule;
use super::{Model, Op, OpId, Options, Pass, TensorId, lower};
use crate::error::{Error, Result};
use crate::outline::{self, Outline, Schedule};
use crate::sim::Profile;

/// A model as it will run: rewritten by the passes, scheduled, labelled and outlined, but not yet on tiles.
///
/// It is a [`Schedule`], so [`outline::find`] and [`Outline::view`] take it. `Display` prints its ops in order.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(super) model: Model,
    pub(super) options: Options,
    pub(super) order: Vec<OpId>,
    pub(super) readbacks: Vec<Readback>,
    differing: Vec<bool>,
    /// For each position, the first one whose op can share its code.
    kinds: Vec<usize>,
    outline: Option<Outline>,
}

impl Plan {
    /// Runs the passes on a copy of the model.
    pub fn new(model: &Model, options: &Options) -> Result<Self> {
        options.validate(model.accumulation.unwrap_or(1))?;
        let mut model = model.clone();
        let checks = options.checks || cfg!(test);
        for pass in [Pass::Simplify, Pass::Prune, Pass::Fold, Pass::Prune]
            .into_iter()
            .filter(|&pass| options.runs(pass))
        {
            match pass {
                Pass::Simplify => passes::simplify(&mut model, options),
                Pass::Fold => passes::fold(&mut model, options)?,
                _ => passes::prune(&mut model),
            }
            if checks {
                passes::verify(&model, &format!("{pass:?}"))?;
            }
        }
        model.advance_seed()?;
        let readbacks = passes::add_readbacks(&mut model, options)?;
        let order = schedule(&model, options.tie_break)?;
        if checks {
            passes::verify(&model, "anchoring")?;
            passes::verify_order(&model, &order)?;
        }
        let differing = differing_tensors(&model, options);
        let mut plan = Self {
            model,
            options: options.clone(),
            order,
            readbacks,
            differing,
            kinds: Vec::new(),
            outline: None,
        };
        plan.kinds = plan.find_kinds();
        if options.runs(Pass::Outline) {
            let found = outline::find(&plan, &options.outlining);
            plan.outline = Some(found.map_err(|cause| Error::invalid("outlining", cause.to_string()))?);
        }
        if options.runs(Pass::InPlace) {
            let matches = plan.outline.as_ref().map_or(&[][..], Outline::matches);
            passes::choose_in_place(&mut plan.model, &plan.order, &plan.readbacks, matches);
        }
        Ok(plan)
    }

    /// The rewritten model. The original's handles keep their meaning in it.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The ops in the order in which they run.
    pub fn ops(&self) -> impl ExactSizeIterator<Item = &Op> {
        self.order.iter().map(|op| &self.model.ops[op.index()])
    }

    /// The stretches that become functions, unless [`Pass::Outline`] is off.
    pub fn outline(&self) -> Option<&Outline> {
        self.outline.as_ref()
    }

    /// Whether a source, an anchor or the output of a scheduled op is sure to have the same bits on all replicas.
    pub fn is_replica_equal(&self, tensor: TensorId) -> Result<bool> {
        let removed =
            self.model.tensor(tensor)?.producer().is_some_and(|op| self.model.ops[op.index()].removed);
        Ok(!removed && !self.differing[tensor.index()])
    }

    /// Compiles the plan, and gives the memory and the estimated cycles of one step without running it. It also
    /// does so for a model that does not fit.
    pub fn profile(&self) -> Result<Profile> {
        Profile::estimate(&lower::compile(self, true)?.executable, 0)
    }

    pub(super) fn op_at(&self, position: usize) -> &Op {
        &self.model.ops[self.order[position].index()]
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
        self.model.write_text(f, &self.ops().collect::<Vec<_>>())
    }
}
