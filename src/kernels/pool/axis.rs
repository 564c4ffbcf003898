//! Which inputs belong to which windows, within one tile's block.

use std::iter::StepBy;
use std::ops::Range;

use crate::kernels::Window;
use crate::kernels::blocks::Blocks;
use crate::kernels::window::SPATIAL;

// The axes of a block.
pub(super) const BATCH: usize = 0;
pub(super) const POSITIONS: Range<usize> = 1..CHANNELS;
pub(super) const CHANNELS: usize = 4;

/// Which side of the pooling a kernel writes.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Outputs,
    Inputs,
}

/// A range in the width of a tile's registers.
#[derive(Clone, Copy)]
struct Interval(u32, u32);

impl Interval {
    fn of(range: &Range<usize>) -> Self {
        Self(range.start as u32, range.end as u32)
    }

    fn range(self) -> Range<usize> {
        self.0 as usize..self.1 as usize
    }
}

/// One spatial axis, and the part of it that is in hand.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    size: u32,
    stride: u32,
    dilation: u32,
    padding: u32,
    /// The length of the whole input.
    len: u32,
    /// The positions that an average counts, from the start of the padding.
    counted: [u64; 2],
    inputs: Interval,
    outputs: Interval,
}

impl Axis {
    pub fn new(window: Window, len: usize, count: usize, counts_padding: bool) -> Self {
        let Window { size, stride, dilation, pad_before, pad_after } = window;
        let counted =
            if counts_padding { [0, pad_before + len + pad_after] } else { [pad_before, pad_before + len] };
        let [size, stride, dilation, padding] = [size, stride, dilation, pad_before].map(|n| n as u32);
        let (inputs, outputs) = (Interval::of(&(0..len)), Interval::of(&(0..count)));
        Self {
            size,
            stride,
            dilation,
            padding,
            len: len as u32,
            counted: counted.map(|n| n as u64),
            inputs,
            outputs,
        }
    }

    fn span(&self) -> usize {
        (self.size as usize - 1) * self.dilation as usize + 1
    }

    /// The most inputs under this many neighbouring windows.
    pub fn most_inputs(&self, outputs: usize) -> usize {
        ((outputs - 1) * self.stride as usize + self.span()).min(self.len as usize)
    }

    /// The most windows over this many neighbouring inputs.
    pub fn most_outputs(&self, inputs: usize) -> usize {
        (inputs - 1 + self.span()).div_ceil(self.stride as usize).min(self.outputs.range().len())
    }

    /// Some windows of the whole axis, with the inputs under them.
    pub fn for_outputs(self, outputs: &Range<usize>) -> Self {
        let stride = self.stride as usize;
        let [start, end] = [outputs.start * stride, (outputs.end - 1) * stride + self.span()]
            .map(|padded| padded.saturating_sub(self.padding as usize).min(self.len as usize));
        Self { inputs: Interval::of(&(start..end)), outputs: Interval::of(outputs), ..self }
    }

    /// Some inputs of the whole axis, with the windows over them.
    pub fn for_inputs(self, inputs: &Range<usize>) -> Self {
        let padding = self.padding as usize;
        let [start, end] = [(inputs.start + padding + 1).saturating_sub(self.span()), inputs.end + padding]
            .map(|padded| padded.div_ceil(self.stride as usize).min(self.outputs.range().end));
        Self { inputs: Interval::of(inputs), outputs: Interval::of(&(start..end)), ..self }
    }

    /// The taps of a window from `start` to `end`, all counted from the start of the padding.
    fn taps_between(&self, output: usize, start: usize, end: usize) -> Range<usize> {
        let origin = output * self.stride as usize;
        let first = origin + start.saturating_sub(origin).next_multiple_of(self.dilation as usize);
        first..end.min(origin + self.span()).max(first)
    }

    /// A window's taps on the inputs in hand, counted from the first of those; and what its average divides by.
    fn window(&self, output: usize) -> (StepBy<Range<usize>>, usize) {
        let (inputs, step) = (self.inputs.range(), self.dilation as usize);
        let start = self.padding as usize + inputs.start;
        let taps = self.taps_between(output, start, start + inputs.len());
        let [first, end] = self.counted.map(|position| position as usize);
        let counted = self.taps_between(output, first, end);
        ((taps.start - start..taps.end - start).step_by(step), counted.len().div_ceil(step))
    }

    /// [`Axis::window`] for each output in hand.
    #[inline(always)]
    fn windows(&self) -> impl Iterator<Item = (StepBy<Range<usize>>, usize)> {
        self.outputs.range().map(|output| self.window(output))
    }
}

