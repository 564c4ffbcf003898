//! An ONNX file, as it was read.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};

use prost::Message;
use prost::bytes::Bytes;

use super::external::{Reader, write_apart};
use super::proto::{Dimension, GraphProto, ModelProto, TensorProto, ValueInfo};
use super::tensor::dtype_of;
use crate::error::{Error, Result};
use crate::files::{self, MAX_FILE_BYTES};
use crate::numeric::{Array, DType};

/// An ONNX model file. Saving it again keeps all that it held.
#[derive(Clone)]
pub struct File {
    pub(super) proto: ModelProto,
    pub(super) external_files: BTreeSet<PathBuf>,
}

/// An input that a file declares.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    name: String,
    dtype: DType,
    shape: Option<Vec<Dim>>,
}

/// The declared length of an axis. It prints as a number, a name or `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dim {
    /// This length.
    Fixed(usize),
    /// The length of all axes that have this name.
    Named(String),
    /// Any length.
    Unknown,
}

impl File {
    /// Reads a model of at most 2 GiB, with up to 64 GiB of external data. A gzipped file may inflate to 512 MiB.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let read = || {
            let (mut file, mut external) =
                (Self::decode(Bytes::from(files::read(path)?))?, Reader::new(path));
            let used: HashSet<_> = file.graph().reads().map(String::from).collect();
            // The main graph's initializers come first.
            let initializers = file.graph().initializer.len();
            for (index, tensor) in file.proto.tensors_mut().enumerate() {
                let is_spare = index < initializers && !used.contains(tensor.name());
                external.inline(tensor).or_else(|error| if is_spare { Ok(()) } else { Err(error) })?;
            }
            Ok(Self { external_files: external.files, ..file })
        };
        read().map_err(|error: Error| error.within(&path.display().to_string()))
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::decode(Bytes::copy_from_slice(bytes))
    }

    fn decode(bytes: Bytes) -> Result<Self> {
        super::census::check(&bytes)?;
        let foreign = |cause: String| Error::invalid("not an ONNX model, or a truncated one", cause);
        let proto = ModelProto::decode(bytes).map_err(|cause| foreign(cause.to_string()))?;
        if proto.graph.is_none() || proto.opset_import.is_empty() {
            return Err(foreign("it has no graph, or names no operator set".into()));
        }
        Ok(Self { proto, external_files: BTreeSet::new() })
    }

    /// The files that its external data was read from.
    pub fn external_files(&self) -> impl Iterator<Item = &Path> {
        self.external_files.iter().map(PathBuf::as_path)
    }

    /// The file's bytes, with all data inside. No reader takes more than 2 GiB of them.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.proto.encode_to_vec()
    }

    /// Saves the model, whole or not at all. It is one file unless that would pass 2 GiB. Then its tensors go to a new
    /// file beside it, which has the model's name and `.data`, or `.1.data` and so on if that name is taken.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        if self.proto.encoded_len() > MAX_FILE_BYTES {
            return write_apart(self.proto.clone(), path.as_ref());
        }
        files::write_whole(path.as_ref(), |file| file.write_all(&self.to_bytes()))
    }

    pub(super) fn graph(&self) -> &GraphProto {
        self.proto.graph.as_ref().expect("a file has a graph")
    }

    pub(super) fn graph_mut(&mut self) -> &mut GraphProto {
        self.proto.graph.as_mut().expect("a file has a graph")
    }

    /// The inputs that have no initializer, in order. One of a type that is not supported is left out, and
    /// [`File::import`] refuses it.
    pub fn inputs(&self) -> Vec<Port> {
        self.ports(false)
    }

    /// The inputs that have an initializer, which given values replace.
    pub(super) fn overridable_inputs(&self) -> Vec<Port> {
        self.ports(true)
    }

    fn ports(&self, with_initializer: bool) -> Vec<Port> {
        let initialised: HashSet<_> = self.graph().initializer.iter().map(TensorProto::name).collect();
        let inputs = self.graph().input.iter();
        inputs
            .filter(|input| initialised.contains(input.name.as_str()) == with_initializer)
            .filter_map(Port::of)
            .collect()
    }

    /// The names of the outputs, in order.
    pub fn outputs(&self) -> Vec<String> {
        self.graph().output.iter().map(|output| output.name.clone()).collect()
    }

    /// The values of an initializer.
    pub fn initializer(&self, name: &str) -> Result<Array> {
        self.initializers()
            .find(|tensor| tensor.name() == name)
            .ok_or_else(|| no_initializer(name))?
            .to_array()
    }

    /// Replaces an initializer's values by others of its shape. One floating type is converted to another.
    pub fn set_initializer(&mut self, name: &str, values: &Array) -> Result<()> {
        let tensor = self.graph_mut().initializer_mut(name).ok_or_else(|| no_initializer(name))?;
        let (dtype, shape, _) = tensor.layout()?;
        let converts = dtype != values.dtype() && dtype.is_float() && values.dtype().is_float();
        let values = if converts { values.rounded_to(dtype)? } else { values.clone() };
        crate::graph::check_array(&format!("initializer '{name}'"), dtype, &shape, &values)?;
        let TensorProto { doc_string, metadata_props, .. } = std::mem::take(tensor);
        *tensor = TensorProto { doc_string, metadata_props, ..TensorProto::from_array(name, &values) };
        Ok(())
    }

    /// The main graph's, and then those of the graphs within it.
    pub(super) fn initializers(&self) -> impl Iterator<Item = &TensorProto> {
        self.graph().with_inner().into_iter().flat_map(|graph| &graph.initializer)
    }
}

