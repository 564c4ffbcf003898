//! A candidate for a match, as the searches pass it around.

use std::cmp::Ordering;
use std::ops::Range;

use smallvec::SmallVec;

/// Positions of ops. Most repeats have just two, and a long schedule makes many, so two stay off the heap.
pub(super) type Starts = SmallVec<[usize; 2]>;

/// Disjoint isomorphic ranges of one length, by ascending start.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Repeat {
    pub length: usize,
    pub starts: Starts,
}

impl Repeat {
    pub fn first(&self) -> Range<usize> {
        self.starts[0]..self.starts[0] + self.length
    }

    pub fn occurrences(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.starts.iter().map(|&start| start..start + self.length)
    }
}

/// Sorts repeats, each given with its value, from the highest rank to the lowest.
pub(super) fn sort_by_rank(repeats: &mut [(f64, Repeat)]) {
    fn rank((value_a, a): &(f64, Repeat), (value_b, b): &(f64, Repeat)) -> Ordering {
        value_a
            .total_cmp(value_b)
            .then_with(|| (a.length, a.starts.len(), &a.starts).cmp(&(b.length, b.starts.len(), &b.starts)))
    }
    repeats.sort_unstable_by(|a, b| rank(b, a));
}
