//! Collects nodes, with the values between them still unnamed.

use std::cell::RefCell;

use crate::model::{Origin, TensorInfo};
use crate::numeric::{Array, DType};
use crate::onnx::proto::{Attribute, GraphProto, kind};
use crate::onnx::tensor::code_of;

/// A tensor of the file.
#[derive(Clone, Copy)]
pub(super) struct Value {
    pub index: usize,
    pub dtype: DType,
}

pub(super) enum Source {
    Input(DType, Vec<usize>),
    Initializer(Array),
    Node,
}

pub(super) struct Entry {
    pub source: Source,
    pub name: Option<String>,
    /// Whether the name is an input's or a weight's, which must not change.
    pub is_fixed: bool,
}

pub(super) struct PendingNode {
    /// ONNX's operator, or what it cannot express.
    pub operator: Result<&'static str, String>,
    /// The model's name for the node.
    pub scope: Option<String>,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    pub attributes: Vec<Attribute>,
    pub graphs: Vec<Subgraph>,
}

/// A node's graph, whose names do not yet differ from those around it.
pub(super) struct Subgraph {
    pub attribute: &'static str,
    pub graph: GraphProto,
    /// The names by which it reads values from outside.
    pub captured: Vec<(String, usize)>,
}

/// Its methods take `&self`, so that calls can nest as formulas do.
#[derive(Default)]
pub(super) struct Writer {
    pub entries: RefCell<Vec<Entry>>,
    pub steps: RefCell<Vec<PendingNode>>,
    scope: RefCell<Option<String>>,
}

fn attribute(name: &str, kind: i32) -> Attribute {
    Attribute { name: name.into(), kind, ..Attribute::default() }
}

pub(super) fn int(name: &str, value: impl Into<usize>) -> Attribute {
    Attribute { i: Some(value.into() as i64), ..attribute(name, kind::INT) }
}

pub(super) fn ints(name: &str, values: impl IntoIterator<Item = usize>) -> Attribute {
    Attribute { ints: values.into_iter().map(|value| value as i64).collect(), ..attribute(name, kind::INTS) }
}

pub(super) fn float(name: &str, value: f32) -> Attribute {
    Attribute { f: Some(value), ..attribute(name, kind::FLOAT) }
}

pub(super) fn floats(name: &str, floats: Vec<f32>) -> Attribute {
    Attribute { floats, ..attribute(name, kind::FLOATS) }
}

pub(super) fn text(name: &str, value: &'static str) -> Attribute {
    Attribute { s: Some(value.into()), ..attribute(name, kind::STRING) }
}

