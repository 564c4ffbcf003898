//! Models: computations on whole tensors, which are differentiated, scheduled and compiled for the device.

mod autodiff;
mod ir;
mod operator;
pub mod ops;
mod settings;
mod tensor;
mod text;

pub use autodiff::{Backward, Gradients};
pub use ir::{Model, Op, OpId};
pub use operator::{Lowering, Operator, Traits};
pub use ops::OpKind;
pub use ops::loss::{ClassLoss, LossReduction};
pub use ops::lstm::{LstmInputs, LstmOutputs};
pub use ops::pad::Padding;
pub use settings::{Gate, LstmCell};

pub use crate::kernels::Window;
pub use tensor::{Anchor, Origin, TensorId, TensorInfo, TensorType};
