//! The result of outlining: function bodies, the calls between them, and what they save.

use std::ops::Range;

use super::repeat::{Repeat, sort_by_rank};
use super::wiring::{Slot, Wiring};

/// A valid set of matches for one schedule, and how they nest.
#[derive(Clone, Debug, PartialEq)]
pub struct Outline {
    matches: Vec<Match>,
    top_level: Vec<Call>,
    op_count: usize,
    total_value: f64,
    /// The value of the ops that no match covers.
    loose_value: f64,
}

/// One function body: disjoint isomorphic ranges of the schedule.
#[derive(Clone, Debug, PartialEq)]
pub struct Match {
    repeat: Repeat,
    value: f64,
    own_value: f64,
    children: Vec<Call>,
    call_sites: usize,
    arguments: Vec<Slot>,
    results: Vec<Slot>,
}

/// A call site, in a body or at the top level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The called match's index in [`Outline::matches`].
    pub callee: usize,
    /// The first op that the call replaces, counted from the start of the body or of the schedule.
    pub offset: usize,
    /// The number of ops that it replaces.
    pub length: usize,
}

impl Outline {
    pub(super) fn new(wiring: &Wiring, repeats: Vec<Repeat>) -> Self {
        let mut ranked: Vec<_> =
            repeats.into_iter().map(|repeat| (wiring.value(repeat.first()), repeat)).collect();
        sort_by_rank(&mut ranked);

        let mut cover = Cover::new(wiring);
        let mut matches = Vec::with_capacity(ranked.len());
        for (index, (value, repeat)) in ranked.into_iter().enumerate().rev() {
            let (own_value, children) = cover.contents(repeat.first());
            let (arguments, results) = wiring.boundary(repeat.first());
            cover.add(index, &repeat);
            matches.push(Match { repeat, value, own_value, children, call_sites: 0, arguments, results });
        }
        matches.reverse();

        let everything = 0..wiring.len();
        let (loose_value, top_level) = cover.contents(everything.clone());
        let calls = matches.iter().flat_map(Match::children).chain(&top_level);
        for callee in calls.map(|call| call.callee).collect::<Vec<_>>() {
            matches[callee].call_sites += 1;
        }
        Self {
            matches,
            top_level,
            op_count: wiring.len(),
            total_value: wiring.value(everything),
            loose_value,
        }
    }

    /// The matches, highest rank first. A body calls only matches that come after it, so building them
    /// from last to first finds every callee ready.
    pub fn matches(&self) -> &[Match] {
        &self.matches
    }

    /// The calls outside all bodies, in order. The ops between them stay as they are.
    pub fn top_level(&self) -> &[Call] {
        &self.top_level
    }

    /// The length of the schedule.
    pub fn op_count(&self) -> usize {
        self.op_count
    }

    /// The number of calls in the program's text, where each body stands once.
    pub fn call_sites(&self) -> usize {
        self.matches.iter().map(Match::call_sites).sum()
    }

    /// The value of all ops: the size of the program without outlining.
    pub fn total_value(&self) -> f64 {
        self.total_value
    }

    /// The value of the ops that are still stored, plus `call_cost` for each call site.
    pub fn program_size(&self, call_cost: f64) -> f64 {
        let stored = self.matches.iter().fold(self.loose_value, |sum, body| sum + body.own_value);
        stored + call_cost * self.call_sites() as f64
    }
}

impl Match {
    /// Where the occurrences begin, ascending: two or more, those inside other matches included.
    pub fn starts(&self) -> &[usize] {
        &self.repeat.starts
    }

    /// The number of ops in one occurrence.
    pub fn length(&self) -> usize {
        self.repeat.length
    }

    /// The ops of each occurrence.
    pub fn occurrences(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.repeat.occurrences()
    }

    /// The sum of the op values in one occurrence.
    pub fn value(&self) -> f64 {
        self.value
    }

    /// The value of the ops that the body holds itself, leaving out those of its children.
    pub fn own_value(&self) -> f64 {
        self.own_value
    }

    /// The calls that the body makes, in order.
    pub fn children(&self) -> &[Call] {
        &self.children
    }

    /// The number of places that call the body: two or more.
    pub fn call_sites(&self) -> usize {
        self.call_sites
    }

    /// The input at which the body first reads each tensor from outside, in order. Looking these up in an
    /// occurrence gives that call's arguments, which are all different tensors.
    pub fn arguments(&self) -> &[Slot] {
        &self.arguments
    }

    /// The outputs that are anchored or read after the body, in order. They are the same in every occurrence.
    pub fn results(&self) -> &[Slot] {
        &self.results
    }

    /// How much larger the program would be without this one match, its body copied to each call site.
    /// It is negative if the calls cost more than they spare.
    pub fn saving(&self, call_cost: f64) -> f64 {
        let body = self.own_value + call_cost * self.children.len() as f64;
        let sites = self.call_sites as f64;
        (sites - 1.0) * body - sites * call_cost
    }
}

/// The outermost occurrences of the matches added so far. Each match must come after all that lie in it.
pub(super) struct Cover<'a> {
    wiring: &'a Wiring,
    /// For each op, the index and the length of the last match with an occurrence that starts there.
    starting_at: Vec<Option<(usize, usize)>>,
}

impl<'a> Cover<'a> {
    pub fn new(wiring: &'a Wiring) -> Self {
        Self { wiring, starting_at: vec![None; wiring.len()] }
    }

    pub fn add(&mut self, index: usize, repeat: &Repeat) {
        for &start in &repeat.starts {
            self.starting_at[start] = Some((index, repeat.length));
        }
    }

    /// The value of the uncovered ops in a range, and the calls that stand for the rest. Adding up what is
    /// left, where a subtraction could round, makes a body of nothing but calls worth exactly 0.
    pub fn contents(&self, ops: Range<usize>) -> (f64, Vec<Call>) {
        let (mut own_value, mut calls) = (0.0, Vec::new());
        let mut op = ops.start;
        while op < ops.end {
            if let Some((callee, length)) = self.starting_at[op] {
                calls.push(Call { callee, offset: op - ops.start, length });
                op += length;
            } else {
                own_value += self.wiring.value(op..op + 1);
                op += 1;
            }
        }
        (own_value, calls)
    }
}
