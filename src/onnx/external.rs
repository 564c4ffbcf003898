//! Tensors whose data lies in files beside the model.

use std::collections::{BTreeSet, HashSet};
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};

use prost::bytes::Bytes;

use super::proto::{Entry, ModelProto, TensorProto};
use super::tensor::{EXTERNAL, dtype_of};
use crate::error::{Error, Result};
use crate::files::{self, MAX_FILE_BYTES, folder_of};

const MAX_EXTERNAL_BYTES: u64 = 64 << 30;
/// Smaller tensors stay in the model, where other tools look for shapes and axes.
const LEAST_EXTERNAL_BYTES: usize = 1024;

/// Reads the external data of one file's tensors.
pub(super) struct Reader<'a> {
    owner: &'a Path,
    /// The files that were read from, as the owner names them.
    pub files: BTreeSet<PathBuf>,
    /// The same files with their links followed, and their size together.
    opened: (HashSet<PathBuf>, u64),
    bytes_read: u64,
}

impl<'a> Reader<'a> {
    pub fn new(owner: &'a Path) -> Self {
        Self { owner, files: BTreeSet::new(), opened: Default::default(), bytes_read: 0 }
    }

    /// Brings a tensor's data into it, if that lies in another file.
    pub fn inline(&mut self, tensor: &mut TensorProto) -> Result<()> {
        // A type that is not supported is reported later, with everything else that is not.
        if tensor.data_location != Some(EXTERNAL) || dtype_of(tensor.data_type.into()).is_err() {
            return Ok(());
        }
        let (dtype, _, count) = tensor.layout()?;
        let location = entry(tensor, "location").unwrap_or("");
        self.files.insert(folder_of(self.owner).join(location));
        let data = self.read(tensor, location, (count * dtype.size()) as u64).map_err(|cause| {
            Error::invalid(tensor.describe(), format!("its external data '{location}' {cause}"))
        })?;
        (tensor.raw_data, tensor.data_location) = (Some(data.into()), None);
        tensor.external_data.clear();
        Ok(())
    }

    fn read(&mut self, tensor: &TensorProto, location: &str, bytes: u64) -> Result<Vec<u8>, String> {
        let number = |key: &str, default: u64| {
            entry(tensor, key)
                .map_or(Ok(default), |text| text.parse().map_err(|_| format!("has the {key} '{text}'")))
        };
        let (offset, length) = (number("offset", 0)?, number("length", bytes)?);
        if length != bytes {
            return Err(format!("has {length} bytes, but the tensor needs {bytes}"));
        }
        let path = self.resolve(location)?;
        let found = path.metadata().map_err(unreadable)?;
        if !found.is_file() || found.len() < offset.saturating_add(length) {
            return Err(format!("is not a file with {length} bytes at offset {offset}"));
        }
        self.opened.1 += if self.opened.0.insert(path.clone()) { found.len() } else { 0 };
        self.bytes_read += length;
        if self.bytes_read > MAX_EXTERNAL_BYTES {
            return Err("takes the model past its limit of 64 GiB".into());
        }
        if self.bytes_read > self.opened.1 + MAX_FILE_BYTES as u64 {
            return Err("repeats bytes that other tensors have, past the limit of 2 GiB for that".into());
        }
        let (mut file, mut data) = (std::fs::File::open(path).map_err(unreadable)?, Vec::new());
        data.try_reserve_exact(length as usize).map_err(|cause| unreadable(cause.into()))?;
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| file.take(length).read_to_end(&mut data))
            .map_err(unreadable)?;
        Ok(data)
    }

    /// Data must lie in the owner's folder. If the owner is a link, as in Hugging Face's cache, its data may also be
    /// a link into the folder where the owner really is.
    fn resolve(&self, location: &str) -> Result<PathBuf, String> {
        let outside = || "lies outside the model's folder".to_owned();
        if !Path::new(location)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err(outside());
        }
        let folder = folder_of(self.owner).canonicalize().map_err(unreadable)?;
        let path = folder.join(location).canonicalize().map_err(unreadable)?;
        let beside_target =
            || self.owner.canonicalize().is_ok_and(|target| path.starts_with(folder_of(&target)));
        if path.starts_with(folder) || beside_target() { Ok(path) } else { Err(outside()) }
    }
}

fn entry<'a>(tensor: &'a TensorProto, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

fn unreadable(cause: std::io::Error) -> String {
    format!("cannot be read: {cause}")
}

/// Saves a model with its larger tensors in a second file. That gets a name that no file has yet, so a model that is
/// replaced keeps its own data until the new one is whole.
pub(super) fn write_apart(mut model: ModelProto, path: &Path) -> Result<()> {
    let stem = path.file_name().unwrap_or_default().to_string_lossy();
    let names =
        [format!("{stem}.data")].into_iter().chain((1u64..).map(|number| format!("{stem}.{number}.data")));
    let is_free = |name: &String| path.with_file_name(name).symlink_metadata().is_err();
    let location = names.into_iter().find(is_free).expect("there are more names than files");
    let (mut parts, mut offset) = (Vec::<Bytes>::new(), 0);
    for tensor in model.tensors_mut() {
        let Some(data) = tensor.raw_data.take_if(|data| data.len() >= LEAST_EXTERNAL_BYTES) else { continue };
        let entries = [
            ("location", location.clone()),
            ("offset", offset.to_string()),
            ("length", data.len().to_string()),
        ];
        tensor.external_data = entries.map(|(key, value)| Entry { key: key.into(), value }).into();
        tensor.data_location = Some(EXTERNAL);
        offset += data.len();
        parts.push(data);
    }
    let data_path = path.with_file_name(location);
    files::write_whole(&data_path, |file| parts.iter().try_for_each(|part| file.write_all(part)))?;
    files::write_whole(path, |file| file.write_all(&prost::Message::encode_to_vec(&model)))
        .inspect_err(|_| drop(std::fs::remove_file(data_path)))
}

impl ModelProto {
    /// Every tensor that it holds, in graphs, nodes and functions.
    pub(super) fn tensors_mut(&mut self) -> impl Iterator<Item = &mut TensorProto> {
        let nodes = self.functions.iter_mut().flat_map(|function| &mut function.node);
        self.graph
            .iter_mut()
            .flat_map(|graph| graph.tensors_mut())
            .chain(nodes.flat_map(|node| node.tensors_mut()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Anchor, Model};
    use crate::onnx::File;
    use crate::{Array, DType};

    #[test]
    fn a_model_that_is_saved_apart_reads_back_whole_and_replaces_no_data() -> Result<()> {
        let mut model = Model::new();
        for (name, len) in [("large", 300), ("small", 3), ("second", 400)] {
            let values = Vec::from_iter((0..len).map(|at| (at * len) as f64));
            let weight = model.weight(name, &Array::from_f64(DType::F32, &[len], &values)?)?;
            model.anchor(weight, Anchor::Final)?;
        }
        let (file, folder) = (File::from_model(&model)?, tempfile::tempdir().unwrap());
        let path = folder.path().join("m.onnx");
        for data in ["m.onnx.data", "m.onnx.1.data"] {
            write_apart(file.proto.clone(), &path)?;
            let read = File::read(&path)?;
            assert_eq!(read.to_bytes(), file.to_bytes());
            assert!(read.external_files().eq([folder.path().join(data)]));
            assert_eq!(folder.path().join(data).metadata().unwrap().len(), 2800);
        }
        Ok(())
    }
}
