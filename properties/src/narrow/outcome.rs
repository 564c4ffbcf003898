//! What a search found, as data and as text.

use std::fmt;

use serde::Serialize;
use tilewright::Array;
use tilewright::onnx::{File, NarrowNode, Precision};

use super::Search;
use super::trials::Trial;
use crate::compare::{Tolerance, figure, number, percent};

/// A node that stays in f32. So do the nodes after it that were narrow only because it was.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Kept {
    /// Its name, as [`ImportOptions::keep_f32`](tilewright::onnx::ImportOptions::keep_f32) takes it.
    pub name: String,
    /// Its ONNX type.
    pub operator: String,
    /// The path of the PyTorch module that it was traced from.
    pub module: Option<String>,
    /// Why it stays.
    #[serde(flatten)]
    pub reason: Reason,
}

/// Why a node stays in f32.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// An operand or a result would overflow, or leave too little headroom.
    #[non_exhaustive]
    Range {
        /// Its largest magnitude in f64.
        largest: f64,
    },
    /// The outputs were beyond the tolerance.
    #[non_exhaustive]
    Error {
        /// An estimate of how much of their squared error started here.
        share: f64,
    },
}

impl Kept {
    pub(super) fn new(node: &NarrowNode, reason: Reason) -> Self {
        Self { name: node.name.clone(), operator: node.operator.clone(), module: node.module.clone(), reason }
    }
}

/// The result of a [`Search`]. If nothing meets the tolerance, its figures are those of the nearest miss.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// Whether a model was found that is partly narrow and meets the tolerance.
    pub passed: bool,
    /// The nodes that stay in f32.
    pub kept: Vec<Kept>,
    /// The largest error of an output on a sample.
    #[serde(serialize_with = "number")]
    pub error: f64,
    /// Likewise when only the nodes that lack headroom are kept.
    #[serde(serialize_with = "number")]
    pub error_before: f64,
    /// What the error was held to.
    pub tolerance: Tolerance,
    /// The share of the multiply-adds that are narrow.
    pub narrow_multiply_adds: f64,
    /// The share of the f32 weights that are now stored narrow.
    pub narrow_weights: f64,
    /// How many models were run.
    pub trials: usize,
    /// What a user should be told.
    pub notices: Vec<String>,
    #[serde(skip)]
    precision: Precision,
    #[serde(skip)]
    headroom: f64,
    #[serde(skip)]
    file: Option<File>,
    /// For each sample, the outputs that the search saw.
    #[serde(skip)]
    pub(crate) seen: Vec<Vec<(String, Array)>>,
}

impl Outcome {
    pub(super) fn new(
        search: &Search,
        kept: Vec<Kept>,
        trial: Trial,
        error_before: f64,
        trials: usize,
    ) -> Self {
        let Trial { narrowed, error, outputs, .. } = trial;
        let share = |[narrow, all]: [u64; 2]| narrow as f64 / all.max(1) as f64;
        let file = (!narrowed.nodes().is_empty()).then(|| narrowed.file().clone());
        Self {
            passed: error <= search.tolerance.value() && file.is_some(),
            kept,
            error,
            error_before,
            tolerance: search.tolerance,
            narrow_multiply_adds: share(narrowed.multiply_adds()),
            narrow_weights: share(narrowed.weights()),
            trials,
            notices: narrowed.notices().to_vec(),
            precision: search.precision,
            headroom: search.headroom,
            file,
            seen: outputs,
        }
    }

    /// The narrow model, if one [passed](Outcome::passed).
    pub fn file(&self) -> Option<&File> {
        self.file.as_ref().filter(|_| self.passed)
    }

    fn write_kept(&self, f: &mut fmt::Formatter<'_>, node: &Kept) -> fmt::Result {
        let (name, operator) = (node.name.escape_debug(), node.operator.escape_debug());
        match &node.module {
            Some(module) => write!(f, "  {} ({operator} {name}): ", module.escape_debug())?,
            None => write!(f, "  {name} ({operator}): ")?,
        }
        let dtype = self.precision.activations();
        let limit = crate::device::values::float(dtype).map_or(f64::MAX, crate::Float::largest);
        match node.reason {
            Reason::Range { largest } if largest > limit => {
                writeln!(f, "reaches {}, which overflows {dtype}", figure(largest))
            }
            Reason::Range { largest } => {
                writeln!(
                    f,
                    "reaches {}, within a factor of {} of {dtype}'s limit",
                    figure(largest),
                    self.headroom
                )
            }
            Reason::Error { share } => writeln!(f, "makes about {} of the error", percent(share)),
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { precision, tolerance, trials, .. } = self;
        let (error, kept) = (figure(self.error), self.kept.len());
        match (self.passed, &self.file) {
            (true, _) => writeln!(
                f,
                "PASSED: in {precision} the error is {error}, within the tolerance of {tolerance}."
            )?,
            (false, None) => writeln!(f, "FAILED: no node is left that could compute in {precision}.")?,
            (false, Some(_)) => {
                return writeln!(
                    f,
                    "FAILED: no model that is partly {precision} meets the tolerance of {tolerance}. The least error in \
                     {trials} trials was {error}, with {kept} nodes kept in f32."
                );
            }
        }
        if self.kept.is_empty() {
            writeln!(f, "No further node had to be kept in f32.")?;
        } else {
            writeln!(f, "Kept in f32, with the nodes that follow their types:")?;
            self.kept.iter().try_for_each(|node| self.write_kept(f, node))?;
        }
        if self.kept.iter().any(|node| matches!(node.reason, Reason::Error { .. })) {
            writeln!(f, "Before nodes were kept for their error, it was {}.", figure(self.error_before))?;
        }
        let [work, weights] = [self.narrow_multiply_adds, self.narrow_weights].map(|share| 100.0 * share);
        writeln!(
            f,
            "Narrow: {work:.1}% of the multiply-adds and {weights:.1}% of the weights. Trials: {trials}."
        )
    }
}
