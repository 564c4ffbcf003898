//! The tensors that the passes take and give, for T steps of B rows, I inputs and H hidden units.

use crate::graph::Tensor;

/// What is trained, or its deltas.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LstmWeights {
    /// `W`, `[4, I, H]`, in the gate order.
    pub input: Tensor,
    /// `U`, `[4, H, H]`, in the gate order.
    pub recurrent: Tensor,
    /// `b`, `[4, H]`, in the gate order.
    pub biases: Tensor,
    /// `P`, `[3, H]`: forget, input and output, whatever the gate order.
    pub peepholes: Option<Tensor>,
}

impl LstmWeights {
    /// Weights without peepholes.
    pub fn new(input: &Tensor, recurrent: &Tensor, biases: &Tensor) -> Self {
        Self { input: input.clone(), recurrent: recurrent.clone(), biases: biases.clone(), peepholes: None }
    }
}

/// What one step hands to the next, or its gradient.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LstmState {
    /// `h`.
    pub output: Tensor,
    /// `c`.
    pub cell: Tensor,
}

impl LstmState {
    /// A state of these two tensors.
    pub fn new(output: &Tensor, cell: &Tensor) -> Self {
        Self { output: output.clone(), cell: cell.clone() }
    }
}

/// The data of one run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LstmInputs {
    /// `x`, `[T, B, I]`. What it holds past a row's length changes no result.
    pub sequence: Tensor,
    /// The state before the first step, `[B, H]` each.
    pub initial: LstmState,
    /// u32 from 0 to T: one for all rows, or `[B]`. A larger one stops the run. With none, every row has T steps.
    pub lengths: Option<Tensor>,
}

impl LstmInputs {
    /// Inputs whose rows all have T steps.
    pub fn new(sequence: &Tensor, initial: &LstmState) -> Self {
        Self { sequence: sequence.clone(), initial: initial.clone(), lengths: None }
    }
}

/// What the forward pass saves for the other two. Past a row's length all is 0, except that the activated cell is
/// `out(0)`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LstmSaved {
    /// `h'` and `c'` of every step, `[T, B, H]` each. `h'` is the output sequence.
    pub states: LstmState,
    /// `[4, T, B, H]`: forget, input, candidate and output, whatever the gate order.
    pub gates: Tensor,
    /// `out(c')`, `[T, B, H]`.
    pub activated_cells: Tensor,
    /// With a clip, and shaped like the gates: 1 where the pre-activation was inside the clip, and else 0.
    pub clip_slopes: Option<Tensor>,
}

impl LstmSaved {
    /// The tensors of a cell without a clip.
    pub fn new(states: &LstmState, gates: &Tensor, activated_cells: &Tensor) -> Self {
        let (states, gates, activated_cells) = (states.clone(), gates.clone(), activated_cells.clone());
        Self { states, gates, activated_cells, clip_slopes: None }
    }
}

/// The gradients at the forward pass's results. One that is absent counts as zeros.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LstmOutputGradients {
    /// At the output sequence, `[T, B, H]`. It is ignored past a row's length.
    pub sequence: Option<Tensor>,
    /// At the last output, `[B, H]`.
    pub last_output: Option<Tensor>,
    /// At the last cell, `[B, H]`.
    pub last_cell: Option<Tensor>,
}

/// What the backward pass gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LstmGradients {
    /// At the input sequence, `[T, B, I]`; 0 past a row's length. It is absent if
    /// [not wanted](super::Lstm::input_gradient).
    pub sequence: Option<Tensor>,
    /// At the initial state, `[B, H]` each.
    pub initial: LstmState,
    /// At the pre-activations, `[4, T, B, H]`: forget, input, candidate and output, whatever the gate order; 0 past
    /// a row's length.
    pub gates: Tensor,
    /// [On request](super::Lstm::save_carried), what was carried into each step, without the sequence's gradient:
    /// `[T, B, H]` each. Past a row's length it is the gradient at the last state.
    pub carried: Option<LstmState>,
}

impl LstmGradients {
    /// The gradients that every backward pass gives.
    pub fn new(initial: &LstmState, gates: &Tensor) -> Self {
        Self { sequence: None, initial: initial.clone(), gates: gates.clone(), carried: None }
    }
}
