//! An index space cut into equal blocks, for planners that refine a cut step by step.

use std::ops::Range;

/// No size is 0. The last block along an axis may be shorter than the others.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocks<const N: usize> {
    pub sizes: [usize; N],
    pub block: [usize; N],
}

impl<const N: usize> Blocks<N> {
    pub fn whole(sizes: [usize; N]) -> Self {
        Self { sizes, block: sizes }
    }

    /// The number of blocks along each axis.
    pub fn counts(&self) -> [usize; N] {
        std::array::from_fn(|axis| self.sizes[axis].div_ceil(self.block[axis]))
    }

    pub fn count(&self) -> usize {
        self.counts().iter().product()
    }

    /// The elements of a full block.
    pub fn volume(&self) -> usize {
        self.block.iter().product()
    }

    /// The row-major number of the block at a grid index, or of the nearest one.
    pub fn number(&self, index: [usize; N]) -> usize {
        self.counts().iter().zip(index).fold(0, |number, (count, at)| number * count + at.min(count - 1))
    }

    /// What the block with this row-major number covers.
    pub fn ranges(&self, mut number: usize) -> [Range<usize>; N] {
        let mut ranges = [const { 0..0 }; N];
        for (axis, count) in self.counts().into_iter().enumerate().rev() {
            let start = number % count * self.block[axis];
            ranges[axis] = start..self.sizes[axis].min(start + self.block[axis]);
            number /= count;
        }
        ranges
    }

    /// The next finer cut. Each stage names some axes and a grain; the first that still has blocks longer than
    /// its grain shortens the longest, to a multiple of the grain and by a sixteenth at least.
    pub fn finer(mut self, stages: &[(Range<usize>, usize)]) -> Option<Self> {
        let (axis, grain) = stages.iter().find_map(|(axes, grain)| {
            let longest = axes.clone().rev().max_by_key(|&axis| self.block[axis])?;
            (self.block[longest] > *grain).then_some((longest, *grain))
        })?;
        let most = (self.block[axis] * 15 / 16 / grain).max(1) * grain;
        self.block[axis] = self.sizes[axis].div_ceil(self.sizes[axis].div_ceil(most)).next_multiple_of(grain);
        Some(self)
    }

    /// This cut and all finer ones.
    pub fn refinements(self, stages: &[(Range<usize>, usize)]) -> Vec<Self> {
        std::iter::successors(Some(self), |cut| cut.finer(stages)).collect()
    }
}

/// The grid index that [`Graph::add_blocked`](crate::graph::Graph::add_blocked) hands out, as an array whose
/// entries a pattern can name.
pub(super) fn grid_index<const N: usize>(index: &[usize]) -> [usize; N] {
    index.try_into().expect("a grid index has an entry for each axis")
}

/// One axis, for a stage of [`Blocks::finer`].
pub(super) const fn only(axis: usize) -> Range<usize> {
    axis..axis + 1
}
