//! `tilewright train`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use anyhow::{bail, ensure};
use serde_json::json;
use tilewright::model::{Adam, Optimiser, Sgd, Training};
use tilewright::onnx::{File, ImportOptions, Trainer};

use crate::device::DeviceArgs;
use crate::inputs::{InputArgs, Loaded, within};
use crate::outputs::{Kind, Output};
use crate::terminal::{Progress, busy, notify, one_line, say};
use crate::{Outcome, Status};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tilewright train model.onnx --inputs data.npz --loss loss --save trained.onnx \
                        --optimizer adam --epochs 5"
)]
pub struct Args {
    /// The model, which computes its own loss
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    /// The tensor to minimise
    #[arg(long, value_name = "NAME")]
    loss: String,
    /// Where to save the model with its trained initializers
    #[arg(long, value_name = "OUT.onnx")]
    save: PathBuf,
    /// The update rule, as PyTorch defines it
    #[arg(long, alias = "optimiser", value_enum, default_value = "sgd")]
    optimizer: Rule,
    /// The learning rate
    #[arg(long, value_name = "X", default_value_t = 0.001, allow_hyphen_values = true)]
    learning_rate: f64,
    /// SGD's momentum
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_hyphen_values = true)]
    momentum: f64,
    /// The factor of a weight that is added to its gradient
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_hyphen_values = true)]
    weight_decay: f64,
    /// A factor on all gradients that keeps them within f16's range; the update divides it out
    #[arg(long, value_name = "X", default_value_t = 1.0, allow_hyphen_values = true)]
    loss_scale: f64,
    /// Passes over the samples
    #[arg(long, value_name = "N", default_value = "1")]
    epochs: NonZeroU32,
    /// Copies of the machine; each takes one batch of an update
    #[arg(long, value_name = "R", default_value = "1")]
    replicas: NonZeroUsize,
    /// Samples in a batch, if the model leaves its first dimension open
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// Initializers to leave as they are; may be repeated
    #[arg(long, value_name = "NAME", num_args = 1..)]
    freeze: Vec<String>,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Rule {
    Sgd,
    Adam,
}

impl Args {
    fn training(&self) -> anyhow::Result<Training> {
        let optimiser: Optimiser = match self.optimizer {
            Rule::Sgd => {
                Sgd::new(self.learning_rate).momentum(self.momentum).weight_decay(self.weight_decay).into()
            }
            Rule::Adam if self.momentum != 0.0 => bail!("--momentum is for --optimizer sgd, not adam"),
            Rule::Adam => Adam::new(self.learning_rate).weight_decay(self.weight_decay).into(),
        };
        Ok(Training::new(optimiser).loss_scale(self.loss_scale))
    }

    fn import_options(&self, Loaded { file, inputs }: &Loaded) -> ImportOptions {
        let mut options = self.device.import_options().train(&self.loss);
        for name in &self.freeze {
            // A list is split at its commas, unless they belong to one name.
            let separators: &[char] = if file.initializer(name).is_ok() { &[] } else { &[','] };
            options = name.split(separators).fold(options, ImportOptions::freeze);
        }
        for (name, samples) in inputs.iter() {
            if let Some((batch, rest)) = self.batch_size.zip(samples.shape().get(1..)) {
                options = options.input_shape(name, &[&[batch.get()], rest].concat());
            }
        }
        options
    }
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let output = Output::new("--save", &args.save, Kind::Model)?;
    ensure!(!args.loss.is_empty(), "--loss needs a name");
    let (training, options) = (args.training()?, args.device.options()?.replicas(args.replicas.get()));
    let loaded = args.inputs.load_for(&args.model, Some(&output))?;
    let import = args.import_options(&loaded);
    let trainer =
        busy("compiling", || Trainer::new(&loaded.file, &loaded.inputs, &import, &training, &options));
    let mut trainer = within(&args.model, trainer.map_err(|error| args.device.explain(error)))?;
    notify(trainer.notices());

    let (updates, mut losses) = (trainer.updates_per_epoch(), Vec::new());
    let mut progress = Progress::new(updates as u64 * u64::from(args.epochs.get()), "updates");
    for epoch in 1..=args.epochs.get() {
        let mut sum = 0.0;
        for update in 1..=updates {
            let place = || format!("update {update} of epoch {epoch}");
            sum += within(
                &args.model,
                trainer.update().map_err(|error| anyhow::Error::from(error).context(place())),
            )?;
            progress.advance();
        }
        losses.push(sum / updates as f64);
        progress.say(&format!("epoch {epoch}: mean loss {:.6}", sum / updates as f64));
    }
    drop(progress);

    let trained = trainer.trained()?;
    let weights: Vec<_> = trainer.weights().collect();
    let mut text = format!("trained {} initializers in {} updates:\n", weights.len(), updates * losses.len());
    text.extend(weights.iter().map(|name| format!("  {}\n", one_line(name))));
    let is_finite =
        |file: &File, name| file.initializer(name).is_ok_and(|values| values.iter_f64().all(f64::is_finite));
    let diverged = weights.iter().find(|&&name| !is_finite(&trained, name) && is_finite(&loaded.file, name));
    match diverged {
        Some(name) => say(&format!(
            "error: training diverged: '{name}' is no longer finite, so nothing is saved. Try a lower --learning-rate"
        )),
        None => {
            output.save(|path| trained.write(path))?;
            text += &format!("saved {}\n", one_line(&args.save.to_string_lossy()));
        }
    }
    let json = json!({
        "trained": weights,
        "updates_per_epoch": updates,
        "mean_loss_per_epoch": losses,
        "saved": diverged.is_none(),
    });
    Ok(Outcome { status: if diverged.is_some() { Status::CheckFailed } else { Status::Success }, text, json })
}
