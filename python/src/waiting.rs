//! Long work, without the GIL and without making Python deaf to Ctrl-C.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use pyo3::prelude::*;

/// How often the waiting thread lets Python handle its signals.
const GLANCE: Duration = Duration::from_millis(50);
/// That of a main thread, on which the libraries' limits of nesting were set.
const STACK_BYTES: usize = 8 << 20;

/// Runs `work` on a thread of its own, and waits for it without the GIL.
///
/// If a signal's handler raises, so does this, at once. `work` then finds its flag set and should end when it next
/// can; its result is dropped.
pub(crate) fn interruptible<T: Send + 'static>(
    py: Python,
    work: impl FnOnce(&Arc<AtomicBool>) -> T + Send + 'static,
) -> PyResult<T> {
    let (stop, (sender, receiver)) = (Arc::new(AtomicBool::new(false)), channel());
    let flag = stop.clone();
    let worker =
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || drop(sender.send(work(&flag))))?;
    py.detach(move || {
        loop {
            match receiver.recv_timeout(GLANCE) {
                Ok(result) => return Ok(result),
                Err(RecvTimeoutError::Timeout) => Python::attach(|py| py.check_signals())
                    .inspect_err(|_| stop.store(true, Ordering::Relaxed))?,
                Err(RecvTimeoutError::Disconnected) => {
                    std::panic::resume_unwind(worker.join().expect_err("only a panic leaves no result"))
                }
            }
        }
    })
}
