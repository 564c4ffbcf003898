//! Products with one very short side, for which packing panels would cost more than the arithmetic.
//!
//! Each sum is still one chain of fused multiply-adds in the order of k, so the bits are those of the general path.

use super::microkernel::PANEL;
use super::{Product, Scaling};
use crate::graph::{Floats, FloatsMut, Worker};
use crate::kernels::lanes::CHUNK;
use crate::kernels::operands::pieces;
use crate::numeric::DType;
use crate::threshold::threshold;

/// Independent sums enough to hide the latency of a fused multiply-add.
const CHAINS: usize = 10;

impl Product {
    /// All three are row-major matrices, each from an offset in its field.
    pub fn run(
        &self,
        a: (Floats, usize),
        b: (Floats, usize),
        out: (&mut FloatsMut, usize),
        worker: &mut Worker,
        staging: &mut [f32],
    ) {
        let plain = self.partials == DType::F32 && !self.resumes;
        if plain && self.n == 1 {
            self.by_column(a, b, out, worker, staging);
        } else if plain && self.k > 0 && (self.k <= 2 || self.m == 1 && !self.n.is_multiple_of(PANEL)) {
            self.by_rows(a, b, out, worker, staging);
        } else {
            self.in_panels(a, b, out, worker, staging);
        }
    }

    /// B is one column: a few rows of A at a time are dotted with it.
    fn by_column(
        &self,
        (a, a_start): (Floats, usize),
        (b, b_start): (Floats, usize),
        (out, out_start): (&mut FloatsMut, usize),
        worker: &mut Worker,
        staging: &mut [f32],
    ) {
        let (b_buffer, a_buffer) = staging.split_at_mut(CHUNK);
        threshold!("gemm", self.m > CHAINS, self.k > CHUNK, self.m > CHAINS && self.k > CHUNK);
        for rows in pieces(self.m, CHAINS) {
            let mut sums = [0.0; CHAINS];
            for depths in pieces(self.k, CHUNK) {
                let column = b.load(b_start + depths.start..b_start + depths.end, b_buffer);
                let first = a_start + rows.start * self.k + depths.start;
                let (block, stride) = self.rows_of_a(a, first, rows.len(), depths.len(), a_buffer);
                sums = worker.simd.dispatch(
                    #[inline(always)]
                    || {
                        // Spare chains repeat the last row, and are not stored.
                        let (mut a_rows, mut sums) = ([column; CHAINS], sums);
                        for (chain, a_row) in a_rows.iter_mut().enumerate() {
                            *a_row = &block[chain.min(rows.len() - 1) * stride..][..column.len()];
                        }
                        for (k, &b) in column.iter().enumerate() {
                            for (sum, a_row) in sums.iter_mut().zip(a_rows) {
                                *sum = a_row[k].mul_add(b, *sum);
                            }
                        }
                        sums
                    },
                );
            }
            self.scaling.store(&mut sums[..rows.len()], out, out_start + rows.start, worker, a_buffer);
        }
    }

    /// One term to each sum, as in a weight update from one sample, goes straight into the result.
    fn outer(&self, column: &[f32], row: &[f32], out: &mut [f32], worker: &Worker) {
        let Scaling { alpha, beta } = self.scaling;
        worker.simd.dispatch(
            #[inline(always)]
            move || {
                for (out, &a) in out.chunks_exact_mut(row.len().max(1)).zip(column) {
                    for (out, &b) in out.iter_mut().zip(row) {
                        let scaled = alpha * a.mul_add(b, 0.0);
                        *out = if beta == 0.0 { scaled } else { beta.mul_add(*out, scaled) };
                    }
                }
            },
        );
    }

    /// Each row of the result is a sum of multiples of B's rows.
    fn by_rows(
        &self,
        (a, a_start): (Floats, usize),
        (b, b_start): (Floats, usize),
        (out, out_start): (&mut FloatsMut, usize),
        worker: &mut Worker,
        staging: &mut [f32],
    ) {
        if let (1, Some(a), Some(b), Some(out)) = (self.k, a.as_f32(), b.as_f32(), out.as_f32()) {
            let out = &mut out[out_start..][..self.m * self.n];
            return self.outer(&a[a_start..], &b[b_start..][..self.n], out, worker);
        }
        let (line, buffer) = staging.split_at_mut(CHUNK);
        threshold!("gemm", self.n > CHUNK && self.m > 1, self.n > CHUNK && self.k > 1);
        for row in 0..self.m {
            for columns in pieces(self.n, CHUNK) {
                let sums = &mut line[..columns.len()];
                for k in 0..self.k {
                    let (factor, first) =
                        (a.get(a_start + row * self.k + k), b_start + k * self.n + columns.start);
                    let terms = b.load(first..first + sums.len(), buffer);
                    worker.simd.dispatch(
                        #[inline(always)]
                        || add_multiple(sums, factor, terms, k == 0),
                    );
                }
                self.scaling.store(sums, out, out_start + row * self.n + columns.start, worker, buffer);
            }
        }
    }
}

#[inline(always)]
fn add_multiple(sums: &mut [f32], factor: f32, terms: &[f32], fresh: bool) {
    for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum = factor.mul_add(term, if fresh { 0.0 } else { *sum });
    }
}
