//! When each stage runs, and on which micro-batch.
//!
//! The chips keep in step. In a tick each runs its stages, and then all transfers cross the links. Without a pipeline a
//! tick has one stage. With one, every tick starts a new micro-batch, and each stage works on another.

use super::Sharding;
use crate::model::ir::Phase;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::model) struct Job {
    pub stage: usize,
    pub micro_batch: usize,
}

/// Later stages come first, so that each has read its stash before an earlier one fills that place again.
pub(in crate::model) type Tick = Vec<Job>;

impl Sharding {
    /// The ticks of a round, without the empty ones.
    pub fn timetable(&self) -> impl Iterator<Item = Tick> {
        let ticks = |phase| self.slots(phase).map(|(_, tick)| tick + 1).max().unwrap_or(0);
        let (length, count) = (ticks(Phase::MicroBatch), self.counts[1]);
        let stride = if self.pipelined { 1 } else { length.max(1) };
        let micro_batches = (0..(count - 1) * stride + length).map(move |now| {
            let due = self.slots(Phase::MicroBatch).filter_map(|(stage, tick)| {
                let since =
                    now.checked_sub(tick).filter(|since| since % stride == 0 && since / stride < count)?;
                Some(Job { stage, micro_batch: since / stride })
            });
            Vec::from_iter(due.rev())
        });
        let update = (0..ticks(Phase::Update)).map(|now| {
            let due = self.slots(Phase::Update).filter(|&(_, tick)| tick == now);
            Vec::from_iter(due.map(|(stage, _)| Job { stage, micro_batch: 0 }))
        });
        micro_batches.chain(update).filter(|tick| !tick.is_empty())
    }

    fn slots(&self, phase: Phase) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        let stages = self.stages.iter().enumerate().filter(move |(_, stage)| stage.slot.phase == phase);
        stages.map(|(number, stage)| (number, stage.slot.tick))
    }

    /// How many places the stashes on a chip have. They share one number, so that one index serves them all.
    pub fn stash_places(&self, chip: usize) -> usize {
        let arriving = self.transfers.iter().filter(|transfer| self.stages[transfer.to].slot.chip == chip);
        arriving.map(|transfer| transfer.depth).max().unwrap_or(1)
    }
}
