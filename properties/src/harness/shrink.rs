//! Shrinks a failing case until no part of it can be made simpler.
//!
//! proptest goes first, since it keeps dependent fields in step. But it visits each field once, and a smaller tile
//! count often lets a size that it has already left shrink again. So the case's fields are then edited, singly, in
//! pairs and with fresh data, until nothing changes.
//!
//! That can stop at a case that is simple but not small: seven elements, because one in a hundred values shows the
//! fault, or a long sum, because only a forced plan splits a short one. So last come random edits that lower a size,
//! redraw the data, and may give one option any other value or tighten a memory budget. No case is tried twice, and all
//! runs are counted, so this ends.
//!
//! Before all that, unusual data is swapped for ordinary data if the case still fails. Once the sizes have fallen it
//! may be too late, and the report would blame a NaN for what is wrong with every number.

use std::collections::HashSet;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::erased::{AnyCase, Erased, Tree};
use super::failure::{Kind, Signature};
use super::fields::{self, Field, integer};
use super::ranges::{Ranges, SEEDS};
use super::severity::Severity;
use super::{Failure, saved};
use crate::data;

/// Runs allowed to the first stage; the property limits the second. Counts rather than times, so that every host gives
/// the same report.
const PROPTEST_RUNS: usize = 500;
/// Random edits, whose runs count among the second stage's, and the data seeds that they draw from.
const RANDOM_EDITS: usize = 2000;
const RANDOM_SEEDS: usize = 1000;
/// The most cases tried on the way from the simplest case to one that does not end.
const ASCENT: usize = 200;
/// The data that a reader expects, the easiest first.
const ORDINARY: [data::Kind; 4] =
    [data::Kind::Exact, data::Kind::Unit, data::Kind::Positive, data::Kind::Moderate];

/// What a shrink must keep, besides the failure's signature.
#[derive(Clone)]
pub(super) struct Aim {
    /// The pointers of options that keep their variant.
    pub(super) options: Vec<String>,
    /// No other failure will be reported, so this one may give way to a plainer one in the same output.
    pub(super) is_only_report: bool,
}

pub(super) trait Runner {
    /// Checks a case whose file is `text`, unless no more runs can be afforded.
    fn run(&self, case: &dyn AnyCase, text: &str) -> Option<Result<(), Failure>>;
}

pub(super) fn minimise(
    property: &dyn Erased,
    tree: Tree,
    failure: &Failure,
    aim: &Aim,
    runner: &dyn Runner,
) -> Value {
    let mut shrinker = Shrinker {
        property,
        runner,
        aim,
        signature: failure.signature(),
        tried: HashSet::from([tree.current().text()]),
        best: tree.current().value(),
        random: ChaCha8Rng::seed_from_u64(0),
        random_edits_left: RANDOM_EDITS,
        runs_left: PROPTEST_RUNS.min(property.edit_runs() / 2),
        halted: false,
    };
    if failure.is_endless() {
        shrinker.ascend(tree);
    } else {
        shrinker.descend(tree);
    }

    shrinker.runs_left = property.edit_runs();
    let ranges = Ranges::learn(property);
    while shrinker.by_property()
        || shrinker.singly(&ranges)
        || shrinker.together(&ranges)
        || shrinker.at_random(&ranges)
    {}
    shrinker.best
}

struct Shrinker<'a> {
    property: &'a dyn Erased,
    runner: &'a dyn Runner,
    aim: &'a Aim,
    signature: Signature,
    best: Value,
    tried: HashSet<String>,
    random: ChaCha8Rng,
    random_edits_left: usize,
    runs_left: usize,
    halted: bool,
}

