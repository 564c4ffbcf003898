//! Fields of any element type, worked on as f32 (floats) or as i64 (integers and bools).

use bytemuck::Pod;

use crate::graph::{Fault, Fields, Floats, FloatsMut, Worker};
use crate::numeric::{DType, math};

/// Codelets work through their fields in runs of this length, which stay in the host's first cache.
pub(super) const CHUNK: usize = 512;

/// Repeats `$body` in an arm for each pattern, so that a loop in it is compiled for that case alone.
macro_rules! specialised {
    ($value:expr, [$($pattern:pat),+ $(,)?], $body:expr) => {
        match $value {
            $($pattern => $body,)+
            _ => $body,
        }
    };
}
pub(super) use specialised;

#[derive(Clone, Copy)]
pub(super) enum Numbers<'a> {
    Floats(Floats<'a>),
    U8(&'a [u8]),
    I32(&'a [i32]),
    U32(&'a [u32]),
    I64(&'a [i64]),
}

pub(super) enum NumbersMut<'a> {
    Floats(FloatsMut<'a>),
    Bool(&'a mut [u8]),
    U8(&'a mut [u8]),
    I32(&'a mut [i32]),
    U32(&'a mut [u32]),
    I64(&'a mut [i64]),
}

impl<'a> Numbers<'a> {
    pub fn of(fields: &mut Fields<'a>, field: usize) -> Result<Self, Fault> {
        Ok(match fields.dtype(field)? {
            DType::F32 | DType::F16 => Self::Floats(fields.floats(field)?),
            DType::U8 | DType::Bool => Self::U8(fields.input(field)?),
            DType::I32 => Self::I32(fields.input(field)?),
            DType::U32 => Self::U32(fields.input(field)?),
            DType::I64 => Self::I64(fields.input(field)?),
        })
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Floats(values) => values.len(),
            Self::U8(values) => values.len(),
            Self::I32(values) => values.len(),
            Self::U32(values) => values.len(),
            Self::I64(values) => values.len(),
        }
    }

    pub fn get<L: Lane>(&self, index: usize) -> L {
        let mut value = [L::default()];
        L::read(self, index, &mut value);
        value[0]
    }
}

impl<'a> NumbersMut<'a> {
    pub fn of(fields: &mut Fields<'a>, field: usize) -> Result<Self, Fault> {
        Ok(match fields.dtype(field)? {
            DType::F32 | DType::F16 => Self::Floats(fields.floats_mut(field)?),
            DType::Bool => Self::Bool(fields.output(field)?),
            DType::U8 => Self::U8(fields.output(field)?),
            DType::I32 => Self::I32(fields.output(field)?),
            DType::U32 => Self::U32(fields.output(field)?),
            DType::I64 => Self::I64(fields.output(field)?),
        })
    }

    pub fn current(&self) -> Numbers<'_> {
        match self {
            Self::Floats(values) => Numbers::Floats(values.current()),
            Self::Bool(values) | Self::U8(values) => Numbers::U8(values),
            Self::I32(values) => Numbers::I32(values),
            Self::U32(values) => Numbers::U32(values),
            Self::I64(values) => Numbers::I64(values),
        }
    }
}

/// The type that a codelet computes in. Reading and writing convert as Rust's `as` does, and to bool as `!= 0`.
pub(super) trait Lane: Pod + Default + PartialOrd + From<bool> {
    /// Fills `out` with the elements from `start` on.
    fn read(field: &Numbers, start: usize, out: &mut [Self]);

    fn write(field: &mut NumbersMut, start: usize, values: &[Self], worker: &mut Worker);

    /// As `read`, but in place where the field already has this type.
    fn load<'b>(field: &Numbers<'b>, start: usize, buffer: &'b mut [Self]) -> &'b [Self] {
        Self::read(field, start, buffer);
        buffer
    }

    /// The scratch area as lanes.
    fn buffers(scratch: &mut [f32]) -> &mut [Self] {
        bytemuck::pod_align_to_mut(scratch).1
    }

    fn plus(self, other: Self) -> Self;
    fn greater(self, other: Self) -> Self;
    fn lesser(self, other: Self) -> Self;
}

#[inline(always)]
fn convert<A: Copy, B>(from: &[A], to: &mut [B], cast: impl Fn(A) -> B) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = cast(from));
}

impl Lane for f32 {
    #[inline]
    fn read(field: &Numbers, start: usize, out: &mut [f32]) {
        match field {
            Numbers::Floats(values) => values.read(start, out),
            Numbers::U8(values) => convert(&values[start..], out, f32::from),
            Numbers::I32(values) => convert(&values[start..], out, |x| x as f32),
            Numbers::U32(values) => convert(&values[start..], out, |x| x as f32),
            Numbers::I64(values) => convert(&values[start..], out, |x| x as f32),
        }
    }

    #[inline]
    fn write(field: &mut NumbersMut, start: usize, values: &[f32], worker: &mut Worker) {
        match field {
            NumbersMut::Floats(out) => out.write(start, values, worker),
            NumbersMut::Bool(out) => convert(values, &mut out[start..], |x| u8::from(x != 0.0)),
            NumbersMut::U8(out) => convert(values, &mut out[start..], |x| x as u8),
            NumbersMut::I32(out) => convert(values, &mut out[start..], |x| x as i32),
            NumbersMut::U32(out) => convert(values, &mut out[start..], |x| x as u32),
            NumbersMut::I64(out) => convert(values, &mut out[start..], |x| x as i64),
        }
    }

    #[inline]
    fn load<'b>(field: &Numbers<'b>, start: usize, buffer: &'b mut [f32]) -> &'b [f32] {
        if let Numbers::Floats(values) = field {
            return values.load(start..start + buffer.len(), buffer);
        }
        Self::read(field, start, buffer);
        buffer
    }

    #[inline(always)]
    fn plus(self, other: f32) -> f32 {
        self + other
    }

    #[inline(always)]
    fn greater(self, other: f32) -> f32 {
        math::max(self, other)
    }

    #[inline(always)]
    fn lesser(self, other: f32) -> f32 {
        math::min(self, other)
    }
}

impl Lane for i64 {
    fn read(field: &Numbers, start: usize, out: &mut [i64]) {
        match field {
            Numbers::Floats(values) => {
                out.iter_mut().zip(start..).for_each(|(out, at)| *out = values.get(at) as i64)
            }
            Numbers::U8(values) => convert(&values[start..], out, i64::from),
            Numbers::I32(values) => convert(&values[start..], out, i64::from),
            Numbers::U32(values) => convert(&values[start..], out, i64::from),
            Numbers::I64(values) => convert(&values[start..], out, |x| x),
        }
    }

    fn write(field: &mut NumbersMut, start: usize, values: &[i64], worker: &mut Worker) {
        match field {
            NumbersMut::Floats(out) => {
                values.iter().zip(start..).for_each(|(&x, at)| out.write(at, &[x as f32], worker));
            }
            NumbersMut::Bool(out) => convert(values, &mut out[start..], |x| u8::from(x != 0)),
            NumbersMut::U8(out) => convert(values, &mut out[start..], |x| x as u8),
            NumbersMut::I32(out) => convert(values, &mut out[start..], |x| x as i32),
            NumbersMut::U32(out) => convert(values, &mut out[start..], |x| x as u32),
            NumbersMut::I64(out) => convert(values, &mut out[start..], |x| x),
        }
    }

    #[inline(always)]
    fn plus(self, other: i64) -> i64 {
        self.wrapping_add(other)
    }

    #[inline(always)]
    fn greater(self, other: i64) -> i64 {
        Ord::max(self, other)
    }

    #[inline(always)]
    fn lesser(self, other: i64) -> i64 {
        Ord::min(self, other)
    }
}

/// Running results of a fold. Term `i` goes to accumulator `i % 8`, and these are then joined pairwise. The
/// order is part of every codelet that uses it, whatever the host's vector width.
pub(super) struct Accumulators<L>([L; 8]);

impl<L: Lane> Accumulators<L> {
    pub fn new(identity: L) -> Self {
        Self([identity; 8])
    }

    /// All but the last call must bring a multiple of 8 terms.
    #[inline(always)]
    pub fn add(&mut self, terms: &[L], join: impl Fn(L, L) -> L) {
        let (groups, rest) = terms.as_chunks::<8>();
        let mut lanes = self.0;
        for group in groups {
            lanes = std::array::from_fn(|lane| join(lanes[lane], group[lane]));
        }
        self.0 = lanes;
        self.0.iter_mut().zip(rest).for_each(|(lane, &term)| *lane = join(*lane, term));
    }

    #[inline(always)]
    pub fn finish(self, join: impl Fn(L, L) -> L) -> L {
        let [a, b, c, d, e, f, g, h] = self.0;
        join(join(join(a, e), join(c, g)), join(join(b, f), join(d, h)))
    }
}

/// A whole fold in the order of [`Accumulators`].
#[inline(always)]
pub(super) fn fold<L: Lane>(terms: &[L], identity: L, join: impl Fn(L, L) -> L + Copy) -> L {
    let mut accumulators = Accumulators::new(identity);
    accumulators.add(terms, join);
    accumulators.finish(join)
}

/// Whether `candidate` displaces `best` as a first maximum; NaN is the largest value.
#[inline(always)]
pub(super) fn beats<L: Lane>(candidate: L, best: L) -> bool {
    let is_nan = |x: L| x.partial_cmp(&x).is_none();
    candidate > best || (is_nan(candidate) && !is_nan(best))
}
