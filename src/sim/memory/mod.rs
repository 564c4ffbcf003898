//! The tiles' memories, and the only `unsafe` code in the project.
//!
//! In a step, each tile reads other tiles' variables while they write their own results. Safe Rust would need
//! all moves to finish before any vertex starts, so that every exchange buffer goes out to main memory and
//! comes back, and it could not lend a vertex several fields of one tile without sorting them first. The gemm
//! benchmark depends on avoiding both. So tasks share one raw pointer, which is sound because:
//!
//! 1. **Accesses are in bounds.** A `Memory` only follows the `Image` and the `Itinerary` that it was made for.
//!    `Memory::new` checks every address of the one against the size of its tile, and every place of the other against
//!    the size of the memories or the landing area.
//! 2. **What a step writes, nothing else in it touches.** The compiler refuses a compute set in which one field
//!    writes an element that another uses, and a view that writes one twice. A copy between overlapping views
//!    is staged, and its two halves run one after the other. Exchange buffers belong to one task, and working
//!    memory to one vertex. Distinct live elements have distinct addresses, which the allocator asserts and the plan
//!    checker confirms in tests. A landing area belongs to one thread. Its slots are written only before a task's
//!    vertices run, and no two that a task reads overlap.
//! 3. **Nothing outlives the step.** Tasks run under `&mut Memory`, and fields borrow from their `TaskMemory`.
//!
//! Every byte is initialised, and is only ever viewed as types for which all bit patterns are valid.

mod copy;

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use copy::copy;
use memmap2::MmapMut;
use rayon::prelude::*;

use super::itinerary::{Delivery, Itinerary, Place, Visit};
use super::multicast::CACHE_LINE;
use crate::compile::ids::{DownloadId, MoveId, StrideId, TaskId, UploadId, after};
use crate::compile::{Address, Image, Move, Span, Stride, Transfer};
use crate::error::{Error, Result};
use crate::graph::{FieldData, Lent};
use crate::threshold::threshold;

const POISON: u8 = 0xff;
/// Each move and field is on another page than the last, which no hardware prefetcher foresees. So those that come
/// this much later in the executable are asked for early, up to so many bytes of each.
const LOOKAHEAD: usize = 8;
const PREFETCHED_BYTES: u32 = 256;

/// A thread takes its share of a step in about so many stretches. Each has to make its multicasts' moves anew.
const STRETCHES_PER_THREAD: usize = 2;

thread_local! {
    static LANDING: Cell<Landing> = const { Cell::new(Landing { bytes: Vec::new(), held: Vec::new() }) };
}

#[derive(Default)]
struct Landing {
    bytes: Vec<u8>,
    /// For each slot, the first of the moves that filled it.
    held: Vec<Option<MoveId>>,
}

/// The memories of one replica's tiles, each as large as its data.
pub(super) struct Memory {
    image: Arc<Image>,
    itinerary: Arc<Itinerary>,
    bytes: MmapMut,
}

impl Memory {
    pub fn new(image: Arc<Image>, itinerary: Arc<Itinerary>, poison: bool) -> Result<Self> {
        let sizes: Vec<_> = image.memory.data_bytes().collect();
        let total = itinerary.starts[sizes.len()];
        assert!(
            stays_on_tiles(&image, &sizes) && stays_in_bounds(&itinerary, total),
            "the executable addresses memory that its tiles do not have"
        );
        let mut bytes = MmapMut::map_anon(total.max(1)).map_err(|cause| {
            Error::invalid(format!("{total} bytes of host memory for the tiles"), cause.to_string())
        })?;
        // The exchange hops between all tiles, which thrashes the TLB with small pages. This is only a hint.
        #[cfg(target_os = "linux")]
        let _ = bytes.advise(memmap2::Advice::HugePage);
        if poison {
            bytes.fill(POISON);
        }
        Ok(Self { image, itinerary, bytes })
    }

    pub fn poison(&mut self, at: Address, bytes: u32) {
        self.bytes[self.itinerary.place(at).offset()..][..bytes as usize].fill(POISON);
    }

    pub fn upload(&mut self, transfer: Transfer<UploadId>, buffer: &[u8]) {
        let tiles = self.tiles();
        for planned in transfer.moves.of(&tiles.image.code.uploads) {
            let strides = planned.strides.of(&tiles.image.code.strides);
            assert!(reaches(planned.from as usize, planned.run, strides, |stride| stride.from, buffer.len()));
            // SAFETY: the buffer's side was just checked, the tile's side by `new`, and the two are distinct.
            unsafe {
                copy(
                    buffer.as_ptr().add(planned.from as usize),
                    tiles.at(planned.to),
                    planned.run,
                    strides,
                    0,
                )
            };
        }
    }

