//! A graph compiler and simulator for a tile-based accelerator.

mod compile;
mod error;
mod graph;
pub mod kernels;
mod numeric;
pub mod outline;
mod sim;
mod target;

pub use compile::{CompileOptions, Cycles, Executable, MemoryKind, MemoryUse, compile, compile_with};
pub use error::{Error, Result};
pub use graph::{
    Codelet, ComputeSet, Fault, Field, Fields, Floats, FloatsMut, Function, Graph, InputStream, Linear,
    OutputStream, Program, Tensor, Worker,
};
pub use half::f16;
pub use numeric::{Array, DType, Element, Generator, Overflow, Rounding};
pub use sim::{Engine, EngineOptions, Profile, Sink, Source, StepProfile};
pub use target::{Target, TileId};
