//! A writer of ONNX files: the wire format, and the field numbers of `onnx.proto`.

use tilewright_oracles::onnx::{Attribute, Element, Tensor};

use super::elements::{self, little_endian};

/// An encoded message.
#[derive(Clone, Default)]
pub(crate) struct Message(pub(crate) Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    fn number(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    fn fixed(self, field: u64, bits: u32) -> Self {
        self.varint(field << 3 | 5).raw(&bits.to_le_bytes())
    }

    fn bytes(self, field: u64, bytes: &[u8]) -> Self {
        self.varint(field << 3 | 2).varint(bytes.len() as u64).raw(bytes)
    }

    fn text(self, field: u64, text: &str) -> Self {
        self.bytes(field, text.as_bytes())
    }

    fn texts(self, field: u64, texts: &[String]) -> Self {
        texts.iter().fold(self, |message, text| message.text(field, text))
    }

    fn all(self, field: u64, parts: &[Self]) -> Self {
        parts.iter().fold(self, |message, part| message.bytes(field, &part.0))
    }
}

fn message() -> Message {
    Message::default()
}

/// Where a tensor's elements are.
pub(crate) enum Payload<'a> {
    Raw,
    /// In the repeated field for the type. A reader must take that packed or not.
    Typed {
        packed: bool,
    },
    /// In another file, as these keys say.
    External(&'a [(&'a str, String)]),
}

pub(crate) fn tensor(name: &str, tensor: &Tensor, payload: &Payload) -> Message {
    let dims = tensor.shape().iter().fold(message(), |dims, &length| dims.number(1, length as u64));
    let head = dims.number(2, tensor.element().code() as u64).text(8, name);
    let field = match tensor.element().name() {
        "float" => 4,
        "int64" => 7,
        "uint32" | "uint64" => 11,
        _ => 5,
    };
    let bits = elements::bits(tensor);
    match *payload {
        Payload::Raw => head.bytes(9, &little_endian(tensor)),
        Payload::Typed { packed: true } if field == 4 => head.bytes(field, &little_endian(tensor)),
        Payload::Typed { packed: true } => head.bytes(field, &bits.fold(message(), Message::varint).0),
        Payload::Typed { .. } if field == 4 => bits.fold(head, |head, bits| head.fixed(field, bits as u32)),
        Payload::Typed { .. } => bits.fold(head, |head, bits| head.number(field, bits)),
        Payload::External(keys) => {
            let entries: Vec<_> =
                keys.iter().map(|(key, value)| message().text(1, key).text(2, value)).collect();
            head.all(13, &entries).number(14, 1)
        }
    }
}

pub(crate) fn attribute(name: &str, value: &Attribute) -> Message {
    let head = message().text(1, name);
    let (kind, body) = match value {
        Attribute::Float(x) => (1, head.fixed(2, x.to_bits())),
        Attribute::Int(x) => (2, head.number(3, *x as u64)),
        Attribute::Text(text) => (3, head.text(4, text)),
        Attribute::Tensor(values) => return tensor_attribute(name, tensor("", values, &Payload::Raw)),
        Attribute::Floats(xs) => (6, xs.iter().fold(head, |head, x| head.fixed(7, x.to_bits()))),
        Attribute::Ints(xs) => (7, xs.iter().fold(head, |head, &x| head.number(8, x as u64))),
        Attribute::Texts(texts) => (8, head.texts(9, texts)),
        _ => panic!("{value:?} has no encoding"),
    };
    body.number(20, kind)
}

fn tensor_attribute(name: &str, tensor: Message) -> Message {
    message().text(1, name).all(5, &[tensor]).number(20, 4)
}

/// A graph on its way to a file.
#[derive(Default)]
pub(crate) struct Graph {
    nodes: Vec<Message>,
    initializers: Vec<Message>,
    inputs: Vec<Message>,
    outputs: Vec<Message>,
}

/// With `named`, each axis has a name in place of its length.
fn value_info(name: &str, element: Element, shape: &[usize], named: bool) -> Message {
    let dim = |(axis, &length): (usize, &usize)| match named {
        true => message().text(2, &format!("{name}_{axis}")),
        false => message().number(1, length as u64),
    };
    let shape = message().all(1, &shape.iter().enumerate().map(dim).collect::<Vec<_>>());
    let tensor_type = message().number(1, element.code() as u64).all(2, &[shape]);
    message().text(1, name).all(2, &[message().all(1, &[tensor_type])])
}

impl Graph {
    pub(crate) fn node(
        &mut self,
        operator: &str,
        inputs: &[String],
        outputs: &[String],
        attributes: &[Message],
    ) {
        self.nodes.push(message().texts(1, inputs).texts(2, outputs).text(4, operator).all(5, attributes));
    }

    pub(crate) fn constant(&mut self, name: &str, tensor: Message) {
        self.node("Constant", &[], &[name.into()], &[tensor_attribute("value", tensor)]);
    }

    pub(crate) fn initializer(&mut self, tensor: Message) {
        self.initializers.push(tensor);
    }

    pub(crate) fn input(&mut self, name: &str, like: &Tensor, named_axes: bool) {
        self.inputs.push(value_info(name, like.element(), like.shape(), named_axes));
    }

    pub(crate) fn output(&mut self, name: &str, like: &Tensor) {
        self.outputs.push(value_info(name, like.element(), like.shape(), false));
    }

    pub(crate) fn to_model(&self, opset: u32) -> Vec<u8> {
        const IR_VERSION: u64 = 10;
        let graph = message().all(1, &self.nodes).text(2, "case").all(5, &self.initializers);
        let graph = graph.all(11, &self.inputs).all(12, &self.outputs);
        let opset = message().text(1, "").number(2, opset.into());
        message().number(1, IR_VERSION).all(7, &[graph]).all(8, &[opset]).0
    }
}
