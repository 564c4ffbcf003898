//! One use of an operator, checked against its schema.

use std::collections::BTreeMap;

use ndarray::{ArrayD, arr0, arr1};

use super::tensor::position;
use super::{Element, Number, Result, Schema, Tensor, apply, invalid, require};

/// Flags and types' codes, which must be valid even where they bear on no value.
const CODES: [(&[&str], std::ops::RangeInclusive<i64>); 2] = [
    (&["exclude_outside", "noop_with_empty_axes"], 0..=1),
    (&["dtype", "output_dtype", "softmax_precision", "stash_type"], 0..=20),
];

/// The value of an attribute.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants are ONNX's kinds of attribute")]
pub enum Attribute {
    Int(i64),
    Float(f32),
    Text(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Texts(Vec<String>),
    Tensor(Tensor),
}

/// An operator in some opset, with its attributes and the values of its inputs.
#[derive(Clone, Debug)]
pub struct Node {
    schema: &'static Schema,
    pub(super) opset: u32,
    attributes: BTreeMap<String, Attribute>,
    inputs: Vec<Option<Tensor>>,
    pub(super) outputs: usize,
}

impl Node {
    /// A node with so many outputs. An optional input that is absent is `None`, or left off the end.
    ///
    /// # Errors
    /// If the operator's schema in this opset does not allow these attributes, operands or types.
    pub fn new(
        operator: &str,
        opset: u32,
        attributes: impl IntoIterator<Item = (String, Attribute)>,
        inputs: Vec<Option<Tensor>>,
        outputs: usize,
    ) -> Result<Self> {
        let schema = Schema::find(operator, opset);
        let schema = schema.ok_or_else(|| invalid(format!("opset {opset} has no {operator}")))?;
        let node = Self { schema, opset, attributes: attributes.into_iter().collect(), inputs, outputs };
        if let Some(name) = node.attributes.keys().find(|name| !schema.has_attribute(name)) {
            return Err(invalid(format!("{operator} has no attribute {name} in opset {opset}")));
        }
        for (names, range) in CODES {
            let is_beyond = |name: &&&str| match node.attributes.get(**name) {
                Some(Attribute::Int(code)) => !range.contains(code),
                other => other.is_some(),
            };
            if let Some(name) = names.iter().find(is_beyond) {
                return Err(invalid(format!("{name} must be an integer in {range:?}")));
            }
        }
        for slot in 0..node.inputs.len().max(schema.inputs().len()) {
            let formal = schema.input(slot).ok_or(invalid("there are too many inputs"))?;
            let suits = |element| formal.allows(element) && node.bound(formal.variable()) == Some(element);
            if !node.optional(slot).map_or(formal.is_optional(), |input| suits(input.element())) {
                return Err(invalid(format!("the input {} is missing, or of the wrong type", formal.name)));
            }
        }
        require(outputs > 0, "a node needs an output").map(|()| node)
    }

    /// The outputs. Floats are not rounded to their types.
    ///
    /// # Errors
    /// If the specification gives the node no meaning, or a result would have over 2^22 elements.
    pub fn evaluate(&self) -> Result<Vec<Tensor>> {
        let results = apply(self)?;
        require(results.len() >= self.outputs, "there are too many outputs")?;
        let typed = |(slot, values)| Ok(Tensor::new(self.output_type(slot)?, values));
        results.into_iter().take(self.outputs).enumerate().map(typed).collect()
    }

    /// The same node, with `change` applied to each element of its floating inputs.
    #[must_use]
    pub fn map_floats(&self, change: &dyn Fn(f64) -> f64) -> Self {
        let changed = |input: &Tensor| match input.is_float() {
            true => Tensor::new(input.element(), input.values().mapv(|x| Number::Float(change(x.float())))),
            false => input.clone(),
        };
        Self { inputs: self.inputs.iter().map(|input| input.as_ref().map(changed)).collect(), ..self.clone() }
    }

    /// The same node, with other values for an input that it has.
    #[must_use]
    pub fn with_input(&self, slot: usize, values: Tensor) -> Self {
        let mut node = self.clone();
        node.inputs[slot] = Some(values);
        node
    }

    /// The operator's signature in the node's opset.
    pub fn schema(&self) -> &'static Schema {
        self.schema
    }

    /// The input at this position, if it is given.
    pub fn optional(&self, slot: usize) -> Option<&Tensor> {
        self.inputs.get(slot)?.as_ref()
    }

    /// The input at this position.
    pub fn input(&self, slot: usize) -> Result<&Tensor> {
        self.optional(slot).ok_or_else(|| invalid(format!("input {slot} is missing")))
    }

    /// The elements of the input at this position, as floats.
    pub fn floats(&self, slot: usize) -> Result<ArrayD<f64>> {
        self.input(slot).map(Tensor::floats)
    }

    /// The inputs that are given.
    pub fn operands(&self) -> impl Iterator<Item = &Tensor> {
        self.inputs.iter().flatten()
    }

    /// An integer attribute, or its default.
    pub fn int(&self, name: &str) -> Result<i64> {
        match self.attributes.get(name) {
            Some(&Attribute::Int(value)) => Ok(value),
            _ => self.default(name),
        }
    }

