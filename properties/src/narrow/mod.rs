//! Finds a small set of nodes to keep in f32, so that a model in mixed precision meets a tolerance.
//!
//! A run in f64 gives each tensor's true range, and every node that comes too near its type's limit is kept. If the
//! outputs are still too far off, a [comparison](crate::compare) ranks the other nodes by their shares of the error.
//! Bisection finds how many of them to keep, and a few more trials drop those that were not needed.
//!
//! ```no_run
//! use tilewright::Target;
//! use tilewright::model::Options;
//! use tilewright::onnx::{File, ImportOptions, Inputs, Precision};
//! use tilewright_properties::compare::Tolerance;
//! use tilewright_properties::narrow::Search;
//!
//! let file = File::read("model.onnx")?;
//! let mut inputs = Inputs::new(&file);
//! inputs.read("in.npz")?;
//! let search = Search::new(&file, Precision::F16, Tolerance::new(0.01)?, &Options::new(Target::mk2()));
//! let outcome = search.run(&[inputs])?;
//! println!("{outcome}");
//! if let Some(narrow) = outcome.file() {
//!     narrow.write("narrow.onnx")?;
//! }
//! # Ok::<(), tilewright::Error>(())
//! ```

mod candidates;
mod outcome;
mod trials;
mod truth;

use std::fmt;

pub use outcome::{Kept, Outcome, Reason};
use tilewright::model::Options;
use tilewright::onnx::{File, ImportOptions, Inputs, Precision};
use tilewright::{Error, Result};
use trials::{Trial, Trials};
use truth::Truth;

use crate::compare::{self, Tolerance};
use crate::device::values;

/// The search aims at this share of the tolerance, since another runtime rounds a little differently.
const AIM: f64 = 0.9;
/// The most trials that are spent on dropping nodes again.
const PRUNING_TRIALS: usize = 12;

/// A search for the nodes to keep in f32.
#[must_use]
pub struct Search<'a> {
    file: &'a File,
    precision: Precision,
    tolerance: Tolerance,
    options: Options,
    import: ImportOptions,
    headroom: f64,
    progress: Box<dyn Fn(&str) + Sync + 'a>,
}

impl<'a> Search<'a> {
    /// The factor that [`Search::headroom`] has by default.
    pub const HEADROOM: f64 = 4.0;

    /// Each output's error against f64 is to be within `tolerance`, as [`compare`] measures it.
    pub fn new(file: &'a File, precision: Precision, tolerance: Tolerance, options: &Options) -> Self {
        let (import, progress) = (ImportOptions::default(), Box::new(|_: &str| {}));
        Self {
            file,
            precision,
            tolerance,
            options: options.clone(),
            import,
            headroom: Self::HEADROOM,
            progress,
        }
    }

    /// Starts from these options, which may [keep nodes](ImportOptions::keep_f32) already.
    pub fn import(self, import: ImportOptions) -> Self {
        Self { import, ..self }
    }

    /// A narrow tensor must be able to grow by this factor, which is at least 1, without an overflow.
    pub fn headroom(self, headroom: f64) -> Self {
        Self { headroom, ..self }
    }

    /// Calls `progress` with what is about to be done.
    pub fn on_progress(self, progress: impl Fn(&str) + Sync + 'a) -> Self {
        Self { progress: Box::new(progress), ..self }
    }

    /// Searches for one model that meets the tolerance on each of the `samples`, whose shapes may differ.
    ///
    /// # Errors
    /// If the file or a sample is refused, or an output follows from random draws. To find no model is not an error.
    pub fn run(&self, samples: &[Inputs]) -> Result<Outcome> {
        if samples.is_empty() {
            return Err(Error::invalid(
                "the search",
                "it needs inputs, since ranges and errors depend on them",
            ));
        }
        if !(1.0..f64::INFINITY).contains(&self.headroom) {
            return Err(Error::invalid(
                "headroom",
                format!("it must be a factor of 1 or more, but is {}", self.headroom),
            ));
        }
        (self.progress)("running the model in f64");
        let truths = samples
            .iter()
            .map(|inputs| Truth::of(self.file, &self.import, inputs))
            .collect::<Result<Vec<_>>>()?;
        let mut trials = Trials::new(self, &truths);
        let largest = values::float(self.precision.activations()).map_or(f64::MAX, crate::Float::largest);
        let mut kept = candidates::out_of_range(&trials.narrowed(&[])?, &truths, largest / self.headroom);
        let first = trials.run(&kept)?;
        let error_before = first.error;
        if self.tolerance.value() >= first.error || first.narrowed.nodes().is_empty() {
            return Ok(Outcome::new(self, kept, first, error_before, trials.count));
        }

        (self.progress)("finding where the error comes from");
        let import = trials.import_keeping(&kept);
        let account = compare::onnx(self.file, &import, &self.options, &samples[first.worst], 0, |_, _| {})?;
        let ranked = candidates::by_share_of_error(&first.narrowed, &account);
        let (further, best) = self.fewest(&mut trials, &kept, &ranked, first)?;
        kept.extend(further);
        Ok(Outcome::new(self, kept, best, error_before, trials.count))
    }

    /// The fewest of `ranked` to keep besides `kept`, and their trial. If none will do, it is the nearest miss.
    fn fewest(
        &self,
        trials: &mut Trials,
        kept: &[Kept],
        ranked: &[Kept],
        first: Trial,
    ) -> Result<(Vec<Kept>, Trial)> {
        let mut attempt = |further: &[Kept]| trials.run(&[kept, further].concat());
        let mut aim = AIM * self.tolerance.value();
        // To keep them all would leave nothing narrow, so that end is never tried.
        let (mut failing, mut passing, mut best) = (0, ranked.len(), (Vec::new(), first));
        while passing - failing > 1 {
            let count = failing.midpoint(passing);
            let trial = attempt(&ranked[..count])?;
            let passes = trial.error <= aim;
            *(if passes { &mut passing } else { &mut failing }) = count;
            if passes || best.1.error > aim && trial.error < best.1.error {
                best = (ranked[..count].to_vec(), trial);
            }
        }
        aim = aim.max(best.1.error);
        if aim > self.tolerance.value() {
            return Ok(best);
        }
        // The last one is what tipped the bisection. The others are dropped in runs, which are halved if they are needed.
        let (all, mut left) = (best.0.clone(), PRUNING_TRIALS);
        let mut runs = std::collections::VecDeque::from([&all[..all.len().saturating_sub(1)]]);
        while let Some(run) = runs.pop_front().filter(|run| left > 0 && !run.is_empty()) {
            left -= 1;
            let is_dropped = |node: &&Kept| run.iter().any(|dropped| dropped.name == node.name);
            let rest = Vec::from_iter(best.0.iter().filter(|node| !is_dropped(node)).cloned());
            let trial = attempt(&rest)?;
            if trial.error <= aim {
                best = (rest, trial);
            } else if run.len() > 1 {
                let (likely, unlikely) = run.split_at(run.len() / 2);
                runs.extend([unlikely, likely]);
            }
        }
        Ok(best)
    }
}

impl fmt::Debug for Search<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Search")
            .field("precision", &self.precision)
            .field("tolerance", &self.tolerance)
            .finish_non_exhaustive()
    }
}
