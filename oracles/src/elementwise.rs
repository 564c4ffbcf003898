//! Scalar functions of floats, and NumPy's broadcasting to apply them to arrays.
//!
//! A truth value is 1 or 0, and anything but 0 counts as true. For integers see [`crate::integer`].

use ndarray::{Array, ArrayD, ArrayRef, ArrayViewD, Dimension, Zip};

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unary {
    /// `-x`
    Neg,
    /// `|x|`
    Abs,
    /// -1 or 1; zero and NaN stay as they are.
    Sign,
    /// The square root.
    Sqrt,
    /// `1 / sqrt(x)`
    Rsqrt,
    /// `1 / x`
    Reciprocal,
    /// `x * x`
    Square,
    /// `e^x`
    Exp,
    /// The natural logarithm.
    Log,
    /// The error function.
    Erf,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Logical negation.
    Not,
    /// Rounds to the nearest whole number, and a half to the even one.
    Round,
    /// `sin x`
    Sin,
    /// `cos x`
    Cos,
    /// `tan x`
    Tan,
    /// `asin x`
    Asin,
    /// `acos x`
    Acos,
    /// `atan x`
    Atan,
    /// `sinh x`
    Sinh,
    /// `cosh x`
    Cosh,
    /// `asinh x`
    Asinh,
    /// `acosh x`
    Acosh,
    /// `atanh x`
    Atanh,
    /// `ln(1 + x)`
    Log1p,
    /// `e^x - 1`
    Expm1,
    /// `-1 - x`, which has the other bits of an integer.
    BitNot,
}

impl Unary {
    /// The value at `x`.
    pub fn apply(self, x: f64) -> f64 {
        match self {
            Self::Neg => -x,
            Self::Abs => x.abs(),
            Self::Sign if x == 0.0 => x,
            Self::Sign => x.signum(),
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => 1.0 / x.sqrt(),
            Self::Reciprocal => 1.0 / x,
            Self::Square => x * x,
            Self::Exp => libm::exp(x),
            Self::Log => libm::log(x),
            Self::Erf => libm::erf(x),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Not => f64::from(!to_bool(x)),
            Self::Round => libm::rint(x),
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
            Self::Tan => libm::tan(x),
            Self::Asin => libm::asin(x),
            Self::Acos => libm::acos(x),
            Self::Atan => libm::atan(x),
            Self::Sinh => libm::sinh(x),
            Self::Cosh => libm::cosh(x),
            Self::Asinh => libm::asinh(x),
            Self::Acosh => libm::acosh(x),
            Self::Atanh => libm::atanh(x),
            Self::Log1p => libm::log1p(x),
            Self::Expm1 => libm::expm1(x),
            Self::BitNot => -1.0 - x,
        }
    }
}

/// A function of two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Binary {
    /// `a + b`
    Add,
    /// `a - b`
    Sub,
    /// `a * b`
    Mul,
    /// `a / b`
    Div,
    /// `a^b`
    Pow,
    /// The lesser; NaN if either is.
    Min,
    /// The greater; NaN if either is.
    Max,
    /// What is left by division, with the sign of `a`, as C's `fmod`.
    Remainder,
    /// What is left by division, with the sign of `b`, as Python's `%`.
    Modulo,
    /// `a == b`
    Equal,
    /// `a != b`
    NotEqual,
    /// `a < b`
    Less,
    /// `a <= b`
    LessOrEqual,
    /// `a > b`
    Greater,
    /// `a >= b`
    GreaterOrEqual,
    /// Both are true.
    And,
    /// At least one is true.
    Or,
    /// Exactly one is true.
    Xor,
    /// The bits that two integers both have. This and the following take floats as `i64`s.
    BitAnd,
    /// The bits that either has.
    BitOr,
    /// The bits that exactly one has.
    BitXor,
    /// `a 2^b`, or 0 if `b` is negative.
    ShiftLeft,
    /// `a / 2^b`, rounded down. A negative `b` counts as a huge one.
    ShiftRight,
}

