//! The functions of one and two values.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::numeric::{DType, math};

/// A function of one value. Floating results are correctly rounded in f32 unless an error is given, in units
/// of u = 2^-24 relative to the true value. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Unary {
    /// `-x`, of any number.
    Neg,
    /// `|x|`, of any number.
    Abs,
    /// -1 or 1, of any number; zero and NaN stay.
    Sign,
    /// `x * x`, of any number.
    Square,
    /// Rounds a float down.
    Floor,
    /// Rounds a float up.
    Ceil,
    /// The square root of a float.
    Sqrt,
    /// `1 / sqrt(x)`, of a float, in two roundings.
    Rsqrt,
    /// `1 / x`, of a float.
    Reciprocal,
    /// `e^x`, of a float, within 2u.
    Exp,
    /// The natural logarithm of a float, within 2u.
    Log,
    /// The error function of a float, within 3u.
    Erf,
    /// The negation of a bool.
    Not,
    /// Rounds a float to the nearest whole number, and a half to the even one.
    Round,
    /// The sine of a float, within 2u.
    Sin,
    /// The cosine of a float, within 2u.
    Cos,
    /// The tangent of a float, within 2u.
    Tan,
    /// The inverse sine of a float, within 2u.
    Asin,
    /// The inverse cosine of a float, within 2u.
    Acos,
    /// The inverse tangent of a float, within 2u.
    Atan,
    /// The hyperbolic sine of a float, within 2u.
    Sinh,
    /// The hyperbolic cosine of a float, within 2u.
    Cosh,
    /// The inverse hyperbolic sine of a float, within 2u.
    Asinh,
    /// The inverse hyperbolic cosine of a float, within 2u.
    Acosh,
    /// The inverse hyperbolic tangent of a float, within 2u.
    Atanh,
    /// `ln(1 + x)`, of a float, within 2u.
    Log1p,
    /// `e^x - 1`, of a float, within 2u.
    Expm1,
    /// An integer with every bit turned over.
    BitNot,
}

/// A function of two values of one type. Floating results are correctly rounded in f32, except for `Pow`.
/// Integers wrap, and an integer division by zero gives 0 and leaves 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a - b`.
    Sub,
    /// `a * b`.
    Mul,
    /// `a / b`; integers round towards zero.
    Div,
    /// `a^b`: within 2u for floats, and rounded towards zero for integers. An i64 may also have an f32 exponent: a
    /// whole result and a square root are then exact, another is worked out in f64, and NaN gives 0.
    Pow,
    /// The lesser; NaN if either is.
    Min,
    /// The greater; NaN if either is.
    Max,
    /// What division leaves, with the sign of `a`.
    Remainder,
    /// What division leaves, with the sign of `b` even if it is zero.
    Modulo,
    /// `a == b`, as a bool.
    Equal,
    /// `a != b`, as a bool.
    NotEqual,
    /// `a < b`, as a bool.
    Less,
    /// `a <= b`, as a bool.
    LessOrEqual,
    /// `a > b`, as a bool.
    Greater,
    /// `a >= b`, as a bool.
    GreaterOrEqual,
    /// Whether two bools are both true.
    And,
    /// Whether at least one of two bools is true.
    Or,
    /// Whether two bools differ.
    Xor,
    /// The bits that both of two integers have.
    BitAnd,
    /// The bits that either of two integers has.
    BitOr,
    /// The bits in which two integers differ.
    BitXor,
    /// The integer `a` moved `b` bits up. If `b` is negative, or the type's width or more, no bit is left.
    ShiftLeft,
    /// Likewise down, with copies of the sign coming in.
    ShiftRight,
}

fn check_domain(op: impl std::fmt::Debug, allowed: bool, dtype: DType) -> Result<()> {
    dtype.check_computable(format_args!("{op:?}"))?;
    if !allowed {
        return Err(Error::dtype(format!("{op:?}"), format!("it is not defined on {dtype}")));
    }
    Ok(())
}

impl Unary {
    /// The type of the result, if the function is defined on `dtype`.
    pub fn output_type(self, dtype: DType) -> Result<DType> {
        let allowed = match self {
            Self::Not => dtype == DType::Bool,
            Self::BitNot => dtype.is_integer(),
            Self::Neg | Self::Abs | Self::Sign | Self::Square => dtype != DType::Bool,
            _ => dtype.is_float(),
        };
        check_domain(self, allowed, dtype).map(|()| dtype)
    }

    /// Whether the device has no instruction for it, and calls a library.
    pub(super) fn is_library_call(self) -> bool {
        use Unary::*;
        matches!(
            self,
            Erf | Sin | Cos | Tan | Asin | Acos | Atan | Sinh | Cosh | Asinh | Acosh | Atanh | Log1p | Expm1
        )
    }

