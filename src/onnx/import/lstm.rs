//! ONNX's LSTM, as one of ours for each direction.

use super::node::{Made, Node};
use super::steps::joined;
use crate::error::Result;
use crate::kernels::{Activation, Gate, LstmActivation, LstmCell};
use crate::model::{LstmInputs, TensorId};
use crate::numeric::DType;
use crate::onnx::proto::kind;

/// The alphas and betas that the functions before this one have left.
#[derive(Default)]
struct Parameters {
    alphas: std::vec::IntoIter<f32>,
    betas: std::vec::IntoIter<f32>,
}

/// Each function takes only the parameters that it has, and falls back on its own operator's defaults.
fn activation(name: &str, Parameters { alphas, betas }: &mut Parameters) -> Option<Activation> {
    let (mut alpha, mut beta) =
        (|default| alphas.next().unwrap_or(default), |default| betas.next().unwrap_or(default));
    Some(match name.to_ascii_lowercase().as_str() {
        "relu" => Activation::Relu,
        "tanh" => Activation::Tanh,
        "sigmoid" => Activation::Sigmoid,
        "affine" => Activation::Affine { alpha: alpha(1.0), beta: beta(0.0) },
        "leakyrelu" => Activation::LeakyRelu { alpha: alpha(0.01) },
        "thresholdedrelu" => Activation::ThresholdedRelu { alpha: alpha(1.0) },
        "scaledtanh" => Activation::ScaledTanh { alpha: alpha(1.0), beta: beta(1.0) },
        "hardsigmoid" => Activation::HardSigmoid { alpha: alpha(0.2), beta: beta(0.5) },
        "elu" => Activation::Elu { alpha: alpha(1.0) },
        "softsign" => Activation::Softsign,
        "softplus" => Activation::Softplus,
        _ => return None,
    })
}

pub(super) fn knows_activation(name: &str) -> bool {
    activation(name, &mut Parameters::default()).is_some()
}

/// Whether each direction runs backwards.
pub(super) fn reversals(node: &Node) -> Result<&'static [bool]> {
    Ok(match node.choice("direction")? {
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        _ => &[false],
    })
}

/// The activations of all directions, each of which has the `usual` ones or as many others.
pub(super) fn activations(node: &Node, usual: &[Activation]) -> Result<Vec<Activation>> {
    let directions = reversals(node)?.len();
    let list = |name| node.floats(name).map(|values| values.unwrap_or_default().into_iter());
    let mut parameters = Parameters { alphas: list("activation_alpha")?, betas: list("activation_beta")? };
    let functions: Vec<_> = match node.attribute("activations", kind::STRINGS)? {
        Some(names) => names
            .strings
            .iter()
            .filter_map(|name| activation(&String::from_utf8_lossy(name), &mut parameters))
            .collect(),
        None => usual.repeat(directions),
    };
    // The default of an RNN lists two, even for one direction.
    if functions.len() != usual.len() * directions && (usual.len(), functions.len()) != (1, 2) {
        let cause = format!("it has {} activations, not {} for each direction", functions.len(), usual.len());
        return Err(node.invalid(cause));
    }
    Ok(functions)
}

/// An output in the node's layout, from that of each direction: `[steps, batch, hidden]` or `[batch, hidden]`.
pub(super) fn arranged(node: &mut Node, parts: &[TensorId]) -> Result<TensorId> {
    let mut shape = node.model.shape(parts[0])?.to_vec();
    let axis = shape.len() - 2;
    shape.insert(axis, 1);
    let parts = parts.iter().map(|&part| node.model.reshape(part, &shape)).collect::<Result<Vec<_>>>()?;
    let all = joined(node, &parts, axis)?;
    let batch_first: &[usize] = if axis == 0 { &[1, 0, 2] } else { &[2, 0, 1, 3] };
    if node.flag("layout", false)? { node.model.transpose(all, batch_first) } else { Ok(all) }
}

/// One cell for each direction.
fn cells(node: &Node) -> Result<Vec<LstmCell>> {
    let reversed = reversals(node)?;
    let functions = activations(node, &[Activation::Sigmoid, Activation::Tanh, Activation::Tanh])?;
    let (clip, coupled) = (node.float("clip")?, node.flag("input_forget", false)?);
    let cell = |(functions, &reverse): (&[Activation], &bool)| LstmCell {
        gate_order: [Gate::Input, Gate::Output, Gate::Forget, Gate::Candidate],
        recurrent_activation: LstmActivation::Pointwise(functions[0]),
        candidate_activation: LstmActivation::Pointwise(functions[1]),
        output_activation: LstmActivation::Pointwise(functions[2]),
        clip,
        coupled,
        reverse,
    };
    Ok(functions.chunks(3).zip(reversed).map(cell).collect())
}

