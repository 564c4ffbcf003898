//! A runtime in a child process, which is started again when it dies or hangs.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::json;
use tilewright::{Array, DType, Error};

use super::contract::{Refusal, Runtime};

const PATIENCE: Duration = Duration::from_secs(20);
/// Loading a large library from a cold disk is no hang.
const TO_START: Duration = Duration::from_secs(300);
const GLANCE: Duration = Duration::from_millis(50);
const MAX_HEADER_BYTES: u64 = 16 << 20;
/// How much of the end of its standard error goes into a report.
const LAST_WORDS: u64 = 2000;

/// A program that answers on its standard input and output, as `python -m tilewright._worker NAME` does.
///
/// A message is a line of JSON and then the bytes that it announces. An array is announced as
/// `{"name": "x", "dtype": "float32", "shape": [2, 3]}`, with NumPy's name for the type, and its elements follow in
/// row-major order and the host's byte order.
///
/// | From | Line | Bytes |
/// |---|---|---|
/// | The child, once | `{"ready": "its name and version"}` or `{"error": "why not"}` | |
/// | The parent | `{"model": LENGTH, "inputs": [ARRAY, ...]}` | The model, then each input |
/// | The child | `{"outputs": [ARRAY, ...]}`, `{"unsupported": "what"}` or `{"error": "what"}` | Each output |
///
/// The child should end when its standard input does.
#[derive(Debug)]
pub struct Process {
    command: Command,
    name: String,
    patience: Duration,
    stop: Arc<AtomicBool>,
    running: Option<Running>,
}

#[derive(Debug)]
struct Running {
    child: Child,
    messages: Receiver<io::Result<(Header, Vec<Array>)>>,
    log: File,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Header {
    Ready(String),
    Outputs(Vec<Announced>),
    Unsupported(String),
    Error(String),
}

#[derive(Debug, Serialize, Deserialize)]
struct Announced {
    #[serde(default)]
    name: String,
    dtype: String,
    shape: Vec<usize>,
}

impl Process {
    /// Starts the program, and waits until it is ready. Once `stop` is set, it is not waited for any more.
    ///
    /// # Errors
    /// If it cannot be started, or says that it cannot work.
    pub fn start(command: Command, stop: Arc<AtomicBool>) -> tilewright::Result<Self> {
        let mut process = Self { command, name: String::new(), patience: PATIENCE, stop, running: None };
        let started = process.restart();
        process.running =
            Some(started.map_err(|cause| Error::invalid("the runtime cannot be started", cause))?);
        Ok(process)
    }

    /// Gives up on a model after this long, by default 20 seconds.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    fn restart(&mut self) -> Result<Running, String> {
        let spawned = Running::spawn(&mut self.command);
        let mut running =
            spawned.map_err(|cause| format!("{}: {cause}", self.command.get_program().display()))?;
        match running.receive(TO_START, &self.stop).map_err(|refusal| refusal.to_string())?.0 {
            Header::Ready(name) => self.name = name,
            Header::Error(cause) | Header::Unsupported(cause) => return Err(cause),
            Header::Outputs(_) => return Err("it answers before it is asked".into()),
        }
        Ok(running)
    }
}

impl Runtime for Process {
    fn run(&mut self, model: &[u8], inputs: &[(String, Array)]) -> Result<Vec<Array>, Refusal> {
        let mut running = self.running.take().map_or_else(|| self.restart(), Ok).map_err(Refusal::Died)?;
        running.send(model, inputs).map_err(|_| running.died())?;
        let (header, outputs) = running.receive(self.patience, &self.stop)?;
        self.running = Some(running);
        match header {
            Header::Outputs(_) => Ok(outputs),
            Header::Unsupported(message) => Err(Refusal::Unsupported(message)),
            Header::Error(message) | Header::Ready(message) => Err(Refusal::Error(message)),
        }
    }

    fn name(&self) -> String {
        self.name.clone()
    }
}

