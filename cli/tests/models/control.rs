//! If, Loop, Scan and local functions. The archive holds what `control_flow.py` writes.

use tilewright::Array;
use tilewright::onnx::File;

use super::material::{beside_this_file, unpacked};
use super::{Folder, floats};

/// The archive's models, and the inputs `x.npz` and `cx.npz`.
fn models(x: Array) -> Folder {
    let folder = unpacked(beside_this_file("control_flow.tar.gz")).0;
    let arrays = [("x".into(), x), ("c".into(), Array::scalar(true))];
    tilewright::arrays::write(folder.path("x.npz"), &arrays[..1]).unwrap();
    tilewright::arrays::write(folder.path("cx.npz"), &arrays).unwrap();
    folder
}

#[test]
fn recorded_cases_agree_with_onnx_runtime() {
    let folder = models(Array::scalar(1.0f32));
    let count = folder.path("runs").read_dir().unwrap().count();
    for options in ["--tiles 1", "--tiles 7", "--tiles 1472", "--tiles 7 --half --rtol 2e-2 --atol 2e-2"] {
        folder.run(&format!("conform runs {options}")).ends(0).says(&[&format!("{count} passed")]);
    }
}

#[test]
fn what_cannot_run_is_refused_with_its_cause() {
    let folder = models(Array::scalar(1.0f32));
    folder.run("run other/deepest.onnx --inputs cx.npz --tiles 2").ends(0).says(&["-1"]);
    folder.run("run other/spare_string.onnx --inputs x.npz --tiles 2").ends(0).says(&["-1"]);
    for (model, phrases) in [
        ("too_deep", &["the nesting of graphs", "30"][..]),
        ("too_many_calls", &["inlined functions"]),
        ("calls_too_deep", &["the nesting of functions", "64"]),
        ("recursive", &["function 'A'", "calls itself"]),
        ("rows_by_value", &["Loop", "depends on computed values"]),
        ("unsupported_inside", &["operator own.Missing"]),
        ("name_from_inside", &["nothing defines 'r'"]),
    ] {
        folder
            .run_confined(&format!("run other/{model}.onnx --inputs cx.npz --tiles 2"))
            .ends(2)
            .says(phrases);
    }
}

#[test]
fn a_weight_inside_a_loop_is_trained_and_saved() {
    // The loss is x w^3, so at w = 2 its gradient is 12 x.
    let folder = models(floats(&[1], &[0.5]));
    folder.run("train other/cubes.onnx --inputs x.npz --loss loss --learning-rate 0.125 --save new.onnx --tiles 2").ends(0);
    assert_eq!(File::read(folder.path("new.onnx")).unwrap().initializer("w").unwrap(), floats(&[1], &[1.25]));
}

#[test]
fn compare_names_the_node_in_a_loop_that_overflows() {
    let folder = models(floats(&[1], &[20_000.0]));
    folder.run("compare other/cubes.onnx --inputs x.npz --tiles 2").ends(0);
    folder
        .run("compare other/cubes.onnx --inputs x.npz --tiles 2 --half")
        .ends(1)
        .says(&["Mul in node times_w gives inf in f16"]);
}
