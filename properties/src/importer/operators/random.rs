//! The random operators: their types, shapes and certain values. Tests beside the importer check their distributions.

use super::{operator, to_list};
use crate::formats::elements;
use crate::importer::Family;
use crate::importer::bounds::Rule::AnyZero;
use crate::importer::case::{Attribute, Elements};
use crate::importer::draw::Draw;

pub(crate) const RANDOM: Family = Family {
    name: "onnx_random",
    cases_per_operator: 30,
    operators: &[
        operator("Bernoulli", bernoulli, AnyZero),
        operator("Multinomial", multinomial, AnyZero),
        operator("RandomNormal", normal, AnyZero),
        operator("RandomNormalLike", normal, AnyZero),
        operator("RandomUniform", uniform, AnyZero),
        operator("RandomUniformLike", uniform, AnyZero),
    ],
};

/// The seed, and the result's type unless its default will do.
fn common(draw: &mut Draw, has_default: bool) {
    draw.float("seed", &[0.0, 1.5]);
    if !has_default || draw.chance(60) {
        let dtype = elements::element(draw.output_type());
        draw.set("dtype", Attribute::Int(dtype.code()));
    }
}

/// A shape, as an attribute or as an input's.
fn shaped(draw: &mut Draw) {
    let shape = draw.shape(1..=3);
    let has_default = draw.set("shape", Attribute::Ints(to_list(&shape))) || {
        draw.data(&shape);
        draw.input_type(0).is_float()
    };
    common(draw, has_default);
}

fn uniform(draw: &mut Draw) {
    shaped(draw);
    let value = draw.pick(&[1.0, -2.5, 48.0]);
    draw.set("low", Attribute::Float(value));
    draw.set("high", Attribute::Float(value));
}

fn normal(draw: &mut Draw) {
    shaped(draw);
    draw.float("mean", &[1.0, -2.5, 0.1]);
    draw.set("scale", Attribute::Float(0.0));
}

fn bernoulli(draw: &mut Draw) {
    let shape = draw.shape(0..=3);
    draw.next(Elements::Between { shape, low: 0, high: 1 });
    common(draw, true);
}

fn multinomial(draw: &mut Draw) {
    let shape = draw.full_shape(2..=2);
    draw.next(Elements::Between { shape, low: -30_000, high: 30_000 });
    draw.int("sample_size", &[1, 2, 7]);
    common(draw, true);
}
