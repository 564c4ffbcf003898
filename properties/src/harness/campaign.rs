//! Runs many cases of many properties, on many threads.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{AnyProperty, Error, Failure, PropertyStats, Report};

/// Properties take turns of this length, so that a campaign stopped at any time has tried them all.
const TURN: Duration = Duration::from_millis(500);

type Listener<'a, T> = Option<Box<dyn Fn(&T) + 'a>>;

/// A seeded run of properties. It goes on after a failure or a panic, and shrinks each distinct failure once.
///
/// Unless time runs out, what it finds depends on the seed and the case count alone, not on the threads.
pub struct Campaign<'a> {
    seed: u64,
    cases: Option<u64>,
    time: Option<Duration>,
    threads: usize,
    folder: Option<PathBuf>,
    fail_fast: bool,
    stop: Arc<AtomicBool>,
    on_progress: Listener<'a, f64>,
    on_report: Listener<'a, Report>,
}

/// One property's part of a campaign.
struct Entry<'a> {
    property: &'a AnyProperty,
    limit: u64,
    stats: PropertyStats,
    spent: Duration,
    reported: HashSet<String>,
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
            stop: Arc::default(),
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

    /// Leaves each property at its first failure.
    pub fn fail_fast(self) -> Self {
        Self { fail_fast: true, ..self }
    }

    /// Ends early once `stop` is set. A failure already found is still reported, shrunk as far as it got.
    pub fn stop_on(self, stop: Arc<AtomicBool>) -> Self {
        Self { stop, ..self }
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
            if open.is_empty() || self.stop.load(Ordering::Relaxed) {
                return Ok(entries.into_iter().map(|entry| entry.stats).collect());
            }
            let turn = TURN.min(left / open.len() as u32);
            for entry in open {
                let before = entry.stats.cases;
                for (index, failure) in self.take_turn(entry, turn) {
                    self.report(entry, index, failure)?;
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
            reported: HashSet::new(),
        }
    }

    /// Runs the next cases of one property, leaving no gap in their indices, and gives the failures in order.
    fn take_turn(&self, entry: &mut Entry, turn: Duration) -> BTreeMap<u64, Failure> {
        let start = Instant::now();
        let next = AtomicU64::new(entry.stats.cases);
        let found = Mutex::new((&mut entry.stats, BTreeMap::new()));
        let (seed, fail_fast, stop) = (self.seed, self.fail_fast, &self.stop);
        let (property, limit) = (entry.property, entry.limit);
        let work = || {
            let trials = property.inner.trials(seed);
            while !stop.load(Ordering::Relaxed) {
                let index = next.fetch_add(1, Ordering::Relaxed);
                if index >= limit {
                    break;
                }
                let trial = trials(index);
                let (stats, failures) = &mut *found.lock().expect("recording does not panic");
                stats.record(&trial);
                failures.extend(trial.result.err().map(|failure| (index, failure)));
                if start.elapsed() >= turn || (fail_fast && !failures.is_empty()) {
                    break;
                }
            }
        };
        std::thread::scope(|scope| {
            for _ in 1..self.threads {
                scope.spawn(work);
            }
            work();
        });
        let (_, failures) = found.into_inner().expect("recording does not panic");
        entry.spent += start.elapsed();
        entry.stats.cases_per_second = entry.stats.cases as f64 / entry.spent.as_secs_f64().max(1e-9);
        failures
    }

    fn report(&self, entry: &mut Entry, index: u64, failure: Failure) -> Result<(), Error> {
        if self.fail_fast {
            entry.limit = 0;
        }
        if (self.fail_fast && !entry.reported.is_empty()) || !entry.reported.insert(failure.signature()) {
            return Ok(());
        }
        let mut report = entry.property.inner.shrink(self.seed, index, failure, &self.stop);
        report.built_in = entry.property.built_in;
        let saved = self.folder.as_ref().map_or(Ok(()), |folder| report.save(folder));
        if let Some(listener) = &self.on_report {
            listener(&report);
        }
        entry.stats.reports.push(report);
        saved
    }
}
