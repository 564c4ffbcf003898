//! Random wired schedules that are rich in repeats, and in ranges that only just fail to be repeats.

use std::ops::Range;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright_oracles::outline::{KeepTogether, Op, Schedule};

const KINDS: usize = 5;

/// A schedule, as copies of a few motifs with some quirks, and the settings to outline it with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Case {
    motifs: Vec<Vec<Step>>,
    /// The motifs of one layer, by index, which wraps around.
    layer: Vec<usize>,
    layers: usize,
    /// Whether each op is answered, in reverse order, by one that reads its first input, as in training.
    backward: bool,
    quirks: Vec<Quirk>,
    /// The schedule is cut off after this many ops.
    most_ops: usize,
    /// One for each kind.
    values: Vec<f32>,
    pub threshold: f32,
    /// For each keep-together range, the ops skipped before it and its length.
    ranges: Vec<(usize, usize)>,
    break_cost: f32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Step {
    kind: usize,
    inputs: Vec<Source>,
    outputs: usize,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Source {
    /// An outside tensor that nothing else reads, like a weight.
    Own,
    /// One of a few outside tensors that any op may read.
    Common(usize),
    /// The tensor made this many before the latest.
    Recent(usize),
}

/// One change to one op, which sets the ranges that hold it apart from their like.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Quirk {
    /// Wraps around.
    op: usize,
    change: Change,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Change {
    Anchor,
    SwapInputs,
    Rewire(Source),
    ExtraOutput,
    NextKind,
}

/// Cases of up to `most_ops` ops, with a number of keep-together ranges in `ranges`.
pub(super) fn cases(most_ops: usize, ranges: Range<usize>) -> impl Strategy<Value = Case> {
    let source = || {
        prop_oneof![
            2 => Just(Source::Own),
            1 => (0..2usize).prop_map(Source::Common),
            4 => (0..4usize).prop_map(Source::Recent),
        ]
    };
    let step = (0..KINDS, vec(source(), 0..=3), 0..=2usize);
    let step = step.prop_map(|(kind, inputs, outputs)| Step { kind, inputs, outputs });
    let change = prop_oneof![
        select(vec![Change::Anchor, Change::SwapInputs, Change::ExtraOutput, Change::NextKind]),
        source().prop_map(Change::Rewire),
    ];
    let quirk = (0..most_ops, change).prop_map(|(op, change)| Quirk { op, change });
    let layout = (vec(vec(step, 1..=5), 1..=4), vec(0..4usize, 1..=12), 1..=most_ops / 12, any::<bool>());
    // Equal values and sums of them make ties, both in rank and with the threshold.
    let values = vec(select(vec![1.0, 0.0, 0.1, 2.0, 10.0, 1000.0]), KINDS);
    let threshold = select(vec![-1.0, 0.0, 0.1, 1.0, 2.0, 10.0]);
    let together = (vec((0..most_ops / 8, 2..=7usize), ranges), select(vec![10_000.0, 0.0, 0.5, 2.0, 20.0]));
    (layout, vec(quirk, 0..=4), 0..=most_ops, values, threshold, together).prop_map(
        |((motifs, layer, layers, backward), quirks, most_ops, values, threshold, (ranges, break_cost))| {
            Case { motifs, layer, layers, backward, quirks, most_ops, values, threshold, ranges, break_cost }
        },
    )
}

impl Case {
    pub fn validate(&self, most_ops: usize) -> Result<(), String> {
        let steps = || self.motifs.iter().flatten();
        let small =
            self.most_ops.max(self.layers) <= most_ops && steps().all(|step| step.outputs <= most_ops);
        let priced = self.values.len() == KINDS && steps().all(|step| step.kind < KINDS);
        let amounts = self.values.iter().chain([&self.break_cost]).all(|&amount| amount >= 0.0);
        let ranges =
            self.ranges.iter().all(|&(gap, length)| gap <= most_ops && (2..=most_ops).contains(&length));
        let rules = [
            (!self.motifs.is_empty(), "there must be a motif".to_owned()),
            (small, format!("no count may exceed {most_ops}")),
            (priced, format!("there must be {KINDS} kinds, each with a value")),
            (amounts, "values and the break cost may not be negative".to_owned()),
            (ranges, format!("a keep-together range must have 2 to {most_ops} ops")),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(rule))
    }

    pub fn schedule(&self) -> Schedule {
        let motifs =
            (0..self.layers).flat_map(|_| &self.layer).map(|index| &self.motifs[index % self.motifs.len()]);
        let forward_ops = if self.backward { self.most_ops / 2 } else { self.most_ops };
        let steps: Vec<_> = motifs.flatten().take(forward_ops).collect();

        let mut schedule = Schedule::default();
        let mut made: Vec<String> = Vec::new();
        for (op, &step) in steps.iter().enumerate() {
            let mut step = step.clone();
            let changes = self.quirks.iter().filter(|quirk| quirk.op % steps.len() == op);
            let anchors = changes.filter(|quirk| step.apply(quirk.change)).count();
            let name = |(slot, source): (usize, &Source)| match *source {
                Source::Recent(back) if back < made.len() => made[made.len() - 1 - back].clone(),
                Source::Common(index) => format!("c{index}"),
                Source::Own | Source::Recent(_) => format!("w{op}.{slot}"),
            };
            let inputs = step.inputs.iter().enumerate().map(name).collect();
            let outputs: Vec<_> = (0..step.outputs).map(|slot| format!("t{op}.{slot}")).collect();
            schedule.live_out.extend(outputs.iter().take(anchors).cloned());
            made.extend(outputs.clone());
            schedule.ops.push(Op {
                kind: format!("K{}", step.kind),
                value: self.values[step.kind],
                inputs,
                outputs,
            });
        }
        for op in (0..steps.len()).rev().filter(|_| self.backward) {
            let Op { kind, value, inputs, .. } = &schedule.ops[op];
            let inputs = [format!("d{}", op + 1)].into_iter().chain(inputs.first().cloned()).collect();
            schedule.ops.push(Op {
                kind: format!("{kind}Grad"),
                value: *value,
                inputs,
                outputs: vec![format!("d{op}")],
            });
        }
        schedule
    }

    /// The ranges that fit in a schedule of `ops` ops.
    pub fn keep_together(&self, ops: usize) -> KeepTogether {
        let place = |end: &mut usize, &(gap, length): &(usize, usize)| {
            *end += gap + length;
            (*end <= ops).then(|| *end - length..*end)
        };
        KeepTogether { ranges: self.ranges.iter().scan(0, place).collect(), break_cost: self.break_cost }
    }
}

impl Step {
    /// Makes the change, and says whether it is an anchor, which is the schedule's to record.
    fn apply(&mut self, change: Change) -> bool {
        match change {
            Change::Anchor => return true,
            Change::SwapInputs => self.inputs.reverse(),
            Change::Rewire(source) => self.inputs.iter_mut().take(1).for_each(|input| *input = source),
            Change::ExtraOutput => self.outputs += 1,
            Change::NextKind => self.kind = (self.kind + 1) % KINDS,
        }
        false
    }
}
