use std::fmt;

use half::f16;
use serde::{Deserialize, Serialize};

use super::rounding::f16_from_f64;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// IEEE binary32.
    F32,
    /// IEEE binary16.
    F16,
    /// An unsigned byte.
    U8,
    /// A signed 32-bit integer.
    I32,
    /// An unsigned 32-bit integer.
    U32,
    /// A signed 64-bit integer.
    I64,
    /// A truth value, stored as a byte that is 0 or 1.
    Bool,
}

impl DType {
    /// Bytes per element.
    pub fn size(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }

    /// Whether this is `F32` or `F16`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16)
    }

    /// Whether this is one of the four integer types.
    pub fn is_integer(self) -> bool {
        !self.is_float() && self != Self::Bool
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::U8 => "u8",
            Self::I32 => "i32",
            Self::U32 => "u32",
            Self::I64 => "i64",
            Self::Bool => "bool",
        })
    }
}

mod sealed {
    pub trait Sealed {}
}

/// The Rust type that stands for a [`DType`] on the host.
pub trait Element:
    sealed::Sealed + bytemuck::NoUninit + bytemuck::CheckedBitPattern + Default + Send + Sync + fmt::Debug
{
    /// The matching element type.
    const DTYPE: DType;

    /// The nearest float, rounded once; or the integer towards zero, saturating.
    fn from_f64(value: f64) -> Self;

    /// The value as an f64. Only an i64 beyond 2^53 is rounded.
    fn to_f64(self) -> f64;
}

macro_rules! element {
    ($type:ty, $dtype:ident, $from:expr, $to:expr) => {
        impl sealed::Sealed for $type {}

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

element!(f32, F32, |x| x as f32, f64::from);
element!(f16, F16, f16_from_f64, f64::from);
element!(u8, U8, |x| x as u8, f64::from);
element!(i32, I32, |x| x as i32, f64::from);
element!(u32, U32, |x| x as u32, f64::from);
element!(i64, I64, |x| x as i64, |x| x as f64);
element!(bool, Bool, |x| x != 0.0, f64::from);

/// Evaluates `$body` with `$T` naming the [`Element`] of a run-time [`DType`].
macro_rules! with_element {
    (@as $type:ty, $T:ident => $body:expr) => {{
        type $T = $type;
        $body
    }};
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::numeric::DType::F32 => $crate::numeric::with_element!(@as f32, $T => $body),
            $crate::numeric::DType::F16 => $crate::numeric::with_element!(@as half::f16, $T => $body),
            $crate::numeric::DType::U8 => $crate::numeric::with_element!(@as u8, $T => $body),
            $crate::numeric::DType::I32 => $crate::numeric::with_element!(@as i32, $T => $body),
            $crate::numeric::DType::U32 => $crate::numeric::with_element!(@as u32, $T => $body),
            $crate::numeric::DType::I64 => $crate::numeric::with_element!(@as i64, $T => $body),
            $crate::numeric::DType::Bool => $crate::numeric::with_element!(@as bool, $T => $body),
        }
    };
}
pub(crate) use with_element;
