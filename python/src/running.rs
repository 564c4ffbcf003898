//! The running error analysis behind `check`, on NumPy's arrays.
//!
//! A tensor crosses as a pair: its f64 values, and its errors or None. Both are in row-major order.

use ndarray::ArrayD;
use numpy::{IntoPyArray, PyArray1, PyArrayDyn, PyReadonlyArrayDyn, PyUntypedArrayMethods};
use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use tilewright::DType;
use tilewright_properties::bound::running::{self, Rules, Sample, Terms, Tracked, Verdict, View};
use tilewright_properties::bound::{Function, Leeway};
use tilewright_properties::data::{Data, Kind};
use tilewright_properties::{Accuracy, Float};

use crate::errors::exception;

type Plane<'py> = PyReadonlyArrayDyn<'py, f64>;
type Given<'py> = (Plane<'py>, Option<Plane<'py>>);
type Made<'py> = (Bound<'py, PyArrayDyn<f64>>, Option<Bound<'py, PyArrayDyn<f64>>>);

struct Contiguous<'py>(Plane<'py>);

impl AsRef<[f64]> for Contiguous<'_> {
    fn as_ref(&self) -> &[f64] {
        self.0.as_slice().expect("a step gives a contiguous array")
    }
}

fn view<'a>((values, errors): &'a Given) -> PyResult<View<'a>> {
    Ok(View::new(
        values.shape(),
        values.as_slice()?,
        errors.as_ref().map(|errors| errors.as_slice()).transpose()?,
    ))
}

fn made(py: Python, Tracked { shape, values, errors }: Tracked) -> Made {
    let plane =
        |plane| ArrayD::from_shape_vec(&*shape, plane).expect("a plane has its shape").into_pyarray(py);
    (plane(values), errors.map(plane))
}

fn named<T: DeserializeOwned>(name: &str) -> PyResult<T> {
    T::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(name)).map_err(exception)
}

fn dtype(name: &str) -> PyResult<DType> {
    let found = DType::ALL.iter().find(|dtype| dtype.numpy_name() == name);
    found.copied().ok_or_else(|| exception(tilewright::Error::unsupported(name, "this type has no bound")))
}

fn float(name: &str) -> PyResult<Float> {
    let dtype = dtype(name)?;
    let found = Float::ALL.iter().find(|float| float.dtype() == dtype);
    found.copied().ok_or_else(|| exception(tilewright::Error::unsupported(name, "it is not f32 or narrower")))
}

/// The shortcuts that a kernel takes.
#[pyclass(frozen, name = "Leeway", module = "tilewright._native")]
struct PyLeeway(Leeway);

#[pymethods]
impl PyLeeway {
    #[new]
    fn new(
        functions: Vec<(String, f64, f64)>,
        products: Option<&str>,
        sums: Option<&str>,
        intermediates: Option<&str>,
    ) -> PyResult<Self> {
        let mut leeway = Leeway::default();
        for (function, relative, absolute) in functions {
            let accuracy = Accuracy::default().ulps(relative / f64::from(f32::EPSILON)).absolute(absolute);
            leeway = leeway.function(named::<Function>(&function)?, accuracy);
        }
        leeway = match products {
            None => leeway,
            Some("tf32") => leeway.tf32_products(),
            Some(name) => leeway.products_in(float(name)?),
        };
        leeway = sums.map(float).transpose()?.map_or(leeway, |float| leeway.sums_in(float));
        Ok(Self(intermediates.map(float).transpose()?.map_or(leeway, |float| leeway.intermediates_in(float))))
    }

    fn rules(&self, result: &str, trusting: bool, sums_in_result: bool) -> PyResult<PyRules> {
        let (result, rules) = dtype(result).map(|result| (result, Rules::new(result, &self.0, trusting)))?;
        Ok(PyRules(if sums_in_result { rules.summing_in(result) } else { rules }))
    }
}

/// The arithmetic of a step that gives one type.
#[pyclass(frozen, name = "Rules", module = "tilewright._native")]
struct PyRules(Rules);

