//! Operators that look at how a value is stored.

use super::arithmetic::fold;
use super::tensor::Class;
use super::{Element, Node, Number, Result, Values, invalid, require};
use crate::elementwise::Binary;

pub(super) fn is_nan(node: &Node) -> Result<Values> {
    Ok(node.floats(0)?.mapv(|x| Number::Integer(x.is_nan().into())))
}

pub(super) fn is_infinite(node: &Node) -> Result<Values> {
    let (up, down) = (node.flag("detect_positive")?, node.flag("detect_negative")?);
    Ok(node.floats(0)?.mapv(|x| Number::Integer((x.is_infinite() && if x > 0.0 { up } else { down }).into())))
}

pub(super) fn shift(node: &Node) -> Result<Values> {
    match node.text("direction")? {
        "LEFT" => fold(node, Binary::ShiftLeft),
        "RIGHT" => fold(node, Binary::ShiftRight),
        other => Err(invalid(format!("there is no direction {other:?}"))),
    }
}

/// A type's name ends in its width, or has it before the layout of an 8-bit float.
fn width(element: Element) -> u32 {
    match element.name() {
        "float" => 32,
        "bool" => 8,
        name => {
            name.split(char::is_alphabetic).find_map(|digits| digits.parse().ok()).expect("it has a width")
        }
    }
}

/// Which of its bit patterns a NaN has is open, and so is a bool of any byte but 0 and 1.
pub(super) fn bit_cast(node: &Node) -> Result<Values> {
    let (x, to) = (node.input(0)?, node.output_type(0)?);
    require(width(x.element()) == width(to), "the widths differ")?;
    let bits_of = |value: Number| match x.element().class {
        Class::Float(precision) => precision.bits_of(value.float(), width(to)),
        _ => Some(value.integer().rem_euclid(1 << width(to)) as u64),
    };
    Ok(x.values().mapv(|value| match (bits_of(value), to.class) {
        (None, _) | (Some(2..), Class::Bool) => Number::Open,
        (Some(bits), Class::Float(precision)) => Number::Float(precision.value_of_bits(bits, width(to))),
        (Some(bits), _) => Number::Integer(bits.into()),
    }))
}
