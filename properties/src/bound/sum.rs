//! Sums and dot products, in any order.

use ndarray::ArrayD;

use super::{Bounded, Overflow, Rounding};
use crate::float::pow2;

/// How a kernel holds a running sum. Terms are added in f32, in any order and grouping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accumulator {
    partials: Rounding,
    terms_per_rounding: usize,
}

impl Accumulator {
    /// The sum stays in f32.
    pub const F32: Self = Self { partials: Rounding::F32, terms_per_rounding: 1 };

    /// Each share of the terms is also rounded to `partials` after every `terms` terms and at its end.
    pub fn rounding_every(terms: usize, partials: Rounding) -> Self {
        Self { partials, terms_per_rounding: terms.max(1) }
    }

    /// The sum of `terms`. The first of n terms passes through at most n - 1 additions.
    pub fn sum(self, terms: impl IntoIterator<Item = Bounded>) -> Bounded {
        let mut totals = Totals::NONE;
        terms.into_iter().for_each(|term| totals.add(term, Bounded::exact(1.0)));
        self.bound(&totals, totals.count.saturating_sub(1))
    }

    /// An array in which each element is the sum of the terms that are sent to its row-major index.
    pub(crate) fn scatter(
        self,
        shape: &[usize],
        sent: impl Iterator<Item = (usize, Bounded)>,
    ) -> ArrayD<Bounded> {
        let mut sent = Vec::from_iter(sent);
        sent.sort_by_key(|&(index, _)| index);
        let mut sums = vec![Bounded::exact(0.0); shape.iter().product()];
        for terms in sent.chunk_by(|a, b| a.0 == b.0) {
            sums[terms[0].0] = self.sum(terms.iter().map(|&(_, term)| term));
        }
        ArrayD::from_shape_vec(shape, sums).expect("one sum for each element")
    }

    /// The sum of the products of `pairs`. Fused or not, a product passes through at most n roundings.
    pub fn dot(self, pairs: impl IntoIterator<Item = (Bounded, Bounded)>) -> Bounded {
        let mut totals = Totals::NONE;
        pairs.into_iter().for_each(|(a, b)| totals.add(a, b));
        self.bound(&totals, totals.count)
    }

    /// [`dot`](Self::dot) of at most `count` pairs of exact numbers, from the `sum` of their products. Of the finite
    /// products, it takes the sum, the sum of the magnitudes, and a [`grain`] that all are multiples of.
    pub(crate) fn dot_of_totals(
        self,
        count: usize,
        sum: f64,
        finite: f64,
        magnitude: f64,
        grain: i32,
    ) -> Bounded {
        let infinite = if sum.is_finite() { 0.0 } else { sum };
        self.bound(&Totals { count, finite, magnitude, infinite, grain, ..Totals::NONE }, count)
    }

    fn bound(self, totals: &Totals, depth: usize) -> Bounded {
        self.growth(totals.count, depth).bound(totals)
    }

    /// Each rounding on a term's way to the result scales it by some 1 + δ with |δ| <= u. After d in f32 and d' to
    /// the partials' format, it has moved by at most ((1 + u)^d (1 + u')^d' - 1) of its magnitude. A share holds
    /// at most n terms, so d' = ceil(n / terms per rounding). Each of at most n roundings of either kind may
    /// instead underflow by η, which later roundings scale likewise.
    pub(super) fn growth(self, count: usize, depth: usize) -> Growth {
        let Rounding { float, overflow, .. } = self.partials;
        let narrowings = if float.is_narrow() { count.div_ceil(self.terms_per_rounding) } else { 0 };
        let underflow = Rounding::F32.underflow() * depth as f64
            + if float.is_narrow() { self.partials.underflow() * count as f64 } else { 0.0 };
        Growth {
            factor: compounded(Rounding::F32, depth) * compounded(self.partials, narrowings),
            underflow,
            largest: float.largest(),
            least_grain: float.exponents().0,
            precision: float.precision(),
            keeps_infinity: overflow == Overflow::Infinity,
        }
    }
}

/// What an accumulator does to any sum of one length.
#[derive(Clone, Copy)]
pub(super) struct Growth {
    pub(super) factor: f64,
    pub(super) underflow: f64,
    largest: f64,
    least_grain: i32,
    precision: i32,
    keeps_infinity: bool,
}

