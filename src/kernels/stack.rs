//! The rows of a tensor, one of which a loop reads or writes in each trip.
//!
//! Each tile holds some columns of many rows, so a trip moves one row's worth of data and nothing else.

use std::ops::Range;
use std::sync::Arc;

use super::operands::{pieces, scaled};
use super::signature::{Signature, signature};
use crate::error::Result;
use crate::graph::{Codelet, Fault, Field, Fields, Graph, Linear, Program, Tensor, Worker};
use crate::numeric::DType;
use crate::target::{Target, TileId};

/// Fewer columns would cost a tile more to launch than to copy.
const LEAST_COLUMNS: usize = 32;
/// The rows are cut into bands so that a block takes at most one part in this many of the budget, while tiles last.
const BLOCKS_IN_A_BUDGET: usize = 16;

pub(crate) struct Stack {
    /// `[rows, columns]`.
    all: Tensor,
    row_shape: Vec<usize>,
    /// The rows and the columns of a block.
    block: [usize; 2],
    /// For each block, band by band.
    tiles: Vec<TileId>,
}

impl Stack {
    /// A new stack whose rows have no values yet.
    pub fn new(
        graph: &mut Graph,
        program: &mut Program,
        name: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Self> {
        let (rows, row_shape, target) = (shape[0], shape[1..].to_vec(), graph.target());
        let columns: usize = row_shape.iter().product();
        let width = columns.div_ceil(target.tiles()).max(LEAST_COLUMNS).min(columns).max(1);
        let across = columns.div_ceil(width);
        let bands = (rows * width * dtype.size() * BLOCKS_IN_A_BUDGET).div_ceil(target.memory_budget());
        let band = rows.div_ceil(bands.min(target.tiles() / across.max(1)).max(1)).max(1);
        let one_each = Linear::default().grain(1).minimum(1);
        let dealt = graph.spread_ranges(one_each, DType::F32, rows.div_ceil(band) * across);
        let tiles: Vec<_> = dealt.into_iter().flat_map(|(tile, blocks)| blocks.map(move |_| tile)).collect();
        let all = graph.add_blocked(name, dtype, &[rows, columns], &[band, width], |index| {
            vec![tiles[index[0] * across + index[1]]]
        })?;
        program.discard(&all);
        Ok(Self { all, row_shape, block: [band, width], tiles })
    }

    /// A stack that holds a copy of `values`.
    pub fn of(graph: &mut Graph, program: &mut Program, name: &str, values: &Tensor) -> Result<Self> {
        let stack = Self::new(graph, program, name, values.dtype(), values.shape())?;
        program.copy(&values.reshape(stack.all.shape())?, &stack.all)?;
        Ok(stack)
    }

    pub fn tensor(&self) -> Result<Tensor> {
        self.all.reshape(&[&self.all.shape()[..1], &self.row_shape].concat())
    }

    /// A copy of the row whose number is in `position`, a u32.
    pub fn take(&self, graph: &mut Graph, program: &mut Program, position: &Tensor) -> Result<Tensor> {
        let (dtype, [rows, columns]) = (self.all.dtype(), [0, 1].map(|axis| self.all.shape()[axis]));
        let [band, _] = self.block;
        let bands = rows.div_ceil(band);
        // Each band offers a row, of which one is the right one.
        let offered = graph.add_variable("row", dtype, &[bands, columns])?;
        let offer = |rows: &Range<usize>, part: &Range<usize>| {
            let start = rows.start / band * columns;
            start + part.start..start + part.end
        };
        graph.map_ranges(&offered, self.blocks().map(|(tile, rows, part)| (tile, offer(&rows, &part))))?;
        let set = graph.add_compute_set("take a row");
        for (tile, rows, part) in self.blocks() {
            let row = &offered.flatten().slice(0, offer(&rows, &part))?;
            let block = &self.all.slice(0, rows.clone())?.slice(1, part)?;
            let codelet = Arc::new(TakeRow { dtype, first: rows.start, positions_per_row: 1 });
            graph.add_named(set, tile, &codelet, TakeFields { position, block, row })?;
        }
        program.execute(set);
        if bands == 1 {
            return offered.reshape(&self.row_shape);
        }
        let first_band = || self.blocks().take_while(|(_, rows, _)| rows.start == 0);
        let chosen = graph.add_variable("row", dtype, &[columns])?;
        graph.map_ranges(&chosen, first_band().map(|(tile, _, part)| (tile, part)))?;
        let set = graph.add_compute_set("choose a band");
        let codelet = Arc::new(TakeRow { dtype, first: 0, positions_per_row: band });
        for (tile, _, part) in first_band() {
            let (block, row) = (&offered.slice(1, part.clone())?, &chosen.slice(0, part)?);
            graph.add_named(set, tile, &codelet, TakeFields { position, block, row })?;
        }
        program.execute(set);
        chosen.reshape(&self.row_shape)
    }

    /// Writes the row whose number is in `position`.
    pub fn put(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        position: &Tensor,
        row: &Tensor,
    ) -> Result<()> {
        let (set, flat) = (graph.add_compute_set("put a row"), row.flatten());
        for (tile, rows, part) in self.blocks() {
            let (row, block) =
                (&flat.slice(0, part.clone())?, &self.all.slice(0, rows.clone())?.slice(1, part)?);
            let codelet = Arc::new(PutRow { dtype: row.dtype(), first: rows.start });
            graph.add_named(set, tile, &codelet, PutFields { position, row, block })?;
        }
        program.execute(set);
        Ok(())
    }

    /// Each block's tile, rows and columns.
    fn blocks(&self) -> impl Iterator<Item = (TileId, Range<usize>, Range<usize>)> {
        let [bands, parts] = [0, 1].map(|axis| pieces(self.all.shape()[axis], self.block[axis]));
        let grid = bands.flat_map(move |rows| parts.clone().map(move |part| (rows.clone(), part)));
        self.tiles.iter().zip(grid).map(|(&tile, (rows, part))| (tile, rows, part))
    }
}

/// Where a row of `len` bytes lies in a block that starts with row `first`, unless it comes before.
fn place(row: usize, first: usize, len: usize) -> Option<Range<usize>> {
    row.checked_sub(first).map(|row| scaled(&(row..row + 1), len))
}

fn copy_cycles(elements: usize, dtype: DType, target: Target) -> u64 {
    elements.div_ceil(target.vector_width(dtype)) as u64
}

/// Copies a row out of a block, or gives zeros if the block lacks it.
struct TakeRow {
    dtype: DType,
    first: usize,
    positions_per_row: usize,
}

signature! {
    struct TakeFields for TakeRow(self) {
        position: input(DType::U32),
        block: input(self.dtype),
        row: output(self.dtype),
    }
}

impl Codelet for TakeRow {
    fn name(&self) -> String {
        format!("TakeRow<{}>", self.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let wanted = fields.input::<u32>(field.position)?[0] as usize / self.positions_per_row;
        let (block, row) = (fields.bytes(field.block)?, fields.bytes_mut(field.row)?);
        match place(wanted, self.first, row.len()).and_then(|place| block.get(place)) {
            Some(values) => row.copy_from_slice(values),
            None => row.fill(0),
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        copy_cycles(lengths[self.positions().row], self.dtype, target)
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}

/// Copies a row into a block, if the block has its place.
struct PutRow {
    dtype: DType,
    first: usize,
}

signature! {
    struct PutFields for PutRow(self) {
        position: input(DType::U32),
        row: input(self.dtype),
        block: in_out(self.dtype),
    }
}

impl Codelet for PutRow {
    fn name(&self) -> String {
        format!("PutRow<{}>", self.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let wanted = fields.input::<u32>(field.position)?[0] as usize;
        let (row, block) = (fields.bytes(field.row)?, fields.bytes_mut(field.block)?);
        if let Some(values) = place(wanted, self.first, row.len()).and_then(|place| block.get_mut(place)) {
            values.copy_from_slice(row);
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        copy_cycles(lengths[self.positions().row], self.dtype, target)
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
