//! Recomputation, sharding and pipelining change no result.
//!
//! None of them reorders a sum, so under nearest rounding every anchor, weight and state must have the bits of the plain
//! run. Under stochastic rounding the noise moves with the work, and the replicas must still agree with each other.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::{Just, Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::model::{Anchor, Model, Options, Origin, Session, TensorId};
use tilewright::{Array, EngineOptions, Rounding, Target};

use super::build::{Built, Mark};
use super::recipe::Recipe;
use super::trace::same;
use super::{Reading, Trained, anchors};
use crate::data::Kind;
use crate::device::Device;
use crate::model::within_limits;
use crate::{Check, Failure, Float, Property, strategy};

const STEPS: usize = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    recipe: Recipe,
    training: Option<Trained>,
    chips: usize,
    pipeline: bool,
    recompute: bool,
    /// The chip of each of the recipe's steps in turn, if the model marks them. They need not ascend.
    stages: Option<Vec<usize>>,
    /// Whether each step in turn is marked to be recomputed.
    recomputed: Option<Vec<bool>>,
    anchors: Vec<Reading>,
    further: Vec<usize>,
    tiles: usize,
    batches: usize,
    accumulation: usize,
    replicas: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spread {
    Inference,
    Training,
    Replicas,
}

/// A model with its anchors, on its way through some steps.
struct Run {
    built: Built,
    anchors: Vec<(TensorId, Anchor)>,
    session: Session,
}

impl Case {
    fn mark(&self, step: usize) -> Mark {
        fn in_turn<T: Copy>(list: &Option<Vec<T>>, step: usize) -> Option<T> {
            list.iter().flat_map(|list| list.iter().cycle()).nth(step).copied()
        }
        let chip = in_turn(&self.stages, step).map(|chip| chip % self.chips);
        Mark { chip, recomputed: in_turn(&self.recomputed, step) == Some(true) }
    }

    fn start(&self, is_spread: bool, rounding: Rounding) -> Result<Run, Failure> {
        let accumulation = if self.training.is_some() { self.accumulation } else { 1 };
        let marks = |step| if is_spread { self.mark(step) } else { Mark::default() };
        let leading = [self.batches, accumulation, self.replicas];
        let mut built = self.recipe.build_marked(self.training.is_some(), &leading, &marks)?;
        if let Some((training, loss)) = self.training.zip(built.loss) {
            built.model.train(loss, &training.settings().accumulation(accumulation))?;
        }
        let (mut model, anchors) =
            (built.model.clone(), anchors(&built, &self.anchors, &self.further, self.batches));
        anchors.iter().try_for_each(|&(tensor, anchor)| model.anchor(tensor, anchor))?;
        let engine = EngineOptions::default().poison(true).threads(1).rounding(rounding);
        let options = Options::new(Target::mk2().with_tiles(self.tiles)?).engine(engine).checks(is_spread);
        let options = options.batches_per_step(self.batches).replicas(self.replicas);
        let spread = options.clone().chips(self.chips).pipeline(self.pipeline).recompute(self.recompute);
        Ok(Run { session: Session::new(&model, if is_spread { &spread } else { &options })?, built, anchors })
    }
}

impl Run {
    /// Runs a step, and gives the anchors.
    fn step(&mut self) -> tilewright::Result<Vec<Array>> {
        let outputs = self.session.run(&self.built.inputs)?;
        self.anchors.iter().map(|&(tensor, _)| outputs.get(tensor).cloned()).collect()
    }

    /// The weights and the optimiser's state on a replica.
    fn held(&mut self, replica: usize) -> Vec<Array> {
        let model: &Model = &self.built.model;
        let stored = model
            .tensors()
            .iter()
            .filter(|tensor| matches!(tensor.origin(), Origin::Weight(_) | Origin::State));
        // Each replica has its own seed, and a sum of gradients is not kept from step to step.
        let shared = stored.filter(|tensor| tensor.name() != Some("seed"));
        shared.filter_map(|tensor| self.session.weight_on(replica, tensor.id()).ok()).collect()
    }
}

