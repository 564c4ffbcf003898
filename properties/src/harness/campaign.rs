//! Runs many cases of many properties, on many threads.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::diagnosis::Diagnosis;
use super::distinct::Distinct;
use super::erased::{Erased, Generator};
use super::failure::Kind;
use super::shrink::Aim;
use super::watchdog::{Halt, Pulse, Watchdog};
use super::{AnyProperty, Check, Error, Failure, PropertyStats, Report};

/// Properties take turns of this length, so that a campaign stopped at any time has tried them all.
const TURN: Duration = Duration::from_millis(500);

type Listener<'a, T> = Option<Box<dyn Fn(&T) + 'a>>;

/// A seeded run of properties. It goes on after a failure or a panic, and shrinks each distinct failure once.
/// A case that does not end is a failure too, and the last case of its property.
///
/// Unless time runs out, what it finds depends on the seed and the case count alone, not on the threads.
pub struct Campaign<'a> {
    seed: u64,
    cases: Option<u64>,
    time: Option<Duration>,
    threads: usize,
    folder: Option<PathBuf>,
    fail_fast: bool,
    watchdog: Watchdog,
    on_progress: Listener<'a, f64>,
    on_report: Listener<'a, Report>,
}

/// One property's part of a campaign.
struct Entry<'a> {
    property: &'a AnyProperty,
    limit: u64,
    stats: PropertyStats,
    spent: Duration,
    reported: Distinct,
}

impl<'a> Campaign<'a> {
    /// A campaign on all cores that runs each property's default number of cases and saves nothing.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            cases: None,
            time: None,
            threads: std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
            folder: None,
            fail_fast: false,
            watchdog: Watchdog::default(),
            on_progress: None,
            on_report: None,
        }
    }

    /// Runs this many cases of each property.
    pub fn cases(self, cases: u64) -> Self {
        Self { cases: Some(cases), ..self }
    }

    /// Starts no case after this long, though each property gets at least one. Without a count of
    /// [`cases`](Self::cases), all of the time is used.
    pub fn time(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Runs this many cases at once.
    pub fn threads(self, threads: NonZeroUsize) -> Self {
        Self { threads: threads.get(), ..self }
    }

    /// Saves each report and its case in `folder` as soon as it is made.
    pub fn save_in(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Leaves each property at its first failure. As there will be no other report, shrinking may then move to a
    /// grosser error in the same output.
    pub fn fail_fast(self) -> Self {
        Self { fail_fast: true, ..self }
    }

    /// Ends early once `stop` is set. A failure already found is still reported, shrunk as far as it got.
    pub fn stop_on(self, stop: Arc<AtomicBool>) -> Self {
        Self { watchdog: Watchdog { stop, ..self.watchdog }, ..self }
    }

    /// Reports a case as hung once it has run this long, by default a minute. On Linux, time spent waiting for a core
    /// does not count. The case's thread cannot be ended, and runs on until the process does.
    pub fn patience(self, patience: Duration) -> Self {
        Self { watchdog: Watchdog { patience, ..self.watchdog }, ..self }
    }

    /// Calls `listener` now and then with the share of the campaign that is done.
    pub fn on_progress(self, listener: impl Fn(f64) + 'a) -> Self {
        Self { on_progress: Some(Box::new(move |done| listener(*done))), ..self }
    }

    /// Calls `listener` with each report as soon as it is made, even if it could not be saved.
    pub fn on_report(self, listener: impl Fn(&Report) + 'a) -> Self {
        Self { on_report: Some(Box::new(listener)), ..self }
    }

    /// Runs `properties`, and gives their statistics and reports in the same order. It is an error only if a
    /// report cannot be saved.
    pub fn run(&self, properties: &[AnyProperty]) -> Result<Vec<PropertyStats>, Error> {
        let start = Instant::now();
        let mut entries: Vec<Entry> = properties.iter().map(|property| self.enter(property)).collect();
        let planned: f64 = entries.iter().map(|entry| entry.limit as f64).sum();
        let mut done = 0;
        loop {
            let left = self.time.map_or(Duration::MAX, |time| time.saturating_sub(start.elapsed()));
            let is_open = |entry: &&mut Entry| {
                entry.stats.cases < entry.limit && (entry.stats.cases == 0 || !left.is_zero())
            };
            let open: Vec<&mut Entry> = entries.iter_mut().filter(is_open).collect();
            if open.is_empty() || self.watchdog.is_stopped() {
                return Ok(entries.into_iter().map(|entry| entry.stats).collect());
            }
            let turn = TURN.min(left / open.len() as u32);
            for entry in open {
                let before = entry.stats.cases;
                for (index, (case, failure)) in self.take_turn(entry, turn) {
                    if entry.limit > 0 {
                        self.report(entry, index, &case, failure)?;
                    }
                }
                done += entry.stats.cases - before;
                if let Some(listener) = &self.on_progress {
                    let of_time = self.time.map_or(0.0, |time| start.elapsed().div_duration_f64(time));
                    listener(&of_time.max(done as f64 / planned).min(1.0));
                }
            }
        }
    }

    fn enter<'p>(&self, property: &'p AnyProperty) -> Entry<'p> {
        let unless_given = if self.time.is_some() { u64::MAX } else { property.inner.cases() };
        Entry {
            property,
            limit: self.cases.unwrap_or(unless_given),
            stats: PropertyStats { name: property.name().to_owned(), ..PropertyStats::default() },
            spent: Duration::ZERO,
            reported: Distinct::default(),
        }
    }

    /// Runs the next cases of one property, leaving no gap in their indices, and gives the failures in order.
    fn take_turn(&self, entry: &mut Entry, length: Duration) -> Failures {
        let turn = Arc::new(Turn {
            property: entry.property.inner.clone(),
            seed: self.seed,
            fail_fast: self.fail_fast,
            start: Instant::now(),
            length,
            next: AtomicU64::new(entry.stats.cases),
            limit: entry.limit,
            found: Mutex::new((std::mem::take(&mut entry.stats), Failures::new())),
        });
        let watchdog = &self.watchdog;
        let supervise = || {
            let theirs = turn.clone();
            if let Err(Halt::Stuck(index)) = watchdog.watch(move |pulse| theirs.work(pulse)) {
                let case = Generator::new(&*turn.property).tree(turn.seed, index).current().value();
                turn.record(index, case, &Check::default(), Err(Failure::hang(watchdog.patience)));
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..self.threads {
                scope.spawn(supervise);
            }
            supervise();
        });
        let (stats, failures) = std::mem::take(&mut *turn.found.lock().expect("recording does not panic"));
        entry.stats = stats;
        entry.spent += turn.start.elapsed();
        entry.stats.cases_per_second = entry.stats.cases as f64 / entry.spent.as_secs_f64().max(1e-9);
        failures
    }

    fn report(&self, entry: &mut Entry, index: u64, case: &Value, failure: Failure) -> Result<(), Error> {
        if self.fail_fast || failure.is_endless() {
            entry.limit = 0;
        }
        let signature = failure.signature();
        let diagnosis = Diagnosis { property: &entry.property.inner, watchdog: &self.watchdog };
        let Some(options) = entry.reported.admit(signature.clone(), case, &diagnosis) else { return Ok(()) };
        let aim = Aim { options, is_only_report: self.fail_fast };
        let mut report = diagnosis.report(self.seed, index, failure, &aim);
        entry.reported.record(signature, report.case());
        report.built_in = entry.property.built_in;
        let saved = self.folder.as_ref().map_or(Ok(()), |folder| report.save(folder));
        if let Some(listener) = &self.on_report {
            listener(&report);
        }
        entry.stats.reports.push(report);
        saved
    }
}

