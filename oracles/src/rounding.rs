//! Rounding an f64 to a narrower format, in one step.
//!
//! Near any `x` a format's values are the whole multiples of a power of two, the spacing. Dividing and
//! multiplying by it are exact, so the only rounding is that of the quotient to a whole number.

/// A binary floating-point format, with subnormals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Precision {
    fraction_bits: i32,
    least_exponent: i32,
    /// The greatest finite value is this whole number times 2 to this power.
    largest: (u32, i32),
    has_infinity: bool,
    has_minus_zero: bool,
}

impl Precision {
    /// binary16
    pub const F16: Self = Self::ieee(10, -14, (2047, 5));
    /// binary32
    pub const F32: Self = Self::ieee(23, -126, (16_777_215, 104));
    /// bfloat16
    pub const BF16: Self = Self::ieee(7, -126, (255, 120));
    /// float8 E4M3FN, which ends at 448.
    pub const F8E4M3FN: Self = Self { has_infinity: false, ..Self::ieee(3, -6, (14, 5)) };
    /// float8 E4M3FNUZ, which ends at 240.
    pub const F8E4M3FNUZ: Self =
        Self { has_infinity: false, has_minus_zero: false, ..Self::ieee(3, -7, (15, 4)) };
    /// float8 E5M2, which ends at 57344.
    pub const F8E5M2: Self = Self::ieee(2, -14, (7, 13));
    /// float8 E5M2FNUZ, which ends at 57344.
    pub const F8E5M2FNUZ: Self =
        Self { has_infinity: false, has_minus_zero: false, ..Self::ieee(2, -15, (7, 13)) };

    const fn ieee(fraction_bits: i32, least_exponent: i32, largest: (u32, i32)) -> Self {
        Self { fraction_bits, least_exponent, largest, has_infinity: true, has_minus_zero: true }
    }

    /// Significant bits, the hidden one included.
    pub const fn significant_bits(self) -> i32 {
        self.fraction_bits + 1
    }

    /// The exponents of the least normal value and of the greatest finite one.
    pub const fn exponents(self) -> (i32, i32) {
        (self.least_exponent, self.largest.1 + self.fraction_bits)
    }

    /// Whether it has infinities. If not, NaN takes their place.
    pub const fn has_infinity(self) -> bool {
        self.has_infinity
    }

    /// The greatest finite value.
    #[inline]
    pub fn largest(self) -> f64 {
        f64::from(self.largest.0) * power_of_two(self.largest.1)
    }

    /// The gap between the format's values from a finite `|x|` upwards; at 0, the least subnormal.
    pub fn spacing(self, x: f64) -> f64 {
        let exponent = (x.abs().to_bits() >> 52) as i32 - 1023;
        power_of_two(exponent.max(self.least_exponent) - self.fraction_bits)
    }

    /// The nearest value, with ties to even and overflow to infinity.
    pub fn round(self, x: f64) -> f64 {
        self.held(self.to_multiple(x, f64::round_ties_even))
    }

    /// The nearest values at or below, and at or above. They are both `x` if the format holds it; past the
    /// finite range one is infinite.
    pub fn neighbours(self, x: f64) -> (f64, f64) {
        if x.is_finite() && x > self.largest() {
            (self.largest(), self.held(f64::INFINITY))
        } else if x.is_finite() && x < -self.largest() {
            (self.held(f64::NEG_INFINITY), -self.largest())
        } else {
            (self.held(self.to_multiple(x, f64::floor)), self.held(self.to_multiple(x, f64::ceil)))
        }
    }

    /// The bits of the value nearest to `x`, in a format of this `width`; none for NaN, which may have many. Below the
    /// sign, they count the format's values from 0 upwards.
    pub fn bits_of(self, x: f64, width: u32) -> Option<u64> {
        let x = Some(self.round(x)).filter(|x| !x.is_nan())?;
        let size = x.abs().min(self.largest());
        let doublings = libm::ilogb(self.spacing(size) / self.spacing(0.0)) as u64;
        let count = (doublings << self.fraction_bits)
            + (size / self.spacing(size)) as u64
            + u64::from(x.is_infinite());
        Some(u64::from(x.is_sign_negative()) << (width - 1) | count)
    }

    /// The value that has these bits, in a format of this `width`.
    pub fn value_of_bits(self, bits: u64, width: u32) -> f64 {
        let (is_negative, count) = (bits >> (width - 1) == 1, bits % (1 << (width - 1)));
        let (exponent, fraction) = (count >> self.fraction_bits, count % (1 << self.fraction_bits));
        let significand = fraction + (exponent.min(1) << self.fraction_bits);
        let size = match significand as f64 * self.spacing(0.0) * power_of_two(exponent.max(1) as i32 - 1) {
            size if size > self.largest() && self.has_infinity && fraction == 0 => f64::INFINITY,
            size if size > self.largest() || (count == 0 && is_negative && !self.has_minus_zero) => f64::NAN,
            size => size,
        };
        if is_negative { -size } else { size }
    }

    /// What the format makes of a multiple of its spacing.
    fn held(self, x: f64) -> f64 {
        if x.abs() > self.largest() {
            if self.has_infinity { f64::INFINITY.copysign(x) } else { f64::NAN }
        } else if x == 0.0 && !self.has_minus_zero {
            0.0
        } else {
            x
        }
    }

    fn to_multiple(self, x: f64, to_whole: fn(f64) -> f64) -> f64 {
        if x.is_finite() { to_whole(x / self.spacing(x)) * self.spacing(x) } else { x }
    }
}

/// For the exponent of a normal f64.
#[inline]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use proptest::prelude::*;

    #[test]
    fn bits_are_those_of_the_language() {
        for bits in (0..=u32::MAX).step_by(65_521).chain([0x7f80_0000, 0x8000_0000]) {
            let (x, ours) = (f64::from(f32::from_bits(bits)), Precision::F32.value_of_bits(bits.into(), 32));
            assert!(ours.to_bits() == x.to_bits() || (ours.is_nan() && x.is_nan()), "{bits:x}");
            assert_eq!(Precision::F32.bits_of(x, 32), (!x.is_nan()).then_some(bits.into()));
        }
    }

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

    #[test]
    fn edges_of_the_formats_without_infinity() {
        assert_eq!([464.0, 464.1].map(|x| Precision::F8E4M3FN.round(x).to_string()), ["448", "NaN"]);
        assert_eq!([247.9, 248.0].map(|x| Precision::F8E4M3FNUZ.round(x).to_string()), ["240", "NaN"]);
        assert_eq!([-1e-9, -0.0].map(|x| Precision::F8E5M2FNUZ.round(x).to_string()), ["0", "0"]);
        assert_eq!([-1e-9, 61440.0].map(|x| Precision::F8E5M2.round(x).to_string()), ["-0", "inf"]);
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
