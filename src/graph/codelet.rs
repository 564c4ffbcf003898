//! Codelets: the functions that vertices run.

use half::f16;

use super::Fields;
use crate::numeric::{DType, Encoding, Generator, Narrowing, Overflow, Rounding, Simd, widen};
use crate::target::{Target, TileId};

/// How a vertex uses a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// It only reads.
    Input,
    /// It writes every element, and reads none before writing it.
    Output,
    /// It may read and write any element.
    InOut,
}

impl Access {
    pub(crate) fn reads(self) -> bool {
        self != Self::Output
    }

    pub(crate) fn writes(self) -> bool {
        self != Self::Input
    }
}

/// One field of a codelet.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub(crate) name: &'static str,
    pub(crate) dtype: DType,
    pub(crate) access: Access,
}

impl Field {
    /// A field that is only read.
    pub fn input(name: &'static str, dtype: DType) -> Self {
        Self { name, dtype, access: Access::Input }
    }

    /// A field that is wholly written, and holds rubbish until then.
    pub fn output(name: &'static str, dtype: DType) -> Self {
        Self { name, dtype, access: Access::Output }
    }

    /// A field that is read and written.
    pub fn in_out(name: &'static str, dtype: DType) -> Self {
        Self { name, dtype, access: Access::InOut }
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

/// A function for one tile. The value that implements it is the vertex's state: sizes, factors, options.
///
/// It sees each field as one contiguous run, in the row-major order of the tensor bound to it.
///
/// ```
/// use tilewright::{Codelet, DType, Fault, Field, Fields, Worker};
///
/// struct Scale(f32);
///
/// impl Codelet for Scale {
///     fn name(&self) -> String {
///         "scale".into()
///     }
///
///     fn fields(&self) -> Vec<Field> {
///         vec![Field::in_out("values", DType::F32)]
///     }
///
///     fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
///         fields.output::<f32>(0)?.iter_mut().for_each(|x| *x *= self.0);
///         Ok(())
///     }
/// }
/// ```
pub trait Codelet: Send + Sync + 'static {
    /// Names the code. A tile stores the code of each name once.
    fn name(&self) -> String;

    /// The fields, in the order in which tensors are bound and [`Fields`] hands them out.
    fn fields(&self) -> Vec<Field>;

    /// Does the work.
    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault>;

    /// Estimates the issue slots that one run takes, from the fields' element counts.
    fn cycles(&self, lengths: &[usize], _target: Target) -> u64 {
        lengths.iter().sum::<usize>() as u64
    }

    /// Whether the vertex divides its work among all of the tile's workers. One that does not gets one issue
    /// slot in six. Either way it has one worker's generator.
    fn uses_all_workers(&self) -> bool {
        false
    }

    /// Estimates the size of the code.
    fn code_bytes(&self) -> usize {
        256
    }
}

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
