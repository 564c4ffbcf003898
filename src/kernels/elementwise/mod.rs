//! Elementwise kernels. Each tile works on the elements of the output that it holds, and a new output is laid
//! out like an operand, so chains of these need no exchange.

mod codelet;
mod ops;
mod power;
mod repeats;
mod vertices;

use codelet::Formula;
pub use ops::{Binary, Unary};
use vertices::add_vertices;

use super::Activation;
use super::operands::{apart_from, broadcast_shapes, check_float, check_same_type};
use crate::error::{Error, Result};
use crate::graph::{Graph, Program, Tensor};
use crate::numeric::DType;

/// `op(x)`.
pub fn unary(graph: &mut Graph, program: &mut Program, op: Unary, x: &Tensor) -> Result<Tensor> {
    map(graph, program, Formula::Unary(op), op.output_type(x.dtype())?, &[x])
}

/// `x = op(x)`.
pub fn unary_in_place(graph: &mut Graph, program: &mut Program, op: Unary, x: &Tensor) -> Result<()> {
    op.output_type(x.dtype())?;
    map_into(graph, program, Formula::Unary(op), x, true, &[])
}

/// `op(a, b)`, with NumPy's broadcasting.
pub fn binary(
    graph: &mut Graph,
    program: &mut Program,
    op: Binary,
    a: &Tensor,
    b: &Tensor,
) -> Result<Tensor> {
    check_operands(op, a, b)?;
    map(graph, program, Formula::Binary(op), op.output_type(a.dtype())?, &[a, b])
}

/// `a = op(a, b)`, with `b` broadcast to `a`. A comparison stores 1 or 0 in `a`'s type.
pub fn binary_in_place(
    graph: &mut Graph,
    program: &mut Program,
    op: Binary,
    a: &Tensor,
    b: &Tensor,
) -> Result<()> {
    check_operands(op, a, b)?;
    op.output_type(a.dtype())?;
    map_into(graph, program, Formula::Binary(op), a, true, &[b])
}

fn check_operands(op: Binary, a: &Tensor, b: &Tensor) -> Result<()> {
    if op.mixes(a.dtype(), b.dtype()) { Ok(()) } else { check_same_type(&format!("{op:?}"), a, b) }
}

/// `a` where the bool `condition` holds and `b` elsewhere, with NumPy's broadcasting.
pub fn select(
    graph: &mut Graph,
    program: &mut Program,
    condition: &Tensor,
    a: &Tensor,
    b: &Tensor,
) -> Result<Tensor> {
    check_select(condition, a, b)?;
    map(graph, program, Formula::Select, a.dtype(), &[a, b, condition])
}

/// Replaces `a` by `b` where `condition` does not hold. Both are broadcast to `a`.
pub fn select_in_place(
    graph: &mut Graph,
    program: &mut Program,
    condition: &Tensor,
    a: &Tensor,
    b: &Tensor,
) -> Result<()> {
    check_select(condition, a, b)?;
    map_into(graph, program, Formula::Select, a, true, &[b, condition])
}

fn check_select(condition: &Tensor, a: &Tensor, b: &Tensor) -> Result<()> {
    if condition.dtype() != DType::Bool {
        return Err(Error::dtype("Select", format!("the condition must be bool, not {}", condition.dtype())));
    }
    check_same_type("Select", a, b)
}

/// `x` in another type. A float becomes an integer by truncating and saturating, with NaN giving 0; an integer
/// keeps its low bits; and anything but 0 is true. A float or an integer is rounded once, as the engine's options say.
pub fn cast(graph: &mut Graph, program: &mut Program, x: &Tensor, dtype: DType) -> Result<Tensor> {
    map(graph, program, Formula::Cast, dtype, &[x])
}

/// [`cast`] into an existing tensor, to which `x` is broadcast.
pub fn cast_into(graph: &mut Graph, program: &mut Program, x: &Tensor, out: &Tensor) -> Result<()> {
    map_into(graph, program, Formula::Cast, out, false, &[x])
}

/// Sets every element to `value`, converted by [`Element::from_f64`](crate::Element::from_f64).
pub fn fill(graph: &mut Graph, program: &mut Program, tensor: &Tensor, value: f64) -> Result<()> {
    let value = graph.add_scalar(tensor.dtype(), value)?;
    program.copy(&value.broadcast(tensor.shape())?, tensor)
}

