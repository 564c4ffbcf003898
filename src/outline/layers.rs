//! Finds where a schedule goes through the same kinds of op again and again, as a model's layers do.
//!
//! Pairing left to itself may fuse the end of each layer with the start of the next. That yields one repeat
//! fewer, and two leftovers that between them hold all of its ops, so that its body is nothing but calls and
//! falls to the threshold. Knowing the layers avoids it. They are only a hint: wiring is not looked at here.

use std::cmp::Reverse;
use std::ops::Range;

/// How many periods are tried, each in one scan.
const PERIODS: usize = 8;

/// Disjoint ranges of two or more ops, each with the same `kinds` as a neighbour. A kind is less than the
/// number of ops. The list is empty if they would cover too little to matter.
pub(super) fn layers(kinds: &[usize]) -> Vec<Range<usize>> {
    let mut layers = Vec::new();
    let mut claimed = vec![false; kinds.len()];
    for period in likely_periods(kinds) {
        let mut start = 0;
        while start + period < kinds.len() {
            let recurs =
                |&op: &usize| kinds[op] == kinds[op + period] && !claimed[op] && !claimed[op + period];
            let recurring = (start..kinds.len() - period).take_while(recurs).count();
            if recurring >= period {
                let stretch = start..start + (recurring / period + 1) * period;
                claimed[stretch.clone()].fill(true);
                layers.extend(stretch.step_by(period).map(|first| first..first + period));
            }
            start += recurring + 1;
        }
    }
    if layers.iter().map(Range::len).sum::<usize>() < kinds.len() / 4 {
        layers.clear();
    }
    layers
}

/// The distances between successive ops of one kind that span most of the schedule, longest first. An op that
/// occurs once in a layer votes for the layer's length.
fn likely_periods(kinds: &[usize]) -> Vec<usize> {
    let mut latest = vec![None; kinds.len()];
    let mut spanned = vec![0; kinds.len()];
    for (op, &kind) in kinds.iter().enumerate() {
        if let Some(earlier) = latest[kind].replace(op) {
            spanned[op - earlier] += op - earlier;
        }
    }
    let mut periods: Vec<_> = (2..=kinds.len() / 2).filter(|&period| spanned[period] > 0).collect();
    periods.sort_by_key(|&period| Reverse(spanned[period]));
    periods.truncate(PERIODS);
    periods.sort_by_key(|&period| Reverse(period));
    periods
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Equal letters are ops of one kind, and each dot is a kind of its own.
    fn kinds(text: &str) -> Vec<usize> {
        let kind = |(op, letter)| if letter == '.' { op } else { text.find(letter).unwrap() };
        text.char_indices().map(kind).collect()
    }

    #[test]
    fn layers_are_the_whole_repeats_of_the_longest_period() {
        assert_eq!(layers(&kinds("..abcabcabca.")), [2..5, 5..8, 8..11]);
        assert_eq!(layers(&kinds("ababcababc.xyxy")), [0..5, 5..10, 11..13, 13..15]);
    }

    #[test]
    fn layers_must_cover_a_quarter_of_the_schedule() {
        assert_eq!(layers(&kinds(&format!("{:.<16}", "abab"))), [0..2, 2..4]);
        assert_eq!(layers(&kinds(&format!("{:.<20}", "abab"))), []);
    }

    #[test]
    fn periods_are_chosen_by_the_ops_that_they_span() {
        let spanning_40 = [(2, 20), (4, 10), (5, 8), (6, 7), (7, 6), (8, 5), (9, 5), (10, 4)];
        let spanning_less = [(3, 13), (30, 1)];
        let stretch =
            |((period, gaps), letter): ((usize, usize), char)| format!("{letter:.<period$}").repeat(gaps + 1);
        let text: String = spanning_40.into_iter().chain(spanning_less).zip('a'..).map(stretch).collect();
        assert_eq!(likely_periods(&kinds(&text)), [10, 9, 8, 7, 6, 5, 4, 2]);
    }
}
