//! Packs again the tiles that overflow only by their gaps.
//!
//! The allocator places blocks in order of time, which is quick, but lets a small block split the room that a large one
//! needs later. Here the largest go first, each at the lowest offset that no block of its time has taken. If some still
//! end too high, they move to the front and all are placed again. That mostly helps a function's variables, which meet
//! other blocks in every call.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cranelift_entity::PrimaryMap;

use super::allocate::{Peak, extent};
use super::ids::{BlockId, OwnerId};
use super::liveness::Lifetime;
use super::placement::Placement;

/// The most pairs of blocks that are compared, over all tiles.
const MOST_PAIRS: usize = 1 << 29;
/// The most orders that are tried on one tile.
const MOST_ORDERS: usize = 24;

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
            let (start, end) = extent(&placement.blocks[id]);
            if lifetime.permanent {
                *floor = end.max(*floor);
            } else if !lifetime.ranges.is_empty() {
                blocks.push(Temporary { id, bytes: end - start, lifetime });
            }
        }
    }
    let pairs: usize = tiles.values().map(|(_, blocks)| blocks.len().pow(2) / 2).sum();
    let mut orders = (MOST_PAIRS / pairs.max(1)).min(MOST_ORDERS);
    for (tile, (floor, mut blocks)) in tiles {
        blocks.sort_by_key(|block| Reverse(block.bytes));
        for _ in 0..orders {
            let starts = place_in_order(floor, &blocks);
            let ends = || blocks.iter().zip(&starts).map(|(block, start)| start + block.bytes);
            let top = ends().max().unwrap_or(floor);
            if top < peaks[tile].bytes {
                peaks[tile].bytes = top;
                blocks
                    .iter()
                    .zip(&starts)
                    .for_each(|(block, &start)| placement.blocks[block.id].offset = start);
            }
            if top <= rooms[tile] {
                break;
            }
            let (high, low): (Vec<_>, Vec<_>) =
                blocks.iter().zip(ends()).partition(|&(_, end)| end > rooms[tile]);
            blocks = high.into_iter().chain(low).map(|(&block, _)| block).collect();
        }
        // With one tile over, the others matter only to the account of the refusal.
        if peaks[tile].bytes > rooms[tile] {
            orders = orders.min(1);
        }
    }
}

#[derive(Clone, Copy)]
struct Temporary<'a> {
    id: BlockId,
    /// With its padding.
    bytes: u64,
    lifetime: &'a Lifetime,
}

/// Where each block starts.
fn place_in_order(floor: u64, blocks: &[Temporary]) -> Vec<u64> {
    let (mut starts, mut taken) = (Vec::new(), Vec::new());
    for block in blocks {
        let meets = |other: &Temporary| {
            block.lifetime.ranges.iter().any(|&(start, end)| other.lifetime.meets(start, end))
        };
        let rivals = blocks.iter().zip(&starts).filter(|(other, _)| meets(other));
        taken.clear();
        taken.extend(rivals.map(|(other, &start)| (start, start + other.bytes)));
        taken.sort_unstable();
        let mut offset = floor;
        for &(start, end) in &taken {
            if start >= offset + block.bytes {
                break;
            }
            offset = offset.max(end);
        }
        starts.push(offset);
    }
    starts
}
