//! Arithmetic, comparisons, selection and casts, element by element.

use super::rules::{arity, broadcast, require_type, same_dtype};
use crate::error::{Error, Result};
use crate::graph::Tensor;
use crate::kernels::{self, Binary, Unary};
use crate::model::operator::Idle;
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::DType;

impl Operator for Unary {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        Ok(vec![x.with_dtype(self.output_type(x.dtype)?)])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if device.in_place.is_some() {
            kernels::unary_in_place(device.graph, device.program, *self, &inputs[0])?;
            return Ok(inputs.to_vec());
        }
        Ok(vec![kernels::unary(device.graph, device.program, *self, &inputs[0])?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let (x, y, dy) = (op.inputs[0], op.outputs[0], op.gradient());
        let dx = match self {
            Self::Sign | Self::Floor | Self::Ceil | Self::Round | Self::Not | Self::BitNot => {
                return Ok(vec![None]);
            }
            Self::Neg => model.unary(Self::Neg, dy)?,
            Self::Abs => {
                let sign = model.unary(Self::Sign, x)?;
                model.mul(dy, sign)?
            }
            Self::Sqrt => {
                let twice = model.add(y, y)?;
                model.div(dy, twice)?
            }
            Self::Rsqrt => {
                let halved = model.scale(y, -0.5)?;
                let slope = model.div(halved, x)?;
                model.mul(dy, slope)?
            }
            Self::Reciprocal => {
                let negated = model.unary(Self::Neg, y)?;
                let slope = model.mul(negated, y)?;
                model.mul(dy, slope)?
            }
            Self::Square => {
                let twice = model.add(x, x)?;
                model.mul(dy, twice)?
            }
            Self::Exp => model.mul(dy, y)?,
            Self::Log => model.div(dy, x)?,
            Self::Erf => {
                let square = model.unary(Self::Square, x)?;
                let exponent = model.unary(Self::Neg, square)?;
                let bell = model.unary(Self::Exp, exponent)?;
                let slope = model.scale(bell, std::f64::consts::FRAC_2_SQRT_PI)?;
                model.mul(dy, slope)?
            }
            Self::Sin
            | Self::Cos
            | Self::Tan
            | Self::Asin
            | Self::Acos
            | Self::Atan
            | Self::Sinh
            | Self::Cosh
            | Self::Asinh
            | Self::Acosh
            | Self::Atanh
            | Self::Log1p
            | Self::Expm1 => {
                // A narrow slope could overflow or vanish where the gradient does not.
                let (wide, wide_dy) = (model.converted(x, DType::F32)?, model.converted(dy, DType::F32)?);
                let slope = library_slope(model, *self, wide)?;
                let dx = model.mul(wide_dy, slope)?;
                model.converted(dx, model.dtype(x)?)?
            }
        };
        Ok(vec![Some(dx)])
    }

    fn traits(&self) -> Traits {
        Traits::overwriting(&[0])
    }
}

/// The derivative of a trigonometric function or one of its kin, in a form in which nothing cancels near 1 or -1.
fn library_slope(model: &mut Model, function: Unary, x: TensorId) -> Result<TensorId> {
    use Unary::*;
    let one = model.scalar_like(x, 1.0)?;
    let (start, steps): (_, &[Unary]) = match function {
        Sin => (x, &[Cos]),
        Cos => (x, &[Sin, Neg]),
        Tan => (x, &[Cos, Square, Reciprocal]),
        Sinh => (x, &[Cosh]),
        Cosh => (x, &[Sinh]),
        Expm1 => (x, &[Exp]),
        Log1p => (model.add(one, x)?, &[Reciprocal]),
        Atan | Asinh => {
            let square = model.unary(Square, x)?;
            (model.add(one, square)?, if function == Atan { &[Reciprocal] } else { &[Rsqrt] })
        }
        Asin | Acos | Atanh | Acosh => {
            let near = if function == Acosh { model.sub(x, one)? } else { model.sub(one, x)? };
            let far = model.add(one, x)?;
            let steps: &[_] = match function {
                Acos => &[Rsqrt, Neg],
                Atanh => &[Reciprocal],
                _ => &[Rsqrt],
            };
            (model.mul(near, far)?, steps)
        }
        _ => unreachable!("{function:?} has a rule of its own"),
    };
    steps.iter().try_fold(start, |value, &step| model.unary(step, value))
}

impl Operator for Binary {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [a, b] = arity(inputs)?;
        if !self.mixes(a.dtype, b.dtype) {
            same_dtype(inputs)?;
        }
        let dtype = self.output_type(a.dtype)?;
        Ok(vec![TensorType::new(dtype, &broadcast(&[&a.shape, &b.shape])?)])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if let Some(slot) = device.in_place {
            kernels::binary_in_place(device.graph, device.program, *self, &inputs[slot], &inputs[1 - slot])?;
            return Ok(vec![inputs[slot].clone()]);
        }
        Ok(vec![kernels::binary(device.graph, device.program, *self, &inputs[0], &inputs[1])?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let (a, b, y, dy) = (op.inputs[0], op.inputs[1], op.outputs[0], op.gradient());
        op.each(|slot| {
            let stretched = match (self, slot) {
                (Self::Add, _) | (Self::Sub, 0) => dy,
                (Self::Sub, _) => model.unary(Unary::Neg, dy)?,
                (Self::Mul, _) => model.mul(dy, op.inputs[1 - slot])?,
                (Self::Div, 0) => model.div(dy, b)?,
                (Self::Div, _) => {
                    let quotient = model.div(y, b)?;
                    let slope = model.unary(Unary::Neg, quotient)?;
                    model.mul(dy, slope)?
                }
                (Self::Pow, _) => {
                    let slope =
                        if slot == 0 { base_slope(model, a, b)? } else { exponent_slope(model, a, y)? };
                    model.mul(dy, slope)?
                }
                // A tie goes to the first operand, so a clip passes the gradient at its limits.
                (Self::Min | Self::Max, _) => {
                    let beats = if *self == Self::Min { Self::Less } else { Self::Greater };
                    let second_wins = model.binary(beats, b, a)?;
                    model.gate(second_wins, slot == 1, dy)?
                }
                (Self::Remainder | Self::Modulo, 0) => dy,
                // The result is `a - n b` for a whole `n`.
                (Self::Remainder | Self::Modulo, _) => {
                    let taken = model.sub(y, a)?;
                    let times = model.div(taken, b)?;
                    let slope = model.unary(Unary::Round, times)?;
                    model.mul(dy, slope)?
                }
                _ => return Err(Error::unsupported("", "it has no gradient")),
            };
            model.sum_like(stretched, op.inputs[slot])
        })
    }

    fn traits(&self) -> Traits {
        Traits::overwriting(if matches!(self, Self::Add | Self::Mul) { &[0, 1] } else { &[0] })
    }
}

/// `b a^(b - 1)`, which is 0 for `b = 0` even at `a = 0`.
fn base_slope(model: &mut Model, a: TensorId, b: TensorId) -> Result<TensorId> {
    let (zero, one) = (model.scalar_like(b, 0.0)?, model.scalar_like(b, 1.0)?);
    let (flat, lowered) = (model.binary(Binary::Equal, b, zero)?, model.sub(b, one)?);
    let exponent = model.select(flat, zero, lowered)?;
    let power = model.binary(Binary::Pow, a, exponent)?;
    model.mul(b, power)
}

/// `y ln a`, which tends to 0 with `a`.
fn exponent_slope(model: &mut Model, a: TensorId, y: TensorId) -> Result<TensorId> {
    let zero = model.scalar_like(a, 0.0)?;
    let (flat, log) = (model.binary(Binary::Equal, a, zero)?, model.unary(Unary::Log, a)?);
    let slope = model.mul(y, log)?;
    model.select(flat, zero, slope)
}

/// The second input where the first, a bool, holds, and the third elsewhere. All three broadcast.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Select;

impl Operator for Select {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [condition, a, b] = arity(inputs)?;
        require_type(condition.dtype == DType::Bool, "the condition must be bool")?;
        same_dtype(&[a, b])?;
        Ok(vec![a.with_shape(&broadcast(&[&condition.shape, &a.shape, &b.shape])?)])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if device.in_place.is_some() {
            kernels::select_in_place(device.graph, device.program, &inputs[0], &inputs[1], &inputs[2])?;
            return Ok(vec![inputs[1].clone()]);
        }
        Ok(vec![kernels::select(device.graph, device.program, &inputs[0], &inputs[1], &inputs[2])?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        op.each(|slot| {
            let stretched = model.gate(op.inputs[0], slot == 1, op.gradient())?;
            model.sum_like(stretched, op.inputs[slot])
        })
    }

    fn traits(&self) -> Traits {
        Traits::overwriting(&[1])
    }
}

/// The input in another element type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Cast {
    /// The output's type.
    pub to: DType,
}

impl Operator for Cast {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        Ok(vec![x.with_dtype(self.to)])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![kernels::cast(device.graph, device.program, &inputs[0], self.to)?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        op.each(|_| model.cast(op.gradient(), model.dtype(op.inputs[0])?))
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }

