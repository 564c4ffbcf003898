//! Chooses how a table is cut into strips of columns and shares of entries, and how many tiles look up in each.
//!
//! More sharers of a strip mean more candidates for each index, and more copies of it mean that the table travels more
//! often. The planner prices some combinations of both, and takes the cheapest that fits.

use std::ops::Range;

use crate::error::Result;
use crate::graph::{Graph, Tensor, Tiles};
use crate::kernels::blocks::grid_index;
use crate::kernels::cost::{STEP_CYCLES, STEP_SHARE, exchange_cycles, room_beside};
use crate::kernels::operands::pieces;
use crate::kernels::passes::even_piece;
use crate::numeric::DType;
use crate::target::Target;
use crate::threshold::threshold;

/// A tile's least share, in elements. Below this, its launch costs more than its work.
const LEAST_ELEMENTS: usize = 256;
/// In smaller steps, the code would outweigh the buffers that they spare.
const LEAST_ROOM: usize = 256;
/// No strip is so wide that its candidates come to more than this share of the table.
const TABLE_TO_CANDIDATES: usize = 8;
/// The fewest neighbouring columns worth fetching together.
const COLUMN_GRAIN: usize = 8;
/// The widest strip, a row of which the host can stage.
const MOST_COLUMNS: usize = 4096;
/// Loading an index, comparing it and working out an address.
pub(super) const INDEX_SLOTS: usize = 4;
/// About what a vertex's state and descriptors take, and what a further message adds to them.
const PASS_BYTES: usize = 96;
const MESSAGE_BYTES: usize = 16;
/// A cycle is worth this many bytes of exchange over the whole machine, this many messages, or this many runs that the
/// host and any other reader must collect the table from.
const BYTES_PER_CYCLE_SAVED: usize = 512;
const MESSAGES_PER_CYCLE_SAVED: usize = 8;
const RUNS_PER_CYCLE_SAVED: usize = 4096;

/// No size is 0.
#[derive(Clone, Copy, Debug)]
pub(super) struct TablePlan {
    target: Target,
    dtype: DType,
    pub entries: usize,
    columns: usize,
    pub indices: usize,
    /// The bytes of a tile for what one step takes of the table, and as many again for its indices and their rows.
    pub room: usize,
    /// The columns of a strip.
    pub width: usize,
    /// The entries of a strip that one tile looks in.
    pub share: usize,
    /// The sets of tiles that look up different batches of indices in one strip at once.
    pub copies: usize,
}

/// The lengths from 1 to `most` that the search tries: the powers of two, and two that may be special.
fn tried(most: usize, special: usize) -> impl Iterator<Item = usize> {
    (0..).map(|power| 1 << power).take_while(move |&len| len < most).chain([special.clamp(1, most), most])
}

impl TablePlan {
    pub fn new(target: Target, dtype: DType, table: &[usize], axis: usize, indices: usize) -> Self {
        let (len, entries, tiles) = (table.iter().product::<usize>(), table[axis], target.tiles());
        let columns = len / entries;
        threshold!("gather gather_gradient", [entries, columns, indices] > u16::MAX);
        let bytes = len.saturating_add(indices.saturating_mul(columns)).saturating_mul(dtype.size());
        let room = (room_beside(target, STEP_SHARE, bytes) / 2).max(LEAST_ROOM);
        let whole = Self {
            target,
            dtype,
            entries,
            columns,
            indices,
            room,
            width: columns,
            share: entries,
            copies: 1,
        };
        let strips = tried(whole.widest(), columns.div_ceil(tiles)).map(|width| whole.with_width(width));
        let shared = strips.flat_map(|plan| {
            let spare = (tiles / plan.strips()).clamp(1, entries);
            let resident = (entries * plan.row_bytes()).div_ceil(plan.heaviest());
            tried(spare, resident).map(move |sharers| Self { share: entries.div_ceil(sharers), ..plan })
        });
        let copied = shared.flat_map(|plan| {
            let spare = (tiles / (plan.strips() * plan.sharers())).clamp(1, indices);
            tried(spare, indices.div_ceil(plan.most_indices())).map(move |copies| Self { copies, ..plan })
        });
        let plan =
            copied.min_by_key(|plan| (plan.excess(), plan.cycles())).expect("one plan is always tried");
        threshold!(
            "gather gather_gradient",
            plan.held() < entries,
            indices > plan.most_indices(),
            plan.strips() > tiles
        );
        threshold!(
            "gather",
            plan.copies > 1,
            plan.sharers() > 1 && plan.batches() > 1,
            plan.held() < plan.share
        );
        plan
    }

