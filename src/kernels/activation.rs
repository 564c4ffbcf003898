//! Activation functions and their derivatives, as the device computes them.

use serde::{Deserialize, Serialize};

use super::lanes::specialised;
use crate::numeric::Simd;
use crate::numeric::math::{clamp, erf, exp, max, sigmoid, tanh};

/// An activation function. Each is computed in f32 by the formula given, where exp is within 2u of the true
/// value, erf within 3u, and tanh and sigmoid within 4u, for u = 2^-24. NaN gives NaN.
///
/// At a kink the derivative is that of the flat piece, or else of the left one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's formula shows what its parameters mean")]
pub enum Activation {
    /// `1 / (1 + e^-x)`, with derivative `sigmoid(x) sigmoid(-x)`.
    Sigmoid,
    /// With derivative `4 sigmoid(2x) sigmoid(-2x)`.
    Tanh,
    /// `max(x, 0)`.
    Relu,
    /// `x` above 0, and else `alpha x`.
    LeakyRelu { alpha: f32 },
    /// `clamp(fma(alpha, x, beta), 0, 1)`.
    HardSigmoid { alpha: f32, beta: f32 },
    /// `x clamp((x + 3) / 6, 0, 1)`, with derivative `(2x + 3) / 6` between -3 and 3.
    HardSwish,
    /// `x P` for `P = (1 + erf(x / sqrt 2)) / 2`, with derivative `P + x exp(-x x / 2) / sqrt(2 pi)`.
    Gelu,
    /// `x sigmoid(z)` for `z = x (c + d x x)`, `c = 2 sqrt(2 / pi)` and `d = 0.044715 c`, with derivative
    /// `sigmoid(z) (1 + x sigmoid(-z) (c + 3 d x x))`.
    GeluTanh,
    /// `x sigmoid(x)`, with derivative `sigmoid(x) (1 + x sigmoid(-x))`.
    Swish,
    /// `fma(alpha, x, beta)`.
    Affine { alpha: f32, beta: f32 },
    /// `x` above `alpha`, and else 0.
    ThresholdedRelu { alpha: f32 },
    /// `alpha tanh(beta x)`.
    ScaledTanh { alpha: f32, beta: f32 },
    /// `x` above 0, and else `alpha expm1(x)`, with expm1 within 2u.
    Elu { alpha: f32 },
    /// `x / (1 + |x|)`.
    Softsign,
    /// `max(x, 0) + log1p(exp(-|x|))`, with log1p within 2u.
    Softplus,
}

const GELU_LINEAR: f32 = (2.0 * std::f64::consts::FRAC_2_SQRT_PI * std::f64::consts::FRAC_1_SQRT_2) as f32;
const GELU_CUBIC: f32 =
    (0.044715 * 2.0 * std::f64::consts::FRAC_2_SQRT_PI * std::f64::consts::FRAC_1_SQRT_2) as f32;
const NORMAL_DENSITY: f32 = (0.5 * std::f64::consts::FRAC_2_SQRT_PI * std::f64::consts::FRAC_1_SQRT_2) as f32;

/// Calls `$body` in an arm of its own for each activation that is worth vectorising.
macro_rules! for_activation {
    ($activation:expr, $body:expr) => {{
        use Activation::*;
        specialised!(
            $activation,
            [Sigmoid, Tanh, Relu, LeakyRelu { .. }, HardSigmoid { .. }, HardSwish, Gelu, GeluTanh, Swish],
            $body
        )
    }};
}

/// `inside` where the condition holds and else `outside`, unless `x` is NaN.
#[inline(always)]
fn piecewise(x: f32, condition: bool, inside: f32, outside: f32) -> f32 {
    let value = if condition { inside } else { outside };
    if x.is_nan() { x } else { value }
}

#[inline(always)]
fn normal_probability(x: f32) -> f32 {
    0.5 * (1.0 + erf(x * std::f32::consts::FRAC_1_SQRT_2))
}

#[inline(always)]
fn tanh_slope(x: f32) -> f32 {
    4.0 * sigmoid(2.0 * x) * sigmoid(-2.0 * x)
}

impl Activation {
    /// The usual hard sigmoid, `clamp(0.2 x + 0.5, 0, 1)`.
    pub const HARD_SIGMOID: Self = Self::HardSigmoid { alpha: 0.2, beta: 0.5 };

    /// Whether the value settles the derivative, as
    /// [`activation_gradient_from_output`](super::activation_gradient_from_output) needs.
    pub fn has_gradient_from_output(self) -> bool {
        match self {
            Self::HardSwish | Self::Gelu | Self::GeluTanh | Self::Swish => false,
            Self::LeakyRelu { alpha } | Self::ThresholdedRelu { alpha } | Self::Elu { alpha } => alpha >= 0.0,
            _ => true,
        }
    }

