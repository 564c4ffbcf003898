//! Decides whether a failing case shows a new fault, and keeps each fault once.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use tilewright::Result;

use super::case::Case;
use super::cause::Known;
use super::finding::Finding;
use super::judge::{Fault, Severity, Symptom};
use super::problem::Problem;
use super::shrink::Shrinker;
use super::trials::Trials;

/// The part of the runs for shrinking that a corner or an imprecise result gets.
const MINOR_SHARE: usize = 10;
/// A slow runtime with many faults would spend a survey on shrinking, so each gets at most this part of the time.
const TIME_SHARE: u32 = 200;
const LEAST_RUNS: usize = 20;
/// How often one corner of an operator is looked into, if it keeps coming down to a serious fault.
const LOOKS: u32 = 3;

pub(super) enum Filed<'a> {
    New(&'a Finding),
    Old,
    /// It only shows that the runtime lacks an operator or a type.
    Lack,
}

pub(super) struct Findings<'a> {
    pub(super) all: Vec<Finding>,
    looks: HashMap<(Vec<String>, Option<String>), u32>,
    known: &'a [Known],
    folder: Option<&'a Path>,
    runs: usize,
    /// That of the whole survey, if it is limited.
    time: Option<Duration>,
}

impl<'a> Findings<'a> {
    pub(super) fn new(
        known: &'a [Known],
        folder: Option<&'a Path>,
        runs: usize,
        time: Option<Duration>,
    ) -> Self {
        Self { all: Vec::new(), looks: HashMap::new(), known, folder, runs, time }
    }

    fn serious(&self) -> impl Iterator<Item = &Finding> {
        self.all.iter().filter(|finding| finding.severity.is_serious())
    }

    /// Whether the case has all that some serious fault needs, and so would most likely show only that again.
    pub(super) fn would_repeat(&self, case: &Case) -> bool {
        self.serious().any(|finding| finding.cause.is_present_in(case))
    }

    pub(super) fn is_known(&self, finding: &Finding) -> bool {
        self.known.iter().any(|known| known.matches(&finding.case))
    }

    pub(super) fn file(&mut self, trials: &mut Trials, problem: Problem, fault: Fault) -> Result<Filed<'_>> {
        if trials.is_a_lack(&problem.case, &fault) {
            return Ok(Filed::Lack);
        }
        if !fault.severity.is_serious() && !self.is_worth_a_look(&problem.case, &fault) {
            return Ok(Filed::Old);
        }
        let (runtime, is_serious) = (trials.runtime.name(), fault.severity.is_serious());
        let causes = Vec::from_iter(self.serious().map(|finding| finding.cause.clone()));
        let affordable =
            self.time.map_or(usize::MAX, |time| trials.runs_in(time / TIME_SHARE).max(LEAST_RUNS));
        let mut shrinker = Shrinker::new(trials, problem, fault, self.runs);
        shrinker.leave_corner();
        if is_serious || shrinker.fault.severity.is_serious() {
            shrinker.isolate(&causes);
            let (cause, severity) = (shrinker.cause(), shrinker.fault.severity);
            let is_in_a_model = |old: &Finding| {
                old.operators.len() < cause.operators.len() && old.cause.is_present_in(&shrinker.best.case)
            };
            // Of the forms that one fault takes, a wrong result says the most, and then the one that needs the least.
            let is_no_worse =
                |old: &Finding| (old.severity, old.cause.needs.len()) <= (severity, cause.needs.len());
            let covers = |old: &&mut Finding| {
                old.severity.is_serious()
                    && (is_in_a_model(old) || old.cause.is_same_as(&cause) && is_no_worse(old))
            };
            if let Some(old) = self.all.iter_mut().find(covers) {
                old.cases += 1;
                return Ok(Filed::Old);
            }
        } else if causes
            .iter()
            .any(|cause| !cause.needs.is_empty() && cause.is_present_in(&shrinker.best.case))
        {
            return Ok(Filed::Old);
        } else {
            shrinker.limit(self.runs.min(affordable) / MINOR_SHARE);
        }
        shrinker.limit(affordable);
        shrinker.minimise();
        let finding = Finding::new(runtime, &shrinker.best, shrinker.fault.clone(), shrinker.cause());
        let fault = shrinker.fault;
        if trials.is_a_lack(&finding.case, &fault) {
            return Ok(Filed::Lack);
        }
        self.add(finding).map(|is_new| self.all.last().filter(|_| is_new).map_or(Filed::Old, Filed::New))
    }

    /// An operator has one finding for each corner, and for each kind of looser arithmetic.
    fn is_worth_a_look(&mut self, case: &Case, fault: &Fault) -> bool {
        let operators = case.operators();
        let is_same = |old: &&mut Finding| {
            old.severity == fault.severity && old.operators == operators && old.reason == fault.reason
        };
        if let Some(old) = self.all.iter_mut().find(is_same) {
            old.cases += 1;
            return false;
        }
        let looks = self.looks.entry((operators, fault.reason.clone())).or_default();
        *looks += 1;
        *looks <= LOOKS
    }

    /// Adds it in place of the findings that it accounts for, and says whether there were none.
    fn add(&mut self, mut finding: Finding) -> Result<bool> {
        let accounts_for = |old: &mut Finding| match old.severity {
            _ if !finding.severity.is_serious() => false,
            Severity::Wrong | Severity::Crash => {
                let is_in_a_model = old.operators.len() > finding.operators.len();
                old.cause.is_same_as(&finding.cause)
                    || is_in_a_model && finding.cause.is_present_in(&old.case)
            }
            _ => {
                let is_same_error =
                    matches!(old.cause.symptom, Symptom::Error(_)) && old.cause.is_same_as(&finding.cause);
                is_same_error || !finding.cause.needs.is_empty() && finding.cause.is_present_in(&old.case)
            }
        };
        let replaced = Vec::from_iter(self.all.extract_if(.., accounts_for));
        finding.cases += replaced.iter().map(|old| old.cases).sum::<u64>();
        if let Some(folder) = self.folder.filter(|_| !self.is_known(&finding)) {
            finding.save(folder)?;
        }
        for folder in
            replaced.iter().filter(|old| old.folder != finding.folder).filter_map(|old| old.folder.as_ref())
        {
            std::fs::remove_dir_all(folder).ok();
        }
        self.all.push(finding);
        Ok(!replaced.iter().any(|old| old.severity.is_serious()))
    }
}
