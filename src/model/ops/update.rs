//! The ops of training that follow the backward pass: accumulation, the all-reduce and the optimisers' steps.

use std::sync::Arc;

use super::rules::{arity, floats, has_shape, require, require_type};
use crate::error::Result;
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Tensor, Worker};
use crate::kernels::{self, Binary, Collective, Groups, Scale};
use crate::model::operator::AcrossReplicas;
use crate::model::{Adam, Lowering, Model, Operator, Sgd, TensorId, TensorType, Traits};
use crate::numeric::DType;
use crate::target::Target;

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
            kernels::scaled_add(device.graph, device.program, sum, Scale::Constant(1.0), term)?;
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
}

/// One step of SGD. It reads the weight, its gradient and, with momentum, the f32 velocity, and gives the weight.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SgdUpdate {
    /// The optimiser.
    pub sgd: Sgd,
    /// What the gradient is first multiplied by, to undo loss scaling and to take a mean.
    pub gradient_scale: f32,
}

impl Operator for SgdUpdate {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let count = 2 + usize::from(self.sgd.has_velocity());
        require(inputs.len() == count, || format!("it takes {count} inputs"))?;
        updated(inputs)
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let Sgd { rate, momentum, weight_decay } = self.sgd;
        let rule = if self.sgd.has_velocity() { Rule::Momentum(momentum as f32) } else { Rule::Plain };
        step(device, inputs, rule, rate, weight_decay, self.gradient_scale)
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
}

impl Operator for AdamUpdate {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [tensors @ .., count] = arity::<5>(inputs)?;
        require_type(*count == TensorType::new(DType::U32, &[]), "the step must be a u32 scalar")?;
        updated(&tensors)
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let Adam { rate, beta1, beta2, epsilon, weight_decay } = self.adam;
        let rule = Rule::Adam { decays: [beta1, beta2].map(Decay::new), epsilon: epsilon as f32 };
        step(device, inputs, rule, rate, weight_decay, self.gradient_scale)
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

/// Updates each tile's share of the weight where it lies.
fn step(
    device: &mut Lowering,
    inputs: &[Tensor],
    rule: Rule,
    rate: f64,
    weight_decay: f64,
    gradient_scale: f32,
) -> Result<Vec<Tensor>> {
    let (weight, mut inputs) = (&inputs[0], inputs.to_vec());
    if weight.overlaps(&inputs[1]) {
        inputs[1] = device.duplicate("gradient", &inputs[1])?;
    }
    let (rate, weight_decay, types) = (rate as f32, weight_decay as f32, [weight.dtype(), inputs[1].dtype()]);
    let codelet = Arc::new(Step { rule, rate, weight_decay, gradient_scale, types });
    let (elementwise, count) = inputs.split_at(2 + rule.moments());
    let set = device.graph.add_compute_set("update");
    for share in device.graph.shares(weight)? {
        let shares = elementwise.iter().map(|tensor| Binding::Share(tensor, &share));
        let bindings: Vec<_> = shares.chain(count.iter().map(Binding::Whole)).collect();
        device.graph.bind_vertex(set, share.tile, &codelet, &bindings)?;
    }
    device.program.execute(set);
    Ok(vec![weight.clone()])
}

/// One of Adam's betas. The forms near 0 are rounded from f64, since f32 would lose most of `1 - 0.999`.
#[derive(Clone, Copy)]
struct Decay {
    kept: f32,
    added: f32,
    log: f32,
}

impl Decay {
    fn new(beta: f64) -> Self {
        Self { kept: beta as f32, added: (1.0 - beta) as f32, log: libm::log(beta) as f32 }
    }

    /// `1 - beta^step`
    fn correction(self, step: u32) -> f32 {
        -libm::expm1f(step as f32 * self.log)
    }
}

#[derive(Clone, Copy)]
enum Rule {
    Plain,
    Momentum(f32),
    Adam { decays: [Decay; 2], epsilon: f32 },
}

impl Rule {
    fn moments(self) -> usize {
        match self {
            Self::Plain => 0,
            Self::Momentum(_) => 1,
            Self::Adam { .. } => 2,
        }
    }
}

/// Works in f32, and rounds each weight once.
struct Step {
    rule: Rule,
    rate: f32,
    weight_decay: f32,
    gradient_scale: f32,
    /// Of the weight and of the gradient.
    types: [DType; 2],
}

impl Step {
    /// `direction(i, g)` turns the gradient of element `i` into what the rate multiplies.
    fn descend(
        &self,
        fields: &mut Fields,
        worker: &mut Worker,
        mut direction: impl FnMut(usize, f32) -> f32,
    ) -> Result<(), Fault> {
        const CHUNK: usize = 512;
        let (mut weights, gradients) = (fields.floats_mut(0)?, fields.floats(1)?);
        let (values, buffer) = fields.scratch().split_at_mut(CHUNK);
        for start in (0..gradients.len()).step_by(CHUNK) {
            let range = start..gradients.len().min(start + CHUNK);
            let values = &mut values[..range.len()];
            weights.current().read(start, values);
            for ((index, w), &g) in range.clone().zip(values.iter_mut()).zip(gradients.load(range, buffer)) {
                // Without decay, an infinite weight must not make its gradient NaN.
                let decay = if self.weight_decay == 0.0 { 0.0 } else { self.weight_decay * *w };
                *w -= self.rate * direction(index, g * self.gradient_scale + decay);
            }
            weights.write(start, values, worker);
        }
        Ok(())
    }
}

impl Codelet for Step {
    fn name(&self) -> String {
        let rule = ["sgd", "sgd with momentum", "adam"][self.rule.moments()];
        format!("{rule}<{}, {}>", self.types[0], self.types[1])
    }

    fn fields(&self) -> Vec<Field> {
        let mut fields =
            vec![Field::in_out("weight", self.types[0]), Field::input("gradient", self.types[1])];
        let moments = ["first moment", "second moment"].map(|name| Field::in_out(name, DType::F32));
        fields.extend(&moments[..self.rule.moments()]);
        fields.extend(matches!(self.rule, Rule::Adam { .. }).then(|| Field::input("step", DType::U32)));
        fields
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        match self.rule {
            Rule::Plain => self.descend(fields, worker, |_, g| g),
            Rule::Momentum(momentum) => {
                let velocity = fields.output::<f32>(2)?;
                self.descend(fields, worker, |i, g| {
                    velocity[i] = momentum * velocity[i] + g;
                    velocity[i]
                })
            }
            Rule::Adam { decays: [beta1, beta2], epsilon } => {
                let (first, second) = (fields.output::<f32>(2)?, fields.output::<f32>(3)?);
                let step = fields.input::<u32>(4)?[0];
                let (bias, root_bias) = (beta1.correction(step), beta2.correction(step).sqrt());
                self.descend(fields, worker, |i, g| {
                    first[i] = beta1.kept * first[i] + beta1.added * g;
                    second[i] = beta2.kept * second[i] + beta2.added * g * g;
                    first[i] / bias / (second[i].sqrt() / root_bias + epsilon)
                })
            }
        }
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let slots = [3, 5, 16][self.rule.moments()];
        slots * lengths[0].div_ceil(target.vector_width(DType::F32)) as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}

impl Model {
    /// The sum of `x` over all replicas, with the same bits on each. It has no gradient.
    pub fn sum_over_replicas(&mut self, x: TensorId) -> Result<TensorId> {
        self.apply(AllReduce { mean: false }, &[x])
    }
}
