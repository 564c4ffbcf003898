//! Random models over every primitive op, with fan-out, shared weights, repeated blocks and mixed types.
//!
//! A model is built twice. The plain build runs no pass and anchors every tensor, so each op is checked from the
//! device's own inputs. The optimised build runs all passes, anchors a few, and must give the same bits.

mod adapters;
mod build;
mod crowded;
mod differences;
#[cfg(test)]
mod frozen;
mod layers;
mod mixed;
mod recipe;
mod single;
mod spread;
mod trace;

pub(crate) use build::Builder;
use build::Built;
pub(crate) use crowded::Crowded;
pub(crate) use mixed::Mixed;
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::select;
use recipe::Recipe;
use serde::{Deserialize, Serialize};
pub(crate) use single::SingleOp;
pub(crate) use spread::Spread;
use tilewright::model::{Adam, Anchor, Combine, Options, Pass, Session, Sgd, TensorId, TieBreak, Training};
use tilewright::{DType, EngineOptions, Target};
use trace::Trace;

use crate::bound::Overflow;
use crate::data::Kind;
use crate::device::{Device, values};
use crate::evaluate::Arithmetic;
use crate::{Check, Failure, Float, Property, strategy};

const MAX_COPIES: usize = 4;
/// No form makes a tensor of more axes.
pub(crate) const MAX_RANK: usize = 5;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Optimiser {
    Sgd,
    Momentum,
    Adam,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Trained {
    optimiser: Optimiser,
    decay: bool,
    scaled_loss: bool,
    mean: bool,
    #[serde(default)]
    decoupled: bool,
    #[serde(default)]
    clips: bool,
    #[serde(default)]
    adapts_scale: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reading {
    Final,
    All,
    LastBatch,
    Sum,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    recipe: Recipe,
    training: Option<Trained>,
    /// How the optimised build anchors its outputs, in turn.
    anchors: Vec<Reading>,
    /// Further tensors that it anchors, counted back from the last: gradients, moments, an adapter's result.
    further: Vec<usize>,
    tiles: usize,
    batches: usize,
    replicas: usize,
    partials: Float,
    stochastic_rounding: bool,
    overflow: Overflow,
    oldest_first: bool,
}

impl Reading {
    const ALL: &[Self] = &[Self::Final, Self::All, Self::LastBatch, Self::Sum];
}

impl Trained {
    fn any() -> impl Strategy<Value = Self> {
        let optimiser = select(&[Optimiser::Sgd, Optimiser::Momentum, Optimiser::Adam][..]);
        let seldom = || proptest::bool::weighted(0.2);
        (optimiser, any::<[bool; 4]>(), seldom(), seldom()).prop_map(
            |(optimiser, [decay, scaled_loss, mean, decoupled], clips, adapts_scale)| Self {
                optimiser,
                decay,
                scaled_loss,
                mean,
                decoupled,
                clips,
                adapts_scale,
            },
        )
    }

    fn settings(self) -> Training {
        let decay = if self.decay { 0.1 } else { 0.0 };
        let training = match self.optimiser {
            Optimiser::Sgd => Training::new(Sgd::new(0.125).weight_decay(decay)),
            Optimiser::Momentum => Training::new(Sgd::new(0.1).momentum(0.9).weight_decay(decay)),
            Optimiser::Adam if self.decoupled => {
                Training::new(Adam::new(0.1).weight_decay(decay).decoupled())
            }
            Optimiser::Adam => Training::new(Adam::new(0.1).weight_decay(decay)),
        };
        let training = training.combine(if self.mean { Combine::Mean } else { Combine::Sum });
        let training = if self.clips { training.clip_norm(0.5) } else { training };
        match (self.adapts_scale, self.scaled_loss) {
            (true, large) => training.adaptive_loss_scale(if large { 65536.0 } else { 4.0 }, 1),
            (false, scaled) => training.loss_scale(if scaled { 3.0 } else { 1.0 }),
        }
    }
}

impl Case {
    fn options(&self) -> tilewright::Result<Options> {
        let rounding = match self.stochastic_rounding {
            true => tilewright::Rounding::Stochastic,
            false => tilewright::Rounding::Nearest,
        };
        let engine = EngineOptions::default()
            .poison(true)
            .threads(1)
            .rounding(rounding)
            .overflow(self.overflow.into());
        let options = Options::new(Target::mk2().with_tiles(self.tiles)?).engine(engine);
        Ok(options
            .batches_per_step(self.batches)
            .replicas(self.replicas)
            .partials(values::dtype(self.partials)))
    }
}

/// The outputs, and `further` tensors counted back from the last, each read in the next way.
fn anchors(
    built: &Built,
    readings: &[Reading],
    further: &[usize],
    batches: usize,
) -> Vec<(TensorId, Anchor)> {
    let tensors = built.model.tensors();
    let further = further.iter().map(|back| tensors[tensors.len() - 1 - back % tensors.len()].id());
    let mut chosen: Vec<TensorId> = built.outputs.iter().copied().chain(further).collect();
    chosen.sort();
    chosen.dedup();
    let readings = readings.iter().copied().cycle().chain(std::iter::repeat(Reading::Final));
    let anchor = |(tensor, reading): (TensorId, Reading)| match reading {
        Reading::All => (tensor, Anchor::All),
        Reading::LastBatch => (tensor, Anchor::EveryN(batches)),
        Reading::Sum if tensors[tensor.index()].dtype() != DType::Bool => (tensor, Anchor::Sum),
        Reading::Final | Reading::Sum => (tensor, Anchor::Final),
    };
    chosen.into_iter().zip(readings).map(anchor).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Models {
    Inference,
    Training,
}

impl Property for Models {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Inference => "model_random_inference",
            Self::Training => "model_random_training",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        use Kind::*;
        let trains = *self == Self::Training;
        let kinds = select(&[Exact, Exact, Unit, Unit, Unit, Positive, Moderate, Large, Special][..]);
        let anchors = proptest::collection::vec(select(Reading::ALL), 0..3);
        let tiles = prop_oneof![30 => strategy::size(1, 16), 1 => strategy::tiles()];
        let copies = || prop_oneof![3 => Just(1usize), 1 => Just(2)];
        (
            Recipe::any(proptest::bool::weighted(0.2), kinds),
            Trained::any(),
            (anchors, proptest::collection::vec(0..100usize, 0..3)),
            (tiles, copies(), copies()),
            (
                strategy::working_float(),
                proptest::bool::weighted(0.15),
                Device::any_overflow(),
                any::<bool>(),
            ),
        )
            .prop_map(
                move |(recipe, training, (anchors, further), (tiles, batches, replicas), arithmetic)| {
                    let (partials, stochastic_rounding, overflow, oldest_first) = arithmetic;
                    let training = trains.then_some(training);
                    Case {
                        recipe,
                        training,
                        anchors,
                        further,
                        tiles,
                        batches,
                        replicas,
                        partials,
                        stochastic_rounding,
                        overflow,
                        oldest_first,
                    }
                },
            )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if ![case.batches, case.replicas].iter().all(|count| (1..=MAX_COPIES).contains(count)) {
            return Err(format!("`batches` and `replicas` must be from 1 to {MAX_COPIES}"));
        }
        Device::plain(case.tiles).validate(&[])?;
        case.recipe.validate()
    }

    fn simpler(&self, case: &Case) -> Vec<Case> {
        case.recipe.without_a_step().map(|recipe| Case { recipe, ..case.clone() }).collect()
    }

    fn default_cases(&self) -> u64 {
        match self {
            Self::Inference => 1500,
            Self::Training => 700,
        }
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let mut built = case.recipe.build(case.training.is_some(), &[case.batches, 1, case.replicas])?;
        if let Some((training, loss)) = case.training.zip(built.loss) {
            built.model.train(loss, &training.settings())?;
        }
        check.note(|| built.model.to_string());
        let options = case.options()?;
        let plain = Pass::ALL.iter().fold(options.clone(), |options, &pass| options.pass(pass, false));
        let trace = Trace::record(&built, &plain, [case.batches, case.replicas])?;
        trace.check_ops(Arithmetic::of(&options), check)?;

        let (mut model, anchors) =
            (built.model.clone(), anchors(&built, &case.anchors, &case.further, case.batches));
        anchors.iter().try_for_each(|&(tensor, anchor)| model.anchor(tensor, anchor))?;
        let tie_break = if case.oldest_first { TieBreak::Oldest } else { TieBreak::Newest };
        let mut session = Session::new(&model, &options.tie_break(tie_break).checks(true))?;
        check.note(|| format!("The optimised build:\n{}", session.plan()));
        let outputs = session.run(&built.inputs)?;
        let outlined = session.plan().outline().is_some_and(|outline| !outline.matches().is_empty());
        check.count("models with an outlined function", outlined.into());
        // Stochastic noise belongs to a worker, and the passes move work between workers.
        if case.stochastic_rounding {
            Ok(())
        } else {
            trace.check_same(&anchors, &outputs, &mut session, check)
        }
    }
}

/// The backward pass against finite differences. It needs no device.
pub(crate) struct Gradients;

impl Property for Gradients {
    type Case = Recipe;

    fn name(&self) -> &str {
        "model_random_gradients"
    }

    fn strategy(&self) -> impl Strategy<Value = Recipe> {
        Recipe::any(Just(false), select(&[Kind::Unit, Kind::Positive][..]))
    }

    fn validate(&self, recipe: &Recipe) -> Result<(), String> {
        recipe.validate()
    }

    fn simpler(&self, recipe: &Recipe) -> Vec<Recipe> {
        recipe.without_a_step().collect()
    }

    fn default_cases(&self) -> u64 {
        1500
    }

    fn check(&self, recipe: &Recipe, check: &mut Check) -> Result<(), Failure> {
        check.classify("f64", true);
        differences::check(recipe.build(true, &[])?, recipe.data, check)
    }
}
