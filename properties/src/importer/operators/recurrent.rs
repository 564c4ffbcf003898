//! Layers with a state, other than the LSTM. They keep it in f32.

use super::lstm::{activations, tame_data};
use super::operator;
use crate::importer::Family;
use crate::importer::case::{Attribute, Elements};
use crate::importer::draw::Draw;
use crate::importer::formula::BY_FORMULA;

pub(crate) const RECURRENT: Family = Family {
    name: "onnx_recurrent",
    cases_per_operator: 90,
    operators: &[
        operator("CausalConvWithState", causal_conv, BY_FORMULA),
        operator("GRU", |draw| recurrent(draw, 3, 2), BY_FORMULA),
        operator("LinearAttention", linear_attention, BY_FORMULA),
        operator("RNN", |draw| recurrent(draw, 1, 1), BY_FORMULA),
    ],
};

fn recurrent(draw: &mut Draw, gates: usize, functions: usize) {
    tame_data(draw);
    let direction = draw.text("direction", &["forward", "reverse", "bidirectional", "bidirectional"]);
    let count = 1 + usize::from(direction == Some("bidirectional"));
    let [steps, batch, width, hidden] = [4, 3, 3, 3].map(|most| draw.count(1..=most));
    let batch_first = draw.flag("layout");
    let by_row = |outer, inner| if batch_first { [batch, outer, inner] } else { [outer, batch, inner] };
    draw.data(&by_row(steps, width));
    draw.data(&[count, gates * hidden, width]);
    draw.data(&[count, gates * hidden, hidden]);
    draw.data(&[count, 2 * gates * hidden]);
    draw.next(Elements::Between { shape: vec![batch], low: 1, high: steps as i64 });
    draw.data(&by_row(count, hidden));
    draw.int("hidden_size", &[hidden as i64]);
    draw.flag("linear_before_reset");
    draw.float("clip", &[0.4, 1.0, 3.0]);
    if draw.chance(50) {
        activations(draw, functions * count);
    }
    draw.outputs(2);
}

fn causal_conv(draw: &mut Draw) {
    let [batch, channels, size] = [2, 5, 4].map(|most| draw.count(1..=most));
    let (len, dilation) = (draw.count(0..=7), draw.int("dilation", &[1, 2, 3]).unwrap_or(1) as usize);
    draw.data(&[batch, channels, len]);
    draw.data(&[channels, 1, size]);
    draw.data(&[channels]);
    draw.data(&[batch, channels, (size - 1) * dilation]);
    draw.text("activation", &["none", "silu", "swish"]);
    draw.outputs(2);
}

fn linear_attention(draw: &mut Draw) {
    tame_data(draw);
    let [batch, keys, sharers, rows, columns] = [2, 2, 2, 3, 3].map(|most| draw.count(1..=most));
    let steps = draw.pick(&[1, 2, 2, 3, 3, 4, 0]);
    let has_own = draw.chance(40) && draw.set("v_num_heads", Attribute::Int((keys * sharers) as i64));
    let (queries, values) = if has_own { (keys, keys * sharers) } else { (keys * sharers, keys) };
    draw.set("q_num_heads", Attribute::Int(queries as i64));
    draw.set("kv_num_heads", Attribute::Int(keys as i64));
    for width in [queries * rows, keys * rows, values * columns] {
        draw.data(&[batch, steps, width]);
    }
    draw.data(&[batch, values, rows, columns]);
    let rule =
        draw.text("update_rule", &["linear", "gated", "delta", "gated_delta"]).unwrap_or("gated_delta");
    for (slot, word, other_width) in [(4, "gated", values * rows), (5, "delta", 1)] {
        if rule.contains(word) {
            let shape = vec![batch, steps, draw.pick(&[values, other_width])];
            draw.put(slot, Elements::Data { shape });
        }
    }
    draw.float("scale", &[0.0, 1.0, 0.3]);
    draw.int("chunk_size", &[2]);
    draw.outputs(if draw.case.opset < 29 { 2 } else { 3 });
}
