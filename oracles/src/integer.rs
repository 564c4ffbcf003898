//! Integer arithmetic and casts: worked out on `i128`, then wrapped to the type's width.

use crate::elementwise::{Binary, Unary};

/// An integer type. Operands of its functions must be values of the type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integer {
    least: i128,
    greatest: i128,
}

impl Integer {
    /// `i8`
    pub const I8: Self = Self { least: i8::MIN as i128, greatest: i8::MAX as i128 };
    /// `i16`
    pub const I16: Self = Self { least: i16::MIN as i128, greatest: i16::MAX as i128 };
    /// `u16`
    pub const U16: Self = Self { least: 0, greatest: u16::MAX as i128 };
    /// `u64`
    pub const U64: Self = Self { least: 0, greatest: u64::MAX as i128 };
    /// `u8`
    pub const U8: Self = Self { least: 0, greatest: u8::MAX as i128 };
    /// `i32`
    pub const I32: Self = Self { least: i32::MIN as i128, greatest: i32::MAX as i128 };
    /// `u32`
    pub const U32: Self = Self { least: 0, greatest: u32::MAX as i128 };
    /// `i64`
    pub const I64: Self = Self { least: i64::MIN as i128, greatest: i64::MAX as i128 };

    /// The least value and the greatest.
    pub fn limits(self) -> (i128, i128) {
        (self.least, self.greatest)
    }

    /// The cast from any integer, which keeps the low bits.
    pub fn wrap(self, x: i128) -> i128 {
        x.wrapping_sub(self.least).rem_euclid(self.greatest - self.least + 1) + self.least
    }

    /// The cast from a float: towards zero, saturating, and 0 for NaN.
    pub fn truncate(self, x: f64) -> i128 {
        (x as i128).clamp(self.least, self.greatest)
    }

    /// `op(x)`. Functions with no integer form are taken on floats and [truncated](Self::truncate).
    pub fn unary(self, op: Unary, x: i128) -> i128 {
        self.wrap(match op {
            Unary::Neg => -x,
            Unary::Abs => x.abs(),
            Unary::Sign => x.signum(),
            Unary::Square => x.wrapping_mul(x),
            Unary::Reciprocal => self.binary(Binary::Div, 1, x),
            Unary::Floor | Unary::Ceil | Unary::Round => x,
            Unary::BitNot => -1 - x,
            Unary::Not => i128::from(x == 0),
            _ => self.truncate(op.apply(x as f64)),
        })
    }

    /// `op(a, b)`. Division truncates, and so does a negative power. Dividing by zero gives 0 and leaves 0.
    /// `And`, `Or` and `Xor` are logical, not bitwise.
    pub fn binary(self, op: Binary, a: i128, b: i128) -> i128 {
        self.wrap(match op {
            Binary::Add => a + b,
            Binary::Sub => a - b,
            Binary::Mul => a.wrapping_mul(b),
            Binary::Div | Binary::Remainder | Binary::Modulo if b == 0 => 0,
            Binary::Div => a / b,
            Binary::Remainder => a % b,
            Binary::Modulo => (a % b + b) % b,
            Binary::Pow => self.power(a, b),
            Binary::Min => a.min(b),
            Binary::Max => a.max(b),
            Binary::Equal => i128::from(a == b),
            Binary::NotEqual => i128::from(a != b),
            Binary::Less => i128::from(a < b),
            Binary::LessOrEqual => i128::from(a <= b),
            Binary::Greater => i128::from(a > b),
            Binary::GreaterOrEqual => i128::from(a >= b),
            Binary::And => i128::from(a != 0 && b != 0),
            Binary::Or => i128::from(a != 0 || b != 0),
            Binary::Xor => i128::from((a != 0) != (b != 0)),
            Binary::BitAnd | Binary::BitOr | Binary::BitXor | Binary::ShiftLeft | Binary::ShiftRight => {
                op.on_bits(a, b)
            }
        })
    }