    #[inline(always)]
    pub(super) fn of_float(self, x: f32) -> f32 {
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Sign if x.abs() > 0.0 => 1f32.copysign(x),
            Self::Sign => x,
            Self::Square => x * x,
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => 1.0 / x.sqrt(),
            Self::Reciprocal => 1.0 / x,
            Self::Exp => math::exp(x),
            Self::Log => math::ln(x),
            Self::Erf => math::erf(x),
            Self::Not => f32::from(x == 0.0),
            Self::Round => x.round_ties_even(),
            Self::Sin => math::through_f64(libm::sin, x),
            Self::Cos => math::through_f64(libm::cos, x),
            Self::Tan => math::through_f64(libm::tan, x),
            Self::Asin => math::through_f64(libm::asin, x),
            Self::Acos => math::through_f64(libm::acos, x),
            Self::Atan => math::through_f64(libm::atan, x),
            Self::Sinh => math::through_f64(libm::sinh, x),
            Self::Cosh => math::through_f64(libm::cosh, x),
            Self::Asinh => math::through_f64(libm::asinh, x),
            Self::Acosh => math::through_f64(libm::acosh, x),
            Self::Atanh => math::through_f64(libm::atanh, x),
            Self::Log1p => math::through_f64(libm::log1p, x),
            Self::Expm1 => math::through_f64(libm::expm1, x),
            Self::BitNot => unreachable!("`output_type` refuses BitNot of floats"),
        }
    }

    /// The caller keeps the low bits.
    #[inline]
    pub(super) fn of_integer(self, x: i128) -> i128 {
        match self {
            Self::Neg => x.wrapping_neg(),
            Self::Abs => x.wrapping_abs(),
            Self::Sign => x.signum(),
            Self::Square => x.wrapping_mul(x),
            Self::Not => i128::from(x == 0),
            Self::BitNot => !x,
            _ => unreachable!("`output_type` refuses {self:?} of integers"),
        }
    }
}

impl Binary {
    /// The type of the result, if the function is defined on `dtype`.
    pub fn output_type(self, dtype: DType) -> Result<DType> {
        use Binary::*;
        match self {
            Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual => {
                check_domain(self, true, dtype).map(|()| DType::Bool)
            }
            Min | Max => check_domain(self, true, dtype).map(|()| dtype),
            And | Or | Xor => check_domain(self, dtype == DType::Bool, dtype).map(|()| dtype),
            BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight => {
                check_domain(self, dtype.is_integer(), dtype).map(|()| dtype)
            }
            _ => check_domain(self, dtype != DType::Bool, dtype).map(|()| dtype),
        }
    }

    /// Whether it takes these two types although they differ.
    pub(crate) fn mixes(self, a: DType, b: DType) -> bool {
        (self, a, b) == (Self::Pow, DType::I64, DType::F32)
    }

    /// The comparisons and the logical functions.
    #[inline(always)]
    fn holds<T: PartialOrd + Default>(self, a: T, b: T) -> bool {
        match self {
            Self::Equal => a == b,
            Self::Less => a < b,
            Self::LessOrEqual => a <= b,
            Self::Greater => a > b,
            Self::GreaterOrEqual => a >= b,
            Self::And => a != T::default() && b != T::default(),
            Self::Or => a != T::default() || b != T::default(),
            _ => a != b,
        }
    }

    #[inline(always)]
    pub(super) fn of_floats(self, a: f32, b: f32) -> f32 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            // Exporters write a square as a power.
            Self::Pow if b == 2.0 => a * a,
            // And GELU's cube. The square is exact in f64.
            Self::Pow if b == 3.0 => (f64::from(a) * f64::from(a) * f64::from(a)) as f32,
            Self::Pow => libm::pow(a.into(), b.into()) as f32,
            Self::Min => math::min(a, b),
            Self::Max => math::max(a, b),
            Self::Remainder => libm::fmodf(a, b),
            Self::Modulo => match libm::fmodf(a, b) {
                rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
                rest => rest.copysign(b),
            },
            _ => f32::from(self.holds(a, b)),
        }
    }

    /// The caller keeps the low bits.
    #[inline]
    pub(super) fn of_integers(self, a: i128, b: i128) -> i128 {
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div | Self::Remainder | Self::Modulo if b == 0 => 0,
            Self::Div => a.wrapping_div(b),
            Self::Pow if b < 0 && a.unsigned_abs() != 1 => 0,
            Self::Pow => wrapping_power(a as i64, b.unsigned_abs() as u64).into(),
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Remainder => a.wrapping_rem(b),
            Self::Modulo => match a.wrapping_rem(b) {
                rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
                rest => rest,
            },
            Self::BitAnd => a & b,
            Self::BitOr => a | b,
            Self::BitXor => a ^ b,
            Self::ShiftLeft => a << shift(b),
            Self::ShiftRight => a >> shift(b),
            _ => i128::from(self.holds(a, b)),
        }
    }
}

/// A count that is out of range moves out all the bits of any type.
fn shift(count: i128) -> u32 {
    u32::try_from(count).map_or(u64::BITS, |count| count.min(u64::BITS))
}

/// `i64::wrapping_pow` takes only 32 bits of exponent.
fn wrapping_power(base: i64, exponent: u64) -> i64 {
    let to_the_2_32 = base.wrapping_pow(1 << 16).wrapping_pow(1 << 16);
    base.wrapping_pow(exponent as u32).wrapping_mul(to_the_2_32.wrapping_pow((exponent >> 32) as u32))
}
