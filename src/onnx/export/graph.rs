//! Keeps what the outputs need, names it, and makes the protobuf of it.

use std::collections::{BTreeMap, HashMap, HashSet};

use prost::Message;

use super::writer::{Entry, PendingNode, Source, Subgraph, Value, Writer};
use crate::error::{Error, Result, check_limit};
use crate::files::MAX_FILE_BYTES;
use crate::model::TensorInfo;
use crate::numeric::DType;
use crate::onnx::names::Names;
use crate::onnx::proto::{
    Attribute, Dimension, GraphProto, ModelProto, NodeProto, OperatorSet, Shape, TensorProto, TensorType,
    TypeProto, ValueInfo, kind,
};
use crate::onnx::tensor::code_of;

/// The first in which `ceil_mode` counts windows as the device does.
const OPSET: i64 = 22;
const IR_VERSION: i64 = 10;

/// The oldest opset that defines an operator as the device computes it, and the version of the format that came with it.
fn versions(operator: &str) -> [i64; 2] {
    match operator {
        "BitCast" | "CumProd" => [26, 13],
        "BitShift" => [28, 14],
        "Expm1" | "Log1p" | "LogCumSumExp" => [29, 14],
        _ => [OPSET, IR_VERSION],
    }
}

pub(super) struct Output<'a> {
    pub name: &'a str,
    pub info: &'a TensorInfo,
    pub value: Value,
}

pub(super) fn assemble(writer: Writer, outputs: &[Output]) -> Result<ModelProto> {
    writer.enter(None);
    let results: Vec<_> = outputs.iter().map(|output| claim(&writer, output)).collect();
    let (entries, mut steps) = (writer.entries.into_inner(), writer.steps.into_inner());
    let mut needed = vec![false; entries.len()];
    results.iter().for_each(|&result| needed[result] = true);
    steps.reverse();
    steps.retain(|step| {
        let is_needed = step.outputs.iter().any(|&output| needed[output]);
        let captured = step.graphs.iter().flat_map(|graph| &graph.captured).map(|(_, value)| value);
        step.inputs.iter().flatten().chain(captured).for_each(|&input| needed[input] |= is_needed);
        is_needed
    });
    steps.reverse();
    check_expressible(&steps)?;

    let kept = || entries.iter().enumerate().filter(|&(index, _)| needed[index]);
    let mut names = fixed_names(&entries, &needed, outputs, &results)?;
    let (mut graph, mut node_names) = (GraphProto::default(), Names::default());
    let mut free = Names::new(names.values().map(String::as_str));
    let mut name = |index: usize, otherwise: &str| {
        let wanted = entries[index].name.as_deref().unwrap_or(otherwise);
        names.entry(index).or_insert_with(|| free.fresh(wanted)).clone()
    };
    let stored = kept().map(|(_, entry)| match &entry.source {
        Source::Initializer(values) => values.bytes().len() as u128,
        _ => 0,
    });
    check_limit(stored.sum(), MAX_FILE_BYTES, || {
        "the size in bytes of the model's weights and constants".into()
    })?;
    for (index, entry) in kept() {
        match &entry.source {
            Source::Input(dtype, shape) => graph.input.push(declare(&name(index, "input"), *dtype, shape)),
            Source::Initializer(values) => {
                graph.initializer.push(TensorProto::from_array(&name(index, "constant"), values));
            }
            Source::Node => {}
        }
    }
    let mut inner = Vec::new();
    for PendingNode { operator, scope, inputs, outputs, attributes, graphs } in steps {
        for Subgraph { attribute, graph: body, captured } in graphs {
            let captured = captured.into_iter().map(|(own, value)| (own, name(value, "")));
            inner.push((graph.node.len(), attribute, body, HashMap::<_, _>::from_iter(captured)));
        }
        let operator = operator.expect("all that is left can be expressed");
        let label = node_names.fresh(scope.as_deref().filter(|scope| !scope.is_empty()).unwrap_or(operator));
        graph.node.push(NodeProto {
            input: inputs.iter().map(|input| input.map_or(String::new(), |input| name(input, ""))).collect(),
            output: outputs.iter().map(|&output| name(output, &format!("{label}_output"))).collect(),
            name: Some(label),
            op_type: operator.into(),
            attribute: attributes,
            ..NodeProto::default()
        });
    }
    for (node, attribute, mut body, mut new_names) in inner {
        body.rename(&mut |old| new_names.entry(old.into()).or_insert_with(|| free.fresh(old)).clone());
        let (name, g) = (attribute.into(), Some(Box::new(body)));
        graph.node[node].attribute.push(Attribute { name, kind: kind::GRAPH, g, ..Attribute::default() });
    }
    graph.name = "model".into();
    graph.output =
        outputs.iter().map(|port| declare(port.name, port.info.dtype(), port.info.shape())).collect();
    let needed = graph.node.iter().map(|node| versions(&node.op_type)).max();
    let [opset, ir_version] = needed.unwrap_or([OPSET, IR_VERSION]);
    let model = ModelProto {
        ir_version: Some(ir_version),
        producer_name: Some("tilewright".into()),
        producer_version: Some(env!("CARGO_PKG_VERSION").into()),
        opset_import: vec![OperatorSet { domain: Some(String::new()), version: opset }],
        graph: Some(graph),
        ..ModelProto::default()
    };
    check_limit(model.encoded_len() as u128, MAX_FILE_BYTES, || "the size in bytes of the ONNX file".into())?;
    Ok(model)
}

