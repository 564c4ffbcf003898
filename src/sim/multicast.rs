//! Finds the fields that several tiles receive alike in one step, such as a block of a product's operand.
//!
//! Each of those tiles gets the same bytes from the same senders, and only reads them. So a host thread makes the moves
//! once, into a slot of its landing area, and lends that slot to each of the tiles that it runs. The compiled plan, its
//! cycles and the tiles' memory still have a copy for each tile.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::Range;

use crate::compile::ids::FieldId;
use crate::compile::{Address, Code, Move, Task};
use crate::threshold::threshold;

pub(super) const CACHE_LINE: usize = 64;
/// What the slots of one step may take. More would leave the host's cache before it is read again.
const SLOT_ROOM: usize = 4 << 20;

/// Room in the landing area that holds one multicast after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Slot {
    pub index: u32,
    pub offset: usize,
    pub bytes: u32,
}

/// A field that a task only reads, and that reaches it through the exchange.
pub(super) struct Read<S = Slot> {
    pub field: FieldId,
    pub at: Address,
    /// Among the task's incoming moves.
    pub moves: Range<usize>,
    /// Equal for the fields of a step that receive the same bytes.
    pub multicast: usize,
    pub slot: S,
}

/// How one step's tasks share what they receive.
pub(super) struct Sharing {
    /// The tasks, in an order that soon frees a slot.
    pub order: Vec<usize>,
    pub multicasts: usize,
    /// Where the last slot ends.
    pub end: usize,
    reads: Vec<Read>,
    reads_of_task: Vec<Range<usize>>,
}

impl Sharing {
    /// The slots begin at `start` in the landing area.
    pub fn new(code: &Code, tasks: &[Task<Address>], start: usize) -> Self {
        let census = Census::new(code, tasks);
        let (order, multicasts) = (census.order(), census.multicasts.len());
        let mut readers_left = Vec::from_iter(census.multicasts.iter().map(|multicast| multicast.readers));
        let (mut slots, mut held) = (Slots::new(start, SLOT_ROOM), vec![None; multicasts]);
        let (mut reads, mut reads_of_task) = (Vec::new(), vec![0..0; tasks.len()]);
        for &task in &order {
            let first = reads.len();
            for &Read { field, at, ref moves, multicast, .. } in census.read_by(task) {
                if held[multicast].is_none() && readers_left[multicast] > 1 {
                    held[multicast] = slots.take(census.multicasts[multicast].bytes);
                }
                reads.extend(held[multicast].map(|slot| Read {
                    field,
                    at,
                    moves: moves.clone(),
                    multicast,
                    slot,
                }));
            }
            for read in census.read_by(task) {
                readers_left[read.multicast] -= 1;
                if readers_left[read.multicast] == 0 {
                    held[read.multicast].into_iter().for_each(|slot| slots.give_back(slot));
                }
            }
            reads_of_task[task] = first..reads.len();
        }
        threshold!("gemm conv", slots.count > 0);
        Self { order, multicasts, end: slots.end, reads, reads_of_task }
    }

    /// A task's fields that lie in slots, in order.
    pub fn read_by(&self, task: usize) -> std::slice::Iter<'_, Read> {
        self.reads[self.reads_of_task[task].clone()].iter()
    }
}

struct Multicast {
    bytes: u32,
    readers: usize,
    /// Which of its vertex's fields it first is.
    role: usize,
}

/// What each task of a step receives.
#[derive(Default)]
struct Census {
    multicasts: Vec<Multicast>,
    reads: Vec<Read<()>>,
    reads_of_task: Vec<Range<usize>>,
}

