//! The LSTM's three passes: forward, backward and parameter update.
//!
//! Each pass is a function for one step of one row, which holds the equations, and a loop over rows and steps
//! that holds none. The step functions are public so that a long run can be checked link by link, from the
//! state that a device saved.
//!
//! | Pass | One step of one row | The batch |
//! |---|---|---|
//! | Forward | [`Lstm::forward_step`] | [`Lstm::forward`] |
//! | Backward | [`Lstm::backward_step`] | [`Lstm::backward`] |
//! | Update | [`Lstm::add_step_deltas`] | [`Lstm::deltas`], then [`Parameters::updated`] |
//!
//! There are `T` steps, `B` rows, `I` inputs and `H` hidden units. A type with a dimension parameter holds
//! arrays of `[H]` for one row, `[B, H]` for a batch, or `[T, B, H]` for a run. Only the weights and biases
//! follow the gate order: every `[_; 4]` of arrays is forget, input, candidate, output.
//!
//! # Clipping
//! The clip limits the four gates' pre-activations, peepholes included, and leaves the cell alone. A clipped
//! element has no gradient, and its activation cannot tell that it was clipped: once rounded, `tanh(clip)` is
//! also the tanh of values just inside the limit, and a softmax mixes the elements. So the forward pass saves
//! [`Saved::clip_slopes`] too. A device may keep those, or the pre-activations that they follow from.
//!
//! # Panics
//! Every function panics if its shapes do not fit together, if a length exceeds `T`, or if the gate order
//! leaves out a gate.

mod activation;
mod backward;
mod forward;
#[cfg(test)]
mod tests;
mod update;

pub use activation::Activation;
pub use backward::{Backward, StepGradients};
pub use forward::Forward;

use crate::nonlinearity::Nonlinearity;
use ndarray::{Array, Array1, Array2, Array3, ArrayView1, ArrayView2, Dimension, Ix1, Ix2, Ix3, s};

/// One of the four gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    /// `f`, the share of the cell that is kept.
    Forget,
    /// `i`, the share of the candidate that is added.
    Input,
    /// `g`, the new content.
    Candidate,
    /// `o`, the share of the activated cell that is given out.
    Output,
}

const GATES: [Gate; 4] = [Gate::Forget, Gate::Input, Gate::Candidate, Gate::Output];

/// An LSTM's settings. The default is the usual cell, of sigmoids and tanhs, with gates in the order of
/// [`Gate`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lstm {
    /// The gate that each slot of the weights and biases belongs to.
    pub gate_order: [Gate; 4],
    /// `rec`, the activation of the forget, input and output gates.
    pub recurrent_activation: Activation,
    /// `act`, the activation of the candidate.
    pub candidate_activation: Activation,
    /// `out`, the activation of the cell on its way to the output. Outside ONNX it is the same as `act`.
    pub output_activation: Activation,
    /// Limits each pre-activation to `[-clip, clip]`.
    pub clip: Option<f64>,
    /// Makes the forget gate `1 - i`, so that its own parameters are unused.
    pub coupled: bool,
    /// Runs each row from its last live step to step 0. Results stay at the index of the input that gave
    /// them.
    pub reverse: bool,
}

impl Default for Lstm {
    fn default() -> Self {
        Self {
            gate_order: GATES,
            recurrent_activation: Nonlinearity::Sigmoid.into(),
            candidate_activation: Nonlinearity::Tanh.into(),
            output_activation: Nonlinearity::Tanh.into(),
            clip: None,
            coupled: false,
            reverse: false,
        }
    }
}

/// What is trained, or its deltas.
#[derive(Clone, Debug, PartialEq)]
pub struct Parameters {
    /// `W`, `[4, I, H]`, in the gate order.
    pub input_weights: Array3<f64>,
    /// `U`, `[4, H, H]`, in the gate order.
    pub recurrent_weights: Array3<f64>,
    /// `b`, `[4, H]`, in the gate order.
    pub biases: Array2<f64>,
    /// `P`, `[3, H]`: forget, input and output, whatever the gate order.
    pub peepholes: Option<Array2<f64>>,
}

/// The data of one run.
#[derive(Clone, Debug, PartialEq)]
pub struct Inputs {
    /// `x`, `[T, B, I]`. It is not read past a row's length.
    pub sequence: Array3<f64>,
    /// The state before the first step.
    pub initial: State<Ix2>,
    /// One length for all rows, or one per row. `None` is `T`.
    pub lengths: Option<Vec<usize>>,
}

/// What one step hands to the next, or its gradient.
#[derive(Clone, Debug, PartialEq)]
pub struct State<D: Dimension> {
    /// `h`
    pub output: Array<f64, D>,
    /// `c`
    pub cell: Array<f64, D>,
}

/// What the forward pass leaves for the other two.
#[derive(Clone, Debug, PartialEq)]
pub struct Saved<D: Dimension> {
    /// `h'` and `c'`. Over a run, `h'` is the output sequence.
    pub state: State<D>,
    /// `f`, `i`, `g` and `o`.
    pub gates: [Array<f64, D>; 4],
    /// `out(c')`
    pub activated_cell: Array<f64, D>,
    /// For each gate, 0 where the pre-activation reached the clip and 1 elsewhere. `None` without a clip.
    pub clip_slopes: Option<[Array<f64, D>; 4]>,
}

