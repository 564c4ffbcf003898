//! Models: computations on whole tensors, which are differentiated, scheduled and compiled for the device.
//!
//! Build a [`Model`], [anchor](Model::anchor) what the host should see, optionally [train](Model::train) it, and
//! run it in a [`Session`]. Here two replicas fit `y = 3x`, each from a sample of its own:
//!
//! ```
//! use tilewright::kernels::Unary;
//! use tilewright::model::{Anchor, Combine, Model, Options, Session, Sgd, Training};
//! use tilewright::{Array, DType, Target};
//!
//! let mut model = Model::new();
//! let x = model.input("x", DType::F32, &[])?;
//! let y = model.input("y", DType::F32, &[])?;
//! let slope = model.weight("slope", &Array::scalar(0.0f32))?;
//! let guess = model.mul(x, slope)?;
//! let miss = model.sub(guess, y)?;
//! let loss = model.unary(Unary::Square, miss)?;
//! model.anchor(loss, Anchor::Final)?;
//! model.train(loss, &Training::new(Sgd::new(0.1)).combine(Combine::Mean))?;
//!
//! let mut session = Session::new(&model, &Options::new(Target::mk2().with_tiles(4)?).replicas(2))?;
//! let samples = [(x, Array::new(&[2], &[1.0f32, 2.0])?), (y, Array::new(&[2], &[3.0f32, 6.0])?)];
//! assert_eq!(session.run(&samples)?.get(loss)?.as_slice::<f32>()?, [9.0, 36.0]);
//! assert_eq!(session.weight(slope)?, Array::scalar(1.5f32));
//! # Ok::<(), tilewright::Error>(())
//! ```
//!
//! `docs/models.md` is the manual, and `docs/replicas.md` explains why the replicas' weights stay equal.

mod autodiff;
mod checkpoint;
mod estimate;
mod fit;
mod ids;
mod ir;
mod limits;
mod lockstep;
mod lower;
mod marks;
mod need;
mod operator;
pub mod ops;
mod optimiser;
mod options;
mod passes;
mod pipeline;
mod plan;
mod recompute;
mod replicas;
mod schedule;
mod session;
mod shard;
mod steering;
mod structure;
mod tensor;
mod text;
mod training;
mod verify;

pub use autodiff::Gradients;
pub use ids::{OpId, TensorId};
pub use ir::{Model, Op};
pub use operator::{Backward, Lowering, Operator, Traits};
pub use ops::OpKind;
pub use ops::loss::{ClassLoss, LossReduction};
pub use ops::lstm::{LstmInputs, LstmOutputs};
pub use ops::pad::Padding;

pub use crate::kernels::{Gate, LstmCell, Window};
pub use optimiser::{Adam, Optimiser, Sgd};
pub use options::{Options, Pass, TieBreak};
pub use plan::Plan;
pub use session::{Outputs, Session};
pub use tensor::{Anchor, Origin, TensorInfo, TensorType};
pub use training::{Combine, Training};

/// Runs the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../docs/models.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/control-flow.md")]
struct ControlFlowManual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/chips.md")]
struct ChipsManual;
