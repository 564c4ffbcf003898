//! ONNX files to models and back. `docs/onnx.md` lists what is supported.
//!
//! ```no_run
//! use tilewright::Target;
//! use tilewright::model::Options;
//! use tilewright::onnx::{File, ImportOptions, Inputs, Runner};
//!
//! let file = File::read("resnet18.onnx")?;
//! let mut inputs = Inputs::new(&file);
//! inputs.read("image.npy")?;
//! let imported = file.import(&ImportOptions::default().inputs(&inputs))?;
//! let mut runner = Runner::new(imported, &Options::new(Target::mk2()))?;
//! tilewright::arrays::write("logits.npz", &runner.run(&inputs)?)?;
//! # Ok::<(), tilewright::Error>(())
//! ```

mod batches;
mod census;
mod conform;
mod export;
mod external;
mod file;
mod import;
mod inputs;
mod metadata;
mod names;
mod nodes;
mod pattern;
mod precision;
mod proto;
mod runner;
mod subgraphs;
mod tensor;
mod trainer;

pub use conform::{TestCase, Tolerance};
pub use file::{Dim, File, Port, read_tensor};
pub use import::{ImportOptions, Imported, Kept, NarrowNode, Narrowed};
pub use inputs::Inputs;
pub use nodes::Node;
pub use precision::Precision;
pub use runner::Runner;
pub use trainer::{Cause, Decay, Divergence, Regimen, Trainer};
