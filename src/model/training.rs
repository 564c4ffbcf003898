//! The ops that turn a model into a training step.

use std::collections::HashMap;

use super::ir::Phase;
use super::ops::{Accumulate, AdamUpdate, AllReduce, SgdUpdate};
use super::tensor::Lifetime;
use super::{Gradients, Model, Optimiser, Origin, TensorId, TensorType};
use crate::error::{Error, Result};
use crate::numeric::{Array, DType};
use crate::threshold::threshold;

/// How the gradients of a batch's micro-batches, on all replicas, become one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combine {
    /// Their sum.
    #[default]
    Sum,
    /// Their mean. The sums are f32 until they are divided, so f16 does not overflow on the way.
    Mean,
}

/// The settings of [`Model::train`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Training {
    optimiser: Optimiser,
    /// Weights with a rule of their own; `None` freezes one.
    exceptions: HashMap<TensorId, Option<Optimiser>>,
    loss_scale: f64,
    accumulation: usize,
    combine: Combine,
    further: Vec<TensorId>,
}

impl Training {
    /// Trains every floating weight that the loss depends on, from one micro-batch per replica.
    pub fn new(optimiser: impl Into<Optimiser>) -> Self {
        Self {
            optimiser: optimiser.into(),
            exceptions: HashMap::new(),
            loss_scale: 1.0,
            accumulation: 1,
            combine: Combine::default(),
            further: Vec::new(),
        }
    }

    /// Leaves a weight as it is.
    pub fn freeze(mut self, weight: TensorId) -> Self {
        self.exceptions.insert(weight, None);
        self
    }

    /// Gives one weight an optimiser of its own.
    pub fn optimiser_for(mut self, weight: TensorId, optimiser: impl Into<Optimiser>) -> Self {
        self.exceptions.insert(weight, Some(optimiser.into()));
        self
    }

    /// Multiplies all gradients by this, to keep them within f16's range. The update divides it out again.
    pub fn loss_scale(self, loss_scale: f64) -> Self {
        Self { loss_scale, ..self }
    }

    /// The micro-batches whose gradients each replica adds up, in f32, before an update.
    pub fn accumulation(self, accumulation: usize) -> Self {
        Self { accumulation, ..self }
    }

    /// How the gradients of micro-batches and replicas become one. The default is their sum.
    pub fn combine(self, combine: Combine) -> Self {
        Self { combine, ..self }
    }

    /// Also works out the gradient of this tensor, so that it can be anchored.
    pub fn gradient_of(mut self, tensor: TensorId) -> Self {
        self.further.push(tensor);
        self
    }

    fn optimiser_of(&self, weight: TensorId) -> Option<Optimiser> {
        self.exceptions.get(&weight).copied().unwrap_or(Some(self.optimiser))
    }

    fn validate(&self, model: &Model, loss: TensorId) -> Result<()> {
        let refuse = |cause: String| Err(Error::invalid("training", cause));
        if model.accumulation.is_some() {
            return refuse("the model is already trained".into());
        }
        if self.accumulation == 0 {
            return refuse("a batch needs at least one micro-batch".into());
        }
        let dtype = model.dtype(loss)?;
        let scale = Array::from_f64(dtype, &[], &[self.loss_scale])?.to_f64().sum();
        if dtype.is_float() && !(scale.is_finite() && scale > 0.0) {
            return refuse(format!(
                "a loss scale of {:?} is not a positive, finite {dtype}",
                self.loss_scale
            ));
        }
        for (&weight, optimiser) in &self.exceptions {
            let info = model.tensor(weight)?;
            if !matches!(info.origin, Origin::Weight(_)) {
                return refuse(format!("'{}' is not a weight", info.label()));
            }
            optimiser.map_or(Ok(()), Optimiser::validate)?;
        }
        self.optimiser.validate()
    }
}

