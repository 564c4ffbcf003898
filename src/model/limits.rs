//! What compiling a model may take from the host.
//!
//! Each limit has a fixed part, which is all that a small file gets however large the shapes that it names, and a
//! part that grows with what the model really holds, so that a large model is not refused for its size.

use super::{Model, Op, Origin, Plan};
use crate::error::{Result, check_limit};

const COMPILE_BYTES_PER_HELD_BYTE: usize = 8;
/// About twice what an elementwise op takes.
const COMPILE_BYTES_PER_OP_AND_TILE: usize = 1 << 10;

const COMPUTED_BYTES: usize = 512 << 20;
const COMPUTED_BYTES_PER_HELD_BYTE: usize = 2;
/// A few seconds of the host's time.
const COMPUTED_CYCLES: usize = 1 << 31;
const COMPUTED_CYCLES_PER_HELD_BYTE: usize = 16;

impl Model {
    /// The bytes of the weights and constants that the model was given.
    fn held_bytes(&self) -> usize {
        let held =
            self.tensors.iter().filter(|info| matches!(info.origin, Origin::Constant(_) | Origin::Weight(_)));
        held.map(|info| info.ty.bytes()).sum::<usize>().saturating_sub(self.computed.kept)
    }

    /// Fails if `total` is above a fixed part plus so much for each byte held.
    fn check_computed(&self, total: u128, [fixed, per_byte]: [usize; 2], what: &str) -> Result<()> {
        if total <= fixed as u128 {
            return Ok(());
        }
        let limit = fixed.saturating_add(self.held_bytes().saturating_mul(per_byte));
        check_limit(total, limit, || format!("{what} of all constants that are worked out at compile time"))
    }

    /// The bytes of constants that may still be worked out.
    pub(super) fn computable_bytes(&self) -> usize {
        let grown = self.held_bytes().saturating_mul(COMPUTED_BYTES_PER_HELD_BYTE);
        COMPUTED_BYTES.saturating_add(grown).saturating_sub(self.computed.bytes)
    }

    /// Counts values that are about to be worked out.
    pub(super) fn spend_bytes(&mut self, bytes: usize) -> Result<()> {
        let total = self.computed.bytes.saturating_add(bytes);
        self.check_computed(
            total as u128,
            [COMPUTED_BYTES, COMPUTED_BYTES_PER_HELD_BYTE],
            "the size in bytes",
        )?;
        self.computed.bytes = total;
        Ok(())
    }

    /// Counts the cycles, over all tiles, that values are about to take.
    pub(super) fn spend_cycles(&mut self, cycles: u64) -> Result<()> {
        let total = self.computed.cycles.saturating_add(cycles);
        self.check_computed(
            total.into(),
            [COMPUTED_CYCLES, COMPUTED_CYCLES_PER_HELD_BYTE],
            "the cost in cycles",
        )?;
        self.computed.cycles = total;
        Ok(())
    }

    /// Counts a constant that is about to be worked out and added.
    pub(crate) fn spend_on_constant(&mut self, bytes: usize) -> Result<()> {
        self.spend_bytes(bytes)?;
        self.computed.kept += bytes;
        Ok(())
    }

    /// An empty model for a part of this one, whose worked-out constants earn it nothing.
    pub(super) fn empty_part(&self) -> Self {
        let mut part = Self::new();
        part.computed.kept = self.computed.bytes;
        part
    }
}

impl Plan {
    /// The host memory that compiling may take before any op has been lowered.
    pub(super) fn first_budget(&self) -> usize {
        let grown = self.model.held_bytes().saturating_mul(COMPILE_BYTES_PER_HELD_BYTE);
        self.options.compile_limit.saturating_add(grown)
    }

    /// What lowering an op adds to that.
    pub(super) fn budget_of(&self, op: &Op) -> usize {
        if op.traits().view { 0 } else { COMPILE_BYTES_PER_OP_AND_TILE * self.options.target.tiles() }
    }
}
