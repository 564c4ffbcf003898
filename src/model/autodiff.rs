//! Reverse-mode differentiation. Gradients are ordinary tensors, made by ordinary ops.

use std::collections::HashMap;

use super::ir::Role;
use super::{Backward, Model, Op, TensorId};
use crate::error::{Error, Result};

/// The gradients that one backward pass made.
#[derive(Clone, Debug)]
pub struct Gradients {
    gradients: HashMap<TensorId, TensorId>,
    pub(super) trained: Vec<TensorId>,
    pub(super) norm: Option<TensorId>,
    pub(super) loss_scale: Option<TensorId>,
    pub(super) proceeds: Option<TensorId>,
}

impl Gradients {
    /// The gradient of a tensor that was asked for, or that lies between one of those and the loss. It is
    /// `None` if nothing flows back to the tensor.
    pub fn of(&self, tensor: TensorId) -> Option<TensorId> {
        self.gradients.get(&tensor).copied()
    }

    /// The weights that [`Model::train`] updates.
    pub fn trained(&self) -> &[TensorId] {
        &self.trained
    }

    /// Under [clipping](super::Training::clip_norm) or an [adaptive scale](super::Training::adaptive_loss_scale), the
    /// norm of all of an update's gradients before they are clipped, as an f32 scalar.
    pub fn norm(&self) -> Option<TensorId> {
        self.norm
    }

    /// Under an adaptive scale, the scale of each update, as an f32 scalar.
    pub fn loss_scale(&self) -> Option<TensorId> {
        self.loss_scale
    }

    /// Under an adaptive scale, whether each update happens, as a bool scalar.
    pub(crate) fn proceeds(&self) -> Option<TensorId> {
        self.proceeds
    }
}

/// Differentiating.
impl Model {
    /// Adds the ops that give the gradients of `tensors`, for the sum of the elements of `loss`.
    pub fn gradients(&mut self, loss: TensorId, tensors: &[TensorId]) -> Result<Gradients> {
        let one = self.loss_gradient(loss, 1.0)?;
        self.backpropagate(&[(loss, one)], tensors)
    }

    /// Adds the ops that carry given gradients back to `tensors`. Each seed is a tensor and its gradient.
    pub fn backpropagate(
        &mut self,
        seeds: &[(TensorId, TensorId)],
        tensors: &[TensorId],
    ) -> Result<Gradients> {
        let forward = self.ops.len();
        let needed = self.downstream_floats(tensors)?;
        let mut gradients = HashMap::new();
        for &(tensor, gradient) in seeds {
            self.check_float(tensor)?;
            self.contribute(&mut gradients, tensor, gradient)?;
        }
        // Reversed, the list has all readers of a tensor before its producer, so each sum is whole when read.
        for index in (0..forward).rev() {
            let op = &self.ops[index];
            let flowing: Vec<_> = op.outputs.iter().map(|output| gradients.get(output).copied()).collect();
            let wanted: Vec<_> = op.inputs.iter().map(|input| needed[input.index()]).collect();
            if self.lists(op.id) && flowing.iter().any(Option::is_some) && wanted.contains(&true) {
                if !self.is_in_scope(op.id) {
                    let cause = "a backward pass within a branch or a loop cannot reach an op outside it";
                    return Err(Error::invalid(op.describe(), cause));
                }
                let op = op.clone();
                let name = op.name.as_ref().map(|name| format!("{name}/gradient").into());
                let outer = std::mem::replace(&mut self.node, name);
                let outcome = self.in_role(Role::Backward(op.id), |model| {
                    model.reverse(&op, flowing, wanted, &mut gradients)
                });
                self.node = outer;
                outcome.map_err(|error| error.within(&format!("the gradient of {}", op.describe())))?;
            }
        }
        self.name_gradients(&gradients, needed.len());
        Ok(Gradients { gradients, trained: Vec::new(), norm: None, loss_scale: None, proceeds: None })
    }

