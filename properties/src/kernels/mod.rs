//! A property for each of the device's kernels.

pub(crate) mod collective;
pub(crate) mod random;
pub(crate) mod rounding;
pub(crate) mod views;
