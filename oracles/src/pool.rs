//! Max and average pooling of `[batch, channels, spatial...]` as ONNX defines them, with gradients.
//!
//! # Panics
//! Every function panics unless there is one window per spatial axis, and `dy` has the output's shape.

use crate::Window;
use crate::reduce::first_maximum;
use crate::window::{Sliding, Tap, flat_shape, flatten, unflatten};
use ndarray::{Array3, ArrayD, ArrayRef, Dimension, Zip};

/// Where a pooling's windows lie.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    /// One window per spatial axis.
    pub windows: Vec<Window>,
    /// Rounds the number of windows up, unless the last would then start behind the input.
    pub ceil_mode: bool,
}

impl Pool {
    /// The maximum of each window, in which padding takes no part: minus infinity if there is nothing else.
    pub fn max(&self, x: &ArrayRef<f64, impl Dimension>) -> ArrayD<f64> {
        let elements: Vec<f64> = x.iter().copied().collect();
        self.max_indices(x).mapv(|index| index.map_or(f64::NEG_INFINITY, |index| elements[index]))
    }

    /// The row-major index, in all of `x`, of each window's first maximum; NaN is the largest value. A window
    /// of padding alone has none.
    pub fn max_indices(&self, x: &ArrayRef<f64, impl Dimension>) -> ArrayD<Option<usize>> {
        let (sliding, y_shape) = self.slide(x.shape());
        let x = flatten(x);
        let (_, channels, area) = x.dim();
        let indices = Array3::from_shape_fn(flat_shape(&y_shape), |(n, c, q)| {
            let positions: Vec<usize> = positions(&sliding.taps[q]).collect();
            let values: Vec<f64> = positions.iter().map(|&p| x[[n, c, p]]).collect();
            positions.get(first_maximum(&values)).map(|p| (n * channels + c) * area + p)
        });
        unflatten(&indices, &y_shape)
    }

    /// The gradient of [`max`](Self::max): each window's goes to its first maximum.
    pub fn max_gradient(
        &self,
        x: &ArrayRef<f64, impl Dimension>,
        dy: &ArrayRef<f64, impl Dimension>,
    ) -> ArrayD<f64> {
        let mut dx = vec![0.0; x.len()];
        Zip::from(&self.max_indices(x)).and(dy.view().into_dyn()).for_each(|&index, dy| {
            if let Some(index) = index {
                dx[index] += dy;
            }
        });
        ArrayD::from_shape_vec(x.shape(), dx).expect("one gradient per element")
    }

    /// The mean of each window. With `count_include_pad` padding counts as zeros, but what `ceil_mode` adds
    /// behind the padding never counts. The mean of nothing is NaN.
    pub fn average(&self, x: &ArrayRef<f64, impl Dimension>, count_include_pad: bool) -> ArrayD<f64> {
        let (sliding, y_shape) = self.slide(x.shape());
        let x = flatten(x);
        let y = Array3::from_shape_fn(flat_shape(&y_shape), |(n, c, q)| {
            let taps = &sliding.taps[q];
            positions(taps).map(|p| x[[n, c, p]]).sum::<f64>() / divisor(taps, count_include_pad)
        });
        unflatten(&y, &y_shape)
    }

    /// The gradient of [`average`](Self::average), for an input of `x_shape`.
    pub fn average_gradient(
        &self,
        x_shape: &[usize],
        dy: &ArrayRef<f64, impl Dimension>,
        count_include_pad: bool,
    ) -> ArrayD<f64> {
        let (sliding, y_shape) = self.slide(x_shape);
        assert_eq!(dy.shape(), y_shape, "the gradient must have the output's shape");
        let mut dx = Array3::zeros(flat_shape(x_shape));
        for ((n, c, q), dy) in flatten(dy).indexed_iter() {
            let taps = &sliding.taps[q];
            let share = dy / divisor(taps, count_include_pad);
            for p in positions(taps) {
                dx[[n, c, p]] += share;
            }
        }
        unflatten(&dx, x_shape)
    }

    fn slide(&self, x_shape: &[usize]) -> (Sliding, Vec<usize>) {
        let sliding = Sliding::new(&self.windows, x_shape, self.ceil_mode);
        let y_shape = sliding.output_shape(x_shape[0], x_shape[1]);
        (sliding, y_shape)
    }
}

fn positions(taps: &[Tap]) -> impl Iterator<Item = usize> {
    taps.iter().filter_map(|tap| tap.position())
}

fn divisor(taps: &[Tap], count_include_pad: bool) -> f64 {
    let padding = taps.iter().filter(|&&tap| count_include_pad && tap == Tap::Padding).count();
    (positions(taps).count() + padding) as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Data, assert_gradient, seeded};
    use crate::window::strategies::axes;
    use ndarray::array;
    use proptest::prelude::*;

    #[test]
    fn padding_never_wins_and_indices_span_the_channels() {
        let pool = Pool { windows: vec![Window { pad_before: 1, ..Window::new(2) }], ceil_mode: false };
        let x = array![[[-3., -1., -1.], [-4., -5., -2.]]];
        assert_eq!(pool.max(&x), array![[[-3., -1., -1.], [-4., -4., -2.]]].into_dyn());
        assert_eq!(pool.max_indices(&x), array![[[0, 1, 1], [3, 3, 5]]].mapv(Some).into_dyn());
    }

    #[test]
    fn padding_may_count_but_the_overhang_does_not() {
        let window = Window { stride: 2, pad_before: 1, pad_after: 1, ..Window::new(3) };
        let pool = Pool { windows: vec![window], ceil_mode: true };
        let x = array![[[3., 6., 9., 12.]]];
        assert_eq!(pool.average(&x, false), array![[[4.5, 9., 12.]]].into_dyn());
        assert_eq!(pool.average(&x, true), array![[[3., 9., 6.]]].into_dyn());
    }

    #[test]
    fn ceil_mode_drops_a_window_that_starts_in_the_padding() {
        let window = Window { stride: 2, pad_before: 1, pad_after: 1, ..Window::new(2) };
        let pool = Pool { windows: vec![window], ceil_mode: true };
        assert_eq!(pool.max(&array![[[1., 2., 3.]]]), array![[[1., 3.]]].into_dyn());
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn gradients_match_finite_differences(
            (windows, lengths) in axes(),
            [batch, channels] in [1..3usize, 1..3],
            ceil_mode: bool,
            include_pad: bool,
            seed: u64,
        ) {
            let mut data = Data::new(seed);
            let x = data.array([vec![batch, channels], lengths].concat());
            let pool = Pool { windows, ceil_mode };
            let dy = data.array(pool.max(&x).shape());
            // A window of padding alone is not finite, and depends on no input.
            let loss = |y: ArrayD<f64>| (y * &dy).iter().filter(|term| term.is_finite()).sum();
            assert_gradient(|x| loss(pool.max(x)), &x, &pool.max_gradient(&x, &dy));
            let dx = pool.average_gradient(x.shape(), &dy, include_pad);
            assert_gradient(|x| loss(pool.average(x, include_pad)), &x, &dx);
        }
    }
}
