//! ONNX and NumPy files, written byte by byte so that they owe nothing to the readers under test.

use std::io::{Cursor, Write};

use zip::CompressionMethod;
use zip::write::SimpleFileOptions;

pub const F32: i64 = 1;
pub const I32: i64 = 6;
pub const I64: i64 = 7;
pub const BOOL: i64 = 9;
pub const F64: i64 = 11;

/// A protobuf message. The numbers of the fields are those of onnx.proto.
#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn int(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    pub fn bytes(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A tensor without its data.
pub fn tensor(name: &str, dtype: i64, shape: &[i64]) -> Message {
    shape.iter().fold(Message::default(), |tensor, &len| tensor.int(1, len)).int(2, dtype).bytes(8, name)
}

pub fn f32_tensor(name: &str, shape: &[i64], values: &[f32]) -> Message {
    tensor(name, F32, shape).bytes(9, le_f32(values))
}

pub fn i64_tensor(name: &str, shape: &[i64], values: &[i64]) -> Message {
    tensor(name, I64, shape).bytes(9, le_i64(values))
}

pub fn le_f32(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub fn le_i64(values: &[i64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[derive(Clone, Default)]
pub struct Graph(Message);

impl Graph {
    /// `shape` is a list of numbers and names, such as "batch 3".
    pub fn input(self, name: &str, dtype: i64, shape: &str) -> Self {
        let dim = |dim: &str| match dim.parse() {
            Ok(len) => Message::default().int(1, len),
            Err(_) => Message::default().bytes(2, dim),
        };
        let shape = shape.split_whitespace().fold(Message::default(), |shape, len| shape.bytes(1, dim(len)));
        let ty = Message::default().bytes(1, Message::default().int(1, dtype).bytes(2, shape));
        Self(self.0.bytes(11, Message::default().bytes(1, name).bytes(2, ty)))
    }

    pub fn initializer(self, tensor: Message) -> Self {
        Self(self.0.bytes(5, tensor))
    }

    pub fn node(self, op: &str, inputs: &[&str], output: &str) -> Self {
        self.node_with(op, inputs, output, &[])
    }

    /// The node is named after its output.
    pub fn node_with(self, op: &str, inputs: &[&str], output: &str, attributes: &[(&str, i64)]) -> Self {
        let mut node = inputs.iter().fold(Message::default(), |node, input| node.bytes(1, input));
        for (name, value) in attributes {
            node = node.bytes(5, Message::default().bytes(1, name).int(3, *value).int(20, 2));
        }
        Self(self.0.bytes(1, node.bytes(2, output).bytes(3, format!("make {output}")).bytes(4, op)))
    }

    pub fn declared_output(self, info: Message) -> Self {
        Self(self.0.bytes(12, info))
    }

    /// The bytes of a model of opset 18.
    pub fn outputs(self, names: &[&str]) -> Vec<u8> {
        let graph =
            names.iter().fold(self.0, |graph, name| graph.bytes(12, Message::default().bytes(1, name)));
        Message::default()
            .int(1, 8)
            .bytes(7, graph.bytes(2, "test"))
            .bytes(8, Message::default().int(2, 18))
            .0
    }
}

/// `y = x w`, for rows of three.
pub fn dense() -> Vec<u8> {
    let weights = f32_tensor("w", &[3, 2], &[1.0, 0.0, 0.0, 1.0, 1.0, -1.0]);
    let graph = Graph::default().input("in/x", F32, "batch 3").initializer(weights);
    graph.node("MatMul", &["in/x", "w"], "/out/y").outputs(&["/out/y"])
}

/// `shape` is the inside of a Python tuple.
pub fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

pub fn npz(method: CompressionMethod, arrays: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in arrays {
        archive
            .start_file(format!("{name}.npy"), SimpleFileOptions::default().compression_method(method))
            .unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
