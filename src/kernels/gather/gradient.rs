//! Adds the rows of a gradient to the entries that they were picked from.
//!
//! Each sum takes its terms in the order of the indices, so the indices are never shared out. A tile takes a block of
//! the table, and sees every index with its strip of the gradient, a batch at a time.

use std::ops::Range;
use std::sync::Arc;

use super::codelets::{AddRows, AddRowsFields};
use super::plan::TablePlan;
use crate::error::Result;
use crate::graph::{Binding, Graph, Program, Tensor, Tiles};
use crate::kernels::blocks::grid_index;
use crate::kernels::gemm::{Scaling, SumFields, SumPartials};
use crate::kernels::operands::pieces;
use crate::kernels::passes::even_piece;
use crate::numeric::DType;
use crate::target::TileId;
use crate::threshold::threshold;

const NAME: &str = "GatherGradient";
/// From this many readers and indices on, collecting a strip of the gradient once spares most of the messages.
const RELAYED_READERS: usize = 8;
const RELAYED_INDICES: usize = 256;

/// The sums that one tile works on.
struct Block {
    tile: TileId,
    entries: Range<usize>,
    columns: Range<usize>,
}

impl Block {
    fn of(&self, table: &Tensor) -> Result<Tensor> {
        table.block(&[self.entries.clone(), self.columns.clone()])
    }
}

/// The `[entries, columns]` sums of a `gradient` of `[indices, columns]`, at resolved indices.
pub(super) fn add_rows(
    graph: &mut Graph,
    program: &mut Program,
    plan: &TablePlan,
    gradient: &Tensor,
    entries: &Tensor,
) -> Result<Tensor> {
    let (dtype, tiles) = (gradient.dtype(), graph.deal_tiles(plan.tiles()));
    let (sums, rows) = (plan.add_table(graph, &tiles, NAME)?, block_rows(plan, dtype));
    let gradient = relayed(graph, program, plan, gradient, plan.entries.div_ceil(rows))?;
    let batch = even_piece(plan.indices, plan.most_indices());
    // Between batches the sums stay in f32, on the tile that adds to them.
    let is_carried = batch < plan.indices && (dtype != DType::F32 || rows > plan.held());
    threshold!("gather_gradient", is_carried, rows > plan.held(), rows < plan.held());
    program.discard(&sums);
    for blocks in rounds(graph, plan, &tiles, rows) {
        let results = blocks.iter().map(|block| block.of(&sums)).collect::<Result<Vec<_>>>()?;
        let running = if is_carried { add_running_sums(graph, &blocks)? } else { results.clone() };
        for indices in pieces(plan.indices, batch) {
            let set = graph.add_compute_set(NAME);
            for (block, out) in blocks.iter().zip(&running) {
                let (first, resumes) = (block.entries.start as u32, indices.start > 0);
                let codelet = Arc::new(AddRows { first, input: dtype, output: out.dtype(), resumes });
                let terms = gradient.block(&[indices.clone(), block.columns.clone()])?;
                let fields = AddRowsFields {
                    entries: Binding::range(entries, &indices),
                    rows: Binding::Whole(&terms),
                    out: Binding::Whole(out),
                };
                graph.bind_named(set, block.tile, &codelet, fields)?;
            }
            program.execute(set);
        }
        if is_carried {
            let store = Arc::new(SumPartials { partials: DType::F32, output: dtype, scaling: Scaling::NONE });
            let set = graph.add_compute_set(&format!("{NAME} store"));
            for ((block, partials), c) in blocks.iter().zip(&running).zip(&results) {
                graph.add_named(set, block.tile, &store, SumFields { partials, c })?;
            }
            program.execute(set);
        }
    }
    Ok(sums)
}

/// The entries of a block. A tile usually takes those that it holds. Narrow ones need room for their sums in f32; and
/// where the indices far outweigh the sums, fewer tiles take more, so that the indices travel less often.
fn block_rows(plan: &TablePlan, dtype: DType) -> usize {
    let (held, fitting) = (plan.held(), plan.room / (plan.width * DType::F32.size()));
    if plan.indices > 4 * fitting && fitting >= 2 * held {
        (fitting / held * held).min(plan.entries)
    } else if dtype == DType::F32 {
        held
    } else {
        even_piece(held, fitting)
    }
}

/// Every block of so many entries, in rounds that give a tile one each.
fn rounds(graph: &Graph, plan: &TablePlan, tiles: &Tiles, rows: usize) -> Vec<Vec<Block>> {
    let (mut rounds, mut taken) = (Vec::<Vec<_>>::new(), vec![0; graph.target().tiles()]);
    for strip in 0..plan.strips() {
        for group in pieces(plan.entries, plan.held().max(rows)) {
            let tile = tiles.tile(plan.holder(strip, group.start));
            for piece in pieces(group.len(), rows) {
                let (round, entries) =
                    (taken[tile.index()], group.start + piece.start..group.start + piece.end);
                taken[tile.index()] += 1;
                rounds.resize_with(rounds.len().max(round + 1), Vec::new);
                rounds[round].push(Block { tile, entries, columns: plan.columns(strip) });
            }
        }
    }
    rounds
}

fn add_running_sums(graph: &mut Graph, blocks: &[Block]) -> Result<Vec<Tensor>> {
    let len = |block: &Block| block.entries.len() * block.columns.len();
    let all = graph.add_variable(&format!("{NAME} sums"), DType::F32, &[blocks.iter().map(len).sum()])?;
    let mut start = 0;
    let mut next = |block: &Block| {
        let own = all.slice(0, start..start + len(block))?;
        start += own.len();
        graph.map_to_tile(&own, block.tile).map(|()| own)
    };
    blocks.iter().map(&mut next).collect()
}

/// The gradient, in a few long runs for each strip if it is small and has many readers.
fn relayed(
    graph: &mut Graph,
    program: &mut Program,
    plan: &TablePlan,
    gradient: &Tensor,
    readers: usize,
) -> Result<Tensor> {
    let is_small = gradient.len() * gradient.dtype().size() <= plan.light() * graph.target().tiles();
    threshold!("gather_gradient", is_small && readers >= RELAYED_READERS && plan.indices >= RELAYED_INDICES);
    if !is_small || readers < RELAYED_READERS || plan.indices < RELAYED_INDICES {
        return Ok(gradient.clone());
    }
    let block = [even_piece(plan.indices, plan.light() / 2 / plan.row_bytes()), plan.width];
    let tiles = graph.deal_tiles(plan.indices.div_ceil(block[0]) * plan.strips());
    let copy =
        graph.add_blocked(&format!("{NAME} rows"), gradient.dtype(), gradient.shape(), &block, |at| {
            let [rows, strip] = grid_index(at);
            vec![tiles.tile(rows * plan.strips() + strip)]
        })?;
    program.copy(gradient, &copy)?;
    Ok(copy)
}
