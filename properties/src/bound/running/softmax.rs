//! The softmax and its logarithm, along the last axis.
//!
//! Composing them from other steps would count each input's error three times, and lose the fact that a probability is
//! at most 1. Here the two sources of error are bounded apart.
//!
//! **The inputs' errors.** A probability is greatest when its own input is at its upper end and all others are at their
//! lower ends, and least the other way round.
//!
//! **The kernel's own**, as relative errors. Let m be the maximum and d = m - x. A term's exponent is off by at most
//! u (4 d + 3 |m|). The first part covers rounding x - m and then multiplying by log2(e). The second covers scaling x
//! before subtracting, and subtracting the logarithm of the sum along with m, as attention's backward pass does. The sum
//! is off by the mean of that under the probabilities, and the mean of d is at most ln n. Then come exp's error in the
//! term and in the sum, the additions, and the division.

use super::elementwise::{as_exponent, flushed_error, flushed_exp, relative_growth};
use super::tracked::Slots;
use super::{Rules, Tracked, View};
use crate::bound::{Bounded, Function};

const ROUNDINGS_OF_A_DISTANCE: f64 = 4.0;
const ROUNDINGS_OF_THE_TOP: f64 = 3.0;
/// The share of a sum that may be lost when one of its terms is taken out again.
const CANCELLATION: f64 = 1e-12;

/// What the elements of a lane share.
struct Lane {
    top: f64,
    /// The sum of exp(x - top).
    total: f64,
    /// How far above the top any input may be.
    slack: f64,
    /// The sums of exp(x - top - shift) over the inputs' lower ends and upper ends.
    ends: [f64; 2],
}

impl Rules {
    /// The softmax of each lane, or its logarithm.
    pub fn softmax(&self, x: View, log: bool) -> Tracked {
        let (count, unit) = (x.width() as f64, self.working.unit);
        let (exp, exp_absolute) = self.accuracy(Function::Exp);
        let additions = libm::log(self.adder(x.width(), x.width().saturating_sub(1)).factor());
        let of_any_sum =
            additions + exp + count * exp_absolute + unit * ROUNDINGS_OF_A_DISTANCE * libm::log(count);
        x.map_lanes(x.width(), |x, mut slots| {
            let lane = match Lane::new(x, &mut slots) {
                Ok(lane) => lane,
                Err(all) => return (0..x.width()).for_each(|index| slots.set(index, all)),
            };
            let of_the_top = unit * ROUNDINGS_OF_THE_TOP * (lane.top.abs() + lane.slack);
            let of_the_sum = of_any_sum + of_the_top;
            // PyTorch stores the sum, and then its logarithm, in the result's type.
            let logarithm =
                lane.logarithm(of_the_sum + self.narrow.map_or(0.0, |narrow| relative_growth(narrow.unit)));
            let logarithm = self.stored(self.approximated(Function::Log, logarithm));
            let division = self.accuracy(Function::Division);
            for (index, x) in x.iter().enumerate() {
                let (term, distance) = (slots.values[index], lane.top - x.value);
                let y = if x.value == f64::NEG_INFINITY {
                    Bounded::exact(if log { x.value } else { 0.0 })
                } else if log {
                    // Either the maximum or the logarithm may be added to the other first.
                    let sums = of_the_top + unit * (distance + logarithm.value);
                    let error = x.reach() + logarithm.error + sums;
                    self.working.round(Bounded::new(-distance - logarithm.value, error), false)
                } else {
                    let (value, moved) = lane.probability(x, term);
                    let of_the_term =
                        exp + of_the_top + unit * ROUNDINGS_OF_A_DISTANCE * (distance + x.error + lane.slack);
                    let own =
                        (value + moved) * relative_growth((of_the_term + of_the_sum + division.0).min(1e2));
                    let absolute =
                        2.0 * self.working.underflow + exp_absolute + division.1 + flushed_error(value);
                    Bounded::new(value, moved + own + absolute)
                };
                slots.set(index, self.stored(y));
            }
        })
    }
}

impl Lane {
    /// Leaves each exp(x - top) in its slot. If no element's result depends on its own input, gives that result.
    fn new(x: View, slots: &mut Slots) -> Result<Self, Bounded> {
        let (mut top, mut ceiling, mut has_nan) = (f64::NEG_INFINITY, f64::NEG_INFINITY, false);
        let greater = |a: f64, b: f64| if b > a { b } else { a };
        for x in x.iter() {
            has_nan |= x.value.is_nan();
            (top, ceiling) = (greater(top, x.value), greater(ceiling, x.value + x.error));
        }
        let is_lost = |x: Bounded| as_exponent(Bounded { value: x.value - top, ..x }).is_unbounded();
        if has_nan || top == f64::NEG_INFINITY {
            return Err(Bounded::exact(f64::NAN));
        } else if top == f64::INFINITY || x.errors.is_some() && x.iter().any(is_lost) {
            return Err(Bounded::UNBOUNDED);
        }
        let mut lane = Self { top, total: 0.0, slack: ceiling - top, ends: [0.0; 2] };
        slots.values.iter_mut().zip(x.values).for_each(|(slot, value)| *slot = flushed_exp(value - top));
        for (slot, x) in slots.values.iter().zip(x.iter()) {
            let [low, high] = lane.ends_of(x, *slot);
            (lane.total, lane.ends) = (lane.total + *slot, [lane.ends[0] + low, lane.ends[1] + high]);
        }
        Ok(lane)
    }

    #[inline]
    fn ends_of(&self, x: Bounded, term: f64) -> [f64; 2] {
        if self.slack < 1.0 && x.error < 0.01 {
            [term * (1.0 - x.error), term * (1.0 + relative_growth(x.error))]
        } else {
            [-x.error, x.error].map(|side| flushed_exp(x.value + side - self.top - self.shift()))
        }
    }

    /// What is taken from every exponent, so that no upper end overflows.
    #[inline]
    fn shift(&self) -> f64 {
        if self.slack < 1.0 { 0.0 } else { self.slack }
    }

    /// The ideal probability, and how far the inputs' errors can move it.
    #[inline]
    fn probability(&self, x: Bounded, term: f64) -> (f64, f64) {
        let (value, [lows, highs]) = (term / self.total, self.ends);
        if lows == highs {
            return (value, 0.0);
        }
        let [low, high] = self.ends_of(x, term);
        let greatest = (high + flushed_error(high)) / (high + flushed_error(high) + (lows - low).max(0.0));
        let least = low / (low + (highs - high) + highs * CANCELLATION);
        (value, (greatest.min(1.0) - value).max(value - least.max(0.0)).max(0.0))
    }

    /// ln of the sum of exp(x - top), if the kernel's sum has this further relative error.
    fn logarithm(&self, further: f64) -> Bounded {
        let value = libm::log(self.total);
        let [least, greatest] = self.ends.map(|sum| libm::log(sum) + self.shift());
        Bounded::new(value, (greatest - value).max(value - least) + further)
    }
}
