//! Matrix products and convolutions, and the bound of a sum of products.
//!
//! A real model has billions of products, which the oracles' plain loops take minutes over. So these two go through
//! ndarray's f64 product, and a test holds them to the oracles.

use ndarray::linalg::general_mat_mul;
use ndarray::{
    Array2, Array3, ArrayD, ArrayRefD, ArrayViewD, ArrayViewMutD, Dimension, Ix2, Zip, indices, s,
};
use tilewright::model::Window;

use super::{Step, reshaped};
use crate::bound::{Accumulator, Bounded, grain};
use crate::kernels::gemm::TERMS_PER_ROUNDING;
use crate::ops::Ideal;

/// A convolution lays out the inputs of this many windows at a time.
const WINDOWS_AT_ONCE: usize = 256;

/// `[..., m, k]` times `[..., k, n]`.
pub(crate) fn matmul(a: &ArrayRefD<f64>, b: &ArrayRefD<f64>) -> ArrayD<f64> {
    let rows = a.ndim() - 2;
    let mut product = ArrayD::zeros([&a.shape()[..=rows], &b.shape()[rows + 1..]].concat());
    multiply(a.view(), b.view(), product.view_mut());
    product
}

fn multiply(a: ArrayViewD<f64>, b: ArrayViewD<f64>, mut product: ArrayViewMutD<f64>) {
    if a.ndim() > 2 {
        let groups = a.outer_iter().zip(b.outer_iter()).zip(product.outer_iter_mut());
        return groups.for_each(|((a, b), product)| multiply(a, b, product));
    }
    let [a, b] = [a, b].map(|operand| operand.into_dimensionality::<Ix2>().expect("it is a matrix"));
    general_mat_mul(1.0, &a, &b, 0.0, &mut product.into_dimensionality::<Ix2>().expect("it is a matrix"));
}

/// The convolution, which gives `shape`: each group's filters times a column of inputs for each window.
pub(crate) fn conv(
    windows: &[Window],
    groups: usize,
    [x, w]: [&ArrayRefD<f64>; 2],
    shape: &[usize],
) -> ArrayD<f64> {
    let area = |shape: &[usize]| shape[2..].iter().product::<usize>();
    let (filters, channels, taps) = (shape[1] / groups, w.shape()[1], area(w.shape()));
    let planes = x.to_shape((shape[0], x.shape()[1], area(x.shape()))).expect("merging axes keeps the size");
    let rows = w.to_shape((groups, filters, channels * taps)).expect("the groups share the filters equally");
    let position = |window: &[usize], tap: &[usize]| {
        windows.iter().enumerate().try_fold(0, |outer, (axis, of)| {
            let at = (window[axis] * of.stride + tap[axis] * of.dilation).checked_sub(of.pad_before)?;
            let len = x.shape()[2 + axis];
            (at < len).then_some(outer * len + at)
        })
    };

    let (mut y, mut all) =
        (Array3::zeros((shape[0], shape[1], area(shape))), indices(&shape[2..]).into_iter());
    for start in (0..area(shape)).step_by(WINDOWS_AT_ONCE) {
        let block: Vec<_> = all.by_ref().take(WINDOWS_AT_ONCE).collect();
        let of_tap = |tap: &[usize]| block.iter().map(|window| position(window.slice(), tap)).collect();
        let positions: Vec<Vec<_>> =
            indices(&w.shape()[2..]).into_iter().map(|tap| of_tap(tap.slice())).collect();
        for (n, group) in indices((shape[0], groups)) {
            let mut columns = Array2::zeros((channels * taps, block.len()));
            for (row, mut inputs) in columns.outer_iter_mut().enumerate() {
                let plane = planes.slice(s![n, group * channels + row / taps, ..]);
                for (input, at) in inputs.iter_mut().zip(&positions[row % taps]) {
                    *input = at.map_or(0.0, |at| plane[at]);
                }
            }
            let mut part =
                y.slice_mut(s![n, group * filters..(group + 1) * filters, start..start + block.len()]);
            general_mat_mul(1.0, &rows.slice(s![group, .., ..]), &columns, 0.0, &mut part);
        }
    }
    reshaped(&y.into_dyn(), shape)
}

