//! The harness on toy properties whose smallest failing cases are known.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tilewright_properties::data::{Data, Kind};
use tilewright_properties::{
    AnyProperty, Campaign, Check, Failure, Float, Property, PropertyStats, SavedCase, strategy,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub tiles: usize,
    pub rows: usize,
    columns: usize,
    list: Vec<u8>,
    limit: Option<u8>,
    flag: bool,
    scale: f64,
    data: Data,
}

/// Fails where its function says so.
pub struct Toy(pub fn(&Case) -> Option<&'static str>);

impl Property for Toy {
    type Case = Case;

    fn name(&self) -> &str {
        "toy/../one"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let sizes = (strategy::tiles(), strategy::size(0, 100), strategy::size(0, 100));
        let list = proptest::collection::vec(any::<u8>(), 0..8);
        let scale = select(&[1.0, 0.5, -3.0][..]);
        (sizes, list, any::<Option<u8>>(), any::<bool>(), scale, Data::any()).prop_map(
            |((tiles, rows, columns), list, limit, flag, scale, data)| Case {
                tiles,
                rows,
                columns,
                list,
                limit,
                flag,
                scale,
                data,
            },
        )
    }

    fn check(&self, case: &Case, _: &mut Check) -> Result<(), Failure> {
        self.0(case).map_or(Ok(()), |why| Err(Failure::new(format!("{why} at {} rows", case.rows), "")))
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if case.rows > 100 { Err("too many rows".into()) } else { Ok(()) }
    }
}

pub fn run(campaign: Campaign, toy: Toy) -> PropertyStats {
    campaign.run(&[toy.into()]).unwrap().remove(0)
}

#[track_caller]
fn assert_shrinks_to(fault: fn(&Case) -> Option<&'static str>, changes: serde_json::Value) {
    let mut expected = json!({
        "tiles": 1, "rows": 0, "columns": 0, "list": [], "limit": null, "flag": false, "scale": 1.0,
        "data": {"kind": "exact", "seed": 0},
    });
    expected.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    for seed in 0..4 {
        let stats = run(Campaign::new(seed).cases(5000).fail_fast(), Toy(fault));
        assert_eq!(stats.reports[0].case(), expected, "seed {seed}");
    }
}

#[test]
fn a_field_shrinks_again_after_a_later_one_has() {
    assert_shrinks_to(|c| (c.tiles > c.rows && c.rows > 2).then_some("x"), json!({"tiles": 4, "rows": 3}));
}

#[test]
fn a_slow_property_limits_the_runs_of_a_shrink() {
    struct Slow(Arc<AtomicUsize>);
    impl Property for Slow {
        type Case = Vec<u16>;

        fn name(&self) -> &str {
            "slow"
        }

        fn strategy(&self) -> impl Strategy<Value = Vec<u16>> {
            proptest::collection::vec(100..u16::MAX, 50)
        }

        fn shrinking_runs(&self) -> usize {
            20
        }

        fn check(&self, _: &Vec<u16>, _: &mut Check) -> Result<(), Failure> {
            self.0.fetch_add(1, Ordering::Relaxed);
            Err(Failure::new("wrong", ""))
        }
    }
    let runs = Arc::new(AtomicUsize::new(0));
    Campaign::new(0).cases(1).run(&[Slow(runs.clone()).into()]).unwrap();
    // One run finds the failure and one explains it. The strategy's own search gets half as many as the edits.
    assert_eq!(runs.load(Ordering::Relaxed), 2 + 10 + 20);
}

#[test]
fn sizes_that_must_agree_shrink_together() {
    assert_shrinks_to(
        |c| (c.rows == c.columns && c.rows > 1).then_some("x"),
        json!({"rows": 2, "columns": 2}),
    );
}

#[test]
fn a_remainder_shrinks_past_sizes_that_pass() {
    assert_shrinks_to(|c| (c.rows > 16 && c.rows % 16 == 1).then_some("x"), json!({"rows": 17}));
}

#[test]
fn lists_options_and_variants_shrink() {
    assert_shrinks_to(
        |c| {
            let rough = matches!(c.data.kind(), Kind::Moderate | Kind::Special);
            (rough && c.limit.is_some() && c.list.iter().any(|&x| x > 99)).then_some("x")
        },
        json!({"list": [100], "limit": 0, "data": {"kind": "moderate", "seed": 0}}),
    );
}

#[test]
fn a_failure_that_needs_certain_data_shrinks_with_a_new_seed() {
    let toy = Toy(|c| c.data.floats("a", c.rows, Float::F32).iter().any(|&x| x > 1.0).then_some("x"));
    assert_eq!(run(Campaign::new(1).fail_fast(), toy).reports[0].case()["rows"], 1);
}

#[test]
fn a_failure_that_needs_rare_data_shrinks_to_one_element() {
    let rare = |c: &Case| c.data.integers("x", c.rows, 0, 99).iter().any(|&x| x == 0).then_some("x");
    for seed in 0..4 {
        assert_eq!(run(Campaign::new(seed).fail_fast(), Toy(rare)).reports[0].case()["rows"], 1);
    }
}

#[test]
fn an_option_is_turned_on_if_that_lets_a_size_fall() {
    let fault = |c: &Case| (c.rows > if c.flag { 2 } else { 40 }).then_some("x");
    assert_shrinks_to(fault, json!({"rows": 3, "flag": true}));
}

fn two_faults(case: &Case) -> Option<&'static str> {
    assert!(case.columns < 50, "{} columns", case.columns);
    (case.rows > 20).then_some("wrong")
}

