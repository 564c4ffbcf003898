//! The simpler values that each field of a case can take, learnt from the property's strategy.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::erased::{Erased, Generator};
use super::fields::{self, Field, integer};

/// Cases drawn to learn the range of each field, and how many of them are taken down to their simplest.
const SAMPLES: u64 = 512;
const SIMPLIFIED_SAMPLES: u64 = 8;
/// Values kept of each field, for random edits.
const EXAMPLES: usize = 32;
/// Data seeds tried on a smaller case that passes with the present one.
pub(super) const SEEDS: u64 = 8;
/// Failures are not monotone in a size, so within this distance of its least value every smaller one is tried.
const EXHAUSTIVE: i128 = 64;

/// What the strategy gives each field, so that shrinking does not make up a case of 0 tiles.
pub(super) struct Ranges<'a> {
    property: &'a dyn Erased,
    fields: HashMap<String, FieldRange>,
}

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

impl<'a> Ranges<'a> {
    pub(super) fn learn(property: &'a dyn Erased) -> Self {
        let generator = Generator::new(property);
        let mut ranges = HashMap::<String, FieldRange>::new();
        for index in 0..SAMPLES {
            let mut tree = generator.tree(0, index);
            while index < SIMPLIFIED_SAMPLES && tree.simplify() {}
            for field in fields::walk(&tree.current().value()) {
                ranges.entry(field.name.clone()).or_default().include(&field);
            }
        }
        Self { property, fields: ranges }
    }

    /// Some other values that the strategy gives `field`.
    pub(super) fn others(&self, field: &Field) -> impl Iterator<Item = Value> {
        let examples = self.fields.get(&field.name).into_iter().flat_map(|range| &range.examples);
        examples.filter(|&example| example != field.value).cloned()
    }

    /// Simpler values for `field`, the simplest first.
    pub(super) fn simpler(&self, case: &Value, field: &Field) -> Vec<Value> {
        let Some(range) = self.fields.get(&field.name) else { return Vec::new() };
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
                    let earlier =
                        variants(self.property, case, field).into_iter().take_while(|name| name != variant);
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
fn variants(property: &dyn Erased, case: &Value, field: &Field) -> Vec<String> {
    let probe = fields::with(case, &field.pointer, "?".into());
    let message = property.parse(&probe).err().unwrap_or_default();
    let (_, listed) = message.split_once("unknown variant `?`").unwrap_or_default();
    listed.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}
