//! Nodes that the oracle and our importer put up with, but that ONNX forbids. No runtime is given one.

use tilewright_oracles::onnx::Node;

use super::case::NodeCase;

pub(super) fn check(spelt: &NodeCase, node: &Node) -> Result<(), String> {
    let uses = |slot: usize| spelt.outputs.get(slot) == Some(&true);
    let has = |slot| node.optional(slot).is_some();
    let list = |name| node.list(name).ok().flatten().unwrap_or_default();
    let (holds, rule) = match &*spelt.operator {
        "Upsample" => (spelt.opset < 10, "is deprecated from opset 10 on"),
        "Scatter" => (spelt.opset < 11, "is deprecated from opset 11 on"),
        "BatchNormalization" => {
            let outputs = if node.flag("training_mode") == Ok(true) { 3 } else { 1 };
            (spelt.outputs == vec![true; outputs], "has three outputs in training, and else one")
        }
        "Attention" => {
            let caches = [has(4), has(5), uses(1), uses(2)];
            (caches == [false; 4] || caches == [true; 4] && !has(6), "has all four of its caches or none")
        }
        "GlobalLpPool" | "GlobalMaxPool" | "LRN" => {
            (node.operands().all(|x| x.shape().len() > 2), "needs a spatial axis")
        }
        "OneHot" => {
            (node.optional(0).is_some_and(|indices| !indices.shape().is_empty()), "needs an axis of indices")
        }
        "AffineGrid" => (!list("size").contains(&0), "needs an image"),
        "ConvTranspose" => {
            let step = |name, axis: usize| list(name).get(axis).copied().unwrap_or(1);
            let fits = |(axis, further)| further < step("strides", axis).max(step("dilations", axis));
            (
                list("output_padding").into_iter().enumerate().all(fits),
                "adds less than a stride or a dilation",
            )
        }
        _ => (scales_suit_zero_points(spelt, node), "has a zero point for each scale"),
    };
    if holds { Ok(()) } else { Err(format!("{} {rule}", spelt.operator)) }
}

fn scales_suit_zero_points(spelt: &NodeCase, node: &Node) -> bool {
    let is_zero_point = |&slot: &usize| {
        let is_named = |slot, end| node.schema().input(slot).is_some_and(|it| it.name().ends_with(end));
        is_named(slot, "_zero_point") && is_named(slot - 1, "_scale")
    };
    let pair = |slot: usize| node.optional(slot).zip(node.optional(slot - 1));
    (1..spelt.inputs.len())
        .filter(is_zero_point)
        .filter_map(pair)
        .all(|(point, scale)| point.shape() == scale.shape())
}
