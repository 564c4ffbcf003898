//! Properties that diff tensor kernels against f64 oracles, and the harness that runs them.
//!
//! A [`Property`] says how to generate a small serialisable case and how to check it. The harness does the rest:
//! seeding, threads, panics, shrinking, statistics, reports and replay. Run one property from a test with
//! [`assert_holds`], or many with a [`Campaign`]. [`all`] lists those that guard tilewright itself.
//! A property of a kernel on the graph API runs it through a [`Device`], for the layouts, rounding modes and laws.

pub mod bound;
pub mod compare;
pub mod data;
mod device;
mod evaluate;
mod float;
mod formats;
mod harness;
mod importer;
pub mod kernels;
mod large;
mod model;
pub mod narrow;
mod onnx;
mod ops;
mod outline;
mod program;
mod random_model;
mod reference;
mod regions;
pub mod runtime;
pub mod strategy;

pub use bound::Accuracy;
pub use device::{Bench, Device, Outputs};
pub use float::Float;
pub use harness::{
    AnyProperty, Campaign, Check, Error, Failure, OutputStats, Property, PropertyStats, Report, SavedCase,
    assert_holds, measure_holding,
};
use large::Large;
pub use onnx::{Answer, OnnxCase, on_runtime, on_runtime_with};
pub use reference::Reference;

macro_rules! register {
    ($($name:ident => $property:expr,)*) => {
        /// Every property that guards tilewright.
        pub fn all() -> Vec<AnyProperty> {
            let of_ops = ops::Form::all().iter().map(|form| AnyProperty::built_in(random_model::SingleOp::of(form)));
            [$(AnyProperty::built_in($property)),*].into_iter().chain(of_ops).collect()
        }
    };
}

include!("registry.rs");
