//! Whether one element keeps its bound.

use approx::abs_diff_eq;

use super::{Bounded, Range};

/// The oracle rounds too, with a u that is 2^-29 of f32's, and so does the bound's own arithmetic. This share of the
/// bound covers both with room for an oracle that arranges its formula differently. An exact bound stays 0.
const ORACLE_SHARE: f64 = 1.0 / (1 << 20) as f64;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Judgement {
    /// There is no bound.
    Unchecked,
    /// It overflowed as the bound foresaw.
    Overflowed,
    /// With its error as a share of the bound.
    Within(f64),
    Outside(f64),
}

impl Bounded {
    /// The farthest that a result may be from the oracle's.
    #[inline]
    pub(crate) fn limit(self) -> f64 {
        self.error * (1.0 + ORACLE_SHARE)
    }

    /// NaN matches only NaN and an infinity only itself, unless the bound foresees an overflow; +0 equals -0.
    #[inline]
    pub(crate) fn judge(self, got: f64, oracle: f64) -> Judgement {
        let limit = self.limit();
        let close = equal(got, oracle) || (oracle.is_finite() && abs_diff_eq!(got, oracle, epsilon = limit));
        let share = if equal(got, oracle) { 0.0 } else { (got - oracle).abs() / limit };
        // A foreseen overflow stands only if the oracle agrees on the size of the value.
        let foreseen = |result| {
            equal(got, result) && (equal(oracle, self.value) || (oracle - self.value).abs() <= limit)
        };
        match self.range {
            _ if limit == f64::INFINITY => Judgement::Unchecked,
            Range::MayOverflow(result) | Range::Overflows(result) if foreseen(result) => {
                Judgement::Overflowed
            }
            Range::Inside | Range::MayOverflow(_) if close => Judgement::Within(share),
            _ => Judgement::Outside(share),
        }
    }
}

#[inline]
fn equal(a: f64, b: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan())
}
