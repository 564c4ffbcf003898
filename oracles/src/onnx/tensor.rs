//! Tensors of any of ONNX's types, held without rounding.

use std::fmt;

use ndarray::ArrayD;

use super::{Result, Values, invalid, require};
use crate::elementwise::{broadcast_shape, to_bool};
use crate::integer::Integer;
use crate::rounding::Precision;

/// The most elements that a result may have.
const MAX_ELEMENTS: usize = 1 << 22;

/// One of ONNX's element types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element {
    code: i64,
    name: &'static str,
    pub(super) class: Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Float(Precision),
    Integer(Integer),
    Bool,
}

const ELEMENTS: &[(i64, &str, Class)] = &[
    (1, "float", Class::Float(Precision::F32)),
    (2, "uint8", Class::Integer(Integer::U8)),
    (3, "int8", Class::Integer(Integer::I8)),
    (4, "uint16", Class::Integer(Integer::U16)),
    (5, "int16", Class::Integer(Integer::I16)),
    (6, "int32", Class::Integer(Integer::I32)),
    (7, "int64", Class::Integer(Integer::I64)),
    (9, "bool", Class::Bool),
    (10, "float16", Class::Float(Precision::F16)),
    (12, "uint32", Class::Integer(Integer::U32)),
    (13, "uint64", Class::Integer(Integer::U64)),
    (16, "bfloat16", Class::Float(Precision::BF16)),
    (17, "float8e4m3fn", Class::Float(Precision::F8E4M3FN)),
    (18, "float8e4m3fnuz", Class::Float(Precision::F8E4M3FNUZ)),
    (19, "float8e5m2", Class::Float(Precision::F8E5M2)),
    (20, "float8e5m2fnuz", Class::Float(Precision::F8E5M2FNUZ)),
];

impl Element {
    /// How many types there are.
    pub const COUNT: usize = ELEMENTS.len();

    fn all() -> impl Iterator<Item = Self> {
        ELEMENTS.iter().map(|&(code, name, class)| Self { code, name, class })
    }

    /// The type that a schema calls by this name, such as `float` or `int64`.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|element| element.name == name)
    }

    pub(super) fn numbered(code: i64) -> Result<Self> {
        Self::all().find(|element| element.code == code).ok_or(invalid(format!("there is no type {code}")))
    }

    /// Its name in a schema.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Its number in a file.
    pub fn code(self) -> i64 {
        self.code
    }

    pub(super) fn is_float(self) -> bool {
        matches!(self.class, Class::Float(_))
    }

    /// The arithmetic of a type that is not floating. Truth values are bytes to it.
    pub(super) fn integer(self) -> Integer {
        if let Class::Integer(integer) = self.class { integer } else { Integer::U8 }
    }

    /// The least and the greatest finite value.
    pub(super) fn limits(self) -> [Number; 2] {
        match self.class {
            Class::Float(precision) => [-precision.largest(), precision.largest()].map(Number::Float),
            Class::Integer(integer) => <[_; 2]>::from(integer.limits()).map(Number::Integer),
            Class::Bool => [0, 1].map(Number::Integer),
        }
    }

    /// `x` in this type, except that a float is not rounded.
    pub(super) fn cast(self, x: Number) -> Number {
        match (x, self.class) {
            (Number::Open, _) => x,
            (_, Class::Bool) => Number::Integer(to_bool(x.float()).into()),
            (_, Class::Float(_)) => Number::Float(x.float()),
            (Number::Integer(x), Class::Integer(integer)) => Number::Integer(integer.wrap(x)),
            (Number::Float(x), Class::Integer(integer)) => Number::Integer(integer.truncate(x)),
        }
    }

    /// `x` if this integer type holds it. Otherwise the result is open.
    pub(super) fn if_held(self, x: Option<i128>) -> Number {
        x.filter(|&x| self.integer().wrap(x) == x).map_or(Number::Open, Number::Integer)
    }
}

/// One element.
#[derive(Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Number {
    /// Of a floating type.
    Float(f64),
    /// Of an integer type, or a truth value as 0 or 1.
    Integer(i128),
    /// A result that the specification leaves open.
    Open,
}

impl Number {
    /// The value as a float. An integer of over 53 bits is rounded to odd, so that a later rounding to a narrower
    /// format gives what a single one would.
    pub fn float(self) -> f64 {
        match self {
            Self::Float(x) => x,
            Self::Integer(x) => {
                let size = x.unsigned_abs();
                let dropped = (u128::BITS - size.leading_zeros()).saturating_sub(f64::MANTISSA_DIGITS);
                let kept = size >> dropped | u128::from(size.trailing_zeros() < dropped);
                ((kept << dropped) as f64).copysign(x as f64)
            }
            Self::Open => f64::NAN,
        }
    }

