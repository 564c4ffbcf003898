//! Convolution and its two gradients.

mod large;
mod onnx;

use ndarray::{ArrayD, Slice};
use proptest::prelude::{Just, Strategy, prop_oneof};
use serde::{Deserialize, Serialize};
use tilewright::kernels;
use tilewright_oracles::conv as oracle;

use super::windows::Spatial;
use crate::bound::{Accumulator, Bounded};
use crate::data::Data;
use crate::device::{Device, values};
use crate::{Check, Failure, Float, Property, strategy};

/// The device rounds f16 partial sums after this many terms.
const TERMS_PER_ROUNDING: usize = 16;
/// Past this length the worst case for narrow partials says little, and exact data does the checking.
const LONG_SUM: usize = 64;
const MAX_INPUT_DILATION: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    batch: usize,
    groups: usize,
    /// In each group, like the filters.
    channels: usize,
    filters: usize,
    /// The lengths count the zeros of an input dilation. Any after the last input are dropped.
    axes: Vec<Spatial>,
    input_dilation: [usize; 3],
    dtype: Float,
    partials: Float,
    tile_bytes: Option<usize>,
    data: Data,
    device: Device,
}

/// The three tensors of a convolution, of which a property works out one or its gradient. `x` has its zeros.
struct Operands {
    axes: Vec<Spatial>,
    x: ArrayD<f64>,
    w: ArrayD<f64>,
    dy: ArrayD<f64>,
}

impl Case {
    fn oracle(&self) -> oracle::Conv {
        oracle::Conv { windows: self.axes.iter().map(Spatial::in_oracle).collect(), groups: self.groups }
    }

    fn settings(&self) -> kernels::Conv {
        kernels::Conv::new(&self.axes.iter().map(Spatial::on_device).collect::<Vec<_>>())
            .groups(self.groups)
            .input_dilation(&self.input_dilation[..self.axes.len()])
            .partials(values::dtype(self.partials))
    }

    /// Picks the inputs along an axis of `x` from among the zeros.
    fn inputs(&self, axis: usize) -> Slice {
        Slice::new(0, None, axis.checked_sub(2).map_or(1, |spatial| self.input_dilation[spatial] as isize))
    }

    fn undilated<T: Clone>(&self, x: &ArrayD<T>) -> ArrayD<T> {
        x.slice_each_axis(|along| self.inputs(along.axis.index())).to_owned()
    }

