//! Gradients from function values alone, to check the analytic ones.
//!
//! With `f(k)` the value after moving one element by `k` steps of `h`, the slope is `(f(1) - f(-1)) / 2h`.
//! That is wrong where a step crosses a kink, so two higher differences are taken as well:
//!
//! ```text
//! odd  = f(2) - 2 f(1) + 2 f(-1) - f(-2)
//! even = f(2) - 4 f(1) + 6 f(0) - 4 f(-1) + f(-2)
//! ```
//!
//! For a smooth function they are of order `h^3` and `h^4`. A jump `J` in the slope at distance `d < h` gives
//! `|odd| = J d` and `|even| = J |3d - 2h|`, which never vanish together. If both are at most `r h` then
//! `J <= 2r`, and the kink moves the slope by at most `r`. Any other point is skipped.

use ndarray::{Array, ArrayRef, Dimension, IntoDimension};

/// The slopes of a function along each element of its argument.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Estimate<D: Dimension> {
    /// One slope per element, or `None` where it was skipped.
    pub slopes: Array<Option<f64>, D>,
    /// How many were skipped. A check should also require that this is small.
    pub skipped: usize,
}

/// Estimates the gradient of `f` at `at` by central differences.
///
/// An element is skipped if a kink, curvature, noise or a value that is not finite could move its slope by
/// more than about `resolution`. For arguments and values near 1, a `step` of 1e-5 resolves 1e-7.
pub fn gradient<D: Dimension>(
    mut f: impl FnMut(&Array<f64, D>) -> f64,
    at: &ArrayRef<f64, D>,
    step: f64,
    resolution: f64,
) -> Estimate<D> {
    let centre = f(&at.to_owned());
    let slopes = Array::from_shape_fn(at.raw_dim(), |index| {
        let index = index.into_dimension();
        let [far_left, left, right, far_right] = [-2.0, -1.0, 1.0, 2.0].map(|steps| {
            let mut moved = at.to_owned();
            moved[index.clone()] += steps * step;
            f(&moved)
        });
        let odd = far_right - 2.0 * right + 2.0 * left - far_left;
        let even = far_right - 4.0 * right + 6.0 * centre - 4.0 * left + far_left;
        let smooth = odd.abs() <= resolution * step && even.abs() <= resolution * step;
        smooth.then_some((right - left) / (2.0 * step))
    });
    let skipped = slopes.iter().filter(|slope| slope.is_none()).count();
    Estimate { slopes, skipped }
}

#[cfg(test)]
mod tests {
    use super::*;
    use approx::assert_abs_diff_eq;
    use ndarray::array;

    #[test]
    fn finds_the_slopes_of_a_smooth_function() {
        let estimate = gradient(|x| x[0].powi(3) * x[1], &array![2.0, 0.5], 1e-5, 1e-7);
        assert_abs_diff_eq!(estimate.slopes.mapv(Option::unwrap), array![6.0, 8.0], epsilon = 1e-7);
        assert_eq!(estimate.skipped, 0);
    }

    #[test]
    fn skips_a_kink_anywhere_in_the_step_and_only_there() {
        let at = array![0.0, 0.3, 2.0 / 3.0, -0.99, 2.5, -2.5] * 1e-5;
        let estimate = gradient(|x| x.abs().sum(), &at, 1e-5, 1e-7);
        assert_eq!(estimate.slopes.map(Option::is_some), array![false, false, false, false, true, true]);
        assert_eq!(estimate.skipped, 4);
    }
}
