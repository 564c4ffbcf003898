//! A module of the library uses only those before it here, and no files of a folder use each other in a circle, as
//! `docs/architecture.md` says.

mod imports;

use std::fs;
use std::path::Path;

use imports::Library;

const LAYERS: [&str; 14] = [
    "threshold",
    "tile",
    "error",
    "files",
    "outline",
    "numeric",
    "target",
    "arrays",
    "graph",
    "compile",
    "sim",
    "kernels",
    "model",
    "onnx",
];

fn sources(path: &Path) -> Vec<String> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![fs::read_to_string(path).unwrap()],
    }
}

#[test]
fn no_module_uses_a_later_one() {
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let Some(layer) = LAYERS.iter().position(|&layer| layer == name) else {
            assert_eq!(name, "lib", "it needs a place among the layers");
            continue;
        };
        for line in sources(&path).iter().flat_map(|source| source.lines()) {
            let uses = |later: &&str| line.contains(&format!("crate::{later}"));
            assert!(line.trim().starts_with("//") || !LAYERS[layer + 1..].iter().any(uses), "{name}: {line}");
        }
    }
}

/// Cargo looks for no test files here, so one that is not declared would silently never run.
#[test]
fn every_test_file_is_a_module_of_its_package_s_binary() {
    for folder in ["tests", "cli/tests", "properties/tests"] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        let main = fs::read_to_string(folder.join("main.rs")).unwrap();
        for path in fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap();
            let is_code = path.extension().is_some_and(|end| end == "rs")
                || ["mod.rs", "main.rs"].iter().any(|root| path.join(root).exists());
            let declared = name == "main" || main.contains(&format!("mod {name};"));
            assert!(declared || !is_code, "declare {} in main.rs", path.display());
        }
    }
}

/// The public API ties these together: a model holds ops, and an op's gradient adds ops to a model.
const KNOT: [&str; 3] = ["model/ir", "model/operator", "model/ops"];

#[test]
fn no_siblings_use_each_other_in_a_circle() {
    let uses = Library::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).circular_uses(&KNOT);
    assert!(uses.is_empty(), "these uses form circles:\n{}", uses.join("\n"));
}

/// The circular uses in a folder where `a` uses `b`, `b` uses the folder `c`, and a file in that has this text.
fn circles_with(text: &str, knot: &[&str]) -> Vec<String> {
    let files = [
        ("lib.rs", "mod top; pub use top::Alias as Far;"),
        ("top/mod.rs", "mod a; mod b; mod c; pub use a::{First as Alias, other}; use b::Second; struct Own;"),
        ("top/a.rs", "use super::Second; pub struct First;"),
        ("top/b.rs", "pub struct Second(super::c::Third);"),
        ("top/c/mod.rs", "mod inner; pub use inner::Third;"),
        ("top/c/inner.rs", text),
    ];
    Library::of(files).circular_uses(knot)
}

#[test]
fn a_circle_is_found_however_it_is_spelt() {
    for text in [
        "use super::super::a::First;",
        "use crate::top::{Own, a::{self}};",
        "use crate::top::Alias;",
        "use crate::Far;",
        "use crate::top; fn f() { top::other::<u8>() }",
    ] {
        assert_eq!(circles_with(text, &[]).len(), 3, "{text}");
    }
}

#[test]
fn a_parents_item_a_comment_and_a_unit_test_close_no_circle() {
    for text in
        ["use crate::top::Own;", "/// See [`crate::Far`].", "#[cfg(test)]\nmod tests { use crate::Far; }"]
    {
        assert_eq!(circles_with(text, &[]), [""; 0], "{text}");
    }
}

#[test]
fn a_knot_excuses_only_its_own_members() {
    assert_eq!(circles_with("use crate::Far;", &["top/a", "top/b", "top/c"]).len(), 0);
    assert_eq!(circles_with("use crate::Far;", &["top/a", "top/b"]).len(), 2);
}
