//! `tilewright run`.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::json;
use tilewright::model::Options;
use tilewright::onnx::{Dim, Inputs, Port, Runner};
use tilewright::{Error, arrays};

use crate::device::DeviceArgs;
use crate::inputs::{InputArgs, Loaded, within};
use crate::outputs::{Kind, Output};
use crate::terminal::{Progress, busy, notify, one_line};
use crate::{Outcome, Status};

/// The elements of each output that are printed.
const SHOWN: usize = 6;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tilewright run model.onnx --inputs in.npz --outputs out.npz")]
pub struct Args {
    /// The model
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    /// Where to save the outputs, named as the model names them
    #[arg(long, value_name = "OUT.npz")]
    outputs: Option<PathBuf>,
    /// Compute only this output, so that inputs which it does not need may be left out; may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Cut arrays that hold more samples than the model's batch into batches, and join the outputs
    #[arg(long)]
    in_batches: bool,
    /// Likewise, with this many samples in a batch, if the model leaves its first dimension open
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,
    /// Run this many times, and keep the last outputs
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroU64,
    #[command(flatten)]
    device: DeviceArgs,
}

fn compile(args: &Args, loaded: Loaded, options: &Options) -> anyhow::Result<(Runner, Inputs)> {
    if args.in_batches || args.batch_size.is_some() {
        let import = loaded.options_for_batches(&args.device, args.batch_size);
        let runner = busy("compiling", || Runner::in_batches(&loaded.file, &loaded.inputs, &import, options));
        let runner = runner.map_err(|error| args.device.explain(error))?;
        notify(runner.notices());
        return Ok((runner, loaded.inputs));
    }
    args.device.check_pipeline(1, "--in-batches");
    // A fault of the model is reported before a missing input, unless that input is its cause.
    let imported = loaded.import(&args.device).map_err(|error| with_batch_hint(&loaded, error))?;
    // The file's bytes are let go here, before the tiles take their memory.
    let Loaded { inputs, file } = loaded;
    drop(file);
    inputs.check_complete()?;
    let runner = busy("compiling", || Runner::new(imported, options));
    Ok((runner.map_err(|error| args.device.explain(error))?, inputs))
}

fn with_batch_hint(Loaded { file, inputs }: &Loaded, error: Error) -> anyhow::Error {
    let is_longer = |port: &Port| {
        let (declared, given) = (port.shape()?, inputs.get(port.name())?.shape());
        Some(
            declared.len() == given.len()
                && matches!(declared.first()?, Dim::Fixed(batch) if *batch < given[0]),
        )
    };
    match matches!(error, Error::Shape { .. })
        && file.inputs().iter().any(|port| is_longer(port) == Some(true))
    {
        true => anyhow::anyhow!("{error}. --in-batches cuts a larger array into the model's batches"),
        false => error.into(),
    }
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let archive =
        args.outputs.as_deref().map(|path| Output::new("--outputs", path, Kind::Arrays)).transpose()?;
    let (options, started) = (args.device.options()?, Instant::now());
    let loaded = args.inputs.load_part(&args.model, archive.as_ref(), &args.only)?;
    let (mut runner, inputs) = within(&args.model, compile(&args, loaded, &options))?;
    let compiling = started.elapsed();

    let (mut outputs, mut total, mut fastest) = (Vec::new(), Duration::ZERO, Duration::MAX);
    let mut progress = Progress::new(args.repeat.get(), "runs");
    for _ in 0..args.repeat.get() {
        outputs.clear();
        let started = Instant::now();
        outputs = within(&args.model, runner.run(&inputs))?;
        (total, fastest) = (total + started.elapsed(), fastest.min(started.elapsed()));
        progress.advance();
    }
    drop(progress);
    if let Some(archive) = archive {
        archive.save(|path| arrays::write(path, &outputs))?;
        for (name, dtype) in outputs.iter().map(|(name, values)| (name, values.dtype())) {
            let stored = arrays::stored_type(dtype);
            if stored != dtype {
                notify(&[format!(
                    "'{name}' is {dtype}, which NumPy lacks, so it is saved as {stored}, which is exact"
                )]);
            }
        }
    }

    let profile = runner.session().profile();
    let cycles = profile.cycles().total() / args.repeat.get();
    let (mut text, mut rows) = (String::new(), Vec::new());
    for (name, values) in &outputs {
        let start = values.preview(SHOWN);
        text += &format!("{}: {} {:?} = {start}\n", one_line(name), values.dtype(), values.shape());
        rows.push(json!({ "name": name, "dtype": values.dtype(), "shape": values.shape() }));
        let not_finite =
            if values.dtype().is_float() { values.iter_f64().filter(|x| !x.is_finite()).count() } else { 0 };
        if not_finite > 0 {
            notify(&[format!(
                "'{name}' has {not_finite} infinite or NaN elements; `tilewright compare` finds the first"
            )]);
        }
    }
    let mean = total.div_f64(args.repeat.get() as f64);
    text += &format!(
        "compiled in {compiling:.2?}; a run takes {mean:.2?} here, and an estimated {cycles} cycles ({:.2?}) on the device\n",
        Duration::from_secs_f64(cycles as f64 / profile.target().clock_hz())
    );
    let json = json!({
        "outputs": rows,
        "runs": args.repeat,
        "compile_seconds": compiling.as_secs_f64(),
        "seconds_per_run": mean.as_secs_f64(),
        "fastest_run_seconds": fastest.as_secs_f64(),
        "cycles_per_run": cycles,
    });
    Ok(Outcome { status: Status::Success, text, json })
}
