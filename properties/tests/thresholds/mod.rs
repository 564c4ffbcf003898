//! Each mark in the library is taken both ways by the properties that it names, and each size has a mark or a reason.
//!
//! Marks are found in the source, so that one which no case comes near is missed too.

mod reasons;

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use tilewright::model::{Anchor, Model, Options, Session};
use tilewright::threshold::MARKED;
use tilewright::{Array, DType, Target};
use tilewright_properties::{Campaign, PropertyStats, all};

/// The library's files without their tests, by their paths from the workspace's root.
static SOURCES: LazyLock<Vec<(String, String)>> = LazyLock::new(|| sources("src"));

fn sources(path: &str) -> Vec<(String, String)> {
    let full = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
    if let Ok(entries) = fs::read_dir(&full) {
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        return names.flat_map(|name| sources(&format!("{path}/{name}"))).collect();
    }
    if !path.ends_with(".rs") || path.contains("/tests") || path == "src/threshold.rs" {
        return Vec::new();
    }
    let text = fs::read_to_string(full).unwrap().replace("\r\n", "\n");
    vec![(path.to_owned(), text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned())]
}

struct Mark {
    file: &'static str,
    line: u32,
    properties: &'static str,
    conditions: &'static str,
}

fn marks() -> impl Iterator<Item = Mark> {
    SOURCES.iter().flat_map(|(file, text)| {
        text.match_indices("threshold!(").map(|(start, _)| {
            let (_, rest) = text[start..].split_once('"').unwrap();
            let (properties, rest) = rest.split_once("\",").unwrap();
            let line = text[..start].matches('\n').count() as u32 + 1;
            Mark { file, line, properties, conditions: rest.split_once(");\n").unwrap().0.trim() }
        })
    })
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

/// The sides that the property is named for and that none of its tightly checked cases took. Prints every count.
pub fn unreached(stats: &PropertyStats) -> Vec<String> {
    let is_due = |mark: &Mark| mark.properties.split(' ').any(|pattern| matches(pattern, &stats.name));
    let mut gaps = Vec::new();
    // A release build has no marks.
    for Mark { file, line, conditions, .. } in marks().filter(is_due).filter(|_| MARKED) {
        let here = stats.thresholds.iter().filter(|(at, _)| Path::new(at.0).ends_with(file) && at.1 == line);
        if here.clone().next().is_none() {
            gaps.push(format!("{file}:{line}: no case comes to `{conditions}`"));
        }
        for ((.., condition), &[below, above]) in here {
            println!("{below:5} false {above:5} true  {file}:{line}  {condition}");
            if below.min(above) == 0 {
                gaps.push(format!("{file}:{line}: `{condition}` is never {}", above == 0));
            }
        }
    }
    gaps
}

#[test]
fn marks_name_registered_properties() {
    let properties = all();
    for mark in marks() {
        for pattern in mark.properties.split(' ') {
            let is_known = properties.iter().any(|property| matches(pattern, property.name()));
            assert!(is_known, "{}:{}: no property is called {pattern}", mark.file, mark.line);
        }
    }
}

#[test]
fn a_side_that_no_case_takes_is_named() {
    let mut properties = all();
    properties.retain(|property| property.name() == "model_optimiser");
    let gaps = unreached(&Campaign::new(0).cases(10).run(&properties).unwrap()[0]);
    assert_eq!(gaps.iter().any(|gap| gap.ends_with("`step > 2048` is never true")), MARKED, "{gaps:?}");
}

fn mentions(text: &str, name: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name)
}

/// The file and the name of each constant of an integer type, or of an array of them.
fn constants() -> impl Iterator<Item = (&'static str, &'static str)> {
    SOURCES.iter().flat_map(|(file, text)| {
        text.lines().filter_map(|line| {
            let (name, rest) = line.split_once("const ")?.1.split_once(": ")?;
            let kind = rest.split_once(" = ")?.0.trim_start_matches('[').split(';').next()?;
            let is_integer = ["usize", "u8", "u16", "u32", "u64", "i32", "i64"].contains(&kind);
            is_integer.then_some((file.as_str(), name))
        })
    })
}

/// Whether a mark names the constant, or a `let` just before one does, in the constant's folder.
fn is_marked(file: &str, name: &str) -> bool {
    let folder = Path::new(file).parent();
    let is_near = |other: &str| Path::new(other).parent() == folder || file == "src/target.rs";
    marks().filter(|mark| is_near(mark.file)).any(|mark| {
        let text = &SOURCES.iter().find(|(file, _)| file == mark.file).unwrap().1;
        let before = text.lines().nth(mark.line as usize - 2).filter(|line| line.trim().starts_with("let "));
        mentions(mark.conditions, name) || before.is_some_and(|line| mentions(line, name))
    })
}

#[test]
fn every_size_has_a_mark_or_a_reason() {
    let is_explained =
        |&(file, name): &(&str, &str)| is_marked(file, name) || reasons::of(file, name).is_some();
    let bare: Vec<_> = constants().filter(|constant| !is_explained(constant)).collect();
    assert!(bare.is_empty(), "mark these with `threshold!`, or give the reason in reasons.rs: {bare:#?}");
}

#[test]
fn no_reason_outlives_its_constant() {
    for (place, pattern) in reasons::entries() {
        let is_used =
            constants().any(|(file, name)| file.starts_with(place) && reasons::covers(pattern, name));
        assert!(is_used, "{place} has no constant {pattern}");
    }
}

#[test]
fn a_concatenation_of_thousands_of_parts_keeps_their_order() -> tilewright::Result<()> {
    let (mut model, given) = (Model::new(), [1, 2, 3]);
    let x = model.input("x", DType::I32, &[3])?;
    let (mut y, mut expected) = (x, given.to_vec());
    for _ in 0..12 {
        let tail = model.slice(y, 0, 1..expected.len())?;
        y = model.concat(&[tail, y], 0)?;
        expected = [&expected[1..], &expected].concat();
    }
    model.anchor(y, Anchor::Final)?;
    let mut session = Session::new(&model, &Options::new(Target::mk2().with_tiles(4)?).checks(true))?;
    assert_eq!(session.run(&[(x, Array::new(&[3], &given)?)])?.get(y)?.as_slice::<i32>()?, expected);
    Ok(())
}
