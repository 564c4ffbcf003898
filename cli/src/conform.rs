//! `tilewright conform`.

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::json;
use tilewright::onnx::{TestCase, Tolerance};

use crate::device::DeviceArgs;
use crate::terminal::{Progress, one_line};
use crate::{Outcome, Status};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tilewright conform onnx/backend/test/data/node/test_gemm_* --tiles 16")]
pub struct Args {
    /// Folders that hold model.onnx and test_data_set_N, or folders of those
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// The relative tolerance for floats [default: ONNX's, 1e-3]
    #[arg(long, value_name = "X", value_parser = parse_tolerance)]
    rtol: Option<f64>,
    /// The absolute tolerance for floats [default: ONNX's, 1e-7]
    #[arg(long, value_name = "X", value_parser = parse_tolerance)]
    atol: Option<f64>,
    #[command(flatten)]
    device: DeviceArgs,
}

fn parse_tolerance(text: &str) -> anyhow::Result<f64> {
    let value: f64 = text.parse()?;
    ensure!(value.is_finite() && value >= 0.0, "it must be finite and not negative");
    Ok(value)
}

/// A case that is refused does not keep the others from running.
pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let (import, options) = (args.device.import_options(), args.device.options()?);
    let mut tolerance = Tolerance::default();
    tolerance = args.rtol.map_or(tolerance, |rtol| tolerance.relative(rtol));
    tolerance = args.atol.map_or(tolerance, |atol| tolerance.absolute(atol));
    let cases = args.folders.iter().map(TestCase::find).collect::<Result<Vec<_>, _>>()?.concat();

    let (mut text, mut rows, [mut passed, mut failed, mut refused]) = (String::new(), Vec::new(), [0; 3]);
    let mut progress = Progress::new(cases.len() as u64, "cases");
    for case in &cases {
        let folder = case.folder().display().to_string();
        match case.run(&import, &options, tolerance) {
            Ok(differences) => {
                *(if differences.is_empty() { &mut passed } else { &mut failed }) += 1;
                text.extend(
                    differences
                        .iter()
                        .map(|difference| one_line(&format!("FAILED {folder}: {difference}")) + "\n"),
                );
                rows.push(
                    json!({ "folder": folder, "passed": differences.is_empty(), "differences": differences }),
                );
            }
            Err(error) => {
                refused += 1;
                let error = args.device.explain(error).to_string();
                let place = if error.contains(&folder) { String::new() } else { format!("{folder}: ") };
                progress.say(&format!("error: {place}{error}"));
                rows.push(json!({ "folder": folder, "passed": false, "error": error }));
            }
        }
        progress.advance();
    }
    text += &format!("{passed} passed, {failed} failed, {refused} refused\n");
    let status = match (failed, refused) {
        (0, 0) => Status::Success,
        (_, 0) => Status::CheckFailed,
        _ => Status::Refused,
    };
    let json = json!({ "cases": rows, "passed": passed, "failed": failed, "refused": refused });
    Ok(Outcome { status, text, json })
}
