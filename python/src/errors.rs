//! The libraries' errors, as the exceptions of `tilewright.errors`.

use pyo3::prelude::*;
use tilewright::Error;
use tilewright_cli::embedded::DoesNotFit;

mod raised {
    pyo3::import_exception!(tilewright.errors, DeviceError);
    pyo3::import_exception!(tilewright.errors, DoesNotFit);
    pyo3::import_exception!(tilewright.errors, FileError);
    pyo3::import_exception!(tilewright.errors, InvalidInput);
    pyo3::import_exception!(tilewright.errors, Unsupported);
}

/// The exception for an error's kind, with its whole message.
pub(crate) fn exception(error: impl Into<anyhow::Error>) -> PyErr {
    let error = error.into();
    let message = format!("{error:#}");
    match error.chain().find_map(|cause| cause.downcast_ref::<Error>()) {
        Some(Error::Unsupported { .. }) => raised::Unsupported::new_err(message),
        Some(Error::OutOfMemory { .. } | Error::CompileLimit { .. }) => raised::DoesNotFit::new_err(message),
        Some(Error::File { .. }) => raised::FileError::new_err(message),
        Some(
            Error::Fault { .. }
            | Error::Trap { .. }
            | Error::Aborted { .. }
            | Error::Runaway { .. }
            | Error::Divergence { .. }
            | Error::BadPlan { .. },
        ) => raised::DeviceError::new_err(message),
        None if error.chain().any(|cause| cause.is::<DoesNotFit>()) => raised::DoesNotFit::new_err(message),
        None if error.chain().any(|cause| cause.is::<std::io::Error>()) => {
            raised::FileError::new_err(message)
        }
        _ => raised::InvalidInput::new_err(message),
    }
}
