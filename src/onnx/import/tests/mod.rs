//! Results that composing an operator carelessly gets wrong.

mod edges;
mod floats;
mod half;
mod integers;
mod layers;
mod manual;
mod narrowed;
mod random;
mod shapes;

use prost::Message;

use crate::error::Result;
use crate::model::{Anchor, Options, Session};
use crate::numeric::{Array, DType, Element};
use crate::onnx::proto::{
    Attribute, GraphProto, ModelProto, NodeProto, OperatorSet, TensorProto, TensorType, TypeProto, ValueInfo,
    kind,
};
use crate::onnx::tensor::code_of;
use crate::onnx::{File, ImportOptions, Imported};
use crate::target::Target;

/// A model whose output is `y`, with values for its inputs.
#[derive(Clone)]
struct Sample {
    graph: GraphProto,
    opset: i64,
    inputs: Vec<(String, Array)>,
    options: ImportOptions,
}

impl Sample {
    fn new() -> Self {
        let output = vec![ValueInfo { name: "y".into(), ..Default::default() }];
        let graph = GraphProto { output, ..Default::default() };
        Self { graph, opset: 22, inputs: Vec::new(), options: ImportOptions::default() }
    }

    /// One node on run-time inputs.
    fn of<const N: usize>(operator: &str, inputs: [Array; N]) -> Self {
        let names = ["a", "b", "c", "d"];
        let sample =
            names.into_iter().zip(inputs).fold(Self::new(), |sample, (name, x)| sample.input(name, x));
        sample.node(&format!("y = {operator} {}", names[..N].join(" ")))
    }

    fn input(mut self, name: &str, values: Array) -> Self {
        let tensor_type = Some(TensorType { elem_type: code_of(values.dtype()), shape: None });
        let value_type = Some(TypeProto { tensor_type, ..Default::default() });
        self.graph.input.push(ValueInfo { name: name.into(), value_type, ..Default::default() });
        self.options = self.options.input(name, values.clone());
        self.inputs.push((name.into(), values));
        self
    }

    fn constant(mut self, name: &str, values: Array) -> Self {
        self.graph.initializer.push(TensorProto::from_array(name, &values));
        self
    }

    /// From text such as `y = Add a b`.
    fn node(mut self, text: &str) -> Self {
        let words: Vec<String> = text.split_whitespace().map(Into::into).collect();
        let (output, op_type, input) = (words[..1].to_vec(), words[2].clone(), words[3..].to_vec());
        self.graph.node.push(NodeProto { input, output, op_type, ..Default::default() });
        self
    }

    /// Gives the last node an attribute.
    fn with(mut self, name: &str, kind: i32, value: Attribute) -> Self {
        self.graph.node.last_mut().unwrap().attribute.push(Attribute { name: name.into(), kind, ..value });
        self
    }

    fn float(self, name: &str, value: f32) -> Self {
        self.with(name, kind::FLOAT, Attribute { f: Some(value), ..Default::default() })
    }

    fn int(self, name: &str, value: i64) -> Self {
        self.with(name, kind::INT, Attribute { i: Some(value), ..Default::default() })
    }

    fn ints(self, name: &str, values: &[i64]) -> Self {
        self.with(name, kind::INTS, Attribute { ints: values.to_vec(), ..Default::default() })
    }

    fn text(self, name: &str, value: &'static str) -> Self {
        self.with(name, kind::STRING, Attribute { s: Some(value.into()), ..Default::default() })
    }

    fn to(self, dtype: DType) -> Self {
        self.int("to", code_of(dtype).into())
    }

    fn opset(self, opset: i64) -> Self {
        Self { opset, ..self }
    }

    fn half(self) -> Self {
        Self { options: self.options.half(true), ..self }
    }

    fn file(&self) -> Result<File> {
        let opset_import = vec![OperatorSet { domain: None, version: self.opset }];
        let model = ModelProto { graph: Some(self.graph.clone()), opset_import, ..Default::default() };
        File::from_bytes(&model.encode_to_vec())
    }

    fn import(&self) -> Result<Imported> {
        self.file()?.import(&self.options)
    }

    #[track_caller]
    fn refused(&self, phrase: &str) {
        let message = self.import().map(drop).unwrap_err().to_string();
        assert!(message.contains(phrase), "{message}");
    }

    fn run(&self) -> Array {
        self.evaluate(self.import().unwrap(), None)
    }

    /// The result of the model after it has been exported and imported again.
    fn run_exported(&self) -> Array {
        let file = File::from_model(&self.import().unwrap().with_outputs_anchored().unwrap()).unwrap();
        self.evaluate(file.import(&ImportOptions::default()).unwrap(), None)
    }

    /// The gradient of the output's sum.
    fn gradient(&self, input: &str) -> Array {
        self.evaluate(self.import().unwrap(), Some(input))
    }

    fn evaluate(&self, imported: Imported, gradient_of: Option<&str>) -> Array {
        let (mut model, mut result) = (imported.model().clone(), imported.outputs()[0].1);
        if let Some(input) = gradient_of.map(|name| imported.tensor(name).unwrap()) {
            let loss = model.reduce(crate::kernels::Reduction::Sum, result, None, false).unwrap();
            result = model.gradients(loss, &[input]).unwrap().of(input).unwrap();
        }
        model.anchor(result, Anchor::Final).unwrap();
        let given = |name: &String| self.inputs.iter().find(|input| input.0 == *name).unwrap().1.clone();
        let inputs: Vec<_> = imported.inputs().iter().map(|(name, tensor)| (*tensor, given(name))).collect();
        let mut session = Session::new(&model, &Options::new(Target::mk2().with_tiles(4).unwrap())).unwrap();
        session.run(&inputs).unwrap().get(result).unwrap().clone()
    }
}

fn shaped<T: Element>(shape: &[usize], values: &[T]) -> Array {
    Array::new(shape, values).unwrap()
}

fn list<T: Element>(values: &[T]) -> Array {
    shaped(&[values.len()], values)
}

fn halves(shape: &[usize], values: &[f64]) -> Array {
    Array::from_f64(DType::F16, shape, values).unwrap()
}