    /// The bytes of a table that any tile may hold, however little the others do.
    pub fn light(&self) -> usize {
        (self.target.tile_bytes() / 32).max(LEAST_ROOM / 4)
    }

    /// The most bytes of the table that one tile holds of one strip.
    fn heaviest(&self) -> usize {
        let even = (self.entries * self.columns * self.dtype.size()).div_ceil(self.target.tiles());
        self.light().max(even + even / 4)
    }

    /// Wider strips than this would leave tiles idle, also in the gradient, or multiply the candidates.
    fn widest(&self) -> usize {
        let (&Self { entries, columns, indices, .. }, tiles) = (self, self.target.tiles());
        let light = (self.light().min(self.room / 2) / self.dtype.size()).max(1);
        let wanted = [
            columns.div_ceil(tiles),
            entries * columns / tiles / (TABLE_TO_CANDIDATES * indices),
            LEAST_ELEMENTS / (entries + indices),
            COLUMN_GRAIN.min(light / entries),
        ];
        threshold!("gather gather_gradient", wanted.into_iter().any(|width| width.min(light) > MOST_COLUMNS));
        wanted.into_iter().fold(1, usize::max).min(MOST_COLUMNS).min(light).min(columns)
    }

    fn with_width(self, most: usize) -> Self {
        let width = even_piece(self.columns, most).next_multiple_of(self.target.vector_width(self.dtype));
        Self { width: width.min(self.columns), ..self }
    }

    /// The bytes of one entry of a strip.
    pub fn row_bytes(&self) -> usize {
        self.width * self.dtype.size()
    }

    /// Whether each row of the result lies in many short pieces, and the tiles have room for a copy in long ones. All that
    /// is laid out like it, such as a transformer's running sum, would then take a message for every few elements.
    pub fn shreds_rows(&self, table: &[usize], axis: usize) -> bool {
        let share = (self.indices * self.columns * self.dtype.size()).div_ceil(self.target.tiles());
        let is_shredded = self.width <= 2 * COLUMN_GRAIN && self.strips() >= COLUMN_GRAIN;
        is_shredded && share <= self.light() && table[..axis].iter().all(|&len| len == 1)
    }

    pub fn strips(&self) -> usize {
        self.columns.div_ceil(self.width)
    }

    pub fn columns(&self, strip: usize) -> Range<usize> {
        strip * self.width..self.columns.min((strip + 1) * self.width)
    }

    /// The strips of each pass.
    pub fn strip_passes(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        pieces(self.strips(), self.target.tiles())
    }

    pub fn sharers(&self) -> usize {
        self.entries.div_ceil(self.share)
    }

    pub fn shares(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        pieces(self.entries, self.share)
    }

    /// The entries of a strip that one tile holds. A share that is too heavy for one is spread over several.
    pub fn held(&self) -> usize {
        let most = (self.heaviest() / self.row_bytes()).max(1);
        if self.share <= most { self.share } else { even_piece(self.entries, most) }
    }

    /// The most entries that a tile has room to receive in one step.
    pub fn most_rows(&self) -> usize {
        even_piece(self.share, self.room / self.row_bytes())
    }

    /// Likewise the most indices, each with its row.
    pub fn most_indices(&self) -> usize {
        (self.room / (self.row_bytes() + DType::U32.size())).max(1)
    }

    fn batch_len(&self) -> usize {
        even_piece(self.indices.div_ceil(self.copies), self.most_indices())
    }

    pub fn batches(&self) -> usize {
        self.indices.div_ceil(self.batch_len())
    }

    pub fn batch(&self, batch: usize) -> Range<usize> {
        batch * self.batch_len()..self.indices.min((batch + 1) * self.batch_len())
    }

    /// The indices for which one tile picks among the candidates.
    pub fn part(&self) -> usize {
        let fitting = self.light().min(self.room) / 2 / (self.sharers() * self.row_bytes());
        self.batch_len().div_ceil(self.sharers()).max((LEAST_ELEMENTS / self.width).min(fitting))
    }

