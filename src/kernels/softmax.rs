//! Softmax and log-softmax along one axis, with their gradients.
//!
//! A tile takes whole rows. Rows too long for that are cut into segments, and keep the same formulas.

use std::sync::Arc;

use super::lanes::fold;
use super::long_rows::LongRows;
use super::operands::{RowSplit, check_float, check_operand, scaled};
use super::signature::{Signature, signature};
use crate::error::{Error, Result};
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker, working_room};
use crate::numeric::{DType, Simd, math};
use crate::target::Target;
use crate::threshold::threshold;

/// `e / sum(e)` for `e = exp(x - max(x))`.
pub fn softmax(graph: &mut Graph, program: &mut Program, x: &Tensor, axis: usize) -> Result<Tensor> {
    along_axis(graph, program, Kind::Softmax, &[x], axis)
}

/// `d - ln(1 + rest)` for `d = x - max(x)`, where `rest` is the sum of `exp(d)` without the maximum's own 1. The
/// logarithm is within 7u however small `rest` is, so a result near 0 keeps its digits.
pub fn log_softmax(graph: &mut Graph, program: &mut Program, x: &Tensor, axis: usize) -> Result<Tensor> {
    along_axis(graph, program, Kind::LogSoftmax, &[x], axis)
}

/// The gradient at a softmax's input, `y (g - sum(y g))`, from its output y and the gradient g there.
pub fn softmax_gradient(
    graph: &mut Graph,
    program: &mut Program,
    output: &Tensor,
    gradient: &Tensor,
    axis: usize,
) -> Result<Tensor> {
    along_axis(graph, program, Kind::SoftmaxGradient, &[output, gradient], axis)
}

/// The gradient at a log-softmax's input, `g - exp(y) sum(g)`, from its output y and the gradient g there.
pub fn log_softmax_gradient(
    graph: &mut Graph,
    program: &mut Program,
    output: &Tensor,
    gradient: &Tensor,
    axis: usize,
) -> Result<Tensor> {
    along_axis(graph, program, Kind::LogSoftmaxGradient, &[output, gradient], axis)
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Softmax,
    LogSoftmax,
    SoftmaxGradient,
    LogSoftmaxGradient,
}

fn along_axis(
    graph: &mut Graph,
    program: &mut Program,
    kind: Kind,
    operands: &[&Tensor],
    axis: usize,
) -> Result<Tensor> {
    let (name, x) = (format!("{kind:?}"), operands[0]);
    operands.iter().try_for_each(|operand| graph.check_tensor(operand))?;
    check_float(&name, x.dtype())?;
    operands[1..].iter().try_for_each(|g| check_operand(&name, "the gradient", g, x.dtype(), x.shape()))?;
    let &len = x
        .shape()
        .get(axis)
        .ok_or_else(|| Error::shape(&name, format!("{:?} has no axis {axis}", x.shape())))?;
    let last = x.rank() - 1;
    let rows = operands.iter().map(|operand| operand.move_axis(axis, last)).collect::<Result<Vec<_>>>()?;
    // A vertex holds two rows in f32, and may receive two more.
    let is_long = !x.is_empty() && 8 * len * DType::F32.size() > graph.target().memory_budget();
    threshold!("softmax*", is_long);
    threshold!("softmax*", [x.len() / len.max(1), len] > u16::MAX);
    if is_long {
        let result = graph.scoped(&name, |graph| {
            let long = LongRows::new(graph, program, &rows[0], len);
            match kind {
                Kind::Softmax => long.softmax(),
                Kind::LogSoftmax => long.log_softmax(),
                Kind::SoftmaxGradient => long.softmax_gradient(&rows[1]),
                Kind::LogSoftmaxGradient => long.log_softmax_gradient(&rows[1]),
            }
        });
        return result?.move_axis(last, axis);
    }
    let split = RowSplit::new(graph, x.len().checked_div(len).unwrap_or(0), len);
    let result = split.add_variable(graph, &name, x.dtype(), rows[0].shape(), len)?;
    let codelet = Arc::new(Rows { kind, len, dtype: x.dtype() });
    split.add_passes(
        graph,
        program,
        &name,
        [&Vec::from_iter(&rows), &[&result]],
        |graph, set, tile, range| {
            let part = |all| Binding::range(all, &scaled(&range, len));
            let parts =
                RowFields { out: part(&result), rows: part(&rows[0]), gradient: rows.get(1).map(part) };
            graph.bind_named(set, tile, &codelet, parts)
        },
    )?;
    result.move_axis(last, axis)
}

