//! How far a tensor is from its ideal value.

use crate::evaluate::{Value, in_order};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Distance {
    /// |got - ideal| / |ideal|, in the Euclidean norm. It is never a NaN. It is infinite if one side has an infinity
    /// or a NaN that the other has not, or if the ideal is all zeros and is missed.
    pub(crate) relative: f64,
    /// The largest difference in one element.
    pub(crate) largest: f64,
    /// The elements that are not the same. All NaNs are the same.
    pub(crate) differing: u64,
    /// The elements whose ideal alone is finite.
    pub(crate) lost: u64,
    /// The Euclidean norm of the finite ideals, and the largest of them.
    pub(crate) ideal_size: [f64; 2],
}

impl Distance {
    pub(crate) fn between(got: &Value, ideal: &Value) -> Self {
        if let (Value::Integers(got), Value::Integers(ideal)) = (got, ideal) {
            // Past 2^53 two integers can be one f64, so they are subtracted first.
            let terms =
                got.iter().zip(ideal).map(|(&got, &ideal)| (got.abs_diff(ideal) as f64, ideal as f64));
            return Self::of_differences(terms);
        }
        let (got, ideal) = (got.to_f64(), ideal.to_f64());
        Self::over(in_order(&got).iter().copied().zip(in_order(&ideal).iter().copied()))
    }

    pub(crate) fn over(pairs: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut lost = 0;
        let terms = pairs.map(|(got, ideal)| match got.is_finite() && ideal.is_finite() {
            true => ((got - ideal).abs(), ideal),
            false if got == ideal || (got.is_nan() && ideal.is_nan()) => (0.0, 0.0),
            false => {
                lost += u64::from(ideal.is_finite());
                (f64::INFINITY, if ideal.is_finite() { ideal } else { 0.0 })
            }
        });
        let distance = Self::of_differences(terms);
        Self { lost, ..distance }
    }

    /// Each term is a difference and its finite ideal.
    fn of_differences(terms: impl Iterator<Item = (f64, f64)>) -> Self {
        let (mut error, mut size, mut differing) = (Norm::default(), Norm::default(), 0);
        for (difference, ideal) in terms {
            error.add(difference);
            size.add(ideal.abs());
            differing += u64::from(difference != 0.0);
        }
        let relative = match error.largest {
            0.0 | f64::INFINITY => error.largest,
            _ => error.largest / size.largest * (error.squares / size.squares).sqrt(),
        };
        Self {
            relative,
            largest: error.largest,
            differing,
            lost: 0,
            ideal_size: [size.largest * size.squares.sqrt(), size.largest],
        }
    }
}

/// The rows along the last axis whose greatest element is at the same place in both, and all rows.
pub(super) fn top_1(got: &Value, ideal: &Value) -> Option<[u64; 2]> {
    let (Value::Floats(got), Value::Floats(ideal)) = (got, ideal) else { return None };
    let width = got.shape().last().copied().filter(|&width| width > 1 && !got.is_empty())?;
    let best = |row: &[f64]| {
        let first_greatest =
            row.iter().enumerate().reduce(|best, next| if next.1 > best.1 { next } else { best });
        first_greatest.filter(|_| !row.iter().any(|x| x.is_nan())).map(|(at, _)| at)
    };
    let (got, ideal) = (in_order(got), in_order(ideal));
    let agreeing = got.chunks(width).zip(ideal.chunks(width)).filter(|(got, ideal)| best(got) == best(ideal));
    Some([agreeing.count() as u64, (got.len() / width) as u64])
}

/// A Euclidean norm, whose squares are counted in units of the largest so that they stay within f64's range.
#[derive(Default)]
struct Norm {
    largest: f64,
    squares: f64,
}

impl Norm {
    fn add(&mut self, magnitude: f64) {
        if magnitude > self.largest {
            self.squares = self.squares * (self.largest / magnitude).powi(2) + 1.0;
            self.largest = magnitude;
        } else if magnitude > 0.0 {
            self.squares += (magnitude / self.largest).powi(2);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_relative_error_holds_at_every_scale_and_for_every_special_value() {
        let (inf, nan) = (f64::INFINITY, f64::NAN);
        for (got, ideal, relative, lost) in [
            ([3.0, 5.25], [3.0, 4.0], 0.25, 0),
            ([0.0, 0.0], [3e-200, 4e-200], 1.0, 0),
            ([65504.0, 65504.0], [3e200, 4e200], 1.0, 0),
            ([0.0, -0.0], [0.0, 0.0], 0.0, 0),
            ([0.0, 1e-30], [0.0, 0.0], inf, 0),
            ([nan, 3.0], [nan, 2.0], 0.5, 0),
            ([inf, nan], [inf, nan], 0.0, 0),
            ([1.0, -inf], [nan, inf], inf, 0),
            ([nan, inf], [1.0, 1.0], inf, 2),
        ] {
            let distance = Distance::over(got.into_iter().zip(ideal));
            assert_eq!((distance.relative, distance.lost), (relative, lost), "{got:?} for {ideal:?}");
        }
    }

    #[test]
    fn integers_that_are_one_f64_still_differ() {
        let [got, ideal] = [(1 << 53) + 1, 1i128 << 53].map(|x| Value::from(ndarray::arr0(x).into_dyn()));
        let distance = Distance::between(&got, &ideal);
        assert_eq!((distance.largest, distance.differing), (1.0, 1));
    }
}
