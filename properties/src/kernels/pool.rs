//! Max and average pooling, and their gradients.

mod large;
mod onnx;

use ndarray::ArrayD;
use proptest::prelude::{Strategy, any, prop_oneof};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::{DType, kernels};
use tilewright_oracles::pool as oracle;

use super::windows::Spatial;
use crate::bound::{Accumulator, Bounded};
use crate::data::Data;
use crate::device::{Device, values};
use crate::{Check, Failure, Float, Property, strategy};

/// The integers that a maximum is taken of.
const BYTES: [DType; 2] = [DType::U8, DType::I8];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    batch: usize,
    channels: usize,
    axes: Vec<Spatial>,
    ceil_mode: bool,
    count_include_pad: bool,
    dtype: DType,
    tile_bytes: Option<usize>,
    data: Data,
    device: Device,
}

impl Case {
    fn oracle(&self) -> oracle::Pool {
        oracle::Pool {
            windows: self.axes.iter().map(Spatial::in_oracle).collect(),
            ceil_mode: self.ceil_mode,
        }
    }

    fn settings(&self) -> kernels::Pool {
        kernels::Pool::new(&self.axes.iter().map(Spatial::on_device).collect::<Vec<_>>())
            .ceil_mode(self.ceil_mode)
            .count_include_pad(self.count_include_pad)
    }

    fn shape(&self) -> Vec<usize> {
        [self.batch, self.channels].into_iter().chain(self.axes.iter().map(|axis| axis.len)).collect()
    }

    /// For each element of an output of this shape, the indices of the inputs under it, and its average's divisor.
    fn windows(&self, y: &[usize]) -> Vec<(Vec<usize>, f64)> {
        let area: usize = self.axes.iter().map(|axis| axis.len).product();
        let (taps, padded) =
            (Spatial::taps(&self.axes, &y[2..]), Spatial::padded_counts(&self.axes, &y[2..]));
        let of_image = |image: usize| {
            taps.iter().zip(&padded).map(move |(taps, &padded)| {
                let inputs: Vec<_> = taps.iter().flatten().map(|at| image * area + at).collect();
                let count = if self.count_include_pad { padded } else { inputs.len() };
                (inputs, count as f64)
            })
        };
        (0..self.batch * self.channels).flat_map(of_image).collect()
    }

    /// The bound of each window's average, for an output of the shape `y`.
    fn means(&self, x: &ArrayD<f64>, y: &[usize]) -> Vec<Bounded> {
        let inputs: Vec<_> = x.iter().copied().map(Bounded::exact).collect();
        let mean = |(under, count): (Vec<usize>, f64)| {
            Accumulator::F32.sum(under.iter().map(|&at| inputs[at])) / count
        };
        self.windows(y).into_iter().map(mean).collect()
    }

