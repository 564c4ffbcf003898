//! The nodes that work differently in training: dropout and batch normalisation.

use std::collections::HashMap;

use crate::onnx::File;
use crate::onnx::names::Names;
use crate::onnx::proto::{GraphProto, NodeProto, TensorProto};

/// The file with a copy of each running statistic that a node shares, since exporters merge those that start out equal.
pub(super) fn with_own_statistics(file: &File) -> File {
    let (original, mut file) = (file.graph(), file.clone());
    let (mut names, mut readers) =
        (Names::new(original.with_inner().into_iter().flat_map(GraphProto::defined)), HashMap::new());
    original.reads().for_each(|name| *readers.entry(name).or_insert(0) += 1);
    let GraphProto { node: nodes, initializer, .. } = file.graph_mut();
    for name in nodes
        .iter_mut()
        .rev()
        .filter(|node| node.tracks_statistics())
        .flat_map(|node| node.input.iter_mut().skip(3))
    {
        let stored = original.initializer.iter().find(|tensor| tensor.name() == name);
        if let Some((stored, count @ 2..)) = stored.zip(readers.get_mut(name.as_str())) {
            (*count, *name) = (*count - 1, names.fresh(name));
            initializer.push(TensorProto { name: Some(name.clone()), ..stored.clone() });
        }
    }
    file
}

/// Switches dropout off, and has batch normalisation use its running statistics.
pub(super) fn switch_to_inference(nodes: &mut Vec<NodeProto>) {
    for mut node in std::mem::take(nodes) {
        node.attribute
            .iter_mut()
            .filter_map(|a| a.g.as_deref_mut())
            .for_each(|graph| switch_to_inference(&mut graph.node));
        if node.op_type == "Dropout" {
            node.input.truncate(1);
        } else if node.tracks_statistics() {
            node.attribute.retain(|attribute| attribute.name != "training_mode");
            let running =
                node.output.split_off(node.output.len().min(1)).into_iter().zip(node.input.iter().skip(3));
            let used = running.filter(|(output, _)| !output.is_empty());
            nodes.extend(used.map(|(output, input)| NodeProto::new("Identity", vec![input.clone()], output)));
        }
        nodes.push(node);
    }
}
