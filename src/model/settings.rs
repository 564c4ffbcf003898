//! The settings of the LSTM.

use crate::kernels::Activation;

/// One of an LSTM's four gates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    /// The share of the cell that is kept.
    Forget,
    /// The share of the candidate that is added.
    Input,
    /// The new content.
    Candidate,
    /// The share of the activated cell that is given out.
    Output,
}

/// An LSTM's settings. The default is the usual cell, with gates in the order of [`Gate`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct LstmCell {
    /// The gate that each slot of the weights and biases belongs to.
    pub gate_order: [Gate; 4],
    /// The activation of the forget, input and output gates.
    pub recurrent_activation: Activation,
    /// The activation of the candidate.
    pub candidate_activation: Activation,
    /// The activation of the cell on its way to the output.
    pub output_activation: Activation,
    /// Limits each gate's pre-activation to `[-clip, clip]`.
    pub clip: Option<f32>,
    /// Makes the forget gate 1 minus the input gate.
    pub coupled: bool,
    /// Runs each row from its last live step to step 0.
    pub reverse: bool,
}

impl Default for LstmCell {
    fn default() -> Self {
        Self {
            gate_order: [Gate::Forget, Gate::Input, Gate::Candidate, Gate::Output],
            recurrent_activation: Activation::Sigmoid,
            candidate_activation: Activation::Tanh,
            output_activation: Activation::Tanh,
            clip: None,
            coupled: false,
            reverse: false,
        }
    }
}
