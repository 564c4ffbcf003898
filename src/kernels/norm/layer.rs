//! Layer normalisation. A tile takes whole rows; rows too long for that are cut into segments.

use std::sync::Arc;

use super::composed::Composer;
use super::{NormGradients, check_parameters};
use crate::error::{Error, Result};
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker, working_room};
use crate::kernels::lanes::fold;
use crate::kernels::long_rows::LongRows;
use crate::kernels::operands::{RowSplit, check_float, check_operand, scaled};
use crate::kernels::signature::{Signature, signature};
use crate::numeric::DType;
use crate::target::Target;
use crate::threshold::threshold;

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, with statistics over `axis` and all axes after it. The
/// scale and the bias have the shape of those axes, and either floating type.
pub fn layer_norm(
    graph: &mut Graph,
    program: &mut Program,
    x: &Tensor,
    scale: &Tensor,
    bias: &Tensor,
    axis: usize,
    epsilon: f32,
) -> Result<Tensor> {
    let name = "LayerNorm";
    let len = row_len(graph, name, x, axis)?;
    check_parameters(graph, name, epsilon, &x.shape()[axis..], &[("the scale", scale), ("the bias", bias)])?;
    if is_long(graph, x, len) {
        return graph
            .scoped(name, |graph| LongRows::new(graph, program, x, len).layer_norm(scale, bias, epsilon));
    }
    let split = RowSplit::new(graph, x.len() / len.max(1), len);
    let y = split.add_variable(graph, name, x.dtype(), x.shape(), len)?;
    let codelet = Rows { epsilon, dtype: x.dtype(), scale: scale.dtype(), bias: Some(bias.dtype()) };
    add_rows(
        graph,
        program,
        name,
        &split,
        codelet,
        RowFields { scale, bias: Some(bias), x, out: &y, gradient: None, products: None },
    )?;
    Ok(y)
}

/// The gradients of a [`layer_norm`]'s operands, from the `gradient` at its output. With `z` the standardised input
/// and `g = gradient * scale`, that of `x` is `(g - mean(g) - z * mean(g * z)) / sqrt(variance + epsilon)`.
pub fn layer_norm_gradient(
    graph: &mut Graph,
    program: &mut Program,
    gradient: &Tensor,
    x: &Tensor,
    scale: &Tensor,
    axis: usize,
    epsilon: f32,
) -> Result<NormGradients> {
    let name = "LayerNormGradient";
    let len = row_len(graph, name, x, axis)?;
    check_parameters(graph, name, epsilon, &x.shape()[axis..], &[("the scale", scale)])?;
    check_operand(name, "the gradient", gradient, x.dtype(), x.shape())?;
    graph.check_tensor(gradient)?;
    let (repeated, axes): (Vec<_>, Vec<_>) = (0..x.rank()).partition(|&other| other < axis);
    let [input, products] = if is_long(graph, x, len) {
        graph.scoped(name, |graph| {
            LongRows::new(graph, program, x, len).layer_norm_gradient(gradient, scale, epsilon)
        })?
    } else {
        let split = RowSplit::new(graph, x.len() / len.max(1), len);
        let input = split.add_variable(graph, name, x.dtype(), x.shape(), len)?;
        let products = split.add_variable(graph, &format!("{name} products"), DType::F32, x.shape(), len)?;
        let codelet = Rows { epsilon, dtype: x.dtype(), scale: scale.dtype(), bias: None };
        let tensors = RowFields {
            scale,
            bias: None,
            x,
            out: &input,
            gradient: Some(gradient),
            products: Some(&products),
        };
        add_rows(graph, program, name, &split, codelet, tensors)?;
        [input, products]
    };
    let [scale, bias] = graph.scoped(name, |graph| {
        Composer { graph, program, axes }.sums([&products, gradient], &repeated, scale.dtype())
    })?;
    Ok(NormGradients { input, scale, bias })
}

fn row_len(graph: &Graph, what: &str, x: &Tensor, axis: usize) -> Result<usize> {
    graph.check_tensor(x)?;
    check_float(what, x.dtype())?;
    if axis >= x.rank() {
        return Err(Error::shape(what, format!("{:?} has no axis {axis}", x.shape())));
    }
    Ok(x.shape()[axis..].iter().product())
}

/// Whether a tile lacks the room for whole rows: four to work in, and as many that it may receive.
fn is_long(graph: &Graph, x: &Tensor, len: usize) -> bool {
    let is_long = !x.is_empty() && 16 * len * DType::F32.size() > graph.target().memory_budget();
    threshold!("layer_norm*", is_long);
    threshold!("layer_norm*", [x.len() / len.max(1), len] > u16::MAX);
    is_long
}

