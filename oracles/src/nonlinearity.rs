//! Activation functions of one value, with their true derivatives.
//!
//! The forms are chosen to keep their relative accuracy in the tails, where `1 + erf(x)` or `1 - tanh(x)^2`
//! would cancel. At a kink the derivative is that of the outer piece, or of the left one if there are only
//! two: 0 for ReLU and the hard sigmoid.

use crate::elementwise::clamp;
use libm::{cosh, erfc, exp, expm1, log1p, tanh};
use std::f64::consts::{PI, SQRT_2};

/// An activation function, with ONNX's parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Nonlinearity {
    /// `1 / (1 + e^-x)`
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `max(x, 0)`
    Relu,
    /// `x` above 0, else `alpha x`.
    LeakyRelu {
        /// The slope below 0.
        alpha: f64,
    },
    /// `clamp(alpha x + beta, 0, 1)`
    HardSigmoid {
        /// The slope.
        alpha: f64,
        /// The value at 0.
        beta: f64,
    },
    /// `x clamp(x / 6 + 1 / 2, 0, 1)`
    HardSwish,
    /// `x (1 + erf(x / sqrt 2)) / 2`
    Gelu,
    /// `x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2`
    GeluTanh,
    /// `x sigmoid(x)`
    Swish,
    /// `alpha x + beta`
    Affine {
        /// The slope.
        alpha: f64,
        /// The value at 0.
        beta: f64,
    },
    /// `x` above `alpha`, else 0.
    ThresholdedRelu {
        /// The threshold.
        alpha: f64,
    },
    /// `alpha tanh(beta x)`
    ScaledTanh {
        /// The scale of the result.
        alpha: f64,
        /// The scale of the argument.
        beta: f64,
    },
    /// `x` above 0, else `alpha (e^x - 1)`.
    Elu {
        /// The depth of the negative tail.
        alpha: f64,
    },
    /// `x / (1 + |x|)`
    Softsign,
    /// `ln(1 + e^x)`
    Softplus,
}

const GELU_CUBIC: f64 = 0.044715;

impl Nonlinearity {
    /// The usual hard sigmoid, `clamp(0.2 x + 0.5, 0, 1)`.
    pub const HARD_SIGMOID: Self = Self::HardSigmoid { alpha: 0.2, beta: 0.5 };

    /// The value at `x`; NaN at NaN.
    pub fn apply(self, x: f64) -> f64 {
        match self {
            _ if x.is_nan() => x,
            Self::Sigmoid => sigmoid(x),
            Self::Tanh => tanh(x),
            Self::Relu => x.max(0.0),
            Self::LeakyRelu { alpha } => either(x > 0.0, x, alpha * x),
            Self::HardSigmoid { alpha, beta } => clamp(alpha * x + beta, 0.0, 1.0),
            Self::HardSwish => x * clamp((x + 3.0) / 6.0, 0.0, 1.0),
            Self::Gelu => x * normal_cdf(x),
            Self::GeluTanh => x * sigmoid(gelu_logit(x)),
            Self::Swish => x * sigmoid(x),
            Self::Affine { alpha, beta } => alpha * x + beta,
            Self::ThresholdedRelu { alpha } => either(x > alpha, x, 0.0),
            Self::ScaledTanh { alpha, beta } => alpha * tanh(beta * x),
            Self::Elu { alpha } => either(x > 0.0, x, alpha * expm1(x)),
            Self::Softsign => x / (1.0 + x.abs()),
            Self::Softplus => x.max(0.0) + log1p(exp(-x.abs())),
        }
    }

    /// The derivative at `x`; NaN at NaN.
    pub fn derivative(self, x: f64) -> f64 {
        match self {
            _ if x.is_nan() => x,
            Self::Sigmoid => sigmoid_slope(x),
            Self::Tanh => 1.0 / (cosh(x) * cosh(x)),
            Self::Relu => f64::from(x > 0.0),
            Self::LeakyRelu { alpha } => either(x > 0.0, 1.0, alpha),
            Self::HardSigmoid { alpha, .. } => either(unsaturated(self.apply(x)), alpha, 0.0),
            Self::HardSwish => either(x.abs() < 3.0, (2.0 * x + 3.0) / 6.0, f64::from(x > 0.0)),
            Self::Gelu => normal_cdf(x) + x * exp(-x * x / 2.0) / (2.0 * PI).sqrt(),
            Self::GeluTanh => {
                let logit_slope = (8.0 / PI).sqrt() * (1.0 + 3.0 * GELU_CUBIC * x * x);
                sigmoid(gelu_logit(x)) + x * sigmoid_slope(gelu_logit(x)) * logit_slope
            }
            Self::Swish => sigmoid(x) + x * sigmoid_slope(x),
            Self::Affine { alpha, .. } => alpha,
            Self::ThresholdedRelu { alpha } => f64::from(x > alpha),
            Self::ScaledTanh { alpha, beta } => alpha * beta * Self::Tanh.derivative(beta * x),
            Self::Elu { alpha } => either(x > 0.0, 1.0, alpha * exp(x)),
            Self::Softsign => 1.0 / ((1.0 + x.abs()) * (1.0 + x.abs())),
            Self::Softplus => sigmoid(x),
        }
    }

