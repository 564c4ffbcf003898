//! Linear maps along one axis that are known at compile time, in which each result has only a few terms.

use super::node::Node;
use super::steps::{or_zero, tabulated};
use crate::error::{Result, check_limit};
use crate::kernels::Reduction;
use crate::model::TensorId;
use crate::numeric::DType;

const MAX_TAPS: usize = 1 << 24;

/// For each index of the result, the indices that it reads, with their weights.
pub(super) struct Taps(Vec<Vec<(usize, f64)>>);

impl Taps {
    /// Finding the taps of a result takes at most `effort` steps. Those of weight 0 are left out.
    pub fn new(results: usize, effort: usize, taps: impl Fn(usize) -> Vec<(usize, f64)>) -> Result<Self> {
        let what = || "the number of terms along one axis".into();
        check_limit(results as u128 * effort.max(1) as u128, MAX_TAPS, what)?;
        let weighty = |result| taps(result).into_iter().filter(|tap| tap.1 != 0.0).collect();
        Ok(Self((0..results).map(weighty).collect()))
    }

    /// Whether each result is a copy of one element.
    pub fn only_copy(&self) -> bool {
        self.0.iter().all(|taps| matches!(taps[..], [(_, 1.0)]))
    }

    /// Unless all weights are 1, `x` must be in f32.
    pub fn apply(&self, node: &mut Node, x: TensorId, axis: usize) -> Result<TensorId> {
        let (shape, results) = (node.model.shape(x)?.to_vec(), self.0.len());
        let with_axis = |lengths: &[usize]| [&shape[..axis], lengths, &shape[axis + 1..]].concat();
        let (dtype, most) = (node.model.dtype(x)?, self.0.iter().map(Vec::len).max().unwrap_or(0));
        if most == 0 {
            return node.model.full(dtype, &with_axis(&[results]), 0.0);
        }
        if self.only_copy() {
            if self.0.iter().map(|taps| taps[0].0).eq(0..shape[axis]) {
                return Ok(x);
            }
            let indices = tabulated(node, DType::I32, &[results], |result| self.0[result][0].0 as f64)?;
            return node.model.gather(x, indices, axis);
        }
        let tap = |at: usize| self.0[at % results].get(at / results);
        let spread = [&[most, results], &vec![1; shape.len() - 1 - axis][..]].concat();
        let indices = tabulated(node, DType::I32, &spread[..2], |at| tap(at).map_or(0, |tap| tap.0) as f64)?;
        let mut terms = node.model.gather(x, indices, axis)?;
        // A weight of 0 would make NaN of an infinity.
        if self.0.iter().any(|taps| taps.len() < most) {
            let is_read = tabulated(node, DType::Bool, &spread, |at| tap(at).is_some().into())?;
            terms = or_zero(node, is_read, terms)?;
        }
        if self.0.iter().flatten().any(|tap| tap.1 != 1.0) {
            let weights = tabulated(node, DType::F32, &spread, |at| tap(at).map_or(0.0, |tap| tap.1))?;
            terms = node.model.mul(terms, weights)?;
        }
        let sum = if dtype == DType::Bool { Reduction::Max } else { Reduction::Sum };
        node.model.reduce(sum, terms, Some(&[axis]), false)
    }
}
