//! Max and average pooling, and their gradients.

pub(crate) mod bounds;
mod large;
mod onnx;

use bounds::Pooling;
use proptest::prelude::{Strategy, any, prop_oneof};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::{DType, kernels};
use tilewright_oracles::pool as oracle;

use super::windows::Spatial;
use crate::bound::Bounded;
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
        let windows = Vec::from_iter(case.axes.iter().map(Spatial::on_device));
        let pooling = Pooling { x: x.shape(), windows: &windows, count_padding: padded };
        let (name, bounds, expected) = match self {
            Self::MaxGradient => {
                ("dx", bounds::max_gradient(x.shape(), pool.max_indices(&x), &dy), pool.max_gradient(&x, &dy))
            }
            Self::AverageGradient => {
                ("dx", pooling.average_gradient(&dy), pool.average_gradient(x.shape(), &dy, padded))
            }
            Self::Max | Self::Average => ("y", pooling.average(&x, y.shape(), None), y),
        };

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
