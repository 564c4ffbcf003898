//! What the oracles' own tests share: seeded data and the gradient check.

use crate::finite_difference;
use approx::assert_abs_diff_eq;
use ndarray::{Array, ArrayRef, Dimension, ShapeBuilder};
use proptest::test_runner::{Config, RngSeed};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub(crate) struct Data(ChaCha8Rng);

impl Data {
    pub(crate) fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    /// Uniform in [-1, 1).
    pub(crate) fn array<S: ShapeBuilder>(&mut self, shape: S) -> Array<f64, S::Dim> {
        Array::from_shape_simple_fn(shape, || f64::from(self.0.next_u32() as i32) / 2f64.powi(31))
    }

    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.0.next_u32() as usize % limit
    }
}

/// Asserts that `claimed` is the gradient of `f` at `at`. Random data is seldom near a kink, so few may be
/// skipped.
#[track_caller]
pub(crate) fn assert_gradient<D: Dimension>(
    f: impl FnMut(&Array<f64, D>) -> f64,
    at: &ArrayRef<f64, D>,
    claimed: &ArrayRef<f64, D>,
) {
    assert_eq!(claimed.shape(), at.shape());
    let resolution = 1e-6;
    let estimate = finite_difference::gradient(f, at, 1e-6, resolution);
    assert!(estimate.skipped <= at.len() / 4, "skipped {} of {}", estimate.skipped, at.len());
    for (slope, claimed) in estimate.slopes.iter().zip(claimed) {
        if let Some(slope) = slope {
            assert_abs_diff_eq!(slope, claimed, epsilon = resolution);
        }
    }
}
