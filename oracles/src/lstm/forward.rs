//! The forward pass.

use super::Gate::{Candidate, Forget, Input, Output};
use super::{GATES, Inputs, Lstm, Parameters, Saved, State, get, set};
use crate::elementwise::clamp;
use ndarray::{Array1, Array3, ArrayRef1, Ix1, Ix2, Ix3};

/// The results of the forward pass.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Forward {
    /// Every step. Past a row's length all is 0, except that the activated cell is `out(0)`.
    pub saved: Saved<Ix3>,
    /// The state after each row's last live step, or the initial one if it has none.
    pub last: State<Ix2>,
}

impl Lstm {
    /// One live step of one row, from its input `x` and the state `h`, `c` before it. `*` is elementwise.
    ///
    /// ```text
    /// f  = rec(clip(x W_f + h U_f + b_f + P_f * c))      or 1 - i, if coupled
    /// i  = rec(clip(x W_i + h U_i + b_i + P_i * c))
    /// g  = act(clip(x W_g + h U_g + b_g))
    /// c' = f * c + i * g
    /// o  = rec(clip(x W_o + h U_o + b_o + P_o * c'))
    /// h' = o * out(c')
    /// ```
    pub fn forward_step(
        &self,
        parameters: &Parameters,
        x: &ArrayRef1<f64>,
        before: &State<Ix1>,
    ) -> Saved<Ix1> {
        let State { output: h, cell: c } = before;
        let (rec, act, out) = (self.recurrent_activation, self.candidate_activation, self.output_activation);
        let limit = self.clip.unwrap_or(f64::INFINITY);
        let clip = |z: &Array1<f64>| z.mapv(|z| clamp(z, -limit, limit));
        let linear = |gate| {
            let (w, u, b) = parameters.of(self.slot(gate));
            x.dot(&w) + h.dot(&u) + b
        };

        let z_f = linear(Forget) + parameters.peep(Forget, c);
        let z_i = linear(Input) + parameters.peep(Input, c);
        let z_g = linear(Candidate);
        let i = rec.apply(&clip(&z_i));
        let f = if self.coupled { 1.0 - &i } else { rec.apply(&clip(&z_f)) };
        let g = act.apply(&clip(&z_g));
        let new_c = &f * c + &i * &g;
        let z_o = linear(Output) + parameters.peep(Output, &new_c);
        let o = rec.apply(&clip(&z_o));
        let activated_cell = out.apply(&new_c);
        let new_h = &o * &activated_cell;

        let slopes = |z: Array1<f64>| z.mapv(|z| f64::from(z.abs() < limit));
        Saved {
            state: State { output: new_h, cell: new_c },
            gates: [f, i, g, o],
            activated_cell,
            clip_slopes: self.clip.map(|_| [z_f, z_i, z_g, z_o].map(slopes)),
        }
    }

    /// Runs every row for its length.
    pub fn forward(&self, parameters: &Parameters, inputs: &Inputs) -> Forward {
        let (steps, batch, hidden) = inputs.run_shape();
        let zeros = || Array3::zeros((steps, batch, hidden));
        let mut saved = Saved {
            state: State { output: zeros(), cell: zeros() },
            gates: GATES.map(|_| zeros()),
            activated_cell: zeros(),
            clip_slopes: self.clip.map(|_| GATES.map(|_| zeros())),
        };
        let mut last = inputs.initial.clone();
        for row in 0..batch {
            for t in self.live_steps(inputs, row) {
                let step = self.forward_step(parameters, &get(&inputs.sequence, t, row), &last.row(row));
                saved.set(t, row, &step);
                last.set_row(row, &step.state);
            }
            for t in inputs.length(row)..steps {
                set(&mut saved.activated_cell, t, row, &self.output_activation.apply(&Array1::zeros(hidden)));
            }
        }
        Forward { saved, last }
    }
}
