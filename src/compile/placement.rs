//! Blocks: the pieces of tile memory that get allocated.
//!
//! A variable has one block on each tile that holds any of it, with its elements there packed in order. A step
//! has one on each tile that needs exchange buffers. The blocks of one such *owner* live and die together.

use cranelift_entity::{EntityRef, PrimaryMap};

use super::ids::{BlockId, OwnerId, Span, StepId};
use crate::error::Result;
use crate::graph::{Graph, Region, VariableId};
use crate::target::TileId;

#[derive(Clone, Copy, Debug)]
pub(super) struct MemoryBlock {
    pub tile: TileId,
    pub bytes: u64,
    /// How many of a step's bytes are working memory. The others are exchange buffers.
    pub working: u64,
    /// Filled in by the allocator.
    pub offset: u64,
}

/// A byte of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub block: BlockId,
    pub offset: u32,
}

impl Slot {
    /// The address of something empty.
    pub const NOWHERE: Self = Self { block: BlockId::NONE, offset: 0 };
}

/// Consecutive elements of a variable that lie in one block.
#[derive(Clone, Copy)]
struct Interval {
    end: u32,
    block: BlockId,
    /// Subtracted from an element's index to give its index in the block.
    skipped: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner {
    Variable(VariableId),
    Step(StepId),
}

pub(super) struct Placement {
    pub blocks: PrimaryMap<BlockId, MemoryBlock>,
    /// The blocks of each owner, by ascending tile: first the variables, then the steps.
    pub owners: PrimaryMap<OwnerId, Span<BlockId>>,
    intervals: Vec<Vec<Interval>>,
}

pub(super) fn place(graph: &Graph) -> Result<Placement> {
    let mut placement =
        Placement { blocks: PrimaryMap::new(), owners: PrimaryMap::new(), intervals: Vec::new() };
    for (index, variable) in graph.variables.iter().enumerate() {
        if let Some(gap) = variable.mapping.gaps(&(0..variable.len as u32)).next() {
            return Err(graph.unmapped(VariableId(index as u32), gap.start as usize));
        }
        let mut by_tile: Vec<_> = variable.mapping.iter().collect();
        by_tile.sort_by_key(|(_, tile)| **tile);
        let first = placement.blocks.next_key();
        let mut intervals = Vec::with_capacity(by_tile.len());
        for ranges in by_tile.chunk_by(|a, b| a.1 == b.1) {
            let (block, mut held) = (placement.blocks.next_key(), 0);
            for (range, _) in ranges {
                intervals.push(Interval { end: range.end, block, skipped: range.start - held });
                held += range.end - range.start;
            }
            let bytes = u64::from(held) * variable.dtype.size() as u64;
            placement.blocks.push(MemoryBlock { tile: *ranges[0].1, bytes, working: 0, offset: 0 });
        }
        intervals.sort_unstable_by_key(|interval| interval.end);
        placement.intervals.push(intervals);
        placement.owners.push(Span::since(first, &placement.blocks));
    }
    Ok(placement)
}

impl Placement {
    /// Cuts a region of a variable at its blocks. In the parts, `here` counts elements of the block.
    pub fn cut(&self, variable: VariableId, region: Region, mut emit: impl FnMut(BlockId, Region)) {
        let intervals = &self.intervals[variable.index()];
        let cell = |element: i64| {
            let interval =
                intervals[intervals.partition_point(|interval| i64::from(interval.end) <= element)];
            (i64::from(interval.end), interval)
        };
        region.cut(cell, |interval, mut part| {
            part.here -= i64::from(interval.skipped);
            emit(interval.block, part);
        });
    }

    pub fn tile(&self, block: BlockId) -> TileId {
        self.blocks[block].tile
    }

    pub fn owner_id(&self, owner: Owner) -> OwnerId {
        match owner {
            Owner::Variable(variable) => OwnerId::new(variable.index()),
            Owner::Step(step) => OwnerId::new(self.intervals.len() + step.index()),
        }
    }

    pub fn owner(&self, id: OwnerId) -> Owner {
        match id.index().checked_sub(self.intervals.len()) {
            None => Owner::Variable(VariableId::new(id.index())),
            Some(step) => Owner::Step(StepId::new(step)),
        }
    }
}
