//! Codelets that check indices, copy the rows that they name, and add to those rows.

use super::plan::MOST_COLUMNS;
use crate::graph::{Codelet, Fault, Field, Fields, Worker, working_room};
use crate::kernels::lanes::Numbers;
use crate::kernels::operands::pieces;
use crate::kernels::signature::{Signature, signature};
use crate::numeric::DType;
use crate::target::Target;
use crate::threshold::threshold;

/// Loading an index, comparing it and working out an address.
const INDEX_SLOTS: usize = 4;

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

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let entries = fields.input::<u32>(field.entries)?;
        let (rows, out) = (fields.bytes(field.rows)?, fields.bytes_mut(field.out)?);
        let width = out.len() / entries.len();
        if !self.resumes {
            out.fill(0);
        }
        for (entry, out) in entries.iter().zip(out.chunks_exact_mut(width)) {
            let start = entry.wrapping_sub(self.first) as usize * width;
            if let Some(row) = rows.get(start..start + width) {
                out.copy_from_slice(row);
            }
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
    /// Whether the sums go on from what the output holds, instead of from zero.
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
        let (buffer, room) = (fields.staging(), fields.working(out.current().len().min(MOST_COLUMNS))?);
        for held in pieces(out.current().len() / width, room.len() / width) {
            threshold!("gather_gradient", held.start > 0, self.resumes, held.start > 0 && self.resumes);
            let sums = &mut room[..held.len() * width];
            if self.resumes {
                out.current().read(held.start * width, sums);
            } else {
                sums.fill(0.0);
            }
            for (at, entry) in entries.iter().enumerate() {
                let entry = entry.wrapping_sub(self.first) as usize;
                if held.contains(&entry) {
                    let terms = rows.load(at * width..(at + 1) * width, buffer);
                    sums[(entry - held.start) * width..]
                        .iter_mut()
                        .zip(terms)
                        .for_each(|(sum, term)| *sum += term);
                }
            }
            out.write(held.start * width, sums, worker);
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let field = self.positions();
        row_cycles(lengths[field.entries], 2 * lengths[field.rows] + lengths[field.out], self.input, target)
    }

    fn working_bytes(&self, lengths: &[usize]) -> usize {
        working_room::<f32>(lengths[self.positions().out].min(MOST_COLUMNS))
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