/// The factor of a [`scaled_add`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Scale<'a> {
    /// A value fixed at compile time.
    Constant(f32),
    /// A floating tensor that broadcasts to the sum, usually a scalar.
    Tensor(&'a Tensor),
}

/// `a += scale * b`, as one fused multiply-add in f32. `b` is broadcast to `a`, and may be of another
/// floating type.
pub fn scaled_add(
    graph: &mut Graph,
    program: &mut Program,
    a: &Tensor,
    scale: Scale,
    b: &Tensor,
) -> Result<()> {
    let scale = match scale {
        Scale::Constant(value) => graph.add_scalar(DType::F32, value.into())?,
        Scale::Tensor(tensor) => tensor.clone(),
    };
    [a, b, &scale].into_iter().try_for_each(|tensor| check_float("ScaledAdd", tensor.dtype()))?;
    map_into(graph, program, Formula::ScaledAdd, a, true, &[b, &scale])
}

/// The activation of `x`.
pub fn activate(
    graph: &mut Graph,
    program: &mut Program,
    activation: Activation,
    x: &Tensor,
) -> Result<Tensor> {
    let formula = Formula::Activate(activation);
    check_float(&formula.name(), x.dtype())?;
    map(graph, program, formula, x.dtype(), &[x])
}

/// Replaces `x` by its activation.
pub fn activate_in_place(
    graph: &mut Graph,
    program: &mut Program,
    activation: Activation,
    x: &Tensor,
) -> Result<()> {
    let formula = Formula::Activate(activation);
    check_float(&formula.name(), x.dtype())?;
    map_into(graph, program, formula, x, true, &[])
}

/// The gradient at an activation's `input`, from the `gradient` at its output.
pub fn activation_gradient(
    graph: &mut Graph,
    program: &mut Program,
    activation: Activation,
    input: &Tensor,
    gradient: &Tensor,
) -> Result<Tensor> {
    chain(graph, program, Formula::Gradient(activation), input, gradient)
}

/// [`activation_gradient`] from the saved `output` y, which lets the forward pass work in place. The sigmoid's
/// derivative is then `y (1 - y)`, and tanh's `(1 - y) (1 + y)`.
pub fn activation_gradient_from_output(
    graph: &mut Graph,
    program: &mut Program,
    activation: Activation,
    output: &Tensor,
    gradient: &Tensor,
) -> Result<Tensor> {
    if !activation.has_gradient_from_output() {
        return Err(Error::invalid(format!("{activation:?}"), "its output does not settle its derivative"));
    }
    chain(graph, program, Formula::GradientFromOutput(activation), output, gradient)
}

fn chain(
    graph: &mut Graph,
    program: &mut Program,
    formula: Formula,
    saved: &Tensor,
    gradient: &Tensor,
) -> Result<Tensor> {
    check_float(&formula.name(), saved.dtype())?;
    check_same_type(&formula.name(), saved, gradient)?;
    map(graph, program, formula, saved.dtype(), &[gradient, saved])
}

fn map(
    graph: &mut Graph,
    program: &mut Program,
    formula: Formula,
    dtype: DType,
    operands: &[&Tensor],
) -> Result<Tensor> {
    operands.iter().try_for_each(|operand| graph.check_tensor(operand))?;
    let name = formula.name();
    let shape = broadcast_shapes(&name, &operands.iter().map(|operand| operand.shape()).collect::<Vec<_>>())?;
    let output = match operands.iter().find(|x| x.shape() == shape && graph.whole_variable(x).is_some()) {
        Some(model) => graph.add_like(&name, dtype, model)?,
        None => graph.add_spread(&name, dtype, &shape)?,
    };
    add_vertices(graph, program, formula, &output, false, operands)?;
    Ok(output)
}

/// Writes a tensor of the caller's. With `in_place` it is also the first operand, and `inputs` are the others.
fn map_into(
    graph: &mut Graph,
    program: &mut Program,
    formula: Formula,
    output: &Tensor,
    in_place: bool,
    inputs: &[&Tensor],
) -> Result<()> {
    let name = formula.name();
    graph.check_writable(&name, output)?;
    if let Some(input) = inputs.iter().find(|input| input.broadcast(output.shape()).is_err()) {
        return Err(Error::shape(
            name,
            format!("{input:?} does not broadcast to the destination, {output:?}"),
        ));
    }
    let inputs =
        inputs.iter().map(|input| apart_from(graph, program, input, output)).collect::<Result<Vec<_>>>()?;
    add_vertices(graph, program, formula, output, in_place, &inputs.iter().collect::<Vec<_>>())
}
