//! Sharing out the work of a kernel that is written outside this crate.

use std::ops::Range;
use std::sync::Arc;

use super::operands::{RowSplit, scaled};
use crate::error::{Error, Result};
use crate::graph::{Binding, Codelet, ComputeSet, Graph, Tensor};
use crate::numeric::DType;
use crate::target::TileId;

/// Rows dealt out to tiles, for a kernel whose codelet takes whole rows.
///
/// A row is a run of elements in row-major order, so tensors with rows of different lengths can share one deal.
/// The deal never depends on where the operands lie. A tile's rows must fit its memory.
#[derive(Debug)]
pub struct RowShares {
    split: RowSplit,
    rows: usize,
}

impl RowShares {
    /// Deals out `rows` rows of about `row_len` elements of work each. Short rows go to fewer tiles, and those are
    /// the ones that hold least so far.
    pub fn new(graph: &mut Graph, rows: usize, row_len: usize) -> Self {
        Self { split: RowSplit::new(graph, rows, row_len), rows }
    }

    /// Each tile that takes part, with its rows.
    pub fn iter(&self) -> impl Iterator<Item = (TileId, Range<usize>)> + '_ {
        self.split.0.iter().cloned()
    }

    /// A variable whose rows lie on their tiles, so that writing it needs no exchange.
    pub fn add_variable(
        &self,
        graph: &mut Graph,
        name: &str,
        dtype: DType,
        shape: &[usize],
    ) -> Result<Tensor> {
        let len = shape.iter().fold(1, |len: usize, &size| len.saturating_mul(size));
        self.split.add_variable(graph, name, dtype, shape, self.row_len(name, len, shape)?)
    }

    /// Adds a vertex on each tile. Its first fields are that tile's rows of each tensor in `shared`, and the others
    /// are the tensors in `whole`.
    pub fn add_vertices<C: Codelet>(
        &self,
        graph: &mut Graph,
        set: ComputeSet,
        codelet: &Arc<C>,
        shared: &[&Tensor],
        whole: &[&Tensor],
    ) -> Result<()> {
        let row_len = |tensor: &&Tensor| self.row_len(&codelet.name(), tensor.len(), tensor.shape());
        let row_lens = shared.iter().map(row_len).collect::<Result<Vec<_>>>()?;
        self.iter().try_for_each(|(tile, rows)| {
            let parts =
                shared.iter().zip(&row_lens).map(|(all, &len)| Binding::range(all, &scaled(&rows, len)));
            let bindings: Vec<_> = parts.chain(whole.iter().map(|all| Binding::Whole(all))).collect();
            graph.bind_vertex(set, tile, codelet, &bindings)
        })
    }

    fn row_len(&self, what: &str, len: usize, shape: &[usize]) -> Result<usize> {
        if !len.is_multiple_of(self.rows) {
            return Err(Error::shape(what, format!("{shape:?} does not divide into {} rows", self.rows)));
        }
        Ok(len.checked_div(self.rows).unwrap_or(0))
    }
}

/// Adds a vertex on each tile that holds a part of `shared[0]`, for a codelet that treats each element alone.
///
/// Its first fields are the elements of each tensor in `shared` at the indices of that part, all in one order that is
/// not specified. These tensors must have one shape. The other fields are the tensors in `whole`. Put the result
/// first, made by [`Graph::add_like`], and nothing moves that is already in place.
pub fn add_elementwise_vertices<C: Codelet>(
    graph: &mut Graph,
    set: ComputeSet,
    codelet: &Arc<C>,
    shared: &[&Tensor],
    whole: &[&Tensor],
) -> Result<()> {
    let first =
        shared.first().ok_or_else(|| Error::invalid(codelet.name(), "there is no tensor to share out"))?;
    if let Some(other) = shared.iter().find(|other| other.shape() != first.shape()) {
        return Err(Error::shape(codelet.name(), format!("{first:?} and {other:?} differ in shape")));
    }
    graph.shares(first)?.iter().try_for_each(|share| {
        let parts = shared.iter().map(|all| Binding::Share(all, share));
        let bindings: Vec<_> = parts.chain(whole.iter().map(|all| Binding::Whole(all))).collect();
        graph.bind_vertex(set, share.tile, codelet, &bindings)
    })
}
