//! Each registered property as a test of its own name. Its default cases must also be a good test of it.

use tilewright_properties::{all, measure_holding};

use super::{bounds_bite, thresholds};

/// Fails at the first property that does not hold, and else with all that their cases leave unchecked.
#[track_caller]
fn hold(is_chosen: impl Fn(&str) -> bool) {
    let chosen = Vec::from_iter(all().into_iter().filter(|property| is_chosen(property.name())));
    assert!(!chosen.is_empty(), "no such property is registered");
    let stats = Vec::from_iter(chosen.into_iter().filter_map(measure_holding));
    let gaps = Vec::from_iter(stats.iter().flat_map(thresholds::unreached).chain(bounds_bite::slack(&stats)));
    assert!(gaps.is_empty(), "no case fails, but the cases leave gaps:\n{}", gaps.join("\n"));
}

macro_rules! register {
    ($($name:ident => $property:expr,)*) => {
        $(
            #[test]
            fn $name() {
                hold(|name| name == stringify!($name));
            }
        )*
    };
}

include!("../src/registry.rs");

/// They come from the ops' descriptions, so no list has their names. Each has few cases, so their bounds are
/// judged together.
#[test]
fn op_properties() {
    hold(|name| name.starts_with("op_"));
}
