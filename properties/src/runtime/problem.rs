//! A case worked out: its model, its inputs, and what the oracle makes of each node.

use std::collections::HashSet;
use std::fmt::Write;

use ndarray::ArrayD;
use tilewright::Array;
use tilewright::onnx::File;
use tilewright_oracles::onnx::{Attribute, Formal, Node, Number, Tensor};

use super::case::{Case, NodeCase};
use super::validity;
use crate::Float;
use crate::device::values;
use crate::formats::elements;
use crate::formats::protobuf::{self, Graph, Payload};
use crate::importer::bounds::{Output, Rule};
use crate::importer::case::Source;
use crate::importer::{FAMILIES, Operator};

const MAX_NODES: usize = 8;
/// Operands of more elements than this are left out of a report.
const PRINTED: usize = 64;

pub(super) fn operator(name: &str) -> Option<&'static Operator> {
    FAMILIES.iter().flat_map(|family| family.operators).find(|operator| operator.name == name)
}

pub(super) fn float_of(tensor: &Tensor) -> Option<Float> {
    values::float(elements::dtype(tensor.element()))
}

/// The tensor as its type holds it.
pub(super) fn rounded(tensor: &Tensor) -> Tensor {
    let round = |x| match (x, float_of(tensor)) {
        (Number::Float(x), Some(float)) => Number::Float(float.round(x)),
        _ => x,
    };
    Tensor::new(tensor.element(), tensor.values().mapv(round))
}

/// One node with its values.
pub(super) struct Step {
    pub(super) spelt: NodeCase,
    pub(super) attributes: Vec<(String, Attribute)>,
    pub(super) node: Node,
    pub(super) rule: Rule,
    pub(super) ideals: Vec<Tensor>,
    /// The names in the model, which are empty for what is absent.
    inputs: Vec<String>,
    outputs: Vec<String>,
}

impl Step {
    pub(super) fn operator(&self) -> &str {
        &self.spelt.operator
    }

    pub(super) fn operands(&self) -> Vec<Option<Tensor>> {
        (0..self.spelt.inputs.len()).map(|slot| self.node.optional(slot).cloned()).collect()
    }

    /// The same operator with other attributes or operands, if that is valid.
    pub(super) fn varied(
        &self,
        attributes: &[(String, Attribute)],
        operands: Vec<Option<Tensor>>,
    ) -> Option<Node> {
        let NodeCase { operator, opset, outputs, .. } = &self.spelt;
        Node::new(operator, *opset, attributes.to_vec(), operands, outputs.len()).ok()
    }

    pub(super) fn output(&self, slot: usize) -> Output<'_> {
        Output { node: &self.node, slot, ideal: &self.ideals[slot], half: false }
    }

    /// The largest finite magnitude among the floating operands.
    pub(super) fn largest(&self) -> f64 {
        let floats =
            self.node.operands().filter(|operand| float_of(operand).is_some()).flat_map(Tensor::values);
        floats.map(|x| x.float().abs()).filter(|x| x.is_finite()).fold(0.0, f64::max)
    }

    /// The narrowest floating type among the operands and results, if that is not f32.
    pub(super) fn narrow(&self) -> Option<Float> {
        let floats = self.node.operands().chain(&self.ideals).filter_map(float_of);
        floats.filter(|float| float.is_narrow()).min_by_key(|float| float.precision())
    }

    /// The operator with its attributes, as ONNX's text format has them.
    fn heading(&self) -> String {
        let value = |(name, value): &(String, Attribute)| match value {
            Attribute::Int(x) => format!("{name} = {x}"),
            Attribute::Float(x) => format!("{name} = {x:?}"),
            Attribute::Text(x) => format!("{name} = {x:?}"),
            Attribute::Ints(x) => format!("{name} = {x:?}"),
            Attribute::Floats(x) => format!("{name} = {x:?}"),
            Attribute::Texts(x) => format!("{name} = {x:?}"),
            Attribute::Tensor(x) => format!("{name} = {}", described(x)),
            _ => name.clone(),
        };
        match Vec::from_iter(self.attributes.iter().map(value)).join(", ") {
            none if none.is_empty() => self.operator().to_owned(),
            attributes => format!("{} <{attributes}>", self.operator()),
        }
    }
}

