//! Chooses how a table is cut into strips of columns and shares of entries, and which tile takes each.

use std::ops::Range;

use crate::error::Result;
use crate::graph::{Graph, Tensor};
use crate::kernels::blocks::grid_index;
use crate::kernels::operands::pieces;
use crate::numeric::DType;
use crate::target::{Target, TileId};
use crate::threshold::threshold;

/// A tile's least share, in elements. Below this, its launch costs more than its work.
const LEAST_ELEMENTS: usize = 256;
/// Strips are widened, at the price of more candidates, until these are this many times smaller than the table.
const TABLE_TO_CANDIDATES: usize = 8;
/// The fewest neighbouring columns worth fetching together.
const COLUMN_GRAIN: usize = 8;
/// The widest strip.
pub(super) const MOST_COLUMNS: usize = 4096;

/// No size is 0.
#[derive(Clone, Copy, Debug)]
pub(super) struct TablePlan {
    target: Target,
    dtype: DType,
    entries: usize,
    columns: usize,
    indices: usize,
    /// The columns of a strip.
    width: usize,
    /// The entries of a strip that one tile holds.
    pub share: usize,
    /// The sets of tiles that look up different batches of indices in one strip at once.
    pub copies: usize,
    /// The indices of a batch.
    batch: usize,
    /// The most indices, and the most entries, that a tile has room to receive in one step.
    pub most_indices: usize,
    pub most_rows: usize,
}

impl TablePlan {
    pub fn new(target: Target, dtype: DType, table: &[usize], axis: usize, indices: usize) -> Self {
        let (len, entries, tiles) = (table.iter().product::<usize>(), table[axis], target.tiles());
        let (columns, size, room) = (len / entries, dtype.size(), (target.tile_bytes() / 8).max(256));
        threshold!("gather*", [entries, columns, indices] > u16::MAX);
        // A strip that is longer than this is shared, so that a large table spreads over the machine.
        let light = (room / 4 / size).max(1);
        let wanted = [
            columns.div_ceil(tiles),
            len / tiles / (TABLE_TO_CANDIDATES * indices),
            LEAST_ELEMENTS / (entries + indices),
            COLUMN_GRAIN.min(light / entries),
        ];
        threshold!("gather*", wanted.into_iter().any(|width| width.min(light) > MOST_COLUMNS));
        let width = wanted.into_iter().fold(1, usize::max).min(MOST_COLUMNS).min(light);
        let width = columns
            .div_ceil(columns.div_ceil(width))
            .next_multiple_of(target.vector_width(dtype))
            .min(columns);
        let spare = (tiles / columns.div_ceil(width)).max(1);
        let share = entries.div_ceil((entries * width).div_ceil(light).min(spare).min(entries));
        // A copy of a strip pays once it answers as many indices as it has entries.
        let copies = (indices / share.max(LEAST_ELEMENTS / width)).clamp(1, spare / entries.div_ceil(share));
        let most_indices = (room / (width * size + DType::U32.size())).max(1);
        let batch = indices.div_ceil(copies).min(most_indices);
        threshold!("gather*", share < entries, indices > most_indices, columns.div_ceil(width) > tiles);
        threshold!("gather", copies > 1, share < entries && indices > batch);
        let most_rows = (2 * room / (width * size)).max(1);
        Self {
            target,
            dtype,
            entries,
            columns,
            indices,
            width,
            share,
            copies,
            batch,
            most_indices,
            most_rows,
        }
    }

    pub fn columns(&self, strip: usize) -> Range<usize> {
        strip * self.width..self.columns.min((strip + 1) * self.width)
    }

    pub fn shares(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        pieces(self.entries, self.share)
    }

    pub fn batches(&self) -> usize {
        self.indices.div_ceil(self.batch)
    }

    pub fn batch(&self, batch: usize) -> Range<usize> {
        batch * self.batch..self.indices.min((batch + 1) * self.batch)
    }

    /// The strips of each pass.
    pub fn strip_passes(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        pieces(self.columns.div_ceil(self.width), self.target.tiles())
    }

    /// The indices for which one tile picks among the candidates.
    pub fn part(&self) -> usize {
        let sharers = self.entries.div_ceil(self.share);
        self.batch.div_ceil(sharers).max((LEAST_ELEMENTS / self.width).min(self.most_indices / sharers))
    }

    pub fn tile(&self, strip: usize, batch: usize, share: usize) -> TileId {
        let sharers = self.entries.div_ceil(self.share);
        TileId::new(((strip * self.copies + batch % self.copies) * sharers + share) % self.target.tiles())
    }

    /// An `[entries, columns]` variable whose blocks lie where they are looked up.
    pub fn add_table(&self, graph: &mut Graph, name: &str, dtype: DType) -> Result<Tensor> {
        let (shape, block) = ([self.entries, self.columns], [self.share, self.width]);
        graph.add_blocked(name, dtype, &shape, &block, |at| {
            let [share, strip] = grid_index(at);
            vec![self.tile(strip, 0, share)]
        })
    }

    /// An `[indices, columns]` variable with a block for each batch and strip.
    pub fn add_result(&self, graph: &mut Graph) -> Result<Tensor> {
        let (shape, block) = ([self.indices, self.columns], [self.batch, self.width]);
        graph.add_blocked("Gather", self.dtype, &shape, &block, |at| {
            let [batch, strip] = grid_index(at);
            vec![self.tile(strip, batch, 0)]
        })
    }
}
