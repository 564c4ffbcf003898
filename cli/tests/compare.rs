//! `compare`, as a script would use it.

use std::process::{Command, Output};

use serde_json::Value;
use tilewright::{Array, arrays};

/// A length-delimited protobuf field of less than 16 KiB.
fn field(number: u8, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let (bytes, len) = (bytes.as_ref(), bytes.as_ref().len());
    [&[number << 3 | 2, len as u8 | 0x80, (len >> 7) as u8], bytes].concat()
}

/// `y = sqrt((table[ids] * x)^2)`, in f32 and of length 2, where the table holds 0.1, 1 and 300.
fn model() -> Vec<u8> {
    let node = |name: &str, op: &str, inputs: &[&str], output: &str| {
        let inputs = inputs.iter().flat_map(|input| field(1, input)).collect();
        field(1, [inputs, field(2, output), field(3, name), field(4, op)].concat())
    };
    let port = |name: &str, dtype: u8| {
        let pair = [vec![8, dtype], field(2, field(1, [8, 2]))].concat();
        [field(1, name), field(2, field(1, pair))].concat()
    };
    let values = [0.1f32, 1.0, 300.0].map(f32::to_le_bytes).concat();
    let graph = [
        node("embed", "Gather", &["table", "ids"], "rows"),
        node("scale", "Mul", &["rows", "x"], "scaled"),
        node("square", "Mul", &["scaled", "scaled"], "squares"),
        node("root", "Sqrt", &["squares"], "y"),
        field(5, [vec![8, 3, 16, 1], field(8, "table"), field(9, values)].concat()),
        field(11, port("x", 1)),
        field(11, port("ids", 7)),
        field(12, port("y", 1)),
    ];
    [vec![8, 8], field(7, graph.concat()), field(8, [16, 17])].concat()
}

fn compare(ids: &[i64], options: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("model.onnx"), model()).unwrap();
    let x = ("x".to_owned(), Array::new(&[2], &[1.0f32, 1.0]).unwrap());
    let ids = (!ids.is_empty()).then(|| ("ids".to_owned(), Array::new(&[ids.len()], ids).unwrap()));
    arrays::write(folder.path().join("in.npz"), &[x].into_iter().chain(ids).collect::<Vec<_>>()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tilewright"));
    command
        .current_dir(&folder)
        .args(["compare", "model.onnx", "--tiles", "4"])
        .args(options.split_whitespace());
    command.output().unwrap()
}

fn json(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[test]
fn a_model_that_survives_f32_is_lost_in_f16_at_the_node_that_overflows() {
    let wide = compare(&[1, 2], "--inputs in.npz --json");
    assert_eq!((wide.status.code(), &json(&wide)["first_overflow"]), (Some(0), &Value::Null));

    let half = compare(&[1, 2], "--inputs in.npz --half --json");
    assert_eq!((half.status.code(), &json(&half)["first_overflow"]), (Some(1), &"square".into()));
    assert!(json(&half)["nodes"].as_array().unwrap().iter().all(|node| node["verdict"] != "wrong"));

    let text = String::from_utf8(compare(&[1, 2], "--inputs in.npz --half").stdout).unwrap();
    assert!(
        text.contains("Output 'y': LOST. 1 elements") && text.contains("First overflow: 'square'"),
        "{text}"
    );
    assert!(text.lines().any(|row| row.starts_with("root") && row.ends_with("inherits")), "{text}");
}

#[test]
fn the_gathered_error_includes_the_rounding_of_the_weights() {
    let account = json(&compare(&[0, 0], "--inputs in.npz --half --json"));
    let (tenth, in_f16) = (f64::from(0.1f32), 1638.0 / 16384.0);
    let embed = account["nodes"].as_array().unwrap().iter().find(|node| node["name"] == "embed").unwrap();
    assert_eq!(embed["own_error"], 0.0);
    assert!((embed["gathered_error"].as_f64().unwrap() - (tenth - in_f16) / tenth).abs() < 1e-12, "{embed}");
    assert!(account["outputs"][0]["gathered_error"].as_f64().unwrap() > 1e-4, "{account}");
}

#[test]
fn made_up_inputs_follow_the_seed_and_are_announced() {
    let [first, again, other] = ["1", "1", "2"].map(|seed| compare(&[], &format!("--seed {seed}")));
    assert_eq!(first.status.code(), Some(0));
    assert!(String::from_utf8(first.stderr).unwrap().contains("made up from seed 1"));
    assert_eq!(first.stdout, again.stdout);
    assert_ne!(first.stdout, other.stdout);
}

#[test]
fn inputs_that_are_missing_misshapen_or_out_of_range_are_refused() {
    for (ids, cause) in [(&[][..], "missing input 'ids'"), (&[0], "input 'ids'"), (&[0, 3], "embed")] {
        let output = compare(ids, "--inputs in.npz");
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(message.contains("model.onnx") && message.contains(cause), "{message}");
    }
}

#[test]
fn the_tolerance_decides_the_exit_status_and_a_senseless_one_is_refused() {
    // A tenth is off by 2.4e-4 in f16.
    for (option, status) in
        [("", 0), ("--tolerance 1e-3", 0), ("--tolerance inf", 0), ("--tolerance 1e-5", 1)]
    {
        let output = compare(&[0, 0], &format!("--inputs in.npz --half --json {option}"));
        let account = json(&output);
        assert_eq!((output.status.code(), &account["passed"]), (Some(status), &(status == 0).into()));
        assert_eq!(account["outputs"][0]["beyond_tolerance"], status == 1);
    }
    let saturated = compare(&[1, 2], "--inputs in.npz --half --overflow saturate --json");
    assert_eq!((saturated.status.code(), &json(&saturated)["tolerance"]), (Some(1), &0.1.into()));
    assert_eq!(json(&saturated)["outputs"][0]["beyond_since"], "square");

    for bad in ["-0.1", "nan", "10%", "-inf"] {
        let output = compare(&[0, 0], &format!("--inputs in.npz --tolerance {bad}"));
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8(output.stderr).unwrap().contains("relative error"));
    }
}
