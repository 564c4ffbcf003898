//! `tilewright runtime`.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use tilewright::DType;
use tilewright_properties::data::Kind;
use tilewright_properties::runtime::Survey;

use crate::launch::Launcher;
use crate::outputs::check_folder;
use crate::terminal::{say, share_bar};
use crate::verify::{REPORTS, fresh_seed, stop_on_signal};
use crate::{Outcome, Status};

#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if a finding is a crash or a wrong result.\n\n\
    Example:\n  tilewright runtime onnxruntime --time 10m --seed 5 --reports found")]
pub struct Args {
    /// onnxruntime, reference, openvino, or module:function for a Python function of your own
    #[arg(required_unless_present = "list")]
    runtime: Option<String>,
    /// Time for the whole run, such as 90s or 10m [default: 1m, unless --cases is given]
    #[arg(long, value_parser = humantime::parse_duration)]
    time: Option<Duration>,
    /// Cases per operator; a seed then gives the same findings on every run
    #[arg(long, value_name = "N")]
    cases: Option<NonZeroU64>,
    /// The seed [default: a fresh one]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Where to save each finding, as an ONNX test folder with a report
    #[arg(long, value_name = "DIR", env = "TILEWRIGHT_REPORTS", default_value = REPORTS)]
    reports: PathBuf,
    /// Only these operators, such as MaxPool,LSTM
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    operators: Vec<String>,
    /// Not these operators
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    skip: Vec<String>,
    /// Only data of these types
    #[arg(long, value_name = "TYPES", value_delimiter = ',', value_parser = types())]
    types: Vec<DType>,
    /// Only these kinds of data
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = kinds())]
    data: Vec<Kind>,
    /// Single operators only, and no models of several
    #[arg(long)]
    no_models: bool,
    /// A fault that is not to be reported, by its id, such as LSTM:P, or by its operator; may be repeated
    #[arg(long, value_name = "ID")]
    known: Vec<String>,
    /// A file of such ids, one to a line; # starts a comment
    #[arg(long, value_name = "FILE")]
    known_in: Option<PathBuf>,
    /// The most runs spent on shrinking one case
    #[arg(long, value_name = "RUNS", default_value_t = 200)]
    shrink: usize,
    /// The seconds after which a case counts as hung
    #[arg(long, value_name = "SECONDS", env = "TILEWRIGHT_PATIENCE", default_value = "20")]
    patience: NonZeroU64,
    #[command(flatten)]
    launcher: Launcher,
    /// Name the operators and run nothing
    #[arg(long)]
    list: bool,
}

fn types() -> impl TypedValueParser<Value = DType> {
    let names = DType::ALL.iter().filter(|&&dtype| dtype != DType::F64).map(|dtype| {
        let aliases = [dtype.numpy_name()].into_iter().filter(|&alias| alias != dtype.to_string());
        clap::builder::PossibleValue::new(dtype.name()).aliases(aliases)
    });
    PossibleValuesParser::new(names).try_map(|name| {
        let is_meant = |dtype: &DType| [dtype.name(), dtype.numpy_name()].contains(&&*name);
        DType::ALL.iter().copied().find(is_meant).ok_or("there is no such type")
    })
}

fn kinds() -> impl TypedValueParser<Value = Kind> {
    PossibleValuesParser::new(["exact", "unit", "positive", "moderate", "large", "wide", "special"])
        .try_map(|name| serde_json::from_value::<Kind>(name.into()))
}

impl Args {
    fn known(&self) -> anyhow::Result<Vec<String>> {
        let read = |path: &PathBuf| std::fs::read_to_string(path).with_context(|| path.display().to_string());
        let text = self.known_in.as_ref().map(read).transpose()?.unwrap_or_default();
        let listed = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
        Ok(listed.filter(|id| !id.is_empty()).map(str::to_owned).chain(self.known.clone()).collect())
    }
}

pub fn run(args: Args) -> anyhow::Result<Outcome> {
    let Some(name) = args.runtime.as_deref().filter(|_| !args.list) else {
        let names = Survey::all_operators();
        let (text, json) = (names.join("\n") + "\n", json!({ "operators": names }));
        return Ok(Outcome { status: Status::Success, text, json });
    };
    check_folder(&args.reports)
        .with_context(|| format!("cannot save reports in {}", args.reports.display()))?;
    let (seed, stop, known) = (args.seed.unwrap_or_else(fresh_seed), stop_on_signal()?, args.known()?);
    let mut runtime = args.launcher.start(name, Duration::from_secs(args.patience.get()), stop.clone())?;
    say(&format!("{}, seed {seed}", runtime.name()));
    let (bar, on_progress) = share_bar();
    let mut survey = Survey::new(seed)
        .operators(&args.operators)
        .skip(&args.skip)
        .types(&args.types)
        .data(&args.data)
        .models(!args.no_models)
        .known(known)
        .shrink_runs(args.shrink)
        .save_in(&args.reports)
        .stop_on(stop)
        .on_progress(on_progress)
        .on_finding(|finding| {
            if finding.severity.is_serious() {
                bar.suspend(|| say(&format!("found: {} {}", finding.severity, finding.id)));
            }
        });
    if let Some(cases) = args.cases {
        survey = survey.cases(cases.get());
    }
    if let Some(time) = args.time {
        survey = survey.time(time);
    }
    let summary = survey.run(&mut *runtime);
    bar.finish_and_clear();
    let summary = summary?;
    let status = match (summary.passed(), summary.interrupted) {
        (true, false) => Status::Success,
        (true, true) => Status::Interrupted,
        (false, _) => Status::CheckFailed,
    };
    let mut json = serde_json::to_value(&summary)?;
    json["passed"] = summary.passed().into();
    Ok(Outcome { status, text: summary.to_string(), json })
}