/// A tile's block of inputs and of windows, both `[batch, depth, height, width, channels]`.
#[derive(Clone, Copy)]
pub(super) struct PoolBlock {
    batch: Interval,
    axes: [Axis; SPATIAL],
    channels: Interval,
    all_channels: u32,
}

/// One window, in all of a block's channels.
pub(super) struct Taps<'a> {
    block: &'a PoolBlock,
    row: usize,
    along: [StepBy<Range<usize>>; SPATIAL],
    /// What an average divides by.
    pub count: f32,
}

impl PoolBlock {
    pub fn new(
        batch: &Range<usize>,
        axes: [Axis; SPATIAL],
        channels: &Range<usize>,
        all_channels: usize,
    ) -> Self {
        Self {
            batch: Interval::of(batch),
            axes,
            channels: Interval::of(channels),
            all_channels: all_channels as u32,
        }
    }

    fn ranges(&self, side: impl Fn(Axis) -> Interval) -> [Range<usize>; 5] {
        let [depth, height, width] = self.axes.map(side);
        [self.batch, depth, height, width, self.channels].map(Interval::range)
    }

    pub fn inputs(&self) -> [Range<usize>; 5] {
        self.ranges(|axis| axis.inputs)
    }

    pub fn outputs(&self) -> [Range<usize>; 5] {
        self.ranges(|axis| axis.outputs)
    }

    /// The block with what it reads cut into slabs of at most `most` elements. They follow each other in row-major
    /// order, so that no sum is reordered.
    pub fn slabs(&self, side: Side, most: usize) -> Vec<Self> {
        let read = match side {
            Side::Outputs => self.inputs(),
            Side::Inputs => self.outputs(),
        };
        let sizes: [usize; SPATIAL] = std::array::from_fn(|axis| read[POSITIONS][axis].len());
        if sizes.contains(&0) {
            return vec![*self];
        }
        let (mut cut, mut left) = (Blocks::whole(sizes), most / (read[BATCH].len() * self.channels()));
        for (block, size) in cut.block.iter_mut().zip(sizes).rev() {
            (*block, left) = (left.clamp(1, size), left / size);
        }
        let slab = |number| {
            let mut slab = *self;
            for ((axis, all), part) in slab.axes.iter_mut().zip(&read[POSITIONS]).zip(cut.ranges(number)) {
                let part = Interval::of(&(all.start + part.start..all.start + part.end));
                match side {
                    Side::Outputs => axis.inputs = part,
                    Side::Inputs => axis.outputs = part,
                }
            }
            slab
        };
        (0..cut.count()).map(slab).collect()
    }

    pub fn channels(&self) -> usize {
        self.channels.range().len()
    }

    /// The distance from channel to channel in the whole input.
    pub fn area(&self) -> usize {
        self.axes.iter().map(|axis| axis.len as usize).product()
    }

    /// The most taps of a window that fall on inputs in hand.
    pub fn most_taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.inputs.range().len().min(axis.size as usize)).product()
    }

    /// Visits the windows in order, with the place of each one's first channel among the block's outputs.
    #[inline(always)]
    pub fn for_each_window(&self, mut visit: impl FnMut(usize, Taps)) {
        let [along_depth, along_height, along_width] = &self.axes;
        let mut place = 0;
        for row in 0..self.batch.range().len() {
            for (depth, layers) in along_depth.windows() {
                for (height, lines) in along_height.windows() {
                    for (width, points) in along_width.windows() {
                        let count = (layers as u128 * lines as u128 * points as u128) as f32;
                        visit(
                            place,
                            Taps { block: self, row, along: [depth.clone(), height.clone(), width], count },
                        );
                        place += self.channels();
                    }
                }
            }
        }
    }
}

impl Taps<'_> {
    /// Visits the taps in order, with the place of each one's first channel among the block's inputs, and its
    /// row-major index in the whole input.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        let PoolBlock { batch, axes: [depth, height, width], channels, all_channels } = self.block;
        let [layers, lines, points] = &self.along;
        let step = |(place, index): (usize, usize), axis: &Axis, tap: usize| {
            (
                place * axis.inputs.range().len() + tap,
                index * axis.len as usize + axis.inputs.range().start + tap,
            )
        };
        let image = (batch.range().start + self.row) * *all_channels as usize + channels.range().start;
        for layer in layers.clone().map(|tap| step((self.row, image), depth, tap)) {
            for line in lines.clone().map(|tap| step(layer, height, tap)) {
                for (place, index) in points.clone().map(|tap| step(line, width, tap)) {
                    visit(place * channels.range().len(), index);
                }
            }
        }
    }
}
