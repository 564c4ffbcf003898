//! A number with a bound on its error, and f32 arithmetic on such numbers.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Overflow, Rounding};
use crate::Float;

/// What the last rounding may have done to a value near the top of its format, with the result of overflowing.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Range {
    Inside,
    MayOverflow(f64),
    Overflows(f64),
}

impl Range {
    fn result(self) -> Option<f64> {
        match self {
            Self::Inside => None,
            Self::MayOverflow(result) | Self::Overflows(result) => Some(result),
        }
    }
}

/// An ideal value, and how far from it a kernel that computes in f32 can be.
///
/// Each operator passes on its operands' errors and adds one f32 rounding, which also covers a kernel that fuses
/// a multiply with an add. An overflow in the last operation is predicted; arithmetic on something that may have
/// overflowed is [unbounded](Self::UNBOUNDED).
#[derive(Clone, Copy, Debug)]
pub struct Bounded {
    pub(super) value: f64,
    pub(super) error: f64,
    pub(crate) range: Range,
}

impl Bounded {
    /// Nothing is known: any result is accepted, and counted as unchecked.
    pub const UNBOUNDED: Self = Self::new(0.0, f64::INFINITY);

    /// A value that the kernel holds to within `error`.
    #[inline]
    pub const fn new(value: f64, error: f64) -> Self {
        Self { value, error, range: Range::Inside }
    }

    /// A value that the kernel holds exactly, such as an input.
    #[inline]
    pub const fn exact(value: f64) -> Self {
        Self::new(value, 0.0)
    }

    /// A real number that the kernel holds correctly rounded to f32: a constant, or one IEEE operation's result.
    pub fn rounded(value: f64) -> Self {
        Self::exact(value).round(Rounding::F32)
    }

    /// [`rounded`](Self::rounded) for an integer. One that f64 cannot hold must not pass for its neighbour that f32 can.
    pub(crate) fn of_integer(value: i128) -> Self {
        let nearest = value as f64;
        Self::new(nearest, value.abs_diff(nearest as i128) as f64).round(Rounding::F32)
    }

    /// A library function's result, with `units` as in [`monotone`](Self::monotone).
    pub fn approximated(value: f64, units: f64) -> Self {
        Self::exact(value).off_by(units)
    }

    /// The ideal value.
    pub fn value(self) -> f64 {
        self.value
    }

    /// The bound on the absolute error; infinite if there is none.
    pub fn error(self) -> f64 {
        self.error
    }

    /// The error, or infinity if the value may have overflowed.
    #[inline]
    pub(crate) fn reach(self) -> f64 {
        self.operand().error
    }

    /// The same bound around another value, such as the oracle's.
    pub(crate) fn around(self, value: f64) -> Self {
        Self { value, ..self }
    }

    /// This f32 result, stored in a tensor.
    pub fn stored(self, rounding: Rounding) -> Self {
        if !rounding.float.is_narrow() {
            return self;
        }
        let stored = self.round(rounding);
        // What an earlier overflow left is known only if it overflows here too, or is what an overflow here gives.
        match (self.range.result(), stored.range.result()) {
            (None, _) => stored,
            (Some(earlier), Some(later)) if earlier.is_infinite() || earlier.total_cmp(&later).is_eq() => {
                stored
            }
            (Some(_), _) => Self::UNBOUNDED,
        }
    }

    /// A library function `f` that never falls, or never rises, computed to within a relative error of `units`
    /// times 2^-24, plus the least subnormal. With 0 units it is exact.
    ///
    /// Over the argument's interval `f` is farthest from `f(value)` at an end. That holds for steps too, so at a
    /// kink either branch is accepted.
    pub fn monotone(self, f: impl Fn(f64) -> f64, units: f64) -> Self {
        let x = self.operand();
        let value = f(x.value);
        if x.error == 0.0 {
            return Self::exact(value).off_by(units);
        }
        let [below, above] = [x.value - x.error, x.value + x.error].map(|end| (f(end) - value).abs());
        if x.is_unbounded() || !(below + above).is_finite() {
            return Self::UNBOUNDED;
        }
        Self::new(value, below.max(above)).off_by(units)
    }

    /// [`monotone`](Self::monotone), for a function that is exact at one argument, as every exp is at 0.
    pub(crate) fn monotone_and_exact_at(self, at: f64, f: impl Fn(f64) -> f64, units: f64) -> Self {
        self.monotone(f, if self.value == at && self.error == 0.0 { 0.0 } else { units })
    }

    /// A library function `f` whose slope is at most `slope` in magnitude, with `units` as in
    /// [`monotone`](Self::monotone).
    pub fn lipschitz(self, f: impl Fn(f64) -> f64, slope: f64, units: f64) -> Self {
        let x = self.operand();
        if x.is_unbounded() { x } else { Self::new(f(x.value), slope * x.error).off_by(units) }
    }

    /// `above` where this exceeds `threshold`, and else `otherwise`; NaN if this is. Within its bound of the
    /// threshold the kernel may take either branch, so the bound reaches to the far side of the other one.
    pub fn if_above(self, threshold: f64, above: Self, otherwise: Self) -> Self {
        let x = self.operand();
        let (taken, other) = if x.value > threshold { (above, otherwise) } else { (otherwise, above) };
        if x.value.is_nan() || x.is_unbounded() {
            return x;
        }
        if x.error == 0.0 || (x.value - threshold).abs() > x.error {
            return taken;
        }
        let (taken, other) = (taken.operand(), other.operand());
        let reach = (other.value - taken.value).abs() + other.error;
        if reach.is_finite() { Self::new(taken.value, taken.error.max(reach)) } else { Self::UNBOUNDED }
    }

