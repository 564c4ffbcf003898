//! Outlining by brute force: each definition in `docs/outlining.md` as a loop, a check of any set of matches
//! against them, and the exhaustive algorithm step by step.

mod check;
mod exhaustive;

use std::ops::Range;

pub use check::{KeepTogether, Violation, check};
pub use exhaustive::exhaustive;

/// One step of a schedule. Kinds and tensors are told apart by name.
#[derive(Clone, Debug, PartialEq)]
pub struct Op {
    /// Ops of one kind are equivalent.
    pub kind: String,
    /// The size of its code.
    pub value: f32,
    /// The tensors read, by slot.
    pub inputs: Vec<String>,
    /// The tensors made, by slot.
    pub outputs: Vec<String>,
}

/// Ops in running order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    /// The ops.
    pub ops: Vec<Op>,
    /// The anchored tensors.
    pub live_out: Vec<String>,
}

/// Ranges that are claimed to do the same work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    /// The first op of each range.
    pub starts: Vec<usize>,
    /// The number of ops in each.
    pub length: usize,
}

impl Match {
    /// The ranges.
    pub fn occurrences(&self) -> impl Iterator<Item = Range<usize>> {
        self.starts.iter().map(|&start| start..start + self.length)
    }
}

impl Schedule {
    /// The sum of the values of some ops.
    pub fn value(&self, ops: impl IntoIterator<Item = usize>) -> f64 {
        ops.into_iter().fold(0.0, |sum, op| sum + f64::from(self.ops[op].value))
    }

    /// The offset and output slot at which a range makes a tensor, if it does.
    pub fn producer(&self, range: &Range<usize>, tensor: &str) -> Option<(usize, usize)> {
        let slot_in = |op: &Op| op.outputs.iter().position(|output| output == tensor);
        self.ops[range.clone()].iter().enumerate().find_map(|(offset, op)| Some((offset, slot_in(op)?)))
    }

    /// Whether a tensor is anchored or read after a range.
    pub fn escapes(&self, range: &Range<usize>, tensor: &str) -> bool {
        let later_reads = self.ops[range.end..].iter().flat_map(|op| &op.inputs);
        later_reads.chain(&self.live_out).any(|read| read == tensor)
    }

    /// Whether two ranges have the same length, kinds and wiring.
    pub fn isomorphic(&self, a: &Range<usize>, b: &Range<usize>) -> bool {
        let pairs = || self.ops[a.clone()].iter().zip(&self.ops[b.clone()]);
        let equivalent = |(p, q): (&Op, &Op)| {
            p.kind == q.kind && p.inputs.len() == q.inputs.len() && p.outputs.len() == q.outputs.len()
        };
        if a.len() != b.len() || !pairs().all(equivalent) {
            return false;
        }
        let inputs = || pairs().flat_map(|(p, q)| p.inputs.iter().zip(&q.inputs));
        let outer = || inputs().filter(|(x, _)| self.producer(a, x).is_none());
        let mut outputs = pairs().flat_map(|(p, q)| p.outputs.iter().zip(&q.outputs));
        inputs().all(|(x, y)| self.producer(a, x) == self.producer(b, y))
            && outputs.all(|(x, y)| self.escapes(a, x) == self.escapes(b, y))
            && {
                let outer: Vec<_> = outer().collect();
                outer.iter().all(|(x, y)| outer.iter().all(|(u, v)| (x == u) == (y == v)))
            }
    }

    /// The value of a match less the values of its children, which leaves the ops that no child covers.
    pub fn own_value(&self, matches: &[Match], body: &Match) -> f64 {
        let first = body.starts[0]..body.starts[0] + body.length;
        self.uncovered_value(first.clone(), &children(matches, &first))
    }

    /// The stored ops' value plus the cost of all call sites.
    pub fn program_size(&self, matches: &[Match], call_cost: f64) -> f64 {
        let top_level = top_level(matches);
        let mut size =
            self.uncovered_value(0..self.ops.len(), &top_level) + call_cost * top_level.len() as f64;
        for body in matches {
            let calls = children(matches, &(body.starts[0]..body.starts[0] + body.length));
            size += self.own_value(matches, body) + call_cost * calls.len() as f64;
        }
        size
    }

    fn uncovered_value(&self, range: Range<usize>, calls: &[(usize, Range<usize>)]) -> f64 {
        self.value(range.filter(|op| !calls.iter().any(|(_, call)| call.contains(op))))
    }
}

/// The outermost occurrences that lie within `body` and are shorter, in order, each with its match's index.
pub fn children(matches: &[Match], body: &Range<usize>) -> Vec<(usize, Range<usize>)> {
    let all =
        matches.iter().enumerate().flat_map(|(index, m)| m.occurrences().map(move |range| (index, range)));
    let within: Vec<_> = all.filter(|(_, range)| nests_in(range, body)).collect();
    let mut outermost = within.clone();
    outermost.retain(|(_, range)| !within.iter().any(|(_, other)| nests_in(range, other)));
    outermost.sort_by_key(|(_, range)| range.start);
    outermost
}

/// The occurrences that lie within no other, in order, each with its match's index.
pub fn top_level(matches: &[Match]) -> Vec<(usize, Range<usize>)> {
    children(matches, &(0..usize::MAX))
}

fn nests_in(inner: &Range<usize>, outer: &Range<usize>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end && inner.len() < outer.len()
}

fn disjoint(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.end <= b.start || b.end <= a.start
}

/// Greater for the match that ranks higher.
fn rank<'a>(schedule: &Schedule, m: &'a Match) -> (f64, usize, usize, &'a [usize]) {
    (schedule.value(m.starts[0]..m.starts[0] + m.length), m.length, m.starts.len(), &m.starts)
}

#[cfg(test)]
mod tests;
