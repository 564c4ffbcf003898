//! Operators whose results are known when the model is built.

use super::{operator, to_list, unary};
use crate::bound::Bounded;
use crate::importer::Family;
use crate::importer::bounds::Rule::{Exact, Within};
use crate::importer::bounds::{Bounds, Output};
use crate::importer::case::{Attribute, Elements, Operand, Source};
use crate::importer::draw::Draw;

pub(crate) const CONSTANTS: Family = Family {
    name: "onnx_constants",
    cases_per_operator: 80,
    operators: &[
        operator("Constant", constant, Exact),
        operator("ConstantOfShape", constant_of_shape, Exact),
        operator("Range", range, Within(steps)),
        operator("Shape", shape, Exact),
        operator("Size", super::unary, Exact),
    ],
};

fn tensor_value(draw: &mut Draw, shape: Vec<usize>) {
    let value =
        Operand { dtype: draw.output_type(), elements: Elements::Data { shape }, source: Source::Constant };
    draw.set("value", Attribute::Tensor(value));
}

fn constant(draw: &mut Draw) {
    let (floats, ints) = ([0.1, -0.0, 3e38, -2.5], [3, -1, i64::MIN, (1 << 53) + 1]);
    let (name, value) = match draw.below(8) {
        4 => ("value_float", Attribute::Float(draw.pick(&floats))),
        5 => ("value_int", Attribute::Int(draw.pick(&ints))),
        6 => ("value_floats", Attribute::Floats(floats[draw.below(4)..].to_vec())),
        7 => ("value_ints", Attribute::Ints(ints[draw.below(5)..].to_vec())),
        _ => ("", Attribute::Int(0)),
    };
    if !draw.set(name, value) {
        let shape = draw.shape(0..=3);
        tensor_value(draw, shape);
    }
}

fn constant_of_shape(draw: &mut Draw) {
    let shape = draw.shape(0..=4);
    draw.list("input", to_list(&shape));
    if draw.chance(80) {
        tensor_value(draw, vec![1]);
    }
}

/// A float's limit lies on a step only where the arithmetic is exact, since the count is otherwise in doubt.
fn range(draw: &mut Draw) {
    let (dtype, steps) = (draw.input_type(0), draw.between(-2..=40));
    let ends = if dtype.is_float() {
        let (start, delta) =
            (draw.pick(&[0.0, 1.0, -3.0, 2.5]), draw.pick(&[1.0f32, -1.0, 0.25, 3.0, 0.1, -0.7]));
        let short = if (delta * 4.0).fract() != 0.0 || draw.chance(50) { 0.5 } else { 0.0 };
        [start, start + (steps as f32 - short) * delta, delta].map(Elements::Real)
    } else {
        let (far, delta) = (1 << (8 * dtype.size() - 2), draw.pick(&[1, -1, 2, 7, -3]));
        let start = draw.pick(&[0, 1, -5, far + 1, -far - 1]);
        [start, start + steps * delta - draw.between(0..=1), delta].map(Elements::Integer)
    };
    ends.into_iter().for_each(|end| draw.next(end));
}

fn steps(y: &Output) -> Bounds {
    let [start, delta] = [y.node.floats(0)?, y.node.floats(2)?].map(|scalar| Bounded::exact(scalar[[]]));
    Ok((0..y.ideal.values().len()).map(|i| start + delta * i as f64).collect())
}

fn shape(draw: &mut Draw) {
    unary(draw);
    for name in ["start", "end"] {
        draw.int(name, &[0, 1, 2, 3, -1, -2, -3, 9, -9]);
    }
}
