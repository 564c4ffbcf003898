//! Zeros, ties, infinities and bad operands in running results, indexing and Einsum.

use super::{Sample, list, shaped};
use crate::model::{Options, Session};
use crate::numeric::{Array, DType};
use crate::target::Target;

const DOWN: f32 = f32::NEG_INFINITY;

#[test]
fn products_have_their_gradients_at_zeros() {
    let rows = shaped(&[3, 3], &[2f32, 3.0, 4.0, 2.0, 0.0, 4.0, 0.0, 3.0, 0.0]);
    let reduced = Sample::of("ReduceProd", [rows.clone(), list(&[1i64])]);
    assert_eq!(reduced.gradient("a"), shaped(&[3, 3], &[12f32, 8.0, 6.0, 0.0, 8.0, 0.0, 0.0, 0.0, 0.0]));
    let running = Sample::of("CumProd", [rows, Array::scalar(1i64)]);
    assert_eq!(running.gradient("a"), shaped(&[3, 3], &[16f32, 10.0, 6.0, 1.0, 10.0, 0.0, 4.0, 0.0, 0.0]));

    let operands = [list(&[2f32, 3.0]), list(&[0i64, 0, 1, 1]), list(&[0f32, 5.0, 0.0, 0.0])];
    let scattered = Sample::of("ScatterElements", operands).text("reduction", "mul");
    assert_eq!(scattered.gradient("c"), list(&[10f32, 0.0, 0.0, 0.0]));
}

#[test]
fn a_remainder_falls_with_the_divisor_by_the_whole_quotient() {
    let operands = [list(&[7.5f32, -7.5, 7.5, 0.3]), list(&[2f32, 2.0, -2.0, 0.7])];
    for (fmod, slopes) in [(1, [-3f32, 3.0, 3.0, 0.0]), (0, [-3.0, 4.0, 4.0, 0.0])] {
        let sample = Sample::of("Mod", operands.clone()).int("fmod", fmod);
        assert_eq!([sample.gradient("a"), sample.gradient("b")], [list(&[1f32; 4]), list(&slopes)]);
    }
}

#[test]
fn a_masked_term_of_a_log_sum_exp_has_no_gradient() {
    let x = list(&[DOWN, DOWN, 1000.0, DOWN]);
    assert_eq!(Sample::of("LogCumSumExp", [x.clone()]).gradient("a"), list(&[0f32, 0.0, 2.0, 0.0]));
    assert_eq!(Sample::of("ReduceLogSumExp", [x]).gradient("a"), list(&[0f32, 0.0, 1.0, 0.0]));
}

#[test]
fn values_that_tie_in_a_scatter_share_the_gradient() {
    let operands = [list(&[2f32, 7.0]), list(&[0i64, 0, 1]), list(&[2f32, 1.0, 8.0])];
    let greatest = Sample::of("ScatterElements", operands).text("reduction", "max");
    assert_eq!(
        [greatest.gradient("a"), greatest.gradient("c")],
        [list(&[0.5f32, 0.0]), list(&[0.5f32, 0.0, 1.0])]
    );
}

#[test]
fn a_scattered_mean_does_not_overflow() {
    let mean = |x: Array| {
        Sample::of("ScatterElements", [x.clone(), list(&[0i64]), x]).text("reduction", "mean").run()
    };
    for x in [list(&[f32::MAX]), list(&[i64::MIN + 1]), list(&[u64::MAX]), list(&[127i8])] {
        assert_eq!(mean(x.clone()), x);
    }
}

#[test]
fn each_part_of_a_tuple_must_be_within_its_own_axis() {
    let inputs = [shaped(&[3, 2], &[0f32; 6]), list(&[0i64, 2])];
    let imported = Sample::of("GatherND", inputs.clone()).import().unwrap();
    let options = Options::new(Target::mk2().with_tiles(2).unwrap());
    let mut session = Session::new(&imported.with_outputs_anchored().unwrap(), &options).unwrap();
    let given = Vec::from_iter(imported.inputs().iter().map(|input| input.1).zip(inputs));
    let message = session.run(&given).map(drop).unwrap_err().to_string();
    assert!(message.contains("index 2, at position 1, is out of range for an axis of 2"), "{message}");
}

#[test]
fn einsum_takes_the_partner_that_keeps_its_steps_small() {
    let matrix = || Array::zeros(DType::F32, &[300, 300]).unwrap();
    let imported =
        Sample::of("Einsum", [matrix(), matrix(), matrix()]).text("equation", "ij,kl,jk").import().unwrap();
    assert!(imported.model().tensors().iter().all(|it| it.shape().iter().product::<usize>() <= 300 * 300));
}

#[test]
fn operands_that_do_not_suit_their_operator_are_refused() {
    let (matrix, index) =
        (|| shaped(&[2, 3], &[0f32; 6]), |shape: &[usize]| Array::zeros(DType::I64, shape).unwrap());
    let einsum = |equation| Sample::of("Einsum", [matrix(), matrix()]).text("equation", equation);
    let cases = [
        (einsum("ij->i"), "a term for each of 2 inputs"),
        (einsum("ij,jk"), "pairs axes of 3 and 2"),
        (einsum("i,ij"), "has 'i' for the shape [2, 3]"),
        (einsum("i.,ij"), "has 'i.'"),
        (einsum("ij,ij->ii"), "distinct letters"),
        (einsum("ij,ij->z"), "distinct letters"),
        (Sample::of("GatherND", [matrix(), index(&[3])]), "has no 3 axes to index"),
        (
            Sample::of("GatherND", [matrix(), index(&[3, 1])]).int("batch_dims", 1),
            "do not share 1 leading axes",
        ),
        (Sample::of("GatherND", [matrix(), matrix()]), "must be integers"),
        (Sample::of("GatherElements", [matrix(), index(&[1, 4])]), "longer on no axis but 0"),
        (Sample::of("ScatterND", [matrix(), index(&[1, 1]), matrix()]), "must have the shape [1, 3]"),
        (Sample::of("TensorScatter", [matrix(), matrix()]), "does not fit"),
        (Sample::of("TopK", [matrix(), list(&[4i64])]), "has no 4 elements"),
        (Sample::of("CumSum", [matrix(), list(&[0i64, 1])]), "one number, not 2"),
        (Sample::of("Trilu", [list(&[0f32])]), "holds no matrix"),
        (Sample::of("Tile", [matrix(), list(&[1i64 << 30, 1 << 30])]), "limit"),
        (Sample::of("OneHot", [index(&[2]), Array::scalar(1i64 << 31), list(&[0f32, 1.0])]), "limit"),
        (Sample::of("DepthToSpace", [index(&[1, 0, 2, 2])]).int("blocksize", u32::MAX.into()), "limit"),
        (Sample::of("SwiGLU", [matrix(), list(&[0f32; 3])]), "one shape"),
        (Sample::of("PRelu", [list(&[0f32; 3]), matrix()]), "does not broadcast"),
        (Sample::of("BitCast", [matrix()]).to(DType::I16), "differ in width"),
        (Sample::of("BitCast", [index(&[1])]).to(DType::F64), "float64"),
        (Sample::of("RandomUniform", []).ints("shape", &[2]).float("low", 2.0), "no finite interval"),
    ];
    cases.iter().for_each(|(sample, phrase)| sample.refused(phrase));
}

#[test]
fn a_setting_of_millions_of_numbers_is_refused() {
    let sample = Sample::new().input("x", list(&[1f32])).constant("shape", list(&vec![1i64; 2 << 20]));
    sample.node("y = Reshape x shape").refused("should be a short list");
}
