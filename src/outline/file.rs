//! Schedules stored as JSON.

use std::collections::HashMap;
use std::fs::File;
use std::hash::Hash;
use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;
use serde::Deserialize;

use super::{Error, FILE_LIMIT, FORMAT_VERSION, Schedule};
use crate::files::one_line;

/// A schedule read from JSON, in the format that `docs/outlining.md` describes.
///
/// Reading checks the format. [`find`](super::find) checks the values and the order of the ops.
#[derive(Clone, Debug)]
pub struct ScheduleFile {
    ops: Vec<Op<usize>>,
    anchors: Vec<usize>,
    tensor_names: Vec<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `ops` and `live_out`")]
struct Document {
    version: Option<u64>,
    ops: Vec<Op<String>>,
    live_out: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "an op: an object with `kind`, `value`, `inputs` and `outputs`")]
struct Op<Tensor> {
    kind: String,
    value: f64,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl ScheduleFile {
    /// Reads a file of UTF-8, which is gzipped if its name ends in `.gz`.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, holds more than 256 MiB of text, or is not a schedule.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let file = File::open(path).map_err(Error::Read)?;
        if file.metadata().map_err(Error::Read)?.len() > FILE_LIMIT {
            return Err(Error::FileTooLarge);
        }
        let gzipped = path.extension().is_some_and(|extension| extension == "gz");
        let bytes: Box<dyn Read> = if gzipped { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let text = std::io::read_to_string(bytes.take(FILE_LIMIT + 1)).map_err(Error::Read)?;
        if text.len() as u64 > FILE_LIMIT {
            return Err(Error::FileTooLarge);
        }
        Self::parse(&text)
    }

    /// Parses the text of a schedule file. It may begin with a byte order mark.
    ///
    /// # Errors
    ///
    /// If the text is not a schedule.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let document: Document = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| Error::Format(cause.to_string()))?;
        if let Some(version) = document.version.filter(|&version| version != FORMAT_VERSION) {
            return Err(Error::Version(version));
        }

        let mut tensor_names = Vec::new();
        let mut numbers = HashMap::new();
        let mut number = |names: Vec<String>| -> Vec<usize> {
            let one = |name| {
                *numbers.entry(name).or_insert_with_key(|name: &String| {
                    tensor_names.push(name.clone());
                    tensor_names.len() - 1
                })
            };
            names.into_iter().map(one).collect()
        };
        let numbered = |Op { kind, value, inputs, outputs }| Op {
            kind,
            value,
            inputs: number(inputs),
            outputs: number(outputs),
        };
        let ops = document.ops.into_iter().map(numbered).collect();
        let anchors = number(document.live_out);
        Ok(Self { ops, anchors, tensor_names })
    }
}

impl Schedule for ScheduleFile {
    /// Tensors are numbered in order of first mention.
    type Tensor = usize;

    fn op_count(&self) -> usize {
        self.ops.len()
    }

    fn kind(&self, op: usize) -> impl Eq + Hash {
        &self.ops[op].kind
    }

    fn value(&self, op: usize) -> f32 {
        self.ops[op].value as f32
    }

    fn inputs(&self, op: usize) -> impl IntoIterator<Item = usize> {
        self.ops[op].inputs.iter().copied()
    }

    fn outputs(&self, op: usize) -> impl IntoIterator<Item = usize> {
        self.ops[op].outputs.iter().copied()
    }

    fn anchors(&self) -> impl IntoIterator<Item = usize> {
        self.anchors.iter().copied()
    }

    fn label(&self, op: usize) -> String {
        let Op { kind, inputs, outputs, .. } = &self.ops[op];
        let list = |tensors: &[usize]| {
            tensors.iter().map(|&tensor| self.tensor_names[tensor].as_str()).collect::<Vec<_>>().join(", ")
        };
        let equals = if outputs.is_empty() { "" } else { " = " };
        one_line(&format!("{}{equals}{kind}({})", list(outputs), list(inputs)))
    }
}