impl Running {
    fn spawn(command: &mut Command) -> io::Result<Self> {
        let log = tempfile::tempfile()?;
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone()?).spawn()?;
        let mut output = BufReader::new(child.stdout.take().expect("it is piped"));
        let (sender, messages) = channel();
        let running = Self { child, messages, log };
        std::thread::Builder::new().spawn(move || {
            loop {
                let message = read_message(&mut output);
                let is_last = message.is_err();
                if sender.send(message).is_err() || is_last {
                    break;
                }
            }
        })?;
        Ok(running)
    }

    fn send(&mut self, model: &[u8], inputs: &[(String, Array)]) -> io::Result<()> {
        // The child shares the offset, so the log holds only what this model made it say.
        self.log.set_len(0)?;
        self.log.rewind()?;
        let announce = |(name, values): &(String, Array)| Announced {
            name: name.clone(),
            dtype: values.dtype().numpy_name().into(),
            shape: values.shape().to_vec(),
        };
        let mut input = BufWriter::new(self.child.stdin.as_mut().expect("it is piped"));
        let header = json!({ "model": model.len(), "inputs": Vec::from_iter(inputs.iter().map(announce)) });
        writeln!(input, "{header}")?;
        input.write_all(model)?;
        inputs.iter().try_for_each(|(_, values)| input.write_all(values.bytes()))?;
        input.flush()
    }

    fn receive(&mut self, patience: Duration, stop: &AtomicBool) -> Result<(Header, Vec<Array>), Refusal> {
        let start = Instant::now();
        while start.elapsed() < patience && !stop.load(Ordering::Relaxed) {
            match self.messages.recv_timeout(GLANCE) {
                Ok(Ok(message)) => return Ok(message),
                Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
                    return Err(Refusal::Error(format!("an answer that cannot be read: {error}")));
                }
                Err(RecvTimeoutError::Timeout) => {}
                _ => return Err(self.died()),
            }
        }
        Err(Refusal::Hung(patience))
    }

    /// How it ended, and the last that it wrote. A process closes its pipes just before it ends.
    fn died(&mut self) -> Refusal {
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && start.elapsed() < PATIENCE / 4 {
            std::thread::sleep(GLANCE / 10);
        }
        let status = self.child.try_wait().ok().flatten();
        let status = status.map_or("it has closed its pipes".into(), |status| status.to_string());
        let (length, mut words) = (self.log.metadata().map_or(0, |log| log.len()), Vec::new());
        let start = SeekFrom::Start(length.saturating_sub(LAST_WORDS));
        self.log.seek(start).and_then(|_| (&self.log).take(LAST_WORDS).read_to_end(&mut words)).ok();
        Refusal::Died(format!("{status}\n{}", String::from_utf8_lossy(&words)).trim_end().to_owned())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

fn read_message(output: &mut BufReader<ChildStdout>) -> io::Result<(Header, Vec<Array>)> {
    let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
    let mut line = Vec::new();
    if output.take(MAX_HEADER_BYTES).read_until(b'\n', &mut line)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let header = serde_json::from_slice(&line).map_err(|cause| invalid(cause.to_string()))?;
    let Header::Outputs(announced) = &header else { return Ok((header, Vec::new())) };
    let mut arrays = Vec::new();
    for Announced { dtype: name, shape, .. } in announced {
        let dtype = DType::ALL.iter().copied().find(|dtype| dtype.numpy_name() == name);
        let dtype = dtype.ok_or_else(|| invalid(format!("an output is of {name}")))?;
        let length = shape.iter().fold(dtype.size() as u64, |all, &axis| all.saturating_mul(axis as u64));
        // Memory is taken as the bytes arrive, whatever was announced.
        let mut bytes = Vec::new();
        if (output.take(length).read_to_end(&mut bytes)? as u64) < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        arrays.push(Array::from_bytes(dtype, shape, &bytes).map_err(|cause| invalid(cause.to_string()))?);
    }
    Ok((header, arrays))
}
