//! Surveys of tilewright's own importer, as it is and with faults planted in it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tilewright::model::Options;
use tilewright::onnx::{File, ImportOptions, Inputs, Runner, TestCase, Tolerance};
use tilewright::{Array, DType, Target};
use tilewright_properties::SavedCase;
use tilewright_properties::data::Kind;
use tilewright_properties::runtime::{Refusal, Runtime, Severity, Summary, Survey};

type Answer = Result<Vec<Array>, Refusal>;

fn options() -> Options {
    Options::new(Target::mk2().with_tiles(2).unwrap())
}

pub fn ours(model: &[u8], given: &[(String, Array)]) -> Answer {
    let run = || {
        let file = File::from_bytes(model)?;
        let mut inputs = Inputs::new(&file);
        given.iter().try_for_each(|(name, values)| inputs.insert(name, values))?;
        Runner::new(file.import(&ImportOptions::default().inputs(&inputs))?, &options())?.run(&inputs)
    };
    run()
        .map(|all| all.into_iter().map(|output| output.1).collect())
        .map_err(|it| Refusal::Error(it.to_string()))
}

pub fn mapped(array: &Array, change: impl Fn(f64) -> f64) -> Array {
    Array::from_f64(array.dtype(), array.shape(), &Vec::from_iter(array.iter_f64().map(change))).unwrap()
}

/// Our importer, with a `fault` that sees the text of the model's nodes and the right outputs.
fn with_fault(fault: impl Fn(&str, Vec<Array>) -> Answer) -> impl Runtime {
    move |model: &[u8], inputs: &[(String, Array)]| {
        let nodes: String =
            File::from_bytes(model).unwrap().nodes().map(|node| format!("{node}\n")).collect();
        fault(&nodes, ours(model, inputs)?)
    }
}

/// Changes each floating output of a model whose text has all of these words.
fn changing(words: &'static [&str], change: fn(f64) -> f64) -> impl Runtime {
    with_fault(move |nodes, outputs| {
        let applies =
            |output: &Array| output.dtype().is_float() && words.iter().all(|word| nodes.contains(word));
        Ok(outputs.iter().map(|it| if applies(it) { mapped(it, change) } else { it.clone() }).collect())
    })
}

fn survey(operators: &[&str]) -> Survey<'static> {
    Survey::new(0).operators(operators.iter().copied()).types(&[DType::F32]).models(false).cases(40)
}

fn serious(summary: &Summary) -> Vec<String> {
    let serious = summary.findings.iter().filter(|finding| finding.severity.is_serious());
    serious.map(|finding| format!("{} {}", finding.severity, finding.id)).collect()
}

#[test]
fn our_own_importer_has_no_finding() {
    let cases = std::env::var("TILEWRIGHT_CASES").map_or(4, |count| count.parse().unwrap());
    let summary = Survey::new(0).cases(cases).run(&mut ours).unwrap();
    assert!(summary.findings.is_empty(), "{}", summary.findings[0]);
    assert!(summary.operators.values().all(|tally| tally.passed > 0), "{summary}");
    assert_eq!(summary.total.passed, summary.total.cases(), "{:?}", summary.total);
}

#[test]
fn two_faults_of_one_operator_are_found_once_each_with_what_they_need() {
    let mut runtime = with_fault(|nodes, outputs| match nodes {
        _ if nodes.contains("transA = 1") => Ok(vec![mapped(&outputs[0], |y| y + 1.0)]),
        _ if nodes.contains(", C)") => Err(Refusal::Error("out of cheese".into())),
        _ => Ok(outputs),
    });
    let summary = survey(&["Gemm"]).run(&mut runtime).unwrap();
    assert_eq!(serious(&summary), ["wrong Gemm:transA", "crash Gemm:C"]);
    let smallest = "Gemm <transA = 1> (A: float[1, 1], B: float[1, 1]) in opset 22";
    assert!(summary.findings[0].summary.starts_with(smallest), "{}", summary.findings[0].summary);
    assert!(!summary.passed() && summary.total.passed > 0);

    let summary = survey(&["Gemm"]).known(["Gemm:transA", "Gemm:C"]).run(&mut runtime).unwrap();
    assert!(summary.passed() && summary.known.len() == 2, "{summary}");
}

#[test]
fn a_fault_that_needs_two_nodes_is_found_with_two() {
    let mut runtime = changing(&["Relu", "Clip"], |y| y + 1.0);
    let summary = survey(&["Relu", "Clip", "Add"]).models(true).run(&mut runtime).unwrap();
    assert!(!summary.findings.is_empty(), "{summary}");
    for finding in &summary.findings {
        let mut operators = finding.operators.clone();
        operators.sort();
        assert_eq!((finding.severity, operators), (Severity::Wrong, vec!["Clip".into(), "Relu".into()]));
    }
}

