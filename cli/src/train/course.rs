//! The epochs of a training run, with their checkpoints and validation.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Context;
use tilewright::onnx::{Divergence, Inputs, Trainer};

use super::Args;
use crate::terminal::Progress;
use crate::verify::stop_on_signal;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);

/// How training went, since it was started or resumed.
#[derive(Default)]
pub struct Course {
    pub updates: u64,
    /// Which update was the last.
    pub place: String,
    /// The mean over each epoch that was begun.
    pub losses: Vec<f64>,
    pub validation_losses: Vec<f64>,
    pub divergence: Option<Divergence>,
    pub interrupted: bool,
}

/// Stops at the first update that leaves a weight not finite.
pub fn run(trainer: &mut Trainer, args: &Args, validation: Option<&Inputs>) -> anyhow::Result<Course> {
    let (per_epoch, mut course) = (trainer.updates_per_epoch() as u64, Course::default());
    let total = per_epoch * u64::from(args.epochs.get());
    // Without a checkpoint there is nothing to save, and a signal ends the process at once.
    let stop = args.checkpoint.as_ref().map(|_| stop_on_signal()).transpose()?;
    let mut progress = Progress::new(total.saturating_sub(trainer.updates()), "updates");
    let (mut losses, mut all_finite, mut saved) = (Vec::new(), true, Instant::now());
    while trainer.updates() < total {
        let (epoch, update) = (trainer.updates() / per_epoch + 1, trainer.updates() % per_epoch + 1);
        course.place = format!("update {update} of epoch {epoch}");
        let loss = trainer.update().with_context(|| course.place.clone())?;
        losses.push(loss);
        course.updates += 1;
        course.divergence = trainer.divergence().with_context(|| course.place.clone())?;
        if course.divergence.is_some() {
            break;
        }
        if !loss.is_finite() && std::mem::take(&mut all_finite) {
            // Training goes on even if the search for the cause does not fit.
            let why = trainer.explain_loss().ok().flatten().map(|why| format!(": {why}")).unwrap_or_default();
            progress.say(&format!(
                "notice: the loss is {loss} in {}, but the weights stay finite{why}",
                course.place
            ));
        }
        course.interrupted = stop.as_ref().is_some_and(|stop| stop.load(Ordering::Relaxed));
        let is_due = args.checkpoint_every.is_some_and(|every| trainer.updates() % every == 0);
        if is_due || course.interrupted || update == per_epoch || saved.elapsed() >= CHECKPOINT_INTERVAL {
            args.checkpoint.as_deref().map_or(Ok(()), |path: &Path| trainer.save(path))?;
            saved = Instant::now();
        }
        if course.interrupted {
            break;
        }
        progress.advance();
        if update == per_epoch {
            let mut line = format!("epoch {epoch}: mean loss {:.6}", course.close_epoch(&mut losses));
            if let Some(data) = validation {
                let loss = trainer.validate(data).context("--validate")?;
                course.validation_losses.push(loss);
                line += &format!(", validation loss {loss:.6}");
            }
            line.extend(trainer.loss_scale().map(|scale| format!(", loss scale {scale}")));
            progress.say(&line);
        }
    }
    if !losses.is_empty() {
        course.close_epoch(&mut losses);
    }
    Ok(course)
}

impl Course {
    fn close_epoch(&mut self, losses: &mut Vec<f64>) -> f64 {
        let mean = losses.iter().sum::<f64>() / losses.len() as f64;
        losses.clear();
        self.losses.push(mean);
        mean
    }
}
