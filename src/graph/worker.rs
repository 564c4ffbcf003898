//! What a running vertex has besides its fields, and how it stops the run.

use half::f16;

use crate::numeric::{DType, Encoding, Generator, Narrowing, Overflow, Rounding, Simd, widen};
use crate::target::TileId;

/// What a running vertex has besides its fields: a generator, and the tile's way of rounding.
///
/// The vertices that a compute set has on a tile go to its six workers in rotation, in the order of adding.
#[derive(Debug)]
pub struct Worker {
    pub(crate) tile: TileId,
    pub(crate) index: usize,
    pub(crate) generator: Generator,
    pub(crate) rounding: Rounding,
    pub(crate) overflow: Overflow,
    /// Set when a finite value was too large for its narrow type.
    pub(crate) overflowed: bool,
    /// The host's vector unit: `worker.simd.dispatch(#[inline(always)] || ...)` compiles a loop for it.
    pub(crate) simd: Simd,
}

impl Worker {
    /// The tile that the vertex runs on.
    pub fn tile(&self) -> TileId {
        self.tile
    }

    /// Which of the tile's workers this is.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The worker's generator, whose state lasts from vertex to vertex and from run to run.
    pub fn generator(&mut self) -> &mut Generator {
        &mut self.generator
    }

    /// Rounds to f16 as the engine's options say, up to the length of the shorter slice.
    /// [`FloatsMut::write`](super::FloatsMut::write) does that for a field of any floating type.
    pub fn narrow(&mut self, values: &[f32], out: &mut [f16]) {
        let len = values.len().min(out.len());
        self.encode(Encoding::BINARY16, &values[..len], bytemuck::cast_slice_mut(&mut out[..len]));
    }

    /// Rounds `values` into as many `codes`.
    pub(super) fn encode(&mut self, encoding: Encoding, values: &[f32], codes: &mut [u8]) {
        let narrowing =
            Narrowing { encoding, rounding: self.rounding, overflow: self.overflow, simd: self.simd };
        self.overflowed |= narrowing.apply(values, codes, &mut self.generator);
    }

    /// Rounds to the precision of `dtype` in place.
    pub(crate) fn round_to(&mut self, dtype: DType, values: &mut [f32]) {
        let Some(narrow) = dtype.narrow() else { return };
        let mut words = [0u16; 256];
        for chunk in values.chunks_mut(words.len()) {
            let codes = &mut bytemuck::cast_slice_mut(&mut words)[..chunk.len() * narrow.encoding.size()];
            self.encode(narrow.encoding, chunk, codes);
            widen(narrow.encoding, codes, chunk);
        }
    }
}

/// Why a vertex stopped the run. The engine adds the step and the tile.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Fault(String);

impl Fault {
    /// A fault with this cause.
    pub fn new(cause: impl Into<String>) -> Self {
        Self(cause.into())
    }
}
