//! Slices between f32 and the narrow floats, under the engine's modes of rounding and of overflow.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use serde::{Deserialize, Serialize};

use super::encoding::Encoding;
use super::{Generator, Simd, halves};

/// How results are rounded to f16, bf16 and FP8. Results in f32 always round to nearest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Rounding {
    /// To the nearest value, ties to even.
    #[default]
    Nearest,
    /// To one of the two neighbours, the nearer being the likelier in proportion. Magnitudes under half of the least
    /// value give 0, except in bf16. Every two values rounded use one output of the worker's generator, whatever
    /// they are.
    Stochastic,
}

/// What a result in f16, bf16 or FP8 becomes when it would be infinite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Overflow {
    /// Infinity, as IEEE 754 has it; NaN in a type that has none.
    #[default]
    Infinity,
    /// The largest finite value of that sign, which is 65504 in f16.
    Saturate,
    /// NaN.
    Nan,
}

/// What holds one code.
trait Word: Pod + Into<u32> {
    fn of(code: u32) -> Self;
}

impl Word for u8 {
    fn of(code: u32) -> u8 {
        code as u8
    }
}

impl Word for u16 {
    fn of(code: u32) -> u16 {
        code as u16
    }
}

/// One element of `codes`.
#[inline]
pub(crate) fn widen_one(encoding: Encoding, codes: &[u8], index: usize) -> f32 {
    encoding.decode(match encoding.size() {
        1 => codes[index].into(),
        _ => cast_slice::<u8, u16>(codes)[index].into(),
    })
}

/// Fills `out` from as many `codes`.
pub(crate) fn widen(encoding: Encoding, codes: &[u8], out: &mut [f32]) {
    fn each<W: Word>(encoding: Encoding, codes: &[W], out: &mut [f32]) {
        Simd::new(false).dispatch(
            #[inline(always)]
            move || {
                for (out, &code) in out.iter_mut().zip(codes) {
                    *out = encoding.decode(code.into());
                }
            },
        )
    }
    match encoding.size() {
        _ if encoding == Encoding::BINARY16 => halves::widen(cast_slice(codes), out),
        1 => each(encoding, codes, out),
        _ => each::<u16>(encoding, cast_slice(codes), out),
    }
}

/// One way of rounding to one format.
#[derive(Clone, Copy)]
pub(crate) struct Narrowing {
    pub encoding: Encoding,
    pub rounding: Rounding,
    pub overflow: Overflow,
    pub simd: Simd,
}

impl Narrowing {
    /// Rounds `values` into as many `codes`, and tells whether a finite one overflowed.
    pub fn apply(self, values: &[f32], codes: &mut [u8], generator: &mut Generator) -> bool {
        self.simd.dispatch(
            #[inline(always)]
            move || match self.encoding.size() {
                1 => self.into_words(values, codes, generator),
                _ => self.into_words::<u16>(values, cast_slice_mut(codes), generator),
            },
        )
    }

    #[inline(always)]
    fn into_words<W: Word>(self, values: &[f32], out: &mut [W], generator: &mut Generator) -> bool {
        let encoding = self.encoding;
        match self.rounding {
            Rounding::Nearest => to_nearest(encoding, values, out),
            Rounding::Stochastic => {
                for (pair, out) in values.chunks(2).zip(out.chunks_mut(2)) {
                    let noise = generator.next_u64();
                    for (lane, (&value, out)) in pair.iter().zip(out).enumerate() {
                        *out = W::of(encoding.with_noise(value, (noise >> (32 * lane)) as u32));
                    }
                }
            }
        }
        // A fold rather than `any`, so that the common case is one vector pass. Nothing else can overflow.
        let largest = encoding.largest();
        if !values.iter().fold(false, |found, x| found | (x.abs() > largest)) {
            return false;
        }
        let mut overflowed = false;
        for (&value, out) in values.iter().zip(out) {
            if encoding.is_finite((*out).into()) || value.is_nan() {
                continue;
            }
            overflowed |= value.is_finite();
            *out = match self.overflow {
                Overflow::Infinity => *out,
                Overflow::Saturate => W::of(encoding.nearest(largest.copysign(value))),
                Overflow::Nan => W::of(encoding.nan()),
            };
        }
        overflowed
    }
}

#[inline(always)]
fn to_nearest<W: Word>(encoding: Encoding, values: &[f32], out: &mut [W]) {
    if encoding == Encoding::BINARY16 {
        return halves::narrow_to_nearest(values, cast_slice_mut(out));
    }
    for (out, &value) in out.iter_mut().zip(values) {
        *out = W::of(encoding.nearest(value));
    }
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;
    use crate::numeric::DType;

    #[test]
    fn no_noise_moves_an_exact_value() {
        for encoding in DType::ALL.iter().filter_map(|dtype| Some(dtype.narrow()?.encoding)) {
            for code in (0..1 << (8 * encoding.size())).filter(|&code| !encoding.decode(code).is_nan()) {
                for noise in [0, 0x5555_5555, u32::MAX] {
                    assert_eq!(encoding.with_noise(encoding.decode(code), noise), code);
                }
            }
        }
    }

    #[test]
    fn overflow_follows_the_mode() {
        let rounded = |overflow| {
            let (mut out, mut generator) = ([f16::ZERO; 2], Generator::from_state([1, 0, 2, 0]));
            let (encoding, simd) = (Encoding::BINARY16, Simd::new(false));
            let narrowing = Narrowing { encoding, rounding: Rounding::Nearest, overflow, simd };
            assert!(narrowing.apply(&[-65520.0, 65519.0], cast_slice_mut(&mut out), &mut generator));
            assert_eq!(out[1], f16::MAX);
            out[0]
        };
        assert_eq!(rounded(Overflow::Infinity), f16::NEG_INFINITY);
        assert_eq!(rounded(Overflow::Saturate), f16::MIN);
        assert!(rounded(Overflow::Nan).is_nan());
    }
}
