//! The LSTM oracles against `lstm.json`: values and gradients computed by PyTorch 2.13 in float64.
//!
//! Each case's `source` says whether it came from `torch.nn.LSTM` or from autograd over a plain cell.

use approx::assert_abs_diff_eq;
use ndarray::{Array, ArrayD, Dimension};
use serde_json::Value;
use tilewright_oracles::lstm::{Activation, Gate, Inputs, Lstm, Parameters, State};
use tilewright_oracles::nonlinearity::Nonlinearity;

fn nested(json: &Value) -> ArrayD<f64> {
    match json.as_array() {
        Some(items) => {
            let items: Vec<_> = items.iter().map(nested).collect();
            ndarray::stack(ndarray::Axis(0), &items.iter().map(|item| item.view()).collect::<Vec<_>>())
                .unwrap()
        }
        None => ndarray::arr0(json.as_f64().unwrap()).into_dyn(),
    }
}

fn array<D: Dimension>(json: &Value) -> Array<f64, D> {
    nested(json).into_dimensionality().unwrap()
}

fn gate(name: &Value) -> Gate {
    match name.as_str().unwrap() {
        "forget" => Gate::Forget,
        "input" => Gate::Input,
        "candidate" => Gate::Candidate,
        "output" => Gate::Output,
        other => panic!("unknown gate {other}"),
    }
}

fn activation(name: &Value) -> Activation {
    Activation::Pointwise(match name.as_str().unwrap() {
        "tanh" => Nonlinearity::Tanh,
        "sigmoid" => Nonlinearity::Sigmoid,
        "hard_sigmoid" => Nonlinearity::HARD_SIGMOID,
        "relu" => Nonlinearity::Relu,
        other => panic!("unknown activation {other}"),
    })
}

#[test]
fn lstm_matches_pytorch() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("lstm.json")).unwrap();
    assert_eq!(cases.len(), 11);
    for case in &cases {
        let lstm = Lstm {
            gate_order: [0, 1, 2, 3].map(|slot| gate(&case["gate_order"][slot])),
            recurrent_activation: activation(&case["recurrent_activation"]),
            candidate_activation: activation(&case["activation"]),
            output_activation: activation(&case["activation"]),
            ..Lstm::default()
        };
        let (given, seeds) = (&case["inputs"], &case["output_gradients"]);
        let parameters = Parameters {
            input_weights: array(&given["input_weights"]),
            recurrent_weights: array(&given["recurrent_weights"]),
            biases: array(&given["biases"]),
            peepholes: None,
        };
        let inputs = Inputs {
            sequence: array(&given["input"]),
            initial: State { output: array(&given["initial_output"]), cell: array(&given["initial_cell"]) },
            lengths: serde_json::from_value(case["time_steps"].clone()).unwrap(),
        };

        let forward = lstm.forward(&parameters, &inputs);
        let d_sequence = seeds.get("sequence").map_or(Array::zeros(forward.saved.state.output.dim()), array);
        let d_last = State { output: array(&seeds["last_output"]), cell: array(&seeds["last_cell"]) };
        let backward = lstm.backward(&parameters, &inputs, &forward.saved, &d_sequence, &d_last);
        let deltas = lstm.deltas(&parameters, &inputs, &forward.saved.state, &backward.gates);

        for (group, name, ours) in [
            ("outputs", "sequence", forward.saved.state.output.into_dyn()),
            ("outputs", "last_output", forward.last.output.into_dyn()),
            ("outputs", "last_cell", forward.last.cell.into_dyn()),
            ("input_gradients", "input", backward.input.into_dyn()),
            ("input_gradients", "initial_output", backward.initial.output.into_dyn()),
            ("input_gradients", "initial_cell", backward.initial.cell.into_dyn()),
            ("input_gradients", "input_weights", deltas.input_weights.into_dyn()),
            ("input_gradients", "recurrent_weights", deltas.recurrent_weights.into_dyn()),
            ("input_gradients", "biases", deltas.biases.into_dyn()),
        ] {
            // The assertion takes no message, and this is shown only when it fails.
            println!("{}: {group}.{name}", case["name"]);
            assert_abs_diff_eq!(ours, nested(&case[group][name]), epsilon = 1e-12);
        }
    }
}
