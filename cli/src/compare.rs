//! `tilewright compare`.

use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::Context;
use tilewright_properties::compare::{self, Tolerance};

use crate::device::DeviceArgs;
use crate::inputs::{InputArgs, Loaded, within};
use crate::terminal::{Progress, notify};
use crate::{Outcome, Status};

#[derive(clap::Args)]
#[command(
    after_help = "Without inputs, it makes some up from --seed. The exit status is 1 if a node is outside its \
    bound, if an output's error is beyond --tolerance, or if an output has an infinity or a NaN that it has not \
    in f64.\n\n\
    Example:\n  tilewright compare model.onnx --inputs in.npz --half"
)]
pub struct Args {
    /// The model
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    /// The largest relative error that an output may have against f64; inf admits any
    #[arg(long, value_name = "X", default_value_t, value_parser = parse_tolerance, allow_hyphen_values = true)]
    tolerance: Tolerance,
    #[command(flatten)]
    device: DeviceArgs,
}

fn parse_tolerance(text: &str) -> anyhow::Result<Tolerance> {
    Ok(Tolerance::new(text.parse().context("expected a relative error, such as 0.01")?)?)
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let (device, options) = (&args.device, args.device.options()?);
    let Loaded { file, inputs } = args.inputs.load(&args.model)?;
    let progress = Mutex::new((Progress::new(100, "percent of the nodes"), 0));
    let advance = |share: f64, _: &str| {
        let (bar, shown) = &mut *progress.lock().expect("drawing the bar does not panic");
        while f64::from(*shown + 1) <= 100.0 * share {
            bar.advance();
            *shown += 1;
        }
    };
    let account = compare::onnx(&file, &device.import_options(), &options, &inputs, device.seed(), advance);
    drop(progress);
    let account =
        within(&args.model, account.map_err(|error| device.explain(error)))?.with_tolerance(args.tolerance);
    notify(&account.notices);

    let mut json = serde_json::to_value(&account)?;
    json["passed"] = account.passed().into();
    json["first_overflow"] = account.first_overflow().map(|node| node.name.as_str()).into();
    json["first_nan"] = account.first_nan().map(|node| node.name.as_str()).into();
    let status = if account.passed() { Status::Success } else { Status::CheckFailed };
    Ok(Outcome { status, text: account.to_string(), json })
}
