//! The options of `tilewright train`.

use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use anyhow::{Context, bail};
use tilewright::model::{Adam, Optimiser, Sgd, Training};
use tilewright::onnx::{Decay, ImportOptions, Regimen};

use crate::device::DeviceArgs;
use crate::inputs::{InputArgs, Loaded};
use crate::pictures::PictureArgs;

/// Those of PyTorch's GradScaler.
const FIRST_SCALE: f64 = 65536.0;
const PATIENCE: u32 = 2000;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tilewright train model.onnx --inputs data.npz --loss loss --save trained.onnx \
                        --optimizer adam --epochs 5"
)]
pub struct Args {
    /// The model, which computes its own loss
    #[arg(value_name = "MODEL.onnx")]
    pub model: PathBuf,
    #[command(flatten)]
    pub inputs: InputArgs,
    /// The tensor to minimise
    #[arg(long, value_name = "NAME")]
    pub loss: String,
    /// Where to save the model with its trained initializers
    #[arg(long, value_name = "OUT.onnx")]
    pub save: PathBuf,
    /// The update rule, as PyTorch defines it
    #[arg(long, alias = "optimiser", value_enum, default_value = "sgd")]
    optimizer: Rule,
    /// The learning rate
    #[arg(long, value_name = "X", default_value_t = 0.001, allow_hyphen_values = true)]
    learning_rate: f64,
    /// SGD's momentum
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_hyphen_values = true)]
    momentum: f64,
    /// The factor of a weight that is added to its gradient or, under adamw, to its step
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_hyphen_values = true)]
    weight_decay: f64,
    /// A factor on all gradients that keeps them within f16's range, or auto for one that adjusts itself
    #[arg(long, value_name = "X", default_value = "1", value_parser = parse_scale, allow_hyphen_values = true)]
    loss_scale: LossScale,
    /// Scale each update's gradients down together, to at most this Euclidean norm
    #[arg(long, value_name = "X", allow_hyphen_values = true)]
    clip_norm: Option<f64>,
    /// Batches for each update on each replica; it follows their mean
    #[arg(long, value_name = "N", default_value = "1")]
    pub accumulate: NonZeroUsize,
    /// Take the samples in another order in each epoch, which follows from --seed
    #[arg(long)]
    shuffle: bool,
    /// How the rate falls from the end of the warm-up to the last update
    #[arg(long, value_enum, default_value = "constant")]
    schedule: Schedule,
    /// Updates over which the rate rises to its full value
    #[arg(long, value_name = "W", default_value_t = 0)]
    warmup: u64,
    /// Samples on which to measure the loss after each epoch
    #[arg(long, value_name = "DATA.npz")]
    pub validate: Option<PathBuf>,
    /// Save the state of training here after each epoch, every minute, and on Ctrl-C
    #[arg(long, value_name = "FILE")]
    pub checkpoint: Option<PathBuf>,
    /// Also save it after every so many updates
    #[arg(long, value_name = "N", requires = "checkpoint")]
    pub checkpoint_every: Option<NonZeroU64>,
    /// Go on from the checkpoint, with the bits of a run that never stopped
    #[arg(long, requires = "checkpoint")]
    pub resume: bool,
    /// Keep only some activations, and work the others out again in the backward pass
    #[arg(long)]
    pub recompute: bool,
    /// Passes over the samples
    #[arg(long, value_name = "N", default_value = "1")]
    pub epochs: NonZeroU32,
    /// Copies of the machine; each takes one batch of an update
    #[arg(long, value_name = "R", default_value = "1")]
    pub replicas: NonZeroUsize,
    /// Samples in a batch, if the model leaves its first dimension open
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// Initializers to leave as they are, by name or by a pattern with *; may be repeated
    #[arg(long, value_name = "NAME", num_args = 1..)]
    freeze: Vec<String>,
    /// Initializers to train although they look like constants, such as those of rank 0; may be repeated
    #[arg(long, value_name = "NAME", num_args = 1..)]
    train: Vec<String>,
    #[command(flatten)]
    pub pictures: PictureArgs,
    #[command(flatten)]
    pub device: DeviceArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Rule {
    Sgd,
    Adam,
    Adamw,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Schedule {
    Constant,
    Linear,
    Cosine,
}

#[derive(Clone, Copy)]
pub enum LossScale {
    Fixed(f64),
    Auto,
}

fn parse_scale(text: &str) -> anyhow::Result<LossScale> {
    Ok(if text == "auto" {
        LossScale::Auto
    } else {
        LossScale::Fixed(text.parse().context("expected a number or auto")?)
    })
}

impl Args {
    pub fn training(&self) -> anyhow::Result<Training> {
        let optimiser: Optimiser = match self.optimizer {
            Rule::Sgd => {
                Sgd::new(self.learning_rate).momentum(self.momentum).weight_decay(self.weight_decay).into()
            }
            _ if self.momentum != 0.0 => bail!("--momentum is for --optimizer sgd, not adam or adamw"),
            Rule::Adam => Adam::new(self.learning_rate).weight_decay(self.weight_decay).into(),
            Rule::Adamw => Adam::new(self.learning_rate).weight_decay(self.weight_decay).decoupled().into(),
        };
        let training = self.clip_norm.into_iter().fold(Training::new(optimiser), Training::clip_norm);
        Ok(match self.loss_scale {
            LossScale::Fixed(scale) => training.loss_scale(scale),
            LossScale::Auto => training.adaptive_loss_scale(FIRST_SCALE, PATIENCE),
        })
    }

    pub fn regimen(&self) -> Regimen {
        let decay = match self.schedule {
            Schedule::Constant => Decay::Constant,
            Schedule::Linear => Decay::Linear,
            Schedule::Cosine => Decay::Cosine,
        };
        let regimen = Regimen::default().accumulate(self.accumulate.get()).shuffle(self.shuffle);
        regimen.warmup(self.warmup).decay(decay, self.epochs.get().into())
    }

    pub fn import_options(&self, loaded: &Loaded) -> ImportOptions {
        let file = &loaded.file;
        let names = |lists: &'_ [String]| -> Vec<String> {
            // A list is split at its commas, unless they belong to one name.
            let separators = |list| -> &[char] { if file.initializer(list).is_ok() { &[] } else { &[','] } };
            lists.iter().flat_map(|list| list.split(separators(list))).map(str::to_owned).collect()
        };
        let mut options = loaded.options_for_batches(&self.device, self.batch_size).train(&self.loss);
        options = names(&self.freeze).iter().fold(options, |options, name| options.freeze(name));
        names(&self.train).iter().fold(options, |options, name| options.train_initializer(name))
    }
}