fn all_same(
    check: &mut Check,
    name: &str,
    change: &str,
    [before, after]: [Vec<Array>; 2],
) -> Result<(), Failure> {
    if before.len() != after.len() {
        return Err(Failure::new(
            format!("{name} is lost with {change}"),
            format!("{} of {} are left", after.len(), before.len()),
        ));
    }
    before
        .iter()
        .zip(&after)
        .try_for_each(|(before, after)| same(check, name, change, &before.into(), &after.into()))
}

impl Property for Spread {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Inference => "model_chips_inference",
            Self::Training => "model_chips_training",
            Self::Replicas => "model_chips_replicas",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let which = *self;
        let kinds = select(&[Kind::Unit, Kind::Unit, Kind::Positive, Kind::Moderate][..]);
        let recipe = Recipe::with_more_of(&["mat_mul", "dropout"], Just(false), kinds);
        let marks = (weighted(0.4, vec(0..5usize, 1..12)), weighted(0.2, vec(any::<bool>(), 1..6)));
        let reading = (vec(select(Reading::ALL), 0..3), vec(0..100usize, 0..3));
        let counts = (strategy::size(1, 8), 1..=7usize, 1..=9usize, 1..=3usize);
        (recipe, Trained::any(), (1..=5usize, any::<[bool; 3]>()), marks, reading, counts).prop_map(
            move |(
                mut recipe,
                training,
                (chips, [pipeline, recompute, coin]),
                (stages, recomputed),
                (anchors, further),
                counts,
            )| {
                let (tiles, batches, accumulation, replicas) = counts;
                if which == Self::Replicas {
                    recipe.dtype = if coin { Float::BF16 } else { Float::F16 };
                }
                Case {
                    recipe,
                    training: (which != Self::Inference).then_some(training),
                    chips,
                    pipeline,
                    recompute,
                    stages,
                    recomputed,
                    anchors,
                    further,
                    tiles,
                    accumulation,
                    batches: if which == Self::Inference { batches } else { batches.div_ceil(5) },
                    replicas: if which == Self::Replicas { replicas.max(2) } else { replicas.div_ceil(2) },
                }
            },
        )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        let Case { chips, batches, accumulation, replicas, .. } = *case;
        within_limits(&[
            ("chips", chips, 16),
            ("batches", batches, 32),
            ("accumulation", accumulation, 32),
            ("replicas", replicas, 4),
        ])?;
        Device::plain(case.tiles).validate(&[])?;
        case.recipe.validate()
    }

    fn simpler(&self, case: &Case) -> Vec<Case> {
        case.recipe.without_a_step().map(|recipe| Case { recipe, ..case.clone() }).collect()
    }

    fn default_cases(&self) -> u64 {
        match self {
            Self::Inference | Self::Training => 400,
            Self::Replicas => 150,
        }
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let rounding = if *self == Self::Replicas { Rounding::Stochastic } else { Rounding::Nearest };
        let mut spread = case.start(true, rounding)?;
        check.note(|| spread.session.plan().to_string());
        check.classify("", false);
        if *self == Self::Replicas {
            (0..STEPS).try_for_each(|_| spread.step().map(drop))?;
            return (1..case.replicas).try_for_each(|replica| {
                all_same(check, "a weight", "the replica", [0, replica].map(|at| spread.held(at)))
            });
        }
        const CHANGE: &str = "the chips or recomputation";
        let mut plain = case.start(false, rounding)?;
        for _ in 0..STEPS {
            all_same(check, "an anchor", CHANGE, [plain.step()?, spread.step()?])?;
            all_same(
                check,
                "a weight",
                CHANGE,
                [&mut plain, &mut spread].map(|run| run.held(case.replicas - 1)),
            )?;
        }
        let (ran, estimated) = (spread.session.profile(), spread.session.plan().profile()?);
        let is_steady = spread.built.model.ops().all(|op| op.kind().bodies().is_empty());
        let is_periodic = spread.anchors.iter().any(|(_, anchor)| matches!(anchor, Anchor::EveryN(2..)));
        if is_steady && !is_periodic && ran.cycles() != estimated.cycles() * STEPS as u64 {
            let detail = format!(
                "{STEPS} steps take {:?}, and one is estimated at {:?}",
                ran.cycles(),
                estimated.cycles()
            );
            return Err(Failure::new("the estimate of the cycles is not what a run takes", detail));
        }
        Ok(())
    }
}
