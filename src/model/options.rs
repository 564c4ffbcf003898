//! How a model is compiled and run.

use crate::error::{Error, Result, check_limit};
use crate::numeric::{DType, Overflow, Rounding};
use crate::outline;
use crate::sim::EngineOptions;
use crate::target::Target;

/// The most micro-batches in one step of one replica.
const MAX_MICRO_BATCHES: usize = 1 << 30;

/// The most chips of one replica.
pub(super) const MAX_CHIPS: usize = 64;

/// The default of [`Options::compile_limit`].
const COMPILE_BYTES: usize = 1 << 30;

/// A pass of the model compiler. All are on by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pass {
    /// Works out at compile time what follows from constants alone, unless the result is much larger than they.
    Fold,
    /// Removes ops that change nothing, joins chains of reshapes and of transposes, and merges equal small
    /// constants.
    Simplify,
    /// Removes ops that feed neither an anchor nor an update.
    Prune,
    /// Lets an elementwise op overwrite an input that nothing reads afterwards.
    InPlace,
    /// Compiles each repeated stretch of the schedule once, as a function.
    Outline,
}

impl Pass {
    /// Every pass.
    pub const ALL: &[Self] = &[Self::Fold, Self::Simplify, Self::Prune, Self::InPlace, Self::Outline];
}

/// Which op the scheduler takes when memory does not decide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TieBreak {
    /// The one that became ready last, and of several the one added last.
    #[default]
    Newest,
    /// The one that became ready first, and of several the one added first.
    Oldest,
}

/// The settings of a [`Plan`](super::Plan) or a [`Session`](super::Session).
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) target: Target,
    pub(super) replicas: usize,
    pub(super) batches: usize,
    pub(super) chips: usize,
    pub(super) pipeline: bool,
    pub(super) recompute: bool,
    pub(super) partials: DType,
    pub(super) engine: EngineOptions,
    pub(super) outlining: outline::Options,
    pub(super) tie_break: TieBreak,
    pub(super) checks: bool,
    pub(super) compile_limit: usize,
    pub(super) memory_budget: Option<usize>,
    tile_bytes: Option<usize>,
    manage_generators: Option<bool>,
    skipped: Vec<Pass>,
}

impl Options {
    /// One replica of this machine, one batch per step, and every pass.
    pub fn new(target: Target) -> Self {
        Self {
            target,
            replicas: 1,
            batches: 1,
            chips: 1,
            pipeline: false,
            recompute: false,
            partials: DType::F32,
            engine: EngineOptions::default(),
            outlining: outline::Options::default(),
            tie_break: TieBreak::default(),
            checks: false,
            compile_limit: COMPILE_BYTES,
            memory_budget: None,
            tile_bytes: None,
            manage_generators: None,
            skipped: Vec::new(),
        }
    }

    /// The number of copies of the machine, each with its own inputs: 1 to 1024.
    pub fn replicas(self, replicas: usize) -> Self {
        Self { replicas, ..self }
    }

    /// The batches, and so the weight updates, in one [`Session::run`](super::Session::run).
    pub fn batches_per_step(self, batches: usize) -> Self {
        Self { batches, ..self }
    }

    /// Spreads each replica over 1 to 64 copies of the target, balanced by memory and cycles or as the model
    /// [marks](super::Model::on_chip) them. Under nearest rounding and equal memory budgets, it changes no bit.
    pub fn chips(self, chips: usize) -> Self {
        Self { chips, ..self }
    }

    /// Lets the chips work on different micro-batches of one batch at once or, in a model that is not trained, on
    /// different batches of one step. It changes the cycles and the memory, and under nearest rounding no bit.
    pub fn pipeline(self, pipeline: bool) -> Self {
        Self { pipeline, ..self }
    }

    /// Keeps only some activations for the backward pass, which works the others out again. Under nearest rounding it
    /// changes no bit.
    pub fn recompute(self, recompute: bool) -> Self {
        Self { recompute, ..self }
    }

    /// The type of the partial sums in products of narrow floats. The default is f32. f16 bears on products of
    /// f16 and of FP8, and bf16 on those of bf16; all others keep f32.
    pub fn partials(self, partials: DType) -> Self {
        Self { partials, ..self }
    }

