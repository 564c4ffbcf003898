//! The nodes that the evidence points at.

use std::collections::{HashMap, HashSet};

use tilewright::onnx::Narrowed;

use super::truth::Truth;
use super::{Kept, Reason};
use crate::compare::Account;

/// The nodes that read or make a magnitude beyond `limit`, but for those that follow such a node into f32.
pub(super) fn out_of_range(narrowed: &Narrowed, truths: &[Truth], limit: f64) -> Vec<Kept> {
    let (mut kept, mut widened) = (Vec::new(), HashSet::new());
    for node in narrowed.nodes() {
        let tensors = node.inputs.iter().chain(&node.outputs);
        let magnitudes =
            tensors.flat_map(|name| truths.iter().filter_map(move |truth| truth.largest.get(name)));
        let largest = magnitudes.copied().fold(0.0, f64::max);
        let is_wide_anyway = node.follows && node.inputs.iter().any(|name| widened.contains(name));
        if is_wide_anyway || largest > limit {
            widened.extend(&node.outputs);
            kept.extend((!is_wide_anyway).then(|| Kept::new(node, Reason::Range { largest })));
        }
    }
    kept
}

/// The nodes that start a narrow stretch, by the share of the error that the stretch has for what it would cost in f32.
pub(super) fn by_share_of_error(narrowed: &Narrowed, account: &Account) -> Vec<Kept> {
    let mut shares = HashMap::<&str, f64>::new();
    account.nodes.iter().for_each(|node| *shares.entry(&node.name).or_default() += node.share_of_error);
    // A comparison counts what is inside a branch or a loop as one node.
    let has_body = |ops: &[String]| ops.iter().any(|op| matches!(&**op, "If" | "Scan" | "While"));
    let within_bodies: f64 =
        account.nodes.iter().filter(|node| has_body(&node.ops)).map(|node| node.share_of_error).sum();
    let inner = narrowed.nodes().iter().filter(|node| !shares.contains_key(&*node.name)).count();

    let (mut leaders, mut leader_of) = (Vec::new(), HashMap::new());
    for node in narrowed.nodes() {
        let followed =
            node.inputs.iter().find_map(|name| leader_of.get(name).copied()).filter(|_| node.follows);
        let leader = followed.unwrap_or_else(|| {
            leaders.push((node, 0.0));
            leaders.len() - 1
        });
        leaders[leader].1 += shares.get(&*node.name).copied().unwrap_or(within_bodies / inner as f64);
        leader_of.extend(node.outputs.iter().map(|name| (name, leader)));
    }
    let part = |part: u64, [_, all]: [u64; 2]| part as f64 / all.max(1) as f64;
    let each = 1.0 / leaders.len() as f64;
    let mut ranked = Vec::from_iter(leaders.into_iter().map(|(node, share)| {
        let cost = each
            + part(node.weights, narrowed.weights())
            + part(node.multiply_adds, narrowed.multiply_adds());
        (share / cost, Kept::new(node, Reason::Error { share }))
    }));
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    ranked.into_iter().map(|(_, kept)| kept).collect()
}
