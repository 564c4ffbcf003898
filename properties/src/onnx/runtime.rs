//! The kernels' properties, of anything that runs ONNX models.

use std::fmt;
use std::sync::Arc;

use proptest::strategy::{NewTree, Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use tilewright::{Array, DType, Error};

use super::{Expressible, OnnxCase};
use crate::bound::Accuracy;
use crate::device::values::numbers;
use crate::strategy::Types;
use crate::{AnyProperty, Check, Failure, Property};

/// The most cases that are drawn for one that can be handed over.
const DRAWS: usize = 12;

/// What a runtime makes of a case: the model's outputs in order, or `None` if it says that it lacks the type, the
/// operator or the attribute.
pub type Answer = Result<Option<Vec<Array>>, Failure>;

type Run = dyn Fn(&OnnxCase) -> Answer + Send + Sync;

/// The properties of the forward kernels, and of the ops that have no kernel of their own, each with its cases handed to `run` as ONNX models.
///
/// Sums may be in any order, and are in f32. `accuracy` covers each transcendental function, activation and softmax,
/// and each division, which may be a product with the reciprocal. The norms' bounds follow ONNX's formula, which
/// subtracts the mean first. The types are f32, f16, u8, i32, u32, i64 and bool; [`on_runtime_with`] chooses others.
/// A case that ONNX cannot express is drawn again. One that the runtime declines is [skipped](Check::skip).
///
/// These are the kernels' own cases, which reach large sizes. A [`Survey`](crate::runtime::Survey) reaches every
/// operator and attribute, needs no `accuracy`, and grades what it finds.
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

impl Runtime {
    fn takes(&self, case: &OnnxCase) -> bool {
        let mut arrays = case.inputs.iter().chain(case.outputs.iter().map(|output| &output.rounded));
        arrays.all(|array| self.types.contains(&array.dtype()))
    }
}

/// Draws again while a case would be skipped. Unlike a filter it never gives up, and it leaves shrinking alone.
struct Preferring<S, F> {
    strategy: S,
    is_of_use: F,
}

impl<S: Strategy, F: Fn(&S::Value) -> bool> Strategy for Preferring<S, F> {
    type Tree = S::Tree;
    type Value = S::Value;

    fn new_tree(&self, runner: &mut TestRunner) -> NewTree<Self> {
        for _ in 1..DRAWS {
            let tree = self.strategy.new_tree(runner)?;
            if (self.is_of_use)(&tree.current()) {
                return Ok(tree);
            }
        }
        self.strategy.new_tree(runner)
    }
}

impl<S: fmt::Debug, F> fmt::Debug for Preferring<S, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.strategy.fmt(f)
    }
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
        let is_of_use = |case: &P::Case| {
            self.property.to_onnx(case, self.runtime.accuracy).is_ok_and(|case| self.runtime.takes(&case))
        };
        Preferring { strategy: self.property.strategy(), is_of_use }
    }

    fn runtime(&self) -> Option<&str> {
        Some("another ONNX runtime")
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
                check.skip("cases that ONNX cannot express");
                return Ok(());
            }
            case => case?,
        };
        if !self.runtime.takes(&case) {
            check.skip("cases of other types");
            return Ok(());
        }
        if check.is_explaining() {
            case.model().nodes().for_each(|node| check.note(|| format!("ONNX node: {node}")));
            for (port, values) in case.model().inputs().iter().zip(case.inputs()) {
                check.input(&format!("{}: {}", port.name(), values.dtype()), &numbers(values));
            }
        }
        let Some(results) = (self.runtime.run)(&case)? else {
            check.skip("cases that the runtime declines");
            return Ok(());
        };
        check.count("cases run", 1);
        case.judge(&results, check)
    }
}
