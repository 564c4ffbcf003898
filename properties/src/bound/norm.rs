//! Layer and batch normalisation: the kernels' formulas, operation by operation, before the last rounding.

use ndarray::{ArrayD, ArrayRefD, Axis, Zip};
use tilewright_oracles::norm::Statistics;
use tilewright_oracles::reduce;

use super::{Accumulator, Bounded, Rounding};

type Bounds = ArrayD<Bounded>;

/// What both passes take from the input. Statistics and parameters are shaped to broadcast against it.
pub(crate) struct Moments {
    pub(crate) mean: Bounds,
    pub(crate) variance: Bounds,
    centred: Bounds,
    deviation: Bounds,
    /// The axes that the statistics are taken over, unless they are fixed.
    averaged: Option<Vec<usize>>,
}

impl Moments {
    /// By the `fixed` statistics, or else by those of `x` over the `averaged` axes.
    pub(crate) fn new(
        x: &ArrayRefD<f64>,
        averaged: &[usize],
        fixed: Option<&Statistics>,
        epsilon: f32,
    ) -> Self {
        let x = exact(x);
        let mean = fixed.map_or_else(|| means(&x, averaged), |fixed| exact(&fixed.mean));
        let centred = with(&x, &mean, |x, mean| x - mean);
        let variance =
            fixed.map_or_else(|| means(&centred.mapv(|x| x * x), averaged), |fixed| exact(&fixed.variance));
        let deviation = variance.mapv(|variance| (variance + f64::from(epsilon)).monotone(f64::sqrt, 1.0));
        Self { mean, variance, centred, deviation, averaged: fixed.is_none().then(|| averaged.to_vec()) }
    }

    pub(crate) fn layer(&self, scale: &ArrayRefD<f64>, bias: &ArrayRefD<f64>) -> Bounds {
        self.layer_in(Rounding::F32, scale, bias)
    }

    /// As ONNX defines it: the standardised value returns to the input's type, and is scaled in that.
    pub(crate) fn layer_in(
        &self,
        rounding: Rounding,
        scale: &ArrayRefD<f64>,
        bias: &ArrayRefD<f64>,
    ) -> Bounds {
        let product = |z: Bounded, scale| (z.stored(rounding) * scale).stored(rounding);
        let scaled = with(&self.standardised(), &exact(scale), product);
        with(&scaled, &exact(bias), |scaled, bias| scaled + bias)
    }

    pub(crate) fn batch(&self, scale: &ArrayRefD<f64>, bias: &ArrayRefD<f64>) -> Bounds {
        let factor = with(&exact(scale), &self.deviation, |scale, deviation| scale / deviation);
        with(&with(&self.centred, &factor, |x, factor| x * factor), &exact(bias), |scaled, bias| {
            scaled + bias
        })
    }

    /// Of the input, the scale and the bias. The last two keep the axes along which they are `repeated`, at length 1.
    pub(crate) fn gradients(
        &self,
        scale: &ArrayRefD<f64>,
        dy: &ArrayRefD<f64>,
        repeated: &[usize],
    ) -> [Bounds; 3] {
        let (z, dy) = (self.standardised(), exact(dy));
        let mut dz = with(&dy, &exact(scale), |dy, scale| dy * scale);
        if let Some(axes) = &self.averaged {
            let (shift, slope) = (means(&dz, axes), means(&with(&dz, &z, |dz, z| dz * z), axes));
            let shifted = with(&dz, &shift, |dz, shift| dz - shift);
            dz = with(&shifted, &with(&z, &slope, |z, slope| z * slope), |a, b| a - b);
        }
        let dx = with(&dz, &self.deviation, |dz, deviation| dz / deviation);
        [dx, sums(&with(&dy, &z, |dy, z| dy * z), repeated), sums(&dy, repeated)]
    }

    fn standardised(&self) -> Bounds {
        with(&self.centred, &self.deviation, |x, deviation| x / deviation)
    }
}

fn exact(values: &ArrayRefD<f64>) -> Bounds {
    values.mapv(Bounded::exact)
}

/// `op` of each element of `a` and of `b`, which broadcasts to it.
fn with(a: &Bounds, b: &Bounds, op: impl Fn(Bounded, Bounded) -> Bounded) -> Bounds {
    Zip::from(a).and_broadcast(b).map_collect(|&a, &b| op(a, b))
}

/// Sums in f32, with the axes kept at length 1.
fn sums(terms: &Bounds, axes: &[usize]) -> Bounds {
    let sums = reduce::with(terms, axes, |terms| Accumulator::F32.sum(terms.iter().copied()));
    axes.iter().fold(sums, |sums, &axis| sums.insert_axis(Axis(axis)))
}

fn means(terms: &Bounds, axes: &[usize]) -> Bounds {
    let count: usize = axes.iter().map(|&axis| terms.shape()[axis]).product();
    sums(terms, axes).mapv(|sum| sum / count as f64)
}
