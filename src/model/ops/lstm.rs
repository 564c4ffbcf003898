//! The LSTM.

use super::rules::{floats, has_shape, require, require_type};
use crate::error::{Error, Result};
use crate::graph::Tensor;
use crate::model::{Lowering, LstmCell, Model, Operator, TensorId, TensorType, Traits};
use crate::numeric::DType;

/// One direction of an LSTM over `T` steps of `B` rows, with `I` inputs and `H` hidden units.
///
/// The inputs are the sequence `[T, B, I]`, the input weights `[4, I, H]`, the recurrent weights `[4, H, H]`,
/// the biases `[4, H]`, the initial output and cell `[B, H]`, and then, if present, the peepholes `[3, H]` and
/// the lengths. The outputs are the sequence `[T, B, H]`, the last output and the last cell.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Lstm {
    /// The gate order, the activations and the direction.
    pub cell: LstmCell,
    /// Whether the inputs include peepholes.
    pub peepholes: bool,
    /// Whether the inputs include lengths.
    pub lengths: bool,
}

impl Operator for Lstm {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let count = 6 + usize::from(self.peepholes) + usize::from(self.lengths);
        require(inputs.len() == count, || format!("it takes {count} inputs"))?;
        let [x, w, u, b, output, cell] = floats(&inputs[..6])?;
        let (&[steps, batch, width], &[_, _, hidden]) = (&x.shape[..], &u.shape[..]) else {
            return Err(Error::shape("", "the sequence and the recurrent weights must have three axes"));
        };
        has_shape("the input weights", w, &[4, width, hidden])?;
        has_shape("the recurrent weights", u, &[4, hidden, hidden])?;
        has_shape("the biases", b, &[4, hidden])?;
        has_shape("the initial output", output, &[batch, hidden])?;
        has_shape("the initial cell", cell, &[batch, hidden])?;
        if self.peepholes {
            has_shape("the peepholes", floats::<2>(&[x, inputs[6]])?[1], &[3, hidden])?;
        }
        if let Some(lengths) = inputs.last().filter(|_| self.lengths) {
            require_type(lengths.dtype == DType::U32, "the lengths must be u32")?;
            require(lengths.len() == 1 || lengths.shape == [batch], || {
                "there must be one length, or one per row".into()
            })?;
        }
        Ok(vec![x.with_shape(&[steps, batch, hidden]), output.clone(), cell.clone()])
    }

    fn lower(&self, _: &mut Lowering, _: &[Tensor]) -> Result<Vec<Tensor>> {
        Err(crate::error::Error::unsupported("", "the device has no kernel for it"))
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(4.0 * super::PLANNED_KERNEL_VALUE)
    }
}

/// The tensors that [`Model::lstm`] reads, for `T` steps of `B` rows, `I` inputs and `H` hidden units.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LstmInputs {
    /// `[T, B, I]`
    pub sequence: TensorId,
    /// `[4, I, H]`, in the cell's gate order.
    pub input_weights: TensorId,
    /// `[4, H, H]`, in the cell's gate order.
    pub recurrent_weights: TensorId,
    /// `[4, H]`, in the cell's gate order; zeros if absent.
    pub biases: Option<TensorId>,
    /// `[B, H]`; zeros if absent.
    pub initial_output: Option<TensorId>,
    /// `[B, H]`; zeros if absent.
    pub initial_cell: Option<TensorId>,
    /// `[3, H]`: for the forget, input and output gates, whatever the gate order.
    pub peepholes: Option<TensorId>,
    /// Integers from 0 to `T`: one for all rows, or `[B]`. Past its length a row gives zeros and keeps its state.
    pub lengths: Option<TensorId>,
}

impl LstmInputs {
    /// The tensors that every LSTM needs. Set the fields for the others.
    pub fn new(sequence: TensorId, input_weights: TensorId, recurrent_weights: TensorId) -> Self {
        Self {
            sequence,
            input_weights,
            recurrent_weights,
            biases: None,
            initial_output: None,
            initial_cell: None,
            peepholes: None,
            lengths: None,
        }
    }
}

/// The tensors that [`Model::lstm`] makes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LstmOutputs {
    /// The output of every step, `[T, B, H]`.
    pub sequence: TensorId,
    /// The output of each row's last step, `[B, H]`.
    pub last_output: TensorId,
    /// The cell of each row's last step, `[B, H]`.
    pub last_cell: TensorId,
}

impl Model {
    /// One direction of an LSTM. It runs as a loop on the device.
    pub fn lstm(&mut self, cell: &LstmCell, inputs: &LstmInputs) -> Result<LstmOutputs> {
        let (x, u) = (self.ty(inputs.sequence)?, self.ty(inputs.recurrent_weights)?);
        let [batch, hidden] = [x.shape.get(1), u.shape.last()].map(|len| len.copied().unwrap_or(0));
        let mut tensors = vec![inputs.sequence, inputs.input_weights, inputs.recurrent_weights];
        for (given, rows) in
            [(inputs.biases, 4), (inputs.initial_output, batch), (inputs.initial_cell, batch)]
        {
            tensors.push(given.map_or_else(|| self.full(x.dtype, &[rows, hidden], 0.0), Ok)?);
        }
        tensors.extend(inputs.peepholes);
        if let Some(lengths) = inputs.lengths {
            let integers = self.dtype(lengths)?.is_integer();
            tensors.push(if integers { self.converted(lengths, DType::U32)? } else { lengths });
        }
        let lstm =
            Lstm { cell: *cell, peepholes: inputs.peepholes.is_some(), lengths: inputs.lengths.is_some() };
        let outputs = self.add_op(lstm, &tensors)?;
        Ok(LstmOutputs { sequence: outputs[0], last_output: outputs[1], last_cell: outputs[2] })
    }
}
