//! Schedule files: good ones, bad ones, and those that record the reference's matches.

use std::io::Write;
use std::path::Path;

use serde_json::{Value, from_value};
use tilewright::outline::{self, Algorithm, Error, Options, ScheduleFile};
use tilewright_oracles::outline as oracle;

use super::{BOTH, find, for_oracle};

const CLEAN: &str = include_str!("mul-relu-training.json");

fn read(name: &str, bytes: &[u8]) -> Result<ScheduleFile, Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    ScheduleFile::read(folder.path().join(name))
}

/// A file's text, from each op's kind, value, inputs and outputs. Each letter names a tensor.
fn text(ops: &[(&str, f64, &str, &str)]) -> String {
    let letters = |names: &str| names.chars().collect::<Vec<_>>();
    let op = |&(kind, value, inputs, outputs): &(&str, f64, &str, &str)| serde_json::json!({"kind": kind, "value": value, "inputs": letters(inputs), "outputs": letters(outputs)});
    serde_json::json!({"ops": ops.iter().map(op).collect::<Vec<_>>(), "live_out": []}).to_string()
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let view = |schedule: ScheduleFile| find(&schedule, Algorithm::Fast, -1.0).view(&schedule);
    let expected = view(ScheduleFile::parse(CLEAN).unwrap());
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    assert_eq!(view(read("windows.json", windows.as_bytes()).unwrap()), expected);

    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(CLEAN.as_bytes()).unwrap();
    assert_eq!(view(read("packed.json.gz", &packed.finish().unwrap()).unwrap()), expected);
}

#[test]
fn unreadable_files_are_refused_with_the_cause() {
    let utf16: Vec<_> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(read("utf16.json", &utf16).unwrap_err().to_string().contains("UTF-8"));
    assert!(read("plain.json.gz", CLEAN.as_bytes()).unwrap_err().to_string().contains("gzip"));
    assert!(matches!(ScheduleFile::read("no/such/schedule.json"), Err(Error::Read(_))));

    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len(257 << 20).unwrap();
    assert!(matches!(ScheduleFile::read(sparse.path()), Err(Error::FileTooLarge)));
}

#[test]
fn bad_schedules_are_refused_with_the_place_and_the_cause() {
    for (text, message) in [
        (String::new(), "not a schedule file: EOF"),
        (CLEAN[..200].into(), "line 4"),
        ("3".into(), "expected an object with `ops` and `live_out`"),
        (r#"{"ops": []}"#.into(), "missing field `live_out`"),
        (r#"{"ops": [{"kind": "A", "inputs": [], "outputs": []}]}"#.into(), "missing field `value`"),
        (r#"{"version": 2, "ops": [], "live_out": []}"#.into(), "has version 2"),
        (text(&[("A", -1.0, "x", "y")]), "op 0, `y = A(x)`, has the value -1"),
        (text(&[("A", 1e39, "", "")]), "op 0, `A()`, has the value inf"),
        (text(&[("A", 1.0, "", ""), ("A", 2.0, "", "")]), "op 1, `A()`, differs in value from op 0"),
        (
            text(&[("A", 1.0, "", "y"), ("B", 1.0, "y", ""), ("C", 1.0, "", "zy")]),
            "output 1 of op 2, `z, y = C()`, is already made by op 0",
        ),
        (text(&[("A", 1.0, "", "yy")]), "already made by op 0"),
        (
            text(&[("N", 1.0, "", ""), ("A", 1.0, "y", ""), ("B", 1.0, "", "y")]),
            "read by op 1 before it is made",
        ),
        (text(&[("A", 1.0, "y", "y")]), "read by op 0 before it is made"),
    ] {
        let result = ScheduleFile::parse(&text).and_then(|file| outline::find(&file, &Options::default()));
        let error = result.unwrap_err().to_string();
        assert!(error.contains(message), "{text}: {error}");
    }
}

#[test]
fn schedules_too_short_to_repeat_have_no_matches() {
    for ops in [&[][..], &[("A", 5.0, "x", "y")]] {
        let schedule = ScheduleFile::parse(&text(ops)).unwrap();
        for outline in BOTH.map(|algorithm| find(&schedule, algorithm, -1.0)) {
            assert!(outline.matches().is_empty());
            assert_eq!(outline.program_size(1.0), 5.0 * ops.len() as f64);
            assert!(outline.view(&schedule).contains("matches 0"));
        }
    }
}

#[test]
fn a_name_cannot_add_a_row_to_the_view() {
    let schedule = ScheduleFile::parse(&text(&[("A\n\u{1b}B", 1.0, "", "")])).unwrap();
    assert!(find(&schedule, Algorithm::Fast, 1.0).view(&schedule).ends_with(r"0  A\n\u{1b}B()"));
}

/// The same file, read without the outliner's parser.
fn oracle_schedule(document: &Value) -> oracle::Schedule {
    let names = |list: &Value| from_value(list.clone()).unwrap();
    let op = |op: &Value| oracle::Op {
        kind: op["kind"].as_str().unwrap().into(),
        value: op["value"].as_f64().unwrap() as f32,
        inputs: names(&op["inputs"]),
        outputs: names(&op["outputs"]),
    };
    let ops = document["ops"].as_array().unwrap().iter().map(op).collect();
    oracle::Schedule { ops, live_out: names(&document["live_out"]) }
}

#[test]
#[ignore = "needs TILEWRIGHT_DATA"]
fn the_outliner_and_its_oracle_reproduce_the_reference() {
    let folder =
        Path::new(&std::env::var_os("TILEWRIGHT_DATA").expect("TILEWRIGHT_DATA is set")).join("outline");
    let mut reproduced = 0;
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let document: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let (schedule, plain) = (ScheduleFile::read(&path).unwrap(), oracle_schedule(&document));
        for entry in document["expect"].as_array().into_iter().flatten() {
            let threshold = entry["threshold"].as_f64().unwrap() as f32;
            let recorded = |m: &Value| oracle::Match {
                starts: from_value(m["starts"].clone()).unwrap(),
                length: from_value(m["length"].clone()).unwrap(),
            };
            let expected: Vec<_> = entry["matches"].as_array().unwrap().iter().map(recorded).collect();
            let case = format!("{} at {threshold}", path.display());
            if entry["algorithm"] == "exhaustive" {
                assert_eq!(
                    for_oracle(&find(&schedule, Algorithm::Exhaustive, threshold)),
                    expected,
                    "{case}"
                );
                assert_eq!(oracle::exhaustive(&plain, threshold), expected, "the oracle on {case}");
                reproduced += 1;
            }
            let fast = for_oracle(&find(&schedule, Algorithm::Fast, threshold));
            assert_eq!(oracle::check(&plain, &fast, threshold, &Default::default()), Ok(()), "{case}");
        }
    }
    assert!(reproduced > 0, "no expectations were found");
}
