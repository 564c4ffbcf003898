//! Chooses how a product is cut into blocks, and which tile takes each.
//!
//! Each of the four axes (groups, M, K, N) is cut into equal blocks, the last perhaps shorter. One pass takes a
//! grid of blocks, one to a tile. Where the blocks of a single pass would not fit the memory budget they are made
//! smaller, and further passes follow.

use std::ops::Range;

use super::{PANEL, Product, Scaling};
use crate::graph::Tiles;
use crate::kernels::cost::{STEP_CYCLES, add_up_cycles, exchange_cycles, room_beside};
use crate::numeric::DType;
use crate::target::{MATRIX_UNIT_DEPTH, Target, TileId};

pub(super) const GROUPS: usize = 0;
pub(super) const M: usize = 1;
pub(super) const K: usize = 2;
pub(super) const N: usize = 3;

/// Blocks are multiples of these, which suit the matrix unit.
const GRAINS: [usize; 4] = [1, 1, MATRIX_UNIT_DEPTH, PANEL];
/// A cycle is worth this many bytes of exchange over the whole machine. Of plans that are about as fast, that
/// favours the one that moves least, which is also the quickest to simulate.
const BYTES_PER_CYCLE_SAVED: u64 = 2048;
/// The fewest results that a tile finishes in a plan of many tiles, where smaller parts multiply the messages and the
/// next kernel's vertices.
const LEAST_PART: usize = 256;
/// A tile may hold more of the result than the mean, by one part in this many of the budget.
const UNEVEN_SHARE: usize = 16;
/// The most passes of a product that cannot fit, whose plan only serves to show where the memory goes.
const FEW_PASSES: usize = 64;

/// All that a plan may depend on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    pub sizes: [usize; 4],
    pub input: DType,
    pub partials: DType,
    pub target: Target,
    pub memory_share: f64,
    pub forced_splits: Option<[usize; 4]>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cut {
    pub size: usize,
    pub block: usize,
    /// The blocks that one pass takes.
    pub split: usize,
}

impl Cut {
    /// Cuts `size` so that `passes` passes over at most `split` tiles cover it.
    fn new(size: usize, passes: usize, split: usize, grain: usize) -> Self {
        let block = size.div_ceil(passes * split).next_multiple_of(grain).clamp(1, size.max(1));
        Self { size, block, split: size.div_ceil(block).div_ceil(passes).max(1) }
    }

    /// An empty axis has one empty block, so that a sum of nothing is still stored.
    pub fn blocks(&self) -> usize {
        self.size.div_ceil(self.block).max(1)
    }

    pub fn passes(&self) -> usize {
        self.blocks().div_ceil(self.split)
    }

    pub fn blocks_of(&self, pass: usize) -> Range<usize> {
        pass * self.split..self.blocks().min((pass + 1) * self.split)
    }

