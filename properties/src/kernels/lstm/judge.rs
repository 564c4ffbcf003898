//! What is expected of each pass's results: the oracle's values, and their bounds.
//!
//! Given the device's own saved state as an *anchor*, each step starts afresh from it, so the bounds do not grow
//! with the length. Without one, errors are carried from step to step and from pass to pass.

use ndarray::{Array, Array1, Array2, Array3, ArrayD, ArrayRef1, Dimension, Ix1, Ix2, Ix3, s};
use tilewright::kernels::Gate;
use tilewright_oracles::lstm::{Parameters, Saved, State};

use super::arithmetic::{Arithmetic, Row, exact};
use super::case::Problem;
use crate::bound::Bounded;

pub(super) const SAVED: [&str; 11] = [
    "output",
    "cell",
    "activated cell",
    "forget gate",
    "input gate",
    "candidate",
    "output gate",
    "forget clip slope",
    "input clip slope",
    "candidate clip slope",
    "output clip slope",
];
pub(super) const LAST: [&str; 2] = ["last output", "last cell"];
pub(super) const STEP_GRADIENTS: [&str; 5] = [
    "input gradient",
    "forget gate gradient",
    "input gate gradient",
    "candidate gradient",
    "output gate gradient",
];
pub(super) const CARRIED: [&str; 2] = ["carried output gradient", "carried cell gradient"];
pub(super) const INITIAL: [&str; 2] = ["initial output gradient", "initial cell gradient"];
pub(super) const WEIGHTS: [&str; 4] = ["input weights", "recurrent weights", "biases", "peepholes"];
pub(super) const DELTAS: [&str; 4] =
    ["input weight deltas", "recurrent weight deltas", "bias deltas", "peephole deltas"];

/// The oracle's values for one output, with their bounds.
#[derive(Clone)]
pub(super) struct Expected<D: Dimension> {
    pub values: Array<f64, D>,
    pub bounds: Array<Bounded, D>,
}

