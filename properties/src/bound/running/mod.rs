//! Running error analysis of whole tensors, for a kernel of which only a reference is known.
//!
//! Each function here is one step of a reference. It takes values with their errors, and gives the step's values in f64
//! with the errors of any kernel that takes that step under the [`Rules`].
//!
//! This is public for the Python package, which is released with it, and may change in any release. Rust programs use
//! [`Reference`](crate::Reference).

mod elementwise;
mod format;
mod lanes;
mod multilinear;
mod order;
mod rules;
mod samples;
mod softmax;
mod tracked;
mod verdict;

pub use elementwise::Elementwise;
pub use lanes::Fold;
pub use multilinear::Terms;
pub use order::{position_of_extreme, sorted};
pub use rules::Rules;
pub use samples::{Sample, sprinkle};
pub use tracked::{Tracked, View};
pub use verdict::{Stray, Verdict};
