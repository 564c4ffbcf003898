//! What fills each tile.

use std::fmt;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use smallvec::SmallVec;

use super::ids::StepId;
use super::placement::Owner;
use crate::error::{Error, MemoryNeed, Result};
use crate::target::TileId;

/// A use of tile memory. Data that shares memory is counted as it stands when the tile is fullest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Constants.
    Constants,
    /// Variables that keep their memory for good.
    Variables,
    /// Variables that are live for a while.
    Temporaries,
    /// Landing places for fields that are not already contiguous on their vertex's tile.
    ExchangeBuffers,
    /// Alignment, and holes between live blocks.
    Gaps,
    /// The code of each codelet that the tile runs, once.
    Codelets,
    /// Each vertex's own values and field addresses.
    VertexState,
    /// The control program.
    Control,
    /// Descriptions of copies within the tile.
    CopyDescriptors,
    /// Descriptions of what the tile sends and receives.
    ExchangeDescriptors,
    /// What codelets declare that they hold beyond their fields.
    WorkingMemory,
}

impl MemoryKind {
    /// Every kind: first data, then code.
    pub const ALL: &[Self] = &[
        Self::Constants,
        Self::Variables,
        Self::Temporaries,
        Self::ExchangeBuffers,
        Self::WorkingMemory,
        Self::Gaps,
        Self::Codelets,
        Self::VertexState,
        Self::Control,
        Self::CopyDescriptors,
        Self::ExchangeDescriptors,
    ];

    /// Whether this is code rather than data.
    pub fn is_code(self) -> bool {
        (Self::Codelets as usize..=Self::ExchangeDescriptors as usize).contains(&(self as usize))
    }
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Constants => "constants",
            Self::Variables => "variables",
            Self::Temporaries => "temporaries",
            Self::ExchangeBuffers => "exchange buffers",
            Self::WorkingMemory => "working memory",
            Self::Gaps => "gaps",
            Self::Codelets => "codelets",
            Self::VertexState => "vertex state",
            Self::Control => "control",
            Self::CopyDescriptors => "copy descriptors",
            Self::ExchangeDescriptors => "exchange descriptors",
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct TileBytes([u64; MemoryKind::ALL.len()]);

impl TileBytes {
    pub fn sum(&self, include: impl Fn(MemoryKind) -> bool) -> u64 {
        MemoryKind::ALL.iter().filter(|&&kind| include(kind)).map(|&kind| self[kind]).sum()
    }
}

impl Index<MemoryKind> for TileBytes {
    type Output = u64;

    fn index(&self, kind: MemoryKind) -> &u64 {
        &self.0[kind as usize]
    }
}

impl IndexMut<MemoryKind> for TileBytes {
    fn index_mut(&mut self, kind: MemoryKind) -> &mut u64 {
        &mut self.0[kind as usize]
    }
}

/// The bytes of data that are live during one step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LiveData {
    pub step: StepId,
    pub shift: i32,
    pub all_tiles: u64,
    pub fullest_tile: u64,
}

/// A variable, or the buffers of a step.
#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub owner: Owner,
    /// On all tiles.
    pub bytes: u64,
    /// The first and last places in the timeline of each stretch in which it is live, unless it always is.
    pub live: Option<SmallVec<[(u32, u32); 1]>>,
}

/// The memory that an executable needs on the tiles of each replica.
#[derive(Clone, Debug)]
pub struct MemoryUse {
    pub(super) tiles: Vec<TileBytes>,
    pub(super) need: MemoryNeed,
    pub(super) fullest: TileId,
    pub(super) largest: Vec<(String, u64)>,
    /// The steps of all programs in order, with each loop once and calls written out.
    pub(crate) timeline: Arc<[LiveData]>,
    pub(crate) items: Arc<[Item]>,
    /// For each tile when it is fullest, the numbers of its largest items, with their bytes there.
    pub(crate) largest_by_tile: Arc<[Vec<(usize, u64)>]>,
}

impl MemoryUse {
    /// Each tile's bytes, code and data together.
    pub fn bytes_per_tile(&self) -> Vec<u64> {
        self.tiles.iter().map(|tile| tile.sum(|_| true)).collect()
    }

    /// Each tile's bytes of one kind.
    pub fn of_kind(&self, kind: MemoryKind) -> Vec<u64> {
        self.tiles.iter().map(|tile| tile[kind]).collect()
    }

    /// The bytes of code on all tiles together.
    pub fn code_bytes(&self) -> u64 {
        self.tiles.iter().map(|tile| tile.sum(MemoryKind::is_code)).sum()
    }

    /// The tile that needs the most.
    pub fn fullest_tile(&self) -> TileId {
        self.fullest
    }

    /// The names and bytes of the five largest things on that tile, when it is fullest.
    pub fn largest(&self) -> &[(String, u64)] {
        &self.largest
    }

    /// What the program needs of the whole machine, and of its fullest tile.
    pub fn need(&self) -> &MemoryNeed {
        &self.need
    }

    /// Whether every tile is within the target's memory.
    pub fn fits(&self) -> bool {
        self.need.tiles_over == 0
    }

    pub(crate) fn check_fit(&self) -> Result<()> {
        if self.fits() {
            return Ok(());
        }
        Err(Error::OutOfMemory {
            tile: self.fullest,
            needed: self.need.fullest.total(),
            available: self.need.tile_bytes,
            largest: self.largest.clone(),
            need: Box::new(self.need.clone()),
        })
    }

    /// Each tile's bytes of data, which is what the simulator allocates.
    pub(crate) fn data_bytes(&self) -> impl Iterator<Item = usize> {
        self.tiles.iter().map(|tile| tile.sum(|kind| !kind.is_code()) as usize)
    }
}