pub(crate) fn oracle_windows(windows: &[Window]) -> Vec<tilewright_oracles::Window> {
    let namesake = |&Window { size, stride, dilation, pad_before, pad_after, .. }: &Window| {
        tilewright_oracles::Window { size, stride, dilation, pad_before, pad_after }
    };
    windows.iter().map(namesake).collect()
}

pub(crate) fn taps(windows: &[Window]) -> usize {
    windows.iter().map(|window| window.size).product()
}

/// A result in which each element sums at most so many `terms`: products of one element of each operand. Its bound is
/// [`Accumulator::dot`]'s, from totals, since a real model has too many terms to take one by one.
pub(crate) struct Sums<'a> {
    value: &'a ArrayRefD<f64>,
    terms: usize,
    accumulator: Accumulator,
}

impl<'a> Sums<'a> {
    /// In the partial sums that the session gives products of the step's first input.
    pub(crate) fn of_products(y: &Ideal<'a>, step: &Step, terms: usize) -> Self {
        let partials = y.arithmetic.rounding(y.arithmetic.partials(step.input(0).dtype()));
        Self {
            value: y.values,
            terms,
            accumulator: Accumulator::rounding_every(TERMS_PER_ROUNDING, partials),
        }
    }

    /// The `oracle` that gave the value, given the operands' magnitudes, sums the magnitudes of the terms.
    pub(crate) fn bounds<const N: usize>(
        &self,
        operands: [&ArrayRefD<f64>; N],
        oracle: impl Fn([&ArrayD<f64>; N]) -> ArrayD<f64>,
    ) -> ArrayD<Bounded> {
        let finite_part = |of: fn(f64) -> f64| {
            oracle(
                operands.map(|operand| operand.mapv(|x| if x.is_finite() { of(x) } else { 0.0 })).each_ref(),
            )
        };
        let magnitudes = finite_part(f64::abs);
        let finite =
            if self.value.iter().all(|x| x.is_finite()) { self.value.to_owned() } else { finite_part(|x| x) };
        let grain_of = |operand: &&ArrayRefD<f64>| {
            operand.fold(grain(0.0), |finest, &x| if x.is_finite() { finest.min(grain(x)) } else { finest })
        };
        let grain = operands.iter().map(grain_of).sum();
        Zip::from(self.value).and(&finite).and(&magnitudes).map_collect(|&sum, &finite, &magnitude| {
            self.accumulator.dot_of_totals(self.terms, sum, finite, magnitude, grain)
        })
    }
}

#[cfg(test)]
mod tests {
    use tilewright_oracles::conv::Conv;
    use tilewright_oracles::gemm::Gemm;

    use super::*;
    use crate::Float;
    use crate::data::{Data, Kind};

    #[test]
    fn products_and_convolutions_of_whole_numbers_equal_the_oracles() {
        let data = Data::new(Kind::Exact, 1);
        for k in [0, 1, 300] {
            let [a, b] = [("a", (3, 5, k)), ("b", (3, k, 7))]
                .map(|(name, shape)| data.floats(name, shape, Float::F32));
            let expected = Gemm::default().grouped(&a, &b, &Array3::zeros((3, 5, 7))).into_dyn();
            assert_eq!(matmul(&a.into_dyn(), &b.into_dyn()), expected);
        }
        let windows = [Window::new(3).with_stride(2).with_padding(1, 2), Window::new(2).with_dilation(3)];
        for (groups, channels) in [(1, 4), (3, 2), (2, 0)] {
            let x = data.floats("x", vec![2, groups * channels, 41, 30], Float::F32);
            let w = data.floats("w", vec![6, channels, 3, 2], Float::F32);
            let expected = Conv { windows: oracle_windows(&windows), groups }.apply(&x, &w);
            assert!(expected.len() > 2 * 6 * 2 * WINDOWS_AT_ONCE);
            assert_eq!(conv(&windows, groups, [&x, &w], expected.shape()), expected);
        }
    }
}
