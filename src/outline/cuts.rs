//! Keep-together ranges, and what it costs to cut them.

use std::ops::Range;

use super::Error;
use super::repeat::Repeat;

#[derive(Default)]
pub(super) struct Cuts {
    /// For each op up to the last in a range, the range that holds it, or an empty one.
    ranges: Vec<Range<usize>>,
    break_cost: f64,
}

impl Cuts {
    pub fn new(ranges: &[Range<usize>], break_cost: f32, ops: usize) -> Result<Self, Error> {
        if break_cost.is_nan() || break_cost < 0.0 {
            return Err(Error::BreakCost(break_cost));
        }
        if let Some(range) = ranges.iter().find(|range| range.len() < 2 || range.end > ops) {
            return Err(Error::KeepTogetherRange { range: range.clone(), ops });
        }
        let mut ranges = ranges.to_vec();
        ranges.sort_by_key(|range| range.start);
        if let Some(pair) = ranges.windows(2).find(|pair| pair[0].end > pair[1].start) {
            return Err(Error::KeepTogetherOverlap(pair[0].clone(), pair[1].clone()));
        }
        Ok(if break_cost == 0.0 { Self::default() } else { Self::priced(&ranges, break_cost.into()) })
    }

    /// The ranges must be disjoint.
    pub fn priced(disjoint: &[Range<usize>], break_cost: f64) -> Self {
        let mut ranges = vec![0..0; disjoint.iter().map(|range| range.end).max().unwrap_or(0)];
        for range in disjoint {
            ranges[range.clone()].fill(range.clone());
        }
        Self { ranges, break_cost }
    }

    /// Whether no cut costs anything.
    pub fn are_free(&self) -> bool {
        self.ranges.is_empty()
    }

    fn range_of(&self, op: usize) -> Option<&Range<usize>> {
        self.ranges.get(op).filter(|range| !range.is_empty())
    }

    /// Whether `ops` lie in one keep-together range, be it part of it or all.
    pub fn encloses(&self, ops: &Range<usize>) -> bool {
        self.range_of(ops.start).is_some_and(|range| ops.end <= range.end)
    }

    /// How many times an occurrence at `ops` pays the break cost: 0 if it cuts nothing.
    pub fn charge(&self, ops: &Range<usize>) -> usize {
        let at_start = self.range_of(ops.start).filter(|range| range.start < ops.start);
        let at_end = self.range_of(ops.end - 1).filter(|range| ops.end < range.end);
        match at_start.into_iter().chain(at_end).map(Range::len).sum() {
            0 => 0,
            _ if self.encloses(ops) => ops.len(),
            cut_ranges => cut_ranges,
        }
    }

    /// The mean cost of a repeat's cuts, over its occurrences.
    pub fn discount(&self, repeat: &Repeat) -> f64 {
        match repeat.occurrences().map(|ops| self.charge(&ops)).sum::<usize>() {
            // Not a product, since the break cost may be infinite.
            0 => 0.0,
            charge => self.break_cost * charge as f64 / repeat.starts.len() as f64,
        }
    }
}
