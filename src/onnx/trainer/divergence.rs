//! Why an update left a weight not finite.
//!
//! The update's batch is tried again on the weights that training started from. If it does no harm there, the updates
//! before it are to blame. If it does, no learning rate would have helped.

use std::fmt;

use super::non_finite::{NonFinite, Replay, Trail};
use super::{Trainer, training_step};
use crate::error::{Error, Result};
use crate::model::{Model, Op, Origin, TensorId};
use crate::numeric::DType;

/// A weight that an update left with an infinity or a NaN. `Display` says where that starts, if it is known.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Divergence {
    /// The initializer's name.
    pub weight: String,
    /// What is to blame.
    pub cause: Cause,
    /// The primitive op at which it starts, or that first reads a tensor which is not finite as given.
    pub op: Option<String>,
    /// The name of that op's node in the file.
    pub node: Option<String>,
    #[serde(skip)]
    explanation: Option<String>,
}

/// What is to blame for a [`Divergence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The updates are too large: the batch does no harm to the initial weights, or its gradients are finite.
    LearningRate,
    /// The update is finite with a loss scale of 1.
    LossScale,
    /// An op makes an infinity or a NaN of finite inputs.
    Op,
    /// Likewise, in a type narrower than f32, whose range may be why.
    NarrowOp,
    /// An input or a constant holds an infinity or a NaN.
    Data,
}

impl fmt::Display for Divergence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}' is no longer finite", self.weight)?;
        self.explanation.as_ref().map_or(Ok(()), |explanation| write!(f, ": {explanation}"))
    }
}

impl Trainer {
    /// Whether the last [update](Self::update) left a weight with an infinity or a NaN that it did not start with, and
    /// why. Ask after every update, since the search for the cause runs the last one's batch again.
    pub fn divergence(&mut self) -> Result<Option<Divergence>> {
        let mut present = Vec::new();
        for (name, weight) in &self.weights {
            let values = self.session.weight(*weight)?;
            let found = NonFinite::of(&values);
            if found.any() && found.exceeds(initially(&self.step, *weight)?) {
                return self.diagnose(name, *weight).map(Some);
            }
            present.push((*weight, values));
        }
        self.sound_weights = present;
        Ok(None)
    }

    /// Where the infinity or the NaN starts, if the last update's batch gives such a loss on the initial weights. Its
    /// gradients may be finite all the same.
    pub fn explain_loss(&self) -> Result<Option<String>> {
        let trail = Replay::new(&self.step, &self.options, &self.last_batches, &[])
            .trace(self.loss, NonFinite::default())?;
        Ok(trail.map(|trail| self.explain(&trail)))
    }

    fn diagnose(&self, name: &str, weight: TensorId) -> Result<Divergence> {
        let expected = initially(&self.step, weight)?;
        let trace = |step, weights| {
            Replay::new(step, &self.options, &self.last_batches, weights)
                .trace(updated(step, weight)?, expected)
        };
        let diverged = Divergence {
            weight: name.into(),
            cause: Cause::LearningRate,
            op: None,
            node: None,
            explanation: None,
        };
        let (trail, weights) = match trace(&self.step, &[])? {
            Some(trail) => (Some(trail), &[][..]),
            None => (trace(&self.step, &self.sound_weights)?, &self.sound_weights[..]),
        };
        let Some(trail) = trail else { return Ok(diverged) };

        let (unscaled, _) = training_step(&self.forward, self.loss, &self.training.clone().loss_scale(1.0))?;
        let (is_made, is_narrow) =
            (matches!(trail.start.origin(), Origin::Op(_)), trail.start.dtype().size() < DType::F32.size());
        let cause = match () {
            _ if trail.start.id() == updated(&self.step, weight)? => Cause::LearningRate,
            _ if is_made && self.is_added(trail.op) && trace(&unscaled, weights)?.is_none() => {
                Cause::LossScale
            }
            _ if !weights.is_empty() => Cause::LearningRate,
            _ if !is_made => Cause::Data,
            _ if is_narrow => Cause::NarrowOp,
            _ => Cause::Op,
        };
        let (op, node) = (Some(trail.op.kind().operator().name()), self.node_of(trail.op).map(str::to_owned));
        Ok(Divergence { cause, op, node, explanation: Some(self.explain(&trail)), ..diverged })
    }

    fn explain(&self, Trail { start, found, op, first_nan }: &Trail) -> String {
        let (noun, name) = (found.noun(), start.name().unwrap_or("a constant"));
        let beginning = match start.origin() {
            Origin::Op(_) => {
                format!("{} makes {noun} in {} of finite inputs", self.describe(op), start.dtype())
            }
            Origin::Input => format!("the input '{name}' holds {noun}, which {} reads", self.describe(op)),
            _ => format!("'{name}' holds {noun}, which {} reads", self.describe(op)),
        };
        match first_nan {
            Some(later) if later.id() == op.id() => format!("{beginning} and makes a NaN of"),
            Some(later) => format!("{beginning}, and {} makes a NaN of that", self.describe(later)),
            None => beginning,
        }
    }

    /// Whether an op belongs to the backward pass or to an update.
    fn is_added(&self, op: &Op) -> bool {
        self.forward.op(op.id()).is_err()
    }

    fn node_of<'a>(&self, op: &'a Op) -> Option<&'a str> {
        let name = op.name()?;
        if self.is_added(op) { name.strip_suffix("/gradient") } else { Some(name) }
    }

    /// An op by the file's names, such as "Div in the gradient of node 'root' (Sqrt)".
    fn describe(&self, op: &Op) -> String {
        let (primitive, name) = (op.kind().operator().name(), self.node_of(op));
        let part = if self.is_added(op) { "the gradient of " } else { "" };
        match self.file.graph().node.iter().find(|node| Some(node.label()) == name) {
            Some(node) => format!("{primitive} in {part}{}", node.describe()),
            None => format!("{primitive} in '{}'", op.name().unwrap_or("the backward pass")),
        }
    }
}

fn initially(model: &Model, weight: TensorId) -> Result<NonFinite> {
    Ok(match model.tensor(weight)?.origin() {
        Origin::Weight(values) => NonFinite::of(values),
        _ => NonFinite::default(),
    })
}

/// A weight after its update, which is the last op to read it.
fn updated(model: &Model, weight: TensorId) -> Result<TensorId> {
    let update = model.ops().rev().find(|op| op.inputs().first() == Some(&weight));
    update
        .map(|op| op.outputs()[0])
        .ok_or_else(|| Error::Unknown { kind: "weight", name: format!("{weight:?}") })
}
