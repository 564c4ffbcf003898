//! Reductions over any set of axes.
//!
//! The input is viewed as outputs by terms. Tiles take blocks of outputs; if that would leave most of them idle,
//! the terms are shared out too, and a second step joins the partial results. A tile that has no room for its whole
//! block takes a few outputs at a time.

mod codelets;

use std::ops::Range;
use std::sync::Arc;

use codelets::{ArgMax, ArgMaxFields, Reduce, ReduceFields, Stage};
use serde::{Deserialize, Serialize};

use super::blocks::grid_index;
use super::cost::room;
use super::lanes::lane_type;
use super::operands::pieces;
use super::passes::{Passes, even_piece, pass_room};
use crate::error::{Error, Result};
use crate::graph::{Binding, ComputeSet, Graph, Program, Tensor, Tiles};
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
        let shares = Step { name: &format!("{name} shares"), terms: &[&terms], results: &[&partials] };
        shares.add(graph, program, split.parts(), |graph, set, tile, outputs, (share, range)| {
            let out = partials.slice(0, outputs.clone())?.index(1, share)?;
            let terms = block(&terms, [&outputs, &range], by_columns)?;
            graph.add_named(set, tile, &first, ReduceFields { terms: &terms, results: &out })
        })?;
        last = Reduce { by_columns: true, input: partials.dtype(), ..last };
        terms = partials;
    }
    let (codelet, finish) = (Arc::new(last), Step { name: &name, terms: &[&terms], results: &[&result] });
    finish.add(graph, program, split.finishes(&terms), |graph, set, tile, outputs, (_, all)| {
        let terms = block(&terms, [&outputs, &all], last.by_columns)?;
        let parts =
            ReduceFields { terms: Binding::Whole(&terms), results: Binding::range(&result, &outputs) };
        graph.bind_named(set, tile, &codelet, parts)
    })?;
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
        let shares = Step { name: "ArgMax shares", terms: &[&split.terms], results: &[&maxima, &positions] };
        shares.add(graph, program, split.parts(), |graph, set, tile, outputs, (share, terms)| {
            let codelet = Arc::new(ArgMax { dtype: x.dtype(), stage: Stage::Partial(terms.start as u32) });
            let own = |partials: &Tensor| partials.slice(0, outputs.clone())?.index(1, share);
            let terms = split.terms.block(&[outputs.clone(), terms])?;
            let tensors = ArgMaxFields {
                terms: &terms,
                positions: &own(&positions)?,
                maxima: Some(&own(&maxima)?),
                candidates: None,
            };
            graph.add_named(set, tile, &codelet, tensors)
        })?;
        (finalists, candidates) = (maxima, Some(positions));
    }
    let stage = if candidates.is_some() { Stage::Final } else { Stage::Whole };
    let codelet = Arc::new(ArgMax { dtype: finalists.dtype(), stage });
    let terms = Vec::from_iter([&finalists].into_iter().chain(&candidates));
    let finish = Step { name: "ArgMax", terms: &terms, results: &[&result] };
    finish.add(graph, program, split.finishes(&finalists), |graph, set, tile, outputs, _| {
        let terms = finalists.slice(0, outputs.clone())?;
        let candidates = candidates.as_ref().map(|all| all.slice(0, outputs.clone())).transpose()?;
        let parts = ArgMaxFields {
            terms: Binding::Whole(&terms),
            positions: Binding::range(&result, &outputs),
            maxima: None,
            candidates: candidates.as_ref().map(Binding::Whole),
        };
        graph.bind_named(set, tile, &codelet, parts)
    })?;
    Ok(result)
}

/// The number of a share of the terms, and its range.
type TermShare = (usize, Range<usize>);

/// One stage of a reduction, which fills `results` from tensors of `[outputs, terms]`.
struct Step<'a> {
    name: &'a str,
    terms: &'a [&'a Tensor],
    results: &'a [&'a Tensor],
}

impl Step<'_> {
    /// Has `add_vertex` add each tile's outputs and share, in as many pieces of the outputs as it has room for.
    fn add(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        parts: impl Iterator<Item = (TileId, Range<usize>, TermShare)>,
        add_vertex: impl Fn(&mut Graph, ComputeSet, TileId, Range<usize>, TermShare) -> Result<()>,
    ) -> Result<()> {
        let (room, size) =
            (pass_room(graph, self.terms), self.terms.iter().map(|x| x.dtype().size()).sum::<usize>());
        let mut passes = Passes::new(graph, self.name);
        for (tile, outputs, share) in parts {
            let most = room / (share.1.len() * size).max(1);
            for piece in pieces(outputs.len(), even_piece(outputs.len(), most)) {
                let set = passes.next(graph, tile);
                add_vertex(
                    graph,
                    set,
                    tile,
                    outputs.start + piece.start..outputs.start + piece.end,
                    share.clone(),
                )?;
            }
        }
        threshold!("reduce*", passes.are_several());
        passes.finish(program, self.results);
        Ok(())
    }
}

/// Which tile takes which outputs and terms.
struct Split {
    /// `[outputs, terms]`.
    terms: Tensor,
    shape: Vec<usize>,
    block: usize,
    shares: Vec<Range<usize>>,
    tiles: Tiles,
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
        let (size, light) = (x.dtype().size(), graph.target().tile_bytes() / 8 + 1);
        let wanted = total.div_ceil(LEAST_TERMS.max((2 * total.isqrt()).min(light / size))).clamp(1, tiles);
        let block = outputs.div_ceil(wanted).max(1).next_multiple_of(grain);
        let blocks = outputs.div_ceil(block).max(1);
        // Past the square root, the second step would be the longer one; unless memory forces it.
        let for_memory = (block.min(outputs) * count * size).div_ceil(light);
        let side_by_side = (wanted / blocks).min(count.isqrt().max(for_memory)).max(1);
        // The terms of one output must fit a tile, even if the shares then have to take turns.
        let sharers = side_by_side.max(count.div_ceil((room(graph.target()) / 2 / size).max(LEAST_TERMS)));
        let shares: Vec<_> = pieces(count, count.div_ceil(sharers).max(1)).collect();
        threshold!("reduce*", blocks > 1, sharers > 1, sharers > side_by_side);
        let tiles = graph.deal_tiles(blocks * shares.len().max(1));
        Ok(Self { terms, shape, block, shares, tiles })
    }

    fn tile(&self, block: usize, share: usize) -> TileId {
        self.tiles.tile(block * self.shares.len().max(1) + share)
    }

    fn blocks(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        pieces(self.terms.shape()[0], self.block).enumerate()
    }

    /// The tile that finishes each block of outputs.
    fn homes(&self) -> impl Iterator<Item = (TileId, Range<usize>)> {
        self.blocks().map(|(block, outputs)| (self.tile(block, 0), outputs))
    }

    /// [`Split::homes`], each with all of `terms`.
    fn finishes(&self, terms: &Tensor) -> impl Iterator<Item = (TileId, Range<usize>, TermShare)> {
        self.homes().map(|(tile, outputs)| (tile, outputs, (0, 0..terms.shape()[1])))
    }

    /// The tile, outputs and share of each partial result.
    fn parts(&self) -> impl Iterator<Item = (TileId, Range<usize>, TermShare)> {
        self.blocks().flat_map(move |(block, outputs)| {
            let shares = self.shares.iter().cloned().enumerate();
            shares.map(move |share| (self.tile(block, share.0), outputs.clone(), share))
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
