//! Matrix products and convolutions: the oracles on all cores, and the bound of a sum of products.

use std::ops::Range;

use ndarray::{Array2, ArrayD, ArrayRefD, Axis, Slice, Zip, s};
use rayon::prelude::*;
use tilewright::model::ops;
use tilewright_oracles::conv::Conv;
use tilewright_oracles::gemm;

use super::value::reshaped;
use crate::bound::{Accumulator, Bounded};

/// Products enough to be worth a task of their own.
const TERMS_PER_TASK: usize = 1 << 24;

/// Cuts `count` rows of `terms` products each into tasks. No sum is cut, so the threads change no bit.
fn in_tasks<T: Send>(count: usize, terms: usize, task: impl Fn(Range<usize>) -> T + Sync) -> Vec<T> {
    let rows = TERMS_PER_TASK.div_ceil(terms.max(1));
    if count <= rows {
        return vec![task(0..count)];
    }
    (0..count).into_par_iter().step_by(rows).map(|start| task(start..count.min(start + rows))).collect()
}

/// `[..., m, k]` times `[..., k, n]`, which gives `shape`.
pub(super) fn matmul(a: &ArrayRefD<f64>, b: &ArrayRefD<f64>, shape: &[usize]) -> ArrayD<f64> {
    let (leading, k) = (&shape[..shape.len() - 2], a.shape()[a.ndim() - 1]);
    let (groups, m, n) = (leading.iter().product(), shape[leading.len()], shape[leading.len() + 1]);
    let [a, b] = [(a, (groups, m, k)), (b, (groups, k, n))]
        .map(|(operand, shape)| operand.to_shape(shape).expect("merging axes keeps the size"));
    let blocks = (0..groups).flat_map(|group| -> Vec<Array2<f64>> {
        in_tasks(m, k * n, |rows| gemm::matmul(&a.slice(s![group, rows, ..]), &b.slice(s![group, .., ..])))
    });
    ArrayD::from_shape_vec(shape, blocks.flatten().collect()).expect("the blocks fill the product")
}

/// The convolution, which gives `shape`.
pub(super) fn conv(op: &ops::Conv, x: &ArrayRefD<f64>, w: &ArrayRefD<f64>, shape: &[usize]) -> ArrayD<f64> {
    let oracle = super::layers::conv(op);
    let terms = shape[0] * shape[2..].iter().chain(&w.shape()[1..]).product::<usize>();
    // A task takes whole groups, or some filters of the only group.
    let count = if op.groups == 1 { shape[1] } else { op.groups };
    let filters = shape[1] / count.max(1);
    let blocks = in_tasks(count, filters * terms, |range| {
        let scaled = |each: usize| Slice::from(range.start * each..range.end * each);
        let w = w.slice_axis(Axis(0), scaled(filters));
        if op.groups == 1 {
            return oracle.apply(x, &w);
        }
        Conv { groups: range.len(), ..oracle.clone() }.apply(&x.slice_axis(Axis(1), scaled(w.shape()[1])), &w)
    });
    let blocks: Vec<_> = blocks.iter().map(|block| block.view()).collect();
    reshaped(
        &ndarray::concatenate(Axis(1), &blocks).expect("the blocks differ in their filters alone"),
        shape,
    )
}

/// A result in which each element sums at most so many `terms`: products of one element of each operand.
pub(super) struct Sums<'a> {
    pub(super) value: &'a ArrayRefD<f64>,
    pub(super) terms: usize,
    pub(super) accumulator: Accumulator,
    /// Whether each sum, or each term, is also divided by a count of at most `terms`.
    pub(super) divided: bool,
}

impl Sums<'_> {
    /// The `oracle` that gave the value, given the operands' magnitudes, sums the magnitudes of the terms.
    pub(super) fn bounds<const N: usize>(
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
        let is_whole =
            |operand: &&ArrayRefD<f64>| operand.iter().all(|&x| !x.is_finite() || x.fract() == 0.0);
        let whole = !self.divided && operands.iter().all(is_whole);
        // A sum that is still to be divided is at most this many times the result, which bears on overflow.
        let count = if self.divided { self.terms as f64 } else { 1.0 };
        Zip::from(self.value).and(&finite).and(&magnitudes).map_collect(|&sum, &finite, &magnitude| {
            let bound =
                self.accumulator.dot_of_totals(self.terms, sum, count * finite, count * magnitude, whole);
            if self.divided { bound / count } else { bound }
        })
    }
}
