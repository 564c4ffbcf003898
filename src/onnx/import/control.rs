//! If, Loop and Scan, which become branches and loops on the device.

use super::dataflow::ancestors;
use super::node::{Made, Node};
use super::table::{Slot, slot_of};
use crate::error::{Error, Result};
use crate::kernels::Binary;
use crate::model::{Model, TensorId};
use crate::numeric::{Array, DType};
use crate::onnx::proto::{GraphProto, kind};

/// What builds a node's graphs.
pub(super) trait Graphs {
    /// Adds a graph's nodes to the model, and gives its outputs.
    fn add(&mut self, model: &mut Model, graph: &GraphProto, arguments: &[TensorId]) -> Made;

    /// Likewise, as one trip of a loop that is written out.
    fn add_trip(&mut self, model: &mut Model, graph: &GraphProto, arguments: &[TensorId], trip: i64) -> Made;

    /// A tensor of the graphs around, by its name.
    fn outer(&self, name: &str) -> Option<TensorId>;
}

pub(super) fn builder(op_type: &str) -> Option<fn(&mut Node, &mut dyn Graphs) -> Made> {
    match op_type {
        "If" => Some(branch),
        "Loop" => Some(repeat),
        "Scan" => Some(scan),
        _ => None,
    }
}

fn graph_of<'a>(node: &Node<'a>, name: &str) -> Result<&'a GraphProto> {
    node.required(name, node.attribute(name, kind::GRAPH)?.and_then(|attribute| attribute.g.as_deref()))
}

/// A tensor of one element of this type, without its axes.
fn single(model: &mut Model, tensor: TensorId, dtype: DType, what: &str) -> Result<TensorId> {
    let info = model.tensor(tensor)?;
    if info.dtype() != dtype || info.shape().iter().any(|&len| len != 1) {
        let cause = format!("it must be one {dtype}, not {} {:?}", info.dtype(), info.shape());
        return Err(Error::dtype(what, cause));
    }
    if info.shape().is_empty() { Ok(tensor) } else { model.reshape(tensor, &[]) }
}

fn condition(model: &mut Model, tensor: TensorId) -> Result<TensorId> {
    single(model, tensor, DType::Bool, "the condition")
}

/// A condition's value, if it is known at compile time.
fn known_truth(model: &mut Model, tensor: TensorId) -> Result<Option<bool>> {
    let tensor = condition(model, tensor)?;
    Ok(model.evaluate(tensor)?.map(|value| value.to_f64().sum() != 0.0))
}

fn branch(node: &mut Node, graphs: &mut dyn Graphs) -> Made {
    let (branches, holds) =
        ([graph_of(node, "else_branch")?, graph_of(node, "then_branch")?], node.input(0)?);
    match known_truth(node.model, holds)? {
        Some(known) => graphs.add(node.model, branches[usize::from(known)], &[]),
        None => node.model.branch(holds, |model, taken| graphs.add(model, branches[usize::from(taken)], &[])),
    }
}

/// A Loop node.
struct Repetition<'a> {
    body: &'a GraphProto,
    most_trips: Option<TensorId>,
    /// Without it, ONNX has the body's condition ignored.
    condition: Option<TensorId>,
    states: Vec<TensorId>,
    /// How many stacked outputs the node lists.
    stacked: usize,
}

fn repeat(node: &mut Node, graphs: &mut dyn Graphs) -> Made {
    let (body, states) = (graph_of(node, "body")?, (2..node.inputs.len()).map(|slot| node.input(slot)));
    let states = states.collect::<Result<Vec<_>>>()?;
    let listed = node.proto.output.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let needed = 1 + listed.max(states.len());
    if body.input.len() != 2 + states.len() || body.output.len() < needed {
        return Err(
            node.invalid(format!("its body must have {} inputs and {needed} outputs", 2 + states.len()))
        );
    }
    let most_trips =
        node.optional(0).map(|most| single(node.model, most, DType::I64, "the trip count")).transpose()?;
    let first = node.optional(1).map(|first| condition(node.model, first)).transpose()?;
    if most_trips.or(first).is_none() {
        return Err(node.invalid("with neither a trip count nor a condition, it never ends"));
    }
    let repetition =
        Repetition { body, most_trips, condition: first, stacked: needed - 1 - states.len(), states };
    let model = &mut *node.model;
    let on_device = match repetition.known_trips(model, graphs)? {
        Some(trips) => repetition.counted(model, graphs, trips),
        None if repetition.stacked == 0 => repetition.until(model, graphs),
        None => Err(Error::unsupported(
            "",
            "the shape of its stacked outputs depends on computed values, which decide how many trips it takes",
        )),
    };
    // A body whose shapes change from trip to trip has no one piece of code.
    on_device.or_else(|error| repetition.written_out(model, graphs)?.ok_or(error))
}

