//! What is printed is exact, and no name can add a line to it.

use super::Folder;
use super::files::*;

/// 2^53 + 1, the first integer that an f64 does not hold.
const ODD: i64 = 9_007_199_254_740_993;

#[test]
fn integers_are_printed_in_full() {
    let graph = Graph::default().initializer(i64_tensor("n", &[2, 2], &[0, i64::MIN, ODD, 3]));
    let folder = Folder::new();
    folder.write("case/model.onnx", graph.node("Identity", &["n"], "y").outputs(&["y"]));
    folder
        .run("run case/model.onnx --tiles 2")
        .ends(0)
        .says(&["= [0, -9223372036854775808, 9007199254740993, 3]"]);
    folder.write("case/test_data_set_0/output_0.pb", i64_tensor("y", &[2, 2], &[0, i64::MIN, ODD - 1, 3]));
    let difference = "at [1, 0], is 9007199254740993 and should be 9007199254740992 (off by 1.0e0)";
    folder.run("conform case --tiles 2").ends(1).says(&[difference]);
    assert_eq!(format!("{:?}", tilewright::Array::scalar(ODD)), "i64 [] [9007199254740993]");
}

#[test]
fn no_name_adds_a_line() {
    for separator in ["\n", "\r", "\u{85}", "\u{2028}"] {
        let [x, w, y, spare] = ["x", "w", "y", "spare"].map(|name| format!("{name}{separator}FORGED"));
        let graph = Graph::default().input(&x, F32, "1").initializer(f32_tensor(&w, &[1], &[1e6]));
        let model = graph.node("Mul", &[&x, &w], &y).outputs(&[&y]);
        let one = npy("<f8", false, "1,", &1f64.to_le_bytes());
        let folder = Folder::new();
        folder.write("m.onnx", &model).write(&format!("cases/{spare}/model.onnx"), &model);
        folder.write("in.npz", npz(zip::CompressionMethod::Stored, &[(&x, &one), (&spare, &one)]));
        for file in ["input_0.pb", "output_0.pb"] {
            folder.write(&format!("cases/{spare}/test_data_set_0/{file}"), f32_tensor("", &[1], &[1.0]));
        }
        for (line, last, status) in [
            ("run m.onnx --inputs in.npz --half", None, 0),
            ("run m.onnx", None, 2),
            ("profile m.onnx", None, 0),
            ("outline m.onnx", None, 0),
            ("compare m.onnx --inputs in.npz", None, 0),
            ("conform cases", None, 1),
            ("train m.onnx --inputs in.npz --save out.onnx --loss", Some(&y), 0),
            ("run", Some(&spare), 2),
            ("replay", Some(&spare), 2),
        ] {
            let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tilewright"));
            command.args(line.split(' ')).args(last);
            let ran = folder.run_with(command, "").ends(status).says(&["FORGED"]);
            let printed = ran.stdout + &ran.stderr;
            assert!(!printed.contains(&format!("{separator}FORGED")), "{line}:\n{printed}");
        }
    }
}
