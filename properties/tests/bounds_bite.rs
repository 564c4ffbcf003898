//! A bound that no error comes near, or that exceeds the value it guards, checks nothing. `holds` applies this to
//! every rounded output of every property.

use tilewright_properties::{Campaign, OutputStats, PropertyStats, all};

/// Fewer rounded elements than this may all have small errors by chance. So may those of a few arrays, whose elements
/// can be all alike.
const FAIR_ELEMENTS: u64 = 30;
const FAIR_ARRAYS: u64 = 5;

/// The figures of several properties, with those of one output and precision joined.
fn pooled(stats: &[PropertyStats]) -> Vec<OutputStats> {
    let mut pools: Vec<OutputStats> = Vec::new();
    for output in stats.iter().flat_map(|stats| &stats.outputs) {
        let is_alike =
            |pool: &&mut OutputStats| (&pool.output, &pool.precision) == (&output.output, &output.precision);
        let Some(pool) = pools.iter_mut().find(is_alike) else {
            pools.push(output.clone());
            continue;
        };
        pool.rounded += output.rounded;
        pool.rounded_arrays += output.rounded_arrays;
        pool.well_scaled += output.well_scaled;
        pool.bound_over_value += output.bound_over_value;
        pool.worst_error_over_bound = pool.worst_error_over_bound.max(output.worst_error_over_bound);
    }
    pools
}

/// The outputs whose worst error is under a twentieth of its bound, or whose bound exceeds a tenth of their values.
pub fn slack(stats: &[PropertyStats]) -> Vec<String> {
    let mut gaps = Vec::new();
    // Nothing in f64 comes from the device. Those are finite differences, whose bound is their resolution.
    for output in pooled(stats).iter().filter(|output| output.rounded > 0 && output.precision != "f64") {
        let name = format!("`{}` in {}", output.output, output.precision);
        let is_fair = output.rounded >= FAIR_ELEMENTS && output.rounded_arrays >= FAIR_ARRAYS;
        if output.worst_error_over_bound < 0.05 && is_fair {
            let (share, count) = (100.0 * output.worst_error_over_bound, output.rounded);
            gaps.push(format!("{name}: the worst of {count} errors is only {share:.1} % of its bound"));
        }
        if output.bound_over_value * 10 >= output.well_scaled.max(1) {
            let (count, of) = (output.bound_over_value, output.well_scaled);
            gaps.push(format!("{name}: the bound exceeds the value in {count} of {of} well-scaled elements"));
        }
    }
    gaps
}

#[test]
fn a_bound_far_above_its_errors_or_above_its_values_is_named() {
    let mut properties = all();
    properties.retain(|property| property.name() == "normalise");
    let mut stats = Campaign::new(0).cases(60).run(&properties).unwrap();
    assert_eq!(slack(&stats), [""; 0]);
    let output = stats[0].outputs.iter_mut().find(|output| output.rounded > 0).unwrap();
    (output.worst_error_over_bound, output.bound_over_value) = (0.04, output.well_scaled);
    assert_eq!(slack(&stats).len(), 2);
}
