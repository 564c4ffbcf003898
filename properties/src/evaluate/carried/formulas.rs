//! The model's fused ops, as the steps that a library would take for them.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use tilewright::kernels::{Activation, Binary, Unary};

use super::term::Term;
use crate::bound::running::Elementwise::{self, *};
use crate::bound::running::Fold;

const GELU_CUBIC: f64 = 0.044715;

fn namesake(function: impl serde::Serialize) -> Option<Elementwise> {
    serde_json::to_value(function).and_then(serde_json::from_value).ok()
}

pub(super) fn unary<'a>(function: Unary, x: &Term<'a>) -> Option<Term<'a>> {
    Some(match function {
        Unary::Square => x * x,
        Unary::Reciprocal => x.constant(1.0) / x,
        Unary::Not => x.apply(Equal, &[&0.0]),
        _ => x.map(namesake(function)?),
    })
}

pub(super) fn binary<'a>(function: Binary, a: &Term<'a>, b: &Term<'a>) -> Option<Term<'a>> {
    Some(match function {
        Binary::Less => b.apply(Greater, &[a]),
        Binary::LessOrEqual => b.apply(GreaterOrEqual, &[a]),
        Binary::NotEqual | Binary::Xor => a.apply(Unequal, &[b]),
        Binary::And => a.apply(Min, &[b]),
        Binary::Or => a.apply(Max, &[b]),
        _ => a.apply(namesake(function)?, &[b]),
    })
}

pub(super) fn activation<'a>(function: Activation, x: &Term<'a>) -> Option<Term<'a>> {
    use Activation as A;
    Some(match function {
        A::Sigmoid => x.map(Sigmoid),
        A::Tanh => x.map(Tanh),
        A::Relu => x.apply(Max, &[&0.0]),
        A::LeakyRelu { alpha } => x.apply(Max, &[&0.0]) + x.apply(Min, &[&0.0]) * f64::from(alpha),
        A::HardSigmoid { alpha, beta } => (x * f64::from(alpha) + f64::from(beta)).clamp(0.0, 1.0),
        A::HardSwish => x * (x * (1.0 / 6.0) + 0.5).clamp(0.0, 1.0),
        A::Gelu => x * normal_probability(x),
        A::GeluTanh => x * (gelu_tanh(x) + 1.0) * 0.5,
        A::Swish => x * x.map(Sigmoid),
        A::Affine { alpha, beta } => x * f64::from(alpha) + f64::from(beta),
        A::ThresholdedRelu { alpha } => x.if_above(alpha.into(), x, 0.0),
        A::ScaledTanh { alpha, beta } => (x * f64::from(beta)).map(Tanh) * f64::from(alpha),
        A::Elu { alpha } => x.if_above(0.0, x, (x.apply(Min, &[&0.0]).map(Exp) - 1.0) * f64::from(alpha)),
        A::Softsign => x / (x.map(Abs) + 1.0),
        A::Softplus => x.apply(Max, &[&0.0]) + ((-&x.map(Abs)).map(Exp) + 1.0).map(Log),
        _ => return None,
    })
}

