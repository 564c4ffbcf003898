//! Arithmetic, logic, casts and activations.

use tilewright::kernels::{Activation, Binary, Unary};
use tilewright_oracles::onnx::Invalid;

use super::{operator, unary};
use crate::bound::Bounded;
use crate::formats::elements;
use crate::importer::Family;
use crate::importer::bounds::Rule::{AnyZero, Exact, Within};
use crate::importer::bounds::{Bounds, Output};
use crate::importer::case::{Attribute, Elements};
use crate::importer::draw::Draw;
use crate::kernels::elementwise::{binary_bound, unary_bound};
use crate::kernels::nonlinearity;

pub(crate) const ELEMENTWISE: Family = Family {
    name: "onnx_elementwise",
    cases_per_operator: 50,
    operators: &[
        operator("Abs", unary, Exact),
        operator("Acos", unary, Within(|y| library(y, Unary::Acos))),
        operator("Acosh", unary, Within(|y| library(y, Unary::Acosh))),
        operator("Add", binary, Exact),
        operator("And", binary, Exact),
        operator("Asin", unary, Within(|y| library(y, Unary::Asin))),
        operator("Asinh", unary, Within(|y| library(y, Unary::Asinh))),
        operator("Atan", unary, Within(|y| library(y, Unary::Atan))),
        operator("Atanh", unary, Within(|y| library(y, Unary::Atanh))),
        operator("Cast", cast, Exact),
        operator("CastLike", cast_like, Exact),
        operator("Ceil", unary, Exact),
        operator("Clip", clip, AnyZero),
        operator("Cos", unary, Within(|y| library(y, Unary::Cos))),
        operator("Cosh", unary, Within(|y| library(y, Unary::Cosh))),
        operator("Div", binary, Exact),
        operator("Equal", binary, Exact),
        operator("Erf", unary, Within(|y| library(y, Unary::Erf))),
        operator("Exp", unary, Within(|y| library(y, Unary::Exp))),
        operator("Expm1", unary, Within(|y| library(y, Unary::Expm1))),
        operator("Floor", unary, Exact),
        operator("Gelu", activation, Within(|y| activated(y, kind_of_gelu(y)?))),
        operator("Greater", binary, Exact),
        operator("GreaterOrEqual", binary, Exact),
        operator("HardSigmoid", activation, Within(hard_sigmoid)),
        operator("HardSwish", unary, Within(|y| activated(y, Activation::HardSwish))),
        operator("LeakyRelu", activation, Within(leaky_relu)),
        operator("Less", binary, Exact),
        operator("LessOrEqual", binary, Exact),
        operator("Log", unary, Within(|y| library(y, Unary::Log))),
        operator("Log1p", unary, Within(|y| library(y, Unary::Log1p))),
        operator("Max", variadic, AnyZero),
        operator(
            "Mean",
            variadic,
            Within(|y| y.sums(y.node.operands().count() - 1, y.node.operands().count())),
        ),
        operator("Min", variadic, AnyZero),
        operator("Mod", modulo, Exact),
        operator("Mul", binary, Exact),
        operator("Neg", unary, Exact),
        operator("Not", unary, Exact),
        operator("Or", binary, Exact),
        operator("Pow", pow, Within(power)),
        operator("Reciprocal", unary, Exact),
        operator("Relu", unary, AnyZero),
        operator("Round", unary, Exact),
        operator("Sigmoid", unary, Within(|y| activated(y, Activation::Sigmoid))),
        operator("Sign", unary, AnyZero),
        operator("Sin", unary, Within(|y| library(y, Unary::Sin))),
        operator("Sinh", unary, Within(|y| library(y, Unary::Sinh))),
        operator("Sqrt", unary, Exact),
        operator("Sub", binary, Exact),
        operator("Sum", variadic, Within(|y| y.sums(y.node.operands().count() - 1, 1))),
        operator("Tan", unary, Within(|y| library(y, Unary::Tan))),
        operator("Tanh", unary, Within(|y| activated(y, Activation::Tanh))),
        operator("Where", |draw| broadcast(draw, 3), Exact),
        operator("Xor", binary, Exact),
    ],
};

