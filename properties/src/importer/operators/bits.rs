//! Operators that look at how a value is stored.

use super::elementwise::binary;
use super::{operator, unary};
use crate::formats::elements;
use crate::importer::Family;
use crate::importer::bounds::Rule::Exact;
use crate::importer::case::{Attribute, Elements};
use crate::importer::draw::Draw;

pub(crate) const BITS: Family = Family {
    name: "onnx_bits",
    cases_per_operator: 50,
    operators: &[
        operator("BitCast", bit_cast, Exact),
        operator("BitShift", shift, Exact),
        operator("BitwiseAnd", binary, Exact),
        operator("BitwiseNot", unary, Exact),
        operator("BitwiseOr", binary, Exact),
        operator("BitwiseXor", binary, Exact),
        operator("IsInf", is_infinite, Exact),
        operator("IsNaN", unary, Exact),
    ],
};

fn bit_cast(draw: &mut Draw) {
    unary(draw);
    let size = draw.input_type(0).size();
    let to = draw.pick(&Vec::from_iter(elements::all().filter(|dtype| dtype.size() == size)));
    draw.set("to", Attribute::Int(elements::element(to).code()));
}

/// Before opset 28 a count must be below the width.
fn shift(draw: &mut Draw) {
    let shape = draw.shape(0..=3);
    draw.data(&shape);
    let (shape, width) = (draw.narrower(&shape), 8 * draw.input_type(0).size() as i64);
    let counts = match draw.case.opset >= 28 && draw.chance(50) {
        true => Elements::Between { shape, low: -2, high: width + 2 },
        false => Elements::Between { shape, low: 0, high: width - 1 },
    };
    draw.next(counts);
    let direction = draw.pick(&["LEFT", "RIGHT"]);
    draw.set("direction", Attribute::Text(direction.into()));
}

fn is_infinite(draw: &mut Draw) {
    unary(draw);
    draw.flag("detect_positive");
    draw.flag("detect_negative");
}
