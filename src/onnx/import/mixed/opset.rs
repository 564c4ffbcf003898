//! Raises a file's opset, since older ones have no bf16 or FP8.

use std::ops::Range;

use super::Survey;
use crate::error::{Error, Result};
use crate::numeric::Array;
use crate::onnx::File;
use crate::onnx::names::Names;
use crate::onnx::proto::{Attribute, GraphProto, NodeProto, TensorProto, is_standard, kind};

/// The IR versions that came with these opsets.
const IR_VERSIONS: [(i64, i64); 2] = [(22, 10), (28, 14)];

pub(super) fn raise(file: &mut File, opsets: Range<i64>, survey: &Survey) -> Result<()> {
    let names = Names::new(file.graph().with_inner().into_iter().flat_map(GraphProto::defined));
    Raiser { opsets: opsets.clone(), names, survey }.graph(file.graph_mut())?;
    let standard = file.proto.opset_import.iter_mut().filter(|set| is_standard(set.domain()));
    standard.for_each(|set| set.version = opsets.end);
    let needed = IR_VERSIONS.iter().rfind(|(opset, _)| *opset <= opsets.end).map(|&(_, version)| version);
    file.proto.ir_version = file.proto.ir_version.max(needed);
    Ok(())
}

/// The opset in which attributes of an operator became inputs, and the slots that they took.
fn became_inputs(op_type: &str) -> (i64, &'static [(&'static str, usize)]) {
    match op_type {
        "Slice" => (10, &[("starts", 1), ("ends", 2), ("axes", 3)]),
        "TopK" => (10, &[("k", 1)]),
        "Pad" => (11, &[("pads", 1), ("value", 2)]),
        "Clip" => (11, &[("min", 1), ("max", 2)]),
        "Squeeze" | "Unsqueeze" | "ReduceSum" => (13, &[("axes", 1)]),
        "Split" => (13, &[("split", 1)]),
        "DFT" => (20, &[("axis", 2)]),
        other if other.starts_with("Reduce") => (18, &[("axes", 1)]),
        _ => (0, &[]),
    }
}

struct Raiser<'a> {
    opsets: Range<i64>,
    names: Names,
    survey: &'a Survey,
}

impl Raiser<'_> {
    fn passes(&self, opset: i64) -> bool {
        self.opsets.start < opset && opset <= self.opsets.end
    }

    fn graph(&mut self, graph: &mut GraphProto) -> Result<()> {
        for mut node in std::mem::take(&mut graph.node) {
            node.attribute
                .iter_mut()
                .filter_map(|a| a.g.as_deref_mut())
                .try_for_each(|inner| self.graph(inner))?;
            node = self.respelt(node)?;
            let (since, moved) = became_inputs(&node.op_type);
            for &(name, slot) in moved {
                if let Some(at) = node.attribute.iter().position(|a| a.name == name && self.passes(since)) {
                    let attribute = node.attribute.remove(at);
                    node.input.resize(node.input.len().max(slot + 1), String::new());
                    node.input[slot] = self.as_input(&attribute, &node, &mut graph.node)?;
                }
            }
            graph.node.push(node);
        }
        Ok(())
    }

    fn as_input(
        &mut self,
        attribute: &Attribute,
        of: &NodeProto,
        nodes: &mut Vec<NodeProto>,
    ) -> Result<String> {
        let values = match attribute.kind {
            kind::FLOAT => Array::scalar(attribute.f()),
            kind::INT => Array::new(if of.op_type == "TopK" { &[1] } else { &[] }, &[attribute.i()])?,
            _ => Array::new(&[attribute.ints.len()], &attribute.ints)?,
        };
        let mut fresh = || self.names.fresh(&format!("{}.{}", of.label(), attribute.name));
        let name = fresh();
        nodes.push(NodeProto::constant(name.clone(), TensorProto::from_array(&name, &values)));
        if attribute.kind != kind::FLOAT {
            return Ok(name);
        }
        let like_data = fresh();
        nodes.push(NodeProto::new("CastLike", vec![name, of.input[0].clone()], like_data.clone()));
        Ok(like_data)
    }

    /// The node with the attributes that give it its old meaning.
    fn respelt(&self, mut node: NodeProto) -> Result<NodeProto> {
        let int = |name: &str| node.find_attribute(name).map(Attribute::i);
        let without = |mut node: NodeProto, name: &str| {
            node.attribute.retain(|attribute| attribute.name != name);
            node
        };
        let has_text = |text: &str| node.attribute.iter().any(|attribute| attribute.s() == text.as_bytes());
        let is_last = |axis: i64| axis == -1 || self.survey.rank(&node.output[0]) == Some(axis as usize + 1);
        let (axis, outputs) = (int("axis"), node.output.len());
        Ok(match node.op_type.as_str() {
            "Softmax" | "LogSoftmax" | "Hardmax" if self.passes(13) => match is_last(axis.unwrap_or(1)) {
                true => without(node, "axis"),
                false => return Err(self.refusal(&node)),
            },
            "Split"
                if self.passes(18)
                    && node.find_attribute("split").is_none()
                    && node.input.get(1).is_none_or(String::is_empty) =>
            {
                node.with_int("num_outputs", outputs as i64)
            }
            "DFT" if self.passes(20) && axis.is_none() => node.with_int("axis", 1),
            "Dropout" if self.passes(12) => without(node, "ratio"),
            "Scatter" => NodeProto { op_type: "ScatterElements".into(), ..node },
            "GridSample" if self.passes(20) => {
                for mode in node.attribute.iter_mut().filter(|attribute| attribute.name == "mode") {
                    mode.s = Some(mode.s().strip_prefix(b"bi").unwrap_or(mode.s()).to_vec().into());
                }
                node
            }
            "BatchNormalization" if self.passes(14) && (outputs > 1 || int("spatial") == Some(0)) => {
                return Err(self.refusal(&node));
            }
            "BatchNormalization" => without(node, "spatial"),
            "Resize" if self.passes(11) || has_text("tf_half_pixel_for_nn") => {
                return Err(self.refusal(&node));
            }
            "Scan" if self.passes(9) => return Err(self.refusal(&node)),
            "GroupNormalization" if self.passes(21) => return Err(self.refusal(&node)),
            "Upsample" => return Err(self.refusal(&node)),
            _ => node,
        })
    }

    fn refusal(&self, node: &NodeProto) -> Error {
        let Range { start, end } = self.opsets;
        let cause = format!(
            "a file with bf16 or FP8 needs opset {end}, where this node of opset {start} would mean something else. \
             Export the model in a newer opset, convert it with onnx.version_converter, or use f16"
        );
        Error::unsupported(node.describe(), cause)
    }
}
