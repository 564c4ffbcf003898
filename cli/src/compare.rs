//! `tilewright compare`.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use tilewright_properties::compare::{self, Tolerance};

use crate::device::DeviceArgs;
use crate::host;
use crate::inputs::{InputArgs, Loaded, title, within};
use crate::launch::Launcher;
use crate::outputs::{Kind, Output, clean_up_on_signal};
use crate::terminal::{Progress, notify};
use crate::verify::REPORTS;
use crate::{Outcome, Status};

/// Options that would seem to bear on another runtime, and cannot.
const DEVICE_ONLY: [&str; 9] =
    ["chips", "half", "precision", "html", "partials", "stochastic_rounding", "overflow", "target", "tiles"];
/// A whole model may be slow, and Ctrl-C is at hand.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
#[command(
    after_help = "Without inputs, it makes some up from --seed. The exit status is 1 if a node is outside its \
    bound, if an output's error is beyond --tolerance, or if an output has an infinity or a NaN that it has not \
    in f64.\n\n\
    Example:\n  tilewright compare model.onnx --inputs in.npz --precision f16"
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
    /// Show every node, and not only those that matter most
    #[arg(long)]
    all: bool,
    /// Also save a web page that plots error and range along the model
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Judge the nodes on this ONNX runtime, named as for `tilewright runtime`, and not on the device
    #[arg(long, value_name = "NAME", conflicts_with_all = DEVICE_ONLY)]
    runtime: Option<String>,
    /// Where to save that runtime's first wrong node
    #[arg(long, value_name = "DIR", env = "TILEWRIGHT_REPORTS", default_value = REPORTS)]
    reports: PathBuf,
    #[command(flatten)]
    launcher: Launcher,
    #[command(flatten)]
    device: DeviceArgs,
}

pub fn parse_tolerance(text: &str) -> anyhow::Result<Tolerance> {
    Ok(Tolerance::new(text.parse().context("expected a relative error, such as 0.01")?)?)
}

/// Takes the share of the nodes that is done.
fn percent_bar() -> impl Fn(f64) + Sync {
    let progress = Mutex::new((Progress::of_percent("of the nodes are checked"), 0));
    move |share| {
        let (bar, shown) = &mut *progress.lock().unwrap_or_else(PoisonError::into_inner);
        while f64::from(*shown + 1) <= 100.0 * share {
            bar.advance();
            *shown += 1;
        }
    }
}

fn on_runtime(args: &Args, name: &str) -> anyhow::Result<Outcome> {
    let Loaded { file, inputs } = args.inputs.load_any(&args.model)?;
    let mut runtime = args.launcher.start(name, PATIENCE, host::stop_flag().unwrap_or_default())?;
    let (import, seed) = (args.device.import_options(), args.device.seed());
    let account = compare::on_runtime(&file, &import, &inputs, seed, &mut *runtime, percent_bar());
    let mut account = within(&args.model, account)?.with_tolerance(args.tolerance);
    notify(&account.notices);
    if account.first_wrong().is_some() {
        clean_up_on_signal()?;
    }
    // The verdict is worth having even if its node cannot be saved.
    if let Err(error) = account.save_first_wrong(&args.reports) {
        notify(&[format!("the first wrong node is not saved: {error}")]);
    }
    let mut json = serde_json::to_value(&account)?;
    json["passed"] = account.passed().into();
    json["first_wrong"] = account.first_wrong().map(|node| node.name.as_str()).into();
    let status = if account.passed() { Status::Success } else { Status::CheckFailed };
    Ok(Outcome { status, text: account.to_string(), json })
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    if let Some(name) = &args.runtime {
        return on_runtime(&args, name);
    }
    let (device, options) = (&args.device, args.device.options()?);
    let page = args.html.as_deref().map(|path| Output::new("--html", path, Kind::Page)).transpose()?;
    let Loaded { file, inputs } = args.inputs.load_for(&args.model, page.as_ref())?;
    let progress = percent_bar();
    let advance = |share: f64, _: &str| progress(share);
    let account = compare::onnx(&file, &device.import_options(), &options, &inputs, device.seed(), advance);
    drop(progress);
    let account =
        within(&args.model, account.map_err(|error| device.explain(error)))?.with_tolerance(args.tolerance);
    notify(&account.notices);
    if let Some(page) = page {
        page.save(|path| account.save_html(path, &title(&args.model)))?;
    }

    let mut json = serde_json::to_value(&account)?;
    json["passed"] = account.passed().into();
    json["first_overflow"] = account.first_overflow().map(|node| node.name.as_str()).into();
    json["first_nan"] = account.first_nan().map(|node| node.name.as_str()).into();
    let status = if account.passed() { Status::Success } else { Status::CheckFailed };
    Ok(Outcome { status, text: if args.all { format!("{account:#}") } else { account.to_string() }, json })
}
