//! One step of SGD and of Adam, as PyTorch defines them.
//!
//! An optimiser's state starts as zeros. In both, weight decay is added to the gradient before all else.
//!
//! # Panics
//! A step panics if its arrays differ in shape.

use libm::pow;
use ndarray::{ArrayRef, Dimension, Zip};

/// Stochastic gradient descent, without dampening or Nesterov's correction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sgd {
    /// The learning rate.
    pub rate: f64,
    /// The share of the velocity that is kept. When it is 0 the old velocity is not read.
    pub momentum: f64,
    /// The factor of the weight that is added to its gradient.
    pub weight_decay: f64,
}

impl Sgd {
    /// Updates `weights` and `velocity` in place.
    pub fn step<D: Dimension>(
        self,
        weights: &mut ArrayRef<f64, D>,
        velocity: &mut ArrayRef<f64, D>,
        gradient: &ArrayRef<f64, D>,
    ) {
        Zip::from(weights).and(velocity).and(gradient).for_each(|w, v, &g| {
            let g = decayed(g, self.weight_decay, *w);
            *v = if self.momentum == 0.0 { g } else { self.momentum * *v + g };
            *w -= self.rate * *v;
        });
    }
}

/// Adam. The default is PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adam {
    /// The learning rate.
    pub rate: f64,
    /// The share of the first moment that is kept.
    pub beta1: f64,
    /// The share of the second moment that is kept.
    pub beta2: f64,
    /// Added to the root of the corrected second moment.
    pub epsilon: f64,
    /// The factor of the weight that is added to its gradient.
    pub weight_decay: f64,
}

impl Default for Adam {
    fn default() -> Self {
        Self { rate: 1e-3, beta1: 0.9, beta2: 0.999, epsilon: 1e-8, weight_decay: 0.0 }
    }
}

impl Adam {
    /// Updates `weights` and both moments in place, in the step that follows `steps_taken` others.
    pub fn step<D: Dimension>(
        self,
        weights: &mut ArrayRef<f64, D>,
        first_moment: &mut ArrayRef<f64, D>,
        second_moment: &mut ArrayRef<f64, D>,
        gradient: &ArrayRef<f64, D>,
        steps_taken: u32,
    ) {
        let t = f64::from(steps_taken) + 1.0;
        Zip::from(weights).and(first_moment).and(second_moment).and(gradient).for_each(|w, m, v, &g| {
            let g = decayed(g, self.weight_decay, *w);
            *m = self.beta1 * *m + (1.0 - self.beta1) * g;
            *v = self.beta2 * *v + (1.0 - self.beta2) * g * g;
            let corrected_m = *m / (1.0 - pow(self.beta1, t));
            let corrected_v = *v / (1.0 - pow(self.beta2, t));
            *w -= self.rate * corrected_m / (corrected_v.sqrt() + self.epsilon);
        });
    }
}

/// What AdamW does ahead of a step of Adam without decay.
pub fn shrink<D: Dimension>(weights: &mut ArrayRef<f64, D>, rate: f64, weight_decay: f64) {
    if weight_decay != 0.0 {
        weights.mapv_inplace(|w| w - rate * weight_decay * w);
    }
}

/// The factor by which PyTorch's `clip_grad_norm_` scales gradients that have this norm together.
pub fn clip_factor(norm: f64, most: f64) -> f64 {
    let ratio = most / (norm + 1e-6);
    if ratio > 1.0 { 1.0 } else { ratio }
}

/// Without decay an infinite weight, such as a mask, must not turn its gradient into NaN.
fn decayed(gradient: f64, weight_decay: f64, weight: f64) -> f64 {
    if weight_decay == 0.0 { gradient } else { gradient + weight_decay * weight }
}

#[cfg(test)]
mod tests {
    use super::*;
    use approx::assert_abs_diff_eq;
    use ndarray::array;

    #[test]
    fn two_steps_of_sgd() {
        let sgd = Sgd { rate: 0.5, momentum: 0.5, weight_decay: 0.25 };
        let (mut w, mut v) = (array![8.], array![0.]);
        sgd.step(&mut w, &mut v, &array![2.]);
        assert_eq!([w[0], v[0]], [6., 4.]);
        sgd.step(&mut w, &mut v, &array![1.]);
        assert_eq!([w[0], v[0]], [3.75, 4.5]);
    }

    #[test]
    fn two_steps_of_adam() {
        let adam = Adam { rate: 1., beta1: 0.5, beta2: 0.75, epsilon: 1., weight_decay: 0.5 };
        let (mut w, mut m, mut v) = (array![2.], array![0.], array![0.]);
        adam.step(&mut w, &mut m, &mut v, &array![2.], 0);
        assert_eq!([w[0], m[0], v[0]], [1.25, 1.5, 2.25]);
        adam.step(&mut w, &mut m, &mut v, &array![0.375], 1);
        assert_eq!([m[0], v[0]], [1.25, 1.9375]);
        assert_abs_diff_eq!(w[0], 1.25 - (5. / 3.) / ((31f64 / 7.).sqrt() + 1.), epsilon = 1e-15);
    }
}
