//! `tilewright train`.

mod args;
mod course;

use anyhow::{Context, ensure};
pub use args::{Args, LossScale};
use course::Course;
use serde_json::json;
use tilewright::onnx::{Cause, Divergence, Inputs, Trainer};

use crate::inputs::{Loaded, within};
use crate::outputs::{Kind, Output};
use crate::pictures::{Pictures, modules};
use crate::profile::chips_json;
use crate::terminal::{busy, notify, one_line, say};
use crate::{Outcome, Status};

/// Reads the files, and refuses an output that would replace one of them or another output.
fn load(args: &Args, output: &Output, pictures: &Pictures) -> anyhow::Result<(Loaded, Option<Inputs>)> {
    let checkpoint = args
        .checkpoint
        .as_deref()
        .map(|path| Output::new("--checkpoint", path, Kind::Checkpoint))
        .transpose()?;
    let outputs = Vec::from_iter([output].into_iter().chain(&checkpoint).chain(pictures.all()));
    let loaded = args.inputs.load_for_all(&args.model, &outputs, args.validate.as_deref())?;
    let validation = args.validate.as_ref().map(|path| {
        let mut data = Inputs::new(&loaded.file);
        data.read(path).and_then(|()| data.check_complete()).context("--validate")?;
        notify(data.notices());
        anyhow::Ok(data)
    });
    let validation = validation.transpose()?;
    Ok((loaded, validation))
}

fn start(args: &Args, loaded: &Loaded, validation: Option<&Inputs>) -> anyhow::Result<Trainer> {
    let (training, import) = (args.training()?, args.import_options(loaded));
    let options = args.device.options()?.replicas(args.replicas.get()).recompute(args.recompute);
    args.device.check_pipeline(args.accumulate.get(), "--accumulate");
    let Loaded { file, inputs } = loaded;
    let trainer = busy("compiling", || {
        Trainer::with_regimen(file, inputs, &import, &training, &options, &args.regimen())
    });
    let mut trainer = within(&args.model, trainer.map_err(|error| args.device.explain(error)))?;
    notify(trainer.notices());
    match args.checkpoint.as_deref() {
        Some(path) if args.resume => {
            trainer.restore(path).context("--resume")?;
            say(&format!("resuming after update {}", trainer.updates()));
        }
        Some(path) if path.is_file() => {
            notify(&[format!("{} will be replaced; --resume would go on from it", path.display())])
        }
        _ => {}
    }
    // Data that does not suit the model is refused now, and not after an epoch.
    if let Some(data) = validation {
        say(&format!("at the start: validation loss {:.6}", trainer.validate(data).context("--validate")?));
    }
    Ok(trainer)
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let output = Output::new("--save", &args.save, Kind::Model)?;
    ensure!(!args.loss.is_empty(), "--loss needs a name");
    let pictures = args.pictures.outputs()?;
    let (loaded, validation) = load(&args, &output, &pictures)?;
    let mut trainer = start(&args, &loaded, validation.as_ref())?;
    let course = within(&args.model, course::run(&mut trainer, &args, validation.as_ref()))?;

    let profile = trainer.session().profile().with_modules(modules(&loaded.file));
    let cycles = profile.cycles().total().checked_div(course.updates);
    let mut text = roll(&trainer, &course);
    text.extend(cycles.map(|cycles| format!("an update takes an estimated {cycles} cycles\n")));
    for (number, chip) in profile.chips().iter().enumerate() {
        text += &format!("  chip {number} is idle for {:.1} % of them\n", 100.0 * chip.idle_share);
    }
    let status = match &course.divergence {
        Some(divergence) => {
            say(&complaint(divergence, &course));
            Status::CheckFailed
        }
        None if course.interrupted => {
            text += &format!(
                "interrupted after {}; the checkpoint is saved, and --resume goes on from it\n",
                course.place
            );
            Status::Interrupted
        }
        None => {
            let trained = trainer.trained()?;
            output.save(|path| trained.write(path))?;
            text += &format!("saved {}\n", one_line(&args.save.to_string_lossy()));
            Status::Success
        }
    };
    if status == Status::Success {
        pictures.save(&profile, &args.model)?;
    }
    let kept =
        trainer.kept().iter().map(|(name, why)| json!({"name": name, "reason": why, "why": why.to_string()}));
    let json = json!({
        "trained": trainer.weights().collect::<Vec<_>>(),
        "statistics": trainer.statistics().collect::<Vec<_>>(),
        "kept": kept.collect::<Vec<_>>(),
        "updates_per_epoch": trainer.updates_per_epoch(),
        "updates": trainer.updates(),
        "mean_loss_per_epoch": course.losses,
        "validation_loss_per_epoch": course.validation_losses,
        "loss_scale": trainer.loss_scale(),
        "cycles_per_update": cycles,
        "chips": chips_json(&profile),
        "divergence": course.divergence,
        "interrupted": course.interrupted,
        "saved": status == Status::Success,
    });
    Ok(Outcome { status, text, json })
}

/// What was trained, and what was not.
fn roll(trainer: &Trainer, course: &Course) -> String {
    let mut text =
        format!("trained {} initializers in {} updates:\n", trainer.weights().count(), course.updates);
    text.extend(trainer.weights().map(|name| format!("  {}\n", one_line(name))));
    let statistics = trainer.statistics().count();
    text.extend((statistics > 0).then(|| format!("moved {statistics} running statistics on\n")));
    let kept = trainer.kept();
    if !kept.is_empty() {
        let hint = if kept.iter().any(|(_, why)| why.is_by_default()) { " (see --train)" } else { "" };
        text += &format!("kept {} as they were{hint}:\n", kept.len());
        text.extend(kept.iter().map(|(name, why)| format!("  {}: {why}\n", one_line(name))));
    }
    text
}

fn complaint(divergence: &Divergence, Course { place, updates, .. }: &Course) -> String {
    let advice = match divergence.cause {
        Cause::LearningRate => ". Try a lower --learning-rate",
        Cause::LossScale if *updates == 1 => ". Try a lower --loss-scale",
        Cause::LossScale => ". Try a lower --loss-scale or, if the loss was growing, a lower --learning-rate",
        Cause::NarrowOp => ". If that is an overflow, train in f32",
        _ => "",
    };
    let verb = if divergence.cause == Cause::LearningRate { "diverged" } else { "failed" };
    format!("error: training {verb} in {place}, so nothing is saved. {divergence}{advice}")
}
