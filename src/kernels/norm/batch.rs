//! Batch normalisation of `[batch, channels, ...]`. Each tile normalises the elements that it holds, and receives
//! three numbers for each of their channels.

use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;

use super::composed::Composer;
use super::{NormGradients, check_parameters};
use crate::error::{Error, Result};
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Graph, Program, Region, Tensor, Worker};
use crate::kernels::Binary;
use crate::kernels::cost::room;
use crate::kernels::lanes::CHUNK;
use crate::kernels::long_rows::LongRows;
use crate::kernels::operands::{RowSplit, check_float, check_operand, pieces, scaled};
use crate::kernels::passes::{Passes, even_piece, pass_room};
use crate::kernels::signature::{Signature, signature};
use crate::numeric::DType;
use crate::target::Target;
use crate::threshold::threshold;

/// A channel's mean, `scale / sqrt(variance + epsilon)` and bias.
const COEFFICIENTS: usize = 3;

/// Shorter channels would need more code in segments than their temporaries take.
const LEAST_SEGMENTED: usize = 32;

/// The mean and the variance of each channel: `[channels]`, of either floating type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Statistics {
    /// The mean.
    pub mean: Tensor,
    /// The mean of the squared distances from it.
    pub variance: Tensor,
}

impl Statistics {
    /// Statistics that are given, such as the running ones of a trained model.
    pub fn new(mean: &Tensor, variance: &Tensor) -> Self {
        Self { mean: mean.clone(), variance: variance.clone() }
    }

    /// Updates running statistics in place, to `momentum * self + (1 - momentum) * batch`.
    pub fn update(
        &self,
        graph: &mut Graph,
        program: &mut Program,
        batch: &Self,
        momentum: f32,
    ) -> Result<()> {
        let name = "RunningStatistics";
        check_parameters(graph, name, 0.0, self.mean.shape(), &[self.named(), batch.named()].concat())?;
        if !(0.0..=1.0).contains(&momentum) {
            return Err(Error::invalid(name, format!("a momentum of {momentum} is not in [0, 1]")));
        }
        graph.scoped(name, |graph| {
            let kept = graph.add_scalar(DType::F32, momentum.into())?;
            let taken = graph.add_scalar(DType::F32, 1.0 - f64::from(momentum))?;
            let mut steps = Composer { graph, program, axes: Vec::new() };
            for (running, batch) in [(&self.mean, &batch.mean), (&self.variance, &batch.variance)] {
                let (old, new) = (steps.copy(running)?, steps.copy(batch)?);
                steps.update(Binary::Mul, &old, &kept)?;
                steps.update(Binary::Mul, &new, &taken)?;
                steps.update(Binary::Add, &old, &new)?;
                crate::kernels::cast_into(steps.graph, steps.program, &old, running)?;
            }
            Ok(())
        })
    }

    fn named(&self) -> [(&str, &Tensor); 2] {
        [("the mean", &self.mean), ("the variance", &self.variance)]
    }
}

/// The f32 statistics of each channel of `x`, by which a training step normalises. Those of nothing are NaN.
pub fn batch_statistics(graph: &mut Graph, program: &mut Program, x: &Tensor) -> Result<Statistics> {
    let channels = channels(graph, "BatchStatistics", x)?;
    if is_heavy(graph, x) {
        return graph.scoped("BatchStatistics", |graph| {
            let (rows, len) = (x.move_axis(1, 0)?, x.len() / channels);
            let [sums, squares] = LongRows::new(graph, program, &rows, len).moments()?;
            let count = graph.add_scalar(DType::F32, len as f64)?;
            let mut mean = |sums| crate::kernels::binary(graph, program, Binary::Div, sums, &count);
            Ok(Statistics { mean: mean(&sums)?, variance: mean(&squares)? })
        });
    }
    let [_, mean, variance] = graph
        .scoped("BatchStatistics", |graph| Composer { graph, program, axes: other_axes(x) }.centre(x))?;
    Ok(Statistics { mean: mean.flatten(), variance: variance.flatten() })
}