    /// The tiles that look up at once.
    fn workers(&self) -> usize {
        (self.strips() * self.copies * self.sharers()).min(self.target.tiles())
    }

    /// The tiles that look up, or that hold the table if those are more.
    pub fn tiles(&self) -> usize {
        self.workers().max(self.strips() * self.entries.div_ceil(self.held()))
    }

    /// The number of the tile that looks for a batch in a share of a strip.
    pub fn worker(&self, strip: usize, batch: usize, share: usize) -> usize {
        (strip * self.copies + batch % self.copies) * self.sharers() + share
    }

    /// The number of the tile that holds an entry of a strip.
    pub fn holder(&self, strip: usize, entry: usize) -> usize {
        match self.held() {
            held if held == self.share => self.worker(strip, 0, entry / held),
            held => strip * self.entries.div_ceil(held) + entry / held,
        }
    }

    /// How often a tile takes a batch.
    fn rounds(&self) -> usize {
        self.batches().div_ceil(self.copies) * self.strips().div_ceil(self.target.tiles())
    }

    /// The messages that a tile receives to pick its part of a batch.
    fn offers(&self) -> usize {
        if self.sharers() > 1 { self.sharers() } else { 0 }
    }

    /// How far a tile's results, candidates and code are over what it should hold.
    fn excess(&self) -> usize {
        let result = self.indices.saturating_mul(self.columns * self.dtype.size());
        let even = result / self.target.tiles();
        let steps = self.share.div_ceil(self.most_rows());
        let code = self.rounds().saturating_mul(steps * PASS_BYTES + self.offers() * MESSAGE_BYTES);
        (result / self.workers()).saturating_sub(self.room.max(even + even / 4))
            + (self.offers() * self.part() * self.row_bytes()).saturating_sub(self.room)
            + code.saturating_sub(self.target.tile_bytes() / 8)
    }

    fn cycles(&self) -> u64 {
        let (batch, row, steps) = (self.batch_len(), self.row_bytes(), self.share.div_ceil(self.most_rows()));
        let stays = self.copies == 1 && self.held() == self.share;
        let candidates = self.offers() * self.part().min(batch) * row;
        let received = steps * batch * DType::U32.size() + if stays { 0 } else { self.share * row };
        let vectors = batch * self.width / self.target.vector_width(self.dtype);
        let round = (steps as u64 + u64::from(self.sharers() > 1)) * STEP_CYCLES
            + exchange_cycles((received + candidates) as u64)
            + (steps * batch * INDEX_SLOTS + vectors) as u64;
        let offered = if self.sharers() > 1 { batch.div_ceil(self.part()) } else { 0 };
        let moved = received + if self.sharers() > 1 { 2 * batch * row } else { 0 };
        let machine = self.workers() * moved / BYTES_PER_CYCLE_SAVED
            + self.workers() * (steps + offered) / MESSAGES_PER_CYCLE_SAVED;
        let scattering =
            if self.strips() > 1 { self.entries * self.strips() / RUNS_PER_CYCLE_SAVED } else { 0 };
        (round + machine as u64).saturating_mul(self.rounds() as u64).saturating_add(scattering as u64)
    }

    /// An `[entries, columns]` variable whose blocks lie where they are looked up, if they fit there.
    pub fn add_table(&self, graph: &mut Graph, tiles: &Tiles, name: &str) -> Result<Tensor> {
        let (shape, block) = ([self.entries, self.columns], [self.held(), self.width]);
        graph.add_blocked(name, self.dtype, &shape, &block, |at| {
            let [rows, strip] = grid_index(at);
            vec![tiles.tile(self.holder(strip, rows * block[0]))]
        })
    }

    /// An `[indices, columns]` variable with a block for each batch and strip.
    pub fn add_result(&self, graph: &mut Graph, tiles: &Tiles) -> Result<Tensor> {
        let (shape, block) = ([self.indices, self.columns], [self.batch_len(), self.width]);
        graph.add_blocked("Gather", self.dtype, &shape, &block, |at| {
            let [batch, strip] = grid_index(at);
            vec![tiles.tile(self.worker(strip, batch, 0))]
        })
    }
}