fn typed(tensor: &Tensor) -> String {
    format!("{}{:?}", tensor.element().name(), tensor.shape())
}

fn described(tensor: &Tensor) -> String {
    match tensor.values().len() {
        1..=PRINTED => format!("{} {:?}", typed(tensor), Vec::from_iter(tensor.values())),
        _ => typed(tensor),
    }
}

pub(super) struct Problem {
    pub(super) case: Case,
    pub(super) steps: Vec<Step>,
}

impl Problem {
    /// Or why the case is not valid. An operand that is linked takes the shape and type of what feeds it.
    pub(super) fn new(case: &Case) -> Result<Self, String> {
        let Case { nodes, links } = case;
        if !(1..=MAX_NODES).contains(&nodes.len()) || nodes.iter().any(|node| node.opset != nodes[0].opset) {
            return Err(format!("a case has 1 to {MAX_NODES} nodes, all of one opset"));
        }
        let (mut steps, mut taken) = (Vec::<Step>::new(), HashSet::new());
        let mut name = |formal: Option<&Formal>| {
            let plain = formal.map_or("value", Formal::name);
            let numbered = (2..).map(|count| format!("{plain}_{count}"));
            [plain.to_owned()]
                .into_iter()
                .chain(numbered)
                .find(|name| taken.insert(name.clone()))
                .unwrap_or_default()
        };
        if links.iter().any(|link| link.to[0] >= nodes.len()) {
            return Err("a link leads to no node".into());
        }
        for (index, spelt) in nodes.iter().enumerate() {
            let (mut spelt, mut fed) = (NodeCase { half: false, ..spelt.clone() }, Vec::new());
            for link in links.iter().filter(|link| link.to[0] == index) {
                let ([from, output], slot) = (link.from, link.to[1]);
                let producer = steps.get(from).filter(|step| step.spelt.outputs.get(output) == Some(&true));
                let operand = spelt.inputs.get_mut(slot).and_then(Option::as_mut);
                let (producer, operand) = producer.zip(operand).ok_or("a link has a loose end")?;
                let value = rounded(&producer.ideals[output]);
                *operand.elements.shape_mut().ok_or("a link leads to a list")? = value.shape().to_vec();
                (operand.dtype, operand.source) = (elements::dtype(value.element()), Source::Input);
                fed.push((slot, producer.outputs[output].clone(), value));
            }
            let rule = operator(&spelt.operator).ok_or(format!("{:?} has no oracle", spelt.operator))?.rule;
            let (node, attributes) = (spelt.node()?, spelt.attribute_values()?);
            let (ideals, inputs, outputs) = Default::default();
            let mut step = Step { spelt, attributes, node, rule, ideals, inputs, outputs };
            let (schema, mut operands) = (step.node.schema(), step.operands());
            for (slot, operand) in operands.iter_mut().enumerate() {
                let link = fed.iter().find(|link| link.0 == slot);
                let own = || operand.as_ref().map(|_| name(schema.input(slot))).unwrap_or_default();
                step.inputs.push(link.map_or_else(own, |link| link.1.clone()));
                *operand = link.map(|link| link.2.clone()).or(operand.take());
            }
            for (slot, &used) in step.spelt.outputs.iter().enumerate() {
                step.outputs.push(if used { name(schema.output(slot)) } else { String::new() });
            }
            step.node = step.varied(&step.attributes, operands).ok_or("a link does not suit its operand")?;
            validity::check(&step.spelt, &step.node)?;
            step.ideals = step.node.evaluate().map_err(|cause| format!("{}: {cause}", step.operator()))?;
            steps.push(step);
        }
        let nodes = steps.iter().map(|step| step.spelt.clone()).collect();
        Ok(Self { case: Case { nodes, links: links.clone() }, steps })
    }

    /// The model's outputs, each as a node and a slot: those that feed no other node.
    pub(super) fn outputs(&self) -> Vec<[usize; 2]> {
        let all = self.steps.iter().enumerate();
        let used = all.flat_map(|(index, step)| step.spelt.used_outputs().map(move |slot| [index, slot]));
        used.filter(|&output| self.case.links.iter().all(|link| link.from != output)).collect()
    }

