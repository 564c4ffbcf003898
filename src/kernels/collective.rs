//! Collectives across replicas.
//!
//! The links only move rows between replicas; tiles do the combining. An all-reduce is a reduce-scatter and then
//! an all-gather, so each result is worked out once and all members get the same bits, even under stochastic
//! rounding. Every member rounds equally many values, so their generators advance alike.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::lanes::{CHUNK, Lane, Numbers, NumbersMut, with_lane};
use super::operands::{RowSplit, pieces};
use super::signature::{Signature, signature};
use crate::error::{Error, Result};
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker};
use crate::numeric::DType;
use crate::target::Target;
use crate::threshold::threshold;

/// How the members' values are combined, in the members' order. Floats accumulate in f32, and integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Collective {
    /// The sum.
    Add,
    /// The sum divided by the number of members, before narrowing.
    Mean,
    /// The product.
    Mul,
    /// The least; NaN if any is.
    Min,
    /// The greatest; NaN if any is.
    Max,
    /// 1 if none is 0, and else 0.
    And,
    /// 0 if all are 0, and else 1.
    Or,
    /// The sum of the squares.
    SumOfSquares,
}

/// Which replicas take part in a collective together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Groups {
    size: Option<usize>,
    stride: usize,
}

impl Groups {
    /// One group of all replicas.
    pub const ALL: Self = Self { size: None, stride: 1 };

    /// Groups of `size` neighbouring replicas.
    pub fn consecutive(size: usize) -> Self {
        Self::strided(size, 1)
    }

    /// Groups of `size` replicas that are `stride` apart. `size * stride` must divide the replica count.
    pub fn strided(size: usize, stride: usize) -> Self {
        Self { size: Some(size), stride }
    }

    /// The number of members in each group.
    pub(crate) fn members(self, replicas: usize) -> Result<usize> {
        let size = self.size.unwrap_or(replicas);
        if !replicas.is_multiple_of(size.saturating_mul(self.stride)) {
            let cause = format!("groups of {size}, {} apart, do not divide {replicas} replicas", self.stride);
            return Err(Error::invalid("collective", cause));
        }
        Ok(size)
    }
}

/// Gives every member the elementwise combination of all members' `x`.
pub fn all_reduce(
    graph: &mut Graph,
    program: &mut Program,
    op: Collective,
    x: &Tensor,
    groups: Groups,
) -> Result<Tensor> {
    let share = reduce_scatter(graph, program, op, x, groups)?;
    let shape = [groups.members(graph.replicas())?, share.len()];
    let result = graph.add_like("all-reduce", x.dtype(), x)?;
    let padding = graph.add_spread("all-reduce padding", x.dtype(), &[shape[0] * shape[1] - x.len()])?;
    let rows = Tensor::concat(&[result.flatten(), padding], 0)?.reshape(&shape)?;
    program.all_to_all(&share.broadcast(&shape)?, &rows, groups.stride)?;
    Ok(result)
}

/// Gives each member its share of the flattened combination. Shares are equal, and filled up with zeros.
pub fn reduce_scatter(
    graph: &mut Graph,
    program: &mut Program,
    op: Collective,
    x: &Tensor,
    groups: Groups,
) -> Result<Tensor> {
    let (members, dtype) = (groups.members(graph.replicas())?, x.dtype());
    dtype.check_computable(format_args!("collective {op:?}"))?;
    if dtype == DType::Bool
        && !matches!(op, Collective::And | Collective::Or | Collective::Min | Collective::Max)
    {
        return Err(Error::dtype(format!("collective {op:?}"), "it is not defined on bool"));
    }
    threshold!("collective", [x.len()] > u16::MAX);
    threshold!("collective", [members, groups.stride, graph.replicas() / members / groups.stride] > u8::MAX);
    let len = x.len().div_ceil(members);
    let mut parts = vec![x.flatten()];
    if members * len > x.len() {
        parts.push(graph.add_scalar(dtype, 0.0)?.broadcast(&[members * len - x.len()])?);
    }
    let split = RowSplit::new(graph, len, members);
    let share = split.add_variable(graph, "reduce-scatter", dtype, &[len], 1)?;
    let arrivals = graph.add_variable("reduce-scatter arrivals", dtype, &[members, len])?;
    for (tile, range) in &split.0 {
        graph.map_to_tile(&arrivals.slice(1, range.clone())?, *tile)?;
    }
    program.all_to_all(&Tensor::concat(&parts, 0)?.reshape(&[members, len])?, &arrivals, groups.stride)?;

    let (set, codelet) = (graph.add_compute_set("reduce-scatter"), Arc::new(Combine { op, dtype }));
    for (tile, range) in &split.0 {
        let rows = arrivals.slice(1, range.clone())?;
        let parts = CombineFields { rows: Binding::Whole(&rows), out: Binding::range(&share, range) };
        graph.bind_named(set, *tile, &codelet, parts)?;
    }
    program.execute(set);
    Ok(share)
}

/// Gives every member all members' `x`, along a new first axis.
pub fn all_gather(graph: &mut Graph, program: &mut Program, x: &Tensor, groups: Groups) -> Result<Tensor> {
    let shape = [&[groups.members(graph.replicas())?], x.shape()].concat();
    let result = graph.add_spread("all-gather", x.dtype(), &shape)?;
    program.all_to_all(&x.broadcast(&shape)?, &result, groups.stride)?;
    Ok(result)
}

/// Combines the rows of `[members, len]`.
struct Combine {
    op: Collective,
    dtype: DType,
}

impl Combine {
    fn run_on<L: Lane>(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (rows, mut out) = (Numbers::of(fields, field.rows)?, NumbersMut::of(fields, field.out)?);
        let (results, buffer) = L::buffers(fields.staging()).split_at_mut(CHUNK);
        let len = out.current().len();
        let term = |x: L| match self.op {
            Collective::And | Collective::Or => L::from(x != L::default()),
            Collective::SumOfSquares => x.times(x),
            _ => x,
        };
        let join = |a: L, b: L| match self.op {
            Collective::Add | Collective::Mean | Collective::SumOfSquares => a.plus(b),
            Collective::Mul => a.times(b),
            Collective::Min | Collective::And => a.lesser(b),
            Collective::Max | Collective::Or => a.greater(b),
        };
        threshold!("collective", len > CHUNK, rows.len() / len.max(1) > u8::MAX.into());
        for range in pieces(len, CHUNK) {
            let results = &mut results[..range.len()];
            for (member, start) in (range.start..rows.len()).step_by(len).enumerate() {
                for (result, &x) in results.iter_mut().zip(L::load(&rows, start, &mut buffer[..range.len()]))
                {
                    *result = if member == 0 { term(x) } else { join(*result, term(x)) };
                }
            }
            if self.op == Collective::Mean {
                results.iter_mut().for_each(|sum| *sum = sum.over(rows.len() / len));
            }
            L::write(&mut out, range.start, results, worker);
        }
        Ok(())
    }
}

signature! {
    struct CombineFields for Combine(self) {
        rows: input(self.dtype),
        out: output(self.dtype),
    }
}

impl Codelet for Combine {
    fn name(&self) -> String {
        format!("Combine{:?}<{}>", self.op, self.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        with_lane!(self.dtype, L => self.run_on::<L>(fields, worker))
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        lengths[self.positions().rows].div_ceil(target.vector_width(self.dtype)) as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