    /// The value as an integer, towards zero.
    pub fn integer(self) -> i128 {
        if let Self::Integer(x) = self { x } else { self.float() as i128 }
    }

    /// Integers wrap at 128 bits, which keeps the low bits of every narrower type right.
    pub(super) fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Self::Integer(a.wrapping_add(b)),
            _ => Self::Float(self.float() + other.float()),
        }
    }

    pub(super) fn times(self, other: Self) -> Self {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Self::Integer(a.wrapping_mul(b)),
            _ => Self::Float(self.float() * other.float()),
        }
    }
}

impl fmt::Debug for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Float(x) if f64::from(x as f32) == x => (x as f32).fmt(f),
            Self::Float(x) => x.fmt(f),
            Self::Integer(x) => x.fmt(f),
            Self::Open => f.write_str("open"),
        }
    }
}

/// Values and their type.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    element: Element,
    values: Values,
}

impl Tensor {
    /// Converts the values as Cast does, except that floats are not rounded.
    pub fn new(element: Element, values: ArrayD<Number>) -> Self {
        Self { element, values: values.mapv_into(|x| element.cast(x)) }
    }

    /// Its type.
    pub fn element(&self) -> Element {
        self.element
    }

    /// Its elements.
    pub fn values(&self) -> &ArrayD<Number> {
        &self.values
    }

    /// Its elements as floats.
    pub fn floats(&self) -> ArrayD<f64> {
        self.values.mapv(Number::float)
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.values.shape()
    }

    pub(super) fn rank(&self) -> usize {
        self.values.ndim()
    }

    pub(super) fn is_float(&self) -> bool {
        self.element.is_float()
    }

    pub(super) fn scalar(&self) -> Result<Number> {
        self.values.first().copied().filter(|_| self.rank() == 0).ok_or(invalid("a scalar is needed"))
    }
}

pub(super) fn from_floats(values: &ArrayD<f64>) -> Values {
    values.mapv(Number::Float)
}

/// Lengths that were worked out from attributes, as a shape.
pub(super) fn to_shape(lengths: impl IntoIterator<Item = i128>) -> Result<Vec<usize>> {
    let shape = lengths.into_iter().map(usize::try_from).collect::<std::result::Result<Vec<_>, _>>();
    let shape = shape.map_err(|_| invalid("a length is negative"))?;
    check_size(&shape).map(|()| shape)
}

pub(super) fn check_size(shape: &[usize]) -> Result<()> {
    let volume = shape.iter().fold(1usize, |volume, &length| volume.saturating_mul(length.max(1)));
    require(volume <= MAX_ELEMENTS, "the result is too large")
}

pub(super) fn common_shape(shapes: &[&[usize]]) -> Result<Vec<usize>> {
    let shape = broadcast_shape(shapes).ok_or(invalid("the shapes do not broadcast"))?;
    check_size(&shape).map(|()| shape)
}

pub(super) fn stretched(values: &Values, shape: &[usize]) -> Result<Values> {
    Ok(values.broadcast(shape).ok_or(invalid("an operand does not broadcast"))?.to_owned())
}

/// The same elements, in row-major order, under another shape.
pub(super) fn reshaped<T: Clone>(values: &ArrayD<T>, shape: &[usize]) -> Result<ArrayD<T>> {
    Ok(values.to_shape(shape).map_err(|_| invalid("the number of elements changes"))?.into_owned())
}

/// An axis or an index, which counts from the end if it is negative.
pub(super) fn position(index: i64, count: usize) -> Result<usize> {
    let from_start = usize::try_from(if index < 0 { index + count as i64 } else { index });
    from_start.ok().filter(|&at| at < count).ok_or(invalid(format!("{index} is out of range for {count}")))
}

pub(super) fn distinct_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes = axes.iter().map(|&axis| position(axis, rank)).collect::<Result<Vec<_>>>()?;
    require((0..axes.len()).all(|i| !axes[..i].contains(&axes[i])), "an axis is repeated").map(|()| axes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wide_integer_is_rounded_once() {
        // Through the nearest f64 this would be a tie, and fall to 2^60.
        let just_over_a_tie = (1 << 60) + (1 << 36) + 1;
        for x in [just_over_a_tie, -just_over_a_tie, 0, 3, i64::MIN] {
            assert_eq!(Number::Integer(x.into()).float() as f32, x as f32);
        }
    }
}
