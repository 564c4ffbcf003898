//! `--precision` and `narrow`.

use serde_json::json;
use zip::CompressionMethod::Stored;

use super::Folder;
use super::files::*;

const PRECISIONS: [&str; 4] = ["f16", "bf16", "f8e4m3", "f8e5m2"];

fn with_input(graph: Graph, x: Vec<u8>) -> Folder {
    let folder = Folder::new();
    folder.write("m.onnx", graph.outputs(&["y"])).write("in.npz", npz(Stored, &[("x", &x)]));
    folder
}

fn row(values: &[f32]) -> Vec<u8> {
    npy("<f4", false, &format!("1, {}", values.len()), &le_f32(values))
}

fn result(folder: &Folder, model: &str, options: &str) -> Vec<f64> {
    folder.run(&format!("run {model} --inputs in.npz --outputs out.npz --tiles 2 {options}")).ends(0);
    folder.arrays("out.npz")[0].1.to_f64().into_iter().collect()
}

/// `p` is `x`, by way of a product, so that it is narrow.
fn through_a_product() -> Graph {
    let identity = f32_tensor("identity", &[2, 2], &[1.0, 0.0, 0.0, 1.0]);
    Graph::default().input("x", F32, "1 2").initializer(identity).node("MatMul", &["x", "identity"], "p")
}

#[test]
fn masks_guards_and_positions_stay_wide_where_half_spoils_them() {
    let masked = through_a_product()
        .initializer(f32_tensor("mask", &[2], &[f32::MIN; 2]))
        .node("Add", &["p", "mask"], "scores")
        .node("Softmax", &["scores"], "y");
    let guarded = through_a_product()
        .initializer(f32_tensor("guard", &[], &[1e-12]))
        .node("ReduceL2", &["p"], "norm")
        .node("Max", &["norm", "guard"], "divisor")
        .node("Div", &["p", "divisor"], "y");
    let positions = Graph::default()
        .input("x", I64, "3")
        .initializer(f32_tensor("start", &[], &[5000.0]))
        .node_with("Cast", &["x"], "positions", &[("to", F32)])
        .node("Sub", &["positions", "start"], "y");
    for (graph, x, expected) in [
        (masked, row(&[-20.0; 2]), &[0.5, 0.5][..]),
        (guarded, row(&[0.0; 2]), &[0.0, 0.0]),
        (positions, npy("<i8", false, "3,", &le_i64(&[5001, 5002, 5003])), &[1.0, 2.0, 3.0]),
    ] {
        let folder = with_input(graph, x);
        assert_ne!(result(&folder, "m.onnx", "--half"), expected);
        for precision in PRECISIONS {
            assert_eq!(
                result(&folder, "m.onnx", &format!("--precision {precision}")),
                expected,
                "{precision}"
            );
        }
    }
}

#[test]
fn a_products_operands_have_the_precisions_digits_unless_it_is_exempted() {
    let x = 1.0 + 1.0 / 8.0 + 1.0 / 128.0 + 1.0 / 1024.0 + 1.0 / 8192.0;
    let folder = with_input(through_a_product().node("Identity", &["p"], "y"), row(&[x, 0.0]));
    let rounded = [1.0 + 137.0 / 1024.0, 1.0 + 17.0 / 128.0, 1.125, 1.25];
    for (precision, rounded) in PRECISIONS.into_iter().zip(rounded) {
        assert_eq!(result(&folder, "m.onnx", &format!("--precision {precision}"))[0], rounded, "{precision}");
        assert_eq!(
            result(&folder, "m.onnx", &format!("--precision {precision} --keep-f32 m*p"))[0],
            f64::from(x)
        );
    }
    for (options, phrase) in [
        ("--precision f16 --keep-f32 ghost", "the pattern 'ghost'"),
        ("--keep-f32 m*p", "--precision"),
        ("--precision f16 --half", "--half"),
    ] {
        folder.run(&format!("run m.onnx --inputs in.npz {options}")).ends(2).says(&[phrase]);
    }
}

/// Three products, of which the second is 1000 times the input, and the last a thousandth of that.
fn swelling(x: f32) -> Folder {
    let scaled = |name, by| f32_tensor(name, &[2, 2], &[by, 0.0, 0.0, by]);
    let graph = through_a_product().initializer(scaled("up", 1000.0)).initializer(scaled("down", 0.001));
    let graph = graph.node("MatMul", &["p", "up"], "large").node("MatMul", &["large", "down"], "y");
    with_input(graph, row(&[x, 1.0]))
}

#[test]
fn narrow_keeps_what_overflows_on_any_sample_and_saves_a_model_that_runs_alike() {
    let folder = swelling(1.0);
    folder.write("large.npz", npz(Stored, &[("x", &row(&[30.0, 1.0]))]));
    let kept = |options: &str| {
        let line =
            format!("narrow m.onnx --inputs in.npz --precision f16 --save n.onnx --tiles 2 --json {options}");
        let account = folder.run(&line).ends(0).json();
        json!(Vec::from_iter(account["kept"].as_array().unwrap().iter().map(|node| &node["name"])))
    };
    assert_eq!(kept(""), json!([]));
    assert_eq!(kept("--inputs large.npz --headroom 1"), json!([]));
    assert_eq!(kept("--inputs large.npz"), json!(["make large", "make y"]));

    folder.write("in.npz", npz(Stored, &[("x", &row(&[100.1, 1.0]))]));
    assert!(!result(&folder, "m.onnx", "--precision f16")[0].is_finite());
    let mended = result(&folder, "n.onnx", "");
    assert_eq!(mended, result(&folder, "m.onnx", "--precision f16 --keep-f32 *large --keep-f32 *y"));
    assert!((mended[0] - 100.125).abs() < 1e-4, "the first product is still in f16: {mended:?}");
}

#[test]
fn narrow_saves_nothing_if_nothing_meets_the_tolerance() {
    let folder = swelling(0.3);
    let line = "narrow m.onnx --inputs in.npz --precision bf16 --tolerance 1e-12 --save n.onnx --tiles 2";
    folder.run(line).ends(1).says(&["Nothing is saved"]);
    assert!(!folder.path("n.onnx").exists());
}

#[test]
fn training_keeps_wide_master_weights_and_finds_a_loss_scale() {
    let graph = Graph::default().input("x", F32, "1 1").initializer(f32_tensor("w", &[1, 1], &[1.0]));
    let graph = graph.node("MatMul", &["x", "w"], "p").node("ReduceSum", &["p"], "y");
    let folder = with_input(graph, row(&[1.0]));
    for precision in PRECISIONS {
        let line = "train m.onnx --inputs in.npz --loss y --save t.onnx --tiles 2 --epochs 5 --json";
        let options = format!("--learning-rate {} --loss-scale auto --precision {precision}", 2f64.powi(-20));
        let scale = folder.run(&format!("{line} {options}")).ends(0).json()["loss_scale"].take();
        // f16 cannot hold the first scale, and no narrow type could hold the changes of the weight.
        let expected = if precision == "f16" { 32768.0 } else { 65536.0 };
        assert_eq!(scale, expected);
        assert_eq!(result(&folder, "t.onnx", ""), [1.0 - 5.0 * 2f64.powi(-20)], "{precision}");
    }
}