impl Growth {
    /// Every partial sum lies between the sum of the negative terms and that of the positive ones. If all terms
    /// are multiples of some power of two, and the format holds every such multiple in that interval, nothing is
    /// rounded. If the interval reaches past the format's range, a partial sum may overflow.
    #[inline]
    pub(super) fn bound(&self, totals: &Totals) -> Bounded {
        let Totals { finite, infinite, magnitude, inherited, .. } = *totals;
        if totals.has_nan {
            return Bounded::exact(f64::NAN);
        }
        let error = inherited + (self.factor - 1.0) * (magnitude + inherited) + self.factor * self.underflow;
        let reach = (magnitude + finite.abs()) / 2.0;
        if totals.unbounded || reach + error > self.largest {
            Bounded::UNBOUNDED
        } else if infinite != 0.0 {
            if self.keeps_infinity { Bounded::exact(infinite) } else { Bounded::UNBOUNDED }
        } else if inherited == 0.0
            && totals.grain >= self.least_grain
            && reach <= pow2(totals.grain + self.precision)
        {
            Bounded::exact(finite)
        } else {
            Bounded::new(finite, error)
        }
    }
}

/// Above the exponent of any product of two f32s.
const COARSEST_GRAIN: i32 = 256;

/// The exponent of the greatest power of two that divides a finite `x`.
#[inline]
pub(crate) fn grain(x: f64) -> i32 {
    let (exponent, significand) = ((x.abs().to_bits() >> 52) as i32, x.to_bits() | 1 << 52);
    if x == 0.0 {
        COARSEST_GRAIN
    } else {
        (exponent - 1075 + significand.trailing_zeros() as i32).min(COARSEST_GRAIN)
    }
}

/// (1 + u)^roundings.
fn compounded(rounding: Rounding, roundings: usize) -> f64 {
    libm::exp(roundings as f64 * libm::log1p(rounding.unit()))
}

pub(super) struct Totals {
    pub(super) count: usize,
    /// The sum of the finite terms, that of their magnitudes, and that of the errors they came with.
    pub(super) finite: f64,
    pub(super) magnitude: f64,
    pub(super) inherited: f64,
    /// The sum of the other terms.
    pub(super) infinite: f64,
    /// The finite terms are multiples of two to this power.
    pub(super) grain: i32,
    pub(super) has_nan: bool,
    pub(super) unbounded: bool,
}

impl Totals {
    pub(super) const NONE: Self = Self {
        count: 0,
        finite: 0.0,
        magnitude: 0.0,
        inherited: 0.0,
        infinite: 0.0,
        grain: COARSEST_GRAIN,
        has_nan: false,
        unbounded: false,
    };

    #[inline]
    pub(super) fn add(&mut self, a: Bounded, b: Bounded) {
        let (a, b) = (a.operand(), b.operand());
        let term = a.value * b.value;
        self.count += 1;
        self.unbounded |= a.error + b.error == f64::INFINITY;
        if term.is_finite() {
            self.finite += term;
            self.magnitude += term.abs();
            self.inherited += a.value.abs() * b.error + b.value.abs() * a.error + a.error * b.error;
            self.grain = self.grain.min(grain(term));
        } else {
            self.infinite += term;
            self.has_nan |= a.value.is_nan() || b.value.is_nan();
            self.unbounded |= !a.has_known_sign() || !b.has_known_sign();
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;
    use crate::Float;

    fn ones(count: usize, value: f64) -> impl Iterator<Item = (Bounded, Bounded)> {
        std::iter::repeat_n((Bounded::exact(value), Bounded::exact(1.0)), count)
    }

    #[test]
    fn a_dot_product_has_the_textbook_bound_and_stochastic_rounding_doubles_it() {
        // The textbook takes the sum s of the roundings' units. Compounding them gives between s and s + s^2.
        let assert_textbook = |sum: Bounded, magnitude: f64, units: f64| {
            assert_relative_eq!(sum.error(), units * magnitude, epsilon = 0.0, max_relative = units);
        };
        assert_textbook(Accumulator::F32.dot(ones(10, 0.3)), 3.0, 10.0 * pow2(-24));
        for (stochastic, unit) in [(false, pow2(-11)), (true, pow2(-10))] {
            let partials = Rounding::new(Float::F16, stochastic, Overflow::Infinity);
            let sum = Accumulator::rounding_every(16, partials).dot(ones(33, 0.3));
            assert_textbook(sum, 9.9, 3.0 * unit + 33.0 * pow2(-24));
        }
    }

    #[test]
    fn multiples_of_a_power_of_two_are_exact_only_while_every_partial_sum_is_representable() {
        let halves = Accumulator::rounding_every(16, Rounding::nearest(Float::F16));
        assert_eq!(halves.dot(ones(2048, 1.0).chain(ones(2048, -1.0))).error(), 0.0);
        assert!(halves.dot(ones(2049, 1.0)).error() > 1.0);
        assert_eq!(halves.dot(ones(2048, pow2(-24))).error(), 0.0);
        assert!(
            halves.dot(ones(2049, pow2(-24))).error() > 0.0 && halves.dot(ones(1, pow2(-25))).error() > 0.0
        );
        assert_eq!(halves.dot(ones(2, 40000.0).chain(ones(2, -40000.0))).error(), f64::INFINITY);
    }
}
