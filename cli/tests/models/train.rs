//! `train`, on a model whose updates can be worked out by hand.

use serde_json::json;
use tilewright::onnx::File;
use zip::CompressionMethod::Stored;

use super::files::*;
use super::{Folder, Ran};

/// The loss is `sum(x w + b)`, so a batch's gradient is the sum of its samples for `w`, and their number for `b`.
pub fn folder(batch: &str) -> Folder {
    let mut graph = Graph::default().input("x", F32, batch);
    for name in ["w", "b", "unused"] {
        graph = graph.initializer(f32_tensor(name, &[1], &[0.0]));
    }
    let graph =
        graph.node("Mul", &["x", "w"], "p").node("Add", &["p", "b"], "y").node("ReduceSum", &["y"], "loss");
    let (folder, samples) = (Folder::new(), npy("<f4", false, "5,", &le_f32(&[1.0, 2.0, 4.0, 8.0, 16.0])));
    folder.write("m.onnx", graph.outputs(&["loss"])).write("data.npz", npz(Stored, &[("x", &samples)]));
    folder
}

pub fn train(folder: &Folder, options: &str) -> Ran {
    folder.run(&format!("train m.onnx --inputs data.npz --save out.onnx --tiles 2 {options}"))
}

pub fn trained(folder: &Folder) -> [f64; 2] {
    let file = File::read(folder.path("out.onnx")).unwrap();
    ["w", "b"].map(|name| file.initializer(name).unwrap().to_f64().sum())
}

#[test]
fn batches_replicas_epochs_and_optimisers_give_the_expected_weights() {
    let folder = folder("2");
    for (options, expected) in [
        ("", [-15.0, -4.0]),
        ("--half --loss-scale 8", [-15.0, -4.0]),
        ("--epochs 3", [-45.0, -12.0]),
        ("--replicas 2", [-7.5, -2.0]),
        ("--momentum 0.5", [-16.5, -5.0]),
        ("--freeze b", [-15.0, 0.0]),
        ("--optimizer adam --replicas 2", [-1.0, -1.0]),
    ] {
        let ran = train(&folder, &format!("--loss loss --learning-rate 1 --json {options}"));
        let names = ran.ends(0).says(&["the last 1 of 5 samples are dropped"]).json()["trained"].take();
        assert_eq!(names, json!(if options == "--freeze b" { &["w"][..] } else { &["w", "b"] }));
        approx::assert_relative_eq!(
            &trained(&folder)[..],
            &expected[..],
            max_relative = 4.0 * f64::from(f32::EPSILON)
        );
    }
}

#[test]
fn an_open_batch_size_must_be_given() {
    let folder = folder("batch");
    train(&folder, "--loss loss").ends(2).says(&["--dim batch=N"]);
    for option in ["--dim batch=3", "--batch-size 3"] {
        train(&folder, &format!("--loss loss --learning-rate 1 {option}")).ends(0);
        assert_eq!(trained(&folder), [-7.0, -3.0]);
    }
}

#[test]
fn what_cannot_be_trained_is_refused_and_a_diverged_run_is_not_saved() {
    let folder = folder("2");
    for (options, status, phrase) in [
        ("--loss cost", 2, "loss 'cost'"),
        ("--loss loss --replicas 3", 2, "5 samples, and one update takes 3 x 2"),
        ("--loss loss --freeze ghost", 2, "ghost"),
        ("--loss loss --freeze w,b", 2, "no initializer that can be trained"),
        ("--loss loss --learning-rate -1", 2, "learning rate"),
        ("--loss loss --optimizer adam --momentum 0.9", 2, "--momentum"),
        ("--loss loss --learning-rate 1e38", 1, "diverged"),
    ] {
        train(&folder, options).ends(status).says(&[phrase]);
        assert!(!folder.path("out.onnx").exists());
    }
}

/// The loss is `half * sum(x w)`, beside initializers that no gradient can reach.
fn with_literals() -> Folder {
    let graph = Graph::default()
        .input("x", F32, "2")
        .initializer(f32_tensor("w", &[1], &[1.0]))
        .initializer(f32_tensor("half", &[], &[0.5]))
        .initializer(f32_tensor("floor", &[1], &[0.0]))
        .initializer(f32_tensor("spare\nsaved", &[1], &[0.0]))
        .initializer(i64_tensor("axes", &[1], &[0]))
        .node("Greater", &["x", "floor"], "positive")
        .node("Where", &["positive", "x", "x"], "chosen")
        .node("Mul", &["chosen", "w"], "p")
        .node("ReduceSum", &["p", "axes"], "sum")
        .node("Mul", &["sum", "half"], "loss");
    on_samples(graph, &[1.0, 2.0])
}

fn on_samples(graph: Graph, x: &[f32]) -> Folder {
    let (folder, samples) = (Folder::new(), npy("<f4", false, &format!("{},", x.len()), &le_f32(x)));
    folder.write("m.onnx", graph.outputs(&["loss"])).write("data.npz", npz(Stored, &[("x", &samples)]));
    folder
}

