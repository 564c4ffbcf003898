//! A running vertex's view of its fields.

use std::ops::Range;

use bytemuck::Pod;
use smallvec::SmallVec;

use super::{Fault, Worker};
use crate::numeric::{DType, Element, Encoding, widen, widen_one};
use crate::target::VECTOR_BYTES;

/// The size of [`Fields::staging`].
const STAGING_FLOATS: usize = 4096;
/// The size of [`Fields::product_staging`].
pub(crate) const PRODUCT_STAGING_FLOATS: usize = 136 << 10;

/// What taking `len` elements from [`Fields::working`] uses up of a codelet's declaration.
pub(crate) fn working_room<T>(len: usize) -> usize {
    (len * size_of::<T>()).next_multiple_of(VECTOR_BYTES)
}

pub(crate) enum FieldData<'a> {
    Shared(&'a [u8]),
    Exclusive(&'a mut [u8]),
    Taken,
}

/// A vertex's fields. The list has room for those of any of our codelets, so a step allocates nothing.
pub(crate) type Lent<'a> = SmallVec<[(DType, FieldData<'a>); 24]>;

/// The fields of a running vertex, by their position in [`Codelet::fields`](super::Codelet::fields).
///
/// Bool fields are handed out as `u8`. A written field can be taken once.
pub struct Fields<'a> {
    pub(crate) data: Lent<'a>,
    /// What is left of the declared working memory.
    pub(crate) working: &'a mut [u8],
    pub(crate) staging: &'a mut [f32],
}

// A field that is handed back through memory makes the host wait for the last vertex's stores, so these are inlined.
impl<'a> Fields<'a> {
    /// An input field.
    #[inline(always)]
    pub fn input<T: Element + Pod>(&mut self, field: usize) -> Result<&'a [T], Fault> {
        self.check_type::<T>(field)?;
        self.bytes(field).map(bytemuck::cast_slice)
    }

    /// An output or in-out field.
    #[inline(always)]
    pub fn output<T: Element + Pod>(&mut self, field: usize) -> Result<&'a mut [T], Fault> {
        self.check_type::<T>(field)?;
        self.bytes_mut(field).map(bytemuck::cast_slice_mut)
    }

    /// An input field of any floating type.
    #[inline(always)]
    pub fn floats(&mut self, field: usize) -> Result<Floats<'a>, Fault> {
        Ok(Floats(match self.dtype(field)?.narrow() {
            Some(narrow) => Either::Narrow(&narrow.encoding, self.bytes(field)?),
            None => Either::Single(self.input(field)?),
        }))
    }

    /// An output or in-out field of any floating type.
    #[inline(always)]
    pub fn floats_mut(&mut self, field: usize) -> Result<FloatsMut<'a>, Fault> {
        Ok(FloatsMut(match self.dtype(field)?.narrow() {
            Some(narrow) => Either::Narrow(&narrow.encoding, self.bytes_mut(field)?),
            None => Either::Single(self.output(field)?),
        }))
    }

    /// An input field of any type, as its bytes.
    #[inline(always)]
    pub fn bytes(&mut self, field: usize) -> Result<&'a [u8], Fault> {
        self.dtype(field)?;
        match self.data[field].1 {
            FieldData::Shared(bytes) => Ok(bytes),
            _ => Err(misuse(field, "is not an input")),
        }
    }

    /// An output or in-out field of any type, as its bytes.
    #[inline(always)]
    pub fn bytes_mut(&mut self, field: usize) -> Result<&'a mut [u8], Fault> {
        self.dtype(field)?;
        match std::mem::replace(&mut self.data[field].1, FieldData::Taken) {
            FieldData::Exclusive(bytes) => Ok(bytes),
            FieldData::Shared(_) => Err(misuse(field, "is an input")),
            FieldData::Taken => Err(misuse(field, "was already taken")),
        }
    }

    /// The next `len` elements of the working memory that [`Codelet::working_bytes`](super::Codelet::working_bytes)
    /// declared. They hold rubbish until they are written. Each piece starts on a multiple of 8 bytes, and one that
    /// ends past the declaration is a fault.
    #[inline]
    pub fn working<T: Element + Pod>(&mut self, len: usize) -> Result<&'a mut [T], Fault> {
        let (bytes, left) = (len.saturating_mul(size_of::<T>()), self.working.len());
        if bytes > left {
            return Err(Fault::new(format!(
                "it takes {bytes} bytes of working memory, but only {left} are left of what it declared"
            )));
        }
        let (piece, rest) = std::mem::take(&mut self.working).split_at_mut(working_room::<T>(len).min(left));
        self.working = rest;
        Ok(if bytes == 0 { &mut [] } else { bytemuck::cast_slice_mut(&mut piece[..bytes]) })
    }

    /// Host memory for a few short runs of the fields, widened for the host's vectors. A tile would work on these in
    /// its registers, so they are not counted. It holds rubbish at first, and can be taken once.
    pub(crate) fn staging(&mut self) -> &'a mut [f32] {
        &mut self.product_staging()[..STAGING_FLOATS]
    }

    /// [`Fields::staging`] for a matrix product, whose operands the host packs into blocks that suit its caches. A
    /// tile's matrix unit reads them where they lie.
    pub(crate) fn product_staging(&mut self) -> &'a mut [f32] {
        std::mem::take(&mut self.staging)
    }

    #[inline]
    pub(crate) fn dtype(&self, field: usize) -> Result<DType, Fault> {
        self.data.get(field).map(|(dtype, _)| *dtype).ok_or_else(|| no_field(field))
    }

    #[inline]
    fn check_type<T: Element>(&self, field: usize) -> Result<(), Fault> {
        let dtype = self.dtype(field)?;
        if dtype != T::DTYPE && (dtype, T::DTYPE) != (DType::Bool, DType::U8) {
            return Err(wrong_type(field, dtype, T::DTYPE));
        }
        Ok(())
    }
}

