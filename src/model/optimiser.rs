//! The optimisers' settings.

use crate::error::{Error, Result};

/// Stochastic gradient descent as PyTorch defines it: `v = momentum v + g + weight_decay w`, then `w -= rate v`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Sgd {
    /// The learning rate.
    pub rate: f64,
    /// The share of the velocity that is kept. At 0 none is stored.
    pub momentum: f64,
    /// The factor of the weight that is added to its gradient.
    pub weight_decay: f64,
}

impl Sgd {
    /// Plain SGD, without momentum or decay.
    pub fn new(rate: f64) -> Self {
        Self { rate, momentum: 0.0, weight_decay: 0.0 }
    }

    /// Sets the momentum.
    pub fn momentum(self, momentum: f64) -> Self {
        Self { momentum, ..self }
    }

    /// Sets the weight decay.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    pub(super) fn has_velocity(self) -> bool {
        self.momentum != 0.0
    }
}

/// Adam as PyTorch defines it. The weight decay is added to the gradient, unless it is [decoupled](Adam::decoupled).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Adam {
    /// The learning rate.
    pub rate: f64,
    /// The share of the first moment that is kept.
    pub beta1: f64,
    /// The share of the second moment that is kept.
    pub beta2: f64,
    /// What is added to the root of the corrected second moment.
    pub epsilon: f64,
    /// The factor of the weight that is added to its gradient.
    pub weight_decay: f64,
    /// Whether the decay shrinks the weight itself instead, as in AdamW.
    pub decoupled: bool,
}

impl Adam {
    /// Adam with betas of 0.9 and 0.999, an epsilon of 1e-8 and no decay.
    pub fn new(rate: f64) -> Self {
        Self { rate, beta1: 0.9, beta2: 0.999, epsilon: 1e-8, weight_decay: 0.0, decoupled: false }
    }

    /// Makes it AdamW: each step takes `rate * weight_decay` of the weight away, and the moments never see the decay.
    pub fn decoupled(self) -> Self {
        Self { decoupled: true, ..self }
    }

    /// Sets the betas.
    pub fn betas(self, beta1: f64, beta2: f64) -> Self {
        Self { beta1, beta2, ..self }
    }

    /// Sets the epsilon.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// Sets the weight decay.
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }
}

/// A rule for updating a weight. Its state is f32, whatever the weight's type.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Optimiser {
    /// See [`Sgd`].
    Sgd(Sgd),
    /// See [`Adam`].
    Adam(Adam),
}

impl From<Sgd> for Optimiser {
    fn from(sgd: Sgd) -> Self {
        Self::Sgd(sgd)
    }
}

impl From<Adam> for Optimiser {
    fn from(adam: Adam) -> Self {
        Self::Adam(adam)
    }
}

impl Optimiser {
    pub(super) fn validate(self) -> Result<()> {
        let any = f64::from(f32::MAX);
        let settings = match self {
            Self::Sgd(Sgd { rate, momentum, weight_decay }) => {
                vec![
                    ("learning rate", rate, any),
                    ("momentum", momentum, any),
                    ("weight decay", weight_decay, any),
                ]
            }
            Self::Adam(Adam { rate, beta1, beta2, epsilon, weight_decay, .. }) => vec![
                ("learning rate", rate, any),
                ("beta1", beta1, 1.0),
                ("beta2", beta2, 1.0),
                ("epsilon", epsilon, any),
                ("weight decay", weight_decay, any),
            ],
        };
        match settings.into_iter().find(|&(_, value, limit)| !(0.0..limit).contains(&value)) {
            Some((name, value, limit)) => {
                let upper = if limit == any { "finite" } else { "below 1" };
                Err(Error::invalid(
                    "optimiser",
                    format!("the {name} must be {upper} and not negative, but is {value}"),
                ))
            }
            None => Ok(()),
        }
    }
}
