//! The two classification losses.

use ndarray::ArrayD;

use super::operator;
use crate::bound::{Accumulator, Bounded};
use crate::importer::Family;
use crate::importer::bounds::Rule::Within;
use crate::importer::bounds::{Bounds, Output};
use crate::importer::case::Elements;
use crate::importer::draw::Draw;
use crate::kernels::softmax;

pub(crate) const LOSSES: Family = Family {
    name: "onnx_losses",
    cases_per_operator: 120,
    operators: &[
        operator(
            "NegativeLogLikelihoodLoss",
            loss,
            Within(|y| picked(y, &y.node.floats(0)?.mapv(Bounded::exact))),
        ),
        operator("SoftmaxCrossEntropyLoss", loss, Within(cross_entropy)),
    ],
};

/// The label to ignore may be a class, or lie just outside them at either end.
fn loss(draw: &mut Draw) {
    let mut shape = draw.full_shape(2..=4);
    draw.data(&shape);
    let classes = shape.remove(1);
    let last = classes as i64 - 1;
    let ignored = draw.int("ignore_index", &[0, last, -1, last + 1]).unwrap_or(0);
    draw.next(Elements::Between { shape, low: ignored.min(0), high: ignored.max(last) });
    draw.next(Elements::Magnitudes { shape: vec![classes] });
    draw.text("reduction", &["none", "sum", "mean"]);
    draw.outputs(1 + usize::from(draw.schema.output(1).is_some()));
}

fn picked(y: &Output, scores: &ArrayD<Bounded>) -> Bounds {
    let (samples, zero) = (y.node.samples()?.into_iter(), Bounded::exact(0.0));
    let pairs: Vec<_> =
        samples.map(|it| it.map_or((zero, zero), |(at, weight)| (-scores[at], weight.into()))).collect();
    let total = Accumulator::F32.dot(pairs.iter().copied());
    Ok(match y.node.text("reduction")? {
        "none" => pairs.iter().map(|&(score, weight)| score * weight).collect(),
        "sum" => vec![total],
        _ => vec![total / Accumulator::F32.sum(pairs.iter().map(|pair| pair.1))],
    })
}

fn cross_entropy(y: &Output) -> Bounds {
    let logarithms = softmax::bounds(&y.node.floats(0)?, None, 1, true);
    if y.slot == 0 { picked(y, &logarithms) } else { Ok(logarithms.into_iter().collect()) }
}