#[cold]
fn misuse(field: usize, fact: &str) -> Fault {
    Fault::new(format!("field {field} {fact}"))
}

#[cold]
fn no_field(field: usize) -> Fault {
    Fault::new(format!("there is no field {field}"))
}

#[cold]
fn wrong_type(field: usize, held: DType, asked: DType) -> Fault {
    Fault::new(format!("field {field} holds {held}, not {asked}"))
}

#[derive(Clone, Copy, Debug)]
enum Either<S, N> {
    Single(S),
    Narrow(&'static Encoding, N),
}

/// A field of floats, read as f32. Indices out of range panic, as a slice's do.
#[derive(Clone, Copy, Debug)]
pub struct Floats<'a>(Either<&'a [f32], &'a [u8]>);

impl<'a> Floats<'a> {
    /// Elements of a floating type, from their bytes.
    pub(crate) fn of_bytes(dtype: DType, bytes: &'a [u8]) -> Self {
        Self(match dtype.narrow() {
            Some(narrow) => Either::Narrow(&narrow.encoding, bytes),
            None if bytes.is_empty() => Either::Single(&[]),
            None => Either::Single(bytemuck::cast_slice(bytes)),
        })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        match self.0 {
            Either::Single(values) => values.len(),
            Either::Narrow(encoding, codes) => codes.len() / encoding.size(),
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// One element.
    #[inline]
    pub fn get(&self, index: usize) -> f32 {
        match self.0 {
            Either::Single(values) => values[index],
            Either::Narrow(encoding, codes) => widen_one(*encoding, codes, index),
        }
    }

    /// Fills `out` with the elements from `start` on.
    #[inline]
    pub fn read(&self, start: usize, out: &mut [f32]) {
        match self.0 {
            Either::Single(values) => out.copy_from_slice(&values[start..][..out.len()]),
            Either::Narrow(encoding, codes) => {
                widen(*encoding, &codes[start * encoding.size()..][..out.len() * encoding.size()], out)
            }
        }
    }

    /// A range of elements: in place if they are f32, and else widened into `buffer`.
    #[inline]
    pub(crate) fn load<'b>(&self, range: Range<usize>, buffer: &'b mut [f32]) -> &'b [f32]
    where
        'a: 'b,
    {
        match self.0 {
            Either::Single(values) => &values[range],
            Either::Narrow(..) => {
                let buffer = &mut buffer[..range.len()];
                self.read(range.start, buffer);
                buffer
            }
        }
    }

    pub(crate) fn as_f32(&self) -> Option<&'a [f32]> {
        match self.0 {
            Either::Single(values) => Some(values),
            Either::Narrow(..) => None,
        }
    }
}

impl<'a> From<&'a [f32]> for Floats<'a> {
    fn from(values: &'a [f32]) -> Self {
        Self(Either::Single(values))
    }
}

/// A field of floats, written from f32. Indices out of range panic, as a slice's do.
#[derive(Debug)]
pub struct FloatsMut<'a>(Either<&'a mut [f32], &'a mut [u8]>);

impl<'a> From<&'a mut [f32]> for FloatsMut<'a> {
    fn from(values: &'a mut [f32]) -> Self {
        Self(Either::Single(values))
    }
}

impl FloatsMut<'_> {
    /// The field as it is now.
    #[inline]
    pub fn current(&self) -> Floats<'_> {
        Floats(match &self.0 {
            Either::Single(values) => Either::Single(values),
            Either::Narrow(encoding, codes) => Either::Narrow(encoding, codes),
        })
    }

    /// Whether storing an f32 may round it.
    pub(crate) fn is_narrow(&self) -> bool {
        matches!(self.0, Either::Narrow(..))
    }

    pub(crate) fn as_f32(&mut self) -> Option<&mut [f32]> {
        match &mut self.0 {
            Either::Single(values) => Some(values),
            Either::Narrow(..) => None,
        }
    }

    /// Stores `values` from `start` on; the worker rounds them if the field is narrower than f32.
    #[inline]
    pub fn write(&mut self, start: usize, values: &[f32], worker: &mut Worker) {
        match &mut self.0 {
            Either::Single(out) => out[start..][..values.len()].copy_from_slice(values),
            Either::Narrow(encoding, codes) => {
                let size = encoding.size();
                worker.encode(**encoding, values, &mut codes[start * size..][..values.len() * size])
            }
        }
    }
}
