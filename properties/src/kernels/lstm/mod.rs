//! The LSTM's three passes, each checked step by step from the device's saved state, and a short training step
//! checked end to end.

mod arithmetic;
mod case;
mod host;
mod judge;
mod kernel;
mod large;
mod onnx;
pub(crate) mod op;
mod run;
#[cfg(test)]
mod tests;

use case::{Case, Problem, Variant};
pub use host::{HostLstm, LstmOperands};
use judge::{CARRIED, Expected, INITIAL, LAST, Named, SAVED, STEP_GRADIENTS, named};
pub(crate) use kernel::Ours;
pub use kernel::{LstmCall, LstmKernel};
use ndarray::Ix3;
use proptest::prelude::Strategy;
use proptest::sample::select;
use run::Passes;

use crate::data::{Data, Kind};
use crate::device::Outputs;
use crate::strategy::Types;
use crate::{Check, Failure, Float, Property};

/// Bounds that are carried through more steps than this say little in f16.
const TRAINING_STEPS: usize = 3;
const MOST_STEPS: usize = 13;

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    Backward,
    Update,
    Training,
}

/// One of the four properties of an [`LstmKernel`].
pub struct Lstm {
    pass: Pass,
    kernel: Box<dyn LstmKernel>,
    types: Types,
}

impl Lstm {
    /// `lstm_forward`: each step follows from the state that the step before it saved, and saving changes no bit.
    pub fn forward(kernel: impl LstmKernel) -> Self {
        Self { pass: Pass::Forward, kernel: Box::new(kernel), types: Types::Basic }
    }

    /// `lstm_backward`: each step follows from the saved activations and the gradients carried into it, and saving
    /// those changes no bit.
    pub fn backward(kernel: impl LstmKernel) -> Self {
        Self { pass: Pass::Backward, kernel: Box::new(kernel), types: Types::Basic }
    }

    /// `lstm_update`: the deltas and the update, alone or fused, follow from the states and the gate gradients.
    pub fn update(kernel: impl LstmKernel) -> Self {
        Self { pass: Pass::Update, kernel: Box::new(kernel), types: Types::Basic }
    }

    /// `lstm_training`: all three passes over at most three steps follow from the inputs alone.
    pub fn training(kernel: impl LstmKernel) -> Self {
        Self { pass: Pass::Training, kernel: Box::new(kernel), types: Types::Basic }
    }

    /// Gives the kernel bf16 too, besides f32 and f16.
    #[must_use]
    pub fn every_type(self) -> Self {
        Self { types: Types::All, ..self }
    }

    /// Runs the kernel, and works out what its outputs should be.
    fn trial(&self, problem: &Problem, check: &mut Check) -> Result<(Outputs, Named), Failure> {
        let (case, kernel) = (problem.case, &*self.kernel);
        let as_given = |outputs: &Outputs, names: &[&str]| -> Result<Vec<Expected<Ix3>>, Failure> {
            Ok(problem.read(outputs, names)?.iter().map(Expected::exactly).collect())
        };
        let passes = match (self.pass, case.variant) {
            (Pass::Forward, _) => Passes::Forward,
            (Pass::Backward, _) => Passes::Backward { save_carried: true },
            (Pass::Update, Variant::Saving) => Passes::Deltas,
            (Pass::Update, Variant::Lean) => Passes::Update,
            (Pass::Update, Variant::Leanest) | (Pass::Training, _) => Passes::Training,
        };
        let outputs = problem.run(kernel, passes, check)?;
        let expected = match self.pass {
            Pass::Forward => {
                let forward = problem.expect_forward(Some(&problem.read_states(&outputs, &SAVED)?));
                [named(&SAVED, forward.saved), named(&LAST, forward.last)].concat()
            }
            Pass::Backward => {
                let saved = as_given(&outputs, &SAVED[..if case.cell.clip.is_some() { 11 } else { 7 }])?;
                let backward =
                    problem.expect_backward(&saved, Some(&problem.read_states(&outputs, &CARRIED)?));
                let (steps, carried) =
                    (named(&STEP_GRADIENTS, backward.steps), named(&CARRIED, backward.carried));
                [steps, carried, named(&INITIAL, backward.initial)].concat()
            }
            Pass::Update if passes == Passes::Training => {
                let (states, gates) =
                    (as_given(&outputs, &SAVED[..2])?, as_given(&outputs, &STEP_GRADIENTS[1..])?);
                problem.expect_update(&states, &gates, Some(case.rate))
            }
            Pass::Update => {
                let (states, gates) = problem.free_history();
                let gates: Vec<_> =
                    gates.outer_iter().map(|gate| Expected::exactly(&gate.to_owned())).collect();
                let states = [&states.output, &states.cell].map(Expected::exactly);
                problem.expect_update(&states, &gates, (passes == Passes::Update).then_some(case.rate))
            }
            Pass::Training => {
                let forward = problem.expect_forward(None);
                let backward = problem.expect_backward(&forward.saved, None);
                let weights = problem.expect_update(&forward.saved, &backward.steps[1..], Some(case.rate));
                let results = [named(&SAVED[..1], forward.saved), named(&LAST, forward.last)];
                let gradients =
                    [named(&STEP_GRADIENTS[..1], backward.steps), named(&INITIAL, backward.initial)];
                [results.concat(), gradients.concat(), weights].concat()
            }
        };
        Ok((outputs, expected))
    }

