//! Starts another ONNX runtime, in the Python package's worker.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tilewright_properties::runtime::{Process, Runtime};

use crate::host;

#[derive(clap::Args)]
pub struct Launcher {
    /// The Python that has the runtime and the tilewright package
    #[arg(long, value_name = "PROGRAM", env = "TILEWRIGHT_PYTHON", default_value = "python3")]
    python: PathBuf,
}

impl Launcher {
    pub fn start(
        &self,
        name: &str,
        patience: Duration,
        stop: Arc<AtomicBool>,
    ) -> anyhow::Result<Box<dyn Runtime + Send>> {
        if let Some(own) = host::with(|host| host.runtime.take()).flatten() {
            return Ok(own);
        }
        let mut command = Command::new(&self.python);
        command.args(["-m", "tilewright._worker", name]);
        Ok(Box::new(Process::start(command, stop)?.patience(patience)))
    }
}
