//! Moves a new variable off the tiles that it would crowd.
//!
//! A tile is crowded when it holds more than the mean and some slack. Vertices name elements and not tiles, so a
//! variable can move after they have been added: the compiler exchanges what is no longer local, and no bit changes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use super::ledger::Holding;
use super::mapping::INTERVAL_BYTES;
use super::{Graph, Tensor, VariableId};
use crate::error::Result;
use crate::target::TileId;

const FOR_GOOD: &[Holding] = &[Holding::Code, Holding::Lasting];

/// Variables that are mapped alike, and move together.
struct Move<'a> {
    variables: &'a [VariableId],
    /// Of one element of each.
    element_bytes: u64,
    /// The holdings that count towards the ceiling.
    counted: &'a [Holding],
    ceiling: u64,
}

/// The tiles below the ceiling, emptiest first, and the bytes that they have left under it.
struct Receivers {
    tiles: BinaryHeap<Reverse<(u64, TileId)>>,
    room: u64,
}

impl Graph {
    /// Counts the variables of `tensors` as held for good, and moves from each crowded tile what is too much. Those
    /// that are mapped like the first, as an optimiser's moments are like their weight, stay with it.
    pub(crate) fn settle_lasting(&mut self, tensors: &[Tensor], slack: u64) -> Result<()> {
        let mut variables: Vec<_> = tensors.iter().filter_map(|tensor| self.whole_variable(tensor)).collect();
        variables.iter().for_each(|&id| self.keep(id));
        let Some(&first) = variables.first() else { return Ok(()) };
        variables.retain(|&id| id == first || self.variable(id).mapping == self.variable(first).mapping);
        let moved = self.begin_move(&variables, FOR_GOOD, slack);
        // At least the slack goes, since a field needs its buffer however little of it is elsewhere.
        self.relieve(&moved, slack)
    }

    /// Moves a result off each crowded tile. A vertex then writes it through a buffer, so at least that buffer's worth
    /// goes or nothing does, and the tile never needs more than it would have.
    pub(crate) fn settle_passing(&mut self, variable: VariableId, slack: u64) -> Result<()> {
        if self.variable(variable).holding != Some(Holding::Passing) {
            return Ok(());
        }
        let (variables, buffer) = ([variable], self.variable(variable).largest_write as u64);
        self.relieve(&self.begin_move(&variables, Holding::ALL, slack), buffer)
    }

    /// Whether the view starts on a crowded tile.
    pub(crate) fn is_crowded(&self, tensor: &Tensor, slack: u64) -> bool {
        let ceiling = self.ledger.mean(Holding::ALL) + slack;
        !tensor.is_empty()
            && self.tile_of(tensor, 0).is_ok_and(|tile| self.ledger.load(tile, Holding::ALL) > ceiling)
    }

    fn begin_move<'a>(&self, variables: &'a [VariableId], counted: &'a [Holding], slack: u64) -> Move<'a> {
        let element_bytes = variables.iter().map(|&id| self.variable(id).dtype.size() as u64).sum();
        Move { variables, element_bytes, counted, ceiling: self.ledger.mean(counted) + slack }
    }

    /// A tile gives away its excess, but no fewer than `least` bytes unless that is more than its share.
    fn relieve(&mut self, moved: &Move, least: u64) -> Result<()> {
        let mut crowded: BTreeMap<TileId, Vec<Range<u32>>> = BTreeMap::new();
        for (range, &tile) in self.variable(moved.variables[0]).mapping.iter() {
            if self.ledger.load(tile, moved.counted) > moved.ceiling {
                crowded.entry(tile).or_default().push(range.clone());
            }
        }
        if crowded.is_empty() {
            return Ok(());
        }
        let mut receivers = self.receivers(moved);
        for (tile, ranges) in crowded {
            let share: u64 = ranges.iter().map(|range| range.len() as u64 * moved.element_bytes).sum();
            let excess = self.ledger.load(tile, moved.counted) - moved.ceiling;
            let bytes = excess.max(least).min(share).min(receivers.room);
            if bytes >= least.min(share) {
                self.hand_over(moved, ranges, bytes, &mut receivers)?;
            }
        }
        Ok(())
    }

    fn receivers(&self, moved: &Move) -> Receivers {
        let loads = (0..self.target.tiles())
            .map(TileId::new)
            .map(|tile| (self.ledger.load(tile, moved.counted), tile));
        let tiles: BinaryHeap<_> = loads.filter(|&(load, _)| load < moved.ceiling).map(Reverse).collect();
        Receivers { room: tiles.iter().map(|Reverse((load, _))| moved.ceiling - load).sum(), tiles }
    }

    /// Gives the last `bytes` of `ranges` away, filling one receiver before it turns to the next.
    fn hand_over(
        &mut self,
        moved: &Move,
        mut ranges: Vec<Range<u32>>,
        bytes: u64,
        receivers: &mut Receivers,
    ) -> Result<()> {
        let grain = self.target.vector_width(self.variable(moved.variables[0]).dtype) as u64;
        let elements = |bytes: u64| bytes.div_ceil(moved.element_bytes).next_multiple_of(grain);
        let mut left = elements(bytes);
        while left > 0
            && !ranges.is_empty()
            && let Some(Reverse((before, tile))) = receivers.tiles.pop()
        {
            let mut taken = left.min(elements(moved.ceiling - before));
            left -= taken;
            while taken > 0
                && let Some(range) = ranges.pop()
            {
                let start = range.end - taken.min(range.len() as u64) as u32;
                taken -= u64::from(range.end - start);
                ranges.extend((range.start < start).then_some(range.start..start));
                self.budget.spend(moved.variables.len() * INTERVAL_BYTES)?;
                for id in moved.variables {
                    self.ledger.assign(&mut self.variables[id.index()], start..range.end, tile);
                }
            }
            let after = self.ledger.load(tile, moved.counted).min(moved.ceiling);
            receivers.room -= after - before;
            receivers.tiles.extend((after < moved.ceiling).then_some(Reverse((after, tile))));
        }
        Ok(())
    }
}
