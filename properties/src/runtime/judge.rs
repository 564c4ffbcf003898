//! What a runtime's answer to one problem amounts to.

use std::fmt;

use ndarray::{Dimension, IntoDimension};
use serde::Serialize;
use tilewright::Array;
use tilewright_oracles::onnx::Number;

use super::contract::Refusal;
use super::corners;
use super::looseness::{Looseness, through_model};
use super::problem::{Problem, numbers};
use crate::bound::{Bounded, Judgement};
use crate::formats::elements;
use crate::harness::table;

const PRINTED_MISSES: usize = 8;
/// The words of an error that tell it from others.
const TELLING_WORDS: usize = 14;

/// How much a finding matters, the most first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// On finite data, a result, a type or a shape that ONNX's text rules out, and no plausible precision explains.
    Wrong,
    /// It died or hung, or raised an error on a valid model of operators and types that it otherwise runs.
    Crash,
    /// It needs NaN, an infinity, an empty tensor or a type's limits, or ONNX leaves it open.
    Corner,
    /// Outside the bound, but explained by looser arithmetic.
    Precision,
}

impl Severity {
    /// Whether it is a fault beyond doubt: `Wrong` or `Crash`.
    pub fn is_serious(self) -> bool {
        self <= Self::Crash
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Symptom {
    Died,
    Hung,
    /// With the first words of the message, which leave out numbers and so the shapes.
    Error(String),
    Count,
    Type,
    Shape,
    Values,
}

#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub(super) severity: Severity,
    pub(super) symptom: Symptom,
    /// The corner, or the looser arithmetic.
    pub(super) reason: Option<String>,
    /// What happened. The first line stands alone.
    pub(super) account: String,
}

impl Fault {
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let same_reason = self.severity.is_serious() || self.reason == other.reason;
        self.severity == other.severity && self.symptom == other.symptom && same_reason
    }
}

pub(super) enum Verdict {
    Passed,
    Declined(String),
    Failed(Fault),
}

pub(super) fn judge(problem: &Problem, answer: Result<Vec<Array>, Refusal>) -> Verdict {
    let corner = || problem.steps.iter().find_map(corners::of_whole).map(str::to_owned);
    let unless_corner = |severity, symptom, account| {
        let reason = corner();
        Fault {
            severity: if reason.is_some() { Severity::Corner } else { severity },
            symptom,
            reason,
            account,
        }
    };
    let results = match answer {
        Ok(results) => results,
        Err(Refusal::Unsupported(message)) => return Verdict::Declined(message),
        Err(ref refusal @ Refusal::Error(ref message)) => {
            let words = message.split_whitespace().filter(|word| word.chars().all(char::is_alphabetic));
            let symptom = Symptom::Error(words.take(TELLING_WORDS).collect());
            return Verdict::Failed(unless_corner(Severity::Crash, symptom, refusal.to_string()));
        }
        Err(refusal) => {
            let symptom = if matches!(refusal, Refusal::Hung(_)) { Symptom::Hung } else { Symptom::Died };
            let (severity, account) = (Severity::Crash, refusal.to_string());
            return Verdict::Failed(Fault { severity, symptom, reason: corner(), account });
        }
    };
    let outputs = problem.outputs();
    if results.len() != outputs.len() {
        let account = format!("it gives {} outputs, not {}", results.len(), outputs.len());
        return Verdict::Failed(unless_corner(Severity::Wrong, Symptom::Count, account));
    }
    let faults = outputs.into_iter().zip(&results).filter_map(|(output @ [index, slot], got)| {
        let (name, ideal) = (problem.output_name(output), &problem.steps[index].ideals[slot]);
        let dtype = elements::dtype(ideal.element());
        if got.shape() != ideal.shape() {
            let account = format!("{name} has the shape {:?}, not {:?}", got.shape(), ideal.shape());
            Some(unless_corner(Severity::Wrong, Symptom::Shape, account))
        } else if got.dtype() != dtype {
            Some(unless_corner(
                Severity::Wrong,
                Symptom::Type,
                format!("{name} is {}, not {dtype}", got.dtype()),
            ))
        } else {
            judge_values(problem, output, got)
        }
    });
    faults.min_by_key(|fault| fault.severity).map_or(Verdict::Passed, Verdict::Failed)
}

/// An element outside its bound.
struct Miss {
    position: usize,
    got: Number,
    ideal: Number,
    distance: f64,
    bound: f64,
}

