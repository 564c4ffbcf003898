//! The tiles' memories, and the only `unsafe` code in the project.
//!
//! In a step, each tile reads other tiles' variables while they write their own results. Safe Rust would need
//! all moves to finish before any vertex starts, so that every exchange buffer goes out to main memory and
//! comes back, and it could not lend a vertex several fields of one tile without sorting them first. The gemm
//! benchmark depends on avoiding both. So tasks share one raw pointer, which is sound because:
//!
//! 1. **Accesses are in bounds.** A `Memory` only follows addresses of the `Image` that it was made for, and
//!    `Memory::new` checks every one of them against the size of its tile.
//! 2. **What a step writes, nothing else in it touches.** The compiler refuses a compute set in which one field
//!    writes an element that another uses, and a view that writes one twice. A copy between overlapping views
//!    is staged, and its two halves run one after the other. Exchange buffers belong to one task, and working
//!    memory to one vertex. Distinct live elements have distinct addresses, which the allocator asserts and the plan
//!    checker confirms in tests.
//! 3. **Nothing outlives the step.** Tasks run under `&mut Memory`, and fields borrow from their `TaskMemory`.
//!
//! Working memory, and an exchange buffer that is only filled and read, are dead once their task ends. So the host keeps
//! them in the thread's *landing area*, which stays in cache, and never writes them back. The tile still allocates and
//! counts them. `Memory::new` checks that whatever starts in such a buffer also ends there.
//!
//! Every byte is initialised, and is only ever viewed as types for which all bit patterns are valid.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use memmap2::MmapMut;
use rayon::prelude::*;

use crate::compile::ids::{DownloadId, MoveId, StrideId, TaskId, UploadId, after};
use crate::compile::{Address, Image, Move, Span, Stride, Task, Transfer};
use crate::error::{Error, Result};
use crate::graph::{FieldData, Lent};
use crate::threshold::threshold;

const POISON: u8 = 0xff;
const CACHE_LINE: usize = 64;
/// Each move and field is on another page than the last, which no hardware prefetcher foresees. So those that come
/// this much later in the executable are asked for early, up to so many bytes of each.
const LOOKAHEAD: usize = 8;
const PREFETCHED_BYTES: u32 = 256;

