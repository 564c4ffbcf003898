//! Cases as ONNX models: on our own importer, on a faulty runtime, and on ONNX Runtime.

#[path = "../../tests/onnx_export/python.rs"]
mod python;

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;
use tilewright::model::{Anchor, Options, Session};
use tilewright::onnx::{File, ImportOptions};
use tilewright::{Array, DType, Result, Target};
use tilewright_properties::{
    Accuracy, Answer, AnyProperty, Campaign, OnnxCase, PropertyStats, SavedCase, on_runtime, on_runtime_with,
};

fn imported_and_run(case: &OnnxCase) -> Result<Vec<Array>> {
    let imported = File::from_bytes(&case.model().to_bytes())?.import(&ImportOptions::default())?;
    let mut model = imported.model().clone();
    imported.outputs().iter().try_for_each(|output| model.anchor(output.1, Anchor::Final))?;
    let inputs: Vec<_> = imported.inputs().iter().map(|input| input.1).zip(case.inputs().to_vec()).collect();
    let outputs = Session::new(&model, &Options::new(Target::mk2().with_tiles(4)?))?.run(&inputs)?;
    imported.outputs().iter().map(|output| outputs.get(output.1).cloned()).collect()
}

fn cases(otherwise: u64) -> u64 {
    std::env::var("TILEWRIGHT_CASES").map_or(otherwise, |count| count.parse().unwrap())
}

#[test]
fn exported_cases_hold_on_our_own_importer() {
    // The formulas for Elu and Softplus take a few roundings more than the device's.
    let properties =
        on_runtime_with(DType::ALL, Accuracy::default().ulps(4.0), |case| Ok(Some(imported_and_run(case)?)));
    for stats in Campaign::new(0).cases(cases(60)).run(&properties).unwrap() {
        assert!(stats.reports.is_empty(), "{}", stats.reports[0]);
        assert!(stats.counts["cases run"] * 3 > stats.cases, "{}: {:?}", stats.name, stats.counts);
    }
}

#[test]
fn every_property_catches_a_runtime_that_gives_zeros() {
    let zeros = |like: Array| Array::zeros(like.dtype(), like.shape()).unwrap();
    let properties = on_runtime(Accuracy::default(), move |case| {
        Ok(Some(case.expected().into_iter().map(zeros).collect()))
    });
    let caught = |stats: &PropertyStats| stats.reports[0].to_string();
    for property in properties {
        let report = caught(&Campaign::new(0).fail_fast().run(&[property]).unwrap()[0]);
        assert!(report.contains("differs from the oracle") && report.contains("--onnx"), "{report}");
    }
}

