//! What stands in for the terminal, the files and the signals while another program runs a command.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tilewright::Array;
use tilewright::onnx::File;
use tilewright_properties::runtime::Runtime;

thread_local! {
    static HOST: RefCell<Option<Host>> = const { RefCell::new(None) };
}

/// What a program hands to a command, besides its words.
#[derive(Default)]
pub struct Host {
    /// Taken for the file that the command names as its model.
    pub model: Option<File>,
    /// Inputs, besides those in files.
    pub arrays: Vec<(String, Array)>,
    /// Taken for the runtime that the command names.
    pub runtime: Option<Box<dyn Runtime + Send>>,
    /// Once this is set, the command ends when it next can, and saves nothing more than a signal would let it.
    pub stop: Arc<AtomicBool>,
    /// What the command would have printed on standard error as a notice or an error.
    pub notices: Vec<String>,
}

impl Host {
    /// Runs `command` on this thread with the host in place, and gives the notices too.
    pub(crate) fn during<T>(self, command: impl FnOnce() -> T) -> (T, Vec<String>) {
        HOST.set(Some(self));
        let result = command();
        (result, HOST.take().map(|host| host.notices).unwrap_or_default())
    }
}

/// `action` of this thread's host, if it has one.
pub fn with<T>(action: impl FnOnce(&mut Host) -> T) -> Option<T> {
    HOST.with_borrow_mut(|host| host.as_mut().map(action))
}

pub fn stop_flag() -> Option<Arc<AtomicBool>> {
    with(|host| host.stop.clone())
}

/// Ends the thread, without a message, if the host has stopped waiting for it.
pub fn leave_if_stopped(stop: Option<&AtomicBool>) {
    if stop.is_some_and(|stop| stop.load(Ordering::Relaxed)) {
        std::panic::resume_unwind(Box::new("interrupted"));
    }
}
