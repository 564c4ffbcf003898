//! An ONNX model, compiled for each set of inputs that it meets.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tilewright::Array;
use tilewright::onnx::{Dim, File, Inputs, Runner};
use tilewright_cli::embedded::{self, DeviceArgs};

use crate::arrays::{from_named, to_named};
use crate::errors::exception;
use crate::waiting::interruptible;

#[derive(FromPyObject)]
enum Source {
    Bytes(pyo3::pybacked::PyBackedBytes),
    Path(PathBuf),
}

#[derive(IntoPyObject)]
enum Length {
    Fixed(usize),
    Named(Option<String>),
}

/// A name, a type and a shape.
type Port = (String, &'static str, Option<Vec<Length>>);

/// What `tilewright.Session` is built on.
#[pyclass(frozen, module = "tilewright._native")]
pub(crate) struct Session(Arc<Shared>);

/// A run that Ctrl-C has abandoned holds on to this until it ends.
struct Shared {
    file: File,
    device: DeviceArgs,
    runners: Mutex<Vec<Runner>>,
}

struct Run {
    outputs: Vec<(String, Array)>,
    cycles: u64,
    has_compiled: bool,
    notices: Vec<String>,
}

impl Shared {
    fn run(&self, arrays: Vec<(String, Array)>) -> anyhow::Result<Run> {
        let mut inputs = Inputs::new(&self.file);
        arrays.iter().try_for_each(|(name, values)| inputs.insert(name, values))?;
        inputs.check_complete()?;
        let mut notices = inputs.notices().to_vec();
        let mut runners = self.runners.lock().unwrap_or_else(PoisonError::into_inner);
        let found = runners.iter().position(|runner| runner.suits(&inputs));
        let index = found.unwrap_or(runners.len());
        if found.is_none() {
            let imported = self.file.import(&self.device.import_options().inputs(&inputs))?;
            notices.extend_from_slice(imported.notices());
            runners
                .push(Runner::new(imported, &self.device.options()?).map_err(|it| self.device.explain(it))?);
        }
        let runner = &mut runners[index];
        let before = runner.session().profile().cycles().total();
        let outputs = runner.run(&inputs)?;
        let cycles = runner.session().profile().cycles().total() - before;
        Ok(Run { outputs, cycles, has_compiled: found.is_none(), notices })
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, model: Source, words: Vec<OsString>) -> PyResult<Self> {
        let open = || {
            let device = embedded::device(words)?;
            drop(device.options()?);
            let file = match model {
                Source::Bytes(bytes) => File::from_bytes(&bytes)?,
                Source::Path(path) => File::read(path)?,
            };
            file.check_supported()?;
            anyhow::Ok(Shared { file, device, runners: Mutex::default() })
        };
        Ok(Self(Arc::new(interruptible(py, |_| open())?.map_err(exception)?)))
    }

    fn inputs(&self) -> Vec<Port> {
        let length = |dim: &Dim| match dim {
            Dim::Fixed(length) => Length::Fixed(*length),
            Dim::Named(name) => Length::Named(Some(name.clone())),
            _ => Length::Named(None),
        };
        let ports = self.0.file.inputs().into_iter();
        ports
            .map(|it| {
                (
                    it.name().into(),
                    it.dtype().numpy_name(),
                    it.shape().map(|it| it.iter().map(length).collect()),
                )
            })
            .collect()
    }

    fn outputs(&self) -> Vec<String> {
        self.0.file.outputs()
    }

    /// The outputs, the estimated cycles, whether it had to compile, and the notices.
    fn run<'py>(
        &self,
        py: Python<'py>,
        arrays: &Bound<PyDict>,
    ) -> PyResult<(Bound<'py, PyDict>, u64, bool, Vec<String>)> {
        let (shared, arrays) = (self.0.clone(), from_named(arrays)?);
        let run = interruptible(py, move |_| shared.run(arrays))?.map_err(exception)?;
        Ok((to_named(py, &run.outputs)?, run.cycles, run.has_compiled, run.notices))
    }

    fn clear(&self, py: Python) -> PyResult<()> {
        let shared = self.0.clone();
        interruptible(py, move |_| shared.runners.lock().unwrap_or_else(PoisonError::into_inner).clear())
    }
}
