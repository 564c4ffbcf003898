//! Turns a plan into variables and compute sets.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::codelet::{BlockSizes, Convolve, ConvolveFields, Extent};
use super::plan::{CHANNELS, FILTERS, GROUPS, POSITIONS};
use super::{ConvPlan, Geometry};
use crate::error::Result;
use crate::graph::{Binding, Graph, Program, Tensor, Tiles};
use crate::kernels::blocks::{Blocks, grid_index};
use crate::kernels::gemm::{Scaling, SumFields, SumPartials};
use crate::kernels::operands::pieces;
use crate::target::TileId;
use crate::threshold::threshold;

/// A shared block is kept in pieces of at least this share of a tile, so that its users fetch few of them.
const PIECES_PER_TILE: usize = 64;

/// A block of the output.
struct OutputBlock {
    number: usize,
    ranges: [Range<usize>; 6],
    y: Tensor,
    /// One row for each sharer, if the plan has partial sums.
    partials: Option<Tensor>,
}

/// A plan, on the tiles that it was dealt.
pub(super) struct Placed<'a> {
    pub plan: &'a ConvPlan,
    pub tiles: &'a Tiles,
}

impl Placed<'_> {
    /// The tile that takes a block of the output and a block of the terms, by their numbers.
    fn tile(&self, output: usize, terms: usize) -> TileId {
        self.tiles.tile(self.plan.worker(output, terms))
    }

    /// A variable for the input, with each block on tiles that read it. `geometry` still has the unread inputs.
    pub(super) fn add_input(&self, graph: &mut Graph, name: &str, geometry: &Geometry) -> Result<Tensor> {
        let (shape, mut block) = (geometry.input_shape(), self.plan.outputs.block);
        for (axis, slide) in POSITIONS.zip(&geometry.slides) {
            block[axis] = (block[axis] * slide.stride).div_ceil(slide.spacing).min(shape[axis]);
        }
        // Where the output has filters, the input has channels.
        block[FILTERS] = self.plan.terms.block[CHANNELS];
        // The last block of outputs also gets all inputs beyond it, which under a wide filter are most.
        let (counts, mut last) = (self.plan.outputs.counts(), block);
        POSITIONS.for_each(|axis| last[axis] = shape[axis].saturating_sub((counts[axis] - 1) * block[axis]));
        let [last, each] = [last, block].map(|lens| lens.iter().product::<usize>());
        let is_lopsided = last > 2 * each && last * self.plan.problem.input.size() > self.piece_bytes();
        threshold!("conv", is_lopsided);
        if is_lopsided {
            return graph.add_spread(name, self.plan.problem.input, &shape);
        }
        let readers = counts[FILTERS];
        graph.add_blocked(name, self.plan.problem.input, &shape, &block, |at| {
            let [batch, depth, height, width, groups, channels] = grid_index(at);
            self.holders(block.iter().product(), readers, at.iter().sum(), |filters| {
                let output = self.plan.outputs.number([batch, depth, height, width, groups, filters]);
                self.tile(output, channels)
            })
        })
    }

    /// A variable for the weights, with each block on tiles that read it.
    pub(super) fn add_weights(&self, graph: &mut Graph, name: &str) -> Result<Tensor> {
        let Blocks { sizes, block } = self.weight_blocks();
        let [.., group_blocks, filter_blocks] = self.plan.outputs.counts();
        let turn = graph.variables.len();
        graph.add_blocked(name, self.plan.problem.input, &sizes, &block, |at| {
            let [groups, depth, height, width, channels, filters] = grid_index(at);
            let terms = self.plan.terms.number([depth, height, width, channels]);
            self.holders(block.iter().product(), self.weight_readers(), turn + terms + filters, |positions| {
                self.tile((positions * group_blocks + groups) * filter_blocks + filters, terms)
            })
        })
    }

    fn weight_blocks(&self) -> Blocks<6> {
        let join = |[.., groups, filters]: [usize; 6], [depth, height, width, channels]: [usize; 4]| {
            [groups, depth, height, width, channels, filters]
        };
        Blocks {
            sizes: join(self.plan.outputs.sizes, self.plan.terms.sizes),
            block: join(self.plan.outputs.block, self.plan.terms.block),
        }
    }

    /// The vertices that read each block of the weights.
    fn weight_readers(&self) -> usize {
        self.plan.outputs.counts()[..GROUPS].iter().product()
    }

    fn piece_bytes(&self) -> usize {
        (self.plan.problem.target.tile_bytes() / PIECES_PER_TILE).max(1)
    }

    fn holder_count(&self, len: usize, readers: usize) -> usize {
        (len * self.plan.problem.input.size()).div_ceil(self.piece_bytes()).min(readers)
    }

    /// The tiles that hold a block of `len` elements: some of its readers', evenly spaced from `turn` on.
    fn holders(
        &self,
        len: usize,
        readers: usize,
        turn: usize,
        tile: impl Fn(usize) -> TileId,
    ) -> Vec<TileId> {
        let count = self.holder_count(len, readers);
        (0..count).map(|holder| tile((turn * count + holder) % readers)).collect()
    }

    /// The tiles that finish and hold the parts of an output block.
    fn parts(&self, block: &OutputBlock) -> impl Iterator<Item = (TileId, Range<usize>)> {
        let (len, row) = (block.y.len(), block.ranges[GROUPS].len() * block.ranges[FILTERS].len());
        pieces(len, self.plan.part(len, row))
            .enumerate()
            .map(|(share, part)| (self.tile(block.number, share), part))
    }

    /// Weights that many tiles would each collect from many others are put in order once.
    fn arranged(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        name: &str,
        weights: &Tensor,
    ) -> Result<Tensor> {
        let (first, readers) = (weights.block(&self.weight_blocks().ranges(0))?, self.weight_readers());
        if readers < 4
            || self.plan.passes() > 1
            || graph.shares(&first)?.len() < 4 * self.holder_count(first.len(), readers)
        {
            return Ok(weights.clone());
        }
        let copy = self.add_weights(graph, &format!("{name} weights"))?;
        program.copy(weights, &copy)?;
        Ok(copy)
    }

    pub(super) fn add_passes(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        name: &str,
        x: &Tensor,
        weights: &Tensor,
    ) -> Result<Tensor> {
        let weights = self.arranged(graph, program, name, weights)?;
        let dtype = self.plan.problem.output;
        let y = graph.add_blocked(name, dtype, &self.plan.outputs.sizes, &self.plan.outputs.block, |at| {
            vec![self.tile(self.plan.outputs.number(grid_index(at)), 0)]
        })?;
        threshold!(
            "conv*",
            self.plan.outputs.count() > self.plan.blocks_per_pass(),
            self.plan.terms.count() > self.plan.sharers,
            self.plan.sharers > 1
        );
        if self.plan.outputs.count() > self.plan.blocks_per_pass() {
            program.discard(&y);
        }
        for numbers in pieces(self.plan.outputs.count(), self.plan.blocks_per_pass()) {
            let block = |number| {
                let ranges = self.plan.outputs.ranges(number);
                Ok(OutputBlock { number, y: y.block(&ranges)?, ranges, partials: None })
            };
            let mut blocks = numbers.map(block).collect::<Result<Vec<_>>>()?;
            if self.plan.has_partials() {
                self.add_partials(graph, name, &mut blocks)?;
            }
            for terms in pieces(self.plan.terms.count(), self.plan.sharers) {
                self.convolve(graph, program, name, [x, &weights], &blocks, terms)?;
            }
            if self.plan.has_partials() {
                self.add_up(graph, program, name, &blocks)?;
            }
        }
        Ok(y)
    }

    fn add_partials(&self, graph: &mut Graph, name: &str, blocks: &mut [OutputBlock]) -> Result<()> {
        let total = self.plan.sharers * blocks.iter().map(|block| block.y.len()).sum::<usize>();
        let all = graph.add_variable(&format!("{name} partials"), self.plan.problem.partials, &[total])?;
        let mut start = 0;
        for block in blocks {
            let len = self.plan.sharers * block.y.len();
            let rows = all.slice(0, start..start + len)?.reshape(&[self.plan.sharers, block.y.len()])?;
            let tiles = (0..).map(|share| self.tile(block.number, share));
            graph.map_ranges(&rows, tiles.zip(pieces(len, block.y.len())))?;
            block.partials = Some(rows);
            start += len;
        }
        Ok(())
    }

    /// One pass over some blocks of the terms.
    fn convolve(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        name: &str,
        [x, weights]: [&Tensor; 2],
        blocks: &[OutputBlock],
        numbers: Range<usize>,
    ) -> Result<()> {
        let set = graph.add_compute_set(name);
        let mut codelets = HashMap::new();
        for (block, number) in blocks.iter().flat_map(|block| numbers.clone().map(move |n| (block, n))) {
            let [batch, outputs @ .., groups, filters] = block.ranges.clone();
            let [taps @ .., channels] = self.plan.terms.ranges(number);
            let mut patch = [batch.clone(), 0..0, 0..0, 0..0, groups.clone(), channels.clone()];
            let extents = std::array::from_fn(|axis| {
                let slide = &self.plan.problem.geometry.slides[axis];
                let (inputs, lead) = slide.reads(&outputs[axis], &taps[axis]);
                let extent = Extent::new(slide, outputs[axis].len(), taps[axis].len(), inputs.len(), lead);
                patch[POSITIONS][axis] = inputs;
                extent
            });
            let out = match &block.partials {
                Some(rows) => rows.index(0, number % self.plan.sharers)?,
                None => block.y.clone(),
            };
            let codelet = Convolve {
                sizes: BlockSizes {
                    batch: batch.len() as u32,
                    groups: groups.len() as u32,
                    channels: channels.len() as u32,
                    filters: filters.len() as u32,
                },
                extents,
                input: x.dtype(),
                partials: self.plan.problem.partials,
                output: out.dtype(),
                resumes: numbers.start > 0,
            };
            let [depth, height, width] = taps;
            let tensors = ConvolveFields {
                patch: &x.block(&patch)?,
                weights: &weights.block(&[groups, depth, height, width, channels, filters])?,
                sums: &out,
            };
            let codelet = codelets.entry(codelet).or_insert_with(|| Arc::new(codelet));
            graph.add_named(set, self.tile(block.number, number), codelet, tensors)?;
        }
        program.execute(set);
        Ok(())
    }

    /// Some of the tiles that made a block's partial sums each finish a part of it, and keep that.
    fn add_up(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        name: &str,
        blocks: &[OutputBlock],
    ) -> Result<()> {
        let set = graph.add_compute_set(&format!("{name} sum"));
        let (partials, output) = (self.plan.problem.partials, self.plan.problem.output);
        let codelet = Arc::new(SumPartials { partials, output, scaling: Scaling::NONE });
        for (block, rows) in blocks.iter().filter_map(|block| Some((block, block.partials.as_ref()?))) {
            graph.map_ranges(&block.y, self.parts(block).skip(1))?;
            for (tile, part) in self.parts(block) {
                let terms = rows.slice(1, part.clone())?;
                let parts =
                    SumFields { partials: Binding::Whole(&terms), c: Binding::range(&block.y, &part) };
                graph.bind_named(set, tile, &codelet, parts)?;
            }
        }
        program.execute(set);
        Ok(())
    }
}
