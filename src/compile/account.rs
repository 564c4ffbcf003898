//! Adds up what fills each tile, once every block has its offset.

use std::cmp::Reverse;
use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap};

use super::allocate::Peak;
use super::ids::OwnerId;
use super::liveness::{Lifetime, Order};
use super::memory::{Item, LiveData, MemoryKind, MemoryUse, TileBytes};
use super::placement::{MemoryBlock, Owner};
use super::planner::PlannedCode;
use crate::error::{Footprint, MemoryNeed};
use crate::graph::Graph;
use crate::numeric::DType;
use crate::target::TileId;

/// How many of the things on a tile are named.
const LARGEST: usize = 5;

pub(super) fn account(
    graph: &Graph,
    plan: &PlannedCode,
    lifetimes: &PrimaryMap<OwnerId, Lifetime>,
    order: &Order,
    peaks: &[Peak],
    tile_bytes: u64,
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
    let mut largest_by_tile = vec![Vec::<(usize, u64)>::new(); tiles.len()];
    for (owner, block) in at_peak() {
        let largest = &mut largest_by_tile[block.tile.index()];
        let place = largest.partition_point(|&(_, bytes)| bytes >= block.bytes);
        largest.insert(place, (owner.index(), block.bytes));
        largest.truncate(LARGEST);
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
    largest.truncate(LARGEST);

    let is_f32 = |owner| matches!(plan.placement.owner(owner), Owner::Variable(id) if graph.variable(id).dtype == DType::F32);
    let on_fullest = || at_peak().filter(|(_, block)| block.tile.index() == fullest);
    let in_f32 = on_fullest().filter(|&(owner, _)| is_f32(owner)).map(|(_, block)| block.bytes).sum();
    let comes_and_goes = on_fullest().any(|(owner, _)| !lifetimes[owner].permanent);
    let step = order.get(peaks[fullest].time as usize).filter(|_| comes_and_goes);
    let code = tiles.iter().map(|tile| tile.sum(MemoryKind::is_code)).sum();
    let need = MemoryNeed {
        chips_that_would_do: None,
        tiles: tiles.len(),
        tile_bytes,
        tiles_over: tiles.iter().filter(|tile| tile.sum(|_| true) > tile_bytes).count(),
        machine: Footprint { code, ..variables_at_most(graph, lifetimes, order.len()) },
        fullest: Footprint { in_f32, ..footprint(&tiles[fullest]) },
        step: step.map(|&(step, _)| plan.code.steps[step].name.clone()),
    };
    let fullest = TileId::new(fullest);
    let items = lifetimes.iter().map(|(owner, lifetime)| Item {
        owner: plan.placement.owner(owner),
        bytes: plan.placement.owners[owner].of(&plan.placement.blocks).iter().map(|block| block.bytes).sum(),
        live: (!lifetime.permanent).then(|| lifetime.ranges.clone()),
    });
    let (timeline, largest_by_tile) = (timeline(plan, lifetimes, order, fullest), largest_by_tile.into());
    MemoryUse { tiles, need, fullest, largest, timeline, items: items.collect(), largest_by_tile }
}

fn footprint(tile: &TileBytes) -> Footprint {
    let lasting = tile[MemoryKind::Constants] + tile[MemoryKind::Variables];
    let (temporaries, gaps) = (tile[MemoryKind::Temporaries], tile[MemoryKind::Gaps]);
    let buffers = tile.sum(|kind| !kind.is_code()) - lasting - temporaries - gaps;
    Footprint { lasting, temporaries, in_f32: 0, buffers, gaps, code: tile.sum(MemoryKind::is_code) }
}

/// The variables of all tiles, at the step where they take most.
fn variables_at_most(graph: &Graph, lifetimes: &PrimaryMap<OwnerId, Lifetime>, steps: usize) -> Footprint {
    let mut footprint = Footprint::default();
    let mut changes = vec![(0i64, 0i64); steps + 1];
    for (variable, lifetime) in graph.variables.iter().zip(lifetimes.values()) {
        let bytes = (variable.len * variable.dtype.size()) as i64;
        let in_f32 = if variable.dtype == DType::F32 { bytes } else { 0 };
        if lifetime.permanent {
            footprint.lasting += bytes as u64;
            footprint.in_f32 += in_f32 as u64;
            continue;
        }
        for (time, sign) in lifetime.ranges.iter().flat_map(|&(start, end)| [(start, 1), (end + 1, -1)]) {
            let change = &mut changes[time as usize];
            *change = (change.0 + sign * bytes, change.1 + sign * in_f32);
        }
    }
    let live = changes.into_iter().scan((0, 0), |live, change| {
        *live = (live.0 + change.0, live.1 + change.1);
        Some(*live)
    });
    let (temporaries, in_f32) = live.max().unwrap_or_default();
    Footprint { temporaries: temporaries as u64, in_f32: footprint.in_f32 + in_f32 as u64, ..footprint }
}

fn timeline(
    plan: &PlannedCode,
    lifetimes: &PrimaryMap<OwnerId, Lifetime>,
    order: &Order,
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
    let live = order.iter().zip(changes).scan([0; 2], |live, (&(step, shift), change)| {
        *live = [live[0] + change[0], live[1] + change[1]];
        Some(LiveData { step, shift, all_tiles: live[0] as u64, fullest_tile: live[1] as u64 })
    });
    live.collect()
}
