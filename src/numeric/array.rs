use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::checked::pod_read_unaligned;
use ndarray::{ArrayBase, ArrayD, Data, Dimension};

use super::{DType, Element, with_element};
use crate::error::{Error, Result, check_limit};

/// The most bytes in one tensor or array: above any chip's memory, and small enough for 32-bit offsets.
const MAX_BYTES: usize = i32::MAX as usize;
const MAX_RANK: usize = 32;
/// The elements that `Debug` shows.
const DEBUG_ELEMENTS: usize = 512;

/// The number of elements in a shape, provided that it is within the limits.
pub(crate) fn element_count(dtype: DType, shape: &[usize]) -> Result<usize> {
    check_limit(shape.len() as u128, MAX_RANK, || "the rank of a tensor".into())?;
    // Empty axes count as 1, so that the strides of an empty tensor cannot overflow either.
    let bytes = shape.iter().fold(dtype.size() as u128, |bytes, &n| bytes.saturating_mul(n.max(1) as u128));
    check_limit(bytes, MAX_BYTES, || format!("the size in bytes of {dtype} {shape:?}"))?;
    Ok(shape.iter().product())
}

/// Converts between the host's byte order and the little-endian order of files, in either direction.
pub(crate) fn swap_if_big_endian(bytes: &mut [u8], dtype: DType) {
    if cfg!(target_endian = "big") {
        bytes.chunks_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
}

/// A row-major array on the host, of any element type. Clones share their data.
///
/// Two arrays are equal when their types, shapes and bits are.
///
/// ```
/// use tilewright::{Array, DType};
///
/// let array = Array::new(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(array.dtype(), DType::F32);
/// assert_eq!(array.to_ndarray::<f32>()?[[1, 0]], 3.0);
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    /// Words rather than bytes, so that every element type is aligned.
    words: Arc<Vec<u64>>,
}

impl Array {
    /// An array of these values, in row-major order.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// An array of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new(&[], &[value]).expect("one value fills a scalar")
    }

    /// An array of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let bytes = element_count(dtype, shape)? * dtype.size();
        let words = bytemuck::try_zeroed_vec(bytes.div_ceil(8)).map_err(|()| {
            Error::invalid(
                format!("{dtype} {shape:?}"),
                format!("the host has no memory for its {bytes} bytes"),
            )
        })?;
        Ok(Self { dtype, shape: shape.to_vec(), words: Arc::new(words) })
    }

    /// An array of these values, each converted by [`Element::from_f64`].
    pub fn from_f64(dtype: DType, shape: &[usize], values: &[f64]) -> Result<Self> {
        with_element!(dtype, T => {
            Self::new(shape, &values.iter().map(|&x| <T as Element>::from_f64(x)).collect::<Vec<_>>())
        })
    }

    /// A copy of an ndarray, whatever its memory order.
    pub fn from_ndarray<T, S, D>(array: &ArrayBase<S, D>) -> Result<Self>
    where
        T: Element,
        S: Data<Elem = T>,
        D: Dimension,
    {
        element_count(T::DTYPE, array.shape())?;
        let ordered = array.as_standard_layout();
        Self::new(array.shape(), ordered.as_slice().expect("the standard layout is contiguous"))
    }

    /// An array of these bytes, in row-major order and the host's byte order. Any bool but 0 is true.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Self> {
        let count = element_count(dtype, shape)?;
        if bytes.len() != count * dtype.size() {
            let given = bytes.len() as f64 / dtype.size() as f64;
            return Err(Error::shape("array", format!("{shape:?} holds {count} elements, not {given}")));
        }
        let mut array = Self::zeros(dtype, shape)?;
        array.fill_bytes(0..bytes.len(), |own| own.copy_from_slice(bytes));
        Ok(array)
    }

    /// Lets `fill` write a range of the bytes.
    pub(crate) fn fill_bytes<R>(&mut self, range: Range<usize>, fill: impl FnOnce(&mut [u8]) -> R) -> R {
        let words = Arc::make_mut(&mut self.words).as_mut_slice();
        let bytes = &mut bytemuck::cast_slice_mut(words)[range];
        let result = fill(bytes);
        // Device memory may hold any byte, where Rust's `bool` may not.
        if self.dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        result
    }

    /// The elements' bytes, as [`from_bytes`](Self::from_bytes) takes them.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(self.words.as_slice())[..self.len() * self.dtype.size()]
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some axis has length 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same elements under another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        if element_count(self.dtype, shape)? != self.len() {
            return Err(Error::shape("reshape", format!("{:?} cannot become {shape:?}", self.shape)));
        }
        Ok(Self { shape: shape.to_vec(), ..self.clone() })
    }

    /// The elements in row-major order; `T` must be the array's type.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if T::DTYPE != self.dtype {
            return Err(Error::dtype("array", format!("it holds {}, not {}", self.dtype, T::DTYPE)));
        }
        Ok(bytemuck::checked::cast_slice(self.bytes()))
    }

    /// A copy as an ndarray; `T` must be the array's type.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        Ok(self.shaped(self.as_slice()?.to_vec()))
    }

    /// A copy with every element converted by [`Element::to_f64`].
    pub fn to_f64(&self) -> ArrayD<f64> {
        self.shaped(with_element!(self.dtype, T => {
            bytemuck::checked::cast_slice::<u8, T>(self.bytes()).iter().map(|&x| Element::to_f64(x)).collect()
        }))
    }

    /// The elements in row-major order, each converted by [`Element::to_f64`] when it is reached.
    pub fn iter_f64(&self) -> impl ExactSizeIterator<Item = f64> {
        let elements = self.bytes().chunks_exact(self.dtype.size());
        elements.map(|bytes| with_element!(self.dtype, T => Element::to_f64(pod_read_unaligned::<T>(bytes))))
    }

    /// The first `count` elements as a list, such as `[1.5, -2.0, ...]`. Each reads back as exactly its value.
    pub fn preview(&self, count: usize) -> String {
        let mut shown: Vec<_> = (0..self.len().min(count)).map(|index| self.element_text(index)).collect();
        shown.extend((self.len() > count).then(|| "...".into()));
        format!("[{}]", shown.join(", "))
    }

    /// The element at a row-major position: an integer in full, and a float as its shortest text in f32.
    pub(crate) fn element_text(&self, index: usize) -> String {
        let bytes = &self.bytes()[index * self.dtype.size()..][..self.dtype.size()];
        with_element!(self.dtype, T => {
            let element = pod_read_unaligned::<T>(bytes);
            match self.dtype {
                dtype if dtype.is_integer() => format!("{element:?}"),
                dtype if dtype.is_float() => format!("{:?}", Element::to_f64(element) as f32),
                _ => Element::to_f64(element).to_string(),
            }
        })
    }

    fn shaped<T>(&self, values: Vec<T>) -> ArrayD<T> {
        ArrayD::from_shape_vec(self.shape.as_slice(), values).expect("an array's shape fits its data")
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} {}", self.dtype, self.shape, self.preview(DEBUG_ELEMENTS))
    }
}