impl Repetition<'_> {
    /// The trip count, which is as good as endless without one, if it is known at compile time.
    fn known_limit(&self, model: &mut Model) -> Result<Option<i64>> {
        let Some(most) = self.most_trips else { return Ok(Some(i64::MAX)) };
        model.evaluate(most)?.map(|most| Ok(most.as_slice::<i64>()?[0].max(0))).transpose()
    }

    fn known_start(&self, model: &mut Model) -> Result<Option<bool>> {
        self.condition.map_or(Ok(Some(true)), |first| known_truth(model, first))
    }

    /// The number of trips, if nothing that changes between them can end the loop early.
    fn known_trips(&self, model: &mut Model, graphs: &dyn Graphs) -> Result<Option<usize>> {
        let nodes = Vec::from_iter(self.body.all_nodes());
        let deciding =
            ancestors(&nodes, [&*self.body.output[0].name], |node, slot| slot_of(node, slot) != Slot::Type);
        let changes =
            self.body.input.iter().enumerate().any(|(at, input)| at != 1 && deciding.contains(&*input.name));
        let mut outer = deciding.iter().filter_map(|name| graphs.outer(name));
        let is_steady = !changes && outer.all(|tensor| model.tensors()[tensor.index()].is_fixed());
        Ok(match (self.known_limit(model)?, self.known_start(model)?) {
            (Some(0), _) | (_, Some(false)) => Some(0),
            (Some(limit), Some(true)) if is_steady || self.condition.is_none() => limit.try_into().ok(),
            _ => None,
        })
    }

    /// The body's arguments. It runs only while the condition is true.
    fn arguments(&self, model: &mut Model, trip: TensorId, states: &[TensorId]) -> Made {
        let mut leading = [trip, model.scalar(DType::Bool, 1.0)?];
        for (value, declared) in leading.iter_mut().zip(&self.body.input) {
            if declared
                .tensor_type()
                .and_then(|tensor| tensor.shape.as_ref())
                .is_some_and(|shape| shape.dim.len() == 1)
            {
                *value = model.reshape(*value, &[1])?;
            }
        }
        Ok([&leading, states].concat())
    }

    /// Splits the body's results into the condition, the next states and the rows to stack.
    fn parts<'r>(&self, results: &'r [TensorId]) -> (TensorId, &'r [TensorId], &'r [TensorId]) {
        let (states, rows) = results[1..].split_at(self.states.len());
        (results[0], states, &rows[..self.stacked])
    }

    fn counted(&self, model: &mut Model, graphs: &mut dyn Graphs, trips: usize) -> Made {
        let counts = self.body.reads().any(|name| name == self.body.input[0].name);
        let zero = model.scalar(DType::I64, 0.0)?;
        let first = Vec::from_iter(self.states.iter().copied().chain(counts.then_some(zero)));
        let (last, stacked) = model.scan(trips, &first, &[], |model, held, _| {
            let (states, trip) = held.split_at(self.states.len());
            let arguments = self.arguments(model, trip.first().copied().unwrap_or(zero), states)?;
            let results = graphs.add(model, self.body, &arguments)?;
            let (goes_on, next, rows) = self.parts(&results);
            if self.condition.is_some() && trips > 0 && known_truth(model, goes_on)? != Some(true) {
                return Err(Error::unsupported(
                    "",
                    "its condition follows from no input, yet is not known to hold",
                ));
            }
            let trip = trip.iter().map(|&trip| one_more(model, trip)).collect::<Result<Vec<_>>>()?;
            Ok(([next, &trip].concat(), rows.to_vec()))
        })?;
        Ok([&last[..self.states.len()], &stacked].concat())
    }

    fn until(&self, model: &mut Model, graphs: &mut dyn Graphs) -> Made {
        let goes_on = |model: &mut Model, trip: TensorId, holds: Option<TensorId>| {
            let within = self.most_trips.map(|most| model.binary(Binary::Less, trip, most)).transpose()?;
            match (within, holds) {
                (Some(within), Some(holds)) => model.binary(Binary::And, within, holds),
                _ => Ok(within.or(holds).expect("the loop has a trip count or a condition")),
            }
        };
        let zero = model.scalar(DType::I64, 0.0)?;
        let starts = goes_on(model, zero, self.condition)?;
        let last = model.repeat_while(starts, &[&[zero], &self.states[..]].concat(), |model, held| {
            let arguments = self.arguments(model, held[0], &held[1..])?;
            let results = graphs.add(model, self.body, &arguments)?;
            let ((holds, next, _), trip) = (self.parts(&results), one_more(model, held[0])?);
            let holds = self.condition.map(|_| condition(model, holds)).transpose()?;
            Ok((goes_on(model, trip, holds)?, [&[trip], next].concat()))
        })?;
        Ok(last[1..].to_vec())
    }

    /// Adds the body once for each trip, unless it takes computed values to know when to stop.
    fn written_out(&self, model: &mut Model, graphs: &mut dyn Graphs) -> Result<Option<Vec<TensorId>>> {
        let (Some(limit @ 1..), Some(true)) = (self.known_limit(model)?, self.known_start(model)?) else {
            return Ok(None);
        };
        let (mut states, mut stacks) = (self.states.clone(), vec![Vec::new(); self.stacked]);
        for trip in 0..limit {
            let number = model.constant(&Array::scalar(trip))?;
            let arguments = self.arguments(model, number, &states)?;
            let results = graphs.add_trip(model, self.body, &arguments, trip)?;
            let (holds, next, rows) = self.parts(&results);
            states = next.to_vec();
            for (stack, &row) in stacks.iter_mut().zip(rows) {
                stack.push(model.reshape(row, &[&[1], model.shape(row)?].concat())?);
            }
            match self.condition.map_or(Ok(Some(true)), |_| known_truth(model, holds))? {
                Some(true) => {}
                Some(false) => break,
                None => return Ok(None),
            }
        }
        states
            .into_iter()
            .map(Ok)
            .chain(stacks.iter().map(|rows| model.concat(rows, 0)))
            .collect::<Made>()
            .map(Some)
    }
}

