//! Runs properties. Nothing here knows of the device, and of the kernels only which cases ONNX can express.

mod campaign;
mod check;
mod error;
mod failure;
mod fields;
mod property;
mod report;
mod saved;
mod shrink;
mod stats;
mod testing;

pub use campaign::Campaign;
pub use check::Check;
pub use error::Error;
pub use failure::Failure;
pub(crate) use property::parse_case;
pub use property::{AnyProperty, Property};
pub use report::Report;
pub(crate) use report::table;
pub use saved::SavedCase;
pub use stats::{OutputStats, PropertyStats};
pub use testing::assert_holds;
