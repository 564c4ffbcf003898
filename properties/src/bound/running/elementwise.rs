//! Functions of one, two or three elements.

use std::f64::consts::{FRAC_PI_2, LN_2, PI};

use serde::Deserialize;

use super::{Rules, Tracked, View};
use crate::bound::{Bounded, Function, Range};

/// Below this an exponential is taken as 0, which spares later steps from f64's slow subnormals.
const LEAST_EXPONENT: f64 = -230.0;

/// A function of elements. Truths are 0 and 1, and one that may go either way has an error of 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each is the function of that name")]
pub enum Elementwise {
    /// To the result's type, from a wider one.
    Cast,
    Neg,
    Abs,
    Sign,
    Floor,
    Ceil,
    Round,
    Trunc,
    Sqrt,
    Rsqrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log10,
    Log1p,
    Sigmoid,
    Tanh,
    Erf,
    Erfc,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    IsNan,
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Atan2,
    Max,
    Min,
    Equal,
    Unequal,
    Greater,
    GreaterOrEqual,
    /// The second operand where the first is true, and else the third.
    Select,
}

impl Rules {
    /// `function` of operands that broadcast to `shape`.
    pub fn elementwise(&self, function: Elementwise, operands: &[View], shape: &[usize]) -> Tracked {
        use Elementwise::*;
        // The commonest steps get loops of their own.
        let (round, store) = (|x| self.rounded(x), |x| self.stored(x));
        match function {
            Add => Tracked::zip(shape, operands, |&[a, b, _]| store(a.plus(b, round))),
            Mul => Tracked::zip(shape, operands, |&[a, b, _]| store(a.times(b, round))),
            Cast => {
                let format = self.narrow.unwrap_or(self.working);
                Tracked::zip(shape, operands, |&[x, ..]| format.round(self.working.round(x, true), true))
            }
            Neg | Abs | Sign | Floor | Ceil | Round | Trunc | IsNan | Max | Min | Equal | Unequal
            | Greater | GreaterOrEqual | Select => {
                Tracked::zip(shape, operands, |elements| unrounded(function, elements))
            }
            _ => Tracked::zip(shape, operands, |&[a, b, _]| store(self.computed(function, a, b))),
        }
    }

    #[inline]
    fn computed(&self, function: Elementwise, x: Bounded, y: Bounded) -> Bounded {
        use Elementwise::*;
        use Function as F;
        let monotone = |family, f: fn(f64) -> f64| self.approximated(family, x.monotone(f, 0.0));
        let wave = |f: fn(f64) -> f64| self.approximated(F::Trigonometry, x.lipschitz(f, 1.0, 0.0));
        match function {
            Sub => x.plus(-y, |difference| self.rounded(difference)),
            Div => self.quotient(x, y),
            Pow => self.power(x, y),
            Sqrt => monotone(F::Division, f64::sqrt),
            Rsqrt => monotone(F::Division, |x| 1.0 / x.sqrt()),
            Exp => self.exp(self.in_base_two(x)),
            Exp2 => self.exp(Bounded { value: x.value * LN_2, error: x.error * LN_2, ..x }),
            Expm1 => self.approximated(F::Exp, self.in_base_two(x).monotone(libm::expm1, 0.0)),
            Sigmoid => self.sigmoid(x),
            Log => monotone(F::Log, libm::log),
            Log2 => monotone(F::Log, libm::log2),
            Log10 => monotone(F::Log, libm::log10),
            Log1p => monotone(F::Log, libm::log1p),
            Tanh => monotone(F::Tanh, libm::tanh),
            Erf => monotone(F::Erf, libm::erf),
            Erfc => monotone(F::Erf, libm::erfc),
            Sin => wave(libm::sin),
            Cos => wave(libm::cos),
            Tan if x.error > 0.0 && (x.value.rem_euclid(PI) - FRAC_PI_2).abs() <= x.error => {
                Bounded::UNBOUNDED
            }
            Tan => monotone(F::Trigonometry, libm::tan),
            Asin => monotone(F::Trigonometry, libm::asin),
            Acos => monotone(F::Trigonometry, libm::acos),
            Atan => monotone(F::Trigonometry, libm::atan),
            Atan2 => self.approximated(F::Trigonometry, angle(x, y)),
            Sinh | Cosh => {
                let (x, f): (_, fn(f64) -> f64) =
                    if function == Sinh { (x, libm::sinh) } else { (x.abs(), libm::cosh) };
                let overflows_first = self.exp(self.in_base_two(x.abs())).operand().is_unbounded();
                let y = self.approximated(F::Exp, self.in_base_two(x).monotone(f, 0.0));
                if overflows_first { Bounded::UNBOUNDED } else { y }
            }
            Asinh => monotone(F::Log, libm::asinh),
            Acosh => monotone(F::Log, libm::acosh),
            Atanh => monotone(F::Log, libm::atanh),
            _ => unreachable!("{function:?} has a loop of its own"),
        }
    }

