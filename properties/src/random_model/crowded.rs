//! A model that needs at most 60 % of the machine compiles, and keeps its bounds.
//!
//! What it needs is its weights and state, its largest live set, and its code on tiles with room to spare. The tiles are
//! then made just large enough. The bounds are checked op by op on a plain build that is planned alike but has room for
//! its anchors, and the crowded build must give the same bits.

use proptest::prelude::{Just, Strategy, prop_oneof};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::model::{Adam, Anchor, Model, Options, Pass, Plan, Session, Sgd, Training};
use tilewright::{EngineOptions, Target};

use super::Optimiser;
use super::layers::Stack;
use super::trace::Trace;
use crate::device::Device;
use crate::evaluate::Arithmetic;
use crate::large::VAST_TILE;
use crate::{Check, Failure, Property};

const PROMISED_PERCENT: u64 = 60;
/// A tenth of a Mk2's tile. On smaller ones, the code of further passes can outweigh the buffers that they spare.
const LEAST_TILE_BYTES: u64 = 64 << 10;
/// One case in four also tries one of these, which is only counted.
const FURTHER_PERCENTS: [u64; 3] = [70, 80, 90];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    stack: Stack,
    optimiser: Option<Optimiser>,
    /// The most tiles. A small model gets fewer, so that it fills them.
    tiles: usize,
    further_percent: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Crowded {
    Inference,
    Training,
}

impl Property for Crowded {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Inference => "model_memory_inference",
            Self::Training => "model_memory_training",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let trains = *self == Self::Training;
        let optimiser = select(&[Optimiser::Sgd, Optimiser::Momentum, Optimiser::Adam][..]);
        let tiles = prop_oneof![2 => 1..=8usize, 2 => 9..=40usize, 1 => Just(256)];
        (Stack::any(), optimiser, tiles, proptest::option::weighted(0.25, select(&FURTHER_PERCENTS[..])))
            .prop_map(move |(stack, optimiser, tiles, further)| Case {
                stack,
                optimiser: trains.then_some(optimiser),
                tiles,
                further_percent: further,
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if case.further_percent.is_some_and(|percent| !(1..=100).contains(&percent)) {
            return Err("`further_percent` must be from 1 to 100".into());
        }
        Device::plain(case.tiles).validate(&[])?;
        case.stack.validate()
    }

    fn default_cases(&self) -> u64 {
        match self {
            Self::Inference => 80,
            Self::Training => 40,
        }
    }

    /// A model that is refused has been compiled some thirty times.
    fn shrinking_runs(&self) -> usize {
        100
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let mut built = case.stack.build(case.optimiser.is_some())?;
        if let Some((optimiser, loss)) = case.optimiser.zip(built.loss) {
            let training = match optimiser {
                Optimiser::Sgd => Training::new(Sgd::new(0.125)),
                Optimiser::Momentum => Training::new(Sgd::new(0.1).momentum(0.9)),
                Optimiser::Adam => Training::new(Adam::new(0.1)),
            };
            built.model.train(loss, &training)?;
        }
        let (mut model, anchors) = (built.model.clone(), [(built.outputs[0], Anchor::Final)]);
        model.anchor(anchors[0].0, anchors[0].1)?;

        let data = data_bytes(&model)?;
        let tiles = case.tiles.min((data / (LEAST_TILE_BYTES / 2)).max(1) as usize);
        let code = Plan::new(&model, &options(tiles, VAST_TILE as u64)?)?.profile()?.memory().code_bytes();
        let tile_bytes = |percent| ((data + code) * 100).div_ceil(percent * tiles as u64);
        let crowded = options(tiles, tile_bytes(PROMISED_PERCENT).max(LEAST_TILE_BYTES))?;
        check.note(|| {
            format!("It needs {data} bytes of data and {code} of code, and has {crowded:?}.\n{model}")
        });
        let mut session = Session::new(&model, &crowded.clone().checks(true)).map_err(|error| {
            Failure::new("a model that needs at most 60 % of the machine is refused", error.to_string())
        })?;
        let is_tightened = session.memory_budget() < session.profile().target().tile_bytes();
        check.count("models planned again under a tighter budget", is_tightened.into());
        check.count(
            "models that need 60 % of their tiles",
            (tile_bytes(PROMISED_PERCENT) >= LEAST_TILE_BYTES).into(),
        );

        let alike = crowded.memory_budget(session.memory_budget()).tile_bytes(VAST_TILE);
        let plain = Pass::ALL.iter().fold(alike, |options, &pass| options.pass(pass, false));
        let trace = Trace::record(&built, &plain, [1, 1])?;
        trace.check_ops(Arithmetic::of(&plain), check)?;
        let outputs = session.run(&built.inputs)?;
        trace.check_same(&anchors, &outputs, &mut session, check)?;

        if let Some(percent) = case.further_percent.filter(|&percent| tile_bytes(percent) >= LEAST_TILE_BYTES)
        {
            let fits = Plan::new(&model, &options(tiles, tile_bytes(percent))?)?.profile()?.memory().fits();
            check.count(&format!("models tried at {percent} %"), 1);
            check.count(&format!("models tried at {percent} % that fit"), fits.into());
        }
        Ok(())
    }
}

fn options(tiles: usize, tile_bytes: u64) -> tilewright::Result<Options> {
    let target = Target::mk2().with_tiles(tiles)?.with_tile_bytes(tile_bytes as usize)?;
    Ok(Options::new(target).engine(EngineOptions::default().poison(true).threads(1)))
}

/// The weights and state, and the largest set of other variables that are live at once. One tile without functions
/// needs no partial sums and no copies of arguments, which belong to a way of cutting the work and not to the model.
fn data_bytes(model: &Model) -> tilewright::Result<u64> {
    let profile = Plan::new(model, &options(1, 1 << 30)?.pass(Pass::Outline, false))?.profile()?;
    let needed = profile.memory().need().machine;
    Ok(needed.lasting + needed.temporaries)
}
