//! Activation functions and the softmax.

use super::rules::{axis_len, floats, has_shape};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels::{self, Activation};
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};

impl Operator for Activation {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = floats(inputs)?;
        Ok(vec![x.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if device.in_place.is_some() {
            kernels::activate_in_place(device.graph, device.program, *self, &inputs[0])?;
            return Ok(inputs.to_vec());
        }
        Ok(vec![kernels::activate(device.graph, device.program, *self, &inputs[0])?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        // The next layer keeps the output anyway, so reading it lets the input go.
        let from_output = matches!(self, Self::Relu | Self::Sigmoid | Self::Tanh);
        let saved = if from_output { op.outputs[0] } else { op.inputs[0] };
        op.each(|_| model.apply(ActivationGrad { function: *self, from_output }, &[op.gradient(), saved]))
    }

    fn traits(&self) -> Traits {
        Traits::overwriting(&[0])
    }
}

/// The gradient of an activation, from that of its output and from its input or its output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ActivationGrad {
    /// The activation.
    pub function: Activation,
    /// Whether the second input is the activation's output rather than its input.
    pub from_output: bool,
}

impl Operator for ActivationGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [dy, saved] = floats(inputs)?;
        has_shape("the gradient", dy, &saved.shape)?;
        Ok(vec![dy.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let kernel = if self.from_output {
            kernels::activation_gradient_from_output
        } else {
            kernels::activation_gradient
        };
        Ok(vec![kernel(device.graph, device.program, self.function, &inputs[1], &inputs[0])?])
    }

    fn traits(&self) -> Traits {
        Traits::pure()
    }

    fn name(&self) -> String {
        format!("{}Grad", Operator::name(&self.function))
    }

    fn attributes(&self) -> String {
        self.function.attributes()
    }
}

/// The softmax along an axis, or its logarithm.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Softmax {
    /// The axis.
    pub axis: usize,
    /// Whether it gives the logarithm.
    pub log: bool,
}

impl Operator for Softmax {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = floats(inputs)?;
        axis_len(x, self.axis)?;
        Ok(vec![x.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let kernel = if self.log { kernels::log_softmax } else { kernels::softmax };
        Ok(vec![kernel(device.graph, device.program, &inputs[0], self.axis)?])
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        op.each(|_| model.apply(SoftmaxGrad { softmax: *self }, &[op.gradient(), op.outputs[0]]))
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(super::ROW_KERNEL_VALUE)
    }

    fn name(&self) -> String {
        if self.log { "LogSoftmax" } else { "Softmax" }.into()
    }

    fn attributes(&self) -> String {
        format!("axis: {}", self.axis)
    }
}

/// The gradient of a [`Softmax`], from that of its output and from the output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SoftmaxGrad {
    /// The forward op.
    pub softmax: Softmax,
}

impl Operator for SoftmaxGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [dy, y] = floats(inputs)?;
        has_shape("the gradient", dy, &y.shape)?;
        self.softmax.infer(&[y])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let kernel = if self.softmax.log { kernels::log_softmax_gradient } else { kernels::softmax_gradient };
        Ok(vec![kernel(device.graph, device.program, &inputs[1], &inputs[0], self.softmax.axis)?])
    }

    fn traits(&self) -> Traits {
        self.softmax.traits()
    }

    fn name(&self) -> String {
        format!("{}Grad", self.softmax.name())
    }

    fn attributes(&self) -> String {
        self.softmax.attributes()
    }
}

/// Activations, of floats.
impl Model {
    /// An activation of each element.
    pub fn activation(&mut self, function: Activation, x: TensorId) -> Result<TensorId> {
        self.apply(function, &[x])
    }

    /// `max(x, 0)`
    pub fn relu(&mut self, x: TensorId) -> Result<TensorId> {
        self.activation(Activation::Relu, x)
    }

    /// The softmax along an axis.
    pub fn softmax(&mut self, x: TensorId, axis: usize) -> Result<TensorId> {
        self.apply(Softmax { axis, log: false }, &[x])
    }

    /// The logarithm of the softmax along an axis.
    pub fn log_softmax(&mut self, x: TensorId, axis: usize) -> Result<TensorId> {
        self.apply(Softmax { axis, log: true }, &[x])
    }
}
