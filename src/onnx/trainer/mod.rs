//! Training a file's initializers on arrays of samples.

mod divergence;
mod modes;
mod non_finite;
mod regimen;

use std::path::Path;

pub use divergence::{Cause, Divergence};
pub use regimen::{Decay, Regimen};

use super::batches::{Feed, batch_shape, count_samples, first_rows};
use super::inputs::listed;
use super::proto::ValueInfo;
use super::{File, ImportOptions, Inputs, Kept, Runner};
use crate::error::{Error, Result};
use crate::model::{Anchor, Combine, Gradients, Model, Options, Session, TensorId, Training};
use crate::numeric::{Array, DType};

/// Trains a file on samples that lie along the first axis of each array.
///
/// They are cut, in order, into batches of the model's first dimension. One batch goes to each replica, and an
/// update follows the mean of their gradients, unless a [`Regimen`] says otherwise. A scalar input is the same for all batches.
///
/// ```no_run
/// use tilewright::Target;
/// use tilewright::model::{Adam, Options, Training};
/// use tilewright::onnx::{File, ImportOptions, Inputs, Trainer};
///
/// let file = File::read("model.onnx")?;
/// let mut data = Inputs::new(&file);
/// data.read("data.npz")?;
/// let (import, training) = (ImportOptions::default().train("loss"), Training::new(Adam::new(0.001)));
/// let mut trainer = Trainer::new(&file, &data, &import, &training, &Options::new(Target::mk2()))?;
/// for _ in 0..trainer.updates_per_epoch() {
///     println!("{}", trainer.update()?);
///     if let Some(divergence) = trainer.divergence()? {
///         panic!("{divergence}");
///     }
/// }
/// trainer.trained()?.write("trained.onnx")?;
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Debug)]
pub struct Trainer {
    file: File,
    import: ImportOptions,
    /// The model as imported, and with its backward pass and updates under a fixed loss scale.
    forward: Model,
    step: Model,
    training: Training,
    regimen: Regimen,
    options: Options,
    session: Session,
    loss: TensorId,
    gradients: Gradients,
    /// The weights of the trainer's own: the factor on the rate, and the count of updates that a checkpoint keeps.
    rate_factor: Option<TensorId>,
    position: TensorId,
    feeds: Vec<Feed>,
    /// The order of the samples in the epoch that it is for, and how many of them make a batch.
    order: (u64, Vec<usize>),
    per_batch: usize,
    weights: Vec<(String, TensorId)>,
    statistics: Vec<(String, TensorId)>,
    /// The weights when they were last seen not to have diverged.
    sound_weights: Vec<(TensorId, Array)>,
    kept: Vec<(String, Kept)>,
    updates: u64,
    last_batches: Vec<(TensorId, Array)>,
    loss_scale: Option<f64>,
    notices: Vec<String>,
}

impl Trainer {
    /// Compiles a training step. `import` must name the [loss](ImportOptions::train), and settle the first
    /// dimension if it is symbolic. The replicas are those of `options`; there is one batch per step.
    pub fn new(
        file: &File,
        data: &Inputs,
        import: &ImportOptions,
        training: &Training,
        options: &Options,
    ) -> Result<Self> {
        Self::with_regimen(file, data, import, training, options, &Regimen::default())
    }

