//! How a trainer takes its samples, and how its learning rate changes.

use std::f64::consts::PI;

use crate::numeric::Generator;
use crate::target::TileId;

/// How the learning rate falls after the warm-up. `p` is the share of the updates after it that have been made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Decay {
    /// It stays.
    #[default]
    Constant,
    /// By the factor `1 - p`.
    Linear,
    /// By the factor `(1 + cos(pi p)) / 2`.
    Cosine,
}

/// The further settings of [`Trainer::with_regimen`](super::Trainer::with_regimen). By default the samples are taken in
/// order, each replica has one batch in an update, and the rate stays as it is.
#[derive(Clone, Debug)]
#[must_use]
pub struct Regimen {
    pub(super) accumulation: usize,
    shuffle: bool,
    warmup: u64,
    decay: Decay,
    epochs: u64,
}

impl Default for Regimen {
    fn default() -> Self {
        Self { accumulation: 1, shuffle: false, warmup: 0, decay: Decay::Constant, epochs: 1 }
    }
}

impl Regimen {
    /// The batches that each replica takes for one update, which follows the mean of their gradients.
    pub fn accumulate(self, batches: usize) -> Self {
        Self { accumulation: batches, ..self }
    }

    /// Takes the samples in another order in each epoch, which follows from the engine's seed and the epoch alone.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// Update `t`, from 0, has the rate times `(t + 1) / updates` while `t` is less than `updates`.
    pub fn warmup(self, updates: u64) -> Self {
        Self { warmup: updates, ..self }
    }

    /// Lets the rate fall from the end of the warm-up to the end of so many epochs.
    pub fn decay(self, decay: Decay, epochs: u64) -> Self {
        Self { decay, epochs, ..self }
    }

    pub(super) fn changes_rate(&self) -> bool {
        self.warmup > 0 || self.decay != Decay::Constant
    }

    pub(super) fn rate_factor(&self, update: u64, per_epoch: u64) -> f64 {
        let Some(since) = update.checked_sub(self.warmup) else {
            return (update + 1) as f64 / self.warmup as f64;
        };
        let length = self.epochs.saturating_mul(per_epoch).saturating_sub(self.warmup);
        let share = if since < length { since as f64 / length as f64 } else { 1.0 };
        match self.decay {
            Decay::Constant => 1.0,
            Decay::Linear => 1.0 - share,
            Decay::Cosine => (1.0 + libm::cos(PI * share)) / 2.0,
        }
    }

    /// The order of the samples in an epoch.
    pub(super) fn order(&self, samples: usize, seed: u64, epoch: u64) -> Vec<usize> {
        let mut order = Vec::from_iter(0..samples);
        let mut generator = Generator::seeded(seed, epoch as u32, TileId::new(0), 0);
        for last in (1..samples).rev().filter(|_| self.shuffle) {
            order.swap(last, (generator.next_u64() % (last as u64 + 1)) as usize);
        }
        order
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_rises_and_then_falls() {
        let factors = |decay| {
            Vec::from_iter((0..7).map(|t| Regimen::default().warmup(2).decay(decay, 2).rate_factor(t, 3)))
        };
        assert_eq!(factors(Decay::Constant), [0.5, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]);
        assert_eq!(factors(Decay::Linear), [0.5, 1.0, 1.0, 0.75, 0.5, 0.25, 0.0]);
        let cosine = [0.5, 1.0, 1.0, 0.5 + 0.125f64.sqrt(), 0.5, 0.5 - 0.125f64.sqrt(), 0.0];
        approx::assert_abs_diff_eq!(&factors(Decay::Cosine)[..], &cosine[..], epsilon = 1e-15);
    }

    #[test]
    fn a_shuffle_reaches_every_order_about_equally_often() {
        let mut counts = std::collections::HashMap::<_, u32>::new();
        (0..6000).for_each(|epoch| {
            *counts.entry(Regimen::default().shuffle(true).order(3, 7, epoch)).or_default() += 1
        });
        assert!(counts.len() == 6 && counts.values().all(|count| (850..1150).contains(count)), "{counts:?}");
    }
}
