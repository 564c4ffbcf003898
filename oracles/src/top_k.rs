//! The positions of the greatest or least elements along an axis.

use std::cmp::Ordering;

use ndarray::{ArrayD, ArrayRef, Axis, Dimension};

/// The positions of the first `k` elements of each lane, once it is sorted downwards if `largest` and else upwards.
/// Equal elements keep their order, and NaN is the largest value.
///
/// # Panics
/// If the axis is out of range, or shorter than `k`.
pub fn positions<T: PartialOrd>(
    x: &ArrayRef<T, impl Dimension>,
    axis: usize,
    k: usize,
    largest: bool,
) -> ArrayD<usize> {
    let is_nan = |x: &T| x.partial_cmp(x).is_none();
    let upwards =
        |a: &T, b: &T| -> Ordering { a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b))) };
    let (x, mut shape) = (x.view().into_dyn(), x.shape().to_vec());
    shape[axis] = k;
    let mut found = ArrayD::zeros(shape);
    for (lane, mut found) in x.lanes(Axis(axis)).into_iter().zip(found.lanes_mut(Axis(axis))) {
        let mut order = Vec::from_iter(0..lane.len());
        order.sort_by(
            |&a, &b| if largest { upwards(&lane[b], &lane[a]) } else { upwards(&lane[a], &lane[b]) },
        );
        (0..k).for_each(|rank| found[rank] = order[rank]);
    }
    found
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn ties_keep_their_order_and_nan_is_largest() {
        let x = array![[1., 3., f64::NAN, 3., 0., -0.]];
        assert_eq!(positions(&x, 1, 4, true), array![[2, 1, 3, 0]].into_dyn());
        assert_eq!(positions(&x.t(), 0, 6, false), array![[4], [5], [0], [1], [3], [2]].into_dyn());
    }
}
