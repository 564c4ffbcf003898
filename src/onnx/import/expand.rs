//! Rewrites a file so that the importer has less to know.
//!
//! Local functions are inlined, no two tensors share a name, only the main graph has initializers, and an initializer
//! that cannot be read is left out if nothing uses it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use prost::Message;

use crate::error::{Error, Result, check_limit};
use crate::onnx::File;
use crate::onnx::names::Names;
use crate::onnx::proto::{Attribute, Function, GraphProto, NodeProto, SparseTensor, TensorProto};
use crate::onnx::subgraphs::MAX_GRAPH_NESTING;

const MAX_CALL_NESTING: usize = 64;
const MAX_INLINED_NODES: usize = 1 << 18;
const MAX_INLINED_BYTES: usize = 1 << 29;

pub(super) fn expanded(file: &File) -> Result<Cow<'_, File>> {
    let (graph, mut result) = (file.graph(), Cow::Borrowed(file));
    if !file.proto.functions.is_empty() || graph.node.iter().any(|node| node.graphs().next().is_some()) {
        let mut expander = Expander::new(file);
        let mut nodes = Vec::new();
        graph.node.iter().try_for_each(|node| expander.add(node, &Scope::default(), &mut nodes))?;
        let copy = result.to_mut();
        copy.proto.opset_import.extend(expander.opsets(file));
        copy.graph_mut().node = nodes;
        copy.graph_mut().initializer.append(&mut expander.hoisted);
    }
    let graph = result.graph();
    let used: HashSet<_> = graph.reads().collect();
    let spare =
        graph.initializer.iter().filter(|tensor| !used.contains(tensor.name()) && tensor.to_array().is_err());
    let mut spare: HashSet<_> = spare.map(|tensor| tensor.name().to_owned()).collect();
    let sparse_name = |bytes| SparseTensor::decode(Clone::clone(bytes)).ok()?.values?.name;
    let sparse = graph
        .sparse_initializer
        .iter()
        .map(|bytes| sparse_name(bytes).filter(|name| !used.contains(&**name)));
    let sparse = sparse.collect::<Option<Vec<_>>>().unwrap_or_default();
    if !spare.is_empty() || !sparse.is_empty() {
        let graph = result.to_mut().graph_mut();
        graph.sparse_initializer.drain(..sparse.len());
        spare.extend(sparse);
        graph.initializer.retain(|tensor| !spare.contains(tensor.name()));
        graph.input.retain(|input| !spare.contains(&input.name));
    }
    Ok(result)
}

struct Expander<'a> {
    /// By domain, name and overload.
    functions: HashMap<[&'a str; 3], &'a Function>,
    names: Names,
    /// How many initializers in the file have each name.
    initializers: HashMap<&'a str, usize>,
    hoisted: Vec<TensorProto>,
    calls: Vec<&'a Function>,
    graphs: usize,
    inlined_nodes: usize,
    inlined_bytes: usize,
}

/// What names mean in a graph or a function.
#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, String>,
    /// The scope around a graph. A function sees none.
    outer: Option<&'a Scope<'a>>,
    /// In a function, the name of the node that calls it, and then `/`.
    prefix: &'a str,
    attributes: &'a [Attribute],
}

impl Scope<'_> {
    fn resolve(&self, name: &str) -> String {
        match (self.names.get(name), self.outer) {
            _ if name.is_empty() => String::new(),
            (Some(found), _) => found.clone(),
            (None, Some(outer)) => outer.resolve(name),
            (None, None) => format!("{}{name}", self.prefix),
        }
    }
}

impl<'a> Expander<'a> {
    fn new(file: &'a File) -> Self {
        let key = |function: &'a Function| [function.domain(), &function.name, function.overload()];
        let mut initializers = HashMap::new();
        for tensor in file.graph().with_inner().into_iter().flat_map(|graph| &graph.initializer) {
            *initializers.entry(tensor.name()).or_default() += 1;
        }
        Self {
            functions: file.proto.functions.iter().map(|function| (key(function), function)).collect(),
            names: Names::new(file.graph().defined()),
            initializers,
            hoisted: Vec::new(),
            calls: Vec::new(),
            graphs: 0,
            inlined_nodes: 0,
            inlined_bytes: 0,
        }
    }

    /// The operator sets that only the functions name.
    fn opsets(&self, file: &File) -> Vec<crate::onnx::proto::OperatorSet> {
        let named: HashSet<_> = file.proto.opset_import.iter().map(|set| set.domain()).collect();
        let sets = file.proto.functions.iter().flat_map(|function| &function.opset_import);
        sets.filter(|set| !named.contains(set.domain())).cloned().collect()
    }

    /// Adds a node to `nodes`, or what it calls.
    fn add(&mut self, node: &NodeProto, scope: &Scope, nodes: &mut Vec<NodeProto>) -> Result<()> {
        let mut copy = NodeProto { attribute: Vec::new(), ..node.clone() };
        copy.input.iter_mut().chain(&mut copy.output).try_for_each(|name| {
            *name = scope.resolve(name);
            self.spend(0, name.len())
        })?;
        if !scope.prefix.is_empty() {
            copy.name = Some(format!("{}{}", scope.prefix, node.label()));
        }
        self.spend(1, copy.encoded_len())?;
        for attribute in &node.attribute {
            let given = match attribute.ref_attr_name.as_deref().filter(|name| !name.is_empty()) {
                Some(name) => scope.attributes.iter().find(|given| given.name == name),
                None => Some(attribute),
            };
            let Some(given) = given else { continue };
            self.spend(0, given.encoded_len())?;
            let mut value = Attribute { name: attribute.name.clone(), ..given.clone() };
            if let Some(graph) = &attribute.g {
                value.g = Some(Box::new(self.graph(graph, scope)?));
            } else if let Some(passed) = &given.g {
                self.spend(passed.all_nodes().count(), 0)?;
                check_limit((self.graphs + height(passed)) as u128, MAX_GRAPH_NESTING, graph_nesting)?;
            }
            copy.attribute.push(value);
        }
        match self.functions.get(&[node.domain(), &node.op_type, node.overload()]) {
            Some(function) => self.inline(copy, function, nodes),
            None => {
                nodes.push(copy);
                Ok(())
            }
        }
    }

