//! The optimisers' steps: SGD, with or without momentum, and Adam.

use std::sync::Arc;

use super::lanes::CHUNK;
use super::operands::pieces;
use super::passes::{Passes, even_piece, pass_room};
use super::signature::{Signature, signature};
use crate::error::Result;
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker};
use crate::numeric::DType;
use crate::target::Target;
use crate::threshold::threshold;

/// The settings of [`descend`].
#[derive(Clone, Copy)]
pub(crate) struct Descent {
    pub rule: Rule,
    pub rate: f32,
    pub weight_decay: f32,
    /// What the gradient is first multiplied by.
    pub gradient_scale: f32,
    /// Whether the decay is added to the direction, and not to the gradient.
    pub decoupled: bool,
}

/// Updates each tile's share of a weight, and of its moments, where the weight lies.
pub(crate) fn descend(
    graph: &mut Graph,
    program: &mut Program,
    descent: Descent,
    tensors: DescentFields<&Tensor>,
) -> Result<()> {
    let (weight, mut gradient) = (tensors.weight, tensors.gradient.clone());
    if weight.overlaps(&gradient) {
        gradient = graph.add_like("gradient", gradient.dtype(), &gradient)?;
        program.copy(tensors.gradient, &gradient)?;
    }
    let codelet = Arc::new(Descend {
        descent,
        weight: weight.dtype(),
        gradient: gradient.dtype(),
        steered: tensors.controls.is_some(),
    });
    let operands = [Some(&gradient), tensors.first_moment, tensors.second_moment].into_iter().flatten();
    let received: usize = operands
        .filter(|operand| !graph.lie_alike(operand, weight))
        .map(|operand| operand.dtype().size())
        .sum();
    let most = pass_room(graph, &[weight, &gradient]).checked_div(received).unwrap_or(usize::MAX);
    let mut passes = Passes::new(graph, "update");
    for share in graph.shares(weight)?.iter().flat_map(|share| share.pieces(even_piece(share.len, most))) {
        let set = passes.next(graph, share.tile);
        let part = |all| Binding::Share(all, &share);
        let parts = DescentFields {
            weight: part(weight),
            gradient: part(&gradient),
            first_moment: tensors.first_moment.map(part),
            second_moment: tensors.second_moment.map(part),
            step: tensors.step.map(Binding::Whole),
            controls: tensors.controls.map(Binding::Whole),
        };
        graph.bind_named(set, share.tile, &codelet, parts)?;
    }
    passes.finish(program, &[]);
    Ok(())
}

/// One of Adam's betas. The forms near 0 are rounded from f64, since f32 would lose most of `1 - 0.999`.
#[derive(Clone, Copy)]
pub(crate) struct Decay {
    kept: f32,
    added: f32,
    log: f32,
}

impl Decay {
    pub fn new(beta: f64) -> Self {
        Self { kept: beta as f32, added: (1.0 - beta) as f32, log: libm::log(beta) as f32 }
    }

    /// `1 - beta^step`
    fn correction(self, step: u32) -> f32 {
        threshold!(
            "model_optimiser",
            step > u8::MAX.into(),
            step > 2048,
            step > u16::MAX.into(),
            step > 1 << 24
        );
        -libm::expm1f(step as f32 * self.log)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Rule {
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
pub(crate) struct Descend {
    descent: Descent,
    weight: DType,
    gradient: DType,
    steered: bool,
}

impl Descend {
    /// `direction(i, g)` turns the gradient of element `i` into what the rate multiplies.
    fn apply(
        &self,
        fields: &mut Fields,
        worker: &mut Worker,
        mut direction: impl FnMut(usize, f32) -> f32,
    ) -> Result<(), Fault> {
        let (field, Descent { mut rate, weight_decay, mut gradient_scale, decoupled, .. }) =
            (self.positions(), self.descent);
        if let Some(&[rate_factor, gradient_factor, happens]) =
            field.controls.map(|at| fields.input::<f32>(at)).transpose()?
        {
            if happens == 0.0 {
                return Ok(());
            }
            (rate, gradient_scale) = (rate * rate_factor, gradient_scale * gradient_factor);
        }
        let (mut weights, gradients) = (fields.floats_mut(field.weight)?, fields.floats(field.gradient)?);
        threshold!("model_optimiser", gradients.len() > CHUNK, gradients.len() > u16::MAX.into());
        let (values, buffer) = fields.staging().split_at_mut(CHUNK);
        for range in pieces(gradients.len(), CHUNK) {
            let start = range.start;
            let values = &mut values[..range.len()];
            weights.current().read(start, values);
            for ((index, w), &g) in range.clone().zip(values.iter_mut()).zip(gradients.load(range, buffer)) {
                // Without decay, an infinite weight must not make its gradient NaN.
                let decay = if weight_decay == 0.0 { 0.0 } else { weight_decay * *w };
                let (within, beside) = if decoupled { (0.0, decay) } else { (decay, -0.0) };
                *w -= rate * (direction(index, g * gradient_scale + within) + beside);
            }
            weights.write(start, values, worker);
        }
        Ok(())
    }
}

signature! {
    pub(crate) struct DescentFields for Descend(self) {
        weight: in_out(self.weight),
        gradient: input(self.gradient),
        /// With momentum, this is the velocity.
        first_moment: in_out(DType::F32) if self.descent.rule.moments() >= 1,
        second_moment: in_out(DType::F32) if self.descent.rule.moments() >= 2,
        /// A scalar: the number of this step, from 1.
        step: input(DType::U32) if matches!(self.descent.rule, Rule::Adam { .. }),
        /// A factor on the rate, one on the gradient, and 0 if nothing is to change.
        controls: input(DType::F32) if self.steered,
    }
}

impl Codelet for Descend {
    fn name(&self) -> String {
        let rule = ["sgd", "sgd with momentum", "adam"][self.descent.rule.moments()];
        let steered = if self.steered { "steered " } else { "" };
        format!("{steered}{rule}<{}, {}>", self.weight, self.gradient)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let mut moment = |at: Option<usize>| at.map_or(Ok(&mut [][..]), |at| fields.output::<f32>(at));
        let (first, second) = (moment(field.first_moment)?, moment(field.second_moment)?);
        let step = field.step.map(|at| fields.input::<u32>(at)).transpose()?.map_or(0, |step| step[0]);
        match self.descent.rule {
            Rule::Plain => self.apply(fields, worker, |_, g| g),
            Rule::Momentum(momentum) => {
                let velocity = first;
                self.apply(fields, worker, |i, g| {
                    velocity[i] = momentum * velocity[i] + g;
                    velocity[i]
                })
            }
            Rule::Adam { decays: [beta1, beta2], epsilon } => {
                let (bias, root_bias) = (beta1.correction(step), beta2.correction(step).sqrt());
                self.apply(fields, worker, |i, g| {
                    first[i] = beta1.kept * first[i] + beta1.added * g;
                    second[i] = beta2.kept * second[i] + beta2.added * g * g;
                    first[i] / bias / (second[i].sqrt() / root_bias + epsilon)
                })
            }
        }
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let slots = [3, 5, 16][self.descent.rule.moments()];
        slots * lengths[self.positions().weight].div_ceil(target.vector_width(DType::F32)) as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
