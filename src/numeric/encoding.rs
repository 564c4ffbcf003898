//! The bits of a float that is narrower than f32: a sign, an exponent and a fraction, with subnormals.
//!
//! A *code* is those bits as a number. Without its sign, it counts the format's values upwards from 0.

/// Which codes are not finite numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Specials {
    /// The greatest exponent holds the infinities and NaN.
    Ieee,
    /// There is no infinity, and the last code of either sign is NaN.
    NanAtTop,
    /// There is no infinity, and the code of -0 is NaN.
    NanForMinusZero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Encoding {
    exponent_bits: u32,
    fraction_bits: u32,
    bias: u32,
    specials: Specials,
}

const SINGLE_FRACTION_BITS: u32 = f32::MANTISSA_DIGITS - 1;
const SINGLE_BIAS: u32 = f32::MAX_EXP as u32 - 1;

impl Encoding {
    /// The one that hosts have instructions for.
    pub const BINARY16: Self = Self::new(5, 10, 15, Specials::Ieee);

    pub const fn new(exponent_bits: u32, fraction_bits: u32, bias: u32, specials: Specials) -> Self {
        assert!(matches!(1 + exponent_bits + fraction_bits, 8 | 16), "a code fills one byte or two");
        Self { exponent_bits, fraction_bits, bias, specials }
    }

    pub fn least_normal(self) -> f32 {
        self.decode(1 << self.fraction_bits)
    }

    /// Bytes per code.
    #[inline]
    pub const fn size(self) -> usize {
        (1 + self.exponent_bits + self.fraction_bits) as usize / 8
    }

    #[inline]
    fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    #[inline]
    fn largest_code(self) -> u32 {
        match self.specials {
            Specials::Ieee => self.sign_bit() - (1 << self.fraction_bits) - 1,
            Specials::NanAtTop => self.sign_bit() - 2,
            Specials::NanForMinusZero => self.sign_bit() - 1,
        }
    }

    pub fn largest(self) -> f32 {
        self.decode(self.largest_code())
    }

    #[inline]
    pub fn nan(self) -> u32 {
        match self.specials {
            Specials::Ieee => self.largest_code() + 1 + (1 << (self.fraction_bits - 1)),
            Specials::NanAtTop | Specials::NanForMinusZero => self.largest_code() + 1,
        }
    }

    #[inline]
    pub fn is_finite(self, code: u32) -> bool {
        match self.specials {
            Specials::Ieee | Specials::NanAtTop => code & !self.sign_bit() <= self.largest_code(),
            Specials::NanForMinusZero => code != self.sign_bit(),
        }
    }

    /// How many values a finite code lies above zero.
    pub fn rank(self, code: u32) -> i32 {
        let magnitude = (code & !self.sign_bit()) as i32;
        if code & self.sign_bit() == 0 { magnitude } else { -magnitude }
    }

    /// The code of a rank that is within the finite range.
    pub fn of_rank(self, rank: i32) -> u32 {
        rank.unsigned_abs() | if rank < 0 { self.sign_bit() } else { 0 }
    }

    #[inline(always)]
    pub fn decode(self, code: u32) -> f32 {
        let magnitude = code & !self.sign_bit();
        // In f32's fields the bits mean the value times a power of two, subnormals included.
        let shifted = f32::from_bits(magnitude << (SINGLE_FRACTION_BITS - self.fraction_bits));
        let finite = shifted * f32::from_bits((2 * SINGLE_BIAS - self.bias) << SINGLE_FRACTION_BITS);
        let is_infinite = self.specials == Specials::Ieee && magnitude == self.largest_code() + 1;
        let special = if is_infinite { f32::INFINITY } else { f32::NAN };
        let value = if self.is_finite(code) { finite } else { special };
        if code & self.sign_bit() == 0 { value } else { -value }
    }

    /// The code nearest to `value`, with ties to even.
    #[inline(always)]
    pub fn nearest(self, value: f32) -> u32 {
        self.encode(value, |bits, dropped| (1 << (dropped - 1)) - 1 + (bits >> dropped & 1))
    }

    /// Adds noise below the last bit that is kept, and truncates.
    #[inline(always)]
    pub fn with_noise(self, value: f32, noise: u32) -> u32 {
        self.encode(value, |_, dropped| noise & ((1 << dropped) - 1))
    }

    /// Drops the low bits of the magnitude, after adding `carry(bits, dropped)` to them. What is then too large
    /// becomes infinite, or NaN where there is no infinity. Under half of the least value, it is 0.
    #[inline(always)]
    fn encode(self, value: f32, carry: impl Fn(u32, u32) -> u32) -> u32 {
        let (magnitude, offset) = (value.abs().to_bits(), SINGLE_BIAS - self.bias);
        // A subnormal result has the least normal exponent, and so loses more of its significand.
        let exponent = (magnitude >> SINGLE_FRACTION_BITS).max(1);
        let bits = magnitude - ((exponent - 1).min(offset) << SINGLE_FRACTION_BITS);
        let dropped = SINGLE_FRACTION_BITS - self.fraction_bits + (offset + 1).saturating_sub(exponent);
        let rounded =
            if dropped > f32::MANTISSA_DIGITS { 0 } else { (bits + carry(bits, dropped)) >> dropped };
        let code = rounded.min(self.largest_code() + 1);
        let is_signed = value.is_sign_negative() && (code != 0 || self.specials != Specials::NanForMinusZero);
        if value.is_nan() { self.nan() } else { code | if is_signed { self.sign_bit() } else { 0 } }
    }
}

/// An f32 from which a narrower format rounds as it would from `value`: it is truncated, and its last bit is set if
/// anything was lost.
pub(crate) fn rounded_to_odd(value: f64) -> f32 {
    let single = value as f32;
    if !single.is_finite() || f64::from(single) == value {
        return single;
    }
    f32::from_bits((single.to_bits() - u32::from(f64::from(single).abs() > value.abs())) | 1)
}

/// Likewise for an integer.
pub(crate) fn integer_rounded_to_odd(value: i128) -> f32 {
    let single = value as f32;
    if single as i128 == value {
        return single;
    }
    f32::from_bits((single.to_bits() - u32::from((single as i128).abs() > value.abs())) | 1)
}
