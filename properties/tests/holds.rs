//! Each registered property as a test of its own name.

use tilewright_properties::{all, assert_holds};

#[track_caller]
fn holds(name: &str) {
    let property = all().into_iter().find(|property| property.name() == name);
    assert_holds(property.expect("a property is registered under its own name"));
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
    of_ops.into_iter().for_each(assert_holds);
}
