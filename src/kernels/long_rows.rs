//! Softmax and normalisation of rows that no tile can take whole. The formulas are those for short rows, and only the
//! order of their sums differs. Each tensor has its rows last, and is not empty.

use super::segments::{Segments, Sweep};
use crate::error::Result;
use crate::graph::{Graph, Program, Tensor};
use crate::numeric::{DType, math};

pub(super) struct LongRows<'a> {
    graph: &'a mut Graph,
    program: &'a mut Program,
    segments: Segments,
    x: &'a Tensor,
    len: usize,
}

impl<'a> LongRows<'a> {
    /// For rows of `len` elements of `x`, which is the input, or for a softmax's gradient the saved output.
    pub fn new(graph: &'a mut Graph, program: &'a mut Program, x: &'a Tensor, len: usize) -> Self {
        Self { segments: Segments::new(graph, x.len() / len, len), graph, program, x, len }
    }

    fn add_result(&mut self, name: &str, dtype: DType) -> Result<Tensor> {
        self.segments.add_variable(self.graph, name, dtype, self.x.shape())
    }

    fn maximum(&mut self) -> Result<Tensor> {
        let formula = |[]: [f32; 0]| |x: [f32; 1], _| x;
        let sweep = Sweep { name: "Maximum", statistics: [], operands: [self.x], slots: 1, formula };
        self.segments.maxima(self.graph, self.program, sweep).map(|[max]| max)
    }

    fn sum(&mut self, terms: &Tensor) -> Result<Tensor> {
        let formula = |[]: [f32; 0]| |term: [f32; 1], _| term;
        let sweep = Sweep { name: "Sum", statistics: [], operands: [terms], slots: 1, formula };
        self.segments.sums(self.graph, self.program, sweep).map(|[sum]| sum)
    }

    pub fn softmax(mut self) -> Result<Tensor> {
        let (max, operands) = (self.maximum()?, [self.x]);
        let formula = |[max]: [f32; 1]| move |[x]: [f32; 1], _| [math::exp(x - max)];
        let sweep = Sweep { name: "SumOfPowers", statistics: [&max], operands, slots: 4, formula };
        let [total] = self.segments.sums(self.graph, self.program, sweep)?;

        let y = self.add_result("y", self.x.dtype())?;
        let formula = |[max, total]: [f32; 2]| move |[x]: [f32; 1], _| [math::exp(x - max) / total];
        let sweep = Sweep { name: "SoftmaxSegment", statistics: [&max, &total], operands, slots: 5, formula };
        self.segments.store(self.graph, self.program, sweep, [&y]).map(|()| y)
    }

    pub fn log_softmax(mut self) -> Result<Tensor> {
        let (max, operands) = (self.maximum()?, [self.x]);
        // No power exceeds 1, so their floors mark the maxima, which are counted apart from the others.
        let formula = |[max]: [f32; 1]| {
            move |[x]: [f32; 1], _| {
                let power = math::exp(x - max);
                [power.floor(), power - power.floor()]
            }
        };
        let sweep = Sweep { name: "SumsOfPowers", statistics: [&max], operands, slots: 6, formula };
        let [maxima, others] = self.segments.sums(self.graph, self.program, sweep)?;

        let y = self.add_result("y", self.x.dtype())?;
        let formula = |[max, maxima, others]: [f32; 3]| {
            let logarithm = libm::log1pf((maxima - 1.0) + others);
            move |[x]: [f32; 1], _| [x - max - logarithm]
        };
        let statistics = [&max, &maxima, &others];
        let sweep = Sweep { name: "LogSoftmaxSegment", statistics, operands, slots: 2, formula };
        self.segments.store(self.graph, self.program, sweep, [&y]).map(|()| y)
    }

    pub fn softmax_gradient(mut self, gradient: &Tensor) -> Result<Tensor> {
        let operands = [self.x, gradient];
        let formula = |[]: [f32; 0]| |[y, g]: [f32; 2], _| [y * g];
        let sweep = Sweep { name: "SumOfProducts", statistics: [], operands, slots: 2, formula };
        let [total] = self.segments.sums(self.graph, self.program, sweep)?;

        let dx = self.add_result("dx", self.x.dtype())?;
        let formula = |[total]: [f32; 1]| move |[y, g]: [f32; 2], _| [y * (g - total)];
        let sweep =
            Sweep { name: "SoftmaxGradientSegment", statistics: [&total], operands, slots: 2, formula };
        self.segments.store(self.graph, self.program, sweep, [&dx]).map(|()| dx)
    }

    pub fn log_softmax_gradient(mut self, gradient: &Tensor) -> Result<Tensor> {
        let (total, operands) = (self.sum(gradient)?, [self.x, gradient]);
        let dx = self.add_result("dx", self.x.dtype())?;
        let formula = |[total]: [f32; 1]| move |[y, g]: [f32; 2], _| [g - math::exp(y) * total];
        let sweep =
            Sweep { name: "LogSoftmaxGradientSegment", statistics: [&total], operands, slots: 5, formula };
        self.segments.store(self.graph, self.program, sweep, [&dx]).map(|()| dx)
    }

