//! Properties of the model compiler: gradients, optimisers, outlining and replicas.

pub(crate) mod gradient;
mod network;
pub(crate) mod optimiser;
pub(crate) mod outlining;
pub(crate) mod replica;
pub(crate) mod session;
mod subjects;

use tilewright::model::Options;
use tilewright::{EngineOptions, Rounding, Target};

const MAX_TILES: usize = 1472;

/// Every check on: the verifier, the plan checker and poisoned memory.
fn options(tiles: usize, stochastic: bool) -> tilewright::Result<Options> {
    Ok(options_on(Target::mk2().with_tiles(tiles)?, stochastic))
}

/// Likewise, on tiles of which one can hold a large case.
fn roomy_options(tiles: usize, stochastic: bool) -> tilewright::Result<Options> {
    Ok(options_on(Target::mk2().with_tiles(tiles)?.with_tile_bytes(crate::large::VAST_TILE)?, stochastic))
}

fn options_on(target: Target, stochastic: bool) -> Options {
    let rounding = if stochastic { Rounding::Stochastic } else { Rounding::Nearest };
    let engine = EngineOptions::default().poison(true).threads(1).rounding(rounding);
    Options::new(target).checks(true).engine(engine)
}

/// Refuses a case in which any of these counts is 0 or above its limit.
pub(crate) fn within_limits(counts: &[(&str, usize, usize)]) -> Result<(), String> {
    match counts.iter().find(|&&(_, count, most)| !(1..=most).contains(&count)) {
        Some((name, _, most)) => Err(format!("`{name}` must be from 1 to {most}")),
        None => Ok(()),
    }
}
