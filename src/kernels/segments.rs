//! Rows that are too long for a tile, cut into segments.
//!
//! A kernel sweeps over its operands a few times. A sweep evaluates a formula at each element, given some statistics of
//! its row. It either folds the values into further statistics, or stores them as the result. So nothing else of the
//! operands' size is held.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::lanes::{Accumulators, CHUNK, Numbers};
use super::operands::pieces;
use super::passes::{Passes, even_piece};
use super::{Reduction, reduce};
use crate::error::Result;
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Graph, Linear, Program, Tensor, Worker};
use crate::numeric::{DType, math};
use crate::target::{Target, TileId};
use crate::threshold::threshold;

/// A segment's least length. Below this, its code outweighs its elements.
const LEAST_ELEMENTS: usize = 32;

/// A sweep over `O` operands, each with all the rows, that knows `S` statistics of each row.
///
/// `formula` takes a row's statistics, and gives the function of an element's operands and of its column. A statistic
/// is f32, or else u32, which the formula gets as the bits of an f32.
pub(super) struct Sweep<'a, F, const S: usize, const O: usize> {
    pub name: &'static str,
    pub statistics: [&'a Tensor; S],
    pub operands: [&'a Tensor; O],
    /// The issue slots that the formula takes for each vector.
    pub slots: u8,
    pub formula: F,
}

/// A formula that gives `N` values for each element.
pub(super) trait Formula<const S: usize, const O: usize, const N: usize>:
    Copy + Send + Sync + 'static
{
    fn of_row(&self, statistics: [f32; S]) -> impl Fn([f32; O], usize) -> [f32; N];
}

impl<F, G, const S: usize, const O: usize, const N: usize> Formula<S, O, N> for F
where
    F: Fn([f32; S]) -> G + Copy + Send + Sync + 'static,
    G: Fn([f32; O], usize) -> [f32; N],
{
    #[inline(always)]
    fn of_row(&self, statistics: [f32; S]) -> impl Fn([f32; O], usize) -> [f32; N] {
        self(statistics)
    }
}

pub(super) struct Segments {
    rows: usize,
    len: usize,
    width: usize,
    /// The numbers of each tile's segments, which count through the rows.
    tiles: Vec<(TileId, Range<usize>)>,
}

impl Segments {
    /// Neither size is 0.
    pub fn new(graph: &mut Graph, rows: usize, len: usize) -> Self {
        let target = graph.target();
        // Below about the square root, joining a row's segments would take longer than sweeping one.
        let busy = (rows * len).div_ceil(target.tiles()).max(2 * len.isqrt());
        let width = even_piece(len, busy.min(target.memory_budget() / 64).max(LEAST_ELEMENTS));
        let count = rows * len.div_ceil(width);
        threshold!("softmax* layer_norm* loss", width > CHUNK, count > target.tiles(), rows > 1);
        let tiles = graph.spread_ranges(Linear::default().grain(1).minimum(1), DType::F32, count);
        Self { rows, len, width, tiles }
    }

    fn per_row(&self) -> usize {
        self.len.div_ceil(self.width)
    }

    /// The row-major index of a segment's first element.
    fn start(&self, segment: usize) -> usize {
        segment / self.per_row() * self.len + segment % self.per_row() * self.width
    }

    /// A variable with all the rows, whose segments lie on their tiles.
    pub fn add_variable(
        &self,
        graph: &mut Graph,
        name: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor> {
        let tensor = graph.add_variable(name, dtype, shape)?;
        let ranges = self.tiles.iter().map(|(tile, own)| (*tile, self.start(own.start)..self.start(own.end)));
        graph.map_ranges(&tensor, ranges)?;
        Ok(tensor)
    }

    /// The sum of each of the formula's values over each row, in f32.
    pub fn sums<F: Formula<S, O, N>, const S: usize, const O: usize, const N: usize>(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        sweep: Sweep<F, S, O>,
    ) -> Result<[Tensor; N]> {
        self.fold(graph, program, sweep, Outcome::Sum)
    }

    /// Likewise the greatest, or NaN if any is.
    pub fn maxima<F: Formula<S, O, N>, const S: usize, const O: usize, const N: usize>(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        sweep: Sweep<F, S, O>,
    ) -> Result<[Tensor; N]> {
        self.fold(graph, program, sweep, Outcome::Maximum)
    }

    /// Stores the formula's values in variables from [`Segments::add_variable`].
    pub fn store<F: Formula<S, O, N>, const S: usize, const O: usize, const N: usize>(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        sweep: Sweep<F, S, O>,
        results: [&Tensor; N],
    ) -> Result<()> {
        self.add_passes(graph, program, sweep, Outcome::Elements, results, &results)
    }

    fn fold<F: Formula<S, O, N>, const S: usize, const O: usize, const N: usize>(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        sweep: Sweep<F, S, O>,
        outcome: Outcome,
    ) -> Result<[Tensor; N]> {
        let partials = graph.add_variable(sweep.name, DType::F32, &[self.rows, self.per_row(), N])?;
        graph.map_ranges(
            &partials,
            self.tiles.iter().map(|(tile, own)| (*tile, own.start * N..own.end * N)),
        )?;
        let each = |all: &Tensor| std::array::from_fn(|n| all.index(all.rank() - 1, n).expect("there are N"));
        let results: [Tensor; N] = each(&partials);
        self.add_passes(graph, program, sweep, outcome, results.each_ref(), &[&partials])?;
        let reduction = if outcome == Outcome::Sum { Reduction::Sum } else { Reduction::Max };
        Ok(each(&reduce(graph, program, reduction, &partials, &[1])?))
    }

    /// `results` are views of all of `filled`.
    fn add_passes<F: Formula<S, O, N>, const S: usize, const O: usize, const N: usize>(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        Sweep { name, statistics, operands, slots, formula }: Sweep<F, S, O>,
        outcome: Outcome,
        results: [&Tensor; N],
        filled: &[&Tensor],
    ) -> Result<()> {
        let codelet = |first: usize| Segment {
            name,
            formula,
            slots,
            outcome,
            first: first as u32,
            statistics: statistics.map(Tensor::dtype),
            operands: operands.map(Tensor::dtype),
            results: results.map(Tensor::dtype),
        };
        let codelets: Vec<_> = (0..self.len).step_by(self.width).map(codelet).map(Arc::new).collect();
        let mut passes = Passes::new(graph, name);
        for (tile, segment) in self.tiles.iter().flat_map(|(tile, own)| own.clone().map(move |n| (*tile, n)))
        {
            let (row, elements) = (segment / self.per_row(), self.start(segment)..self.start(segment + 1));
            let written = if outcome == Outcome::Elements { elements.clone() } else { segment..segment + 1 };
            let bindings = [
                &statistics.map(|all| Binding::Range(all, row, row + 1))[..],
                &operands.map(|all| Binding::range(all, &elements)),
                &results.map(|all| Binding::range(all, &written)),
            ];
            let set = passes.next(graph, tile);
            graph.bind_vertex(set, tile, &codelets[segment % self.per_row()], &bindings.concat())?;
        }
        passes.finish(program, filled);
        Ok(())
    }
}

/// What becomes of a formula's values.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Sum,
    Maximum,
    Elements,
}

/// Its fields are the statistics, the operands and the results.
struct Segment<F, const S: usize, const O: usize, const N: usize> {
    name: &'static str,
    formula: F,
    slots: u8,
    outcome: Outcome,
    /// The column of its first element.
    first: u32,
    statistics: [DType; S],
    operands: [DType; O],
    results: [DType; N],
}

impl<F: Formula<S, O, N>, const S: usize, const O: usize, const N: usize> Codelet for Segment<F, S, O, N> {
    fn name(&self) -> String {
        let types: Vec<_> = self.operands.iter().chain(&self.results).map(DType::to_string).collect();
        format!("{}<{}>", self.name, types.join(", "))
    }

    fn fields(&self) -> Vec<Field> {
        [
            &self.statistics.map(|dtype| Field::input("statistic", dtype))[..],
            &self.operands.map(|dtype| Field::input("operand", dtype)),
            &self.results.map(|dtype| Field::output("result", dtype)),
        ]
        .concat()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let mut statistics = [0.0; S];
        for (field, statistic) in statistics.iter_mut().enumerate() {
            *statistic = bytemuck::pod_read_unaligned(fields.bytes(field)?);
        }
        let formula = self.formula.of_row(statistics);
        let (inputs, outputs) = fields.staging().as_chunks_mut::<CHUNK>().0.split_at_mut(O);
        let (inputs, outputs) = (&mut inputs[..O], &mut outputs[..N]);
        let mut results = SmallVec::<[_; 4]>::new();
        (S + O..S + O + N).try_for_each(|field| fields.floats_mut(field).map(|out| results.push(out)))?;
        let is_sum = self.outcome == Outcome::Sum;
        let join = move |a: f32, b: f32| if is_sum { a + b } else { math::max(a, b) };
        let mut folds = [(); N].map(|()| Accumulators::new(if is_sum { 0.0 } else { f32::NEG_INFINITY }));
        for run in pieces(Numbers::of(fields, S)?.len(), CHUNK) {
            let (len, column) = (run.len().min(CHUNK), self.first as usize + run.start);
            for (field, input) in (S..).zip(&mut *inputs) {
                fields.floats(field)?.read(run.start, &mut input[..len]);
            }
            worker.simd.dispatch(
                #[inline(always)]
                || {
                    for at in 0..len {
                        let values = formula(std::array::from_fn(|n| inputs[n][at]), column + at);
                        (0..N).for_each(|n| outputs[n][at] = values[n]);
                    }
                },
            );
            for ((output, result), fold) in outputs.iter().zip(&mut results).zip(&mut folds) {
                match self.outcome {
                    Outcome::Elements => result.write(run.start, &output[..len], worker),
                    Outcome::Sum => fold.add(&output[..len], |a, b| a + b),
                    Outcome::Maximum => fold.add(&output[..len], math::max),
                }
            }
        }
        if self.outcome != Outcome::Elements {
            results
                .iter_mut()
                .zip(folds)
                .for_each(|(result, fold)| result.write(0, &[fold.finish(join)], worker));
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        const SETUP_CYCLES: u64 = 20;
        SETUP_CYCLES + u64::from(self.slots) * lengths[S].div_ceil(target.vector_width(DType::F32)) as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