    /// If the case asks for it, runs the pass again saving less, and requires the same bits.
    fn compare_unsaved(&self, problem: &Problem, saving: &Outputs, check: &mut Check) -> Result<(), Failure> {
        let (passes, names) = match (self.pass, problem.case.variant) {
            (Pass::Forward, Variant::Lean) => (Passes::Sequence, [&LAST, &SAVED[..1]].concat()),
            (Pass::Forward, Variant::Leanest) => (Passes::LastState, LAST.to_vec()),
            (Pass::Backward, Variant::Lean) => {
                (Passes::Backward { save_carried: false }, [&INITIAL[..], &STEP_GRADIENTS].concat())
            }
            _ => return Ok(()),
        };
        let lean = problem.run(&*self.kernel, passes, check)?;
        check.count("second runs that save less", 1);
        names.into_iter().try_for_each(|name| {
            check.same_bits(name, "what is saved", &saving.array(name).to_f64(), &lean.array(name).to_f64())
        })
    }
}

impl Property for Lstm {
    type Case = Case;

    fn name(&self) -> &str {
        match self.pass {
            Pass::Forward => "lstm_forward",
            Pass::Backward => "lstm_backward",
            Pass::Update => "lstm_update",
            Pass::Training => "lstm_training",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        if self.pass == Pass::Training {
            // Wilder data leaves a carried bound nothing to say; the other three properties have it.
            let kinds = select(&[Kind::Exact, Kind::Unit, Kind::Unit, Kind::Positive, Kind::Moderate][..]);
            return Case::any(self.types, TRAINING_STEPS, true, Data::of(kinds)).boxed();
        }
        Case::any(self.types, MOST_STEPS, self.pass != Pass::Forward, Data::any()).boxed()
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        case.validate(self.pass != Pass::Forward)
    }

    fn simpler(&self, case: &Case) -> Vec<Case> {
        case.in_usual_gate_order().into_iter().collect()
    }

    fn default_cases(&self) -> u64 {
        250
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        // A bound that is carried through whole steps often exceeds the value where sums are rounded more coarsely than
        // f16 rounds once. The properties that go link by link are the sharp ones there.
        let is_coarse = case.partials.is_narrow() || case.dtype.precision() < Float::F16.precision();
        let says_little = self.pass == Pass::Training && is_coarse;
        check.classify(
            format_args!("{}/{}", case.dtype, case.partials),
            case.data.is_well_scaled() && !says_little,
        );
        let problem = Problem::new(case);
        let (outputs, expected) = self.trial(&problem, check)?;
        for (name, Expected { values, bounds }) in &expected {
            check.within(name, &outputs.floats(name, case.dtype)?, values, bounds)?;
        }
        self.compare_unsaved(&problem, &outputs, check)
    }
}
