//! Fields of any element type, worked on as f32 (floats), as u64 (itself) or as i64 (other integers, and bools).

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::graph::{Fault, Fields, Floats, FloatsMut, Worker};
use crate::numeric::{DType, Integer, Kind, integer_rounded_to_odd, math, with_integer};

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

/// Evaluates `$body` with `$L` naming the [`Lane`] in which a run-time [`DType`] is worked on.
macro_rules! with_lane {
    ($dtype:expr, $L:ident => $body:expr) => {
        match $crate::kernels::lanes::lane_type($dtype) {
            $crate::numeric::DType::F32 => {
                type $L = f32;
                $body
            }
            $crate::numeric::DType::U64 => {
                type $L = u64;
                $body
            }
            _ => {
                type $L = i64;
                $body
            }
        }
    };
}
pub(super) use with_lane;

/// The type of the [`Lane`] that holds every value of `dtype`.
pub(super) fn lane_type(dtype: DType) -> DType {
    match dtype.integer_limits() {
        None => DType::F32,
        Some([_, greatest]) if greatest > i64::MAX.into() => DType::U64,
        Some(_) => DType::I64,
    }
}

#[derive(Clone, Copy)]
pub(super) enum Numbers<'a> {
    Floats(Floats<'a>),
    Integers(Integer, &'a [u8]),
}

pub(super) enum NumbersMut<'a> {
    Floats(FloatsMut<'a>),
    Integers(Integer, &'a mut [u8]),
    Bool(&'a mut [u8]),
}

impl<'a> Numbers<'a> {
    #[inline(always)]
    pub fn of(fields: &mut Fields<'a>, field: usize) -> Result<Self, Fault> {
        Ok(match fields.dtype(field)?.format().kind {
            Kind::Single | Kind::Narrow(_) | Kind::Double => Self::Floats(fields.floats(field)?),
            Kind::Integer(integer) => Self::Integers(integer, fields.bytes(field)?),
            Kind::Bool => Self::Integers(Integer::BYTE, fields.bytes(field)?),
        })
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Floats(values) => values.len(),
            Self::Integers(integer, bytes) => bytes.len() / (integer.bits as usize / 8),
        }
    }

    pub fn get<L: Lane>(&self, index: usize) -> L {
        let mut value = [L::default()];
        L::read(self, index, &mut value);
        value[0]
    }

    /// An index or a label, which no type can wrap into range.
    pub fn whole(&self, index: usize) -> i128 {
        match self {
            Self::Floats(values) => values.get(index) as i128,
            Self::Integers(integer, bytes) => integer.get(bytes, index),
        }
    }
}

impl<'a> NumbersMut<'a> {
    #[inline(always)]
    pub fn of(fields: &mut Fields<'a>, field: usize) -> Result<Self, Fault> {
        Ok(match fields.dtype(field)?.format().kind {
            Kind::Single | Kind::Narrow(_) | Kind::Double => Self::Floats(fields.floats_mut(field)?),
            Kind::Integer(integer) => Self::Integers(integer, fields.bytes_mut(field)?),
            Kind::Bool => Self::Bool(fields.bytes_mut(field)?),
        })
    }

    pub fn current(&self) -> Numbers<'_> {
        match self {
            Self::Floats(values) => Numbers::Floats(values.current()),
            Self::Integers(integer, bytes) => Numbers::Integers(*integer, bytes),
            Self::Bool(bytes) => Numbers::Integers(Integer::BYTE, bytes),
        }
    }
}

/// The type that a codelet computes in. Reading and writing convert as Rust's `as` does, and to bool as `!= 0`.
/// Integers wrap.
pub(super) trait Lane: Pod + Default + PartialOrd + From<bool> {
    /// What leaves every term of a sum as it is: -0 for floats.
    const NO_TERM: Self;

    /// Fills `out` with the elements from `start` on.
    fn read(field: &Numbers, start: usize, out: &mut [Self]);

    fn write(field: &mut NumbersMut, start: usize, values: &[Self], worker: &mut Worker);

    /// As `read`, but in place where the field already has this type.
    fn load<'b>(field: &Numbers<'b>, start: usize, buffer: &'b mut [Self]) -> &'b [Self] {
        Self::read(field, start, buffer);
        buffer
    }

    /// The field itself, if it already has this type.
    fn in_place<'b>(_: &'b mut NumbersMut) -> Option<&'b mut [Self]> {
        None
    }

    /// The staging area as lanes.
    fn buffers(staging: &mut [f32]) -> &mut [Self] {
        bytemuck::pod_align_to_mut(staging).1
    }

    /// The least and the greatest value of a type of this lane.
    fn limits(dtype: DType) -> [Self; 2];

    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    /// The mean of `count` terms with this sum. That of no integers is 0.
    fn over(self, count: usize) -> Self;
    fn greater(self, other: Self) -> Self;
    fn lesser(self, other: Self) -> Self;
}

