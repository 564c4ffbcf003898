//! Failures under one heading are told apart by how wrong they are, and by the function that they are in.

use ndarray::Array1;
use proptest::prelude::Strategy;
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tilewright_properties::bound::Bounded;
use tilewright_properties::data::{Data, Kind};
use tilewright_properties::{AnyProperty, Campaign, Check, Failure, Float, Property, Report, strategy};

const BOUND: f64 = 1e-7;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Function {
    First,
    Second,
    Third,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Case {
    function: Function,
    len: usize,
    data: Data,
}

/// Should copy its input to within [`BOUND`], on data of these kinds.
struct Copier(&'static [Kind], fn(&Case, f64) -> f64);

const ALL: &[Kind] = &[Kind::Exact, Kind::Unit, Kind::Moderate, Kind::Wide, Kind::Special];

impl Property for Copier {
    type Case = Case;

    fn name(&self) -> &str {
        "copy"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let function = select(&[Function::First, Function::Second, Function::Third][..]);
        (function, strategy::size(0, 40), Data::of(select(self.0))).prop_map(|(function, len, data)| Case {
            function,
            len,
            data,
        })
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let x: Array1<f64> = case.data.floats("x", case.len, Float::F32);
        check.within("y", &x.mapv(|x| self.1(case, x)), &x, &x.mapv(|x| Bounded::new(x, BOUND)))
    }
}

fn reports(campaign: Campaign, copy: Copier) -> Vec<Report> {
    campaign.run(&[copy.into()]).unwrap().remove(0).reports
}

/// Each report's severity and length.
fn found(reports: &[Report]) -> Vec<(String, u64)> {
    let of = |report: &Report| {
        assert!(report.to_string().starts_with(&format!("## copy: {}\n", report.heading())));
        (report.heading().replace("`y` differs from the oracle ", ""), report.case()["len"].as_u64().unwrap())
    };
    let mut found: Vec<_> = reports.iter().map(of).collect();
    found.sort_by_key(|&(_, len)| len);
    found
}

#[test]
fn each_severity_has_a_report_of_its_own() {
    let faults = Copier(&[Kind::Exact, Kind::Unit], |case, x| match case.len {
        ..2 => x,
        2..5 => x + 2.0 * BOUND,
        5..9 => x + 7e-6,
        9..20 => x + 1.0,
        20.. => f64::NAN,
    });
    let expected = [("(near the bound)", 2), ("(small)", 5), ("(gross)", 9), ("(NaN or infinity)", 20)];
    assert_eq!(found(&reports(Campaign::new(0), faults)), expected.map(|(text, len)| (text.to_owned(), len)));
}

/// The reports of `cargo test` from the seeds whose first case is long and has data of this kind.
#[track_caller]
fn shrunk_from(kind: Kind, fault: fn(&Case, f64) -> f64) -> Vec<Report> {
    let starts_so = |&seed: &u64| {
        let file = AnyProperty::from(Copier(ALL, fault)).case_file(seed, 0);
        let case: Case =
            serde_json::from_value(serde_json::from_str::<Value>(&file).unwrap()["case"].take()).unwrap();
        case.data.kind() == kind && case.len > 10
    };
    let seeds = (0..).filter(starts_so).take(3);
    seeds.flat_map(|seed| reports(Campaign::new(seed).fail_fast(), Copier(ALL, fault))).collect()
}

#[test]
fn a_gross_error_does_not_shrink_to_a_slight_one() {
    let reports = shrunk_from(Kind::Unit, |case, x| x + if case.len > 2 { 1.0 } else { 7e-6 });
    assert_eq!(found(&reports), vec![("(gross)".to_owned(), 3); 3]);
}

/// A single NaN is the smallest case that fails, but would hide that ordinary numbers do too.
#[test]
fn a_nan_in_the_data_does_not_hide_that_every_element_is_wrong() {
    let fault = |case: &Case, x: f64| match x.is_finite() {
        true if case.len < 3 => x,
        true => 2.0 * x + 9.0,
        false => 0.0,
    };
    let gross = ("(gross)".to_owned(), 3);
    assert_eq!(found(&shrunk_from(Kind::Special, fault)), vec![gross.clone(); 3]);
    let both = [("(NaN or infinity)".to_owned(), 1), gross];
    assert_eq!(found(&reports(Campaign::new(0).cases(2000), Copier(ALL, fault))), both);
}

#[test]
fn a_nan_that_is_a_fault_of_its_own_stays_one() {
    let reports = shrunk_from(Kind::Special, |_, x| if x.is_finite() { x } else { 0.0 });
    assert_eq!(found(&reports), vec![("(NaN or infinity)".to_owned(), 1); 3]);
}

#[test]
fn ordinary_data_is_preferred_to_a_smaller_size() {
    let reports =
        shrunk_from(Kind::Wide, |case, x| if case.len > 5 || x.abs() > 1e6 { 2.0 * x + 9.0 } else { x });
    assert_eq!(found(&reports), vec![("(gross)".to_owned(), 6); 3]);
    assert!(reports.iter().all(|report| report.case()["data"]["kind"] == "exact"));
}

#[test]
fn faults_in_two_functions_are_two_reports_and_one_in_all_is_one() {
    let functions = |fault| {
        let reports = reports(Campaign::new(0), Copier(&[Kind::Exact], fault));
        let mut functions: Vec<_> =
            reports.iter().map(|report| report.case()["function"].to_string()).collect();
        functions.sort();
        functions.join(" ").replace('"', "")
    };
    assert_eq!(functions(|_, x| x + 1.0), "First");
    let two = |case: &Case, x: f64| match (case.function, case.len) {
        (Function::First, 2..) | (Function::Third, 30..) => x + 1.0,
        _ => x,
    };
    assert_eq!(functions(two), "First Third");
}
