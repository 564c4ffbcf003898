//! One node, spelt out so that a saved case does not depend on how it was drawn.

use std::collections::BTreeMap;

use ndarray::{ArrayD, arr0, arr1};
use serde::{Deserialize, Serialize};
use tilewright::DType;
use tilewright_oracles::onnx::{self as oracle, Node, Number, Tensor};

use super::LAST_OPSET;
use crate::data::Data;
use crate::device::values;
use crate::formats::elements;
use crate::formats::protobuf::{self, Graph, Payload};
use crate::{Float, strategy};

const MAX_ELEMENTS: usize = 1 << 18;
const MAX_RANK: usize = 8;
const MAX_OPERANDS: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    pub(crate) operator: String,
    pub(crate) opset: u32,
    pub(crate) attributes: BTreeMap<String, Attribute>,
    /// An optional input that is absent has an empty name in the file.
    pub(crate) inputs: Vec<Option<Operand>>,
    /// Likewise an output that is not used.
    pub(crate) outputs: Vec<bool>,
    /// `ImportOptions::half`. The f32 operands then have values that f16 holds.
    pub(crate) half: bool,
    pub(crate) tiles: usize,
    pub(crate) data: Data,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Tensor(Operand),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Operand {
    pub(crate) dtype: DType,
    pub(crate) elements: Elements,
    pub(crate) source: Source,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Elements {
    /// The case's data, in this shape.
    Data {
        shape: Vec<usize>,
    },
    /// Its absolute values.
    Magnitudes {
        shape: Vec<usize>,
    },
    /// Whole numbers from `low` to `high`.
    Between {
        shape: Vec<usize>,
        low: i64,
        high: i64,
    },
    List(Vec<i64>),
    Integer(i64),
    Real(f32),
    Reals(Vec<f32>),
}

/// How an operand reaches the node.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    Input,
    Initializer,
    /// A Constant node.
    Constant,
    /// An input whose axes have names and no lengths.
    Symbolic,
    /// An input that is not given, with an initializer.
    Default,
    /// An input that is given, with an initializer of other values.
    Replacement,
}

impl Elements {
    pub(crate) fn shape_mut(&mut self) -> Option<&mut Vec<usize>> {
        match self {
            Self::Data { shape } | Self::Magnitudes { shape } | Self::Between { shape, .. } => Some(shape),
            Self::List(_) | Self::Integer(_) | Self::Real(_) | Self::Reals(_) => None,
        }
    }
}

pub(crate) fn input_name(slot: usize) -> String {
    format!("in{slot}")
}

impl Case {
    fn tensor(&self, name: &str, operand: &Operand) -> Result<Tensor, String> {
        let too_large =
            |shape: &mut Vec<usize>| shape.len() > MAX_RANK || strategy::volume(shape) > MAX_ELEMENTS;
        if operand.elements.clone().shape_mut().is_some_and(too_large) {
            return Err(format!("`{name}` may have {MAX_RANK} axes and {MAX_ELEMENTS} elements at most"));
        }
        elements::check_known(operand.dtype)?;
        let narrowed = self.half && operand.dtype == DType::F32;
        let dtype = if narrowed { values::dtype(Float::F16) } else { operand.dtype };
        let data = |shape: &[usize]| elements::generate(self.data, name, shape, dtype).values().clone();
        let whole = |values: ArrayD<i64>| values.mapv(|x| Number::Integer(x.into()));
        let values = match operand.elements {
            Elements::Data { ref shape } => data(shape),
            Elements::Magnitudes { ref shape } => data(shape).mapv(|x| Number::Float(x.float().abs())),
            Elements::Between { low, high, .. } if low > high => return Err("`low` is above `high`".into()),
            Elements::Between { ref shape, low, high } => {
                whole(self.data.integers(name, &**shape, low, high))
            }
            Elements::List(ref items) => whole(arr1(items).into_dyn()),
            Elements::Integer(x) => whole(arr0(x).into_dyn()),
            Elements::Reals(ref items) => arr1(items).mapv(|x| Number::Float(x.into())).into_dyn(),
            Elements::Real(x) => arr0(Number::Float(x.into())).into_dyn(),
        };
        let round = |x: Number| values::float(dtype).map_or(x, |float| Number::Float(float.round(x.float())));
        Ok(Tensor::new(elements::element(operand.dtype), values.mapv_into(round)))
    }