/// `(x - mean) * (scale / sqrt(variance + epsilon)) + bias`, for `x` of `[batch, channels, ...]` and the others of
/// `[channels]` and either floating type. The result is laid out like `x`.
pub fn batch_norm(
    graph: &mut Graph,
    program: &mut Program,
    x: &Tensor,
    scale: &Tensor,
    bias: &Tensor,
    statistics: &Statistics,
    epsilon: f32,
) -> Result<Tensor> {
    let name = "BatchNorm";
    let (channels, [mean, variance]) = (channels(graph, name, x)?, statistics.named());
    let parameters = [mean, variance, ("the scale", scale), ("the bias", bias)];
    check_parameters(graph, name, epsilon, &[channels], &parameters)?;
    let y = graph.add_like(name, x.dtype(), x)?;
    if y.is_empty() {
        return Ok(y);
    }

    let (folding, split) = (format!("{name} coefficients"), RowSplit::new(graph, channels, COEFFICIENTS));
    let table = split.add_variable(graph, &folding, DType::F32, &[channels, COEFFICIENTS], COEFFICIENTS)?;
    let set = graph.add_compute_set(&folding);
    let operands = parameters.map(|(_, tensor)| tensor);
    let [mean, variance, scale, bias] = operands.map(Tensor::dtype);
    let codelet = Arc::new(Coefficients { epsilon, mean, variance, scale, bias });
    for (tile, range) in &split.0 {
        let [mean, variance, scale, bias] = operands.map(|tensor| Binding::range(tensor, range));
        let out = Binding::range(&table, &scaled(range, COEFFICIENTS));
        graph.bind_named(set, *tile, &codelet, CoefficientFields { mean, variance, scale, bias, out })?;
    }
    program.execute(set);

    let (mut passes, area) = (Passes::new(graph, name), x.shape()[2..].iter().product());
    threshold!("batch_norm", [x.shape()[0], channels, area] > u16::MAX);
    // A tile may receive each element, and unless the channels are few, as many sets of coefficients.
    let (room, row_bytes) = (pass_room(graph, &[x, &y]), COEFFICIENTS * DType::F32.size());
    let received = usize::from(!graph.lie_alike(x, &y)) * x.dtype().size()
        + usize::from(channels * row_bytes > room) * row_bytes;
    let most = room.checked_div(received).unwrap_or(usize::MAX);
    for share in graph.shares(&y)?.iter().flat_map(|share| share.pieces(even_piece(share.len, most))) {
        let mut regions = share.coordinates([x.shape()[0], channels, area]);
        let needed = renumber_channels(&mut regions);
        threshold!("batch_norm", needed.len() > 1);
        let rows = needed.into_iter().map(|channels| table.slice(0, channels)).collect::<Result<Vec<_>>>()?;
        let rows = Tensor::concat(&rows, 0)?;
        let codelet =
            Arc::new(Normalise { dtype: x.dtype(), runs: regions.iter().flat_map(Runs::of).collect() });
        let fields = NormaliseFields {
            x: Binding::Share(x, &share),
            coefficients: Binding::Whole(&rows),
            out: Binding::Share(&y, &share),
        };
        let set = passes.next(graph, share.tile);
        graph.bind_named(set, share.tile, &codelet, fields)?;
    }
    threshold!("batch_norm", passes.are_several());
    passes.finish(program, &[&y]);
    Ok(y)
}

/// The ascending runs of channels that the regions read, whose `here` then counts only those. A share that goes on into the
/// next sample needs the last channels and the first, and none between.
fn renumber_channels(regions: &mut [Region]) -> Vec<Range<usize>> {
    let span = |region: &Region| region.here as usize..region.last() as usize + 1;
    let needed = Vec::from_iter(RangeSet::from_iter(regions.iter().map(span)));
    for region in regions {
        let first = region.here as usize;
        region.here =
            needed.iter().map(|run| first.clamp(run.start, run.end) - run.start).sum::<usize>() as i64;
    }
    needed
}

/// The gradients of a [`batch_norm`] whose statistics do not depend on `x`, from the `gradient` at its output.
pub fn batch_norm_gradient(
    graph: &mut Graph,
    program: &mut Program,
    gradient: &Tensor,
    x: &Tensor,
    scale: &Tensor,
    statistics: &Statistics,
    epsilon: f32,
) -> Result<NormGradients> {
    backward(graph, program, [gradient, x, scale], statistics, epsilon, false)
}

