//! `tilewright train`.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use serde_json::json;
use tilewright::model::{Adam, Optimiser, Sgd, Training};
use tilewright::onnx::{Cause, Divergence, ImportOptions, Trainer};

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
    /// Initializers to train although they look like constants, such as those of rank 0; may be repeated
    #[arg(long, value_name = "NAME", num_args = 1..)]
    train: Vec<String>,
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
        let names = |lists: &'_ [String]| -> Vec<String> {
            // A list is split at its commas, unless they belong to one name.
            let separators = |list| -> &[char] { if file.initializer(list).is_ok() { &[] } else { &[','] } };
            lists.iter().flat_map(|list| list.split(separators(list))).map(str::to_owned).collect()
        };
        let mut options = self.device.import_options().train(&self.loss);
        options = names(&self.freeze).iter().fold(options, |options, name| options.freeze(name));
        options = names(&self.train).iter().fold(options, |options, name| options.train_initializer(name));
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

    let course = within(&args.model, run_epochs(&mut trainer, args.epochs.get()))?;
    let mut text = roll(&trainer, &course);
    match &course.divergence {
        Some(divergence) => say(&complaint(divergence, &course)),
        None => {
            let trained = trainer.trained()?;
            output.save(|path| trained.write(path))?;
            text += &format!("saved {}\n", one_line(&args.save.to_string_lossy()));
        }
    }
    let kept =
        trainer.kept().iter().map(|(name, why)| json!({"name": name, "reason": why, "why": why.to_string()}));
    let json = json!({
        "trained": trainer.weights().collect::<Vec<_>>(),
        "kept": kept.collect::<Vec<_>>(),
        "updates_per_epoch": trainer.updates_per_epoch(),
        "updates": course.updates,
        "mean_loss_per_epoch": course.losses,
        "divergence": course.divergence,
        "saved": course.divergence.is_none(),
    });
    let status = if course.divergence.is_some() { Status::CheckFailed } else { Status::Success };
    Ok(Outcome { status, text, json })
}

/// How training went.
#[derive(Default)]
struct Course {
    updates: u64,
    /// Which update was the last.
    place: String,
    /// The mean over each epoch that was begun.
    losses: Vec<f64>,
    divergence: Option<Divergence>,
}

/// Stops at the first update that leaves a weight not finite.
fn run_epochs(trainer: &mut Trainer, epochs: u32) -> anyhow::Result<Course> {
    let (updates, mut course) = (trainer.updates_per_epoch(), Course::default());
    let (mut progress, mut all_finite) = (Progress::new(updates as u64 * u64::from(epochs), "updates"), true);
    for epoch in 1..=epochs {
        let mut sum = 0.0;
        for update in 1..=updates {
            course.place = format!("update {update} of epoch {epoch}");
            let loss = trainer.update().with_context(|| course.place.clone())?;
            (sum, course.updates) = (sum + loss, course.updates + 1);
            course.divergence = trainer.divergence().with_context(|| course.place.clone())?;
            if course.divergence.is_some() {
                course.losses.push(sum / update as f64);
                return Ok(course);
            }
            if !loss.is_finite() && std::mem::take(&mut all_finite) {
                // Training goes on even if the search for the cause does not fit.
                let why =
                    trainer.explain_loss().ok().flatten().map(|why| format!(": {why}")).unwrap_or_default();
                progress.say(&format!(
                    "notice: the loss is {loss} in {}, but the weights stay finite{why}",
                    course.place
                ));
            }
            progress.advance();
        }
        course.losses.push(sum / updates as f64);
        progress.say(&format!("epoch {epoch}: mean loss {:.6}", sum / updates as f64));
    }
    Ok(course)
}

/// What was trained, and what was not.
fn roll(trainer: &Trainer, course: &Course) -> String {
    let mut text =
        format!("trained {} initializers in {} updates:\n", trainer.weights().count(), course.updates);
    text.extend(trainer.weights().map(|name| format!("  {}\n", one_line(name))));
    let kept = trainer.kept();
    if !kept.is_empty() {
        let hint = if kept.iter().any(|(_, why)| why.is_by_default()) { " (see --train)" } else { "" };
        text += &format!("kept {} as they were{hint}:\n", kept.len());
        text.extend(kept.iter().map(|(name, why)| format!("  {}: {why}\n", one_line(name))));
    }
    text
}

fn complaint(divergence: &Divergence, Course { place, updates, .. }: &Course) -> String {
    let advice = match divergence.cause {
        Cause::LearningRate => ". Try a lower --learning-rate",
        Cause::LossScale if *updates == 1 => ". Try a lower --loss-scale",
        Cause::LossScale => ". Try a lower --loss-scale or, if the loss was growing, a lower --learning-rate",
        Cause::NarrowOp => ". If that is an overflow, train in f32",
        _ => "",
    };
    let verb = if divergence.cause == Cause::LearningRate { "diverged" } else { "failed" };
    format!("error: training {verb} in {place}, so nothing is saved. {divergence}{advice}")
}
