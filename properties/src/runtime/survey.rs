//! A seeded run of many cases on one runtime.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use tilewright::{DType, Error, Result};
use tilewright_oracles::onnx::Schema;

use super::cause::Known;
use super::contract::Runtime;
use super::finding::Finding;
use super::findings::{Filed, Findings};
use super::generate::{Generator, Scope};
use super::judge::{Symptom, Verdict};
use super::problem::operator;
use super::summary::{Summary, Tally};
use super::trials::Trials;
use crate::data::Kind;
use crate::formats::elements;
use crate::importer::{FAMILIES, LAST_OPSET, Operator};

const TIME: Duration = Duration::from_secs(60);
const SHRINK_RUNS: usize = 200;
/// Models of several nodes get one part to the single operators' three.
const MODELS_SHARE: u64 = 3;
/// One case in so many is drawn with no regard to the faults that are found already.
const HEEDLESS: usize = 8;
/// After so many hangs, or draws that give no case, an operator gets no more turns.
const SETBACKS: u32 = 3;
/// Faults come in clusters, so each doubles its operator's share, up to this factor.
const MOST_FAVOUR: f64 = 4.0;

type Listener<'a, T> = Option<Box<dyn Fn(&T) + 'a>>;

/// Gives a runtime single operators and small random models, and reports each of its faults once.
///
/// Under [`cases`](Self::cases) alone, what it finds depends only on the seed and the runtime.
#[must_use]
pub struct Survey<'a> {
    seed: u64,
    time: Option<Duration>,
    cases: Option<u64>,
    operators: Vec<String>,
    skipped: Vec<String>,
    types: Vec<DType>,
    kinds: Vec<Kind>,
    models: bool,
    known: Vec<Known>,
    shrink_runs: usize,
    folder: Option<PathBuf>,
    stop: Arc<AtomicBool>,
    on_progress: Listener<'a, f64>,
    on_finding: Listener<'a, Finding>,
}

/// An operator's part of a survey, or that of the models.
struct Entry {
    operator: Option<&'static Operator>,
    weight: f64,
    favour: f64,
    limit: u64,
    drawn: u64,
    spent: Duration,
    setbacks: u32,
    tally: Tally,
}

impl Entry {
    fn new(operator: Option<&'static Operator>, weight: f64, limit: u64) -> Self {
        let (drawn, spent, setbacks, tally) = Default::default();
        Self { operator, weight, favour: 1.0, limit, drawn, spent, setbacks, tally }
    }

    fn name(&self) -> &'static str {
        self.operator.map_or("models", |operator| operator.name)
    }
}