impl Model {
    /// Makes the model a training step that lowers the sum of the elements of `loss`. It adds the backward pass
    /// and, for each weight, the accumulation, the all-reduce and the update. It can be called once.
    ///
    /// The gradients that come back are those of one micro-batch on one replica, times the loss scale.
    pub fn train(&mut self, loss: TensorId, training: &Training) -> Result<Gradients> {
        self.check_outside_bodies("training")?;
        training.validate(self, loss)?;
        let trainable = self
            .tensors
            .iter()
            .filter(|info| matches!(info.origin, Origin::Weight(_)) && info.dtype().is_working_float());
        let weights: Vec<_> =
            trainable.filter_map(|info| Some((info.id, training.optimiser_of(info.id)?))).collect();
        let wanted: Vec<_> =
            weights.iter().map(|&(weight, _)| weight).chain(training.further.iter().copied()).collect();
        threshold!("model_optimiser model_session", [training.accumulation] > u16::MAX);
        let seed = self.loss_gradient(loss, training.loss_scale)?;
        let mut gradients = self.backpropagate(&[(loss, seed)], &wanted)?;

        // The seed is rounded to the loss's type, and that value is the one to divide out.
        let loss_scale = Array::from_f64(self.dtype(loss)?, &[], &[training.loss_scale])?.to_f64().sum();
        let terms = if training.combine == Combine::Mean { training.accumulation as f64 } else { 1.0 };
        let mut updates =
            Updates { training, gradient_scale: (1.0 / (loss_scale * terms)) as f32, step: None };
        self.accumulation = Some(training.accumulation);
        for (weight, optimiser) in weights {
            if let Some(gradient) = gradients.of(weight) {
                let node = format!("{}/update", self.info(weight).name().unwrap_or_default());
                let outcome = self.named(&node, |model| updates.add(model, weight, gradient, optimiser));
                self.phase = Phase::MicroBatch;
                outcome?;
                gradients.trained.push(weight);
            }
        }
        Ok(gradients)
    }
}

struct Updates<'a> {
    training: &'a Training,
    gradient_scale: f32,
    /// The number of the current step, once Adam has asked for it.
    step: Option<TensorId>,
}

impl Updates<'_> {
    fn add(
        &mut self,
        model: &mut Model,
        weight: TensorId,
        mut gradient: TensorId,
        optimiser: Optimiser,
    ) -> Result<()> {
        let state = |model: &mut Model, role: &str| {
            let info = model.info(weight);
            let name = format!("{role} of {}", info.name().unwrap_or_default());
            model.add_state(name, info.ty.with_dtype(DType::F32), Some(weight))
        };
        if self.training.accumulation > 1 {
            let sum = state(model, "gradient sum")?;
            model.tensors[sum.index()].lifetime = Lifetime::Batch;
            model.apply(Accumulate, &[sum, gradient])?;
            (gradient, model.phase) = (sum, Phase::Update);
        }
        let combined =
            model.apply(AllReduce { mean: self.training.combine == Combine::Mean }, &[gradient])?;
        let (mut inputs, gradient_scale) = (vec![weight, combined], self.gradient_scale);
        let updated = match optimiser {
            Optimiser::Sgd(sgd) => {
                inputs.extend(sgd.has_velocity().then(|| state(model, "velocity")).transpose()?);
                model.apply(SgdUpdate { sgd, gradient_scale }, &inputs)?
            }
            Optimiser::Adam(adam) => {
                inputs.extend([
                    state(model, "first moment")?,
                    state(model, "second moment")?,
                    self.step(model)?,
                ]);
                model.apply(AdamUpdate { adam, gradient_scale }, &inputs)?
            }
        };
        model.set_name(updated, &format!("new_{}", model.info(weight).name().unwrap_or_default()))
    }

    fn step(&mut self, model: &mut Model) -> Result<TensorId> {
        if let Some(step) = self.step {
            return Ok(step);
        }
        let taken = model.add_state("steps taken".into(), TensorType::new(DType::U32, &[]), None)?;
        let one = model.scalar(DType::U32, 1.0)?;
        Ok(*self.step.insert(model.apply(Accumulate, &[taken, one])?))
    }
}
