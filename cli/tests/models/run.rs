//! `run` and `outline`.

use tilewright::Array;
use zip::CompressionMethod::Stored;

use super::files::*;
use super::{Folder, floats};

#[test]
fn half_rounds_inside_keeps_the_types_outside_and_clamps_a_mask() {
    let graph = Graph::default().input("x", F32, "2").initializer(f32_tensor("mask", &[2], &[0.0, -3.4e38]));
    let folder = Folder::new();
    folder.write("m.onnx", graph.node("Add", &["x", "mask"], "y").outputs(&["y"]));
    folder.write("x.npy", npy("<f4", false, "2,", &le_f32(&[2049.0, 0.0])));
    let line = "run m.onnx --input x=x.npy --outputs y.npz --tiles 2 --repeat 3";
    assert_eq!(folder.run(&format!("{line} --json")).ends(0).json()["runs"], 3);
    assert_eq!(folder.arrays("y.npz")[0].1, floats(&[2], &[2049.0, -3.4e38]));
    folder.run(&format!("{line} --half")).ends(0).says(&["'mask'", "clamped"]);
    assert_eq!(folder.arrays("y.npz")[0].1, floats(&[2], &[2048.0, -65504.0]));
}

#[test]
fn stochastic_rounding_follows_the_seed_and_not_the_threads() {
    let folder = Folder::new();
    folder.write("m.onnx", Graph::default().input("x", F32, "64").node("Exp", &["x"], "y").outputs(&["y"]));
    folder.write("x.npy", npy("<f4", false, "64,", &le_f32(&[1.0; 64])));
    let result = |options: &str| {
        folder
            .run(&format!("run m.onnx --inputs x.npy --outputs y.npz --half --stochastic-rounding {options}"))
            .ends(0);
        folder.arrays("y.npz")
    };
    assert_eq!(result("--seed 1 --threads 1"), result("--seed 1 --threads 2"));
    assert_ne!(result("--seed 1"), result("--seed 2"));
}

#[test]
fn a_shape_may_be_an_input_and_an_initializer_may_be_replaced() {
    let graph = Graph::default().input("x", F32, "4").input("shape", I64, "2").input("scale", F32, "");
    let graph = graph.initializer(f32_tensor("scale", &[], &[2.0])).node("Mul", &["x", "scale"], "scaled");
    let folder = Folder::new();
    folder.write("m.onnx", graph.node("Reshape", &["scaled", "shape"], "y").outputs(&["y", "shape", "y"]));
    let (x, shape) =
        (npy("<f4", false, "4,", &le_f32(&[1.0, 2.0, 3.0, 4.0])), npy("<i8", false, "2,", &le_i64(&[-1, 2])));
    folder.write("in.npz", npz(Stored, &[("x", &x), ("shape", &shape)]));
    folder.write("scale.npy", npy("<f4", false, "", &le_f32(&[10.0])));
    for (option, y) in [("", [2.0, 4.0, 6.0, 8.0]), ("--input scale=scale.npy", [10.0, 20.0, 30.0, 40.0])] {
        folder.run(&format!("run m.onnx --inputs in.npz --outputs out.npz --tiles 3 {option}")).ends(0);
        let expected =
            [("y".into(), floats(&[2, 2], &y)), ("shape".into(), Array::new(&[2], &[-1i64, 2]).unwrap())];
        assert_eq!(folder.arrays("out.npz"), expected);
    }
}

#[test]
fn outline_finds_a_models_repeated_layers() {
    let mut graph = Graph::default().input("x0", F32, "batch 2");
    for layer in 0..2 {
        let [x, w, product, y] =
            [("x", layer), ("w", layer), ("p", layer), ("x", layer + 1)].map(|(a, n)| format!("{a}{n}"));
        graph = graph.initializer(f32_tensor(&w, &[2, 2], &[layer as f32; 4]));
        graph = graph.node("MatMul", &[&x, &w], &product).node("Tanh", &[&product], &y);
    }
    let folder = Folder::new();
    folder.write("m.onnx", graph.outputs(&["x2"]));
    folder.run("outline m.onnx").ends(2).says(&["--dim batch=N"]);
    let found = folder.run("outline m.onnx --dim batch=1 --json").ends(0).json();
    assert_eq!((&found["matches"][0]["starts"], &found["matches"][0]["length"]), (&[0, 2].into(), &2.into()));
}
