//! `tilewright replay`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use serde_json::json;
use tilewright_properties::SavedCase;

use crate::host;
use crate::launch::Launcher;
use crate::outputs::{check_folder, clean_up_on_signal, is_same_file};
use crate::terminal::{one_line, say};
use crate::verify::Hangs;
use crate::{Outcome, Status};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tilewright replay tilewright-reports/gemm-cc1d7329.json --onnx gemm-case"
)]
pub struct Args {
    /// Case files, as `verify` and `cargo test` save them
    #[arg(required = true, value_name = "CASE.json")]
    cases: Vec<PathBuf>,
    /// Also write the case as an ONNX test folder, with the oracle's outputs as the expected ones
    #[arg(long, value_name = "DIR")]
    onnx: Option<PathBuf>,
    /// Run the cases on this ONNX runtime, named as for `tilewright runtime`, and not on the device
    #[arg(long, value_name = "NAME")]
    runtime: Option<String>,
    #[command(flatten)]
    launcher: Launcher,
    #[command(flatten)]
    hangs: Hangs,
}

/// A file that is refused does not keep the others from running.
pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let Some(folder) = &args.onnx else { return replay(&args) };
    anyhow::ensure!(args.cases.len() == 1, "--onnx takes one case, not {}", args.cases.len());
    check_export(&args.cases[0], folder).with_context(|| format!("--onnx {}", folder.display()))?;
    let saved = SavedCase::load(&args.cases[0])?;
    let case = saved.to_onnx()?;
    clean_up_on_signal()?;
    case.save(folder)?;
    // Another runtime's case can be exported where that runtime is not at hand.
    let mut outcome = match (saved.runtime(), &args.runtime) {
        (Some(_), None) => {
            Outcome { status: Status::Success, text: String::new(), json: json!({ "cases": [] }) }
        }
        _ => replay(&args)?,
    };
    let folder = folder.display().to_string();
    outcome.text += &format!("Wrote the ONNX test folder {}\n", one_line(&folder));
    outcome.json["onnx"] = folder.into();
    Ok(outcome)
}

/// The export replaces the folder's model and all of its first data set.
fn check_export(case: &Path, folder: &Path) -> anyhow::Result<()> {
    let data = folder.join("test_data_set_0").canonicalize();
    let is_in_data = matches!((case.canonicalize(), data), (Ok(case), Ok(data)) if case.starts_with(&data));
    let is_replaced = is_in_data || is_same_file(case, &folder.join("model.onnx"));
    anyhow::ensure!(!is_replaced, "it would replace the case in {}; choose another folder", case.display());
    check_folder(folder)
}

fn replay(args: &Args) -> anyhow::Result<Outcome> {
    let (properties, stop) = (tilewright_properties::all(), host::stop_flag().unwrap_or_default());
    let patience = args.hangs.patience().unwrap_or(Duration::from_secs(60));
    let mut runtime =
        args.runtime.as_ref().map(|name| args.launcher.start(name, patience, stop)).transpose()?;
    let mut run = |case: &SavedCase| match &mut runtime {
        Some(runtime) => case.replay_on(&mut **runtime),
        None => Ok(case.replay(&properties)?.map(|report| report.to_string())),
    };
    let (mut status, mut text, mut rows) = (Status::Success, String::new(), Vec::new());
    for path in &args.cases {
        let file = path.display().to_string();
        let case = SavedCase::load(path).map(|case| match args.hangs.patience() {
            Some(patience) => case.patience(patience),
            None => case,
        });
        match case.and_then(|case| Ok((run(&case)?, case))) {
            Ok((None, case)) => {
                text += &format!("{}: passed\n", one_line(&file));
                rows.push(json!({ "file": file, "property": case.property(), "passed": true }));
            }
            Ok((Some(report), case)) => {
                status = status.max(Status::CheckFailed);
                text += &format!("{}: FAILED\n\n{report}\n", one_line(&file));
                rows.push(
                    json!({ "file": file, "property": case.property(), "passed": false, "report": report }),
                );
            }
            Err(error) => {
                status = Status::Refused;
                say(&format!("error: {error}"));
                rows.push(json!({ "file": file, "passed": false, "error": error.to_string() }));
            }
        }
    }
    Ok(Outcome { status, text, json: json!({ "cases": rows }) })
}