    pub fn download(&mut self, transfer: Transfer<DownloadId>, buffer: &mut [u8]) {
        let tiles = self.tiles();
        for planned in transfer.moves.of(&tiles.image.code.downloads) {
            let strides = planned.strides.of(&tiles.image.code.strides);
            assert!(reaches(planned.to as usize, planned.run, strides, |stride| stride.to, buffer.len()));
            // SAFETY: as in `upload`.
            unsafe {
                copy(
                    tiles.at(planned.from),
                    buffer.as_mut_ptr().add(planned.to as usize),
                    planned.run,
                    strides,
                    0,
                )
            };
        }
    }

    /// Runs `work` on the tasks of one step, on other threads too if they may be cut into several stretches. Of several
    /// errors, the lowest tile's is returned. They are boxed, since copying a large result would make each task wait for
    /// its stores.
    pub fn run_tasks(
        &mut self,
        tasks: Span<TaskId>,
        most_stretches: usize,
        work: impl Fn(TaskMemory) -> Result<(), Box<Error>> + Sync,
    ) -> Result<()> {
        let tiles = &self.tiles();
        let visits = tasks.of(&tiles.itinerary.visits);
        let run = |stretch: &[Visit]| {
            let mut landing = LANDING.take();
            let Landing { bytes, held } = &mut landing;
            bytes.resize(bytes.len().max(tiles.itinerary.landing_bytes + CACHE_LINE), 0);
            held.clear();
            let to_cache_line = bytes.as_ptr().addr().wrapping_neg() % CACHE_LINE;
            let bases = [tiles.base, bytes[to_cache_line..].as_mut_ptr()];
            let failures = stretch.iter().filter_map(|visit| {
                Some((visit.tile, work(TaskMemory { tiles, visit, bases, held }).err()?))
            });
            let lowest = failures.min_by_key(|failure| failure.0);
            LANDING.set(landing);
            lowest
        };
        let lowest = if most_stretches > 1 {
            let stretches = most_stretches.min(rayon::current_num_threads() * STRETCHES_PER_THREAD);
            visits
                .par_chunks(visits.len().div_ceil(stretches))
                .filter_map(run)
                .min_by_key(|failure| failure.0)
        } else {
            run(visits)
        };
        lowest.map_or(Ok(()), |(_, error)| Err(*error))
    }

    fn tiles(&mut self) -> Tiles<'_> {
        let is_large = self.bytes.len() > 1 << 20;
        threshold!("conv views_and_copies", is_large);
        Tiles { image: &self.image, itinerary: &self.itinerary, base: self.bytes.as_mut_ptr(), is_large }
    }
}

struct Tiles<'a> {
    image: &'a Image,
    itinerary: &'a Itinerary,
    base: *mut u8,
    /// Whether the memories outgrow the host's nearer caches.
    is_large: bool,
}

// SAFETY: threads use the pointer only for their own tasks, which are independent (point 2).
unsafe impl Sync for Tiles<'_> {}

impl Tiles<'_> {
    #[inline]
    fn at(&self, address: Address) -> *mut u8 {
        self.base.wrapping_add(self.itinerary.place(address).offset())
    }

    #[inline]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    fn prefetch(&self, place: Place, bytes: u32) {
        let (start, bytes) =
            (self.base.wrapping_add(place.offset()), if place.is_landed() { 0 } else { bytes });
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
    visit: &'a Visit,
    /// The starts of the tiles' memories and of this thread's landing area.
    bases: [*mut u8; 2],
    held: &'a mut Vec<Option<MoveId>>,
}

