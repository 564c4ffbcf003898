//! The library's tests through its public API. They are one binary, which builds faster than many.

mod device;
mod kernels;
mod layering;
mod layers;
mod lstm;
mod mnist;
mod model;
mod onnx_export;
mod outline;
