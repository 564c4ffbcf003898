//! One tile's matrix product, for every codelet that needs one.

use std::ops::Range;

use super::microkernel::{PANEL, PanelRow, ROWS, accumulate};
use crate::graph::{Floats, FloatsMut, Worker};
use crate::kernels::operands::pieces;
use crate::numeric::DType;
use crate::target::{MATRIX_UNIT_DEPTH, Target, VERTEX_LAUNCH_CYCLES};

// Blocks for the host's caches; they change no result under nearest rounding.
const BLOCK_ROWS: usize = 24 * ROWS;
const BLOCK_COLUMNS: usize = 16 * PANEL;
const BLOCK_DEPTH: usize = 16 * MATRIX_UNIT_DEPTH;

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

/// `[m, k]` times `[k, n]`. Each sum takes its terms in order; with f16 partials it is rounded to f16 after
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

/// Fills `panel[i][j]` with B's element at row `rows.start + i` and column `columns.start + j`.
pub(crate) type Packer<'a> = &'a mut dyn FnMut(Range<usize>, Range<usize>, &mut [PanelRow]);

impl Product {
    /// `a` and `out` are row-major matrices, each from an offset in its field.
    pub fn run(
        &self,
        (a, a_start): (Floats, usize),
        pack_b: Packer,
        (out, out_start): (&mut FloatsMut, usize),
        worker: &mut Worker,
        scratch: &mut [f32],
    ) {
        let to_cache_line = scratch.as_ptr().align_offset(size_of::<PanelRow>());
        let (panel, rest) = scratch[to_cache_line..].as_chunks_mut::<PANEL>().0.split_at_mut(BLOCK_DEPTH);
        let (lines, rest) = rest.split_at_mut(2 * BLOCK_COLUMNS / PANEL);
        let (all_sums, widened) = rest.split_at_mut(BLOCK_ROWS * BLOCK_COLUMNS / PANEL);
        let (line, old) = lines.split_at_mut(BLOCK_COLUMNS / PANEL);

        for rows in pieces(self.m, BLOCK_ROWS) {
            for columns in pieces(self.n, BLOCK_COLUMNS) {
                // The sums lie panel by panel, so that each call of the microkernel has one run of them.
                let (height, panels) = (rows.len(), columns.len().div_ceil(PANEL));
                let sums = &mut all_sums[..height * panels];
                let row_start = |row: usize| out_start + (rows.start + row) * self.n + columns.start;
                if self.resumes {
                    line.fill([0.0; PANEL]);
                    for row in 0..height {
                        out.current().read(row_start(row), &mut line.as_flattened_mut()[..columns.len()]);
                        (0..panels).for_each(|panel| sums[panel * height + row] = line[panel]);
                    }
                } else if self.k == 0 {
                    sums.fill([0.0; PANEL]);
                }
                for depths in pieces(self.k, BLOCK_DEPTH) {
                    let first = a_start + rows.start * self.k + depths.start;
                    let a = self.rows_of_a(a, first, height, depths.len(), widened.as_flattened_mut());
                    let panel = &mut panel[..depths.len()];
                    for (sums, start) in sums.chunks_mut(height).zip(columns.clone().step_by(PANEL)) {
                        if start + PANEL > self.n {
                            panel.fill([0.0; PANEL]);
                        }
                        pack_b(depths.clone(), start..self.n.min(start + PANEL), panel);
                        self.add_terms(a, panel, sums, depths.start == 0 && !self.resumes, worker);
                    }
                }
                for row in 0..height {
                    (0..panels).for_each(|panel| line[panel] = sums[panel * height + row]);
                    let line = &mut line.as_flattened_mut()[..columns.len()];
                    self.scaling.store(line, out, row_start(row), worker, old.as_flattened_mut());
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

    fn add_terms(
        &self,
        (a, stride): (&[f32], usize),
        panel: &[PanelRow],
        sums: &mut [PanelRow],
        fresh: bool,
        worker: &mut Worker,
    ) {
        if self.partials == DType::F32 {
            return accumulate(worker.simd, a, stride, panel, sums, fresh);
        }
        for pass in pieces(panel.len(), MATRIX_UNIT_DEPTH) {
            accumulate(
                worker.simd,
                &a[pass.start..],
                stride,
                &panel[pass.clone()],
                sums,
                fresh && pass.start == 0,
            );
            worker.round_to(self.partials, sums.as_flattened_mut());
        }
    }

    /// The packer of a row-major B that starts at `start`.
    pub fn dense<'b>(
        &self,
        b: Floats<'b>,
        start: usize,
    ) -> impl FnMut(Range<usize>, Range<usize>, &mut [PanelRow]) + use<'b> {
        let n = self.n;
        move |rows, columns, panel| {
            let starts = rows.map(|row| start + row * n + columns.start);
            match (b.as_f32(), columns.len()) {
                (Some(b), PANEL) => {
                    panel.iter_mut().zip(starts).for_each(|(row, at)| row.copy_from_slice(&b[at..at + PANEL]))
                }
                (_, width) => {
                    panel.iter_mut().zip(starts).for_each(|(row, at)| b.read(at, &mut row[..width]))
                }
            }
        }
    }

    /// The device's cycles. The matrix unit loads a block of one operand, 16 wide and 32 bytes deep, and streams
    /// the other past it; the codelet holds whichever operand makes that cheaper.
    pub fn cycles(&self, input: DType, target: Target) -> u64 {
        /// Loading a block, restarting the workers and filling the pipeline. On the hardware, a vertex with one
        /// block takes 332 cycles besides its rows, launch included.
        const BLOCK_LOAD_CYCLES: u64 = 332 - VERTEX_LAUNCH_CYCLES;
        let depth = 32 / input.size();
        let per_row = (PANEL * depth) as u64 / target.matrix_rate(input, self.partials);
        let streaming = |held: usize, streamed: usize| {
            (held.div_ceil(PANEL) * self.k.div_ceil(depth).max(1)) as u64
                * (BLOCK_LOAD_CYCLES + streamed as u64 * per_row)
        };
        streaming(self.n, self.m).min(streaming(self.m, self.n))
    }
}
