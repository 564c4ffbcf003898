//! Runs properties. Nothing here knows of the device, and of the kernels only which cases ONNX can express.

mod campaign;
mod check;
mod diagnosis;
mod distinct;
mod erased;
mod error;
mod failure;
mod fields;
mod property;
mod ranges;
mod report;
mod saved;
mod severity;
mod shrink;
mod stats;
mod testing;
mod watchdog;

pub use campaign::Campaign;
pub use check::Check;
pub(crate) use erased::parse_case;
pub use error::Error;
pub use failure::Failure;
pub(crate) use failure::catching;
pub use property::{AnyProperty, Property};
pub use report::Report;
pub(crate) use report::{for_the_shell, table, write_whole};
pub use saved::SavedCase;
pub use stats::{OutputStats, PropertyStats};
pub use testing::{assert_holds, measure_holding};
