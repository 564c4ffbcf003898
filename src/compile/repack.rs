//! Packs again the tiles that overflow only by their gaps.
//!
//! The allocator places blocks in order of time, which is quick, but lets a small block split the room that a large one
//! needs later. Here the largest go first, each at the lowest offset that no block of its time has taken.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cranelift_entity::PrimaryMap;

use super::allocate::{Peak, extent};
use super::ids::{BlockId, OwnerId};
use super::liveness::Lifetime;
use super::placement::Placement;

/// The most pairs of blocks that are compared, over all tiles.
const MOST_PAIRS: usize = 1 << 29;

/// `rooms` has the bytes that each tile can give to data.
pub(super) fn repack(
    placement: &mut Placement,
    lifetimes: &PrimaryMap<OwnerId, Lifetime>,
    peaks: &mut [Peak],
    rooms: &[u64],
) {
    let is_over = |tile: usize| peaks[tile].bytes > rooms[tile];
    if !(0..peaks.len()).any(is_over) || peaks.iter().zip(rooms).any(|(peak, &room)| peak.live > room) {
        return;
    }
    // For each such tile, where its permanent blocks end, and its other blocks.
    let mut tiles: BTreeMap<usize, (u64, Vec<_>)> = BTreeMap::new();
    for (owner, lifetime) in lifetimes.iter() {
        for id in placement.owners[owner].ids().filter(|&id| is_over(placement.tile(id).index())) {
            let (floor, blocks) = tiles.entry(placement.tile(id).index()).or_default();
            match lifetime.permanent {
                true => *floor = extent(&placement.blocks[id]).1.max(*floor),
                false => blocks.extend((!lifetime.ranges.is_empty()).then_some((id, lifetime))),
            }
        }
    }
    if tiles.values().map(|(_, blocks)| blocks.len().pow(2) / 2).sum::<usize>() > MOST_PAIRS {
        return;
    }
    for (tile, (floor, mut blocks)) in tiles {
        let size = |id: BlockId| extent(&placement.blocks[id]).1 - placement.blocks[id].offset;
        blocks.sort_by_key(|&(id, _)| Reverse(size(id)));
        let extents = largest_first(floor, blocks.iter().map(|&(id, lifetime)| (size(id), lifetime)));
        let top = extents.iter().map(|&(_, end)| end).max().unwrap_or(floor);
        if top < peaks[tile].bytes {
            peaks[tile].bytes = top;
            blocks.iter().zip(extents).for_each(|(&(id, _), (start, _))| placement.blocks[id].offset = start);
        }
    }
}

/// The start and end of each block, from their sizes and lifetimes.
fn largest_first<'a>(floor: u64, blocks: impl Iterator<Item = (u64, &'a Lifetime)>) -> Vec<(u64, u64)> {
    let (mut extents, mut placed, mut taken) = (Vec::new(), Vec::<&Lifetime>::new(), Vec::new());
    for (size, lifetime) in blocks {
        let meets = |other: &Lifetime| lifetime.ranges.iter().any(|&(start, end)| other.meets(start, end));
        taken.clear();
        taken
            .extend(extents.iter().zip(&placed).filter(|(_, other)| meets(other)).map(|(&extent, _)| extent));
        taken.sort_unstable();
        let mut offset = floor;
        for &(start, end) in &taken {
            if start >= offset + size {
                break;
            }
            offset = offset.max(end);
        }
        extents.push((offset, offset + size));
        placed.push(lifetime);
    }
    extents
}
