//! Whether a list of matches is one that an outliner may return.

use std::fmt;
use std::ops::Range;

use super::{Match, Schedule, children, disjoint, nests_in, rank};

/// Ranges that should not be split, and the price of doing so. The default has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeepTogether {
    /// Disjoint ranges of ops.
    pub ranges: Vec<Range<usize>>,
    /// The price per op.
    pub break_cost: f32,
}

impl KeepTogether {
    /// What a match's cuts cost, on average over its occurrences.
    pub fn discount(&self, m: &Match) -> f64 {
        let mut total = 0.0;
        for occurrence in m.occurrences() {
            for range in &self.ranges {
                let held = range.clone().filter(|op| occurrence.contains(op)).count();
                if 0 < held && held < range.len() {
                    let ops = if held == occurrence.len() { held } else { range.len() };
                    total += f64::from(self.break_cost) * ops as f64;
                }
            }
        }
        total / m.starts.len() as f64
    }
}

/// The rule that a list of matches breaks.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Violation {
    /// The ranges are empty, fewer than two, out of order, overlapping or past the end.
    Malformed(Match),
    /// Two of the ranges are not isomorphic.
    NotIsomorphic(Match),
    /// Two occurrences overlap, and neither is a shorter one within the other.
    Crossing(Match, Match),
    /// The second lies at different offsets in different occurrences of the first.
    UnevenNesting(Match, Match),
    /// The second occurs once in each occurrence of the first, and nowhere else.
    Subsumed(Match, Match),
    /// The own value, plain or discounted, is not above the threshold.
    BelowThreshold(Match),
    /// The cuts cost more than the match is worth.
    NegativeValue(Match),
    /// The first is listed before the second, which outranks it.
    OutOfOrder(Match, Match),
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}x{}", self.starts, self.length)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(m) => {
                write!(f, "{m} is not two or more disjoint ranges of the schedule, in order")
            }
            Self::NotIsomorphic(m) => write!(f, "the occurrences of {m} are not isomorphic"),
            Self::Crossing(a, b) => write!(f, "{a} crosses {b}"),
            Self::UnevenNesting(a, b) => write!(f, "{b} does not nest uniformly in {a}"),
            Self::Subsumed(a, b) => write!(f, "{b} is subsumed by {a}"),
            Self::BelowThreshold(m) => write!(f, "the own value of {m} is not above the threshold"),
            Self::NegativeValue(m) => write!(f, "the discounted value of {m} is negative"),
            Self::OutOfOrder(a, b) => write!(f, "{a} is listed before {b}, which outranks it"),
        }
    }
}

impl std::error::Error for Violation {}

/// Checks that `matches` are a valid set, in rank order, and worth keeping at this threshold.
///
/// # Errors
///
/// The first rule found broken.
pub fn check(
    schedule: &Schedule,
    matches: &[Match],
    threshold: f32,
    together: &KeepTogether,
) -> Result<(), Violation> {
    for m in matches {
        let ranges: Vec<_> = m.occurrences().collect();
        let in_order = ranges.windows(2).all(|pair| pair[0].end <= pair[1].start);
        if m.length == 0 || ranges.len() < 2 || !in_order || ranges.iter().any(|r| r.end > schedule.ops.len())
        {
            return Err(Violation::Malformed(m.clone()));
        }
        if !ranges[1..].iter().all(|range| schedule.isomorphic(&ranges[0], range)) {
            return Err(Violation::NotIsomorphic(m.clone()));
        }
    }
    for (index, a) in matches.iter().enumerate() {
        for b in &matches[index + 1..] {
            check_pair(a, b)?;
            if rank(schedule, a) < rank(schedule, b) {
                return Err(Violation::OutOfOrder(a.clone(), b.clone()));
            }
        }
    }
    for m in matches {
        let first = m.starts[0]..m.starts[0] + m.length;
        let discount = together.discount(m);
        if schedule.value(first.clone()) - discount < 0.0 {
            return Err(Violation::NegativeValue(m.clone()));
        }
        let own = schedule.own_value(matches, m);
        let of_children: f64 =
            children(matches, &first).iter().map(|(i, _)| together.discount(&matches[*i])).sum();
        if own.min(own - discount + of_children) <= f64::from(threshold) {
            return Err(Violation::BelowThreshold(m.clone()));
        }
    }
    Ok(())
}

/// The three rules that hold between any two members of a valid set.
pub(super) fn check_pair(a: &Match, b: &Match) -> Result<(), Violation> {
    for x in a.occurrences() {
        if !b.occurrences().all(|y| disjoint(&x, &y) || nests_in(&x, &y) || nests_in(&y, &x)) {
            return Err(Violation::Crossing(a.clone(), b.clone()));
        }
    }
    for (outer, inner) in [(a, b), (b, a)] {
        let offsets_in = |host: Range<usize>| -> Vec<usize> {
            inner
                .occurrences()
                .filter(|range| nests_in(range, &host))
                .map(|range| range.start - host.start)
                .collect()
        };
        let offsets: Vec<_> = outer.occurrences().map(offsets_in).collect();
        if offsets.iter().any(|each| *each != offsets[0]) {
            return Err(Violation::UnevenNesting(outer.clone(), inner.clone()));
        }
        if offsets[0].len() == 1 && inner.starts.len() == outer.starts.len() {
            return Err(Violation::Subsumed(outer.clone(), inner.clone()));
        }
    }
    Ok(())
}
