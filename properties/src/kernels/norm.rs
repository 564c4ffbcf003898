//! Layer and batch normalisation, and their gradients.

mod large;
mod onnx;

use ndarray::{ArrayD, Zip};
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::kernels::{self, NormGradients};
use tilewright::{Result, Tensor};
use tilewright_oracles::norm as oracle;

use crate::bound::Bounded;
use crate::bound::norm::Moments;
use crate::data::Data;
use crate::device::{Bench, Device};
use crate::{Check, Failure, Float, Property, strategy};

const MOMENTUM: f32 = 0.9;

type Bounds = ArrayD<Bounded>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    /// For a layer, the axes before those that are normalised. For a batch, the batch and the channels.
    outer: Vec<usize>,
    inner: Vec<usize>,
    /// Whether a batch is normalised by its own statistics. A layer always is.
    training: bool,
    /// Added to every input. A variance taken from the sum of squares would lose its accuracy by it.
    offset: u8,
    epsilon: f32,
    dtype: Float,
    parameters: Float,
    tile_bytes: Option<usize>,
    data: Data,
    device: Device,
}

#[derive(Clone, Copy)]
pub(crate) enum Norm {
    Layer,
    LayerGradient,
    Batch,
    BatchGradient,
}

/// A case's arrays. The parameters and statistics are shaped to broadcast against `x`.
struct Problem<'a> {
    case: &'a Case,
    norm: oracle::Norm,
    /// The axes that statistics are taken over, and those along which the scale repeats.
    averaged: Vec<usize>,
    repeated: Vec<usize>,
    /// The shape of a parameter on the device.
    parameter: Vec<usize>,
    x: ArrayD<f64>,
    dy: ArrayD<f64>,
    scale: ArrayD<f64>,
    bias: ArrayD<f64>,
    running: oracle::Statistics,
    own_statistics: bool,
}