impl Shrinker<'_> {
    fn exhausted(&self) -> bool {
        self.runs_left == 0 || self.halted
    }

    /// Takes `candidate` as the best case if it is valid, is no less ordinary, and fails in the same way.
    fn adopt(&mut self, candidate: Value) -> bool {
        let Ok(case) = self.property.parse(&candidate) else { return false };
        let text = case.text();
        let candidate = saved::case_in(&text);
        let keeps = |option: &String| {
            fields::variant_at(&candidate, option) == fields::variant_at(&self.best, option)
        };
        if self.exhausted()
            || !self.aim.options.iter().all(keeps)
            || (!is_ordinary(&candidate) && is_ordinary(&self.best))
            || !self.tried.insert(text.clone())
            || case.validate().is_err()
        {
            return false;
        }
        self.runs_left -= 1;
        let result = self.runner.run(&*case, &text);
        self.halted = result.is_none();
        let Some(Err(failure)) = result else { return false };
        let signature = failure.signature();
        let fits = signature == self.signature || self.gives_way_to(&signature, &candidate);
        if fits {
            (self.best, self.signature) = (candidate, signature);
        }
        fits
    }

    /// An error may grow but never fade, and a NaN that needs unusual data yields to a gross error that does not.
    fn gives_way_to(&self, other: &Signature, candidate: &Value) -> bool {
        let (Kind::Wrong(from), Kind::Wrong(to)) = (self.signature.kind, other.kind) else { return false };
        let plainer = match from {
            Severity::NotFinite => {
                to == Severity::Gross && is_ordinary(candidate) && !is_ordinary(&self.best)
            }
            _ => from < to && to <= Severity::Gross,
        };
        plainer && self.aim.is_only_report && other.words == self.signature.words
    }

    /// Gives the case ordinary data if it still fails then, and says which: a pointer and its new value.
    fn make_ordinary(&mut self) -> Vec<(String, Value)> {
        let base = self.best.clone();
        let unusual: Vec<Field> = fields::walk(&base).into_iter().filter(is_unusual_data).collect();
        let choices =
            (0..SEEDS).flat_map(|seed| ORDINARY.map(|kind| json!(data::Data::new(kind, seed as u32))));
        let mut edits = choices.map(|data| {
            unusual.iter().map(|field| (field.pointer.clone(), data.clone())).collect::<Vec<_>>()
        });
        edits.find(|edits| self.adopt(edited(&base, edits))).unwrap_or_default()
    }

    /// proptest's own search, on ordinary data if that will do.
    fn descend(&mut self, mut tree: Tree) {
        let ordinary = self.make_ordinary();
        let mut moved = tree.simplify();
        while moved && !self.exhausted() {
            let case = edited(&tree.current().value(), &ordinary);
            moved = if case == self.best || self.adopt(case) { tree.simplify() } else { tree.complicate() };
        }
    }

    /// For a failure that is slow to show. It comes up from the simplest case, so that only one run fails.
    fn ascend(&mut self, mut tree: Tree) {
        let mut path = Vec::new();
        while tree.simplify() {
            path.push(tree.current().value());
        }
        path.dedup();
        let stride = path.len().div_ceil(ASCENT).max(1);
        path.into_iter().rev().step_by(stride).any(|case| self.adopt(case));
    }

    fn by_property(&mut self) -> bool {
        let mut cases = Vec::new();
        if let Ok(best) = self.property.parse(&self.best) {
            best.simpler(&mut |case| cases.push(case.value()));
        }
        cases.into_iter().any(|case| self.adopt(case))
    }

    /// One sweep over the fields, taking each as far as it will go.
    fn singly(&mut self, ranges: &Ranges) -> bool {
        let (mut next, mut improved) = (0, false);
        while !self.exhausted() {
            let base = self.best.clone();
            let all = fields::walk(&base);
            let Some(field) = all.get(next) else { break };
            let mut edits = ranges.simpler(&base, field).into_iter();
            if edits.any(|value| self.adopt(fields::with(&base, &field.pointer, value))) {
                improved = true;
            } else {
                next += 1;
            }
        }
        improved
    }

    /// Edits two fields at once, for sizes that must agree; then one field and the seed, for failures that need
    /// certain data.
    fn together(&mut self, ranges: &Ranges) -> bool {
        let base = self.best.clone();
        let (seeds, others): (Vec<_>, Vec<_>) = fields::walk(&base).into_iter().partition(Field::is_seed);
        let mut edits = Vec::new();
        for field in &others {
            let values = ranges.simpler(&base, field);
            let boldest_and_mildest =
                values.iter().enumerate().filter(|(i, _)| *i < 3 || i + 1 == values.len());
            edits.extend(boldest_and_mildest.map(|(_, value)| (field.pointer.as_str(), value.clone())));
        }
        let reseeds =
            seeds.iter().flat_map(|field| (0..SEEDS).map(|seed| (field.pointer.as_str(), seed.into())));
        let partners: Vec<(&str, Value)> = edits.iter().cloned().chain(reseeds).collect();
        edits.iter().enumerate().any(|(i, (pointer, value))| {
            let edited = fields::with(&base, pointer, value.clone());
            let nested = |other: &str| format!("{other}/").starts_with(&format!("{pointer}/"));
            let mut partners = partners[i + 1..].iter().filter(|(other, _)| !nested(other));
            !self.exhausted()
                && partners.any(|(other, value)| self.adopt(fields::with(&edited, other, value.clone())))
        })
    }

    /// Lowers one size and redraws the data. Every other time, it also gives one option a value from the strategy, or
    /// tightens a budget.
    fn at_random(&mut self, ranges: &Ranges) -> bool {
        let base = self.best.clone();
        let (seeds, others): (Vec<_>, Vec<_>) = fields::walk(&base).into_iter().partition(Field::is_seed);
        let (mut lowerings, mut options, mut budgets) = (Vec::new(), Vec::new(), Vec::new());
        for field in &others {
            let edit = |value| (&field.pointer, value);
            if field.is_budget() && integer(field.value).is_some() {
                budgets.extend(ranges.simpler(&base, field).into_iter().map(edit));
            } else if field.value.is_array() || integer(field.value).is_some() {
                lowerings.extend(ranges.simpler(&base, field).into_iter().map(edit));
            } else if field.variant().is_some() || !field.value.is_object() {
                options.extend(ranges.others(field).map(edit));
            }
        }
        let to_beat = sizes(&base);
        // A case that is still long is slow to run, and gets fewer. The price is odd, so the two kinds still alternate.
        let price = 1 + 2 * to_beat.first().map_or(0, |&longest| longest.min(1 << 17) as usize / 2048);
        while self.random_edits_left > 0 && !lowerings.is_empty() && !self.exhausted() {
            self.random_edits_left = self.random_edits_left.saturating_sub(price);
            let tightens = self.random_edits_left.is_multiple_of(4) && budgets.len() > 1;
            let partners = if tightens { &budgets } else { &options };
            let has_partner = self.random_edits_left.is_multiple_of(2) && !partners.is_empty();
            let mut below = |count: usize| self.random.next_u32() as usize % count;
            let mut candidate = base.clone();
            for edits in [&lowerings].into_iter().chain(has_partner.then_some(partners)) {
                let (pointer, value) = &edits[below(edits.len())];
                candidate = fields::with(&candidate, pointer, value.clone());
            }
            for seed in &seeds {
                candidate = fields::with(&candidate, &seed.pointer, below(RANDOM_SEEDS).into());
            }
            if sizes(&candidate) < to_beat && self.adopt(candidate) {
                return true;
            }
        }
        false
    }
}

fn is_unusual_data(field: &Field) -> bool {
    field.data().is_some_and(|data| !ORDINARY.contains(&data.kind()))
}

fn is_ordinary(case: &Value) -> bool {
    !fields::walk(case).iter().any(is_unusual_data)
}

fn edited(case: &Value, edits: &[(String, Value)]) -> Value {
    edits.iter().fold(case.clone(), |case, (pointer, value)| fields::with(&case, pointer, value.clone()))
}

/// A case's integers, seeds and budgets aside, and its lists' lengths. The largest is first, so it counts most in a comparison.
fn sizes(case: &Value) -> Vec<u128> {
    let of_field = |field: &Field| match field.value {
        _ if field.is_seed() || field.is_budget() => None,
        Value::Array(items) => Some(items.len() as u128),
        value => integer(value).map(i128::unsigned_abs),
    };
    let mut sizes: Vec<_> = fields::walk(case).iter().filter_map(of_field).collect();
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    sizes
}
