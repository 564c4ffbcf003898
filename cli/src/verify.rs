//! `tilewright verify`.

use std::hash::{BuildHasher, RandomState};
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;
use signal_hook::consts::{SIGINT, SIGTERM};
use tilewright_properties::{AnyProperty, Campaign, PropertyStats};

use crate::host;
use crate::outputs::check_folder;
use crate::terminal::{notify, one_line, say, say_lines, share_bar};
use crate::{Outcome, Status};

pub const REPORTS: &str = "tilewright-reports";

#[derive(clap::Args)]
#[command(after_help = "Example:\n  tilewright verify gemm --cases 20000")]
pub struct Args {
    /// Run only the properties whose names contain this
    filter: Option<String>,
    /// Cases per property [default: as many as `cargo test` runs, or as --time allows]
    #[arg(long, value_name = "N", env = "TILEWRIGHT_CASES")]
    cases: Option<NonZeroU64>,
    /// Time for the whole run, such as 90s, 10m or 1h30m
    #[arg(long, value_parser = humantime::parse_duration)]
    time: Option<Duration>,
    /// The seed [default: a fresh one]
    #[arg(long, value_name = "S", env = "TILEWRIGHT_SEED")]
    seed: Option<u64>,
    /// Where to save the reports and cases of failures
    #[arg(long, value_name = "DIR", env = "TILEWRIGHT_REPORTS", default_value = REPORTS)]
    reports: PathBuf,
    /// Cases to run at once [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    hangs: Hangs,
    /// Add a row to the table for each output and precision
    #[arg(long)]
    outputs: bool,
    /// Name the properties and run nothing
    #[arg(long)]
    list: bool,
}

#[derive(clap::Args)]
pub struct Hangs {
    /// The seconds after which a case counts as hung [default: 60]
    #[arg(long, value_name = "SECONDS", env = "TILEWRIGHT_PATIENCE")]
    patience: Option<NonZeroU64>,
}

impl Hangs {
    pub fn patience(&self) -> Option<Duration> {
        self.patience.map(|seconds| Duration::from_secs(seconds.get()))
    }
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let properties = select(args.filter.as_deref().unwrap_or_default())?;
    if args.list {
        let names: Vec<&str> = properties.iter().map(AnyProperty::name).collect();
        let json =
            json!({ "properties": names.iter().map(|name| json!({ "name": name })).collect::<Vec<_>>() });
        return Ok(Outcome { status: Status::Success, text: names.join("\n") + "\n", json });
    }
    match check_folder(&args.reports)
        .with_context(|| format!("cannot save reports in {}", args.reports.display()))
    {
        // One who names no folder may only want the verdict.
        Err(error) if args.reports == Path::new(REPORTS) && !args.reports.exists() => {
            notify(&[format!("{error:#}")])
        }
        checked => checked?,
    }

    let seed = args.seed.unwrap_or_else(fresh_seed);
    let stop = stop_on_signal()?;
    say(&format!("seed {seed}"));
    let (bar, on_progress) = share_bar();
    let mut campaign = Campaign::new(seed)
        .save_in(&args.reports)
        .stop_on(stop.clone())
        .on_progress(on_progress)
        .on_report(|report| bar.suspend(|| say_lines(&format!("\n{report}"))));
    if let Some(cases) = args.cases {
        campaign = campaign.cases(cases.get());
    }
    if let Some(time) = args.time {
        campaign = campaign.time(time);
    }
    if let Some(threads) = args.threads {
        campaign = campaign.threads(threads);
    }
    if let Some(patience) = args.hangs.patience() {
        campaign = campaign.patience(patience);
    }
    let stats = campaign.run(&properties);
    bar.finish_and_clear();
    Ok(summarise(seed, &stats?, stop.load(Ordering::Relaxed), args.outputs))
}

fn select(filter: &str) -> anyhow::Result<Vec<AnyProperty>> {
    let (chosen, others): (Vec<_>, Vec<_>) =
        tilewright_properties::all().into_iter().partition(|property| property.name().contains(filter));
    let names: Vec<&str> = others.iter().map(AnyProperty::name).collect();
    ensure!(!chosen.is_empty(), "no property's name contains {filter:?}; there are {}", names.join(", "));
    Ok(chosen)
}

/// 32 bits are easy to retype, and survive a JSON reader that holds numbers as doubles.
pub fn fresh_seed() -> u64 {
    RandomState::new().hash_one(()) >> 32
}

/// A signal lets the campaign save what it has found; a second Ctrl-C ends the process at once.
pub fn stop_on_signal() -> anyhow::Result<Arc<AtomicBool>> {
    if let Some(stop) = host::stop_flag() {
        return Ok(stop);
    }
    let stop = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, stop.clone())?;
    signal_hook::flag::register(SIGINT, stop.clone())?;
    signal_hook::flag::register(SIGTERM, stop.clone())?;
    Ok(stop)
}

fn summarise(seed: u64, stats: &[PropertyStats], interrupted: bool, by_output: bool) -> Outcome {
    let cases: u64 = stats.iter().map(|property| property.cases).sum();
    let failures: u64 = stats.iter().map(|property| property.failures).sum();
    let mut text = PropertyStats::table(stats, by_output);
    let ending = if interrupted { ", interrupted" } else { "" };
    text += &format!("\nseed {seed}: {cases} cases, {failures} failed{ending}\n");
    for report in stats.iter().flat_map(|property| &property.reports) {
        if let Some(path) = report.path() {
            text += &format!(
                "{}: {}\n",
                one_line(&path.with_extension("md").to_string_lossy()),
                report.heading()
            );
        }
    }
    let status = match (failures, interrupted) {
        (0, false) => Status::Success,
        (0, true) => Status::Interrupted,
        _ => Status::CheckFailed,
    };
    Outcome { status, text, json: json!({ "seed": seed, "interrupted": interrupted, "properties": stats }) }
}