thread_local! {
    static LANDING: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// The memories of one replica's tiles, each as large as its data.
pub(super) struct Memory {
    image: Arc<Image>,
    bytes: MmapMut,
    starts: Vec<usize>,
}

impl Memory {
    pub fn new(image: Arc<Image>, poison: bool) -> Result<Self> {
        let sizes: Vec<_> = image.memory.data_bytes().collect();
        assert!(in_bounds(&image, &sizes), "the executable addresses memory that its tiles do not have");
        let (mut starts, mut total) = (Vec::new(), 0);
        for size in sizes {
            starts.push(total);
            total += size.next_multiple_of(CACHE_LINE);
        }
        let mut bytes = MmapMut::map_anon(total.max(1)).map_err(|cause| {
            Error::invalid(format!("{total} bytes of host memory for the tiles"), cause.to_string())
        })?;
        // The exchange hops between all tiles, which thrashes the TLB with small pages. This is only a hint.
        #[cfg(target_os = "linux")]
        let _ = bytes.advise(memmap2::Advice::HugePage);
        if poison {
            bytes.fill(POISON);
        }
        Ok(Self { image, bytes, starts })
    }

    pub fn poison(&mut self, at: Address, bytes: u32) {
        self.bytes[self.starts[at.tile.index()] + at.offset as usize..][..bytes as usize].fill(POISON);
    }

    pub fn upload(&mut self, transfer: Transfer<UploadId>, buffer: &[u8]) {
        let tiles = self.tiles();
        for planned in transfer.moves.of(&tiles.image.code.uploads) {
            let strides = planned.strides.of(&tiles.image.code.strides);
            assert!(reaches(planned.from, planned.run, strides, |stride| stride.from, buffer.len()));
            // SAFETY: the buffer's side was just checked, the tile's side by `new`, and the two are distinct.
            unsafe {
                copy(buffer.as_ptr().add(planned.from as usize), tiles.at(planned.to), planned.run, strides)
            };
        }
    }

    pub fn download(&mut self, transfer: Transfer<DownloadId>, buffer: &mut [u8]) {
        let tiles = self.tiles();
        for planned in transfer.moves.of(&tiles.image.code.downloads) {
            let strides = planned.strides.of(&tiles.image.code.strides);
            assert!(reaches(planned.to, planned.run, strides, |stride| stride.to, buffer.len()));
            // SAFETY: as in `upload`.
            unsafe {
                copy(
                    tiles.at(planned.from),
                    buffer.as_mut_ptr().add(planned.to as usize),
                    planned.run,
                    strides,
                )
            };
        }
    }

    /// Runs `work` on the tasks of one step. Of several errors, the lowest tile's is returned.
    pub fn run_tasks(
        &mut self,
        tasks: Span<TaskId>,
        parallel: bool,
        work: impl Fn(TaskMemory) -> Result<()> + Sync,
    ) -> Result<()> {
        let tiles = &self.tiles();
        let tasks = tasks.of(&tiles.image.code.tasks);
        let run = |task| match landed_bytes(task) as usize {
            0 => work(TaskMemory { tiles, task, landing: ptr::null_mut() }),
            bytes => {
                let mut area = LANDING.take();
                area.resize(area.len().max(bytes + CACHE_LINE), 0);
                let start = area.as_ptr().addr().wrapping_neg() % CACHE_LINE;
                let result = work(TaskMemory { tiles, task, landing: area[start..].as_mut_ptr() });
                LANDING.set(area);
                result
            }
        };
        match parallel {
            true => tasks.par_iter().find_map_first(|task| run(task).err()).map_or(Ok(()), Err),
            false => tasks.iter().try_for_each(run),
        }
    }

    fn tiles(&mut self) -> Tiles<'_> {
        let is_large = self.bytes.len() > 1 << 20;
        threshold!("conv views_and_copies", is_large);
        Tiles { image: &self.image, base: self.bytes.as_mut_ptr(), starts: &self.starts, is_large }
    }
}

struct Tiles<'a> {
    image: &'a Image,
    base: *mut u8,
    starts: &'a [usize],
    /// Whether the memories outgrow the host's nearer caches.
    is_large: bool,
}

// SAFETY: threads use the pointer only for their own tasks, which are independent (point 2).
unsafe impl Sync for Tiles<'_> {}

impl Tiles<'_> {
    #[inline]
    fn at(&self, address: Address) -> *mut u8 {
        self.base.wrapping_add(self.starts[address.tile.index()] + address.offset as usize)
    }

    #[inline]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn prefetch(&self, address: Address, bytes: u32) {
        let start = self.at(address);
        for offset in (0..bytes.min(PREFETCHED_BYTES) as usize).step_by(CACHE_LINE) {
            // SAFETY: every x86-64 has SSE, and a prefetch accesses nothing.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
                _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(offset).cast())
            }
        }
    }
}

/// What one task may do to memory.
pub(super) struct TaskMemory<'a> {
    tiles: &'a Tiles<'a>,
    task: &'a Task<Address>,
    /// Room for the task's [`landed_bytes`].
    landing: *mut u8,
}

/// The size of a task's exchange buffers if they lie in the landing area, and else 0.
fn landed_bytes(task: &Task<Address>) -> u32 {
    if task.scatter.is_empty() { task.buffer_bytes } else { 0 }
}

/// The place in the landing area of an address on the task's tile, if it has one.
#[inline]
fn landed(task: &Task<Address>, address: Address) -> Option<u32> {
    Some(address.offset.wrapping_sub(task.buffer.offset)).filter(|&offset| offset < landed_bytes(task))
}

