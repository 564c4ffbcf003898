//! Runs of the very file that would be saved.

use tilewright::onnx::{ImportOptions, Narrowed, Runner};
use tilewright::{Array, Result};

use super::truth::Truth;
use super::{Kept, Search};
use crate::compare::Distance;
use crate::evaluate::Value;

pub(super) struct Trial {
    pub narrowed: Narrowed,
    /// The largest error of an output, and the sample that has it.
    pub error: f64,
    pub worst: usize,
    /// For each sample.
    pub outputs: Vec<Vec<(String, Array)>>,
}

pub(super) struct Trials<'a> {
    search: &'a Search<'a>,
    truths: &'a [Truth<'a>],
    pub count: usize,
}

impl<'a> Trials<'a> {
    pub fn new(search: &'a Search<'a>, truths: &'a [Truth<'a>]) -> Self {
        Self { search, truths, count: 0 }
    }

    pub fn import_keeping(&self, kept: &[Kept]) -> ImportOptions {
        let import = self.search.import.clone().precision(self.search.precision);
        kept.iter().fold(import, |import, node| import.keep_f32(&node.name))
    }

    pub fn narrowed(&self, kept: &[Kept]) -> Result<Narrowed> {
        self.search.file.narrowed(&self.import_keeping(kept).inputs(self.truths[0].inputs))
    }

    pub fn run(&mut self, kept: &[Kept]) -> Result<Trial> {
        self.count += 1;
        (self.search.progress)(&format!("trial {}, with {} nodes kept in f32", self.count, kept.len()));
        let mut trial = Trial { narrowed: self.narrowed(kept)?, error: 0.0, worst: 0, outputs: Vec::new() };
        let mut loaded = None;
        for (sample, truth) in self.truths.iter().enumerate() {
            let mut runner = match loaded.take().filter(|runner: &Runner| runner.suits(truth.inputs)) {
                Some(runner) => runner,
                None => {
                    let import = self.search.import.clone().in_file_types().inputs(truth.inputs);
                    Runner::new(trial.narrowed.file().import(&import)?, &self.search.options)?
                }
            };
            let outputs = runner.run(truth.inputs)?;
            let errors = outputs.iter().filter_map(|(name, got)| Some(error(got, truth.outputs.get(name)?)));
            if let Some(error) = errors.reduce(f64::max).filter(|&error| error > trial.error) {
                (trial.error, trial.worst) = (error, sample);
            }
            trial.outputs.push(outputs);
            loaded = Some(runner);
        }
        Ok(trial)
    }
}

/// As in a comparison, the share of integers that differ counts as an error too.
fn error(got: &Array, ideal: &Value) -> f64 {
    let distance = Distance::between(&got.into(), ideal);
    let differing =
        if got.dtype().is_float() { 0.0 } else { distance.differing as f64 / got.len().max(1) as f64 };
    distance.relative.max(differing)
}
