//! The order of a graph's nodes, and what depends on what.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use super::links::links;
use crate::error::{Error, Result};
use crate::onnx::proto::{GraphProto, NodeProto};

/// The most nodes of a cycle that its message names.
const NAMED_IN_CYCLE: usize = 12;

pub(super) fn named(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().map(String::as_str).filter(|name| !name.is_empty())
}

/// The main graph's nodes, each after those that make what it reads, and otherwise in the file's order.
pub(super) fn sorted(graph: &GraphProto) -> Result<Vec<&NodeProto>> {
    let defined = makers(graph)?;
    let undefined = |what: String, name: &str| Error::invalid(what, format!("nothing defines '{name}'"));
    if let Some(output) = graph.output.iter().find(|output| !defined.contains_key(output.name.as_str())) {
        return Err(undefined("the graph's outputs".into(), &output.name));
    }
    for node in &graph.node {
        if let Some(name) = node.reads().into_iter().find(|name| !defined.contains_key(name)) {
            return Err(undefined(node.describe(), name));
        }
    }
    ordered(graph)
}

/// Likewise for any graph. What it does not define comes from the graphs around it.
pub(super) fn ordered(graph: &GraphProto) -> Result<Vec<&NodeProto>> {
    let makers = makers(graph)?;
    let sources = |node: usize| graph.node[node].reads().into_iter().filter_map(|name| *makers.get(name)?);
    let (mut waits, mut readers) = (vec![0; graph.node.len()], vec![Vec::new(); graph.node.len()]);
    for (index, waits) in waits.iter_mut().enumerate() {
        for maker in sources(index) {
            *waits += 1;
            readers[maker].push(index);
        }
    }
    let mut ready: BinaryHeap<_> = (0..waits.len()).filter(|&node| waits[node] == 0).map(Reverse).collect();
    let mut order = Vec::new();
    while let Some(Reverse(node)) = ready.pop() {
        order.push(&graph.node[node]);
        for &reader in &readers[node] {
            waits[reader] -= 1;
            ready.extend((waits[reader] == 0).then_some(Reverse(reader)));
        }
    }
    let Some(mut node) = waits.iter().position(|&count| count > 0) else { return Ok(order) };

    // Every stuck node waits for another, so following them must come round.
    let (mut path, mut places) = (Vec::new(), HashMap::new());
    while !places.contains_key(&node) {
        places.insert(node, path.len());
        path.push(format!("'{}'", graph.node[node].label()));
        node = sources(node).find(|&source| waits[source] > 0).expect("a stuck node has a stuck source");
    }
    let cycle: Vec<_> = path.drain(places[&node]..).rev().take(NAMED_IN_CYCLE).collect();
    Err(Error::invalid("the graph", format!("it has a cycle, through the nodes {}", cycle.join(", "))))
}

/// The node that makes each tensor, or none for an input or an initializer.
fn makers(graph: &GraphProto) -> Result<HashMap<&str, Option<usize>>> {
    let twice = |name: &str| Error::invalid("the graph", format!("it defines '{name}' more than once"));
    let mut makers = HashMap::new();
    let inputs: Vec<_> = graph.input.iter().map(|input| input.name.as_str()).collect();
    for sources in [inputs, graph.initializer.iter().map(|tensor| tensor.name()).collect()] {
        let mut seen = HashSet::new();
        for name in sources {
            if name.is_empty() {
                return Err(Error::invalid("the graph", "an input or an initializer has no name"));
            }
            if !seen.insert(name) {
                return Err(twice(name));
            }
            makers.insert(name, None);
        }
    }
    for (index, node) in graph.node.iter().enumerate() {
        if let Some(name) = named(&node.output).find(|name| makers.insert(name, Some(index)).is_some()) {
            return Err(twice(name));
        }
    }
    Ok(makers)
}

/// The `roots` and all that they follow from, through the input slots that `follows` accepts, and into and out of the
/// nodes' graphs. `nodes` must hold those graphs' nodes too.
pub(super) fn ancestors<'a>(
    nodes: &[&'a NodeProto],
    roots: impl IntoIterator<Item = &'a str>,
    follows: impl Fn(&NodeProto, usize) -> bool,
) -> HashSet<&'a str> {
    let (mut makers, mut linked) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for (index, node) in nodes.iter().enumerate() {
        if node.graphs().next().is_none() {
            makers.extend(named(&node.output).map(|name| (name, index)));
        }
        links(node).into_iter().for_each(|(target, source)| linked.entry(target).or_default().push(source));
    }
    let (mut reached, mut open, mut visited) = (HashSet::new(), Vec::from_iter(roots), HashSet::new());
    while let Some(name) = open.pop() {
        if reached.insert(name) {
            open.extend(linked.get(name).into_iter().flatten());
            if let Some(node) =
                makers.get(name).filter(|&&index| visited.insert(index)).map(|&index| nodes[index])
            {
                let inputs = node.input.iter().enumerate().filter(|(slot, _)| follows(node, *slot));
                open.extend(inputs.map(|(_, name)| name.as_str()));
            }
        }
    }
    reached
}