/// The activation's slope, from its input or else from its output.
pub(super) fn slope<'a>(function: Activation, saved: &Term<'a>, from_output: bool) -> Option<Term<'a>> {
    use Activation as A;
    let (x, one) = (saved, saved.constant(1.0));
    let y = if from_output { saved.clone() } else { activation(function, x)? };
    Some(match function {
        A::Sigmoid => &y * (one - &y),
        A::Tanh => one - &y * &y,
        A::Relu => saved.if_above(0.0, 1.0, 0.0),
        A::LeakyRelu { alpha } => saved.if_above(0.0, 1.0, f64::from(alpha)),
        A::ThresholdedRelu { alpha } => {
            saved.if_above(if from_output { 0.0 } else { alpha.into() }, 1.0, 0.0)
        }
        A::HardSigmoid { alpha, .. } => y.if_above(0.0, (-&y).if_above(-1.0, f64::from(alpha), 0.0), 0.0),
        A::HardSwish => x.if_above(-3.0, (-x).if_above(-3.0, x / 3.0 + 0.5, 1.0), 0.0),
        A::Gelu => normal_probability(x) + x * (x * x * -0.5).map(Exp) / (2.0 * PI).sqrt(),
        A::GeluTanh => {
            let (tanh, inner) = (gelu_tanh(x), (x * x * (3.0 * GELU_CUBIC) + 1.0) * (2.0 / PI).sqrt());
            (&tanh + 1.0) * 0.5 + x * (one - &tanh * &tanh) * inner * 0.5
        }
        A::Swish => x.map(Sigmoid) * (x * (one - x.map(Sigmoid)) + 1.0),
        A::Affine { alpha, .. } => saved.constant(alpha.into()),
        A::ScaledTanh { alpha: 0.0, .. } => saved.constant(0.0),
        A::ScaledTanh { alpha, beta } => {
            (-&(&y * &y / f64::from(alpha)) + f64::from(alpha)) * f64::from(beta)
        }
        A::Elu { alpha } => saved.if_above(0.0, 1.0, y + f64::from(alpha)),
        A::Softsign => (&one - y.map(Abs)) * (&one - y.map(Abs)),
        A::Softplus => one - (-&y).map(Exp),
        _ => return None,
    })
}

fn normal_probability<'a>(x: &Term<'a>) -> Term<'a> {
    ((x * FRAC_1_SQRT_2).map(Erf) + 1.0) * 0.5
}

fn gelu_tanh<'a>(x: &Term<'a>) -> Term<'a> {
    ((x * x * x * GELU_CUBIC + x) * (2.0 / PI).sqrt()).map(Tanh)
}

pub(super) fn softmax_gradient<'a>(dy: &Term<'a>, y: &Term<'a>, axis: usize, log: bool) -> Term<'a> {
    match log {
        true => dy - y.map(Exp) * dy.reduce(Fold::Sum, &[axis]),
        false => y * (dy - (dy * y).reduce(Fold::Sum, &[axis])),
    }
}

/// `x` with a mean of 0 and a variance of 1 over the `axes`, and the factor that scaled it.
pub(super) fn standardised<'a>(x: &Term<'a>, axes: &[usize], epsilon: f32) -> (Term<'a>, Term<'a>) {
    let centred = x - x.reduce(Fold::Mean, axes);
    let factor = ((&centred * &centred).reduce(Fold::Mean, axes) + f64::from(epsilon)).map(Rsqrt);
    (centred * &factor, factor)
}

/// Of the input, the scale and the bias.
pub(super) fn layer_norm_gradients<'a>(
    [dy, x, scale]: [&Term<'a>; 3],
    axis: usize,
    epsilon: f32,
) -> [Term<'a>; 3] {
    let (rows, row) = (Vec::from_iter(0..axis), Vec::from_iter(axis..x.x.shape.len()));
    let ((z, factor), dz) = (standardised(x, &row, epsilon), dy * scale);
    let dx = (&dz - dz.reduce(Fold::Mean, &row) - &z * (&dz * &z).reduce(Fold::Mean, &row)) * factor;
    [dx, (dy * z).reduce(Fold::Sum, &rows), dy.reduce(Fold::Sum, &rows)]
}

/// With the mean folded into the bias, which is the less accurate of the two usual ways.
pub(super) fn batch_norm<'a>(x: &Term<'a>, parameters: [&Term<'a>; 4], epsilon: f32) -> Term<'a> {
    let column = [vec![x.x.shape[1]], vec![1; x.x.shape.len() - 2]].concat();
    let [scale, bias, mean, variance] = parameters.map(|parameter| parameter.reshaped(&column));
    let factor = scale * (variance + f64::from(epsilon)).map(Rsqrt);
    x * &factor + (bias - mean * &factor)
}
