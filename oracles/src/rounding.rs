//! Rounding an f64 to a narrower IEEE format, in one step.
//!
//! Near any `x` a format's values are the whole multiples of a power of two, the spacing. Dividing and
//! multiplying by it are exact, so the only rounding is that of the quotient to a whole number.

/// An IEEE binary format, with subnormals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Precision {
    fraction_bits: i32,
    greatest_exponent: i32,
}

impl Precision {
    /// binary16
    pub const F16: Self = Self { fraction_bits: 10, greatest_exponent: 15 };
    /// binary32
    pub const F32: Self = Self { fraction_bits: 23, greatest_exponent: 127 };

    /// The greatest finite value.
    pub fn largest(self) -> f64 {
        libm::ldexp(2.0 - libm::ldexp(1.0, -self.fraction_bits), self.greatest_exponent)
    }

    /// The gap between the format's values from a finite `|x|` upwards; at 0, the least subnormal.
    pub fn spacing(self, x: f64) -> f64 {
        let exponent = libm::ilogb(x).max(1 - self.greatest_exponent);
        libm::ldexp(1.0, exponent - self.fraction_bits)
    }

    /// The nearest value, with ties to even and overflow to infinity.
    pub fn round(self, x: f64) -> f64 {
        let rounded = self.to_multiple(x, f64::round_ties_even);
        if rounded.abs() > self.largest() { f64::INFINITY.copysign(x) } else { rounded }
    }

    /// The nearest values at or below, and at or above. They are both `x` if the format holds it; past the
    /// finite range one is infinite.
    pub fn neighbours(self, x: f64) -> (f64, f64) {
        if x.is_finite() && x > self.largest() {
            (self.largest(), f64::INFINITY)
        } else if x.is_finite() && x < -self.largest() {
            (f64::NEG_INFINITY, -self.largest())
        } else {
            (self.to_multiple(x, f64::floor), self.to_multiple(x, f64::ceil))
        }
    }

    fn to_multiple(self, x: f64, to_whole: fn(f64) -> f64) -> f64 {
        if x.is_finite() { to_whole(x / self.spacing(x)) * self.spacing(x) } else { x }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    #[test]
    fn f16_edges() {
        let two = |power| 2f64.powi(power);
        for (x, expected) in [
            (1.0 + two(-11), 1.0),
            (1.0 + two(-11) + two(-30), 1.0 + two(-10)),
            (1.0 + 3.0 * two(-11), 1.0 + two(-9)),
            (65519.9, 65504.0),
            (-65520.0, f64::NEG_INFINITY),
            (two(-25), 0.0),
            (1.01 * two(-25), two(-24)),
            (-0.0, -0.0),
        ] {
            assert_eq!(Precision::F16.round(x).to_bits(), expected.to_bits(), "{x}");
        }
        assert!(Precision::F16.round(f64::NAN).is_nan());
        assert_eq!(Precision::F16.neighbours(-2047.5), (-2048.0, -2047.0));
        assert_eq!(Precision::F16.neighbours(2048.0), (2048.0, 2048.0));
        assert_eq!(Precision::F16.neighbours(1e9), (65504.0, f64::INFINITY));
    }

    proptest! {
        #![proptest_config(seeded(2048))]

        #[test]
        fn f32_agrees_with_the_hardware(fraction in -2.0..2.0, exponent in -155..132) {
            let x = libm::ldexp(fraction, exponent);
            let nearest = x as f32;
            prop_assert_eq!(Precision::F32.round(x), f64::from(nearest));
            let below = if f64::from(nearest) > x { nearest.next_down() } else { nearest };
            let above = if f64::from(nearest) < x { nearest.next_up() } else { nearest };
            prop_assert_eq!(Precision::F32.neighbours(x), (below.into(), above.into()));
        }
    }
}
