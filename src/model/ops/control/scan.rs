//! A loop of a fixed number of trips, which can read and write a row of long tensors in each.

use super::Body;
use super::carried::{Trip, check_kept, count, counter, hand_on, hold, zeros_like};
use crate::error::{Result, check_limit};
use crate::graph::{Program, Tensor};
use crate::kernels::{Binary, Stack};
use crate::model::ops::rules::require;
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::DType;

const MAX_TRIPS: usize = 1 << 24;

/// Runs its body a fixed number of times.
///
/// The inputs are the states' first values, the sequences, and the tensors that the body captures. The body gets the
/// states, one row of each sequence, and the captured tensors. It gives the next states and then further results. The
/// outputs are the last states, and the further results stacked along a new first axis.
#[derive(Clone, Debug)]
pub struct Scan {
    /// How often the body runs.
    pub trips: usize,
    /// The number of states.
    pub states: usize,
    /// The number of sequences.
    pub sequences: usize,
    /// Whether the first trip reads and writes the last rows, as in a backward pass.
    pub reverse: bool,
    body: [Body; 1],
}

impl Scan {
    /// The op's inputs, or the body's parameters: the states, the sequences and what is captured.
    fn parts<'a, T>(&self, inputs: &'a [T]) -> [&'a [T]; 3] {
        let (states, rest) = inputs.split_at(self.states);
        [states, &rest[..self.sequences], &rest[self.sequences..]]
    }

    fn stacked(&self, row: &TensorType) -> TensorType {
        row.with_shape(&[&[self.trips], &row.shape[..]].concat())
    }

    /// For each parameter, whether it lies on a way from a wanted input to an output that has a gradient. The ways go
    /// round the loop through the states.
    fn active(&self, op: &Backward) -> Vec<bool> {
        let settle = |mut marks: Vec<bool>, spread: fn(&Body, &[bool]) -> Vec<bool>| loop {
            let reached = spread(&self.body[0], &marks);
            if (0..self.states).all(|state| marks[state] || !reached[state]) {
                return (marks, reached);
            }
            (0..self.states).for_each(|state| marks[state] |= reached[state]);
        };
        let (varying, _) = settle(op.wanted.clone(), Body::results_following);
        let flowing = op.gradients.iter().map(Option::is_some).collect();
        let (results, mut mattering) = settle(flowing, Body::parameters_leading_to);
        (0..self.states).for_each(|state| mattering[state] |= results[state]);
        varying.iter().zip(mattering).map(|(&varies, matters)| varies && matters).collect()
    }
}

