//! One replica on several chips.
//!
//! [`spread`] gives each forward op a chip. [`stages`] then puts every op into a *stage*: a stretch of work on one chip
//! that needs nothing from another while it runs. A micro-batch passes through the stages forwards along the chips and
//! backwards again, and the update follows on all chips at once. Each stage becomes a plan of its own, and a value that
//! one stage makes and another reads is a *transfer*. [`timetable`] says when each runs.

mod spread;
mod stages;
mod timetable;
mod verify;

pub(super) use spread::{chips_that_would_do, spread};
pub(super) use stages::{Sharding, Transfer};
pub(super) use timetable::{Job, Tick};
pub(super) use verify::verify;
