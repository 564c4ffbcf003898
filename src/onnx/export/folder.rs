//! A model with inputs and the outputs that are expected of it, in the layout of ONNX's own tests.

use std::path::Path;
use std::{fs, io};

use prost::Message;

use crate::error::{Error, Result};
use crate::numeric::Array;
use crate::onnx::File;
use crate::onnx::proto::TensorProto;

const MODEL: &str = "model.onnx";
const DATA: &str = "test_data_set_0";

impl File {
    /// Writes `model.onnx` into a folder, and beside it `test_data_set_0` with `input_N.pb` and `output_N.pb`: one
    /// array for each of [`File::inputs`] and [`File::outputs`], in their order. The two replace any of those names,
    /// once both are complete.
    pub fn save_test_case(
        &self,
        folder: impl AsRef<Path>,
        inputs: &[Array],
        outputs: &[Array],
    ) -> Result<()> {
        let input_names = Vec::from_iter(self.inputs().iter().map(|port| port.name().to_owned()));
        let mut tensors = Vec::new();
        for (kind, names, arrays) in [("input", input_names, inputs), ("output", self.outputs(), outputs)] {
            if names.len() != arrays.len() {
                let cause = format!("the model has {} {kind}s, not {}", names.len(), arrays.len());
                return Err(Error::invalid("test case", cause));
            }
            for (index, (name, array)) in names.iter().zip(arrays).enumerate() {
                tensors.push((format!("{kind}_{index}.pb"), TensorProto::from_array(name, array)));
            }
        }
        let folder = folder.as_ref();
        let write = || -> io::Result<()> {
            fs::create_dir_all(folder)?;
            let staging = tempfile::tempdir_in(folder)?;
            let staged = |name| staging.path().join(name);
            fs::write(staged(MODEL), self.to_bytes())?;
            fs::create_dir(staged(DATA))?;
            for (name, tensor) in &tensors {
                fs::write(staged(DATA).join(name), tensor.encode_to_vec())?;
            }
            fs::rename(staged(MODEL), folder.join(MODEL))?;
            if folder.join(DATA).exists() {
                fs::rename(folder.join(DATA), staged("replaced"))?;
            }
            fs::rename(staged(DATA), folder.join(DATA))
        };
        crate::files::uninterrupted(write)
            .map_err(|cause| Error::File { path: folder.into(), cause: cause.to_string() })
    }
}