impl Miss {
    fn is_within(&self, allowance: &[f64]) -> bool {
        allowance[self.position] == f64::INFINITY || self.distance <= allowance[self.position]
    }
}

/// The sign of a zero is not judged, since ONNX never speaks of it.
fn misses(problem: &Problem, [index, slot]: [usize; 2], got: &Array) -> Vec<Miss> {
    let step = &problem.steps[index];
    let (output, got) = (step.output(slot), numbers(got));
    let (bounds, rounded) = (output.bounds(step.rule).ok().flatten(), output.rounded());
    let mut bounds = bounds.iter().flatten();
    let elements = got.iter().zip(output.ideal.values()).zip(&rounded).enumerate();
    let miss = |(position, ((&got, &ideal), &rounded)): (usize, ((&Number, &Number), &Number))| {
        let bound = bounds.next().copied().unwrap_or(Bounded::exact(rounded.float()));
        let distance = match (got, ideal) {
            (_, Number::Open) => return None,
            _ if got == rounded || (got.float().is_nan() && rounded.float().is_nan()) => return None,
            (Number::Integer(got), Number::Integer(ideal)) => got.abs_diff(ideal) as f64,
            _ if !matches!(bound.judge(got.float(), ideal.float()), Judgement::Outside(_)) => return None,
            _ => (got.float() - ideal.float()).abs(),
        };
        Some(Miss { position, got, ideal: rounded, distance, bound: bound.error() })
    };
    elements.filter_map(miss).collect()
}

fn judge_values(problem: &Problem, output @ [index, slot]: [usize; 2], got: &Array) -> Option<Fault> {
    let (step, mut misses) = (&problem.steps[index], misses(problem, output, got));
    if problem.steps.len() > 1 && !misses.is_empty() {
        // How exact each operator is shows in its own cases, so a model has only to be plausible.
        let allowance = through_model(problem, output);
        misses.retain(|miss| !miss.is_within(&allowance));
    }
    if misses.is_empty() {
        return None;
    }
    let mut explanation = None;
    for looseness in Looseness::all_for(step, slot).into_iter().filter(|_| problem.steps.len() == 1) {
        let allowance = looseness.allowance(step, slot);
        if misses.iter().all(|miss| miss.is_within(&allowance)) {
            // Such a norm returns to its input's type before it is scaled, by ONNX's own text.
            if matches!(looseness, Looseness::Intermediates(_))
                && slot == 0
                && step.node.schema().has_attribute("stash_type")
            {
                return None;
            }
            explanation = Some(looseness.name());
            break;
        }
        misses.retain(|miss| !miss.is_within(&allowance));
    }
    let (severity, reason) = if let Some(explanation) = explanation {
        (Severity::Precision, Some(format!("it is explained if {explanation}")))
    } else {
        let of_nodes = problem.steps.iter().find_map(corners::of_node);
        let corners =
            Vec::from_iter(corners::of_elements(step, slot).into_iter().map(|own| own.or(of_nodes)));
        misses.sort_by_key(|miss| corners[miss.position].is_some());
        let corner = corners[misses[0].position];
        misses.retain(|miss| corners[miss.position] == corner);
        (if corner.is_some() { Severity::Corner } else { Severity::Wrong }, corner.map(str::to_owned))
    };
    let account = account(problem.output_name(output), got.shape(), misses);
    Some(Fault { severity, symptom: Symptom::Values, reason, account })
}

fn account(name: &str, shape: &[usize], mut misses: Vec<Miss>) -> String {
    misses.sort_by(|a, b| b.distance.abs().total_cmp(&a.distance.abs()));
    let row = |miss: &Miss| {
        let index = ndarray::indices(shape).into_iter().nth(miss.position).unwrap_or_default();
        let bound = if miss.bound == 0.0 { "exact".into() } else { format!("{:.2e}", miss.bound) };
        let element = format!("{name}{:?}", index.into_dimension().slice());
        vec![element, format!("{:?}", miss.got), format!("{:?}", miss.ideal), bound]
    };
    let header = ["element", "runtime", "oracle", "bound"].map(str::to_owned).to_vec();
    let rows = Vec::from_iter([header].into_iter().chain(misses.iter().take(PRINTED_MISSES).map(row)));
    let (worst, count, total) = (&rows[1], misses.len(), shape.iter().product::<usize>());
    format!(
        "{} is {}, not {}\n\n{count} of {total} elements are off so:\n{}",
        worst[0],
        worst[1],
        worst[2],
        table(&rows)
    )
}
