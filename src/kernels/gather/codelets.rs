//! Codelets that check indices, copy the rows that they name, and add to those rows.

use super::plan::INDEX_SLOTS;
use crate::graph::{Codelet, Fault, Field, Fields, Worker, working_room};
use crate::kernels::lanes::Numbers;
use crate::kernels::signature::{Signature, signature};
use crate::numeric::{DType, Simd};
use crate::target::Target;
use crate::threshold::threshold;

/// The host passes over this many entries at once if a tile has none of them.
const SKIPPED: usize = 32;

/// Visits in order the entries that are among the `count` from `first` on, each with its position and counted from there.
#[inline(always)]
fn for_each_held(simd: Simd, entries: &[u32], first: u32, count: usize, mut visit: impl FnMut(usize, usize)) {
    let is_held = move |entry: &u32| entry.wrapping_sub(first) < count as u32;
    threshold!("gather gather_gradient", entries.len() > SKIPPED);
    simd.dispatch(
        #[inline(always)]
        || {
            for (run, start) in entries.chunks(SKIPPED).zip((0..).step_by(SKIPPED)) {
                if run.iter().fold(false, |any, entry| any | is_held(entry)) {
                    for (entry, at) in run.iter().zip(start..).filter(|(entry, _)| is_held(entry)) {
                        visit(at, (entry - first) as usize);
                    }
                }
            }
        },
    );
}

fn row_cycles(indices: usize, elements: usize, dtype: DType, target: Target) -> u64 {
    (INDEX_SLOTS * indices + elements.div_ceil(target.vector_width(dtype))) as u64
}

/// Turns indices into entries of an axis of `size`.
pub(super) struct Resolve {
    pub dtype: DType,
    pub size: usize,
    /// The position of the first index among all.
    pub first: usize,
}

signature! {
    pub(super) struct ResolveFields for Resolve(self) {
        indices: input(self.dtype),
        entries: output(DType::U32),
    }
}

impl Codelet for Resolve {
    fn name(&self) -> String {
        format!("ResolveIndices<{}>", self.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (indices, size) = (Numbers::of(fields, field.indices)?, self.size as i128);
        for (at, entry) in fields.output::<u32>(field.entries)?.iter_mut().enumerate() {
            let index = indices.whole(at);
            if !(-size..size).contains(&index) {
                let position = self.first + at;
                return Err(Fault::new(format!(
                    "index {index}, at position {position}, is out of range for an axis of {size}"
                )));
            }
            *entry = index.rem_euclid(size) as u32;
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], _: Target) -> u64 {
        (INDEX_SLOTS * lengths[self.positions().indices]) as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}

/// Copies the row of each entry that it has, which are those from `first` on.
pub(super) struct LookUp {
    pub first: u32,
    pub dtype: DType,
    /// Whether the output's other rows are left alone, instead of cleared.
    pub resumes: bool,
}

signature! {
    pub(super) struct LookUpFields for LookUp(self) {
        entries: input(DType::U32),
        rows: input(self.dtype),
        out: result(self.dtype, self.resumes),
    }
}

impl Codelet for LookUp {
    fn name(&self) -> String {
        format!("LookUp<{} bytes>", self.dtype.size())
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let entries = fields.input::<u32>(field.entries)?;
        let (rows, out) = (fields.bytes(field.rows)?, fields.bytes_mut(field.out)?);
        let width = out.len() / entries.len();
        if !self.resumes {
            out.fill(0);
        }
        for_each_held(worker.simd, entries, self.first, rows.len() / width, |at, entry| {
            out[at * width..][..width].copy_from_slice(&rows[entry * width..][..width]);
        });
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let field = self.positions();
        row_cycles(lengths[field.entries], lengths[field.out], self.dtype, target)
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}

/// From `[sharers, indices, columns]`, keeps for each index the candidate of the tile that holds its entry.
pub(super) struct Pick {
    /// The entries that each sharer holds.
    pub share: u32,
    pub dtype: DType,
}

signature! {
    pub(super) struct PickFields for Pick(self) {
        entries: input(DType::U32),
        candidates: input(self.dtype),
        out: output(self.dtype),
    }
}

impl Codelet for Pick {
    fn name(&self) -> String {
        format!("Pick<{} bytes>", self.dtype.size())
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let entries = fields.input::<u32>(field.entries)?;
        let (candidates, out) = (fields.bytes(field.candidates)?, fields.bytes_mut(field.out)?);
        let width = out.len() / entries.len();
        for (at, (entry, out)) in entries.iter().zip(out.chunks_exact_mut(width)).enumerate() {
            let row = (entry / self.share) as usize * entries.len() + at;
            out.copy_from_slice(&candidates[row * width..][..width]);
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let field = self.positions();
        row_cycles(lengths[field.entries], lengths[field.out], self.dtype, target)
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}

/// Adds each row to the sums of its entry, if it has that one: it has those from `first` on.
pub(super) struct AddRows {
    pub first: u32,
    pub input: DType,
    pub output: DType,
    /// Whether the sums go on from what the output holds, instead of from zero. That is then f32.
    pub resumes: bool,
}

signature! {
    pub(super) struct AddRowsFields for AddRows(self) {
        entries: input(DType::U32),
        rows: input(self.input),
        out: result(self.output, self.resumes),
    }
}

impl Codelet for AddRows {
    fn name(&self) -> String {
        format!("AddRows<{}, {}>", self.input, self.output)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (entries, rows, mut out) =
            (fields.input::<u32>(field.entries)?, fields.floats(field.rows)?, fields.floats_mut(field.out)?);
        let width = rows.len() / entries.len();
        let (buffer, len) = (fields.staging(), out.current().len());
        threshold!("gather_gradient", self.resumes);
        let mut add_to = |sums: &mut [f32]| {
            if !self.resumes {
                sums.fill(0.0);
            }
            for_each_held(worker.simd, entries, self.first, len / width, |at, entry| {
                let terms = rows.load(at * width..(at + 1) * width, buffer);
                sums[entry * width..].iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            });
        };
        if let Some(sums) = out.as_f32() {
            add_to(sums);
        } else {
            let sums = fields.working(len)?;
            add_to(sums);
            out.write(0, sums, worker);
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let field = self.positions();
        row_cycles(lengths[field.entries], 2 * lengths[field.rows] + lengths[field.out], self.input, target)
    }

    fn working_bytes(&self, lengths: &[usize]) -> usize {
        if self.output == DType::F32 { 0 } else { working_room::<f32>(lengths[self.positions().out]) }
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