    #[inline]
    pub(super) fn quotient(&self, a: Bounded, b: Bounded) -> Bounded {
        a.over(b, |quotient| self.approximated(Function::Division, quotient))
    }

    /// An exponent that is multiplied by log2(e), which rounds the constant and the product.
    #[inline]
    fn in_base_two(&self, x: Bounded) -> Bounded {
        let further = 2.0 * self.working.unit * (x.value.abs() + x.error);
        if x.value.is_finite() { Bounded { error: x.error + further, ..x } } else { x }
    }

    /// exp moves most upwards, by a factor of exp(error).
    #[inline]
    fn exp(&self, x: Bounded) -> Bounded {
        let x = as_exponent(x);
        if !x.value.is_finite() {
            return Bounded::exact(libm::exp(x.value));
        }
        let value = flushed_exp(x.value);
        let error = if x.error < 0.5 {
            value * relative_growth(x.error)
        } else {
            flushed_exp(x.value + x.error) - value
        };
        if !error.is_finite() {
            return Bounded::UNBOUNDED;
        }
        self.approximated(Function::Exp, Bounded::new(value, error + flushed_error(value)))
    }

    /// As 1 / (1 + exp(-x)) or exp(x) / (1 + exp(x)). The slope is s (1 - s), and its logarithm has a slope of at
    /// most 1. The relative error of exp reaches the result at most once, and its overflow leaves 0 for a subnormal.
    #[inline]
    fn sigmoid(&self, x: Bounded) -> Bounded {
        let x = self.in_base_two(x.operand());
        if x.is_unbounded() {
            return x;
        }
        let tail = flushed_exp(-x.value.abs());
        let value = if x.value < 0.0 { tail } else { 1.0 } / (1.0 + tail);
        let moved = if x.error < 0.5 {
            tail / (1.0 + tail).powi(2) * relative_growth(x.error)
        } else {
            x.monotone(|x| 1.0 / (1.0 + libm::exp(-x)), 0.0).error
        };
        let y = self.approximated(Function::Exp, Bounded::new(value, moved + flushed_error(value)));
        self.approximated(Function::Division, self.working.round(y, false))
    }

    /// A small whole power is a few products, and any other may be exp2(y log2(x)). Where it is real, a power is
    /// monotone in each operand, so it is farthest from its value at a corner.
    fn power(&self, x: Bounded, y: Bounded) -> Bounded {
        let (x, y, round) = (x.operand(), y.operand(), |x| self.rounded(x));
        match (y.value, y.error == 0.0) {
            (0.0, true) => return Bounded::exact(1.0),
            (1.0, true) => return x,
            (2.0, true) => return x.times(x, round),
            (3.0, true) => return self.stored(x.times(x, round)).times(x, round),
            (-1.0, true) => return self.quotient(Bounded::exact(1.0), x),
            (-2.0, true) => return self.quotient(Bounded::exact(1.0), self.stored(x.times(x, round))),
            (0.5, true) => return self.computed(Elementwise::Sqrt, x, y),
            (-0.5, true) => return self.computed(Elementwise::Rsqrt, x, y),
            _ => {}
        }
        let value = libm::pow(x.value, y.value);
        if x.is_unbounded() || y.is_unbounded() || (!x.has_known_sign() && y.value <= y.error) {
            return Bounded::UNBOUNDED;
        }
        if !(x.value.is_finite() && y.value.is_finite()) || (x.value, x.error) == (0.0, 0.0) {
            return if x.error + y.error == 0.0 { Bounded::exact(value) } else { Bounded::UNBOUNDED };
        }
        let mut moved = if x.has_known_sign() { 0.0 } else { value.abs() };
        if x.error + y.error > 0.0 {
            for [left, up] in [[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]] {
                let corner = libm::pow(x.value + left * x.error, y.value + up * y.error);
                moved = if corner.is_finite() { moved.max((corner - value).abs()) } else { f64::INFINITY };
            }
        }
        if value.is_nan() && x.error + y.error == 0.0 {
            return Bounded::exact(value);
        }
        if !(value + moved).is_finite() {
            return Bounded::UNBOUNDED;
        }
        let (relative, absolute) = self.accuracy(Function::Log);
        let exponent = if value == 0.0 { 0.0 } else { libm::log(value.abs()).abs() };
        let slip = exponent * (relative + self.working.unit) + y.value.abs() * absolute;
        let error = moved + (value.abs() + moved) * relative_growth(slip) + flushed_error(value);
        self.approximated(Function::Exp, Bounded::new(value, error))
    }
}

