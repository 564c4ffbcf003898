//! Activation functions and their gradients.

mod onnx;

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::kernels::{self, Activation};
use tilewright_oracles::elementwise::zip;
use tilewright_oracles::nonlinearity::Nonlinearity;

use crate::bound::Bounded;
use crate::data::{Data, Kind};
use crate::device::Device;
use crate::large::{Family, Stretch};
use crate::{Check, Failure, Float, Property, strategy};

/// The oracle's function of the same name.
pub(crate) fn oracle(activation: Activation) -> Nonlinearity {
    use Activation::*;
    match activation {
        Sigmoid => Nonlinearity::Sigmoid,
        Tanh => Nonlinearity::Tanh,
        Relu => Nonlinearity::Relu,
        LeakyRelu { alpha } => Nonlinearity::LeakyRelu { alpha: alpha.into() },
        HardSigmoid { alpha, beta } => Nonlinearity::HardSigmoid { alpha: alpha.into(), beta: beta.into() },
        HardSwish => Nonlinearity::HardSwish,
        Gelu => Nonlinearity::Gelu,
        GeluTanh => Nonlinearity::GeluTanh,
        Swish => Nonlinearity::Swish,
        Affine { alpha, beta } => Nonlinearity::Affine { alpha: alpha.into(), beta: beta.into() },
        ThresholdedRelu { alpha } => Nonlinearity::ThresholdedRelu { alpha: alpha.into() },
        ScaledTanh { alpha, beta } => Nonlinearity::ScaledTanh { alpha: alpha.into(), beta: beta.into() },
        Elu { alpha } => Nonlinearity::Elu { alpha: alpha.into() },
        Softsign => Nonlinearity::Softsign,
        Softplus => Nonlinearity::Softplus,
        _ => panic!("{activation:?} has no oracle"),
    }
}

/// The kernel's function of the same name, whose formula has the bound.
pub(crate) fn namesake(function: Nonlinearity) -> Activation {
    use Nonlinearity::*;
    match function {
        Sigmoid => Activation::Sigmoid,
        Tanh => Activation::Tanh,
        Swish => Activation::Swish,
        Relu => Activation::Relu,
        Softsign => Activation::Softsign,
        Softplus => Activation::Softplus,
        LeakyRelu { alpha } => Activation::LeakyRelu { alpha: alpha as f32 },
        ThresholdedRelu { alpha } => Activation::ThresholdedRelu { alpha: alpha as f32 },
        Elu { alpha } => Activation::Elu { alpha: alpha as f32 },
        HardSigmoid { alpha, beta } => Activation::HardSigmoid { alpha: alpha as f32, beta: beta as f32 },
        Affine { alpha, beta } => Activation::Affine { alpha: alpha as f32, beta: beta as f32 },
        ScaledTanh { alpha, beta } => Activation::ScaledTanh { alpha: alpha as f32, beta: beta as f32 },
        _ => panic!("ONNX's layers have no {function:?}"),
    }
}

// The library functions, with the errors that `Activation` documents.

pub(crate) fn exp(x: Bounded) -> Bounded {
    x.exp()
}

pub(crate) fn ln(x: Bounded) -> Bounded {
    x.ln()
}

fn expm1(x: Bounded) -> Bounded {
    x.monotone(libm::expm1, 2.0)
}

fn sigmoid(x: Bounded) -> Bounded {
    x.sigmoid()
}

fn tanh(x: Bounded) -> Bounded {
    x.tanh()
}

fn tanh_slope(x: Bounded) -> Bounded {
    sigmoid(x * 2.0) * 4.0 * sigmoid(x * -2.0)
}