    pub(super) fn output_name(&self, [index, slot]: [usize; 2]) -> &str {
        &self.steps[index].outputs[slot]
    }

    /// The operands that no node makes.
    fn sources(&self) -> Vec<(&str, &Tensor, Source)> {
        let mut sources = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            for (slot, operand) in step.spelt.inputs.iter().enumerate() {
                if let Some((operand, tensor)) = operand.as_ref().zip(step.node.optional(slot))
                    && self.case.links.iter().all(|link| link.to != [index, slot])
                {
                    sources.push((step.inputs[slot].as_str(), tensor, operand.source));
                }
            }
        }
        sources
    }

    /// The model's bytes, and the values of its inputs.
    pub(super) fn model(&self) -> (Vec<u8>, Vec<(String, Array)>) {
        let (mut graph, mut inputs) = (Graph::default(), Vec::new());
        for (name, tensor, source) in self.sources() {
            match source {
                Source::Initializer => graph.initializer(protobuf::tensor(name, tensor, &Payload::Raw)),
                Source::Constant => graph.constant(name, protobuf::tensor(name, tensor, &Payload::Raw)),
                _ => {
                    graph.input(name, tensor, source == Source::Symbolic);
                    inputs.push((name.to_owned(), to_array(tensor)));
                }
            }
        }
        for step in &self.steps {
            let attributes = step.attributes.iter().map(|(name, value)| protobuf::attribute(name, value));
            graph.node(step.operator(), &step.inputs, &step.outputs, &Vec::from_iter(attributes));
        }
        for output @ [index, slot] in self.outputs() {
            graph.output(self.output_name(output), &self.steps[index].ideals[slot]);
        }
        (graph.to_model(self.case.nodes[0].opset), inputs)
    }

    /// The model with its inputs and the oracle's outputs.
    pub(super) fn test_case(&self) -> tilewright::Result<(File, Vec<Array>, Vec<Array>)> {
        let (model, inputs) = self.model();
        let expected = |[index, slot]: [usize; 2]| to_array(&rounded(&self.steps[index].ideals[slot]));
        let inputs = inputs.into_iter().map(|input| input.1).collect();
        Ok((File::from_bytes(&model)?, inputs, self.outputs().into_iter().map(expected).collect()))
    }

    /// The nodes and their operands, in a line.
    pub(super) fn outline(&self) -> String {
        let nodes = Vec::from_iter(self.steps.iter().map(Step::heading)).join(" then ");
        let operand = |(name, tensor, source): (&str, &Tensor, Source)| {
            let is_shown = float_of(tensor).is_none() && tensor.values().len() <= 8;
            let kind = match source {
                Source::Initializer | Source::Constant => "constant ",
                Source::Symbolic => "dynamic ",
                _ => "",
            };
            format!("{name}: {kind}{}", if is_shown { described(tensor) } else { typed(tensor) })
        };
        let operands = Vec::from_iter(self.sources().into_iter().map(operand)).join(", ");
        format!("{nodes} ({operands}) in opset {}", self.case.nodes[0].opset)
    }

    /// The whole model, with the values of small operands.
    pub(super) fn listing(&self) -> String {
        let mut text = format!("opset {}\n", self.case.nodes[0].opset);
        for (name, tensor, source) in self.sources() {
            let kind = match source {
                Source::Initializer => "initializer",
                Source::Constant => "Constant node",
                Source::Symbolic => "input with named axes",
                _ => "input",
            };
            writeln!(text, "{name} = {kind}, {}", described(tensor)).ok();
        }
        let list = |names: &[String]| {
            Vec::from_iter(names.iter().map(|name| if name.is_empty() { "\"\"" } else { name })).join(", ")
        };
        for step in &self.steps {
            writeln!(text, "{} = {} ({})", list(&step.outputs), step.heading(), list(&step.inputs)).ok();
        }
        text
    }
}

fn to_array(tensor: &Tensor) -> Array {
    elements::to_array(tensor).expect("a valid case is within the size limits")
}

/// A runtime's output, as the oracle's numbers.
pub(super) fn numbers(array: &Array) -> ArrayD<Number> {
    match array.dtype().is_float() {
        true => array.to_f64().mapv(Number::Float),
        false => values::integers(array).mapv(Number::Integer),
    }
}
