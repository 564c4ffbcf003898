//! The ops of training that follow the backward pass: accumulation, the all-reduce and the optimisers' steps.

use super::rules::{arity, floats, has_shape, require, require_type};
use crate::error::Result;
use crate::graph::Tensor;
use crate::kernels::{self, Binary, Collective, Decay, Descent, DescentFields, Groups, Rule, Scale};
use crate::model::operator::{AcrossReplicas, Idle};
use crate::model::{Adam, Lowering, Model, Operator, Sgd, TensorId, TensorType, Traits};
use crate::numeric::DType;

/// Adds the second input to the first, which is state, and gives that state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Accumulate;

impl Operator for Accumulate {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [sum, term] = arity(inputs)?;
        let alike = sum.dtype.is_float() && term.dtype.is_float()
            || sum.dtype.is_integer() && term.dtype == sum.dtype;
        require_type(alike, "it takes floats, or integers of one type")?;
        has_shape("the term", term, &sum.shape)?;
        Ok(vec![sum.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (sum, term) = (&inputs[0], &inputs[1]);
        if sum.dtype() == term.dtype() {
            kernels::binary_in_place(device.graph, device.program, Binary::Add, sum, term)?;
        } else {
            let term = device.converted(term.clone(), term.dtype().of_product())?;
            kernels::scaled_add(device.graph, device.program, sum, Scale::Constant(1.0), &term)?;
        }
        Ok(vec![sum.clone()])
    }

    fn traits(&self) -> Traits {
        Traits::modifying(&[0])
    }
}

/// The sum or the mean of all replicas' inputs, with the same bits on each.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AllReduce {
    /// Whether the sum is divided by the number of replicas, before it is rounded.
    pub mean: bool,
}

impl Operator for AllReduce {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x] = arity(inputs)?;
        require_type(x.dtype != DType::Bool, "it takes numbers")?;
        Ok(vec![x.clone()])
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let collective = if self.mean { Collective::Mean } else { Collective::Add };
        Ok(vec![kernels::all_reduce(device.graph, device.program, collective, &inputs[0], Groups::ALL)?])
    }

    fn traits(&self) -> Traits {
        Traits { pure: false, replicas: AcrossReplicas::Equal, ..Traits::pure() }
    }

    fn idle(&self) -> Idle {
        Idle::ButForStoringAndReplicas
    }
}

/// One step of SGD. It reads the weight, its gradient and, with momentum, the f32 velocity, and gives the weight.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SgdUpdate {
    /// The optimiser.
    pub sgd: Sgd,
    /// What the gradient is first multiplied by, to undo loss scaling and to take a mean.
    pub gradient_scale: f32,
    /// Whether a last input, f32 `[3]`, holds a factor on the rate, one on the gradient, and 0 if nothing is to change.
    pub steered: bool,
}

impl Operator for SgdUpdate {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let inputs = without_controls(inputs, self.steered)?;
        let count = 2 + usize::from(self.sgd.has_velocity());
        require(inputs.len() == count, || format!("it takes {count} inputs"))?;
        updated(inputs)
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let Sgd { rate, momentum, weight_decay } = self.sgd;
        let rule = if self.sgd.has_velocity() { Rule::Momentum(momentum as f32) } else { Rule::Plain };
        let (rate, weight_decay, gradient_scale) = (rate as f32, weight_decay as f32, self.gradient_scale);
        descend(
            device,
            inputs,
            self.steered,
            Descent { rule, rate, weight_decay, gradient_scale, decoupled: false },
        )
    }

    fn traits(&self) -> Traits {
        Traits::modifying(if self.sgd.has_velocity() { &[0, 2] } else { &[0] })
    }

    fn attributes(&self) -> String {
        format!("rate: {}", self.sgd.rate)
    }
}

/// One step of Adam. It reads the weight, its gradient, the two f32 moments and the u32 number of the step, from
/// 1, and gives the weight.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AdamUpdate {
    /// The optimiser.
    pub adam: Adam,
    /// What the gradient is first multiplied by, to undo loss scaling and to take a mean.
    pub gradient_scale: f32,
    /// Whether a last input, f32 `[3]`, holds a factor on the rate, one on the gradient, and 0 if nothing is to change.
    pub steered: bool,
}

impl Operator for AdamUpdate {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [tensors @ .., count] = arity::<5>(without_controls(inputs, self.steered)?)?;
        require_type(*count == TensorType::new(DType::U32, &[]), "the step must be a u32 scalar")?;
        updated(&tensors)
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let Adam { rate, beta1, beta2, epsilon, weight_decay, decoupled } = self.adam;
        let rule = Rule::Adam { decays: [beta1, beta2].map(Decay::new), epsilon: epsilon as f32 };
        let (rate, weight_decay, gradient_scale) = (rate as f32, weight_decay as f32, self.gradient_scale);
        descend(device, inputs, self.steered, Descent { rule, rate, weight_decay, gradient_scale, decoupled })
    }

    fn traits(&self) -> Traits {
        Traits::modifying(&[0, 2, 3])
    }

    fn attributes(&self) -> String {
        format!("rate: {}", self.adam.rate)
    }
}

/// The shape rule of a weight, its gradient and its moments.
fn updated(inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
    for input in inputs {
        floats::<1>(&[input])?;
        has_shape("every input", input, &inputs[0].shape)?;
    }
    require_type(inputs[2..].iter().all(|moment| moment.dtype == DType::F32), "the moments must be f32")?;
    Ok(vec![inputs[0].clone()])
}

fn without_controls<'a, 'b>(inputs: &'a [&'b TensorType], steered: bool) -> Result<&'a [&'b TensorType]> {
    let (own, controls) = inputs.split_at(inputs.len().saturating_sub(steered.into()));
    require_type(
        controls.iter().all(|&it| *it == TensorType::new(DType::F32, &[3])),
        "the controls must be f32 [3]",
    )?;
    Ok(own)
}

/// The inputs are the weight, its gradient, as much of the optimiser's state as the rule has, and any controls.
fn descend(device: &mut Lowering, inputs: &[Tensor], steered: bool, descent: Descent) -> Result<Vec<Tensor>> {
    let (inputs, controls) = inputs.split_at(inputs.len() - usize::from(steered));
    let (weight, gradient) = (&inputs[0], &inputs[1]);
    let tensors = DescentFields {
        weight,
        gradient,
        first_moment: inputs.get(2),
        second_moment: inputs.get(3),
        step: inputs.get(4),
        controls: controls.first(),
    };
    kernels::descend(device.graph, device.program, descent, tensors)?;
    Ok(vec![weight.clone()])
}

impl Model {
    /// The sum of `x` over all replicas, with the same bits on each. It has no gradient.
    pub fn sum_over_replicas(&mut self, x: TensorId) -> Result<TensorId> {
        self.apply(AllReduce { mean: false }, &[x])
    }

    /// Moves a weight to the mean of `value` over the replicas, after each micro-batch.
    pub(crate) fn track(&mut self, weight: TensorId, value: TensorId) -> Result<()> {
        let change = self.sub(value, weight)?;
        let change = self.apply(AllReduce { mean: true }, &[change])?;
        self.apply(Accumulate, &[weight, change]).map(drop)
    }
}