impl Lstm {
    fn slot(&self, gate: Gate) -> usize {
        self.gate_order.iter().position(|&slot| slot == gate).expect("the gate order must hold every gate")
    }

    /// The live steps of a row, in the order in which the forward pass takes them.
    fn live_steps(&self, inputs: &Inputs, row: usize) -> Vec<usize> {
        let length = inputs.length(row);
        if self.reverse { (0..length).rev().collect() } else { (0..length).collect() }
    }

    /// The state that a row's live step `t` started from.
    fn state_before(&self, inputs: &Inputs, states: &State<Ix3>, t: usize, row: usize) -> State<Ix1> {
        let previous = if self.reverse { Some(t + 1) } else { t.checked_sub(1) };
        match previous {
            Some(previous) if previous < inputs.length(row) => states.at(previous, row),
            _ => inputs.initial.row(row),
        }
    }
}

impl Parameters {
    /// `W`, `U` and `b` of one slot.
    fn of(&self, slot: usize) -> (ArrayView2<'_, f64>, ArrayView2<'_, f64>, ArrayView1<'_, f64>) {
        let matrix = s![slot, .., ..];
        (self.input_weights.slice(matrix), self.recurrent_weights.slice(matrix), self.biases.row(slot))
    }

    /// `P * v` for one gate; zeros if it has no peephole, even where `v` is infinite.
    fn peep(&self, gate: Gate, v: &Array1<f64>) -> Array1<f64> {
        match (&self.peepholes, gate.peephole_row()) {
            (Some(peepholes), Some(row)) => &peepholes.row(row) * v,
            _ => Array1::zeros(v.len()),
        }
    }
}

impl Gate {
    fn peephole_row(self) -> Option<usize> {
        [Self::Forget, Self::Input, Self::Output].iter().position(|&gate| gate == self)
    }
}

impl Inputs {
    fn length(&self, row: usize) -> usize {
        let (steps, batch, _) = self.sequence.dim();
        let length = match self.lengths.as_deref() {
            None => steps,
            Some(&[shared]) => shared,
            Some(lengths) => {
                assert_eq!(lengths.len(), batch, "there must be one length, or one per row");
                lengths[row]
            }
        };
        assert!(length <= steps, "the length of row {row} is {length}, but there are {steps} steps");
        length
    }

    /// `(T, B, H)`
    fn run_shape(&self) -> (usize, usize, usize) {
        let (steps, batch, _) = self.sequence.dim();
        (steps, batch, self.initial.cell.ncols())
    }
}

impl State<Ix2> {
    /// One row.
    pub fn row(&self, row: usize) -> State<Ix1> {
        State { output: self.output.row(row).to_owned(), cell: self.cell.row(row).to_owned() }
    }

    fn set_row(&mut self, row: usize, state: &State<Ix1>) {
        self.output.row_mut(row).assign(&state.output);
        self.cell.row_mut(row).assign(&state.cell);
    }
}

impl State<Ix3> {
    /// One step of one row.
    pub fn at(&self, t: usize, row: usize) -> State<Ix1> {
        State { output: get(&self.output, t, row), cell: get(&self.cell, t, row) }
    }

    fn set(&mut self, t: usize, row: usize, state: &State<Ix1>) {
        set(&mut self.output, t, row, &state.output);
        set(&mut self.cell, t, row, &state.cell);
    }
}

impl Saved<Ix3> {
    /// One step of one row.
    pub fn at(&self, t: usize, row: usize) -> Saved<Ix1> {
        Saved {
            state: self.state.at(t, row),
            gates: get_gates(&self.gates, t, row),
            activated_cell: get(&self.activated_cell, t, row),
            clip_slopes: self.clip_slopes.as_ref().map(|slopes| get_gates(slopes, t, row)),
        }
    }

    fn set(&mut self, t: usize, row: usize, step: &Saved<Ix1>) {
        self.state.set(t, row, &step.state);
        set_gates(&mut self.gates, t, row, &step.gates);
        set(&mut self.activated_cell, t, row, &step.activated_cell);
        if let (Some(run), Some(step)) = (&mut self.clip_slopes, &step.clip_slopes) {
            set_gates(run, t, row, step);
        }
    }
}

fn get(run: &Array3<f64>, t: usize, row: usize) -> Array1<f64> {
    run.slice(s![t, row, ..]).to_owned()
}

fn set(run: &mut Array3<f64>, t: usize, row: usize, step: &Array1<f64>) {
    run.slice_mut(s![t, row, ..]).assign(step);
}

fn get_gates(runs: &[Array3<f64>; 4], t: usize, row: usize) -> [Array1<f64>; 4] {
    runs.each_ref().map(|run| get(run, t, row))
}

fn set_gates(runs: &mut [Array3<f64>; 4], t: usize, row: usize, steps: &[Array1<f64>; 4]) {
    for (run, step) in runs.iter_mut().zip(steps) {
        set(run, t, row, step);
    }
}
