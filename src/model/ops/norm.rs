//! Layer and batch normalisation.

use super::rules::{axis_len, floats, has_shape, stretches};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels::{self, Statistics, Unary};
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::DType;

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, with statistics over an axis and all after it. The
/// inputs are `x`, and the scale and the bias in the shape of those axes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LayerNorm {
    /// The first normalised axis.
    pub axis: usize,
    /// What is added to the variance.
    pub epsilon: f32,
}

impl Operator for LayerNorm {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x, scale, bias] = floats(inputs)?;
        axis_len(x, self.axis)?;
        has_shape("the scale", scale, &x.shape[self.axis..])?;
        has_shape("the bias", bias, &x.shape[self.axis..])?;
        Ok(vec![x.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (x, scale, bias) = (&inputs[0], &inputs[1], &inputs[2]);
        Ok(vec![kernels::layer_norm(device.graph, device.program, x, scale, bias, self.axis, self.epsilon)?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let gradients =
            model.add_op(LayerNormGrad { norm: *self }, &[op.gradient(), op.inputs[0], op.inputs[1]])?;
        op.each(|slot| Ok(gradients[slot]))
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::ROW_KERNEL_VALUE)
    }
}

/// The gradients of a [`LayerNorm`]'s three inputs, from that of its output, from `x` and from the scale.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerNormGrad {
    /// The forward op.
    pub norm: LayerNorm,
}

impl Operator for LayerNormGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [dy, x, scale] = floats(inputs)?;
        has_shape("the gradient", dy, &self.norm.infer(&[x, scale, scale])?[0].shape)?;
        Ok(vec![x.clone(), scale.clone(), scale.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (dy, x, scale, LayerNorm { axis, epsilon }) = (&inputs[0], &inputs[1], &inputs[2], self.norm);
        let gradients =
            kernels::layer_norm_gradient(device.graph, device.program, dy, x, scale, axis, epsilon)?;
        Ok(vec![gradients.input, gradients.scale, gradients.bias])
    }

    fn traits(&self) -> Traits {
        self.norm.traits()
    }

    fn attributes(&self) -> String {
        self.norm.attributes()
    }
}

/// `(x - mean) / sqrt(variance + epsilon) * scale + bias`, with given statistics. The inputs are `x`, which is
/// `[batch, channels, ...]`, and the scale, bias, mean and variance, each `[channels]`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BatchNorm {
    /// What is added to the variance.
    pub epsilon: f32,
}

impl Operator for BatchNorm {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x, per_channel @ ..] = floats::<5>(inputs)?;
        for (role, given) in
            ["the scale", "the bias", "the mean", "the variance"].into_iter().zip(per_channel)
        {
            has_shape(role, given, &[axis_len(x, 1)?])?;
        }
        Ok(vec![x.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (x, scale, bias, statistics) =
            (&inputs[0], &inputs[1], &inputs[2], Statistics::new(&inputs[3], &inputs[4]));
        Ok(vec![kernels::batch_norm(
            device.graph,
            device.program,
            x,
            scale,
            bias,
            &statistics,
            self.epsilon,
        )?])
    }

    /// Works in f32, where neither `epsilon` nor a sum over the batch is out of range.
    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let ty = model.ty(op.inputs[0])?;
        let column = [vec![ty.shape[1]], vec![1; ty.rank() - 2]].concat();
        let mut per_channel = |slot: usize| {
            let wide = model.converted(op.inputs[slot], DType::F32)?;
            model.reshaped(wide, &column)
        };
        let (scale, mean, variance) = (per_channel(1)?, per_channel(3)?, per_channel(4)?);
        let (x, dy) =
            (model.converted(op.inputs[0], DType::F32)?, model.converted(op.gradient(), DType::F32)?);
        let epsilon = model.scalar(DType::F32, self.epsilon.into())?;
        let spread = model.add(variance, epsilon)?;
        let inverse = model.unary(Unary::Rsqrt, spread)?;
        let slope = model.mul(scale, inverse)?;
        let centred = model.sub(x, mean)?;
        let weighted = model.mul(dy, centred)?;
        let (sum, moment) = (model.sum_like(dy, scale)?, model.sum_like(weighted, scale)?);
        op.each(|slot| {
            let wide = match slot {
                0 => model.mul(dy, slope)?,
                1 => model.mul(moment, inverse)?,
                2 => sum,
                3 => {
                    let product = model.mul(sum, slope)?;
                    model.unary(Unary::Neg, product)?
                }
                _ => {
                    let product = model.mul(moment, slope)?;
                    let quotient = model.div(product, spread)?;
                    model.scale(quotient, -0.5)?
                }
            };
            let gradient = model.converted(wide, ty.dtype)?;
            model.reshaped(gradient, &model.ty(op.inputs[slot])?.shape)
        })
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::ROW_KERNEL_VALUE)
    }
}

/// Normalisation: `(x - mean) / sqrt(variance + epsilon) * scale + bias`.
impl Model {
    /// Normalises `x` by its own statistics over `axis` and all axes after it. The scale and the bias broadcast
    /// to the shape of `x`.
    pub fn layer_norm(
        &mut self,
        x: TensorId,
        scale: TensorId,
        bias: Option<TensorId>,
        axis: usize,
        epsilon: f32,
    ) -> Result<TensorId> {
        let (ty, norm) = (self.ty(x)?, LayerNorm { axis, epsilon });
        let bias = bias.map_or_else(|| self.scalar(ty.dtype, 0.0), Ok)?;
        let shapes = [self.ty(scale)?.shape, self.ty(bias)?.shape];
        let Some(row) =
            ty.shape.get(axis..).filter(|_| shapes.iter().all(|shape| stretches(shape, &ty.shape)))
        else {
            let cause =
                format!("there must be an axis {axis}, and the scale and the bias must stretch to the input");
            return Err(self.refuse("LayerNorm", &[x, scale, bias], cause));
        };
        if shapes.iter().all(|shape| stretches(shape, row)) {
            let inputs = [x, self.stretched(scale, row)?, self.stretched(bias, row)?];
            return self.apply(norm, &inputs);
        }
        // The kernel takes one row of each, so these come after it: in f32, for the result to be rounded once.
        let (mut operands, mut working) = ([x, scale, bias], ty.dtype);
        if working.is_working_float() && [self.dtype(scale)?, self.dtype(bias)?] == [working; 2] {
            working = DType::F32;
            for operand in &mut operands {
                *operand = self.converted(*operand, working)?;
            }
        }
        let [x, scale, bias] = operands;
        let inputs = [x, self.full(working, row, 1.0)?, self.full(working, row, 0.0)?];
        let standard = self.apply(norm, &inputs)?;
        let scaled = self.mul(standard, scale)?;
        let shifted = self.add(scaled, bias)?;
        self.converted(shifted, ty.dtype)
    }

    /// Normalises each channel of `x`, `[batch, channels, ...]`, by given statistics, as in inference. The
    /// other tensors are `[channels]`.
    pub fn batch_norm(
        &mut self,
        x: TensorId,
        scale: TensorId,
        bias: TensorId,
        mean: TensorId,
        variance: TensorId,
        epsilon: f32,
    ) -> Result<TensorId> {
        self.apply(BatchNorm { epsilon }, &[x, scale, bias, mean, variance])
    }
}