    /// The sum of each row, and that of its squared distances from the mean.
    pub fn moments(&mut self) -> Result<[Tensor; 2]> {
        let (sum, count) = (self.sum(self.x)?, self.len as f32);
        let formula = move |[sum]: [f32; 1]| {
            let mean = sum / count;
            move |[x]: [f32; 1], _| [(x - mean) * (x - mean)]
        };
        let sweep = Sweep { name: "SumOfSquares", statistics: [&sum], operands: [self.x], slots: 2, formula };
        let [squares] = self.segments.sums(self.graph, self.program, sweep)?;
        Ok([sum, squares])
    }

    pub fn layer_norm(mut self, scale: &Tensor, bias: &Tensor, epsilon: f32) -> Result<Tensor> {
        let ([sum, squares], count) = (self.moments()?, self.len as f32);
        let (scale, bias) = (scale.broadcast(self.x.shape())?, bias.broadcast(self.x.shape())?);
        let y = self.add_result("y", self.x.dtype())?;
        let formula = move |[sum, squares]: [f32; 2]| {
            let (mean, deviation) = (sum / count, (squares / count + epsilon).sqrt());
            move |[x, scale, bias]: [f32; 3], _| [(x - mean) / deviation * scale + bias]
        };
        let (statistics, operands) = ([&sum, &squares], [self.x, &scale, &bias]);
        let sweep = Sweep { name: "LayerNormSegment", statistics, operands, slots: 4, formula };
        self.segments.store(self.graph, self.program, sweep, [&y]).map(|()| y)
    }

    /// The gradient of the input, and in f32 the terms of the scale's.
    pub fn layer_norm_gradient(
        mut self,
        gradient: &Tensor,
        scale: &Tensor,
        epsilon: f32,
    ) -> Result<[Tensor; 2]> {
        let ([sum, squares], count) = (self.moments()?, self.len as f32);
        let scale = scale.broadcast(self.x.shape())?;
        let operands = [self.x, gradient, &scale];
        let formula = move |[sum, squares]: [f32; 2]| {
            let (mean, deviation) = (sum / count, (squares / count + epsilon).sqrt());
            move |[x, dy, scale]: [f32; 3], _| [dy * scale, dy * scale * ((x - mean) / deviation)]
        };
        let sweep =
            Sweep { name: "SumsOfGradients", statistics: [&sum, &squares], operands, slots: 5, formula };
        let [shifts, slopes] = self.segments.sums(self.graph, self.program, sweep)?;

        let results = [self.add_result("dx", self.x.dtype())?, self.add_result("products", DType::F32)?];
        let formula = move |[sum, squares, shifts, slopes]: [f32; 4]| {
            let (mean, deviation) = (sum / count, (squares / count + epsilon).sqrt());
            let (shift, slope) = (shifts / count, slopes / count);
            move |[x, dy, scale]: [f32; 3], _| {
                let z = (x - mean) / deviation;
                [(dy * scale - shift - z * slope) / deviation, dy * z]
            }
        };
        let statistics = [&sum, &squares, &shifts, &slopes];
        let sweep = Sweep { name: "LayerNormGradientSegment", statistics, operands, slots: 7, formula };
        self.segments.store(self.graph, self.program, sweep, results.each_ref()).map(|()| results)
    }

    /// The gradient of a batch norm's input, whose rows are its channels, and in f32 those of its scale and its bias.
    /// `parameters` are the mean, the variance and the scale, in f32. If the first two are the input's `own`, they pass a
    /// gradient on too.
    pub fn batch_norm_gradient(
        mut self,
        gradient: &Tensor,
        parameters: [&Tensor; 3],
        epsilon: f32,
        own: bool,
    ) -> Result<[Tensor; 3]> {
        let (operands, count) = ([self.x, gradient], self.len as f32);
        let formula = move |[mean, variance, scale]: [f32; 3]| {
            let deviation = (variance + epsilon).sqrt();
            move |[x, dy]: [f32; 2], _| {
                let z = (x - mean) / deviation;
                [dy * z, dy, dy * scale, dy * scale * z]
            }
        };
        let sweep = Sweep { name: "ChannelSums", statistics: parameters, operands, slots: 7, formula };
        let [d_scale, d_bias, shifts, slopes] = self.segments.sums(self.graph, self.program, sweep)?;

        let (dx, [mean, variance, scale]) = (self.add_result("dx", self.x.dtype())?, parameters);
        let formula = move |[mean, variance, scale, shifts, slopes]: [f32; 5]| {
            let (deviation, shift, slope) = ((variance + epsilon).sqrt(), shifts / count, slopes / count);
            move |[x, dy]: [f32; 2], _| {
                let dz = if own { dy * scale - shift - (x - mean) / deviation * slope } else { dy * scale };
                [dz / deviation]
            }
        };
        let statistics = [mean, variance, scale, &shifts, &slopes];
        let sweep = Sweep { name: "BatchNormGradientSegment", statistics, operands, slots: 6, formula };
        self.segments.store(self.graph, self.program, sweep, [&dx])?;
        Ok([dx, d_scale, d_bias])
    }
}
