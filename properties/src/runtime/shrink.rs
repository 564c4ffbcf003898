//! From a failing case to its cause, and then to its smallest form.
//!
//! Each step is a run of another runtime, which may take a hundred times as long as a step of the harness's own
//! shrinker. So the few steps that show whether the fault is new come first, and only a new one is made small.

use std::collections::{BTreeSet, HashMap};

use super::case::{Case, Feature, Part, schema};
use super::cause::Cause;
use super::edits;
use super::judge::{Fault, Severity, Symptom, Verdict};
use super::problem::Problem;
use super::trials::Trials;
use crate::data::Kind;

/// What a run costs, in ordinary runs, if the runtime has to be started again or waited for.
const DEATH: usize = 4;
const HANG: usize = 40;
/// A fault that shows in this opset is neither one of history nor of an opset that is newer than the runtime.
const SETTLED_OPSET: u32 = 22;
/// Redrawn cases that are tried for each purpose.
const REDRAWN: usize = 6;

pub(super) struct Shrinker<'a, 'b> {
    trials: &'a mut Trials<'b>,
    pub(super) best: Problem,
    pub(super) fault: Fault,
    needs: BTreeSet<Feature>,
    /// The faults of the cases that were run, by their text.
    seen: HashMap<String, Option<Fault>>,
    runs_left: usize,
}

impl<'a, 'b> Shrinker<'a, 'b> {
    pub(super) fn new(trials: &'a mut Trials<'b>, best: Problem, fault: Fault, runs: usize) -> Self {
        Self { trials, best, fault, needs: BTreeSet::new(), seen: HashMap::new(), runs_left: runs }
    }

    pub(super) fn limit(&mut self, runs: usize) {
        self.runs_left = self.runs_left.min(runs);
    }

    pub(super) fn cause(&self) -> Cause {
        let needs = self.needs.intersection(&self.best.case.features()).cloned().collect();
        Cause { operators: self.best.case.operators(), needs, symptom: self.fault.symptom.clone() }
    }

    /// The problem and its fault, if it has one. There is nothing if it is not valid, or no run is left.
    fn run(&mut self, case: &Case) -> Option<(Problem, Option<Fault>)> {
        if self.runs_left == 0 || !case.nodes.iter().all(|node| self.trials.scope.admits(node)) {
            return None;
        }
        let problem = Problem::new(case).ok()?;
        let text = serde_json::to_string(&problem.case).ok()?;
        if let Some(known) = self.seen.get(&text) {
            return Some((problem, known.clone()));
        }
        let verdict = self.trials.run(&problem);
        self.runs_left = self.runs_left.saturating_sub(match &verdict {
            None => usize::MAX,
            Some(Verdict::Failed(Fault { symptom: Symptom::Died, .. })) => DEATH,
            Some(Verdict::Failed(Fault { symptom: Symptom::Hung, .. })) => HANG,
            _ => 1,
        });
        let fault = match verdict? {
            Verdict::Passed => None,
            Verdict::Declined(_) => return None,
            Verdict::Failed(fault) => Some(fault),
        };
        self.seen.insert(text, fault.clone());
        Some((problem, fault))
    }

    /// Whether a case shows no serious fault, and none like ours.
    fn is_clear(&self, fault: Option<&Fault>) -> bool {
        fault.is_none_or(|fault| fault.severity == Severity::Precision && !fault.is_like(&self.fault))
    }

    /// Takes the case if it fails alike and still needs the modes that were needed. Without that second test, it could
    /// slip to another fault of the same operator.
    fn adopt(&mut self, case: &Case) -> bool {
        let Some((problem, Some(fault))) = self.run(case) else { return false };
        if !fault.is_like(&self.fault) {
            return false;
        }
        for mode in self.needs.clone().iter().filter(|feature| feature.part == Part::Mode) {
            let plainer = edits::without(&problem.case, mode);
            if self.run(&plainer).is_some_and(|(_, other)| other.is_some_and(|it| it.severity.is_serious())) {
                return false;
            }
        }
        (self.best, self.fault) = (problem, fault);
        true
    }

    /// As [`adopt`](Self::adopt), but a wrong value gets more chances to show.
    fn adopt_on_any_data(&mut self, case: &Case, kinds: &[Kind]) -> bool {
        let may_hide = self.fault.symptom == Symptom::Values && self.fault.severity.is_serious();
        self.adopt(case)
            || may_hide && kinds.iter().zip(1..).any(|(&kind, seed)| self.adopt(&case.with_data(kind, seed)))
    }

    /// Moves to a serious fault if the same nodes have one away from the corner.
    pub(super) fn leave_corner(&mut self) {
        if self.fault.reason.is_some() && self.fault.severity != Severity::Precision {
            // A later opset may settle what this one leaves open.
            let opset = SETTLED_OPSET.min(self.trials.scope.newest_opset);
            let later = self.best.case.edited(|node| node.opset = node.opset.max(opset));
            let start = if Problem::new(&later).is_ok() { later } else { self.best.case.clone() };
            for case in edits::ordinary(&start) {
                if let Some((problem, Some(fault))) = self.run(&case)
                    && fault.reason.is_none()
                {
                    (self.best, self.fault) = (problem, fault);
                    return;
                }
            }
        }
    }

