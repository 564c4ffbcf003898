//! `outline`, as a script would use it.

use std::process::{Command, Output};

use serde_json::{Value, json};

const CONVOLUTIONS: &str = include_str!("../../tests/outline/conv-anchors.json");

fn outline(schedule: &str, options: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("schedule.json"), schedule).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tilewright"));
    command.current_dir(&folder).args(["outline", "schedule.json"]).args(options.split_whitespace());
    command.output().unwrap()
}

/// Ops worth 10, without tensors, whose kinds are these letters.
fn letters(kinds: &str) -> String {
    let op = |kind| json!({ "kind": kind, "value": 10, "inputs": [], "outputs": [] });
    json!({ "ops": kinds.chars().map(op).collect::<Vec<_>>(), "live_out": [] }).to_string()
}

#[test]
fn the_view_is_the_one_in_the_snapshot() {
    let snapshot = include_str!("../../snapshots/outline-conv-anchors-at--1.snap");
    for options in ["--threshold -1", "--threshold=-1 --algorithm exhaustive"] {
        let output = outline(CONVOLUTIONS, options);
        assert_eq!(output.status.code(), Some(0));
        assert_eq!(String::from_utf8(output.stdout).unwrap(), snapshot.split_once("\n---\n").unwrap().1);
    }
}

#[test]
fn json_gives_the_matches_and_the_options_reach_them() {
    for (options, length) in [
        ("", 3),
        ("--keep-together 2..4", 2),
        ("--keep-together 2..4 --break-cost 5", 3),
        ("--keep-together 2..4 --algorithm exhaustive", 3),
    ] {
        let output = outline(&letters("abcdabce"), &format!("--json {options}"));
        let printed: Value = serde_json::from_slice(&output.stdout).unwrap();
        let [only] = &printed["matches"].as_array().unwrap()[..] else { panic!("{printed}") };
        assert_eq!((&only["starts"], &only["length"]), (&json!([0, 4]), &json!(length)), "{options}");
        assert_eq!(printed["program_size"], f64::from(82 - 10 * length));
    }
}

#[test]
fn a_refusal_names_the_file_and_the_cause() {
    for (schedule, options, cause) in [
        ("{".into(), "", "line 1 column 1"),
        (letters(&"a".repeat(2049)), "--algorithm exhaustive", "at most 2048 ops and this schedule has 2049"),
        (letters("ab"), "--threshold nan", "NaN"),
        (letters("ab"), "--keep-together 1..3", "1..3"),
    ] {
        let output = outline(&schedule, options);
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(
            output.stdout.is_empty() && message.contains("schedule.json") && message.contains(cause),
            "{message}"
        );
    }
}