impl<'a> TaskMemory<'a> {
    pub fn task(&self) -> &'a Task<Address> {
        self.task
    }

    /// Where the host keeps an address on this task's tile.
    #[inline]
    fn own(&self, address: Address) -> *mut u8 {
        match landed(self.task, address) {
            Some(offset) => self.landing.wrapping_add(offset as usize),
            None => self.tiles.at(address),
        }
    }

    pub fn gather(&mut self, poison: bool) {
        if poison {
            // Poisoning the tile's own bytes too shows if anything live was given the same place.
            for start in [self.tiles.at(self.task.buffer), self.own(self.task.buffer)] {
                // SAFETY: the buffers are in bounds, and this task's alone.
                unsafe { start.write_bytes(POISON, self.task.buffer_bytes as usize) };
            }
        }
        self.apply(self.task.gather);
    }

    pub fn scatter(&mut self) {
        self.apply(self.task.scatter);
    }

    fn apply(&mut self, moves: Span<MoveId>) {
        let code = &self.tiles.image.code;
        for (planned, id) in moves.of(&code.moves).iter().zip(moves.ids()) {
            if let Some(later) = code.moves.get(after(id, LOOKAHEAD)).filter(|_| self.tiles.is_large) {
                self.tiles.prefetch(later.from, later.run);
                self.tiles.prefetch(later.to, if self.landing.is_null() { later.run } else { 0 });
            }
            let (from, to) = (self.tiles.at(planned.from), self.own(planned.to));
            // SAFETY: both sides are in bounds, no task writes the source, and only this one the destination.
            unsafe { copy(from, to, planned.run, planned.strides.of(&code.strides)) };
        }
    }

    /// The fields of the task's vertex at this position.
    pub fn fields(&mut self, position: usize) -> Lent<'_> {
        let mut fields = Lent::new();
        self.lend(position, &mut fields);
        fields
    }

    /// Appends those fields to a list that is already where it is needed, and gives the vertex's working memory.
    #[inline]
    pub fn lend<'s>(&'s mut self, position: usize, fields: &mut Lent<'s>) -> &'s mut [u8] {
        let code = &self.tiles.image.code;
        let call = &self.task.vertices.of(&code.vertices)[position];
        let slots = call.fields;
        for (slot, id) in slots.of(&code.fields).iter().zip(slots.ids()) {
            if let Some(later) = code.fields.get(after(id, LOOKAHEAD)).filter(|_| self.tiles.is_large) {
                let is_at_home = self.landing.is_null() || later.access.writes();
                self.tiles.prefetch(later.at, if is_at_home { later.bytes } else { 0 });
            }
            let bytes = ptr::slice_from_raw_parts_mut(self.own(slot.at), slot.bytes as usize);
            // SAFETY: the field is in bounds, and if anything writes it in this step, that is this field.
            let data = unsafe {
                if slot.access.writes() {
                    FieldData::Exclusive(&mut *bytes)
                } else {
                    FieldData::Shared(&*bytes)
                }
            };
            fields.push((slot.dtype, data));
        }
        if call.working_bytes == 0 {
            return &mut [];
        }
        let start = self.own(self.task.buffer).wrapping_add(call.working_start as usize);
        // SAFETY: it lies within the task's buffers, where the compiler gave these bytes to this vertex alone.
        unsafe { &mut *ptr::slice_from_raw_parts_mut(start, call.working_bytes as usize) }
    }
}

/// # Safety
/// Every run must be valid on its side, and no run of the destination may overlap one of the source.
#[inline]
unsafe fn copy(from: *const u8, to: *mut u8, run: u32, strides: &[Stride]) {
    // SAFETY: each arm visits exactly the runs that the caller vouches for.
    unsafe {
        match (strides, run) {
            ([], _) => copy_run(from, to, run as usize),
            // A constant length turns the call into one load and one store.
            ([stride], 1) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 1)),
            ([stride], 2) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 2)),
            ([stride], 4) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 4)),
            ([stride], 8) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 8)),
            ([stride], 64) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 64)),
            ([stride], _) => each_run(from, to, stride, |from, to| copy_run(from, to, run as usize)),
            ([outer, inner @ ..], _) => each_run(from, to, outer, |from, to| copy(from, to, run, inner)),
        }
    }
}

