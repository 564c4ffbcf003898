//! Reading and changing the slices that tuples of indices name, in each of a batch of tables.
//!
//! The data is viewed as tables by entries by columns. A table's indices go only to the tiles that hold a part of
//! that table, so the work does not grow with the square of the batch.

mod codelets;

use std::sync::Arc;

pub use codelets::Merge;
use codelets::{LookUp, LookUpFields, Resolve, ResolveFields, Update, UpdateFields};

use super::jobs::{Grid, room, useful_tiles};
use super::operands::{check_operand, pieces, scaled};
use super::{cast, cast_into, gather};
use crate::error::{Error, Result};
use crate::graph::{Binding, Graph, Program, Tensor};
use crate::numeric::{DType, element_count};
use crate::threshold::threshold;

/// The fewest neighbouring columns worth fetching together.
const COLUMN_GRAIN: usize = 8;

/// How the axes of some data and of its indices pair up.
pub(crate) struct Indexed {
    tables: usize,
    /// The axes that a tuple indexes.
    sizes: Vec<usize>,
    entries: usize,
    columns: usize,
    /// The tuples for each table.
    count: usize,
    /// That of all the slices that are named.
    pub shape: Vec<usize>,
}

impl Indexed {
    pub fn new(what: &str, data: &[usize], indices: (DType, &[usize]), batch_axes: usize) -> Result<Self> {
        let (index_type, indices) = indices;
        if !index_type.is_integer() {
            return Err(Error::dtype(what, format!("the indices must be integers, not {index_type}")));
        }
        let refuse = |cause: String| Err(Error::shape(what, cause));
        let Some((&depth, tuples)) = indices.split_last() else {
            return refuse("the indices need a last axis, for the parts of each tuple".into());
        };
        if batch_axes > tuples.len() || data.get(..batch_axes) != Some(&tuples[..batch_axes]) {
            return refuse(format!(
                "{data:?} and the indices {indices:?} do not share {batch_axes} leading axes"
            ));
        }
        let Some((sizes, slice)) = data[batch_axes..].split_at_checked(depth) else {
            return refuse(format!("{data:?} has no {depth} axes to index after the first {batch_axes}"));
        };
        let shape = [tuples, slice].concat();
        element_count(DType::U8, &shape)?;
        element_count(DType::U32, tuples)?;
        let [tables, entries, columns, count] =
            [&data[..batch_axes], sizes, slice, &tuples[batch_axes..]].map(|axes| axes.iter().product());
        Ok(Self { tables, sizes: sizes.to_vec(), entries, columns, count, shape })
    }

    fn of(graph: &Graph, what: &str, data: &Tensor, indices: &Tensor, batch_axes: usize) -> Result<Self> {
        graph.check_tensor(data)?;
        graph.check_tensor(indices)?;
        Self::new(what, data.shape(), (indices.dtype(), indices.shape()), batch_axes)
    }

    /// Checks the indices on the device, and gives `[tables, count]` entries. If they `run_on`, they count through all
    /// the tables, and else from the start of their own.
    fn resolve(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        what: &str,
        indices: &Tensor,
        run_on: bool,
    ) -> Result<Tensor> {
        let (name, len, depth) = (&format!("{what} indices"), self.tables * self.count, self.sizes.len());
        let most = room(graph.target()) / (depth.max(1) * indices.dtype().size());
        let block = [len.div_ceil(useful_tiles(graph.target(), len)).min(most).max(1)];
        let grid = Grid::new(graph, [len], block);
        let entries = grid.add_variable(graph, name, DType::U32, [[len], block])?;
        program.discard(&entries);
        grid.jobs.run(graph, program, name, |graph, set, tile, job| {
            let ([tuples], dtype, per_table) =
                (grid.ranges(job), indices.dtype(), run_on.then_some(self.count));
            let codelet =
                Arc::new(Resolve { dtype, sizes: self.sizes.clone(), first: tuples.start, per_table });
            let fields = ResolveFields {
                indices: Binding::range(indices, &scaled(&tuples, depth)),
                entries: Binding::range(&entries, &tuples),
            };
            graph.bind_named(set, tile, &codelet, fields)
        })?;
        entries.reshape(&[self.tables, self.count])
    }

    /// The tables and the columns that a tile takes, if so many tiles are `wanted`, and how many are left for each such block.
    fn tables_and_columns(&self, wanted: usize) -> [usize; 3] {
        let tables = self.tables.div_ceil(wanted);
        let spare = wanted / self.tables.div_ceil(tables);
        let columns = self.columns.div_ceil(spare).max(COLUMN_GRAIN).min(self.columns);
        [tables, columns, spare / self.columns.div_ceil(columns)]
    }
}

