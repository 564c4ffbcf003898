//! The LSTM.

use super::rules::{floats, has_shape, require, require_type};
use crate::error::{Error, Result};
use crate::graph::Tensor;
use crate::kernels::{
    self, Binary, LstmActivation, LstmCell, LstmOutputGradients, LstmSaved, LstmState, LstmWeights,
};
use crate::model::{Backward, Lowering, Model, Operator, TensorId, TensorType, Traits};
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
    /// Whether further outputs keep what the gradient needs: the cells `[T, B, H]`, the gates `[4, T, B, H]`, the
    /// activated cells and, with a clip, its slopes. [`LstmSaved`] describes them.
    pub saves: bool,
}

impl Lstm {
    fn input_count(&self) -> usize {
        6 + usize::from(self.peepholes) + usize::from(self.lengths)
    }

    fn layer(&self, device: &Lowering, dtype: DType, sequence: &[usize], hidden: usize) -> kernels::Lstm {
        kernels::Lstm::new(dtype, sequence[0], sequence[1], sequence[2], hidden)
            .cell(self.cell)
            .partials(device.partials(dtype))
    }

    /// The kernel and its operands, from the op's inputs.
    fn operands(
        &self,
        device: &Lowering,
        inputs: &[Tensor],
    ) -> (kernels::Lstm, LstmWeights, kernels::LstmInputs) {
        let mut weights = LstmWeights::new(&inputs[1], &inputs[2], &inputs[3]);
        weights.peepholes = self.peepholes.then(|| inputs[6].clone());
        let mut data = kernels::LstmInputs::new(&inputs[0], &LstmState::new(&inputs[4], &inputs[5]));
        data.lengths = self.lengths.then(|| inputs[self.input_count() - 1].flatten());
        (self.layer(device, inputs[0].dtype(), inputs[0].shape(), inputs[2].shape()[2]), weights, data)
    }
}

impl Operator for Lstm {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let count = self.input_count();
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
        let (run, gates) = (x.with_shape(&[steps, batch, hidden]), x.with_shape(&[4, steps, batch, hidden]));
        let mut outputs = vec![run.clone(), output.clone(), cell.clone()];
        if self.saves {
            outputs
                .extend([run.clone(), gates.clone(), run].into_iter().chain(self.cell.clip.map(|_| gates)));
        }
        Ok(outputs)
    }

    fn create_input(
        &self,
        device: &mut Lowering,
        name: &str,
        inputs: &[&TensorType],
        slot: usize,
    ) -> Result<Option<Tensor>> {
        let layer = self.layer(device, inputs[0].dtype, &inputs[0].shape, inputs[2].shape[2]);
        match slot {
            0 => layer.add_sequence(device.graph, name).map(Some),
            1 => layer.add_input_weights(device.graph, name).map(Some),
            2 => layer.add_recurrent_weights(device.graph, name).map(Some),
            _ => Ok(None),
        }
    }

    fn gradient(&self, model: &mut Model, op: &Backward) -> Result<Vec<Option<TensorId>>> {
        let LstmCell { recurrent_activation, candidate_activation, output_activation, .. } = self.cell;
        for activation in [recurrent_activation, candidate_activation, output_activation] {
            if let LstmActivation::Pointwise(function) = activation
                && !function.has_gradient_from_output()
            {
                return Err(Error::unsupported(
                    "",
                    format!("the output of {function:?} does not settle its slope"),
                ));
            }
        }
        let (given, of_saved) = op.output_gradients().split_at(3);
        if of_saved.iter().any(Option::is_some) {
            return Err(Error::unsupported("", "the tensors that it saves have no gradient"));
        }
        let lstm = Self { saves: true, ..self.clone() };
        let outputs = model.extend_op(op.id, lstm.clone())?;
        let flowing: Vec<_> = given.iter().flatten().copied().collect();
        let inputs = [&op.inputs, &outputs[..1], &outputs[3..], &flowing].concat();
        let gradient =
            LstmGrad { lstm, given: [0, 1, 2].map(|slot| given[slot].is_some()), sequence: op.wants(0) };
        let gradients = model.add_op(gradient, &inputs)?;
        op.each(|slot| Ok(gradients[slot - usize::from(!op.wants(0))]))
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (layer, weights, data) = self.operands(device, inputs);
        if !self.saves {
            let (last, sequence) = layer.forward(device.graph, device.program, &weights, &data)?;
            return Ok(vec![sequence, last.output, last.cell]);
        }
        let (last, saved) = layer.forward_saving(device.graph, device.program, &weights, &data)?;
        let outputs = [
            saved.states.output,
            last.output,
            last.cell,
            saved.states.cell,
            saved.gates,
            saved.activated_cells,
        ];
        Ok(outputs.into_iter().chain(saved.clip_slopes).collect())
    }

    fn traits(&self) -> Traits {
        Traits::pure().value(4.0 * super::PLANNED_KERNEL_VALUE)
    }

    fn attributes(&self) -> String {
        if self.cell == LstmCell::default() { String::new() } else { format!("{:?}", self.cell) }
    }
}

