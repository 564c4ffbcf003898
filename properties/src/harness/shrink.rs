//! Shrinks a failing case until no part of it can be made simpler.
//!
//! proptest goes first, since it keeps dependent fields in step. But it visits each field once, and a smaller tile
//! count often lets a size that it has already left shrink again. So the case's fields are then edited, singly, in
//! pairs and with fresh data, until nothing changes.
//!
//! That can stop at a case that is simple but not small: seven elements, because one in a hundred values shows the
//! fault, or a long sum, because only a forced plan splits a short one. So last come random edits that lower a size,
//! redraw the data, and may give one option any other value. No case is tried twice, and all runs are counted, so this
//! ends.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};

use proptest::strategy::ValueTree;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use serde_json::Value;

use super::failure::catching;
use super::fields::{self, Field};
use super::property::generate;
use super::{Check, Failure, Property};

/// Runs allowed to each of the two stages. Counts rather than times, so that every host gives the same report.
const PROPTEST_RUNS: usize = 500;
const EDIT_RUNS: usize = 7000;
/// Random edits, whose runs count among the second stage's, and the data seeds that they draw from.
const RANDOM_EDITS: usize = 2000;
const RANDOM_SEEDS: usize = 1000;
/// Cases drawn to learn the range of each field, and how many of them are taken down to their simplest.
const SAMPLES: u64 = 512;
const SIMPLIFIED_SAMPLES: u64 = 8;
/// Values kept of each field, for random edits.
const EXAMPLES: usize = 32;
/// Data seeds tried on a smaller case that passes with the present one.
const SEEDS: u64 = 8;
/// Failures are not monotone in a size, so within this distance of its least value every smaller one is tried.
const EXHAUSTIVE: i128 = 64;

pub(super) fn minimise<P: Property>(
    property: &P,
    mut tree: impl ValueTree<Value = P::Case>,
    failure: &Failure,
    stop: &AtomicBool,
) -> P::Case {
    let first = fields::to_value(&tree.current());
    let mut shrinker = Shrinker {
        property,
        signature: failure.signature(),
        tried: HashSet::from([first.to_string()]),
        best: first,
        random: ChaCha8Rng::seed_from_u64(0),
        random_edits_left: RANDOM_EDITS,
        runs_left: PROPTEST_RUNS,
        stop,
    };
    let mut moved = tree.simplify();
    while moved && !shrinker.exhausted() {
        let case = fields::to_value(&tree.current());
        moved =
            if case == shrinker.best || shrinker.adopt(case) { tree.simplify() } else { tree.complicate() };
    }

    shrinker.runs_left = EDIT_RUNS;
    let ranges = Ranges::learn(property);
    while shrinker.by_property()
        || shrinker.singly(&ranges)
        || shrinker.together(&ranges)
        || shrinker.at_random(&ranges)
    {}
    shrinker.case()
}

struct Shrinker<'a, P> {
    property: &'a P,
    signature: String,
    best: Value,
    tried: HashSet<String>,
    random: ChaCha8Rng,
    random_edits_left: usize,
    runs_left: usize,
    stop: &'a AtomicBool,
}