#[pymethods]
impl PyRules {
    fn elementwise<'py>(
        &self,
        py: Python<'py>,
        function: &str,
        operands: Vec<Given>,
        shape: Vec<usize>,
    ) -> PyResult<Made<'py>> {
        let (function, operands) =
            (named(function)?, operands.iter().map(view).collect::<PyResult<Vec<_>>>()?);
        Ok(made(py, py.detach(|| self.0.elementwise(function, &operands, &shape))))
    }

    fn reduce<'py>(&self, py: Python<'py>, fold: &str, x: Given) -> PyResult<Made<'py>> {
        let (fold, x) = (named(fold)?, view(&x)?);
        Ok(made(py, py.detach(|| self.0.reduce(fold, x))))
    }

    fn scan<'py>(&self, py: Python<'py>, fold: &str, x: Given) -> PyResult<Made<'py>> {
        let (fold, x) = (named(fold)?, view(&x)?);
        Ok(made(py, py.detach(|| self.0.scan(fold, x))))
    }

    fn softmax<'py>(&self, py: Python<'py>, x: Given, log: bool) -> PyResult<Made<'py>> {
        let x = view(&x)?;
        Ok(made(py, py.detach(|| self.0.softmax(x, log))))
    }

    /// `step` gets a flat array for each operand. Without a count of `terms` it is a plain sum.
    fn multilinear<'py>(
        &self,
        operands: Vec<Given>,
        terms: Option<usize>,
        shape: Vec<usize>,
        step: &Bound<'py, PyAny>,
    ) -> PyResult<Made<'py>> {
        let (py, operands) = (step.py(), operands.iter().map(view).collect::<PyResult<Vec<_>>>()?);
        let terms =
            terms.map_or(Terms::Plain, if operands.len() == 1 { Terms::Weighted } else { Terms::Products });
        let step = |planes: Vec<Vec<f64>>| -> PyResult<_> {
            let planes = Vec::from_iter(planes.into_iter().map(|plane| plane.into_pyarray(py)));
            Ok(Contiguous(step.call1((planes,))?.extract()?))
        };
        Ok(made(py, self.0.multilinear(&operands, terms, &shape, step)?))
    }
}

#[pyfunction]
fn position_of_extreme<'py>(py: Python<'py>, x: Given, greatest: bool) -> PyResult<Made<'py>> {
    let x = view(&x)?;
    Ok(made(py, py.detach(|| running::position_of_extreme(x, greatest))))
}

#[pyfunction]
fn sort<'py>(py: Python<'py>, x: Given, descending: bool, stable: bool) -> PyResult<Made<'py>> {
    let x = view(&x)?;
    Ok(made(py, py.detach(|| running::sorted(x, descending, stable))))
}

/// The count of wrong elements; the index, share and bound of the worst; and the rest of the [`Verdict`].
type Judged = (usize, Vec<(usize, f64, f64)>, f64, usize, usize);

#[pyfunction]
fn judge(py: Python, got: Plane, expected: Given) -> PyResult<Judged> {
    let (got, expected) = (got.as_slice()?, view(&expected)?);
    let Verdict { wrong, strays, worst, vague, nan } = py.detach(|| Verdict::new(got, expected));
    Ok((
        wrong,
        strays.iter().map(|stray| (stray.index, stray.share, stray.limit)).collect(),
        worst,
        vague,
        nan,
    ))
}

/// `specials` are sprinkled into about every other row of `width`.
#[pyfunction]
#[expect(clippy::too_many_arguments, reason = "Python passes them by position")]
fn sample_floats<'py>(
    py: Python<'py>,
    kind: &str,
    seed: u32,
    name: &str,
    len: usize,
    width: usize,
    format: &str,
    specials: Vec<f64>,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let mut values = named::<Sample>(kind)?.floats(seed, name, len, float(format)?);
    if !specials.is_empty() {
        running::sprinkle(&mut values, &specials, 2 * width, seed, name);
    }
    Ok(values.into_pyarray(py))
}

/// From `low` to `high` inclusive.
#[pyfunction]
fn sample_integers<'py>(
    py: Python<'py>,
    seed: u32,
    name: &str,
    len: usize,
    low: i64,
    high: i64,
) -> Bound<'py, PyArray1<i64>> {
    Data::new(Kind::Unit, seed).integers(name, len, low, high).into_pyarray(py)
}

pub(crate) fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<PyLeeway>()?;
    module.add_class::<PyRules>()?;
    module.add_function(wrap_pyfunction!(position_of_extreme, module)?)?;
    module.add_function(wrap_pyfunction!(sort, module)?)?;
    module.add_function(wrap_pyfunction!(judge, module)?)?;
    module.add_function(wrap_pyfunction!(sample_floats, module)?)?;
    module.add_function(wrap_pyfunction!(sample_integers, module)?)
}
