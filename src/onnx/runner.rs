//! Inference by the file's names.

use std::collections::HashSet;

use super::batches::{Feed, batch_shape, count_samples, first_rows};
use super::{File, ImportOptions, Imported, Inputs};
use crate::error::{Error, Result, check_limit};
use crate::graph::check_array;
use crate::model::{Anchor, Options, Session, TensorId};
use crate::numeric::{Array, DType};

/// An output may be a broadcast, which takes no room on the tiles, so that fitting them sets no limit.
const MAX_OUTPUT_BYTES: u64 = 8 << 30;

/// An imported model, compiled to give all its outputs.
#[derive(Debug)]
pub struct Runner {
    session: Session,
    inputs: Vec<(String, TensorId)>,
    shapes: Vec<(String, Vec<usize>)>,
    built_in: Vec<(String, Array)>,
    outputs: Vec<(String, TensorId)>,
    float64_outputs: HashSet<String>,
    cut: Option<Cut>,
    notices: Vec<String>,
}

/// How larger arrays are cut into batches.
#[derive(Debug)]
struct Cut {
    feeds: Vec<Feed>,
    samples: usize,
    per_batch: usize,
}

impl Cut {
    fn batches(&self) -> usize {
        self.samples.div_ceil(self.per_batch)
    }

    /// The last batch is filled up with its last sample.
    fn inputs(&mut self, inputs: &Inputs) -> Result<Vec<(TensorId, Array)>> {
        let samples = Vec::from_iter((0..self.batches() * self.per_batch).map(|at| at.min(self.samples - 1)));
        let (leading, per_batch) = ([self.batches(), 1, 1], self.per_batch);
        let take = |feed: &mut Feed| {
            let given = inputs
                .get(&feed.name)
                .ok_or_else(|| Error::Unknown { kind: "array", name: feed.name.clone() })?;
            check_array(
                &format!("input '{}'", feed.name),
                feed.samples.dtype(),
                feed.samples.shape(),
                given,
            )?;
            feed.samples = given.clone();
            Ok((feed.tensor, feed.take(&samples, per_batch, &leading)?))
        };
        self.feeds.iter_mut().map(take).collect()
    }

    /// An output's rows for each sample, if it has some for each.
    fn rows_per_sample(&self, shape: &[usize]) -> Option<usize> {
        shape
            .first()
            .filter(|&&rows| rows > 0 && rows % self.per_batch == 0)
            .map(|rows| rows / self.per_batch)
    }

    fn joined(&self, values: &Array, shape: &[usize]) -> Result<Array> {
        match self.rows_per_sample(shape) {
            Some(rows) => first_rows(
                &values.reshape(&[&[self.batches() * shape[0]], &shape[1..]].concat())?,
                rows * self.samples,
            ),
            None => values.reshape(&[&[self.batches()], shape].concat()),
        }
    }
}

impl Runner {
    /// Compiles the model and loads it.
    pub fn new(imported: Imported, options: &Options) -> Result<Self> {
        check_outputs(&imported, 1)?;
        let session = Session::new(&imported.with_outputs_anchored()?, options)?;
        Self::of(imported, session)
    }

    /// Imports and compiles a model for arrays that hold more samples than its batch, along their first axes. A
    /// [run](Self::run) then cuts them into batches, and joins each output's parts along its first axis. An output
    /// without rows for each sample, such as a loss, gains a first axis of batches. An array that has just the shape of
    /// its input serves every batch.
    pub fn in_batches(
        file: &File,
        inputs: &Inputs,
        import: &ImportOptions,
        options: &Options,
    ) -> Result<Self> {
        inputs.check_complete()?;
        let (given, mut import) = (import, import.clone().inputs(inputs));
        for port in file.inputs() {
            let Some(samples) = inputs.get(port.name()) else { continue };
            let shape = batch_shape(&port, samples, given)?;
            if shape != samples.shape() {
                import = import.input_shape(port.name(), &shape);
            }
        }
        let imported = file.import(&import)?;
        let mut feeds = imported.feeds(inputs)?;
        if feeds.iter().any(|feed| feed.samples.shape() != feed.batch) {
            feeds.iter_mut().for_each(|feed| feed.is_shared = feed.samples.shape() == feed.batch);
        }
        let [samples, per_batch] = count_samples(&feeds)?;
        let (cut, mut model) = (Cut { feeds, samples, per_batch }, imported.model().clone());
        check_outputs(&imported, cut.batches())?;
        let mut notices = imported.notices().to_vec();
        for (name, output) in imported.outputs() {
            model.anchor(*output, Anchor::All)?;
            if cut.rows_per_sample(model.shape(*output)?).is_none() {
                let filled = if samples % per_batch == 0 {
                    ""
                } else {
                    ", of which the last is filled up with its last sample"
                };
                notices.push(format!(
                    "'{name}' has no rows for each sample, so it is given for each batch{filled}"
                ));
            }
        }
        let session = Session::new(&model, &options.clone().batches_per_step(cut.batches()))?;
        Ok(Self { cut: Some(cut), notices, ..Self::of(imported, session)? })
    }