pub(super) type Named = Vec<(&'static str, Expected<ndarray::IxDyn>)>;

pub(super) fn named<D: Dimension>(
    names: &[&'static str],
    all: impl IntoIterator<Item = Expected<D>>,
) -> Named {
    let erased = |one: Expected<D>| Expected { values: one.values.into_dyn(), bounds: one.bounds.into_dyn() };
    names.iter().copied().zip(all.into_iter().map(erased)).collect()
}

impl<D: Dimension> Expected<D> {
    pub fn exactly(values: &Array<f64, D>) -> Self {
        Self { bounds: values.mapv(Bounded::exact), values: values.clone() }
    }
}

impl Expected<Ix3> {
    pub fn set(&mut self, t: usize, row: usize, values: &ArrayRef1<f64>, bounds: Row) {
        self.values.slice_mut(s![t, row, ..]).assign(values);
        self.bounds.slice_mut(s![t, row, ..]).assign(&Array1::from(bounds));
    }

    fn bounds_at(&self, t: usize, row: usize) -> Row {
        self.bounds.slice(s![t, row, ..]).to_vec()
    }
}

/// A row's state, or its gradient, as it goes from step to step.
struct Link {
    values: State<Ix1>,
    bounds: [Row; 2],
}

impl Link {
    fn exactly(values: State<Ix1>) -> Self {
        Self { bounds: [exact(&values.output), exact(&values.cell)], values }
    }

    fn anchor(&mut self, runs: [Option<&Array3<f64>>; 2], t: usize, row: usize) {
        let parts = [&mut self.values.output, &mut self.values.cell].into_iter().zip(&mut self.bounds);
        for ((values, bounds), run) in parts.zip(runs).filter_map(|(part, run)| Some((part, run?))) {
            values.assign(&run.slice(s![t, row, ..]));
            *bounds = exact(values);
        }
    }

    fn put(self, row: usize, ends: &mut [Expected<Ix2>; 2]) {
        for ((end, values), bounds) in ends.iter_mut().zip(pair(&self.values)).zip(self.bounds) {
            end.values.row_mut(row).assign(values);
            end.bounds.row_mut(row).assign(&Array1::from(bounds));
        }
    }
}

fn pair<D: Dimension>(state: &State<D>) -> [&Array<f64, D>; 2] {
    [&state.output, &state.cell]
}

/// In the order of [`SAVED`].
pub(super) fn listed<D: Dimension>(saved: &Saved<D>) -> impl Iterator<Item = &Array<f64, D>> {
    let slopes = saved.clip_slopes.iter().flatten();
    pair(&saved.state).into_iter().chain([&saved.activated_cell]).chain(&saved.gates).chain(slopes)
}

/// The inverse of [`listed`].
pub(super) fn unlisted(runs: impl IntoIterator<Item = Array3<f64>>) -> Saved<Ix3> {
    let mut runs = runs.into_iter().peekable();
    let mut next = || runs.next().expect("a run saves seven tensors");
    let (state, activated_cell) = (State { output: next(), cell: next() }, next());
    let gates = std::array::from_fn(|_| next());
    Saved { state, activated_cell, gates, clip_slopes: runs.collect::<Vec<_>>().try_into().ok() }
}

pub(super) struct Forward {
    /// As [`SAVED`] lists them.
    pub saved: Vec<Expected<Ix3>>,
    pub last: [Expected<Ix2>; 2],
}

pub(super) struct Backward {
    /// As [`STEP_GRADIENTS`] lists them.
    pub steps: Vec<Expected<Ix3>>,
    pub carried: [Expected<Ix3>; 2],
    pub initial: [Expected<Ix2>; 2],
}

impl Problem<'_> {
    pub(super) fn expect_forward(&self, anchor: Option<&State<Ix3>>) -> Forward {
        self.expect_forward_from(anchor.map_or([None; 2], |states| pair(states).map(Some)))
    }

    /// With an anchor for the outputs, for the cells, or for both.
    pub(super) fn expect_forward_from(&self, anchors: [Option<&Array3<f64>>; 2]) -> Forward {
        let Self { case, oracle, parameters, inputs, .. } = self;
        let arithmetic = Arithmetic::new(self);
        // The whole pass gives what lies past each row's length; the live steps are then replaced.
        let mut saved: Vec<_> =
            listed(&oracle.forward(parameters, inputs).saved).map(Expected::exactly).collect();
        let idle = arithmetic.activated(case.cell.output_activation, &vec![Bounded::exact(0.0); case.hidden]);
        // An activation that passes through the origin does so exactly.
        let tightened = |idle: Bounded| if idle.value() == 0.0 { Bounded::exact(0.0) } else { idle };
        saved[2].bounds.assign(&Array1::from(idle).mapv(tightened));
        let mut last = pair(&inputs.initial).map(Expected::exactly);
        for row in 0..case.batch {
            let mut link = Link::exactly(inputs.initial.row(row));
            for t in self.live_steps(row) {
                let x = inputs.sequence.slice(s![t, row, ..]);
                let values = oracle.forward_step(parameters, &x, &link.values);
                let bounds = arithmetic.forward_step(&exact(&x), &link.bounds[0], &link.bounds[1]);
                link = Link { values: values.state.clone(), bounds: [bounds[0].clone(), bounds[1].clone()] };
                link.anchor(anchors, t, row);
                for ((run, values), bounds) in saved.iter_mut().zip(listed(&values)).zip(bounds) {
                    run.set(t, row, values, bounds);
                }
            }
            link.put(row, &mut last);
        }
        Forward { saved, last }
    }

    /// `anchor` has the gradients carried into each step.
    pub(super) fn expect_backward(&self, saved: &[Expected<Ix3>], anchor: Option<&State<Ix3>>) -> Backward {
        let Self { case, oracle, parameters, inputs, d_sequence, d_last } = self;
        let (arithmetic, saved_values) =
            (Arithmetic::new(self), unlisted(saved.iter().map(|run| run.values.clone())));
        let whole = oracle.backward(parameters, inputs, &saved_values, d_sequence, d_last);
        let mut steps: Vec<_> =
            [&whole.input].into_iter().chain(&whole.gates).map(Expected::exactly).collect();
        let mut carried = pair(&whole.carried).map(Expected::exactly);
        let mut initial = pair(d_last).map(Expected::exactly);
        for row in 0..case.batch {
            let (mut link, mut live) = (Link::exactly(d_last.row(row)), self.live_steps(row));
            while let Some(t) = live.pop() {
                for ((run, values), bounds) in carried.iter_mut().zip(pair(&link.values)).zip(&link.bounds) {
                    run.set(t, row, values, bounds.clone());
                }
                link = anchor.map_or(link, |carried| Link::exactly(carried.at(t, row)));
                let (c, c_bounds) = match live.last() {
                    Some(&before) => {
                        (saved[1].values.slice(s![before, row, ..]), saved[1].bounds_at(before, row))
                    }
                    None => (inputs.initial.cell.row(row), exact(&inputs.initial.cell.row(row))),
                };
                let dy = d_sequence.slice(s![t, row, ..]);
                let values =
                    oracle.backward_step(parameters, &c, &saved_values.at(t, row), &dy, &link.values);
                let rows: Vec<_> = saved.iter().map(|run| run.bounds_at(t, row)).collect();
                let (bounds, before) = arithmetic.backward_step(&c_bounds, &rows, &exact(&dy), &link.bounds);
                let all_values = [&values.input].into_iter().chain(&values.gates);
                for ((run, values), bounds) in steps.iter_mut().zip(all_values).zip(bounds) {
                    run.set(t, row, values, bounds);
                }
                link = Link { values: values.before, bounds: before };
            }
            link.put(row, &mut initial);
        }
        Backward { steps, carried, initial }
    }

    /// The deltas or, with a `rate`, the updated weights, from the saved outputs and cells and the gate gradients.
    pub(super) fn expect_update(
        &self,
        states: &[Expected<Ix3>],
        gates: &[Expected<Ix3>],
        rate: Option<f32>,
    ) -> Named {
        let Self { oracle, parameters, inputs, .. } = self;
        let values = State { output: states[0].values.clone(), cell: states[1].values.clone() };
        let deltas = oracle.deltas(
            parameters,
            inputs,
            &values,
            &std::array::from_fn(|gate| gates[gate].values.clone()),
        );
        let results = rate.map(|rate| parameters.updated(&deltas, rate.into())).unwrap_or(deltas);

        let rounding = Arithmetic::new(self).rounding;
        let all = arrays(&results).into_iter().zip(arrays(parameters)).zip(self.delta_bounds(states, gates));
        let expected = all.map(|((values, old), mut bounds)| {
            bounds.zip_mut_with(&old, |delta, &old| {
                let descent = |rate: f32| *delta * Bounded::exact((-rate).into()) + Bounded::exact(old);
                *delta = rate.map_or(*delta, descent).stored(rounding);
            });
            Expected { values, bounds }
        });
        named(if rate.is_some() { &WEIGHTS } else { &DELTAS }, expected)
    }

    /// Each delta is a dot product over all steps and rows. Those past a length add zeros, but they still count
    /// towards the roundings of f16 partials.
    fn delta_bounds(&self, states: &[Expected<Ix3>], gates: &[Expected<Ix3>]) -> Vec<ArrayD<Bounded>> {
        let (case, accumulator) = (self.case, Arithmetic::new(self).accumulator);
        let (terms, zero) = (case.steps * case.batch, Bounded::exact(0.0));
        let table = |width| Array2::from_elem((terms, width), zero);
        let mut x = table(case.inputs);
        let [mut h, mut c, mut new_c] = [case.hidden; 3].map(table);
        let mut dz = [case.hidden; 4].map(table);
        for row in 0..case.batch {
            let mut before = Link::exactly(self.inputs.initial.row(row)).bounds;
            for t in self.live_steps(row) {
                let put = |table: &mut Array2<_>, bounds: &Row| {
                    table.row_mut(t * case.batch + row).assign(&ndarray::aview1(bounds))
                };
                put(&mut x, &exact(&self.inputs.sequence.slice(s![t, row, ..])));
                put(&mut h, &before[0]);
                put(&mut c, &before[1]);
                before = [0, 1].map(|part| states[part].bounds_at(t, row));
                put(&mut new_c, &before[1]);
                dz.iter_mut().zip(gates).for_each(|(table, run)| put(table, &run.bounds_at(t, row)));
            }
        }

        let dot = |factors: &Array2<Bounded>, k, gate: Gate, unit| {
            accumulator.dot((0..terms).map(|term| (factors[[term, k]], dz[gate as usize][[term, unit]])))
        };
        let (order, ones) = (case.cell.gate_order, Array2::from_elem((terms, 1), Bounded::exact(1.0)));
        let outer = |factors: &Array2<Bounded>| {
            let shape = (4, factors.ncols(), case.hidden);
            Array3::from_shape_fn(shape, |(slot, k, unit)| dot(factors, k, order[slot], unit)).into_dyn()
        };
        let mut bounds = vec![outer(&x), outer(&h), outer(&ones).remove_axis(ndarray::Axis(1))];
        if case.peepholes {
            let seen = [(&c, Gate::Forget), (&c, Gate::Input), (&new_c, Gate::Output)];
            let delta = |(row, unit): (usize, usize)| dot(seen[row].0, unit, seen[row].1, unit);
            bounds.push(Array2::from_shape_fn((3, case.hidden), delta).into_dyn());
        }
        bounds
    }
}

/// In the order of [`WEIGHTS`].
pub(super) fn arrays(parameters: &Parameters) -> Vec<ArrayD<f64>> {
    let Parameters { input_weights, recurrent_weights, biases, peepholes } = parameters.clone();
    let always = [input_weights.into_dyn(), recurrent_weights.into_dyn(), biases.into_dyn()];
    always.into_iter().chain(peepholes.map(Array2::into_dyn)).collect()
}
