//! Convolution as ONNX defines it (the kernel is not flipped), with its two gradients.
//!
//! The input is `[batch, channels, spatial...]`, the weights `[filters, channels / groups, window sizes...]`
//! and the output `[batch, filters, windows...]`. Padding is zeros, and they are multiplied like any input. A
//! bias is a [broadcast](crate::elementwise::zip) addition.
//!
//! # Panics
//! Every function panics if its shapes do not fit these.

use crate::Window;
use crate::window::{Sliding, flat_shape, flatten, unflatten};
use ndarray::{Array3, ArrayD, ArrayRef, Dimension, indices};

/// A convolution's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conv {
    /// One window per spatial axis.
    pub windows: Vec<Window>,
    /// Channels and filters are each cut into this many runs, and a filter sees only its own run's channels.
    pub groups: usize,
}

impl Conv {
    /// The output for the input `x` and the weights `w`.
    pub fn apply<D: Dimension>(&self, x: &ArrayRef<f64, D>, w: &ArrayRef<f64, D>) -> ArrayD<f64> {
        let terms = Terms::new(self, x.shape(), w.shape());
        let (x, w) = (flatten(x), flatten(w));
        let mut y = Array3::zeros(flat_shape(&terms.y_shape));
        terms.for_each(|at_y, at_w, at_x| y[at_y] += w[at_w] * at_x.map_or(0.0, |at_x| x[at_x]));
        unflatten(&y, &terms.y_shape)
    }

    /// The gradient of an input of `x_shape`.
    pub fn data_gradient(
        &self,
        x_shape: &[usize],
        w: &ArrayRef<f64, impl Dimension>,
        dy: &ArrayRef<f64, impl Dimension>,
    ) -> ArrayD<f64> {
        let terms = Terms::new(self, x_shape, w.shape());
        assert_eq!(dy.shape(), terms.y_shape, "the gradient must have the output's shape");
        let (w, dy) = (flatten(w), flatten(dy));
        let mut dx = Array3::zeros(flat_shape(x_shape));
        terms.for_each(|at_y, at_w, at_x| {
            if let Some(at_x) = at_x {
                dx[at_x] += w[at_w] * dy[at_y];
            }
        });
        unflatten(&dx, x_shape)
    }

    /// The gradient of weights of `w_shape`.
    pub fn weight_gradient(
        &self,
        x: &ArrayRef<f64, impl Dimension>,
        w_shape: &[usize],
        dy: &ArrayRef<f64, impl Dimension>,
    ) -> ArrayD<f64> {
        let terms = Terms::new(self, x.shape(), w_shape);
        assert_eq!(dy.shape(), terms.y_shape, "the gradient must have the output's shape");
        let (x, dy) = (flatten(x), flatten(dy));
        let mut dw = Array3::zeros(flat_shape(w_shape));
        terms.for_each(|at_y, at_w, at_x| dw[at_w] += dy[at_y] * at_x.map_or(0.0, |at_x| x[at_x]));
        unflatten(&dw, w_shape)
    }
}

/// Every product `y += w * x` of a convolution. The gradients sum the same products into another operand.
struct Terms {
    sliding: Sliding,
    y_shape: Vec<usize>,
    channels_per_group: usize,
    filters_per_group: usize,
}

impl Terms {
    fn new(conv: &Conv, x_shape: &[usize], w_shape: &[usize]) -> Self {
        let sliding = Sliding::new(&conv.windows, x_shape, false);
        let (filters, channels_per_group) = (w_shape[0], w_shape[1]);
        let sizes: Vec<usize> = conv.windows.iter().map(|window| window.size).collect();
        assert_eq!(w_shape[2..], sizes, "the weights must have the windows' sizes");
        assert_eq!(x_shape[1], conv.groups * channels_per_group, "the groups must cover the channels");
        assert_eq!(filters % conv.groups, 0, "the groups must share the filters equally");
        let y_shape = sliding.output_shape(x_shape[0], filters);
        Self { sliding, y_shape, channels_per_group, filters_per_group: filters / conv.groups }
    }

    /// Gives each product's index in the flattened `y`, `w` and `x`; the last is `None` in the padding.
    fn for_each(&self, mut term: impl FnMut([usize; 3], [usize; 3], Option<[usize; 3]>)) {
        for (n, filter, c) in indices((self.y_shape[0], self.y_shape[1], self.channels_per_group)) {
            let channel = filter / self.filters_per_group * self.channels_per_group + c;
            for (q, taps) in self.sliding.taps.iter().enumerate() {
                for (k, tap) in taps.iter().enumerate() {
                    term([n, filter, q], [filter, c, k], tap.position().map(|p| [n, channel, p]));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Data, assert_gradient, seeded};
    use crate::window::strategies::axes;
    use ndarray::array;
    use proptest::prelude::*;

    #[test]
    fn stride_dilation_and_uneven_padding() {
        let window = Window { size: 2, stride: 2, dilation: 3, pad_before: 1, pad_after: 2 };
        let y = Conv { windows: vec![window], groups: 1 }
            .apply(&array![[[1., 2., 3., 4., 5.]]], &array![[[10., 1.]]]);
        assert_eq!(y, array![[[3., 25., 40.]]].into_dyn());
    }

    #[test]
    fn each_axis_has_its_own_window() {
        let conv =
            Conv { windows: vec![Window { pad_after: 1, ..Window::new(2) }, Window::new(2)], groups: 1 };
        let y = conv.apply(&array![[[[1., 2., 3.], [4., 5., 6.]]]], &array![[[[1000., 100.], [10., 1.]]]]);
        assert_eq!(y, array![[[[1245., 2356.], [4500., 5600.]]]].into_dyn());
    }

    #[test]
    fn a_filter_sees_only_its_group() {
        let w = array![[[10.], [1.]], [[1.], [10.]], [[10.], [1.]], [[1.], [10.]]];
        let y =
            Conv { windows: vec![Window::new(1)], groups: 2 }.apply(&array![[[1.], [2.], [3.], [4.]]], &w);
        assert_eq!(y, array![[[12.], [21.], [34.], [43.]]].into_dyn());
    }

    proptest! {
        #![proptest_config(seeded(48))]

        #[test]
        fn gradients_match_finite_differences(
            (windows, lengths) in axes(),
            [batch, groups, channels, filters] in [1..3usize, 1..3, 1..3, 1..3],
            seed: u64,
        ) {
            let mut data = Data::new(seed);
            let x = data.array([vec![batch, groups * channels], lengths].concat());
            let sizes = windows.iter().map(|window| window.size).collect();
            let w = data.array([vec![groups * filters, channels], sizes].concat());
            let conv = Conv { windows, groups };
            let dy = data.array(conv.apply(&x, &w).shape());
            assert_gradient(|x| (conv.apply(x, &w) * &dy).sum(), &x, &conv.data_gradient(x.shape(), &w, &dy));
            assert_gradient(|w| (conv.apply(&x, w) * &dy).sum(), &w, &conv.weight_gradient(&x, w.shape(), &dy));
        }
    }
}
