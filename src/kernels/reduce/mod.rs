//! Reductions over any set of axes.
//!
//! The input is viewed as outputs by terms. Tiles take blocks of outputs; if that would leave most of them idle,
//! the terms are shared out too, and a second step joins the partial results.

mod codelets;

use std::ops::Range;
use std::sync::Arc;

use codelets::{ArgMax, ArgMaxFields, Reduce, ReduceFields, Stage};
use serde::{Deserialize, Serialize};

use super::blocks::grid_index;
use super::lanes::lane_type;
use super::operands::pieces;
use crate::error::{Error, Result};
use crate::graph::{Binding, Graph, Program, Tensor};
use crate::numeric::DType;
use crate::target::TileId;
use crate::threshold::threshold;

/// A tile's least share, in terms. Below this, a second step costs more than it saves.
const LEAST_TERMS: usize = 128;
/// The fewest neighbouring columns worth fetching together.
const COLUMN_GRAIN: usize = 8;

/// How terms are combined. Floats accumulate in f32, and integers in 64 bits, which wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reduction {
    /// The sum; 0 of nothing.
    Sum,
    /// The sum divided by the count, before narrowing. Of nothing it is NaN, or 0 for integers.
    Mean,
    /// The greatest, or NaN if any term is; of nothing, the least value of the type.
    Max,
    /// The least, or NaN if any term is; of nothing, the greatest value of the type.
    Min,
}

/// Reduces `x` over `axes`, which are dropped from its shape. No axes reduce nothing.
pub fn reduce(
    graph: &mut Graph,
    program: &mut Program,
    reduction: Reduction,
    x: &Tensor,
    axes: &[usize],
) -> Result<Tensor> {
    let (name, dtype) = (format!("Reduce{reduction:?}"), x.dtype());
    if dtype == DType::Bool && matches!(reduction, Reduction::Sum | Reduction::Mean) {
        return Err(Error::dtype(name, "it is not defined on bool"));
    }
    // The last axis is usually the contiguous one, so blocks keep it last.
    let by_columns = x.rank() > 0 && !axes.contains(&(x.rank() - 1));
    let split = Split::new(graph, &name, x, axes, if by_columns { COLUMN_GRAIN } else { 1 })?;
    let result = split.add_result(graph, &name, dtype)?;
    let divisor = (reduction == Reduction::Mean).then_some(split.terms.shape()[1]);
    let mut last = Reduce { reduction, by_columns, input: dtype, output: dtype, divisor };
    let mut terms = split.terms.clone();
    let block = |terms: &Tensor, ranges: [&Range<usize>; 2], by_columns| {
        let block = terms.block(&ranges.map(Range::clone))?;
        if by_columns { block.transpose() } else { Ok(block) }
    };

    if split.shares.len() > 1 {
        let partials = split.add_partials(graph, &format!("{name} partials"), lane_type(dtype))?;
        let first = Arc::new(Reduce { output: partials.dtype(), divisor: None, ..last });
        let set = graph.add_compute_set(&format!("{name} shares"));
        for (tile, outputs, share) in split.parts() {
            let out = partials.slice(0, outputs.clone())?.index(1, share)?;
            let terms = block(&terms, [&outputs, &split.shares[share]], by_columns)?;
            graph.add_named(set, tile, &first, ReduceFields { terms: &terms, results: &out })?;
        }
        program.execute(set);
        last = Reduce { by_columns: true, input: partials.dtype(), ..last };
        terms = partials;
    }
    let (set, codelet) = (graph.add_compute_set(&name), Arc::new(last));
    for (tile, outputs) in split.homes() {
        let terms = block(&terms, [&outputs, &(0..terms.shape()[1])], last.by_columns)?;
        let parts =
            ReduceFields { terms: Binding::Whole(&terms), results: Binding::range(&result, &outputs) };
        graph.bind_named(set, tile, &codelet, parts)?;
    }
    program.execute(set);
    Ok(result)
}

