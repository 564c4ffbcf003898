//! Cycle estimates. A phase lasts as long as its slowest tile.

use std::ops::{Add, Mul};

use super::placement::Slot;
use crate::target::{
    EXCHANGE_BYTES_PER_CYCLE, EXCHANGE_SETUP_CYCLES, SYNC_CYCLES, Target, TileId, VERTEX_LAUNCH_CYCLES,
    WORKERS,
};

/// Estimated cycles, by phase.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cycles {
    /// Running vertices, and copying within tiles.
    pub compute: u64,
    /// Moving data between tiles, and between replicas.
    pub exchange: u64,
    /// Bringing all tiles into step.
    pub sync: u64,
    /// Moving data to and from the host.
    pub host: u64,
}

impl Cycles {
    pub(super) const ONE_SYNC: Self = Self { compute: 0, exchange: 0, sync: SYNC_CYCLES, host: 0 };

    /// All phases together.
    pub fn total(&self) -> u64 {
        [self.exchange, self.sync, self.host].into_iter().fold(self.compute, u64::saturating_add)
    }

    fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            compute: join(self.compute, other.compute),
            exchange: join(self.exchange, other.exchange),
            sync: join(self.sync, other.sync),
            host: join(self.host, other.host),
        }
    }
}

impl Add for Cycles {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Mul<u64> for Cycles {
    type Output = Self;

    fn mul(self, times: u64) -> Self {
        self.zip(self, |cycles, _| cycles.saturating_mul(times))
    }
}

/// The messages of one exchange, and the copies within tiles that go with it.
#[derive(Default)]
pub(super) struct Traffic {
    /// The sender, what it sends and how many bytes that is, and the receiver.
    messages: Vec<((TileId, Slot, u64), TileId)>,
    copy_cycles: Vec<(TileId, u64)>,
}

impl Traffic {
    pub fn add_message(&mut self, from: TileId, source: Slot, to: TileId, bytes: u64) {
        self.messages.push(((from, source, bytes), to));
    }

    pub fn add_copy(&mut self, tile: TileId, cycles: u64) {
        accumulate(&mut self.copy_cycles, tile, cycles);
    }

    /// Calls `on_send` for each distinct message: one send serves every tile that wants the same bytes.
    pub fn finish(mut self, target: Target, mut on_send: impl FnMut(TileId)) -> Cycles {
        let compute = busiest(self.copy_cycles);
        if self.messages.is_empty() {
            return Cycles { compute, ..Cycles::default() };
        }
        self.messages.sort_unstable_by_key(|&(message, _)| message);
        let (mut sent, mut received) = (Vec::new(), Vec::with_capacity(self.messages.len()));
        for copies in self.messages.chunk_by(|a, b| a.0 == b.0) {
            let (tile, _, bytes) = copies[0].0;
            on_send(tile);
            accumulate(&mut sent, tile, bytes);
            let bytes = if copies.len() > 1 { bytes.div_ceil(target.sharing_gain()) } else { bytes };
            received.extend(copies.iter().map(|&(_, to)| (to, bytes)));
        }
        let bytes = busiest(sent).max(busiest(received));
        let exchange = EXCHANGE_SETUP_CYCLES + bytes.div_ceil(EXCHANGE_BYTES_PER_CYCLE);
        Cycles { compute, exchange, ..Cycles::ONE_SYNC }
    }
}

fn accumulate(totals: &mut Vec<(TileId, u64)>, tile: TileId, amount: u64) {
    match totals.last_mut() {
        Some((last, total)) if *last == tile => *total += amount,
        _ => totals.push((tile, amount)),
    }
}

pub(super) fn busiest(amounts: Vec<(TileId, u64)>) -> u64 {
    let mut totals = vec![0; amounts.iter().map(|(tile, _)| tile.index() + 1).max().unwrap_or(0)];
    amounts.into_iter().for_each(|(tile, amount)| totals[tile.index()] += amount);
    totals.into_iter().max().unwrap_or(0)
}

/// The time that one tile's vertices take.
#[derive(Default)]
pub(super) struct TileTime {
    shared: u64,
    workers: [u64; WORKERS],
}

impl TileTime {
    /// `position` counts the tile's vertices from 0.
    pub fn add(&mut self, position: usize, slots: u64, uses_all_workers: bool) {
        let (total, cycles) = match uses_all_workers {
            true => (&mut self.shared, slots),
            false => (&mut self.workers[position % WORKERS], slots.saturating_mul(WORKERS as u64)),
        };
        *total = total.saturating_add(cycles).saturating_add(VERTEX_LAUNCH_CYCLES);
    }

    pub fn cycles(&self) -> u64 {
        self.shared.saturating_add(self.workers.into_iter().max().unwrap_or(0))
    }
}
