//! The command line's jobs, on models, arrays and runtimes that Python holds.

use std::ffi::OsString;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use tilewright::Array;
use tilewright::onnx::File;
use tilewright_cli::embedded::{self, Host};
use tilewright_properties::runtime::{Refusal, Runtime};

use crate::arrays::{from_named, from_numpy, to_named};
use crate::errors::exception;
use crate::waiting::interruptible;

/// The options of each command, as JSON.
#[pyfunction]
pub(crate) fn options() -> String {
    embedded::options().to_string()
}

/// Runs a command, and gives what it has to say as JSON.
#[pyfunction]
pub(crate) fn job(
    py: Python,
    words: Vec<OsString>,
    model: Option<&[u8]>,
    arrays: &Bound<PyDict>,
    runtime: Option<(String, Py<PyAny>)>,
) -> PyResult<String> {
    let model = py.detach(|| model.map(File::from_bytes).transpose()).map_err(exception)?;
    let runtime = runtime.map(|(name, answer)| Box::new(InProcess { name, answer }) as _);
    let host = Host { model, arrays: from_named(arrays)?, runtime, ..Host::default() };
    let outcome = interruptible(py, |stop| embedded::run(words, Host { stop: stop.clone(), ..host }))?;
    Ok(outcome.map_err(exception)?.to_string())
}

/// Saves arrays by name as a `.npz` file.
#[pyfunction]
pub(crate) fn write_arrays(path: std::path::PathBuf, arrays: &Bound<PyDict>) -> PyResult<()> {
    tilewright::arrays::write(path, &from_named(arrays)?).map_err(exception)
}

/// A runtime that is a Python function, behind `tilewright._worker.answer`.
struct InProcess {
    name: String,
    answer: Py<PyAny>,
}

impl InProcess {
    fn ask(
        &self,
        py: Python,
        model: &[u8],
        inputs: &[(String, Array)],
    ) -> PyResult<Result<Vec<Array>, Refusal>> {
        let answer = self.answer.bind(py).call1((PyBytes::new(py, model), to_named(py, inputs)?))?;
        let (kind, content): (String, Bound<PyAny>) = answer.extract()?;
        Ok(match &*kind {
            "outputs" => {
                Ok(content.try_iter()?.map(|it| from_numpy("an output", &it?)).collect::<PyResult<_>>()?)
            }
            "unsupported" => Err(Refusal::Unsupported(content.extract()?)),
            _ => Err(Refusal::Error(content.extract()?)),
        })
    }
}

impl Runtime for InProcess {
    fn run(&mut self, model: &[u8], inputs: &[(String, Array)]) -> Result<Vec<Array>, Refusal> {
        let ask = |py: Python| self.ask(py, model, inputs).map_err(|error| Refusal::Error(error.to_string()));
        Python::try_attach(ask).ok_or(Refusal::Died("Python is shutting down".into()))??
    }

    fn name(&self) -> String {
        self.name.clone()
    }
}