    /// `base` to a real power, rounded towards zero; 0 if there is none. A whole result and a square root are exact.
    pub fn real_power(self, base: i128, exponent: f64) -> i128 {
        if exponent == 0.5 {
            return base.max(0).isqrt();
        }
        // A root of a higher degree is whole only for 0 and 1.
        for degree in [1, 2, 4, 8, 16, 32] {
            let root = if degree == 1 {
                base
            } else {
                libm::pow(base as f64, 1.0 / f64::from(degree)).round() as i128
            };
            let times = (exponent * f64::from(degree)).clamp(-(2f64.powi(62)), 2f64.powi(62));
            if times.fract() == 0.0 && root.checked_pow(degree) == Some(base) && (degree == 1 || base > 1) {
                return self.wrap(self.power(root, times as i128));
            }
        }
        self.wrap((libm::pow(base as f64, exponent) as i64).into())
    }

    fn power(self, base: i128, exponent: i128) -> i128 {
        match exponent {
            ..0 if base.abs() == 1 => self.power(base, -exponent),
            ..0 => 0,
            0 => 1,
            _ if exponent % 2 == 0 => self.power(self.wrap(base.wrapping_mul(base)), exponent / 2),
            _ => self.wrap(base.wrapping_mul(self.power(base, exponent - 1))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::seeded;
    use Binary::*;
    use proptest::prelude::*;

    #[test]
    fn real_powers_are_exact_where_they_are_whole() {
        let cases = [(3, 39.0), (3i128.pow(32), 39.0 / 32.0), (24, 0.5), (10, 1.5), (-1, 1e30), (-4, 0.25)];
        let expected = [3i128.pow(39), 3i128.pow(39), 4, 31, 1, 0];
        assert_eq!(cases.map(|(base, exponent)| Integer::I64.real_power(base, exponent)), expected);
    }

    #[test]
    fn corners_of_division_and_powers() {
        let least = i128::from(i32::MIN);
        for (op, a, b, expected) in [
            (Div, -7, 2, -3),
            (Div, 7, 0, 0),
            (Div, least, -1, least),
            (Remainder, 7, 0, 0),
            (Modulo, 7, 0, 0),
            (Pow, 2, -1, 0),
            (Pow, -1, -3, -1),
            (Pow, 0, -1, 0),
            (Pow, 0, 0, 1),
            (ShiftLeft, 3, 31, least),
            (ShiftLeft, 1, -1, 0),
            (ShiftRight, -7, 1, -4),
            (ShiftRight, -7, 32, -1),
            (ShiftRight, 7, -1, 0),
        ] {
            assert_eq!(Integer::I32.binary(op, a, b), expected, "{op:?} of {a} and {b}");
        }
        assert_eq!(Integer::I32.unary(Unary::Abs, least), least);
        assert_eq!(Integer::U8.unary(Unary::Neg, 1), 255);
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn wrapping_and_casts_agree_with_the_language(a: i64, b: i64, exponent: u32, x in prop::num::f64::ANY) {
            prop_assert_eq!(Integer::I64.binary(Mul, a.into(), b.into()), a.wrapping_mul(b).into());
            prop_assert_eq!(Integer::I64.binary(Pow, a.into(), exponent.into()), a.wrapping_pow(exponent).into());
            prop_assert_eq!(Integer::U64.binary(Mul, (a as u64).into(), (b as u64).into()), (a as u64).wrapping_mul(b as u64).into());
            prop_assert_eq!(Integer::I8.wrap(a.into()), (a as i8).into());
            prop_assert_eq!(Integer::I32.wrap(a.into()), (a as i32).into());
            prop_assert_eq!(Integer::U32.wrap(a.into()), (a as u32).into());
            prop_assert_eq!(Integer::I64.truncate(x), (x as i64).into());
            prop_assert_eq!(Integer::U8.truncate(x), (x as u8).into());
        }

        #[test]
        fn small_integers_agree_with_floats(a in -4..5i32, b in 1..5i32, negate: bool) {
            let b = if negate { -b } else { b };
            let comparisons = [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual];
            let others = [Add, Sub, Mul, Div, Pow, Min, Max, Remainder, Modulo, And, Or, Xor];
            for op in others.iter().chain(&comparisons) {
                let float = op.apply(a.into(), b.into());
                if float.is_finite() {
                    prop_assert_eq!(Integer::I32.binary(*op, a.into(), b.into()), float as i128, "{:?}", op);
                }
            }
        }
    }
}
