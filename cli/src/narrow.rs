//! `tilewright narrow`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use tilewright_properties::compare::Tolerance;
use tilewright_properties::narrow::Search;

use crate::compare::parse_tolerance;
use crate::device::DeviceArgs;
use crate::inputs::{InputArgs, within};
use crate::outputs::{Kind, Output};
use crate::terminal::{notify, one_line, say};
use crate::{Outcome, Status, host};

#[derive(clap::Args)]
#[command(
    after_help = "Each --inputs file is a sample of its own, and the model must meet the tolerance on all of them. If \
    none does, nothing is saved and the exit status is 1.\n\n\
    Example:\n  tilewright narrow model.onnx --inputs in.npz --precision f16 --tolerance 0.01 --save narrow.onnx",
    mut_arg("precision", |option| option.required(true))
)]
pub struct Args {
    /// The model, in f32
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    /// The largest relative error that an output may have against f64
    #[arg(long, value_name = "X", default_value = "0.01", value_parser = parse_tolerance, allow_hyphen_values = true)]
    tolerance: Tolerance,
    /// The factor by which every narrow tensor could grow without an overflow
    #[arg(long, value_name = "X", default_value_t = Search::HEADROOM, allow_hyphen_values = true)]
    headroom: f64,
    /// Where to save the narrow model
    #[arg(long, value_name = "OUT.onnx")]
    save: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceArgs,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let output = args.save.as_deref().map(|path| Output::new("--save", path, Kind::Model)).transpose()?;
    let (device, stop) = (&args.device, host::stop_flag());
    let precision = device.precision().context("--precision is needed")?;
    let (file, samples) = args.inputs.load_samples(&args.model, output.as_ref())?;
    let has_arrays = samples.iter().any(|inputs| inputs.iter().next().is_some());
    ensure!(
        has_arrays || file.inputs().is_empty(),
        "--inputs is needed, since ranges and errors depend on real data"
    );

    let search = Search::new(&file, precision, args.tolerance, &device.options()?);
    let search = search.import(device.import_options()).headroom(args.headroom).on_progress(|doing| {
        host::leave_if_stopped(stop.as_deref());
        say(doing);
    });
    let outcome = within(&args.model, search.run(&samples).map_err(|error| device.explain(error)))?;
    notify(&outcome.notices);

    let (mut text, mut json) = (outcome.to_string(), serde_json::to_value(&outcome)?);
    json["precision"] = precision.to_string().into();
    json["saved"] = (outcome.passed && output.is_some()).into();
    match (outcome.file(), output.zip(args.save.as_ref())) {
        (Some(narrow), Some((output, path))) => {
            output.save(|path| narrow.write(path))?;
            text += &format!("saved {}\n", one_line(&path.to_string_lossy()));
        }
        (Some(_), None) => text += "Nothing is saved without --save.\n",
        (None, _) => text += "Nothing is saved.\n",
    }
    Ok(Outcome { status: if outcome.passed { Status::Success } else { Status::CheckFailed }, text, json })
}