/// A value that can carry the output's name: its own if it is free, and otherwise a copy.
fn claim(writer: &Writer, output: &Output) -> usize {
    let is_usable = match &writer.entries.borrow()[output.value.index] {
        Entry { is_fixed: true, name, .. } => name.as_deref() == Some(output.name),
        Entry { source, .. } => matches!(source, Source::Node),
    };
    let index = if is_usable { output.value } else { writer.op("Identity", &[output.value]) }.index;
    let entry = &mut writer.entries.borrow_mut()[index];
    (entry.name, entry.is_fixed) = (Some(output.name.into()), true);
    index
}

/// Those of the inputs, weights and outputs.
fn fixed_names(
    entries: &[Entry],
    needed: &[bool],
    outputs: &[Output],
    results: &[usize],
) -> Result<HashMap<usize, String>> {
    let fixed = entries.iter().enumerate().filter(|&(index, entry)| needed[index] && entry.is_fixed);
    let names: HashMap<_, _> =
        fixed.filter_map(|(index, entry)| Some((index, entry.name.clone()?))).collect();
    let (mut owners, mut listed) = (HashMap::<&str, usize>::new(), HashSet::new());
    names.values().for_each(|name| *owners.entry(name).or_default() += 1);
    for (output, result) in outputs.iter().zip(results) {
        if output.name.is_empty() || owners[output.name] > 1 || !listed.insert(result) {
            let what = format!("output '{}'", output.name.escape_debug());
            return Err(Error::invalid(what, "it needs a name that no input, weight or other output has"));
        }
    }
    Ok(names)
}

fn check_expressible(steps: &[PendingNode]) -> Result<()> {
    let mut found = BTreeMap::new();
    for step in steps {
        if let Err(what) = &step.operator {
            found.entry(what).or_insert((&step.scope, 0)).1 += 1;
        }
    }
    let line = |(what, (scope, count)): (&String, (&Option<String>, usize))| match (scope, count) {
        (None, 1) => what.clone(),
        (None, _) => format!("{what} ({count} times)"),
        (Some(node), 1) => format!("{what} (node '{}')", node.escape_debug()),
        (Some(node), _) => format!("{what} (node '{}', and {} more)", node.escape_debug(), count - 1),
    };
    let lines: Vec<_> = found.into_iter().map(line).collect();
    if lines.is_empty() { Ok(()) } else { Err(Error::unsupported("ONNX cannot express", lines.join("; "))) }
}

pub(super) fn declare(name: &str, dtype: DType, shape: &[usize]) -> ValueInfo {
    let dim = shape.iter().map(|&len| Dimension { dim_value: Some(len as i64), ..Dimension::default() });
    let tensor = TensorType { elem_type: code_of(dtype), shape: Some(Shape { dim: dim.collect() }) };
    let value_type = Some(TypeProto { tensor_type: Some(tensor), ..TypeProto::default() });
    ValueInfo { name: name.into(), value_type, ..ValueInfo::default() }
}
