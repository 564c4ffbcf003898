//! `tilewright profile`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde_json::{Map, Value, json};
use tilewright::{Cycles, MemoryKind, Profile};

use crate::device::DeviceArgs;
use crate::inputs::{InputArgs, within};
use crate::pictures::{PictureArgs, modules};
use crate::terminal::busy;
use crate::{Outcome, Status};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tilewright profile model.onnx --dim batch=8 --half --html profile.html")]
pub struct Args {
    /// The model
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// Profile a step of this many batches, which a pipeline needs
    #[arg(long, value_name = "N", default_value = "1")]
    batches: NonZeroUsize,
    #[command(flatten)]
    pictures: PictureArgs,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let pictures = args.pictures.outputs()?;
    let loaded = args.inputs.load_for_all(&args.model, &Vec::from_iter(pictures.all()), None)?;
    args.device.check_pipeline(args.batches.get(), "--batches");
    let (plan, modules) =
        (within(&args.model, loaded.plan(&args.device, args.batches.get()))?, modules(&loaded.file));
    drop(loaded);
    let profile = busy("compiling", || plan.profile()).map_err(|error| args.device.explain(error));
    let mut profile = within(&args.model, profile)?.with_modules(modules);
    let mut verdict = "The model fits.".into();
    if !profile.memory().fits() {
        let (tile, need) = (profile.memory().fullest_tile(), profile.memory().need());
        let (needed, available, advice) =
            (need.fullest.total(), need.tile_bytes, args.device.advice(need) + ".");
        verdict = format!(
            "The model does not fit: {tile} needs {needed} bytes and has {available}. {need}. {advice}"
        );
        profile = profile.with_advice(&advice);
    }
    pictures.save(&profile, &args.model)?;
    Ok(Outcome { status: Status::Success, text: format!("{profile}{verdict}\n"), json: to_json(&profile) })
}

fn to_json(profile: &Profile) -> Value {
    let cycles = |of: Cycles| json!({ "compute": of.compute, "exchange": of.exchange, "sync": of.sync, "host": of.host, "total": of.total() });
    let (target, memory) = (profile.target(), profile.memory());
    let needed = memory.need().machine;
    let kind = |&kind: &MemoryKind| {
        (kind.to_string().replace(' ', "_"), memory.of_kind(kind).iter().sum::<u64>().into())
    };
    let largest = memory.largest().iter().map(|(name, bytes)| json!({ "name": name, "bytes": bytes }));
    let steps = profile
        .steps()
        .iter()
        .map(|step| json!({ "name": step.name, "runs": step.runs, "cycles": cycles(step.cycles) }));
    let nodes = profile
        .nodes()
        .into_iter()
        .map(|node| json!({ "name": node.name, "module": node.module, "cycles": cycles(node.cycles) }));
    json!({
        "target": {
            "name": target.name(),
            "tiles": target.tiles(),
            "tile_bytes": target.tile_bytes(),
            "memory_budget": target.memory_budget(),
            "clock_hz": target.clock_hz(),
        },
        "chips": chips_json(profile),
        "fits": memory.fits(),
        "cycles": cycles(profile.cycles()),
        "memory": {
            "bytes_per_tile": memory.bytes_per_tile(),
            "code_bytes": memory.code_bytes(),
            "bytes_by_kind": MemoryKind::ALL.iter().map(kind).collect::<Map<_, _>>(),
            "fullest_tile": memory.fullest_tile().index(),
            "fullest_step": memory.need().step,
            "needed": { "lasting": needed.lasting, "temporaries": needed.temporaries, "code": needed.code },
            "largest": largest.collect::<Vec<_>>(),
        },
        "nodes": nodes.collect::<Vec<_>>(),
        "steps": steps.collect::<Vec<_>>(),
    })
}

/// It is empty for one chip.
pub fn chips_json(profile: &Profile) -> Value {
    Value::from_iter(profile.chips().iter().map(|chip| {
        json!({
            "bytes_per_tile": chip.memory.bytes_per_tile(),
            "busy_cycles": chip.busy.total(),
            "idle_share": chip.idle_share,
        })
    }))
}
