//! What a comparison found, as data.

use std::fmt;

use serde::Serialize;
use tilewright::model::TensorId;
use tilewright::{Error, Result};

/// The largest [gathered error](OutputAccount::gathered_error) that an output may have. The default is 0.1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Tolerance(#[serde(serialize_with = "number")] f64);

impl Tolerance {
    /// A tolerance of 0 admits no error, and an infinite one admits any.
    ///
    /// # Errors
    /// If `error` is negative or a NaN.
    pub fn new(error: f64) -> Result<Self> {
        if error >= 0.0 {
            return Ok(Self(error.abs()));
        }
        Err(Error::invalid("tolerance", format!("it must be a relative error of 0 or more, but is {error}")))
    }

    pub(crate) fn value(self) -> f64 {
        self.0
    }

    pub(super) fn admits(self, error: f64) -> bool {
        error <= self.0
    }
}

impl Default for Tolerance {
    fn default() -> Self {
        Self(0.1)
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}

/// What a node is to be blamed for, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// It keeps its bounds.
    #[default]
    Ok,
    /// It keeps its bounds, and most of the error in its result came with its inputs.
    Inherits,
    /// Some of its elements have no bound or no oracle. The others keep their bounds.
    Unchecked,
    /// It makes an infinity of finite inputs, and so does the oracle, as in a division by zero.
    Infinity,
    /// It makes a NaN of inputs that hold none, and so does the oracle.
    Nan,
    /// A result, or a sum on the way to one, is too large for its type.
    Overflow,
    /// An element is outside its bound, given the device's own inputs.
    Wrong,
}

/// One element of an op's output.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Element {
    /// The op.
    pub op: String,
    /// The output's type.
    pub dtype: String,
    /// The element's place in the output.
    pub index: Vec<usize>,
    /// What the device gave.
    #[serde(serialize_with = "number")]
    pub device: f64,
    /// What the oracle gives for the device's own inputs.
    #[serde(serialize_with = "number")]
    pub oracle: f64,
    /// How far apart they may be.
    #[serde(serialize_with = "number")]
    pub bound: f64,
}

/// The elements of a node's ops that have something in common.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Elements {
    /// How many there are.
    pub count: u64,
    /// The most telling one of the first op that has any.
    pub example: Option<Element>,
}

/// How one node fared: the ops in a row that have one name, or an op that has none.
///
/// An error is relative, in the Euclidean norm: |device - ideal| / |ideal| over a whole tensor.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct NodeAccount {
    /// The indices of the nodes that it reads.
    #[serde(skip)]
    pub(super) sources: Vec<usize>,
    #[serde(skip)]
    pub(super) is_float: bool,
    /// The Euclidean norm of its result in the f64 run.
    #[serde(skip)]
    pub(super) norm: f64,
    /// The narrow floats that its ops give.
    #[serde(skip)]
    pub(super) narrow_types: Vec<String>,
    /// The node's name, or the handle of an op without one.
    pub name: String,
    /// The path of the PyTorch module that it was traced from, if its file has that.
    pub module: Option<String>,
    /// Its ops that compute, or else those that move elements.
    pub ops: Vec<String>,
    /// The type of its result.
    pub dtype: String,
    /// Whether it follows from constants alone, as the arithmetic on shapes does.
    pub constant: bool,
    /// The worst that can be said of it.
    pub verdict: Verdict,
    /// The elements of all its ops' outputs.
    pub elements: u64,
    /// The largest error that one of its ops adds, given the device's own inputs, over the finite elements.
    #[serde(serialize_with = "number")]
    pub own_error: f64,
    /// The largest error of one element, as a share of that element's bound.
    #[serde(serialize_with = "number")]
    pub worst_error_over_bound: f64,
    /// The error of its result against the f64 run of the original model, if that has such a tensor.
    #[serde(serialize_with = "optional_number")]
    pub gathered_error: Option<f64>,
    /// The largest finite magnitude among the floats that its ops gave.
    pub largest: f64,
    /// Likewise among those in f16.
    pub largest_in_f16: f64,
    /// Likewise of its result in the f64 run, which no overflow before it has spoilt.
    pub largest_in_f64: Option<f64>,
    /// An estimate of how much of the outputs' squared error starts here, from 0 to 1.
    pub share_of_error: f64,
    /// The elements that are too small for a narrow type, and became zero.
    pub flushed: Elements,
    /// The elements outside their bounds.
    pub wrong: Elements,
    /// The elements that [overflow](Verdict::Overflow).
    pub overflows: Elements,
    /// The [NaNs](Verdict::Nan) that start here.
    pub nans: Elements,
    /// The other [infinities](Verdict::Infinity) that start here.
    pub infinities: Elements,
    /// The elements that were accepted unseen.
    pub unchecked: u64,
    /// Why they were.
    pub unchecked_because: Option<String>,
    /// The elements whose bound exceeds their value, so that the check says little.
    pub bound_over_value: u64,
}

