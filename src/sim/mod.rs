//! Runs executables.

mod control;
mod engine;
mod itinerary;
#[expect(unsafe_code, reason = "tiles share one allocation across threads; the module gives the argument")]
mod memory;
mod multicast;
mod options;
mod page;
mod profile;
mod replica;
mod runs;
mod streams;
mod summary;
mod trace;
mod traps;

pub use engine::Engine;
pub use options::EngineOptions;
pub use profile::{ChipProfile, NodeProfile, Profile, StepProfile};
pub(crate) use runs::{Run, Runs};
pub use streams::{Sink, Source};
