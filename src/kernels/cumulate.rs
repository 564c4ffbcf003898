//! Running sums, products and log-sum-exps along an axis.
//!
//! Tiles take whole rows. If that would leave most of them idle, a row is cut into shares: each tile joins its share
//! into a total, one tile runs over the totals, and each then runs over its share, starting from all before it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::jobs::{Grid, room, useful_tiles};
use super::lanes::{CHUNK, Lane, Numbers, NumbersMut, lane_type, with_lane};
use super::operands::pieces;
use super::signature::{Signature, signature};
use crate::error::{Error, Result};
use crate::graph::{Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker};
use crate::numeric::{DType, math};
use crate::target::Target;
use crate::threshold::threshold;

/// What each result makes of the terms up to its own. Floats are joined in f32, and integers in 64 bits, which wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cumulation {
    /// Their sum.
    Sum,
    /// Their product.
    Product,
    /// `ln` of the sum of their exponentials, for floats. It is `m + log1p(r)`, where `m` is the greatest term so far
    /// and `r` the sum of `exp(x - m)` over the others, so nothing overflows.
    LogSumExp,
}

impl Cumulation {
    pub(crate) fn check_type(self, what: &str, dtype: DType) -> Result<()> {
        dtype.check_computable(what)?;
        if dtype == DType::Bool || self == Self::LogSumExp && !dtype.is_float() {
            return Err(Error::dtype(what, format!("it is not defined on {dtype}")));
        }
        Ok(())
    }
}

/// Joins each element of `x` with all that come before it along `axis`.
pub fn cumulate(
    graph: &mut Graph,
    program: &mut Program,
    cumulation: Cumulation,
    x: &Tensor,
    axis: usize,
) -> Result<Tensor> {
    let (name, dtype, target) = (&format!("Cumulative{cumulation:?}"), x.dtype(), graph.target());
    graph.check_tensor(x)?;
    cumulation.check_type(name, dtype)?;
    if axis >= x.rank() {
        return Err(Error::shape(name, format!("{x:?} has no axis {axis}")));
    }
    if x.is_empty() {
        return graph.add_spread(name, dtype, x.shape());
    }
    let (moved, len) = (x.move_axis(axis, x.rank() - 1)?, x.shape()[axis]);
    let (rows, wanted) = (x.len() / len, useful_tiles(target, x.len()));
    let terms = moved.reshape(&[rows, len])?;
    // Past the square root, the run over the totals would be the longer one; unless memory forces it.
    let for_memory = (len * dtype.size()).div_ceil(room(target));
    let share = len.div_ceil((wanted / rows).min(len.isqrt()).max(for_memory));
    let block = [rows.div_ceil(wanted).min(room(target) / (share * dtype.size())).max(1), share];
    threshold!("cumulate", share < len, block[0] > 1, share < len && block[0] < rows, len > u16::MAX.into());

    let grid = Grid::new(graph, [rows, len], block);
    let whole = Running { cumulation, input: dtype, output: dtype, rows: 1, carries: false };
    let carries = if share < len {
        let shape = [rows, grid.count(1)];
        let totals =
            grid.add_variable(graph, &format!("{name} totals"), lane_type(dtype), [shape, [block[0], 1]])?;
        program.discard(&totals);
        grid.jobs.run(graph, program, &format!("{name} shares"), |graph, set, tile, job| {
            let ([rows, columns], [_, share]) = (grid.ranges(job), grid.place(job));
            let codelet = Arc::new(Running { output: totals.dtype(), rows: rows.len(), ..whole });
            let (terms, out) =
                (terms.block(&[rows.clone(), columns])?, totals.block(&[rows, share..share + 1])?);
            graph.add_named(set, tile, &codelet, RunningFields { terms: &terms, carries: None, out: &out })
        })?;
        Some(run_over_totals(graph, program, cumulation, &totals)?)
    } else {
        None
    };

    let result = grid.add_variable(graph, name, dtype, [[rows, len], block])?;
    program.discard(&result);
    grid.jobs.run(graph, program, name, |graph, set, tile, job| {
        let (ranges, [_, share]) = (grid.ranges(job), grid.place(job));
        let before = carries.as_ref().filter(|_| share > 0);
        let before = before.map(|all| all.block(&[ranges[0].clone(), share - 1..share])).transpose()?;
        let codelet = Arc::new(Running { rows: ranges[0].len(), carries: before.is_some(), ..whole });
        let (terms, out) = (terms.block(&ranges)?, result.block(&ranges)?);
        graph.add_named(
            set,
            tile,
            &codelet,
            RunningFields { terms: &terms, carries: before.as_ref(), out: &out },
        )
    })?;
    result.reshape(moved.shape())?.move_axis(x.rank() - 1, axis)
}

