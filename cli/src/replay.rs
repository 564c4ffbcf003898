//! `tilewright replay`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::json;
use tilewright_properties::SavedCase;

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
    #[command(flatten)]
    hangs: Hangs,
}

/// A file that is refused does not keep the others from running.
pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let Some(folder) = &args.onnx else { return Ok(replay(&args)) };
    anyhow::ensure!(args.cases.len() == 1, "--onnx takes one case, not {}", args.cases.len());
    check_export(&args.cases[0], folder).with_context(|| format!("--onnx {}", folder.display()))?;
    let case = SavedCase::load(&args.cases[0])?.to_onnx()?;
    clean_up_on_signal()?;
    case.save(folder)?;
    let (mut outcome, folder) = (replay(&args), folder.display().to_string());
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

fn replay(args: &Args) -> Outcome {
    let properties = tilewright_properties::all();
    let (mut status, mut text, mut rows) = (Status::Success, String::new(), Vec::new());
    for path in &args.cases {
        let file = path.display().to_string();
        let case = SavedCase::load(path).map(|case| match args.hangs.patience() {
            Some(patience) => case.patience(patience),
            None => case,
        });
        match case.and_then(|case| Ok((case.replay(&properties)?, case))) {
            Ok((None, case)) => {
                text += &format!("{}: passed\n", one_line(&file));
                rows.push(json!({ "file": file, "property": case.property(), "passed": true }));
            }
            Ok((Some(report), case)) => {
                status = status.max(Status::CheckFailed);
                text += &format!("{}: FAILED\n\n{report}\n", one_line(&file));
                let report = report.to_string();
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
    Outcome { status, text, json: json!({ "cases": rows }) }
}
