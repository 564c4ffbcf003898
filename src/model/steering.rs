//! What an update decides at run time: its rate, how far its gradients are clipped, and whether it happens at all.
//!
//! All of it is worked out on the device by ordinary ops, and reaches the update ops as one small tensor.

use super::ops::Accumulate;
use super::{Model, TensorId, TensorType};
use crate::error::Result;
use crate::kernels::{Binary, Reduction, Unary};
use crate::numeric::DType;

/// What PyTorch adds to the norm that it divides by.
const NORM_GUARD: f64 = 1e-6;
/// The limits of an adaptive loss scale. At the lower one no update is skipped, so that a fault comes to light.
const SCALES: [f64; 2] = [1.0 / 65536.0, 16_777_216.0];

/// A loss scale that adjusts itself.
pub(super) struct AdaptiveScale {
    /// State: how often it has been doubled, less how often it has been halved.
    doublings: TensorId,
    pub scale: TensorId,
    patience: u32,
}

impl AdaptiveScale {
    pub fn new(model: &mut Model, first: f64, patience: u32) -> Result<Self> {
        let doublings = counter(model, "doublings of the loss scale")?;
        let two = model.scalar(DType::F32, 2.0)?;
        let growth = model.binary(Binary::Pow, two, doublings)?;
        Ok(Self { doublings, scale: model.scale(growth, first)?, patience })
    }

    /// Halves the scale unless the gradients' `norm` is finite, and doubles it after a run of updates that were. Gives
    /// whether the update is to happen.
    fn adjust(&self, model: &mut Model, norm: TensorId) -> Result<TensorId> {
        let run = counter(model, "updates since the loss scale changed")?;
        let is_finite = with(model, Binary::Less, norm, f64::INFINITY)?;
        let is_least = with(model, Binary::LessOrEqual, self.scale, SCALES[0])?;
        let proceeds = model.binary(Binary::Or, is_finite, is_least)?;
        let is_due = with(model, Binary::GreaterOrEqual, run, f64::from(self.patience) - 1.0)?;
        let has_room = with(model, Binary::Less, self.scale, SCALES[1])?;
        let grows = model.binary(Binary::And, is_due, has_room)?;

        let (rise, fall) = (model.cast(grows, DType::F32)?, model.scalar(DType::F32, -1.0)?);
        let change = model.select(proceeds, rise, fall)?;
        let is_unchanged = with(model, Binary::Equal, change, 0.0)?;
        let (one, restart) = (model.scalar(DType::F32, 1.0)?, model.unary(Unary::Neg, run)?);
        let lengthening = model.select(is_unchanged, one, restart)?;
        model.apply(Accumulate, &[run, lengthening])?;
        model.apply(Accumulate, &[self.doublings, change])?;
        Ok(proceeds)
    }
}

/// The settings that make an update depend on run-time values.
pub(super) struct Steering<'a> {
    pub rate_factor: Option<TensorId>,
    pub clip_norm: Option<f64>,
    pub adaptive: Option<&'a AdaptiveScale>,
    /// The factor that the update ops give every gradient in any case.
    pub gradient_scale: f32,
}

/// What steering has added to a model.
pub(super) struct Steered {
    /// The last input of the update ops.
    pub controls: TensorId,
    pub norm: Option<TensorId>,
    pub proceeds: Option<TensorId>,
}

impl Steering<'_> {
    /// Whether no update can start until all gradients are known.
    pub fn needs_norm(&self) -> bool {
        self.clip_norm.is_some() || self.adaptive.is_some()
    }

    /// `gradients` are all those of an update, and may be left out unless it [needs their norm](Self::needs_norm).
    pub fn add(&self, model: &mut Model, gradients: &[TensorId]) -> Result<Option<Steered>> {
        if !self.needs_norm() && self.rate_factor.is_none() {
            return Ok(None);
        }
        let one = model.scalar(DType::F32, 1.0)?;
        let mut factor = self.adaptive.map_or(Ok(one), |adaptive| model.div(one, adaptive.scale))?;
        let (mut norm, mut proceeds) = (None, None);
        if self.needs_norm() {
            let scaled = joint_norm(model, gradients)?;
            let scaled = model.scale(scaled, self.gradient_scale.into())?;
            let unscaled = *norm.insert(model.mul(scaled, factor)?);
            proceeds = self.adaptive.map(|adaptive| adaptive.adjust(model, scaled)).transpose()?;
            if let Some(most) = self.clip_norm {
                let (guarded, most) =
                    (with(model, Binary::Add, unscaled, NORM_GUARD)?, model.scalar(DType::F32, most)?);
                let ratio = model.div(most, guarded)?;
                let clip = model.binary(Binary::Min, ratio, one)?;
                factor = model.mul(factor, clip)?;
            }
        }
        let happens = proceeds.map_or(Ok(one), |proceeds| model.cast(proceeds, DType::F32))?;
        let parts = [self.rate_factor.unwrap_or(one), factor, happens].map(|part| model.reshape(part, &[1]));
        let controls = model.concat(&parts.into_iter().collect::<Result<Vec<_>>>()?, 0)?;
        Ok(Some(Steered { controls, norm, proceeds }))
    }
}

/// The Euclidean norm of all these tensors together, in f32.
fn joint_norm(model: &mut Model, tensors: &[TensorId]) -> Result<TensorId> {
    let mut sums = vec![model.full(DType::F32, &[1], 0.0)?];
    for &tensor in tensors {
        let wide =
            if model.dtype(tensor)? == DType::F32 { tensor } else { model.cast(tensor, DType::F32)? };
        let squares = model.unary(Unary::Square, wide)?;
        let sum = model.reduce(Reduction::Sum, squares, None, false)?;
        sums.push(model.reshape(sum, &[1])?);
    }
    let sums = model.concat(&sums, 0)?;
    let total = model.reduce(Reduction::Sum, sums, None, false)?;
    model.unary(Unary::Sqrt, total)
}

fn counter(model: &mut Model, name: &str) -> Result<TensorId> {
    model.add_state(name.into(), TensorType::new(DType::F32, &[]), None)
}

fn with(model: &mut Model, function: Binary, x: TensorId, value: f64) -> Result<TensorId> {
    let value = model.scalar(DType::F32, value)?;
    model.binary(function, x, value)
}
