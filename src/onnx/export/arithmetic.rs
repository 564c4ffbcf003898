//! Elementwise functions. One that takes several nodes works in f32, so that a narrow float is rounded once, as on the device.

use super::writer::{Value, Writer, float, int, text};
use crate::kernels::{Activation, Binary, Unary};
use crate::numeric::DType;

fn is_unsigned(dtype: DType) -> bool {
    dtype.integer_limits().is_some_and(|[least, _]| least == 0)
}

pub(super) fn unary(w: &Writer, function: Unary, x: Value) -> Value {
    let number = |value: f64| w.scalar(x.dtype, value);
    let operator = match function {
        Unary::Neg if is_unsigned(x.dtype) => return w.op("Sub", &[number(0.0), x]),
        // ONNX does not say what the sign of NaN is.
        Unary::Sign if x.dtype.is_float() => {
            return w.select(w.compare("Equal", x, x), w.op("Sign", &[x]), x);
        }
        Unary::Sign => "Sign",
        Unary::Square => return w.op("Mul", &[x, x]),
        Unary::Rsqrt => return w.within(DType::F32, x, |x| w.op("Reciprocal", &[w.op("Sqrt", &[x])])),
        Unary::Neg => "Neg",
        Unary::Abs => "Abs",
        Unary::Sqrt => "Sqrt",
        Unary::Reciprocal => "Reciprocal",
        Unary::Exp => "Exp",
        Unary::Log => "Log",
        Unary::Erf => "Erf",
        Unary::Not => "Not",
        Unary::BitNot => "BitwiseNot",
        Unary::Floor => "Floor",
        Unary::Ceil => "Ceil",
        Unary::Round => "Round",
        Unary::Sin => "Sin",
        Unary::Cos => "Cos",
        Unary::Tan => "Tan",
        Unary::Asin => "Asin",
        Unary::Acos => "Acos",
        Unary::Atan => "Atan",
        Unary::Sinh => "Sinh",
        Unary::Cosh => "Cosh",
        Unary::Asinh => "Asinh",
        Unary::Acosh => "Acosh",
        Unary::Atanh => "Atanh",
        Unary::Log1p => "Log1p",
        Unary::Expm1 => "Expm1",
    };
    w.op(operator, &[x])
}

fn remainder(w: &Writer, a: Value, b: Value) -> Value {
    w.node("Mod", &[a, b], [int("fmod", true)])
}

pub(super) fn binary(w: &Writer, function: Binary, a: Value, b: Value) -> Value {
    let through = |dtype, operator| w.within(dtype, a, |a| w.op(operator, &[a, w.cast(b, dtype)]));
    // ONNX gives bools no order.
    let ordered = if a.dtype == DType::Bool { DType::I32 } else { a.dtype };
    let compare = |operator| w.compare(operator, w.cast(a, ordered), w.cast(b, ordered));
    match function {
        Binary::Add => w.op("Add", &[a, b]),
        Binary::Sub => w.op("Sub", &[a, b]),
        Binary::Mul => w.op("Mul", &[a, b]),
        Binary::Div => w.op("Div", &[a, b]),
        Binary::Pow if a.dtype != b.dtype => w.op("Pow", &[a, b]),
        Binary::Pow => {
            through(if a.dtype.is_float() || a.dtype == DType::I32 { a.dtype } else { DType::I64 }, "Pow")
        }
        Binary::Min => through(ordered, "Min"),
        Binary::Max => through(ordered, "Max"),
        Binary::Remainder => remainder(w, a, b),
        // Before opset 28, ONNX has this for integers only.
        Binary::Modulo if a.dtype.is_float() => {
            let rest = remainder(w, a, b);
            let opposed = |ours, other| w.op("And", &[w.is(rest, ours, 0), w.is(b, other, 0)]);
            let wraps = w.op("Or", &[opposed("Less", "Greater"), opposed("Greater", "Less")]);
            let size = w.op("Abs", &[w.select(wraps, w.op("Add", &[rest, b]), rest)]);
            // A zero has the divisor's sign too.
            let sign = w.select(w.is(b, "Less", 0), w.scalar(a.dtype, -1), w.scalar(a.dtype, 1));
            w.op("Mul", &[size, sign])
        }
        Binary::Modulo => w.op("Mod", &[a, b]),
        Binary::Equal => w.compare("Equal", a, b),
        Binary::NotEqual | Binary::Xor => w.op("Not", &[w.compare("Equal", a, b)]),
        Binary::Less => compare("Less"),
        Binary::LessOrEqual => compare("LessOrEqual"),
        Binary::Greater => compare("Greater"),
        Binary::GreaterOrEqual => compare("GreaterOrEqual"),
        Binary::And => w.op("And", &[a, b]),
        Binary::Or => w.op("Or", &[a, b]),
        Binary::BitAnd => w.op("BitwiseAnd", &[a, b]),
        Binary::BitOr => w.op("BitwiseOr", &[a, b]),
        Binary::BitXor => w.op("BitwiseXor", &[a, b]),
        Binary::ShiftLeft => w.node("BitShift", &[a, b], [text("direction", "LEFT")]),
        Binary::ShiftRight => w.node("BitShift", &[a, b], [text("direction", "RIGHT")]),
    }
}