fn broadcast(draw: &mut Draw, operands: usize) {
    let shape = draw.shape(0..=4);
    for _ in 0..operands {
        let shape = draw.narrower(&shape);
        draw.data(&shape);
    }
}

pub(super) fn binary(draw: &mut Draw) {
    broadcast(draw, 2);
}

fn variadic(draw: &mut Draw) {
    let operands = draw.count(1..=4);
    if draw.case.opset >= 8 {
        return broadcast(draw, operands);
    }
    let shape = draw.shape(0..=4);
    (0..operands).for_each(|_| draw.data(&shape));
}

pub(super) fn activation(draw: &mut Draw) {
    unary(draw);
    draw.float("alpha", &[0.5, 0.0, 0.1, 1.0, 3.0, -0.7]);
    draw.float("beta", &[0.25, 0.0, 0.6, -1.0]);
    draw.text("approximate", &["none", "tanh", "tanh"]);
}

fn cast(draw: &mut Draw) {
    unary(draw);
    let to = elements::element(draw.output_type());
    draw.set("to", Attribute::Int(to.code()));
    draw.flag("saturate");
}

fn cast_like(draw: &mut Draw) {
    unary(draw);
    unary(draw);
    draw.flag("saturate");
}

/// The limits are drawn apart, so they often cross.
fn clip(draw: &mut Draw) {
    unary(draw);
    for name in ["min", "max"] {
        draw.float(name, &[0.0, -1.0, 0.3, 2.0, 6.0, -1e5, 1e5]);
        draw.data(&[]);
    }
}

fn modulo(draw: &mut Draw) {
    binary(draw);
    draw.flag("fmod");
}

/// Most exponents in models are small whole numbers or simple fractions.
fn pow(draw: &mut Draw) {
    let shape = draw.shape(0..=3);
    draw.data(&shape);
    let shape = draw.narrower(&shape);
    let exponent = match draw.below(4) {
        0 => Elements::Real(draw.pick(&[2.0, 3.0, 0.5, 1.0, 0.0, -1.0, -0.5, 16.0])),
        1 => Elements::Between { shape, low: 0, high: 20 },
        _ => Elements::Data { shape },
    };
    draw.next(exponent);
}

fn library(y: &Output, function: Unary) -> Bounds {
    y.each(&|y| unary_bound(function, f64::NAN, y).expect("it is a library function"))
}

fn power(y: &Output) -> Bounds {
    /// An integer exponent is applied in two parts to keep its parity: two powers of 2 units each, and their product.
    const UNITS: f64 = 5.0;
    let is_float = elements::dtype(y.node.input(1)?.element()).is_float();
    y.each(&|y| binary_bound(Binary::Pow, y).filter(|_| is_float).unwrap_or(Bounded::approximated(y, UNITS)))
}

pub(super) fn activated(y: &Output, function: Activation) -> Bounds {
    Ok(y.node.floats(0)?.iter().map(|&x| nonlinearity::value(function, Bounded::exact(x))).collect())
}

pub(super) fn kind_of_gelu(y: &Output) -> Result<Activation, Invalid> {
    Ok(if y.node.text("approximate")? == "tanh" { Activation::GeluTanh } else { Activation::Gelu })
}

fn hard_sigmoid(y: &Output) -> Bounds {
    let (alpha, beta) = (y.node.float("alpha")? as f32, y.node.float("beta")? as f32);
    activated(y, Activation::HardSigmoid { alpha, beta })
}

fn leaky_relu(y: &Output) -> Bounds {
    activated(y, Activation::LeakyRelu { alpha: y.node.float("alpha")? as f32 })
}
