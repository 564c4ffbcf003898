//! Softmax and log-softmax along one axis, with gradients from their saved outputs.
//!
//! # Panics
//! Every function panics if the axis is out of range or its arrays differ in shape.

use libm::{exp, log1p};
use ndarray::{Array, ArrayRef, Axis, Dimension, Zip};

/// `e^x / sum(e^x)`
pub fn softmax<D: Dimension>(x: &ArrayRef<f64, D>, axis: usize) -> Array<f64, D> {
    let mut y = below_maximum(x, axis).mapv(exp);
    for mut lane in y.lanes_mut(Axis(axis)) {
        let total = lane.sum();
        lane /= total;
    }
    y
}

/// `x - ln(sum(e^x))`
pub fn log_softmax<D: Dimension>(x: &ArrayRef<f64, D>, axis: usize) -> Array<f64, D> {
    let mut y = below_maximum(x, axis);
    for mut lane in y.lanes_mut(Axis(axis)) {
        // The maximum's own term, which is 1, stays out of the sum, where it would swallow the small ones.
        let top = lane.iter().position(|&d| d == 0.0);
        let rest: f64 =
            lane.iter().enumerate().filter(|&(at, _)| Some(at) != top).map(|(_, &d)| exp(d)).sum();
        lane -= log1p(rest);
    }
    y
}

/// `y (dy - sum(y dy))`, for `y` the softmax.
pub fn softmax_gradient<D: Dimension>(
    y: &ArrayRef<f64, D>,
    dy: &ArrayRef<f64, D>,
    axis: usize,
) -> Array<f64, D> {
    let weighted = Zip::from(y).and(dy).map_collect(|y, dy| y * dy);
    Zip::from(y).and(dy).and(&lane_sums(&weighted, axis)).map_collect(|y, dy, sum| y * (dy - sum))
}

/// `dy - e^y sum(dy)`, for `y` the log-softmax.
pub fn log_softmax_gradient<D: Dimension>(
    y: &ArrayRef<f64, D>,
    dy: &ArrayRef<f64, D>,
    axis: usize,
) -> Array<f64, D> {
    Zip::from(y).and(dy).and(&lane_sums(dy, axis)).map_collect(|&y, dy, sum| dy - exp(y) * sum)
}

/// Shifting a lane changes neither function, and this shift keeps `e^x` from overflowing.
fn below_maximum<D: Dimension>(x: &ArrayRef<f64, D>, axis: usize) -> Array<f64, D> {
    let mut shifted = x.to_owned();
    for mut lane in shifted.lanes_mut(Axis(axis)) {
        let maximum = lane.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        lane -= maximum;
    }
    shifted
}

/// Replaces each element by the sum of its lane.
fn lane_sums<D: Dimension>(x: &ArrayRef<f64, D>, axis: usize) -> Array<f64, D> {
    let mut sums = x.to_owned();
    for mut lane in sums.lanes_mut(Axis(axis)) {
        let sum = lane.sum();
        lane.fill(sum);
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Data, assert_gradient, seeded};
    use approx::assert_abs_diff_eq;
    use libm::log;
    use ndarray::array;
    use proptest::prelude::*;

    #[test]
    fn known_values_and_huge_logits() {
        let x = array![[0., 1e4], [log(3.), -1e4]];
        assert_abs_diff_eq!(softmax(&x, 0), array![[0.25, 1.], [0.75, 0.]], epsilon = 1e-15);
        assert_abs_diff_eq!(log_softmax(&x, 0), array![[log(0.25), 0.], [log(0.75), -2e4]], epsilon = 1e-15);
    }

    #[test]
    fn a_result_near_zero_keeps_its_digits() {
        assert_eq!(log_softmax(&array![-50., 0.], 0), array![-50., -exp(-50.)]);
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn gradients_match_finite_differences(shape in [0..4usize, 1..4, 1..4], axis in 0..3usize, seed: u64) {
            let mut data = Data::new(seed);
            let (x, dy) = (3.0 * data.array(shape), data.array(shape));
            let dx = softmax_gradient(&softmax(&x, axis), &dy, axis);
            assert_gradient(|x| (softmax(x, axis) * &dy).sum(), &x, &dx);
            let dx = log_softmax_gradient(&log_softmax(&x, axis), &dy, axis);
            assert_gradient(|x| (log_softmax(x, axis) * &dy).sum(), &x, &dx);
        }
    }
}
