//! Integers of any size on the device, for results that fit their type while the steps towards them do not.

use super::node::Node;
use crate::error::Result;
use crate::kernels::{Binary, Unary};
use crate::model::TensorId;
use crate::numeric::DType;

/// A tensor of i64 has under 2^28 elements, so four sums of that many products of two digits still fit an i64.
const DIGIT_BITS: usize = 16;
const BASE: i64 = 1 << DIGIT_BITS;
const DIGITS_IN_I64: usize = 64 / DIGIT_BITS;

/// The sum of `digits[i] * BASE^i`, element by element. The digits are i64 tensors that broadcast together, and may be
/// negative or above the base until they are [carried](Self::carried).
#[derive(Clone)]
pub(super) struct Digits(Vec<TensorId>);

impl Digits {
    /// The digits of an integer tensor, each with its element's sign.
    pub fn of(node: &mut Node, x: TensorId) -> Result<Self> {
        let (mut rest, mut digits) = (x, Vec::new());
        for _ in 1..(8 * node.model.dtype(x)?.size()).div_ceil(DIGIT_BITS) {
            digits.push(node.with(Binary::Remainder, rest, BASE as f64)?);
            rest = node.with(Binary::Div, rest, BASE as f64)?;
        }
        digits.push(rest);
        digits.into_iter().map(|digit| node.converted(digit, DType::I64)).collect::<Result<_>>().map(Self)
    }

    /// The whole part of an f32 below 2^95.
    pub fn of_float(node: &mut Node, x: TensorId) -> Result<Self> {
        let cut = (BASE * BASE) as f64;
        let (low, high) = (node.with(Binary::Remainder, x, cut)?, node.with(Binary::Div, x, cut)?);
        Ok(Self(vec![node.model.cast(low, DType::I64)?, zero(node)?, node.model.cast(high, DType::I64)?]))
    }

    pub fn plus(mut self, node: &mut Node, other: &Self) -> Result<Self> {
        other.0.iter().enumerate().try_for_each(|(place, &digit)| self.add_at(node, place, digit))?;
        Ok(self)
    }

    pub fn minus(self, node: &mut Node, other: &Self) -> Result<Self> {
        let negated =
            other.0.iter().map(|&digit| node.model.unary(Unary::Neg, digit)).collect::<Result<_>>()?;
        self.plus(node, &Self(negated))
    }

    /// The product, where `times` multiplies two digits, and may also sum such products along axes.
    pub fn product(
        &self,
        node: &mut Node,
        other: &Self,
        mut times: impl FnMut(&mut Node, TensorId, TensorId) -> Result<TensorId>,
    ) -> Result<Self> {
        let mut product = Self(Vec::new());
        for (place, &digit) in self.0.iter().enumerate() {
            for (other_place, &other_digit) in other.0.iter().enumerate() {
                let term = times(node, digit, other_digit)?;
                product.add_at(node, place + other_place, term)?;
            }
        }
        Ok(product)
    }

    /// The sum of each term times its finite factor, rounded towards zero.
    pub fn weighted_sum(node: &mut Node, terms: Vec<(Self, f32)>) -> Result<Self> {
        // An f32 is a whole number of 24 bits times a power of two.
        let parts = |factor: f32| {
            let (fraction, exponent) = libm::frexpf(factor);
            (f64::from(fraction) * 2f64.powi(24), exponent - 24)
        };
        let lowest = terms.iter().map(|&(_, factor)| parts(factor).1).fold(0, i32::min);
        let places_after_point = (lowest.unsigned_abs() as usize).div_ceil(DIGIT_BITS);
        let mut sum = Self(Vec::new());
        for (term, factor) in terms {
            let (whole, exponent) = parts(factor);
            let shift = (exponent + (places_after_point * DIGIT_BITS) as i32) as usize;
            let (count, factor) =
                (term.0.len() + DIGITS_IN_I64 - 1, whole * f64::from(1 << (shift % DIGIT_BITS)));
            for (place, digit) in term.carried(node, count)?.0.into_iter().enumerate() {
                let scaled = node.model.scale(digit, factor)?;
                sum.add_at(node, place + shift / DIGIT_BITS, scaled)?;
            }
        }
        let mut fraction = sum.carried(node, places_after_point + 1)?;
        let mut floor = Self(fraction.0.split_off(places_after_point));
        let dropped =
            fraction.0.iter().try_fold(zero(node)?, |total, &digit| node.model.add(total, digit))?;
        let (is_inexact, is_negative) = (node.with(Binary::Greater, dropped, 0)?, floor.is_negative(node)?);
        let rounds_up = node.model.binary(Binary::And, is_inexact, is_negative)?;
        floor.add_at(node, 0, rounds_up)?;
        Ok(floor)
    }

    /// Adds an integer or a bool times `BASE^place`.
    pub fn add_at(&mut self, node: &mut Node, place: usize, term: TensorId) -> Result<()> {
        let term = node.converted(term, DType::I64)?;
        self.lengthen(node, place)?;
        match self.0.get_mut(place) {
            Some(digit) => *digit = node.model.add(*digit, term)?,
            None => self.0.push(term),
        }
        Ok(())
    }

    /// The same number in at least `count` digits, of which all but the last are in `0..BASE`.
    pub fn carried(mut self, node: &mut Node, count: usize) -> Result<Self> {
        self.lengthen(node, count)?;
        for place in 1..self.0.len() {
            let digit = self.0[place - 1];
            self.0[place - 1] = node.with(Binary::Modulo, digit, BASE as f64)?;
            let excess = node.model.sub(digit, self.0[place - 1])?;
            let carry = node.with(Binary::Div, excess, BASE as f64)?;
            self.add_at(node, place, carry)?;
        }
        Ok(self)
    }

    /// Of a carried number.
    pub fn is_negative(&self, node: &mut Node) -> Result<TensorId> {
        node.with(Binary::Less, self.0[self.0.len() - 1], 0)
    }

    /// A carried number times `scale`, a power of two, in f32 with at most one rounding for each digit. Starting
    /// from the top lets a negative number's digits cancel while the sum is still exact.
    pub fn approximate(&self, node: &mut Node, scale: f64) -> Result<TensorId> {
        let zero = node.model.scalar(DType::F32, 0.0)?;
        self.0.iter().rev().try_fold(zero, |higher, &digit| {
            let (higher, digit) =
                (node.model.scale(higher, BASE as f64)?, node.model.cast(digit, DType::F32)?);
            let digit = node.model.scale(digit, scale)?;
            node.model.add(higher, digit)
        })
    }

    /// The low bits.
    pub fn wrapped(&self, node: &mut Node, dtype: DType) -> Result<TensorId> {
        let low = self.0.iter().take(DIGITS_IN_I64).rev().try_fold(zero(node)?, |higher, &digit| {
            let higher = node.model.scale(higher, BASE as f64)?;
            node.model.add(higher, digit)
        })?;
        node.converted(low, dtype)
    }

    fn lengthen(&mut self, node: &mut Node, count: usize) -> Result<()> {
        if self.0.len() < count {
            self.0.resize(count, zero(node)?);
        }
        Ok(())
    }
}

fn zero(node: &mut Node) -> Result<TensorId> {
    node.model.scalar(DType::I64, 0.0)
}
