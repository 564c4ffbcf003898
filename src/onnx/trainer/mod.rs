//! Training a file's initializers on arrays of samples.

mod divergence;
mod non_finite;

use std::collections::HashSet;

pub use divergence::{Cause, Divergence};

use super::inputs::listed;
use super::{Dim, File, ImportOptions, Inputs, Kept, Port};
use crate::error::{Error, Result};
use crate::model::{Anchor, Combine, Model, Options, Session, TensorId, Training};
use crate::numeric::Array;

/// Trains a file on samples that lie along the first axis of each array.
///
/// They are cut, in order, into batches of the model's first dimension. One batch goes to each replica, and an
/// update follows the mean of their gradients. A scalar input is the same for all batches.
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
    /// The model as imported, and with its backward pass and updates.
    forward: Model,
    step: Model,
    training: Training,
    options: Options,
    session: Session,
    loss: TensorId,
    feeds: Vec<Feed>,
    weights: Vec<(String, TensorId)>,
    /// The weights when they were last seen not to have diverged.
    sound_weights: Vec<(TensorId, Array)>,
    kept: Vec<(String, Kept)>,
    updates_per_epoch: usize,
    next_update: usize,
    notices: Vec<String>,
}

/// An input's samples, and the shape of one batch of them.
#[derive(Debug)]
struct Feed {
    tensor: TensorId,
    samples: Array,
    batch: Vec<usize>,
}

impl Feed {
    /// The batches of all replicas in one update.
    fn batches(&self, update: usize, replicas: usize) -> Result<Array> {
        let (dtype, shape) = (self.samples.dtype(), [&[1, 1, replicas], &self.batch[..]].concat());
        if self.batch.is_empty() {
            return Array::from_bytes(dtype, &shape, &self.samples.bytes().repeat(replicas));
        }
        let bytes = shape.iter().product::<usize>() * dtype.size();
        Array::from_bytes(dtype, &shape, &self.samples.bytes()[update * bytes..][..bytes])
    }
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
        let Some(loss_name) = &import.loss else {
            return Err(Error::invalid("training", "no loss is named"));
        };
        data.check_complete()?;
        let mut import = import.clone();
        for (name, values) in data.iter().filter(|(name, _)| data.is_optional(name)) {
            import = import.input(name, values.clone());
        }
        for port in file.inputs() {
            if let Some(samples) = data.get(port.name()) {
                let shape = batch_shape(&port, samples, &import)?;
                import = import.input_shape(port.name(), &shape);
            }
        }
        let imported = file.import(&import)?;
        let (model, mut notices) = (imported.model(), imported.notices().to_vec());
        let what = format!("loss '{loss_name}'");
        let loss = imported.tensor(loss_name).ok_or_else(|| Error::invalid(&what, "no node makes it"))?;
        let elements: usize = model.shape(loss)?.iter().product();
        if elements != 1 {
            notices.push(format!("the {what} has {elements} elements, so their sum is what training lowers"));
        }
        let (step, trained) = training_step(model, loss, training)?;
        let (weights, unreached): (Vec<_>, Vec<_>) =
            imported.weights().iter().cloned().partition(|(_, weight)| trained.contains(weight));
        if let Some((name, _)) = unreached.iter().find(|(name, _)| import.also_trained.contains(name)) {
            return Err(Kept::NoGradient.refusal(name));
        }
        let mut kept = imported.kept().to_vec();
        kept.extend(unreached.into_iter().map(|(name, _)| (name, Kept::NoGradient)));
        if weights.is_empty() {
            return Err(Error::invalid(what, nothing_to_train(&kept)));
        }

