//! Classification losses with their accuracy count, and the L1 loss.

use crate::OutOfRange;
use crate::elementwise::Unary;
use crate::reduce::first_maximum;
use libm::log;
use ndarray::{Array, Array1, Array2, ArrayRef, ArrayRef2, Dimension};

/// The label of a row that has no loss, has no deltas and is not counted.
pub const MASKED: u32 = u32::MAX;

/// A loss of a row of outputs `p` against its one-hot label `t`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Loss {
    /// `sum((p - t)^2) / 2`, with deltas `p - t`.
    SumSquared,
    /// `ln S - ln(p[label] + epsilon)`, with deltas `(D / S) (p - S t)`: `D` times the gradient at the
    /// logits.
    CrossEntropy {
        /// Keeps the logarithm finite. The device uses 2^-126 for f32 and 2^-24 for f16.
        epsilon: f64,
        /// `S`: the outputs are a softmax times this.
        output_scale: f64,
        /// `D`: the factor of the deltas.
        delta_scale: f64,
    },
}

/// What a [`Loss`] gives for a batch.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scores {
    /// `[batch]`
    pub losses: Array1<f64>,
    /// `[batch, classes]`
    pub deltas: Array2<f64>,
    /// The number of rows whose first maximum is at the label.
    pub correct: u32,
}

impl Loss {
    /// Scores `outputs`, which are `[batch, classes]`.
    ///
    /// # Errors
    /// If a label is neither a class nor [`MASKED`].
    ///
    /// # Panics
    /// Unless there is one label per row.
    pub fn apply(self, outputs: &ArrayRef2<f64>, labels: &[u32]) -> Result<Scores, OutOfRange> {
        let (batch, classes) = outputs.dim();
        assert_eq!(labels.len(), batch, "there must be one label per row");
        let mut scores =
            Scores { losses: Array1::zeros(batch), deltas: Array2::zeros((batch, classes)), correct: 0 };
        for (row, &label) in labels.iter().enumerate().filter(|&(_, &label)| label != MASKED) {
            let class = label as usize;
            if class >= classes {
                return Err(OutOfRange { index: label.into(), size: classes });
            }
            let p = outputs.row(row);
            let t = Array1::from_shape_fn(classes, |other| f64::from(other == class));
            let (loss, deltas) = match self {
                Self::SumSquared => ((&p - &t).pow2().sum() / 2.0, &p - &t),
                Self::CrossEntropy { epsilon, output_scale: s, delta_scale: d } => {
                    // The ratio would make -0 of minus infinity, which has no logarithm.
                    let loss =
                        if p[class] + epsilon < 0.0 { f64::NAN } else { log(s / (p[class] + epsilon)) };
                    (loss, (d / s) * (&p - s * t))
                }
            };
            scores.losses[row] = loss;
            scores.deltas.row_mut(row).assign(&deltas);
            scores.correct += u32::from(first_maximum(&p.to_vec()) == class);
        }
        Ok(scores)
    }
}

/// The terms of the L1 loss, `lambda |x|`. Its reduced forms are their [sum](crate::reduce::sum) and
/// [mean](crate::reduce::mean).
pub fn l1<D: Dimension>(x: &ArrayRef<f64, D>, lambda: f64) -> Array<f64, D> {
    x.mapv(|x| lambda * x.abs())
}

/// The gradient of the summed L1 loss, `lambda sign(x)`. For the mean, divide `lambda` by the length of `x`.
pub fn l1_gradient<D: Dimension>(x: &ArrayRef<f64, D>, lambda: f64) -> Array<f64, D> {
    x.mapv(|x| lambda * Unary::Sign.apply(x))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::softmax::softmax;
    use crate::testing::{Data, assert_gradient, seeded};
    use approx::assert_abs_diff_eq;
    use ndarray::array;
    use proptest::prelude::*;

    #[test]
    fn sum_squared_masks_and_counts() {
        let outputs = array![[0.5, 0.5], [0.5, 0.5], [f64::NAN, 1.]];
        let scores = Loss::SumSquared.apply(&outputs, &[0, 1, MASKED]).unwrap();
        assert_eq!(scores.losses, array![0.25, 0.25, 0.]);
        assert_eq!(scores.deltas, array![[-0.5, 0.5], [0.5, -0.5], [0., 0.]]);
        assert_eq!(scores.correct, 1);
        assert_eq!(Loss::SumSquared.apply(&outputs, &[0, 2, 0]), Err(OutOfRange { index: 2, size: 2 }));
    }

    #[test]
    fn cross_entropy_is_scaled_and_finite_at_zero() {
        let loss = Loss::CrossEntropy { epsilon: 0.25, output_scale: 4., delta_scale: 2. };
        let scores = loss.apply(&array![[0., 4.]], &[0]).unwrap();
        assert_abs_diff_eq!(scores.losses[0], log(16.), epsilon = 1e-15);
        assert_eq!(scores.deltas, array![[-2., 2.]]);
    }

    #[test]
    fn l1_has_no_slope_at_zero() {
        let x = array![-2., 0., 4.];
        assert_eq!((l1(&x, 0.5), l1_gradient(&x, 0.5)), (array![1., 0., 2.], array![-0.5, 0., 0.5]));
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn deltas_match_finite_differences(
            batch in 0..4usize, classes in 1..5usize, s in 0.5..4.0, d in 0.5..4.0, seed: u64,
        ) {
            let mut data = Data::new(seed);
            let x = data.array((batch, classes));
            let labels: Vec<u32> = (0..batch).map(|_| (data.below(classes + 1) as u32).wrapping_sub(1)).collect();
            let squared = |x: &Array2<f64>| Loss::SumSquared.apply(x, &labels).unwrap();
            assert_gradient(|x| squared(x).losses.sum(), &x, &squared(&x).deltas);
            let loss = Loss::CrossEntropy { epsilon: 0.0, output_scale: s, delta_scale: d };
            let entropy = |x: &Array2<f64>| loss.apply(&(s * softmax(x, 1)), &labels).unwrap();
            assert_gradient(|x| d * entropy(x).losses.sum(), &x, &entropy(&x).deltas);
            assert_gradient(|x| l1(x, s).sum(), &x, &l1_gradient(&x, s));
        }
    }
}