impl Binary {
    /// One of the functions of bits, on integers of up to 64. The caller keeps the low bits.
    pub(crate) fn on_bits(self, a: i128, b: i128) -> i128 {
        let power = 2i128.pow(if (0..64).contains(&b) { b as u32 } else { 64 });
        match self {
            Self::BitAnd => a & b,
            Self::BitOr => a | b,
            Self::BitXor => a ^ b,
            Self::ShiftLeft => a.wrapping_mul(power),
            Self::ShiftRight => a.div_euclid(power),
            _ => unreachable!("{self:?} is no function of bits"),
        }
    }

    /// The value at `a` and `b`.
    pub fn apply(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add => a + b,
            Self::Sub => a - b,
            Self::Mul => a * b,
            Self::Div => a / b,
            Self::Pow => libm::pow(a, b),
            Self::Min | Self::Max if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::Remainder => a % b,
            Self::Modulo if a % b != 0.0 && (a < 0.0) != (b < 0.0) => a % b + b,
            Self::Modulo => (a % b).copysign(b),
            Self::Equal => f64::from(a == b),
            Self::NotEqual => f64::from(a != b),
            Self::Less => f64::from(a < b),
            Self::LessOrEqual => f64::from(a <= b),
            Self::Greater => f64::from(a > b),
            Self::GreaterOrEqual => f64::from(a >= b),
            Self::And => f64::from(to_bool(a) && to_bool(b)),
            Self::Or => f64::from(to_bool(a) || to_bool(b)),
            Self::Xor => f64::from(to_bool(a) != to_bool(b)),
            Self::BitAnd | Self::BitOr | Self::BitXor | Self::ShiftLeft | Self::ShiftRight => {
                self.on_bits((a as i64).into(), (b as i64).into()) as i64 as f64
            }
        }
    }
}

/// The cast to bool: true for all but zero, so true for NaN.
pub fn to_bool(x: f64) -> bool {
    x != 0.0
}

/// `min(max(x, low), high)`: `high` wins if the limits cross, and any NaN gives NaN.
pub fn clamp(x: f64, low: f64, high: f64) -> f64 {
    Binary::Min.apply(Binary::Max.apply(x, low), high)
}

/// The shape that all of `shapes` broadcast to, if there is one.
pub fn broadcast_shape(shapes: &[&[usize]]) -> Option<Vec<usize>> {
    let rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
    let mut common = vec![1; rank];
    for shape in shapes {
        for (common, &size) in common.iter_mut().rev().zip(shape.iter().rev()) {
            if *common == 1 {
                *common = size;
            } else if size != 1 && size != *common {
                return None;
            }
        }
    }
    Some(common)
}

/// Applies `f` to each pair of elements after broadcasting.
///
/// # Panics
/// If the shapes do not broadcast.
pub fn zip<A: Copy, B: Copy, T>(
    a: &ArrayRef<A, impl Dimension>,
    b: &ArrayRef<B, impl Dimension>,
    f: impl Fn(A, B) -> T,
) -> ArrayD<T> {
    let shape = broadcast_shape(&[a.shape(), b.shape()]).expect("the shapes must broadcast");
    Zip::from(stretch(a, &shape)).and(stretch(b, &shape)).map_collect(|&a, &b| f(a, b))
}

/// Takes from `if_true` where `condition` holds and from `if_false` elsewhere, after broadcasting.
///
/// # Panics
/// If the shapes do not broadcast.
pub fn select<T: Copy>(
    condition: &ArrayRef<bool, impl Dimension>,
    if_true: &ArrayRef<T, impl Dimension>,
    if_false: &ArrayRef<T, impl Dimension>,
) -> ArrayD<T> {
    let choices = zip(if_true, if_false, |yes, no| (yes, no));
    zip(condition, &choices, |holds, (yes, no)| if holds { yes } else { no })
}

/// `a + scale * b`, in the shape of `a`.
///
/// # Panics
/// If `b` does not broadcast to `a`.
pub fn scaled_add<D: Dimension>(
    a: &ArrayRef<f64, D>,
    scale: f64,
    b: &ArrayRef<f64, impl Dimension>,
) -> Array<f64, D> {
    Zip::from(a).and_broadcast(b).map_collect(|a, b| a + scale * b)
}

