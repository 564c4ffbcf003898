//! A property and its cases with their types forgotten.
//!
//! This is the only part of the harness that is compiled for each property, so it does as little as it can.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, Reason, RngAlgorithm, RngSeed, TestRng, TestRunner};
use serde_json::Value;

use super::failure::catching;
use super::{Check, Failure, Property, saved};
use crate::data::{hash, key};

pub(super) type Case<'a> = Box<dyn AnyCase + 'a>;
pub(super) type Tree<'a> = Box<dyn AnyTree<'a> + 'a>;
type Draw<'a> = Box<dyn Fn(&mut TestRunner) -> Result<Tree<'a>, Reason> + 'a>;

pub(super) trait Erased: Send + Sync {
    fn title(&self) -> &str;
    fn cases(&self) -> u64;
    fn edit_runs(&self) -> usize;
    fn is_of_another_runtime(&self) -> bool;
    fn draw(&self) -> Draw<'_>;
    /// The case, which may yet be invalid, or why it is none.
    fn parse(&self, case: &Value) -> Result<Case<'_>, String>;
}

/// A case together with its property.
pub(super) trait AnyCase {
    /// The whole case file.
    fn text(&self) -> String;
    fn validate(&self) -> Result<(), String>;
    fn check(&self, check: &mut Check) -> Result<(), Failure>;
    fn simpler(&self, each: &mut dyn FnMut(&dyn AnyCase));
}

/// proptest's [`ValueTree`].
pub(super) trait AnyTree<'a> {
    fn current(&self) -> Case<'a>;
    fn simplify(&mut self) -> bool;
    fn complicate(&mut self) -> bool;
}

struct Of<'a, P, T>(&'a P, T);

impl<P: Property> Erased for P {
    fn title(&self) -> &str {
        self.name()
    }

    fn cases(&self) -> u64 {
        self.default_cases()
    }

    fn edit_runs(&self) -> usize {
        self.shrinking_runs()
    }

    fn is_of_another_runtime(&self) -> bool {
        self.runtime().is_some()
    }

    fn draw(&self) -> Draw<'_> {
        let strategy = self.strategy();
        Box::new(move |runner| Ok(Box::new(Of(self, strategy.new_tree(runner)?))))
    }

    fn parse(&self, case: &Value) -> Result<Case<'_>, String> {
        Ok(Box::new(Of(self, deserialise::<P>(case)?)))
    }
}

impl<P: Property> AnyCase for Of<'_, P, P::Case> {
    fn text(&self) -> String {
        saved::to_text(self.0.name(), self.0.runtime(), &self.1)
    }

    fn validate(&self) -> Result<(), String> {
        self.0.validate(&self.1)
    }

    fn check(&self, check: &mut Check) -> Result<(), Failure> {
        self.0.check(&self.1, check)
    }

    fn simpler(&self, each: &mut dyn FnMut(&dyn AnyCase)) {
        for case in self.0.simpler(&self.1) {
            each(&Of(self.0, case));
        }
    }
}

impl<'a, P: Property, T: ValueTree<Value = P::Case>> AnyTree<'a> for Of<'a, P, T> {
    fn current(&self) -> Case<'a> {
        Box::new(Of(self.0, self.1.current()))
    }

    fn simplify(&mut self) -> bool {
        self.1.simplify()
    }

    fn complicate(&mut self) -> bool {
        self.1.complicate()
    }
}

impl dyn AnyCase + '_ {
    pub(super) fn value(&self) -> Value {
        saved::case_in(&self.text())
    }

    /// Checks the case. A panic is a failure.
    pub(super) fn run(&self, check: &mut Check) -> Result<(), Failure> {
        check.watching(|check| catching(&mut || self.check(check)))
    }
}

/// A serialised case, or why it is not valid.
pub(crate) fn parse_case<P: Property>(property: &P, case: &Value) -> Result<P::Case, String> {
    let case = deserialise::<P>(case)?;
    property.validate(&case).map(|()| case)
}

fn deserialise<P: Property>(case: &Value) -> Result<P::Case, String> {
    serde_path_to_error::deserialize(case).map_err(naming_the_field)
}

pub(super) fn naming_the_field(error: serde_path_to_error::Error<serde_json::Error>) -> String {
    match error.path().iter().len() {
        0 => error.inner().to_string(),
        _ => format!("`{}`: {}", error.path(), error.inner()),
    }
}

/// A property's cases by number. Strategies are not `Sync`, so each thread makes its own.
pub(super) struct Generator<'a> {
    name: &'a str,
    draw: Draw<'a>,
}

impl<'a> Generator<'a> {
    pub(super) fn new(property: &'a dyn Erased) -> Self {
        Self { name: property.title(), draw: property.draw() }
    }

    /// Each case has random numbers of its own, so it is the same whichever thread runs it and whatever ran before.
    pub(super) fn tree(&self, seed: u64, index: u64) -> Tree<'a> {
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &key([seed, hash(self.name), index]));
        // `rng` does the drawing. The runner's own seed only tells the case's number to a strategy that deals by it.
        let numbered = Config { rng_seed: RngSeed::Fixed(index), ..Config::default() };
        (self.draw)(&mut TestRunner::new_with_rng(numbered, rng))
            .unwrap_or_else(|why| panic!("the strategy of `{}` gave up: {why}", self.name))
    }
}
