//! Looking up slices of a table, and the gradient of that.
//!
//! The exchange is fixed at compile time, so no tile can ask for the row that an index names. The table is viewed
//! as entries by columns, and is cut into narrow strips of columns: a tile that holds a strip answers every index
//! with a few elements. A strip that is too long is shared by several tiles. Each of them then offers a candidate for
//! every index, and a second step picks among these. Where the indices are so many that the candidates would outweigh
//! the table, it is the table that travels: copies of it pass in pieces through tiles that each keep a batch of indices.

mod codelets;
mod gradient;
mod plan;

use std::ops::Range;
use std::sync::Arc;

use codelets::{LookUp, LookUpFields, Pick, PickFields, Resolve, ResolveFields};
use plan::TablePlan;

use super::fill;
use super::operands::{RowSplit, check_float, check_operand, pieces};
use crate::error::{Error, Result};
use crate::graph::{Binding, Graph, Linear, Program, Tensor, Tiles};
use crate::numeric::{DType, element_count};
use crate::threshold::threshold;

/// Fewer indices than this are not worth a tile of their own to check.
const LEAST_INDICES: usize = 128;

/// The slices of `table` along `axis` at `indices`, whose axes take the place of that one. The table may be of any
/// type, and the indices of any integer type. A negative index counts from the end, and one out of range stops the
/// run with [`Error::Fault`].
///
/// A table from [`add_gather_table`] stays where it is, unless the indices are very many. Any other passes through
/// the exchange.
pub fn gather(
    graph: &mut Graph,
    program: &mut Program,
    table: &Tensor,
    indices: &Tensor,
    axis: usize,
) -> Result<Tensor> {
    graph.check_tensor(table)?;
    let shape = result_shape("Gather", table.dtype(), table.shape(), indices, axis)?;
    let entries = resolve(graph, program, "Gather", indices, table.shape()[axis])?;
    if table.is_empty() || indices.is_empty() {
        // Either the result is empty too, or no index is in range and the run has stopped.
        return graph.add_spread("Gather", table.dtype(), &shape);
    }
    let plan = TablePlan::new(graph.target(), table.dtype(), table.shape(), axis, indices.len());
    let tiles = graph.tiles_near(plan.tiles(), &[table]);
    let result = plan.add_result(graph, &tiles)?;
    let lookup = Lookup { table: as_rows(table, axis..axis + 1)?, result, entries, plan, tiles };
    program.discard(&lookup.result);
    for strips in plan.strip_passes() {
        for batches in pieces(plan.batches(), plan.copies) {
            lookup.add_pass(graph, program, strips.clone(), batches)?;
        }
    }
    let strips = from_rows(&lookup.result, &shape, axis..axis + indices.rank())?;
    threshold!("gather", plan.shreds_rows(table.shape(), axis));
    if !plan.shreds_rows(table.shape(), axis) {
        return Ok(strips);
    }
    let rows =
        RowSplit::new(graph, strips.len(), 1).add_variable(graph, "Gather", table.dtype(), &shape, 1)?;
    program.copy(&strips, &rows)?;
    Ok(rows)
}

/// The gradient of a [`gather`]'s table, of shape `table`, from the `gradient` at its result. Each entry adds the
/// slices that picked it in the order of the indices, in f32. It is cut as [`add_gather_table`] would cut it.
pub fn gather_gradient(
    graph: &mut Graph,
    program: &mut Program,
    gradient: &Tensor,
    indices: &Tensor,
    table: &[usize],
    axis: usize,
) -> Result<Tensor> {
    let (name, dtype) = ("GatherGradient", gradient.dtype());
    check_float(name, dtype)?;
    graph.check_tensor(gradient)?;
    check_operand(name, "the gradient", gradient, dtype, &result_shape(name, dtype, table, indices, axis)?)?;
    let entries = resolve(graph, program, name, indices, table[axis])?;
    if table.contains(&0) || indices.is_empty() {
        let zeros = graph.add_spread(name, dtype, table)?;
        fill(graph, program, &zeros, 0.0)?;
        return Ok(zeros);
    }
    let plan = TablePlan::new(graph.target(), dtype, table, axis, indices.len());
    let gradient = as_rows(gradient, axis..axis + indices.rank())?;
    let sums = gradient::add_rows(graph, program, &plan, &gradient, &entries)?;
    from_rows(&sums, table, axis..axis + 1)
}

