//! What one step computes.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::kernels::Activation;
use crate::kernels::softmax::Kind;
use crate::numeric::Simd;

/// One of an LSTM's four gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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

pub(super) const GATES: [Gate; 4] = [Gate::Forget, Gate::Input, Gate::Candidate, Gate::Output];

/// A function of one row's hidden units.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LstmActivation {
    /// Each unit on its own. The backward pass needs [`Activation::has_gradient_from_output`].
    Pointwise(Activation),
    /// A softmax over the units. A tile then takes whole rows of the state.
    Softmax,
}

impl From<Activation> for LstmActivation {
    fn from(activation: Activation) -> Self {
        Self::Pointwise(activation)
    }
}

impl LstmActivation {
    /// Activates rows of `width` units in place. `room` holds at least one row.
    pub(super) fn apply(self, simd: Simd, width: usize, values: &mut [f32], room: &mut [f32]) {
        match self {
            Self::Pointwise(activation) => activation.apply(simd, values),
            Self::Softmax => {
                values.chunks_mut(width).for_each(|row| Kind::Softmax.of_row(simd, row, &mut room[..width]))
            }
        }
    }

    /// Takes `gradients` back to the argument of the activation that gave `outputs`.
    pub(super) fn chain(
        self,
        simd: Simd,
        width: usize,
        outputs: &[f32],
        gradients: &mut [f32],
        room: &mut [f32],
    ) {
        match self {
            Self::Pointwise(activation) => activation.chain_from_outputs(simd, outputs, gradients),
            Self::Softmax => {
                let row = &mut room[..width];
                for (outputs, gradients) in outputs.chunks(width).zip(gradients.chunks_mut(width)) {
                    row.copy_from_slice(outputs);
                    Kind::SoftmaxGradient.of_row(simd, row, gradients);
                    gradients.copy_from_slice(row);
                }
            }
        }
    }

    fn slots(self) -> u64 {
        match self {
            Self::Pointwise(activation) => activation.slots(),
            Self::Softmax => 7,
        }
    }
}

/// An LSTM's equations. The default is the usual cell, of sigmoids and tanhs, with gates in the order of [`Gate`].
///
/// ```text
/// f  = rec(clip(x W_f + h U_f + b_f + P_f * c))      or 1 - i, if coupled
/// i  = rec(clip(x W_i + h U_i + b_i + P_i * c))
/// g  = act(clip(x W_g + h U_g + b_g))
/// c' = f * c + i * g
/// o  = rec(clip(x W_o + h U_o + b_o + P_o * c'))
/// h' = o * out(c')
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LstmCell {
    /// The gate that each slot of the weights and biases belongs to.
    pub gate_order: [Gate; 4],
    /// `rec`, the activation of the forget, input and output gates.
    pub recurrent_activation: LstmActivation,
    /// `act`, the activation of the candidate.
    pub candidate_activation: LstmActivation,
    /// `out`, the activation of the cell on its way to the output.
    pub output_activation: LstmActivation,
    /// Limits each gate's pre-activation to `[-clip, clip]`.
    pub clip: Option<f32>,
    /// Makes the forget gate 1 minus the input gate.
    pub coupled: bool,
    /// Runs each row from its last live step to step 0. Results stay at the index of the input that gave them.
    pub reverse: bool,
}

impl Default for LstmCell {
    fn default() -> Self {
        Self {
            gate_order: GATES,
            recurrent_activation: Activation::Sigmoid.into(),
            candidate_activation: Activation::Tanh.into(),
            output_activation: Activation::Tanh.into(),
            clip: None,
            coupled: false,
            reverse: false,
        }
    }
}

impl LstmCell {
    pub(super) fn check(&self) -> Result<()> {
        if let Some(gate) = GATES.iter().find(|gate| !self.gate_order.contains(gate)) {
            let cause = format!("the gate order {:?} leaves out {gate:?}", self.gate_order);
            return Err(Error::invalid("LSTM", cause));
        }
        match self.clip {
            Some(clip) if clip.is_nan() || clip < 0.0 => {
                Err(Error::invalid("LSTM", format!("the clip must be 0 or more, not {clip}")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn check_differentiable(&self) -> Result<()> {
        self.activations().into_iter().try_for_each(|activation| match activation {
            LstmActivation::Pointwise(function) if !function.has_gradient_from_output() => {
                let cause = format!("the derivative of {function:?} does not follow from its saved output");
                Err(Error::unsupported("LSTM backward", cause))
            }
            _ => Ok(()),
        })
    }

    fn activations(&self) -> [LstmActivation; 3] {
        [self.recurrent_activation, self.candidate_activation, self.output_activation]
    }

    pub(super) fn needs_whole_rows(&self) -> bool {
        self.activations().contains(&LstmActivation::Softmax)
    }

    /// The slot of each gate, in the order of [`Gate`].
    pub(super) fn slots(&self) -> [usize; 4] {
        GATES.map(|gate| self.gate_order.iter().take_while(|&&other| other != gate).count())
    }

    /// Issue slots for one unit of one row, apart from the matrix product.
    pub(super) fn cycles_per_unit(&self) -> u64 {
        const ARITHMETIC: u64 = 6;
        let [rec, act, out] = self.activations().map(LstmActivation::slots);
        3 * rec + act + out + ARITHMETIC
    }
}
