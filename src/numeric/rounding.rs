//! How an f32 result becomes an f16.

use half::f16;
use serde::{Deserialize, Serialize};

use super::Generator;
use super::halves::narrow_to_nearest;

/// How results are rounded to f16. Results in f32 always round to nearest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Rounding {
    /// To the nearest value, ties to even.
    #[default]
    Nearest,
    /// To one of the two neighbours, the nearer being the likelier in proportion. Magnitudes under 2^-25
    /// give 0. Every two values rounded use one output of the worker's generator, whatever they are.
    Stochastic,
}

/// What an f16 result becomes when it would be infinite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Overflow {
    /// Infinity, as IEEE 754 has it.
    #[default]
    Infinity,
    /// The largest finite value of that sign, 65504.
    Saturate,
    /// NaN.
    Nan,
}

const INFINITY_BITS: u32 = 0x7c00;

/// Rounds `values` into `out`, and tells whether a finite one overflowed.
pub(crate) fn narrow(
    values: &[f32],
    out: &mut [f16],
    rounding: Rounding,
    overflow: Overflow,
    generator: &mut Generator,
) -> bool {
    match rounding {
        Rounding::Nearest => narrow_to_nearest(values, out),
        Rounding::Stochastic => {
            for (pair, out) in values.chunks(2).zip(out.chunks_mut(2)) {
                let noise = generator.next_u64();
                for (lane, (&value, out)) in pair.iter().zip(out).enumerate() {
                    *out = round_with_noise(value, (noise >> (32 * lane)) as u32);
                }
            }
        }
    }
    // A fold rather than `any`, so that the common case is one vector pass.
    if !out.iter().fold(false, |found, x| found | x.is_infinite()) {
        return false;
    }
    let mut overflowed = false;
    for (value, out) in values.iter().zip(out).filter(|(_, out)| out.is_infinite()) {
        overflowed |= value.is_finite();
        *out = match overflow {
            Overflow::Infinity => *out,
            Overflow::Saturate => f16::MAX.copysign(*out),
            Overflow::Nan => f16::NAN,
        };
    }
    overflowed
}

/// Adds noise below the last bit that f16 keeps, and truncates.
#[inline]
fn round_with_noise(value: f32, noise: u32) -> f16 {
    const LEAST_NORMAL_EXPONENT: u32 = 127 - 14;
    if value.is_nan() {
        return f16::NAN;
    }
    let magnitude = value.abs().to_bits();
    let exponent = magnitude >> 23;
    let bits = if exponent >= LEAST_NORMAL_EXPONENT {
        (((magnitude + (noise & 0x1fff)) >> 13) - ((127 - 15) << 10)).min(INFINITY_BITS)
    } else {
        let dropped = 13 + LEAST_NORMAL_EXPONENT - exponent;
        let significand = (magnitude & 0x7f_ffff) | 0x80_0000;
        if dropped > 24 { 0 } else { (significand + (noise & ((1 << dropped) - 1))) >> dropped }
    };
    f16::from_bits(bits as u16 | (u16::from(value.is_sign_negative()) << 15))
}

/// The nearest f16. Going through an f32 that is rounded to odd avoids rounding twice.
pub(super) fn f16_from_f64(value: f64) -> f16 {
    let single = value as f32;
    if !single.is_finite() || f64::from(single) == value {
        return f16::from_f32(single);
    }
    let truncated = single.to_bits() - u32::from(f64::from(single).abs() > value.abs());
    f16::from_f32(f32::from_bits(truncated | 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f64_is_rounded_once() {
        let just_above_a_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-30);
        assert_eq!(f16_from_f64(just_above_a_tie).to_f64(), 1.0 + 2f64.powi(-10));
        assert_eq!(f16_from_f64(-just_above_a_tie).to_f64(), -1.0 - 2f64.powi(-10));
        assert_eq!(f16_from_f64(1.0 + 3.0 * 2f64.powi(-11) - 2f64.powi(-30)).to_f64(), 1.0 + 2f64.powi(-10));
        assert_eq!(f16_from_f64(1e-300).to_f64(), 0.0);
    }

    #[test]
    fn no_noise_moves_an_exact_value() {
        for exact in (0..=u16::MAX).map(f16::from_bits).filter(|x| !x.is_nan()) {
            for noise in [0, 0x5555_5555, u32::MAX] {
                assert_eq!(round_with_noise(exact.to_f32(), noise).to_bits(), exact.to_bits());
            }
        }
    }

    #[test]
    fn overflow_follows_the_mode() {
        let rounded = |overflow| {
            let (mut out, mut generator) = ([f16::ZERO; 2], Generator::from_state([1, 0, 2, 0]));
            assert!(narrow(&[-65520.0, 65519.0], &mut out, Rounding::Nearest, overflow, &mut generator));
            assert_eq!(out[1], f16::MAX);
            out[0]
        };
        assert_eq!(rounded(Overflow::Infinity), f16::NEG_INFINITY);
        assert_eq!(rounded(Overflow::Saturate), f16::MIN);
        assert!(rounded(Overflow::Nan).is_nan());
    }
}
