//! The ops that turn a model into a training step.

use std::collections::HashMap;

use super::ir::{Phase, Role};
use super::ops::{Accumulate, AdamUpdate, AllReduce, SgdUpdate};
use super::steering::{AdaptiveScale, Steered, Steering};
use super::tensor::Lifetime;
use super::{Gradients, Model, OpKind, Optimiser, Origin, TensorId, TensorType};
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
    clip_norm: Option<f64>,
    rate_factor: Option<TensorId>,
    /// If the loss scale adapts, the updates in a row after which it doubles.
    patience: Option<u32>,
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
            clip_norm: None,
            rate_factor: None,
            patience: None,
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
        Self { loss_scale, patience: None, ..self }
    }

    /// Starts from this loss scale, and adjusts it on the device. An update whose gradients are not all finite changes
    /// nothing, and halves the scale. After `patience` updates in a row that are finite, the scale doubles. It stays from
    /// 2^-16 to 2^24, and at the lower end no update is skipped.
    pub fn adaptive_loss_scale(self, first: f64, patience: u32) -> Self {
        Self { loss_scale: first, patience: Some(patience), ..self }
    }

    /// Scales an update's gradients down together, so that the Euclidean norm of them all is at most `norm`. This is
    /// PyTorch's `clip_grad_norm_`.
    pub fn clip_norm(self, norm: f64) -> Self {
        Self { clip_norm: Some(norm), ..self }
    }

    /// Multiplies every learning rate by this f32 scalar of the model. If that is a [weight](Model::weight),
    /// [`Session::set_weight`](super::Session::set_weight) changes the rate without compiling anything.
    pub fn rate_factor(self, factor: TensorId) -> Self {
        Self { rate_factor: Some(factor), ..self }
    }

    pub(crate) fn has_adaptive_scale(&self) -> bool {
        self.patience.is_some()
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
        if let Some(norm) = self.clip_norm.filter(|&norm| !(norm > 0.0 && (norm as f32).is_finite())) {
            return refuse(format!("the norm to clip to must be positive and finite, but is {norm}"));
        }
        if self.patience.is_some_and(|patience| !(1..=1 << f32::MANTISSA_DIGITS).contains(&patience)) {
            return refuse("the patience of an adaptive loss scale must be from 1 to 2^24".into());
        }
        if self
            .rate_factor
            .map(|factor| model.ty(factor))
            .transpose()?
            .is_some_and(|ty| ty != TensorType::new(DType::F32, &[]))
        {
            return refuse("the factor on the rate must be an f32 scalar".into());
        }
        // An adaptive scale that is too large for the loss's type comes down by itself.
        let dtype = model.dtype(loss).map(|own| if self.patience.is_some() { DType::F32 } else { own })?;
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
        let (seed, adaptive) = self.scaled_seed(loss, training)?;
        let mut gradients = self.backpropagate(&[(loss, seed)], &wanted)?;

        // The seed is rounded to the loss's type, and that value is the one to divide out.
        let loss_scale = Array::from_f64(self.dtype(loss)?, &[], &[training.loss_scale])?.to_f64().sum();
        let loss_scale = if adaptive.is_some() { 1.0 } else { loss_scale };
        let terms = if training.combine == Combine::Mean { training.accumulation as f64 } else { 1.0 };
        let steering = Steering {
            rate_factor: training.rate_factor,
            clip_norm: training.clip_norm,
            adaptive: adaptive.as_ref(),
            gradient_scale: (1.0 / (loss_scale * terms)) as f32,
        };
        let reached = weights
            .into_iter()
            .filter_map(|(weight, optimiser)| Some((weight, gradients.of(weight)?, optimiser)));
        let reached = Vec::from_iter(reached);
        self.accumulation = Some(training.accumulation);
        let mut updates = Updates { training, steering, steered: None, step: None };
        let outcome = self.in_role(Role::Update, |model| updates.add_all(model, &reached));
        self.phase = Phase::MicroBatch;
        outcome?;
        gradients.trained = reached.into_iter().map(|(weight, ..)| weight).collect();
        (gradients.norm, gradients.proceeds) =
            updates.steered.map_or((None, None), |it| (it.norm, it.proceeds));
        gradients.loss_scale = adaptive.map(|adaptive| adaptive.scale);
        Ok(gradients)
    }

    /// The gradient of the loss itself.
    fn scaled_seed(
        &mut self,
        loss: TensorId,
        training: &Training,
    ) -> Result<(TensorId, Option<AdaptiveScale>)> {
        let Some(patience) = training.patience else {
            return Ok((self.loss_gradient(loss, training.loss_scale)?, None));
        };
        let ty = self.ty(loss)?;
        self.in_role(self.role_at(loss), |model| {
            let adaptive = model
                .named("loss scale", |model| AdaptiveScale::new(model, training.loss_scale, patience))?;
            let scale = model.cast(adaptive.scale, ty.dtype)?;
            Ok((model.stretched(scale, &ty.shape)?, Some(adaptive)))
        })
    }
}

