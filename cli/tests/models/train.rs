//! `train`, on a model whose updates can be worked out by hand.

use tilewright::onnx::File;
use zip::CompressionMethod::Stored;

use super::files::*;
use super::{Folder, Ran};

/// The loss is `sum(x w + b)`, so a batch's gradient is the sum of its samples for `w`, and their number for `b`.
fn folder(batch: &str) -> Folder {
    let mut graph = Graph::default().input("x", F32, batch);
    for name in ["w", "b", "unused"] {
        graph = graph.initializer(f32_tensor(name, &[], &[0.0]));
    }
    let graph =
        graph.node("Mul", &["x", "w"], "p").node("Add", &["p", "b"], "y").node("ReduceSum", &["y"], "loss");
    let (folder, samples) = (Folder::new(), npy("<f4", false, "5,", &le_f32(&[1.0, 2.0, 4.0, 8.0, 16.0])));
    folder.write("m.onnx", graph.outputs(&["loss"])).write("data.npz", npz(Stored, &[("x", &samples)]));
    folder
}

fn train(folder: &Folder, options: &str) -> Ran {
    folder.run(&format!("train m.onnx --inputs data.npz --save out.onnx --tiles 2 {options}"))
}

fn trained(folder: &Folder) -> [f64; 2] {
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
        assert_eq!(names, serde_json::json!(if options == "--freeze b" { &["w"][..] } else { &["w", "b"] }));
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
