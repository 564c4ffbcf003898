//! An executable's tasks as the host runs them: in its order, and with its addresses.
//!
//! A task's exchange buffers and working memory are dead once it ends. So the host keeps them in the running thread's
//! *landing area*, which stays in cache, and never writes them back. The tile still allocates and counts them. The area
//! starts with the present task's own buffers, and then has the slots of the step's [multicasts](super::multicast).

use std::ops::Range;

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;

use super::multicast::{CACHE_LINE, Sharing, Slot};
use crate::compile::ids::{FieldId, MoveId, StrideId, TaskId, VertexId};
use crate::compile::{Action, Address, Code, FieldSlot, Image, Move, Span, Stride, Task, VertexCall};
use crate::target::TileId;

/// A byte of the host's: in the tiles' memories, which lie end to end, or in the landing area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place(u64);

impl Place {
    const LANDED: u64 = 1 << 63;

    pub fn landed(offset: usize) -> Self {
        Self(Self::LANDED | offset as u64)
    }

    #[inline]
    pub fn is_landed(self) -> bool {
        self.0 >= Self::LANDED
    }

    #[inline]
    pub fn offset(self) -> usize {
        (self.0 & !Self::LANDED) as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DeliveryId(u32);
entity_impl!(DeliveryId);

/// A multicast that a task reads. Its moves are made unless the slot still holds it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Delivery {
    pub moves: Span<MoveId>,
    pub slot: Slot,
}

/// One tile's part in a step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Visit {
    pub tile: TileId,
    pub deliveries: Span<DeliveryId>,
    pub gather: Span<MoveId>,
    pub vertices: Span<VertexId>,
    pub scatter: Span<MoveId>,
    /// Where the host keeps the task's buffers, and where the tile has them.
    pub buffer: Place,
    pub buffer_on_tile: Place,
    pub buffer_bytes: u32,
}

/// A step has the same span of tasks here as in the executable. All other ids are this table's own.
#[derive(Default)]
pub(super) struct Itinerary {
    /// Where each tile's memory starts, and then where the last one ends.
    pub starts: Vec<usize>,
    pub landing_bytes: usize,
    pub visits: PrimaryMap<TaskId, Visit>,
    pub deliveries: PrimaryMap<DeliveryId, Delivery>,
    pub vertices: PrimaryMap<VertexId, VertexCall>,
    pub fields: PrimaryMap<FieldId, FieldSlot<Place>>,
    pub moves: PrimaryMap<MoveId, Move<Place>>,
    pub strides: PrimaryMap<StrideId, Stride>,
}

impl Itinerary {
    pub fn new(image: &Image) -> Self {
        let mut itinerary = Self { starts: vec![0], ..Self::default() };
        for (tile, bytes) in image.memory.data_bytes().enumerate() {
            itinerary.starts.push(itinerary.starts[tile] + bytes.next_multiple_of(CACHE_LINE));
        }
        for step in image.code.steps.values() {
            if let Action::Tasks { tasks, staged, .. } = step.action {
                assert_eq!(tasks.start, itinerary.visits.next_key(), "tasks are listed step by step");
                itinerary.add_step(&image.code, tasks.of(&image.code.tasks), staged);
            }
        }
        itinerary
    }

    pub fn place(&self, address: Address) -> Place {
        Place((self.starts[address.tile.index()] + address.offset as usize) as u64)
    }

