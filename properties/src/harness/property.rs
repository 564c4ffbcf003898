//! What a property is, and the form in which properties of different case types share a list.

use std::fmt::Debug;
use std::sync::Arc;

use proptest::strategy::Strategy;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::erased::{Erased, Generator};
use super::{Check, Failure};

/// A claim about a kernel, checked on generated cases.
///
/// The harness shrinks a case through its serialised form, so most properties need no code for that: integers
/// fall, flags clear, options and lists empty, and an enum moves to variants declared earlier, all within the range
/// that the strategy gives the field. A field named `seed` is redrawn instead. One that has `bytes` in its name, or ends
/// in `budget`, is taken for a limit on memory, and is also lowered together with each size.
pub trait Property: Send + Sync + 'static {
    /// Everything that one run depends on. Keep it small: sizes and a data seed rather than arrays. Saved cases
    /// must keep opening, so a field added later needs `#[serde(default)]`.
    type Case: Clone + Debug + Serialize + DeserializeOwned;

    /// The name in tables, filters and saved cases. It starts with the kernel's.
    fn name(&self) -> &str;

    /// Generates valid cases.
    fn strategy(&self) -> impl Strategy<Value = Self::Case>;

    /// Runs one case. A panic counts as a failure, and so does never ending.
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

    /// The runtime that it checks, if that is not tilewright. Its case files then say so, and tilewright's property of
    /// the same name refuses to replay them.
    fn runtime(&self) -> Option<&str> {
        None
    }

    /// How many cases to run when no count is given, as in a plain `cargo test`.
    fn default_cases(&self) -> u64 {
        400
    }

    /// How many edited cases may be run to shrink one failure. A property whose cases are slow lowers it, since a
    /// campaign waits for each shrink.
    #[doc(hidden)]
    fn shrinking_runs(&self) -> usize {
        7000
    }
}

/// Any [`Property`], whatever its case type.
pub struct AnyProperty {
    pub(super) inner: Arc<dyn Erased>,
    /// Whether the command line knows this property, and so can replay its cases.
    pub(super) built_in: bool,
}

impl AnyProperty {
    pub(crate) fn built_in(property: impl Property) -> Self {
        Self { inner: Arc::new(property), built_in: true }
    }

    /// The property's name.
    pub fn name(&self) -> &str {
        self.inner.title()
    }

    /// The text of the case file for the case of this index, from 0, in a campaign with this seed.
    pub fn case_file(&self, seed: u64, index: u64) -> String {
        Generator::new(&*self.inner).tree(seed, index).current().text()
    }
}

impl<P: Property> From<P> for AnyProperty {
    fn from(property: P) -> Self {
        Self { inner: Arc::new(property), built_in: false }
    }
}
