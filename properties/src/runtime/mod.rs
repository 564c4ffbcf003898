//! Checks another ONNX runtime against the specification. `docs/runtimes.md` is the manual.
//!
//! A [`Survey`] gives it single operators and small random models, judges the results by the ONNX oracle, and reports
//! each fault once, shrunk and graded.
//!
//! ```
//! use tilewright::Array;
//! use tilewright_properties::runtime::{Refusal, Severity, Survey};
//!
//! // A runtime that takes every model for the identity.
//! let mut lazy = |_model: &[u8], inputs: &[(String, Array)]| match inputs {
//!     [(_, x)] => Ok(vec![x.clone()]),
//!     _ => Err(Refusal::Unsupported("only one input".into())),
//! };
//! let summary = Survey::new(0).operators(["Identity", "Relu"]).models(false).cases(30).run(&mut lazy)?;
//! let finding = &summary.findings[0];
//! assert_eq!((finding.severity, finding.operators.join(" ")), (Severity::Wrong, "Relu".into()));
//! # Ok::<(), tilewright::Error>(())
//! ```

mod case;
mod cause;
mod contract;
mod corners;
mod edits;
mod finding;
mod findings;
mod generate;
mod judge;
mod looseness;
mod problem;
mod process;
mod shrink;
mod silences;
mod summary;
mod survey;
mod trials;
mod validity;

pub(crate) use contract::ask;
pub use contract::{Refusal, Runtime};
pub use finding::Finding;
pub(crate) use finding::{PROPERTY, replay, to_onnx};
pub use judge::Severity;
pub use process::Process;
pub use summary::{Summary, Tally};
pub use survey::Survey;
