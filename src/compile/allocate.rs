//! Gives every block an offset, so that blocks that are live together never overlap.
//!
//! Permanent blocks are stacked at the bottom. The others are placed in one sweep through time, each in the
//! tightest gap. An owner with several ranges, such as a function's variable, keeps one offset throughout:
//! between its ranges it is *dormant*, and lends its memory only to owners that never meet it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cranelift_entity::PrimaryMap;

use super::ids::OwnerId;
use super::liveness::Lifetime;
use super::placement::{MemoryBlock, Placement};
use crate::target::VECTOR_BYTES;

/// How much of a tile its data needs, and the first step at which the most of it is live.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Peak {
    pub bytes: u64,
    pub time: u32,
    /// The bytes that are live then.
    pub live: u64,
}

type Gap = (u64, u64);

#[derive(Clone)]
struct TileSpace {
    /// Ascending and never adjacent. The last has no end.
    gaps: Vec<Gap>,
    /// What dormant owners deny to the block being placed.
    denied: Vec<Gap>,
    peak: Peak,
    live: u64,
}

pub(super) fn extent(block: &MemoryBlock) -> Gap {
    (block.offset, block.offset + block.bytes.next_multiple_of(VECTOR_BYTES as u64))
}

pub(super) fn allocate(
    placement: &mut Placement,
    lifetimes: &PrimaryMap<OwnerId, Lifetime>,
    tiles: usize,
) -> Vec<Peak> {
    let Placement { blocks, owners, .. } = placement;
    let empty = TileSpace { gaps: vec![(0, u64::MAX)], denied: Vec::new(), peak: Peak::default(), live: 0 };
    let mut spaces = vec![empty; tiles];

    // At one time, arrivals come before departures, and the longest stay first so that it lies lowest.
    let mut events = Vec::new();
    for (owner, lifetime) in lifetimes.iter().filter(|(owner, _)| !owners[*owner].is_empty()) {
        if lifetime.permanent {
            owners[owner].ids().for_each(|id| spaces[blocks[id].tile.index()].place(&mut blocks[id], 0));
            continue;
        }
        for (index, &(start, end)) in lifetime.ranges.iter().enumerate() {
            let arrival = if index == 0 { Event::Place } else { Event::Wake };
            let departure = if index + 1 == lifetime.ranges.len() { Event::Free } else { Event::Sleep };
            events.extend([(start, arrival, Reverse(end), owner), (end, departure, Reverse(end), owner)]);
        }
    }
    events.sort_unstable();

    let (mut dormant, mut returns) = (BTreeSet::new(), Returns::default());
    for (time, event, _, owner) in events {
        match event {
            Event::Place => {
                let ranges = &lifetimes[owner].ranges;
                let mut met = Vec::from_iter(ranges.iter().flat_map(|&range| returns.meeting(range)));
                met.retain(|other| dormant.contains(other));
                met.sort_unstable();
                met.dedup();
                ranges[1..].iter().for_each(|&range| returns.add(range, owner));
                let rivals = || met.iter().map(|&other| owners[other]);
                for block in rivals().flat_map(|rival| rival.of(blocks)) {
                    spaces[block.tile.index()].denied.push(extent(block));
                }
                for id in owners[owner].ids() {
                    spaces[blocks[id].tile.index()].place(&mut blocks[id], time);
                }
                rivals()
                    .flat_map(|rival| rival.of(blocks))
                    .for_each(|block| spaces[block.tile.index()].denied.clear());
            }
            Event::Wake => {
                dormant.remove(&owner);
                owners[owner]
                    .of(blocks)
                    .iter()
                    .for_each(|block| spaces[block.tile.index()].take(extent(block), time));
            }
            Event::Sleep | Event::Free => {
                dormant.extend((event == Event::Sleep).then_some(owner));
                owners[owner]
                    .of(blocks)
                    .iter()
                    .for_each(|block| spaces[block.tile.index()].release(extent(block)));
            }
        }
    }
    spaces.into_iter().map(|space| space.peak).collect()
}

/// The later ranges of the owners placed so far. Those of like length stand together, in order of their starts, so that a
/// search passes over few that it does not meet.
#[derive(Default)]
struct Returns(BTreeMap<u32, BTreeSet<(u32, u32, OwnerId)>>);

impl Returns {
    fn add(&mut self, (start, end): (u32, u32), owner: OwnerId) {
        let longest = (end - start).checked_next_power_of_two().unwrap_or(u32::MAX);
        self.0.entry(longest).or_default().insert((start, end, owner));
    }

    fn meeting(&self, (start, end): (u32, u32)) -> impl Iterator<Item = OwnerId> {
        let near = self.0.iter().flat_map(move |(&longest, ranges)| {
            let earliest = (start.saturating_sub(longest), 0, OwnerId::from_u32(0));
            ranges.range(earliest..).take_while(move |other| other.0 <= end)
        });
        near.filter(move |other| other.1 >= start).map(|other| other.2)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Wake,
    Place,
    Sleep,
    Free,
}

impl TileSpace {
    fn place(&mut self, block: &mut MemoryBlock, time: u32) {
        self.denied.sort_unstable();
        let mut tightest = (u64::MAX, u64::MAX);
        let mut offer = |start: u64, end: u64| {
            if end.saturating_sub(start) >= block.bytes {
                tightest = tightest.min((end - start, start));
            }
        };
        for &(mut start, end) in &self.gaps {
            for &(denied_start, denied_end) in self.denied.iter().take_while(|denied| denied.0 < end) {
                offer(start, denied_start);
                start = start.max(denied_end);
            }
            offer(start, end);
        }
        block.offset = tightest.1;
        self.take(extent(block), time);
    }

    fn take(&mut self, (start, end): Gap, time: u32) {
        (self.peak.bytes, self.live) = (self.peak.bytes.max(end), self.live + end - start);
        if self.live > self.peak.live {
            (self.peak.live, self.peak.time) = (self.live, time);
        }
        let index = self.gaps.partition_point(|gap| gap.1 <= start);
        let gap = self.gaps[index];
        assert!(gap.0 <= start && end <= gap.1, "two live blocks overlap");
        match (gap.0 < start, end < gap.1) {
            (false, false) => drop(self.gaps.remove(index)),
            (false, true) => self.gaps[index].0 = end,
            (true, false) => self.gaps[index].1 = start,
            (true, true) => {
                self.gaps[index].0 = end;
                self.gaps.insert(index, (gap.0, start));
            }
        }
    }

    fn release(&mut self, (start, end): Gap) {
        self.live -= end - start;
        let next = self.gaps.partition_point(|gap| gap.0 < start);
        let joins_previous = next > 0 && self.gaps[next - 1].1 == start;
        match (joins_previous, self.gaps[next].0 == end) {
            (false, false) => self.gaps.insert(next, (start, end)),
            (false, true) => self.gaps[next].0 = start,
            (true, false) => self.gaps[next - 1].1 = end,
            (true, true) => self.gaps[next - 1].1 = self.gaps.remove(next).1,
        }
    }
}
