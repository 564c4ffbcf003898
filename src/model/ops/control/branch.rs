//! Running one of two bodies.

use super::Body;
use super::carried::{check_condition, zeros_like};
use crate::error::{Error, Result};
use crate::graph::{Program, Tensor};
use crate::model::ops::rules::require;
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};

/// Runs the first body if the first input, a bool of rank 0, is true, and otherwise the second. The other inputs are
/// the first body's arguments, then the second's.
#[derive(Clone, Debug)]
pub struct If {
    bodies: [Body; 2],
}

impl If {
    /// Each body's part of the op's inputs.
    fn arguments<'a, T>(&self, inputs: &'a [T]) -> [&'a [T]; 2] {
        inputs[1..].split_at(self.bodies[0].parameters().len()).into()
    }
}

impl Operator for If {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        require(inputs.len() > self.bodies[0].parameters().len(), || "it has too few inputs".into())?;
        check_condition(inputs[0])?;
        self.bodies
            .iter()
            .zip(self.arguments(inputs))
            .try_for_each(|(body, given)| body.check_arguments(given))?;
        let [then, otherwise] = self.bodies.each_ref().map(Body::result_types);
        if then != otherwise {
            let cause = format!(
                "one branch gives {then:?} and the other {otherwise:?}, but types and shapes cannot depend on \
                 computed values"
            );
            return Err(Error::shape("", cause));
        }
        Ok(then)
    }

    fn create_input(
        &self,
        device: &mut Lowering,
        name: &str,
        _: &[&TensorType],
        slot: usize,
    ) -> Result<Option<Tensor>> {
        let first = self.bodies[0].parameters().len();
        match slot.checked_sub(1) {
            None => Ok(None),
            Some(at) if at < first => self.bodies[0].create_argument(device, name, at),
            Some(at) => self.bodies[1].create_argument(device, name, at - first),
        }
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (mut programs, mut outputs) = ([Program::new(), Program::new()], Vec::new());
        for (index, (program, arguments)) in programs.iter_mut().zip(self.arguments(inputs)).enumerate() {
            for (slot, result) in device.body(index, program, arguments)?.iter().enumerate() {
                if index == 0 {
                    outputs.push(device.graph.add_like("result", result.dtype(), result)?);
                }
                let [from, to] = device.graph.flatten_alike(result, &outputs[slot]);
                program.copy(&from, &to)?;
            }
        }
        let [then, otherwise] = programs;
        outputs.iter().for_each(|output| device.program.discard(output));
        device.program.if_else(&inputs[0], then, otherwise)?;
        Ok(outputs)
    }

    /// The branch that ran runs again, followed by its backward pass.
    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let mut found = model.branch(op.inputs[0], |model, holds| {
            let taken = usize::from(!holds);
            let (arguments, wanted) = (self.arguments(&op.inputs), self.arguments(&op.wanted));
            let mut parts = arguments.map(|arguments| vec![None; arguments.len()]);
            parts[taken] =
                self.bodies[taken].gradients(model, arguments[taken], &op.gradients, wanted[taken])?;
            let parts = parts.concat();
            let slots = (1..op.inputs.len()).filter(|&slot| op.wants(slot));
            slots.map(|slot| parts[slot - 1].map_or_else(|| zeros_like(model, op.inputs[slot]), Ok)).collect()
        })?;
        op.each(|_| Ok(found.remove(0)))
    }

    fn traits(&self) -> Traits {
        Body::traits_of(&self.bodies)
    }

    fn equivalence(&self) -> Option<String> {
        (!self.traits().draws).then(|| self.bodies.each_ref().map(Body::identity).join(" "))
    }

    fn attributes(&self) -> String {
        String::new()
    }

    fn bodies(&self) -> &[Body] {
        &self.bodies
    }
}

impl Model {
    /// Runs one of two computations on the device, as `condition`, one bool, is true or false.
    ///
    /// `build` is called once with `true` and once with `false`, and must give tensors of the same types and shapes
    /// both times. It may read any tensor of the model. It cannot add inputs, weights or anchors, and the handles
    /// that it makes are not valid afterwards.
    pub fn branch(
        &mut self,
        condition: TensorId,
        mut build: impl FnMut(&mut Self, bool) -> Result<Vec<TensorId>>,
    ) -> Result<Vec<TensorId>> {
        let condition = self.as_condition(condition)?;
        let (then, first) = self.enclose(|model| Ok((Vec::new(), build(model, true)?)))?;
        let (otherwise, second) = self.enclose(|model| Ok((Vec::new(), build(model, false)?)))?;
        self.add_op(If { bodies: [then, otherwise] }, &[vec![condition], first, second].concat())
    }
}
