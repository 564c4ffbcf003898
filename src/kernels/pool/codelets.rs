//! Codelets that pool a block, and that hand its gradient back. Vectors run across the channels.

use super::axis::{CHANNELS, PoolBlock};
use crate::graph::{Codelet, Fault, Field, Fields, Worker, working_room};
use crate::kernels::lanes::{Lane, Numbers, NumbersMut, beats};
use crate::kernels::signature::{Signature, signature};
use crate::numeric::DType;
use crate::target::Target;

/// Finding a window's taps and its count.
const WINDOW_SLOTS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Max,
    MaxWithIndices,
    Average,
}

fn cycles(block: &PoolBlock, dtype: DType, target: Target) -> u64 {
    let windows: usize = block.outputs()[..CHANNELS].iter().map(|range| range.len()).product();
    (windows * (WINDOW_SLOTS + block.most_taps() * block.channels().div_ceil(target.vector_width(dtype))))
        as u64
}

pub(super) struct PoolWindows {
    pub kind: Kind,
    pub dtype: DType,
    pub block: PoolBlock,
}

signature! {
    pub(super) struct PoolFields for PoolWindows(self) {
        patch: input(self.dtype),
        out: output(self.dtype),
        indices: output(DType::I64) if self.kind == Kind::MaxWithIndices,
    }
}

impl Codelet for PoolWindows {
    fn name(&self) -> String {
        format!("Pool{:?}<{}>", self.kind, self.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (x, mut out) = (Numbers::of(fields, field.patch)?, NumbersMut::of(fields, field.out)?);
        let all_indices = field.indices.map(|at| fields.output::<i64>(at)).transpose()?.unwrap_or_default();
        let (channels, area) = (self.block.channels(), self.block.area());
        let (all_results, buffer) = (fields.working(out.current().len())?, fields.working(channels)?);
        all_results.fill(if self.kind == Kind::Average { 0.0 } else { f32::NEG_INFINITY });
        all_indices.fill(-1);
        self.block.for_each_window(|place, taps| {
            let results = &mut all_results[place..place + channels];
            match self.kind {
                Kind::Average => {
                    taps.for_each(|at, _| {
                        results.iter_mut().zip(f32::load(&x, at, buffer)).for_each(|(sum, x)| *sum += x);
                    });
                    results.iter_mut().for_each(|sum| *sum /= taps.count);
                }
                Kind::Max => taps.for_each(|at, _| {
                    for (best, &x) in results.iter_mut().zip(f32::load(&x, at, buffer)) {
                        *best = if x > *best || x.is_nan() { x } else { *best };
                    }
                }),
                Kind::MaxWithIndices => taps.for_each(|at, index| {
                    let (values, indices) =
                        (f32::load(&x, at, buffer), &mut all_indices[place..place + channels]);
                    for channel in 0..channels {
                        if indices[channel] < 0 || beats(values[channel], results[channel]) {
                            (results[channel], indices[channel]) =
                                (values[channel], (index + channel * area) as i64);
                        }
                    }
                }),
            }
        });
        f32::write(&mut out, 0, all_results, worker);
        Ok(())
    }

    fn cycles(&self, _: &[usize], target: Target) -> u64 {
        cycles(&self.block, self.dtype, target) * if self.kind == Kind::MaxWithIndices { 3 } else { 1 }
    }

    fn working_bytes(&self, lengths: &[usize]) -> usize {
        working_room::<f32>(lengths[self.positions().out]) + working_room::<f32>(self.block.channels())
    }

    fn uses_all_workers(&self) -> bool {
        true
    }

    fn code_bytes(&self) -> usize {
        512
    }
}

/// Sums, for each input of a block, what the windows over it hand back.
pub(super) struct PoolGradient {
    /// Whether a window's gradient goes to the input that its index names, instead of evenly to all.
    pub by_index: bool,
    pub dtype: DType,
    pub block: PoolBlock,
}

signature! {
    pub(super) struct GradientFields for PoolGradient(self) {
        out: output(self.dtype),
        gradient: input(self.dtype),
        indices: input(DType::I64) if self.by_index,
    }
}

impl Codelet for PoolGradient {
    fn name(&self) -> String {
        format!("Pool{}Gradient<{}>", if self.by_index { "Max" } else { "Average" }, self.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (mut out, gradients) = (fields.floats_mut(field.out)?, fields.floats(field.gradient)?);
        let indices = field.indices.map(|at| fields.input::<i64>(at)).transpose()?;
        let (channels, area) = (self.block.channels(), self.block.area());
        let (sums, shares) = (fields.working(out.current().len())?, fields.working(channels)?);
        sums.fill(0.0);
        self.block.for_each_window(|place, taps| {
            gradients.read(place, shares);
            match indices {
                Some(indices) => taps.for_each(|at, index| {
                    for (channel, &chosen) in indices[place..place + channels].iter().enumerate() {
                        if chosen == (index + channel * area) as i64 {
                            sums[at + channel] += shares[channel];
                        }
                    }
                }),
                None => {
                    shares.iter_mut().for_each(|share| *share /= taps.count);
                    taps.for_each(|at, _| {
                        sums[at..].iter_mut().zip(&*shares).for_each(|(sum, share)| *sum += share)
                    });
                }
            }
        });
        out.write(0, sums, worker);
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        2 * cycles(&self.block, self.dtype, target)
            + lengths[self.positions().out].div_ceil(target.vector_width(self.dtype)) as u64
    }

    fn working_bytes(&self, lengths: &[usize]) -> usize {
        working_room::<f32>(lengths[self.positions().out]) + working_room::<f32>(self.block.channels())
    }

    fn uses_all_workers(&self) -> bool {
        true
    }

    fn code_bytes(&self) -> usize {
        512
    }
}
