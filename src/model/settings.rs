//! The settings of convolution, pooling and the LSTM.

use crate::error::{Error, Result, check_limit};
use crate::kernels::Activation;

/// How a window slides along one spatial axis. Tap `k` of output `q` reads position
/// `q * stride + k * dilation - pad_before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// The number of taps.
    pub size: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding ahead of the input.
    pub pad_before: usize,
    /// The padding behind it.
    pub pad_after: usize,
}

impl Window {
    /// `size` adjacent taps at every position, without padding.
    pub fn new(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, pad_before: 0, pad_after: 0 }
    }

    pub(super) fn count(self, len: usize, ceil_mode: bool) -> Result<usize> {
        let Self { size, stride, dilation, pad_before, pad_after } = self;
        if size == 0 || stride == 0 || dilation == 0 {
            return Err(Error::shape("", "a window's size, stride and dilation must be positive"));
        }
        let largest = size.max(stride).max(dilation).max(pad_before).max(pad_after);
        check_limit(largest as u128, i32::MAX as usize, || "a window's setting".into())?;
        let padded = pad_before + len + pad_after + if ceil_mode { stride - 1 } else { 0 };
        let count = padded.checked_sub((size - 1) * dilation + 1).map_or(0, |room| room / stride + 1);
        Ok(count - usize::from(ceil_mode && count > 0 && (count - 1) * stride >= pad_before + len))
    }
}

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
