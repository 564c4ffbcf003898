//! The operators' signatures in each opset, from `schemas.txt`.

use std::sync::LazyLock;

use super::Element;

static SCHEMAS: LazyLock<Vec<Schema>> = LazyLock::new(|| {
    let lines = include_str!("schemas.txt").lines().filter(|line| !line.starts_with('#'));
    let mut schemas: Vec<_> = lines.map(Schema::parse).collect();
    schemas.sort_by_key(|schema| (schema.operator, schema.since));
    schemas
});

/// What an operator takes and gives, from one opset until its signature next changes.
#[derive(Debug)]
pub struct Schema {
    operator: &'static str,
    since: u32,
    inputs: Vec<Formal>,
    outputs: Vec<Formal>,
    /// Each with its default, which is empty if there is none.
    attributes: Vec<(&'static str, &'static str)>,
}

/// An input or an output of a [`Schema`].
#[derive(Debug)]
pub struct Formal {
    pub(super) name: &'static str,
    optional: bool,
    repeated: bool,
    variable: &'static str,
    types: &'static str,
}

impl Schema {
    /// The operator's signatures from opset 7 on, the oldest first.
    pub fn history(operator: &str) -> impl Iterator<Item = &'static Self> {
        let first = SCHEMAS.partition_point(|schema| schema.operator < operator);
        SCHEMAS[first..].iter().take_while(move |schema| schema.operator == operator)
    }

    /// The signature in force in this opset.
    pub fn find(operator: &str, opset: u32) -> Option<&'static Self> {
        Self::history(operator).filter(|schema| schema.since <= opset).last()
    }

    fn parse(line: &'static str) -> Self {
        let columns: Vec<_> = line.split('|').map(str::trim).collect();
        let pairs = |column: usize, sign: char| {
            columns[column].split_whitespace().map(move |word| word.split_once(sign).unwrap_or((word, "")))
        };
        let formal = |(name, variable): (&'static str, &'static str)| Formal {
            name: name.trim_end_matches(['?', '*']),
            optional: name.ends_with('?'),
            repeated: name.ends_with('*'),
            variable,
            types: pairs(4, '=').find(|pair| pair.0 == variable).map_or(variable, |pair| pair.1),
        };
        let (operator, since) = columns[0].split_once(' ').expect("a line starts with a name and an opset");
        Self {
            operator,
            since: since.parse().expect("an opset is a number"),
            inputs: pairs(1, ':').map(formal).collect(),
            outputs: pairs(2, ':').map(formal).collect(),
            attributes: pairs(3, '=').collect(),
        }
    }

    /// The operator's name.
    pub fn operator(&self) -> &'static str {
        self.operator
    }

    /// The first opset with this signature.
    pub fn since(&self) -> u32 {
        self.since
    }

    /// The input at this position, if the operator can have one there.
    pub fn input(&self, slot: usize) -> Option<&Formal> {
        at(&self.inputs, slot)
    }

    /// The position of the input of this name.
    pub fn slot(&self, name: &str) -> Option<usize> {
        self.inputs.iter().position(|formal| formal.name == name)
    }

    /// The output at this position, if the operator can have one there.
    pub fn output(&self, slot: usize) -> Option<&Formal> {
        at(&self.outputs, slot)
    }

    /// Whether it has an attribute of this name.
    pub fn has_attribute(&self, name: &str) -> bool {
        self.attributes.iter().any(|attribute| attribute.0 == name)
    }

    pub(super) fn inputs(&self) -> &[Formal] {
        &self.inputs
    }

    /// How many attributes and optional inputs and outputs it has.
    pub fn option_count(&self) -> usize {
        self.attributes.len()
            + self.inputs.iter().chain(&self.outputs).filter(|formal| formal.optional).count()
    }

    /// An attribute's default as the schema spells it, if it has one.
    pub fn default(&self, name: &str) -> Option<&'static str> {
        self.attributes.iter().find(|pair| pair.0 == name && !pair.1.is_empty()).map(|pair| pair.1)
    }
}

fn at(formals: &[Formal], slot: usize) -> Option<&Formal> {
    formals.get(slot).or(formals.last().filter(|last| last.repeated))
}

impl Formal {
    /// Its name in the specification.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Operands with the same variable must have the same type.
    pub fn variable(&self) -> &'static str {
        self.variable
    }

    /// Whether a node may leave it out.
    pub fn is_optional(&self) -> bool {
        self.optional
    }

    /// Whether it may have this type.
    pub fn allows(&self, element: Element) -> bool {
        self.types == "any" || self.types.split(',').any(|name| name == element.name())
    }

    /// Its type, if it can have only one.
    pub(super) fn sole_type(&self) -> Option<Element> {
        Element::named(self.types)
    }
}