fn owned(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

impl<'a> Survey<'a> {
    /// A minute's survey of every operator, type and kind of data, which saves nothing.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            time: None,
            cases: None,
            operators: Vec::new(),
            skipped: Vec::new(),
            types: Vec::new(),
            kinds: Vec::new(),
            models: true,
            known: Vec::new(),
            shrink_runs: SHRINK_RUNS,
            folder: None,
            stop: Arc::default(),
            on_progress: None,
            on_finding: None,
        }
    }

    /// The operators that there is an oracle for, in alphabetical order.
    pub fn all_operators() -> Vec<&'static str> {
        let mut names: Vec<_> =
            FAMILIES.iter().flat_map(|family| family.operators).map(|it| it.name).collect();
        names.sort_unstable();
        names
    }

    /// Starts no case after this long. Operators share the time by how many attributes and inputs they have.
    pub fn time(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Runs this many cases of each operator, and a third as many models as that makes in all.
    pub fn cases(self, cases: u64) -> Self {
        Self { cases: Some(cases), ..self }
    }

    /// Uses only these operators, unless there are none.
    pub fn operators(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { operators: owned(names), ..self }
    }

    /// Leaves these operators out.
    pub fn skip(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { skipped: owned(names), ..self }
    }

    /// Gives the data only these types, unless there are none. Indices, lengths and conditions keep theirs.
    pub fn types(self, types: &[DType]) -> Self {
        Self { types: types.to_vec(), ..self }
    }

    /// Uses only these kinds of data, unless there are none.
    pub fn data(self, kinds: &[Kind]) -> Self {
        Self { kinds: kinds.to_vec(), ..self }
    }

    /// Whether there are models of several nodes, as there are by default.
    pub fn models(self, models: bool) -> Self {
        Self { models, ..self }
    }

    /// Lists faults as known, by their [`id`](Finding::id) or a part of it: `LSTM:P` is any finding whose smallest case
    /// is an LSTM with peepholes, and `LSTM` any that has an LSTM. They go to [`Summary::known`], and are not saved.
    pub fn known(self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { known: owned(ids).iter().map(|id| Known::new(id)).collect(), ..self }
    }

    /// Spends at most about this many runs on shrinking one case, by default 200. Telling faults apart takes some 30.
    /// Under a [`time`](Self::time), a slow runtime gets fewer.
    pub fn shrink_runs(self, shrink_runs: usize) -> Self {
        Self { shrink_runs, ..self }
    }

    /// Saves each finding in a folder of its own within this one, as soon as it is made.
    pub fn save_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Ends early once `stop` is set.
    pub fn stop_on(self, stop: Arc<AtomicBool>) -> Self {
        Self { stop, ..self }
    }

    /// Calls `listener` after each case with the share of the survey that is done.
    pub fn on_progress(self, listener: impl Fn(f64) + 'a) -> Self {
        Self { on_progress: Some(Box::new(move |done| listener(*done))), ..self }
    }

    /// Calls `listener` with each new finding. A plainer form of the same fault may later take its place.
    pub fn on_finding(self, listener: impl Fn(&Finding) + 'a) -> Self {
        Self { on_finding: Some(Box::new(listener)), ..self }
    }

    fn scope(&self) -> Result<Scope> {
        let mut named =
            self.operators.iter().chain(&self.skipped).chain(self.known.iter().flat_map(|it| &it.operators));
        if let Some(name) = named.find(|name| operator(name).is_none()) {
            let cause = format!("the operators are {}", Self::all_operators().join(", "));
            return Err(Error::invalid(format!("there is no oracle for {name:?}"), cause));
        }
        if self.known.iter().any(|known| known.operators.is_empty()) {
            return Err(Error::invalid("a known fault", "it must start with an operator, as LSTM:P does"));
        }
        self.types
            .iter()
            .try_for_each(|&dtype| elements::check_known(dtype))
            .map_err(|it| Error::invalid("types", it))?;
        let is_among = |names: &[String], name: &str| names.iter().any(|it| it == name);
        let is_chosen = |name: &&str| {
            (self.operators.is_empty() || is_among(&self.operators, name)) && !is_among(&self.skipped, name)
        };
        use Kind::*;
        let every_kind = || vec![Exact, Unit, Positive, Moderate, Large, Wide, Special];
        Ok(Scope {
            operators: Self::all_operators().into_iter().filter(is_chosen).filter_map(operator).collect(),
            types: if self.types.is_empty() { elements::all().collect() } else { self.types.clone() },
            kinds: if self.kinds.is_empty() { every_kind() } else { self.kinds.clone() },
            newest_opset: LAST_OPSET,
        })
    }

    fn entries(&self, scope: &Scope) -> Vec<Entry> {
        let limit = self.cases.unwrap_or(u64::MAX);
        let entry = |&operator: &&'static Operator| {
            let family =
                FAMILIES.iter().find(|family| family.operators.iter().any(|it| it.name == operator.name));
            let usual = family.map_or(1, |family| family.cases_per_operator);
            let options = Schema::history(operator.name).last().map_or(0, Schema::option_count);
            Entry::new(Some(operator), (usual * (1 + options as u64)) as f64, limit)
        };
        let mut entries: Vec<_> = scope.operators.iter().map(entry).collect();
        let weight = entries.iter().map(|entry| entry.weight).sum::<f64>() / MODELS_SHARE as f64;
        let limit = limit.saturating_mul(entries.len() as u64).div_ceil(MODELS_SHARE);
        entries.extend((self.models && !entries.is_empty()).then(|| Entry::new(None, weight, limit)));
        entries
    }

    /// Surveys the runtime.
    ///
    /// # Errors
    /// If an operator or a type is unknown, if a finding cannot be saved, or if the runtime ran no case at all.
    pub fn run(&self, runtime: &mut dyn Runtime) -> Result<Summary> {
        let (start, time) = (Instant::now(), self.time.or(self.cases.is_none().then_some(TIME)));
        let mut trials = Trials::new(runtime, self.scope()?, &self.stop);
        let mut entries = self.entries(&trials.scope);
        let mut findings = Findings::new(&self.known, self.folder.as_deref(), self.shrink_runs, time);
        let planned: f64 = entries.iter().map(|entry| entry.limit as f64).sum();
        let used = |entry: &Entry| match time {
            Some(_) => entry.spent.as_secs_f64() / (entry.weight * entry.favour),
            None => entry.drawn as f64 / entry.limit as f64,
        };
        for done in 1u64.. {
            let open =
                entries.iter_mut().filter(|entry| entry.drawn < entry.limit && entry.setbacks < SETBACKS);
            let Some(entry) = open.min_by(|a, b| used(a).total_cmp(&used(b))) else { break };
            self.take_turn(entry, &mut trials, &mut findings)?;
            let of_time = time.map_or(0.0, |time| start.elapsed().div_duration_f64(time));
            self.on_progress
                .iter()
                .for_each(|listener| listener(&of_time.max(done as f64 / planned).min(1.0)));
            if of_time >= 1.0 || trials.is_stopped() {
                break;
            }
        }
        self.summarise(entries, &trials, findings)
    }

    fn take_turn(&self, entry: &mut Entry, trials: &mut Trials, findings: &mut Findings) -> Result<()> {
        let start = Instant::now();
        let mut generator = Generator::new(&trials.scope, self.seed, entry.name(), entry.drawn);
        let heedless = generator.below(HEEDLESS) == 0;
        let problem = match entry.operator {
            Some(operator) => generator.single(operator, &|case| heedless || !findings.would_repeat(case)),
            None => generator.model(&|case| !findings.would_repeat(case)),
        };
        entry.drawn += 1;
        entry.setbacks += u32::from(problem.is_none() && entry.tally.cases() == 0);
        let verdict = problem.and_then(|problem| Some((trials.run(&problem)?, problem)));
        let mut refusal = None;
        match verdict {
            None => {}
            Some((Verdict::Passed, _)) => entry.tally.passed += 1,
            Some((Verdict::Declined(message), _)) => refusal = Some(message),
            Some((Verdict::Failed(fault), problem)) => {
                entry.setbacks += u32::from(fault.symptom == Symptom::Hung);
                let account = fault.account.clone();
                match findings.file(trials, problem, fault)? {
                    Filed::Lack => refusal = Some(account),
                    Filed::Old => {}
                    Filed::New(finding) => {
                        let finding = finding.clone();
                        self.on_finding
                            .iter()
                            .filter(|_| !findings.is_known(&finding))
                            .for_each(|it| it(&finding));
                        if finding.severity.is_serious() {
                            // The time that it took to shrink is not held against the operator.
                            (entry.favour, entry.tally.failed) =
                                ((entry.favour * 2.0).min(MOST_FAVOUR), entry.tally.failed + 1);
                            entry.favour = if entry.operator.is_some() { entry.favour } else { 1.0 };
                            return Ok(());
                        }
                    }
                }
                entry.tally.failed += u64::from(refusal.is_none());
            }
        }
        entry.tally.unsupported += u64::from(refusal.is_some());
        entry.tally.first_refusal = entry.tally.first_refusal.take().or(refusal);
        entry.spent += start.elapsed();
        Ok(())
    }

    fn summarise(&self, entries: Vec<Entry>, trials: &Trials, mut found: Findings) -> Result<Summary> {
        let mut total = Tally::default();
        for Entry { tally, .. } in &entries {
            total.passed += tally.passed;
            total.failed += tally.failed;
            total.unsupported += tally.unsupported;
            total.first_refusal = total.first_refusal.or(tally.first_refusal.clone());
        }
        if total.passed + total.failed == 0 && !trials.is_stopped() {
            let cause =
                total.first_refusal.map_or("these operators, types and data make no case".into(), |first| {
                    format!("it ran none of {} cases. The first: {first}", total.unsupported)
                });
            return Err(Error::invalid(format!("{} was not checked", trials.runtime.name()), cause));
        }
        let mut all = std::mem::take(&mut found.all);
        all.sort_by(|a, b| (a.severity, &a.id).cmp(&(b.severity, &b.id)));
        let (known, findings) = all.into_iter().partition(|finding| found.is_known(finding));
        Ok(Summary {
            runtime: trials.runtime.name(),
            seed: self.seed,
            opset: trials.scope.newest_opset,
            findings,
            known,
            total,
            operators: entries.into_iter().map(|entry| (entry.name().to_owned(), entry.tally)).collect(),
            interrupted: trials.is_stopped(),
        })
    }
}

impl fmt::Debug for Survey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Survey").field("seed", &self.seed).finish_non_exhaustive()
    }
}