    /// The derivative where the function's value is `y`, as a backward pass finds it from a saved activation.
    ///
    /// It is `None` for functions that take one value at two slopes: GELU, both swishes, and the leaky ReLU,
    /// thresholded ReLU and ELU with a negative `alpha`.
    pub fn derivative_from_output(self, y: f64) -> Option<f64> {
        Some(match self {
            Self::HardSwish | Self::Gelu | Self::GeluTanh | Self::Swish => return None,
            Self::LeakyRelu { alpha } | Self::ThresholdedRelu { alpha } | Self::Elu { alpha }
                if alpha < 0.0 =>
            {
                return None;
            }
            _ if y.is_nan() => y,
            Self::Sigmoid => y * (1.0 - y),
            Self::Tanh => 1.0 - y * y,
            Self::Relu | Self::ThresholdedRelu { .. } => f64::from(y > 0.0),
            Self::LeakyRelu { alpha } => either(y > 0.0, 1.0, alpha),
            Self::HardSigmoid { alpha, .. } => either(unsaturated(y), alpha, 0.0),
            Self::Affine { alpha, .. } => alpha,
            Self::ScaledTanh { alpha, beta } => either(alpha == 0.0, 0.0, beta * (alpha - y * y / alpha)),
            Self::Elu { alpha } => either(y > 0.0, 1.0, y + alpha),
            Self::Softsign => (1.0 - y.abs()) * (1.0 - y.abs()),
            Self::Softplus => -expm1(-y),
        })
    }
}

fn either(condition: bool, if_true: f64, if_false: f64) -> f64 {
    if condition { if_true } else { if_false }
}

fn unsaturated(y: f64) -> bool {
    0.0 < y && y < 1.0
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + exp(-x))
}

fn sigmoid_slope(x: f64) -> f64 {
    sigmoid(x) * sigmoid(-x)
}

fn normal_cdf(x: f64) -> f64 {
    erfc(-x / SQRT_2) / 2.0
}

/// Twice the argument of GELU's tanh, as `(1 + tanh u) / 2 = sigmoid(2u)`.
fn gelu_logit(x: f64) -> f64 {
    (8.0 / PI).sqrt() * (x + GELU_CUBIC * x * x * x)
}

#[cfg(test)]
mod tests {
    use super::{Nonlinearity::*, *};
    use crate::testing::{Data, assert_gradient, seeded};
    use approx::{assert_abs_diff_eq, assert_relative_eq};
    use proptest::prelude::*;

    #[test]
    fn known_values() {
        for (function, x, expected) in [
            (Sigmoid, 1., 0.7310585786300049),
            (Tanh, 1., 0.7615941559557649),
            (Relu, -1., 0.),
            (LeakyRelu { alpha: 0.1 }, -2., -0.2),
            (Nonlinearity::HARD_SIGMOID, 1., 0.7),
            (HardSwish, 1., 2. / 3.),
            (Gelu, 1., 0.8413447460685429),
            (GeluTanh, 1., 0.8411919906082768),
            (Swish, -1., -0.2689414213699951),
            (Affine { alpha: 2., beta: 3. }, 5., 13.),
            (ThresholdedRelu { alpha: 1. }, 1., 0.),
            (ScaledTanh { alpha: 2., beta: 0.5 }, 2., 1.5231883119115297),
            (Elu { alpha: 2. }, -1., -1.2642411176571153),
            (Softsign, -3., -0.75),
            (Softplus, 1., 1.3132616875182228),
            (Softplus, 1000., 1000.),
        ] {
            assert_relative_eq!(function.apply(x), expected, max_relative = 1e-14);
        }
    }

    #[test]
    fn tails_keep_their_relative_accuracy() {
        let e_to_minus_40 = 4.248354255291589e-18;
        for (value, expected) in [
            (Gelu.apply(-10.), -7.619853024160526e-23),
            (Sigmoid.derivative(40.), e_to_minus_40),
            (Tanh.derivative(20.), 4. * e_to_minus_40),
            (Softplus.apply(-40.), e_to_minus_40),
        ] {
            assert_relative_eq!(value, expected, epsilon = 0., max_relative = 1e-13);
        }
    }

    #[test]
    fn kinks_and_saturation_have_no_slope() {
        assert_eq!(Relu.derivative(0.), 0.);
        assert_eq!([-3., -2.5, 2.5, 3.].map(|x| Nonlinearity::HARD_SIGMOID.derivative(x)), [0.; 4]);
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn derivatives_match_finite_differences(seed: u64, alpha in -2.0..2.0, beta in -2.0..2.0) {
            let x = 5.0 * Data::new(seed).array(8);
            for function in [
                Sigmoid, Tanh, Relu, HardSwish, Gelu, GeluTanh, Swish, Softsign, Softplus,
                LeakyRelu { alpha }, ThresholdedRelu { alpha }, Elu { alpha },
                HardSigmoid { alpha, beta }, Affine { alpha, beta }, ScaledTanh { alpha, beta },
            ] {
                assert_gradient(|x| x.mapv(|x| function.apply(x)).sum(), &x, &x.mapv(|x| function.derivative(x)));
                for &x in &x {
                    if let Some(slope) = function.derivative_from_output(function.apply(x)) {
                        assert_abs_diff_eq!(slope, function.derivative(x), epsilon = 1e-14);
                    }
                }
            }
        }
    }
}
