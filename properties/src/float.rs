//! The number formats, described by the oracles' table and not the device's, so that the two share no mistake.

use std::fmt;

use serde::{Deserialize, Serialize};
use tilewright::DType;
use tilewright_oracles::integer::Integer;
use tilewright_oracles::rounding::Precision;

macro_rules! floats {
    ($($(#[$attribute:meta])* $float:ident: $name:literal,)*) => {
        /// A floating-point format.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Float {
            $($(#[$attribute])* #[serde(rename = $name)] $float,)*
        }

        impl Float {
            /// Every format.
            pub const ALL: &[Self] = &[$(Self::$float),*];

            /// The device's type of this format.
            pub const fn dtype(self) -> DType {
                [$(DType::$float),*][self as usize]
            }

            #[inline]
            pub(crate) const fn oracle(self) -> &'static Precision {
                const ROWS: &[Precision] = &[$(Precision::$float),*];
                &ROWS[self as usize]
            }
        }
    };
}

// Each has its namesakes among the device's types and in the oracles' table.
floats! {
    /// IEEE binary32.
    #[default]
    F32: "f32",
    /// IEEE binary16.
    F16: "f16",
    /// bfloat16.
    BF16: "bf16",
    /// float8 E4M3FN.
    F8E4M3FN: "f8e4m3fn",
    /// float8 E4M3FNUZ.
    F8E4M3FNUZ: "f8e4m3fnuz",
    /// float8 E5M2.
    F8E5M2: "f8e5m2",
    /// float8 E5M2FNUZ.
    F8E5M2FNUZ: "f8e5m2fnuz",
}

/// Each integer type of the device, with the oracle's arithmetic for it.
pub(crate) const INTEGERS: &[(DType, Integer)] = &[
    (DType::U8, Integer::U8),
    (DType::I32, Integer::I32),
    (DType::U32, Integer::U32),
    (DType::I64, Integer::I64),
    (DType::I8, Integer::I8),
    (DType::I16, Integer::I16),
    (DType::U16, Integer::U16),
    (DType::U64, Integer::U64),
];

const _: () = assert!(
    Float::ALL.len() + INTEGERS.len() + [DType::Bool, DType::F64].len() == DType::ALL.len(),
    "each of the device's types needs a row in this file, or no property would draw it"
);

/// 2^exponent, for the exponent of a normal f64.
#[inline]
pub(crate) fn pow2(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

impl Float {
    /// The format of a product of such operands.
    pub(crate) fn of_product(self) -> Self {
        if self.dtype().is_storage_only() { Self::F32 } else { self }
    }

    /// Whether results are rounded to it from f32, under the device's options.
    pub(crate) const fn is_narrow(self) -> bool {
        self.precision() < Self::F32.precision()
    }

    /// Significant bits, the hidden one included.
    pub(crate) const fn precision(self) -> i32 {
        self.oracle().significant_bits()
    }

    /// The exponents of the least positive value and of the largest.
    pub(crate) fn exponents(self) -> (i32, i32) {
        let (least_normal, greatest) = self.oracle().exponents();
        (least_normal + 1 - self.precision(), greatest)
    }

    /// The largest finite value.
    pub fn largest(self) -> f64 {
        self.oracle().largest()
    }

    /// The least positive normal value.
    pub fn least_normal(self) -> f64 {
        pow2(self.oracle().exponents().0)
    }

    /// The least positive value, which is also the spacing of the subnormals.
    pub fn least(self) -> f64 {
        pow2(self.exponents().0)
    }

    /// The value of this format nearest to `x`, ties to even, in one rounding.
    pub fn round(self, x: f64) -> f64 {
        if self.is_narrow() { self.oracle().round(x) } else { f64::from(x as f32) }
    }
}

impl fmt::Display for Float {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dtype().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn limits_are_those_of_the_formats() {
        let limits = |float: Float| [float.largest(), float.least_normal(), float.least()];
        assert_eq!(limits(Float::F32), [f32::MAX, f32::MIN_POSITIVE, f32::from_bits(1)].map(f64::from));
        assert_eq!(limits(Float::F16), [f16::MAX, f16::MIN_POSITIVE, f16::from_bits(1)].map(f64::from));
        assert_eq!(limits(Float::BF16), [bf16::MAX, bf16::MIN_POSITIVE, bf16::from_bits(1)].map(f64::from));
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
