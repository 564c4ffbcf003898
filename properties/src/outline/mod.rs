//! Both outlining algorithms against the brute-force definitions.

mod case;

use std::fmt::Debug;
use std::ops::Range;

use proptest::strategy::Strategy;
use serde_json::json;
use tilewright::outline::{self, Algorithm, CALL_COST, Call, Options, Outline, ScheduleFile, Slot};
use tilewright_oracles::outline::{self as oracle, KeepTogether, Op, Schedule};

use crate::{Check, Failure, Property};
use case::Case;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Outlining {
    /// The exhaustive algorithm returns just what its definition does, whatever is kept together.
    Exhaustive,
    /// The fast algorithm returns a valid set, and misses no op that is worth sharing.
    Fast,
    /// It still does with keep-together ranges, and makes no cut that it cannot pay for.
    KeepTogether,
}

impl Outlining {
    /// The fast algorithm needs schedules too long for the exhaustive search that it runs on short ones.
    fn most_ops(self) -> usize {
        if self == Self::Exhaustive { 72 } else { 300 }
    }
}

impl Property for Outlining {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Exhaustive => "outline_exhaustive",
            Self::Fast => "outline_fast",
            Self::KeepTogether => "outline_keep_together",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let ranges = match self {
            Self::Exhaustive => 0..2,
            Self::Fast => 0..1,
            Self::KeepTogether => 1..12,
        };
        case::cases(self.most_ops(), ranges)
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        case.validate(self.most_ops())
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let schedule = case.schedule();
        let together = case.keep_together(schedule.ops.len());
        let algorithm = if *self == Self::Exhaustive { Algorithm::Exhaustive } else { Algorithm::Fast };
        let options =
            Options::default().algorithm(algorithm).threshold(case.threshold).break_cost(together.break_cost);
        let options = together.ranges.iter().cloned().fold(options, Options::keep_together);

        let text = file_text(&schedule);
        check.note(|| format!("schedule {text}\nkept together {:?}", together.ranges));
        let file = ScheduleFile::parse(&text)?;
        let outline = outline::find(&file, &options)?;
        check.note(|| outline.view(&file));
        let plain = |m: &outline::Match| oracle::Match { starts: m.starts().to_vec(), length: m.length() };
        let matches: Vec<_> = outline.matches().iter().map(plain).collect();

        let count =
            |wanted: &dyn Fn(&outline::Match) -> bool| outline.matches().iter().filter(|m| wanted(m)).count();
        check.count("matches", matches.len() as u64);
        check.count("matches that call others", count(&|m| !m.children().is_empty()) as u64);
        check.count("matches that cut a range", count(&|m| together.discount(&plain(m)) > 0.0) as u64);

        let honoured = if *self == Self::Exhaustive { KeepTogether::default() } else { together };
        oracle::check(&schedule, &matches, case.threshold, &honoured)?;
        if *self == Self::Exhaustive {
            same("the list of matches", &matches, &oracle::exhaustive(&schedule, case.threshold))?;
        }
        nothing_missed(&schedule, &matches, case.threshold, &honoured)?;
        nesting_agrees(&schedule, &matches, &outline)?;
        same("a second run", &outline::find(&file, &options)?, &outline)
    }
}

/// A report shows this text, which `tilewright outline` can read.
fn file_text(schedule: &Schedule) -> String {
    let op =
        |op: &Op| json!({"kind": op.kind, "value": op.value, "inputs": op.inputs, "outputs": op.outputs});
    json!({"ops": schedule.ops.iter().map(op).collect::<Vec<_>>(), "live_out": schedule.live_out}).to_string()
}

fn same<T: PartialEq + Debug>(what: &str, got: T, expected: T) -> Result<(), Failure> {
    if got == expected {
        return Ok(());
    }
    Err(Failure::new(
        format!("{what} is not as expected"),
        format!("got      {got:?}\nexpected {expected:?}"),
    ))
}

/// The empty set is valid, so this is the other half: two isomorphic ops above the threshold, which no range
/// protects, are never both left outside all matches.
fn nothing_missed(
    schedule: &Schedule,
    matches: &[oracle::Match],
    threshold: f32,
    together: &KeepTogether,
) -> Result<(), Failure> {
    let taken: Vec<_> =
        matches.iter().flat_map(oracle::Match::occurrences).chain(together.ranges.clone()).collect();
    let loose =
        |op: &usize| schedule.ops[*op].value > threshold && !taken.iter().any(|range| range.contains(op));
    let loose: Vec<_> = (0..schedule.ops.len()).filter(loose).collect();
    for (index, &a) in loose.iter().enumerate() {
        if let Some(b) = loose[index + 1..].iter().find(|&&b| schedule.isomorphic(&(a..a + 1), &(b..b + 1))) {
            return Err(Failure::new(format!("ops {a} and {b} could share a body, and do not"), ""));
        }
    }
    Ok(())
}

/// What the outline says of its calls, boundaries and sizes. These cases' values all add exactly in f64.
fn nesting_agrees(schedule: &Schedule, matches: &[oracle::Match], outline: &Outline) -> Result<(), Failure> {
    let placed = |calls: &[Call], base: usize| -> Vec<(usize, Range<usize>)> {
        calls.iter().map(|call| (call.callee, base + call.offset..base + call.offset + call.length)).collect()
    };
    let size = schedule.program_size(matches, CALL_COST);
    same("the top level", placed(outline.top_level(), 0), oracle::top_level(matches))?;
    same("the program size", outline.program_size(CALL_COST), size)?;

    for (body, plain) in outline.matches().iter().zip(matches) {
        // The outliner works from the first occurrence, so the last is the better witness.
        let ops = body.occurrences().last().unwrap_or_default();
        same("a value", body.value(), schedule.value(ops.clone()))?;
        same("an own value", body.own_value(), schedule.own_value(matches, plain))?;
        same("a body's calls", placed(body.children(), ops.start), oracle::children(matches, &ops))?;

        let held = &schedule.ops[ops.clone()];
        let mut outer = Vec::new();
        for input in held.iter().flat_map(|op| &op.inputs) {
            if schedule.producer(&ops, input).is_none() && !outer.contains(&input) {
                outer.push(input);
            }
        }
        let escaping = held.iter().flat_map(|op| &op.outputs).filter(|output| schedule.escapes(&ops, output));
        let input = |slot: &Slot| &held[slot.offset].inputs[slot.index];
        let output = |slot: &Slot| &held[slot.offset].outputs[slot.index];
        same("a body's arguments", body.arguments().iter().map(input).collect(), outer)?;
        same("a body's results", body.results().iter().map(output).collect::<Vec<_>>(), escaping.collect())?;
    }

    // A saving costs a whole program size to confirm, so one match stands for all.
    if let Some(body) = outline.matches().get(matches.len() / 2) {
        let mut without = matches.to_vec();
        without.remove(matches.len() / 2);
        same("a saving", body.saving(CALL_COST), schedule.program_size(&without, CALL_COST) - size)?;
    }
    Ok(())
}
