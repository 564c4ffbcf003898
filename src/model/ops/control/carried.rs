//! What branches and loops share, above all the states that a loop carries from trip to trip.

use super::Body;
use crate::error::{Error, Result};
use crate::graph::{Graph, Program, Tensor};
use crate::kernels::{self, Binary};
use crate::model::ops::rules::require_type;
use crate::model::{Lowering, Model, TensorId, TensorType};
use crate::numeric::DType;

pub(super) fn check_condition(condition: &TensorType) -> Result<()> {
    require_type(*condition == TensorType::new(DType::Bool, &[]), "the condition must be one bool")
}

pub(super) fn check_kept(states: &[&TensorType], results: &[TensorType]) -> Result<()> {
    let next = &results[..states.len().min(results.len())];
    if !states.iter().copied().eq(next) {
        let cause =
            format!("a trip turns the states {states:?} into {next:?}, but they must keep their shapes");
        return Err(Error::shape("", cause));
    }
    Ok(())
}

pub(super) fn zeros_like(model: &mut Model, tensor: TensorId) -> Result<TensorId> {
    let TensorType { dtype, shape } = model.ty(tensor)?;
    model.full(dtype, &shape, 0.0)
}

/// Variables for the states, with their first values.
pub(super) fn hold(device: &mut Lowering, first: &[Tensor]) -> Result<Vec<Tensor>> {
    first.iter().map(|state| device.duplicate("state", state)).collect()
}

/// Ends a trip by giving the `held` states their `next` values.
pub(super) fn hand_on(graph: &mut Graph, trip: &mut Program, next: &[Tensor], held: &[Tensor]) -> Result<()> {
    let mut copies = Vec::new();
    for (next, state) in next.iter().zip(held) {
        // One state may become another, as in a delay line, and must be read before that is written.
        if held.iter().any(|state| state.overlaps(next)) {
            let apart = graph.add_like("next state", state.dtype(), state)?;
            trip.copy(next, &apart)?;
            copies.push(graph.flatten_alike(&apart, state));
        } else {
            copies.push(graph.flatten_alike(next, state));
        }
    }
    copies.iter().try_for_each(|[from, to]| trip.copy(from, to))
}

/// A u32 that starts at `first`.
pub(super) fn counter(device: &mut Lowering, first: usize) -> Result<Tensor> {
    let counter = device.graph.add_spread("trip", DType::U32, &[])?;
    kernels::fill(device.graph, device.program, &counter, first as f64)?;
    Ok(counter)
}

pub(super) fn count(graph: &mut Graph, trip: &mut Program, counter: &Tensor, step: Binary) -> Result<()> {
    let one = graph.add_scalar(DType::U32, 1.0)?;
    kernels::binary_in_place(graph, trip, step, counter, &one)
}

/// A loop's body, and the inputs of its op but for the sequences.
pub(super) struct Trip {
    pub body: Body,
    /// The caller's states, then the seed if the body draws.
    pub states: Vec<TensorId>,
    pub captured: Vec<TensorId>,
}

impl Model {
    /// One bool, without any axes that it has.
    pub(super) fn as_condition(&mut self, condition: TensorId) -> Result<TensorId> {
        let ty = self.ty(condition)?;
        if ty.dtype != DType::Bool || ty.len() != 1 {
            return Err(Error::dtype("a condition", format!("it must be one bool, not {ty:?}")));
        }
        self.reshaped(condition, &[])
    }

    /// Builds a loop's body. From the states and the slices, `build` gives the next states and further results.
    pub(super) fn enclose_trip(
        &mut self,
        states: &[TensorId],
        slices: &[TensorType],
        build: impl FnOnce(&mut Self, &[TensorId], &[TensorId]) -> Result<(Vec<TensorId>, Vec<TensorId>)>,
    ) -> Result<Trip> {
        let (types, random_ops) = (states.iter().map(|&state| self.ty(state)), self.random_ops);
        let types = types.collect::<Result<Vec<_>>>()?;
        let (body, captured) = self.enclose(|model| {
            let mut parameters = |types: &[TensorType]| {
                types.iter().map(|ty| model.add_parameter(ty.clone())).collect::<Result<Vec<_>>>()
            };
            let (mut held, slices) = (parameters(&types)?, parameters(slices)?);
            let (mut next, further) = build(model, &held, &slices)?;
            if next.len() != held.len() {
                let cause = format!("its body gives {} states for {}", next.len(), held.len());
                return Err(Error::invalid("a loop", cause));
            }
            if model.random_ops != random_ops {
                held.push(model.seed_state()?);
                next.push(model.seed_of_next_trip()?);
            }
            Ok(([held, slices].concat(), [next, further].concat()))
        })?;
        let seed = (self.random_ops != random_ops).then(|| self.seed_state()).transpose()?;
        Ok(Trip { body, states: states.iter().copied().chain(seed).collect(), captured })
    }
}
