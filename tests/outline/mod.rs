//! The outliner through its public API.

mod families;
mod files;
mod keep_together;
mod large;
mod named;

use tilewright::outline::{self, Algorithm, Options, Outline, Schedule};
use tilewright_oracles::outline as oracle;

const BOTH: [Algorithm; 2] = [Algorithm::Exhaustive, Algorithm::Fast];

fn find(schedule: &impl Schedule, algorithm: Algorithm, threshold: f32) -> Outline {
    outline::find(schedule, &Options::default().algorithm(algorithm).threshold(threshold)).unwrap()
}

/// The matches as `[starts]xlength`, highest rank first.
fn listed(outline: &Outline) -> String {
    let each = outline.matches().iter().map(|m| format!("{:?}x{}", m.starts(), m.length()).replace(' ', ""));
    each.collect::<Vec<_>>().join(" ")
}

fn for_oracle(outline: &Outline) -> Vec<oracle::Match> {
    outline
        .matches()
        .iter()
        .map(|m| oracle::Match { starts: m.starts().to_vec(), length: m.length() })
        .collect()
}
