//! One tile's matrix product, for every codelet that needs one.

use super::microkernel::{Dense, PANEL, PanelRow, Sums, Terms, panels};
use crate::graph::{Floats, FloatsMut, Worker};
use crate::kernels::operands::pieces;
use crate::numeric::DType;
use crate::target::{MATRIX_UNIT_DEPTH, Target, VERTEX_LAUNCH_CYCLES};
use crate::threshold::threshold;

// Blocks for the host's caches; they change no result under nearest rounding.
const BLOCK_ROWS: usize = 144;
const BLOCK_PANELS: usize = 8;
const BLOCK_DEPTH: usize = 16 * MATRIX_UNIT_DEPTH;

/// The 512 bytes that the matrix unit holds, at one vector a cycle.
const BLOCK_LOAD_CYCLES: u64 = 64;
/// Starting the workers and filling the pipeline. On the hardware, a vertex with one block takes 332 cycles
/// besides its rows, launch included.
pub(crate) const START_CYCLES: u64 = 332 - VERTEX_LAUNCH_CYCLES - BLOCK_LOAD_CYCLES;

/// `out = alpha * sum + beta * out`, in f32. With `beta` 0 the old value is not read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scaling {
    pub alpha: f32,
    pub beta: f32,
}

impl Scaling {
    pub const NONE: Self = Self { alpha: 1.0, beta: 0.0 };

    /// Stores scaled `sums` from `start` on. `buffer` is at least as long.
    pub fn store(
        self,
        sums: &mut [f32],
        out: &mut FloatsMut,
        start: usize,
        worker: &mut Worker,
        buffer: &mut [f32],
    ) {
        let Self { alpha, beta } = self;
        if let (true, Some(out)) = (beta != 0.0, out.as_f32()) {
            let out = &mut out[start..][..sums.len()];
            return worker.simd.dispatch(
                #[inline(always)]
                move || {
                    for (out, &sum) in out.iter_mut().zip(&*sums) {
                        *out = beta.mul_add(*out, alpha * sum);
                    }
                },
            );
        }
        if beta != 0.0 {
            let old = out.current().load(start..start + sums.len(), buffer);
            let sums = &mut *sums;
            worker.simd.dispatch(
                #[inline(always)]
                move || {
                    for (sum, &old) in sums.iter_mut().zip(old) {
                        *sum = beta.mul_add(old, alpha * *sum);
                    }
                },
            );
        } else if alpha != 1.0 {
            sums.iter_mut().for_each(|sum| *sum *= alpha);
        }
        out.write(start, sums, worker);
    }
}

/// `[m, k]` times `[k, n]`. Each sum takes its terms in order; with narrow partials it is rounded to their type after
/// every 16 terms and after the last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Product {
    pub m: usize,
    pub k: usize,
    pub n: usize,
    pub partials: DType,
    /// Whether the sums go on from what the output holds, instead of from zero.
    pub resumes: bool,
    pub scaling: Scaling,
}

