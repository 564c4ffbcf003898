//! Whether a model keeps its accuracy on the device and, if not, where it loses it.
//!
//! A [`Comparison`] reads every op's output from the device and asks two things of it. Given the device's own
//! inputs, is it within the op's derived bound? And how far is it by now from a run of the model in f64?
//!
//! ```
//! use tilewright::kernels::Unary;
//! use tilewright::model::{Anchor, Model, Options};
//! use tilewright::{Array, DType, Target};
//! use tilewright_properties::compare::Comparison;
//!
//! let mut model = Model::new();
//! let x = model.input("x", DType::F16, &[2])?;
//! let squares = model.named("square", |model| model.unary(Unary::Square, x))?;
//! let sizes = model.named("root", |model| model.unary(Unary::Sqrt, squares))?;
//! model.anchor(sizes, Anchor::Final)?;
//!
//! let inputs = [(x, Array::from_f64(DType::F16, &[2], &[3.0, 300.0])?)];
//! let account = Comparison::new(&model, &Options::new(Target::mk2().with_tiles(4)?)).run(&inputs)?;
//! assert!(!account.passed());
//! assert_eq!(account.first_overflow().unwrap().name, "square");
//! # Ok::<(), tilewright::Error>(())
//! ```

mod account;
mod blame;
mod device;
mod distance;
mod elsewhere;
mod inputs;
mod judge;
mod nodes;
mod onnx;
mod page;
mod reference;
mod shares;
mod text;

use std::any::Any;
use std::fmt;

pub(crate) use account::number;
pub use account::{Account, Element, Elements, NodeAccount, OutputAccount, Tolerance, Verdict};
use blame::Ledger;
use device::Observer;
pub(crate) use distance::Distance;
pub use elsewhere::{RuntimeAccount, RuntimeNode, RuntimeOutput, RuntimeVerdict, on_runtime};
pub use inputs::seeded_inputs;
use judge::Judge;
use ndarray::ArrayD;
use nodes::Node;
pub use onnx::onnx;
pub(crate) use reference::run_in_f64;
use reference::{Original, Reference};
pub(crate) use text::{figure, percent};
use tilewright::model::{Model, Op, OpKind, Operator, Options, TensorId};
use tilewright::{Array, Result};

use crate::bound::Bounded;
use crate::evaluate::{Arithmetic, Step};

type Formula<'a> = dyn Fn(&dyn Any, &[ArrayD<f64>]) -> Option<Vec<ArrayD<Bounded>>> + Sync + 'a;
type Progress<'a> = dyn Fn(f64, &str) + Sync + 'a;

/// A diff of each of a model's ops against its f64 oracle, on one batch and one replica.
#[must_use]
pub struct Comparison<'a> {
    model: &'a Model,
    original: Option<Original<'a>>,
    options: Options,
    formulas: Formulas<'a>,
    progress: Box<Progress<'a>>,
}

/// The user's oracles for custom ops.
#[derive(Default)]
struct Formulas<'a>(Vec<Box<Formula<'a>>>);

impl Formulas<'_> {
    /// The ideal values and the f32 bounds of a custom op.
    fn apply(&self, op: &Op, step: &Step) -> Option<Vec<ArrayD<Bounded>>> {
        let OpKind::Custom(operator) = op.kind() else { return None };
        let inputs: Vec<_> = step.inputs().iter().map(|input| input.to_f64().into_owned()).collect();
        self.0.iter().find_map(|formula| formula(operator.as_ref(), &inputs))
    }
}

impl<'a> Comparison<'a> {
    /// A comparison of `model`, compiled and run with `options`.
    pub fn new(model: &'a Model, options: &Options) -> Self {
        let options = options.clone().replicas(1).batches_per_step(1);
        Self { model, original: None, options, formulas: Formulas::default(), progress: Box::new(|_, _| {}) }
    }

    /// Takes the f64 run from the model that this one was converted from, on that model's own `inputs`, so that the
    /// gathered error includes the rounding of weights and inputs. Tensors are matched by name.
    pub fn original(self, model: &'a Model, inputs: &'a [(TensorId, Array)]) -> Self {
        Self { original: Some(Original::by_names(self.model, model, inputs)), ..self }
    }

    /// Gives the custom op `O` an oracle; without one it goes unchecked. From the op and its inputs, `formula` works
    /// out each output on [`Bounded`] numbers, as the op's codelet does in f32.
    ///
    /// # Panics
    /// [`run`](Self::run) panics if the results do not have the shapes of the op's outputs.
    pub fn oracle<O: Operator>(
        mut self,
        formula: impl Fn(&O, &[ArrayD<f64>]) -> Vec<ArrayD<Bounded>> + Sync + 'a,
    ) -> Self {
        self.formulas
            .0
            .push(Box::new(move |operator, inputs| Some(formula(operator.downcast_ref()?, inputs))));
        self
    }

    /// Calls `progress` with the share of the nodes that is done, and what is under way.
    pub fn on_progress(self, progress: impl Fn(f64, &str) + Sync + 'a) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// Runs the model on `inputs`, which are as a session takes them. The bounds and the f64 run share rayon's current
    /// pool. The outputs are held to the default [`Tolerance`], until [`Account::with_tolerance`] sets another.
    ///
    /// # Errors
    /// Those of a session, such as that the model does not fit. A check that fails is not an error.
    pub fn run(&self, inputs: &[(TensorId, Array)]) -> Result<Account> {
        let Self { model, options, formulas, progress, .. } = self;
        progress(0.0, "running the model");
        let (unobserved, budget) = device::run(model, options, inputs)?;
        let options = &options.clone().chips(1).memory_budget(budget).tile_bytes(device::AMPLE_TILE_BYTES);
        let single =
            |(input, values): &(TensorId, Array)| Ok((*input, device::one_batch(model, *input, values)?));
        let inputs = &inputs.iter().map(single).collect::<Result<Vec<_>>>()?;

        let (nodes, itself) = (Node::all_of(model), Original::itself(model, inputs));
        let mut observer = Observer::new(model, &nodes, options, inputs);
        let original = self.original.as_ref().unwrap_or(&itself);
        let mut reference = Reference::new(original, &nodes, formulas)?;
        let judge = Judge { model, formulas, arithmetic: Arithmetic::of(options), options };
        let mut ledger = Ledger::new(model, (!judge.arithmetic.stochastic).then_some(unobserved));
        for (index, node) in nodes.iter().enumerate() {
            let done = index as f64 / nodes.len() as f64;
            observer.turn_to(index, || progress(done, "reading every op's output"))?;
            progress(done, &node.name);
            let (account, ideals) =
                rayon::join(|| judge.account(node, &observer), || reference.results_of(node, &observer));
            ledger.enter(node, account, ideals, &observer, &original.tensors)?;
        }
        Ok(ledger.close())
    }
}

impl fmt::Debug for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comparison")
            .field("model", self.model)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
