//! All of ONNX's own operator tests that are in scope.

use std::path::Path;
use std::process::Command;

use super::Folder;

const LEAST_PASSED: u64 = 1750;
const MOST_WRONG: usize = 10;

#[test]
#[ignore = "needs TILEWRIGHT_DATA, and Python with onnx"]
fn most_of_onnxs_whole_suite_passes_and_the_manual_explains_each_wrong_value() {
    let (folder, data) =
        (Folder::new(), std::env::var_os("TILEWRIGHT_DATA").expect("TILEWRIGHT_DATA is set"));
    let mut python = Command::new(std::env::var_os("PYTHON").unwrap_or("python3".into()));
    let script = Path::new(&data).join("../tools/onnx_suite.py");
    assert!(python.arg(script).arg(folder.0.path()).status().unwrap().success());

    let manual = include_str!("../../../docs/onnx.md");
    for tiles in [7, 1472] {
        // The cases that are out of scope are refused, which is status 2.
        let results = folder.run(&format!("conform . --tiles {tiles} --json")).ends(2).json();
        let cases = results["cases"].as_array().unwrap().iter();
        let wrong = cases.filter(|case| case["passed"] == false && case["error"].is_null());
        let names =
            Vec::from_iter(wrong.map(|case| case["folder"].as_str().unwrap().trim_start_matches("./")));
        let unexplained = Vec::from_iter(names.iter().filter(|name| !manual.contains(&format!("`{name}`"))));
        assert!(unexplained.is_empty(), "on {tiles} tiles, the manual does not explain {unexplained:?}");
        assert!(names.len() <= MOST_WRONG, "on {tiles} tiles, these give wrong values: {names:?}");
        let passed = results["passed"].as_u64().unwrap();
        assert!(passed >= LEAST_PASSED, "on {tiles} tiles, only {passed} pass");
    }
}
