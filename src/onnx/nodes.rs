//! A file's nodes one by one, for tools that look inside another runtime's run of it.

use std::collections::{HashMap, HashSet};

use super::File;
use super::proto::{
    Attribute, Dimension, GraphProto, NodeProto, Shape, TensorProto, TensorType, TypeProto, ValueInfo, kind,
};
use crate::error::{Error, Result};
use crate::numeric::{Array, DType};

/// One node of a file's main graph.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    file: &'a File,
    proto: &'a NodeProto,
}

impl File {
    /// The nodes of the main graph, in the file's order.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = Node<'_>> {
        self.graph().node.iter().map(|proto| Node { file: self, proto })
    }

    /// The same model, with these tensors as further outputs after its own. Their types are left to the reader.
    #[must_use]
    pub fn with_further_outputs<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut graph = self.graph().clone();
        let mut listed: HashSet<String> = self.outputs().into_iter().collect();
        let further = names.into_iter().filter(|&name| listed.insert(name.into()));
        graph.output.extend(further.map(|name| ValueInfo { name: name.into(), ..ValueInfo::default() }));
        self.with_graph(graph)
    }

    /// The part of the model that these tensors need, with them as its outputs. Inputs that it does not read are gone,
    /// so a model that computes its own loss can give its predictions without labels.
    ///
    /// # Errors
    /// If the main graph has no tensor of such a name.
    pub fn with_only_outputs<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let (whole, mut output) = (self.graph(), Vec::new());
        for name in names {
            if whole.defined().all(|defined| defined != name) {
                let cause = format!("the model has no such tensor; its outputs are {:?}", self.outputs());
                return Err(Error::invalid(format!("output '{name}'"), cause));
            }
            let declared = whole.output.iter().find(|port| port.name == name).cloned();
            output.push(declared.unwrap_or(ValueInfo { name: name.into(), ..ValueInfo::default() }));
        }
        let makers: HashMap<_, _> =
            whole.node.iter().flat_map(|node| given(&node.output).map(move |name| (name, node))).collect();
        let (mut needed, mut open) =
            (HashSet::new(), Vec::from_iter(output.iter().map(|port| port.name.as_str())));
        while let Some(name) = open.pop() {
            open.extend(
                makers.get(name).filter(|_| !needed.contains(name)).into_iter().flat_map(|node| node.reads()),
            );
            needed.insert(name);
        }
        let mut graph = GraphProto { output: output.clone(), ..whole.clone() };
        graph.node.retain(|node| given(&node.output).any(|name| needed.contains(name)));
        graph.input.retain(|input| needed.contains(input.name.as_str()));
        graph.initializer.retain(|tensor| needed.contains(tensor.name()));
        Ok(self.with_graph(graph))
    }

    /// The values of an input in the type that the file declares, which is wider than the device's for float64.
    pub fn as_declared(&self, input: &str, values: &Array) -> Result<Array> {
        let declared = self.graph().input.iter().find(|it| it.name == input).and_then(ValueInfo::tensor_type);
        let is_double = declared.is_some_and(|it| it.elem_type == DType::F64.format().onnx_code);
        if is_double { values.rounded_to(DType::F64) } else { Ok(values.clone()) }
    }

    pub(super) fn with_graph(&self, graph: GraphProto) -> Self {
        let mut file = self.clone();
        file.proto.graph = Some(graph);
        file
    }
}

fn declared(name: &str, like: &Array) -> ValueInfo {
    let dim = |&length: &usize| Dimension { dim_value: Some(length as i64), ..Dimension::default() };
    let shape = Some(Shape { dim: like.shape().iter().map(dim).collect() });
    let tensor_type = Some(TensorType { elem_type: like.dtype().format().onnx_code, shape });
    let value_type = Some(TypeProto { tensor_type, ..TypeProto::default() });
    ValueInfo { name: name.into(), value_type, ..ValueInfo::default() }
}

fn given(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().map(String::as_str).filter(|name| !name.is_empty())
}

impl<'a> Node<'a> {
    /// Its name, or else that of its first output.
    pub fn name(self) -> &'a str {
        self.proto.label()
    }

    /// Its ONNX type, such as `Conv`.
    pub fn operator(self) -> &'a str {
        &self.proto.op_type
    }

    /// The path of the PyTorch module that it was traced from, such as `encoder.block.1.norm`, if the file has it.
    pub fn module(self) -> Option<String> {
        self.proto.module()
    }

    /// The names of the inputs that it has, and of what its graphs read from outside.
    pub fn inputs(self) -> impl Iterator<Item = &'a str> {
        self.proto.reads().into_iter()
    }

    /// The names of the outputs that it has.
    pub fn outputs(self) -> impl Iterator<Item = &'a str> {
        given(&self.proto.output)
    }

    /// A model of this node alone, in the file's opset. A tensor for which `value` gives an array is declared with that
    /// array's type and shape, and any other input stays the initializer that it is.
    ///
    /// # Errors
    /// If an input is neither given nor an initializer.
    pub fn alone<'v>(self, value: impl Fn(&str) -> Option<&'v Array>) -> Result<File> {
        let (whole, mut seen) = (self.file.graph(), HashSet::new());
        let mut graph =
            GraphProto { name: "node".into(), node: vec![self.proto.clone()], ..GraphProto::default() };
        for name in self.inputs().filter(|&name| seen.insert(name)) {
            match (value(name), whole.initializer.iter().find(|tensor| tensor.name() == name)) {
                (Some(values), _) => graph.input.push(declared(name, values)),
                (None, Some(tensor)) => graph.initializer.push(TensorProto::clone(tensor)),
                (None, None) => {
                    return Err(Error::Unknown { kind: "value for the input", name: name.into() });
                }
            }
        }
        let untyped = |name: &str| ValueInfo { name: name.into(), ..ValueInfo::default() };
        graph
            .output
            .extend(self.outputs().map(|name| value(name).map_or(untyped(name), |it| declared(name, it))));
        // Before IR version 4, every initializer had to be an input as well.
        let mut file = self.file.with_graph(graph);
        file.proto.ir_version = file.proto.ir_version.max(Some(4));
        Ok(file)
    }
}

fn spelt(attribute: &Attribute) -> String {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let value = match attribute.kind {
        kind::FLOAT => format!("{:?}", attribute.f()),
        kind::INT => attribute.i().to_string(),
        kind::STRING => format!("{:?}", text(attribute.s())),
        kind::FLOATS => format!("{:?}", attribute.floats),
        kind::INTS => format!("{:?}", attribute.ints),
        kind::STRINGS => format!("{:?}", Vec::from_iter(attribute.strings.iter().map(|bytes| text(bytes)))),
        _ => "...".into(),
    };
    format!("{} = {value}", attribute.name)
}

/// As ONNX's text format has it: `y = Gemm <transB = 1> (a, b)`. A tensor or a graph in an attribute is left out.
impl std::fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let NodeProto { input, output, op_type, attribute, .. } = self.proto;
        write!(f, "{} = {op_type} ", output.join(", "))?;
        if !attribute.is_empty() {
            write!(f, "<{}> ", Vec::from_iter(attribute.iter().map(spelt)).join(", "))?;
        }
        write!(f, "({})", input.join(", "))
    }
}

impl std::fmt::Debug for Node<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Node").field("name", &self.name()).field("operator", &self.operator()).finish()
    }
}