        let feed = |(name, tensor): &(String, TensorId)| {
            let samples =
                data.get(name).ok_or_else(|| Error::Unknown { kind: "array", name: name.clone() })?;
            Ok(Feed { tensor: *tensor, samples: samples.clone(), batch: model.shape(*tensor)?.to_vec() })
        };
        let feeds = imported.inputs().iter().map(feed).collect::<Result<Vec<_>>>()?;
        let replicas = options.replica_count();
        let names = imported.inputs().iter().map(|(name, _)| name.as_str());
        let updates_per_epoch = count_updates(names.zip(&feeds), replicas, &mut notices)?;
        let options = options.clone().batches_per_step(1);
        let session = Session::new(&step, &options)?;
        // A step that is replayed to explain a divergence must have the same sums.
        let options = options.memory_budget(session.memory_budget());
        Ok(Self {
            file: file.clone(),
            forward: model.clone(),
            session,
            step,
            training: training.clone(),
            options,
            loss,
            feeds,
            weights,
            sound_weights: Vec::new(),
            kept,
            updates_per_epoch,
            next_update: 0,
            notices,
        })
    }

    /// The initializers that are trained.
    pub fn weights(&self) -> impl Iterator<Item = &str> {
        self.weights.iter().map(|(name, _)| name.as_str())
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
        self.updates_per_epoch
    }

    /// Makes the next update, starting over after the last of an epoch. Gives the loss before it, as a mean over
    /// the replicas.
    pub fn update(&mut self) -> Result<f64> {
        let outputs = self.session.run(&self.batches(self.next_update)?)?;
        self.next_update = (self.next_update + 1) % self.updates_per_epoch;
        Ok(outputs.get(self.loss)?.to_f64().sum() / self.options.replica_count() as f64)
    }

    fn last_update(&self) -> usize {
        self.next_update.checked_sub(1).unwrap_or(self.updates_per_epoch - 1)
    }

    fn batches(&self, update: usize) -> Result<Vec<(TensorId, Array)>> {
        let replicas = self.options.replica_count();
        self.feeds.iter().map(|feed| Ok((feed.tensor, feed.batches(update, replicas)?))).collect()
    }

    /// The file with the weights as they are now.
    pub fn trained(&mut self) -> Result<File> {
        let mut file = self.file.clone();
        for (name, weight) in &self.weights {
            file.set_initializer(name, &self.session.weight(*weight)?)?;
        }
        Ok(file)
    }
}

/// The model of one update, and the weights that it changes.
fn training_step(forward: &Model, loss: TensorId, training: &Training) -> Result<(Model, HashSet<TensorId>)> {
    let mut step = forward.clone();
    step.anchor(loss, Anchor::Final)?;
    let gradients = step.train(loss, &training.clone().accumulation(1).combine(Combine::Mean))?;
    Ok((step, gradients.trained().iter().copied().collect()))
}

fn nothing_to_train(kept: &[(String, Kept)]) -> String {
    let cause = "it depends on no initializer that can be trained";
    let by_default = || kept.iter().filter(|(_, reason)| reason.is_by_default());
    let Some((first, reason)) = by_default().next() else { return cause.into() };
    let names = listed(by_default().map(|(name, _)| name.as_str()));
    format!("{cause} by default. '{first}' stays because {reason}; --train NAME takes any of {names}")
}

/// The samples' shape, with the model's first dimension in place of their number.
fn batch_shape(port: &Port, samples: &Array, import: &ImportOptions) -> Result<Vec<usize>> {
    if let Some(given) =
        import.shapes.get(port.name()).filter(|given| given.get(1..) == samples.shape().get(1..))
    {
        return Ok(given.clone());
    }
    let mut shape = samples.shape().to_vec();
    let Some(first) = shape.first_mut().filter(|_| port.shape() != Some(&[])) else { return Ok(shape) };
    let open = |advice: String| {
        let cause = format!("its first dimension, the size of a batch, is left open; {advice}");
        Error::shape(format!("input '{}'", port.name()), cause)
    };
    *first = match port.shape().and_then(<[Dim]>::first) {
        Some(Dim::Fixed(len)) => *len,
        Some(Dim::Named(name)) => {
            *import.dims.get(name).ok_or_else(|| open(format!("give --dim {name}=N")))?
        }
        _ => return Err(open("give --batch-size N".into())),
    };
    Ok(shape)
}

/// The updates that the samples last for, which must be as many for every input.
fn count_updates<'a>(
    feeds: impl Iterator<Item = (&'a str, &'a Feed)>,
    replicas: usize,
    notices: &mut Vec<String>,
) -> Result<usize> {
    let mut sizes =
        feeds.filter_map(|(name, feed)| Some((name, *feed.samples.shape().first()?, *feed.batch.first()?)));
    let Some((first, samples, batch)) = sizes.next() else { return Ok(1) };
    if let Some((name, own, own_batch)) =
        sizes.find(|&(_, own, own_batch)| own * batch != samples * own_batch)
    {
        let cause = format!(
            "it has {own} samples in batches of {own_batch}, but '{first}' has {samples} in batches of {batch}"
        );
        return Err(Error::shape(format!("input '{name}'"), cause));
    }
    let needed = batch.saturating_mul(replicas);
    if needed == 0 || samples < needed {
        let cause = format!("it has {samples} samples, and one update takes {replicas} x {batch}");
        return Err(Error::shape(format!("input '{first}'"), cause));
    }
    if samples % needed != 0 {
        let dropped = samples % needed;
        notices.push(format!(
            "the last {dropped} of {samples} samples are dropped, since an update takes {needed}"
        ));
    }
    Ok(samples / needed)
}
