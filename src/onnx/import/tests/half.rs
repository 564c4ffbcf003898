//! What `half` narrows, and what it leaves.

use super::{Sample, halves, list};
use crate::numeric::{Array, DType};

/// `y` is the root-mean-square norm of `wide`, in the type of `x`.
fn rms_norm(sample: Sample) -> Sample {
    let squares = sample.constant("two", Array::scalar(2f32)).node("squares = Pow wide two");
    let norm =
        squares.node("mean = ReduceMean squares").node("root = Sqrt mean").node("norm = Div wide root");
    norm.node("y = CastLike norm x").half()
}

fn held_as(sample: &Sample, name: &str) -> DType {
    let imported = sample.import().unwrap();
    imported.model().dtype(imported.tensor(name).unwrap()).unwrap()
}

#[test]
fn the_models_own_cast_to_f32_stays() {
    let start = Sample::new().input("x", halves(&[4], &[600.0, 0.0, 0.0, 0.0]));
    let widenings = [
        start.clone().node("wide = Cast x").to(DType::F32),
        start.clone().constant("like", list(&[0f32])).node("wide = CastLike x like"),
        start.clone().input("other", list(&[0f32])).node("like = Neg other").node("wide = CastLike x like"),
        start.node("first = Cast x").to(DType::F32).node("wide = Cast first").to(DType::F32),
    ];
    for sample in widenings.map(rms_norm) {
        assert_eq!(sample.run(), halves(&[4], &[2.0, 0.0, 0.0, 0.0]));
        assert!(sample.import().unwrap().notices()[0].contains("stays in f32"));
    }
}

#[test]
fn what_meets_a_widened_value_is_f32() {
    let start = Sample::new().input("x", halves(&[1], &[2.0])).node("wide = Cast x").to(DType::F32).half();
    assert_eq!(start.clone().constant("c", list(&[1e9f32])).node("y = Mul wide c").run(), list(&[2e9f32]));
    assert_eq!(start.clone().input("z", list(&[1e9f32])).node("y = Mul z wide").run(), list(&[2e9f32]));
    let narrowed = start.input("z", list(&[60000f32])).node("minus = Neg z").node("y = Mul minus wide");
    assert_eq!((held_as(&narrowed, "minus"), narrowed.run()), (DType::F16, list(&[-120000f32])));
}

#[test]
fn an_f32_model_is_narrowed_through_its_idle_casts() {
    let start = Sample::new().input("x", list(&[2f32, 0.0, 0.0, 0.0])).node("minus = Neg x");
    for cast in
        [start.clone().node("wide = Cast minus").to(DType::F32), start.node("wide = CastLike minus x")]
    {
        let sample = rms_norm(cast);
        assert_eq!((held_as(&sample, "mean"), sample.run()), (DType::F16, list(&[-2f32, -0.0, -0.0, -0.0])));
        assert!(sample.import().unwrap().notices().is_empty());
    }
}

#[test]
fn weights_that_are_stored_in_f16_widen_nothing() {
    let start = Sample::new().input("x", list(&[2f32])).constant("stored", halves(&[1], &[3.0]));
    let sample = start.node("w = Cast stored").to(DType::F32).node("y = Mul x w").half();
    assert_eq!((held_as(&sample, "y"), sample.run()), (DType::F16, list(&[6f32])));
}

#[test]
fn an_f16_node_keeps_its_f32_parameters() {
    let [zero, one, variance] = [0f32, 1.0, 1e6].map(|value| list(&[value]));
    let start =
        Sample::new().input("x", halves(&[1, 1], &[1000.0])).constant("zero", zero).constant("one", one);
    let sample = start.constant("variance", variance).node("y = BatchNormalization x one zero zero variance");
    assert_eq!(sample.half().run(), halves(&[1, 1], &[1.0]));
}

#[test]
fn an_f32_input_becomes_an_integer_without_passing_through_f16() {
    assert_eq!(Sample::of("Cast", [list(&[50257f32])]).to(DType::I64).half().run(), list(&[50257i64]));
    assert_eq!(Sample::of("Pow", [list(&[-1i32]), list(&[2049f32])]).half().run(), list(&[-1i32]));
}
