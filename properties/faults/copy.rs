//! One copy of the workspace with every fault patched in, each behind a switch that is read at run time.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::Result;
use crate::catalogue::{self, Edit};

/// The faults' switch, at the root of the copy's library.
const SWITCH: &[Edit] = &[(
    "mod compile;",
    r#"$found
    #[inline]
    fn planted(name: &str) -> bool {
        static FAULT: std::sync::LazyLock<String> =
            std::sync::LazyLock::new(|| std::env::var("TILEWRIGHT_FAULT").unwrap_or_default());
        *FAULT == name
    }"#,
)];

/// Prints a failure in place of shrinking it, unless the [mode](crate::trial::Mode) is to shrink.
const LISTING: &[Edit] = &[(
    "let signature = failure.signature();",
    r#"if std::env::var("TILEWRIGHT_MODE").is_ok_and(|mode| mode != "Shrink") {
        println!("{}", serde_json::json!({ "cases": index + 1, "summary": failure.summary, "case": null }));
        return Ok(());
    }
    $found"#,
)];

/// In the fixed mode, judges every comparison of floats by the fixed tolerance. It is not blamed for an overflow
/// that the bound foresees, nor for an element that the suite leaves unchecked.
const TOLERANCE: &[Edit] = &[
    (
        "struct Mismatch {",
        r#"#[path = "../../faults/tolerance.rs"]
        mod tolerance;
        static FIXED_FOR: std::sync::LazyLock<Option<String>> = std::sync::LazyLock::new(|| {
            std::env::var("TILEWRIGHT_PROPERTY").ok().filter(|_| std::env::var("TILEWRIGHT_MODE").unwrap() == "Fixed")
        });
        $found"#,
    ),
    (
        "let mut mismatches = Vec::new();",
        r#"if let Some(property) = &*FIXED_FOR {
            let want = ndarray::Zip::from(got).and(oracle).and(bounds).map_collect(|&got, &want, bound| {
                match bound.judge(got, want) {
                    Judgement::Unchecked | Judgement::Overflowed => got,
                    _ => want,
                }
            });
            let precision = self.precision.clone();
            let agree = |a: &f64, b: &f64| tolerance::accepts(*a, *b, &precision, property);
            return self.pairwise(output, "", ["", ""], [got, &want], agree);
        }
        $found"#,
    ),
    (
        "same_shape(output, left.shape(), right.shape())?;",
        r#"$found
        let fixed = FIXED_FOR.as_ref().filter(|_| std::any::type_name::<T>() == "f64");
        let complaint = if fixed.is_some() { "is outside the fixed tolerance" } else { complaint };
        let (precision, float) = (self.precision.clone(), |x: &T| format!("{x:?}").parse().unwrap());
        let agree = |a: &T, b: &T| {
            agree(a, b) || fixed.is_some_and(|property| tolerance::accepts(float(a), float(b), &precision, property))
        };"#,
    ),
];

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The new text of each file that has edits.
fn patched() -> Result<BTreeMap<PathBuf, String>> {
    let support = [
        ("the switch", "src/lib.rs", SWITCH),
        ("the listing", "properties/src/harness/campaign.rs", LISTING),
        ("the tolerance", "properties/src/harness/check.rs", TOLERANCE),
    ];
    let mut by_file = BTreeMap::<_, Vec<_>>::new();
    for (name, file, edits) in catalogue::all().map(|f| (f.name, f.file, f.edits)).chain(support) {
        by_file.entry(file).or_default().extend(edits.iter().map(|&edit| (name, edit)));
    }
    let patch = |(file, edits): (&str, Vec<_>)| {
        let path = root().join(file);
        let text = fs::read_to_string(&path).map_err(Into::into).and_then(|text| apply(&text, &edits));
        Ok((path, text.map_err(|error| format!("{file}: {error}"))?))
    };
    by_file.into_iter().map(patch).collect()
}

/// Every anchor is looked for in the original text, so no edit depends on another.
fn apply(text: &str, edits: &[(&str, Edit)]) -> Result<String> {
    let mut places = Vec::new();
    for &(name, (anchor, replacement)) in edits {
        let starts: Vec<_> = text.match_indices(anchor).map(|(start, _)| start).collect();
        let [start] = starts[..] else {
            return Err(format!("the anchor of {name}, `{anchor}`, occurs {} times", starts.len()).into());
        };
        let replacement = replacement.replace("$on", &format!("crate::planted({name:?})"));
        places.push((start, start + anchor.len(), name, replacement.replace("$found", anchor)));
    }
    places.sort();
    let (mut patched, mut done) = (String::new(), 0);
    for (start, end, name, replacement) in places {
        patched += text.get(done..start).ok_or(format!("the anchor of {name} overlaps another"))?;
        patched += &replacement;
        done = end;
    }
    Ok(patched + &text[done..])
}

/// Makes `to` like `from`. A file that is already right is not touched, so that cargo rebuilds only what it must.
fn mirror(from: &Path, to: &Path, patched: &BTreeMap<PathBuf, String>) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(to)? {
        let entry = entry?;
        match entry.path() {
            _ if from.join(entry.file_name()).exists() => {}
            stale if stale.is_dir() => fs::remove_dir_all(stale)?,
            stale => fs::remove_file(stale)?,
        }
    }
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        let (from, to) = (from.join(&name), to.join(&name));
        if name == "target" || name.to_string_lossy().starts_with('.') {
            continue;
        }
        if from.is_dir() {
            mirror(&from, &to, patched)?;
            continue;
        }
        let bytes = patched.get(&from).map_or_else(|| fs::read(&from), |text| Ok(text.clone().into()))?;
        if !fs::read(&to).is_ok_and(|old| old == bytes) {
            fs::write(to, bytes)?;
        }
    }
    Ok(())
}

/// Brings the copy up to date, and gives the path of this program as built there.
pub fn build() -> Result<PathBuf> {
    let (workspace, target) = (root().join("target/faults/workspace"), root().join("target/faults/build"));
    mirror(&root(), &workspace, &patched()?)?;
    let status = Command::new(env!("CARGO"))
        .args(["build", "--package", "tilewright-properties", "--example", "faults", "--target-dir"])
        .arg(&target)
        .current_dir(&workspace)
        .status()?;
    if !status.success() {
        return Err(format!("the patched copy in {} does not build", workspace.display()).into());
    }
    Ok(target.join("debug/examples/faults").with_extension(env::consts::EXE_EXTENSION))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// If this fails, move the anchor to the code that does the same job now. Leave the minimal case as it is.
    #[test]
    fn every_anchor_occurs_once() {
        patched().unwrap_or_else(|error| panic!("{error}"));
    }

    #[test]
    fn an_anchor_that_is_missing_repeated_or_shared_is_refused() {
        let patch = |edits: &[(&str, Edit)]| apply("a b b c", edits).map_err(|error| error.to_string());
        assert_eq!(patch(&[("f", ("c", "$on || $found"))]).unwrap(), r#"a b b crate::planted("f") || c"#);
        assert!(patch(&[("f", ("d", ""))]).unwrap_err().contains("occurs 0 times"));
        assert!(patch(&[("f", ("b", ""))]).unwrap_err().contains("occurs 2 times"));
        assert!(patch(&[("f", ("a b", "")), ("g", ("a", ""))]).unwrap_err().contains("overlaps"));
    }
}
