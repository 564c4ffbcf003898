//! Checks on material that is too large to ship, or that other tools make.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use tilewright::onnx::File;

use super::{Folder, Ran};

const TILES: [usize; 3] = [7, 16, 1472];

pub fn data(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("TILEWRIGHT_DATA").expect("TILEWRIGHT_DATA is set")).join(name)
}

pub fn beside_this_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models").join(name)
}

/// Runs a script that writes into `folder`.
pub fn python(script: &str, folder: &Folder, arguments: &[&str]) {
    let mut command = Command::new(std::env::var_os("PYTHON").unwrap_or("python3".into()));
    assert!(
        command
            .arg(beside_this_file(script))
            .arg(folder.0.path())
            .args(arguments)
            .status()
            .unwrap()
            .success()
    );
}

/// A folder with this archive unpacked in it, and the archive's cases.
pub fn unpacked(archive: PathBuf) -> (Folder, Vec<PathBuf>) {
    let folder = Folder::new();
    let status = Command::new("tar").arg("-xzf").arg(archive).current_dir(&folder.0).status();
    assert!(status.unwrap().success());
    let names = folder.0.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into());
    let cases: Vec<PathBuf> = names.collect();
    assert!(!cases.is_empty());
    (folder, cases)
}

#[test]
#[ignore = "needs TILEWRIGHT_DATA"]
fn onnxs_own_cases_pass() {
    let (folder, cases) = unpacked(data("onnx-node.tar.gz"));
    for tiles in TILES {
        assert_eq!(
            folder.run(&format!("conform . --tiles {tiles} --json")).ends(0).json()["passed"],
            cases.len()
        );
    }
}

#[test]
#[ignore = "needs TILEWRIGHT_DATA"]
fn pytorchs_exports_pass() {
    let (folder, cases) = unpacked(data("onnx-exported.tar.gz"));
    for (case, tiles) in cases.iter().flat_map(|case| TILES.map(|tiles| (case.to_str().unwrap(), tiles))) {
        // The terms that come with the archive.
        let terms = if case.contains("float16") { "--rtol 1e-2 --atol 1e-2" } else { "--atol 1e-5" };
        folder.run(&format!("conform {case} --tiles {tiles} {terms}")).ends(0).says(&["1 passed"]);
    }
}

#[test]
#[ignore = "needs TILEWRIGHT_DATA"]
fn training_reaches_pytorchs_weights() {
    let (folder, cases) = unpacked(data("training.tar.gz"));
    for (case, tiles) in cases.iter().flat_map(|case| TILES.map(|tiles| (case.to_str().unwrap(), tiles))) {
        let options = std::fs::read(folder.path(case).join("options.json")).unwrap();
        let options: serde_json::Map<_, _> = serde_json::from_slice(&options).unwrap();
        let options: String =
            options.iter().map(|(key, value)| format!(" --{key} {value}").replace('"', "")).collect();
        let line = format!(
            "train {case}/model.onnx --inputs {case}/data.npz --save out.onnx --tiles {tiles}{options}"
        );
        folder.run(&line).ends(0);
        assert_reached(&folder, case);
    }
}

/// Asserts that `out.onnx` has a case's expected initializers, to within 0.2 % of each one's largest change.
fn assert_reached(folder: &Folder, case: &str) {
    let [before, after] =
        [&format!("{case}/model.onnx"), "out.onnx"].map(|name| File::read(folder.path(name)).unwrap());
    for (name, expected) in folder.arrays(&format!("{case}/expected.npz")) {
        let distance = |file: &File| {
            let (values, expected) = (file.initializer(&name).unwrap().to_f64(), expected.to_f64());
            // A mask's infinities have no difference.
            let differences =
                values.iter().zip(&expected).filter(|(a, b)| a != b).map(|(a, b)| (a - b).abs());
            differences.max_by(f64::total_cmp).unwrap_or(0.0)
        };
        assert!(
            distance(&after) <= 0.002 * distance(&before),
            "{case}: {name} is off by {}",
            distance(&after)
        );
    }
}

fn train_export(folder: &Folder, model: &str, case: &str, options: &str) -> Ran {
    let files = format!("{model} --inputs {case}/data.npz --save out.onnx");
    folder.run(&format!("train {files} --loss loss --learning-rate 0.1 --tiles 7 {options}"))
}

/// The archive holds what `trained_exports.py DIR` writes.
#[test]
fn of_pytorchs_exports_the_parameters_are_trained_and_nothing_else() {
    let (folder, _) = unpacked(beside_this_file("trained_exports.tar.gz"));
    for (case, reasons, notice) in [
        ("literals", &["scalar"][..], None),
        ("literals-torchscript", &[], Some("does not tell parameters from buffers")),
        ("attention", &["buffer", "constant", "folded", "scalar"], None),
        ("tied-unoptimised", &[], Some("'words.weight' have no initializer of their own")),
    ] {
        let ran = train_export(&folder, &format!("{case}/model.onnx"), case, "--json").ends(0);
        assert_reached(&folder, case);
        let account = ran.json();
        let given = account["kept"].as_array().unwrap().iter().map(|kept| kept["reason"].as_str().unwrap());
        assert_eq!(given.collect::<BTreeSet<_>>(), reasons.iter().copied().collect(), "{case}");
        assert_eq!(ran.stderr.contains("notice"), notice.is_some(), "{case}: {}", ran.stderr);
        ran.says(notice.as_slice());

        // The saved file has the marks that the original had.
        let again = train_export(&folder, "out.onnx", case, "--json").ends(0).json();
        assert_eq!((&again["trained"], &again["kept"]), (&account["trained"], &account["kept"]), "{case}");
    }
}

#[test]
fn what_the_exporter_did_to_a_parameter_is_said() {
    let (folder, _) = unpacked(beside_this_file("trained_exports.tar.gz"));
    let train = |case, options| train_export(&folder, &format!("{case}/model.onnx"), case, options);
    train("tied", "").ends(0).says(&["'head.weight' has become", "'second.weight', 'second.bias' have no"]);
    let frozen = train("attention", "--freeze mix.weight --json").ends(0).json()["kept"].take();
    let is_its_fold =
        |it: &serde_json::Value| it["reason"] == "frozen" && it["name"].as_str().unwrap().starts_with("val_");
    assert!(frozen.as_array().unwrap().iter().any(is_its_fold), "{frozen}");
    let account = train("attention", "--train slopes --json").ends(0).json();
    assert!(account["trained"].as_array().unwrap().contains(&"slopes".into()));
}

/// The archive holds what `random_cases.py DIR 1400 1` writes, so that a plain `cargo test` covers every operator.
#[test]
fn recorded_operator_cases_pass() {
    let (folder, cases) = unpacked(beside_this_file("operators.tar.gz"));
    folder.run("conform . --tiles 7 --atol 1e-5").ends(0).says(&[&format!("{} passed", cases.len())]);
}

#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn random_operator_cases_agree_with_onnx_runtime() {
    let folder = Folder::new();
    python("random_cases.py", &folder, &["3500", "0"]);
    for tiles in [1, 7, 1472] {
        // Sums that cancel leave the references' own rounding, which ONNX's default does not allow for.
        let passed =
            folder.run(&format!("conform . --tiles {tiles} --atol 1e-5 --json")).ends(0).json()["passed"]
                .take();
        assert!(passed.as_u64().unwrap() > 3000, "the references ran only {passed} cases");
    }
}