    fn of(imported: Imported, session: Session) -> Result<Self> {
        let shape = |(name, tensor): &(String, TensorId)| {
            Ok((name.clone(), imported.model().shape(*tensor)?.to_vec()))
        };
        let shapes = imported.inputs.iter().map(shape).collect::<Result<_>>()?;
        let notices = imported.notices().to_vec();
        let Imported { inputs, built_in, mut outputs, float64_outputs, .. } = imported;
        let mut seen = HashSet::new();
        outputs.retain(|(name, _)| seen.insert(name.clone()));
        Ok(Self { session, inputs, shapes, built_in, outputs, float64_outputs, cut: None, notices })
    }

    /// Runs once, and gives the outputs in the file's order and types. An input that was built into the model
    /// must be as it was then.
    pub fn run(&mut self, inputs: &Inputs) -> Result<Vec<(String, Array)>> {
        let mut streamed = Vec::new();
        for (name, values) in inputs.iter() {
            if let Some(&(_, tensor)) = self.inputs.iter().find(|input| input.0 == name) {
                streamed.push((tensor, values.clone()));
            } else if !self.built_in.iter().any(|input| input.0 == name && input.1 == *values) {
                let cause = "other values for it were built into the model, so it must be imported again";
                return Err(Error::invalid(format!("input '{name}'"), cause));
            }
        }
        let streamed = self.cut.as_mut().map_or(Ok(streamed), |cut| cut.inputs(inputs))?;
        let results = self.session.run(&streamed)?;
        let output = |(name, tensor): &(String, TensorId)| {
            let (values, shape) = (results.get(*tensor)?, self.session.plan().model().shape(*tensor)?);
            let values =
                self.cut.as_ref().map_or_else(|| Ok(values.clone()), |cut| cut.joined(values, shape))?;
            let widens = self.float64_outputs.contains(name) && values.dtype().is_float();
            Ok((name.clone(), if widens { values.rounded_to(DType::F64)? } else { values }))
        };
        self.outputs.iter().map(output).collect()
    }

    /// Whether [`run`](Self::run) takes these inputs, or the model must be imported for them: they are the ones that it
    /// was imported for, in the same shapes, and with the same values where those were built in.
    pub fn suits(&self, inputs: &Inputs) -> bool {
        let is_built_in = |(name, values): &(String, Array)| inputs.get(name) == Some(values);
        let has_shape =
            |(name, shape): &(String, Vec<usize>)| inputs.get(name).is_some_and(|it| it.shape() == shape);
        inputs.iter().count() == self.shapes.len() + self.built_in.len()
            && self.built_in.iter().all(is_built_in)
            && self.shapes.iter().all(has_shape)
    }

    /// What a user should be told about the import and the batches.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The session, for its plan and its profile.
    pub fn session(&self) -> &Session {
        &self.session
    }
}

fn check_outputs(imported: &Imported, batches: usize) -> Result<()> {
    let mut bytes = 0;
    for tensor in imported.outputs.iter().map(|output| output.1).collect::<HashSet<_>>() {
        let info = imported.model().tensor(tensor)?;
        bytes += (info.shape().iter().product::<usize>() * info.dtype().size()) as u128;
    }
    let limit = MAX_OUTPUT_BYTES.try_into().unwrap_or(usize::MAX);
    check_limit(bytes * batches as u128, limit, || "the size in bytes of all outputs".into())
}
