//! `tilewright outline`.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::Context;
use serde_json::json;
use tilewright::outline::{self, Algorithm, CALL_COST, Call, Match, Options, Schedule, ScheduleFile};

use crate::device::DeviceArgs;
use crate::inputs::{InputArgs, within};
use crate::{Outcome, Status};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tilewright outline model.onnx --dim batch=1 --threshold 10")]
pub struct Args {
    /// A schedule file, which is JSON, or a model named *.onnx; either may be gzipped
    file: PathBuf,
    /// Keep only matches whose own value is above this [default: 1]
    #[arg(long, value_name = "X", allow_hyphen_values = true)]
    threshold: Option<f32>,
    /// How to search
    #[arg(long, value_enum, default_value = "fast")]
    algorithm: Search,
    /// Ops that the fast algorithm should not split, END not included; may be repeated
    #[arg(long, value_name = "START..END", value_parser = parse_range)]
    keep_together: Vec<Range<usize>>,
    /// The price, per op, of splitting such a range [default: 10000]
    #[arg(long, value_name = "X", allow_hyphen_values = true)]
    break_cost: Option<f32>,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Search {
    /// Near-linear time
    Fast,
    /// Every range in turn, on short schedules only
    Exhaustive,
}

fn parse_range(text: &str) -> anyhow::Result<Range<usize>> {
    let (start, end) = text.split_once("..").context("expected two positions, such as 2..4")?;
    Ok(start.parse()?..end.parse()?)
}

impl Args {
    fn options(&self) -> Options {
        let mut options = Options::default().algorithm(match self.algorithm {
            Search::Fast => Algorithm::Fast,
            Search::Exhaustive => Algorithm::Exhaustive,
        });
        if let Some(threshold) = self.threshold {
            options = options.threshold(threshold);
        }
        if let Some(break_cost) = self.break_cost {
            options = options.break_cost(break_cost);
        }
        self.keep_together.iter().cloned().fold(options, Options::keep_together)
    }
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let name = args.file.to_string_lossy().to_lowercase();
    let outcome = if name.trim_end_matches(".gz").ends_with(".onnx") {
        let plan = within(&args.file, args.inputs.load(&args.file)?.plan(&args.device, 1))?;
        report(&plan, &args.options())
    } else {
        ScheduleFile::read(&args.file).and_then(|schedule| report(&schedule, &args.options()))
    };
    within(&args.file, outcome)
}

fn report(schedule: &impl Schedule, options: &Options) -> Result<Outcome, outline::Error> {
    let outline = outline::find(schedule, options)?;
    let calls = |calls: &[Call]| -> Vec<_> {
        calls.iter().map(|call| json!({ "match": call.callee, "offset": call.offset })).collect()
    };
    let row = |body: &Match| {
        json!({
            "starts": body.starts(),
            "length": body.length(),
            "value": body.value(),
            "own_value": body.own_value(),
            "saving": body.saving(CALL_COST),
            "children": calls(body.children()),
        })
    };
    let json = json!({
        "matches": outline.matches().iter().map(row).collect::<Vec<_>>(),
        "top_level": calls(outline.top_level()),
        "ops": outline.op_count(),
        "total_value": outline.total_value(),
        "program_size": outline.program_size(CALL_COST),
    });
    Ok(Outcome { status: Status::Success, text: outline.view(schedule) + "\n", json })
}
