//! One rounding for each operator, and values at the edges of a float's range.

use approx::assert_relative_eq;

use super::{Sample, halves, list, shaped};
use crate::numeric::Array;

fn one(value: f64) -> Array {
    halves(&[1, 1], &[value])
}

#[test]
fn gemm_rounds_after_alpha_and_c() {
    let scaled = Sample::of("Gemm", [one(300.0), one(300.0)]).float("alpha", 0.125);
    assert_eq!([scaled.run(), scaled.run_exported()], [one(11250.0), one(11250.0)]);
    assert_eq!([scaled.gradient("a"), scaled.gradient("b")], [one(37.5), one(37.5)]);

    let shifted = Sample::of("Gemm", [one(300.0), one(300.0), one(30000.0)]).float("beta", -3.0);
    assert_eq!([shifted.run(), shifted.gradient("a"), shifted.gradient("c")], [0.0, 300.0, -3.0].map(one));
    assert_eq!(Sample::of("Gemm", [one(3.0), one(683.0), one(-2048.0)]).run(), one(1.0));
}

#[test]
fn conv_rounds_after_the_bias() {
    // The longer sum is shared between tiles.
    for channels in [1, 4096] {
        let point = |value| halves(&[1, 1, 1], &[value]);
        let spike = |value| halves(&[1, channels, 1], &[vec![0.0; channels - 1], vec![value]].concat());
        let conv = |x, w, bias| Sample::of("Conv", [spike(x), spike(w), halves(&[1], &[bias])]);
        assert_eq!(conv(3.0, 683.0, -2048.0).run(), point(1.0));
        let large = conv(300.0, 256.0, -60000.0);
        assert_eq!([large.run(), large.run_exported()], [point(16800.0), point(16800.0)]);
        assert_eq!(
            ["a", "b", "c"].map(|x| large.gradient(x)),
            [spike(256.0), spike(300.0), halves(&[1], &[1.0])]
        );
    }
}

#[test]
fn a_sum_rounds_after_its_last_term() {
    assert_eq!(Sample::of("Sum", [60000.0, 60000.0, -60000.0].map(one)).run(), one(60000.0));
    assert_eq!(Sample::of("Sum", [2048.0, 1.0, 1.0].map(one)).run(), one(2050.0));
    Sample::of("Sum", [one(1.0), one(1.0), list(&[1f32])]).refused("one type");
}

#[test]
fn batch_norm_does_not_round_parameters_of_another_narrow_type() {
    let [zero, unit, variance] =
        [0.0, 1.0, 2f64.powi(20)].map(|value| list(&[::half::bf16::from_f64(value)]));
    let start = Sample::new().input("x", one(1024.0)).constant("zero", zero).constant("unit", unit);
    let norm = start.constant("variance", variance).node("y = BatchNormalization x unit zero zero variance");
    assert_eq!(norm.run(), one(1.0));
}

#[test]
fn an_lstms_two_biases_are_not_rounded_together() {
    let lstm = |weight: f64, first: f64, second: f64| {
        let gates = |value| halves(&[1, 4, 1], &[value; 4]);
        let biases = halves(&[1, 8], &[[first; 4], [second; 4]].concat());
        Sample::of("LSTM", [halves(&[1, 1, 1], &[2.0]), gates(weight), gates(0.0), biases])
    };
    let plain = lstm(0.0, 0.0, 1.0);
    assert_relative_eq!(plain.run().to_f64().sum(), 0.3696, epsilon = 1e-3);
    assert_eq!(lstm(-1024.0, 2048.0, 1.0).run(), plain.run());
    assert_eq!(lstm(-1024.0, 2048.0, 1.0).gradient("d"), plain.gradient("d"));
    assert_eq!(lstm(-40000.0, 40000.0, 40000.0).run(), lstm(0.0, 0.0, 0.0).run());
}

#[test]
fn cross_entropy_does_not_round_its_log_probabilities() {
    let logits = halves(&[2, 2], &[40000.0, -40000.0, 40000.0, -40000.0]);
    assert_eq!(
        Sample::of("SoftmaxCrossEntropyLoss", [logits, list(&[1i64, 0])]).run(),
        halves(&[], &[40000.0])
    );
}

#[test]
fn a_log_probability_near_zero_keeps_its_digits() {
    let small = (-18f64).exp().ln_1p();
    // The longer row does not fit one tile.
    for len in [2, 100_000] {
        let mut row = vec![f32::NEG_INFINITY; len];
        (row[0], row[len - 1]) = (0.0, -18.0);
        let logits = shaped(&[1, len], &row);
        assert_relative_eq!(
            Sample::of("LogSoftmax", [logits.clone()]).run().to_f64()[[0, 0]],
            -small,
            max_relative = 1e-6
        );
        let loss = Sample::of("SoftmaxCrossEntropyLoss", [logits, list(&[0i64])]).run();
        assert_relative_eq!(loss.to_f64().sum(), small, max_relative = 1e-6);

        row[len - 1] = 0.0;
        let tied = Sample::of("LogSoftmax", [list(&row)]).run();
        assert_relative_eq!(tied.to_f64()[[0]], 0.5f64.ln(), max_relative = 1e-6);
    }
}

#[test]
fn the_norm_of_a_row_of_zeros_has_no_gradient() {
    let norms = Sample::of("ReduceL2", [shaped(&[2, 2], &[0f32, 0.0, 0.0, -4.0]), list(&[1i64])]);
    assert_eq!(norms.run(), shaped(&[2, 1], &[0f32, 4.0]));
    assert_eq!(norms.gradient("a").to_f64().into_raw_vec_and_offset().0, [0.0, 0.0, 0.0, -1.0]);
}

#[test]
fn a_zero_from_mod_has_the_divisors_sign() {
    let modulo =
        Sample::of("Mod", [list(&[6f32, -6.0, 0.0, -0.0, -7.0]), list(&[-3f32, 3.0, -3.0, 3.0, 3.0])]);
    for result in [modulo.run(), modulo.run_exported()] {
        assert_eq!(format!("{:?}", result.as_slice::<f32>().unwrap()), "[-0.0, 0.0, -0.0, 0.0, 2.0]");
    }
}

#[test]
fn an_absent_bound_of_clip_is_the_last_finite_value() {
    let ends = [f32::NEG_INFINITY, f32::INFINITY];
    assert_eq!(Sample::of("Clip", [list(&ends)]).run(), list(&[f32::MIN, f32::MAX]));
    assert_eq!(Sample::of("Clip", [list(&ends)]).float("max", 1.0).opset(9).run(), list(&[f32::MIN, 1.0]));
    let above_zero = Sample::of("Clip", [halves(&[2], &ends.map(f64::from)), halves(&[], &[0.0])]);
    assert_eq!(above_zero.run(), halves(&[2], &[0.0, 65504.0]));
    assert_eq!(Sample::of("Clip", [list(&[i64::MIN, i64::MAX])]).run(), list(&[i64::MIN, i64::MAX]));
}
