//! The options that PyTorch's LSTM lacks. `tests/lstm_golden.rs` compares the rest with PyTorch.

use super::*;
use crate::nonlinearity::Nonlinearity::*;
use crate::testing::{Data, assert_gradient, seeded};
use approx::assert_abs_diff_eq;
use ndarray::array;
use proptest::prelude::*;

#[derive(Clone, Debug)]
struct Case {
    lstm: Lstm,
    parameters: Parameters,
    inputs: Inputs,
    d_sequence: Array3<f64>,
    d_last: State<Ix2>,
}

impl Case {
    fn forward(&self) -> Forward {
        self.lstm.forward(&self.parameters, &self.inputs)
    }

    fn gradients(&self) -> (Backward, Parameters) {
        let Self { lstm, parameters, inputs, d_sequence, d_last } = self;
        let saved = self.forward().saved;
        let backward = lstm.backward(parameters, inputs, &saved, d_sequence, d_last);
        let deltas = lstm.deltas(parameters, inputs, &saved.state, &backward.gates);
        (backward, deltas)
    }

    #[track_caller]
    fn assert_gradient<D: Dimension>(
        &self,
        field: fn(&mut Self) -> &mut Array<f64, D>,
        claimed: &Array<f64, D>,
    ) {
        let mut moved = self.clone();
        let at = field(&mut moved).clone();
        let loss = |value: &Array<f64, D>| {
            field(&mut moved).assign(value);
            let Forward { saved, last } = moved.forward();
            (saved.state.output * &self.d_sequence).sum()
                + (last.output * &self.d_last.output + last.cell * &self.d_last.cell).sum()
        };
        assert_gradient(loss, &at, claimed);
    }
}

fn activations() -> impl Strategy<Value = Activation> {
    let (alpha, beta) = (0.3, 0.6);
    let pointwise = [
        Sigmoid,
        Tanh,
        Relu,
        Softsign,
        Softplus,
        LeakyRelu { alpha },
        ThresholdedRelu { alpha },
        Elu { alpha },
        HardSigmoid { alpha, beta },
        Affine { alpha, beta },
        ScaledTanh { alpha, beta },
    ];
    prop::sample::select([&pointwise.map(Activation::from)[..], &[Activation::Softmax]].concat())
}

prop_compose! {
    fn settings()(
        gate_order in Just(GATES).prop_shuffle(),
        recurrent_activation in activations(),
        candidate_activation in activations(),
        output_activation in activations(),
        clip in prop::option::of(0.2..1.5),
        coupled: bool,
        reverse: bool,
    ) -> Lstm {
        Lstm {
            gate_order, recurrent_activation, candidate_activation, output_activation, clip, coupled, reverse,
        }
    }
}

prop_compose! {
    fn cases()(
        lstm in settings(),
        [steps, batch, size, hidden] in [0..5usize, 1..4, 0..3, 1..4],
        length_kind in 0..3usize,
        peepholes: bool,
        seed: u64,
    ) -> Case {
        let mut data = Data::new(seed);
        let mut state = || State { output: data.array((batch, hidden)), cell: data.array((batch, hidden)) };
        let (initial, d_last) = (state(), state());
        let lengths = [None, Some(1), Some(batch)][length_kind];
        let lengths = lengths.map(|count| (0..count).map(|_| data.below(steps + 1)).collect());
        // Small weights keep cells with unbounded gates in the range that finite differences resolve.
        let parameters = Parameters {
            input_weights: 0.5 * data.array((4, size, hidden)),
            recurrent_weights: 0.5 * data.array((4, hidden, hidden)),
            biases: 0.5 * data.array((4, hidden)),
            peepholes: peepholes.then(|| 0.25 * data.array((3, hidden))),
        };
        let inputs = Inputs { sequence: data.array((steps, batch, size)), initial, lengths };
        Case { lstm, parameters, inputs, d_sequence: data.array((steps, batch, hidden)), d_last }
    }
}