/// Failing cases by index.
type Failures = BTreeMap<u64, (Value, Failure)>;

/// What the threads of one turn share.
struct Turn {
    property: Arc<dyn Erased>,
    seed: u64,
    fail_fast: bool,
    start: Instant,
    length: Duration,
    next: AtomicU64,
    limit: u64,
    found: Mutex<(PropertyStats, Failures)>,
}

impl Turn {
    fn work(&self, pulse: &Pulse) {
        let generator = Generator::new(&*self.property);
        while !pulse.should_end() {
            let index = self.next.fetch_add(1, Ordering::Relaxed);
            if index >= self.limit {
                break;
            }
            let (case, mut check) = (generator.tree(self.seed, index).current(), Check::default());
            pulse.begin(index);
            let result = match case.validate() {
                Ok(()) => case.run(&mut check),
                Err(reason) => Err(Failure {
                    kind: Kind::Invalid,
                    ..Failure::new("the strategy generated an invalid case", reason)
                }),
            };
            pulse.rest();
            if pulse.is_abandoned() || !self.record(index, case.value(), &check, result) {
                break;
            }
        }
    }

    /// Gives whether the turn goes on.
    fn record(&self, index: u64, case: Value, check: &Check, result: Result<(), Failure>) -> bool {
        let (stats, failures) = &mut *self.found.lock().expect("recording does not panic");
        stats.record(&case, check, result.is_err());
        failures.extend(result.err().map(|failure| (index, (case, failure))));
        let is_last = |(_, failure): &(Value, Failure)| self.fail_fast || failure.is_endless();
        self.start.elapsed() < self.length && !failures.values().any(is_last)
    }
}