    /// Takes away every node and feature that the fault can do without. Those of `known` faults go first, so that
    /// another fault in the same case comes to light.
    pub(super) fn isolate(&mut self, known: &[Cause]) {
        let fewer = |case: &Case| {
            let alone = case.nodes.iter().cloned().map(Case::of);
            Vec::from_iter(alone.chain((0..case.nodes.len()).map(|index| case.without_node(index))))
        };
        while self.best.steps.len() > 1
            && fewer(&self.best.case).iter().any(|case| self.adopt_any_fault(case))
        {}

        self.move_to(SETTLED_OPSET);
        let mut features = Vec::from_iter(self.best.case.features());
        let is_known = |feature: &Feature| known.iter().any(|cause| cause.needs.contains(feature));
        features.sort_by_key(|feature| (feature.part != Part::Mode, !is_known(feature)));
        // One feature may be invalid without another, so those that are left get a second turn.
        for is_last_turn in [false, true] {
            for feature in &features {
                if self.best.case.features().contains(feature) && !self.needs.contains(feature) {
                    self.try_without(feature, is_last_turn);
                }
            }
        }
    }

    /// A node's own fault may look different once the nodes round it are gone.
    fn adopt_any_fault(&mut self, case: &Case) -> bool {
        let cases = [case.clone(), case.with_data(Kind::Exact, 1), case.with_data(Kind::Unit, 2)];
        let found = cases.iter().find_map(|case| match self.run(case)? {
            (problem, Some(fault)) if fault.severity.is_serious() && fault.reason.is_none() => {
                Some((problem, fault))
            }
            _ => None,
        });
        found.map(|found| (self.best, self.fault) = found).is_some()
    }

    fn try_without(&mut self, feature: &Feature, may_redraw: bool) {
        let plainer = edits::without(&self.best.case, feature);
        let mut cases = vec![plainer.clone()];
        if may_redraw && feature.part != Part::Type && Problem::new(&plainer).is_err() {
            let redrawn = edits::redrawn(&self.best.case, &self.trials.scope).into_iter().rev();
            let mut wanted = self.best.case.features();
            wanted.remove(feature);
            let suits = |case: &Case| case.features() == wanted && Problem::new(case).is_ok();
            cases = redrawn.filter(suits).take(REDRAWN / 2).collect();
        }
        let mut is_needed = false;
        for case in cases {
            if self.adopt_on_any_data(&case, &[Kind::Unit, Kind::Exact]) {
                return;
            }
            is_needed |= match self.run(&case) {
                Some((_, fault)) if self.is_clear(fault.as_ref()) => true,
                // Without it the case fails in another way, so it is no part of what is at fault.
                Some((problem, Some(fault))) if self.may_become(&fault) => {
                    (self.best, self.fault) = (problem, fault);
                    return;
                }
                _ => false,
            };
        }
        if is_needed {
            self.needs.insert(feature.clone());
        }
    }

    fn may_become(&self, other: &Fault) -> bool {
        let has_no_mode = self.needs.iter().all(|feature| feature.part != Part::Mode);
        has_no_mode
            && [&self.fault, other].iter().all(|fault| fault.severity.is_serious() && fault.reason.is_none())
    }

    /// Makes the case as small as the runs that are left allow.
    pub(super) fn minimise(&mut self) {
        let (features, measure) = (self.best.case.features(), self.best.case.measure());
        let redrawn = edits::redrawn(&self.best.case, &self.trials.scope).into_iter();
        let alike = redrawn.filter(|case| case.features() == features && case.measure() < measure);
        alike.filter(|case| Problem::new(case).is_ok()).take(REDRAWN).any(|case| self.adopt(&case));
        // Going on from the last step that worked spares the steps before it, which have just failed.
        let (mut next, mut reseeds) = (0, &[][..]);
        while self.runs_left > 0 {
            let (cases, measure) = (edits::smaller(&self.best.case), self.best.case.measure());
            let mut order = (0..cases.len()).map(|step| (next + step) % cases.len());
            let is_smaller =
                |case: &Case| Problem::new(case).is_ok_and(|problem| problem.case.measure() < measure);
            let kind = self.best.case.nodes[0].data.kind();
            let kinds = Vec::from_iter(reseeds.iter().map(|()| kind));
            let works = |&at: &usize| {
                let case = &cases[at];
                case.measure() < measure
                    && is_smaller(case)
                    && match case.nodes[0].data.kind() == kind {
                        true => self.adopt_on_any_data(case, &kinds),
                        false => self.adopt(case),
                    }
            };
            match order.find(works) {
                Some(at) => next = at,
                None if reseeds.is_empty() => reseeds = &[(); 3],
                None => break,
            }
        }
        if self.fault.severity.is_serious() && !self.seen.is_empty() {
            self.runs_left += 2 * (1 + self.needs.len());
            let since =
                self.best.case.nodes.iter().map(|node| schema(node).since()).max().unwrap_or(SETTLED_OPSET);
            let _ = self.move_to(SETTLED_OPSET) || self.move_to(since);
        }
    }

    fn move_to(&mut self, opset: u32) -> bool {
        let case = self.best.case.edited(|node| node.opset = opset);
        opset <= self.trials.scope.newest_opset && (case == self.best.case || self.adopt(&case))
    }
}
