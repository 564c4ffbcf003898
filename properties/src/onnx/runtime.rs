//! The kernels' properties, of anything that runs ONNX models.

use std::sync::Arc;

use proptest::prelude::Strategy;
use tilewright::{Array, DType, Error};

use super::{Expressible, OnnxCase};
use crate::bound::Accuracy;
use crate::device::values::numbers;
use crate::strategy::Types;
use crate::{AnyProperty, Check, Failure, Property};

/// What a runtime makes of a case: the model's outputs in order, or `None` if it says that it lacks the type, the
/// operator or the attribute.
pub type Answer = Result<Option<Vec<Array>>, Failure>;

type Run = dyn Fn(&OnnxCase) -> Answer + Send + Sync;

/// The properties of the forward kernels, and of the ops that have no kernel of their own, each with its cases handed to `run` as ONNX models.
///
/// Sums may be in any order, and are in f32. `accuracy` covers each transcendental function, activation and softmax,
/// and each division, which may be a product with the reciprocal. The norms' bounds follow ONNX's formula, which
/// subtracts the mean first. The types are f32, f16, u8, i32, u32, i64 and bool; [`on_runtime_with`] chooses others.
/// A case that ONNX cannot express, or that the runtime declines, passes and is counted.
///
/// ```
/// use tilewright::model::{Anchor, Options, Session};
/// use tilewright::onnx::ImportOptions;
/// use tilewright_properties::{Accuracy, assert_holds, on_runtime};
///
/// // Here the runtime is tilewright's own importer.
/// let properties = on_runtime(Accuracy::default(), |case| {
///     let imported = case.model().import(&ImportOptions::default())?;
///     let (mut model, y) = (imported.model().clone(), imported.outputs()[0].1);
///     model.anchor(y, Anchor::Final)?;
///     let inputs: Vec<_> = imported.inputs().iter().map(|x| x.1).zip(case.inputs().to_vec()).collect();
///     let options = Options::new(tilewright::Target::mk2().with_tiles(4)?);
///     Ok(Some(vec![Session::new(&model, &options)?.run(&inputs)?.get(y)?.clone()]))
/// });
/// properties.into_iter().filter(|property| property.name() == "gather").for_each(assert_holds);
/// ```
pub fn on_runtime(
    accuracy: Accuracy,
    run: impl Fn(&OnnxCase) -> Answer + Send + Sync + 'static,
) -> Vec<AnyProperty> {
    let types = DType::ALL.iter().copied().filter(|&dtype| Types::Basic.has(dtype));
    on_runtime_with(&types.collect::<Vec<_>>(), accuracy, run)
}

/// [`on_runtime`], with the cases whose inputs and outputs are all of these `types`, such as [`DType::ALL`].
pub fn on_runtime_with(
    types: &[DType],
    accuracy: Accuracy,
    run: impl Fn(&OnnxCase) -> Answer + Send + Sync + 'static,
) -> Vec<AnyProperty> {
    let runtime = Runtime { types: types.into(), accuracy, run: Arc::new(run) };
    super::exporters().map(|exporter| exporter.on_runtime(runtime.clone())).collect()
}

#[derive(Clone)]
pub(crate) struct Runtime {
    types: Vec<DType>,
    accuracy: Accuracy,
    run: Arc<Run>,
}

/// It has the name and the cases of the property within, so the command line can export what it reports.
pub(super) struct OnRuntime<P> {
    pub(super) property: P,
    pub(super) runtime: Runtime,
}

impl<P: Expressible> Property for OnRuntime<P> {
    type Case = P::Case;

    fn name(&self) -> &str {
        self.property.name()
    }

    fn strategy(&self) -> impl Strategy<Value = P::Case> {
        self.property.strategy()
    }

    fn validate(&self, case: &P::Case) -> Result<(), String> {
        self.property.validate(case)
    }

    fn simpler(&self, case: &P::Case) -> Vec<P::Case> {
        self.property.simpler(case)
    }

    fn default_cases(&self) -> u64 {
        self.property.default_cases()
    }

    fn check(&self, case: &P::Case, check: &mut Check) -> Result<(), Failure> {
        let case = match self.property.to_onnx(case, self.runtime.accuracy) {
            Err(Error::Unsupported { .. }) => {
                check.count("cases that ONNX cannot express", 1);
                return Ok(());
            }
            case => case?,
        };
        let mut arrays = case.inputs.iter().chain(case.outputs.iter().map(|output| &output.rounded));
        if !arrays.all(|array| self.runtime.types.contains(&array.dtype())) {
            check.count("cases of other types", 1);
            return Ok(());
        }
        if check.is_explaining() {
            for (port, values) in case.model().inputs().iter().zip(case.inputs()) {
                check.input(&format!("{}: {}", port.name(), values.dtype()), &numbers(values));
            }
        }
        let results = (self.runtime.run)(&case)?;
        check.count(if results.is_some() { "cases run" } else { "cases that the runtime declines" }, 1);
        results.map_or(Ok(()), |results| case.judge(&results, check))
    }
}
