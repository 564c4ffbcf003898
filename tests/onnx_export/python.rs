//! Runs `check_folders.py`.

use std::path::Path;
use std::process::Command;

/// Requires every ONNX test folder in `parent` to pass the checker and ONNX Runtime, under `$PYTHON` or else
/// `python3`.
pub fn assert_folders_pass(parent: &Path) {
    let python = std::env::var_os("PYTHON").unwrap_or("python3".into());
    let status = Command::new(&python).arg("-c").arg(include_str!("check_folders.py")).arg(parent).status();
    let status = status.unwrap_or_else(|cause| panic!("{} does not start: {cause}", python.display()));
    assert!(status.success(), "a folder failed, or PYTHON lacks onnx and onnxruntime");
}
