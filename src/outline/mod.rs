//! Finds stretches of a schedule that do the same work, so that their code can be stored once and called.
//!
//! Describe the ops through [`Schedule`], or read a [`ScheduleFile`], and call [`find`]. The [`Outline`]
//! that comes back is a plain value: one [`Match`] for each function body, and the [`Call`]s in each body
//! and at the top level. Nothing is rewritten here. `docs/outlining.md` defines the terms.
//!
//! ```
//! use tilewright::outline::{self, Options, ScheduleFile};
//!
//! let schedule = ScheduleFile::parse(
//!     r#"{"live_out": ["z"], "ops": [
//!         {"kind": "Conv", "value": 1000, "inputs": ["x", "v"], "outputs": ["a"]},
//!         {"kind": "Relu", "value": 0.1, "inputs": ["a"], "outputs": ["y"]},
//!         {"kind": "Conv", "value": 1000, "inputs": ["y", "w"], "outputs": ["b"]},
//!         {"kind": "Relu", "value": 0.1, "inputs": ["b"], "outputs": ["z"]}]}"#,
//! )?;
//! let outline = outline::find(&schedule, &Options::default())?;
//! let layer = &outline.matches()[0];
//! assert_eq!((layer.starts(), layer.length()), (&[0, 2][..], 2));
//! println!("{}", outline.view(&schedule));
//! # Ok::<(), outline::Error>(())
//! ```

mod cuts;
mod error;
mod exhaustive;
mod fast;
mod file;
mod layers;
mod nesting;
mod pairing;
mod prune;
mod repeat;
mod runs;
mod view;
mod wiring;

use std::hash::Hash;
use std::ops::Range;

pub use error::Error;
pub use file::ScheduleFile;
pub use nesting::{Call, Match, Outline};
pub use wiring::Slot;

use cuts::Cuts;
use wiring::Wiring;

/// The most ops that [`Algorithm::Exhaustive`] accepts. Its memory grows with the square of their number.
pub const EXHAUSTIVE_LIMIT: usize = 2048;

/// The most bytes of JSON that are read from a [`ScheduleFile`]: some two million ops.
const FILE_LIMIT: u64 = 256 << 20;

const FORMAT_VERSION: u64 = 1;

/// What one call adds to a program wherever a size is quoted or compared, in the units of op values.
pub const CALL_COST: f64 = 1.0;

/// Ops in the order in which they run. An op is named by its position, from 0.
pub trait Schedule {
    /// Identifies a tensor. At most one op makes it, and does so before any op reads it.
    type Tensor: Eq + Hash;

    /// The number of ops.
    fn op_count(&self) -> usize;

    /// Equal for two ops exactly when they can share code. An op that must never be shared needs a kind
    /// of its own.
    fn kind(&self, op: usize) -> impl Eq + Hash;

    /// An estimate of the op's code size: finite, not negative, and the same for all ops of its kind.
    fn value(&self, op: usize) -> f32;

    /// The tensors that the op reads, in slot order.
    fn inputs(&self, op: usize) -> impl IntoIterator<Item = Self::Tensor>;

    /// The tensors that the op makes, in slot order.
    fn outputs(&self, op: usize) -> impl IntoIterator<Item = Self::Tensor>;

    /// The tensors that are still needed after the last op.
    fn anchors(&self) -> impl IntoIterator<Item = Self::Tensor>;

    /// One line that presents the op in [`Outline::view`] and in errors, such as `y = Relu(x)`.
    fn label(&self, op: usize) -> String;
}

/// How matches are searched for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// Takes near-linear time, and honours keep-together ranges.
    #[default]
    Fast,
    /// Tries every range, most valuable first, on up to [`EXHAUSTIVE_LIMIT`] ops. It ignores keep-together
    /// ranges. The choice is greedy, so its program is often the larger of the two.
    Exhaustive,
}

/// The settings of [`find`]. The default is the fast algorithm at threshold 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    algorithm: Algorithm,
    threshold: f32,
    keep_together: Vec<Range<usize>>,
    break_cost: f32,
}

impl Default for Options {
    fn default() -> Self {
        Self { algorithm: Algorithm::Fast, threshold: 1.0, keep_together: Vec::new(), break_cost: 10_000.0 }
    }
}

impl Options {
    /// Chooses the algorithm.
    #[must_use]
    pub fn algorithm(self, algorithm: Algorithm) -> Self {
        Self { algorithm, ..self }
    }

    /// Sets the figure that a match's [own value](Match::own_value) has to exceed. Only a negative one
    /// lets through a body that holds nothing but calls.
    #[must_use]
    pub fn threshold(self, threshold: f32) -> Self {
        Self { threshold, ..self }
    }

    /// Adds a range of ops that a match should take whole or leave alone. Each needs two ops or more,
    /// and they may not overlap.
    #[must_use]
    pub fn keep_together(mut self, ops: Range<usize>) -> Self {
        self.keep_together.push(ops);
        self
    }

    /// Sets the price, per op, of cutting a keep-together range. The default is 10,000.
    #[must_use]
    pub fn break_cost(self, break_cost: f32) -> Self {
        Self { break_cost, ..self }
    }
}

/// Finds the matches in a schedule. The result depends on the schedule and the options alone.
///
/// # Errors
///
/// If the schedule breaks a rule of [`Schedule`], an option is out of range, or the schedule is too long
/// for the exhaustive algorithm.
pub fn find(schedule: &impl Schedule, options: &Options) -> Result<Outline, Error> {
    let ops = schedule.op_count();
    if options.threshold.is_nan() {
        return Err(Error::Threshold);
    }
    if options.algorithm == Algorithm::Exhaustive && ops > EXHAUSTIVE_LIMIT {
        return Err(Error::TooLongForExhaustive { ops });
    }
    let cuts = Cuts::new(&options.keep_together, options.break_cost, ops)?;
    let wiring = Wiring::new(schedule)?;
    let threshold = f64::from(options.threshold);
    Ok(match options.algorithm {
        Algorithm::Fast => fast::search(&wiring, &cuts, threshold),
        Algorithm::Exhaustive => Outline::new(&wiring, exhaustive::search(&wiring, threshold)),
    })
}
