//! The machine: its size, its rates and what its parts cost.

use std::str::FromStr;

use crate::error::{Error, Result, check_limit};
use crate::numeric::DType;
pub use crate::tile::TileId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Chip {
    Mk1,
    Mk2,
    Bow,
}

/// The machine that one replica runs on.
///
/// ```
/// let target = tilewright::Target::mk2().with_tiles(16)?;
/// assert_eq!((target.tiles(), target.tile_bytes()), (16, 638_976));
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    chip: Chip,
    tiles: usize,
    tile_bytes: usize,
    /// `None` stands for all of a tile.
    memory_budget: Option<usize>,
}

/// Workers per tile, served in rotation.
pub(crate) const WORKERS: usize = 6;
/// Variables start on this boundary, the width of a vector load.
pub(crate) const VECTOR_BYTES: usize = 8;
/// Stores are atomic at this width.
pub(crate) const WORD_BYTES: usize = 4;
pub(crate) const SYNC_CYCLES: u64 = 90;
/// What every exchange costs before its first byte.
pub(crate) const EXCHANGE_SETUP_CYCLES: u64 = 100;
pub(crate) const EXCHANGE_BYTES_PER_CYCLE: u64 = 4;
/// Starting a vertex's workers and collecting them again.
pub(crate) const VERTEX_LAUNCH_CYCLES: u64 = 40;
/// The matrix unit takes this many terms of a dot product in one pass.
pub(crate) const MATRIX_UNIT_DEPTH: usize = 16;

const MAX_TILES: usize = 1 << 16;
const MAX_TILE_BYTES: usize = 1 << 30;

impl Target {
    /// The first generation: 1216 tiles of 256 KiB at 1.6 GHz.
    pub fn mk1() -> Self {
        Self { chip: Chip::Mk1, tiles: 1216, tile_bytes: 262_144, memory_budget: None }
    }

    /// The second generation: 1472 tiles of 624 KiB at 1.33 GHz.
    pub fn mk2() -> Self {
        Self { chip: Chip::Mk2, tiles: 1472, tile_bytes: 638_976, memory_budget: None }
    }

    /// A Mk2 clocked at 1.85 GHz.
    pub fn bow() -> Self {
        Self { chip: Chip::Bow, ..Self::mk2() }
    }

    /// The same machine with 1 to 65,536 tiles.
    pub fn with_tiles(self, tiles: usize) -> Result<Self> {
        if tiles == 0 {
            return Err(Error::invalid("target", "it needs at least one tile"));
        }
        check_limit(tiles as u128, MAX_TILES, || "the tile count".into())?;
        Ok(Self { tiles, ..self })
    }

    /// The same machine with other memory per tile, at most 1 GiB.
    pub fn with_tile_bytes(self, tile_bytes: usize) -> Result<Self> {
        check_limit(tile_bytes as u128, MAX_TILE_BYTES, || "the memory per tile".into())?;
        Ok(Self { tile_bytes, ..self })
    }

    /// The same machine, whose kernels size their steps as if a tile had only this many bytes. They then take more and
    /// smaller steps, and may split a sum differently.
    #[must_use]
    pub fn with_memory_budget(self, bytes: usize) -> Self {
        Self { memory_budget: (bytes < self.tile_bytes).then_some(bytes), ..self }
    }

    /// `mk1`, `mk2` or `bow`, which is also what [`str::parse`] takes.
    pub fn name(&self) -> &'static str {
        match self.chip {
            Chip::Mk1 => "mk1",
            Chip::Mk2 => "mk2",
            Chip::Bow => "bow",
        }
    }

    /// The number of tiles.
    pub fn tiles(&self) -> usize {
        self.tiles
    }

    /// Bytes per tile, for code and data together.
    pub fn tile_bytes(&self) -> usize {
        self.tile_bytes
    }

    /// The bytes of a tile that kernels size their steps by: [`Target::tile_bytes`], unless it has been lowered.
    pub fn memory_budget(&self) -> usize {
        self.memory_budget.map_or(self.tile_bytes, |budget| budget.min(self.tile_bytes))
    }

    /// Workers per tile.
    pub fn workers(&self) -> usize {
        WORKERS
    }

    /// Cycles per second.
    pub fn clock_hz(&self) -> f64 {
        match self.chip {
            Chip::Mk1 => 1.6e9,
            Chip::Mk2 => 1.33e9,
            Chip::Bow => 1.85e9,
        }
    }

    /// Elements in one vector. No target has FP8, so that is charged as f16.
    pub fn vector_width(&self, dtype: DType) -> usize {
        VECTOR_BYTES / dtype.charged_as().size()
    }

    /// Multiply-adds per cycle of one tile's matrix unit.
    pub(crate) fn matrix_rate(&self, input: DType, partials: DType) -> u64 {
        match (self.chip, input.charged_as(), partials.charged_as()) {
            (Chip::Mk1, DType::F16, _) => 32,
            (Chip::Mk1, ..) => 8,
            (_, DType::F16, DType::F16) => 64,
            (_, DType::F16, _) => 32,
            _ => 16,
        }
    }

    /// How many times faster a message arrives when several tiles take it. From Mk2 on, two tiles can share a bus.
    pub(crate) fn sharing_gain(&self) -> u64 {
        if self.chip == Chip::Mk1 { 1 } else { 2 }
    }

    /// Cycles to move bytes to or from the host.
    pub(crate) fn host_cycles(&self, bytes: u64) -> u64 {
        self.cycles_at(bytes, if self.chip == Chip::Mk1 { 7.8e9 } else { 8.0e9 })
    }

    /// Cycles to send bytes to other chips; each direction has half of the links' 320 GB/s.
    pub(crate) fn link_cycles(&self, bytes: u64) -> u64 {
        self.cycles_at(bytes, 160e9)
    }

    fn cycles_at(&self, bytes: u64, bytes_per_second: f64) -> u64 {
        (bytes as f64 / bytes_per_second * self.clock_hz()).ceil() as u64
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        [Self::mk1(), Self::mk2(), Self::bow()]
            .into_iter()
            .find(|target| target.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| Error::invalid(format!("target '{name}'"), "expected mk1, mk2 or bow"))
    }
}