impl<'a> TaskMemory<'a> {
    pub fn visit(&self) -> &'a Visit {
        self.visit
    }

    #[inline]
    fn at(&self, place: Place) -> *mut u8 {
        self.bases[usize::from(place.is_landed())].wrapping_add(place.offset())
    }

    pub fn gather(&mut self, poison: bool) {
        let visit = self.visit;
        if poison {
            // Poisoning the tile's own bytes too shows if anything live was given the same place.
            for start in [visit.buffer_on_tile, visit.buffer] {
                // SAFETY: the buffers are in bounds, and this task's alone.
                unsafe { self.at(start).write_bytes(POISON, visit.buffer_bytes as usize) };
            }
        }
        for &Delivery { moves, slot } in visit.deliveries.of(&self.tiles.itinerary.deliveries) {
            self.held.resize(self.held.len().max(slot.index as usize + 1), None);
            if self.held[slot.index as usize].replace(moves.start) != Some(moves.start) {
                if poison {
                    // SAFETY: the slot is in bounds, and nothing is lent at present.
                    unsafe { self.at(Place::landed(slot.offset)).write_bytes(POISON, slot.bytes as usize) };
                }
                self.apply(moves);
            }
        }
        self.apply(visit.gather);
    }

    pub fn scatter(&mut self) {
        self.apply(self.visit.scatter);
    }

    fn apply(&mut self, moves: Span<MoveId>) {
        let code = self.tiles.itinerary;
        for (planned, id) in moves.of(&code.moves).iter().zip(moves.ids()) {
            if let Some(later) = code.moves.get(after(id, LOOKAHEAD)).filter(|_| self.tiles.is_large) {
                self.tiles.prefetch(later.from, later.run);
                self.tiles.prefetch(later.to, later.run);
            }
            let (from, to) = (self.at(planned.from), self.at(planned.to));
            let next = code.moves.get(after(id, 1)).unwrap_or(planned);
            let onward = next.from.offset().wrapping_sub(planned.from.offset()) as isize;
            // SAFETY: both sides are in bounds, no task writes the source, and only this one the destination.
            unsafe { copy(from, to, planned.run, planned.strides.of(&code.strides), onward) };
        }
    }

    /// The fields of the task's vertex at this position.
    pub fn fields(&mut self, position: usize) -> Lent<'_> {
        let mut fields = Lent::new();
        self.lend(position, &mut fields);
        fields
    }

    /// Appends those fields to a list that is already where it is needed, and gives the vertex's working memory.
    #[inline(always)]
    pub fn lend<'s>(&'s mut self, position: usize, fields: &mut Lent<'s>) -> &'s mut [u8] {
        let code = self.tiles.itinerary;
        let call = &self.visit.vertices.of(&code.vertices)[position];
        let slots = call.fields;
        for (slot, id) in slots.of(&code.fields).iter().zip(slots.ids()) {
            if let Some(later) = code.fields.get(after(id, LOOKAHEAD)).filter(|_| self.tiles.is_large) {
                self.tiles.prefetch(later.at, later.bytes);
            }
            let bytes = ptr::slice_from_raw_parts_mut(self.at(slot.at), slot.bytes as usize);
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
        let start = self.at(self.visit.buffer).wrapping_add(call.working_start as usize);
        // SAFETY: it lies within the task's buffers, where the compiler gave these bytes to this vertex alone.
        unsafe { &mut *ptr::slice_from_raw_parts_mut(start, call.working_bytes as usize) }
    }
}

/// Whether all runs on one side of a move lie within `size` bytes.
fn reaches(start: usize, run: u32, strides: &[Stride], step: impl Fn(&Stride) -> i32, size: usize) -> bool {
    let (mut low, mut high) = (start as i64, start as i64 + i64::from(run));
    for stride in strides {
        let reach = (i64::from(stride.count) - 1) * i64::from(step(stride));
        *(if reach < 0 { &mut low } else { &mut high }) += reach;
    }
    low >= 0 && high <= size as i64
}

fn stays_on_tiles(image: &Image, sizes: &[usize]) -> bool {
    let code = &image.code;
    let side = |at: Address, run, strides: Span<StrideId>, step: fn(&Stride) -> i32| {
        reaches(at.offset as usize, run, strides.of(&code.strides), step, sizes[at.tile.index()])
    };
    let plain = |at, bytes| side(at, bytes, Span::default(), |_| 0);
    let both = |m: &Move<Address>| {
        side(m.from, m.run, m.strides, |s| s.from) && side(m.to, m.run, m.strides, |s| s.to)
    };
    code.moves.values().all(both)
        && code.uploads.values().all(|m| side(m.to, m.run, m.strides, |s| s.to))
        && code.downloads.values().all(|m| side(m.from, m.run, m.strides, |s| s.from))
        && code.fields.values().all(|field| plain(field.at, field.bytes))
        && code.tasks.values().all(|task| plain(task.buffer, task.buffer_bytes))
}

fn stays_in_bounds(code: &Itinerary, memory_bytes: usize) -> bool {
    let side = |at: Place, run, strides: Span<StrideId>, step: fn(&Stride) -> i32| {
        let size = if at.is_landed() { code.landing_bytes } else { memory_bytes };
        reaches(at.offset(), run, strides.of(&code.strides), step, size)
    };
    let plain = |at, bytes| side(at, bytes, Span::default(), |_| 0);
    let holds_its_working_memory = |visit: &Visit| {
        let mut calls = visit.vertices.of(&code.vertices).iter();
        calls.all(|call| {
            u64::from(call.working_start) + u64::from(call.working_bytes) <= visit.buffer_bytes.into()
        })
    };
    code.moves
        .values()
        .all(|m| side(m.from, m.run, m.strides, |s| s.from) && side(m.to, m.run, m.strides, |s| s.to))
        && code.deliveries.values().all(|Delivery { slot, .. }| plain(Place::landed(slot.offset), slot.bytes))
        && code.fields.values().all(|field| plain(field.at, field.bytes))
        && code
            .visits
            .values()
            .all(|visit| plain(visit.buffer, visit.buffer_bytes) && holds_its_working_memory(visit))
}
