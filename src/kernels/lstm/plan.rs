//! Cuts the rows and the hidden units into a grid of blocks, one to a tile.
//!
//! A tile holds every step of its block, and its units' columns of the recurrent weights, so a step exchanges only
//! the state that the product reads. Matrices over gates and units have the columns `4 * unit + slot`, which makes a
//! block of units one range of columns.
//!
//! Where even those columns or that state are too much for a tile, as under a softmax they soon are, the product is left
//! to a gemm in each round of the loop.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::Lstm;
use crate::error::Result;
use crate::graph::{Graph, Program, Tensor, Tiles};
use crate::kernels::cost::{exchange_cycles, room};
use crate::kernels::gemm::{PANEL, Product, Scaling};
use crate::kernels::operands::{pieces, scaled};
use crate::kernels::passes::even_piece;
use crate::kernels::signature::Signature;
use crate::numeric::DType;
use crate::target::{Target, TileId};
use crate::threshold::threshold;

/// This many units' gates fill the width of the matrix unit.
const UNIT_GRAIN: usize = PANEL / 4;

/// Of plans that are about as fast, this favours the one with fewer messages, which is also the quickest to simulate.
const MESSAGES_PER_CYCLE_SAVED: u64 = 2;

/// A window of a history comes from no more tiles than this.
const WINDOW_SOURCES: usize = 4;

pub(super) struct TileShare {
    pub tile: TileId,
    pub rows: Range<usize>,
    pub units: Range<usize>,
}

pub(super) struct LstmPlan {
    pub blocks: Vec<TileShare>,
    pub tiles: Tiles,
    pub steps: usize,
    batch: usize,
    pub hidden: usize,
    full: BlockSize,
    /// The steps that a tile holds at once.
    pub window: usize,
}

#[derive(Clone, Copy)]
pub(super) struct BlockSize {
    rows: usize,
    units: usize,
}

impl BlockSize {
    pub fn new(lstm: &Lstm, target: Target) -> Self {
        let (batch, hidden, tiles) = (lstm.batch.max(1), lstm.hidden.max(1), target.tiles());
        threshold!("lstm_forward lstm_backward lstm_update", [lstm.steps, batch, lstm.inputs] > 2048);
        threshold!("lstm_forward lstm_backward lstm_update", [hidden] > u8::MAX);
        let most_splits = if lstm.cell.needs_whole_rows() { 1 } else { tiles.min(hidden) };
        let with_rows = |splits: usize, units: usize| BlockSize {
            rows: batch.div_ceil(splits.clamp(1, tiles / hidden.div_ceil(units))),
            units,
        };
        match lstm.splits {
            Some([rows, units]) => with_rows(rows, hidden.div_ceil(units.clamp(1, most_splits))),
            None => (1..=most_splits)
                .map(|splits| hidden.div_ceil(splits))
                .flat_map(|units| [units.next_multiple_of(UNIT_GRAIN).min(hidden), units])
                .flat_map(|units| {
                    (0..=batch.min(tiles).ilog2() + 1).map(move |doublings| with_rows(1 << doublings, units))
                })
                .min_by_key(|&block| rank(lstm, target, block))
                .unwrap_or(BlockSize { rows: batch, units: hidden }),
        }
    }

    /// The tiles that it takes. Without rows, there are still the weights to hold.
    pub fn count(self, lstm: &Lstm) -> usize {
        lstm.batch.max(1).div_ceil(self.rows) * lstm.hidden.div_ceil(self.units)
    }

    /// Whether a tile has room for its columns of the recurrent weights, and for its rows of a matrix with `per_unit`
    /// columns for each unit. It then takes the step's product itself.
    pub fn multiplies(self, lstm: &Lstm, target: Target, per_unit: usize) -> bool {
        let bytes = |elements: usize| elements * lstm.hidden * lstm.dtype.size();
        bytes(4 * self.units).max(bytes(self.rows * per_unit)) <= room(target)
    }

    /// The steps that a tile holds at once. It is the same whatever a pass saves, so that saving changes no bit.
    fn window(self, lstm: &Lstm, target: Target) -> usize {
        // The projected inputs, and the output, the cell, its activation and the four gates.
        let step = self.rows * self.units * (4 * DType::F32.size() + 7 * lstm.dtype.size());
        let is_lopsided =
            2 * self.count(lstm) <= target.tiles() && step.saturating_mul(lstm.steps) > room(target);
        if is_lopsided { even_piece(lstm.steps, room(target) / 2 / step) } else { lstm.steps.max(1) }
    }
}

