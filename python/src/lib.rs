//! `tilewright._native`: what the Python package needs of the libraries.

mod arrays;
mod errors;
mod jobs;
mod running;
mod session;
mod waiting;

use pyo3::prelude::*;

/// The command line, which gives its exit status.
#[pyfunction]
fn main(py: Python, words: Vec<std::ffi::OsString>) -> u8 {
    py.detach(|| tilewright_cli::main(words))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(jobs::job, module)?)?;
    module.add_function(wrap_pyfunction!(jobs::options, module)?)?;
    module.add_function(wrap_pyfunction!(jobs::write_arrays, module)?)?;
    module.add_class::<session::Session>()?;
    running::register(module)?;
    Ok(())
}