/// A variable of shape `table`, laid out so that a [`gather`] of this many indices along `axis` need not move it.
pub fn add_gather_table(
    graph: &mut Graph,
    name: &str,
    dtype: DType,
    table: &[usize],
    axis: usize,
    indices: usize,
) -> Result<Tensor> {
    check_table("Gather", dtype, table, axis)?;
    element_count(DType::U32, &[indices])?;
    if table.contains(&0) || indices == 0 {
        return graph.add_spread(name, dtype, table);
    }
    let plan = TablePlan::new(graph.target(), dtype, table, axis, indices);
    let rows = graph.add_operand(plan.tiles(), "table", |graph, tiles| plan.add_table(graph, tiles, name))?;
    from_rows(&rows, table, axis..axis + 1)
}

fn check_table(what: &str, dtype: DType, table: &[usize], axis: usize) -> Result<()> {
    if axis >= table.len() {
        return Err(Error::shape(what, format!("the table {table:?} has no axis {axis}")));
    }
    element_count(dtype, table).map(drop)
}

fn result_shape(
    what: &str,
    dtype: DType,
    table: &[usize],
    indices: &Tensor,
    axis: usize,
) -> Result<Vec<usize>> {
    check_table(what, dtype, table, axis)?;
    if !indices.dtype().is_integer() {
        return Err(Error::dtype(what, format!("the indices must be integers, not {}", indices.dtype())));
    }
    let shape = [&table[..axis], indices.shape(), &table[axis + 1..]].concat();
    element_count(dtype, &shape)?;
    Ok(shape)
}

/// The product of the axes before `axes`, of these, and of those after.
fn around(shape: &[usize], axes: Range<usize>) -> [usize; 3] {
    [&shape[..axes.start], &shape[axes.clone()], &shape[axes.end..]].map(|lens| lens.iter().product())
}

/// A matrix with a row for each index of `axes`.
fn as_rows(tensor: &Tensor, axes: Range<usize>) -> Result<Tensor> {
    let [outer, rows, inner] = around(tensor.shape(), axes);
    tensor.reshape(&[outer, rows, inner])?.move_axis(1, 0)?.reshape(&[rows, outer * inner])
}

/// The inverse of [`as_rows`].
fn from_rows(matrix: &Tensor, shape: &[usize], axes: Range<usize>) -> Result<Tensor> {
    let [outer, rows, inner] = around(shape, axes);
    matrix.reshape(&[rows, outer, inner])?.move_axis(0, 1)?.reshape(shape)
}

/// Checks the indices on the device, and gives them as a flat u32 tensor counted from the start.
fn resolve(
    graph: &mut Graph,
    program: &mut Program,
    name: &str,
    indices: &Tensor,
    size: usize,
) -> Result<Tensor> {
    graph.check_tensor(indices)?;
    // Many tiles read each entry, so these are kept in few runs.
    let least = (4 * indices.len().isqrt()).min(graph.target().tile_bytes() / 128).max(LEAST_INDICES);
    let split =
        RowSplit(graph.spread_ranges(Linear::default().grain(1).minimum(least), DType::U32, indices.len()));
    let name = format!("{name} indices");
    let entries = split.add_variable(graph, &name, DType::U32, &[indices.len()], 1)?;
    split.add_passes(graph, program, &name, [&[indices], &[&entries]], |graph, set, tile, range| {
        let codelet = Arc::new(Resolve { dtype: indices.dtype(), size, first: range.start });
        let fields = ResolveFields {
            indices: Binding::range(indices, &range),
            entries: Binding::range(&entries, &range),
        };
        graph.bind_named(set, tile, &codelet, fields)
    })?;
    Ok(entries)
}