impl LstmPlan {
    pub fn new(lstm: &Lstm, target: Target, full: BlockSize, tiles: &Tiles) -> Self {
        let blocks = pieces(lstm.batch, full.rows)
            .flat_map(|rows| pieces(lstm.hidden, full.units).map(move |units| (rows.clone(), units)))
            .enumerate()
            .map(|(number, (rows, units))| TileShare { tile: tiles.tile(number), rows, units });
        let (&Lstm { steps, batch, hidden, .. }, window) = (lstm, full.window(lstm, target));
        Self { blocks: blocks.collect(), tiles: tiles.clone(), steps, batch, hidden, full, window }
    }

    pub fn multiplies(&self, lstm: &Lstm, target: Target, per_unit: usize) -> bool {
        self.full.multiplies(lstm, target, per_unit)
    }

    pub fn has_windows(&self) -> bool {
        self.window < self.steps
    }

    fn number(&self, row_block: usize, unit_block: usize) -> usize {
        row_block * self.hidden.div_ceil(self.full.units) + unit_block
    }

    fn tile(&self, row_block: usize, unit_block: usize) -> TileId {
        self.tiles.tile(self.number(row_block, unit_block))
    }

    /// [`LstmPlan::add`] for a tensor whose last leading axis is the steps. With windows, it lies all over the machine.
    pub fn add_history(
        &self,
        graph: &mut Graph,
        name: &str,
        dtype: DType,
        leading: &[usize],
        per_unit: usize,
    ) -> Result<Tensor> {
        if !self.has_windows() || self.blocks.is_empty() {
            return self.add(graph, name, dtype, leading, per_unit);
        }
        let shape = [leading, &[self.batch, self.hidden * per_unit]].concat();
        let (at, spare) = (leading.len() - 1, graph.target().tiles() / self.blocks.len());
        let steps = self.steps.div_ceil(spare).max(self.window.div_ceil(WINDOW_SOURCES));
        let block = [&leading[..at], &[steps, self.full.rows, self.full.units * per_unit]].concat();
        let tiles = graph.deal_tiles(self.steps.div_ceil(steps) * self.blocks.len());
        graph.add_blocked(name, dtype, &shape, &block, |index| {
            vec![tiles.tile(index[at] * self.blocks.len() + self.number(index[at + 1], index[at + 2]))]
        })
    }

    /// A variable `[leading.., B, H * per_unit]` whose blocks lie on their tiles.
    pub fn add(
        &self,
        graph: &mut Graph,
        name: &str,
        dtype: DType,
        leading: &[usize],
        per_unit: usize,
    ) -> Result<Tensor> {
        let shape = [leading, &[self.batch, self.hidden * per_unit]].concat();
        let block = [leading, &[self.full.rows, self.full.units * per_unit]].concat();
        let at = leading.len();
        graph.add_blocked(name, dtype, &shape, &block, |index| vec![self.tile(index[at], index[at + 1])])
    }

    /// A variable `[B, H * per_unit]` whose rows are dealt in order to the tiles that have them, so that each of
    /// those fetches its whole rows in a few long runs.
    pub fn add_rows(&self, graph: &mut Graph, name: &str, dtype: DType, per_unit: usize) -> Result<Tensor> {
        let (width, unit_blocks) = (self.hidden * per_unit, self.hidden.div_ceil(self.full.units));
        graph.add_blocked(name, dtype, &[self.batch, width], &[self.full.rows, width], |index| {
            (0..unit_blocks).map(|unit_block| self.tile(index[0], unit_block)).collect()
        })
    }

    /// A variable `[height, H * per_unit]` whose columns are dealt to the tiles that have their units.
    pub fn add_columns(
        &self,
        graph: &mut Graph,
        name: &str,
        dtype: DType,
        height: usize,
        per_unit: usize,
    ) -> Result<Tensor> {
        let row_blocks = self.batch.div_ceil(self.full.rows).max(1);
        let (shape, block) = ([height, self.hidden * per_unit], [height, self.full.units * per_unit]);
        graph.add_blocked(name, dtype, &shape, &block, |index| {
            (0..row_blocks).map(|row_block| self.tile(row_block, index[1])).collect()
        })
    }

    /// Each block's part of a tensor `[.., B, H * per_unit]`.
    pub fn parts(&self, tensor: &Tensor) -> Result<Vec<Tensor>> {
        let columns = self.columns(tensor)?;
        let axis = tensor.rank() - 2;
        columns.iter().zip(&self.blocks).map(|(part, block)| part.slice(axis, block.rows.clone())).collect()
    }

