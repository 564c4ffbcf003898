//! What is asked of a runtime.

use std::fmt;
use std::time::Duration;

use tilewright::Array;

use crate::harness::catching;

/// Anything that runs ONNX models. A closure with the signature of [`run`](Self::run) is one, and a
/// [`Process`](super::Process) keeps one where its crashes do no harm.
pub trait Runtime {
    /// The outputs, in order, of the model that these bytes encode. `inputs` are in the model's order too.
    fn run(&mut self, model: &[u8], inputs: &[(String, Array)]) -> Result<Vec<Array>, Refusal>;

    /// Its name and version, for reports.
    fn name(&self) -> String {
        "the runtime".into()
    }
}

impl<F: FnMut(&[u8], &[(String, Array)]) -> Result<Vec<Array>, Refusal>> Runtime for F {
    fn run(&mut self, model: &[u8], inputs: &[(String, Array)]) -> Result<Vec<Array>, Refusal> {
        self(model, inputs)
    }
}

/// Why a runtime gave no outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Refusal {
    /// It says that it lacks the operator, the attribute or the type. That is counted, and is no finding.
    Unsupported(String),
    /// Any other error.
    Error(String),
    /// Its process ended, or it panicked.
    Died(String),
    /// It was given up on after this long.
    Hung(Duration),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsupported(message) => write!(f, "it declines: {message}"),
            Self::Error(message) => write!(f, "it raises {message}"),
            Self::Died(how) => write!(f, "it dies: {how}"),
            Self::Hung(patience) => write!(f, "it has not ended after {patience:?}"),
        }
    }
}

impl std::error::Error for Refusal {}

/// [`Runtime::run`], with a panic as a death.
pub(crate) fn ask(
    runtime: &mut dyn Runtime,
    model: &[u8],
    inputs: &[(String, Array)],
) -> Result<Vec<Array>, Refusal> {
    let mut answer = Ok(Vec::new());
    let mut run = || {
        answer = runtime.run(model, inputs);
        Ok(())
    };
    catching(&mut run).map_err(|panic| Refusal::Died(panic.to_string()))?;
    answer
}
