//! The Rust types that stand for element types on the host.

use std::fmt;

use half::{bf16, f16};

use super::DType;
use super::encoding::{Encoding, rounded_to_odd};

mod sealed {
    pub trait Sealed {}
}

/// The Rust type that stands for a [`DType`] on the host.
pub trait Element:
    sealed::Sealed + bytemuck::NoUninit + bytemuck::CheckedBitPattern + Default + Send + Sync + fmt::Debug
{
    /// The matching element type.
    const DTYPE: DType;

    /// The nearest float, rounded once; or the integer towards zero, saturating. A float that is too large becomes
    /// infinite, or NaN if its type has no infinity.
    fn from_f64(value: f64) -> Self;

    /// The value as an f64. Only an integer beyond 2^53 is rounded.
    fn to_f64(self) -> f64;
}

const fn encoding(dtype: DType) -> Encoding {
    dtype.narrow().expect("the type is narrow").encoding
}

macro_rules! element {
    (native $type:ty, $dtype:ident) => {
        element!($type, $dtype, |x| x as $type, |x| x as f64);
    };
    (narrow $type:ty, $dtype:ident) => {
        element!(
            $type,
            $dtype,
            |x| <$type>::from_bits(const { encoding(DType::$dtype) }.nearest(rounded_to_odd(x)) as _),
            |x: $type| const { encoding(DType::$dtype) }.decode(x.to_bits().into()).into()
        );
    };
    (byte $dtype:ident) => {
        #[doc = concat!("An element of [`DType::", stringify!($dtype), "`]. [`Element`] converts it.")]
        #[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(transparent)]
        pub struct $dtype(u8);

        impl $dtype {
            /// The value with these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }
        }

        impl fmt::Debug for $dtype {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.to_f64().fmt(f)
            }
        }

        element!(narrow $dtype, $dtype);
    };
    ($type:ty, $dtype:ident, $from:expr, $to:expr) => {
        impl sealed::Sealed for $type {}

        const _: () = assert!(size_of::<$type>() == DType::$dtype.size());

        impl Element for $type {
            const DTYPE: DType = DType::$dtype;

            fn from_f64(value: f64) -> Self {
                $from(value)
            }

            fn to_f64(self) -> f64 {
                $to(self)
            }
        }
    };
}

element!(native f64, F64);
element!(native f32, F32);
element!(narrow f16, F16);
element!(narrow bf16, BF16);
element!(native i8, I8);
element!(native u8, U8);
element!(native i16, I16);
element!(native u16, U16);
element!(native i32, I32);
element!(native u32, U32);
element!(native i64, I64);
element!(native u64, U64);
element!(bool, Bool, |x| x != 0.0, f64::from);

/// The host's types for the FP8 formats.
pub mod fp8 {
    use super::*;

    element!(byte F8E4M3FN);
    element!(byte F8E4M3FNUZ);
    element!(byte F8E5M2);
    element!(byte F8E5M2FNUZ);
}

/// Evaluates `$body` with `$T` naming the [`Element`] of a run-time [`DType`].
macro_rules! with_element {
    (@arms $dtype:expr, $T:ident => $body:expr; $($variant:ident: $type:ty),*) => {
        match $dtype {
            $($crate::numeric::DType::$variant => {
                type $T = $type;
                $body
            })*
        }
    };
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::numeric::with_element!(@arms $dtype, $T => $body;
            F64: f64, F32: f32, F16: half::f16, BF16: half::bf16,
            F8E4M3FN: $crate::fp8::F8E4M3FN, F8E4M3FNUZ: $crate::fp8::F8E4M3FNUZ,
            F8E5M2: $crate::fp8::F8E5M2, F8E5M2FNUZ: $crate::fp8::F8E5M2FNUZ,
            I8: i8, U8: u8, I16: i16, U16: u16, I32: i32, U32: u32, I64: i64, U64: u64, Bool: bool
        )
    };
}
pub(crate) use with_element;

/// Evaluates `$body` with `$T` naming the Rust type of a run-time [`Integer`](super::Integer).
macro_rules! with_integer {
    (@arms $integer:expr, $T:ident => $body:expr; $($pattern:pat => $type:ty),*) => {
        match ($integer.bits, $integer.signed) {
            $($pattern => {
                type $T = $type;
                $body
            })*
            (bits, _) => unreachable!("no integer has {bits} bits"),
        }
    };
    ($integer:expr, $T:ident => $body:expr) => {
        $crate::numeric::with_integer!(@arms $integer, $T => $body;
            (8, true) => i8, (8, false) => u8, (16, true) => i16, (16, false) => u16,
            (32, true) => i32, (32, false) => u32, (64, true) => i64, (64, false) => u64
        )
    };
}
pub(crate) use with_integer;

#[test]
fn an_f64_is_rounded_once() {
    let rounded = |x: f64| Element::to_f64(<f16 as Element>::from_f64(x));
    let just_above_a_tie = 1.0 + 2f64.powi(-11) + 2f64.powi(-30);
    assert_eq!(rounded(just_above_a_tie), 1.0 + 2f64.powi(-10));
    assert_eq!(rounded(-just_above_a_tie), -1.0 - 2f64.powi(-10));
    assert_eq!(rounded(1.0 + 3.0 * 2f64.powi(-11) - 2f64.powi(-30)), 1.0 + 2f64.powi(-10));
    assert_eq!(rounded(1e-300), 0.0);
}
