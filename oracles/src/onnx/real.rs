//! Arithmetic that a formula can be written in once, and followed in f64 or with bounds on its errors.

use std::ops::{Add, Div, Mul, Neg, Sub};

use ndarray::{ArrayD, arr1};

use super::{Node, Result, invalid, require};
use crate::nonlinearity::Nonlinearity;

/// A real number in the [formula](Node::formula) of an operator.
pub trait Real:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> + Neg<Output = Self>
{
    /// An element of an input, or an attribute.
    fn given(value: f64) -> Self;
    /// A number that is worked out beforehand.
    fn constant(value: f64) -> Self;
    /// Its value where nothing is rounded.
    fn ideal(self) -> f64;
    /// A sum, in any order.
    fn sum(terms: impl Iterator<Item = Self>) -> Self;
    /// A sum of products, in any order.
    fn dot(pairs: impl Iterator<Item = (Self, Self)>) -> Self;
    /// The softmax of a row.
    fn softmax(row: &[Self]) -> Vec<Self>;
    /// `|x|`
    fn magnitude(self) -> Self;
    /// `e^x`
    fn exponential(self) -> Self;
    /// A power of a number that is not negative.
    fn power(self, exponent: f64) -> Self;
    /// The nearest number from `-limit` to `limit`.
    fn limited(self, limit: f64) -> Self;
    /// An activation function of it.
    fn activated(self, function: Nonlinearity) -> Self;
    /// One of two values, by whether it exceeds the threshold.
    fn choose(self, threshold: f64, above: Self, otherwise: Self) -> Self;
}

impl Real for f64 {
    fn given(value: f64) -> Self {
        value
    }

    fn constant(value: f64) -> Self {
        value
    }

    fn ideal(self) -> f64 {
        self
    }

    fn sum(terms: impl Iterator<Item = Self>) -> Self {
        terms.fold(0.0, Add::add)
    }

    fn dot(pairs: impl Iterator<Item = (Self, Self)>) -> Self {
        Real::sum(pairs.map(|(a, b)| a * b))
    }

    fn softmax(row: &[Self]) -> Vec<Self> {
        crate::softmax::softmax(&arr1(row), 0).into_iter().collect()
    }

    fn magnitude(self) -> Self {
        self.abs()
    }

    fn exponential(self) -> Self {
        libm::exp(self)
    }

    fn power(self, exponent: f64) -> Self {
        libm::pow(self, exponent)
    }

    fn limited(self, limit: f64) -> Self {
        self.clamp(-limit, limit)
    }

    fn activated(self, function: Nonlinearity) -> Self {
        function.apply(self)
    }

    fn choose(self, threshold: f64, above: Self, otherwise: Self) -> Self {
        if self > threshold { above } else { otherwise }
    }
}

/// An operator's outputs.
pub(super) type Reals<T> = Result<Vec<ArrayD<T>>>;

impl Node {
    pub(super) fn reals<T: Real>(&self, slot: usize) -> Result<ArrayD<T>> {
        Ok(self.floats(slot)?.mapv(T::given))
    }

    /// An input that must have this shape. If it is absent, it is zeros.
    pub(super) fn reals_of<T: Real>(&self, slot: usize, shape: &[usize]) -> Result<ArrayD<T>> {
        super::tensor::check_size(shape)?;
        let Some(input) = self.optional(slot) else { return Ok(ArrayD::from_elem(shape, T::given(0.0))) };
        require(input.shape() == shape, "an operand has the wrong shape")?;
        self.reals(slot)
    }

    /// The shape of an input that must have so many axes.
    pub(super) fn lengths<const RANK: usize>(&self, slot: usize) -> Result<[usize; RANK]> {
        self.input(slot)?.shape().try_into().map_err(|_| invalid("an operand has the wrong rank"))
    }

    /// An attribute that must be positive.
    pub(super) fn count(&self, name: &str) -> Result<usize> {
        let value = self.int(name)?;
        require((1..1 << 22).contains(&value), "a count must be positive").map(|()| value as usize)
    }

    /// An input that is one integer, if it is given.
    pub(super) fn whole(&self, slot: usize) -> Result<Option<i128>> {
        self.optional(slot).map(|input| Ok(input.scalar()?.integer())).transpose()
    }
}
