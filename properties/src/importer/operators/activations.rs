//! Activations that the importer composes.

use tilewright::kernels::Activation;

use super::elementwise::{activated, activation, kind_of_gelu};
use super::{operator, unary};
use crate::bound::Bounded;
use crate::importer::Family;
use crate::importer::bounds::Rule::{Exact, Within};
use crate::importer::bounds::{Bounds, Output};
use crate::importer::draw::Draw;
use crate::kernels::nonlinearity::value;

pub(crate) const ACTIVATIONS: Family = Family {
    name: "onnx_activations",
    cases_per_operator: 50,
    operators: &[
        operator("Celu", celu, Within(celu_bounds)),
        operator("Elu", activation, Within(|y| activated(y, Activation::Elu { alpha: alpha(y) }))),
        operator("GeGLU", glu, Within(|y| gated(y, activated(y, kind_of_gelu(y)?)?))),
        operator("Mish", unary, Within(|y| of_input(y, |x| x * value(Activation::Softplus, x).tanh()))),
        operator("PRelu", prelu, Exact),
        operator("Selu", selu, Within(selu_bounds)),
        operator("Shrink", shrink, Within(|y| y.each(&Bounded::rounded))),
        operator("Softplus", unary, Within(|y| activated(y, Activation::Softplus))),
        operator("Softsign", unary, Within(|y| activated(y, Activation::Softsign))),
        operator("SwiGLU", glu, Within(|y| gated(y, swish(y)?))),
        operator("Swish", activation, Within(swish)),
        operator(
            "ThresholdedRelu",
            activation,
            Within(|y| activated(y, Activation::ThresholdedRelu { alpha: alpha(y) })),
        ),
    ],
};

fn celu(draw: &mut Draw) {
    unary(draw);
    draw.float("alpha", &[2.0, 0.1, 30.0, -0.7]);
}

fn selu(draw: &mut Draw) {
    activation(draw);
    draw.float("gamma", &[3.0, 0.1, -1.0]);
}

fn glu(draw: &mut Draw) {
    let shape = draw.shape(0..=4);
    draw.data(&shape);
    draw.data(&shape);
    draw.float("alpha", &[0.5, 1.702, 1.0, -2.0]);
    draw.text("approximate", &["none", "tanh", "tanh"]);
}

fn prelu(draw: &mut Draw) {
    let shape = draw.shape(0..=4);
    draw.data(&shape);
    let slopes = draw.narrower(&shape);
    draw.data(&slopes);
}

fn shrink(draw: &mut Draw) {
    unary(draw);
    draw.float("lambd", &[1.5, 0.0, 0.1, 2.0, 300.0, -1.5]);
    draw.float("bias", &[1.0, 1.5, 0.1, -2.0]);
}

fn alpha(y: &Output) -> f32 {
    y.node.float("alpha").expect("it has a default") as f32
}

fn of_input(y: &Output, formula: impl Fn(Bounded) -> Bounded) -> Bounds {
    Ok(y.node.floats(0)?.iter().map(|&x| formula(Bounded::exact(x))).collect())
}

fn celu_bounds(y: &Output) -> Bounds {
    let alpha = f64::from(alpha(y));
    of_input(y, |x| x.if_above(0.0, x, (x / alpha).monotone(libm::expm1, 2.0) * alpha))
}

fn selu_bounds(y: &Output) -> Bounds {
    let gamma = y.node.float("gamma")?;
    of_input(y, |x| value(Activation::Elu { alpha: alpha(y) }, x) * gamma)
}

fn swish(y: &Output) -> Bounds {
    of_input(y, |x| x * (x * f64::from(alpha(y))).sigmoid())
}

fn gated(y: &Output, gates: Vec<Bounded>) -> Bounds {
    Ok(gates.into_iter().zip(y.node.floats(1)?.iter()).map(|(gate, &value)| gate * value).collect())
}
