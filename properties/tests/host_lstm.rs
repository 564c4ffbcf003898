//! LSTMs on the host: right ones pass, and faulty ones are caught and shrunk.

use ndarray::{Array1, Array2, Array3, ArrayRef, Axis, Dimension, s};
use serde_json::{Value, json};
use tilewright::kernels::Gate;
use tilewright_properties::kernels::{HostLstm, Lstm, LstmOperands};
use tilewright_properties::{Accuracy, Campaign, Float, Report, assert_holds};

#[derive(Clone, Copy, PartialEq)]
enum Quirk {
    None,
    /// Its tensors are f16.
    Half,
    CoarseTanh,
    IgnoresLengths,
    OutputPeepsAtTheOldCell,
    ForgetsTheCellAfterEightSteps,
}

fn forward(given: &LstmOperands, quirk: Quirk) -> (Array3<f32>, Array2<f32>, Array2<f32>) {
    fn stored<D: Dimension>(x: &ArrayRef<f32, D>, quirk: Quirk) -> ndarray::Array<f32, D> {
        x.mapv(|x| if quirk == Quirk::Half { Float::F16.round(x.into()) as f32 } else { x })
    }
    let sigmoid = |z: Array1<f32>| z.mapv(|z| (1.0 / (1.0 + libm::exp(-f64::from(z)))) as f32);
    let coarse = |y: f32| if quirk == Quirk::CoarseTanh { (y * 4096.0).round() / 4096.0 } else { y };
    let tanh = |z: &Array1<f32>| z.mapv(|z| coarse(libm::tanhf(z)));
    let (steps, batch, _) = given.sequence.dim();
    let (mut last_output, mut last_cell) = (given.initial_output.clone(), given.initial_cell.clone());
    let mut outputs = Array3::zeros((steps, batch, last_cell.ncols()));
    for row in 0..batch {
        let (mut h, mut c) = (last_output.row(row).to_owned(), last_cell.row(row).to_owned());
        let lengths = given.lengths.as_ref().filter(|_| quirk != Quirk::IgnoresLengths);
        for t in 0..lengths.map_or(steps, |lengths| lengths[row]) {
            let z = |gate, peephole: Option<usize>, c: &Array1<f32>| {
                let slot = given.cell.gate_order.iter().position(|&other| other == gate).unwrap();
                let [w, u] =
                    [&given.input_weights, &given.recurrent_weights].map(|w| w.index_axis(Axis(0), slot));
                let peeped = given.peepholes.as_ref().zip(peephole).map(|(all, row)| &all.row(row) * c);
                let start = peeped.unwrap_or(Array1::zeros(c.len())) + given.biases.row(slot);
                start + h.dot(&u) + given.sequence.slice(s![t, row, ..]).dot(&w)
            };
            if quirk == Quirk::ForgetsTheCellAfterEightSteps && t == 8 {
                c.fill(0.0);
            }
            let [f, i] =
                [(Gate::Forget, 0), (Gate::Input, 1)].map(|(gate, row)| sigmoid(z(gate, Some(row), &c)));
            let new_c = f * &c + i * tanh(&z(Gate::Candidate, None, &c));
            let seen = if quirk == Quirk::OutputPeepsAtTheOldCell { &c } else { &new_c };
            (h, c) = (sigmoid(z(Gate::Output, Some(2), seen)) * tanh(&new_c), new_c);
            outputs.slice_mut(s![t, row, ..]).assign(&h);
        }
        last_output.row_mut(row).assign(&h);
        last_cell.row_mut(row).assign(&c);
    }
    (stored(&outputs, quirk), stored(&last_output, quirk), stored(&last_cell, quirk))
}

fn kernel(dtype: Float, quirk: Quirk) -> HostLstm {
    Lstm::on_host(dtype, Float::F32, move |given| forward(given, quirk))
}

fn caught(property: HostLstm) -> Report {
    Campaign::new(0).fail_fast().run(&[property.into()]).unwrap().remove(0).reports.pop().expect("a failure")
}

/// Steps, rows, inputs and hidden units.
fn sizes(report: &Report) -> Value {
    json!(["steps", "batch", "inputs", "hidden"].map(|field| report.case()[field].clone()))
}

#[test]
fn a_right_kernel_passes_with_every_feature_that_it_has() {
    let order = [Gate::Input, Gate::Output, Gate::Forget, Gate::Candidate];
    assert_holds(kernel(Float::F32, Quirk::None).gate_order(order).peepholes().lengths());
}

#[test]
fn a_kernel_is_held_to_the_precision_and_the_accuracy_that_it_states() {
    assert_holds(kernel(Float::F16, Quirk::Half));
    assert_eq!(sizes(&caught(kernel(Float::F32, Quirk::Half))), json!([1, 1, 0, 1]));
    let coarse = |error| kernel(Float::F32, Quirk::CoarseTanh).accuracy(Accuracy::default().absolute(error));
    assert_holds(coarse(1.0 / 8192.0));
    assert_eq!(caught(coarse(1.0 / 32768.0)).summary(), "`output` differs from the oracle");
}

#[test]
fn a_feature_is_checked_only_if_it_is_stated() {
    for quirk in [Quirk::IgnoresLengths, Quirk::OutputPeepsAtTheOldCell] {
        assert_holds(kernel(Float::F32, quirk));
        let report = caught(kernel(Float::F32, quirk).lengths().peepholes());
        // A masked step's input is NaN, and a report keeps that severity, which takes one input.
        let inputs = u64::from(quirk == Quirk::IgnoresLengths);
        assert_eq!(sizes(&report), json!([1, 1, inputs, 1]), "{report}");
        assert_eq!(report.case()["peepholes"], quirk == Quirk::OutputPeepsAtTheOldCell, "{report}");
    }
    assert_eq!(sizes(&caught(kernel(Float::F32, Quirk::None).any_cell())), json!([1, 1, 0, 1]));
}

#[test]
fn a_fault_in_the_hidden_cell_shows_late_in_a_sequence() {
    let report = caught(kernel(Float::F32, Quirk::ForgetsTheCellAfterEightSteps));
    assert_eq!(sizes(&report), json!([9, 1, 0, 1]), "{report}");
}

#[test]
fn a_wrong_shape_is_reported() {
    let report = caught(Lstm::on_host(Float::F32, Float::F32, |_| Default::default()));
    assert!(report.summary().ends_with("has the wrong shape"), "{report}");
}
