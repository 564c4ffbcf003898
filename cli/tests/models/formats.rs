//! Files in bf16, FP8, the small integers and float64.

use tilewright::onnx::File;
use tilewright::{Array, DType, arrays};

use super::files::{F32, F64, Graph, Message, le_f32, npy, tensor};
use super::{Folder, floats};

const I8: i64 = 3;
const U64: i64 = 13;
const BF16: i64 = 16;
const E4M3FN: i64 = 17;
const E5M2: i64 = 19;

fn le_f64(values: &[f64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn output(folder: &Folder) -> Array {
    arrays::read_as_saved(folder.path("y.npz")).unwrap().remove(0).1
}

#[test]
fn bf16_is_taken_and_given_as_f32_with_notices() {
    let folder = Folder::new();
    folder.write(
        "m.onnx",
        Graph::default().input("x", BF16, "2").node("Mul", &["x", "x"], "y").outputs(&["y"]),
    );
    folder.write("x.npy", npy("<f4", false, "2,", &le_f32(&[17.0, 2f32.powi(60)])));
    folder.run("run m.onnx --input x=x.npy --outputs y.npz --tiles 2").ends(0).says(&[
        "input 'x' is converted from float32 to bf16",
        "'y' is bf16, which NumPy lacks, so it is saved as f32",
    ]);
    assert_eq!(output(&folder), floats(&[2], &[288.0, 2f32.powi(120)]));

    folder.write("raw.npy", npy("<V2", false, "2,", &[0; 4]));
    folder.run("run m.onnx --input x=raw.npy").ends(2).says(&["save those as float32"]);
}

#[test]
fn a_value_that_fp8_cannot_hold_is_refused_as_an_input() {
    let folder = Folder::new();
    folder.write(
        "m.onnx",
        Graph::default().input("x", E4M3FN, "1").node("Identity", &["x"], "y").outputs(&["y"]),
    );
    for value in [500.0, f32::INFINITY] {
        folder.write("x.npy", npy("<f4", false, "1,", &le_f32(&[value])));
        folder.run("run m.onnx --input x=x.npy").ends(2).says(&["does not fit float8_e4m3fn"]);
    }
}

#[test]
fn a_cast_to_fp8_saturates_unless_the_file_says_not_to() {
    let folder = Folder::new();
    folder.write("x.npy", npy("<f4", false, "3,", &le_f32(&[1e6, f32::NEG_INFINITY, 0.3])));
    let rows = [
        (E4M3FN, 1, "[448.0, -448.0, 0.3125]"),
        (E4M3FN, 0, "[NaN, NaN, 0.3125]"),
        (E5M2, 1, "[57344.0, -57344.0, 0.3125]"),
        (E5M2, 0, "[inf, -inf, 0.3125]"),
    ];
    for (to, saturate, printed) in rows {
        let graph = Graph::default().input("x", F32, "3");
        let graph = graph.node_with("Cast", &["x"], "y", &[("to", to), ("saturate", saturate)]);
        folder
            .write("m.onnx", graph.outputs(&["y"]))
            .run("run m.onnx --input x=x.npy")
            .ends(0)
            .says(&[printed]);
    }
}

#[test]
fn unsigned_and_small_integers_keep_their_width() {
    let folder = Folder::new();
    let three = tensor("three", U64, &[]).int(11, 3);
    let graph = Graph::default().input("x", U64, "1").initializer(three).node("Div", &["x", "three"], "y");
    folder.write("m.onnx", graph.outputs(&["y"])).write("x.npy", npy("<u8", false, "1,", &[0xff; 8]));
    folder.run("run m.onnx --input x=x.npy --outputs y.npz").ends(0).says(&["[6148914691236517205]"]);
    assert_eq!(output(&folder), Array::new(&[1], &[u64::MAX / 3]).unwrap());

    let step = tensor("step", I8, &[]).int(5, -100);
    let graph = Graph::default().input("x", I8, "2").initializer(step).node("Add", &["x", "step"], "y");
    folder.write("m.onnx", graph.outputs(&["y"])).write("x.npy", npy("|i1", false, "2,", &[1, 156]));
    folder.run("run m.onnx --input x=x.npy --outputs y.npz").ends(0);
    assert_eq!(output(&folder), Array::new(&[2], &[-99i8, 56]).unwrap());
}

/// `y = x + w`, or its sum, in float64.
fn float64_model(w: &[f64], output: &str) -> Vec<u8> {
    let graph = Graph::default().input("x", F64, "2").initializer(tensor("w", F64, &[2]).bytes(9, le_f64(w)));
    let graph = graph.node("Add", &["x", "w"], "y").node("ReduceSum", &["y"], "loss");
    let ty = Message::default().bytes(1, Message::default().int(1, F64));
    graph.declared_output(Message::default().bytes(1, output).bytes(2, ty)).outputs(&[])
}

#[test]
fn float64_is_computed_in_f32_and_comes_back_as_float64() {
    let folder = Folder::new();
    folder.write("m.onnx", float64_model(&[0.1, f64::MIN], "y"));
    folder.write("x.npy", npy("<f8", false, "2,", &le_f64(&[1.0, 0.0])));
    folder.run("run m.onnx --input x=x.npy --outputs y.npz").ends(0).says(&[
        "no float64, so 'x' and all else of that type is computed in f32",
        "'w' holds -1.7976931348623157e308, beyond f32's range",
        "y: f64 [2]",
    ]);
    assert_eq!(output(&folder), Array::new(&[2], &[1.1f32, f32::MIN].map(f64::from)).unwrap());
}

#[test]
fn a_trained_float64_model_stays_float64() {
    let folder = Folder::new();
    folder.write("m.onnx", float64_model(&[1.0, 2.0], "loss"));
    folder.write("x.npy", npy("<f8", false, "2,", &le_f64(&[0.0; 2])));
    folder
        .run("train m.onnx --input x=x.npy --loss loss --learning-rate 0.5 --save out.onnx --tiles 2")
        .ends(0);
    let trained = File::read(folder.path("out.onnx")).unwrap().initializer("w").unwrap();
    assert_eq!(trained, Array::new(&[2], &[0.5, 1.5]).unwrap());
}

#[test]
fn conform_allows_bf16_two_steps() {
    let folder = Folder::new();
    folder.write(
        "model.onnx",
        Graph::default().input("x", BF16, "").node("Identity", &["x"], "y").outputs(&["y"]),
    );
    let scalar = |code: u16| tensor("", BF16, &[]).bytes(9, code.to_le_bytes()).0;
    folder.write("test_data_set_0/input_0.pb", scalar(0x7000));
    for (expected, status) in [(0x7002, 0), (0x6ffe, 0), (0x7003, 1), (0xf000, 1)] {
        folder.write("test_data_set_0/output_0.pb", scalar(expected)).run("conform . --tiles 1").ends(status);
    }
}

#[test]
#[ignore = "needs Python with onnx and ml_dtypes"]
fn casts_agree_with_ml_dtypes() {
    let folder = Folder::new();
    super::material::python("casts.py", &folder, &[]);
    let cases: Vec<_> = folder.0.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(cases.len() > DType::ALL.len());
    for case in cases {
        let name = case.file_name().unwrap().to_str().unwrap();
        folder
            .run(&format!("run {name}/model.onnx --input x={name}/x.pb --outputs y.npz --tiles 32"))
            .ends(0);
        let expected = arrays::read_as_saved(case.join("y.npy")).unwrap().remove(0).1;
        let got = output(&folder);
        assert_eq!(got.len(), expected.len());
        for (at, (got, wanted)) in got.iter_f64().zip(expected.iter_f64()).enumerate() {
            let agree = got.to_bits() == wanted.to_bits() || got.is_nan() && wanted.is_nan();
            assert!(agree, "{name}: element {at} is {got:e}, not {wanted:e}");
        }
    }
}