/// The slices of `data` at `indices`, whose last axis holds tuples. The first `batch_axes` of both go together, and a
/// tuple indexes the axes of `data` that follow them. The data may be of any type, and the indices of any integer
/// type. A negative index counts from the end, and one out of range stops the run with [`Error::Fault`].
pub fn gather_nd(
    graph: &mut Graph,
    program: &mut Program,
    data: &Tensor,
    indices: &Tensor,
    batch_axes: usize,
) -> Result<Tensor> {
    let (name, dtype, room) = ("GatherNd", data.dtype(), room(graph.target()));
    let sizes = Indexed::of(graph, name, data, indices, batch_axes)?;
    let Indexed { tables, entries, columns, count, .. } = sizes;
    let longest_strip = room / (entries * dtype.size()).max(1);
    // A plain gather shares one long table among the tiles.
    let as_one_table = tables == 1 || longest_strip == 0;
    threshold!("indexing_gather", tables == 1, tables > 1 && as_one_table);
    threshold!("indexing_gather", [tables, entries, count] > u16::MAX);
    let picks = sizes.resolve(graph, program, name, indices, as_one_table)?;
    if data.is_empty() || count == 0 {
        // Either the result is empty too, or no index is in range and the run has stopped.
        return graph.add_spread(name, dtype, &sizes.shape);
    }
    if as_one_table {
        return gather(graph, program, &data.reshape(&[tables * entries, columns])?, &picks, 0)?
            .reshape(&sizes.shape);
    }

    let wanted = useful_tiles(graph.target(), tables * (entries + count) * columns);
    let [block, width, spare] = sizes.tables_and_columns(wanted);
    let width = width.min(longest_strip);
    let answer_bytes = width * dtype.size() + DType::U32.size();
    // A further copy of a table pays once it answers as many indices as it has entries.
    let batch = count.div_ceil(spare).max(entries).min(count).min(room / answer_bytes).max(1);
    let block =
        [block.min(room / (entries * width * dtype.size() + batch * answer_bytes)).max(1), batch, width];
    threshold!("indexing_gather", block[0] > 1, batch < count, width < columns);

    let (shape, data) = ([tables, count, columns], data.reshape(&[tables, entries, columns])?);
    let grid = Grid::new(graph, shape, block);
    let result = grid.add_variable(graph, name, dtype, [shape, block])?;
    program.discard(&result);
    grid.jobs.run(graph, program, name, |graph, set, tile, job| {
        let ranges = grid.ranges(job);
        let [tables, batch, columns] = ranges.clone();
        let codelet = Arc::new(LookUp { dtype, tables: tables.len() });
        let fields = LookUpFields {
            entries: &picks.block(&[tables.clone(), batch])?,
            rows: &data.block(&[tables, 0..entries, columns])?,
            out: &result.block(&ranges)?,
        };
        graph.add_named(set, tile, &codelet, fields)
    })?;
    result.reshape(&sizes.shape)
}

/// A copy of `data` with `updates` merged into the slices that [`gather_nd`] would read. The updates have the type
/// and the shape of that result. No tile count changes a bit.
pub fn scatter_nd(
    graph: &mut Graph,
    program: &mut Program,
    data: &Tensor,
    indices: &Tensor,
    updates: &Tensor,
    batch_axes: usize,
    merge: Merge,
) -> Result<Tensor> {
    let (name, dtype, room) = ("ScatterNd", data.dtype(), room(graph.target()));
    let sizes = Indexed::of(graph, name, data, indices, batch_axes)?;
    graph.check_tensor(updates)?;
    check_operand(name, "the updates", updates, dtype, &sizes.shape)?;
    if merge != Merge::Replace {
        dtype.check_computable(name)?;
    }
    let Indexed { tables, entries, columns, count, .. } = sizes;
    threshold!("indexing_scatter", [tables, entries, count] > u16::MAX);
    let picks = sizes.resolve(graph, program, name, indices, false)?;
    if data.is_empty() {
        return graph.add_spread(name, dtype, data.shape());
    }

    let held = if merge != Merge::Replace && dtype.is_float() { DType::F32 } else { dtype };
    let for_memory = (4 * data.len() * held.size()).div_ceil(room).min(graph.target().tiles());
    let wanted = useful_tiles(graph.target(), data.len() + updates.len()).max(for_memory);
    let [block, width, spare] = sizes.tables_and_columns(wanted);
    // Each tile that shares a strip reads all its updates, so only memory is a reason to share.
    let share = entries.div_ceil((4 * entries * width * held.size()).div_ceil(room).min(spare));
    let batch = (room / (block * (width * dtype.size() + DType::U32.size()))).max(1);
    threshold!("indexing_scatter", block > 1, share < entries, width < columns, batch < count);

    let (shape, block) = ([tables, entries, columns], [block, share, width]);
    let grid = Grid::new(graph, shape, block);
    let result = grid.add_variable(graph, name, held, [shape, block])?;
    if held == dtype {
        program.copy(&data.reshape(&shape)?, &result)?;
    } else {
        cast_into(graph, program, &data.reshape(&shape)?, &result)?;
    }
    let updates = updates.reshape(&[tables, count, columns])?;
    for batch in pieces(count, batch) {
        grid.jobs.run(graph, program, name, |graph, set, tile, job| {
            let ranges = grid.ranges(job);
            let [tables, share, columns] = ranges.clone();
            let first = share.start as u32;
            let codelet = Arc::new(Update { merge, updates: dtype, rows: held, tables: tables.len(), first });
            let fields = UpdateFields {
                entries: &picks.block(&[tables.clone(), batch.clone()])?,
                updates: &updates.block(&[tables, batch.clone(), columns])?,
                rows: &result.block(&ranges)?,
            };
            graph.add_named(set, tile, &codelet, fields)
        })?;
    }
    let result = if held == dtype { result } else { cast(graph, program, &result, dtype)? };
    result.reshape(data.shape())
}