    /// The larger of the two, or NaN if either is. It moves no farther than the operand that moves most.
    #[inline]
    pub fn max(self, other: Self) -> Self {
        self.combine(other, |a, b| {
            let (high, low) = if a.value >= b.value { (a, b) } else { (b, a) };
            let apart = high.value - high.error >= low.value + low.error;
            Self::new(high.value, if apart { high.error } else { high.error.max(low.error) })
        })
    }

    /// The smaller of the two, or NaN if either is.
    pub fn min(self, other: Self) -> Self {
        -(-self).max(-other)
    }

    #[inline]
    pub(super) fn is_unbounded(self) -> bool {
        self.error == f64::INFINITY
    }

    /// Whether the kernel's value is sure to have this one's sign, and to be 0 only if this is.
    #[inline]
    pub(super) fn has_known_sign(self) -> bool {
        self.error == 0.0 || self.error < self.value.abs()
    }

    #[inline]
    pub(super) fn operand(self) -> Self {
        if matches!(self.range, Range::Inside) { self } else { Self::UNBOUNDED }
    }

    /// Applies `op` unless an operand settles the result: NaN spreads, and so does the lack of a bound.
    #[inline]
    pub(super) fn combine(self, other: Self, op: impl Fn(Self, Self) -> Self) -> Self {
        let (a, b) = (self.operand(), other.operand());
        if a.value.is_nan() || b.value.is_nan() {
            Self::exact(f64::NAN)
        } else if a.is_unbounded() || b.is_unbounded() {
            Self::UNBOUNDED
        } else {
            op(a, b)
        }
    }

    fn off_by(self, units: f64) -> Self {
        if units == 0.0 {
            return self;
        }
        Self::new(self.value, self.error + Float::F32.least()).perturbed(Rounding::F32, units)
    }

    fn round(self, rounding: Rounding) -> Self {
        if self.value.is_infinite() && rounding.overflow != Overflow::Infinity {
            return Self { range: Range::Overflows(rounding.overflowed(self.value)), ..self };
        }
        let representable = self.error == 0.0 && rounding.float.round(self.value) == self.value;
        if representable { self } else { self.perturbed(rounding, 1.0) }
    }

    /// Adds `roundings` times the error of one rounding, taken at the largest magnitude the kernel may hold.
    fn perturbed(self, rounding: Rounding, roundings: f64) -> Self {
        if !self.value.is_finite() {
            return Self::exact(self.value);
        }
        let size = self.value.abs();
        let step = (rounding.unit() * (size + self.error)).max(rounding.underflow());
        // The last rounding decides on overflow, so it does not count towards it.
        let before = self.error + (roundings - 1.0).max(0.0) * step;
        let (may, must) = rounding.overflow_thresholds();
        let range = if size + before < may {
            Range::Inside
        } else if before - size >= may {
            return Self::UNBOUNDED;
        } else if size - before < must {
            Range::MayOverflow(rounding.overflowed(self.value))
        } else {
            Range::Overflows(rounding.overflowed(self.value))
        };
        Self { value: self.value, error: self.error + roundings * step, range }
    }
}

impl Neg for Bounded {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        let x = self.operand();
        Self::new(-x.value, x.error)
    }
}

/// How the operands' errors pass through each operator. `round` adds the operator's own.
impl Bounded {
    /// Errors add.
    #[inline]
    pub(super) fn plus(self, other: Self, round: impl Fn(Self) -> Self) -> Self {
        self.combine(other, |a, b| round(Self::new(a.value + b.value, a.error + b.error)))
    }

    /// |(a + α)(b + β) - ab| <= |a||β| + |b||α| + |α||β|.
    #[inline]
    pub(super) fn times(self, other: Self, round: impl Fn(Self) -> Self) -> Self {
        self.combine(other, |a, b| {
            let value = a.value * b.value;
            if value.is_finite() {
                let error = a.value.abs() * b.error + b.value.abs() * a.error + a.error * b.error;
                round(Self::new(value, error))
            } else if a.has_known_sign() && b.has_known_sign() {
                Self::exact(value)
            } else {
                Self::UNBOUNDED
            }
        })
    }

    /// |(a + α) / (b + β) - a / b| <= (|α| + |a / b||β|) / (|b| - |β|), while |β| < |b|.
    #[inline]
    pub(super) fn over(self, other: Self, round: impl Fn(Self) -> Self) -> Self {
        self.combine(other, |a, b| {
            let value = a.value / b.value;
            // The sign of a zero is not tracked, so neither is that of the infinity it gives.
            let by_zero = b.value == 0.0 && !value.is_nan();
            if by_zero || !b.has_known_sign() || (!value.is_finite() && !a.has_known_sign()) {
                Self::UNBOUNDED
            } else if value.is_finite() {
                let error = (a.error + value.abs() * b.error) / (b.value.abs() - b.error);
                round(Self::new(value, error))
            } else {
                Self::exact(value)
            }
        })
    }
}

impl<T: Into<Bounded>> Add<T> for Bounded {
    type Output = Self;

    fn add(self, other: T) -> Self {
        self.plus(other.into(), |sum| sum.round(Rounding::F32))
    }
}

impl<T: Into<Bounded>> Sub<T> for Bounded {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self.add(other.into().neg())
    }
}

impl<T: Into<Bounded>> Mul<T> for Bounded {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        self.times(other.into(), |product| product.round(Rounding::F32))
    }
}

impl<T: Into<Bounded>> Div<T> for Bounded {
    type Output = Self;

    fn div(self, other: T) -> Self {
        self.over(other.into(), |quotient| quotient.round(Rounding::F32))
    }
}

impl From<f64> for Bounded {
    /// A constant in a formula: see [`Bounded::rounded`].
    fn from(value: f64) -> Self {
        Self::rounded(value)
    }
}
