//! `verify` and `replay`, as a script would use them.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

const CASE: &str = include_str!("../../properties/regressions/bounds-sign-of-a-zero-divisor-is-unknown.json");
const GEMM: &str = r#"{"version": 1, "property": "gemm", "case": {
    "m": 2, "k": 33, "n": 3, "dtype": "f32", "partials": "f32", "output": "f32", "transpose_a": true,
    "transpose_b": false, "alpha": 2.0, "beta": -1.0, "data": {"kind": "exact", "seed": 1}}}"#;

fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tilewright"));
    command.current_dir(folder).args(arguments.split(' ')).env_clear();
    command
}

/// Runs in a fresh folder that holds `case.json` and `good.json`.
fn run(arguments: &str, case: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("case.json"), case).unwrap();
    std::fs::write(folder.path().join("good.json"), CASE).unwrap();
    command(folder.path(), arguments).output().unwrap()
}

fn json(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn verify_prints_a_fresh_seed_that_repeats_the_run() {
    let first = run("verify bounds --cases 50 --json", "");
    assert_eq!(first.status.code(), Some(0));
    let first = json(&first);
    let row = &first["properties"][0];
    assert_eq!((&row["name"], &row["cases"], &row["failures"]), (&"bounds".into(), &50.into(), &0.into()));
    assert!((0.0..=1.0).contains(&row["worst_error_over_bound"].as_f64().unwrap()));
    let again = json(&run(&format!("verify bounds --cases 50 --json --seed {}", first["seed"]), ""));
    assert_eq!(again["properties"][0]["outputs"], row["outputs"]);
    assert_ne!(json(&run("verify bounds --cases 1 --json", ""))["seed"], first["seed"]);
}

#[test]
fn verify_prints_a_table_when_its_time_is_up() {
    let output = run("verify bounds --time 50ms --seed 3", "");
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && table.contains("\nbounds ") && table.contains("seed 3:"), "{table}");
}

#[cfg(unix)]
#[test]
fn ctrl_c_still_gives_the_results() {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    let folder = tempfile::tempdir().unwrap();
    let mut verify = command(folder.path(), "verify bounds --time 1m --json");
    let mut child = verify.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The seed is printed once the handler is in place.
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130));
    assert_eq!(json(&output)["interrupted"], true);
}

#[test]
fn a_case_replays_as_an_editor_on_windows_saves_it() {
    let output = run("replay case.json --json", &format!("\u{feff}{}", CASE.replace('\n', "\r\n")));
    assert_eq!(output.status.code(), Some(0));
    assert_eq!(json(&output)["cases"][0]["passed"], true);
}

#[test]
fn a_case_exports_as_an_onnx_test_folder_that_conforms() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("case.json"), GEMM).unwrap();
    let exported = command(folder.path(), "replay case.json --onnx new/gemm --json").output().unwrap();
    assert_eq!((exported.status.code(), json(&exported)["onnx"].as_str()), (Some(0), Some("new/gemm")));
    assert!(command(folder.path(), "conform new/gemm --rtol 0 --atol 0").output().unwrap().status.success());
}

#[test]
fn a_refused_file_does_not_stop_the_others() {
    let output = run("replay case.json good.json", "{");
    assert_eq!(output.status.code(), Some(2));
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "good.json: passed\n");
}

#[test]
fn bad_input_is_refused_by_name() {
    let edited = |from, to| CASE.replace(from, to);
    let rows = [
        ("verify nonesuch", String::new(), "no property's name contains \"nonesuch\""),
        ("verify --cases 0", String::new(), "--cases"),
        ("verify --time soon", String::new(), "--time"),
        ("verify --reports case.json/reports", String::new(), "case.json is not a folder"),
        ("replay missing.json", String::new(), "missing.json: "),
        ("replay case.json", CASE[..40].to_owned(), "case.json: not a case file"),
        ("replay case.json", "[".repeat(100_000), "case.json: not a case file"),
        ("replay case.json", edited("\"version\": 1", "\"version\": 2"), "has version 2"),
        ("replay case.json", edited("bounds", "nonesuch"), "no property named \"nonesuch\""),
        ("replay case.json --onnx out", CASE.into(), "ONNX cannot express: a case of \"bounds\""),
        ("replay case.json good.json --onnx out", CASE.into(), "--onnx takes one case, not 2"),
        ("replay case.json --onnx good.json", GEMM.into(), "good.json: "),
        ("replay case.json --onnx out", GEMM.replace("33", "33000000000"), "not a valid `gemm` case"),
        ("replay case.json", edited("f32", "f8"), "unknown variant `f8`"),
        ("replay case.json", edited("dtype", "type"), "unknown field `type`"),
    ];
    for (arguments, case, expected) in rows {
        let output = run(arguments, &case);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && message.contains(expected), "{arguments}: {message}");
    }
}
