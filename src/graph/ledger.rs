//! What each tile holds so far, so that new work goes to the emptiest.
//!
//! A planner decides how work is cut, from shapes, types and the target alone, and numbers its blocks. The ledger
//! decides which tile takes each number. So what it holds changes no bit under nearest rounding, and it may estimate:
//! the compiler takes the exact account.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Graph, Tensor, Variable, VariableId};
use crate::error::Result;
use crate::numeric::DType;
use crate::target::TileId;

/// About what a field adds to its tile's code, and a move that fills a part of it.
const FIELD_BYTES: usize = 8;
const MOVE_BYTES: usize = 12;
/// A kernel leaves its weights' tiles once their code is this share of a tile above the mean.
const CROWDED_SHARE: f64 = 0.125;

/// Tiles that the ledger has dealt, for blocks numbered from 0.
#[derive(Clone, Debug)]
pub(crate) struct Tiles(Arc<[TileId]>);

impl Tiles {
    /// The tile of a block. Numbers beyond the last tile start again at the first.
    pub fn tile(&self, number: usize) -> TileId {
        self.0[number % self.0.len()]
    }
}

/// What some bytes of a tile are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Holding {
    Code,
    /// Weights, state and constants.
    Lasting,
    /// Any other variable, until it is released.
    Passing,
}

impl Holding {
    pub const ALL: &[Self] = &[Self::Code, Self::Lasting, Self::Passing];
}

/// What a vertex's code is made of.
pub(super) struct VertexCode {
    /// The codelet's own, which a tile holds once.
    pub shared_bytes: usize,
    pub state_bytes: usize,
    pub fields: usize,
    pub moves: usize,
}

pub(super) struct Ledger {
    /// By tile, and then by holding.
    bytes: Vec<[u64; 3]>,
    totals: [u64; 3],
    /// The number of each codelet's name, and by that number, a bit for each tile that has its code.
    codelets: HashMap<String, usize>,
    has_code: Vec<Vec<u64>>,
    open: Option<OpenDeal>,
}

/// The tiles of a kernel whose operands are being laid out.
struct OpenDeal {
    tiles: Tiles,
    roles: Vec<&'static str>,
    /// How many compute sets there were. With another, the kernel has been added.
    compute_sets: usize,
}

impl Ledger {
    pub fn new(tiles: usize) -> Self {
        let (codelets, has_code) = Default::default();
        Self { bytes: vec![[0; 3]; tiles], totals: [0; 3], codelets, has_code, open: None }
    }

    pub fn add(&mut self, tile: TileId, holding: Holding, bytes: u64) {
        self.bytes[tile.index()][holding as usize] += bytes;
        self.totals[holding as usize] += bytes;
    }

    pub fn remove(&mut self, tile: TileId, holding: Holding, bytes: u64) {
        self.bytes[tile.index()][holding as usize] -= bytes;
        self.totals[holding as usize] -= bytes;
    }

    pub fn load(&self, tile: TileId, holdings: &[Holding]) -> u64 {
        holdings.iter().map(|&holding| self.bytes[tile.index()][holding as usize]).sum()
    }

    pub fn mean(&self, holdings: &[Holding]) -> u64 {
        let total: u64 = holdings.iter().map(|&holding| self.totals[holding as usize]).sum();
        total.div_ceil(self.bytes.len() as u64)
    }

    /// The number by which [`Ledger::add_vertex`] knows the codelets of this name.
    pub fn codelet(&mut self, name: String) -> usize {
        *self.codelets.entry(name).or_insert_with(|| {
            self.has_code.push(vec![0; self.bytes.len().div_ceil(64)]);
            self.has_code.len() - 1
        })
    }

    pub fn add_vertex(&mut self, tile: TileId, codelet: usize, vertex: VertexCode) {
        let (word, bit) = (&mut self.has_code[codelet][tile.index() / 64], 1 << (tile.index() % 64));
        let shared = if *word & bit == 0 { vertex.shared_bytes } else { 0 };
        *word |= bit;
        let parts = [shared, vertex.state_bytes, FIELD_BYTES * vertex.fields, MOVE_BYTES * vertex.moves];
        self.add(tile, Holding::Code, parts.iter().map(|&bytes| bytes.min(u32::MAX as usize) as u64).sum());
    }

    /// Counts all of a variable as something else, or with `None` no longer.
    pub fn recount(&mut self, variable: &mut Variable, holding: Option<Holding>) {
        let before = std::mem::replace(&mut variable.holding, holding);
        for (range, &tile) in variable.mapping.iter().take_while(|_| before != holding) {
            let bytes = (range.len() * variable.dtype.size()) as u64;
            before.inspect(|&before| self.remove(tile, before, bytes));
            holding.inspect(|&holding| self.add(tile, holding, bytes));
        }
    }

