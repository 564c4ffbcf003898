//! Pads, windows, axes and opsets.

use super::{Sample, list, shaped};
use crate::numeric::Array;

fn pad(mode: &'static str, pads: [i64; 2]) -> Sample {
    Sample::of("Pad", [list(&[1f32, 2.0, 3.0]), list(&pads)]).text("mode", mode)
}

fn line(values: &[f32]) -> Array {
    shaped(&[1, 1, values.len()], values)
}

#[test]
fn a_negative_pad_crops_first() {
    let cases: [(_, _, &[f32]); 8] = [
        ("constant", [-4, 3], &[0.0, 0.0]),
        ("constant", [3, -4], &[0.0, 0.0]),
        ("constant", [-i64::MAX, i64::MAX], &[0.0; 3]),
        ("constant", [2, -1], &[0.0, 0.0, 1.0, 2.0]),
        ("edge", [2, -1], &[1.0, 1.0, 1.0, 2.0]),
        ("edge", [-4, 1], &[]),
        ("reflect", [-1, 1], &[2.0, 3.0, 2.0]),
        ("wrap", [-1, 3], &[2.0, 3.0, 2.0, 3.0, 2.0]),
    ];
    for (mode, pads, expected) in cases {
        assert_eq!(pad(mode, pads).run(), list(expected), "{mode} {pads:?}");
    }
    pad("constant", [-2, -2]).refused("crop more than all");
    for mode in ["edge", "reflect", "wrap"] {
        pad(mode, [-4, 3]).refused("leave nothing");
    }
}

#[test]
fn a_kernel_must_fit_its_padded_input() {
    let conv = Sample::of("Conv", [line(&[1.0, 2.0]), line(&[1.0; 3])]);
    conv.refused("its kernel spans 3 elements, but axis 2 of [1, 1, 2] has only 2");
    assert_eq!(conv.clone().ints("pads", &[1, 0]).run(), line(&[3.0]));
    conv.ints("pads", &[1, 1]).ints("dilations", &[2]).refused("spans 5");
    for operator in ["MaxPool", "AveragePool"] {
        let pool = Sample::of(operator, [line(&[4.0, 4.0])]).ints("kernel_shape", &[3]).ints("strides", &[2]);
        pool.refused("spans 3");
        assert_eq!(pool.int("ceil_mode", 1).run(), line(&[4.0]));
    }
}

#[test]
fn same_padding_keeps_an_empty_axis_empty() {
    assert_eq!(
        Sample::of("Conv", [line(&[]), line(&[1.0; 3])]).text("auto_pad", "SAME_UPPER").run(),
        line(&[])
    );
}

#[test]
fn an_average_counts_padding_but_not_the_overhang_of_ceil_mode() {
    let pool = Sample::of("AveragePool", [line(&[6.0; 3])]).ints("kernel_shape", &[3]).ints("strides", &[3]);
    let counting = pool.ints("pads", &[1, 1]).int("ceil_mode", 1).int("count_include_pad", 1);
    assert_eq!(counting.run(), line(&[4.0, 3.0]));
}

#[test]
fn an_empty_list_of_axes_squeezes_nothing() {
    let x = line(&[1.0, 2.0]);
    assert_eq!(Sample::of("Squeeze", [x.clone(), list::<i64>(&[])]).run(), x);
    assert_eq!(Sample::of("Squeeze", [x.clone()]).ints("axes", &[]).opset(11).run(), x);
    assert_eq!(Sample::of("Squeeze", [x]).run(), list(&[1f32, 2.0]));
}

#[test]
fn gemm_takes_any_rank_from_opset_29() {
    let gemm = |a| Sample::of("Gemm", [a, shaped(&[2, 1], &[1f32, 10.0]), list(&[0.5f32])]).int("transA", 1);
    assert_eq!(gemm(list(&[1f32, 2.0])).opset(29).run(), list(&[21.5f32]));
    let stack = gemm(shaped(&[1, 2, 2], &[1f32, 2.0, 3.0, 4.0]));
    stack.refused("not a matrix");
    assert_eq!(stack.opset(29).run(), shaped(&[1, 2, 1], &[31.5f32, 42.5]));
}

#[test]
fn an_opset_that_does_not_define_a_node_gets_a_notice() {
    let notices = |sample: &Sample, opset| sample.clone().opset(opset).import().unwrap().notices().join("\n");
    let gelu = Sample::of("Gelu", [list(&[1f32])]);
    assert_eq!(
        notices(&gelu, 19),
        "Gelu is newer than the file's opset 19, and is read as in opset 20 (node 'y')"
    );
    assert_eq!([notices(&gelu, 20), notices(&gelu, 29)], ["", ""]);
    assert!(notices(&gelu, 30).starts_with("opset 30 is newer than 29"));
    let shape = Sample::of("Shape", [list(&[1f32])]);
    assert_eq!(notices(&shape, 14), "");
    assert!(notices(&shape.int("start", 1), 14).starts_with("Shape's attribute start is newer"));
}