/// A lane of integers.
pub(super) trait Whole: Lane + Into<i128> {
    /// The low bits.
    fn wrapped(value: i128) -> Self;
}

#[inline(always)]
fn convert<A: Copy, B>(from: &[A], to: &mut [B], cast: impl Fn(A) -> B) {
    to.iter_mut().zip(from).for_each(|(to, &from)| *to = cast(from));
}

impl Lane for f32 {
    const NO_TERM: f32 = -0.0;

    #[inline]
    fn read(field: &Numbers, start: usize, out: &mut [f32]) {
        match field {
            Numbers::Floats(values) => values.read(start, out),
            Numbers::Integers(integer, bytes) => {
                with_integer!(integer, T => convert(&cast_slice::<u8, T>(bytes)[start..], out, |x| x as f32))
            }
        }
    }

    #[inline]
    fn write(field: &mut NumbersMut, start: usize, values: &[f32], worker: &mut Worker) {
        match field {
            NumbersMut::Floats(out) => out.write(start, values, worker),
            NumbersMut::Integers(integer, bytes) => {
                with_integer!(integer, T => convert(values, &mut cast_slice_mut(bytes)[start..], |x| x as T))
            }
            NumbersMut::Bool(out) => convert(values, &mut out[start..], |x| u8::from(x != 0.0)),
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

    #[inline]
    fn in_place<'b>(field: &'b mut NumbersMut) -> Option<&'b mut [f32]> {
        if let NumbersMut::Floats(values) = field { values.as_f32() } else { None }
    }

    fn limits(_: DType) -> [f32; 2] {
        [f32::NEG_INFINITY, f32::INFINITY]
    }

    #[inline(always)]
    fn plus(self, other: f32) -> f32 {
        self + other
    }

    #[inline(always)]
    fn times(self, other: f32) -> f32 {
        self * other
    }

    #[inline(always)]
    fn over(self, count: usize) -> f32 {
        self / count as f32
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

macro_rules! whole_lane {
    ($L:ty) => {
        impl Whole for $L {
            #[inline(always)]
            fn wrapped(value: i128) -> $L {
                value as $L
            }
        }

        impl Lane for $L {
            const NO_TERM: $L = 0;

            fn read(field: &Numbers, start: usize, out: &mut [$L]) {
                match field {
                    Numbers::Floats(values) => {
                        out.iter_mut().zip(start..).for_each(|(out, at)| *out = values.get(at) as $L)
                    }
                    Numbers::Integers(integer, bytes) => {
                        with_integer!(integer, T => convert(&cast_slice::<u8, T>(bytes)[start..], out, |x| x as $L))
                    }
                }
            }

            fn write(field: &mut NumbersMut, start: usize, values: &[$L], worker: &mut Worker) {
                match field {
                    NumbersMut::Floats(out) => {
                        for (&x, at) in values.iter().zip(start..) {
                            let single = if out.is_narrow() { integer_rounded_to_odd(x.into()) } else { x as f32 };
                            out.write(at, &[single], worker);
                        }
                    }
                    NumbersMut::Integers(integer, bytes) => {
                        with_integer!(integer, T => convert(values, &mut cast_slice_mut(bytes)[start..], |x| x as T))
                    }
                    NumbersMut::Bool(out) => convert(values, &mut out[start..], |x| u8::from(x != 0)),
                }
            }

            fn limits(dtype: DType) -> [$L; 2] {
                dtype.integer_limits().expect("the lane is that of integers").map(Self::wrapped)
            }

            #[inline(always)]
            fn plus(self, other: $L) -> $L {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn times(self, other: $L) -> $L {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn over(self, count: usize) -> $L {
                self.checked_div(count as $L).unwrap_or(0)
            }

            #[inline(always)]
            fn greater(self, other: $L) -> $L {
                Ord::max(self, other)
            }

            #[inline(always)]
            fn lesser(self, other: $L) -> $L {
                Ord::min(self, other)
            }
        }
    };
}
whole_lane!(i64);
whole_lane!(u64);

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
