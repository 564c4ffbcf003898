//! A module of the library uses only those before it here, as `docs/architecture.md` says.

use std::fs;
use std::path::Path;

const LAYERS: [&str; 13] = [
    "tile", "error", "files", "outline", "numeric", "target", "arrays", "graph", "compile", "sim", "kernels",
    "model", "onnx",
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
