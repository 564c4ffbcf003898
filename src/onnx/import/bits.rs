//! Operators that look at how a value is stored.

use super::arithmetic::binary;
use super::node::{Made, Node};
use crate::error::{Error, Result};
use crate::kernels::{Binary, Unary};
use crate::model::TensorId;
use crate::numeric::DType;
use crate::onnx::tensor::code_of;

/// The first input, in a format that can be compared.
fn comparable(node: &mut Node) -> Result<TensorId> {
    let x = node.input(0)?;
    match node.model.dtype(x)? {
        dtype if dtype.is_storage_only() => node.widened(x),
        dtype => dtype.check_working_float(&node.proto.describe()).map(|()| x),
    }
}

pub(super) fn is_nan(node: &mut Node) -> Made {
    let x = comparable(node)?;
    Ok(vec![node.binary(Binary::NotEqual, x, x)?])
}

pub(super) fn is_infinite(node: &mut Node) -> Made {
    let x = comparable(node)?;
    let (x, sought) = match (node.flag("detect_positive", true)?, node.flag("detect_negative", true)?) {
        (true, true) => (node.unary(Unary::Abs, x)?, f64::INFINITY),
        (true, false) => (x, f64::INFINITY),
        (false, true) => (x, f64::NEG_INFINITY),
        (false, false) => (x, f64::NAN),
    };
    Ok(vec![node.with(Binary::Equal, x, sought)?])
}

pub(super) fn shift(node: &mut Node) -> Made {
    match node.choice("direction")? {
        "LEFT" => binary(node, Binary::ShiftLeft),
        "RIGHT" => binary(node, Binary::ShiftRight),
        _ => Err(node.invalid("direction is missing")),
    }
}

pub(super) fn bit_cast(node: &mut Node) -> Made {
    let (from, to) = (node.file_type(0)?, node.required("to", node.named_type("to")?)?);
    let is_of_double = from == DType::F32 && to.size() == DType::F64.size();
    if is_of_double || node.int("to")? == Some(code_of(DType::F64).into()) {
        let cause = "float64 is held in f32, so it has no 64 bits to give or to take";
        return Err(Error::unsupported(node.proto.describe(), cause));
    }
    // No bit may be lost, so `half` narrows nothing here.
    node.narrows = false;
    let x = node.converted(node.input(0)?, from)?;
    Ok(vec![node.model.bit_cast(x, to)?])
}
