//! The spatial axes of a convolution's or a pooling's case.

mod large;

pub(super) use large::Long;
use ndarray::{Dimension, indices};
use proptest::prelude::{Just, Strategy, prop_oneof};
use serde::{Deserialize, Serialize};
use tilewright::kernels::Window;

use crate::strategy;

/// No setting of a window in a case is larger.
const MAX_SETTING: usize = 1 << 17;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Spatial {
    pub len: usize,
    pub size: usize,
    stride: usize,
    dilation: usize,
    pad_before: usize,
    pad_after: usize,
}

impl Spatial {
    pub fn new(len: usize, &Window { size, stride, dilation, pad_before, pad_after, .. }: &Window) -> Self {
        Self { len, size, stride, dilation, pad_before, pad_after }
    }

    /// One to three axes, on most of which at least one window fits.
    pub fn any() -> impl Strategy<Value = Vec<Self>> {
        let step = || prop_oneof![5 => Just(1), 4 => 2..=3usize, 1 => 4..=7usize];
        let padding = || prop_oneof![4 => Just(0), 5 => 1..=2usize, 1 => 3..=6usize];
        let size = prop_oneof![9 => 1..=3usize, 1 => 4..=9usize];
        let axis = (strategy::size(0, 65), size, step(), step(), padding(), padding(), 0..16).prop_map(
            |(len, size, stride, dilation, pad_before, pad_after, chance)| {
                let needed = ((size - 1) * dilation).saturating_sub(pad_before + pad_after);
                Self {
                    len: if chance > 0 { len + needed } else { len },
                    size,
                    stride,
                    dilation,
                    pad_before,
                    pad_after,
                }
            },
        );
        (proptest::collection::vec(axis, 3), prop_oneof![3 => Just(1), 4 => Just(2), 2 => Just(3)])
            .prop_map(|(axes, rank)| axes[..rank].to_vec())
    }

    /// Halves the largest of `others` and of the numbers of windows, until their product with the taps is at most
    /// `most`.
    pub fn fit(axes: &mut [Self], others: &mut [usize], most: usize) {
        let taps: usize = axes.iter().map(|axis| axis.size).product();
        let mut sizes: Vec<_> = axes.iter().map(|axis| axis.len).chain(others.iter().copied()).collect();
        let needed =
            |axis: &Self| ((axis.size - 1) * axis.dilation).saturating_sub(axis.pad_before + axis.pad_after);
        sizes.iter_mut().zip(&*axes).for_each(|(len, axis)| *len -= needed(axis).min(*len));
        strategy::fit(&mut sizes, most / taps);
        axes.iter_mut().zip(&sizes).for_each(|(axis, len)| axis.len = len + needed(axis).min(axis.len));
        others.copy_from_slice(&sizes[axes.len()..]);
    }

    /// The sizes that bound a case's arrays, or why these axes are not valid.
    pub fn validate(axes: &[Self]) -> Result<Vec<usize>, String> {
        let valid = |axis: &Self| {
            [axis.size, axis.stride, axis.dilation].iter().all(|setting| (1..=MAX_SETTING).contains(setting))
                && axis.pad_before.max(axis.pad_after) <= MAX_SETTING
        };
        if !(1..=3).contains(&axes.len()) || !axes.iter().all(valid) {
            return Err(format!(
                "there must be one to three axes, with settings up to {MAX_SETTING} and only padding 0"
            ));
        }
        let work = |axis: &Self| {
            let padded = axis.len.saturating_add(axis.pad_before + axis.pad_after);
            axis.len
                .max(padded.saturating_sub((axis.size - 1) * axis.dilation).saturating_mul(axis.size))
                .max(axis.size)
        };
        Ok(axes.iter().map(work).collect())
    }

    pub fn on_device(&self) -> Window {
        Window::new(self.size)
            .with_stride(self.stride)
            .with_dilation(self.dilation)
            .with_padding(self.pad_before, self.pad_after)
    }

    pub fn in_oracle(&self) -> tilewright_oracles::Window {
        let Self { size, stride, dilation, pad_before, pad_after, .. } = *self;
        tilewright_oracles::Window { size, stride, dilation, pad_before, pad_after }
    }

    /// For each window of so many along each axis, the row-major position in the input of each tap that is on it.
    pub fn taps(axes: &[Self], windows: &[usize]) -> Vec<Vec<Option<usize>>> {
        let sizes: Vec<_> = axes.iter().map(|axis| axis.size).collect();
        let position = |window: &[usize], tap: &[usize]| {
            axes.iter().zip(window.iter().zip(tap)).try_fold(0, |outer, (axis, (window, tap))| {
                let at = (window * axis.stride + tap * axis.dilation).checked_sub(axis.pad_before)?;
                (at < axis.len).then_some(outer * axis.len + at)
            })
        };
        let of_window = |window: &[usize]| {
            indices(&*sizes).into_iter().map(|tap| position(window, tap.slice())).collect()
        };
        indices(windows).into_iter().map(|window| of_window(window.slice())).collect()
    }

    /// What an average of each window divides by, if padding counts.
    pub fn padded_counts(axes: &[Self], windows: &[usize]) -> Vec<usize> {
        let padded =
            |axis: &Self| Self { len: axis.pad_before + axis.len + axis.pad_after, pad_before: 0, ..*axis };
        let taps = Self::taps(&axes.iter().map(padded).collect::<Vec<_>>(), windows);
        taps.iter().map(|taps| taps.iter().flatten().count()).collect()
    }
}