/// The gradients of a [`batch_norm`] by the [`batch_statistics`] of its own `x`, which are passed in again. The
/// formula is that of [`layer_norm_gradient`](super::layer_norm_gradient).
pub fn batch_norm_training_gradient(
    graph: &mut Graph,
    program: &mut Program,
    gradient: &Tensor,
    x: &Tensor,
    scale: &Tensor,
    statistics: &Statistics,
    epsilon: f32,
) -> Result<NormGradients> {
    backward(graph, program, [gradient, x, scale], statistics, epsilon, true)
}

fn backward(
    graph: &mut Graph,
    program: &mut Program,
    [gradient, x, scale]: [&Tensor; 3],
    statistics: &Statistics,
    epsilon: f32,
    own: bool,
) -> Result<NormGradients> {
    let name = "BatchNormGradient";
    let (channels, [mean, variance]) = (channels(graph, name, x)?, statistics.named());
    check_parameters(graph, name, epsilon, &[channels], &[mean, variance, ("the scale", scale)])?;
    check_operand(name, "the gradient", gradient, x.dtype(), x.shape())?;
    threshold!("batch_norm_gradient", [x.shape()[0], channels] > u16::MAX);
    let column = [vec![channels], vec![1; x.rank() - 2]].concat();
    graph.scoped(name, |graph| {
        let mut steps = Composer { graph, program, axes: other_axes(x) };
        if is_heavy(steps.graph, x) {
            let [mean, variance, wide_scale] =
                [mean.1, variance.1, scale].map(|all| steps.as_type(all, DType::F32));
            let (rows, gradient) = (x.move_axis(1, 0)?, gradient.move_axis(1, 0)?);
            let long = LongRows::new(steps.graph, steps.program, &rows, x.len() / channels);
            let [dx, d_scale, d_bias] =
                long.batch_norm_gradient(&gradient, [&mean?, &variance?, &wide_scale?], epsilon, own)?;
            let [scale, bias] =
                [d_scale, d_bias].map(|sums| crate::kernels::cast(graph, program, &sums, scale.dtype()));
            return Ok(NormGradients { input: dx.move_axis(0, 1)?, scale: scale?, bias: bias? });
        }
        let (z, deviation) = (steps.copy(x)?, steps.deviation(&variance.1.reshape(&column)?, epsilon)?);
        steps.update(Binary::Sub, &z, &mean.1.reshape(&column)?)?;
        steps.update(Binary::Div, &z, &deviation)?;
        steps.gradients(gradient, &[z, deviation], &scale.reshape(&column)?, &other_axes(x), own)
    })
}

fn channels(graph: &Graph, what: &str, x: &Tensor) -> Result<usize> {
    graph.check_tensor(x)?;
    check_float(what, x.dtype())?;
    x.shape()
        .get(1)
        .copied()
        .ok_or_else(|| Error::shape(what, format!("{:?} has no axis of channels", x.shape())))
}

/// Whether a few f32 tensors of the input's size would be too much for the tiles. Each channel is then swept as a long row.
fn is_heavy(graph: &Graph, x: &Tensor) -> bool {
    let bytes = x.len().div_ceil(graph.target().tiles()) * DType::F32.size();
    let is_heavy = 3 * bytes > room(graph.target()) && x.len() >= LEAST_SEGMENTED * x.shape()[1];
    threshold!("batch_norm*", is_heavy);
    is_heavy
}

fn other_axes(x: &Tensor) -> Vec<usize> {
    (0..x.rank()).filter(|&axis| axis != 1).collect()
}

struct Coefficients {
    epsilon: f32,
    mean: DType,
    variance: DType,
    scale: DType,
    bias: DType,
}

signature! {
    struct CoefficientFields for Coefficients(self) {
        mean: input(self.mean),
        variance: input(self.variance),
        scale: input(self.scale),
        bias: input(self.bias),
        out: output(DType::F32),
    }
}

