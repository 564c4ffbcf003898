//! The exhaustive algorithm, with no thought for time.

use std::ops::Range;

use super::check::check_pair;
use super::{Match, Schedule, disjoint, rank};

/// The matches that the exhaustive algorithm must return, highest rank first.
pub fn exhaustive(schedule: &Schedule, threshold: f32) -> Vec<Match> {
    let ops = schedule.ops.len();
    let mut candidates = Vec::new();
    for length in 1..=ops {
        let ranges = (0..=ops - length).map(|start| start..start + length);
        for class in first_fit(ranges, |class, range| schedule.isomorphic(&class[0], range)) {
            for group in first_fit(class, |group, range| group.iter().all(|other| disjoint(other, range))) {
                if group.len() >= 2 {
                    candidates
                        .push(Match { starts: group.iter().map(|range| range.start).collect(), length });
                }
            }
        }
    }
    candidates.sort_by(|a, b| rank(schedule, b).partial_cmp(&rank(schedule, a)).expect("values are finite"));

    let mut accepted: Vec<Match> = Vec::new();
    for candidate in candidates {
        if accepted.iter().all(|other| check_pair(other, &candidate).is_ok()) {
            accepted.push(candidate);
        }
    }

    let mut kept = Vec::new();
    for m in accepted.into_iter().rev() {
        if schedule.own_value(&kept, &m) > f64::from(threshold) {
            kept.insert(0, m);
        }
    }
    kept
}

/// Adds each range to the oldest bin that it fits, or to a new one.
fn first_fit(
    ranges: impl IntoIterator<Item = Range<usize>>,
    fits: impl Fn(&[Range<usize>], &Range<usize>) -> bool,
) -> Vec<Vec<Range<usize>>> {
    let mut bins: Vec<Vec<Range<usize>>> = Vec::new();
    for range in ranges {
        match bins.iter_mut().find(|bin| fits(bin, &range)) {
            Some(bin) => bin.push(range),
            None => bins.push(vec![range]),
        }
    }
    bins
}
