//! What the two step codelets share. Each works on a slab, a run of its block's live rows, widened to f32.

use super::Lstm;

use crate::graph::{Floats, FloatsMut, Worker};
use crate::kernels::gemm::{Product, Scaling};
use crate::kernels::operands::pieces;
use crate::numeric::{Overflow, Rounding};
use crate::target::Target;
use crate::threshold::threshold;

/// No step holds more slabs than this in its working memory.
const SLABS: usize = 19;

/// The part of a block that a step works on at once.
#[derive(Clone, Copy)]
pub(super) struct Slab {
    pub rows: usize,
    pub units: usize,
}

impl Slab {
    /// As many rows of so many units as leave most of a tile free, and one at least.
    pub fn new(units: usize, target: Target) -> Self {
        let elements = target.memory_budget() / 4 / (SLABS * size_of::<f32>());
        Self { rows: (elements / units).max(1), units }
    }

    /// Its elements, in a block of so many rows.
    pub fn len(self, rows: usize) -> usize {
        self.rows.min(rows) * self.units
    }
}

/// Takes `N` buffers of `len` elements from the front of `room`.
pub(super) fn take<'a, const N: usize>(room: &mut &'a mut [f32], len: usize) -> [&'a mut [f32]; N] {
    std::array::from_fn(|_| room.split_off_mut(..len).expect("a step declares the slabs that it takes"))
}

/// Stores values that are already rounded; an empty field stands for a tensor that is not wanted. This draws no
/// noise, so what is saved has no bearing on any other result.
pub(super) fn keep(field: &mut FloatsMut, start: usize, values: &[f32], worker: &mut Worker) {
    if field.current().is_empty() {
        return;
    }
    let modes = (worker.rounding, worker.overflow);
    (worker.rounding, worker.overflow) = (Rounding::Nearest, Overflow::Infinity);
    field.write(start, values, worker);
    (worker.rounding, worker.overflow) = modes;
}

pub(super) fn fill(field: &mut FloatsMut, value: f32, worker: &mut Worker) {
    let values = [value; 256];
    threshold!("lstm_forward", field.current().len() > values.len());
    for run in pieces(field.current().len(), values.len()) {
        keep(field, run.start, &values[..run.len()], worker);
    }
}

/// `out[i] = formula(out[i], a[i], b[i])`.
#[inline(always)]
pub(super) fn combine(out: &mut [f32], a: &[f32], b: &[f32], formula: impl Fn(f32, f32, f32) -> f32) {
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = formula(*out, a, b);
    }
}

/// A block's peephole weights, `[3, units]`, or nothing.
pub(super) struct Peepholes<'a> {
    pub weights: Floats<'a>,
    pub units: usize,
}

impl Peepholes<'_> {
    pub const FORGET: usize = 0;
    pub const INPUT: usize = 1;
    pub const OUTPUT: usize = 2;

    /// Adds one gate's weights times `values` to `sums`, row by row.
    pub fn add(&self, gate: usize, values: &[f32], sums: &mut [f32], room: &mut [f32]) {
        if !self.weights.is_empty() {
            let weights = self.weights.load(gate * self.units..(gate + 1) * self.units, room);
            for (sums, values) in sums.chunks_mut(self.units).zip(values.chunks(self.units)) {
                combine(sums, weights, values, |sum, weight, value| sum + weight * value);
            }
        }
    }
}

impl Lstm {
    pub(super) fn product(&self, m: usize, k: usize, n: usize, beta: f32) -> Product {
        Product { m, k, n, partials: self.partials, resumes: false, scaling: Scaling { alpha: 1.0, beta } }
    }

    /// The step that comes at `position` in the forward pass.
    pub(super) fn step_at(&self, position: usize) -> usize {
        if self.cell.reverse { self.steps - 1 - position } else { position }
    }
}
