//! The sliding window that convolution and pooling share.
//!
//! Both work on arrays whose spatial axes are flattened into one, so the same loops serve any number of them.

use ndarray::{Array3, ArrayD, ArrayRef, Dimension, indices};

/// How a window slides along one spatial axis.
///
/// Tap `k` of output `q` reads position `q * stride + k * dilation - pad_before` of the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The number of taps; at least 1.
    pub size: usize,
    /// The distance between windows; at least 1.
    pub stride: usize,
    /// The distance between taps; at least 1.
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

    /// The number of windows on `length` inputs. With `ceil_mode` the last may hang over the end of the
    /// padding, but is dropped if it starts behind the input.
    fn count(self, length: usize, ceil_mode: bool) -> usize {
        assert!(self.size > 0 && self.stride > 0 && self.dilation > 0, "{self:?} has a zero");
        let span = (self.size - 1) * self.dilation + 1;
        let overhang = if ceil_mode { self.stride - 1 } else { 0 };
        let Some(room) = (self.pad_before + length + self.pad_after + overhang).checked_sub(span) else {
            return 0;
        };
        let last = room / self.stride;
        if ceil_mode && last * self.stride >= self.pad_before + length { last } else { last + 1 }
    }
}

/// What a tap falls on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tap {
    /// This row-major position in the spatial axes.
    Input(usize),
    Padding,
    /// Past the padding, which only `ceil_mode` reaches.
    Overhang,
}

impl Tap {
    pub(crate) fn position(self) -> Option<usize> {
        if let Self::Input(position) = self { Some(position) } else { None }
    }
}

/// Windows laid over an input of `[batch, channels, spatial...]`.
pub(crate) struct Sliding {
    counts: Vec<usize>,
    /// The taps of each output position; both in row-major order.
    pub(crate) taps: Vec<Vec<Tap>>,
}

impl Sliding {
    pub(crate) fn new(windows: &[Window], input_shape: &[usize], ceil_mode: bool) -> Self {
        assert_eq!(input_shape.len(), 2 + windows.len(), "there must be one window per spatial axis");
        let lengths = &input_shape[2..];
        let counts: Vec<usize> =
            windows.iter().zip(lengths).map(|(w, &length)| w.count(length, ceil_mode)).collect();
        let sizes: Vec<usize> = windows.iter().map(|window| window.size).collect();
        let taps_of = |q: &[usize]| {
            indices(&sizes[..]).into_iter().map(|k| locate(windows, lengths, q, k.slice())).collect()
        };
        let taps = indices(&counts[..]).into_iter().map(|q| taps_of(q.slice())).collect();
        Self { counts, taps }
    }

    pub(crate) fn output_shape(&self, batch: usize, channels: usize) -> Vec<usize> {
        [&[batch, channels], &self.counts[..]].concat()
    }
}

fn locate(windows: &[Window], lengths: &[usize], output: &[usize], tap: &[usize]) -> Tap {
    let mut position = Some(0);
    for (axis, window) in windows.iter().enumerate() {
        let padded = output[axis] * window.stride + tap[axis] * window.dilation;
        if padded >= window.pad_before + lengths[axis] + window.pad_after {
            return Tap::Overhang;
        }
        let inside = padded.checked_sub(window.pad_before).filter(|&index| index < lengths[axis]);
        position = position.zip(inside).map(|(outer, index)| outer * lengths[axis] + index);
    }
    position.map_or(Tap::Padding, Tap::Input)
}

/// The shape with all axes after the second merged.
pub(crate) fn flat_shape(shape: &[usize]) -> (usize, usize, usize) {
    (shape[0], shape[1], shape[2..].iter().product())
}

pub(crate) fn flatten(x: &ArrayRef<f64, impl Dimension>) -> Array3<f64> {
    x.to_shape(flat_shape(x.shape())).expect("merging axes keeps the size").into_owned()
}

pub(crate) fn unflatten<T: Clone>(x: &Array3<T>, shape: &[usize]) -> ArrayD<T> {
    x.to_shape(shape).expect("splitting an axis keeps the size").into_owned()
}

#[cfg(test)]
pub(crate) mod strategies {
    use super::Window;
    use proptest::prelude::*;

    /// One to three spatial axes, as windows and the lengths under them.
    pub(crate) fn axes() -> impl Strategy<Value = (Vec<Window>, Vec<usize>)> {
        let axis = [1..4usize, 1..3, 1..3, 0..3, 0..3, 1..5].prop_map(
            |[size, stride, dilation, pad_before, pad_after, length]| {
                (Window { size, stride, dilation, pad_before, pad_after }, length)
            },
        );
        prop::collection::vec(axis, 1..=3).prop_map(|axes| axes.into_iter().unzip())
    }
}