    pub(crate) fn attribute_values(&self) -> Result<Vec<(String, oracle::Attribute)>, String> {
        let value = |(name, attribute): (&String, &Attribute)| {
            let value = match attribute.clone() {
                Attribute::Int(x) => oracle::Attribute::Int(x),
                Attribute::Float(x) => oracle::Attribute::Float(x),
                Attribute::Text(x) => oracle::Attribute::Text(x),
                Attribute::Ints(x) => oracle::Attribute::Ints(x),
                Attribute::Floats(x) => oracle::Attribute::Floats(x),
                Attribute::Texts(x) => oracle::Attribute::Texts(x),
                Attribute::Tensor(operand) => oracle::Attribute::Tensor(self.tensor(name, &operand)?),
            };
            Ok((name.clone(), value))
        };
        self.attributes.iter().map(value).collect()
    }

    pub(crate) fn used_outputs(&self) -> impl Iterator<Item = usize> {
        (0..self.outputs.len()).filter(|&slot| self.outputs[slot])
    }

    /// The node with its values, or why there is none.
    pub(crate) fn node(&self) -> Result<Node, String> {
        if self.opset > LAST_OPSET || self.inputs.len().max(self.outputs.len()) > MAX_OPERANDS {
            return Err(format!("the opset may be {LAST_OPSET}, and the operands {MAX_OPERANDS}, at most"));
        }
        let input = |(slot, input): (usize, &Option<Operand>)| {
            input.as_ref().map(|operand| self.tensor(&input_name(slot), operand)).transpose()
        };
        let inputs = self.inputs.iter().enumerate().map(input).collect::<Result<_, _>>()?;
        let node =
            Node::new(&self.operator, self.opset, self.attribute_values()?, inputs, self.outputs.len());
        let node = node.map_err(|cause| cause.to_string())?;
        let is_needed = |slot| node.schema().output(slot).is_some_and(|formal| !formal.is_optional());
        if self.used_outputs().count() == 0
            || (0..self.outputs.len()).any(|it| !self.outputs[it] && is_needed(it))
        {
            return Err("an output that is needed is not used".into());
        }
        Ok(node)
    }

    /// The file's bytes, and the values to give its inputs.
    pub(crate) fn to_model(&self, node: &Node, results: &[Tensor]) -> (Vec<u8>, Vec<(String, Tensor)>) {
        let (mut graph, mut given) = (Graph::default(), Vec::new());
        let mut inputs = vec![String::new(); self.inputs.len()];
        for (slot, operand) in self.inputs.iter().enumerate() {
            let Some((operand, tensor)) = operand.as_ref().zip(node.optional(slot)) else { continue };
            let (name, source) = (input_name(slot), operand.source);
            let stored = |tensor: &Tensor| protobuf::tensor(&name, tensor, &Payload::Raw);
            match source {
                Source::Input | Source::Symbolic => {}
                Source::Initializer | Source::Default => graph.initializer(stored(tensor)),
                Source::Constant => graph.constant(&name, stored(tensor)),
                Source::Replacement => {
                    let others = tensor.values().mapv(|x| Number::Integer((x.float() == 0.0).into()));
                    graph.initializer(stored(&Tensor::new(tensor.element(), others)));
                }
            }
            if !matches!(source, Source::Initializer | Source::Constant) {
                graph.input(&name, tensor, source == Source::Symbolic);
                given.extend((source != Source::Default).then(|| (name.clone(), tensor.clone())));
            }
            inputs[slot] = name;
        }
        let mut outputs = vec![String::new(); self.outputs.len()];
        for slot in self.used_outputs() {
            outputs[slot] = format!("out{slot}");
            graph.output(&outputs[slot], &results[slot]);
        }
        let attributes = self.attribute_values().expect("the case is valid");
        let attributes: Vec<_> =
            attributes.iter().map(|(name, value)| protobuf::attribute(name, value)).collect();
        graph.node(&self.operator, &inputs, &outputs, &attributes);
        (graph.to_model(self.opset), given)
    }
}
