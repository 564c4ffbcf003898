//! The options of every command that compiles a model.

use std::num::NonZeroUsize;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use tilewright::model::{Options, Pass};
use tilewright::onnx::{ImportOptions, Precision};
use tilewright::{DType, EngineOptions, Error, MemoryNeed, Overflow, Rounding, Target};

use crate::advice::{Tried, advice};
use crate::terminal::notify;

#[derive(clap::Args)]
#[command(next_help_heading = "Device")]
pub struct DeviceArgs {
    /// The machine
    #[arg(long, value_enum, default_value = "mk2")]
    target: Machine,
    /// Tiles per chip [default: all that the target has]
    #[arg(long, value_name = "N")]
    tiles: Option<usize>,
    /// Chips that share each replica's ops
    #[arg(long, value_name = "N", default_value = "1")]
    chips: NonZeroUsize,
    /// Let the chips work on different batches at once
    #[arg(long)]
    pipeline: bool,
    /// Bytes per tile, at most 1 GiB; raise it if only the numerics matter [default: what the target has]
    #[arg(long, value_name = "BYTES")]
    tile_bytes: Option<usize>,
    /// Host threads; they change no bit [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Compute an f32 model in f16
    #[arg(long)]
    half: bool,
    /// Compute an f32 model's products in this type, and keep in f32 what autocast would
    #[arg(long, conflicts_with = "half", value_parser = precisions())]
    precision: Option<Precision>,
    /// Exempt from --precision the nodes whose name or module matches; * is any text; may be repeated
    #[arg(long, value_name = "PATTERN", requires = "precision")]
    keep_f32: Vec<String>,
    /// The type of the partial sums: f16 bears on products of f16 and FP8, and bf16 on those of bf16
    #[arg(long, value_enum, default_value = "f32")]
    partials: Partials,
    /// Round to f16, bf16 and FP8 stochastically, not to nearest
    #[arg(long)]
    stochastic_rounding: bool,
    /// What a result beyond the range of f16, bf16 or FP8 becomes
    #[arg(long, value_enum, default_value = "infinity")]
    overflow: OverflowMode,
    /// The seed of the tiles' generators
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Do not compile repeated stretches as functions
    #[arg(long)]
    no_outline: bool,
    /// The host memory that compiling may take, besides what the model's size earns it [default: 1024]
    #[arg(long, value_name = "MIB")]
    compile_limit: Option<usize>,
    /// The length of a symbolic dimension that no input settles; may be repeated
    #[arg(long = "dim", value_name = "NAME=N", value_parser = parse_dim)]
    dims: Vec<(String, usize)>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Machine {
    Mk1,
    Mk2,
    Bow,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Partials {
    F16,
    Bf16,
    F32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OverflowMode {
    Infinity,
    Saturate,
    Nan,
}

/// A refusal for want of memory, with what to try.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DoesNotFit(String);

fn precisions() -> impl TypedValueParser<Value = Precision> {
    PossibleValuesParser::new(Precision::ALL.iter().map(|precision| precision.name()))
        .try_map(|name| name.parse::<Precision>())
}

fn parse_dim(text: &str) -> anyhow::Result<(String, usize)> {
    let (name, len) = text.rsplit_once('=').context("expected a name and a length, such as batch=4")?;
    Ok((name.into(), len.parse()?))
}

impl DeviceArgs {
    fn whole_machine(&self) -> Target {
        match self.target {
            Machine::Mk1 => Target::mk1(),
            Machine::Mk2 => Target::mk2(),
            Machine::Bow => Target::bow(),
        }
    }

    pub fn target(&self) -> anyhow::Result<Target> {
        let machine = self.whole_machine();
        let machine = self.tiles.map_or(Ok(machine), |tiles| machine.with_tiles(tiles)).context("--tiles")?;
        self.tile_bytes.map_or(Ok(machine), |bytes| machine.with_tile_bytes(bytes)).context("--tile-bytes")
    }

    pub fn options(&self) -> anyhow::Result<Options> {
        let engine = EngineOptions::default()
            .seed(self.seed)
            .threads(self.threads.map_or(0, NonZeroUsize::get))
            .rounding(if self.stochastic_rounding { Rounding::Stochastic } else { Rounding::Nearest })
            .overflow(match self.overflow {
                OverflowMode::Infinity => Overflow::Infinity,
                OverflowMode::Saturate => Overflow::Saturate,
                OverflowMode::Nan => Overflow::Nan,
            });
        let partials = match self.partials {
            Partials::F16 => DType::F16,
            Partials::Bf16 => DType::BF16,
            Partials::F32 => DType::F32,
        };
        let options = Options::new(self.target()?)
            .engine(engine)
            .partials(partials)
            .chips(self.chips.get())
            .pipeline(self.pipeline)
            .pass(Pass::Outline, !self.no_outline);
        Ok(self
            .compile_limit
            .into_iter()
            .fold(options, |options, mib| options.compile_limit(mib.saturating_mul(1 << 20))))
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// Says so if `--pipeline` can do nothing for a step of so many batches, which `flag` would raise.
    pub fn check_pipeline(&self, batches: usize, flag: &str) {
        let lacking = [(self.chips.get(), "--chips"), (batches, flag)]
            .into_iter()
            .find(|&(count, _)| self.pipeline && count == 1);
        notify(
            lacking.map(|(_, flag)| format!("--pipeline has nothing to overlap without {flag}")).as_slice(),
        );
    }

    pub fn precision(&self) -> Option<Precision> {
        self.precision
    }

    pub fn import_options(&self) -> ImportOptions {
        let options = ImportOptions::default().half(self.half);
        let options = self.precision.into_iter().fold(options, ImportOptions::precision);
        let options = self.keep_f32.iter().fold(options, |options, pattern| options.keep_f32(pattern));
        self.dims.iter().fold(options, |options, (name, len)| options.dim(name, *len))
    }

    /// What to try when a model does not fit.
    pub fn advice(&self, need: &MemoryNeed) -> String {
        let machine = self.whole_machine();
        let tried = Tried {
            whole: machine.with_tile_bytes(need.tile_bytes as usize).unwrap_or(machine),
            is_mk1: matches!(self.target, Machine::Mk1) && self.tile_bytes.is_none(),
            half: self.half || self.precision.is_some(),
            no_outline: self.no_outline,
        };
        advice(need, &tried)
    }

    /// The error, with advice if it is that the model does not fit or is too large to compile.
    pub fn explain(&self, error: Error) -> anyhow::Error {
        match error {
            Error::OutOfMemory { ref need, .. } => {
                let advice = self.advice(need);
                let hint = "`tilewright profile` shows where the memory goes";
                DoesNotFit(format!("it does not fit: {error}. {advice}. {hint}")).into()
            }
            Error::CompileLimit { .. } => DoesNotFit(format!(
                "{error}. Try a smaller batch or shorter inputs, or a higher --compile-limit if the host has the memory"
            ))
            .into(),
            _ => error.into(),
        }
    }
}