    /// Maps elements of a variable, and takes them off the tiles that had them.
    pub fn assign(&mut self, variable: &mut Variable, range: std::ops::Range<u32>, tile: TileId) {
        if let Some(holding) = variable.holding {
            let size = variable.dtype.size() as u64;
            for (old, &holder) in variable.mapping.overlapping(&range) {
                let shared = old.end.min(range.end) - old.start.max(range.start);
                self.remove(holder, holding, u64::from(shared) * size);
            }
            self.add(tile, holding, range.len() as u64 * size);
        }
        variable.mapping.insert(range, tile);
    }
}

impl Graph {
    /// The `count` emptiest tiles, or all if there are no more. They come in the machine's order, so that tensors
    /// which are cut alike over all tiles also lie alike.
    pub(crate) fn deal_tiles(&self, count: usize) -> Tiles {
        let count = count.clamp(1, self.target.tiles());
        let loads = self.ledger.bytes.iter().map(|[code, lasting, passing]| code + lasting + passing);
        let mut tiles: Vec<(u64, u32)> = loads.zip(0..).collect();
        tiles.select_nth_unstable(count - 1);
        tiles[..count].sort_unstable_by_key(|&(_, tile)| tile);
        Tiles(tiles[..count].iter().map(|&(_, tile)| TileId(tile)).collect())
    }

    /// Has `lay_out` create an operand of a kernel that will use `count` tiles, and remembers those for
    /// [`Graph::tiles_near`]. Operands of different roles that are created one after another share their tiles.
    pub(crate) fn add_operand<T>(
        &mut self,
        count: usize,
        role: &'static str,
        lay_out: impl FnOnce(&mut Self, &Tiles) -> Result<T>,
    ) -> Result<T> {
        let (count, compute_sets) = (count.clamp(1, self.target.tiles()), self.compute_sets.len());
        let serves = |open: &OpenDeal| {
            open.tiles.0.len() == count && open.compute_sets == compute_sets && !open.roles.contains(&role)
        };
        let mut open = self.ledger.open.take().filter(serves).unwrap_or_else(|| OpenDeal {
            tiles: self.deal_tiles(count),
            roles: Vec::new(),
            compute_sets,
        });
        open.roles.push(role);
        let older = self.variables.len();
        let operand = lay_out(self, &open.tiles)?;
        self.variables[older..].iter_mut().for_each(|variable| variable.dealt = Some(open.tiles.clone()));
        self.ledger.open = Some(open);
        Ok(operand)
    }

    /// The tiles that the first of `operands` to be [laid out](Graph::add_operand) for `count` tiles was meant for.
    /// It deals afresh if there is none, or if so many kernels have read the operand that their code piles up.
    pub(crate) fn tiles_near(&self, count: usize, operands: &[&Tensor]) -> Tiles {
        let count = count.clamp(1, self.target.tiles());
        let ceiling =
            self.ledger.mean(&[Holding::Code]) + (CROWDED_SHARE * self.target.tile_bytes() as f64) as u64;
        let suits = |tiles: &&Tiles| {
            tiles.0.len() == count
                && tiles.0.iter().all(|&tile| self.ledger.load(tile, &[Holding::Code]) <= ceiling)
        };
        let own = operands.iter().filter(|operand| operand.graph == self.id);
        let variables = own.filter_map(|operand| operand.locate(0..operand.len()).next());
        let mut dealt = variables.filter_map(|(variable, _)| self.variable(variable).dealt.as_ref());
        dealt.find(suits).cloned().unwrap_or_else(|| self.deal_tiles(count))
    }

    /// Lets [`Graph::tiles_near`] find these tiles from a result that lies on them.
    pub(crate) fn note_tiles(&mut self, result: &Tensor, tiles: &Tiles) {
        if let Some((variable, _)) = result.locate(0..result.len()).next() {
            self.variables[variable.index()].dealt = Some(tiles.clone());
        }
    }

    /// Gives a new variable the mapping of one of its length.
    pub(super) fn map_like(&mut self, new: VariableId, original: VariableId) {
        let (mapping, dealt) =
            (self.variable(original).mapping.clone(), self.variable(original).dealt.clone());
        let new = &mut self.variables[new.index()];
        (new.mapping, new.dealt) = (mapping, dealt);
        let holding = new.holding.take();
        self.ledger.recount(new, holding);
    }

    /// Gives the variables after the graph's first `older`, which nothing uses yet, a type that is no wider. They keep
    /// their mappings, and `view` is of them.
    pub(crate) fn retype_since(&mut self, older: usize, view: Tensor, dtype: DType) -> Tensor {
        for variable in &mut self.variables[older..] {
            let holding = variable.holding;
            self.ledger.recount(variable, None);
            variable.dtype = dtype;
            self.ledger.recount(variable, holding);
        }
        view.retyped(dtype)
    }

    /// Tells the ledger that a variable is held for good.
    pub(super) fn keep(&mut self, variable: VariableId) {
        self.ledger.recount(&mut self.variables[variable.index()], Some(Holding::Lasting));
    }

    /// Tells the ledger that a variable is dead for the steps that are still to be added, unless it lasts.
    pub(crate) fn release(&mut self, variable: VariableId) {
        let variable = &mut self.variables[variable.index()];
        if variable.holding == Some(Holding::Passing) {
            self.ledger.recount(variable, None);
        }
    }
}