/// The u32 position of the first maximum over `axes`, counted in row-major order among them. NaN is the
/// largest value, and nothing gives 0.
pub fn argmax(graph: &mut Graph, program: &mut Program, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
    let split = Split::new(graph, "ArgMax", x, axes, 1)?;
    let result = split.add_result(graph, "ArgMax", DType::U32)?;
    let (mut finalists, mut candidates) = (split.terms.clone(), None);
    if split.shares.len() > 1 {
        let maxima = split.add_partials(graph, "ArgMax maxima", lane_type(x.dtype()))?;
        let positions = split.add_partials(graph, "ArgMax candidates", DType::U32)?;
        let set = graph.add_compute_set("ArgMax shares");
        for (tile, outputs, share) in split.parts() {
            let terms = split.shares[share].clone();
            let codelet = Arc::new(ArgMax { dtype: x.dtype(), stage: Stage::Partial(terms.start as u32) });
            let own = |partials: &Tensor| partials.slice(0, outputs.clone())?.index(1, share);
            let terms = split.terms.block(&[outputs.clone(), terms])?;
            let tensors = ArgMaxFields {
                terms: &terms,
                positions: &own(&positions)?,
                maxima: Some(&own(&maxima)?),
                candidates: None,
            };
            graph.add_named(set, tile, &codelet, tensors)?;
        }
        program.execute(set);
        (finalists, candidates) = (maxima, Some(positions));
    }
    let stage = if candidates.is_some() { Stage::Final } else { Stage::Whole };
    let (set, codelet) =
        (graph.add_compute_set("ArgMax"), Arc::new(ArgMax { dtype: finalists.dtype(), stage }));
    for (tile, outputs) in split.homes() {
        let terms = finalists.slice(0, outputs.clone())?;
        let candidates = candidates.as_ref().map(|all| all.slice(0, outputs.clone())).transpose()?;
        let parts = ArgMaxFields {
            terms: Binding::Whole(&terms),
            positions: Binding::range(&result, &outputs),
            maxima: None,
            candidates: candidates.as_ref().map(Binding::Whole),
        };
        graph.bind_named(set, tile, &codelet, parts)?;
    }
    program.execute(set);
    Ok(result)
}

/// Which tile takes which outputs and terms.
struct Split {
    /// `[outputs, terms]`.
    terms: Tensor,
    shape: Vec<usize>,
    block: usize,
    shares: Vec<Range<usize>>,
    first_tile: usize,
    tiles: usize,
}

impl Split {
    fn new(graph: &mut Graph, what: &str, x: &Tensor, axes: &[usize], grain: usize) -> Result<Self> {
        graph.check_tensor(x)?;
        x.dtype().check_computable(what)?;
        let (reduced, kept): (Vec<_>, Vec<_>) = (0..x.rank()).partition(|axis| axes.contains(axis));
        if reduced.len() != axes.len() {
            return Err(Error::shape(what, format!("{axes:?} are not distinct axes of {:?}", x.shape())));
        }
        let lens = |axes: &[usize]| axes.iter().map(|&axis| x.shape()[axis]).collect::<Vec<_>>();
        let shape = lens(&kept);
        let (outputs, count): (usize, usize) = (shape.iter().product(), lens(&reduced).iter().product());
        let terms = x.permute(&[kept, reduced].concat())?.reshape(&[outputs, count])?;

        let tiles = graph.target().tiles();
        threshold!("reduce*", [outputs, count] > u16::MAX);
        // Past about the square root, a further tile saves fewer cycles than its messages and code are worth.
        let total = outputs * count.max(1);
        let wanted = total.div_ceil(LEAST_TERMS.max(2 * total.isqrt())).clamp(1, tiles);
        let block = outputs.div_ceil(wanted).max(1).next_multiple_of(grain);
        let blocks = outputs.div_ceil(block).max(1);
        // Past the square root, the second step would be the longer one; unless memory forces it.
        let for_memory =
            (block.min(outputs) * count * x.dtype().size()).div_ceil(graph.target().tile_bytes() / 8 + 1);
        let sharers = (wanted / blocks).min(count.isqrt().max(for_memory)).max(1);
        let shares: Vec<_> = pieces(count, count.div_ceil(sharers).max(1)).collect();
        threshold!("reduce*", blocks > 1, sharers > 1);
        let first_tile = graph.take_tiles(blocks * shares.len().max(1));
        Ok(Self { terms, shape, block, shares, first_tile, tiles })
    }

    fn tile(&self, block: usize, share: usize) -> TileId {
        TileId::new((self.first_tile + block * self.shares.len().max(1) + share) % self.tiles)
    }

    fn blocks(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        pieces(self.terms.shape()[0], self.block).enumerate()
    }

    /// The tile that finishes each block of outputs.
    fn homes(&self) -> impl Iterator<Item = (TileId, Range<usize>)> {
        self.blocks().map(|(block, outputs)| (self.tile(block, 0), outputs))
    }

    /// The tile, outputs and share of each partial result.
    fn parts(&self) -> impl Iterator<Item = (TileId, Range<usize>, usize)> {
        self.blocks().flat_map(move |(block, outputs)| {
            (0..self.shares.len()).map(move |share| (self.tile(block, share), outputs.clone(), share))
        })
    }

    fn add_result(&self, graph: &mut Graph, name: &str, dtype: DType) -> Result<Tensor> {
        let result = graph.add_variable(name, dtype, &self.shape)?;
        graph.map_ranges(&result, self.homes())?;
        Ok(result)
    }

    /// `[outputs, shares]`, with each part on the tile that makes it.
    fn add_partials(&self, graph: &mut Graph, name: &str, dtype: DType) -> Result<Tensor> {
        let shape = [self.shares.len(), self.terms.shape()[0]];
        let home = |at: &[usize]| {
            let [share, block] = grid_index(at);
            vec![self.tile(block, share)]
        };
        graph.add_blocked(name, dtype, &shape, &[1, self.block], home)?.transpose()
    }
}
