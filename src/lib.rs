//! A graph compiler and simulator for a tile-based accelerator.
//!
//! A [`Graph`] puts variables and vertices on tiles, a [`Program`] orders the work, [`compile`] plans memory and
//! exchange, and an [`Engine`] runs the result. Here four tiles each sum one column of a matrix that is stored
//! by rows, so the compiler has to bring the columns together:
//!
//! ```
//! use std::sync::Arc;
//! use tilewright::*;
//!
//! struct Sum;
//!
//! impl Codelet for Sum {
//!     fn name(&self) -> String {
//!         "sum".into()
//!     }
//!
//!     fn fields(&self) -> Vec<Field> {
//!         vec![Field::input("terms", DType::F32), Field::output("total", DType::F32)]
//!     }
//!
//!     fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
//!         fields.output::<f32>(1)?[0] = fields.input::<f32>(0)?.iter().sum();
//!         Ok(())
//!     }
//! }
//!
//! let mut graph = Graph::new(Target::mk2().with_tiles(4)?);
//! let matrix = graph.add_variable("matrix", DType::F32, &[4, 4])?;
//! let totals = graph.add_variable("totals", DType::F32, &[4])?;
//! let (sums, sum) = (graph.add_compute_set("column sums"), Arc::new(Sum));
//! for i in 0..4 {
//!     let (tile, total) = (TileId::new(i), totals.index(0, i)?);
//!     graph.map_to_tile(&matrix.index(0, i)?, tile)?;
//!     graph.map_to_tile(&total, tile)?;
//!     graph.add_vertex(sums, tile, &sum, &[&matrix.index(1, i)?, &total])?;
//! }
//! graph.add_host_write("matrix", &matrix)?;
//! graph.add_host_read("totals", &totals)?;
//! let mut program = Program::new();
//! program.execute(sums);
//!
//! let mut engine = Engine::new(&compile(&graph, &[program])?)?;
//! let values: Vec<f32> = (0..16u8).map(f32::from).collect();
//! engine.write("matrix", &Array::new(&[4, 4], &values)?)?;
//! engine.run(0)?;
//! assert_eq!(engine.read("totals")?.as_slice::<f32>()?, [24.0, 28.0, 32.0, 36.0]);
//! assert!(engine.profile().cycles().exchange > 0);
//! # Ok::<(), Error>(())
//! ```
//!
//! `docs/machine.md` describes the machine and its rules.

pub mod arrays;
mod compile;
mod error;
pub mod files;
mod graph;
pub mod kernels;
pub mod model;
mod numeric;
pub mod onnx;
pub mod outline;
mod sim;
mod target;
#[doc(hidden)]
pub mod threshold;
mod tile;

pub use compile::{CompileOptions, Cycles, Executable, MemoryKind, MemoryUse, compile, compile_with};
pub use error::{Error, Footprint, MemoryNeed, Result};
pub use graph::{
    Codelet, ComputeSet, Fault, Field, Fields, Floats, FloatsMut, Function, Graph, InputStream, Linear,
    OutputStream, Program, Tensor, Worker,
};
pub use half::{bf16, f16};
pub use numeric::{Array, DType, Element, Generator, Overflow, Rounding, fp8};
pub use sim::{ChipProfile, Engine, EngineOptions, NodeProfile, Profile, Sink, Source, StepProfile};
pub use target::{Target, TileId};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
