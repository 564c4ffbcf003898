//! Running error analysis: write a kernel's formula on [`Bounded`] numbers, and read off each element's bound.
//!
//! The model is the standard one. Rounding a real x to a format of p significant bits moves it by at most
//! max(u |x|, η), where u = 2^-p and η is half the least subnormal. Stochastic rounding may take the farther
//! neighbour, which doubles both. A value that is known exactly and is representable does not move, so on exact
//! data the bound is 0 with no special case.
//!
//! The bound is used with the *oracle's* value, never with the value carried here, so a wrong formula in a bound
//! cannot excuse a wrong result.

mod accuracy;
mod functions;
mod judgement;
mod leeway;
pub(crate) mod norm;
mod number;
#[doc(hidden)]
pub mod running;
pub(crate) mod soundness;
mod sum;
pub(crate) mod update;

pub use accuracy::Accuracy;
pub(crate) use judgement::Judgement;
pub use leeway::{Function, Leeway};
pub use number::Bounded;
pub(crate) use number::Range;
use serde::{Deserialize, Serialize};
pub use sum::Accumulator;
pub(crate) use sum::grain;

use crate::float::{Float, pow2};

/// What becomes of a value too large for a narrow format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Overflow {
    /// Infinity, as IEEE 754 has it; NaN in a format that has none.
    #[default]
    Infinity,
    /// The largest finite value.
    Saturate,
    /// NaN.
    Nan,
}

impl From<Overflow> for tilewright::Overflow {
    fn from(overflow: Overflow) -> Self {
        match overflow {
            Overflow::Infinity => Self::Infinity,
            Overflow::Saturate => Self::Saturate,
            Overflow::Nan => Self::Nan,
        }
    }
}

/// How a value is rounded to a format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rounding {
    float: Float,
    stochastic: bool,
    overflow: Overflow,
}

impl Rounding {
    const F32: Self = Self::nearest(Float::F32);

    /// IEEE rounding to nearest.
    pub const fn nearest(float: Float) -> Self {
        let overflow = if float.oracle().has_infinity() { Overflow::Infinity } else { Overflow::Nan };
        Self { float, stochastic: false, overflow }
    }

    /// Rounding under the device's options, which do not bear on f32.
    pub fn new(float: Float, stochastic: bool, overflow: Overflow) -> Self {
        match (Self::nearest(float), overflow) {
            (nearest, _) if !float.is_narrow() => nearest,
            (nearest, Overflow::Infinity) => Self { stochastic, ..nearest },
            _ => Self { float, stochastic, overflow },
        }
    }

    /// u, the largest relative error in the normal range.
    fn unit(self) -> f64 {
        pow2(i32::from(self.stochastic) - self.float.precision())
    }

    /// η, the largest absolute error in the subnormal range.
    fn underflow(self) -> f64 {
        self.unit() * self.float.least_normal()
    }

    /// The least magnitude that may overflow, and the least that must.
    fn overflow_thresholds(self) -> (f64, f64) {
        let (largest, spacing) =
            (self.float.largest(), pow2(self.float.exponents().1 + 1 - self.float.precision()));
        // A tie goes to the even neighbour, which in most formats is the one past the range.
        let middle = largest + spacing / 2.0;
        let first = if (largest / spacing) as u32 & 1 == 0 { middle.next_up() } else { middle };
        if self.stochastic { (largest.next_up(), largest + spacing) } else { (first, first) }
    }

    /// What a value of the sign of `x` overflows to.
    fn overflowed(self, x: f64) -> f64 {
        match self.overflow {
            Overflow::Infinity => f64::INFINITY.copysign(x),
            Overflow::Saturate => self.float.largest().copysign(x),
            Overflow::Nan => f64::NAN,
        }
    }
}