/// An input that has the directions on its first axis, checked against its shape, and cut to one direction.
fn of_direction(
    node: &mut Node,
    slot: usize,
    expected: [usize; 3],
    direction: usize,
    shape: &[usize],
) -> Result<Option<TensorId>> {
    let Some(mut x) = node.optional(slot) else { return Ok(None) };
    let is_state = matches!(slot, 5 | 6);
    if is_state && node.flag("layout", false)? {
        x = node.model.transpose(x, &[1, 0, 2])?;
    }
    let expected = if matches!(slot, 3 | 7) { &expected[..2] } else { &expected };
    if node.model.shape(x)? != expected {
        let (name, found) = (&node.proto.input[slot], node.model.shape(x)?);
        return Err(node.misshapen(format!("'{name}' has shape {found:?}, where {expected:?} is needed")));
    }
    let own = node.model.slice(x, 0, direction..direction + 1)?;
    node.model.reshape(own, shape).map(Some)
}

/// Our LSTM has one bias where ONNX's has two. Their sum would be rounded in a narrow float, so there one of them
/// becomes the weight of a further input that is always 1.
fn set_biases(
    node: &mut Node,
    inputs: &mut LstmInputs,
    of_input: TensorId,
    of_output: TensorId,
) -> Result<()> {
    let dtype = node.model.dtype(of_input)?;
    if dtype == DType::F32 {
        inputs.biases = Some(node.model.add(of_input, of_output)?);
        return Ok(());
    }
    let (column, hidden) =
        ([&node.model.shape(inputs.sequence)?[..2], &[1]].concat(), node.model.shape(of_input)?[1]);
    let (ones, row) = (node.model.full(dtype, &column, 1.0)?, node.model.reshape(of_input, &[4, 1, hidden])?);
    inputs.sequence = node.model.concat(&[inputs.sequence, ones], 2)?;
    inputs.input_weights = node.model.concat(&[inputs.input_weights, row], 1)?;
    inputs.biases = Some(of_output);
    Ok(())
}

pub(super) fn lstm(node: &mut Node) -> Made {
    let (cells, batch_first) = (cells(node)?, node.flag("layout", false)?);
    let sequence =
        if batch_first { node.model.transpose(node.input(0)?, &[1, 0, 2])? } else { node.input(0)? };
    let (&[_, batch, width], &[_, _, hidden]) = (node.model.shape(sequence)?, &node.shaped(2)?.1[..]) else {
        return Err(node.misshapen("the sequence and the recurrent weights must have three axes"));
    };
    if let Some(stated) = node.int("hidden_size")?.filter(|&stated| stated != hidden as i64) {
        return Err(
            node.misshapen(format!("hidden_size is {stated}, but the recurrent weights have {hidden} units"))
        );
    }
    let (directions, mut outputs) = (cells.len(), [const { Vec::new() }; 3]);
    for (direction, cell) in cells.iter().enumerate() {
        let mut weights = |slot, inputs| {
            let rows =
                of_direction(node, slot, [directions, 4 * hidden, inputs], direction, &[4, hidden, inputs])?;
            node.model.transpose(node.required("a weight", rows)?, &[0, 2, 1])
        };
        let mut inputs = LstmInputs::new(sequence, weights(1, width)?, weights(2, hidden)?);
        if let Some(both) = of_direction(node, 3, [directions, 8 * hidden, 0], direction, &[8, hidden])? {
            let (of_input, of_output) = (node.model.slice(both, 0, 0..4)?, node.model.slice(both, 0, 4..8)?);
            set_biases(node, &mut inputs, of_input, of_output)?;
        }
        inputs.lengths = node.optional(4);
        inputs.initial_output =
            of_direction(node, 5, [directions, batch, hidden], direction, &[batch, hidden])?;
        inputs.initial_cell =
            of_direction(node, 6, [directions, batch, hidden], direction, &[batch, hidden])?;
        if let Some(rows) = of_direction(node, 7, [directions, 3 * hidden, 0], direction, &[3, hidden])? {
            // ONNX has input, output, forget, where we have the forget gate first.
            let parts = [node.model.slice(rows, 0, 2..3)?, node.model.slice(rows, 0, 0..2)?];
            inputs.peepholes = Some(node.model.concat(&parts, 0)?);
        }
        let made = node.model.lstm(cell, &inputs)?;
        for (outputs, made) in outputs.iter_mut().zip([made.sequence, made.last_output, made.last_cell]) {
            outputs.push(made);
        }
    }
    outputs.iter().map(|parts| arranged(node, parts)).collect()
}
