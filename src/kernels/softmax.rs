//! Softmax and log-softmax along one axis, with their gradients.
//!
//! A tile takes whole rows. Rows too long for that are composed of reductions and elementwise steps in f32, by
//! the same formulas.

use std::sync::Arc;

use super::lanes::fold;
use super::operands::{RowSplit, check_float, check_operand, scaled};
use super::signature::{Signature, signature};
use super::{Binary, Reduction, Unary, binary, binary_in_place, cast, reduce, unary, unary_in_place};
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
    check_float(&name, x.dtype())?;
    operands[1..].iter().try_for_each(|g| check_operand(&name, "the gradient", g, x.dtype(), x.shape()))?;
    let &len = x
        .shape()
        .get(axis)
        .ok_or_else(|| Error::shape(&name, format!("{:?} has no axis {axis}", x.shape())))?;
    let last = x.rank() - 1;
    let rows = operands.iter().map(|operand| operand.move_axis(axis, last)).collect::<Result<Vec<_>>>()?;
    threshold!("softmax*", 8 * len * x.dtype().size() > graph.target().tile_bytes());
    threshold!("softmax*", [x.len() / len.max(1), len] > u16::MAX);
    if 8 * len * x.dtype().size() > graph.target().tile_bytes() {
        return graph.scoped(&name, |graph| composed(graph, program, kind, &rows))?.move_axis(last, axis);
    }
    let split = RowSplit::new(graph, x.len().checked_div(len).unwrap_or(0), len);
    let result = split.add_variable(graph, &name, x.dtype(), rows[0].shape(), len)?;
    let (set, codelet) = (graph.add_compute_set(&name), Arc::new(Rows { kind, len, dtype: x.dtype() }));
    for (tile, range) in &split.0 {
        let part = |all| Binding::range(all, &scaled(range, len));
        let parts = RowFields { out: part(&result), rows: part(&rows[0]), gradient: rows.get(1).map(part) };
        graph.bind_named(set, *tile, &codelet, parts)?;
    }
    program.execute(set);
    result.move_axis(last, axis)
}

fn composed(graph: &mut Graph, program: &mut Program, kind: Kind, rows: &[Tensor]) -> Result<Tensor> {
    let (g, p, last) = (graph, program, rows[0].rank() - 1);
    let column = [&rows[0].shape()[..last], &[1]].concat();
    let of_rows = |g: &mut Graph, p: &mut Program, reduction, x: &Tensor| {
        reduce(g, p, reduction, x, &[last])?.reshape(&column)
    };
    // The cast also makes a copy that can be changed in place.
    let result = cast(g, p, &rows[rows.len() - 1], DType::F32)?;
    match kind {
        Kind::Softmax | Kind::LogSoftmax => {
            let max = of_rows(g, p, Reduction::Max, &result)?;
            binary_in_place(g, p, Binary::Sub, &result, &max)?;
            if let Kind::Softmax = kind {
                unary_in_place(g, p, Unary::Exp, &result)?;
                let sum = of_rows(g, p, Reduction::Sum, &result)?;
                binary_in_place(g, p, Binary::Div, &result, &sum)?;
            } else {
                // No power exceeds 1, so their floors mark the maxima, which are counted apart from the others.
                let powers = unary(g, p, Unary::Exp, &result)?;
                let ones = unary(g, p, Unary::Floor, &powers)?;
                binary_in_place(g, p, Binary::Sub, &powers, &ones)?;
                let (rest, one) = (of_rows(g, p, Reduction::Sum, &ones)?, g.add_scalar(DType::F32, 1.0)?);
                let others = of_rows(g, p, Reduction::Sum, &powers)?;
                binary_in_place(g, p, Binary::Sub, &rest, &one)?;
                binary_in_place(g, p, Binary::Add, &rest, &others)?;
                let logarithm = ln_1p(g, p, &rest, &one)?;
                binary_in_place(g, p, Binary::Sub, &result, &logarithm)?;
            }
        }
        Kind::SoftmaxGradient => {
            let y = cast(g, p, &rows[0], DType::F32)?;
            let products = binary(g, p, Binary::Mul, &y, &result)?;
            let sum = of_rows(g, p, Reduction::Sum, &products)?;
            binary_in_place(g, p, Binary::Sub, &result, &sum)?;
            binary_in_place(g, p, Binary::Mul, &result, &y)?;
        }
        Kind::LogSoftmaxGradient => {
            let (y, sum) = (cast(g, p, &rows[0], DType::F32)?, of_rows(g, p, Reduction::Sum, &result)?);
            unary_in_place(g, p, Unary::Exp, &y)?;
            binary_in_place(g, p, Binary::Mul, &y, &sum)?;
            binary_in_place(g, p, Binary::Sub, &result, &y)?;
        }
    }
    if rows[0].dtype() == DType::F32 { Ok(result) } else { cast(g, p, &result, rows[0].dtype()) }
}

/// `ln(s) + (x - (s - 1)) / s` for `s = 1 + x`: the second term restores what the sum rounded away. `ln(s)` is at most
/// twice the result, so its 2u count as 4u. The quotient, the series' next term and the last sum add under 3u.
fn ln_1p(g: &mut Graph, p: &mut Program, x: &Tensor, one: &Tensor) -> Result<Tensor> {
    let sum = binary(g, p, Binary::Add, x, one)?;
    let kept = binary(g, p, Binary::Sub, &sum, one)?;
    let lost = binary(g, p, Binary::Sub, x, &kept)?;
    binary_in_place(g, p, Binary::Div, &lost, &sum)?;
    unary_in_place(g, p, Unary::Log, &sum)?;
    binary_in_place(g, p, Binary::Add, &sum, &lost)?;
    Ok(sum)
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
