//! What a program needs of the machine, as a refusal tells it.

use std::fmt;

/// The bytes that a program needs, on the whole machine and on its fullest tile.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryNeed {
    /// The tiles of one replica.
    pub tiles: usize,
    /// The bytes that each has.
    pub tile_bytes: u64,
    /// How many of them need more.
    pub tiles_over: usize,
    /// All tiles together, at the step where their variables take most. `buffers` and `gaps` are 0 here, since they
    /// belong to one way of cutting and placing the work.
    pub machine: Footprint,
    /// The fullest tile, at its fullest step.
    pub fullest: Footprint,
    /// The name of that step, unless the tile holds nothing but what lasts.
    pub step: Option<String>,
    /// For a model that does not fit, the fewest further [chips](crate::model::Options::chips) that would leave each
    /// of them room, counted with those that it has.
    pub chips_that_would_do: Option<usize>,
}

/// Bytes, by what they are for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// Weights, state and constants.
    pub lasting: u64,
    /// Variables that are live for a while, such as activations.
    pub temporaries: u64,
    /// The part of those two that is f32.
    pub in_f32: u64,
    /// Exchange buffers and working memory.
    pub buffers: u64,
    /// Alignment, and holes between blocks.
    pub gaps: u64,
    /// Code of every kind.
    pub code: u64,
}

impl Footprint {
    /// Everything together.
    pub fn total(&self) -> u64 {
        self.lasting + self.temporaries + self.buffers + self.gaps + self.code
    }
}

impl MemoryNeed {
    /// The bytes of all tiles together.
    pub fn capacity(&self) -> u64 {
        self.tiles as u64 * self.tile_bytes
    }
}

/// Bytes to three or four digits.
struct Amount(u64);

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")].into_iter().find(|&(unit, _)| self.0 as f64 >= unit) {
            Some((unit, name)) if self.0 as f64 >= 10.0 * unit => {
                write!(f, "{:.1} {name}", self.0 as f64 / unit)
            }
            Some((unit, name)) => write!(f, "{:.2} {name}", self.0 as f64 / unit),
            None => write!(f, "{} bytes", self.0),
        }
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.lasting, "weights and state"),
            (self.temporaries, "temporaries"),
            (self.buffers, "buffers"),
            (self.gaps, "gaps"),
            (self.code, "code"),
        ];
        let held = parts.into_iter().filter(|&(bytes, _)| bytes > 0);
        f.write_str(
            &Vec::from_iter(held.map(|(bytes, kind)| format!("{} of {kind}", Amount(bytes)))).join(", "),
        )
    }
}

/// Two sentences without the last full stop: the machine, and then the fullest tile.
impl fmt::Display for MemoryNeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (needed, capacity) = (self.machine.total(), self.capacity());
        let percent = 100.0 * needed as f64 / capacity.max(1) as f64;
        write!(f, "The program needs {} ({}), ", Amount(needed), self.machine)?;
        write!(f, "{percent:.0} % of the machine's {}, ", Amount(capacity))?;
        write!(
            f,
            "and overflows {} of {} tiles. The fullest holds {}",
            self.tiles_over, self.tiles, self.fullest
        )?;
        self.step.iter().try_for_each(|step| write!(f, " during '{}'", step.escape_debug()))
    }
}
