//! What the properties' cases do not reach: work that is cut up, whose limits are small under test, and odd inputs.

use std::f64::consts::TAU;

use super::{Sample, halves, list, shaped};
use crate::model::OpKind;
use crate::numeric::{Array, DType};

/// Whole numbers from -4 to 4, in no order.
fn scattered(dtype: DType, shape: &[usize]) -> Array {
    let values = (0..shape.iter().product()).map(|at: usize| ((at * at + 3 * at) % 31 % 9) as f64 - 4.0);
    Array::from_f64(dtype, shape, &Vec::from_iter(values)).unwrap()
}

fn count_of(sample: &Sample, is_it: fn(&OpKind) -> bool) -> usize {
    sample.import().unwrap().model().ops().filter(|op| is_it(op.kind())).count()
}

#[test]
fn queries_that_take_turns_give_what_each_gives_alone() {
    let [queries, keys, mask] =
        [[1, 2, 13, 3], [1, 1, 13, 3], [1, 1, 13, 13]].map(|it| scattered(DType::F32, &it));
    let attention = |queries: Array, mask: Array| {
        Sample::of("Attention", [queries, keys.clone(), keys.clone(), mask]).opset(25)
    };
    let whole = attention(queries.clone(), mask.clone()).int("is_causal", 1).int("left_window_size", 4);
    assert_eq!(count_of(&whole, |kind| matches!(kind, OpKind::Softmax(_))), 7);
    let (whole, queries, mask) = (whole.run().to_f64(), queries.to_f64(), mask.to_f64());
    for row in [0, 1, 6, 12] {
        let of_row =
            |x: &ndarray::ArrayD<f64>| Vec::from_iter(x.slice(ndarray::s![0, .., row, ..]).iter().copied());
        let seen =
            |key| if key <= row && key + 4 >= row { mask[[0, 0, row, key]] } else { f64::NEG_INFINITY };
        let own = Array::from_f64(DType::F32, &[1, 13], &Vec::from_iter((0..13).map(seen))).unwrap();
        let alone =
            attention(Array::from_f64(DType::F32, &[1, 2, 1, 3], &of_row(&queries)).unwrap(), own).run();
        assert_eq!(Vec::from_iter(alone.iter_f64()), of_row(&whole), "query {row}");
    }
}

#[test]
fn f16_scores_may_pass_the_range_of_f16() {
    let (query, keys) = (halves(&[1, 1, 1, 1], &[300.0]), halves(&[1, 1, 2, 1], &[300.0, 299.0]));
    let sample = Sample::of("Attention", [query, keys, halves(&[1, 1, 2, 1], &[1.0, 5.0])]).opset(23);
    assert_eq!(sample.run(), halves(&[1, 1, 1, 1], &[1.0]));
}

#[test]
fn integer_sums_that_take_turns_are_exact_and_wrap() {
    let depth = 34_000;
    let column = |at: usize| 255 - (at % 3) as u8;
    let (a, b) = (
        shaped(&[1, depth], &vec![255u8; depth]),
        shaped(&[depth, 2], &Vec::from_iter((0..2 * depth).map(column))),
    );
    let sum = |n: usize| (0..depth).map(|k| 255 * i64::from(column(2 * k + n))).sum::<i64>() as i32;
    let sample = Sample::of("MatMulInteger", [a, b]);
    assert!(count_of(&sample, |kind| matches!(kind, OpKind::MatMul(_))) > 3);
    assert_eq!(sample.run(), shaped(&[1, 2], &[sum(0), sum(1)]));
}

#[test]
fn a_transform_in_rounds_is_the_sum_that_defines_it() {
    for (len, parts, inverse, one_sided) in [(60, 2, 0, 0), (35, 1, 0, 1), (24, 2, 1, 0), (9, 1, 1, 0)] {
        let x = scattered(DType::F32, &[2, len, parts]);
        let sample = Sample::of("DFT", [x.clone()]).int("inverse", inverse).int("onesided", one_sided);
        assert!(count_of(&sample, |kind| matches!(kind, OpKind::MatMul(_))) > 1);
        let (x, y) = (x.to_f64(), sample.run().to_f64());
        assert_eq!(y.shape(), [2, if one_sided == 1 { len / 2 + 1 } else { len }, 2]);
        let (sign, scale) = if inverse == 1 { (1.0, len as f64) } else { (-1.0, 1.0) };
        for (at, &got) in y.indexed_iter() {
            // A quarter turn takes a real part to an imaginary one.
            let angle =
                |n: usize, part| sign * (n * at[1]) as f64 / len as f64 + (part as f64 - at[2] as f64) / 4.0;
            let terms = ndarray::indices((len, parts)).into_iter();
            let sum: f64 = terms.map(|(n, part)| x[[at[0], n, part]] * (TAU * angle(n, part)).cos()).sum();
            // Each of the terms, which are at most 4, passes through fewer than 32 roundings.
            let bound = (4 * len * parts) as f64 * 32.0 * 2f64.powi(-24);
            assert!((got * scale - sum).abs() <= bound, "{got} at {at:?} of {len}");
        }
    }
}

