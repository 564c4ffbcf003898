//! A module of the library uses only those before it here, as `docs/architecture.md` says.

use std::fs;
use std::path::Path;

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