/// The functions whose results are held exactly by their operands' type.
#[inline]
fn unrounded(function: Elementwise, &[a, b, c]: &[Bounded; 3]) -> Bounded {
    use Elementwise::*;
    let truth =
        |holds: bool, in_doubt: bool| Bounded::new(f64::from(u8::from(holds)), f64::from(u8::from(in_doubt)));
    let compared = |holds: bool| {
        let slack = a.reach() + b.reach();
        truth(holds, slack > 0.0 && (a.value - b.value).abs() <= slack)
    };
    match function {
        Neg => -a,
        Abs => a.abs(),
        Sign => a.monotone(|x| f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)), 0.0),
        Floor => a.monotone(f64::floor, 0.0),
        Ceil => a.monotone(f64::ceil, 0.0),
        Round => a.monotone(f64::round_ties_even, 0.0),
        Trunc => a.monotone(f64::trunc, 0.0),
        IsNan => truth(a.value.is_nan(), a.is_unbounded()),
        Max => a.max(b),
        Min => a.min(b),
        Equal => compared(a.value == b.value),
        Unequal => compared(a.value != b.value),
        Greater => compared(a.value > b.value),
        GreaterOrEqual => compared(a.value >= b.value),
        Select => {
            let (taken, other) = if a.value != 0.0 { (b, c) } else { (c, b) };
            if a.error == 0.0 { taken } else { either(taken, other) }
        }
        _ => unreachable!("{function:?} rounds"),
    }
}

/// The value that is `taken`, with a bound that reaches to the far side of the `other`.
fn either(taken: Bounded, other: Bounded) -> Bounded {
    Bounded::new(1.0, 1.0).if_above(0.0, taken, other)
}

/// atan2. A point that moves by d at a distance r from the origin turns by at most d / (r - d), unless it crosses the cut.
fn angle(y: Bounded, x: Bounded) -> Bounded {
    y.combine(x, |y, x| {
        let (moved, distance) = (x.error + y.error, libm::hypot(x.value, y.value));
        let near_the_cut = y.value.abs() <= y.error && x.value <= x.error;
        if near_the_cut || moved >= distance {
            return Bounded::UNBOUNDED;
        }
        Bounded::new(libm::atan2(y.value, x.value), moved / (distance - moved))
    })
}

/// A value that may have overflowed downwards is as good an exponent as any: its exponential is 0 either way.
#[inline]
pub(super) fn as_exponent(x: Bounded) -> Bounded {
    if x.value + x.error < LEAST_EXPONENT { Bounded { range: Range::Inside, ..x } } else { x.operand() }
}

#[inline]
pub(super) fn flushed_exp(x: f64) -> f64 {
    if x < LEAST_EXPONENT { 0.0 } else { libm::exp(x) }
}

/// More than was lost if `value` is a 0 that stands for something tiny.
#[inline]
pub(super) fn flushed_error(value: f64) -> f64 {
    if value == 0.0 { 1e-99 } else { 0.0 }
}

/// At least exp(x) - 1, for x >= 0.
#[inline]
pub(super) fn relative_growth(x: f64) -> f64 {
    if x < 0.5 { x + x * x * 0.6 } else { libm::expm1(x) }
}
