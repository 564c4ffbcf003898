//! Writes the file that a choice describes. Values enter and leave every graph in the original's types.

use std::collections::{HashMap, HashSet};

use prost::Message;

use super::choice::{Choice, Form};
use super::scaled::{self, Nodes};
use super::stored;
use crate::error::Result;
use crate::numeric::{Array, DType};
use crate::onnx::File;
use crate::onnx::import::dataflow::ordered;
use crate::onnx::names::Names;
use crate::onnx::proto::{GraphProto, NodeProto, TensorProto, ValueInfo};
use crate::onnx::tensor::code_of;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A new node has the name of the one that it serves, so that reports count them as one.
    Running,
    /// Likewise, and gradients pass FP8's rounding.
    Training,
    /// New nodes have no names, since ONNX wants those distinct.
    Saving,
}

pub(super) fn rewritten(file: &File, choice: &Choice, purpose: Purpose) -> Result<File> {
    let original = file.graph();
    let mut rewriter = Rewriter {
        choice,
        purpose,
        names: Names::new(original.with_inner().into_iter().flat_map(GraphProto::defined)),
        outputs: original.output.iter().map(|output| output.name.as_str()).collect(),
        retyped: HashMap::new(),
        scales: HashMap::new(),
        scopes: Vec::new(),
        serving: String::new(),
        stem: String::new(),
    };
    let initializer =
        original.initializer.iter().map(|tensor| rewriter.initializer(tensor)).collect::<Result<_>>()?;
    let mut graph = GraphProto { initializer, ..rewriter.graph(original)? };
    graph.input.retain(|input| !rewriter.retyped.contains_key(&input.name));
    for bytes in &mut graph.value_info {
        // An entry that cannot be read says nothing that could become untrue.
        let Ok(mut value) = ValueInfo::decode(bytes.clone()) else { continue };
        let declared = value.value_type.as_mut().and_then(|declared| declared.tensor_type.as_mut());
        if let Some((declared, &dtype)) = declared.zip(rewriter.retyped.get(&value.name)) {
            declared.elem_type = code_of(dtype);
            *bytes = value.encode_to_vec().into();
        }
    }
    let mut result = file.with_graph(graph);
    result.proto.ir_version = result.proto.ir_version.max(Some(4));
    result.proto.functions.clear();
    Ok(result)
}

struct Rewriter<'a> {
    choice: &'a Choice<'a>,
    purpose: Purpose,
    names: Names,
    /// The main graph's, which keep both their names and their types.
    outputs: HashSet<&'a str>,
    /// The tensors that keep their names and have another type.
    retyped: HashMap<String, DType>,
    /// The scales of those that are stored in FP8.
    scales: HashMap<String, Array>,
    /// The graphs under way, from the outermost.
    scopes: Vec<Scope>,
    /// The name of the node that new ones serve.
    serving: String,
    /// What new tensors are named after.
    stem: String,
}

#[derive(Default)]
struct Scope {
    nodes: Vec<NodeProto>,
    /// The names of the other forms that have been made of a tensor.
    forms: HashMap<(String, Form), String>,
}

