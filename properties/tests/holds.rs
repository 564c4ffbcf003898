//! Each registered property as a test of its own name. Its default cases must also be a good test of it.

use tilewright_properties::{all, measure_holding};

use super::{bounds_bite, thresholds};

#[track_caller]
fn holds(name: &str) {
    let property = all().into_iter().find(|property| property.name() == name);
    if let Some(stats) = measure_holding(property.expect("a property is registered under its own name")) {
        let gaps = [thresholds::unreached(&stats), bounds_bite::slack(&stats)].concat();
        assert!(gaps.is_empty(), "`{name}` holds, but its cases leave gaps:\n{}", gaps.join("\n"));
    }
}

macro_rules! register {
    ($($name:ident => $property:expr,)*) => {
        $(
            #[test]
            fn $name() {
                holds(stringify!($name));
            }
        )*
    };
}

include!("../src/registry.rs");

/// They come from the ops' descriptions, so no list has their names.
#[test]
fn op_properties() {
    let of_ops = Vec::from_iter(all().into_iter().filter(|property| property.name().starts_with("op_")));
    assert!(!of_ops.is_empty());
    of_ops.iter().for_each(|property| holds(property.name()));
}