impl Census {
    fn new(code: &Code, tasks: &[Task<Address>]) -> Self {
        let (mut census, mut known) = (Self::default(), HashMap::new());
        for task in tasks {
            let (first, gather, mut done) = (census.reads.len(), task.gather.of(&code.moves), 0);
            let fields =
                task.vertices.of(&code.vertices).iter().flat_map(|vertex| vertex.fields.ids().enumerate());
            // The moves come field by field.
            for (role, field) in fields {
                let slot = &code.fields[field];
                let fills =
                    |planned: &&Move<Address>| planned.to.offset.wrapping_sub(slot.at.offset) < slot.bytes;
                let moves = done..done + gather[done..].iter().take_while(fills).count();
                done = moves.end;
                if moves.is_empty() || slot.access.writes() {
                    continue;
                }
                let contents = Contents { code, moves: &gather[moves.clone()], start: slot.at.offset };
                let multicast = *known.entry((slot.bytes, contents)).or_insert_with(|| {
                    census.multicasts.push(Multicast { bytes: slot.bytes, readers: 0, role });
                    census.multicasts.len() - 1
                });
                census.multicasts[multicast].readers += 1;
                census.reads.push(Read { field, at: slot.at, moves, multicast, slot: () });
            }
            census.reads_of_task.push(first..census.reads.len());
        }
        census
    }

    fn read_by(&self, task: usize) -> &[Read<()>] {
        &self.reads[self.reads_of_task[task].clone()]
    }

    /// Puts together the tasks that share a piece of the largest operand, so that only the smaller ones are held for long.
    fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.reads_of_task.len());
        let mut bytes_of_role = Vec::new();
        for multicast in self.multicasts.iter().filter(|multicast| multicast.readers > 1) {
            bytes_of_role.resize(bytes_of_role.len().max(multicast.role + 1), 0);
            bytes_of_role[multicast.role] += u64::from(multicast.bytes);
        }
        if let Some(largest) = (0..bytes_of_role.len()).max_by_key(|&role| bytes_of_role[role]) {
            order.sort_by_cached_key(|&task| {
                let mut multicasts = self.read_by(task).iter().map(|read| read.multicast);
                multicasts.find(|&multicast| self.multicasts[multicast].role == largest)
            });
        }
        order
    }
}

/// The moves that fill a field, which starts at `start` on its tile.
struct Contents<'a> {
    code: &'a Code,
    moves: &'a [Move<Address>],
    start: u32,
}

impl PartialEq for Contents<'_> {
    fn eq(&self, other: &Self) -> bool {
        let alike = |(a, b): (&Move<Address>, &Move<Address>)| {
            (a.from, a.to.offset - self.start, a.run) == (b.from, b.to.offset - other.start, b.run)
                && a.strides.of(&self.code.strides) == b.strides.of(&other.code.strides)
        };
        self.moves.len() == other.moves.len() && self.moves.iter().zip(other.moves).all(alike)
    }
}

impl Eq for Contents<'_> {}

impl Hash for Contents<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let mix = |sum: u64, planned: &Move<Address>| {
            let from = (planned.from.tile.index() as u64) << 32 | u64::from(planned.from.offset);
            sum.wrapping_mul(31).wrapping_add(from)
        };
        state.write_u64(self.moves.iter().fold(0, mix));
    }
}

/// Hands out slots. Each keeps its place and size for the whole step, so threads may take the tasks in any order.
struct Slots {
    free: HashMap<u32, Vec<Slot>>,
    count: u32,
    end: usize,
    limit: usize,
}

impl Slots {
    fn new(start: usize, room: usize) -> Self {
        Self { free: HashMap::new(), count: 0, end: start, limit: start + room }
    }

    fn take(&mut self, bytes: u32) -> Option<Slot> {
        self.free.get_mut(&bytes).and_then(Vec::pop).or_else(|| {
            let slot = Slot { index: self.count, offset: self.end, bytes };
            self.end = Some(self.end + (bytes as usize).next_multiple_of(CACHE_LINE))
                .filter(|&end| end <= self.limit)?;
            self.count += 1;
            Some(slot)
        })
    }

    fn give_back(&mut self, slot: Slot) {
        self.free.entry(slot.bytes).or_default().push(slot);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_serves_only_its_own_size_and_none_is_made_past_the_room() {
        let mut slots = Slots::new(64, 256);
        let (first, second) = (slots.take(100).unwrap(), slots.take(8).unwrap());
        assert_eq!([first.offset, second.offset], [64, 192]);
        assert_eq!(slots.take(100), None);
        slots.give_back(first);
        assert_eq!([slots.take(99), slots.take(100)], [None, Some(first)]);
        assert_eq!(slots.take(64), Some(Slot { index: 2, offset: 256, bytes: 64 }));
    }
}