fn one_more(model: &mut Model, trip: TensorId) -> Result<TensorId> {
    let one = model.scalar(DType::I64, 1.0)?;
    model.add(trip, one)
}

/// The axis and the direction of each of a Scan's sequences, or of its stacked outputs.
fn orientations(node: &Node, [axes, directions]: [&str; 2], count: usize) -> Result<Vec<(i64, bool)>> {
    let list = |name: &str| match node.ints(name)? {
        Some(values) if values.len() != count => {
            Err(node.invalid(format!("{name} must have {count} values")))
        }
        values => Ok(values.unwrap_or_else(|| vec![0; count])),
    };
    Ok(list(axes)?.into_iter().zip(list(directions)?.into_iter().map(|direction| direction != 0)).collect())
}

fn flipped(model: &mut Model, x: TensorId, backwards: bool) -> Result<TensorId> {
    match model.shape(x)?[0] {
        len @ 2.. if backwards => model.slice_step(x, 0, len - 1, len, -1),
        _ => Ok(x),
    }
}

/// `x` with one axis moved to another place.
fn moved(model: &mut Model, x: TensorId, from: usize, to: usize) -> Result<TensorId> {
    let mut order = Vec::from_iter((0..model.shape(x)?.len()).filter(|&axis| axis != from));
    order.insert(to, from);
    if from == to { Ok(x) } else { model.transpose(x, &order) }
}

fn scan(node: &mut Node, graphs: &mut dyn Graphs) -> Made {
    // Opset 8 has a batch axis before all others, and the sequences' lengths as its first input.
    let (body, is_batched) = (graph_of(node, "body")?, node.opset < 9);
    if is_batched && node.optional(0).is_some() {
        return Err(Error::unsupported(node.proto.describe(), "opset 8's sequence_lens is not supported"));
    }
    let inputs = (usize::from(is_batched)..node.inputs.len()).map(|slot| node.input(slot));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let sequences = node.required("num_scan_inputs", node.int("num_scan_inputs")?)?;
    let states = usize::try_from(sequences)
        .ok()
        .filter(|&count| count > 0)
        .and_then(|count| inputs.len().checked_sub(count));
    let states =
        states.ok_or_else(|| node.invalid(format!("num_scan_inputs must be from 1 to {}", inputs.len())))?;
    if body.input.len() != inputs.len() || body.output.len() < states {
        return Err(
            node.invalid(format!("its body must have {} inputs and at least {states} outputs", inputs.len()))
        );
    }
    let directions = if is_batched { "directions" } else { "scan_input_directions" };
    let read = orientations(node, ["scan_input_axes", directions], inputs.len() - states)?;
    let written =
        orientations(node, ["scan_output_axes", "scan_output_directions"], body.output.len() - states)?;
    let axis_of = |model: &Model, x: TensorId, axis: i64| {
        let rank = model.shape(x)?.len() as i64;
        let missing = || Error::shape("", format!("there is no axis {axis} among {rank}"));
        (-rank..rank).contains(&axis).then(|| axis.rem_euclid(rank) as usize).ok_or_else(missing)
    };
    let mut one_sample = |model: &mut Model, inputs: &[TensorId]| -> Made {
        let mut sequences = Vec::new();
        for (&x, &(axis, backwards)) in inputs[states..].iter().zip(&read) {
            let x = moved(model, x, axis_of(model, x, axis)?, 0)?;
            sequences.push(flipped(model, x, backwards)?);
        }
        let trips = model.shape(sequences[0])?[0];
        let (mut made, stacked) = model.scan(trips, &inputs[..states], &sequences, |model, held, rows| {
            let mut next = graphs.add(model, body, &[held, rows].concat())?;
            let further = next.split_off(states);
            Ok((next, further))
        })?;
        for (y, &(axis, backwards)) in stacked.into_iter().zip(&written) {
            let y = flipped(model, y, backwards)?;
            made.push(moved(model, y, 0, axis_of(model, y, axis)?)?);
        }
        Ok(made)
    };
    if !is_batched {
        return one_sample(node.model, &inputs);
    }
    let batch = node.model.shape(inputs[0])?.first().copied().unwrap_or(0);
    Ok(node
        .model
        .scan(batch, &[], &inputs, |model, _, sample| Ok((Vec::new(), one_sample(model, sample)?)))?
        .1)
}
