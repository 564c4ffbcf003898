//! What a property is, and the form in which properties of different case types share a list.

use std::fmt::Debug;
use std::sync::atomic::AtomicBool;

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::failure::catching;
use super::{Check, Failure, Report, fields, saved, shrink};
use crate::data::{hash, key};

/// A claim about a kernel, checked on generated cases.
///
/// The harness shrinks a case through its serialised form, so most properties need no code for that: integers
/// fall, flags clear, options and lists empty, and an enum moves to variants declared earlier, all within the range
/// that the strategy gives the field. A field named `seed` is redrawn instead.
pub trait Property: Send + Sync + 'static {
    /// Everything that one run depends on. Keep it small: sizes and a data seed rather than arrays. Saved cases
    /// must keep opening, so a field added later needs `#[serde(default)]`.
    type Case: Clone + Debug + Serialize + DeserializeOwned;

    /// The name in tables, filters and saved cases. It starts with the kernel's.
    fn name(&self) -> &str;

    /// Generates valid cases.
    fn strategy(&self) -> impl Strategy<Value = Self::Case>;

    /// Runs one case. A panic counts as a failure.
    fn check(&self, case: &Self::Case, check: &mut Check) -> Result<(), Failure>;

    /// Says why a case is not one that [`check`](Self::check) can run: its fields contradict each other, or it is
    /// too large. Shrinking skips such a case, and replay refuses it.
    fn validate(&self, _case: &Self::Case) -> Result<(), String> {
        Ok(())
    }

    /// Strictly simpler cases that no edit of one or two fields reaches, such as a graph with an op cut out.
    fn simpler(&self, _case: &Self::Case) -> Vec<Self::Case> {
        Vec::new()
    }

    /// How many cases to run when no count is given, as in a plain `cargo test`.
    fn default_cases(&self) -> u64 {
        400
    }
}

/// Any [`Property`], whatever its case type.
pub struct AnyProperty {
    pub(super) inner: Box<dyn Erased>,
    /// Whether the command line knows this property, and so can replay its cases.
    pub(super) built_in: bool,
}

impl AnyProperty {
    pub(crate) fn built_in(property: impl Property) -> Self {
        Self { inner: Box::new(property), built_in: true }
    }

    /// The property's name.
    pub fn name(&self) -> &str {
        self.inner.title()
    }
}

impl<P: Property> From<P> for AnyProperty {
    fn from(property: P) -> Self {
        Self { inner: Box::new(property), built_in: false }
    }
}

/// One generated case, after its run.
pub(super) struct Trial {
    pub(super) case: Value,
    pub(super) check: Check,
    pub(super) result: Result<(), Failure>,
}

pub(super) trait Erased: Send + Sync {
    fn title(&self) -> &str;
    fn cases(&self) -> u64;
    /// A function from a case's index to its trial. Strategies are not `Sync`, so each thread makes its own.
    fn trials(&self, seed: u64) -> Box<dyn Fn(u64) -> Trial + '_>;
    fn shrink(&self, seed: u64, index: u64, failure: Failure, stop: &AtomicBool) -> Report;
    /// Runs a saved case, or says why it is not valid.
    fn replay(&self, case: &Value) -> Result<Option<Report>, String>;
}

impl<P: Property> Erased for P {
    fn title(&self) -> &str {
        self.name()
    }

    fn cases(&self) -> u64 {
        self.default_cases()
    }

    fn trials(&self, seed: u64) -> Box<dyn Fn(u64) -> Trial + '_> {
        let strategy = self.strategy();
        Box::new(move |index| {
            let case = generate(&strategy, self.name(), seed, index).current();
            let mut check = Check::default();
            let result = match self.validate(&case) {
                Ok(()) => catching(|| self.check(&case, &mut check)),
                Err(reason) => Err(Failure::new("the strategy generated an invalid case", reason)),
            };
            Trial { case: fields::to_value(&case), check, result }
        })
    }

    fn shrink(&self, seed: u64, index: u64, failure: Failure, stop: &AtomicBool) -> Report {
        let tree = generate(&self.strategy(), self.name(), seed, index);
        let case = shrink::minimise(self, tree, &failure, stop);
        let mut report = explain(self, &case).unwrap_or_else(|| {
            let detail = format!("{}\nThe case passed when it was run again.", failure.detail);
            Report::new(
                self.name(),
                saved::to_text(self.name(), &case),
                Failure { detail, ..failure },
                vec![],
            )
        });
        report.origin = Some((seed, index));
        report
    }

    fn replay(&self, case: &Value) -> Result<Option<Report>, String> {
        Ok(explain(self, &parse_case(self, case)?))
    }
}

/// A serialised case, or why it is not valid.
pub(crate) fn parse_case<P: Property>(property: &P, case: &Value) -> Result<P::Case, String> {
    let case = fields::from_value(case).map_err(|error| error.to_string())?;
    property.validate(&case).map(|()| case)
}

/// Each case has a generator of its own, so it is the same whichever thread runs it and whatever ran before.
pub(super) fn generate<S: Strategy>(strategy: &S, name: &str, seed: u64, index: u64) -> S::Tree {
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &key([seed, hash(name), index]));
    let mut runner = TestRunner::new_with_rng(Config::default(), rng);
    strategy.new_tree(&mut runner).unwrap_or_else(|why| panic!("the strategy of `{name}` gave up: {why}"))
}

fn explain<P: Property>(property: &P, case: &P::Case) -> Option<Report> {
    let mut check = Check::default();
    check.explaining = true;
    let failure = catching(|| property.check(case, &mut check)).err()?;
    Some(Report::new(property.name(), saved::to_text(property.name(), case), failure, check.inputs))
}