struct Updates<'a> {
    training: &'a Training,
    steering: Steering<'a>,
    steered: Option<Steered>,
    /// The number of the current step, once Adam has asked for it.
    step: Option<TensorId>,
}

fn state(model: &mut Model, weight: TensorId, role: &str) -> Result<TensorId> {
    let info = model.info(weight);
    let name = format!("{role} of {}", info.name().unwrap_or_default());
    model.add_state(name, info.ty.with_dtype(DType::F32), Some(weight))
}

impl Updates<'_> {
    /// Each item is a weight, its gradient in one micro-batch, and its optimiser.
    fn add_all(&mut self, model: &mut Model, weights: &[(TensorId, TensorId, Optimiser)]) -> Result<()> {
        let node =
            |model: &Model, weight| format!("{}/update", model.info(weight).name().unwrap_or_default());
        let mut combined = Vec::new();
        for &(weight, gradient, _) in weights.iter().filter(|_| self.steering.needs_norm()) {
            combined.push(model.named(&node(model, weight), |model| self.combine(model, weight, gradient))?);
        }
        model.phase = if self.training.accumulation > 1 { Phase::Update } else { Phase::MicroBatch };
        self.steered = model.named("steering", |model| self.steering.add(model, &combined))?;
        for (index, &(weight, gradient, optimiser)) in weights.iter().enumerate() {
            model.named(&node(model, weight), |model| {
                let gradient = combined
                    .get(index)
                    .map_or_else(|| self.combine(model, weight, gradient), |&it| Ok(it))?;
                self.add(model, weight, gradient, optimiser)
            })?;
        }
        Ok(())
    }

    /// One gradient of those of all micro-batches and replicas.
    fn combine(&self, model: &mut Model, weight: TensorId, mut gradient: TensorId) -> Result<TensorId> {
        if self.training.accumulation > 1 {
            let sum = state(model, weight, "gradient sum")?;
            (model.tensors[sum.index()].lifetime, model.phase) = (Lifetime::Batch, Phase::MicroBatch);
            model.apply(Accumulate, &[sum, gradient])?;
            (gradient, model.phase) = (sum, Phase::Update);
        }
        model.apply(AllReduce { mean: self.training.combine == Combine::Mean }, &[gradient])
    }

    fn add(
        &mut self,
        model: &mut Model,
        weight: TensorId,
        gradient: TensorId,
        optimiser: Optimiser,
    ) -> Result<()> {
        let (mut inputs, gradient_scale) = (vec![weight, gradient], self.steering.gradient_scale);
        let steered = self.steered.is_some();
        let kind: OpKind = match optimiser {
            Optimiser::Sgd(sgd) => {
                inputs.extend(sgd.has_velocity().then(|| state(model, weight, "velocity")).transpose()?);
                SgdUpdate { sgd, gradient_scale, steered }.into()
            }
            Optimiser::Adam(adam) => {
                let moments = [state(model, weight, "first moment")?, state(model, weight, "second moment")?];
                inputs.extend(moments.into_iter().chain([self.step(model)?]));
                AdamUpdate { adam, gradient_scale, steered }.into()
            }
        };
        inputs.extend(self.steered.as_ref().map(|steered| steered.controls));
        let updated = model.apply(kind, &inputs)?;
        model.set_name(updated, &format!("new_{}", model.info(weight).name().unwrap_or_default()))
    }

    /// An update that is skipped is no step.
    fn step(&mut self, model: &mut Model) -> Result<TensorId> {
        if let Some(step) = self.step {
            return Ok(step);
        }
        let taken = model.add_state("steps taken".into(), TensorType::new(DType::U32, &[]), None)?;
        let one = match self.steered.as_ref().and_then(|steered| steered.proceeds) {
            Some(proceeds) => model.cast(proceeds, DType::U32)?,
            None => model.scalar(DType::U32, 1.0)?,
        };
        Ok(*self.step.insert(model.apply(Accumulate, &[taken, one])?))
    }
}
