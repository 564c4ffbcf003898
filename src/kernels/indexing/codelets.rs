//! Codelets that check tuples of indices, and read or change the rows that these name in each of several tables.

use serde::{Deserialize, Serialize};

use crate::graph::{Codelet, Fault, Field, Fields, Worker};
use crate::kernels::lanes::{CHUNK, Lane, Numbers, NumbersMut, with_lane};
use crate::kernels::operands::pieces;
use crate::kernels::signature::{Signature, signature};
use crate::numeric::DType;
use crate::target::Target;
use crate::threshold::threshold;

/// Loading an index, comparing it and working out an address.
const INDEX_SLOTS: usize = 4;

/// What an update does to the element that it lands on. Updates land in the order of their indices. Floats are
/// joined in f32 and rounded once at the end, integers wrap, and bools add as "or" and multiply as "and".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Merge {
    /// It takes its place, so the last one stays.
    Replace,
    /// It is added.
    Add,
    /// It multiplies.
    Mul,
    /// The greater stays, or NaN if either is.
    Max,
    /// The lesser stays, or NaN if either is.
    Min,
}

/// Turns each tuple of indices into its row-major position among axes of these sizes.
pub(super) struct Resolve {
    pub dtype: DType,
    pub sizes: Vec<usize>,
    /// The position of the first tuple among all.
    pub first: usize,
    /// If the positions are to run on from one table to the next, the tuples that each has.
    pub per_table: Option<usize>,
}

signature! {
    pub(super) struct ResolveFields for Resolve(self) {
        indices: input(self.dtype),
        entries: output(DType::U32),
    }
}

impl Codelet for Resolve {
    fn name(&self) -> String {
        format!("ResolveTuples<{}>", self.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let indices = Numbers::of(fields, field.indices)?;
        for (tuple, entry) in fields.output::<u32>(field.entries)?.iter_mut().enumerate() {
            let mut position = self.per_table.map_or(0, |count| (self.first + tuple) / count);
            for (at, &size) in (tuple * self.sizes.len()..).zip(&self.sizes) {
                let index = indices.whole(at);
                let counted = usize::try_from(if index < 0 { index + size as i128 } else { index });
                let Some(counted) = counted.ok().filter(|&counted| counted < size) else {
                    let at = self.first * self.sizes.len() + at;
                    return Err(Fault::new(format!(
                        "index {index}, at position {at}, is out of range for an axis of {size}"
                    )));
                };
                position = position * size + counted;
            }
            *entry = position as u32;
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

/// From `[tables, entries, columns]`, copies the rows that `[tables, count]` entries name.
pub(super) struct LookUp {
    pub dtype: DType,
    pub tables: usize,
}

signature! {
    pub(super) struct LookUpFields for LookUp(self) {
        entries: input(DType::U32),
        rows: input(self.dtype),
        out: output(self.dtype),
    }
}

impl Codelet for LookUp {
    fn name(&self) -> String {
        format!("LookUpInEach<{} bytes>", self.dtype.size())
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let entries = fields.input::<u32>(field.entries)?;
        let (rows, out) = (fields.bytes(field.rows)?, fields.bytes_mut(field.out)?);
        let (width, count) = (out.len() / entries.len(), entries.len() / self.tables);
        let tables = rows.chunks(rows.len() / self.tables).zip(entries.chunks(count));
        for ((table, entries), out) in tables.zip(out.chunks_mut(count * width)) {
            for (&entry, out) in entries.iter().zip(out.chunks_mut(width)) {
                out.copy_from_slice(&table[entry as usize * width..][..width]);
            }
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let field = self.positions();
        (INDEX_SLOTS * lengths[field.entries] + lengths[field.out].div_ceil(target.vector_width(self.dtype)))
            as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}

/// Merges `[tables, count, columns]` updates into the entries that it has of each table, which are those from `first` on.
pub(super) struct Update {
    pub merge: Merge,
    pub updates: DType,
    pub rows: DType,
    pub tables: usize,
    pub first: u32,
}

signature! {
    pub(super) struct UpdateFields for Update(self) {
        entries: input(DType::U32),
        updates: input(self.updates),
        rows: in_out(self.rows),
    }
}

impl Update {
    /// The number of each update that lands here, with that of its row, if there are so many rows in all.
    fn landings(&self, entries: &[u32], rows: usize) -> impl Iterator<Item = (usize, usize)> {
        let (count, held, first) = (entries.len() / self.tables, rows / self.tables, self.first);
        entries.iter().enumerate().filter_map(move |(update, entry)| {
            let row = entry.wrapping_sub(first) as usize;
            (row < held).then(|| (update, update / count * held + row))
        })
    }

    fn replace(&self, fields: &mut Fields) -> Result<(), Fault> {
        let field = self.positions();
        let entries = fields.input::<u32>(field.entries)?;
        let (updates, rows) = (fields.bytes(field.updates)?, fields.bytes_mut(field.rows)?);
        let width = updates.len() / entries.len();
        for (update, row) in self.landings(entries, rows.len() / width) {
            rows[row * width..][..width].copy_from_slice(&updates[update * width..][..width]);
        }
        Ok(())
    }

    fn join<L: Lane>(
        &self,
        fields: &mut Fields,
        worker: &mut Worker,
        join: impl Fn(L, L) -> L,
    ) -> Result<(), Fault> {
        let field = self.positions();
        let entries = fields.input::<u32>(field.entries)?;
        let (updates, mut rows) = (Numbers::of(fields, field.updates)?, NumbersMut::of(fields, field.rows)?);
        let (values, buffer) = L::buffers(fields.staging()).split_at_mut(CHUNK);
        let width = updates.len() / entries.len();
        for (update, row) in self.landings(entries, rows.current().len() / width) {
            for part in pieces(width, CHUNK) {
                threshold!("indexing_scatter", part.start > 0);
                let values = &mut values[..part.len()];
                L::read(&rows.current(), row * width + part.start, values);
                let terms = L::load(&updates, update * width + part.start, &mut buffer[..part.len()]);
                values.iter_mut().zip(terms).for_each(|(value, &term)| *value = join(*value, term));
                L::write(&mut rows, row * width + part.start, values, worker);
            }
        }
        Ok(())
    }
}

impl Codelet for Update {
    fn name(&self) -> String {
        format!("{:?}Rows<{}>", self.merge, self.updates)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        with_lane!(self.updates, L => match self.merge {
            Merge::Replace => self.replace(fields),
            Merge::Add => self.join(fields, worker, L::plus),
            Merge::Mul => self.join(fields, worker, L::times),
            Merge::Max => self.join(fields, worker, L::greater),
            Merge::Min => self.join(fields, worker, L::lesser),
        })
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let field = self.positions();
        let vectors = lengths[field.updates].div_ceil(target.vector_width(self.rows));
        (INDEX_SLOTS * lengths[field.entries] + 2 * vectors) as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
