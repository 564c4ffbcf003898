//! The commands that take an ONNX model, as a user would run them.

mod arrays;
mod bad_input;
mod conform;
mod control;
mod external;
mod files;
mod formats;
mod limits;
mod material;
mod memory;
mod outputs;
mod precision;
mod printing;
mod profile;
mod regimen;
mod run;
mod suite;
mod train;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use tilewright::Array;

/// A scratch folder to run commands in.
struct Folder(TempDir);

struct Ran {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
        self
    }

    fn arrays(&self, name: &str) -> Vec<(String, Array)> {
        tilewright::arrays::read(self.path(name)).unwrap()
    }

    fn run(&self, line: &str) -> Ran {
        self.run_with(Command::new(env!("CARGO_BIN_EXE_tilewright")), line)
    }

    /// As [`Self::run`], and on Linux within 2 GiB of address space.
    fn run_confined(&self, line: &str) -> Ran {
        if !cfg!(target_os = "linux") {
            return self.run(line);
        }
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"ulimit -v 2097152 && exec "$0" "$@""#, env!("CARGO_BIN_EXE_tilewright")]);
        // Each thread reserves address space, and the host may have many cores.
        shell.env("RAYON_NUM_THREADS", "2");
        self.run_with(shell, line)
    }

    fn run_with(&self, mut command: Command, line: &str) -> Ran {
        let output = command.current_dir(&self.0).args(line.split_whitespace()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    fn ends(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that these phrases were printed, on either stream.
    #[track_caller]
    fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            let said = self.stdout.contains(phrase) || self.stderr.contains(phrase);
            assert!(said, "{phrase:?} is not in:\n{}{}", self.stdout, self.stderr);
        }
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

fn floats(shape: &[usize], values: &[f32]) -> Array {
    Array::new(shape, values).unwrap()
}

#[test]
fn every_command_has_an_example_in_its_help() {
    let folder = Folder::new();
    for command in ["verify", "replay", "run", "conform", "compare", "narrow", "train", "profile", "outline"]
    {
        folder.run(&format!("{command} --help")).ends(0).says(&[&format!("  tilewright {command} ")]);
    }
}