impl Codelet for Coefficients {
    fn name(&self) -> String {
        let Self { mean, variance, scale, bias, .. } = self;
        format!("BatchNormCoefficients<{mean}, {variance}, {scale}, {bias}>")
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (mean, variance, scale, bias) = (
            fields.floats(field.mean)?,
            fields.floats(field.variance)?,
            fields.floats(field.scale)?,
            fields.floats(field.bias)?,
        );
        for (at, out) in fields.output::<f32>(field.out)?.as_chunks_mut().0.iter_mut().enumerate() {
            *out = [mean.get(at), scale.get(at) / (variance.get(at) + self.epsilon).sqrt(), bias.get(at)];
        }
        Ok(())
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}

/// An element's place in a tile's share and its channel, or how far these lie from another element's.
#[derive(Clone, Copy)]
struct Spot {
    place: i32,
    channel: i32,
}

impl Spot {
    fn advanced(self, count: i32, step: Self) -> Self {
        Self { place: self.place + count * step.place, channel: self.channel + count * step.channel }
    }
}

/// Evenly spaced runs of neighbouring elements in a tile's share.
struct Runs {
    first: Spot,
    count: i32,
    between: Spot,
    len: i32,
    /// From one element's channel to the next one's.
    channel_step: i32,
}

impl Runs {
    /// The runs of a region that has channels `here` and places `there`.
    fn of(region: &Region) -> Vec<Self> {
        let spot = |there: i64, here: i64| Spot { place: there as i32, channel: here as i32 };
        let mut dims: Vec<_> =
            region.dims.iter().map(|dim| (dim.len as i32, spot(dim.there, dim.here))).collect();
        dims.sort_by_key(|&(len, step)| (step.place == 1, len));
        let (len, Spot { channel: channel_step, .. }) =
            dims.pop_if(|(_, step)| step.place == 1).unwrap_or((1, spot(1, 0)));
        let (count, between) = dims.pop().unwrap_or((1, spot(0, 0)));
        let starts = dims.iter().fold(vec![spot(region.there, region.here)], |starts, &(len, step)| {
            starts.iter().flat_map(|start| (0..len).map(move |i| start.advanced(i, step))).collect()
        });
        starts.into_iter().map(|first| Self { first, count, between, len, channel_step }).collect()
    }
}

struct Normalise {
    dtype: DType,
    runs: Vec<Runs>,
}

signature! {
    struct NormaliseFields for Normalise(self) {
        x: input(self.dtype),
        coefficients: input(DType::F32),
        out: output(self.dtype),
    }
}

impl Codelet for Normalise {
    fn name(&self) -> String {
        format!("BatchNorm<{}>", self.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        let (x, table, mut out) = (
            fields.floats(field.x)?,
            fields.input::<f32>(field.coefficients)?.as_chunks().0,
            fields.floats_mut(field.out)?,
        );
        let buffer = fields.staging();
        let normalise =
            |x: &mut f32, [mean, factor, bias]: [f32; COEFFICIENTS]| *x = (*x - mean) * factor + bias;
        for (runs, run) in self.runs.iter().flat_map(|runs| (0..runs.count).map(move |run| (runs, run))) {
            let start = runs.first.advanced(run, runs.between);
            let (place, channel) = (start.place as usize, start.channel as usize);
            let step = runs.channel_step as usize;
            for part in pieces(runs.len as usize, CHUNK) {
                let (values, rows) = (&mut buffer[..part.len()], &table[channel + part.start * step..]);
                threshold!("batch_norm", part.start > 0 && step == 0, part.start > 0 && step == 1);
                x.read(place + part.start, values);
                match step {
                    0 => values.iter_mut().for_each(|x| normalise(x, rows[0])),
                    1 => values.iter_mut().zip(rows).for_each(|(x, &row)| normalise(x, row)),
                    _ => values
                        .iter_mut()
                        .zip(rows.iter().step_by(step))
                        .for_each(|(x, &row)| normalise(x, row)),
                }
                out.write(place + part.start, values, worker);
            }
        }
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        let runs: usize = self.runs.iter().map(|runs| runs.count as usize).sum();
        (2 * lengths[self.positions().x].div_ceil(target.vector_width(self.dtype)) + 4 * runs) as u64
    }

    fn state_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.runs[..])
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}
