//! Rounding, with a format's constants worked out once for a whole tensor.

use tilewright::DType;

use crate::bound::{Bounded, Range, Rounding, grain};
use crate::device::values;
use crate::float::{Float, pow2};

#[derive(Clone, Copy, Debug)]
pub(super) struct Format {
    /// The largest relative error in the normal range, and the largest absolute error below it.
    pub(super) unit: f64,
    pub(super) underflow: f64,
    /// The magnitudes from which a negative value and a positive one may leave the range.
    limits: [f64; 2],
    has_infinity: bool,
    /// It holds numbers of this many bits, down to multiples of two to the power `least_grain`.
    precision: i32,
    least_grain: i32,
}

impl Format {
    /// Processors flush subnormals of f32 and bf16 to zero, so the error there is the least normal value.
    pub(super) fn float(float: Float) -> Self {
        let rounding = Rounding::nearest(float);
        let flushed = float.least_normal() == Float::F32.least_normal();
        Self {
            unit: rounding.unit(),
            underflow: if flushed { float.least_normal() } else { rounding.underflow() },
            limits: [rounding.overflow_thresholds().0; 2],
            has_infinity: float.oracle().has_infinity(),
            precision: float.precision(),
            least_grain: float.exponents().0,
        }
    }

    /// The ideal value is itself rounded to f64, so the unit covers two roundings. That also means that no result shows
    /// whether it was rounded, and only one that f32 would hold is taken to be exact.
    pub(super) fn double() -> Self {
        Self {
            unit: f64::EPSILON,
            underflow: pow2(-1000),
            limits: [pow2(1000); 2],
            ..Self::float(Float::F32)
        }
    }

    /// f32's range with 11 bits, the others being rounded away or cut off.
    pub(super) fn tf32() -> Self {
        Self { unit: pow2(-10), precision: 11, ..Self::float(Float::F32) }
    }

    /// Integers are never rounded. One that wraps, or that f64 does not hold, has no bound.
    pub(super) fn integer(dtype: DType) -> Self {
        let (least, greatest) = if dtype == DType::Bool { (0, 1) } else { values::limits(dtype) };
        let limits = [1 - least, greatest + 1].map(|limit| (limit as f64).min(pow2(53)));
        Self { unit: 0.0, underflow: 0.0, limits, has_infinity: false, precision: 53, least_grain: 0 }
    }

    #[inline]
    pub(super) fn holds(&self, x: f64) -> bool {
        let exponent = (x.abs().to_bits() >> 52) as i32 - 1023;
        grain(x) >= self.least_grain.max(exponent + 1 - self.precision) && x.abs() < self.limit(x)
    }

    #[inline]
    fn limit(&self, x: f64) -> f64 {
        self.limits[usize::from(x > 0.0)]
    }

    /// `x`, which may be rounded. If it is exact and `trusting` is set, it moves only if the format does not hold it.
    #[inline]
    pub(super) fn round(&self, x: Bounded, trusting: bool) -> Bounded {
        if x.error == 0.0 && (x.value == 0.0 || trusting && self.holds(x.value)) {
            return x;
        }
        if self.unit == 0.0 {
            return if x.value.abs() < self.limit(x.value) { x } else { Bounded::UNBOUNDED };
        }
        self.perturb(x, self.unit, self.underflow)
    }

    /// Adds a relative and an absolute error, and notes whether the result may overflow.
    #[inline]
    pub(super) fn perturb(&self, x: Bounded, relative: f64, absolute: f64) -> Bounded {
        let (size, limit) = (x.value.abs(), self.limit(x.value));
        let error = x.error + (relative * (size + x.error)).max(absolute);
        // The last rounding decides on overflow, so it does not count towards it.
        if size + error - self.unit * size < limit {
            Bounded { error, ..x }
        } else if x.value.is_nan() || x.value.is_infinite() && self.has_infinity {
            Bounded::exact(x.value)
        } else if self.has_infinity && error - size < limit {
            Bounded { value: x.value, error, range: Range::MayOverflow(f64::INFINITY.copysign(x.value)) }
        } else {
            Bounded::UNBOUNDED
        }
    }
}
