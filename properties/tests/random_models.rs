//! Random models can only find faults in what they reach.

use tilewright_properties::Campaign;

macro_rules! names {
    ($($op:ident),*) => { const OPS: &[&str] = &[$(stringify!($op)),*]; };
}
tilewright::with_primitive_ops!(names);

#[test]
fn the_default_cases_check_every_primitive_op_and_many_are_outlined() {
    let mut properties = tilewright_properties::all();
    properties.retain(|property| property.name() == "model_random_training");
    let stats = Campaign::new(0).run(&properties).unwrap().remove(0);
    // Only an op that is nothing but draws, or that the compiler adds, is ever left to the second of these.
    let ways = ["checked", "left to the comparison of two builds"];
    let is_checked =
        |op: &&str| ways.iter().any(|way| stats.counts.get(&format!("{op} ops {way}")) > Some(&0));
    let missed = Vec::from_iter(OPS.iter().copied().filter(|op| !is_checked(op)));
    assert!(missed.is_empty(), "no case checks {missed:?}; each op needs a form, or must come of another's");
    assert!(stats.counts["models with an outlined function"] * 10 > stats.cases, "{:?}", stats.counts);
}

#[test]
fn few_slopes_are_skipped() {
    let mut properties = tilewright_properties::all();
    properties.retain(|property| property.name() == "model_random_gradients");
    let counts = Campaign::new(0).run(&properties).unwrap().remove(0).counts;
    assert!(counts["slopes skipped at a kink or in noise"] * 50 < counts["slopes checked"], "{counts:?}");
}