impl<P: Property> Shrinker<'_, P> {
    fn case(&self) -> P::Case {
        fields::from_value(&self.best).expect("a case survives a round trip through JSON")
    }

    fn exhausted(&self) -> bool {
        self.runs_left == 0 || self.stop.load(Ordering::Relaxed)
    }

    /// Takes `candidate` as the best case if it is valid and fails in the same way.
    fn adopt(&mut self, candidate: Value) -> bool {
        let Ok(case) = fields::from_value(&candidate) else { return false };
        let candidate = fields::to_value(&case);
        if self.exhausted()
            || !self.tried.insert(candidate.to_string())
            || self.property.validate(&case).is_err()
        {
            return false;
        }
        self.runs_left -= 1;
        let result = catching(|| self.property.check(&case, &mut Check::default()));
        let fails = result.is_err_and(|failure| failure.signature() == self.signature);
        if fails {
            self.best = candidate;
        }
        fails
    }

    fn by_property(&mut self) -> bool {
        self.property.simpler(&self.case()).iter().any(|case| self.adopt(fields::to_value(case)))
    }

    /// One sweep over the fields, taking each as far as it will go.
    fn singly(&mut self, ranges: &Ranges) -> bool {
        let (mut next, mut improved) = (0, false);
        while !self.exhausted() {
            let base = self.best.clone();
            let all = fields::walk(&base);
            let Some(field) = all.get(next) else { break };
            let mut edits = ranges.simpler::<P>(&base, field).into_iter();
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
            let values = ranges.simpler::<P>(&base, field);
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

    /// Lowers one size and redraws the data. Every other time, it also gives one option a value from the strategy.
    fn at_random(&mut self, ranges: &Ranges) -> bool {
        let base = self.best.clone();
        let (seeds, others): (Vec<_>, Vec<_>) = fields::walk(&base).into_iter().partition(Field::is_seed);
        let (mut lowerings, mut options) = (Vec::new(), Vec::new());
        for field in &others {
            let edit = |value| (&field.pointer, value);
            if field.value.is_array() || integer(field.value).is_some() {
                lowerings.extend(ranges.simpler::<P>(&base, field).into_iter().map(edit));
            } else if field.variant().is_some() || !field.value.is_object() {
                options.extend(ranges.others(field).map(edit));
            }
        }
        let to_beat = sizes(&base);
        while self.random_edits_left > 0 && !lowerings.is_empty() && !self.exhausted() {
            self.random_edits_left -= 1;
            let changes_an_option = self.random_edits_left.is_multiple_of(2) && !options.is_empty();
            let mut below = |count: usize| self.random.next_u32() as usize % count;
            let mut candidate = base.clone();
            for edits in [&lowerings].into_iter().chain(changes_an_option.then_some(&options)) {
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

/// A case's integers, seeds aside, and its lists' lengths. The largest is first, so it counts most in a comparison.
fn sizes(case: &Value) -> Vec<u128> {
    let of_field = |field: &Field| match field.value {
        _ if field.is_seed() => None,
        Value::Array(items) => Some(items.len() as u128),
        value => integer(value).map(i128::unsigned_abs),
    };
    let mut sizes: Vec<_> = fields::walk(case).iter().filter_map(of_field).collect();
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    sizes
}

/// What the strategy gives each field, so that shrinking does not make up a case of 0 tiles.
struct Ranges(HashMap<String, FieldRange>);

#[derive(Default)]
struct FieldRange {
    /// The integer nearest to 0.
    integer: Option<i128>,
    /// The first float seen, which is that of the simplest case.
    float: Option<f64>,
    shortest: Option<usize>,
    /// The briefest example of each variant.
    variants: BTreeMap<String, Value>,
    /// Which of `null`, `false` and 1.0 occur.
    plain: Vec<Value>,
    /// The first few distinct values.
    examples: Vec<Value>,
}

fn integer(value: &Value) -> Option<i128> {
    value.as_number()?.as_i128()
}

impl Ranges {
    fn learn<P: Property>(property: &P) -> Self {
        let strategy = property.strategy();
        let mut ranges = HashMap::<String, FieldRange>::new();
        for index in 0..SAMPLES {
            let mut tree = generate(&strategy, property.name(), 0, index);
            while index < SIMPLIFIED_SAMPLES && tree.simplify() {}
            for field in fields::walk(&fields::to_value(&tree.current())) {
                ranges.entry(field.name.clone()).or_default().include(&field);
            }
        }
        Self(ranges)
    }

    /// Some other values that the strategy gives `field`.
    fn others(&self, field: &Field) -> impl Iterator<Item = Value> {
        let examples = self.0.get(&field.name).into_iter().flat_map(|range| &range.examples);
        examples.filter(|&example| example != field.value).cloned()
    }

    /// Simpler values for `field`, the simplest first.
    fn simpler<P: Property>(&self, case: &Value, field: &Field) -> Vec<Value> {
        let Some(range) = self.0.get(&field.name) else { return Vec::new() };
        let mut ladder: Vec<Value> = range.plain.iter().filter(|plain| plain.is_null()).cloned().collect();
        match field.value {
            Value::Number(seed) if field.is_seed() => {
                ladder.extend((0..SEEDS.min(seed.as_u64().unwrap_or(0))).map(Value::from));
            }
            Value::Number(number) if !number.is_f64() => {
                let smaller = integer(field.value).zip(range.integer).map(|(from, to)| towards(from, to));
                let numbers = smaller.into_iter().flatten().filter_map(serde_json::Number::from_i128);
                ladder.extend(numbers.map(Value::Number));
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {
                ladder.extend(range.float.map(Value::from));
                ladder.extend(range.plain.iter().cloned());
            }
            Value::Array(items) => ladder.extend(shortened(items, range.shortest.unwrap_or(0))),
            Value::String(_) | Value::Object(_) => {
                if let Some(variant) = field.variant() {
                    let earlier = variants::<P>(case, field).into_iter().take_while(|name| name != variant);
                    ladder.extend(earlier.filter_map(|name| range.variants.get(&name).cloned()));
                }
            }
        }
        ladder.into_iter().take_while(|value| value != field.value).collect()
    }
}

impl FieldRange {
    fn include(&mut self, field: &Field) {
        let value = field.value;
        if self.examples.len() < EXAMPLES && !self.examples.contains(value) {
            self.examples.push(value.clone());
        }
        if let Some(integer) = integer(value) {
            self.integer = self.integer.into_iter().chain([integer]).min_by_key(|integer| integer.abs());
        } else if let Some(items) = value.as_array() {
            self.shortest = self.shortest.into_iter().chain([items.len()]).min();
        } else if let Some(variant) = field.variant() {
            let example = self.variants.entry(variant.to_owned()).or_insert_with(|| value.clone());
            if value.to_string().len() < example.to_string().len() {
                *example = value.clone();
            }
        } else {
            self.float = self.float.or(value.as_f64());
            if (value.is_null() || *value == false || *value == 1.0) && !self.plain.contains(value) {
                self.plain.push(value.clone());
            }
        }
    }
}

/// Integers from `to` up to but not including `from`: all of them if they are few, else ever shorter leaps.
fn towards(from: i128, to: i128) -> Vec<i128> {
    if from.abs() <= to.abs() {
        return Vec::new();
    }
    let distance = (from - to).abs();
    let near = 0..if distance <= EXHAUSTIVE { distance } else { 4 };
    let leaps =
        (0..distance.ilog2()).rev().map(|bit| distance - (1 << bit)).filter(|_| distance > EXHAUSTIVE);
    near.chain(leaps).map(|offset| to + offset * (from - to).signum()).collect()
}

/// `items` without a run of them, long runs first.
fn shortened(items: &[Value], shortest: usize) -> Vec<Value> {
    let spare = items.len().saturating_sub(shortest);
    let runs = std::iter::successors(Some(spare), |run| Some(run / 2)).take_while(|&run| run > 0);
    let cuts =
        runs.flat_map(|run| (0..=items.len() - run).step_by(run).map(move |start| (start, start + run)));
    cuts.map(|(start, end)| [&items[..start], &items[end..]].concat().into()).collect()
}

/// The variants of the enum at `field` in the order declared, which serde lists when it meets an unknown one.
fn variants<P: Property>(case: &Value, field: &Field) -> Vec<String> {
    let probe = fields::with(case, &field.pointer, "?".into());
    let message =
        fields::from_value::<P::Case>(&probe).err().map(|error| error.to_string()).unwrap_or_default();
    let listed = message.strip_prefix("unknown variant `?`").unwrap_or_default();
    listed.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}