    fn attributes(&self) -> String {
        String::new()
    }

    fn idle(&self) -> Idle {
        Idle::ButForStoring
    }
}

/// A copy of the input in memory of its own, which keeps a weight's values from before an update.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Duplicate;

impl Operator for Duplicate {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        Ok(vec![x.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        Ok(vec![device.duplicate("copy", &inputs[0])?])
    }

    fn gradient(&self, _: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        Ok(vec![Some(op.gradient())])
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }
}

/// Elementwise ops. Operands have one element type, and broadcast by NumPy's rule.
impl Model {
    /// A function of each element.
    pub fn unary(&mut self, function: Unary, x: TensorId) -> Result<TensorId> {
        self.apply(function, &[x])
    }

    /// A function of each pair of elements. Comparisons give bool.
    pub fn binary(&mut self, function: Binary, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.apply(function, &[a, b])
    }

    /// `a + b`
    pub fn add(&mut self, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.binary(Binary::Add, a, b)
    }

    /// `a - b`
    pub fn sub(&mut self, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.binary(Binary::Sub, a, b)
    }

    /// `a * b`
    pub fn mul(&mut self, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.binary(Binary::Mul, a, b)
    }

    /// `a / b`
    pub fn div(&mut self, a: TensorId, b: TensorId) -> Result<TensorId> {
        self.binary(Binary::Div, a, b)
    }

