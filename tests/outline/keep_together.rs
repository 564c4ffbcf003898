//! Ranges that should not be split.

use std::ops::Range;

use tilewright::outline::{self, Algorithm, Error, Options};

use super::families::unwired;
use super::listed;

/// Outlines ops worth 10 whose kinds are the letters of `kinds`.
fn outlined(kinds: &str, options: Options) -> Result<String, Error> {
    let schedule = unwired(kinds.bytes().map(|kind| (kind.into(), 10.0)));
    outline::find(&&schedule, &options).map(|outline| listed(&outline))
}

fn keeping(range: Range<usize>) -> Options {
    Options::default().threshold(-1.0).keep_together(range)
}

#[test]
fn a_cut_is_made_only_while_it_is_worth_its_cost() {
    for (cost, expected) in [
        (0.0, "[0,4]x3"),
        (10.0, "[0,4]x3"),
        (30.0, "[0,4]x3"),
        (30.5, "[0,4]x2"),
        (10_000.0, "[0,4]x2"),
        (f32::INFINITY, "[0,4]x2"),
    ] {
        assert_eq!(outlined("abcdabce", keeping(2..4).break_cost(cost)).unwrap(), expected, "at {cost}");
    }
}

#[test]
fn the_threshold_sees_the_discounted_value() {
    let at = |threshold| outlined("abcdabce", keeping(2..4).break_cost(15.0).threshold(threshold)).unwrap();
    assert_eq!(at(14.0), "[0,4]x3");
    assert_eq!(at(15.0), "[0,4]x2");
}

#[test]
fn a_match_may_hold_a_whole_range() {
    assert_eq!(outlined("abcdxabcdybc", keeping(2..4)).unwrap(), "[0,5]x4 [1,6,10]x1");
}

#[test]
fn one_cutting_occurrence_does_not_spoil_the_others() {
    assert_eq!(outlined("abxabyabz", keeping(7..9)).unwrap(), "[0,3]x2 [0,3,6]x1");
}

#[test]
fn the_exhaustive_algorithm_ignores_the_ranges() {
    assert_eq!(outlined("abcdabce", keeping(2..4).algorithm(Algorithm::Exhaustive)).unwrap(), "[0,4]x3");
}

#[test]
fn bad_options_are_refused() {
    for (options, message) in [
        (keeping(2..3), "range 2..3 must hold two or more"),
        (keeping(Range { start: 5, end: 2 }), "range 5..2 must hold two or more"),
        (keeping(6..9), "range 6..9 must hold two or more of the schedule's ops, 0..8"),
        (keeping(3..6).keep_together(1..4), "ranges 1..4 and 3..6 overlap"),
        (keeping(2..4).break_cost(-1.0), "break cost is -1"),
        (keeping(2..4).break_cost(f32::NAN), "break cost is NaN"),
        (keeping(2..4).threshold(f32::NAN), "threshold is NaN"),
    ] {
        let error = outlined("abcdabce", options).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
