//! Each rule is shown to reject the smallest list that breaks it.

use super::*;

/// Ops worth 10, separated by spaces: a kind, then `:` and its inputs, then `>` and its outputs, a letter each.
fn schedule(text: &str, live_out: &str) -> Schedule {
    let letters = |text: &str| text.chars().map(String::from).collect();
    let op = |word: &str| {
        let (word, outputs) = word.split_once('>').unwrap_or((word, ""));
        let (kind, inputs) = word.split_once(':').unwrap_or((word, ""));
        Op { kind: kind.into(), value: 10.0, inputs: letters(inputs), outputs: letters(outputs) }
    };
    Schedule { ops: text.split(' ').map(op).collect(), live_out: letters(live_out) }
}

fn at(starts: &[usize], length: usize) -> Match {
    Match { starts: starts.to_vec(), length }
}

#[test]
fn isomorphism_follows_kinds_and_wiring() {
    for (ops, live_out, expected, why) in [
        ("F:x>a G:ax>b F:y>c G:cy>d", "", true, "a renaming"),
        ("F:x>a G:ax>b F:b>c G:cb>d", "d", true, "where an outer tensor comes from is irrelevant"),
        ("F:x>a G:ax>b F:y>c H:cy>d", "", false, "a kind"),
        ("F:x>a G:ax>b F:y>c G:c>d", "", false, "the number of inputs"),
        ("F:x>a G:ax>b F:y>c G:cy>de", "", false, "the number of outputs"),
        ("F>a G:a F>b G:x", "", false, "inner against outer"),
        ("F>ab G:a F>cd G:d", "", false, "the producer's slot"),
        ("F:x G:x F:y G:z", "", false, "one outer tensor against two"),
        ("F:x G:y F:z G:z", "", false, "two outer tensors against one"),
        ("F>a G:a F>b G:b", "a", false, "an anchor"),
        ("F>a G:a F>b G:b H:b", "", false, "a later read"),
    ] {
        assert_eq!(schedule(ops, live_out).isomorphic(&(0..2), &(2..4)), expected, "{why}");
    }
}

#[test]
fn each_broken_rule_is_named() {
    let eight = schedule("a a a a a a a a b", "");
    let verdict = |matches: &[Match], threshold| check(&eight, matches, threshold, &KeepTogether::default());
    let (halves, pairs) = (at(&[0, 4], 4), at(&[0, 2, 4, 6], 2));
    assert_eq!(verdict(&[halves.clone(), pairs.clone()], -1.0), Ok(()));
    for bad in [at(&[0], 1), at(&[0, 1], 0), at(&[0, 1], 2), at(&[2, 0], 1), at(&[0, 8], 2)] {
        assert_eq!(verdict(std::slice::from_ref(&bad), -1.0), Err(Violation::Malformed(bad)));
    }
    let beside_halves = |other: Match| verdict(&[halves.clone(), other], -1.0);
    assert!(matches!(beside_halves(at(&[0, 8], 1)), Err(Violation::NotIsomorphic(_))));
    assert!(matches!(beside_halves(at(&[0, 3], 2)), Err(Violation::Crossing(..))));
    assert!(matches!(beside_halves(halves.clone()), Err(Violation::Crossing(..))));
    assert!(matches!(beside_halves(at(&[0, 5], 2)), Err(Violation::UnevenNesting(..))));
    assert!(matches!(beside_halves(at(&[1, 5], 2)), Err(Violation::Subsumed(..))));
    assert!(matches!(verdict(&[pairs.clone(), halves.clone()], -1.0), Err(Violation::OutOfOrder(..))));
    assert_eq!(verdict(&[halves.clone(), pairs], 0.0), Err(Violation::BelowThreshold(halves)));
}

#[test]
fn cuts_are_charged_and_averaged() {
    let together = |break_cost| KeepTogether { ranges: vec![2..4, 8..13], break_cost };
    assert_eq!(together(10.0).discount(&at(&[0, 4], 3)), 10.0 * 2.0 / 2.0);
    assert_eq!(together(10.0).discount(&at(&[4, 9], 3)), 10.0 * 3.0 / 2.0);
    assert_eq!(together(10.0).discount(&at(&[3, 13], 6)), 10.0 * (2.0 + 5.0) / 2.0);
    assert_eq!(together(10.0).discount(&at(&[1, 8], 5)), 0.0);

    let (ops, cut) = (schedule("a b c d a b c e", ""), at(&[0, 4], 3));
    let verdict = |threshold, cost| check(&ops, std::slice::from_ref(&cut), threshold, &together(cost));
    assert_eq!(verdict(-1.0, 30.0), Ok(()));
    assert_eq!(verdict(0.0, 30.0), Err(Violation::BelowThreshold(cut.clone())));
    assert_eq!(verdict(-1.0, 30.5), Err(Violation::NegativeValue(cut.clone())));
}

#[test]
fn a_body_is_counted_once_and_each_call_site_once() {
    let ops = schedule("a b a b c a b a b c d", "");
    let matches = exhaustive(&ops, -1.0);
    assert_eq!(matches, [at(&[0, 5], 5), at(&[0, 2, 5, 7], 2)]);
    assert_eq!(children(&matches, &(5..10)), [(1, 5..7), (1, 7..9)]);
    assert_eq!(ops.program_size(&matches, 0.5), 40.0 + 0.5 * 4.0);
}
