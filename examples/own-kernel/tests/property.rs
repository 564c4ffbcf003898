//! The kernel's oracle, its bound and its property, and the proof that they catch a broken kernel.

use ndarray::{Array1, ArrayView1, Axis, array};
use own_kernel::log_sum_exp;
use proptest::prelude::Strategy;
use serde::{Deserialize, Serialize};
use tilewright::{Graph, Program, Tensor, kernels};
use tilewright_properties::bound::{Accumulator, Bounded};
use tilewright_properties::data::Data;
use tilewright_properties::{
    Campaign, Check, Device, Failure, Float, Property, Report, assert_holds, strategy,
};

/// What is right, in f64. It shares no code with the kernel.
fn oracle(row: ArrayView1<f64>) -> f64 {
    let max = row.fold(f64::NEG_INFINITY, |max, &x| max.max(x));
    max + row.iter().map(|x| (x - max).exp()).sum::<f64>().ln()
}

/// How far off f32 may be: the kernel's formula again, on numbers that carry their error.
fn bound(row: ArrayView1<f64>) -> Bounded {
    let row = row.mapv(Bounded::exact);
    let max = row.fold(Bounded::exact(f64::NEG_INFINITY), |max, &x| max.max(x));
    max + Accumulator::F32.sum(row.iter().map(|&x| (x - max).exp())).ln()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    rows: usize,
    columns: usize,
    dtype: Float,
    data: Data,
    device: Device,
}

/// The property takes the kernel as an argument, so that it can be tried on broken ones.
struct LogSumExp(fn(&mut Graph, &mut Program, &Tensor) -> tilewright::Result<Tensor>);

impl Property for LogSumExp {
    type Case = Case;

    fn name(&self) -> &str {
        "log_sum_exp"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        (strategy::size(0, 40), strategy::size(1, 130), strategy::float(), Data::any(), Device::any(1))
            .prop_map(|(rows, columns, dtype, data, device)| Case { rows, columns, dtype, data, device })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if case.columns == 0 {
            return Err("a row needs an element".into());
        }
        case.device.validate(&[case.rows, case.columns])
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.dtype, case.data.is_well_scaled());
        let x = case.data.floats("x", (case.rows, case.columns), case.dtype);
        let outputs = case.device.run(check, |bench| {
            let x = bench.floats("x", &x, case.dtype)?;
            // A row is summed on one tile, in one order.
            bench.require_tile_law();
            let (graph, program) = bench.graph_and_program();
            let y = self.0(graph, program, &x)?;
            bench.output("y", &y)
        })?;
        let rounding = case.device.rounding(case.dtype);
        let expected: Array1<_> = x.axis_iter(Axis(0)).map(oracle).collect();
        let bounds: Array1<_> = x.axis_iter(Axis(0)).map(|row| bound(row).stored(rounding)).collect();
        check.within("y", &outputs.floats("y", case.dtype)?, &expected.into_dyn(), &bounds.into_dyn())
    }
}

#[test]
fn the_oracle_gives_known_values() {
    assert!((oracle(array![1.0, 2.0, 5.0].ln().view()) - 8f64.ln()).abs() < 1e-15);
    assert_eq!(oracle(array![1000.0, 0.0].view()), 1000.0);
}

#[test]
fn the_kernel_keeps_its_bounds() {
    assert_holds(LogSumExp(log_sum_exp));
}

fn caught(property: LogSumExp) -> Report {
    let mut stats = Campaign::new(0).fail_fast().run(&[property.into()]).unwrap();
    stats.remove(0).reports.pop().expect("the broken kernel is caught")
}

#[test]
fn a_kernel_that_stops_at_16_columns_is_caught() {
    let report = caught(LogSumExp(|graph, program, x| {
        log_sum_exp(graph, program, &x.slice(1, 0..x.shape()[1].min(16))?)
    }));
    assert_eq!(report.summary(), "`y` differs from the oracle");
    assert_eq!((&report.case()["rows"], &report.case()["columns"]), (&1.into(), &17.into()), "{report}");
}

#[test]
fn a_kernel_that_changes_its_input_is_caught() {
    let report = caught(LogSumExp(|graph, program, x| {
        let y = log_sum_exp(graph, program, x)?;
        kernels::fill(graph, program, x, 0.0).map(|()| y)
    }));
    assert_eq!(report.summary(), "`input x` changes with the run");
}

/// Either order of summation is within the bound, so only a law can tell.
#[test]
fn a_kernel_whose_sums_follow_the_tile_count_is_caught() {
    let report = caught(LogSumExp(|graph, program, x| {
        let x = if graph.target().tiles() > 5 { x.reverse(1)? } else { x.clone() };
        log_sum_exp(graph, program, &x)
    }));
    assert_eq!(report.summary(), "`y` changes with the tile count");
}
