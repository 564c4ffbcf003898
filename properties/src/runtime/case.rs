//! A few nodes of the importer's kind, some feeding others, and what is special about them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tilewright::DType;
use tilewright_oracles::onnx::Schema;

use crate::data::{Data, Kind};
pub(super) use crate::importer::case::Case as NodeCase;
use crate::importer::case::{Attribute, Elements, Operand, Source};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Case {
    /// In the order of the model, and all of one opset.
    pub(super) nodes: Vec<NodeCase>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) links: Vec<Link>,
}

/// An output that stands in for an operand of a later node. Each end is a node and a slot.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Link {
    pub(super) from: [usize; 2],
    pub(super) to: [usize; 2],
}

/// Something that a node has and a plainer one of its operator lacks. Faults are told apart by those that they need.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Feature {
    pub(super) operator: String,
    pub(super) name: String,
    pub(super) part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    /// An attribute that chooses a behaviour, and is not at its default.
    Mode,
    /// An attribute that lists numbers, or names an axis.
    List,
    Input(usize),
    Output(usize),
    /// The first operand is not of f32.
    Type,
    /// The first operand has no axis.
    Scalar,
}

pub(super) fn schema(node: &NodeCase) -> &'static Schema {
    Schema::find(&node.operator, node.opset).expect("the case is valid")
}

pub(super) fn shape(operand: &Operand) -> Vec<usize> {
    match &mut operand.elements.clone() {
        Elements::List(items) => vec![items.len()],
        Elements::Reals(items) => vec![items.len()],
        other => other.shape_mut().cloned().unwrap_or_default(),
    }
}

pub(super) fn first_operand(node: &NodeCase) -> Option<&Operand> {
    node.inputs.iter().flatten().next()
}

fn is_default(schema: &Schema, name: &str, value: &Attribute) -> bool {
    schema.default(name).is_some_and(|default| match value {
        Attribute::Int(x) => default.parse() == Ok(*x),
        Attribute::Float(x) => default.parse() == Ok(*x),
        Attribute::Text(x) => default == x,
        _ => false,
    })
}

fn features_of(node: &NodeCase) -> Vec<Feature> {
    let (schema, mut features) = (schema(node), Vec::new());
    let mut add = |name: &str, part| {
        features.push(Feature { operator: node.operator.clone(), name: name.to_owned(), part });
    };
    for (name, value) in node.attributes.iter().filter(|(name, value)| !is_default(schema, name, value)) {
        let places = name == "axis" || matches!(value, Attribute::Ints(_) | Attribute::Floats(_));
        add(name, if places { Part::List } else { Part::Mode });
    }
    for slot in (0..node.inputs.len()).filter(|&slot| node.inputs[slot].is_some()) {
        let optional = schema.input(slot).filter(|formal| formal.is_optional());
        optional.into_iter().for_each(|formal| add(formal.name(), Part::Input(slot)));
    }
    for slot in node.used_outputs().filter(|&slot| slot > 0) {
        let optional = schema.output(slot).filter(|formal| formal.is_optional());
        optional.into_iter().for_each(|formal| add(formal.name(), Part::Output(slot)));
    }
    if let Some(operand) = first_operand(node) {
        match operand.dtype {
            DType::F32 => {}
            DType::Bool => add("bool", Part::Type),
            dtype if dtype.is_float() => add("narrow_floats", Part::Type),
            _ => add("integers", Part::Type),
        }
        if matches!(&operand.elements, Elements::Data { shape } if shape.is_empty()) {
            add("scalar", Part::Scalar);
        }
    }
    features
}

impl Case {
    pub(super) fn of(node: NodeCase) -> Self {
        Self { nodes: vec![node], links: Vec::new() }
    }

    pub(super) fn operators(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.operator.clone()).collect()
    }

    pub(super) fn features(&self) -> BTreeSet<Feature> {
        self.nodes.iter().flat_map(features_of).collect()
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.nodes.iter().flat_map(|node| node.inputs.iter().flatten())
    }

    pub(super) fn edited(&self, edit: impl FnMut(&mut NodeCase)) -> Self {
        let mut case = self.clone();
        case.nodes.iter_mut().for_each(edit);
        case
    }

    /// The same nodes on other data.
    pub(super) fn with_data(&self, kind: Kind, seed: u32) -> Self {
        let mut seeds = seed.wrapping_mul(self.nodes.len() as u32)..;
        self.edited(|node| node.data = Data::new(kind, seeds.next().unwrap_or(0)))
    }

    /// Without one node. What it fed gets data of its own again.
    pub(super) fn without_node(&self, index: usize) -> Self {
        let mut case = self.clone();
        case.nodes.remove(index);
        case.links.retain(|link| link.from[0] != index && link.to[0] != index);
        for end in case.links.iter_mut().flat_map(|link| [&mut link.from, &mut link.to]) {
            end[0] -= usize::from(end[0] > index);
        }
        case
    }

    /// A simpler case has a lower measure.
    pub(super) fn measure(&self) -> [u64; 6] {
        let count = |items: usize| items as u64;
        let parts =
            self.nodes.iter().map(|node| node.attributes.len() + node.inputs.len() + node.outputs.len());
        let odd_operand = |operand: &Operand| {
            usize::from(operand.source != Source::Input)
                + usize::from(operand.dtype != DType::F32)
                + usize::from(![DType::F32, DType::I64].contains(&operand.dtype))
        };
        let odd_data = self.nodes.iter().map(|node| node.data.kind() as usize);
        let elements = self.operands().map(shape).map(|shape| {
            shape.iter().map(|&length| length.max(1)).product::<usize>()
                + shape.iter().sum::<usize>()
                + shape.len()
        });
        let attributes = self.nodes.iter().flat_map(|node| node.attributes.values());
        let numbers = attributes.flat_map(|value| match value {
            Attribute::Int(x) => std::slice::from_ref(x),
            Attribute::Ints(items) => items,
            _ => &[],
        });
        let listed = self.operands().flat_map(|operand| match &operand.elements {
            Elements::List(items) => &items[..],
            _ => &[],
        });
        let size = |x: &i64| x.unsigned_abs().saturating_add((*x < 0).into());
        [
            count(self.nodes.len()),
            count(self.features().len()),
            count(parts.sum()),
            count(self.operands().map(odd_operand).chain(odd_data).sum()),
            count(elements.sum()),
            numbers.chain(listed).map(size).fold(0, u64::saturating_add),
        ]
    }
}
