//! Blocks: the pieces of tile memory that get allocated.
//!
//! A variable has one block on each tile that holds any of it, with its elements there packed in order. A step
//! has one on each tile that needs exchange buffers. The blocks of one such *owner* live and die together.

use super::Span;
use crate::error::Result;
use crate::graph::{Graph, Region, VariableId};
use crate::target::TileId;

#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub tile: TileId,
    pub bytes: u64,
    /// Filled in by the allocator.
    pub offset: u64,
}

/// A byte of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    pub block: u32,
    pub offset: u32,
}

impl Slot {
    /// The address of something empty.
    pub const NOWHERE: Self = Self { block: u32::MAX, offset: 0 };
}

/// Consecutive elements of a variable that lie in one block.
#[derive(Clone, Copy)]
struct Interval {
    end: u32,
    block: u32,
    /// Subtracted from an element's index to give its index in the block.
    skipped: u32,
}

pub(super) struct Placement {
    pub blocks: Vec<Block>,
    /// The blocks of each owner, by ascending tile: first the variables, then the steps.
    pub owners: Vec<Span>,
    intervals: Vec<Vec<Interval>>,
}

pub(super) fn place(graph: &Graph) -> Result<Placement> {
    let mut placement = Placement { blocks: Vec::new(), owners: Vec::new(), intervals: Vec::new() };
    for (index, variable) in graph.variables.iter().enumerate() {
        if let Some(gap) = variable.mapping.gaps(&(0..variable.len as u32)).next() {
            return Err(graph.unmapped(VariableId(index as u32), gap.start as usize));
        }
        let mut by_tile: Vec<_> = variable.mapping.iter().collect();
        by_tile.sort_by_key(|(_, tile)| **tile);
        let first = placement.blocks.len();
        let mut intervals = Vec::with_capacity(by_tile.len());
        for ranges in by_tile.chunk_by(|a, b| a.1 == b.1) {
            let (block, mut held) = (placement.blocks.len() as u32, 0);
            for (range, _) in ranges {
                intervals.push(Interval { end: range.end, block, skipped: range.start - held });
                held += range.end - range.start;
            }
            let bytes = u64::from(held) * variable.dtype.size() as u64;
            placement.blocks.push(Block { tile: *ranges[0].1, bytes, offset: 0 });
        }
        intervals.sort_unstable_by_key(|interval| interval.end);
        placement.intervals.push(intervals);
        placement.owners.push(Span::since(first, &placement.blocks));
    }
    Ok(placement)
}

impl Placement {
    /// Cuts a region of a variable at its blocks. In the parts, `here` counts elements of the block.
    pub fn cut(&self, variable: VariableId, region: Region, mut emit: impl FnMut(u32, Region)) {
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

    pub fn tile(&self, block: u32) -> TileId {
        self.blocks[block as usize].tile
    }
}