    /// [`Trainer::new`], with accumulation, shuffling or a changing rate.
    pub fn with_regimen(
        file: &File,
        data: &Inputs,
        import: &ImportOptions,
        training: &Training,
        options: &Options,
        regimen: &Regimen,
    ) -> Result<Self> {
        let Some(loss_name) = &import.loss else {
            return Err(Error::invalid("training", "no loss is named"));
        };
        data.check_complete()?;
        let (file, import) = (modes::with_own_statistics(file), for_batches_of(file, data, import)?);
        let imported = file.import(&import)?;
        let (mut forward, mut notices) = (imported.model().clone(), imported.notices().to_vec());
        let what = format!("loss '{loss_name}'");
        let loss = imported.tensor(loss_name).ok_or_else(|| Error::invalid(&what, "no node makes it"))?;
        let elements: usize = forward.shape(loss)?.iter().product();
        if elements != 1 {
            notices.push(format!("the {what} has {elements} elements, so their sum is what training lowers"));
        }
        let position = forward.weight("updates made", &Array::zeros(DType::U64, &[])?)?;
        let rate_factor = regimen
            .changes_rate()
            .then(|| forward.weight("factor on the rate", &Array::scalar(1.0f32)))
            .transpose()?;
        let training = rate_factor.into_iter().fold(training.clone(), Training::rate_factor);
        let training = training.accumulation(regimen.accumulation).combine(Combine::Mean);
        let (step, gradients) = training_step(&forward, loss, &training)?;

        let (weights, unreached): (Vec<_>, Vec<_>) = imported
            .weights()
            .iter()
            .cloned()
            .partition(|(_, weight)| gradients.trained().binary_search(weight).is_ok());
        if let Some((name, _)) = unreached.iter().find(|(name, _)| import.also_trained.contains(name)) {
            return Err(Kept::NoGradient.refusal(name));
        }
        let mut kept = imported.kept().to_vec();
        kept.extend(unreached.into_iter().map(|(name, _)| (name, Kept::NoGradient)));
        if weights.is_empty() {
            return Err(Error::invalid(what, nothing_to_train(&kept)));
        }
        let feeds = imported.feeds(data)?;
        let [samples, per_batch] = count_samples(&feeds)?;
        let batches = options.replica_count().saturating_mul(regimen.accumulation);
        let samples = whole_updates(&feeds, samples, [batches, per_batch], &mut notices)?;

        let options = options.clone().batches_per_step(1);
        let session = Session::new(&step, &options)?;
        // A step that is replayed to explain a divergence must have the same sums, and must not be skipped.
        let options = options.memory_budget(session.memory_budget());
        let step = match training.has_adaptive_scale() {
            true => training_step(&forward, loss, &training.clone().loss_scale(1.0))?.0,
            false => step,
        };
        Ok(Self {
            order: (0, regimen.order(samples, options.seed(), 0)),
            regimen: regimen.clone(),
            statistics: imported.statistics,
            file,
            import,
            forward,
            step,
            training,
            options,
            session,
            loss,
            gradients,
            rate_factor,
            position,
            feeds,
            per_batch,
            weights,
            kept,
            notices,
            sound_weights: Vec::new(),
            updates: 0,
            last_batches: Vec::new(),
            loss_scale: None,
        })
    }

    /// The initializers that are trained.
    pub fn weights(&self) -> impl Iterator<Item = &str> {
        self.weights.iter().map(|(name, _)| name.as_str())
    }

    /// The running statistics of batch normalisations in training mode, which each batch moves on.
    pub fn statistics(&self) -> impl Iterator<Item = &str> {
        self.statistics.iter().map(|(name, _)| name.as_str())
    }

    /// The floating initializers that stay as they are, and why.
    pub fn kept(&self) -> &[(String, Kept)] {
        &self.kept
    }

    /// What a user should be told, such as that samples are dropped.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The updates in one pass over the samples.
    pub fn updates_per_epoch(&self) -> usize {
        self.order.1.len() / self.per_update()
    }

    /// The updates so far, with those before a [restored](Self::restore) checkpoint.
    pub fn updates(&self) -> u64 {
        self.updates
    }

    /// The scale of the last update, if it [adapts](Training::adaptive_loss_scale).
    pub fn loss_scale(&self) -> Option<f64> {
        self.loss_scale
    }

    /// The session, for its plan and its profile.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Makes the next update, starting over after the last of an epoch. Gives the loss before it, as a mean over
    /// the batches. Under an adaptive loss scale, the batches are run again until their gradients are finite.
    pub fn update(&mut self) -> Result<f64> {
        let (per_epoch, per_update) = (self.updates_per_epoch() as u64, self.per_update());
        let (epoch, update) = (self.updates / per_epoch, (self.updates % per_epoch) as usize);
        if self.order.0 != epoch {
            self.order = (epoch, self.regimen.order(self.order.1.len(), self.options.seed(), epoch));
        }
        let samples = &self.order.1[update * per_update..][..per_update];
        let leading = [1, self.regimen.accumulation, self.options.replica_count()];
        let batches =
            self.feeds.iter().map(|feed| Ok((feed.tensor, feed.take(samples, self.per_batch, &leading)?)));
        self.last_batches = batches.collect::<Result<_>>()?;
        if let Some(factor) = self.rate_factor {
            self.session.set_weight(
                factor,
                &Array::scalar(self.regimen.rate_factor(self.updates, per_epoch) as f32),
            )?;
        }
        loop {
            let outputs = self.session.run(&self.last_batches)?;
            let first = |tensor: Option<TensorId>| outputs.get(tensor?).ok()?.iter_f64().next();
            if first(self.gradients.proceeds()) != Some(0.0) {
                (self.updates, self.loss_scale) = (self.updates + 1, first(self.gradients.loss_scale()));
                return Ok(outputs.get(self.loss)?.to_f64().sum() / (leading[1] * leading[2]) as f64);
            }
        }
    }

    fn per_update(&self) -> usize {
        self.per_batch * self.regimen.accumulation * self.options.replica_count()
    }

