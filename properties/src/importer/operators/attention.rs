//! The layers of a transformer.

use super::operator;
use crate::importer::Family;
use crate::importer::case::{Attribute, Elements};
use crate::importer::draw::Draw;
use crate::importer::formula::BY_FORMULA;

pub(crate) const ATTENTION: Family = Family {
    name: "onnx_attention",
    cases_per_operator: 150,
    operators: &[
        operator("Attention", attention, BY_FORMULA),
        operator("GroupedMatMul", grouped_matmul, BY_FORMULA),
        operator("RotaryEmbedding", rotary_embedding, BY_FORMULA),
    ],
};

/// An operand `[batch, heads, sequence, size]`, or with its heads side by side and their number in an attribute.
fn by_head(draw: &mut Draw, packed: bool, name: &str, [batch, heads, sequence, size]: [usize; 4]) {
    if packed {
        draw.set(name, Attribute::Int(heads as i64));
        return draw.data(&[batch, sequence, heads * size]);
    }
    draw.data(&[batch, heads, sequence, size]);
}

fn attention(draw: &mut Draw) {
    let [batch, groups, sharers, queries, keys, size, width] =
        [2, 2, 3, 4, 5, 4, 3].map(|most| draw.count(1..=most));
    let packed = draw.chance(50);
    by_head(draw, packed, "q_num_heads", [batch, groups * sharers, queries, size]);
    by_head(draw, packed, "kv_num_heads", [batch, groups, keys, size]);
    by_head(draw, packed, "kv_num_heads", [batch, groups, keys, width]);
    let cached = draw.chance(35).then(|| draw.count(0..=3));
    let total = keys + cached.unwrap_or(0);
    let mut mask = draw.narrower(&[batch, groups * sharers, queries]);
    mask.push(if draw.case.opset >= 24 && draw.chance(25) { draw.count(1..=total) } else { total });
    if draw.chance(50) {
        draw.prefer(3, tilewright::DType::Bool);
    }
    draw.data(&mask);
    if let Some(cached) = cached {
        for (slot, size) in [(4, size), (5, width)] {
            draw.put(slot, Elements::Data { shape: vec![batch, groups, cached, size] });
        }
    } else if draw.chance(50) {
        draw.put(6, Elements::Between { shape: vec![batch], low: 0, high: keys as i64 });
    }
    draw.flag("is_causal");
    for name in ["left_window_size", "right_window_size"] {
        draw.int(name, &[-1, 0, 1, 2]);
    }
    draw.float("scale", &[1.0, 0.3, -0.5]);
    draw.float("softcap", &[0.0, 0.0, 1.5]);
    draw.int("qk_matmul_output_mode", &[0, 1, 2, 3]);
    draw.int("softmax_precision", &[1, 11]);
    draw.outputs(4);
}

fn rotary_embedding(draw: &mut Draw) {
    let [batch, heads, sequence, pairs, positions] = [2, 3, 4, 4, 6].map(|most| draw.count(1..=most));
    let (rest, packed) = (draw.pick(&[0, 0, 2, 3]), draw.chance(50));
    by_head(draw, packed, "num_heads", [batch, heads, sequence, 2 * pairs + rest]);
    if rest > 0 || draw.chance(30) {
        draw.set("rotary_embedding_dim", Attribute::Int(2 * pairs as i64));
    }
    let has_positions = draw.chance(60);
    let cache = if has_positions { vec![positions, pairs] } else { vec![batch, sequence, pairs] };
    (0..2).for_each(|_| draw.data(&cache));
    if has_positions {
        draw.put(3, Elements::Between { shape: vec![batch, sequence], low: 0, high: positions as i64 - 1 });
    }
    draw.flag("interleaved");
}

fn grouped_matmul(draw: &mut Draw) {
    let [tokens, choices] = [4, 3].map(|most| draw.count(0..=most));
    let (groups, depth, columns) = (draw.count(1..=6), draw.size(), draw.count(1..=5));
    draw.data(&[tokens, depth]);
    let weights = if draw.flag("transB") { [groups, columns, depth] } else { [groups, depth, columns] };
    draw.data(&weights);
    draw.next(Elements::Between { shape: vec![tokens, choices], low: 0, high: groups as i64 - 1 });
    draw.data(&[groups, columns]);
}
