//! Runs the peers that are written in Python.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

/// What a script in `benches/peers` prints, when run by `$PYTHON` or else `python3`, on one thread.
pub fn run_peer(script: &str, arguments: &[&OsStr]) -> String {
    let python = std::env::var_os("PYTHON").unwrap_or("python3".into());
    let output = Command::new(&python)
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers").join(script))
        .args(arguments)
        .envs(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"].map(|name| (name, "1")))
        // These would hold the peer to an older processor's kernels.
        .env_remove("OPENBLAS_CORETYPE")
        .env_remove("OPENBLAS_L2_SIZE")
        .stderr(Stdio::inherit())
        .output()
        .unwrap_or_else(|cause| panic!("{} does not start: {cause}", python.display()));
    assert!(output.status.success(), "{script} failed; set PYTHON to an interpreter that has its packages");
    String::from_utf8_lossy(&output.stdout).into_owned()
}
