//! The data on which a kernel is compared with its reference.
//!
//! **Frozen**, as [`crate::data`] is: a line that replays a failure holds only the kinds and the seed.

use std::f64::consts::TAU;

use serde::{Deserialize, Serialize};

use crate::Float;
use crate::data::{Data, Kind};

/// What the elements look like, from the plainest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sample {
    /// Standard normal.
    Normal,
    /// Its magnitude: nothing cancels.
    Positive,
    /// Whole numbers from -4 to 4: sums are exact, and ties are common.
    Whole,
    /// Normal over 1024, where an epsilon matters and f16 underflows.
    Small,
    /// Normal times 128, where exp and f16 overflow.
    Large,
    /// Normal plus 256, where a variance cancels.
    Far,
}

impl Sample {
    /// The elements of the array called `name`, rounded to `float`. Arrays of different names are independent.
    pub fn floats(self, seed: u32, name: &str, len: usize, float: Float) -> Vec<f64> {
        let element = |&word: &u64| match self {
            Self::Normal => normal(word),
            Self::Positive => normal(word).abs(),
            Self::Whole => (word % 9) as f64 - 4.0,
            Self::Small => normal(word) / 1024.0,
            Self::Large => normal(word) * 128.0,
            Self::Far => normal(word) + 256.0,
        };
        Data::new(Kind::Unit, seed).words(name, len).iter().map(|word| float.round(element(word))).collect()
    }
}

/// Replaces about one element in eight, or one in `rarity` if that is fewer, with one of the `specials`.
pub fn sprinkle(values: &mut [f64], specials: &[f64], rarity: usize, seed: u32, name: &str) {
    let words = Data::new(Kind::Unit, seed).words(&format!("{name} specials"), values.len());
    for (value, word) in values.iter_mut().zip(words) {
        if !specials.is_empty() && (word >> 32).is_multiple_of(rarity.max(8) as u64) {
            *value = specials[word as u32 as usize % specials.len()];
        }
    }
}

/// Box and Muller's transform of the word's two halves.
fn normal(word: u64) -> f64 {
    let [radius, turn] =
        [word >> 32, word & 0xffff_ffff].map(|half| (half as f64 + 0.5) / (1u64 << 32) as f64);
    (-2.0 * libm::log(radius)).sqrt() * libm::cos(TAU * turn)
}
