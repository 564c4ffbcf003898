//! Moves between blocks, with what they cost in cycles and in descriptors.

use super::Planner;
use crate::compile::cost::Traffic;
use crate::compile::ids::{BlockId, MoveId, StrideId, TaskId, VertexId};
use crate::compile::memory::MemoryKind;
use crate::compile::placement::{MemoryBlock, Slot};
use crate::compile::{Action, Cycles, Move, Span, Stride, Task};
use crate::graph::Region;
use crate::target::{TileId, VECTOR_BYTES};
use crate::threshold::threshold;

/// A descriptor holds two addresses and a length, and then a count and two steps for each loop.
const DESCRIPTOR_BYTES: u64 = 8;
const STRIDE_BYTES: u64 = 6;
/// The sender of a message needs only its address and length.
const SEND_BYTES: u64 = 4;
/// Fetching a descriptor and setting up its loops.
const COPY_SETUP_CYCLES: u64 = 12;
/// The host's cycles for finding both ends of a move.
const MOVE_WORK: u64 = 40;

/// The exchange buffers of one task, while they are being handed out.
pub(super) struct Buffers {
    block: BlockId,
    bytes: u64,
    tile: TileId,
}

/// Where a step's moves and tasks began, and their traffic so far.
pub(super) struct StepBuilder {
    first_task: TaskId,
    pub inward: Traffic,
    pub outward: Traffic,
    pub work: u64,
}

impl Planner<'_> {
    pub(super) fn begin_step(&self) -> StepBuilder {
        let first_task = self.plan.code.tasks.next_key();
        StepBuilder { first_task, inward: Traffic::default(), outward: Traffic::default(), work: 0 }
    }

    pub(super) fn end_tasks(&mut self, step: StepBuilder, staged: bool) -> (Action, Cycles) {
        let target = self.graph.target();
        let mut on_send = |tile| self.add_code(tile, MemoryKind::ExchangeDescriptors, SEND_BYTES);
        let cycles = step.inward.finish(target, &mut on_send) + step.outward.finish(target, &mut on_send);
        let tasks = Span::since(step.first_task, &self.plan.code.tasks);
        (Action::Tasks { tasks, staged, work: step.work }, cycles)
    }

    pub(super) fn begin_buffers(&self, tile: TileId) -> Buffers {
        Buffers { block: self.plan.placement.blocks.next_key(), bytes: 0, tile }
    }

    pub(super) fn take_buffer(&mut self, buffers: &mut Buffers, bytes: usize) -> Slot {
        let slot = Slot { block: buffers.block, offset: buffers.bytes as u32 };
        if buffers.bytes == 0 {
            self.plan.placement.blocks.push(MemoryBlock {
                tile: buffers.tile,
                bytes: 0,
                working: 0,
                offset: 0,
            });
        }
        buffers.bytes += bytes.next_multiple_of(VECTOR_BYTES) as u64;
        self.plan.placement.blocks[buffers.block].bytes = buffers.bytes;
        slot
    }

    /// Gives the place of a vertex's working memory among the buffers.
    pub(super) fn take_working(&mut self, buffers: &mut Buffers, bytes: u32) -> u32 {
        let start = buffers.bytes;
        if bytes > 0 {
            self.take_buffer(buffers, bytes as usize);
            self.plan.placement.blocks[buffers.block].working += buffers.bytes - start;
        }
        start as u32
    }

    pub(super) fn add_task(
        &mut self,
        buffers: Buffers,
        gather: Span<MoveId>,
        vertices: Span<VertexId>,
        scatter: Span<MoveId>,
    ) {
        let buffer =
            if buffers.bytes == 0 { Slot::NOWHERE } else { Slot { block: buffers.block, offset: 0 } };
        let (tile, buffer_bytes) = (buffers.tile, buffers.bytes as u32);
        self.plan.code.tasks.push(Task { tile, gather, vertices, scatter, buffer, buffer_bytes });
    }

    /// The byte offsets and loops that copy a region's elements from `there` to `here`.
    pub(super) fn pattern(&mut self, mut region: Region, size: usize) -> Move<u32> {
        let size = size as i64;
        let mut run = size;
        if let Some(&inner) = region.dims.last().filter(|dim| dim.here == 1 && dim.there == 1) {
            run *= inner.len;
            region.dims.pop();
        }
        threshold!(
            "views_and_copies",
            run > 512,
            run > u16::MAX.into(),
            region.dims.iter().any(|dim| dim.len > u16::MAX.into())
        );
        let strides = Span::append(
            &mut self.plan.code.strides,
            region.dims.iter().map(|dim| Stride {
                count: dim.len as u32,
                from: (dim.there * size) as i32,
                to: (dim.here * size) as i32,
            }),
        );
        let (from, to) = ((region.there * size) as u32, (region.here * size) as u32);
        Move { from, to, run: run as u32, strides }
    }

    /// Copies a region's elements, counted from `from` on its `there` side and from `to` on its `here` side.
    /// Gives the host's work.
    pub(super) fn add_move(
        &mut self,
        from: Slot,
        to: Slot,
        region: Region,
        size: usize,
        traffic: &mut Traffic,
    ) -> u64 {
        let pattern = self.pattern(region, size);
        let advanced = |slot: Slot, bytes: u32| Slot { offset: slot.offset.wrapping_add(bytes), ..slot };
        let planned = pattern.between(advanced(from, pattern.from), advanced(to, pattern.to));
        self.plan.code.moves.push(planned);

        let strides = planned.strides.of(&self.plan.code.strides);
        let runs: u64 = strides.iter().map(|stride| u64::from(stride.count)).product();
        let distinct: u64 = strides.iter().filter(|s| s.from != 0).map(|s| u64::from(s.count)).product();
        let copy_cycles = COPY_SETUP_CYCLES + runs * u64::from(planned.run).div_ceil(VECTOR_BYTES as u64);
        let (source, destination) =
            (self.plan.placement.tile(from.block), self.plan.placement.tile(to.block));
        if source != destination {
            traffic.add_message(source, planned.from, destination, distinct * u64::from(planned.run));
        }
        // A broadcast crosses the exchange once, and is repeated on arrival.
        if source == destination || distinct < runs {
            traffic.add_copy(destination, copy_cycles);
        }
        let kind =
            if source == destination { MemoryKind::CopyDescriptors } else { MemoryKind::ExchangeDescriptors };
        self.add_code(destination, kind, descriptor_bytes(planned.strides));
        MOVE_WORK + copy_cycles
    }
}

pub(super) fn descriptor_bytes(strides: Span<StrideId>) -> u64 {
    DESCRIPTOR_BYTES + STRIDE_BYTES * strides.len() as u64
}