    /// An attribute that is 0 or 1. It is off in the opsets that lack it.
    pub fn flag(&self, name: &str) -> Result<bool> {
        let value = if self.schema.has_attribute(name) { self.int(name)? } else { 0 };
        require(matches!(value, 0 | 1), "a flag must be 0 or 1").map(|()| value == 1)
    }

    /// A floating attribute, or its default.
    pub fn float(&self, name: &str) -> Result<f64> {
        match self.attributes.get(name) {
            Some(&Attribute::Float(value)) => Ok(value.into()),
            _ => self.default(name),
        }
    }

    /// A string attribute, or its default.
    pub fn text(&self, name: &str) -> Result<&str> {
        match self.attributes.get(name) {
            Some(Attribute::Text(value)) => Ok(value),
            _ => self.default_text(name),
        }
    }

    /// The attribute `axis`, counted from the front of the first input.
    pub fn axis(&self) -> Result<usize> {
        position(self.int("axis")?, self.input(0)?.rank())
    }

    /// Whether the node sets this attribute itself.
    pub fn sets(&self, name: &str) -> bool {
        self.attributes.contains_key(name)
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.get(name)
    }

    /// The integers of this name, be they an attribute or an input in the node's opset.
    pub fn list(&self, name: &str) -> Result<Option<Vec<i64>>> {
        match (self.attributes.get(name), self.schema.slot(name).and_then(|slot| self.optional(slot))) {
            (None, None) => Ok(None),
            (Some(Attribute::Ints(items)), _) => Ok(Some(items.clone())),
            (_, Some(input)) if input.rank() == 1 => {
                Ok(Some(input.values().iter().map(|x| x.integer() as i64).collect()))
            }
            _ => Err(invalid(format!("{name} must be a list of integers"))),
        }
    }

    pub(super) fn required_list(&self, name: &str) -> Result<Vec<i64>> {
        self.list(name)?.ok_or_else(|| invalid(format!("{name} is missing")))
    }

    /// What Constant gives, and what ConstantOfShape repeats.
    pub(super) fn constant(&self) -> Result<Tensor> {
        require(self.attributes.len() <= 1, "a constant has one value")?;
        let float = |&x: &f32| Number::Float(x.into());
        let int = |&x: &i64| Number::Integer(x.into());
        let (name, values) = match self.attributes.iter().next().map(|(name, value)| (name.as_str(), value)) {
            Some(("value", Attribute::Tensor(tensor))) => return Ok(tensor.clone()),
            Some(("value_float", Attribute::Float(x))) => ("float", arr0(float(x)).into_dyn()),
            Some(("value_floats", Attribute::Floats(xs))) => ("float", arr1(xs).map(float).into_dyn()),
            Some(("value_int", Attribute::Int(x))) => ("int64", arr0(int(x)).into_dyn()),
            Some(("value_ints", Attribute::Ints(xs))) => ("int64", arr1(xs).map(int).into_dyn()),
            None if self.optional(0).is_some() => ("float", arr1(&[Number::Float(0.0)]).into_dyn()),
            _ => return Err(invalid("the constant has no value")),
        };
        Ok(Tensor::new(Element::named(name).expect("it is among the types"), values))
    }

    fn default_text(&self, name: &str) -> Result<&'static str> {
        let default = self.schema.default(name).filter(|_| !self.sets(name));
        default.ok_or_else(|| invalid(format!("{name} is missing, or of the wrong kind")))
    }

    fn default<T: std::str::FromStr>(&self, name: &str) -> Result<T> {
        self.default_text(name)?.parse().map_err(|_| invalid(format!("{name} is of another kind")))
    }

    /// The type of the first input with this type variable.
    fn bound(&self, variable: &str) -> Option<Element> {
        let has_it = |&slot: &usize| self.schema.input(slot).is_some_and(|it| it.variable() == variable);
        (0..self.inputs.len()).filter(has_it).find_map(|slot| self.optional(slot)).map(Tensor::element)
    }

    pub(super) fn output_type(&self, slot: usize) -> Result<Element> {
        let formal = self.schema.output(slot).ok_or(invalid("there are too many outputs"))?;
        let naming = ["to", "dtype", "stash_type", "output_datatype", "output_dtype", "output_type"];
        let naming =
            naming.into_iter().find(|name| self.schema.has_attribute(name) && self.int(name) != Ok(0));
        let element = match (self.bound(formal.variable()).or(formal.sole_type()), naming) {
            (Some(element), _) => element,
            (None, None) if self.schema.operator() == "QuantizeLinear" => {
                Element::named("uint8").expect("it is a type")
            }
            (None, None) if self.schema.operator() == "DequantizeLinear" => self.input(1)?.element(),
            (None, None) if self.schema.operator() == "LinearAttention" => self.input(0)?.element(),
            (None, Some("dtype")) if self.int("dtype").is_err() => self.input(0)?.element(),
            (None, Some(name)) => Element::numbered(self.int(name)?)?,
            (None, None) => self.constant()?.element(),
        };
        require(formal.allows(element), "an output cannot have that type").map(|()| element)
    }
}
