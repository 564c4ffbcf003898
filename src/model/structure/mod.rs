//! The structured form, which stands between a plan and the device's graph: nested regions, with explicit transfers.
//!
//! It starts as the plan's ops in a row, and each pass adds one kind of structure. A whole step ends up as:
//!
//! ```text
//! for each batch:
//!     for each micro-batch:  the ops and calls, each followed by the transfers of its anchors
//!     the updates that accumulation held back
//! the transfers of the final anchors
//! ```

mod form;
mod nesting;
mod passes;
mod verify;

pub(super) use form::{Statement, Structure};

use super::Plan;
use crate::error::Result;

type Pass = for<'a> fn(&mut Structure<'a>) -> Result<()>;

/// One step of a session.
pub(super) fn of_step(plan: &Plan) -> Result<Structure<'_>> {
    build(plan, &[("transfers", passes::add_transfers), ("batch loops", passes::add_batch_loops)])
}

/// One stage of a sharded step. Its transfers and loops are those of the [timetable](super::shard).
pub(super) fn of_stage(plan: &Plan) -> Result<Structure<'_>> {
    build(plan, &[])
}

/// Makes calls and opens the bodies of branches and loops, and then runs the `further` passes.
fn build<'a>(plan: &'a Plan, further: &[(&str, Pass)]) -> Result<Structure<'a>> {
    let open_bodies: Pass = |structure| passes::open_bodies(structure, |body| build(body, &[]));
    let mut structure = Structure::flat(plan);
    for (name, pass) in [("calls", passes::make_calls as Pass), ("bodies", open_bodies)].iter().chain(further)
    {
        pass(&mut structure)?;
        if plan.options.checks || cfg!(test) {
            verify::verify(&structure, name)?;
        }
    }
    Ok(structure)
}
