//! `train`'s schedules, clipping, validation and checkpoints, and `run` on what it saves.

use serde_json::json;
use zip::CompressionMethod::Stored;

use super::files::*;
use super::train::{folder, train, trained};
use super::{Folder, floats};

#[test]
fn each_option_gives_the_weights_that_follow_from_its_definition() {
    let folder = folder("2");
    // An epoch's two gradients are (3, 2) and (12, 2).
    let [first, second] = [13f64.sqrt(), 148f64.sqrt()];
    for (options, expected) in [
        ("--accumulate 2", [-7.5, -2.0]),
        ("--accumulate 2 --chips 2 --pipeline --recompute", [-7.5, -2.0]),
        ("--clip-norm 1", [-3.0 / first - 12.0 / second, -2.0 / first - 2.0 / second]),
        ("--clip-norm 10 --loss-scale 64", [-3.0 - 120.0 / second, -2.0 - 20.0 / second]),
        ("--epochs 2 --warmup 4", [-21.0, -5.0]),
        ("--epochs 2 --warmup 2 --schedule linear", [-22.5, -6.0]),
        ("--epochs 2 --warmup 1 --schedule cosine", [-20.25, -6.0]),
        ("--optimizer adamw --weight-decay 0.5 --freeze w", [0.0, -1.5]),
        ("--freeze b*", [-15.0, 0.0]),
        ("--loss-scale auto", [-15.0, -4.0]),
    ] {
        let account =
            train(&folder, &format!("--loss loss --learning-rate 1 --json {options}")).ends(0).json();
        assert!(account["cycles_per_update"].as_u64() > Some(0));
        let found = trained(&folder);
        // Clipping adds PyTorch's 1e-6 to the norm.
        assert!(approx::relative_eq!(&found[..], &expected[..], max_relative = 2e-6), "{options}: {found:?}");
    }
}

#[test]
fn shuffling_follows_the_seed_and_takes_each_sample_once_in_an_epoch() {
    let folder = folder("2");
    let weight = |seed| {
        train(&folder, &format!("--loss loss --learning-rate 1 --shuffle --seed {seed}")).ends(0);
        -trained(&folder)[0] as u32
    };
    // The samples are powers of two, so their sum shows which four were taken.
    let sums = Vec::from_iter((0..6).map(weight));
    assert!(sums.iter().all(|sum| sum.count_ones() == 4 && *sum < 32), "{sums:?}");
    assert!(sums.iter().any(|sum| *sum != sums[0]) && weight(3) == sums[3]);
}

#[test]
fn validation_measures_the_loss_and_changes_no_weight() {
    let folder = folder("2");
    folder.write("held.npz", npz(Stored, &[("x", &npy("<f4", false, "2,", &le_f32(&[1.0, 1.0])))]));
    let account =
        train(&folder, "--loss loss --learning-rate 1 --epochs 2 --validate held.npz --json").ends(0).json();
    assert_eq!(account["validation_loss_per_epoch"], json!([-38.0, -76.0]));
    assert_eq!(trained(&folder), [-30.0, -8.0]);
}

const LONG_RUN: &str = "--loss loss --optimizer adamw --weight-decay 0.1 --shuffle --warmup 3 --json";

#[test]
#[cfg(unix)]
fn a_run_that_is_interrupted_goes_on_with_the_bits_of_one_that_is_not() {
    let folder = folder("2");
    let line = format!(
        "train m.onnx --inputs data.npz --save out.onnx --tiles 2 {LONG_RUN} --checkpoint c --epochs 4000000"
    );
    let running = std::process::Command::new(env!("CARGO_BIN_EXE_tilewright"))
        .current_dir(folder.path(""))
        .args(line.split(' '))
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    for _ in (0..6000).take_while(|_| !folder.path("c").exists()) {
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    std::process::Command::new("kill").args(["-INT", &running.id().to_string()]).status().unwrap();
    let ended = running.wait_with_output().unwrap();
    assert!(ended.status.code() == Some(130) && !folder.path("out.onnx").exists());
    let account: serde_json::Value = serde_json::from_slice(&ended.stdout).unwrap();
    let epochs = account["updates"].as_u64().unwrap() / 2 + 3;

    let saved = |options: &str| {
        train(&folder, &format!("{LONG_RUN} --epochs {epochs} {options}")).ends(0);
        std::fs::read(folder.path("out.onnx")).unwrap()
    };
    assert_eq!(saved("--checkpoint c --resume"), saved(""));
}

#[test]
fn a_checkpoint_of_another_run_is_refused_and_kept() {
    let folder = folder("2");
    train(&folder, &format!("{LONG_RUN} --checkpoint c")).ends(0);
    let before = std::fs::read(folder.path("c")).unwrap();
    train(&folder, "--loss loss --checkpoint c --resume").ends(2).says(&["--resume"]);
    train(&folder, "--loss loss --checkpoint absent --resume").ends(2).says(&["absent"]);
    train(&folder, "--loss loss --checkpoint m.onnx").ends(2).says(&["--checkpoint"]);
    assert_eq!(std::fs::read(folder.path("c")).unwrap(), before);
}

#[test]
fn one_output_needs_no_labels_and_any_number_of_samples_can_be_run() {
    let graph = Graph::default().input("x", F32, "2").input("labels", F32, "2");
    let graph = graph.node("Neg", &["x"], "y").node("Sub", &["y", "labels"], "miss").node(
        "ReduceSum",
        &["miss"],
        "loss",
    );
    let (folder, x) = (Folder::new(), npy("<f4", false, "5,", &le_f32(&[1.0, 2.0, 3.0, 4.0, 5.0])));
    folder.write("m.onnx", graph.outputs(&["loss", "y"])).write("x.npy", x);
    let run = |options: &str| {
        folder.run(&format!("run m.onnx --input x=x.npy --tiles 2 --outputs out.npz {options}"))
    };
    run("--only y").ends(2).says(&["--in-batches"]);
    run("--in-batches").ends(2).says(&["labels"]);
    run("--only z").ends(2).says(&["'z'"]);
    for options in ["", "--chips 2 --pipeline"] {
        run(&format!("--only y --in-batches {options}")).ends(0);
        assert_eq!(folder.arrays("out.npz"), [("y".into(), floats(&[5], &[-1.0, -2.0, -3.0, -4.0, -5.0]))]);
    }
}