pub(super) fn activation(w: &Writer, function: Activation, x: Value) -> Value {
    let wide = |formula: &dyn Fn(Value) -> Value| w.within(DType::F32, x, formula);
    match function {
        Activation::Sigmoid => w.op("Sigmoid", &[x]),
        Activation::Tanh => w.op("Tanh", &[x]),
        Activation::Relu => w.op("Relu", &[x]),
        Activation::LeakyRelu { alpha } => w.node("LeakyRelu", &[x], [float("alpha", alpha)]),
        Activation::HardSigmoid { alpha, beta } => {
            w.node("HardSigmoid", &[x], [float("alpha", alpha), float("beta", beta)])
        }
        Activation::HardSwish => w.op("HardSwish", &[x]),
        Activation::Gelu => w.op("Gelu", &[x]),
        Activation::GeluTanh => w.node("Gelu", &[x], [text("approximate", "tanh")]),
        Activation::Swish => wide(&|x| w.op("Mul", &[x, w.op("Sigmoid", &[x])])),
        Activation::Affine { alpha, beta } => wide(&|x| w.with("Add", w.with("Mul", x, alpha), beta)),
        Activation::ThresholdedRelu { alpha } => {
            wide(&|x| w.select(w.is(x, "LessOrEqual", alpha), w.scalar(x.dtype, 0), x))
        }
        Activation::ScaledTanh { alpha, beta } => {
            wide(&|x| w.with("Mul", w.op("Tanh", &[w.with("Mul", x, beta)]), alpha))
        }
        Activation::Elu { alpha } => {
            wide(&|x| w.select(w.is(x, "Greater", 0), x, w.with("Mul", expm1(w, x), alpha)))
        }
        Activation::Softsign => wide(&|x| w.op("Div", &[x, w.with("Add", w.op("Abs", &[x]), 1)])),
        Activation::Softplus => wide(&|x| {
            let tail = w.op("Exp", &[w.op("Neg", &[w.op("Abs", &[x])])]);
            w.op("Add", &[w.op("Relu", &[x]), log1p(w, tail)])
        }),
    }
}

/// `tanh(x / 2) (e^x + 1)`, in which nothing cancels near 0.
fn expm1(w: &Writer, x: Value) -> Value {
    w.op("Mul", &[w.op("Tanh", &[w.with("Mul", x, 0.5)]), w.with("Add", w.op("Exp", &[x]), 1)])
}

/// `ln(u) + (x - (u - 1)) / u` for `u = 1 + x`: the second term restores what the sum rounded away.
fn log1p(w: &Writer, x: Value) -> Value {
    let sum = w.with("Add", x, 1);
    let lost = w.op("Sub", &[x, w.with("Sub", sum, 1)]);
    w.op("Add", &[w.op("Log", &[sum]), w.op("Div", &[lost, sum])])
}