fn line_sampled_at(points: &[f32]) -> Sample {
    Sample::of("GridSample", [shaped(&[1, 1, 3], &[1f32, 2.0, 5.0]), shaped(&[1, points.len(), 1], points)])
}

#[test]
fn a_grid_may_point_anywhere() {
    let sample = line_sampled_at(&[f32::INFINITY, -3e38, f32::NAN]);
    let values =
        |padding| sample.clone().text("padding_mode", padding).run().as_slice::<f32>().unwrap().to_vec();
    assert_eq!([&values("zeros")[..2], &values("border")[..2]], [[0.0, 0.0], [5.0, 1.0]]);
    assert!(["zeros", "border", "reflection"].into_iter().all(|padding| values(padding)[2].is_nan()));
}

#[test]
fn on_an_elements_centre_a_grid_has_the_slope_ahead_of_it() {
    let sample = line_sampled_at(&[-1.0, 0.0]).int("align_corners", 1);
    assert_eq!(sample.gradient("b"), shaped(&[1, 2, 1], &[1f32, 3.0]));
}

#[test]
fn a_norm_of_zeros_has_a_finite_gradient() {
    for operator in ["GlobalLpPool", "LpNormalization", "MeanVarianceNormalization"] {
        let gradient = Sample::of(operator, [shaped(&[1, 1, 1, 2], &[0f32; 2])]).gradient("a");
        assert!(gradient.iter_f64().all(f64::is_finite), "{operator}");
    }
}

#[test]
fn half_leaves_a_scale_as_it_is() {
    let sample = Sample::of("QuantizeLinear", [list(&[1e-6f32, 2e-6]), Array::scalar(1e-8f32)]).half();
    assert_eq!(sample.run(), list(&[100u8, 200]));
}

#[test]
fn operands_that_do_not_fit_and_sizes_beyond_reason_are_refused() {
    let x = |shape: &[usize]| scattered(DType::F32, shape);
    let heads = |q: &[usize], k: &[usize]| Sample::of("Attention", [x(q), x(k), x(k)]);
    let (image, huge) = (|| x(&[1, 2, 3, 3]), 1i64 << 30);
    let resized = |name, list| Sample::new().input("a", image()).constant(name, list);
    for (sample, phrase) in [
        (heads(&[1, 3, 2, 4], &[1, 2, 2, 4]), "do not go together"),
        (heads(&[1, 2, 6], &[1, 2, 6]), "q_num_heads is missing"),
        (heads(&[1, 2, 6], &[1, 2, 6]).int("q_num_heads", 0), "must be positive"),
        (Sample::of("RotaryEmbedding", [image(), x(&[1, 3, 1]), x(&[1, 3, 1])]), "must be even"),
        (Sample::of("ConvTranspose", [image(), x(&[3, 1, 2, 2])]), "a row for each channel"),
        (Sample::of("ConvTranspose", [image(), x(&[2, 1, 2, 2])]).ints("pads", &[3; 4]), "crop more than"),
        (Sample::of("ConvTranspose", [image(), x(&[2, 1, 2, 2])]).ints("strides", &[huge; 2]), "limit"),
        (resized("b", list(&[1f32, 1.0, 1e8, 1.0])).node("y = Upsample a b"), "limit"),
        (resized("b", list(&[1f32, 1.0, f32::NAN, 1.0])).node("y = Upsample a b"), "positive and finite"),
        (resized("b", list(&[2f32])).node("y = Upsample a b"), "one for each of 4 axes"),
        (Sample::of("GridSample", [image(), x(&[1, 3, 3, 3])]), "cannot sample"),
        (Sample::of("GroupNormalization", [image(), x(&[2]), x(&[2])]).int("num_groups", 3), "do not divide"),
        (Sample::of("GRU", [x(&[2, 1, 3]), x(&[1, 6, 4]), x(&[1, 6, 2])]), "[1, 6, 3] is needed"),
        (Sample::of("QuantizeLinear", [image(), x(&[3])]), "needs [2]"),
        (Sample::of("MatMulInteger", [x(&[2, 2]), x(&[2, 2])]), "8-bit integers"),
        (Sample::of("HannWindow", [Array::scalar(huge)]), "limit"),
        (Sample::of("DFT", [x(&[1, 4, 1]), Array::scalar(huge - 35)]), "limit"),
    ] {
        sample.refused(phrase);
    }
}