    /// The constant that a backward pass starts from.
    pub(super) fn loss_gradient(&mut self, loss: TensorId, scale: f64) -> Result<TensorId> {
        self.check_float(loss)?;
        let ty = self.ty(loss)?;
        let gradient = self.in_role(self.role_at(loss), |model| model.full(ty.dtype, &ty.shape, scale))?;
        self.tensors[gradient.index()].name = self.info(loss).name().map(|name| format!("d_{name}"));
        Ok(gradient)
    }

    /// The role of the ops that start a backward pass from this tensor.
    pub(super) fn role_at(&self, loss: TensorId) -> Role {
        self.info(loss).producer().map_or(Role::Forward, Role::Backward)
    }

    fn reverse(
        &mut self,
        op: &Op,
        flowing: Vec<Option<TensorId>>,
        wanted: Vec<bool>,
        gradients: &mut HashMap<TensorId, TensorId>,
    ) -> Result<()> {
        let (inputs, outputs) = (op.inputs.clone(), op.outputs.clone());
        let mut targets = op.inputs.iter().zip(&wanted).filter(|(_, wanted)| **wanted);
        targets.try_for_each(|(&input, _)| self.check_float(input))?;
        let backward = Backward { id: op.id, inputs, outputs, gradients: flowing, wanted };
        let parts = op.operator().gradient(self, &backward)?;
        if parts.len() != op.inputs.len() {
            return Err(Error::invalid(
                "",
                format!("it gives {} for {} inputs", parts.len(), op.inputs.len()),
            ));
        }
        for (slot, part) in parts.into_iter().enumerate() {
            if let Some(part) = part.filter(|_| backward.wants(slot)) {
                self.contribute(gradients, op.inputs[slot], part)?;
            }
        }
        Ok(())
    }

    /// Adds one part to a tensor's gradient. The first needs no op.
    fn contribute(
        &mut self,
        gradients: &mut HashMap<TensorId, TensorId>,
        tensor: TensorId,
        part: TensorId,
    ) -> Result<()> {
        let (info, given) = (self.tensor(tensor)?, &self.tensor(part)?.ty);
        if info.ty != *given {
            let cause = format!("it is {:?}, but its gradient is {given:?}", info.ty);
            return Err(Error::shape(format!("tensor '{}'", info.label()), cause));
        }
        let sum = match gradients.get(&tensor) {
            Some(&earlier) => self.add(earlier, part)?,
            None => part,
        };
        gradients.insert(tensor, sum);
        Ok(())
    }

    /// Marks `tensors`, and every float that follows from one of them through floats.
    fn downstream_floats(&self, tensors: &[TensorId]) -> Result<Vec<bool>> {
        let mut marked = vec![false; self.tensors.len()];
        for &tensor in tensors {
            self.check_float(tensor)?;
            marked[tensor.index()] = true;
        }
        for op in self.ops() {
            if op.inputs.iter().any(|input| marked[input.index()]) {
                op.outputs
                    .iter()
                    .for_each(|&output| marked[output.index()] = self.info(output).dtype().is_float());
            }
        }
        Ok(marked)
    }

    /// Calls the gradient of `x` `d_x`. One that serves several tensors is named after the first.
    fn name_gradients(&mut self, gradients: &HashMap<TensorId, TensorId>, forward_tensors: usize) {
        for index in 0..forward_tensors {
            let Some(gradient) = gradients.get(&self.tensors[index].id) else { continue };
            if gradient.index() >= forward_tensors && self.info(*gradient).name.is_none() {
                self.tensors[gradient.index()].name =
                    self.tensors[index].name().map(|name| format!("d_{name}"));
            }
        }
    }

    fn check_float(&self, tensor: TensorId) -> Result<()> {
        let info = self.tensor(tensor)?;
        if !info.dtype().is_working_float() {
            let cause = format!("it is {}, and only f32, f16 and bf16 have gradients", info.dtype());
            return Err(Error::dtype(format!("tensor '{}'", info.label()), cause));
        }
        Ok(())
    }
}
