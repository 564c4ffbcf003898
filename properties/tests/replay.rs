//! Case files: an old one still runs, and one that cannot be run is refused rather than taken for a failure.

use serde_json::{Value, json};
use tilewright::DType;
use tilewright_properties::kernels::Gemm;
use tilewright_properties::{AnyProperty, Campaign, Error, Report, SavedCase, all};

fn replay(file: &Value, properties: &[AnyProperty]) -> Result<Option<Report>, Error> {
    let path = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&path, file.to_string()).unwrap();
    SavedCase::load(&path)?.replay(properties)
}

fn drawn(property: &AnyProperty, index: u64) -> Value {
    serde_json::from_str(&property.case_file(0, index)).unwrap()
}

/// The pointers of the whole numbers in `value`, of a list's first item only.
fn counts(value: &Value, pointer: &str) -> Vec<String> {
    match value {
        Value::Object(map) => {
            map.iter().flat_map(|(key, value)| counts(value, &format!("{pointer}/{key}"))).collect()
        }
        Value::Array(items) if !items.is_empty() => counts(&items[0], &format!("{pointer}/0")),
        _ if value.is_u64() && !pointer.ends_with("seed") => vec![pointer.to_owned()],
        _ => Vec::new(),
    }
}

#[test]
fn no_property_fails_for_a_huge_number_in_any_field() {
    let (properties, mut failures) = (all(), Vec::new());
    for property in &properties {
        let mut seen = std::collections::HashSet::new();
        for file in (0..20).map(|index| drawn(property, index)) {
            for pointer in
                counts(&file["case"], "/case").into_iter().filter(|pointer| seen.insert(pointer.clone()))
            {
                for huge in [u64::from(u32::MAX), u64::MAX] {
                    let mut file = file.clone();
                    *file.pointer_mut(&pointer).unwrap() = huge.into();
                    if let Ok(Some(report)) = replay(&file, &properties) {
                        failures.push(format!(
                            "{} with {huge} at {pointer}: {}",
                            property.name(),
                            report.summary()
                        ));
                    }
                }
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_case_that_overfills_its_tiles_is_refused_unless_the_suite_made_it() {
    let wasteful = [AnyProperty::from(Gemm::on_device(|graph, program, _, _| {
        let waste = graph.add_variable("waste", DType::F32, &[1 << 28])?;
        graph.map_linearly(&waste)?;
        tilewright::kernels::fill(graph, program, &waste, 0.0)
    }))];
    let folder = tempfile::tempdir().unwrap();
    let stats = Campaign::new(0).fail_fast().save_in(folder.path()).run(&wasteful).unwrap();
    let saved = SavedCase::load(stats[0].reports[0].path().unwrap()).unwrap();
    assert!(saved.replay(&wasteful).unwrap().unwrap().summary().contains("out of memory"));

    let error = replay(&drawn(&wasteful[0], 0), &wasteful).unwrap_err().to_string();
    assert!(error.contains("the `gemm` case is too large for its device: tile"), "{error}");
}

#[test]
fn a_wrong_type_is_refused_with_its_field_s_name() {
    let properties = all();
    let gemm = properties.iter().find(|property| property.name() == "gemm").unwrap();
    for (pointer, value, words) in [
        ("/case/k", json!("7"), "`k`: invalid type: string \"7\""),
        ("/case/device/layouts/1", json!(3), "`device.layouts[1]`: invalid type: integer `3`"),
        ("/case/data/kind", json!("odd"), "`data.kind`: unknown variant `odd`"),
        ("/property", json!(3), "`property`: invalid type: integer `3`"),
    ] {
        let mut file = drawn(gemm, 0);
        *file.pointer_mut(pointer).unwrap() = value;
        let error = replay(&file, &properties).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

/// Release 0.1.0 passes these, one for each property that it has. Those in `regressions/` are of a few properties only.
#[test]
fn a_case_of_the_first_release_still_opens_and_passes() {
    let properties = all();
    for line in include_str!("cases-of-0.1.0.jsonl").lines() {
        let report = replay(&serde_json::from_str(line).unwrap(), &properties).unwrap();
        assert_eq!(report.map(|report| report.to_string()), None);
    }
}
