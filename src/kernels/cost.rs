//! The prices and the memory allowance that all planners share.

use crate::numeric::DType;
use crate::target::{
    EXCHANGE_BYTES_PER_CYCLE, EXCHANGE_SETUP_CYCLES, SYNC_CYCLES, Target, VERTEX_LAUNCH_CYCLES,
};

/// The share of the budget that one step may take, unless a kernel's options say otherwise.
pub(super) const STEP_SHARE: f64 = 0.4;

/// What a step costs before it moves or computes anything.
pub(super) const STEP_CYCLES: u64 = SYNC_CYCLES + EXCHANGE_SETUP_CYCLES + VERTEX_LAUNCH_CYCLES;

/// The cycles in which a tile receives so many bytes.
pub(super) fn exchange_cycles(bytes: u64) -> u64 {
    bytes / EXCHANGE_BYTES_PER_CYCLE
}

/// The cycles of a step in which a tile receives so many partial sums and adds them up.
pub(super) fn add_up_cycles(target: Target, partials: DType, summands: usize) -> u64 {
    STEP_CYCLES
        + exchange_cycles((summands * partials.size()) as u64)
        + (summands / target.vector_width(partials)) as u64
}

/// The bytes of a tile that one step may take for its exchange buffers, partial results and working memory.
pub(super) fn room(target: Target) -> usize {
    room_beside(target, STEP_SHARE, 0)
}

/// [`room`] with another share, for a kernel whose operands and results take `operand_bytes` of the whole machine.
/// Large ones leave less than the share, and a third of what they leave is kept for code and the rest.
pub(super) fn room_beside(target: Target, share: f64, operand_bytes: usize) -> usize {
    let capacity = target.tile_bytes() as f64;
    let left = capacity - operand_bytes as f64 / target.tiles() as f64;
    let untightened = (share * capacity).min((left * 2.0 / 3.0).max(capacity / 64.0));
    (untightened * (target.memory_budget() as f64 / capacity.max(1.0))) as usize
}