    fn operands(&self) -> Operands {
        let mut axes = self.axes.clone();
        for (axis, distance) in axes.iter_mut().zip(self.input_dilation) {
            axis.len -= axis.len.saturating_sub(1) % distance;
        }
        let shape = |front: [usize; 2], of: fn(&Spatial) -> usize| {
            front.into_iter().chain(axes.iter().map(of)).collect::<Vec<_>>()
        };
        let mut x = ArrayD::zeros(shape([self.batch, self.groups * self.channels], |axis| axis.len));
        let mut inputs = x.slice_each_axis_mut(|along| self.inputs(along.axis.index()));
        let shape_of_inputs = inputs.raw_dim();
        inputs.assign(&self.data.floats("x", shape_of_inputs, self.dtype));
        let w = self.data.floats(
            "w",
            shape([self.groups * self.filters, self.channels], |axis| axis.size),
            self.dtype,
        );
        // With no batch, the oracle gives the output's shape for nothing.
        let no_batch = x.slice_axis(ndarray::Axis(0), Slice::from(0..0));
        let y = [&[self.batch], &self.oracle().apply(&no_batch, &w).shape()[1..]].concat();
        Operands { dy: self.data.floats("dy", y, self.dtype), axes, x, w }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Conv {
    Forward,
    DataGradient,
    WeightGradient,
}

impl Conv {
    /// Each result is a dot product, bounded by [`Accumulator::dot`] and rounded once. The zeros that the device
    /// multiplies count as terms, since they decide where f16 partials are rounded. Gives the sums' length too.
    fn bounds(self, case: &Case, Operands { axes, x, w, dy }: &Operands) -> (ArrayD<Bounded>, usize) {
        let Case { batch, groups, channels, filters, .. } = *case;
        let accumulator =
            Accumulator::rounding_every(TERMS_PER_ROUNDING, case.device.rounding(case.partials));
        let taps = Spatial::taps(axes, &dy.shape()[2..]);
        let [area, size, windows] = [x, w, dy].map(|array| array.shape()[2..].iter().product::<usize>());
        let [xs, ws, dys] = [x, w, dy].map(|array| array.as_slice().expect("operands are row-major"));
        let input = |n: usize, channel: usize, at: Option<usize>| {
            Bounded::exact(at.map_or(0.0, |at| xs[(n * groups * channels + channel) * area + at]))
        };
        let weight =
            |filter: usize, c: usize, tap: usize| Bounded::exact(ws[(filter * channels + c) * size + tap]);
        let gradient = |n: usize, filter: usize, window: Option<usize>| {
            Bounded::exact(
                window.map_or(0.0, |window| dys[(n * groups * filters + filter) * windows + window]),
            )
        };
        let pairs =
            |outer: usize, inner: usize| (0..outer).flat_map(move |a| (0..inner).map(move |b| (a, b)));
        let each = |like: &ArrayD<f64>, bound: &dyn Fn(usize, usize, usize) -> Bounded| {
            let (middle, inner) = (like.shape()[1], like.shape()[2..].iter().product::<usize>());
            let all = (0..like.len()).map(|at| bound(at / inner / middle, at / inner % middle, at % inner));
            let stored = all.map(|bound| bound.stored(case.device.rounding(case.dtype.of_product())));
            ArrayD::from_shape_vec(like.shape(), stored.collect()).expect("one bound for each element")
        };
        match self {
            Self::Forward => {
                let bound = |n, filter, window: usize| {
                    accumulator.dot(pairs(channels, size).map(|(c, tap)| {
                        (weight(filter, c, tap), input(n, filter / filters * channels + c, taps[window][tap]))
                    }))
                };
                (each(dy, &bound), channels * size)
            }
            Self::WeightGradient => {
                let bound = |filter, c, tap: usize| {
                    accumulator.dot(pairs(batch, windows).map(|(n, window)| {
                        (
                            gradient(n, filter, Some(window)),
                            input(n, filter / filters * channels + c, taps[window][tap]),
                        )
                    }))
                };
                (each(w, &bound), batch * windows)
            }
            Self::DataGradient => {
                let mut readers = vec![None; area * size];
                for (window, tap) in pairs(windows, size) {
                    taps[window][tap].into_iter().for_each(|at| readers[at * size + tap] = Some(window));
                }
                let bound = |n, channel: usize, at: usize| {
                    accumulator.dot(pairs(filters, size).map(|(f, tap)| {
                        let (filter, window) = (channel / channels * filters + f, readers[at * size + tap]);
                        let weight = weight(filter, channel % channels, tap);
                        // The kernel says that a weight which is not finite spoils inputs that it never met.
                        let spoils = window.is_none() && !weight.value().is_finite();
                        (if spoils { Bounded::UNBOUNDED } else { weight }, gradient(n, filter, window))
                    }))
                };
                (case.undilated(&each(x, &bound)), filters * size)
            }
        }
    }
}

impl Property for Conv {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Forward => "conv",
            Self::DataGradient => "conv_data_gradient",
            Self::WeightGradient => "conv_weight_gradient",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let batch = prop_oneof![3 => Just(1), 2 => strategy::size(0, 17)];
        let groups = prop_oneof![3 => Just(1), 2 => strategy::size(1, 17)];
        let sizes = (batch, groups, strategy::size(0, 65), strategy::size(0, 65));
        let distances = proptest::array::uniform3(prop_oneof![7 => Just(1), 1 => 2..=MAX_INPUT_DILATION]);
        let dtype = match self {
            Self::Forward => strategy::Types::All.factor().boxed(),
            Self::DataGradient | Self::WeightGradient => strategy::working_float().boxed(),
        };
        let types = (dtype, prop_oneof![Just(Float::F32), strategy::working_float()]);
        (sizes, Spatial::any(), distances, types, strategy::tile_bytes(), Data::any(), Device::any(2))
            .prop_map(|(sizes, mut axes, input_dilation, (dtype, partials), tile_bytes, data, device)| {
                let mut sizes: [usize; 4] = sizes.into();
                Spatial::fit(&mut axes, &mut sizes, 12_000);
                let [batch, groups, channels, filters] = sizes;
                Case {
                    batch,
                    groups,
                    channels,
                    filters,
                    axes,
                    input_dilation,
                    dtype,
                    partials,
                    tile_bytes,
                    data,
                    device,
                }
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        values::require_working(&[case.partials])?;
        if case.groups == 0
            || case.input_dilation.iter().any(|distance| !(1..=MAX_INPUT_DILATION).contains(distance))
        {
            return Err(format!("there must be a group, and input dilations from 1 to {MAX_INPUT_DILATION}"));
        }
        if let Self::DataGradient = self {
            // Every input meets every tap.
            case.device.validate(&Vec::from_iter(case.axes.iter().flat_map(|axis| [axis.len, axis.size])))?;
        }
        let others = vec![case.batch, case.groups, case.channels, case.filters];
        case.device.validate(&[Spatial::validate(&case.axes)?, others].concat())
    }

    fn default_cases(&self) -> u64 {
        300
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let operands = case.operands();
        let (bounds, terms) = self.bounds(case, &operands);
        let is_telling = case.data.is_well_scaled() && (case.partials == Float::F32 || terms <= LONG_SUM);
        check.classify(format_args!("{}/{}", case.dtype, case.partials), is_telling);
        let Operands { x, w, dy, .. } = &operands;
        let (name, expected) = match self {
            Self::Forward => ("y", case.oracle().apply(x, w)),
            Self::DataGradient => ("dx", case.undilated(&case.oracle().data_gradient(x.shape(), w, dy))),
            Self::WeightGradient => ("dw", case.oracle().weight_gradient(x, w.shape(), dy)),
        };

        let (settings, dtype) = (case.settings(), values::dtype(case.dtype));
        let [x, w, dy] = [&case.undilated(x), w, dy].map(|array| values::from_floats(array, case.dtype));
        let outputs = case.device.run(check, |bench| {
            bench.plan_for(case.tile_bytes)?;
            bench.no_sum_is_rounded = bounds.iter().all(|bound| bound.error() == 0.0);
            let input =
                |graph: &mut _| kernels::add_conv_input(graph, "x", dtype, x.shape(), w.shape(), &settings);
            let weights =
                |graph: &mut _| kernels::add_conv_weights(graph, "w", dtype, x.shape(), w.shape(), &settings);
            let result = match self {
                Self::Forward => {
                    let (x, w) = (bench.input_or("x", &x, input)?, bench.input_or("w", &w, weights)?);
                    kernels::conv(&mut bench.graph, &mut bench.program, &x, &w, &settings)
                }
                Self::DataGradient => {
                    let (dy, w) = (bench.input("dy", &dy)?, bench.input_or("w", &w, weights)?);
                    kernels::conv_data_gradient(
                        &mut bench.graph,
                        &mut bench.program,
                        &dy,
                        &w,
                        x.shape(),
                        &settings,
                    )
                }
                Self::WeightGradient => {
                    let (dy, x) = (bench.input("dy", &dy)?, bench.input_or("x", &x, input)?);
                    kernels::conv_weight_gradient(&mut bench.graph, &mut bench.program, &dy, &x, &settings)
                }
            }?;
            bench.output(name, &result)
        })?;
        check.count("empty results", expected.is_empty().into());
        check.within(name, &outputs.floats(name, case.dtype.of_product())?, &expected, &bounds)
    }
}
