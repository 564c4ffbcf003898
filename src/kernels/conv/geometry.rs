//! The sizes of a convolution, and the inputs that a block of it reads.

use std::ops::Range;

use crate::error::{Result, check_limit};
use crate::graph::Tensor;
use crate::kernels::Window;
use crate::kernels::window::SPATIAL;

/// One spatial axis. Tap `k` of output `q` reads position `q * stride + k * dilation - padding`. Input `i` stands
/// at position `i * spacing`, and every other position holds zero.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slide {
    pub inputs: usize,
    pub outputs: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub spacing: usize,
    pub padding: i64,
}

impl Slide {
    pub const POINT: Self =
        Self { inputs: 1, outputs: 1, taps: 1, stride: 1, dilation: 1, spacing: 1, padding: 0 };

    pub fn new(window: Window, inputs: usize, spacing: usize) -> Result<Self> {
        check_limit(spacing as u128, i32::MAX as usize, || "an input dilation".into())?;
        let positions =
            inputs.checked_sub(1).map_or(0, |gaps| gaps.saturating_mul(spacing).saturating_add(1));
        let outputs = window.count(positions, false)?;
        let Window { size: taps, stride, dilation, pad_before, .. } = window;
        Ok(Self { inputs, outputs, taps, stride, dilation, spacing, padding: pad_before as i64 })
    }

    /// The positions from the first tap of the first output to the last of the last.
    pub fn span(&self, outputs: usize, taps: usize) -> usize {
        (outputs - 1) * self.stride + (taps - 1) * self.dilation + 1
    }

    /// The inputs within the span of these outputs and taps, and how far into it the first one stands.
    pub fn reads(&self, outputs: &Range<usize>, taps: &Range<usize>) -> (Range<usize>, usize) {
        let start = (outputs.start * self.stride + taps.start * self.dilation) as i64 - self.padding;
        let end = start + self.span(outputs.len(), taps.len()) as i64;
        let [first, last] =
            [start, end].map(|at| (at.max(0) as usize).div_ceil(self.spacing).min(self.inputs));
        (first..last, if first < last { ((first * self.spacing) as i64 - start) as usize } else { 0 })
    }

    /// With one tap, a stride passes over inputs. Gives the first that is read, the distance to the next, and the
    /// slide over these alone.
    fn sampled(self) -> (usize, usize, Self) {
        let Ok(padding) = usize::try_from(self.padding) else { return (0, 1, self) };
        if self.taps != 1 || self.spacing != 1 {
            return (0, 1, self);
        }
        let in_padding = padding.div_ceil(self.stride);
        let first = (in_padding * self.stride - padding).min(self.inputs);
        let inputs = (self.inputs - first).div_ceil(self.stride);
        (first, self.stride, Self { inputs, stride: 1, padding: in_padding as i64, ..self })
    }
}

/// The input is `[batch, inputs..., groups, channels]`, the weights are `[groups, taps..., channels, filters]`
/// and the output is `[batch, outputs..., groups, filters]`. Channels and filters are counted per group.
#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub batch: usize,
    pub groups: usize,
    pub channels: usize,
    pub filters: usize,
    pub slides: [Slide; SPATIAL],
}

impl Geometry {
    pub fn input_shape(&self) -> [usize; 6] {
        let [depth, height, width] = self.slides.map(|slide| slide.inputs);
        [self.batch, depth, height, width, self.groups, self.channels]
    }

    pub fn output_shape(&self) -> [usize; 6] {
        let [depth, height, width] = self.slides.map(|slide| slide.outputs);
        [self.batch, depth, height, width, self.groups, self.filters]
    }

    /// The axes that are summed over.
    pub fn terms_shape(&self) -> [usize; 4] {
        let [depth, height, width] = self.slides.map(|slide| slide.taps);
        [depth, height, width, self.channels]
    }

    pub fn of_data_gradient(self) -> Self {
        let slides = self.slides.map(|slide| Slide {
            inputs: slide.outputs,
            outputs: slide.inputs,
            stride: slide.spacing,
            spacing: slide.stride,
            padding: ((slide.taps - 1) * slide.dilation) as i64 - slide.padding,
            ..slide
        });
        Self { channels: self.filters, filters: self.channels, slides, ..self }
    }

    /// The data gradient with its operands exchanged: the weights are the input, and the mirrored gradient is the filter.
    pub fn of_exchanged_data_gradient(self) -> Self {
        let slides =
            self.slides.map(|Slide { inputs, outputs, taps, stride, dilation, spacing, padding }| Slide {
                inputs: taps,
                outputs: inputs,
                taps: outputs,
                stride: spacing,
                dilation: stride,
                spacing: dilation,
                padding: ((outputs - 1) * stride) as i64 - padding,
            });
        Self { batch: self.channels, channels: self.filters, filters: self.batch, slides, ..self }
    }

    pub fn of_weight_gradient(self) -> Self {
        let slides = self.slides.map(|slide| Slide {
            outputs: slide.taps,
            taps: slide.outputs,
            stride: slide.dilation,
            dilation: slide.stride,
            ..slide
        });
        Self { batch: self.channels, channels: self.batch, slides, ..self }
    }

    /// The same convolution of only the inputs that windows of one tap read.
    pub fn dense(self) -> Self {
        Self { slides: self.slides.map(|slide| slide.sampled().2), ..self }
    }

    /// [`Geometry::dense`], with its view of `x`.
    pub fn skipping_unread(self, x: &Tensor) -> Result<(Self, Tensor)> {
        let view = self.slides.iter().zip(1..).try_fold(x.clone(), |view, (slide, axis)| {
            let (first, step, _) = slide.sampled();
            view.slice_step(axis, first..slide.inputs, step)
        })?;
        Ok((self.dense(), view))
    }
}
