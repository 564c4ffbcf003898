//! Running results along an axis. Each takes in its own term and all before it, or all after it if `reverse`.
//!
//! # Panics
//! Every function panics if the axis is out of range.

use ndarray::{ArrayD, ArrayRef, Axis, Dimension};

/// The state after each term, in that term's place. Each lane along the axis begins at `start`.
pub fn with<A: Copy, S: Copy>(
    x: &ArrayRef<A, impl Dimension>,
    axis: usize,
    reverse: bool,
    start: S,
    step: impl Fn(S, A) -> S,
) -> ArrayD<S> {
    let (x, mut states) = (x.view().into_dyn(), ArrayD::from_elem(x.shape(), start));
    for (terms, mut states) in x.lanes(Axis(axis)).into_iter().zip(states.lanes_mut(Axis(axis))) {
        let mut state = start;
        for count in 0..terms.len() {
            let at = if reverse { terms.len() - 1 - count } else { count };
            state = step(state, terms[at]);
            states[at] = state;
        }
    }
    states
}

/// The running sums.
pub fn sum(x: &ArrayRef<f64, impl Dimension>, axis: usize, reverse: bool) -> ArrayD<f64> {
    with(x, axis, reverse, -0.0, |sum, term| sum + term)
}

/// The running products.
pub fn product(x: &ArrayRef<f64, impl Dimension>, axis: usize, reverse: bool) -> ArrayD<f64> {
    with(x, axis, reverse, 1.0, |product, term| product * term)
}

/// The logarithms of the running sums of exponentials.
pub fn log_sum_exp(x: &ArrayRef<f64, impl Dimension>, axis: usize, reverse: bool) -> ArrayD<f64> {
    with(x, axis, reverse, f64::NEG_INFINITY, log_add_exp)
}

/// `ln(e^a + e^b)`, without overflow.
pub fn log_add_exp(a: f64, b: f64) -> f64 {
    if a == b { a + std::f64::consts::LN_2 } else { a.max(b) + libm::log1p(libm::exp(-(a - b).abs())) }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;
    use ndarray::array;

    use super::*;

    #[test]
    fn known_values() {
        let x = array![[1., 2., 3.], [4., 5., 6.]];
        assert_eq!(sum(&x, 1, false), array![[1., 3., 6.], [4., 9., 15.]].into_dyn());
        assert_eq!(product(&x, 0, true), array![[4., 10., 18.], [4., 5., 6.]].into_dyn());
        assert_relative_eq!(log_sum_exp(&x.ln(), 1, true), sum(&x, 1, true).ln(), max_relative = 1e-15);
    }

    #[test]
    fn log_sum_exp_at_the_edges() {
        let [up, down] = [f64::INFINITY, f64::NEG_INFINITY];
        let y = log_sum_exp(&array![down, down, 1000., 1000., up, up, down, f64::NAN, up], 0, false);
        assert_eq!(y.as_slice().unwrap()[..7], [down, down, 1000., 1000. + 2f64.ln(), up, up, up]);
        assert!(y[7].is_nan() && y[8].is_nan());
    }
}