#[test]
fn a_literal_stays_unless_it_is_named_and_all_that_stays_is_listed() {
    let folder = with_literals();
    let saved = |name| File::read(folder.path("out.onnx")).unwrap().initializer(name).unwrap().to_f64().sum();
    let ran = train(&folder, "--loss loss --learning-rate 1").ends(0);
    assert_eq!([saved("w"), saved("half")], [-0.5, 0.5]);
    ran.says(&["  half: it has rank 0", "  floor: no gradient", "  spare\\nsaved: the loss does not depend"]);

    let account =
        train(&folder, "--loss loss --learning-rate 1 --train half --freeze w --json").ends(0).json();
    assert_eq!([saved("w"), saved("half")], [1.0, -2.5]);
    assert_eq!(account["trained"], json!(["half"]));
    assert_eq!(account["kept"][0], json!({"name": "w", "reason": "frozen", "why": "it is frozen"}));
}

#[test]
fn a_name_that_cannot_be_trained_is_refused_with_the_reason() {
    let folder = with_literals();
    for (options, phrase) in [
        ("--loss loss --train ghost", "there is no initializer 'ghost'"),
        ("--loss loss --train half,axes", "'axes' cannot be trained: it is i64"),
        ("--loss loss --train half --freeze half", "both to freeze and to train"),
        ("--loss loss --train p", "an output of node 'make p' (Mul)"),
        ("--loss loss --train floor", "'floor' cannot be trained: no gradient"),
        ("--loss sum --train half", "'half' cannot be trained: the loss does not depend on it"),
        ("--loss loss --freeze w", "--train NAME takes any of 'half'"),
    ] {
        train(&folder, options).ends(2).says(&[phrase]);
    }
}

/// The loss is `sum(op(x w))`, where `w` starts at 1, with `Mul` for the square.
fn through(op: &str, x: &[f32]) -> Folder {
    let inputs: &[_] = if op == "Mul" { &["p", "p"] } else { &["p"] };
    let graph = Graph::default().input("x", F32, "2").initializer(f32_tensor("w", &[1], &[1.0]));
    on_samples(graph.node("Mul", &["x", "w"], "p").node(op, inputs, "y").node("ReduceSum", &["y"], "loss"), x)
}

#[test]
fn an_update_that_is_not_finite_is_traced_to_its_op_and_gets_the_advice_that_fits() {
    let (rate, scale) = ("lower --learning-rate", "lower --loss-scale");
    let root_of_zero = "in the gradient of node 'make y' (Sqrt) makes an infinity in f32 of finite inputs";
    let rows: [(_, &[f32], _, _, &[_]); 9] = [
        ("Sqrt", &[0.0, 1.0], "", "op", &["update 1 of", root_of_zero, "(Mul) makes a NaN of that"]),
        ("Sqrt", &[0.0, 1.0], "--loss-scale 8 --optimizer adam", "op", &[root_of_zero]),
        ("Sqrt", &[1.0, 1.0, 0.0, 1.0], "", "op", &["update 2 of", root_of_zero]),
        ("Sqrt", &[1.0, 1.0, 1.0, -1.0], "--replicas 2", "op", &["Sqrt in node 'make y' (Sqrt) makes a NaN"]),
        ("Sqrt", &[1.0, f32::NAN], "", "data", &["the input 'x' holds a NaN"]),
        ("Exp", &[1.0, 20.0], "--half", "narrow_op", &["(Exp) makes an infinity in f16", "train in f32"]),
        ("Mul", &[1.0, 20.0], "--half --loss-scale 1024", "loss_scale", &["the gradient of", scale]),
        ("Mul", &[1.0, 20.0], "--learning-rate 1 --epochs 99", "learning_rate", &["diverged", rate]),
        ("Sqrt", &[1.0, 1.0], "--learning-rate 2 --epochs 9", "learning_rate", &["epoch 2", "(Sqrt)", rate]),
    ];
    for (op, x, options, cause, phrases) in rows {
        let folder = through(op, x);
        let ran = train(&folder, &format!("--loss loss --json {options}")).ends(1).says(phrases);
        assert_eq!(ran.json()["divergence"]["cause"], cause, "{}", ran.stderr);
        assert_eq!(ran.stderr.contains("learning-rate"), cause == "learning_rate", "{}", ran.stderr);
        assert!(!folder.path("out.onnx").exists());
    }
}

#[test]
fn an_infinity_that_does_no_harm_is_not_blamed() {
    let masked = |x: &[f32], options| {
        let graph = Graph::default()
            .input("x", F32, "2")
            .initializer(f32_tensor("w", &[1], &[1.0]))
            .initializer(f32_tensor("mask", &[2], &[0.0, f32::NEG_INFINITY]))
            .node("Mul", &["x", "w"], "p")
            .node("Add", &["p", "mask"], "masked")
            .node("Exp", &["masked"], "shares")
            .node("Sqrt", &["p"], "root")
            .node("Add", &["shares", "root"], "loss");
        train(&on_samples(graph, x), &format!("--loss loss --json {options}"))
    };
    masked(&[1.0, 1.0], "").ends(0);
    assert_eq!(masked(&[0.0, 1.0], "--freeze mask").ends(1).json()["divergence"]["node"], "make root");
}

#[test]
fn a_loss_that_is_not_finite_is_explained_although_training_goes_on() {
    let ran = train(&through("Log", &[1.0, -1.0]), "--loss loss --epochs 2").ends(0);
    assert_eq!(ran.stderr.matches("Log in node 'make y' (Log) makes a NaN").count(), 1, "{}", ran.stderr);
}
