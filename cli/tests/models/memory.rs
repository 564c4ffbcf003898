//! Models that strain the tiles' memory: the advice for those that do not fit, and awkward ones that do.

use std::process::Command;

use super::Folder;
use super::files::*;
use super::material::data;

/// Four megabytes of weights, and 8 KiB of activations for each sample.
fn wide() -> Folder {
    let weights = f32_tensor("w", &[1024, 1024], &vec![0.5; 1 << 20]);
    let graph = Graph::default().input("x", F32, "batch 1024").initializer(weights);
    let folder = Folder::new();
    folder.write("m.onnx", graph.node("MatMul", &["x", "w"], "y").outputs(&["y"]));
    folder
}

fn verdict(folder: &Folder, options: &str) -> String {
    let printed = folder.run(&format!("profile m.onnx {options}")).ends(0).stdout;
    printed.lines().last().unwrap().to_owned()
}

fn number_after(text: &str, words: &str) -> usize {
    let rest = text.split_once(words).unwrap_or_else(|| panic!("{words:?} is not in: {text}")).1;
    rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
}

#[test]
fn each_remedy_that_is_named_works() {
    let folder = wide();
    let refusal = verdict(&folder, "--dim batch=1 --tiles 6");
    assert!(refusal.contains("4.19 MB of weights and state") && refusal.contains("or --half"), "{refusal}");
    let (tiles, bytes) = (number_after(&refusal, "more --tiles ("), number_after(&refusal, "--tile-bytes "));
    for remedy in
        [format!("--tiles {tiles}"), format!("--tiles 6 --tile-bytes {bytes}"), "--tiles 6 --half".into()]
    {
        assert_eq!(verdict(&folder, &format!("--dim batch=1 {remedy}")), "The model fits.", "{remedy}");
    }
    assert!(verdict(&folder, "--dim batch=1 --tiles 12 --target mk1").contains("--target mk2"));
    assert_eq!(verdict(&folder, "--dim batch=1 --tiles 12 --target mk2"), "The model fits.");
    assert!(verdict(&folder, "--dim batch=1024 --tiles 12").contains("a smaller batch"));
}

#[test]
fn what_would_not_help_is_not_named() {
    let refusal = verdict(&wide(), "--dim batch=1 --tiles 2 --target mk1 --no-outline");
    assert!(refusal.contains("does not fit"), "{refusal}");
    for remedy in ["--half", "smaller batch", "--target mk2", "--no-outline"] {
        assert!(!refusal.contains(remedy), "{refusal}");
    }
}

#[test]
fn tile_bytes_has_a_limit() {
    wide()
        .run("profile m.onnx --dim batch=1 --tile-bytes 2000000000")
        .ends(2)
        .says(&["--tile-bytes", "limit"]);
}

#[test]
#[ignore = "needs TILEWRIGHT_DATA, and the tools beside it"]
fn awkward_models_give_their_outputs_and_train() {
    let (folder, python) = (Folder::new(), std::env::var_os("PYTHON").unwrap_or("python3".into()));
    assert!(
        Command::new(python)
            .arg(data("../tools/awkward.py"))
            .arg(folder.0.path())
            .status()
            .unwrap()
            .success()
    );
    let entries = folder.0.path().read_dir().unwrap();
    let cases = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    assert!(cases.len() >= 13);
    for case in cases {
        let files = format!("{case}/model.onnx --inputs {case}/in.npz");
        folder.run(&format!("run {files} --outputs found.npz")).ends(0);
        let [(_, found), (_, expected)] =
            ["found.npz", &format!("{case}/out.npz")].map(|file| folder.arrays(file).remove(0));
        assert_eq!(found.shape(), expected.shape(), "{case}");
        let is_close =
            |(found, expected): (&f64, &f64)| (found - expected).abs() <= 1e-4 + 1e-3 * expected.abs();
        assert!(found.to_f64().iter().zip(&expected.to_f64()).all(is_close), "{case}");
        if case.starts_with("train-") {
            folder.run(&format!("train {files} --loss loss --optimizer adam --save trained.onnx")).ends(0);
            folder.run(&format!("run trained.onnx --inputs {case}/in.npz --outputs found.npz")).ends(0);
            assert_ne!(folder.arrays("found.npz")[0].1, found, "{case}");
        }
    }
}
