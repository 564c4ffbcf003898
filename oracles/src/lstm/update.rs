//! The parameters' deltas, and the step against them.

use super::{GATES, Gate, Inputs, Lstm, Parameters, State, get, get_gates};
use crate::elementwise::scaled_add;
use ndarray::{Array, Array1, Array3, ArrayRef1, Ix1, Ix3};

impl Lstm {
    /// Adds the share of one live step of one row to `deltas`, from its input `x`, the state `h`, `c` before
    /// it, the cell `c'` after it, and each gate's `dz`.
    ///
    /// ```text
    /// dW += outer(x, dz)      dP_f += dz_f * c
    /// dU += outer(h, dz)      dP_i += dz_i * c
    /// db += dz                dP_o += dz_o * c'
    /// ```
    pub fn add_step_deltas(
        &self,
        deltas: &mut Parameters,
        x: &ArrayRef1<f64>,
        before: &State<Ix1>,
        cell_after: &ArrayRef1<f64>,
        gate_gradients: &[Array1<f64>; 4],
    ) {
        let State { output: h, cell: c } = before;
        for (gate, dz) in GATES.into_iter().zip(gate_gradients) {
            let slot = self.slot(gate);
            for unit in 0..dz.len() {
                for k in 0..x.len() {
                    deltas.input_weights[[slot, k, unit]] += x[k] * dz[unit];
                }
                for k in 0..h.len() {
                    deltas.recurrent_weights[[slot, k, unit]] += h[k] * dz[unit];
                }
                deltas.biases[[slot, unit]] += dz[unit];
                if let (Some(peepholes), Some(row)) = (&mut deltas.peepholes, gate.peephole_row()) {
                    let seen = if gate == Gate::Output { cell_after[unit] } else { c[unit] };
                    peepholes[[row, unit]] += dz[unit] * seen;
                }
            }
        }
    }

    /// The gradient of the parameters, summed over rows and live steps, from the saved `states` and the
    /// backward pass's gate gradients. Of `parameters` only the shapes matter, and the cells matter only to
    /// peepholes.
    pub fn deltas(
        &self,
        parameters: &Parameters,
        inputs: &Inputs,
        states: &State<Ix3>,
        gate_gradients: &[Array3<f64>; 4],
    ) -> Parameters {
        let mut deltas = Parameters {
            input_weights: Array::zeros(parameters.input_weights.dim()),
            recurrent_weights: Array::zeros(parameters.recurrent_weights.dim()),
            biases: Array::zeros(parameters.biases.dim()),
            peepholes: parameters.peepholes.as_ref().map(|peepholes| Array::zeros(peepholes.dim())),
        };
        for row in 0..inputs.sequence.dim().1 {
            for t in self.live_steps(inputs, row) {
                self.add_step_deltas(
                    &mut deltas,
                    &get(&inputs.sequence, t, row),
                    &self.state_before(inputs, states, t, row),
                    &get(&states.cell, t, row),
                    &get_gates(gate_gradients, t, row),
                );
            }
        }
        deltas
    }
}

impl Parameters {
    /// `self - rate * deltas`
    pub fn updated(&self, deltas: &Self, rate: f64) -> Self {
        Self {
            input_weights: scaled_add(&self.input_weights, -rate, &deltas.input_weights),
            recurrent_weights: scaled_add(&self.recurrent_weights, -rate, &deltas.recurrent_weights),
            biases: scaled_add(&self.biases, -rate, &deltas.biases),
            peepholes: self.peepholes.as_ref().map(|peepholes| {
                scaled_add(peepholes, -rate, deltas.peepholes.as_ref().expect("peepholes need deltas"))
            }),
        }
    }
}
