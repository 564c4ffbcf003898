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

/// Where a vertex stands among those that take one block's slabs in turn.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    /// The type of the results, which is f32 if there are several turns.
    pub output: DType,
    pub resumes: bool,
    pub finishes: bool,
}

impl Turn {
    /// Has `work` update the results as f32: where they lie, or else in working memory.
    fn on_results(
        self,
        fields: &mut Fields,
        field: usize,
        worker: &mut Worker,
        work: impl FnOnce(&mut [f32]),
    ) -> Result<(), Fault> {
        if self.output == DType::F32 {
            return fields.output(field).map(work);
        }
        let mut out = NumbersMut::of(fields, field)?;
        let results = fields.working(out.current().len())?;
        work(results);
        f32::write(&mut out, 0, results, worker);
        Ok(())
    }

    /// Room for so many results, and for one position's channels.
    fn working_bytes(self, results: usize, block: &PoolBlock) -> usize {
        working_room::<f32>(block.channels())
            + if self.output == DType::F32 { 0 } else { working_room::<f32>(results) }
    }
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
    pub turn: Turn,
}

signature! {
    pub(super) struct PoolFields for PoolWindows(self) {
        patch: input(self.dtype),
        out: result(self.turn.output, self.turn.resumes),
        indices: result(DType::I64, self.turn.resumes) if self.kind == Kind::MaxWithIndices,
    }
}

impl Codelet for PoolWindows {
    fn name(&self) -> String {
        format!("Pool{:?}<{}, {}>", self.kind, self.dtype, self.turn.output)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let x = Numbers::of(fields, field.patch)?;
        let all_indices = field.indices.map(|at| fields.output::<i64>(at)).transpose()?.unwrap_or_default();
        let (channels, area) = (self.block.channels(), self.block.area());
        let buffer = fields.working(channels)?;
        self.turn.on_results(fields, field.out, worker, |all_results| {
            if !self.turn.resumes {
                all_results.fill(if self.kind == Kind::Average { 0.0 } else { f32::NEG_INFINITY });
                all_indices.fill(-1);
            }
            self.block.for_each_window(|place, taps| {
                let results = &mut all_results[place..place + channels];
                match self.kind {
                    Kind::Average => {
                        taps.for_each(|at, _| {
                            results.iter_mut().zip(f32::load(&x, at, buffer)).for_each(|(sum, x)| *sum += x);
                        });
                        if self.turn.finishes {
                            results.iter_mut().for_each(|sum| *sum /= taps.count);
                        }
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
        })
    }

    fn cycles(&self, _: &[usize], target: Target) -> u64 {
        cycles(&self.block, self.dtype, target) * if self.kind == Kind::MaxWithIndices { 3 } else { 1 }
    }

    fn working_bytes(&self, lengths: &[usize]) -> usize {
        self.turn.working_bytes(lengths[self.positions().out], &self.block)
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
    pub turn: Turn,
}

signature! {
    pub(super) struct GradientFields for PoolGradient(self) {
        out: result(self.turn.output, self.turn.resumes),
        gradient: input(self.dtype),
        indices: input(DType::I64) if self.by_index,
    }
}

impl Codelet for PoolGradient {
    fn name(&self) -> String {
        let kind = if self.by_index { "Max" } else { "Average" };
        format!("Pool{kind}Gradient<{}, {}>", self.dtype, self.turn.output)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let gradients = fields.floats(field.gradient)?;
        let indices = field.indices.map(|at| fields.input::<i64>(at)).transpose()?;
        let (channels, area) = (self.block.channels(), self.block.area());
        let shares = fields.working(channels)?;
        self.turn.on_results(fields, field.out, worker, |sums| {
            if !self.turn.resumes {
                sums.fill(0.0);
            }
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
        })
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        2 * cycles(&self.block, self.dtype, target)
            + lengths[self.positions().out].div_ceil(target.vector_width(self.dtype)) as u64
    }

    fn working_bytes(&self, lengths: &[usize]) -> usize {
        self.turn.working_bytes(lengths[self.positions().out], &self.block)
    }

    fn uses_all_workers(&self) -> bool {
        true
    }

    fn code_bytes(&self) -> usize {
        512
    }
}
