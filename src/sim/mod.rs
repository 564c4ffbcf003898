//! Runs executables.

mod control;
mod engine;
#[expect(unsafe_code, reason = "tiles share one allocation across threads; the module gives the argument")]
mod memory;
mod options;
mod page;
mod profile;
mod replica;
mod streams;
mod summary;
mod traps;

pub use engine::Engine;
pub use options::EngineOptions;
pub use profile::{ChipProfile, Profile, StepProfile};
pub use streams::{Sink, Source};
