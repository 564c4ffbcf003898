//! Reductions over any set of axes. The reduced axes are dropped, and an empty set reduces nothing.
//!
//! # Panics
//! Every function panics if an axis is out of range.

use crate::elementwise::{Binary, broadcast_shape};
use ndarray::{ArrayD, ArrayRef, Dimension};

/// Calls `f` on the elements behind each result. They come in row-major order, whatever the order of `axes`.
pub fn with<A: Copy, T>(x: &ArrayRef<A, impl Dimension>, axes: &[usize], f: impl Fn(&[A]) -> T) -> ArrayD<T> {
    assert!(axes.iter().all(|&axis| axis < x.ndim()), "axes {axes:?} must be below the rank, {}", x.ndim());
    let (reduced, kept): (Vec<usize>, Vec<usize>) = (0..x.ndim()).partition(|axis| axes.contains(axis));
    let shape: Vec<usize> = kept.iter().map(|&axis| x.shape()[axis]).collect();
    let terms: usize = reduced.iter().map(|&axis| x.shape()[axis]).product();
    // With the reduced axes last, the terms of each result lie side by side.
    let elements: Vec<A> =
        x.view().into_dyn().permuted_axes([kept, reduced].concat()).iter().copied().collect();
    let results = (0..shape.iter().product()).map(|result: usize| f(&elements[result * terms..][..terms]));
    ArrayD::from_shape_vec(shape.as_slice(), results.collect()).expect("one result per kept index")
}

/// The sum; 0 of nothing.
pub fn sum(x: &ArrayRef<f64, impl Dimension>, axes: &[usize]) -> ArrayD<f64> {
    with(x, axes, |terms| terms.iter().fold(0.0, |sum, term| sum + term))
}

/// Sums `x` down to a `shape` that broadcasts to it: the gradient of that broadcast.
///
/// # Panics
/// If `shape` does not broadcast to the shape of `x`.
pub fn sum_to(x: &ArrayRef<f64, impl Dimension>, shape: &[usize]) -> ArrayD<f64> {
    assert_eq!(broadcast_shape(&[shape, x.shape()]).as_deref(), Some(x.shape()), "{shape:?} must broadcast");
    let added = x.ndim() - shape.len();
    let stretched: Vec<usize> =
        (0..x.ndim()).filter(|&axis| axis < added || shape[axis - added] == 1).collect();
    sum(x, &stretched).into_shape_with_order(shape).expect("only axes of size 1 differ")
}

/// The mean; NaN of nothing.
pub fn mean(x: &ArrayRef<f64, impl Dimension>, axes: &[usize]) -> ArrayD<f64> {
    with(x, axes, |terms| terms.iter().sum::<f64>() / terms.len() as f64)
}

/// The maximum; NaN if any term is, and minus infinity of nothing.
pub fn max(x: &ArrayRef<f64, impl Dimension>, axes: &[usize]) -> ArrayD<f64> {
    with(x, axes, |terms| terms.iter().fold(f64::NEG_INFINITY, |max, &term| Binary::Max.apply(max, term)))
}

/// The minimum; NaN if any term is, and infinity of nothing.
pub fn min(x: &ArrayRef<f64, impl Dimension>, axes: &[usize]) -> ArrayD<f64> {
    with(x, axes, |terms| terms.iter().fold(f64::INFINITY, |min, &term| Binary::Min.apply(min, term)))
}

/// The row-major position, within the reduced axes, of the first maximum. NaN is the largest value, and
/// nothing gives 0.
pub fn argmax(x: &ArrayRef<f64, impl Dimension>, axes: &[usize]) -> ArrayD<usize> {
    with(x, axes, first_maximum)
}

pub(crate) fn first_maximum(terms: &[f64]) -> usize {
    let mut best = 0;
    for (position, &term) in terms.iter().enumerate() {
        if term > terms[best] || (term.is_nan() && !terms[best].is_nan()) {
            best = position;
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;
    use ndarray::{Array2, arr0, array};

    #[test]
    fn reduces_axes_that_are_apart() {
        let x = array![[[1., 8.], [3., 4.]], [[5., 6.], [7., 2.]]];
        assert_eq!(sum(&x, &[0, 2]), array![20., 16.].into_dyn());
        assert_eq!(mean(&x, &[0, 1, 2]), arr0(4.5).into_dyn());
        assert_eq!(max(&x, &[1]), array![[3., 8.], [7., 6.]].into_dyn());
        assert_eq!(min(&x, &[2, 0]), array![1., 2.].into_dyn());
        assert_eq!(argmax(&x, &[2, 0]), array![1, 2].into_dyn());
        assert_eq!(sum_to(&x, &[2, 1]), array![[20.], [16.]].into_dyn());
        assert_eq!(sum(&x, &[]), x.into_dyn());
    }

    #[test]
    fn nothing_gives_the_identity() {
        let x = Array2::zeros((1, 0));
        assert_eq!(
            [sum(&x, &[1])[0], max(&x, &[1])[0], min(&x, &[1])[0]],
            [0., -f64::INFINITY, f64::INFINITY]
        );
        assert!(mean(&x, &[1])[0].is_nan());
    }

    #[test]
    fn the_first_maximum_wins_and_nan_beats_all() {
        let x = array![[1., 3., 3.], [f64::INFINITY, f64::NAN, f64::NAN]];
        assert_eq!(argmax(&x, &[1]), array![1, 1].into_dyn());
        assert!(max(&x, &[1])[1].is_nan() && min(&x, &[1])[1].is_nan());
    }
}