    #[inline(always)]
    fn value(self, x: f32) -> f32 {
        match self {
            Self::Sigmoid => sigmoid(x),
            Self::Tanh => tanh(x),
            Self::Relu => max(x, 0.0),
            Self::LeakyRelu { alpha } => piecewise(x, x > 0.0, x, alpha * x),
            Self::HardSigmoid { alpha, beta } => clamp(alpha.mul_add(x, beta), 0.0, 1.0),
            Self::HardSwish => x * clamp((x + 3.0) / 6.0, 0.0, 1.0),
            Self::Gelu => x * normal_probability(x),
            Self::GeluTanh => x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * (x * x))),
            Self::Swish => x * sigmoid(x),
            Self::Affine { alpha, beta } => alpha.mul_add(x, beta),
            Self::ThresholdedRelu { alpha } => piecewise(x, x > alpha, x, 0.0),
            Self::ScaledTanh { alpha, beta } => alpha * tanh(beta * x),
            Self::Elu { alpha } => piecewise(x, x > 0.0, x, alpha * libm::expm1f(x)),
            Self::Softsign => x / (1.0 + x.abs()),
            Self::Softplus => max(x, 0.0) + libm::log1pf(exp(-x.abs())),
        }
    }

    #[inline(always)]
    fn slope(self, x: f32) -> f32 {
        match self {
            Self::Sigmoid => sigmoid(x) * sigmoid(-x),
            Self::Tanh => tanh_slope(x),
            Self::Relu => piecewise(x, x > 0.0, 1.0, 0.0),
            Self::LeakyRelu { alpha } => piecewise(x, x > 0.0, 1.0, alpha),
            Self::HardSigmoid { .. } => self.slope_from_value(self.value(x)),
            Self::HardSwish => piecewise(x, x.abs() < 3.0, (2.0 * x + 3.0) / 6.0, f32::from(x > 0.0)),
            Self::Gelu => normal_probability(x) + x * exp(-0.5 * (x * x)) * NORMAL_DENSITY,
            Self::GeluTanh => {
                let z = x * (GELU_LINEAR + GELU_CUBIC * (x * x));
                // Where z is this large the second term is 0, but its factors may overflow.
                let x = clamp(x, -1e6, 1e6);
                sigmoid(z) * (1.0 + x * sigmoid(-z) * (GELU_LINEAR + 3.0 * GELU_CUBIC * (x * x)))
            }
            Self::Swish => sigmoid(x) * (1.0 + x * sigmoid(-x)),
            Self::Affine { alpha, .. } => piecewise(x, true, alpha, alpha),
            Self::ThresholdedRelu { alpha } => piecewise(x, x > alpha, 1.0, 0.0),
            Self::ScaledTanh { alpha, beta } => alpha * beta * tanh_slope(beta * x),
            Self::Elu { alpha } => piecewise(x, x > 0.0, 1.0, alpha * exp(x)),
            Self::Softsign => 1.0 / (1.0 + x.abs()) / (1.0 + x.abs()),
            Self::Softplus => sigmoid(x),
        }
    }

    /// NaN for the activations that have no such form.
    #[inline(always)]
    fn slope_from_value(self, y: f32) -> f32 {
        match self {
            Self::Sigmoid => y * (1.0 - y),
            Self::Tanh => (1.0 - y) * (1.0 + y),
            Self::Relu | Self::ThresholdedRelu { .. } => piecewise(y, y > 0.0, 1.0, 0.0),
            Self::LeakyRelu { alpha } => piecewise(y, y > 0.0, 1.0, alpha),
            Self::HardSigmoid { alpha, .. } => piecewise(y, y > 0.0 && y < 1.0, alpha, 0.0),
            Self::Affine { alpha, .. } => piecewise(y, true, alpha, alpha),
            Self::ScaledTanh { alpha, beta } => {
                piecewise(y, alpha != 0.0, beta * (alpha - y * (y / alpha)), 0.0)
            }
            Self::Elu { alpha } => piecewise(y, y > 0.0, 1.0, y + alpha),
            Self::Softsign => (1.0 - y.abs()) * (1.0 - y.abs()),
            Self::Softplus => -libm::expm1f(-y),
            Self::HardSwish | Self::Gelu | Self::GeluTanh | Self::Swish => f32::NAN,
        }
    }

    /// Replaces each value by its activation.
    pub(super) fn apply(self, simd: Simd, values: &mut [f32]) {
        simd.dispatch(
            #[inline(always)]
            move || {
                for_activation!(
                    self,
                    for x in values {
                        *x = self.value(*x);
                    }
                )
            },
        );
    }

    /// Multiplies each gradient by the derivative at the matching input.
    pub(super) fn chain(self, simd: Simd, inputs: &[f32], gradients: &mut [f32]) {
        simd.dispatch(
            #[inline(always)]
            move || {
                for_activation!(
                    self,
                    for (gradient, &x) in gradients.iter_mut().zip(inputs) {
                        *gradient *= self.slope(x);
                    }
                )
            },
        );
    }

    /// Multiplies each gradient by the derivative where the activation has the matching value.
    pub(super) fn chain_from_outputs(self, simd: Simd, outputs: &[f32], gradients: &mut [f32]) {
        simd.dispatch(
            #[inline(always)]
            move || {
                for_activation!(
                    self,
                    for (gradient, &y) in gradients.iter_mut().zip(outputs) {
                        *gradient *= self.slope_from_value(y);
                    }
                )
            },
        );
    }

    /// Issue slots per element: the device has instructions for exp, tanh and sigmoid, one f32 at a time.
    pub(super) fn slots(self) -> u64 {
        match self {
            Self::Gelu | Self::GeluTanh | Self::Softplus => 6,
            Self::Sigmoid | Self::Tanh | Self::Swish | Self::ScaledTanh { .. } | Self::Elu { .. } => 3,
            _ => 1,
        }
    }
}
