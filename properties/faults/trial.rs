//! One property under one fault, in a process of its own, so that a hang or a crash ends only that.

use std::io::{BufReader, Seek};
use std::num::NonZeroUsize;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, thread};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tilewright_properties::Campaign;

use crate::Result;

/// Some ten times what the slowest trial takes.
const PATIENCE: Duration = Duration::from_secs(300);

/// The patched harness reads these by name.
#[derive(Clone, Copy, Debug)]
pub enum Mode {
    /// Stop at the first failure and shrink it, as `cargo test` does.
    Shrink,
    /// Only stop at the first failure.
    First,
    /// List every case that fails under the fixed tolerance.
    Fixed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    /// The cases run, this one included.
    pub cases: u64,
    pub summary: String,
    /// The shrunk case, or null.
    pub case: Value,
}

/// Gives what `program` prints, unless it crashes or outlasts `patience`.
fn run(mut program: Command, patience: Duration) -> Result<Vec<Finding>> {
    let mut output = tempfile::tempfile()?;
    let (mut child, start) = (program.stdout(output.try_clone()?).spawn()?, Instant::now());
    while child.try_wait()?.is_none() {
        if start.elapsed() > patience {
            child.kill()?;
            child.wait()?;
            return Err("hangs".into());
        }
        thread::sleep(Duration::from_millis(10));
    }
    if !child.wait()?.success() {
        return Err(format!("crashes ({})", child.wait()?).into());
    }
    output.rewind()?;
    let findings = serde_json::Deserializer::from_reader(BufReader::new(output)).into_iter();
    Ok(findings.collect::<Result<_, _>>()?)
}

/// This program, as built in the patched copy.
pub struct Patched(pub std::path::PathBuf);

impl Patched {
    /// Runs the property's default number of cases, with one fault on or with none.
    pub fn run(&self, fault: Option<&str>, property: &str, mode: Mode) -> Result<Vec<Finding>> {
        let mut command = Command::new(&self.0);
        command.env("TILEWRIGHT_FAULT", fault.unwrap_or_default()).env("TILEWRIGHT_PROPERTY", property);
        command.env("TILEWRIGHT_MODE", format!("{mode:?}"));
        run(command, PATIENCE)
    }
}

/// The other end of [`Patched::run`].
pub fn serve(property: &str) -> Result<()> {
    let seed = env::var("TILEWRIGHT_SEED").map_or(Ok(0), |seed| seed.parse())?;
    let mut properties = tilewright_properties::all();
    properties.retain(|other| other.name() == property);
    let mut campaign = Campaign::new(seed).threads(NonZeroUsize::MIN);
    if env::var("TILEWRIGHT_MODE")? != "Fixed" {
        campaign = campaign.fail_fast();
    }
    for report in campaign.run(&properties)?.iter().flat_map(|stats| &stats.reports) {
        let (cases, summary) = (report.cases_to_find().unwrap_or(0), report.summary().to_owned());
        println!("{}", serde_json::to_string(&Finding { cases, summary, case: report.case() })?);
    }
    Ok(())
}

#[cfg(unix)]
#[test]
fn a_hang_and_a_crash_are_told_apart() {
    let outcome = |script, patience| {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]);
        run(shell, patience).unwrap_err().to_string()
    };
    assert_eq!(outcome("exec sleep 600", Duration::ZERO), "hangs");
    assert!(outcome("exit 3", PATIENCE).starts_with("crashes"));
}