/// How one of the model's anchors compares with the f64 run of the original model.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct OutputAccount {
    #[serde(skip)]
    pub(super) tensor: TensorId,
    /// The index of the node that makes it.
    #[serde(skip)]
    pub(super) node: usize,
    /// The tensor's name.
    pub name: String,
    /// As [`NodeAccount::gathered_error`].
    #[serde(serialize_with = "optional_number")]
    pub gathered_error: Option<f64>,
    /// The largest difference in one element.
    #[serde(serialize_with = "optional_number")]
    pub largest_difference: Option<f64>,
    /// How many elements it has.
    pub elements: u64,
    /// For integers and bools, the elements that are not those of the f64 run.
    pub differing: Option<u64>,
    /// For floats, the rows along the last axis whose greatest element is where the f64 run has it, and all rows.
    pub top_1: Option<[u64; 2]>,
    /// Whether its gathered error exceeds the [tolerance](Account::tolerance). Integers and bools are often labels, of
    /// which a near one is no better than a far one, so the share of them that differ must keep the tolerance too.
    pub beyond_tolerance: bool,
    /// If so, the node from which the gathered error has been beyond the tolerance, through every node between.
    pub beyond_since: Option<String>,
    /// The elements that are finite in f64, and an infinity or a NaN on the device.
    pub lost: u64,
    /// The node from which such elements lead to it, through every node between.
    pub lost_since: Option<String>,
    /// Whether the model gives the same bits when only its own anchors are read. Under stochastic rounding it need
    /// not, and this is `None`.
    pub same_unobserved: Option<bool>,
}

/// What a [`Comparison`](super::Comparison) found. `Display` gives the verdict and the nodes that matter, and `{:#}` every node.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Account {
    /// The nodes, each after those that it reads.
    pub nodes: Vec<NodeAccount>,
    /// The anchors that an op makes.
    pub outputs: Vec<OutputAccount>,
    /// What an [import](super::onnx()) changed, such as a constant that was clamped to f16's range.
    pub notices: Vec<String>,
    /// What the outputs are held to. [`Account::with_tolerance`] changes it.
    pub tolerance: Tolerance,
}

impl Account {
    /// Whether no node is wrong, and no output is [lost](OutputAccount::lost) or
    /// [beyond the tolerance](OutputAccount::beyond_tolerance). An overflow that does the outputs no harm, such as
    /// that of a masked score ahead of a softmax, is not a failure.
    pub fn passed(&self) -> bool {
        let is_sound = |output: &OutputAccount| {
            output.lost == 0 && !output.beyond_tolerance && output.same_unobserved != Some(false)
        };
        self.nodes.iter().all(|node| node.verdict != Verdict::Wrong) && self.outputs.iter().all(is_sound)
    }

    /// The first node in which something overflows.
    pub fn first_overflow(&self) -> Option<&NodeAccount> {
        self.nodes.iter().find(|node| node.overflows.count > 0)
    }

    /// The first node that makes a NaN.
    pub fn first_nan(&self) -> Option<&NodeAccount> {
        self.nodes.iter().find(|node| node.nans.count > 0)
    }
}

/// JSON has no infinity or NaN, and `null` would not tell them apart.
pub(crate) fn number<S: serde::Serializer>(x: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    if x.is_finite() { serializer.serialize_f64(*x) } else { serializer.collect_str(x) }
}

fn optional_number<S: serde::Serializer>(x: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    match x {
        Some(x) => number(x, serializer),
        None => serializer.serialize_none(),
    }
}
