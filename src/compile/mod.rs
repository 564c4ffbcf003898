//! From a graph and its programs to an executable.

mod account;
mod allocate;
mod checker;
mod code;
mod cost;
mod executable;
pub(crate) mod ids;
mod liveness;
mod memory;
mod owners;
mod placement;
mod planner;
mod races;
mod repack;

use std::sync::Arc;

pub(crate) use code::{
    Action, Address, Code, CompiledStep, FieldSlot, HostTensor, Initial, Move, Op, Stride, Task, Transfer,
    VertexCall,
};
pub use cost::Cycles;
pub use executable::Executable;
pub(crate) use executable::Image;
pub(crate) use ids::Span;
pub(crate) use memory::{Item, LiveData};
pub use memory::{MemoryKind, MemoryUse};
pub(crate) use owners::Owners;

use crate::error::Result;
use crate::graph::{Graph, Program};

/// Choices for [`compile_with`].
#[derive(Clone, Copy, Debug, Default)]
pub struct CompileOptions {
    allow_out_of_memory: bool,
    check_plans: bool,
    tile_bytes: Option<usize>,
}

impl CompileOptions {
    /// Finishes even if a tile is over its memory, so that the profile can be read. No engine loads the result.
    pub fn allow_out_of_memory(self, allow: bool) -> Self {
        Self { allow_out_of_memory: allow, ..self }
    }

    /// Gives each tile this much memory, whatever the target said when the kernels were planned. Planning for less
    /// than there is makes every kernel frugal, and lets a small test reach their serialised plans.
    pub fn tile_bytes(self, tile_bytes: usize) -> Self {
        Self { tile_bytes: Some(tile_bytes), ..self }
    }

    /// Confirms the memory and exchange plans by following every element through them. This is for tests: it
    /// costs more than running the programs does.
    pub fn check_plans(self, check: bool) -> Self {
        Self { check_plans: check, ..self }
    }

    fn accept(self, graph: &Graph, programs: &[Program], image: &Image) -> Result<()> {
        if !self.allow_out_of_memory {
            image.memory.check_fit()?;
        }
        if self.check_plans && image.memory.fits() {
            checker::check(graph, programs, image)?;
        }
        Ok(())
    }
}

/// Compiles programs of one graph. An engine runs them by their index here.
pub fn compile(graph: &Graph, programs: &[Program]) -> Result<Executable> {
    compile_with(graph, programs, CompileOptions::default())
}

/// [`compile`] with options.
pub fn compile_with(graph: &Graph, programs: &[Program], options: CompileOptions) -> Result<Executable> {
    let placement = placement::place(graph)?;
    let mut plan = planner::plan(graph, placement, programs)?;
    let (lifetimes, order) = liveness::analyse(graph, &plan)?;
    let mut peaks = allocate::allocate(&mut plan.placement, &lifetimes, graph.target().tiles());
    let tile_bytes = options.tile_bytes.unwrap_or(graph.target().tile_bytes());
    let capacity = graph.target().with_tile_bytes(tile_bytes)?.tile_bytes() as u64;
    let rooms =
        Vec::from_iter(plan.code_bytes.iter().map(|code| capacity.saturating_sub(code.sum(|_| true))));
    repack::repack(&mut plan.placement, &lifetimes, &mut peaks, &rooms);
    let memory = account::account(graph, &plan, &lifetimes, &order, &peaks, capacity);
    let image = executable::link(graph, plan, memory);
    options.accept(graph, programs, &image)?;
    Ok(Executable(Arc::new(image)))
}