impl Rewriter<'_> {
    fn initializer(&mut self, tensor: &TensorProto) -> Result<TensorProto> {
        if self.choice.stored_as(tensor.name()) == Form::Wide {
            return Ok(tensor.clone());
        }
        let narrow = self.stored(tensor.name(), &tensor.to_array()?)?;
        Ok(TensorProto {
            doc_string: tensor.doc_string.clone(),
            metadata_props: tensor.metadata_props.clone(),
            ..narrow
        })
    }

    fn stored(&mut self, name: &str, values: &Array) -> Result<TensorProto> {
        let precision = self.choice.precision;
        let narrow = if self.choice.stored_as(name) == Form::Scaled {
            let [steps, scale] = scaled::stored(values, precision.operands())?;
            self.scales.insert(name.into(), scale);
            steps
        } else {
            stored::narrowed(values, precision.activations())?
        };
        self.retyped.insert(name.into(), narrow.dtype());
        Ok(TensorProto::from_array(name, &narrow))
    }

    fn graph(&mut self, graph: &GraphProto) -> Result<GraphProto> {
        self.scopes.push(Scope::default());
        ordered(graph)?.into_iter().try_for_each(|node| self.add(node))?;
        let mut output = graph.output.clone();
        for port in &mut output {
            port.name = self.fetch(&port.name, Form::Wide)?;
        }
        let node = self.scopes.pop().expect("it was pushed").nodes;
        Ok(GraphProto { node, output, ..graph.clone() })
    }

    fn add(&mut self, original: &NodeProto) -> Result<()> {
        let mut node = NodeProto { name: Some(original.label().into()), ..original.clone() };
        for graph in node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_deref_mut()) {
            *graph = self.graph(graph)?;
        }
        self.serving = original.label().into();
        for (name, form) in node.input.iter_mut().zip(self.choice.forms(original)) {
            *name = form.map_or_else(|| Ok(name.clone()), |form| self.fetch(name, form))?;
        }
        if let [name] = &original.output[..]
            && self.choice.stored_as(name) != Form::Wide
        {
            let values = self.stored(name, &stored::of_constant(original)?)?;
            node.attribute = NodeProto::constant(name.clone(), values).attribute;
        }
        let (mut widenings, narrow) = (Vec::new(), self.choice.precision.activations());
        for name in
            node.output.iter_mut().filter(|name| self.choice.is_narrow(original) && self.choice.is_f32(name))
        {
            if self.outputs.contains(name.as_str()) {
                let inner = self.names.fresh(&format!("{name}.{narrow}"));
                self.scope().forms.insert((name.clone(), Form::Narrow), inner.clone());
                let output = std::mem::replace(name, inner.clone());
                widenings.push(
                    NodeProto::new("Cast", vec![inner], output).with_int("to", code_of(DType::F32).into()),
                );
            } else {
                self.retyped.insert(name.clone(), narrow);
            }
        }
        if self.purpose == Purpose::Saving {
            node.name.clone_from(&original.name);
        }
        self.scope().nodes.push(node);
        widenings.into_iter().for_each(|cast| self.push(cast));
        Ok(())
    }

    /// The name of a tensor in a form, which is made if it is not yet there.
    fn fetch(&mut self, name: &str, form: Form) -> Result<String> {
        let precision = self.choice.precision;
        let own = match self.retyped.get(name) {
            None => Some(Form::Wide),
            Some(&dtype) => (dtype == precision.activations()).then_some(Form::Narrow),
        };
        if own == Some(form) {
            return Ok(name.into());
        }
        let key = (name.to_owned(), form);
        if let Some(made) = self.scopes.iter().find_map(|scope| scope.forms.get(&key)) {
            return Ok(made.clone());
        }
        self.stem = name.into();
        let made = match (form, self.scales.get(name).cloned()) {
            (_, Some(scale)) => {
                let scale = self.constant(&scale);
                self.node("DequantizeLinear", &[name, &scale], None)
            }
            (Form::Wide, _) => self.cast("Cast", name, DType::F32),
            (Form::Narrow, _) => self.cast("Cast", name, precision.activations()),
            (Form::Scaled, _) => {
                let wide = self.fetch(name, Form::Wide)?;
                match self.purpose {
                    Purpose::Training => scaled::rounded_for_training(self, &wide, precision.operands())?,
                    Purpose::Running | Purpose::Saving => scaled::rounded(self, &wide, precision.operands())?,
                }
            }
        };
        self.scope().forms.insert(key, made.clone());
        Ok(made)
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a graph is under way")
    }

    fn push(&mut self, node: NodeProto) {
        let name = (self.purpose != Purpose::Saving).then(|| self.serving.clone());
        self.scope().nodes.push(NodeProto { name, ..node });
    }
}

impl Nodes for Rewriter<'_> {
    fn node(&mut self, op_type: &str, inputs: &[&str], attribute: Option<(&str, i64)>) -> String {
        let output = self.names.fresh(&format!("{}.{op_type}", self.stem));
        let node = NodeProto::new(op_type, inputs.iter().map(|&name| name.into()).collect(), output.clone());
        self.push(attribute.into_iter().fold(node, |node, (name, value)| node.with_int(name, value)));
        output
    }

    fn constant(&mut self, values: &Array) -> String {
        let output = self.names.fresh(&format!("{}.Constant", self.stem));
        self.push(NodeProto::constant(output.clone(), TensorProto::from_array(&output, values)));
        output
    }
}
