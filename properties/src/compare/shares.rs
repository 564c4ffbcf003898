//! Estimates each node's share of the outputs' error.
//!
//! Independent errors add in their squares. So the error of a node's result is split between what the node adds and what
//! each of its sources brings, and the outputs' error is handed back through those splits.

use super::{NodeAccount, OutputAccount};

/// An error beyond this says only that the value is lost.
const WORST_ERROR: f64 = 1e3;

pub(super) fn share_out(nodes: &mut [NodeAccount], outputs: &[OutputAccount]) {
    let squared = |error: f64| error.min(WORST_ERROR).powi(2);
    // A node that the f64 run has no value for passes on what it is given.
    let mut gathered = Vec::<f64>::with_capacity(nodes.len());
    for node in &*nodes {
        let given = || node.sources.iter().map(|&source| gathered[source]).fold(0.0, f64::max);
        gathered.push(node.gathered_error.map_or_else(|| given() + squared(node.own_error), squared));
    }
    let mut due = vec![0.0; nodes.len()];
    let total: f64 = outputs.iter().map(|output| gathered[output.node]).sum();
    for output in outputs.iter().filter(|_| total > 0.0) {
        due[output.node] += gathered[output.node] / total;
    }
    for index in (0..nodes.len()).rev().filter(|&index| gathered[index] > 0.0) {
        let node = &nodes[index];
        // In a sum the absolute errors add, and elsewhere the relative ones.
        let is_sum = node.ops.iter().all(|op| matches!(&**op, "Add" | "Sub" | "Concat" | "Select" | "Cast"));
        let weight = |source: usize| match is_sum && node.norm > 0.0 {
            true => gathered[source] * (nodes[source].norm / node.norm).min(1e100).powi(2),
            false => gathered[source],
        };
        let weights = Vec::from_iter(node.sources.iter().map(|&source| (source, weight(source))));
        let brought: f64 = weights.iter().map(|(_, weight)| weight).sum();
        // What is unexplained in a narrow node is the rounding of its weights. A wide one only magnifies what it gets.
        let unexplained = if node.narrow_types.is_empty() { 0.0 } else { gathered[index] - brought };
        let own = if brought > 0.0 {
            (squared(node.own_error).max(unexplained) / gathered[index]).min(1.0)
        } else {
            1.0
        };
        for (source, weight) in weights.into_iter().filter(|_| brought > 0.0) {
            due[source] += due[index] * (1.0 - own) * weight / brought;
        }
        nodes[index].share_of_error = due[index] * own;
    }
}
