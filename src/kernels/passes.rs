//! Serialising work, so that a tile holds the exchange buffers of one piece at a time.

use super::cost::{STEP_SHARE, room_beside};
use crate::graph::{ComputeSet, Graph, Program, Tensor};
use crate::target::TileId;

/// In a smaller pass, the code would outweigh the buffers that it spares.
const LEAST_BYTES: usize = 128;

/// The bytes that one pass may receive, in a kernel with these operands and results. It is half of what the step
/// may take. The rest is for working memory, and for a result that is kept on another tile.
pub(super) fn pass_room(graph: &Graph, tensors: &[&Tensor]) -> usize {
    let bytes = tensors.iter().map(|tensor| tensor.without_repeats().len() * tensor.dtype().size()).sum();
    (room_beside(graph.target(), STEP_SHARE, bytes) / 2).max(LEAST_BYTES)
}

/// The length of equal pieces of `len`, as few as keep each within `most`. Neither counts as less than 1.
pub(super) fn even_piece(len: usize, most: usize) -> usize {
    len.div_ceil(len.div_ceil(most.max(1)).max(1)).max(1)
}

/// Compute sets for independent vertices, in which the nth vertex of each tile runs in the nth set.
pub(super) struct Passes<'a> {
    name: &'a str,
    sets: Vec<ComputeSet>,
    /// How many vertices each tile has.
    taken: Vec<u32>,
}

impl<'a> Passes<'a> {
    pub fn new(graph: &Graph, name: &'a str) -> Self {
        Self { name, sets: Vec::new(), taken: vec![0; graph.target().tiles()] }
    }

    /// The set for a tile's next vertex.
    pub fn next(&mut self, graph: &mut Graph, tile: TileId) -> ComputeSet {
        let pass = self.taken[tile.index()] as usize;
        self.taken[tile.index()] += 1;
        if pass == self.sets.len() {
            self.sets.push(graph.add_compute_set(self.name));
        }
        self.sets[pass]
    }

    pub fn are_several(&self) -> bool {
        self.sets.len() > 1
    }

    /// Runs the sets. Between them they overwrite all of `filled`, which so takes no memory until then.
    pub fn finish(self, program: &mut Program, filled: &[&Tensor]) {
        if self.are_several() {
            filled.iter().for_each(|tensor| program.discard(tensor));
        }
        self.sets.into_iter().for_each(|set| program.execute(set));
    }
}
