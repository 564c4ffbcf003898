//! Reductions and scans along the last axis.

use serde::Deserialize;

use super::rules::Adder;
use super::{Rules, Tracked, View};
use crate::bound::Bounded;
use crate::bound::sum::Totals;

/// A mean may scale each term, or move towards it as Welford's does, in place of dividing the sum.
const MEAN_ROUNDINGS: usize = 2;

/// A way to combine the elements of a lane, in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each is the function of that name")]
pub enum Fold {
    Sum,
    Mean,
    Product,
    Max,
    Min,
}

impl Rules {
    /// Each lane's result, on a last axis of length 1.
    pub fn reduce(&self, fold: Fold, x: View) -> Tracked {
        let adder = self.adder_of(fold, x.width());
        x.map_lanes(1, |lane, mut slots| {
            let mut state = State::new(fold);
            lane.iter().for_each(|x| state.take(self, x));
            slots.set(0, state.result(self, &adder));
        })
    }

    /// The result for each lane's first element, its first two, and so on.
    pub fn scan(&self, fold: Fold, x: View) -> Tracked {
        let adders = Vec::from_iter((1..=x.width()).map(|count| self.adder_of(fold, count)));
        x.map_lanes(x.width(), |lane, mut slots| {
            let mut state = State::new(fold);
            for (index, (x, adder)) in lane.iter().zip(&adders).enumerate() {
                state.take(self, x);
                slots.set(index, state.result(self, adder));
            }
        })
    }

    fn adder_of(&self, fold: Fold, count: usize) -> Adder<'_> {
        self.adder(count, count.saturating_sub(1) + if fold == Fold::Mean { MEAN_ROUNDINGS } else { 0 })
    }
}

enum State {
    Sum(Totals),
    Mean(Totals),
    /// With the most that any of its parts can be, since a part may overflow or underflow where the whole does not.
    Product {
        product: Bounded,
        reach: f64,
        count: f64,
    },
    /// The greatest of the elements times `sign`: of their values, their lower ends and their upper ends.
    Extreme {
        sign: f64,
        greatest: [f64; 3],
        has_nan: bool,
    },
}

impl State {
    fn new(fold: Fold) -> Self {
        let extreme = |sign| Self::Extreme { sign, greatest: [f64::NEG_INFINITY; 3], has_nan: false };
        match fold {
            Fold::Sum => Self::Sum(Totals::NONE),
            Fold::Mean => Self::Mean(Totals::NONE),
            Fold::Product => Self::Product { product: Bounded::exact(1.0), reach: 1.0, count: 0.0 },
            Fold::Max => extreme(1.0),
            Fold::Min => extreme(-1.0),
        }
    }

    #[inline]
    fn take(&mut self, rules: &Rules, x: Bounded) {
        match self {
            Self::Sum(totals) | Self::Mean(totals) => totals.add(x, Bounded::exact(1.0)),
            Self::Product { product, reach, count } => {
                *product = product.times(x, |product| rules.stored(rules.rounded(product)));
                *reach *= (x.value.abs() + x.error).max(1.0);
                *count += 1.0;
            }
            Self::Extreme { sign, greatest, has_nan } => {
                let (value, error) = (*sign * x.value, x.reach());
                *has_nan |= value.is_nan();
                let ends = [value, value - error, value + error];
                greatest.iter_mut().zip(ends).for_each(|(greatest, end)| *greatest = greatest.max(end));
            }
        }
    }

    #[inline]
    fn result(&self, rules: &Rules, adder: &Adder) -> Bounded {
        match *self {
            Self::Sum(ref totals) => rules.stored(adder.sum(totals)),
            Self::Mean(ref totals) => {
                rules.stored(rules.quotient(adder.sum(totals), Bounded::exact(totals.count as f64)))
            }
            Self::Product { product, reach, count } => {
                let format = rules.narrow.unwrap_or(rules.working);
                if product.value.is_nan() {
                    product
                } else if format.round(Bounded::exact(reach), false).operand().is_unbounded()
                    || reach.is_infinite()
                {
                    Bounded::UNBOUNDED
                } else if product.error == 0.0 {
                    product
                } else {
                    Bounded { error: product.error + count * reach * format.underflow, ..product }
                }
            }
            Self::Extreme { has_nan: true, .. } => Bounded::exact(f64::NAN),
            Self::Extreme { sign, greatest: [value, low, high], .. } => {
                between(sign * value, value - low, high - value)
            }
        }
    }
}

/// A value that may be so far below or above. The distance between equal infinities is NaN, and counts as none.
pub(super) fn between(value: f64, below: f64, above: f64) -> Bounded {
    let error = below.max(above).max(0.0);
    if error.is_finite() { Bounded::new(value, error) } else { Bounded::UNBOUNDED }
}