/// Gives each tile the whole scale and bias, and its rows of the rest.
fn add_rows(
    graph: &mut Graph,
    program: &mut Program,
    name: &str,
    split: &RowSplit,
    codelet: Rows,
    whole: RowFields<&Tensor>,
) -> Result<()> {
    let (codelet, len) = (Arc::new(codelet), whole.scale.len());
    let operands = Vec::from_iter([whole.x].into_iter().chain(whole.gradient));
    let results = Vec::from_iter([whole.out].into_iter().chain(whole.products));
    split.add_passes(graph, program, name, [&operands, &results], |graph, set, tile, rows| {
        let part = |all| Binding::range(all, &scaled(&rows, len));
        let parts = RowFields {
            scale: Binding::Whole(whole.scale),
            bias: whole.bias.map(Binding::Whole),
            x: part(whole.x),
            out: part(whole.out),
            gradient: whole.gradient.map(part),
            products: whole.products.map(part),
        };
        graph.bind_named(set, tile, &codelet, parts)
    })
}

/// Normalises rows. Without a bias it is the backward pass, and also gives the terms of the scale's gradient.
struct Rows {
    epsilon: f32,
    dtype: DType,
    scale: DType,
    bias: Option<DType>,
}

fn mean(terms: &[f32]) -> f32 {
    fold(terms, 0.0, |a, b| a + b) / terms.len() as f32
}

#[inline(always)]
fn combine(out: &mut [f32], a: &[f32], b: &[f32], formula: impl Fn(f32, f32, f32) -> f32) {
    for ((out, &a), &b) in out.iter_mut().zip(a).zip(b) {
        *out = formula(*out, a, b);
    }
}

impl Rows {
    /// Replaces a row by `(x - mean) / deviation`, and gives the deviation.
    fn standardise(&self, row: &mut [f32], room: &mut [f32]) -> f32 {
        let centre = mean(row);
        row.iter_mut().for_each(|x| *x -= centre);
        combine(room, row, row, |_, a, b| a * b);
        let deviation = (mean(room) + self.epsilon).sqrt();
        row.iter_mut().for_each(|x| *x /= deviation);
        deviation
    }
}

signature! {
    struct RowFields for Rows(self) {
        scale: input(self.scale),
        bias: input(self.bias.unwrap_or(self.scale)) if self.bias.is_some(),
        x: input(self.dtype),
        out: output(self.dtype),
        gradient: input(self.dtype) if self.bias.is_none(),
        products: output(DType::F32) if self.bias.is_none(),
    }
}

impl Codelet for Rows {
    fn name(&self) -> String {
        match self.bias {
            Some(bias) => format!("LayerNorm<{}, {}, {bias}>", self.dtype, self.scale),
            None => format!("LayerNormGradient<{}, {}>", self.dtype, self.scale),
        }
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (scale, x, mut out) =
            (fields.floats(field.scale)?, fields.floats(field.x)?, fields.floats_mut(field.out)?);
        let len = scale.len();
        let (front, back) = fields.working::<f32>(4 * len)?.split_at_mut(2 * len);
        let ((z, room), (wide, other)) = (front.split_at_mut(len), back.split_at_mut(len));
        let scale = scale.load(0..len, wide);
        if let Some(bias) = field.bias {
            let bias = fields.floats(bias)?.load(0..len, other);
            for start in (0..x.len()).step_by(len) {
                x.read(start, z);
                self.standardise(z, room);
                combine(z, scale, bias, |z, scale, bias| z * scale + bias);
                out.write(start, z, worker);
            }
        }
        let Some((gradient, products)) = field.gradient.zip(field.products) else { return Ok(()) };
        let (gradients, products, g) = (fields.floats(gradient)?, fields.output::<f32>(products)?, other);
        for start in (0..x.len()).step_by(len) {
            x.read(start, z);
            let deviation = self.standardise(z, room);
            gradients.read(start, g);
            combine(&mut products[start..], g, z, |_, g, z| g * z);
            g.iter_mut().zip(scale).for_each(|(g, scale)| *g *= scale);
            combine(room, g, z, |_, g, z| g * z);
            let (shift, slope) = (mean(g), mean(room));
            combine(room, g, z, |_, g, z| (g - shift - z * slope) / deviation);
            out.write(start, room, worker);
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let passes = if self.bias.is_some() { 6 } else { 12 };
        let field = self.positions();
        let (elements, len) = (lengths[field.x], lengths[field.scale]);
        (passes * elements.div_ceil(target.vector_width(DType::F32)) + 30 * elements / len) as u64
    }

    fn working_bytes(&self, lengths: &[usize]) -> usize {
        working_room::<f32>(4 * lengths[self.positions().scale])
    }

    fn uses_all_workers(&self) -> bool {
        true
    }

    fn code_bytes(&self) -> usize {
        768
    }
}
