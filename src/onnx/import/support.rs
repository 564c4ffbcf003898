//! Finds everything in a file that is not supported, so that one message can name it all, and what the file's opset
//! does not settle.

use std::collections::BTreeMap;

use super::table::{NEWEST_OPSET, Rule, rule};
use super::{dataflow, lstm};
use crate::error::{Error, Result};
use crate::onnx::proto::{Attribute, GraphProto, ModelProto, NodeProto, is_standard, kind};
use crate::onnx::tensor::dtype_of;

const OLDEST_OPSET: i64 = 7;

/// Each item, with the first place where it stands and the number of places.
#[derive(Default)]
struct Findings(BTreeMap<String, (String, usize)>);

impl Findings {
    fn add(&mut self, item: String, place: String) {
        self.0.entry(item).or_insert((place, 0)).1 += 1;
    }

    fn lines(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(item, (place, count))| match count {
            1 => format!("{item} ({place})"),
            count => format!("{item} ({place}, and {} more)", count - 1),
        })
    }

    fn check_type(&mut self, code: impl Into<i64>, place: impl FnOnce() -> String) {
        if let Err(name) = dtype_of(code.into()) {
            self.add(name, place());
        }
    }

    fn check_attribute(&mut self, node: &NodeProto, rule: &Rule, attribute: &Attribute, opset: i64) {
        let (op, name, place) = (&node.op_type, &attribute.name, || format!("node '{}'", node.label()));
        let Some(known) = rule.attributes.iter().find(|known| known.name == name && opset < known.opsets.end)
        else {
            return self.add(format!("{op}'s attribute {name} in opset {opset}"), place());
        };
        let value = match attribute.kind {
            kind::STRING => String::from_utf8_lossy(attribute.s()).into_owned(),
            _ => attribute.i().to_string(),
        };
        if !known.values.is_empty() && !known.values.contains(&value.as_str()) {
            self.add(format!("{op} with {name} = {value}"), place());
        }
        if let Some(tensor) = &attribute.t {
            self.check_type(tensor.data_type, place);
        }
        if name == "to" || name == "dtype" {
            self.check_type(attribute.i(), place);
        }
        for function in attribute.strings.iter().map(|text| String::from_utf8_lossy(text)) {
            if !lstm::knows_activation(&function) {
                self.add(format!("{op} with the activation {function}"), place());
            }
        }
    }
}

/// Gives the opset, if everything is supported.
pub(super) fn check(model: &ModelProto) -> Result<i64> {
    let (mut found, graph) = (Findings::default(), model.graph.as_ref().expect("a file has a graph"));
    let standard = model.opset_import.iter().filter(|set| is_standard(set.domain()));
    let opset = standard.map(|set| set.version).max().unwrap_or(0);
    if opset < OLDEST_OPSET {
        found.add(format!("opset {opset}"), format!("the oldest is {OLDEST_OPSET}"));
    }
    if graph.with_inner().iter().any(|graph| !graph.sparse_initializer.is_empty()) {
        found.add("sparse initializers".into(), "the graph".into());
    }
    let inner = graph.with_inner().into_iter().skip(1).flat_map(|graph| &graph.input);
    for input in graph
        .input
        .iter()
        .chain(inner.filter(|input| input.tensor_type().is_some_and(|ty| ty.elem_type != 0)))
    {
        let place = || format!("input '{}'", input.name);
        match input.tensor_type() {
            Some(tensor) => found.check_type(tensor.elem_type, place),
            None => found.add("a value that is not a tensor".into(), place()),
        }
    }
    for tensor in &graph.initializer {
        found.check_type(tensor.data_type, || format!("initializer '{}'", tensor.name()));
    }
    for node in graph.all_nodes() {
        let place = || format!("node '{}'", node.label());
        let Some(rule) = rule(node) else {
            let domain =
                if is_standard(node.domain()) { String::new() } else { format!("{}.", node.domain()) };
            found.add(format!("operator {domain}{}", node.op_type), place());
            continue;
        };
        node.attribute.iter().for_each(|attribute| found.check_attribute(node, &rule, attribute, opset));
        if rule.slots.is_some_and(|slots| node.input.len() > slots.len()) {
            found.add(format!("{} with {} inputs", node.op_type, node.input.len()), place());
        }
        if node.op_type == "BatchNormalization" && opset < 14 && dataflow::named(&node.output).count() > 1 {
            found.add("BatchNormalization's outputs for training, before opset 14".into(), place());
        }
    }
    if found.0.is_empty() {
        return Ok(opset);
    }
    Err(Error::unsupported("not supported", found.lines().collect::<Vec<_>>().join("; ")))
}

/// Where a supported graph is read by another definition than its opset's.
pub(super) fn notices(graph: &GraphProto, opset: i64) -> Vec<String> {
    if opset > NEWEST_OPSET {
        return vec![format!(
            "opset {opset} is newer than {NEWEST_OPSET}, the newest known, so its operators are read as in opset \
             {NEWEST_OPSET}"
        )];
    }
    let mut early = Findings::default();
    for (node, rule) in graph.all_nodes().filter_map(|node| Some((node, rule(node)?))) {
        let op = &node.op_type;
        let used = rule.attributes.iter().filter(|known| node.attribute.iter().any(|a| a.name == known.name));
        let attributes = used.map(|known| (Some(known.name), known.opsets.start));
        for (attribute, since) in attributes.chain([(None, rule.since)]).filter(|&(_, since)| since > opset) {
            let what = attribute.map_or_else(|| op.clone(), |name| format!("{op}'s attribute {name}"));
            let item =
                format!("{what} is newer than the file's opset {opset}, and is read as in opset {since}");
            early.add(item, format!("node '{}'", node.label()));
        }
    }
    early.lines().collect()
}
