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
//!    is staged, and its two halves run one after the other. Exchange buffers belong to one task. Distinct live
//!    elements have distinct addresses, which the allocator asserts and the plan checker confirms in tests.
//! 3. **Nothing outlives the step.** Tasks run under `&mut Memory`, and fields borrow from their `TaskMemory`.
//!
//! Every byte is initialised, and is only ever viewed as types for which all bit patterns are valid.

use std::ptr;
use std::sync::Arc;

use memmap2::MmapMut;
use rayon::prelude::*;

use crate::compile::{Address, Image, Move, Span, Stride, Task, Transfer};
use crate::error::{Error, Result};
use crate::graph::{FieldData, Lent};

const POISON: u8 = 0xff;
const CACHE_LINE: usize = 64;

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

    pub fn upload(&mut self, transfer: Transfer, buffer: &[u8]) {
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

    pub fn download(&mut self, transfer: Transfer, buffer: &mut [u8]) {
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
        tasks: Span,
        parallel: bool,
        work: impl Fn(TaskMemory) -> Result<()> + Sync,
    ) -> Result<()> {
        let tiles = &self.tiles();
        let tasks = tasks.of(&tiles.image.code.tasks);
        let run = |task| work(TaskMemory { tiles, task });
        match parallel {
            true => tasks.par_iter().find_map_first(|task| run(task).err()).map_or(Ok(()), Err),
            false => tasks.iter().try_for_each(run),
        }
    }

    fn tiles(&mut self) -> Tiles<'_> {
        Tiles { image: &self.image, base: self.bytes.as_mut_ptr(), starts: &self.starts }
    }
}

struct Tiles<'a> {
    image: &'a Image,
    base: *mut u8,
    starts: &'a [usize],
}

// SAFETY: threads use the pointer only for their own tasks, which are independent (point 2).
unsafe impl Sync for Tiles<'_> {}

impl Tiles<'_> {
    #[inline]
    fn at(&self, address: Address) -> *mut u8 {
        self.base.wrapping_add(self.starts[address.tile.index()] + address.offset as usize)
    }
}

/// What one task may do to memory.
pub(super) struct TaskMemory<'a> {
    tiles: &'a Tiles<'a>,
    task: &'a Task<Address>,
}

impl<'a> TaskMemory<'a> {
    pub fn task(&self) -> &'a Task<Address> {
        self.task
    }

    pub fn gather(&mut self, poison: bool) {
        if poison {
            // SAFETY: the buffers are in bounds, and this task's alone.
            unsafe { self.tiles.at(self.task.buffer).write_bytes(POISON, self.task.buffer_bytes as usize) };
        }
        self.apply(self.task.gather);
    }

    pub fn scatter(&mut self) {
        self.apply(self.task.scatter);
    }

    fn apply(&mut self, moves: Span) {
        let code = &self.tiles.image.code;
        for planned in moves.of(&code.moves) {
            let (from, to) = (self.tiles.at(planned.from), self.tiles.at(planned.to));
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

    /// Appends those fields to a list that is already where it is needed.
    #[inline]
    pub fn lend<'s>(&'s mut self, position: usize, fields: &mut Lent<'s>) {
        let code = &self.tiles.image.code;
        for slot in self.task.vertices.of(&code.vertices)[position].fields.of(&code.fields) {
            let bytes = ptr::slice_from_raw_parts_mut(self.tiles.at(slot.at), slot.bytes as usize);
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
    }
}

/// # Safety
/// Every run must be valid on its side, and no run of the destination may overlap one of the source.
#[inline]
unsafe fn copy(from: *const u8, to: *mut u8, run: u32, strides: &[Stride]) {
    // SAFETY: each arm visits exactly the runs that the caller vouches for.
    unsafe {
        match (strides, run) {
            ([], _) => ptr::copy_nonoverlapping(from, to, run as usize),
            // A constant length turns the call into one load and one store.
            ([stride], 1) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 1)),
            ([stride], 2) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 2)),
            ([stride], 4) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 4)),
            ([stride], 8) => each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, 8)),
            ([stride], _) => {
                each_run(from, to, stride, |from, to| ptr::copy_nonoverlapping(from, to, run as usize))
            }
            ([outer, inner @ ..], _) => each_run(from, to, outer, |from, to| copy(from, to, run, inner)),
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
    let side = |at: Address, run, strides: Span, step: fn(&Stride) -> i32| {
        reaches(at.offset, run, strides.of(&code.strides), step, sizes[at.tile.index()])
    };
    let plain = |at, bytes| side(at, bytes, Span::default(), |_| 0);
    let both = |m: &Move<Address>| {
        side(m.from, m.run, m.strides, |s| s.from) && side(m.to, m.run, m.strides, |s| s.to)
    };
    code.moves.iter().all(both)
        && code.uploads.iter().all(|m| side(m.to, m.run, m.strides, |s| s.to))
        && code.downloads.iter().all(|m| side(m.from, m.run, m.strides, |s| s.from))
        && code.fields.iter().all(|field| plain(field.at, field.bytes))
        && code.tasks.iter().all(|task| plain(task.buffer, task.buffer_bytes))
}