#[test]
fn an_error_is_graded_by_its_size_and_by_what_it_needs() {
    let grade = |operator, change| {
        let summary = survey(&[operator]).run(&mut changing(&[], change)).unwrap();
        summary.findings.first().map(|finding| (finding.severity, finding.reason.clone().unwrap_or_default()))
    };
    let (severity, reason) = grade("Tanh", |y| y * (1.0 + 4e-6)).unwrap();
    assert!(severity == Severity::Precision && reason.contains("functions are approximate"), "{reason}");
    assert_eq!(grade("Tanh", |y| y * 1.001).unwrap().0, Severity::Wrong);
    // Moving data has no precision.
    assert_eq!(grade("Transpose", |y| y * (1.0 + 2e-7)).unwrap().0, Severity::Wrong);
    let (severity, reason) = grade("Log", |y| if y.is_nan() { 0.0 } else { y }).unwrap();
    assert!(severity == Severity::Corner && reason.contains("NaN"), "{reason}");
    assert_eq!(grade("Tanh", |y| y), None);
}

#[test]
fn a_panic_is_a_crash_but_a_missing_operator_or_type_is_only_counted() {
    let mut runtime = with_fault(|nodes, outputs| match nodes {
        _ if nodes.contains("Abs") => Err(Refusal::Unsupported("no Abs".into())),
        _ if outputs[0].dtype() == DType::F16 => Err(Refusal::Error("bad type".into())),
        _ if nodes.contains("Neg") && outputs[0].shape().len() == 2 => panic!("a matrix"),
        _ => Ok(outputs),
    });
    let summary = survey(&["Abs", "Neg", "Exp"]).types(&[DType::F32, DType::F16]).run(&mut runtime).unwrap();
    assert_eq!(serious(&summary), ["crash Neg"]);
    assert!(summary.findings[0].summary.contains("float[1, 1]"), "{summary}");
    let [abs, exp] = ["Abs", "Exp"].map(|name| &summary.operators[name]);
    assert!(abs.passed == 0 && abs.unsupported == 40 && exp.passed > 0 && exp.unsupported > 0, "{summary}");
    assert!(summary.to_string().contains("never run, so not checked: Abs"));

    let message = survey(&["Abs"]).run(&mut runtime).unwrap_err().to_string();
    assert!(message.contains("it ran none of 40 cases") && message.contains("no Abs"), "{message}");
    assert!(
        survey(&["Maxpool"]).run(&mut ours).unwrap_err().to_string().contains("no oracle for \"Maxpool\"")
    );
}

#[test]
fn the_types_and_the_data_are_those_that_were_chosen() {
    let mut seen = Vec::new();
    let mut runtime = |model: &[u8], inputs: &[(String, Array)]| {
        if File::from_bytes(model).unwrap().nodes().any(|node| node.operator() == "Mul") {
            seen.extend(inputs.iter().map(|input| input.1.clone()));
        }
        ours(model, inputs)
    };
    survey(&["Mul"]).types(&[DType::BF16]).data(&[Kind::Positive]).run(&mut runtime).unwrap();
    let is_chosen = |it: &Array| it.dtype() == DType::BF16 && it.iter_f64().all(|x| (0.0..=1.0).contains(&x));
    assert!(seen.len() > 20 && seen.iter().all(is_chosen));
}

#[test]
fn shrinking_keeps_to_its_limit_and_a_stop_ends_the_survey() {
    let runs = |limit, stop_after| {
        let (mut runs, mut faulty, stop) =
            (0, changing(&["Conv"], |y| y + 1.0), Arc::new(AtomicBool::new(false)));
        let survey = survey(&["Conv"]).data(&[Kind::Unit]).cases(1).shrink_runs(limit).stop_on(stop.clone());
        let summary = survey.run(&mut |model: &[u8], inputs: &[(String, Array)]| {
            runs += 1;
            stop.store(runs >= stop_after, Ordering::Relaxed);
            faulty.run(model, inputs)
        });
        assert_eq!(summary.unwrap().findings.len(), 1);
        runs
    };
    // The first run finds the newest opset.
    assert_eq!(runs(0, usize::MAX), 2);
    assert!(runs(200, usize::MAX) > 5);
    assert_eq!(runs(200, 3), 3);
}

#[test]
fn a_finding_is_a_test_folder_that_replays_on_its_runtime_and_not_on_ours() {
    let (parent, mut faulty) = (tempfile::tempdir().unwrap(), changing(&["ceil_mode = 1"], |y| y + 1.0));
    let summary = survey(&["MaxPool"]).save_in(parent.path()).run(&mut faulty).unwrap();
    assert_eq!(serious(&summary), ["wrong MaxPool:ceil_mode"]);
    assert_eq!(parent.path().read_dir().unwrap().count(), summary.findings.len());
    let folder = summary.findings[0].folder.as_ref().unwrap();
    let differences =
        TestCase::find(folder).unwrap()[0].run(&Default::default(), &options(), Tolerance::default());
    assert!(differences.unwrap().is_empty());
    assert!(
        std::fs::read_to_string(folder.join("report.md")).unwrap().contains("Y = MaxPool <ceil_mode = 1")
    );

    let case = SavedCase::load(folder.join("case.json")).unwrap();
    assert!(case.replay_on(&mut faulty).unwrap().is_some() && case.replay_on(&mut ours).unwrap().is_none());
    let message = case.replay(&tilewright_properties::all()).unwrap_err().to_string();
    assert!(message.contains("not on tilewright"), "{message}");
}
