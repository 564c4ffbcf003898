//! A model as a list of steps. Every list is valid, since each step adapts whatever it is given.

use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::{Just, Strategy, prop_oneof};
use proptest::strategy::Union;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::MAX_RANK;
use crate::data::{Data, Kind};
use crate::ops::{Chosen, Form};
use crate::{Float, strategy};

const MAX_STEPS: usize = 64;
/// A step cuts its operand down to this many elements, so that sizes cannot compound.
pub(super) const MAX_ELEMENTS: usize = 96;

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub(super) enum Op {
    Form(Chosen),
    Wiring(Wiring),
}

/// The steps that are no op's form.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum Wiring {
    /// Starts a branch from a new source, which may be a constant for the compiler to fold.
    Source,
    /// The `steps` before this one, `times` more, on operands of the same types. Their weights may be `shared`.
    Repeat { steps: usize, times: usize, shared: bool },
}

/// As one enum, with the forms' variants first.
impl<'de> Deserialize<'de> for Op {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const WIRING: [&str; 2] = ["source", "repeat"];
        static NAMES: LazyLock<Vec<&str>> =
            LazyLock::new(|| Form::all().iter().map(|form| form.name).chain(WIRING).collect());
        let saved = serde_json::Value::deserialize(deserializer)?;
        if WIRING.contains(&Chosen::parts::<D::Error>(&saved)?.0) {
            return Wiring::deserialize(saved).map(Self::Wiring).map_err(D::Error::custom);
        }
        Chosen::read(&saved, &NAMES).map(Self::Form)
    }
}

/// Where a step's further operands come from.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Operand {
    Input,
    Weight,
    Constant,
    /// A weight that another step reads too, if there is one.
    SharedWeight,
    /// The result this many steps before the latest.
    Result(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    pub(super) op: Op,
    /// The first operand is the result this many steps before the latest.
    pub(super) back: usize,
    pub(super) others: Operand,
    /// Settles axes, sizes and attributes, in turn. Those that are missing are 0, which is the plainest.
    pub(super) choices: Vec<usize>,
    pub(super) anchored: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Recipe {
    /// Of the first input.
    pub(super) dtype: Float,
    pub(super) shape: Vec<usize>,
    pub(super) steps: Vec<Step>,
    /// Whether roots, logarithms, powers and quotients may meet operands outside their domains.
    pub(super) wild: bool,
    pub(super) data: Data,
}

impl Recipe {
    pub(super) fn any(
        wild: impl Strategy<Value = bool>,
        kinds: impl Strategy<Value = Kind>,
    ) -> impl Strategy<Value = Self> {
        let shape = prop_oneof![3 => vec(1..6usize, 1..5), 1 => strategy::shape(4, MAX_ELEMENTS)];
        (strategy::working_float(), shape, vec(step(op()), 1..10), wild, Data::of(kinds))
            .prop_map(|(dtype, shape, steps, wild, data)| Self { dtype, shape, steps, wild, data })
    }

    /// Likewise, with a few steps of these forms put among the others.
    pub(super) fn with_more_of(
        names: &[&str],
        wild: impl Strategy<Value = bool>,
        kinds: impl Strategy<Value = Kind>,
    ) -> impl Strategy<Value = Self> {
        let forms = Form::all().iter().filter(|form| names.contains(&form.name));
        let op = Union::new(forms.map(|form| form.any_setting().prop_map(Op::Form)));
        (Self::any(wild, kinds), vec((step(op), 0..10usize), 1..4)).prop_map(|(mut recipe, more)| {
            for (step, place) in more {
                recipe.steps.insert(place.min(recipe.steps.len()), step);
            }
            recipe
        })
    }

    pub(super) fn validate(&self) -> Result<(), String> {
        let repeats = |step: &Step| match step.op {
            Op::Wiring(Wiring::Repeat { steps, times, .. }) => steps.saturating_mul(times).max(times),
            _ => 1,
        };
        if self.steps.iter().map(repeats).fold(0, usize::saturating_add) > 2 * MAX_STEPS
            || self.steps.len() > MAX_STEPS
        {
            return Err(format!("a model may have {MAX_STEPS} steps, and twice that with their repeats"));
        }
        if self.shape.len() > MAX_RANK || strategy::volume(&self.shape) > 1 << 12 {
            return Err(format!("{:?} has more than {MAX_RANK} axes or 4096 elements", self.shape));
        }
        Ok(())
    }

    /// The recipes with one step cut out, whose readers then read what it read.
    pub(super) fn without_a_step(&self) -> impl Iterator<Item = Self> {
        (0..self.steps.len()).rev().map(|cut| {
            let mut shorter = self.clone();
            let removed = shorter.steps.remove(cut);
            for (between, step) in shorter.steps[cut..].iter_mut().enumerate() {
                let rewire = |back: &mut usize| match (*back).cmp(&between) {
                    std::cmp::Ordering::Less => {}
                    std::cmp::Ordering::Equal => *back = back.saturating_add(removed.back),
                    std::cmp::Ordering::Greater => *back -= 1,
                };
                rewire(&mut step.back);
                if let Operand::Result(back) = &mut step.others {
                    rewire(back);
                }
                if let Op::Wiring(Wiring::Repeat { steps, .. }) = &mut step.op {
                    *steps -= usize::from(*steps > between);
                }
            }
            shorter
        })
    }
}

fn step(op: impl Strategy<Value = Op>) -> impl Strategy<Value = Step> {
    let back = || prop_oneof![3 => Just(0), 1 => 1..5usize];
    let others = prop_oneof![
        1 => Just(Operand::Input),
        3 => Just(Operand::Weight),
        1 => Just(Operand::Constant),
        2 => Just(Operand::SharedWeight),
        3 => (0..4usize).prop_map(Operand::Result),
    ];
    (op, back(), others, vec(0..60usize, 0..24), proptest::bool::weighted(0.2))
        .prop_map(|(op, back, others, choices, anchored)| Step { op, back, others, choices, anchored })
}

fn op() -> impl Strategy<Value = Op> {
    let repeat = (1..5usize, 1..4usize, proptest::bool::ANY)
        .prop_map(|(steps, times, shared)| Op::Wiring(Wiring::Repeat { steps, times, shared }));
    let forms = Form::all().iter().map(|form| (form.weight, form.any_setting().prop_map(Op::Form).boxed()));
    // A repeat stays one step in twelve, however many forms there are.
    let plain = Union::new_weighted(forms.chain([(1, Just(Op::Wiring(Wiring::Source)).boxed())]).collect());
    prop_oneof![11 => plain, 1 => repeat]
}
