//! A property for each of the device's kernels.

pub(crate) mod views;