fn no_initializer(name: &str) -> Error {
    Error::Unknown { kind: "initializer", name: name.into() }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("graph", &self.graph().name)
            .field("nodes", &self.graph().node.len())
            .finish()
    }
}

/// Reads a `.pb` file that holds one tensor, and gives its name, which may be empty, and its values.
pub fn read_tensor(path: impl AsRef<Path>) -> Result<(String, Array)> {
    decode_tensor(path.as_ref(), files::read(path.as_ref())?, &mut Vec::new())
}

pub(super) fn decode_tensor(
    path: &Path,
    bytes: Vec<u8>,
    external_files: &mut Vec<PathBuf>,
) -> Result<(String, Array)> {
    let decode = || {
        let foreign = |cause: String| Error::invalid("not an ONNX tensor, or a truncated one", cause);
        let mut tensor =
            TensorProto::decode(Bytes::from(bytes)).map_err(|cause| foreign(cause.to_string()))?;
        if tensor.data_type == 0 {
            return Err(foreign("it has no type".into()));
        }
        let mut external = Reader::new(path);
        external.inline(&mut tensor)?;
        external_files.extend(external.files);
        Ok((tensor.name().to_owned(), tensor.to_array()?))
    };
    decode().map_err(|error: Error| error.within(&path.display().to_string()))
}

impl Port {
    fn of(info: &ValueInfo) -> Option<Self> {
        let tensor = info.tensor_type()?;
        let dim = |dim: &Dimension| match (dim.dim_value.map(usize::try_from), dim.dim_param()) {
            (Some(Ok(len)), _) => Dim::Fixed(len),
            (_, "" | "?") => Dim::Unknown,
            (_, name) => Dim::Named(name.into()),
        };
        let shape = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect());
        Some(Self {
            name: info.name.clone(),
            dtype: dtype_of(tensor.elem_type.into()).ok()?.on_device(),
            shape,
        })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its element type on the device, which is f32 for float64.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its axes, unless even their number is left open.
    pub fn shape(&self) -> Option<&[Dim]> {
        self.shape.as_deref()
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(len) => write!(f, "{len}"),
            Self::Named(name) => f.write_str(name),
            Self::Unknown => f.write_str("?"),
        }
    }
}
