//! Windows and Fourier transforms.

use super::operator;
use crate::data::Kind::{Exact, Large, Moderate, Positive, Unit};
use crate::formats::elements;
use crate::importer::Family;
use crate::importer::case::{Attribute, Elements};
use crate::importer::draw::Draw;
use crate::importer::formula::BY_FORMULA;

pub(crate) const SIGNALS: Family = Family {
    name: "onnx_signals",
    cases_per_operator: 50,
    operators: &[
        operator("BlackmanWindow", window, BY_FORMULA),
        operator("DFT", dft, BY_FORMULA),
        operator("HammingWindow", window, BY_FORMULA),
        operator("HannWindow", window, BY_FORMULA),
        operator("STFT", stft, BY_FORMULA),
    ],
};

fn window(draw: &mut Draw) {
    let size = draw.between(1..=40);
    draw.next(Elements::Integer(size));
    draw.flag("periodic");
    draw.float("alpha", &[0.6, 3.0]);
    draw.float("beta", &[0.4, 0.25]);
    if draw.chance(70) {
        let code = elements::element(draw.output_type()).code();
        draw.set("output_datatype", Attribute::Int(code));
    }
}

/// Every bin has every sample in it, so one that is not finite or far larger than the others would be all that shows.
fn finite_data(draw: &mut Draw) {
    draw.data_among(&[Exact, Unit, Positive, Moderate, Large]);
}

fn dft(draw: &mut Draw) {
    finite_data(draw);
    let (inverse, one_sided) = (draw.flag("inverse"), draw.flag("onesided"));
    let mut shape = Vec::from_iter((0..draw.count(2..=3)).map(|_| draw.count(1..=3)));
    let (rank, is_old) = (shape.len() + 1, draw.case.opset < 20);
    let stated = draw.chance(60).then(|| draw.below(rank - 1));
    shape[stated.unwrap_or(if is_old { 1 } else { rank - 2 })] = draw.count(2..=17);
    shape.push(if one_sided { 1 + usize::from(inverse) } else { draw.count(1..=2) });
    draw.data(&shape);
    let len = draw.between(1..=20);
    draw.next(Elements::Integer(len));
    if let Some(axis) = stated.map(|axis| draw.spelt(axis, rank)) {
        draw.set("axis", Attribute::Int(axis));
        draw.put(2, Elements::Integer(axis));
    }
}

fn stft(draw: &mut Draw) {
    finite_data(draw);
    let [batch, len, step] = [2, 12, 5].map(|most| draw.count(1..=most));
    let is_complex = draw.chance(30) && draw.set("onesided", Attribute::Int(0));
    if !is_complex {
        draw.flag("onesided");
    }
    let samples = len + draw.below(12);
    draw.data(&[batch, samples, 1 + usize::from(is_complex)]);
    draw.next(Elements::Integer(step as i64));
    draw.data(&[len]);
    draw.next(Elements::Integer(len as i64));
}
