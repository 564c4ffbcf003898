//! Training a file's initializers on arrays of samples.

use super::{Dim, File, ImportOptions, Inputs, Port};
use crate::error::{Error, Result};
use crate::model::{Anchor, Combine, Options, Session, TensorId, Training};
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
/// }
/// trainer.trained()?.write("trained.onnx")?;
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Debug)]
pub struct Trainer {
    file: File,
    session: Session,
    loss: TensorId,
    feeds: Vec<Feed>,
    weights: Vec<(String, TensorId)>,
    replicas: usize,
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
        let (mut model, mut notices) = (imported.model().clone(), imported.notices().to_vec());
        let what = format!("loss '{loss_name}'");
        let loss = imported.tensor(loss_name).ok_or_else(|| Error::invalid(&what, "no node makes it"))?;
        let elements: usize = model.shape(loss)?.iter().product();
        if elements != 1 {
            notices.push(format!("the {what} has {elements} elements, so their sum is what training lowers"));
        }
        model.anchor(loss, Anchor::Final)?;
        let gradients = model.train(loss, &training.clone().accumulation(1).combine(Combine::Mean))?;
        let mut weights = imported.weights().to_vec();
        weights.retain(|(_, weight)| gradients.trained().contains(weight));
        if weights.is_empty() {
            return Err(Error::invalid(what, "it depends on no initializer that can be trained"));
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
        let session = Session::new(&model, &options.clone().batches_per_step(1))?;
        let file = file.clone();
        Ok(Self { file, session, loss, feeds, weights, replicas, updates_per_epoch, next_update: 0, notices })
    }

    /// The initializers that are trained.
    pub fn weights(&self) -> impl Iterator<Item = &str> {
        self.weights.iter().map(|(name, _)| name.as_str())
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
        let batches =
            self.feeds.iter().map(|feed| Ok((feed.tensor, feed.batches(self.next_update, self.replicas)?)));
        let outputs = self.session.run(&batches.collect::<Result<Vec<_>>>()?)?;
        self.next_update = (self.next_update + 1) % self.updates_per_epoch;
        Ok(outputs.get(self.loss)?.to_f64().sum() / self.replicas as f64)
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