#[test]
fn a_case_that_onnx_leaves_open_is_refused_with_the_reason() {
    let case = json!({
        "op": {"binary": "div"}, "dtype": "i32", "shape": [50], "destination": "new", "broadcast": [null, null, null],
        "data": {"kind": "exact", "seed": 0}, "device": {},
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    let message = |name| {
        std::fs::write(&file, json!({"version": 1, "property": name, "case": case}).to_string()).unwrap();
        let message = SavedCase::load(&file).unwrap().to_onnx().unwrap_err().to_string();
        message.split_once(": ").unwrap().1.to_owned()
    };
    assert_eq!(
        message("elementwise_binary"),
        "ONNX leaves the result open: an integer quotient does not exist"
    );
    assert!(message("lstm_backward").starts_with("ONNX cannot express: a case of \"lstm_backward\""));
    assert!(message("gemm").starts_with("not a valid `gemm` case"));
}

/// ONNX Runtime is compared on data without extremes, where one tolerance serves every operator.
#[test]
#[ignore = "needs Python with onnx and onnxruntime"]
fn exported_cases_pass_the_checker_and_agree_with_onnx_runtime() {
    let parent = tempfile::tempdir().unwrap();
    let (folder, next) = (parent.path().to_owned(), AtomicUsize::new(0));
    let properties = on_runtime_with(DType::ALL, Accuracy::default(), move |case| {
        let is_tame = |x: &f64| x.is_nan() || *x == 0.0 || (1e-6..=4.0).contains(&x.abs());
        let all = |arrays: &[Array], test: &dyn Fn(&f64) -> bool| {
            arrays
                .iter()
                .filter(|array| array.dtype().is_float())
                .all(|array| array.to_f64().iter().all(test))
        };
        // Its LSTM's softplus overflows where exp does, and its batch norm makes NaN of some infinite results.
        let is_run =
            all(case.inputs(), &is_tame) && all(&case.expected(), &|y| y.is_nan() || y.abs() <= 88.0);
        // It has few kernels for the other types, so those only go to the checker.
        let is_basic = case.inputs().iter().chain(&case.expected()).all(|array| array.dtype() <= DType::Bool);
        let suffix = if is_run && is_basic { "" } else { "-unrun" };
        case.save(folder.join(format!("{}{suffix}", next.fetch_add(1, Ordering::Relaxed))))?;
        Ok(Some(case.expected()))
    });
    // The expected outputs are within their own bounds, too.
    for stats in Campaign::new(0).cases(cases(200)).run(&properties).unwrap() {
        assert!(stats.reports.is_empty(), "{}", stats.reports[0]);
    }
    python::assert_folders_pass(parent.path());
}

fn named(name: &str, run: fn(&OnnxCase) -> Answer) -> Vec<AnyProperty> {
    on_runtime(Accuracy::default(), run).into_iter().filter(|property| property.name() == name).collect()
}

#[test]
fn a_case_that_is_not_run_is_drawn_again_or_else_is_no_pass() {
    let run = |run| Campaign::new(0).cases(100).run(&named("pool_max", run)).unwrap().remove(0);
    assert!(run(|case| Ok(Some(case.expected()))).counts["cases run"] >= 95);
    let declined = run(|_| Ok(None));
    assert_eq!(declined.skipped, 100);
    assert!(PropertyStats::table(&[declined], false).contains("0 (+100 skipped)"));
}

#[test]
fn a_report_shows_the_nodes_and_its_case_does_not_pass_on_the_device() {
    let (folder, properties) = (tempfile::tempdir().unwrap(), named("pool_max", |_| Ok(Some(Vec::new()))));
    let stats = Campaign::new(0).fail_fast().save_in(folder.path()).run(&properties).unwrap();
    let report = &stats[0].reports[0];
    assert!(report.to_string().contains("= MaxPool <"), "{report}");
    let case = SavedCase::load(report.path().unwrap()).unwrap();
    assert!(case.replay(&properties).unwrap().is_some());
    assert!(
        case.replay(&tilewright_properties::all()).unwrap_err().to_string().contains("not on tilewright")
    );
    assert_eq!(case.replay_on(&mut crate::runtimes::ours).unwrap(), None);
}

/// ONNX's text has the standardised value return to f16 before it is scaled.
#[test]
fn a_layer_norm_may_round_before_its_scale() {
    let properties = named("layer_norm", |case| {
        let nodes = Vec::from_iter(case.model().nodes().map(|node| node.operator()));
        let ([x, scale, bias], ["LayerNormalization"]) = (case.inputs(), &nodes[..]) else { return Ok(None) };
        let with = |array: &Array, value| crate::runtimes::mapped(array, |_| value);
        let names = case.model().inputs().into_iter().map(|port| port.name().to_owned());
        let plain = Vec::from_iter(names.zip([x.clone(), with(scale, 1.0), with(bias, 0.0)]));
        let standardised = crate::runtimes::ours(&case.model().to_bytes(), &plain)?.remove(0).to_f64();
        let stored =
            |values: ndarray::ArrayD<f64>| Array::from_f64(x.dtype(), x.shape(), &Vec::from_iter(values));
        Ok(Some(vec![stored(stored(standardised * scale.to_f64())?.to_f64() + bias.to_f64())?]))
    });
    let stats = Campaign::new(0).cases(200).fail_fast().run(&properties).unwrap().remove(0);
    assert!(stats.reports.is_empty(), "{}", stats.reports[0]);
    assert!(stats.outputs.iter().any(|output| output.precision == "f16" && output.rounded > 100));
}
