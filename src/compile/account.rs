//! Adds up what fills each tile, once every block has its offset.

use std::cmp::Reverse;
use std::sync::Arc;

use cranelift_entity::PrimaryMap;

use super::allocate::Peak;
use super::ids::{OwnerId, StepId};
use super::liveness::Lifetime;
use super::memory::{LiveData, MemoryKind, MemoryUse};
use super::placement::{MemoryBlock, Owner};
use super::planner::PlannedCode;
use crate::graph::Graph;
use crate::target::TileId;

pub(super) fn account(
    graph: &Graph,
    plan: &PlannedCode,
    lifetimes: &PrimaryMap<OwnerId, Lifetime>,
    order: &[StepId],
    peaks: &[Peak],
) -> MemoryUse {
    let at_peak = || {
        lifetimes.iter().flat_map(|(owner, lifetime)| {
            let blocks = plan.placement.owners[owner].of(&plan.placement.blocks).iter();
            blocks
                .filter(|block| lifetime.covers(peaks[block.tile.index()].time))
                .map(move |block| (owner, block))
        })
    };
    let mut tiles = plan.code_bytes.clone();
    for (owner, block) in at_peak() {
        let kind = match plan.placement.owner(owner) {
            Owner::Step(_) => MemoryKind::ExchangeBuffers,
            Owner::Variable(id) if graph.variable(id).is_constant() => MemoryKind::Constants,
            Owner::Variable(_) if lifetimes[owner].permanent => MemoryKind::Variables,
            Owner::Variable(_) => MemoryKind::Temporaries,
        };
        tiles[block.tile.index()][kind] += block.bytes - block.working;
        tiles[block.tile.index()][MemoryKind::WorkingMemory] += block.working;
    }
    for (tile, peak) in tiles.iter_mut().zip(peaks) {
        tile[MemoryKind::Gaps] = peak.bytes - tile.sum(|kind| !kind.is_code());
    }

    let fullest = (0..tiles.len()).min_by_key(|&tile| Reverse(tiles[tile].sum(|_| true))).unwrap_or(0);
    let items = |(owner, block): (OwnerId, &MemoryBlock)| match plan.placement.owner(owner) {
        Owner::Variable(id) => vec![(graph.variable(id).name.clone(), block.bytes)],
        Owner::Step(id) => {
            [("exchange buffers", block.bytes - block.working), ("working memory", block.working)]
                .into_iter()
                .filter(|&(_, bytes)| bytes > 0)
                .map(|(what, bytes)| (format!("{what} of {}", plan.code.steps[id].name), bytes))
                .collect()
        }
    };
    let mut largest: Vec<_> = at_peak()
        .filter(|(_, block)| block.tile.index() == fullest)
        .flat_map(items)
        .chain([("code".into(), tiles[fullest].sum(MemoryKind::is_code))])
        .collect();
    largest.sort_by_key(|&(_, bytes)| Reverse(bytes));
    largest.truncate(5);
    let (capacity, fullest) = (graph.target().tile_bytes() as u64, TileId::new(fullest));
    MemoryUse { tiles, capacity, fullest, largest, timeline: timeline(plan, lifetimes, order, fullest) }
}

fn timeline(
    plan: &PlannedCode,
    lifetimes: &PrimaryMap<OwnerId, Lifetime>,
    order: &[StepId],
    fullest: TileId,
) -> Arc<[LiveData]> {
    let mut changes = vec![[0i64; 2]; order.len() + 1];
    for (blocks, lifetime) in plan.placement.owners.values().zip(lifetimes.values()) {
        let blocks = blocks.of(&plan.placement.blocks);
        let on_fullest = blocks.iter().find(|block| block.tile == fullest).map_or(0, |block| block.bytes);
        let bytes = [blocks.iter().map(|block| block.bytes).sum(), on_fullest];
        let mut change = |time: u32, sign: i64| {
            changes[time as usize]
                .iter_mut()
                .zip(bytes)
                .for_each(|(total, bytes)| *total += sign * bytes as i64);
        };
        if lifetime.permanent {
            change(0, 1);
            continue;
        }
        for &(start, end) in &lifetime.ranges {
            change(start, 1);
            change(end + 1, -1);
        }
    }
    let live = order.iter().zip(changes).scan([0; 2], |live, (&step, change)| {
        *live = [live[0] + change[0], live[1] + change[1]];
        Some(LiveData { step, all_tiles: live[0] as u64, fullest_tile: live[1] as u64 })
    });
    live.collect()
}
