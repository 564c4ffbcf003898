//! Independent pieces of work, dealt out to tiles.

use std::ops::Range;

use super::cost;
use super::operands::pieces;
use crate::error::Result;
use crate::graph::{ComputeSet, Graph, Program, Tensor, Tiles};
use crate::numeric::DType;
use crate::target::{Target, TileId};

/// A tile's least share, in elements. Below this, its launch costs more than its work.
const LEAST_ELEMENTS: usize = 128;

/// The bytes that one field of a job may take. A job has at most three large ones.
pub(super) fn room(target: Target) -> usize {
    (cost::room(target) / 3).max(64)
}

/// How many tiles so many elements keep busy.
pub(super) fn useful_tiles(target: Target, elements: usize) -> usize {
    elements.div_ceil(LEAST_ELEMENTS.max(elements.isqrt())).clamp(1, target.tiles())
}

/// Numbered jobs. If they outnumber the tiles they run in rounds, so that a tile holds one job's operands at a time.
pub(super) struct Jobs {
    count: usize,
    tiles: Tiles,
}

impl Jobs {
    pub fn new(graph: &Graph, count: usize) -> Self {
        Self { count, tiles: graph.deal_tiles(count) }
    }

    pub fn tile(&self, job: usize) -> TileId {
        self.tiles.tile(job)
    }

    /// Has `add_vertex` add each job, by its number, to the compute set of its round.
    pub fn run(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        name: &str,
        mut add_vertex: impl FnMut(&mut Graph, ComputeSet, TileId, usize) -> Result<()>,
    ) -> Result<()> {
        for round in pieces(self.count, graph.target().tiles()) {
            let set = graph.add_compute_set(name);
            round.into_iter().try_for_each(|job| add_vertex(graph, set, self.tile(job), job))?;
            program.execute(set);
        }
        Ok(())
    }
}

/// A job for each block of a grid. The blocks are numbered in row-major order, and are smaller at the far edges.
pub(super) struct Grid<const N: usize> {
    pub jobs: Jobs,
    shape: [usize; N],
    block: [usize; N],
}

impl<const N: usize> Grid<N> {
    /// No size of the block may be 0.
    pub fn new(graph: &Graph, shape: [usize; N], block: [usize; N]) -> Self {
        let count = (0..N).map(|axis| shape[axis].div_ceil(block[axis])).product();
        Self { jobs: Jobs::new(graph, count), shape, block }
    }

    /// The number of blocks along an axis.
    pub fn count(&self, axis: usize) -> usize {
        self.shape[axis].div_ceil(self.block[axis])
    }

    /// A job's place in the grid.
    pub fn place(&self, job: usize) -> [usize; N] {
        let stride = |axis: usize| (axis + 1..N).map(|later| self.count(later)).product::<usize>();
        std::array::from_fn(|axis| job / stride(axis) % self.count(axis))
    }

    /// What a job covers of each axis.
    pub fn ranges(&self, job: usize) -> [Range<usize>; N] {
        let place = self.place(job);
        std::array::from_fn(|axis| {
            let start = place[axis] * self.block[axis];
            start..self.shape[axis].min(start + self.block[axis])
        })
    }

    /// A variable with a block for each job, on that job's tile. Its blocks may have another size than the grid's.
    pub fn add_variable(
        &self,
        graph: &mut Graph,
        name: &str,
        dtype: DType,
        [shape, block]: [[usize; N]; 2],
    ) -> Result<Tensor> {
        graph.add_blocked(name, dtype, &shape, &block, |place| {
            vec![self.jobs.tile((0..N).fold(0, |job, axis| job * self.count(axis) + place[axis]))]
        })
    }
}
