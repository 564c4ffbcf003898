//! A bound that no error comes near, or that exceeds the value it guards, checks nothing.

use tilewright_properties::Campaign;

const KERNELS: [&str; 8] =
    ["gemm", "elementwise", "scaled_add", "reduce", "nonlinearity", "softmax", "loss", "normalise"];

#[test]
fn errors_reach_a_twentieth_of_their_bounds_and_few_bounds_exceed_their_values() {
    let mut properties = tilewright_properties::all();
    properties.retain(|property| KERNELS.iter().any(|kernel| property.name().starts_with(kernel)));
    let (mut rounded_outputs, mut slack) = (0, Vec::new());
    for property in Campaign::new(1).run(&properties).unwrap() {
        assert!(property.reports.is_empty(), "\n{}", property.reports[0]);
        for output in property.outputs.into_iter().filter(|output| output.rounded > 0) {
            rounded_outputs += 1;
            let says_little = output.bound_over_value * 10 >= output.well_scaled.max(1);
            if output.worst_error_over_bound < 0.05 || says_little {
                slack.push(format!("{}: {output:?}", property.name));
            }
        }
    }
    assert!(rounded_outputs > 100, "only {rounded_outputs} outputs were rounded");
    assert!(slack.is_empty(), "\n{}", slack.join("\n"));
}