    /// Each block's columns of a tensor `[.., H * per_unit]`.
    pub fn columns(&self, tensor: &Tensor) -> Result<Vec<Tensor>> {
        let axis = tensor.rank() - 1;
        let per_unit = tensor.shape()[axis] / self.hidden.max(1);
        self.blocks.iter().map(|block| tensor.slice(axis, scaled(&block.units, per_unit))).collect()
    }

    /// Each block's whole rows of a tensor `[B, ..]`.
    pub fn rows(&self, tensor: &Tensor) -> Result<Vec<Tensor>> {
        self.blocks.iter().map(|block| tensor.slice(0, block.rows.clone())).collect()
    }

    /// One view for each block, as a contiguous run on its tile. Views that are not are copied there now, so that
    /// the loop does not fetch them at every step.
    pub fn resident(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        name: &str,
        views: Vec<Tensor>,
    ) -> Result<Vec<Tensor>> {
        if views.iter().zip(&self.blocks).all(|(view, block)| graph.lies_on(view, block.tile)) {
            return Ok(views);
        }
        let joined = Tensor::concat(&views.iter().map(Tensor::flatten).collect::<Vec<_>>(), 0)?;
        let copies = self.add_runs(graph, name, joined.dtype(), views.iter().map(Tensor::len))?;
        program.copy(&joined, &copies.0)?;
        Ok(copies.1)
    }

    /// A variable with a run of the given length on each block's tile, and those runs.
    pub fn add_runs(
        &self,
        graph: &mut Graph,
        name: &str,
        dtype: DType,
        lengths: impl Iterator<Item = usize>,
    ) -> Result<(Tensor, Vec<Tensor>)> {
        let mut end = 0;
        let mut next = |len: usize| {
            end += len;
            end - len..end
        };
        let runs: Vec<_> =
            self.blocks.iter().zip(lengths).map(|(block, len)| (block.tile, next(len))).collect();
        let whole = graph.add_variable(name, dtype, &[end])?;
        graph.map_ranges(&whole, runs.iter().cloned())?;
        let runs = runs.into_iter().map(|(_, run)| whole.slice(0, run)).collect::<Result<_>>()?;
        Ok((whole, runs))
    }

    /// A program of one compute set with a vertex for each block. `codelet` makes the codelet for a block of so
    /// many units, and `tensors` gives the fields of the block with that number.
    pub fn step_program<'a, C: Signature>(
        &self,
        graph: &mut Graph,
        codelet: impl Fn(usize) -> C,
        tensors: impl Fn(usize) -> C::PerField<&'a Tensor>,
    ) -> Result<Program> {
        let (set, mut program) = (graph.add_compute_set("step"), Program::new());
        let mut codelets = BTreeMap::new();
        for (number, block) in self.blocks.iter().enumerate() {
            let units = block.units.len();
            let codelet = codelets.entry(units).or_insert_with(|| Arc::new(codelet(units)));
            graph.add_named(set, block.tile, codelet, tensors(number))?;
        }
        program.execute(set);
        Ok(program)
    }
}

/// How far a block's weights and the rows that it receives are over their share of a tile, and then the cycles of a forward pass's loop.
fn rank(lstm: &Lstm, target: Target, BlockSize { rows, units }: BlockSize) -> (u64, u64) {
    let bytes = |elements: usize| (elements * lstm.dtype.size()) as u64;
    let weights = bytes(lstm.hidden * 4 * units);
    let (k, n, partials) = (lstm.hidden, 4 * units, lstm.partials);
    let product = Product { m: rows, k, n, partials, resumes: false, scaling: Scaling::NONE };
    // Each tile hears from every other of its rows. A message has to earn its place, as it takes code on both.
    let messages = BlockSize { rows, units }.count(lstm) * lstm.hidden.div_ceil(units);
    let step = exchange_cycles(bytes(rows * lstm.hidden))
        + messages as u64 / MESSAGES_PER_CYCLE_SAVED
        + product.cycles(lstm.dtype, target)
        + (rows * units) as u64 * lstm.cell.cycles_per_unit();
    // Tiles that share their units each need a copy of the weights.
    let copying = if rows < lstm.batch { exchange_cycles(weights) } else { 0 };
    let share = target.memory_budget() as u64 / 4;
    let excess = weights.saturating_sub(share) + bytes(rows * lstm.hidden).saturating_sub(share);
    (excess, step.saturating_mul(lstm.steps as u64).saturating_add(copying))
}