    pub fn range(&self, block: usize) -> Range<usize> {
        block * self.block..self.size.min((block + 1) * self.block)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct GemmPlan(pub [Cut; 4]);

impl GemmPlan {
    /// The tile that multiplies the blocks at this grid index. Tiles that share an output block are neighbours.
    pub fn tile(&self, tiles: &Tiles, index: [usize; 4]) -> TileId {
        let place = |number, &axis: &usize| number * self.0[axis].split + index[axis] % self.0[axis].split;
        tiles.tile([GROUPS, M, N, K].iter().fold(0, place))
    }

    /// The tiles that share the blocks at `index`, whatever its entry for `axis`.
    pub fn tiles_along(&self, tiles: &Tiles, axis: usize, mut index: [usize; 4]) -> Vec<TileId> {
        let tile = |position| {
            index[axis] = position;
            self.tile(tiles, index)
        };
        (0..self.0[axis].split).map(tile).collect()
    }

    /// How many of the tiles that share a block of the result each finish a part of it, and then hold that.
    fn finishers(&self) -> usize {
        let [g, m, _, n] = self.0.map(|cut| cut.block);
        (g * m * n / (self.tiles() / 3).clamp(1, LEAST_PART)).clamp(1, self.0[K].split)
    }

    pub fn tiles(&self) -> usize {
        self.0.iter().map(|cut| cut.split).product()
    }

    /// The partial sums that a tile receives to finish its part.
    fn summands(&self) -> usize {
        let [g, m, _, n] = self.0.map(|cut| cut.block);
        (g * m * n).div_ceil(self.finishers()) * self.0[K].split
    }

    /// The tiles that finish the block of the result at `index`.
    pub fn finishing_tiles(&self, tiles: &Tiles, index: [usize; 4]) -> Vec<TileId> {
        let mut tiles = self.tiles_along(tiles, K, index);
        tiles.truncate(self.finishers());
        tiles
    }

    /// Whether sums are stored unfinished, and added up in a step of their own.
    pub fn has_partials(&self) -> bool {
        self.0[K].blocks() > 1
    }
}

impl Problem {
    pub fn plan(&self) -> GemmPlan {
        if let Some(splits) = self.forced_splits {
            let mut tiles = self.target.tiles();
            let mut cuts = [Cut { size: 0, block: 1, split: 1 }; 4];
            for axis in [K, M, N, GROUPS] {
                cuts[axis] = Cut::new(self.sizes[axis], 1, splits[axis].clamp(1, tiles), 1);
                tiles /= cuts[axis].split;
            }
            return GemmPlan(cuts);
        }
        let mut passes = [1; 4];
        let mut best = self.best_with(passes);
        let mut with_few_passes = best;
        while self.excess(&best) > 0 && passes.iter().product::<usize>() < self.most_passes() {
            let halved = (0..4).filter(|&axis| passes[axis] * GRAINS[axis] < self.sizes[axis]).map(|axis| {
                let mut passes = passes;
                passes[axis] *= 2;
                (passes, self.best_with(passes))
            });
            // If nothing fits, the smallest plan goes ahead and the compiler says what fills the tile.
            let Some(next) = halved.min_by_key(|(_, plan)| self.rank(plan)) else { break };
            (passes, best) = next;
            if passes.iter().product::<usize>() <= FEW_PASSES {
                with_few_passes = best;
            } else if self.drowns_in_code(&best) {
                return with_few_passes;
            }
        }
        best
    }

    /// If the matrices alone outgrow the tiles, more passes would only delay the error.
    fn most_passes(&self) -> usize {
        let [g, m, k, n] = self.sizes.map(|size| size as f64);
        let least_bytes = (m * k + k * n + g * m * n) * self.input.size() as f64;
        if least_bytes > self.target.tiles() as f64 * self.target.tile_bytes() as f64 {
            FEW_PASSES
        } else {
            usize::MAX
        }
    }

    /// Whether a plan is slow to compile, and the code of its passes would not fit beside the matrices anyway.
    fn drowns_in_code(&self, plan: &GemmPlan) -> bool {
        const MANY_VERTICES: usize = 1 << 19;
        // In each pass a tile has a vertex, and a descriptor for each tile that it shares a block of A or B with.
        const VERTEX_BYTES: usize = 64;
        const DESCRIPTOR_BYTES: usize = 8;
        let passes: usize = plan.0.iter().map(Cut::passes).product();
        let code =
            passes.saturating_mul(VERTEX_BYTES + DESCRIPTOR_BYTES * (plan.0[M].split + plan.0[N].split));
        passes.saturating_mul(plan.tiles()) > MANY_VERTICES
            && code as f64 + self.matrix_bytes() / self.target.tiles() as f64
                > self.target.tile_bytes() as f64
    }

    fn matrix_bytes(&self) -> f64 {
        let [g, m, k, n] = self.sizes.map(|size| size as f64);
        g * (m * k + k * n + m * n) * self.input.size() as f64
    }

    fn best_with(&self, passes: [usize; 4]) -> GemmPlan {
        let tiles = self.target.tiles();
        let [groups, rows, depths, columns] = [GROUPS, M, K, N].map(|axis| self.cuts(axis, passes[axis]));
        let mut best = GemmPlan([groups[0], rows[0], depths[0], columns[0]]);
        let mut best_rank = self.rank(&best);
        for &g in &groups {
            for &n in columns.iter().take_while(|n| g.split * n.split <= tiles) {
                for &k in depths.iter().take_while(|k| g.split * n.split * k.split <= tiles) {
                    // Near cuts of M differ little, so only the finest and some ever coarser ones are tried.
                    let most = rows.partition_point(|m| g.split * n.split * k.split * m.split <= tiles);
                    for count in
                        std::iter::successors(Some(most), |count| Some(count * 2 / 3).filter(|&c| c > 0))
                    {
                        let plan = GemmPlan([g, rows[count - 1], k, n]);
                        let rank = self.rank(&plan);
                        if rank < best_rank {
                            (best, best_rank) = (plan, rank);
                        }
                    }
                }
            }
        }
        best
    }

    /// Every distinct way to cut one axis, by ascending number of tiles.
    fn cuts(&self, axis: usize, passes: usize) -> Vec<Cut> {
        let most = self.sizes[axis].div_ceil(GRAINS[axis] * passes).clamp(1, self.target.tiles());
        let mut cuts: Vec<_> =
            (1..=most).map(|split| Cut::new(self.sizes[axis], passes, split, GRAINS[axis])).collect();
        cuts.dedup_by_key(|cut| cut.block);
        cuts
    }

    fn rank(&self, plan: &GemmPlan) -> (u64, usize, u64) {
        (self.excess(plan), self.unevenness(plan), self.cycles(plan))
    }

    /// How far the fullest tile's share of the result is above the mean and its allowance.
    fn unevenness(&self, plan: &GemmPlan) -> usize {
        let [g, m, _, n] = plan.0.map(|cut| cut.block * cut.passes());
        let [groups, rows, _, columns] = self.sizes;
        let above =
            (g * m * n / plan.finishers()).saturating_sub(groups * rows * columns / self.target.tiles());
        (above * self.input.size()).saturating_sub(self.target.memory_budget() / UNEVEN_SHARE)
    }

    /// The bytes of a tile's blocks of A and B together, and of its partial sums.
    fn block_bytes(&self, plan: &GemmPlan) -> (u64, u64) {
        let [g, m, k, n] = plan.0.map(|cut| cut.block as u64);
        (g * (m + n) * k * self.input.size() as u64, g * m * n * self.partials.size() as u64)
    }

    /// How far a tile's temporary memory is over the budget.
    fn excess(&self, plan: &GemmPlan) -> u64 {
        let budget = room_beside(self.target, self.memory_share, self.matrix_bytes() as usize);
        let (inputs, sums) = self.block_bytes(plan);
        // The sums stand beside the inputs while they are made, and beside other tiles' sums while added up.
        let summands = if plan.has_partials() { (plan.summands() * self.partials.size()) as u64 } else { 0 };
        (sums + inputs.max(summands)).saturating_sub(budget as u64)
    }

    fn cycles(&self, plan: &GemmPlan) -> u64 {
        let [g, m, k, n] = plan.0.map(|cut| cut.block);
        let product = Product { m, k, n, partials: self.partials, resumes: false, scaling: Scaling::NONE };
        let (inputs, sums) = self.block_bytes(plan);
        let multiply = STEP_CYCLES
            + exchange_cycles(inputs) / self.target.sharing_gain()
            + g as u64 * product.cycles_with_ordering(self.input, self.target);
        let add_up = add_up_cycles(self.target, self.partials, plan.summands());
        let tiles = plan.tiles() as u64;
        let moved = |bytes: u64| tiles * bytes / BYTES_PER_CYCLE_SAVED;
        // Partial sums are written out, and then fetched.
        let (multiply, add_up) = (multiply + moved(inputs), add_up + moved(2 * sums));
        let [g, m, k, n] = plan.0.map(|cut| cut.passes() as u64);
        // Each further tile has to save a cycle, as it adds messages and code here and in the next kernel.
        (g * m * n)
            .saturating_mul(k * multiply + if plan.has_partials() { add_up } else { 0 })
            .saturating_add(tiles)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(sizes: [usize; 4], tiles: usize) -> Problem {
        let (target, input, partials) = (Target::mk2().with_tiles(tiles).unwrap(), DType::F32, DType::F32);
        Problem { sizes, input, partials, target, memory_share: 0.4, forced_splits: None }
    }

    fn plan(sizes: [usize; 4], tiles: usize) -> GemmPlan {
        problem(sizes, tiles).plan()
    }

    fn passes(plan: GemmPlan) -> usize {
        plan.0.iter().map(Cut::passes).product()
    }

    #[test]
    fn a_large_product_is_split_over_all_three_axes_and_most_tiles() {
        let GemmPlan([_, m, k, n]) = plan([1, 1024, 1024, 1024], 1472);
        assert!(m.split > 1 && k.split > 1 && n.split > 1);
        assert!((1300..=1472).contains(&(m.split * k.split * n.split)));
    }

    #[test]
    fn a_dot_product_is_split_over_k() {
        assert!(plan([1, 1, 4096, 1], 16).0[K].split > 4);
    }

    #[test]
    fn only_what_does_not_fit_is_serialised() {
        assert_eq!(passes(plan([1, 128, 128, 128], 4)), 1);
        assert!(passes(plan([1, 400, 400, 400], 4)) > 1);
    }

    #[test]
    fn passes_are_limited_only_where_the_matrices_cannot_fit() {
        let tight = |sizes| Problem { memory_share: 0.004, ..problem(sizes, 4) };
        // The four tiles hold 638,976 floats. Each matrix in turn is just within that, and then just beyond.
        for (within, beyond) in [
            ([1, 768, 768, 16], [1, 800, 800, 16]),
            ([1, 16, 768, 768], [1, 16, 800, 800]),
            ([3, 432, 16, 432], [3, 464, 16, 464]),
        ] {
            assert!(passes(tight(within).plan()) > 64, "{within:?}");
            assert!(passes(tight(beyond).plan()) <= 64, "{beyond:?}");
        }
    }
}
