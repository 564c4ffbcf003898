//! NumPy's arrays and ours. The elements cross as bytes, since rust-numpy knows neither bf16 nor FP8.

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tilewright::{Array, DType, Error};

use crate::errors::exception;

/// A copy of anything that `numpy.asarray` takes. `what` names it in an error.
pub(crate) fn from_numpy(what: &str, values: &Bound<PyAny>) -> PyResult<Array> {
    let parts = values.py().import("tilewright._arrays")?.call_method1("take_apart", (values,))?;
    let (name, shape, bytes): (String, Vec<usize>, Option<PyReadonlyArray1<u8>>) = parts.extract()?;
    let Some((&dtype, bytes)) = DType::ALL.iter().find(|dtype| dtype.numpy_name() == name).zip(bytes) else {
        return Err(exception(Error::unsupported(what, format!("arrays of {name} are not supported"))));
    };
    Array::from_bytes(dtype, &shape, bytes.as_slice()?).map_err(exception)
}

/// A copy that NumPy owns.
pub(crate) fn to_numpy<'py>(py: Python<'py>, values: &Array) -> PyResult<Bound<'py, PyAny>> {
    let parts = (values.dtype().numpy_name(), values.shape(), PyArray1::from_slice(py, values.bytes()));
    py.import("tilewright._arrays")?.call_method1("put_together", parts)
}

/// [`from_numpy`] for each of a model's inputs.
pub(crate) fn from_named(arrays: &Bound<PyDict>) -> PyResult<Vec<(String, Array)>> {
    let convert = |(name, values): (Bound<PyAny>, Bound<PyAny>)| {
        let name: String = name.extract()?;
        let values = from_numpy(&format!("input '{name}'"), &values)?;
        Ok((name, values))
    };
    arrays.iter().map(convert).collect()
}

pub(crate) fn to_named<'py>(py: Python<'py>, arrays: &[(String, Array)]) -> PyResult<Bound<'py, PyDict>> {
    let named = PyDict::new(py);
    arrays.iter().try_for_each(|(name, values)| named.set_item(name, to_numpy(py, values)?))?;
    Ok(named)
}
