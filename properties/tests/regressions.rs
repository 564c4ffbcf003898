//! The cases kept in `regressions/`.

use std::path::Path;

use tilewright_properties::SavedCase;

#[test]
fn saved_cases_pass() {
    let properties = tilewright_properties::all();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("regressions");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let cases = paths.filter(|path| path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("json")));
    let outcomes: Vec<_> = cases.map(|path| SavedCase::load(path)?.replay(&properties)).collect();
    assert!(!outcomes.is_empty());
    let complaints = outcomes.into_iter().filter_map(|outcome| match outcome {
        Ok(report) => report.map(|report| report.to_string()),
        Err(error) => Some(error.to_string()),
    });
    let complaints: Vec<String> = complaints.collect();
    assert!(complaints.is_empty(), "\n{}", complaints.join("\n"));
}
