//! Layer and batch normalisation, `(x - mean) / sqrt(variance + epsilon) * scale + bias`, with gradients.
//!
//! They differ only in the axes that the statistics are taken over. Everything broadcasts against `x` as in
//! NumPy, so a value per channel of `[batch, channels, height, width]` is `[channels, 1, 1]`.
//!
//! # Panics
//! Every function panics if an axis is out of range, or an operand does not broadcast to the shape of `x`.

use crate::reduce;
use ndarray::{ArrayD, ArrayRefD, Axis};

/// A normalisation's settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Norm {
    axes: Vec<usize>,
    epsilon: f64,
}

/// The mean and the variance; the latter divides by the count, not by one less.
#[derive(Clone, Debug, PartialEq)]
pub struct Statistics {
    /// The mean.
    pub mean: ArrayD<f64>,
    /// The mean of the squared distances from it.
    pub variance: ArrayD<f64>,
}

/// The gradients of a normalisation's operands, each in its operand's shape.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Gradients {
    /// Of `x`.
    pub input: ArrayD<f64>,
    /// Of the scale.
    pub scale: ArrayD<f64>,
    /// Of the bias.
    pub bias: ArrayD<f64>,
}

impl Norm {
    /// Layer normalisation of an array of `rank` axes: over `first_axis` and all after it.
    pub fn layer(rank: usize, first_axis: usize, epsilon: f64) -> Self {
        assert!(first_axis <= rank, "axis {first_axis} is out of range for rank {rank}");
        Self { axes: (first_axis..rank).collect(), epsilon }
    }

    /// Batch normalisation of an array of `rank` axes: over all but axis 1, the channels.
    pub fn batch(rank: usize, epsilon: f64) -> Self {
        Self { axes: (0..rank).filter(|&axis| axis != 1).collect(), epsilon }
    }

    /// The statistics of `x`, with the normalised axes kept at size 1.
    pub fn statistics(&self, x: &ArrayRefD<f64>) -> Statistics {
        let mean = self.mean(x);
        Statistics { variance: self.mean(&(&x.view() - &mean).pow2()), mean }
    }

    /// Normalises `x` by `fixed` statistics, as in inference, or else by its own.
    pub fn apply(
        &self,
        x: &ArrayRefD<f64>,
        scale: &ArrayRefD<f64>,
        bias: &ArrayRefD<f64>,
        fixed: Option<&Statistics>,
    ) -> ArrayD<f64> {
        let (mut y, _) = self.standardise(x, fixed);
        y *= &scale.view();
        y += &bias.view();
        y
    }

    /// The gradients of [`apply`](Self::apply). With `z` the standardised input and `dz = dy * scale`:
    ///
    /// ```text
    /// dx = dz / deviation                                    with fixed statistics
    /// dx = (dz - mean(dz) - z * mean(dz * z)) / deviation    with its own
    /// ```
    pub fn gradients(
        &self,
        x: &ArrayRefD<f64>,
        scale: &ArrayRefD<f64>,
        bias_shape: &[usize],
        fixed: Option<&Statistics>,
        dy: &ArrayRefD<f64>,
    ) -> Gradients {
        assert_eq!(dy.shape(), x.shape(), "the gradient must have the output's shape");
        let (z, deviation) = self.standardise(x, fixed);
        let dz = dy * scale;
        let input = match fixed {
            Some(_) => dz / deviation,
            None => (&dz - self.mean(&dz) - &z * self.mean(&(&dz * &z))) / deviation,
        };
        Gradients {
            input,
            scale: reduce::sum_to(&(z * dy.view()), scale.shape()),
            bias: reduce::sum_to(dy, bias_shape),
        }
    }

    /// `(x - mean) / deviation`, and the deviation.
    fn standardise(&self, x: &ArrayRefD<f64>, fixed: Option<&Statistics>) -> (ArrayD<f64>, ArrayD<f64>) {
        let Statistics { mean, variance } = fixed.cloned().unwrap_or_else(|| self.statistics(x));
        let deviation = (variance + self.epsilon).sqrt();
        let mut z = x.to_owned();
        z -= &mean;
        z /= &deviation;
        (z, deviation)
    }

    fn mean(&self, x: &ArrayRefD<f64>) -> ArrayD<f64> {
        self.axes.iter().fold(reduce::mean(x, &self.axes), |mean, &axis| mean.insert_axis(Axis(axis)))
    }
}

impl Statistics {
    /// ONNX's running statistics after a training step: `momentum * self + (1 - momentum) * batch`.
    pub fn updated(&self, batch: &Self, momentum: f64) -> Self {
        let blend =
            |running: &ArrayD<f64>, batch: &ArrayD<f64>| momentum * running + (1.0 - momentum) * batch;
        Self { mean: blend(&self.mean, &batch.mean), variance: blend(&self.variance, &batch.variance) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Data, assert_gradient, seeded};
    use ndarray::array;
    use proptest::prelude::*;

    #[test]
    fn layers_normalise_rows_and_batches_columns() {
        let x = array![[0., 6.], [6., 0.], [0., 6.], [6., 0.]].into_dyn() + array![0., 10.];
        let (scale, bias) = (array![5., 10.].into_dyn(), array![0., 1.].into_dyn());
        let batch = Norm::batch(2, 16.);
        assert_eq!(
            batch.apply(&x, &scale, &bias, None),
            array![[-3., 7.], [3., -5.], [-3., 7.], [3., -5.]].into_dyn()
        );
        let layer = Norm::layer(2, 1, 0.).statistics(&x);
        assert_eq!(layer.mean, array![[8.], [8.], [8.], [8.]].into_dyn());
        assert_eq!(layer.variance, array![[64.], [4.], [64.], [4.]].into_dyn());

        let fixed = Statistics { mean: array![[1., 1.]].into_dyn(), variance: array![[9., 9.]].into_dyn() };
        assert_eq!(batch.apply(&x, &scale, &bias, Some(&fixed))[[0, 1]], 31.);
        assert_eq!(fixed.updated(&batch.statistics(&x), 0.75).mean, array![[1.5, 4.]].into_dyn());
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn gradients_match_finite_differences(
            shape in prop::collection::vec(1..4usize, 2..5), axis in 0..4usize, layer: bool, fixed: bool, seed: u64,
        ) {
            let mut data = Data::new(seed);
            let (rank, axis) = (shape.len(), axis % shape.len());
            let (norm, scale_shape) = if layer {
                (Norm::layer(rank, axis, 0.01), shape[axis..].to_vec())
            } else {
                (Norm::batch(rank, 0.01), [vec![shape[1]], vec![1; rank - 2]].concat())
            };
            let [x, dy, other, scale, bias] = [&shape, &shape, &shape, &scale_shape, &scale_shape]
                .map(|s| data.array(&s[..]));
            let fixed = fixed.then(|| norm.statistics(&other));
            let loss = |x: &ArrayD<f64>, scale: &ArrayD<f64>, bias: &ArrayD<f64>| {
                (norm.apply(x, scale, bias, fixed.as_ref()) * &dy).sum()
            };
            let gradients = norm.gradients(&x, &scale, bias.shape(), fixed.as_ref(), &dy);
            assert_gradient(|x| loss(x, &scale, &bias), &x, &gradients.input);
            assert_gradient(|scale| loss(&x, scale, &bias), &scale, &gradients.scale);
            assert_gradient(|bias| loss(&x, &scale, bias), &bias, &gradients.bias);
        }
    }
}