pub(super) fn texts(name: &str, values: &[&'static str]) -> Attribute {
    Attribute {
        strings: values.iter().map(|&value| value.into()).collect(),
        ..attribute(name, kind::STRINGS)
    }
}

impl Writer {
    fn add(&self, dtype: DType, source: Source, name: Option<&str>) -> Value {
        let (mut entries, name) = (self.entries.borrow_mut(), name.filter(|name| !name.is_empty()));
        entries.push(Entry { source, name: name.map(Into::into), is_fixed: name.is_some() });
        Value { index: entries.len() - 1, dtype }
    }

    /// The value of a tensor that no op makes.
    pub fn source(&self, info: &TensorInfo) -> Option<Value> {
        let dtype = info.dtype();
        let value = match info.origin() {
            Origin::Input | Origin::BroadcastInput => {
                self.add(dtype, Source::Input(dtype, info.shape().to_vec()), info.name())
            }
            Origin::Weight(values) => self.add(dtype, Source::Initializer(values.clone()), info.name()),
            Origin::Constant(values) => self.constant(values.clone()),
            Origin::State => Value { dtype, ..self.refuse("state on the device".into(), &[]) },
            Origin::Op(_) => return None,
        };
        self.suggest_name(value, info.name());
        Some(value)
    }

    /// Has the nodes that follow carry this name.
    pub fn enter(&self, scope: Option<&str>) {
        self.scope.replace(scope.map(Into::into));
    }

    pub fn suggest_name(&self, value: Value, name: Option<&str>) {
        let entry = &mut self.entries.borrow_mut()[value.index];
        entry.name = entry.name.take().or(name.filter(|name| !name.is_empty()).map(Into::into));
    }

    /// A node of any form. Its outputs have the given types.
    pub fn step<const N: usize>(
        &self,
        operator: Result<&'static str, String>,
        inputs: impl IntoIterator<Item = Option<Value>>,
        attributes: impl IntoIterator<Item = Attribute>,
        outputs: [DType; N],
    ) -> [Value; N] {
        let outputs = outputs.map(|dtype| self.add(dtype, Source::Node, None));
        let step = PendingNode {
            operator,
            scope: self.scope.borrow().clone(),
            inputs: inputs.into_iter().map(|input| Some(input?.index)).collect(),
            outputs: outputs.iter().map(|output| output.index).collect(),
            attributes: attributes.into_iter().collect(),
            graphs: Vec::new(),
        };
        self.steps.borrow_mut().push(step);
        outputs
    }

    /// A node that has graphs.
    pub fn control(
        &self,
        operator: &'static str,
        inputs: impl IntoIterator<Item = Option<Value>>,
        attributes: impl IntoIterator<Item = Attribute>,
        graphs: Vec<Subgraph>,
        outputs: &[DType],
    ) -> Vec<Value> {
        let outputs = Vec::from_iter(outputs.iter().map(|&dtype| self.add(dtype, Source::Node, None)));
        self.step(Ok(operator), inputs, attributes, []);
        let mut steps = self.steps.borrow_mut();
        let step = steps.last_mut().expect("it has just been added");
        (step.graphs, step.outputs) = (graphs, outputs.iter().map(|output| output.index).collect());
        outputs
    }

    /// A value that is an error only if an output needs it.
    pub fn refuse(&self, what: String, inputs: &[Value]) -> Value {
        self.step(Err(what), inputs.iter().copied().map(Some), [], [DType::F32])[0]
    }

    /// A node with one output, of its first input's type.
    pub fn node(
        &self,
        operator: &'static str,
        inputs: &[Value],
        attributes: impl IntoIterator<Item = Attribute>,
    ) -> Value {
        self.step(Ok(operator), inputs.iter().copied().map(Some), attributes, [inputs[0].dtype])[0]
    }

    /// Likewise without attributes.
    pub fn op(&self, operator: &'static str, inputs: &[Value]) -> Value {
        self.node(operator, inputs, [])
    }

    /// `x` and a number of its type, through an arithmetic operator.
    pub fn with(&self, operator: &'static str, x: Value, number: impl Into<f64>) -> Value {
        self.op(operator, &[x, self.scalar(x.dtype, number)])
    }

    pub fn compare(&self, operator: &'static str, a: Value, b: Value) -> Value {
        Value { dtype: DType::Bool, ..self.op(operator, &[a, b]) }
    }

    /// `x` against a number of its type.
    pub fn is(&self, x: Value, operator: &'static str, number: impl Into<f64>) -> Value {
        self.compare(operator, x, self.scalar(x.dtype, number))
    }

    /// ONNX Runtime has no `Where` on bool or u32.
    pub fn select(&self, condition: Value, a: Value, b: Value) -> Value {
        let dtype = if matches!(a.dtype, DType::Bool | DType::U32) { DType::I64 } else { a.dtype };
        let chosen = self.op("Where", &[condition, self.cast(a, dtype), self.cast(b, dtype)]);
        self.cast(Value { dtype, ..chosen }, a.dtype)
    }

    pub fn cast(&self, x: Value, dtype: DType) -> Value {
        if x.dtype == dtype {
            return x;
        }
        let overflow = dtype.is_storage_only().then(|| int("saturate", false));
        Value {
            dtype,
            ..self.node("Cast", &[x], [int("to", code_of(dtype) as usize)].into_iter().chain(overflow))
        }
    }

    /// ONNX does not say which bytes are bools.
    pub fn bit_cast(&self, x: Value, to: DType) -> Value {
        let dtype = if to == DType::Bool { DType::U8 } else { to };
        self.cast(Value { dtype, ..self.node("BitCast", &[x], [int("to", code_of(dtype) as usize)]) }, to)
    }

    /// `formula` in another type than that of `x`, which its result has again.
    pub fn within(&self, dtype: DType, x: Value, formula: impl FnOnce(Value) -> Value) -> Value {
        self.cast(formula(self.cast(x, dtype)), x.dtype)
    }

    pub fn constant(&self, values: Array) -> Value {
        self.add(values.dtype(), Source::Initializer(values), None)
    }

    pub fn scalar(&self, dtype: DType, value: impl Into<f64>) -> Value {
        self.constant(Array::from_f64(dtype, &[], &[value.into()]).expect("one value fills a scalar"))
    }

    pub fn full(&self, dtype: DType, shape: &[usize], value: f64) -> Value {
        self.op("Expand", &[self.scalar(dtype, value), self.sizes(shape)])
    }

    pub fn list(&self, values: &[i64]) -> Value {
        self.constant(Array::new(&[values.len()], values).expect("a list of axes or sizes is short"))
    }

    pub fn sizes(&self, values: &[usize]) -> Value {
        self.list(&Vec::from_iter(values.iter().map(|&value| value as i64)))
    }

    /// 0, 1, 2 and so on, as i64.
    pub fn count(&self, len: usize) -> Value {
        self.op("Range", &[0, len, 1].map(|value| self.scalar(DType::I64, value as f64)))
    }

    pub fn reshape(&self, x: Value, shape: &[usize]) -> Value {
        self.node("Reshape", &[x, self.sizes(shape)], shape.contains(&0).then(|| int("allowzero", true)))
    }

    pub fn transpose(&self, x: Value, order: &[usize]) -> Value {
        if order.is_sorted() {
            x
        } else {
            self.node("Transpose", &[x], [ints("perm", order.iter().copied())])
        }
    }

    pub fn slice(&self, x: Value, axis: usize, start: usize, len: usize, step: isize) -> Value {
        let (start, step) = (if len == 0 { 0 } else { start as i64 }, if len > 1 { step as i64 } else { 1 });
        let end = start + (len as i64 - 1) * step + step.signum();
        // An end of -1 would count from the back.
        let end = if end < 0 { i64::MIN } else { end };
        let [start, end, axis, step] = [start, end, axis as i64, step].map(|value| self.list(&[value]));
        self.op("Slice", &[x, start, end, axis, step])
    }

    /// With no axes, nothing is reduced.
    pub fn reduce(&self, operator: &'static str, x: Value, axes: &[usize], keep: bool) -> Value {
        if axes.is_empty() { x } else { self.node(operator, &[x, self.sizes(axes)], [int("keepdims", keep)]) }
    }

    /// `pads` has the amounts before each axis, and then those after.
    pub fn pad(&self, x: Value, pads: &[usize], value: f64) -> Value {
        self.op("Pad", &[x, self.sizes(pads), self.scalar(x.dtype, value)])
    }
}
