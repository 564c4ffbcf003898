//! The floating-point formats, described apart from the device so that the two share no mistake.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A floating-point format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Float {
    /// IEEE binary32.
    #[default]
    F32,
    /// IEEE binary16.
    F16,
}

/// 2^exponent, for the exponent of a normal f64.
pub(crate) fn pow2(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Float {
    /// Significant bits, the hidden one included.
    pub(crate) fn precision(self) -> i32 {
        match self {
            Self::F32 => 24,
            Self::F16 => 11,
        }
    }

    pub(crate) fn max_exponent(self) -> i32 {
        match self {
            Self::F32 => 127,
            Self::F16 => 15,
        }
    }

    /// The largest finite value.
    pub fn largest(self) -> f64 {
        pow2(self.max_exponent() + 1) * (1.0 - pow2(-self.precision()))
    }

    /// The least positive normal value.
    pub fn least_normal(self) -> f64 {
        pow2(1 - self.max_exponent())
    }

    /// The least positive value, which is also the spacing of the subnormals.
    pub fn least(self) -> f64 {
        pow2(2 - self.max_exponent() - self.precision())
    }

    /// The value of this format nearest to `x`, ties to even, in one rounding.
    pub fn round(self, x: f64) -> f64 {
        if self == Self::F32 || !x.is_finite() {
            return f64::from(x as f32);
        }
        let exponent = (x.abs().max(self.least_normal()).to_bits() >> 52) as i32 - 1023;
        let spacing = pow2(exponent + 1 - self.precision());
        let rounded = (x / spacing).round_ties_even() * spacing;
        if rounded.abs() > self.largest() { f64::INFINITY.copysign(x) } else { rounded }
    }
}

impl fmt::Display for Float {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
        })
    }
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn limits_are_those_of_the_formats() {
        let limits = |float: Float| [float.largest(), float.least_normal(), float.least()];
        assert_eq!(limits(Float::F32), [f32::MAX, f32::MIN_POSITIVE, f32::from_bits(1)].map(f64::from));
        assert_eq!(limits(Float::F16), [f16::MAX, f16::MIN_POSITIVE, f16::from_bits(1)].map(f64::from));
    }

    #[test]
    fn f16_rounds_once_at_every_midpoint() {
        for bits in 0..f16::MAX.to_bits() {
            let [low, high] = [bits, bits + 1].map(|bits| f16::from_bits(bits).to_f64());
            let middle = (low + high) / 2.0;
            assert_eq!(Float::F16.round(middle), if bits % 2 == 0 { low } else { high });
            assert_eq!(Float::F16.round(middle.next_down()), low);
            assert_eq!(Float::F16.round(-middle.next_up()), -high);
        }
        assert_eq!(Float::F16.round(65519.9), 65504.0);
        assert_eq!(Float::F16.round(65520.0), f64::INFINITY);
    }
}
