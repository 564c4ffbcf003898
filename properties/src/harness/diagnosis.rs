//! From a failing case to its report. Any run on the way may hang, so all are watched.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::Value;

use super::erased::{AnyCase, Erased, Generator};
use super::failure::Kind;
use super::fields::{self, Field};
use super::ranges::SEEDS;
use super::shrink::{self, Aim, Runner};
use super::watchdog::{Halt, Pulse, Watchdog};
use super::{Check, Failure, Report};

/// Runs that may hang while one failure is shrunk. Each leaves a thread behind.
const HUNG_RUNS: usize = 12;
/// Runs that may use up the engine's rounds.
const RUNAWAY_RUNS: usize = 24;
/// After one hang, the smaller cases get this part of the patience. The last is confirmed with all of it.
const GLANCE: u32 = 40;
const LEAST_GLANCE: Duration = Duration::from_millis(250);

pub(super) struct Diagnosis<'a> {
    pub(super) property: &'a Arc<dyn Erased>,
    pub(super) watchdog: &'a Watchdog,
}

impl Diagnosis<'_> {
    /// The report of case `index` of `seed`, which has failed, shrunk.
    pub(super) fn report(&self, seed: u64, index: u64, failure: Failure, aim: &Aim) -> Report {
        let first = Generator::new(&**self.property).tree(seed, index).current();
        let name = self.property.title();
        let mut report = if failure.kind == Kind::Invalid {
            Report::new(name, first.text(), failure, Vec::new())
        } else {
            let smallest = self.minimise(seed, index, &failure, aim).unwrap_or_else(|| first.value());
            let hangs = failure.kind == Kind::Hang;
            let rerun = !hangs || smallest != first.value();
            rerun.then(|| self.explain(smallest)).flatten().unwrap_or_else(|| {
                let unsteady = !hangs && !self.watchdog.is_stopped();
                let remark = if unsteady { "\nThe case passed when it was run again." } else { "" };
                let failure = Failure { detail: failure.detail.clone() + remark, ..failure };
                Report::new(name, first.text(), failure, Vec::new())
            })
        };
        report.origin = Some((seed, index));
        report
    }

    /// Runs a valid case, and gives its report if it fails.
    pub(super) fn explain(&self, case: Value) -> Option<Report> {
        let (property, text) = (self.property.clone(), self.property.parse(&case).ok()?.text());
        let outcome = self.watchdog.watch(move |pulse| {
            pulse.begin(0);
            let (case, mut check) = (property.parse(&case).ok()?, Check::default());
            check.explaining = true;
            let failure = case.run(&mut check).err()?;
            pulse.begin(1);
            Some(Report::new(property.title(), case.text(), failure, check.inputs))
        });
        outcome.unwrap_or_else(|halt| {
            let hang = matches!(halt, Halt::Stuck(_)).then(|| Failure::hang(self.watchdog.patience))?;
            Some(Report::new(self.property.title(), text, hang, Vec::new()))
        })
    }

    /// Whether `reported` is valid and passes, whatever its data, once the field at `pointer` is `value`.
    pub(super) fn passes_with(&self, reported: &Value, pointer: &str, value: &Value) -> bool {
        let (property, edited) = (self.property.clone(), fields::with(reported, pointer, value.clone()));
        let outcome = self.watchdog.watch(move |pulse| {
            let seeds: Vec<Field> = fields::walk(&edited).into_iter().filter(Field::is_seed).collect();
            let reseeded = |seed: u64| {
                let reseed = |case, field: &Field| fields::with(&case, &field.pointer, seed.into());
                seeds.iter().fold(edited.clone(), reseed)
            };
            (0..).zip([edited.clone()].into_iter().chain((0..SEEDS).map(reseeded))).all(|(step, case)| {
                pulse.begin(step);
                let case = property.parse(&case);
                case.is_ok_and(|case| case.validate().is_ok() && case.run(&mut Check::default()).is_ok())
            })
        });
        outcome.unwrap_or(false)
    }

    /// A shrink that hangs is begun again, and as it is deterministic the log takes it straight past that run.
    fn minimise(&self, seed: u64, index: u64, failure: &Failure, aim: &Aim) -> Option<Value> {
        let log = Arc::new(Mutex::new(Log::default()));
        let patience = (self.watchdog.patience / GLANCE).max(LEAST_GLANCE);
        let glance = Watchdog { patience, ..self.watchdog.clone() };
        let mut watchdog = if failure.kind == Kind::Hang { &glance } else { self.watchdog };
        loop {
            let (property, theirs) = (self.property.clone(), log.clone());
            let (failure, aim) = (failure.clone(), aim.clone());
            let outcome = watchdog.watch(move |pulse| {
                let tree = Generator::new(&*property).tree(seed, index);
                shrink::minimise(&*property, tree, &failure, &aim, &Logged { log: &theirs, pulse })
            });
            match outcome {
                Ok(smallest) => return Some(smallest),
                Err(Halt::Stopped) => return None,
                Err(Halt::Stuck(_)) => {
                    let mut log = log.lock().expect("logging does not panic");
                    let case = std::mem::take(&mut log.running);
                    log.record(case, Some(Failure::hang(watchdog.patience)));
                    watchdog = &glance;
                }
            }
        }
    }
}

/// The runs of one shrink, by case file.
#[derive(Default)]
struct Log {
    failures: HashMap<String, Option<Failure>>,
    running: String,
    hung: usize,
    ran_away: usize,
}

impl Log {
    fn record(&mut self, case: String, failure: Option<Failure>) {
        let kind = failure.as_ref().map(|failure| failure.kind);
        self.hung += usize::from(kind == Some(Kind::Hang));
        self.ran_away += usize::from(kind == Some(Kind::Runaway));
        self.failures.insert(case, failure);
    }
}

struct Logged<'a> {
    log: &'a Mutex<Log>,
    pulse: &'a Pulse,
}

impl Logged<'_> {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().expect("logging does not panic")
    }
}

impl Runner for Logged<'_> {
    fn run(&self, case: &dyn AnyCase, text: &str) -> Option<Result<(), Failure>> {
        let mut log = self.log();
        if let Some(known) = log.failures.get(text) {
            return Some(known.clone().map_or(Ok(()), Err));
        }
        if self.pulse.should_end() || log.hung >= HUNG_RUNS || log.ran_away >= RUNAWAY_RUNS {
            return None;
        }
        log.running = text.to_owned();
        self.pulse.begin(log.failures.len() as u64);
        drop(log);
        let result = case.run(&mut Check::default());
        self.pulse.rest();
        let mut log = self.log();
        (!self.pulse.is_abandoned()).then(|| {
            log.record(text.to_owned(), result.clone().err());
            result
        })
    }
}