    /// `x` times a constant, which is first rounded to the type of `x`.
    pub fn scale(&mut self, x: TensorId, factor: f64) -> Result<TensorId> {
        let factor = self.scalar_like(x, factor)?;
        self.mul(x, factor)
    }

    /// `if_true` where the bool `condition` holds, and `if_false` elsewhere.
    pub fn select(&mut self, condition: TensorId, if_true: TensorId, if_false: TensorId) -> Result<TensorId> {
        self.apply(Select, &[condition, if_true, if_false])
    }

    /// `x` in another element type. Floats become integers by truncation.
    pub fn cast(&mut self, x: TensorId, to: DType) -> Result<TensorId> {
        self.apply(Cast { to }, &[x])
    }

    /// [`Model::cast`], without an op if `x` has the type.
    pub(in crate::model) fn converted(&mut self, x: TensorId, to: DType) -> Result<TensorId> {
        if self.dtype(x)? == to { Ok(x) } else { self.cast(x, to) }
    }

    pub(in crate::model) fn scalar_like(&mut self, like: TensorId, value: f64) -> Result<TensorId> {
        self.scalar(self.dtype(like)?, value)
    }

    /// `x` where `condition` equals `open`, and 0 elsewhere.
    pub(in crate::model) fn gate(
        &mut self,
        condition: TensorId,
        open: bool,
        x: TensorId,
    ) -> Result<TensorId> {
        let zero = self.scalar_like(x, 0.0)?;
        if open { self.select(condition, x, zero) } else { self.select(condition, zero, x) }
    }
}
