//! How far a tensor is from its ideal value.

use crate::evaluate::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Distance {
    /// |got - ideal| / |ideal|, in the Euclidean norm. It is never a NaN. It is infinite if one side has an infinity
    /// or a NaN that the other has not, or if the ideal is all zeros and is missed.
    pub(super) relative: f64,
    /// The largest difference in one element.
    pub(super) largest: f64,
    /// The elements that are not the same. All NaNs are the same.
    pub(super) differing: u64,
    /// The elements whose ideal alone is finite.
    pub(super) lost: u64,
}

impl Distance {
    pub(super) fn between(got: &Value, ideal: &Value) -> Self {
        if let (Value::Integers(got), Value::Integers(ideal)) = (got, ideal) {
            // Past 2^53 two integers can be one f64, so they are subtracted first.
            let terms =
                got.iter().zip(ideal).map(|(&got, &ideal)| (got.abs_diff(ideal) as f64, ideal as f64));
            return Self::of_differences(terms);
        }
        Self::over(got.to_f64().iter().copied().zip(ideal.to_f64().iter().copied()))
    }

    pub(super) fn over(pairs: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut lost = 0;
        let terms = pairs.map(|(got, ideal)| match got.is_finite() && ideal.is_finite() {
            true => ((got - ideal).abs(), ideal),
            false if got == ideal || (got.is_nan() && ideal.is_nan()) => (0.0, 0.0),
            false => {
                lost += u64::from(ideal.is_finite());
                (f64::INFINITY, 0.0)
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
        Self { relative, largest: error.largest, differing, lost: 0 }
    }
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