    /// The seed, the rounding, the threads and the engine's other options.
    pub fn engine(self, engine: EngineOptions) -> Self {
        Self { engine, ..self }
    }

    /// Switches a pass on or off.
    pub fn pass(mut self, pass: Pass, on: bool) -> Self {
        self.skipped.retain(|&skipped| skipped != pass);
        self.skipped.extend((!on).then_some(pass));
        self
    }

    /// The algorithm and the threshold of [`Pass::Outline`].
    pub fn outlining(self, outlining: outline::Options) -> Self {
        Self { outlining, ..self }
    }

    /// How the scheduler settles ties.
    pub fn tie_break(self, tie_break: TieBreak) -> Self {
        Self { tie_break, ..self }
    }

    /// Whether each replica keeps two states of its generators: an identical one for ops that must give all
    /// replicas the same bits, and a differing one for the rest. By default it does when rounding is stochastic
    /// and there are several replicas. Without it their weights may drift apart.
    pub fn manage_generators(self, manage: bool) -> Self {
        Self { manage_generators: Some(manage), ..self }
    }

    /// The bytes of host memory that the graph and its compiled code may take: by default 1 GiB. The limit grows by
    /// 8 bytes for each byte of the model's weights and constants, and by 1 KiB on each tile for each op that is
    /// compiled and is not a view. Past it, compiling ends with [`Error::CompileLimit`].
    pub fn compile_limit(self, compile_limit: usize) -> Self {
        Self { compile_limit, ..self }
    }

    /// Plans the kernels for this [memory budget](Target::with_memory_budget) and no other. By default the budget is
    /// halved while the model does not fit, which may split sums differently. Two builds of a model give the same bits
    /// if the second is given the first one's [`Session::memory_budget`](super::Session::memory_budget).
    pub fn memory_budget(self, bytes: usize) -> Self {
        Self { memory_budget: Some(bytes), ..self }
    }

    /// Gives each tile this much memory, at most 1 GiB, while the kernels are still planned for the target's. This
    /// makes room for further anchors without changing a sum.
    pub fn tile_bytes(self, tile_bytes: usize) -> Self {
        Self { tile_bytes: Some(tile_bytes), ..self }
    }

    /// Verifies the model after every pass, and the device's memory and exchange plans. This is for tests: it
    /// costs more than running the model does.
    pub fn checks(self, checks: bool) -> Self {
        Self { checks, ..self }
    }

    /// How narrow floats are worked: the rounding, what an overflow gives, and the type of the partial sums.
    pub fn half_arithmetic(&self) -> (Rounding, Overflow, DType) {
        (self.engine.rounding, self.engine.overflow, self.partials)
    }

    pub(crate) fn seed(&self) -> u64 {
        self.engine.seed
    }

    pub(crate) fn replica_count(&self) -> usize {
        self.replicas
    }

    /// The bytes that each tile really has.
    pub(super) fn room(&self) -> usize {
        self.tile_bytes.unwrap_or(self.target.tile_bytes())
    }

    pub(super) fn runs(&self, pass: Pass) -> bool {
        !self.skipped.contains(&pass)
    }

    pub(super) fn is_stochastic(&self) -> bool {
        self.engine.rounding == Rounding::Stochastic
    }

    pub(super) fn is_managed(&self) -> bool {
        self.manage_generators.unwrap_or(self.is_stochastic() && self.replicas > 1)
    }

    pub(super) fn validate(&self, accumulation: usize) -> Result<()> {
        if self.replicas == 0 || self.batches == 0 {
            return Err(Error::invalid(
                "options",
                "there must be at least one replica, and one batch per step",
            ));
        }
        if !(1..=MAX_CHIPS).contains(&self.chips) {
            return Err(Error::invalid(
                "options",
                format!("a replica takes 1 to {MAX_CHIPS} chips, not {}", self.chips),
            ));
        }
        if !self.partials.is_working_float() {
            return Err(Error::dtype(
                "options",
                format!("partial sums are f32, f16 or bf16, not {}", self.partials),
            ));
        }
        let micro_batches = self.batches as u128 * accumulation as u128;
        check_limit(micro_batches, MAX_MICRO_BATCHES, || "the number of micro-batches in a step".into())
    }
}
