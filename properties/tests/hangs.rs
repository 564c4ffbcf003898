//! A case that never ends becomes a report.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tilewright::{DType, Program, kernels};
use tilewright_properties::kernels::Gemm;
use tilewright_properties::{Campaign, SavedCase};

use crate::harness::{Case, Toy, run};

const PATIENCE: Duration = Duration::from_millis(300);

fn hang() -> Option<&'static str> {
    loop {
        std::thread::park();
    }
}

fn hangs_past_20_rows(case: &Case) -> Option<&'static str> {
    if case.rows > 20 { hang() } else { None }
}

#[test]
fn a_hang_is_shrunk_saved_and_replayed_and_the_other_properties_go_on() {
    let folder = tempfile::tempdir().unwrap();
    let campaign = Campaign::new(0).threads(NonZeroUsize::new(2).unwrap()).patience(PATIENCE);
    let properties = [Toy(hangs_past_20_rows).into(), Toy(|_| None).into()];
    let stats = campaign.save_in(folder.path()).run(&properties).unwrap();
    assert_eq!((stats[1].cases, stats[1].failures), (400, 0));
    let [report] = &stats[0].reports[..] else { panic!("{:?}", stats[0].reports) };
    assert_eq!(report.summary(), "the case does not end");
    assert_eq!((&report.case()["rows"], &report.case()["tiles"]), (&21.into(), &1.into()), "{report}");

    let saved = SavedCase::load(report.path().unwrap()).unwrap().patience(PATIENCE);
    assert_eq!(saved.replay(&properties[..1]).unwrap().unwrap().summary(), report.summary());
    assert!(saved.replay(&properties[1..]).unwrap().is_none());
}

#[test]
fn shrinking_steps_over_a_smaller_case_that_hangs() {
    static MET: AtomicBool = AtomicBool::new(false);
    let toy = Toy(|case| match case.rows {
        20 if case.tiles == 1 && !MET.swap(true, Ordering::Relaxed) => hang(),
        21.. => Some("wrong"),
        _ => None,
    });
    let stats = run(Campaign::new(0).patience(PATIENCE).fail_fast(), toy);
    assert!(MET.load(Ordering::Relaxed));
    assert_eq!(stats.reports[0].summary(), "wrong at 21 rows");
}

#[test]
fn patience_is_for_each_case_and_not_for_all_together() {
    let slow = Toy(|_| {
        std::thread::sleep(PATIENCE / 30);
        None
    });
    let stats = run(Campaign::new(0).threads(NonZeroUsize::MIN).cases(45).patience(PATIENCE), slow);
    assert_eq!((stats.cases, stats.failures), (45, 0));
}

#[test]
fn a_campaign_that_is_told_to_stop_does_not_wait_for_a_hang() {
    static STOP: std::sync::LazyLock<Arc<AtomicBool>> = std::sync::LazyLock::new(Arc::default);
    let toy = Toy(|_| {
        STOP.store(true, Ordering::Relaxed);
        hang()
    });
    let stats = run(Campaign::new(0).patience(Duration::MAX).stop_on(STOP.clone()), toy);
    assert_eq!(stats.failures, 0);
}

/// No clock is involved, so this is the same on every machine.
#[test]
fn a_kernel_that_loops_for_ever_is_stopped_by_the_engine() {
    let kernel = Gemm::on_device(|graph, program, [a, b, c], settings| {
        if a.shape()[2] > 2 {
            let again = graph.add_variable("again", DType::U32, &[])?;
            graph.map_linearly(&again)?;
            kernels::fill(graph, program, &again, 1.0)?;
            program.repeat_while(Program::new(), &again, Program::new())?;
        }
        kernels::gemm(graph, program, a, b, c, settings.options)
    });
    let stats = Campaign::new(0).patience(Duration::MAX).run(&[kernel.into()]).unwrap().remove(0);
    let [report] = &stats.reports[..] else { panic!("{:?}", stats.reports) };
    assert!(report.summary().starts_with("error: the program does not end"), "{report}");
    assert_eq!(report.case()["k"], 3, "{report}");
}