impl Kind {
    fn is_gradient(self) -> bool {
        matches!(self, Self::SoftmaxGradient | Self::LogSoftmaxGradient)
    }

    /// Replaces one row `x` by its result. For a gradient, `x` is the saved output and `other` the gradient
    /// there; otherwise `other` is only room, of the same length. Either way it is overwritten.
    pub(super) fn of_row(self, simd: Simd, x: &mut [f32], other: &mut [f32]) {
        #[inline(always)]
        fn update(x: &mut [f32], other: &[f32], formula: impl Fn(f32, f32) -> f32) {
            for (x, &other) in x.iter_mut().zip(other) {
                *x = formula(*x, other);
            }
        }
        #[inline(always)]
        fn sum(terms: &[f32]) -> f32 {
            fold(terms, 0.0, |a, b| a + b)
        }
        simd.dispatch(
            #[inline(always)]
            move || match self {
                Self::Softmax | Self::LogSoftmax => {
                    let max = fold(x, f32::NEG_INFINITY, math::max);
                    for (power, &x) in other.iter_mut().zip(&*x) {
                        *power = math::exp(x - max);
                    }
                    if let Self::Softmax = self {
                        let total = sum(other);
                        update(x, other, |_, power| power / total);
                    } else {
                        // Subtracting, unlike clearing, keeps the NaN of an infinite maximum.
                        if let Some(top) = x.iter().position(|&x| x == max) {
                            other[top] -= 1.0;
                        }
                        let logarithm = libm::log1pf(sum(other));
                        update(x, other, |x, _| x - max - logarithm);
                    }
                }
                Self::SoftmaxGradient => {
                    let mut products = super::lanes::Accumulators::new(0.0);
                    for (y, g) in x.chunks(8).zip(other.chunks(8)) {
                        let terms: [f32; 8] = std::array::from_fn(|i| y.get(i).map_or(0.0, |y| y * g[i]));
                        products.add(&terms, |a, b| a + b);
                    }
                    let total = products.finish(|a, b| a + b);
                    update(x, other, |y, g| y * (g - total));
                }
                Self::LogSoftmaxGradient => {
                    let total = sum(other);
                    for (y, &g) in x.iter_mut().zip(&*other) {
                        *y = g - math::exp(*y) * total;
                    }
                }
            },
        );
    }
}

struct Rows {
    kind: Kind,
    len: usize,
    dtype: DType,
}

signature! {
    struct RowFields for Rows(self) {
        out: output(self.dtype),
        rows: input(self.dtype),
        gradient: input(self.dtype) if self.kind.is_gradient(),
    }
}

impl Codelet for Rows {
    fn name(&self) -> String {
        format!("{:?}<{}>", self.kind, self.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (mut out, rows) = (fields.floats_mut(field.out)?, fields.floats(field.rows)?);
        let gradients = field.gradient.map(|at| fields.floats(at)).transpose()?;
        let (row, other) = fields.working::<f32>(2 * self.len)?.split_at_mut(self.len);
        for start in (0..rows.len()).step_by(self.len) {
            rows.read(start, row);
            if let Some(gradients) = gradients {
                gradients.read(start, other);
            }
            self.kind.of_row(worker.simd, row, other);
            out.write(start, row, worker);
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let elements = lengths[self.positions().out];
        (7 * elements.div_ceil(target.vector_width(self.dtype)) + 20 * elements / self.len) as u64
    }

    fn working_bytes(&self, _: &[usize]) -> usize {
        working_room::<f32>(2 * self.len)
    }

    fn uses_all_workers(&self) -> bool {
        true
    }

    fn code_bytes(&self) -> usize {
        640
    }
}