impl Operator for Scan {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        check_limit(self.trips as u128, MAX_TRIPS, || "the number of trips".into())?;
        require(inputs.len() >= self.states.saturating_add(self.sequences), || {
            "it has too few inputs".into()
        })?;
        let ([states, sequences, captured], results) = (self.parts(inputs), self.body[0].result_types());
        let rows = rows_of(sequences, self.trips)?;
        self.body[0].check_arguments(&[states, &Vec::from_iter(&rows), captured].concat())?;
        check_kept(states, &results)?;
        let (last, further) = results.split_at(self.states);
        Ok(last.iter().cloned().chain(further.iter().map(|row| self.stacked(row))).collect())
    }

    fn create_input(
        &self,
        device: &mut Lowering,
        name: &str,
        _: &[&TensorType],
        slot: usize,
    ) -> Result<Option<Tensor>> {
        let is_sequence = (self.states..self.states + self.sequences).contains(&slot);
        if is_sequence { Ok(None) } else { self.body[0].create_argument(device, name, slot) }
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let [states, sequences, captured] = self.parts(inputs);
        let held = hold(device, states)?;
        let mut written = Vec::new();
        for row in &self.body[0].result_types()[self.states..] {
            written.push(Stack::new(
                device.graph,
                device.program,
                "rows",
                row.dtype,
                &self.stacked(row).shape,
            )?);
        }
        if let Some(last) = self.trips.checked_sub(1) {
            let (first, step) = if self.reverse { (last, Binary::Sub) } else { (0, Binary::Add) };
            let has_rows = !sequences.is_empty() || !written.is_empty();
            let position = has_rows.then(|| counter(device, first)).transpose()?;
            let (mut trip, mut rows) = (Program::new(), Vec::new());
            for (sequence, position) in sequences.iter().zip(position.iter().cycle()) {
                let stack = Stack::of(device.graph, device.program, "sequence", sequence)?;
                rows.push(stack.take(device.graph, &mut trip, position)?);
            }
            let results = device.body(0, &mut trip, &[&held, &rows, captured].concat())?;
            if let Some(position) = &position {
                for (stack, row) in written.iter().zip(&results[self.states..]) {
                    stack.put(device.graph, &mut trip, position, row)?;
                }
                count(device.graph, &mut trip, position, step)?;
            }
            hand_on(device.graph, &mut trip, &results, &held)?;
            device.program.repeat(self.trips, trip)?;
        }
        held.into_iter().map(Ok).chain(written.iter().map(Stack::tensor)).collect()
    }

    /// The forward loop also keeps the states that each trip starts from. A loop in the other direction then runs each
    /// trip again, followed by its backward pass. It carries the states' gradients, and sums in f32 for what is captured.
    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let ([body], active) = (&self.body, self.active(op));
        let slots_in = |slots: std::ops::Range<usize>| Vec::from_iter(slots.filter(|&slot| active[slot]));
        let first_captured = self.states + self.sequences;
        let [carried, stacked, summed] =
            [0..self.states, self.states..first_captured, first_captured..active.len()].map(slots_in);
        let given = Vec::from_iter((self.states..op.outputs.len()).filter(|&at| op.gradients[at].is_some()));
        let [_, sequences, captured] = self.parts(&op.inputs);

        let keeping = Self { body: [body.also_giving(&body.parameters()[..self.states])?], ..self.clone() };
        let mut read = model.extend_op(op.id, keeping)?.split_off(op.outputs.len());
        read.extend(sequences.iter().copied().chain(given.iter().filter_map(|&at| op.gradients[at])));
        let mut first = Vec::new();
        for &state in &carried {
            first.push(op.gradients[state].map_or_else(|| zeros_like(model, op.inputs[state]), Ok)?);
        }
        for &slot in &summed {
            first.push(model.full(DType::F32, &model.ty(op.inputs[slot])?.shape, 0.0)?);
        }

        let (last, rows) = model.scan_in(!self.reverse, self.trips, &first, &read, |model, held, rows| {
            let (arguments, mut flowing) =
                ([&rows[..first_captured], captured].concat(), vec![None; op.outputs.len()]);
            let seeds = carried.iter().zip(held).chain(given.iter().zip(&rows[first_captured..]));
            seeds.for_each(|(&at, &gradient)| flowing[at] = Some(gradient));
            let found = body.gradients(model, &arguments, &flowing, &active)?;
            let mut or_zeros = |slots: &[usize]| {
                let each = |&slot: &usize| found[slot].map_or_else(|| zeros_like(model, arguments[slot]), Ok);
                slots.iter().map(each).collect::<Result<Vec<_>>>()
            };
            let (mut next, further, terms) = (or_zeros(&carried)?, or_zeros(&stacked)?, or_zeros(&summed)?);
            for (&sum, term) in held[carried.len()..].iter().zip(terms) {
                let term = model.converted(term, DType::F32)?;
                next.push(model.add(sum, term)?);
            }
            Ok((next, further))
        })?;
        let mut gradients = vec![None; op.inputs.len()];
        for (&slot, gradient) in carried.iter().chain(&summed).chain(&stacked).zip([last, rows].concat()) {
            gradients[slot] = Some(model.converted(gradient, model.dtype(op.inputs[slot])?)?);
        }
        Ok(gradients)
    }

    fn traits(&self) -> Traits {
        Body::traits_of(&self.body)
    }

    fn equivalence(&self) -> Option<String> {
        (!self.traits().draws).then(|| format!("{self:?} {}", self.body[0].identity()))
    }

    fn attributes(&self) -> String {
        let Self { trips, states, sequences, reverse, .. } = self;
        format!("trips: {trips}, states: {states}, sequences: {sequences}, reverse: {reverse}")
    }

    fn bodies(&self) -> &[Body] {
        &self.body
    }
}

fn rows_of(sequences: &[&TensorType], trips: usize) -> Result<Vec<TensorType>> {
    let row = |sequence: &&TensorType| {
        let has_rows = sequence.shape.first() == Some(&trips);
        require(has_rows, || format!("the sequence {sequence:?} must have a row for each of {trips} trips"))?;
        Ok(sequence.with_shape(&sequence.shape[1..]))
    };
    sequences.iter().map(row).collect()
}

impl Model {
    /// Runs a loop of `trips` trips on the device. Its code exists once, and it has gradients.
    ///
    /// `build` gets the states, and one row of each sequence, which is cut along its first axis. It gives the next
    /// states, which keep their types and shapes, and any further results. What comes back is the last states, and the
    /// further results of all trips, stacked along a new first axis. `build` is as for [`Model::branch`].
    pub fn scan(
        &mut self,
        trips: usize,
        states: &[TensorId],
        sequences: &[TensorId],
        build: impl FnOnce(&mut Self, &[TensorId], &[TensorId]) -> Result<(Vec<TensorId>, Vec<TensorId>)>,
    ) -> Result<(Vec<TensorId>, Vec<TensorId>)> {
        self.scan_in(false, trips, states, sequences, build)
    }

    fn scan_in(
        &mut self,
        reverse: bool,
        trips: usize,
        first: &[TensorId],
        sequences: &[TensorId],
        build: impl FnOnce(&mut Self, &[TensorId], &[TensorId]) -> Result<(Vec<TensorId>, Vec<TensorId>)>,
    ) -> Result<(Vec<TensorId>, Vec<TensorId>)> {
        sequences.iter().try_for_each(|&sequence| self.tensor(sequence).map(drop))?;
        let rows = rows_of(&self.types(sequences), trips).map_err(|error| error.within("a loop"))?;
        let Trip { body, states, captured } = self.enclose_trip(first, &rows, build)?;
        let scan = Scan { trips, states: states.len(), sequences: sequences.len(), reverse, body: [body] };
        let outputs = self.add_op(scan, &[&states, sequences, &captured].concat())?;
        Ok((outputs[..first.len()].to_vec(), outputs[states.len()..].to_vec()))
    }
}