    fn add_step(&mut self, code: &Code, tasks: &[Task<Address>], staged: bool) {
        // A staged copy's buffers outlive the task that fills them.
        let landed_bytes = |task: &Task<Address>| if staged { 0 } else { task.buffer_bytes };
        let own_bytes = tasks.iter().map(landed_bytes).max().unwrap_or(0) as usize;
        let sharing = Sharing::new(code, tasks, own_bytes.next_multiple_of(CACHE_LINE));
        self.landing_bytes = self.landing_bytes.max(sharing.end);
        let mut delivered = vec![None; sharing.multicasts];
        for &index in &sharing.order {
            let (task, shared) = (&tasks[index], sharing.read_by(index));
            let buffers = Buffers { start: task.buffer, bytes: landed_bytes(task), landing: 0 };
            let gather = task.gather.of(&code.moves);

            let first_delivery = self.deliveries.next_key();
            for read in shared.clone() {
                let slot = read.slot;
                let field = Buffers { start: read.at, bytes: slot.bytes, landing: slot.offset };
                let moves = *delivered[read.multicast]
                    .get_or_insert_with(|| self.add_moves(code, &gather[read.moves.clone()], field));
                self.deliveries.push(Delivery { moves, slot });
            }
            let first_move = self.moves.next_key();
            for own in between(gather.len(), shared.clone().map(|read| read.moves.clone())) {
                self.add_moves(code, &gather[own], buffers);
            }
            let gather = Span::since(first_move, &self.moves);
            let scatter = self.add_moves(code, task.scatter.of(&code.moves), buffers);

            let (first_vertex, mut shared) = (self.vertices.next_key(), shared.peekable());
            for vertex in task.vertices.of(&code.vertices) {
                let first_field = self.fields.next_key();
                for id in vertex.fields.ids() {
                    let field = &code.fields[id];
                    let at = match shared.next_if(|read| read.field == id) {
                        Some(read) => Place::landed(read.slot.offset),
                        None => self.kept(field.at, buffers),
                    };
                    self.fields.push(field.placed(at));
                }
                self.vertices.push(VertexCall { fields: Span::since(first_field, &self.fields), ..*vertex });
            }
            self.visits.push(Visit {
                tile: task.tile,
                deliveries: Span::since(first_delivery, &self.deliveries),
                gather,
                vertices: Span::since(first_vertex, &self.vertices),
                scatter,
                buffer: self.kept(task.buffer, buffers),
                buffer_on_tile: self.place(task.buffer),
                buffer_bytes: task.buffer_bytes,
            });
        }
    }

    fn add_moves(&mut self, code: &Code, moves: &[Move<Address>], buffers: Buffers) -> Span<MoveId> {
        let first = self.moves.next_key();
        for planned in moves {
            let strides = Span::append(
                &mut self.strides,
                in_host_order(planned.strides.of(&code.strides), planned.run),
            );
            let (from, to) = (self.kept(planned.from, buffers), self.kept(planned.to, buffers));
            self.moves.push(Move { from, to, run: planned.run, strides });
        }
        Span::since(first, &self.moves)
    }

    fn kept(&self, address: Address, buffers: Buffers) -> Place {
        buffers.landed(address).unwrap_or_else(|| self.place(address))
    }
}

/// Bytes of a tile that the host keeps at an offset in the landing area.
#[derive(Clone, Copy)]
struct Buffers {
    start: Address,
    bytes: u32,
    landing: usize,
}

impl Buffers {
    fn landed(self, address: Address) -> Option<Place> {
        let offset = address.offset.wrapping_sub(self.start.offset);
        (address.tile == self.start.tile && offset < self.bytes)
            .then(|| Place::landed(self.landing + offset as usize))
    }
}

/// Puts innermost the loops in which either side's runs are neighbours, and the longer of those last. No two runs of a
/// move end in the same place, so any order gives the same bytes.
fn in_host_order(strides: &[Stride], run: u32) -> SmallVec<[Stride; 4]> {
    let mut strides = SmallVec::from_slice(strides);
    let is_dense = |stride: &Stride| [stride.from, stride.to].contains(&(run as i32));
    if (run as usize) < CACHE_LINE {
        strides.sort_by_key(|stride| is_dense(stride).then_some(stride.count));
    }
    strides
}

/// What is left of `0..len` without these ascending ranges.
fn between(len: usize, taken: impl Iterator<Item = Range<usize>>) -> impl Iterator<Item = Range<usize>> {
    taken
        .chain(std::iter::once(len..len))
        .scan(0, |done, range| Some(std::mem::replace(done, range.end)..range.start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_buffers_of_the_tasks_own_tile_land() {
        let at = |tile, offset| Address { tile: TileId::new(tile), offset };
        let buffers = Buffers { start: at(1, 64), bytes: 16, landing: 128 };
        let places = [at(1, 63), at(1, 64), at(1, 79), at(1, 80), at(0, 64)].map(|at| buffers.landed(at));
        assert_eq!(places, [None, Some(Place::landed(128)), Some(Place::landed(143)), None, None]);
    }
}