fn normal_probability(x: Bounded) -> Bounded {
    ((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5
}

/// The coefficients of x and of x^3 in the logit of the tanh form of GELU.
fn gelu_coefficients() -> (Bounded, Bounded) {
    let linear = (8.0 / PI).sqrt();
    (Bounded::rounded(linear), Bounded::rounded(0.044715 * linear))
}

fn unit_clamp(x: Bounded) -> Bounded {
    x.monotone(|x| x.clamp(0.0, 1.0), 0.0)
}

fn abs(x: Bounded) -> Bounded {
    x.abs()
}

fn number(x: f32) -> Bounded {
    Bounded::exact(x.into())
}

/// The activation of `x`, in f32, by the formulas of [`Activation`]. `x` may have an error of its own.
pub(crate) fn value(activation: Activation, x: Bounded) -> Bounded {
    use Activation::*;
    let (zero, one) = (number(0.0), number(1.0));
    match activation {
        Sigmoid => sigmoid(x),
        Tanh => tanh(x),
        Relu => x.max(zero),
        LeakyRelu { alpha } => x.if_above(0.0, x, x * number(alpha)),
        HardSigmoid { alpha, beta } => unit_clamp(x * number(alpha) + number(beta)),
        HardSwish => x * unit_clamp((x + 3.0) / 6.0),
        Gelu => x * normal_probability(x),
        GeluTanh => {
            let (c, d) = gelu_coefficients();
            x * sigmoid(x * (c + d * (x * x)))
        }
        Swish => x * sigmoid(x),
        Affine { alpha, beta } => x * number(alpha) + number(beta),
        ThresholdedRelu { alpha } => x.if_above(alpha.into(), x, zero),
        ScaledTanh { alpha, beta } => number(alpha) * tanh(x * number(beta)),
        Elu { alpha } => x.if_above(0.0, x, number(alpha) * expm1(x)),
        Softsign => x / (one + abs(x)),
        Softplus => x.max(zero) + exp(-abs(x)).monotone(libm::log1p, 2.0),
        _ => panic!("{activation:?} has no bound"),
    }
}

/// Likewise the derivative at `x`.
pub(crate) fn slope(activation: Activation, x: Bounded) -> Bounded {
    use Activation::*;
    let (zero, one) = (number(0.0), number(1.0));
    match activation {
        Sigmoid => sigmoid(x) * sigmoid(-x),
        Tanh => tanh_slope(x),
        // These slopes depend on the sign alone.
        Relu | LeakyRelu { .. } | Affine { .. } => slope_from_value(activation, x),
        HardSigmoid { alpha, beta } => slope_from_value(activation, x * number(alpha) + number(beta)),
        HardSwish => x.if_above(-3.0, (-x).if_above(-3.0, (x * 2.0 + 3.0) / 6.0, one), zero),
        Gelu => normal_probability(x) + x * exp(x * x * -0.5) * (1.0 / (2.0 * PI).sqrt()),
        GeluTanh => {
            let (c, d) = gelu_coefficients();
            let z = x * (c + d * (x * x));
            sigmoid(z) * (one + x * sigmoid(-z) * (c + d * 3.0 * (x * x)))
        }
        Swish => sigmoid(x) * (one + x * sigmoid(-x)),
        ThresholdedRelu { alpha } => x.if_above(alpha.into(), one, zero),
        ScaledTanh { alpha, beta } => number(alpha) * number(beta) * tanh_slope(x * number(beta)),
        Elu { alpha } => x.if_above(0.0, one, number(alpha) * exp(x)),
        Softsign => one / (one + abs(x)) / (one + abs(x)),
        Softplus => sigmoid(x),
        _ => panic!("{activation:?} has no bound"),
    }
}

/// Likewise the derivative where the activation is `y`.
pub(crate) fn slope_from_value(activation: Activation, y: Bounded) -> Bounded {
    use Activation::*;
    let (zero, one) = (number(0.0), number(1.0));
    match activation {
        Sigmoid => y * (one - y),
        Tanh => (one - y) * (one + y),
        Relu | ThresholdedRelu { .. } => y.if_above(0.0, one, zero),
        LeakyRelu { alpha } => y.if_above(0.0, one, number(alpha)),
        HardSigmoid { alpha, .. } => y.if_above(0.0, (-y).if_above(-1.0, number(alpha), zero), zero),
        Affine { alpha, .. } => y.if_above(0.0, number(alpha), number(alpha)),
        ScaledTanh { alpha: 0.0, .. } => y.if_above(0.0, zero, zero),
        ScaledTanh { alpha, beta } => number(beta) * (number(alpha) - y * (y / number(alpha))),
        Elu { alpha } => y.if_above(0.0, one, y + number(alpha)),
        Softsign => (one - abs(y)) * (one - abs(y)),
        Softplus => -expm1(-y),
        _ => panic!("the value of {activation:?} does not settle its derivative"),
    }
}

pub(crate) fn any_activation() -> impl Strategy<Value = Activation> {
    use Activation::*;
    let parameter = || select(&[1.0, 0.5, 0.25, 0.01, 1.7, -0.3f32][..]);
    let plain =
        [Sigmoid, Tanh, Relu, Activation::HARD_SIGMOID, HardSwish, Gelu, GeluTanh, Swish, Softsign, Softplus];
    let with_parameters = (0..6usize, parameter(), parameter()).prop_map(|(which, alpha, beta)| {
        [
            LeakyRelu { alpha },
            HardSigmoid { alpha, beta },
            Affine { alpha, beta },
            ThresholdedRelu { alpha },
            ScaledTanh { alpha, beta },
            Elu { alpha },
        ][which]
    });
    prop_oneof![10 => select(plain.to_vec()), 6 => with_parameters]
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Pass {
    Forward,
    InPlace,
    Gradient,
    GradientFromOutput,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    activation: Activation,
    pass: Pass,
    dtype: Float,
    shape: Vec<usize>,
    data: Data,
    device: Device,
}

impl Case {
    fn name(&self) -> String {
        format!("{:?}", self.activation).chars().take_while(|c| c.is_alphabetic()).collect()
    }
}

pub(crate) enum Nonlinearities {
    Forward,
    Gradient,
}

impl Property for Nonlinearities {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Forward => "nonlinearity",
            Self::Gradient => "nonlinearity_gradient",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let backward = Just(matches!(self, Self::Gradient));
        (
            any_activation(),
            backward,
            any::<bool>(),
            strategy::working_float(),
            strategy::shape(3, 700),
            Data::any(),
            Device::any(2),
        )
            .prop_map(|(activation, backward, saves_memory, dtype, shape, data, device)| {
                let pass = match (backward, saves_memory) {
                    (false, false) => Pass::Forward,
                    (false, true) => Pass::InPlace,
                    (true, true) if activation.has_gradient_from_output() => Pass::GradientFromOutput,
                    (true, _) => Pass::Gradient,
                };
                Case { activation, pass, dtype, shape, data, device }
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if case.pass == Pass::GradientFromOutput && !case.activation.has_gradient_from_output() {
            return Err(format!("the output of {:?} does not settle its derivative", case.activation));
        }
        case.device.validate(&case.shape)
    }

    fn default_cases(&self) -> u64 {
        900
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let Case { activation, pass, dtype, data, .. } = *case;
        check.classify(dtype, data.is_well_scaled());
        let (function, rounding) = (oracle(activation), case.device.rounding(dtype));
        let mut name = case.name();
        let [mut x, gradient] = ["x", "gradient"].map(|name| data.floats(name, &*case.shape, dtype));
        if pass == Pass::GradientFromOutput {
            name += " from output";
            x.mapv_inplace(|x| dtype.round(function.apply(x)));
        }

        let outputs = case.device.run(check, |bench| {
            bench.no_sum_is_rounded = true;
            let x = bench.floats(if pass == Pass::GradientFromOutput { "y" } else { "x" }, &x, dtype)?;
            let result = match pass {
                Pass::Forward => kernels::activate(&mut bench.graph, &mut bench.program, activation, &x)?,
                Pass::InPlace => {
                    bench.may_change("x");
                    kernels::activate_in_place(&mut bench.graph, &mut bench.program, activation, &x)?;
                    x
                }
                Pass::Gradient | Pass::GradientFromOutput => {
                    let gradient = bench.floats("gradient", &gradient, dtype)?;
                    let chain = match pass {
                        Pass::Gradient => kernels::activation_gradient,
                        _ => kernels::activation_gradient_from_output,
                    };
                    chain(&mut bench.graph, &mut bench.program, activation, &x, &gradient)?
                }
            };
            bench.output(&name, &result)
        })?;

        let judged = zip(&x, &gradient, |x, gradient| {
            let chained = |ideal: f64, slope: Bounded| (gradient * ideal, Bounded::exact(gradient) * slope);
            let (expected, bound) = match pass {
                Pass::Forward | Pass::InPlace => (function.apply(x), value(activation, Bounded::exact(x))),
                Pass::Gradient => chained(function.derivative(x), slope(activation, Bounded::exact(x))),
                Pass::GradientFromOutput => {
                    let ideal = function.derivative_from_output(x).expect("the case is valid");
                    chained(ideal, slope_from_value(activation, Bounded::exact(x)))
                }
            };
            (expected, bound.stored(rounding))
        });
        check.within(
            &name,
            &outputs.floats(&name, dtype)?,
            &judged.mapv(|pair| pair.0),
            &judged.mapv(|pair| pair.1),
        )
    }
}

impl Stretch for Nonlinearities {
    fn families(&self) -> Vec<Family<Case>> {
        vec![Family::axis(|case: &mut Case, turn| {
            turn.along_any(&mut case.shape);
            case.data = case.data.with_kind(Kind::Moderate);
            turn.float(&mut case.dtype);
            turn.tiles(&mut case.device.tiles);
        })]
    }
}
