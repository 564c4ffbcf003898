//! Double-precision references for tilewright's kernels.
