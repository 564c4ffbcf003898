//! The LSTM. Its gates and its state are stored at each step, so in a narrow type it rounds more than once.

use ndarray::{Array1, Array2, Array3, ArrayD, ArrayView1, s};
use tilewright_oracles::lstm::{self, Inputs, Lstm, Parameters};
use tilewright_oracles::onnx::Real;

use super::operator;
use crate::bound::{Accumulator, Bounded, Rounding};
use crate::data::{Data, Kind};
use crate::importer::Family;
use crate::importer::bounds::Rule::Within;
use crate::importer::bounds::{Bounds, Output};
use crate::importer::case::{Attribute, Elements};
use crate::importer::draw::Draw;

pub(crate) const LSTM: Family =
    Family { name: "onnx_lstm", cases_per_operator: 200, operators: &[operator("LSTM", lstm, Within(runs))] };

/// Each with the number of factors that it takes. Those from `WITHOUT_DEFAULTS` on need theirs to be given.
const ACTIVATIONS: [(&str, usize); 11] = [
    ("Sigmoid", 0),
    ("Tanh", 0),
    ("Relu", 0),
    ("Softsign", 0),
    ("Softplus", 0),
    ("LeakyRelu", 1),
    ("ThresholdedRelu", 1),
    ("Elu", 1),
    ("HardSigmoid", 2),
    ("Affine", 2),
    ("ScaledTanh", 2),
];
const WITHOUT_DEFAULTS: usize = 9;

pub(super) fn activations(draw: &mut Draw, count: usize) {
    let with_factors = draw.chance(75);
    let choices = &ACTIVATIONS[..if with_factors { ACTIVATIONS.len() } else { WITHOUT_DEFAULTS }];
    let chosen: Vec<_> = (0..count).map(|_| draw.pick(choices)).collect();
    draw.set("activations", Attribute::Texts(chosen.iter().map(|it| it.0.into()).collect()));
    for (name, position) in [("activation_alpha", 0), ("activation_beta", 1)] {
        let takers = chosen.iter().filter(|it| with_factors && it.1 > position);
        let factors: Vec<_> = takers.map(|_| draw.pick(&[0.5, 0.1, 0.3, 0.8, 1.5])).collect();
        if !factors.is_empty() {
            draw.set(name, Attribute::Floats(factors));
        }
    }
}

/// Other data saturates the gates or overflows, and then hides where each weight went.
pub(super) fn tame_data(draw: &mut Draw) {
    let kind = draw.pick(&[Kind::Unit, Kind::Unit, Kind::Positive, Kind::Exact]);
    draw.case.data = Data::new(kind, draw.below(1 << 16) as u32);
}

fn lstm(draw: &mut Draw) {
    tame_data(draw);
    let direction = draw.text("direction", &["forward", "reverse", "bidirectional", "bidirectional"]);
    let count = 1 + usize::from(direction == Some("bidirectional"));
    let [steps, batch, width, hidden] = [3; 4].map(|most| draw.count(1..=most));
    let batch_first = draw.flag("layout");
    let by_row = |outer, inner| if batch_first { [batch, outer, inner] } else { [outer, batch, inner] };
    draw.data(&by_row(steps, width));
    draw.data(&[count, 4 * hidden, width]);
    draw.data(&[count, 4 * hidden, hidden]);
    draw.data(&[count, 8 * hidden]);
    draw.next(Elements::Between { shape: vec![batch], low: 1, high: steps as i64 });
    (0..2).for_each(|_| draw.data(&by_row(count, hidden)));
    draw.data(&[count, 3 * hidden]);
    draw.int("hidden_size", &[hidden as i64]);
    draw.flag("input_forget");
    draw.float("clip", &[0.4, 1.0, 3.0]);
    if draw.chance(50) {
        activations(draw, 3 * count);
    }
    draw.outputs(3);
}

/// One direction's sequence of outputs, its last output and its last cell.
fn run((cell, weights, inputs): &(Lstm, Parameters, Inputs), rounding: Rounding) -> [ArrayD<Bounded>; 3] {
    let ((steps, batch, _), hidden) = (inputs.sequence.dim(), weights.biases.ncols());
    let dot = |v: ArrayView1<Bounded>, w: ArrayView1<f64>| {
        Accumulator::F32.dot(v.iter().copied().zip(w.iter().copied().map(Bounded::exact)))
    };
    let activated = |activation, z: Bounded| match activation {
        lstm::Activation::Pointwise(function) => z.activated(function).stored(rounding),
        _ => panic!("ONNX has no {activation:?}"),
    };
    let sequence = inputs.sequence.mapv(Bounded::exact);
    let mut outputs = Array3::from_elem((steps, batch, hidden), Bounded::exact(0.0));
    let [mut h, mut c]: [Array2<_>; 2] =
        [&inputs.initial.output, &inputs.initial.cell].map(|it| it.mapv(Bounded::exact));
    for row in 0..batch {
        let length = inputs.lengths.as_ref().map_or(steps, |lengths| lengths[row]);
        for t in (0..length).map(|step| if cell.reverse { length - 1 - step } else { step }) {
            let before: Array1<_> = h.row(row).to_owned();
            for unit in 0..hidden {
                // The slots are ONNX's: input, output, forget, candidate. The bias is the stored sum of its two.
                let gate = |slot: usize, activation, peephole: Option<(usize, Bounded)>| {
                    let mut z =
                        dot(sequence.slice(s![t, row, ..]), weights.input_weights.slice(s![slot, .., unit]))
                            + dot(before.view(), weights.recurrent_weights.slice(s![slot, .., unit]))
                            + Bounded::rounded(weights.biases[[slot, unit]]).stored(rounding);
                    if let Some((peepholes, (which, seen))) = weights.peepholes.as_ref().zip(peephole) {
                        z = z + seen * peepholes[[which, unit]];
                    }
                    activated(
                        activation,
                        cell.clip.map_or(z, |clip| z.monotone(|z| z.clamp(-clip, clip), 0.0)),
                    )
                };
                let (old, gating) = (c[[row, unit]], cell.recurrent_activation);
                let input = gate(0, gating, Some((1, old)));
                let forget = if cell.coupled {
                    (-input + 1.0).stored(rounding)
                } else {
                    gate(2, gating, Some((0, old)))
                };
                let new = (forget * old + input * gate(3, cell.candidate_activation, None)).stored(rounding);
                let output = (gate(1, gating, Some((2, new))) * activated(cell.output_activation, new))
                    .stored(rounding);
                (c[[row, unit]], h[[row, unit]], outputs[[t, row, unit]]) = (new, output, output);
            }
        }
    }
    [outputs.into_dyn(), h.into_dyn(), c.into_dyn()]
}

fn runs(y: &Output) -> Bounds {
    let rounding = Rounding::nearest(y.float().expect("an LSTM gives floats"));
    let parts: Vec<_> = y.node.lstm_runs()?.iter().map(|it| run(it, rounding)[y.slot].clone()).collect();
    Ok(y.node.join_directions(&parts)?.into_iter().collect())
}