#[test]
fn a_campaign_outlives_panics_and_reports_each_failure_once_on_any_threads() {
    let [one, three] = [1, 3].map(|threads| {
        run(Campaign::new(5).cases(300).threads(NonZeroUsize::new(threads).unwrap()), Toy(two_faults))
    });
    let mut summaries: Vec<&str> = one.reports.iter().map(|report| report.summary()).collect();
    summaries.sort_unstable();
    assert_eq!(summaries, ["panic: 50 columns", "wrong at 21 rows"]);
    assert_eq!(one.cases, 300);
    assert!(one.failures > 2);
    assert_eq!(one.generated["flag"].values().sum::<u64>(), 300);
    let found = |stats: &PropertyStats| {
        (
            stats.failures,
            stats.generated.clone(),
            stats.reports.iter().map(|r| r.to_string()).collect::<Vec<_>>(),
        )
    };
    assert_eq!(found(&one), found(&three));
}

#[test]
fn a_stopped_campaign_keeps_its_reports_and_they_replay() {
    let folder = tempfile::tempdir().unwrap();
    let stop = Arc::new(AtomicBool::new(false));
    let campaign = Campaign::new(5)
        .time(Duration::from_secs(3600))
        .save_in(folder.path())
        .stop_on(stop.clone())
        .on_report(|_| stop.store(true, Ordering::Relaxed));
    let stats = run(campaign, Toy(two_faults));
    assert_eq!(stats.reports.len(), 2);
    for report in &stats.reports {
        let path = report.path().unwrap();
        assert_eq!(path.parent(), Some(folder.path()));
        assert_eq!(std::fs::read_to_string(path.with_extension("md")).unwrap(), report.to_string());
        let case = SavedCase::load(path).unwrap();
        assert_eq!(case.replay(&[Toy(two_faults).into()]).unwrap().unwrap().summary(), report.summary());
        assert!(case.replay(&[Toy(|_| None).into()]).unwrap().is_none());
    }
}

#[test]
fn a_timed_campaign_reaches_every_property() {
    let properties: Vec<AnyProperty> = (0..3).map(|_| Toy(|_| None).into()).collect();
    let stats = Campaign::new(0).time(Duration::ZERO).run(&properties).unwrap();
    assert!(stats.iter().all(|stats| stats.cases > 0));
}