/// The gradients of an [`Lstm`]'s floating inputs, in their order.
///
/// It reads the forward op's inputs, its output sequence, what it saved, and the gradients that are given.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LstmGrad {
    /// The forward op.
    pub lstm: Lstm,
    /// Whether a gradient is given for the output sequence, for the last output and for the last cell.
    pub given: [bool; 3],
    /// Whether the outputs begin with the gradient of the input sequence, or leave it out.
    pub sequence: bool,
}

impl Operator for LstmGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let (forward, rest) = inputs.split_at(self.lstm.input_count().min(inputs.len()));
        let outputs = self.lstm.infer(forward)?;
        let given = outputs.iter().zip(self.given).filter_map(|(output, given)| given.then_some(output));
        let expected = outputs[..1].iter().chain(&outputs[3..]).chain(given);
        require(expected.eq(rest.iter().copied()), || {
            "the saved tensors and gradients do not fit the LSTM".into()
        })?;
        let floats = &forward[usize::from(!self.sequence)..6 + usize::from(self.lstm.peepholes)];
        Ok(floats.iter().map(|&input| input.clone()).collect())
    }

    fn lower(&self, device: &mut Lowering, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let (layer, weights, data) = self.lstm.operands(device, inputs);
        let (kept, optional) = inputs[self.lstm.input_count()..].split_at(4);
        let mut optional = optional.iter().cloned();
        let mut saved = LstmSaved::new(&LstmState::new(&kept[0], &kept[1]), &kept[2], &kept[3]);
        saved.clip_slopes = self.lstm.cell.clip.and_then(|_| optional.next());
        let [sequence, last_output, last_cell] =
            self.given.map(|given| given.then(|| optional.next()).flatten());
        let given = LstmOutputGradients { sequence, last_output, last_cell };

        let layer = layer.input_gradient(self.sequence);
        let gradients = layer.backward(device.graph, device.program, &weights, &data, &saved, &given)?;
        let deltas = layer.add_weights(device.graph, "deltas", self.lstm.peepholes)?;
        layer.deltas(device.graph, device.program, &deltas, &data, &saved.states, &gradients.gates)?;
        let always =
            [deltas.input, deltas.recurrent, deltas.biases, gradients.initial.output, gradients.initial.cell];
        Ok(gradients.sequence.into_iter().chain(always).chain(deltas.peepholes).collect())
    }

    fn traits(&self) -> Traits {
        self.lstm.traits()
    }

    fn attributes(&self) -> String {
        self.lstm.attributes()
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
            tensors.push(if integers { self.as_lengths(lengths)? } else { lengths });
        }
        let lstm = Lstm {
            cell: *cell,
            peepholes: inputs.peepholes.is_some(),
            lengths: inputs.lengths.is_some(),
            saves: false,
        };
        let outputs = self.add_op(lstm, &tensors)?;
        Ok(LstmOutputs { sequence: outputs[0], last_output: outputs[1], last_cell: outputs[2] })
    }

    /// Lengths as u32. One that u32 cannot hold becomes too long, so that the run refuses it.
    fn as_lengths(&mut self, lengths: TensorId) -> Result<TensorId> {
        let dtype = self.dtype(lengths)?;
        if dtype.size() <= DType::U32.size() {
            return self.converted(lengths, DType::U32);
        }
        let (least, greatest) = (self.scalar(dtype, -1.0)?, self.scalar(dtype, u32::MAX.into())?);
        let raised = self.binary(Binary::Max, lengths, least)?;
        let clamped = self.binary(Binary::Min, raised, greatest)?;
        self.cast(clamped, DType::U32)
    }
}