struct Lookup {
    plan: TablePlan,
    tiles: Tiles,
    /// `[entries, columns]`.
    table: Tensor,
    entries: Tensor,
    /// `[indices, columns]`.
    result: Tensor,
}

impl Lookup {
    /// Looks up some batches of indices in some strips, with a tile for each share of each pair.
    fn add_pass(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        strips: Range<usize>,
        batches: Range<usize>,
    ) -> Result<()> {
        let (plan, dtype, sharers) = (&self.plan, self.table.dtype(), self.plan.sharers());
        let tile = |strip, batch, share| self.tiles.tile(plan.worker(strip, batch, share));
        let pairs: Vec<_> =
            strips.flat_map(|strip| batches.clone().map(move |batch| (strip, batch))).collect();
        let results = pairs
            .iter()
            .map(|&(strip, batch)| self.result.block(&[plan.batch(batch), plan.columns(strip)]))
            .collect::<Result<Vec<_>>>()?;
        let total = if sharers > 1 { sharers * results.iter().map(Tensor::len).sum::<usize>() } else { 0 };
        let (all, mut start) = (graph.add_variable("Gather candidates", dtype, &[total])?, 0);
        let mut candidates = Vec::new();
        for (&(strip, batch), result) in pairs.iter().zip(&results) {
            let (shape, len) = ([&[sharers], result.shape()].concat(), sharers * result.len());
            let offers = if sharers > 1 { all.slice(0, start..start + len)? } else { result.clone() };
            let tiles = (0..).map(|share| tile(strip, batch, share));
            graph.map_ranges(&offers, tiles.zip(pieces(len, result.len())))?;
            candidates.push(offers.reshape(&shape)?);
            start += len;
        }

        threshold!("gather", plan.share > plan.most_rows(), plan.share > plan.most_rows() && sharers > 1);
        for piece in pieces(plan.share, plan.most_rows()) {
            let set = graph.add_compute_set("Gather");
            for (share, rows) in plan.shares().enumerate().filter(|(_, rows)| piece.start < rows.len()) {
                let rows = rows.start + piece.start..rows.end.min(rows.start + piece.end);
                let codelet = Arc::new(LookUp { first: rows.start as u32, dtype, resumes: piece.start > 0 });
                for (&(strip, batch), offers) in pairs.iter().zip(&candidates) {
                    let (held, out) =
                        (self.table.block(&[rows.clone(), plan.columns(strip)])?, offers.index(0, share)?);
                    let fields = LookUpFields {
                        entries: Binding::range(&self.entries, &plan.batch(batch)),
                        rows: Binding::Whole(&held),
                        out: Binding::Whole(&out),
                    };
                    graph.bind_named(set, tile(strip, batch, share), &codelet, fields)?;
                }
            }
            program.execute(set);
        }
        if sharers == 1 {
            return Ok(());
        }

        let (set, codelet) =
            (graph.add_compute_set("Gather pick"), Arc::new(Pick { share: plan.share as u32, dtype }));
        for ((&(strip, batch), offers), result) in pairs.iter().zip(&candidates).zip(&results) {
            let entries = self.entries.slice(0, plan.batch(batch))?;
            for (part, rows) in pieces(entries.len(), plan.part()).enumerate() {
                // Each batch goes on where the last one ended, so that results do not pile up on the first sharers.
                let turn = batch / plan.copies * plan.batch(0).len().div_ceil(plan.part()) + part;
                let (picker, out) = (tile(strip, batch, turn % sharers), result.slice(0, rows.clone())?);
                graph.map_to_tile(&out, picker)?;
                let tensors = PickFields {
                    entries: &entries.slice(0, rows.clone())?,
                    candidates: &offers.slice(1, rows)?,
                    out: &out,
                };
                graph.add_named(set, picker, &codelet, tensors)?;
            }
        }
        program.execute(set);
        Ok(())
    }
}