    fn graph(&mut self, graph: &GraphProto, outer: &Scope) -> Result<GraphProto> {
        self.graphs += 1;
        check_limit(self.graphs as u128, MAX_GRAPH_NESTING, graph_nesting)?;
        let mut scope = Scope { names: HashMap::new(), outer: Some(outer), ..*outer };
        self.name_all(graph.defined(), &mut scope)?;
        let mut copy = GraphProto { name: graph.name.clone(), ..GraphProto::default() };
        copy.sparse_initializer.clone_from(&graph.sparse_initializer);
        let (used, stored): (HashSet<_>, HashSet<_>) =
            (graph.reads().collect(), graph.initializer.iter().map(TensorProto::name).collect());
        copy.input = graph.input.iter().filter(|input| !stored.contains(&*input.name)).cloned().collect();
        copy.output.clone_from(&graph.output);
        copy.input.iter_mut().chain(&mut copy.output).for_each(|port| port.name = scope.resolve(&port.name));
        for tensor in graph.initializer.iter().filter(|tensor| used.contains(tensor.name())) {
            let name = scope.resolve(tensor.name());
            // Training must be able to find it again by its name.
            if name == tensor.name() && self.initializers.get(&*name) == Some(&1) {
                self.hoisted.push(tensor.clone());
            } else {
                copy.node.push(NodeProto::constant(name, tensor.clone()));
            }
        }
        graph.node.iter().try_for_each(|node| self.add(node, &scope, &mut copy.node))?;
        self.graphs -= 1;
        Ok(copy)
    }

    /// The names and the attributes of `call` are already resolved.
    fn inline(
        &mut self,
        mut call: NodeProto,
        function: &'a Function,
        nodes: &mut Vec<NodeProto>,
    ) -> Result<()> {
        if self.calls.iter().any(|&caller| std::ptr::eq(caller, function)) {
            return Err(Error::invalid(format!("function '{}'", function.name), "it calls itself"));
        }
        if call.input.len() > function.input.len() || call.output.len() > function.output.len() {
            let (inputs, outputs) = (function.input.len(), function.output.len());
            return Err(Error::invalid(
                call.describe(),
                format!("its function has {inputs} inputs and {outputs} outputs"),
            ));
        }
        self.calls.push(function);
        check_limit(self.calls.len() as u128, MAX_CALL_NESTING, || "the nesting of functions".into())?;
        self.spend(0, function.encoded_len())?;
        let prefix = format!("{}/", call.label());
        call.attribute.extend(function.attribute_proto.iter().cloned());
        let mut scope =
            Scope { names: HashMap::new(), outer: None, prefix: &prefix, attributes: &call.attribute };
        for (at, formal) in function.input.iter().enumerate() {
            scope.names.insert(formal, call.input.get(at).cloned().unwrap_or_default());
        }
        let mut copies = Vec::new();
        for (formal, actual) in
            function.output.iter().zip(&call.output).filter(|(_, actual)| !actual.is_empty())
        {
            let known = scope.names.entry(formal).or_insert_with(|| actual.clone());
            if known != actual {
                copies.push(NodeProto::new("Identity", vec![known.clone()], actual.clone()));
            }
        }
        self.name_all(function.node.iter().flat_map(|node| &node.output).map(String::as_str), &mut scope)?;
        function.node.iter().try_for_each(|node| self.add(node, &scope, nodes))?;
        nodes.append(&mut copies);
        self.calls.pop();
        Ok(())
    }

    fn name_all<'s>(&mut self, defined: impl Iterator<Item = &'s str>, scope: &mut Scope<'s>) -> Result<()> {
        for name in defined {
            if !scope.names.contains_key(name) {
                self.spend(0, scope.prefix.len() + name.len())?;
                scope.names.insert(name, self.names.fresh(&format!("{}{name}", scope.prefix)));
            }
        }
        Ok(())
    }

    /// Counts what a call adds. A few bytes of nested calls can ask for any amount.
    fn spend(&mut self, nodes: usize, bytes: usize) -> Result<()> {
        if self.calls.is_empty() {
            return Ok(());
        }
        (self.inlined_nodes, self.inlined_bytes) = (self.inlined_nodes + nodes, self.inlined_bytes + bytes);
        check_limit(self.inlined_nodes as u128, MAX_INLINED_NODES, || {
            "the number of nodes in inlined functions".into()
        })?;
        check_limit(self.inlined_bytes as u128, MAX_INLINED_BYTES, || {
            "the size in bytes of inlined functions".into()
        })
    }
}

fn height(graph: &GraphProto) -> usize {
    1 + graph.node.iter().flat_map(NodeProto::graphs).map(height).max().unwrap_or(0)
}

fn graph_nesting() -> String {
    "the nesting of graphs".into()
}