fn stretch<'a, T>(x: &'a ArrayRef<T, impl Dimension>, shape: &[usize]) -> ArrayViewD<'a, T> {
    x.broadcast(shape).expect("an operand broadcasts to the common shape")
}

#[cfg(test)]
mod tests {
    use super::*;
    use approx::assert_relative_eq;
    use ndarray::{arr0, array};

    #[test]
    fn unary_values() {
        use Unary::*;
        for (op, x, expected) in [
            (Neg, 2., -2.),
            (Abs, -2., 2.),
            (Sign, -3., -1.),
            (Sign, 0., 0.),
            (Sqrt, 9., 3.),
            (Rsqrt, 4., 0.5),
            (Reciprocal, 4., 0.25),
            (Square, -3., 9.),
            (Exp, 1., std::f64::consts::E),
            (Log, 2., std::f64::consts::LN_2),
            (Erf, 1., 0.8427007929497149),
            (Floor, -1.5, -2.),
            (Ceil, -1.5, -1.),
            (Round, 2.5, 2.),
            (Round, -3.5, -4.),
            (Sin, 1., 0.8414709848078965),
            (Cos, 1., 0.5403023058681398),
            (Tan, 1., 1.5574077246549023),
            (Asin, 0.5, std::f64::consts::FRAC_PI_6),
            (Acos, 0.5, std::f64::consts::FRAC_PI_3),
            (Atan, 1., std::f64::consts::FRAC_PI_4),
            (Sinh, std::f64::consts::LN_2, 0.75),
            (Cosh, std::f64::consts::LN_2, 1.25),
            (Asinh, 0.75, std::f64::consts::LN_2),
            (Acosh, 1.25, std::f64::consts::LN_2),
            (Atanh, 0.6, std::f64::consts::LN_2),
            (Log1p, 1., std::f64::consts::LN_2),
            (Expm1, std::f64::consts::LN_2, 1.),
            (Not, 0., 1.),
            (Not, f64::NAN, 0.),
        ] {
            assert_relative_eq!(op.apply(x), expected);
        }
    }

    #[test]
    fn a_nan_survives_sign_min_max_and_clamp() {
        let nan = f64::NAN;
        let results = [
            Unary::Sign.apply(nan),
            Binary::Min.apply(1., nan),
            Binary::Max.apply(nan, 1.),
            clamp(nan, 0., 1.),
        ];
        assert!(results.iter().all(|x| x.is_nan()));
    }

    #[test]
    fn remainder_and_modulo_differ_in_sign() {
        let pairs = [(7., 3.), (-7., 3.), (7., -3.), (-7., -3.), (-6., 3.)];
        assert_eq!(pairs.map(|(a, b)| Binary::Remainder.apply(a, b)), [1., -1., 1., -1., 0.]);
        assert_eq!(pairs.map(|(a, b)| Binary::Modulo.apply(a, b)), [1., 2., -2., -1., 0.]);
    }

    #[test]
    fn crossed_limits_clamp_to_the_high_one() {
        assert_eq!([clamp(-5., 0., 1.), clamp(5., 0., 1.), clamp(0., 2., 1.)], [0., 1., 1.]);
    }

    #[test]
    fn broadcasting_aligns_the_last_axes() {
        assert_eq!(broadcast_shape(&[&[2, 1, 0], &[3, 1], &[]]), Some(vec![2, 3, 0]));
        assert_eq!(broadcast_shape(&[&[2], &[0]]), None);
        let sums = zip(&array![[10], [20]], &array![1, 2], |a, b| a + b);
        assert_eq!(sums, array![[11, 12], [21, 22]].into_dyn());
        let chosen = select(&array![true, false], &array![[1], [2]], &arr0(9));
        assert_eq!(chosen, array![[1, 9], [2, 9]].into_dyn());
        assert_eq!(scaled_add(&array![[1., 2.]], 0.5, &array![4.]), array![[3., 4.]]);
    }
}