/// An output's name and type, the oracle's values, and their bounds before the last rounding.
struct Expected(&'static str, Float, ArrayD<f64>, Bounds);

impl<'a> Problem<'a> {
    fn new(case: &'a Case, of_layer: bool) -> Self {
        let (shape, epsilon) = ([&*case.outer, &case.inner].concat(), case.epsilon.into());
        let (rank, axis) = (shape.len(), case.outer.len());
        let others = || (0..rank).filter(|&axis| axis != 1).collect::<Vec<_>>();
        let (norm, averaged, repeated, parameter) = match of_layer {
            true => (
                oracle::Norm::layer(rank, axis, epsilon),
                (axis..rank).collect(),
                (0..axis).collect(),
                case.inner.clone(),
            ),
            false => (oracle::Norm::batch(rank, epsilon), others(), others(), vec![shape[1]]),
        };
        let mut kept = shape.clone();
        repeated.iter().for_each(|&axis| kept[axis] = 1);
        let [scale, bias, mean, variance] =
            ["scale", "bias", "mean", "variance"].map(|name| case.data.floats(name, &*kept, case.parameters));
        let [x, dy] = ["x", "dy"].map(|name| case.data.floats(name, &*shape, case.dtype));
        let x = x.mapv(|x| case.dtype.round(x + f64::from(case.offset)));
        let running = oracle::Statistics { mean, variance: variance.abs() };
        let own_statistics = of_layer || case.training;
        Self { case, norm, averaged, repeated, parameter, x, dy, scale, bias, running, own_statistics }
    }

    fn fixed(&self) -> Option<&oracle::Statistics> {
        (!self.own_statistics).then_some(&self.running)
    }

    fn moments(&self) -> Moments {
        Moments::new(&self.x, &self.averaged, self.fixed(), self.case.epsilon)
    }

    fn output(&self, bounds: Bounds) -> Expected {
        Expected(
            "y",
            self.case.dtype,
            self.norm.apply(&self.x, &self.scale, &self.bias, self.fixed()),
            bounds,
        )
    }

    fn layer(&self) -> Vec<Expected> {
        vec![self.output(self.moments().layer(&self.scale, &self.bias))]
    }

    fn batch(&self) -> Vec<Expected> {
        let moments = self.moments();
        let mut expected = vec![self.output(moments.batch(&self.scale, &self.bias))];
        if self.own_statistics {
            let (own, momentum) = (self.norm.statistics(&self.x), f64::from(MOMENTUM));
            let (updated, float) = (self.running.updated(&own, momentum), self.case.parameters);
            let blend = |old: &ArrayD<f64>, new: &Bounds| {
                Zip::from(old)
                    .and(new)
                    .map_collect(|&old, &new| Bounded::exact(old) * momentum + new * (1.0 - momentum))
            };
            let new_mean = blend(&self.running.mean, &moments.mean);
            let new_variance = blend(&self.running.variance, &moments.variance);
            expected.extend([
                Expected("batch mean", Float::F32, own.mean, moments.mean),
                Expected("batch variance", Float::F32, own.variance, moments.variance),
                Expected("mean", float, updated.mean, new_mean),
                Expected("variance", float, updated.variance, new_variance),
            ]);
        }
        expected
    }

    fn gradients(&self) -> Vec<Expected> {
        let [dx, d_scale, d_bias] = self.moments().gradients(&self.scale, &self.dy, &self.repeated);
        let oracle = self.norm.gradients(&self.x, &self.scale, self.bias.shape(), self.fixed(), &self.dy);
        vec![
            Expected("dx", self.case.dtype, oracle.input, dx),
            Expected("d_scale", self.case.parameters, oracle.scale, d_scale),
            Expected("d_bias", self.case.parameters, oracle.bias, d_bias),
        ]
    }

    /// The outputs, in the order of what is expected of them.
    fn build(&self, property: Norm, bench: &mut Bench) -> Result<Vec<Tensor>> {
        let Case { dtype, parameters, epsilon, .. } = *self.case;
        let (x, dy) = (bench.floats("x", &self.x, dtype)?, bench.floats("dy", &self.dy, dtype)?);
        let mut parameter = |name, values: &ArrayD<f64>| {
            bench.floats(name, &values.to_shape(&*self.parameter).expect("only axes of 1 differ"), parameters)
        };
        let (scale, bias) = (parameter("scale", &self.scale)?, parameter("bias", &self.bias)?);
        let (mean, variance) =
            (parameter("mean", &self.running.mean)?, parameter("variance", &self.running.variance)?);
        let (running, axis) = (kernels::Statistics::new(&mean, &variance), self.case.outer.len());
        let (g, p) = (&mut bench.graph, &mut bench.program);
        let listed = |gradients: NormGradients| vec![gradients.input, gradients.scale, gradients.bias];
        Ok(match (property, self.own_statistics) {
            (Norm::Layer, _) => vec![kernels::layer_norm(g, p, &x, &scale, &bias, axis, epsilon)?],
            (Norm::LayerGradient, _) => {
                listed(kernels::layer_norm_gradient(g, p, &dy, &x, &scale, axis, epsilon)?)
            }
            (Norm::Batch, false) => vec![kernels::batch_norm(g, p, &x, &scale, &bias, &running, epsilon)?],
            (Norm::Batch, true) => {
                let own = kernels::batch_statistics(g, p, &x)?;
                let y = kernels::batch_norm(g, p, &x, &scale, &bias, &own, epsilon)?;
                running.update(g, p, &own, MOMENTUM)?;
                vec![y, own.mean, own.variance, mean, variance]
            }
            (Norm::BatchGradient, false) => {
                listed(kernels::batch_norm_gradient(g, p, &dy, &x, &scale, &running, epsilon)?)
            }
            (Norm::BatchGradient, true) => {
                let own = kernels::batch_statistics(g, p, &x)?;
                listed(kernels::batch_norm_training_gradient(g, p, &dy, &x, &scale, &own, epsilon)?)
            }
        })
    }
}

impl Norm {
    fn of_layer(self) -> bool {
        matches!(self, Self::Layer | Self::LayerGradient)
    }
}

impl Property for Norm {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Layer => "layer_norm",
            Self::LayerGradient => "layer_norm_gradient",
            Self::Batch => "batch_norm",
            Self::BatchGradient => "batch_norm_gradient",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let (outer, inner) = if self.of_layer() { (0..3, 1..3) } else { (2..3, 0..4) };
        let axes = |most, rank| proptest::collection::vec(strategy::size(0, most), rank);
        let settings = (
            any::<bool>(),
            select(&[0u8, 0, 0, 0, 3, 50][..]),
            select(&[1e-5f32, 1e-5, 1e-12, 0.1, 0.0][..]),
        );
        let types = (strategy::working_float(), strategy::working_float());
        (
            axes(65, outer),
            axes(1025, inner),
            settings,
            types,
            strategy::tile_bytes(),
            Data::any(),
            Device::any(4),
        )
            .prop_map(
                |(
                    outer,
                    inner,
                    (training, offset, epsilon),
                    (dtype, parameters),
                    tile_bytes,
                    data,
                    device,
                )| {
                    let mut shape = [&*outer, &inner].concat();
                    strategy::fit(&mut shape, 1200);
                    let inner = shape.split_off(outer.len());
                    Case {
                        outer: shape,
                        inner,
                        training,
                        offset,
                        epsilon,
                        dtype,
                        parameters,
                        tile_bytes,
                        data,
                        device,
                    }
                },
            )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        let lacks_axes = if self.of_layer() { case.inner.is_empty() } else { case.outer.len() != 2 };
        if lacks_axes {
            return Err("a layer needs an inner axis, and a batch two outer ones".into());
        }
        if !(case.epsilon >= 0.0 && case.epsilon.is_finite()) {
            return Err("epsilon must be finite and not negative".into());
        }
        case.device.validate(&[&*case.outer, &case.inner].concat())
    }

    fn default_cases(&self) -> u64 {
        200
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(format_args!("{}/{}", case.dtype, case.parameters), case.data.is_well_scaled());
        let problem = Problem::new(case, self.of_layer());
        let expected = match self {
            Self::Layer => problem.layer(),
            Self::Batch => problem.batch(),
            Self::LayerGradient | Self::BatchGradient => problem.gradients(),
        };
        let outputs = case.device.run(check, |bench| {
            bench.plan_for(case.tile_bytes)?;
            let results = problem.build(*self, bench)?;
            expected
                .iter()
                .zip(&results)
                .try_for_each(|(Expected(name, ..), result)| bench.output(name, result))
        })?;
        expected.iter().enumerate().try_for_each(|(index, Expected(name, float, values, bounds))| {
            let shape = if index == 0 { values.shape() } else { &problem.parameter };
            let bounds = bounds.mapv(|bound| bound.stored(case.device.rounding(*float)));
            let (values, bounds) =
                values.to_shape(shape).ok().zip(bounds.to_shape(shape).ok()).expect("only axes of 1 differ");
            check.within(name, &outputs.floats(name, *float)?, &values, &bounds)
        })
    }
}