/// A row has a total for each share, which is few enough for one tile.
fn run_over_totals(
    graph: &mut Graph,
    program: &mut Program,
    cumulation: Cumulation,
    totals: &Tensor,
) -> Result<Tensor> {
    let (name, dtype) = (&format!("Cumulative{cumulation:?} carries"), totals.dtype());
    let (shape, block) = ([totals.shape()[0], totals.shape()[1]], [1, totals.shape()[1]]);
    let grid = Grid::new(graph, shape, block);
    let carries = grid.add_variable(graph, name, dtype, [shape, block])?;
    let codelet = Arc::new(Running { cumulation, input: dtype, output: dtype, rows: 1, carries: false });
    program.discard(&carries);
    grid.jobs.run(graph, program, name, |graph, set, tile, row| {
        let (terms, out) = (totals.index(0, row)?, carries.index(0, row)?);
        graph.add_named(set, tile, &codelet, RunningFields { terms: &terms, carries: None, out: &out })
    })?;
    Ok(carries)
}

/// Runs over each row of `[rows, terms]`. It gives every result, or the last if its output has room for no more.
#[derive(Clone, Copy)]
struct Running {
    cumulation: Cumulation,
    input: DType,
    output: DType,
    rows: usize,
    /// Whether each row starts from a value of its own.
    carries: bool,
}

signature! {
    struct RunningFields for Running(self) {
        terms: input(self.input),
        carries: input(lane_type(self.input)) if self.carries,
        out: output(self.output),
    }
}

impl Running {
    /// The state starts as `empty`, takes each term through `join`, and gives a result through `result`.
    fn run_on<L: Lane, S: Copy>(
        &self,
        fields: &mut Fields,
        worker: &mut Worker,
        empty: S,
        join: impl Fn(S, L) -> S,
        result: impl Fn(S) -> L,
    ) -> Result<(), Fault> {
        let field = self.positions();
        let (terms, mut out) = (Numbers::of(fields, field.terms)?, NumbersMut::of(fields, field.out)?);
        let carries = field.carries.map(|at| Numbers::of(fields, at)).transpose()?;
        let (len, gives_all) = (terms.len() / self.rows, out.current().len() == terms.len());
        let buffer = L::buffers(fields.staging());
        for row in 0..self.rows {
            let mut state = carries.map_or(empty, |carries| join(empty, carries.get(row)));
            for part in pieces(len, CHUNK) {
                threshold!("cumulate", part.start > 0);
                let (start, values) = (row * len + part.start, &mut buffer[..part.len()]);
                L::read(&terms, start, values);
                if gives_all {
                    for value in values.iter_mut() {
                        state = join(state, *value);
                        *value = result(state);
                    }
                    L::write(&mut out, start, values, worker);
                } else {
                    state = values.iter().fold(state, |state, &value| join(state, value));
                }
            }
            if !gives_all {
                L::write(&mut out, row, &[result(state)], worker);
            }
        }
        Ok(())
    }
}

/// Takes a term into the greatest so far and the sum of `exp(x - greatest)` over the others.
fn join_exponential((greatest, rest): (f32, f32), term: f32) -> (f32, f32) {
    if term > greatest {
        (term, (1.0 + rest) * math::exp(greatest - term))
    } else if term.is_infinite() {
        // It weighs nothing, or the result is infinite already.
        (greatest, rest)
    } else {
        (greatest, rest + math::exp(term - greatest))
    }
}

impl Codelet for Running {
    fn name(&self) -> String {
        format!("Running{:?}<{}, {}>", self.cumulation, self.input, self.output)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        match self.cumulation {
            Cumulation::Sum => {
                with_lane!(self.input, L => self.run_on(fields, worker, L::NO_TERM, L::plus, |y| y))
            }
            Cumulation::Product => {
                with_lane!(self.input, L => self.run_on(fields, worker, L::from(true), L::times, |y| y))
            }
            Cumulation::LogSumExp => {
                let result = |(greatest, rest): (f32, f32)| greatest + math::through_f64(libm::log1p, rest);
                self.run_on(fields, worker, (f32::NEG_INFINITY, 0.0), join_exponential, result)
            }
        }
    }

    fn cycles(&self, lengths: &[usize], _: Target) -> u64 {
        let slots = if self.cumulation == Cumulation::LogSumExp { 12 } else { 2 };
        slots * lengths[self.positions().terms] as u64
    }

    fn uses_all_workers(&self) -> bool {
        self.rows > 1
    }
}