proptest! {
    #![proptest_config(seeded(192))]

    #[test]
    fn gradients_match_finite_differences(case in cases()) {
        let (backward, deltas) = case.gradients();
        case.assert_gradient(|case| &mut case.inputs.sequence, &backward.input);
        case.assert_gradient(|case| &mut case.inputs.initial.output, &backward.initial.output);
        case.assert_gradient(|case| &mut case.inputs.initial.cell, &backward.initial.cell);
        case.assert_gradient(|case| &mut case.parameters.input_weights, &deltas.input_weights);
        case.assert_gradient(|case| &mut case.parameters.recurrent_weights, &deltas.recurrent_weights);
        case.assert_gradient(|case| &mut case.parameters.biases, &deltas.biases);
        if case.parameters.peepholes.is_some() {
            case.assert_gradient(|case| case.parameters.peepholes.as_mut().unwrap(), &deltas.peepholes.unwrap());
        }
    }

    #[test]
    fn reversing_is_running_on_rows_flipped_within_their_length(case in cases()) {
        let flip = |run: &Array3<f64>| {
            Array3::from_shape_fn(run.dim(), |(t, row, k)| {
                run[[case.inputs.length(row).checked_sub(t + 1).unwrap_or(t), row, k]]
            })
        };
        let mut flipped = case.clone();
        flipped.lstm.reverse ^= true;
        flipped.inputs.sequence = flip(&case.inputs.sequence);
        prop_assert_eq!(flipped.forward().saved.state.output, flip(&case.forward().saved.state.output));
        prop_assert_eq!(flipped.forward().last, case.forward().last);
    }

    #[test]
    fn each_backward_step_follows_from_what_was_saved(case in cases()) {
        let (saved, (backward, _)) = (case.forward().saved, case.gradients());
        let (steps, batch, _) = case.inputs.run_shape();
        for (t, row) in ndarray::indices((steps, batch)) {
            let carried = backward.carried.at(t, row);
            if t < case.inputs.length(row) {
                let c = case.lstm.state_before(&case.inputs, &saved.state, t, row).cell;
                let d_sequence = get(&case.d_sequence, t, row);
                let step = case.lstm.backward_step(&case.parameters, &c, &saved.at(t, row), &d_sequence, &carried);
                prop_assert_eq!(step.gates, get_gates(&backward.gates, t, row));
            } else {
                prop_assert_eq!(carried, case.d_last.row(row));
                prop_assert!(get_gates(&backward.gates, t, row).iter().flatten().all(|&dz| dz == 0.0));
            }
        }
    }
}

/// One unit whose gates see only their biases and peepholes, with a live step and then a dead one.
fn one_unit() -> (Parameters, Inputs) {
    let parameters = Parameters {
        input_weights: Array3::zeros((4, 1, 1)),
        recurrent_weights: Array3::zeros((4, 1, 1)),
        biases: array![[1.], [2.], [3.], [4.]],
        peepholes: Some(array![[0.5], [0.25], [-1.]]),
    };
    let initial = State { output: array![[0.]], cell: array![[2.]] };
    (parameters, Inputs { sequence: array![[[0.]], [[f64::NAN]]], initial, lengths: Some(vec![1]) })
}

#[test]
fn peepholes_clip_and_coupling_by_hand() {
    let identity = Affine { alpha: 1., beta: 0. }.into();
    let plain = Lstm {
        recurrent_activation: identity,
        candidate_activation: identity,
        output_activation: Affine { alpha: 2., beta: 1. }.into(),
        ..Lstm::default()
    };
    let (parameters, inputs) = one_unit();
    for (lstm, gates, cell, output) in [
        (plain, [2., 2.5, 3., -7.5], 11.5, -180.),
        (Lstm { coupled: true, ..plain }, [-1.5, 2.5, 3., -0.5], 4.5, -5.),
        (Lstm { clip: Some(2.5), ..plain }, [2., 2.5, 2.5, -2.5], 10.25, -53.75),
    ] {
        let Forward { saved, last } = lstm.forward(&parameters, &inputs);
        assert_eq!(saved.at(0, 0).gates.map(|gate| gate[0]), gates);
        assert_eq!(last, State { output: array![[output]], cell: array![[cell]] });
        let dead = saved.at(1, 0);
        assert_eq!(dead.gates.map(|gate| gate[0]), [0.; 4]);
        assert_eq!([dead.state.output[0], dead.state.cell[0], dead.activated_cell[0]], [0., 0., 1.]);
    }
}

#[test]
fn the_update_steps_against_the_deltas() {
    let (mut parameters, _) = one_unit();
    parameters.input_weights.fill(4.);
    parameters.recurrent_weights.fill(8.);
    let updated = parameters.updated(&parameters, 0.25);
    assert_eq!([updated.input_weights[[3, 0, 0]], updated.recurrent_weights[[3, 0, 0]]], [3., 6.]);
    assert_abs_diff_eq!(updated.biases, 0.75 * parameters.biases);
    assert_abs_diff_eq!(updated.peepholes.unwrap(), 0.75 * parameters.peepholes.unwrap());
}
