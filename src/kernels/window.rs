//! The sliding window that convolution and pooling share.

use crate::error::{Error, Result, check_limit};
use crate::graph::Tensor;
use crate::threshold::threshold;

/// Kernels work on three spatial axes; a tensor with fewer gets leading ones of length 1.
pub(super) const SPATIAL: usize = 3;

/// How a window slides along one spatial axis. Tap `k` of output `q` reads position
/// `q * stride + k * dilation - pad_before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// The number of taps.
    pub size: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// The padding ahead of the input.
    pub pad_before: usize,
    /// The padding behind it.
    pub pad_after: usize,
}

impl Window {
    /// `size` adjacent taps at every position, without padding.
    pub fn new(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, pad_before: 0, pad_after: 0 }
    }

    /// The same window with another stride.
    pub fn with_stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// The same window with another dilation.
    pub fn with_dilation(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    /// The same window with other padding.
    pub fn with_padding(self, pad_before: usize, pad_after: usize) -> Self {
        Self { pad_before, pad_after, ..self }
    }

    /// The number of windows on `len` inputs. With `ceil_mode` the last may overhang the padding, provided that
    /// it starts before the input's end.
    pub(crate) fn count(self, len: usize, ceil_mode: bool) -> Result<usize> {
        let Self { size, stride, dilation, pad_before, pad_after } = self;
        if size == 0 || stride == 0 || dilation == 0 {
            return Err(Error::shape("window", "its size, stride and dilation must be positive"));
        }
        let span = (size as u128 - 1) * dilation as u128 + 1;
        let largest = [stride, dilation, pad_before, pad_after, len].into_iter().fold(0, usize::max);
        check_limit(span.max(largest as u128), i32::MAX as usize, || {
            "a window's span, stride, dilation, padding or input length".into()
        })?;
        threshold!("conv* pool*", [len, stride, dilation, pad_before] > u16::MAX);
        threshold!("conv conv_weight_gradient pool*", [size] > u16::MAX);
        let padded = pad_before + len + pad_after + if ceil_mode { stride - 1 } else { 0 };
        let count = padded.checked_sub(span as usize).map_or(0, |room| room / stride + 1);
        Ok(count - usize::from(ceil_mode && count > 0 && (count - 1) * stride >= pad_before + len))
    }
}

/// Refuses a shape other than `[batch, channels, spatial...]` with one spatial axis for each window.
pub(super) fn check_spatial(what: &str, shape: &[usize], windows: &[Window]) -> Result<()> {
    let axes = windows.len();
    if !(1..=SPATIAL).contains(&axes) {
        return Err(Error::shape(what, format!("it takes windows for one to three axes, not {axes}")));
    }
    if shape.len() != 2 + axes {
        return Err(Error::shape(
            what,
            format!("{shape:?} is not a batch, channels and {axes} spatial axes"),
        ));
    }
    Ok(())
}

/// One value for each of the three spatial axes, with `filler` for those that are missing.
pub(super) fn in_three<T: Copy>(values: &[T], filler: T) -> [T; SPATIAL] {
    let mut all = [filler; SPATIAL];
    all[SPATIAL - values.len()..].copy_from_slice(values);
    all
}

/// `[batch, channels, spatial...]` as `[batch, depth, height, width, channels]`.
pub(super) fn channels_last(x: &Tensor) -> Result<Tensor> {
    x.reshape(&[&x.shape()[..2], &in_three(&x.shape()[2..], 1)].concat())?.move_axis(1, 1 + SPATIAL)
}