    /// The file with the weights as they are now.
    pub fn trained(&mut self) -> Result<File> {
        let mut file = self.file.clone();
        for (name, weight) in self.weights.iter().chain(&self.statistics) {
            file.set_initializer(name, &self.session.weight(*weight)?)?;
        }
        Ok(file)
    }

    /// The mean loss of the present weights over the whole batches of `data`, without dropout and with the running
    /// statistics of batch normalisation. It compiles a model of its own, and changes nothing.
    pub fn validate(&mut self, data: &Inputs) -> Result<f64> {
        data.check_complete()?;
        let (mut file, name) = (self.trained()?, self.import.loss.clone().unwrap_or_default());
        modes::switch_to_inference(&mut file.graph_mut().node);
        file.proto.functions.iter_mut().for_each(|function| modes::switch_to_inference(&mut function.node));
        file.graph_mut().output = vec![ValueInfo { name, ..ValueInfo::default() }];
        let (mut whole, mut batches) = (Inputs::new(&file), 1);
        for (name, values) in data.iter() {
            let feed = self.feeds.iter().find(|feed| feed.name == name);
            let Some((&rows, &batch)) = values.shape().first().zip(feed.and_then(|feed| feed.batch.first()))
            else {
                whole.insert(name, values)?;
                continue;
            };
            batches = batches.max(rows / batch);
            if rows < batch {
                return Err(Error::shape(
                    format!("input '{name}'"),
                    format!("it has {rows} samples, and a batch takes {batch}"),
                ));
            }
            whole.insert(name, &first_rows(values, rows - rows % batch)?)?;
        }
        let options = self.options.clone().replicas(1);
        let outputs =
            Runner::in_batches(&file, &whole, &self.import.clone().untrained(), &options)?.run(&whole)?;
        Ok(outputs[0].1.to_f64().sum() / batches as f64)
    }

    /// Saves a [checkpoint](Session::save), which also holds the count of the updates.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.session.set_weight(self.position, &Array::scalar(self.updates))?;
        self.session.save(path)
    }

    /// Goes on from a checkpoint. With the same settings and data, the updates give the bits of a run that never stopped.
    pub fn restore(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.session.restore(path)?;
        self.updates = self.session.weight(self.position)?.as_slice::<u64>()?[0];
        self.sound_weights.clear();
        for &(_, weight) in &self.weights {
            self.sound_weights.push((weight, self.session.weight(weight)?));
        }
        Ok(())
    }
}

/// The options with the shape of one batch for each input. An array for an initializer replaces it.
fn for_batches_of(file: &File, data: &Inputs, import: &ImportOptions) -> Result<ImportOptions> {
    let replacing = data.iter().filter(|(name, _)| data.is_optional(name));
    let mut import =
        replacing.fold(import.clone(), |import, (name, values)| import.input(name, values.clone()));
    for port in file.inputs() {
        if let Some(samples) = data.get(port.name()) {
            let shape = batch_shape(&port, samples, &import)?;
            import = import.input_shape(port.name(), &shape);
        }
    }
    Ok(import)
}

/// The model of one update.
fn training_step(forward: &Model, loss: TensorId, training: &Training) -> Result<(Model, Gradients)> {
    let mut step = forward.clone();
    let gradients = step.train(loss, training)?;
    let watched = [loss].into_iter().chain(gradients.proceeds()).chain(gradients.loss_scale());
    watched.into_iter().try_for_each(|tensor| step.anchor(tensor, Anchor::All))?;
    Ok((step, gradients))
}

fn nothing_to_train(kept: &[(String, Kept)]) -> String {
    let cause = "it depends on no initializer that can be trained";
    let by_default = || kept.iter().filter(|(_, reason)| reason.is_by_default());
    let Some((first, reason)) = by_default().next() else { return cause.into() };
    let names = listed(by_default().map(|(name, _)| name.as_str()));
    format!("{cause} by default. '{first}' stays because {reason}; --train NAME takes any of {names}")
}

/// The samples to draw from, which must last for one update of so many batches.
fn whole_updates(
    feeds: &[Feed],
    samples: usize,
    [batches, per_batch]: [usize; 2],
    notices: &mut Vec<String>,
) -> Result<usize> {
    let needed = batches.saturating_mul(per_batch);
    // Scalars alone last for one update of any size.
    let Some(first) = feeds.iter().find(|feed| !feed.batch.is_empty()) else { return Ok(needed) };
    if needed == 0 || samples < needed {
        let cause = format!("it has {samples} samples, and one update takes {batches} x {per_batch}");
        return Err(Error::shape(format!("input '{}'", first.name), cause));
    }
    if !samples.is_multiple_of(needed) {
        let dropped = samples % needed;
        notices.push(format!(
            "the last {dropped} of {samples} samples are dropped, since an update takes {needed}"
        ));
    }
    Ok(samples)
}
