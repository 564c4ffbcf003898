//! How values pass into and out of the graphs of If, Loop and Scan.

use crate::onnx::proto::{NodeProto, ValueInfo};

fn names(ports: &[ValueInfo]) -> Vec<&str> {
    ports.iter().map(|port| port.name.as_str()).collect()
}

/// Pairs of a tensor and one that it follows from directly. A node without graphs has none.
pub(super) fn links(node: &NodeProto) -> Vec<(&str, &str)> {
    let [given, made] = [&node.input, &node.output].map(|all| Vec::from_iter(all.iter().map(String::as_str)));
    let mut links = Vec::new();
    for graph in node.graphs() {
        let (parameters, results) = (names(&graph.input), names(&graph.output));
        // The deciding inputs, and where the states start among the inputs, the parameters and the results.
        let (deciding, [in_given, in_parameters, in_results]) = match node.op_type.as_str() {
            "If" => (1, [1, 0, 0]),
            "Loop" => (2, [2, 2, 1]),
            _ => (0, [given.len().saturating_sub(parameters.len()), 0, 0]),
        };
        let sequences =
            node.attribute.iter().find(|a| a.name == "num_scan_inputs").map_or(0, |a| a.i() as usize);
        let states = &parameters[..parameters.len().saturating_sub(sequences)];
        for (targets, sources, skipped) in [
            (&parameters[..], &given, [in_parameters, in_given]),
            (states, &results, [in_parameters, in_results]),
            (&made, &results, [0, in_results]),
        ] {
            links.extend(
                targets.iter().copied().skip(skipped[0]).zip(sources.iter().copied().skip(skipped[1])),
            );
        }
        // After no trip, a state is what it was given.
        links.extend(made.iter().copied().zip(states.iter().skip(in_parameters).copied()));
        for &decider in given.iter().take(deciding).chain(results.iter().take(in_results)) {
            links.extend(made.iter().map(|&target| (target, decider)));
        }
        for &decider in given.iter().take(deciding) {
            links.extend(parameters.iter().map(|&target| (target, decider)));
        }
    }
    links.retain(|(target, source)| !target.is_empty() && !source.is_empty());
    links
}

/// The inputs that decide how many rows a Loop's stacked outputs have.
pub(super) fn trip_settings(node: &NodeProto) -> &[String] {
    let stacks = node.output.iter().skip(node.input.len().saturating_sub(2)).any(|name| !name.is_empty());
    if node.op_type == "Loop" && stacks { &node.input[..node.input.len().min(2)] } else { &[] }
}
