//! Properties that diff the device against the oracles.
