//! A property for each of the device's kernels.
//!
//! The public ones take the kernel under test: tilewright's by default, another written on the graph API, or a
//! function on the host with a stated precision. All get the same cases, bounds, shrinking and reports.
//! `docs/other-kernels.md` is the manual, and each `on_host` has an example.

mod broadcast;
pub(crate) mod collective;
pub(crate) mod conv;
pub(crate) mod cumulate;
pub(crate) mod elementwise;
pub(crate) mod gather;
pub(crate) mod gemm;
pub(crate) mod indexing;
pub(crate) mod loss;
pub(crate) mod lstm;
pub(crate) mod nonlinearity;
pub(crate) mod norm;
pub(crate) mod normalise;
pub(crate) mod pool;
pub(crate) mod random;
pub(crate) mod reduce;
pub(crate) mod rounding;
pub(crate) mod softmax;
pub(crate) mod top_k;
pub(crate) mod views;
mod windows;

pub use gemm::{Gemm, GemmSettings};
pub use loss::Loss;
pub use lstm::{HostLstm, Lstm, LstmCall, LstmKernel, LstmOperands};
pub use normalise::Normalise;
use proptest::prelude::Strategy;

use crate::device::Device;

/// A device for the case, unless the kernel runs on the host.
fn device_unless(on_host: bool, inputs: usize) -> impl Strategy<Value = Option<Device>> {
    Device::any(inputs).prop_map(move |device| (!on_host).then_some(device))
}
