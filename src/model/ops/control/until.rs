//! A loop that the data ends.

use super::Body;
use super::carried::{Trip, check_condition, check_kept, count, counter, hand_on, hold};
use crate::error::{Error, Result};
use crate::graph::{Program, Tensor};
use crate::kernels::{self, Binary};
use crate::model::ops::rules::require;
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::DType;

/// Runs its body for as long as the first state, a bool of rank 0, is true. The inputs are the states' first values
/// and then the tensors that the body captures. The body gives the next states, and the op the last.
#[derive(Clone, Debug)]
pub struct While {
    body: [Body; 1],
}

impl While {
    /// A loop that would go round more often than this stops the run with an error.
    pub const MAX_TRIPS: usize = 1 << 20;
}

impl Operator for While {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let ([body], results) = (&self.body, self.body[0].result_types());
        body.check_arguments(inputs)?;
        require((1..=inputs.len()).contains(&results.len()), || "it has too few inputs".into())?;
        check_condition(inputs[0])?;
        check_kept(&inputs[..results.len()], &results)?;
        Ok(results)
    }

    fn create_input(
        &self,
        device: &mut Lowering,
        name: &str,
        _: &[&TensorType],
        slot: usize,
    ) -> Result<Option<Tensor>> {
        self.body[0].create_argument(device, name, slot)
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (states, captured) = inputs.split_at(self.body[0].results().len());
        let (held, trips, mut trip) = (hold(device, states)?, counter(device, 0)?, Program::new());
        let limit = device.graph.add_scalar(DType::U32, Self::MAX_TRIPS as f64)?;
        let is_spent = kernels::binary(device.graph, &mut trip, Binary::Equal, &trips, &limit)?;
        let (name, limit) = (device.graph.name_of(&trips), Self::MAX_TRIPS);
        let name = name.strip_suffix("/trip").unwrap_or(name);
        trip.abort_if(
            &is_spent,
            &format!("the loop '{name}' has not ended within the limit of {limit} trips"),
        )?;
        count(device.graph, &mut trip, &trips, Binary::Add)?;
        let next = device.body(0, &mut trip, &[&held, captured].concat())?;
        hand_on(device.graph, &mut trip, &next, &held)?;
        device.program.repeat_while(Program::new(), &held[0], trip)?;
        Ok(held)
    }

    fn gradient(&self, _: &mut Model, _: &Backward) -> Result<Vec<Option<TensorId>>> {
        Err(Error::unsupported(
            "",
            "a loop has a gradient only if its number of trips is known at compile time",
        ))
    }

    /// It may never end, so it is not run at compile time.
    fn traits(&self) -> Traits {
        Traits { pure: false, ..Body::traits_of(&self.body) }
    }

    fn equivalence(&self) -> Option<String> {
        (!self.traits().draws).then(|| self.body[0].identity())
    }

    fn attributes(&self) -> String {
        String::new()
    }

    fn bodies(&self) -> &[Body] {
        &self.body
    }
}

impl Model {
    /// Updates `states` on the device for as long as a condition holds, and gives their last values. `condition`, one
    /// bool, decides about the first trip. From the states, `build` gives the condition for the next trip and the
    /// next states, which keep their types and shapes.
    ///
    /// `build` is as for [`Model::branch`]. This loop has no gradient, and may take [`While::MAX_TRIPS`] trips.
    pub fn repeat_while(
        &mut self,
        condition: TensorId,
        states: &[TensorId],
        build: impl FnOnce(&mut Self, &[TensorId]) -> Result<(TensorId, Vec<TensorId>)>,
    ) -> Result<Vec<TensorId>> {
        let first = [&[self.as_condition(condition)?], states].concat();
        let Trip { body, states, captured } = self.enclose_trip(&first, &[], |model, held, _| {
            let (goes_on, next) = build(model, &held[1..])?;
            Ok(([vec![model.as_condition(goes_on)?], next].concat(), Vec::new()))
        })?;
        Ok(self.add_op(While { body: [body] }, &[states, captured].concat())?[1..first.len()].to_vec())
    }
}