/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy_run(from: *const u8, to: *mut u8, len: usize) {
    const PIECE: usize = 32;
    // SAFETY: every piece lies within the run.
    unsafe {
        if !(PIECE..=512).contains(&len) {
            return ptr::copy_nonoverlapping(from, to, len);
        }
        // Most runs are this short, and a call for each would keep the host from overlapping their cache misses.
        for start in (0..len).step_by(PIECE).map(|start| start.min(len - PIECE)) {
            ptr::copy_nonoverlapping(from.add(start), to.add(start), PIECE);
        }
    }
}

#[inline(always)]
fn each_run(from: *const u8, to: *mut u8, stride: &Stride, visit: impl Fn(*const u8, *mut u8)) {
    let Stride { count, from: from_step, to: to_step } = *stride;
    let (mut from, mut to) = (from, to);
    for _ in 0..count {
        visit(from, to);
        (from, to) = (from.wrapping_offset(from_step as isize), to.wrapping_offset(to_step as isize));
    }
}

/// Whether all runs on one side of a move lie within `size` bytes.
fn reaches(start: u32, run: u32, strides: &[Stride], step: impl Fn(&Stride) -> i32, size: usize) -> bool {
    let (mut low, mut high) = (i64::from(start), i64::from(start) + i64::from(run));
    for stride in strides {
        let reach = (i64::from(stride.count) - 1) * i64::from(step(stride));
        *(if reach < 0 { &mut low } else { &mut high }) += reach;
    }
    low >= 0 && high <= size as i64
}

fn in_bounds(image: &Image, sizes: &[usize]) -> bool {
    let code = &image.code;
    let side = |at: Address, run, strides: Span<StrideId>, step: fn(&Stride) -> i32| {
        reaches(at.offset, run, strides.of(&code.strides), step, sizes[at.tile.index()])
    };
    let plain = |at, bytes| side(at, bytes, Span::default(), |_| 0);
    let both = |m: &Move<Address>| {
        side(m.from, m.run, m.strides, |s| s.from) && side(m.to, m.run, m.strides, |s| s.to)
    };
    let stays_landed = |task: &Task<Address>| {
        let within = |at, run, strides: Span<StrideId>| {
            let size = landed_bytes(task) as usize;
            landed(task, at)
                .is_none_or(|start| reaches(start, run, strides.of(&code.strides), |s| s.to, size))
        };
        let mut calls = task.vertices.of(&code.vertices).iter();
        let mut fields = calls.clone().flat_map(|call| call.fields.of(&code.fields));
        task.gather.of(&code.moves).iter().all(|m| within(m.to, m.run, m.strides))
            && fields.all(|field| within(field.at, field.bytes, Span::default()))
            && calls.all(|call| {
                u64::from(call.working_start) + u64::from(call.working_bytes) <= task.buffer_bytes.into()
            })
    };
    code.moves.values().all(both)
        && code.tasks.values().all(stays_landed)
        && code.uploads.values().all(|m| side(m.to, m.run, m.strides, |s| s.to))
        && code.downloads.values().all(|m| side(m.from, m.run, m.strides, |s| s.from))
        && code.fields.values().all(|field| plain(field.at, field.bytes))
        && code.tasks.values().all(|task| plain(task.buffer, task.buffer_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TileId;

    #[test]
    fn a_buffer_lands_only_if_nothing_leaves_it() {
        let (tile, none) = (TileId::new(0), Span::default());
        let at = |offset| Address { tile, offset };
        let places = |scatter| {
            let task = Task {
                tile,
                gather: none,
                vertices: Span::default(),
                scatter,
                buffer: at(64),
                buffer_bytes: 16,
            };
            [63, 64, 79, 80].map(|offset| landed(&task, at(offset)))
        };
        assert_eq!(places(none), [None, Some(0), Some(15), None]);
        assert_eq!(places(Span { end: after(none.end, 1), ..none }), [None; 4]);
    }
}
