//! The backward pass. `dv` is the gradient of the loss at `v`.

use super::Gate::{Candidate, Forget, Input, Output};
use super::{GATES, Gate, Inputs, Lstm, Parameters, Saved, State, get, set, set_gates};
use ndarray::{Array1, Array3, ArrayRef1, Ix1, Ix2, Ix3};

/// The gradients that one step of one row gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StepGradients {
    /// `dx`
    pub input: Array1<f64>,
    /// `dh` and `dc`, which are carried into the step before.
    pub before: State<Ix1>,
    /// `dz` of each gate: the gradient at its pre-activation, ahead of the clip.
    pub gates: [Array1<f64>; 4],
}

/// The results of the backward pass.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Backward {
    /// The gradient of the input sequence; 0 past a row's length.
    pub input: Array3<f64>,
    /// The gradient of the initial state.
    pub initial: State<Ix2>,
    /// `dz` of each gate; 0 past a row's length.
    pub gates: [Array3<f64>; 4],
    /// What was carried into each step, without the sequence's gradient. Past a row's length, in either
    /// direction, it is the gradient of the last state.
    pub carried: State<Ix3>,
}

impl Lstm {
    /// One live step of one row: [`forward_step`](Self::forward_step) from its last line to its first.
    ///
    /// `rec'(y, dy)` takes a gradient back through an activation whose result was `y`, and `m` is a clip
    /// slope.
    ///
    /// ```text
    /// dh'  = carried dh + the sequence's gradient
    /// dz_o = m_o * rec'(o, dh' * out(c'))
    /// dc'  = carried dc + out'(out(c'), dh' * o) + P_o * dz_o
    /// dz_g = m_g * act'(g, dc' * i)
    /// dz_i = m_i * rec'(i, dc' * g)       or m_i * rec'(i, dc' * (g - c)), if coupled
    /// dz_f = m_f * rec'(f, dc' * c)       or 0, if coupled
    /// dc   = dc' * f + P_f * dz_f + P_i * dz_i
    /// dx   = the sum over gates of W dz
    /// dh   = the sum over gates of U dz
    /// ```
    ///
    /// # Panics
    /// If an activation's derivative does not follow from its output, or there is a clip and no saved slopes.
    pub fn backward_step(
        &self,
        parameters: &Parameters,
        cell_before: &ArrayRef1<f64>,
        saved: &Saved<Ix1>,
        d_sequence: &ArrayRef1<f64>,
        carried: &State<Ix1>,
    ) -> StepGradients {
        let c = &cell_before.to_owned();
        let Saved { gates: [f, i, g, o], activated_cell, clip_slopes, .. } = saved;
        let (rec, act, out) = (self.recurrent_activation, self.candidate_activation, self.output_activation);
        let unclip = |gate: Gate, dz: Array1<f64>| match self.clip {
            Some(_) => dz * &clip_slopes.as_ref().expect("a clip needs its slopes saved")[gate as usize],
            None => dz,
        };

        let d_new_h = &carried.output + &d_sequence.view();
        let dz_o = unclip(Output, rec.back(o, &(&d_new_h * activated_cell)));
        let d_new_c =
            &carried.cell + out.back(activated_cell, &(&d_new_h * o)) + parameters.peep(Output, &dz_o);
        let dz_g = unclip(Candidate, act.back(g, &(&d_new_c * i)));
        let (dz_i, dz_f) = if self.coupled {
            (unclip(Input, rec.back(i, &(&d_new_c * (g - c)))), Array1::zeros(c.len()))
        } else {
            (unclip(Input, rec.back(i, &(&d_new_c * g))), unclip(Forget, rec.back(f, &(&d_new_c * c))))
        };
        let dc = &d_new_c * f + parameters.peep(Forget, &dz_f) + parameters.peep(Input, &dz_i);

        let gates = [dz_f, dz_i, dz_g, dz_o];
        let mut dx = Array1::zeros(parameters.input_weights.dim().1);
        let mut dh = Array1::zeros(c.len());
        for (gate, dz) in GATES.into_iter().zip(&gates) {
            let (w, u, _) = parameters.of(self.slot(gate));
            dx += &w.dot(dz);
            dh += &u.dot(dz);
        }
        StepGradients { input: dx, before: State { output: dh, cell: dc }, gates }
    }

    /// Takes the gradients of the output sequence and of the last state back through every row. Pass zeros
    /// for an output that the loss does not use.
    ///
    /// # Panics
    /// As [`backward_step`](Self::backward_step) does.
    pub fn backward(
        &self,
        parameters: &Parameters,
        inputs: &Inputs,
        saved: &Saved<Ix3>,
        d_sequence: &Array3<f64>,
        d_last: &State<Ix2>,
    ) -> Backward {
        let (steps, batch, hidden) = inputs.run_shape();
        let zeros = || Array3::zeros((steps, batch, hidden));
        let mut result = Backward {
            input: Array3::zeros(inputs.sequence.dim()),
            initial: d_last.clone(),
            gates: GATES.map(|_| zeros()),
            carried: State { output: zeros(), cell: zeros() },
        };
        for row in 0..batch {
            let mut carried = d_last.row(row);
            for t in inputs.length(row)..steps {
                result.carried.set(t, row, &carried);
            }
            for t in self.live_steps(inputs, row).into_iter().rev() {
                result.carried.set(t, row, &carried);
                let c = self.state_before(inputs, &saved.state, t, row).cell;
                let step =
                    self.backward_step(parameters, &c, &saved.at(t, row), &get(d_sequence, t, row), &carried);
                set(&mut result.input, t, row, &step.input);
                set_gates(&mut result.gates, t, row, &step.gates);
                carried = step.before;
            }
            result.initial.set_row(row, &carried);
        }
        result
    }
}
