//! `profile`.

use super::Folder;
use super::files::*;

#[test]
fn the_json_adds_up_and_follows_the_device_options() {
    let folder = Folder::new();
    folder.write("m.onnx", dense());
    for (options, tiles) in [("", 1472), ("--target mk1", 1216), ("--target bow --tiles 5", 5)] {
        let profile = folder.run(&format!("profile m.onnx --dim batch=64 --json {options}")).ends(0).json();
        let cycles = |phase: &str| profile["cycles"][phase].as_u64().unwrap();
        let phases = ["compute", "exchange", "sync", "host"].map(cycles);
        assert!(phases[0] > 0 && phases.iter().sum::<u64>() == cycles("total"));
        assert_eq!(profile["memory"]["bytes_per_tile"].as_array().unwrap().len(), tiles);
        assert!(profile["memory"]["code_bytes"].as_u64().unwrap() > 0 && profile["fits"] == true);
    }
}

#[test]
fn a_model_that_does_not_fit_still_has_a_profile_and_a_page() {
    let (folder, name) = (Folder::new(), "<script>alert(1)</script>");
    folder.write(
        "m.onnx",
        Graph::default().input("x", F32, "1000000").node("Exp", &["x"], name).outputs(&[name]),
    );
    folder.run("profile m.onnx --tiles 2").ends(0).says(&["does not fit: tile0 needs", "more --tiles"]);
    assert_eq!(folder.run("profile m.onnx --tiles 2 --json --html p.html").ends(0).json()["fits"], false);
    let page = std::fs::read_to_string(folder.path("p.html")).unwrap();
    assert!(page.contains("&#60;script&#62;") && page.matches("<script").count() == 1);
}
