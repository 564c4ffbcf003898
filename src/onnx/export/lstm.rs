//! Our LSTM as ONNX's, which orders and lays out its weights differently.

use super::Shapes;
use super::writer::{Value, Writer, float, floats, int, text, texts};
use crate::kernels::{Activation, Gate, LstmActivation, LstmCell};
use crate::model::ops::Lstm;
use crate::numeric::DType;
use crate::onnx::proto::Attribute;

const GATE_ORDER: [Gate; 4] = [Gate::Input, Gate::Output, Gate::Forget, Gate::Candidate];
/// Our rows of the peepholes, in ONNX's order.
const PEEPHOLE_ORDER: [usize; 3] = [1, 2, 0];

/// ONNX's name for it, and its alpha and beta.
fn function(activation: LstmActivation) -> Result<(&'static str, Option<f32>, Option<f32>), String> {
    let LstmActivation::Pointwise(function) = activation else {
        return Err("Lstm with the activation Softmax".into());
    };
    Ok(match function {
        Activation::Sigmoid => ("Sigmoid", None, None),
        Activation::Tanh => ("Tanh", None, None),
        Activation::Relu => ("Relu", None, None),
        Activation::Softsign => ("Softsign", None, None),
        Activation::Softplus => ("Softplus", None, None),
        Activation::LeakyRelu { alpha } => ("LeakyRelu", Some(alpha), None),
        Activation::ThresholdedRelu { alpha } => ("ThresholdedRelu", Some(alpha), None),
        Activation::Elu { alpha } => ("Elu", Some(alpha), None),
        Activation::HardSigmoid { alpha, beta } => ("HardSigmoid", Some(alpha), Some(beta)),
        Activation::Affine { alpha, beta } => ("Affine", Some(alpha), Some(beta)),
        Activation::ScaledTanh { alpha, beta } => ("ScaledTanh", Some(alpha), Some(beta)),
        Activation::HardSwish | Activation::Gelu | Activation::GeluTanh | Activation::Swish => {
            return Err(format!("Lstm with the activation {function:?}"));
        }
    })
}

/// Only what departs from ONNX's defaults, since some runtimes refuse the rest by name.
fn attributes(cell: &LstmCell, hidden: usize) -> Result<Vec<Attribute>, String> {
    let activations = [cell.recurrent_activation, cell.candidate_activation, cell.output_activation];
    let functions = activations.into_iter().map(function).collect::<Result<Vec<_>, _>>()?;
    let names: Vec<_> = functions.iter().map(|function| function.0).collect();
    let list = |name, values: Vec<f32>| (!values.is_empty()).then(|| floats(name, values));
    let all = [
        Some(int("hidden_size", hidden)),
        (names != ["Sigmoid", "Tanh", "Tanh"]).then(|| texts("activations", &names)),
        list("activation_alpha", functions.iter().filter_map(|function| function.1).collect()),
        list("activation_beta", functions.iter().filter_map(|function| function.2).collect()),
        // ONNX Runtime wants a positive one.
        cell.clip.map(|clip| float("clip", clip.max(f32::MIN_POSITIVE))),
        cell.coupled.then(|| int("input_forget", true)),
        cell.reverse.then(|| text("direction", "reverse")),
    ];
    Ok(all.into_iter().flatten().collect())
}

/// The output sequence, the last output and the last cell.
pub(super) fn lstm(w: &Writer, lstm: &Lstm, x: &[Value], shapes: &Shapes) -> Result<Vec<Value>, String> {
    let [steps, batch, hidden] = [0, 1, 2].map(|axis| shapes.output[axis]);
    let (attributes, dtype) = (attributes(&lstm.cell, hidden)?, x[0].dtype);
    if shapes.output.contains(&0) {
        return Ok(vec![w.full(dtype, shapes.output, 0.0), x[4], x[5]]);
    }
    // Runtimes refuse a sequence of no features, so it gets one that is 0.
    let (sequence, input_weights, width) = match shapes.inputs[0][2] {
        0 => (w.full(dtype, &[steps, batch, 1], 0.0), w.full(dtype, &[4, 1, hidden], 0.0), 1),
        width => (x[0], x[1], width),
    };
    let slots =
        GATE_ORDER.map(|gate| lstm.cell.gate_order.iter().take_while(|&&other| other != gate).count());
    let reordered =
        |x, rows: &[usize]| if rows.is_sorted() { x } else { w.op("Gather", &[x, w.sizes(rows)]) };
    let matrix =
        |x, inputs| w.reshape(w.transpose(reordered(x, &slots), &[0, 2, 1]), &[1, 4 * hidden, inputs]);
    // ONNX has a second set of biases, for the recurrent product.
    let biases = w.pad(w.reshape(reordered(x[3], &slots), &[1, 4 * hidden]), &[0, 0, 0, 4 * hidden], 0.0);
    let lengths = lstm.lengths.then(|| {
        let given =
            w.reshape(w.cast(x[x.len() - 1], DType::I32), &[shapes.inputs[x.len() - 1].iter().product()]);
        w.op("Expand", &[given, w.sizes(&[batch])])
    });
    let state = |x| Some(w.reshape(x, &[1, batch, hidden]));
    let (input_weights, recurrent_weights) = (matrix(input_weights, width), matrix(x[2], hidden));
    let mut inputs =
        vec![Some(sequence), Some(input_weights), Some(recurrent_weights), Some(biases), lengths];
    inputs.extend([state(x[4]), state(x[5])]);
    if lstm.peepholes {
        inputs.push(Some(w.reshape(reordered(x[6], &PEEPHOLE_ORDER), &[1, 3 * hidden])));
    }
    let [outputs, last_output, last_cell] = w.step(Ok("LSTM"), inputs, attributes, [dtype; 3]);
    // A row of no steps keeps its state, where ONNX Runtime gives zeros.
    let is_live = lengths.map(|lengths| w.is(w.reshape(lengths, &[batch, 1]), "Greater", 0));
    let last = |state, initial| {
        let state = w.reshape(state, &[batch, hidden]);
        is_live.map_or(state, |is_live| w.select(is_live, state, initial))
    };
    Ok(vec![w.reshape(outputs, shapes.output), last(last_output, x[4]), last(last_cell, x[5])])
}