    /// Each input's gradient is a sum in f32 of the terms that are sent to its index.
    fn sums(&self, terms: impl Iterator<Item = (usize, Bounded)>) -> Vec<Bounded> {
        let mut received = vec![Vec::new(); self.shape().iter().product()];
        terms.for_each(|(index, term)| received[index].push(term));
        received.into_iter().map(|terms| Accumulator::F32.sum(terms)).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pool {
    Max,
    MaxGradient,
    Average,
    AverageGradient,
}

impl Pool {
    /// The inputs are exact, so a tie is a true tie and the first maximum is the only right one.
    fn check_max(case: &Case, check: &mut Check) -> Result<(), Failure> {
        let x = values::generate(case.data, "x", &case.shape(), case.dtype);
        let outputs = case.device.run(check, |bench| {
            bench.plan_for(case.tile_bytes)?;
            bench.no_sum_is_rounded = true;
            let x = bench.input("x", &x)?;
            let (graph, program) = (&mut bench.graph, &mut bench.program);
            let alone = kernels::max_pool(graph, program, &x, &case.settings())?;
            let (y, indices) = kernels::max_pool_with_indices(graph, program, &x, &case.settings())?;
            [("y alone", alone), ("y", y), ("indices", indices)]
                .iter()
                .try_for_each(|(name, y)| bench.output(name, y))
        })?;
        let x = x.to_f64();
        let indices = case.oracle().max_indices(&x).mapv(|index| index.map_or(-1, |index| index as i128));
        check.equal("indices", &values::integers(outputs.typed("indices", DType::I64)?), &indices)?;
        let mut expected = case.oracle().max(&x);
        if case.dtype.is_integer() {
            expected.mapv_inplace(|max| max.max(values::limits(case.dtype).0 as f64));
        }
        let rounding = case.device.rounding(values::float(case.dtype).unwrap_or(Float::F32));
        let bounds = expected.mapv(|max| Bounded::exact(max).stored(rounding));
        ["y alone", "y"].into_iter().try_for_each(|name| {
            check.within(name, &outputs.typed(name, case.dtype)?.to_f64(), &expected, &bounds)
        })
    }
}

impl Property for Pool {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Max => "pool_max",
            Self::MaxGradient => "pool_max_gradient",
            Self::Average => "pool_average",
            Self::AverageGradient => "pool_average_gradient",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let others = if *self == Self::Max { &BYTES[..] } else { &[DType::F32] };
        let dtype = prop_oneof![5 => strategy::working_float().prop_map(Float::dtype), 1 => select(others)];
        let sizes = (strategy::size(0, 5), strategy::size(0, 65));
        (
            sizes,
            Spatial::any(),
            any::<[bool; 2]>(),
            dtype,
            strategy::tile_bytes(),
            Data::any(),
            Device::any(2),
        )
            .prop_map(
                |(sizes, mut axes, [ceil_mode, count_include_pad], dtype, tile_bytes, data, device)| {
                    let mut sizes: [usize; 2] = sizes.into();
                    Spatial::fit(&mut axes, &mut sizes, 4000);
                    let [batch, channels] = sizes;
                    Case {
                        batch,
                        channels,
                        axes,
                        ceil_mode,
                        count_include_pad,
                        dtype,
                        tile_bytes,
                        data,
                        device,
                    }
                },
            )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if !(case.dtype.is_working_float() || *self == Self::Max && BYTES.contains(&case.dtype)) {
            return Err(format!("{} does not take {}", self.name(), case.dtype));
        }
        case.device.validate(&[Spatial::validate(&case.axes)?, vec![case.batch, case.channels]].concat())
    }

    fn default_cases(&self) -> u64 {
        200
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.dtype, case.data.is_well_scaled());
        let Some(float) = values::float(case.dtype).filter(|_| *self != Self::Max) else {
            return Self::check_max(case, check);
        };
        let (pool, padded) = (case.oracle(), case.count_include_pad);
        let x = case.data.floats("x", case.shape(), float);
        let y = pool.average(&x, padded);
        let dy = case.data.floats("dy", y.shape(), float);
        let gradients = dy.iter().copied().map(Bounded::exact);
        let (name, expected, bounds) = match self {
            Self::MaxGradient => {
                let sent = pool
                    .max_indices(&x)
                    .into_iter()
                    .zip(gradients)
                    .filter_map(|(index, dy)| Some((index?, dy)));
                ("dx", pool.max_gradient(&x, &dy), case.sums(sent))
            }
            Self::AverageGradient => {
                let windows = case.windows(y.shape()).into_iter().zip(gradients);
                let sent = windows
                    .flat_map(|((inputs, count), dy)| inputs.into_iter().map(move |at| (at, dy / count)));
                ("dx", pool.average_gradient(x.shape(), &dy, padded), case.sums(sent))
            }
            Self::Max | Self::Average => {
                let bounds = case.means(&x, y.shape());
                ("y", y, bounds)
            }
        };
        let bounds = ArrayD::from_shape_vec(expected.shape(), bounds).expect("one bound for each element");

        let outputs = case.device.run(check, |bench| {
            bench.plan_for(case.tile_bytes)?;
            // Sums are rounded, but in an order that no tile count changes.
            bench.no_sum_is_rounded = true;
            let (x, dy, settings) =
                (bench.floats("x", &x, float)?, bench.floats("dy", &dy, float)?, case.settings());
            let (graph, program) = (&mut bench.graph, &mut bench.program);
            let result = match self {
                Self::MaxGradient => kernels::max_pool_gradient(graph, program, &dy, &x, &settings),
                Self::AverageGradient => {
                    kernels::average_pool_gradient(graph, program, &dy, x.shape(), &settings)
                }
                Self::Max | Self::Average => kernels::average_pool(graph, program, &x, &settings),
            }?;
            bench.output(name, &result)
        })?;
        let bounds = bounds.mapv(|bound| bound.stored(case.device.rounding(float)));
        check.within(name, &outputs.floats(name, float)?, &expected, &bounds)
    }
}