impl Product {
    /// The general path of [`Product::run`].
    pub(super) fn in_panels(
        &self,
        (a, a_start): (Floats, usize),
        (b, b_start): (Floats, usize),
        (out, out_start): (&mut FloatsMut, usize),
        worker: &mut Worker,
        staging: &mut [f32],
    ) {
        let to_cache_line = staging.as_ptr().align_offset(size_of::<PanelRow>());
        let staging = staging[to_cache_line..].as_chunks_mut::<PANEL>().0;
        let (room, rest) = staging.split_at_mut(BLOCK_DEPTH * BLOCK_PANELS);
        let (own_sums, widened) = rest.split_at_mut(BLOCK_ROWS * BLOCK_PANELS);
        // Sums that need no finishing are taken where they are to stay.
        let is_final = self.partials == DType::F32 && self.scaling == Scaling::NONE && self.k > 0;

        let (tall, wide, deep) = (self.m > BLOCK_ROWS, self.n > BLOCK_PANELS * PANEL, self.k > BLOCK_DEPTH);
        threshold!("gemm", tall, wide, deep, tall && wide, tall && deep, wide && deep);
        threshold!("gemm", tall && self.resumes, wide && self.resumes, deep && self.resumes);
        threshold!("gemm", tall && out_start > 0, wide && out_start > 0, deep && out_start > 0);
        threshold!("gemm", tall && is_final, wide && is_final, deep && is_final);
        threshold!(
            "gemm",
            tall && a.as_f32().is_none(),
            wide && b.as_f32().is_none(),
            deep && a.as_f32().is_none()
        );
        threshold!("gemm", tall && self.scaling.beta != 0.0, deep && self.partials != DType::F32);
        for rows in pieces(self.m, BLOCK_ROWS) {
            for columns in pieces(self.n, BLOCK_PANELS * PANEL) {
                let (height, width, count) = (rows.len(), columns.len(), columns.len().div_ceil(PANEL));
                let row_start = |row: usize| out_start + (rows.start + row) * self.n + columns.start;
                let mut add_all = |values: &mut [PanelRow], step, worker: &mut Worker| {
                    let mut sums = Sums { values, rows: height, panels: count, step };
                    for depths in pieces(self.k, BLOCK_DEPTH) {
                        let (first, depth) = (a_start + rows.start * self.k + depths.start, depths.len());
                        let (values, stride) =
                            self.rows_of_a(a, first, height, depth, widened.as_flattened_mut());
                        let first = b_start + depths.start * self.n + columns.start;
                        let (b, b_step) = panels(b, first, self.n, [depth, width], room);
                        let (a, fresh) =
                            (Dense { values, stride, depth }, depths.start == 0 && !self.resumes);
                        self.add_terms(Terms { a, b, b_step, fresh }, &mut sums, worker);
                    }
                };
                if let Some(out) = out.as_f32().filter(|_| is_final && self.n.is_multiple_of(PANEL)) {
                    threshold!("gemm", rows.start > 0, columns.start > 0, self.resumes && rows.start > 0);
                    add_all(out[row_start(0)..].as_chunks_mut().0, self.n / PANEL, worker);
                    continue;
                }
                let sums = &mut own_sums[..height * count];
                if self.resumes || self.k == 0 {
                    sums.fill([0.0; PANEL]);
                }
                // Rows that lie as the result's do are read and stored as one.
                let (run, len) = if self.n == width && width == count * PANEL {
                    (sums.len(), height * width)
                } else {
                    (count, width)
                };
                threshold!(
                    "gemm",
                    self.resumes && rows.start > 0 && run > count,
                    self.resumes && rows.start > 0 && run == count
                );
                for (row, sums) in sums.chunks_mut(run).enumerate().filter(|_| self.resumes) {
                    out.current().read(row_start(row), &mut sums.as_flattened_mut()[..len]);
                }
                add_all(sums, count, worker);
                for (row, sums) in sums.chunks_mut(run).enumerate() {
                    let sums = &mut sums.as_flattened_mut()[..len];
                    self.scaling.store(sums, out, row_start(row), worker, room.as_flattened_mut());
                }
            }
        }
    }

    /// A block of A as f32, with the distance between its rows.
    pub(super) fn rows_of_a<'b>(
        &self,
        a: Floats<'b>,
        first: usize,
        rows: usize,
        depth: usize,
        buffer: &'b mut [f32],
    ) -> (&'b [f32], usize) {
        match a.as_f32() {
            Some(values) => return (&values[first..], self.k),
            None if depth == self.k => a.read(first, &mut buffer[..rows * depth]),
            None => {
                (0..rows).for_each(|row| a.read(first + row * self.k, &mut buffer[row * depth..][..depth]))
            }
        }
        (buffer, depth)
    }

    fn add_terms(&self, all: Terms<Dense>, sums: &mut Sums, worker: &mut Worker) {
        if self.partials == DType::F32 {
            return all.accumulate(worker.simd, sums);
        }
        threshold!("gemm", all.a.depth > MATRIX_UNIT_DEPTH);
        for pass in pieces(all.a.depth, MATRIX_UNIT_DEPTH) {
            let a = Dense { values: &all.a.values[pass.start..], depth: pass.len(), ..all.a };
            let (b, fresh) = (&all.b[pass.start * all.b_step..], all.fresh && pass.start == 0);
            Terms { a, b, fresh, ..all }.accumulate(worker.simd, sums);
            worker.round_to(self.partials, sums.values.as_flattened_mut());
        }
    }

    /// [`Product::cycles`], after putting both operands in the matrix unit's order: a vector is read in one cycle and
    /// written in the next. A convolution reads its windows in place, and an LSTM's weights are laid out once, so neither
    /// pays for that.
    pub fn cycles_with_ordering(&self, input: DType, target: Target) -> u64 {
        2 * ((self.m + self.n) * self.k).div_ceil(target.vector_width(input)) as u64
            + self.cycles(input, target)
    }

    /// The device's cycles. The matrix unit loads a block of one operand, 16 wide and 32 bytes deep, and streams
    /// the other past it; the codelet holds whichever operand makes that cheaper.
    pub fn cycles(&self, input: DType, target: Target) -> u64 {
        let depth = 32 / input.charged_as().size();
        let per_row = (PANEL * depth) as u64 / target.matrix_rate(input, self.partials);
        let streaming = |held: usize, streamed: usize| {
            (held.div_ceil(PANEL) * self.k.div_ceil(depth).max(1)) as u64
                * (BLOCK_LOAD_CYCLES + streamed as u64 * per_row)
        };
        START_CYCLES + streaming(self.n, self.m).min(streaming(self.m, self.n))
    }
}
