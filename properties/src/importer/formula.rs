//! The bound of a layer is the specification's formula, followed in f32.

use tilewright_oracles::nonlinearity::Nonlinearity;
use tilewright_oracles::onnx::Real;

use super::bounds::{Bounds, Output, Rule};
use crate::bound::{Accumulator, Bounded};
use crate::kernels::{nonlinearity, softmax};

/// For an operator that has a [formula](tilewright_oracles::onnx::Node::formula), except where it picks elements.
pub(super) const BY_FORMULA: Rule = Rule::Within(by_formula);

pub(super) fn by_formula(y: &Output) -> Bounds {
    if y.node.picks() {
        return y.each(&Bounded::rounded);
    }
    Ok(y.node.formula::<Bounded>()?.swap_remove(y.slot).into_iter().collect())
}

impl Real for Bounded {
    fn given(value: f64) -> Self {
        Self::exact(value)
    }

    fn constant(value: f64) -> Self {
        Self::rounded(value)
    }

    fn ideal(self) -> f64 {
        self.value()
    }

    fn sum(terms: impl Iterator<Item = Self>) -> Self {
        Accumulator::F32.sum(terms)
    }

    fn dot(pairs: impl Iterator<Item = (Self, Self)>) -> Self {
        Accumulator::F32.dot(pairs)
    }

    /// A hidden element's share is exactly 0, where the others have shares at all.
    fn softmax(row: &[Self]) -> Vec<Self> {
        let is_hidden = |x: &Self, share: Self| x.value() == f64::NEG_INFINITY && share.error().is_finite();
        let shares = row.iter().zip(softmax::row(row, false));
        shares
            .map(|(x, share)| if is_hidden(x, share) { Self::exact(share.value()) } else { share })
            .collect()
    }

    fn magnitude(self) -> Self {
        self.abs()
    }

    fn exponential(self) -> Self {
        self.exp()
    }

    /// The exponent is held in f32. Moving it by e moves the logarithm of the result by e ln x.
    fn power(self, exponent: f64) -> Self {
        let drift = (exponent - f64::from(exponent as f32)).abs() * libm::exp2(24.0);
        let largest_logarithm = libm::log(self.value().max(f32::MIN_POSITIVE.into())).abs() + 1.0;
        match exponent {
            1.0 => self,
            _ if exponent > 0.0 && (self.value(), self.error()) == (0.0, 0.0) => self,
            2.0 => self * self,
            0.5 => self.monotone(|x| if x < 0.0 { 0.0 } else { x.sqrt() }, 1.0),
            _ => self.monotone(
                |x| libm::pow(if x < 0.0 { 0.0 } else { x }, exponent),
                2.0 + drift * largest_logarithm,
            ),
        }
    }

    fn limited(self, limit: f64) -> Self {
        self.monotone(|x| x.clamp(-limit, limit), 0.0)
    }

    fn activated(self, function: Nonlinearity) -> Self {
        nonlinearity::value(nonlinearity::namesake(function), self)
    }

    fn choose(self, threshold: f64, above: Self, otherwise: Self) -> Self {
        self.if_above(threshold, above, otherwise)
    }
}
