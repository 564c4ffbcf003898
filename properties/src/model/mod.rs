//! Properties of the model compiler: gradients, optimisers, outlining and replicas.

pub(crate) mod gradient;
mod network;
pub(crate) mod optimiser;
pub(crate) mod outlining;
pub(crate) mod replica;
mod subjects;

use tilewright::model::Options;
use tilewright::{EngineOptions, Rounding, Target};

const MAX_TILES: usize = 1472;

/// Every check on: the verifier, the plan checker and poisoned memory.
fn options(tiles: usize, stochastic: bool) -> tilewright::Result<Options> {
    let rounding = if stochastic { Rounding::Stochastic } else { Rounding::Nearest };
    let engine = EngineOptions::default().poison(true).threads(1).rounding(rounding);
    Ok(Options::new(Target::mk2().with_tiles(tiles)?).checks(true).engine(engine))
}

/// Refuses a case in which any of these counts is 0 or above its limit.
fn within_limits(counts: &[(&str, usize, usize)]) -> Result<(), String> {
    match counts.iter().find(|&&(_, count, most)| !(1..=most).contains(&count)) {
        Some((name, _, most)) => Err(format!("`{name}` must be from 1 to {most}")),
        None => Ok(()),
    }
}
