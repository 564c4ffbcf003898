//! Softmax and log-softmax, with their gradients.

mod large;
mod onnx;

use ndarray::{Array1, ArrayD, ArrayRefD, Axis, Zip};
use proptest::option::weighted;
use proptest::prelude::{Strategy, any};
use serde::{Deserialize, Serialize};
use tilewright::kernels;
use tilewright_oracles::softmax as oracle;

use super::nonlinearity::{exp, ln};
use crate::bound::{Accumulator, Bounded};
use crate::data::Data;
use crate::device::{Device, values};
use crate::{Check, Failure, Float, Property, strategy};

/// A row of this many bytes is too long for one Mk1 tile to take whole.
const LONG_ROW_BYTES: usize = 32 << 10;

/// The softmax of one row, or its logarithm, in f32 by the kernel's formula. The maximum is one of the row's
/// values, and whichever is subtracted cancels in the result.
///
/// The logarithm is that of 1 + rest, within 7u, where the maximum's term in `rest` is e^0 - 1.
pub(crate) fn row(x: &[Bounded], log: bool) -> Vec<Bounded> {
    let max = maximum(x);
    if log {
        let top = x.iter().position(|x| x.value() == max.value());
        let term = |(at, &x): (usize, &Bounded)| match Some(at) == top {
            true => (x - max).monotone(libm::expm1, 0.0),
            false => exp(x - max),
        };
        let logarithm = Accumulator::F32.sum(x.iter().enumerate().map(term)).monotone(libm::log1p, 7.0);
        return x.iter().map(|&x| x - max - logarithm).collect();
    }
    let powers: Vec<Bounded> = x.iter().map(|&x| exp(x - max)).collect();
    let total = Accumulator::F32.sum(powers.iter().copied());
    powers.into_iter().map(|power| power / total).collect()
}

/// The logarithm by ONNX's formula, which adds the maximum's 1 to the sum. Other runtimes promise no more.
fn plain_log_row(x: &[Bounded]) -> Vec<Bounded> {
    let max = maximum(x);
    let logarithm = ln(Accumulator::F32.sum(x.iter().map(|&x| exp(x - max))));
    x.iter().map(|&x| x - max - logarithm).collect()
}

fn maximum(x: &[Bounded]) -> Bounded {
    x.iter().copied().fold(Bounded::exact(f64::NEG_INFINITY), Bounded::max)
}

/// Likewise the gradient at the row's input, from its output `y` and the gradient `g` there.
pub(crate) fn row_gradient(y: &[Bounded], g: &[Bounded], log: bool) -> Vec<Bounded> {
    let pairs = y.iter().copied().zip(g.iter().copied());
    if log {
        let total = Accumulator::F32.sum(g.iter().copied());
        pairs.map(|(y, g)| g - exp(y) * total).collect()
    } else {
        let total = Accumulator::F32.dot(pairs.clone());
        pairs.map(|(y, g)| y * (g - total)).collect()
    }
}

/// [`row`] along an axis of `x`, or with a `gradient` [`row_gradient`], for which `x` is the output.
pub(crate) fn bounds(
    x: &ArrayRefD<f64>,
    gradient: Option<&ArrayRefD<f64>>,
    axis: usize,
    log: bool,
) -> ArrayD<Bounded> {
    by_rows([x, gradient.unwrap_or(x)], axis, |x, g| match gradient {
        Some(_) => row_gradient(x, g, log),
        None => row(x, log),
    })
}

/// The [`bounds`] of the forward pass in another runtime.
pub(crate) fn plain_bounds(x: &ArrayRefD<f64>, axis: usize, log: bool) -> ArrayD<Bounded> {
    by_rows([x, x], axis, |x, _| if log { plain_log_row(x) } else { row(x, false) })
}

fn by_rows(
    [x, g]: [&ArrayRefD<f64>; 2],
    axis: usize,
    formula: impl Fn(&[Bounded], &[Bounded]) -> Vec<Bounded>,
) -> ArrayD<Bounded> {
    let (axis, mut bounds) = (Axis(axis), ArrayD::from_elem(x.shape(), Bounded::UNBOUNDED));
    Zip::from(bounds.lanes_mut(axis)).and(x.lanes(axis)).and(g.lanes(axis)).for_each(|mut bounds, x, g| {
        let [x, g] = [x, g].map(|lane| lane.iter().copied().map(Bounded::exact).collect::<Vec<_>>());
        bounds.assign(&Array1::from(formula(&x, &g)));
    });
    bounds
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    log: bool,
    dtype: Float,
    shape: Vec<usize>,
    axis: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tile_bytes: Option<usize>,
    data: Data,
    device: Device,
}

#[derive(PartialEq)]
pub(crate) enum Softmax {
    Forward,
    Gradient,
}

impl Property for Softmax {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Forward => "softmax",
            Self::Gradient => "softmax_gradient",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let long_rows = weighted(0.015, (1..=2usize, 0..20usize));
        (
            any::<bool>(),
            strategy::working_float(),
            strategy::shape(3, 1100),
            0..6usize,
            long_rows,
            Data::any(),
            Device::any(2),
        )
            .prop_map(|(log, dtype, mut shape, axis, long_rows, data, mut device)| {
                if shape.is_empty() {
                    shape.push(1);
                }
                let mut axis = axis % shape.len();
                if let Some((rows, excess)) = long_rows {
                    axis %= 2;
                    shape = vec![rows; 2];
                    shape[axis] = LONG_ROW_BYTES / values::dtype(dtype).size() + excess;
                    device = device.spread_over_small_tiles();
                }
                Case { log, dtype, shape, axis, tile_bytes: None, data, device }
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if case.axis >= case.shape.len() {
            return Err(format!("{:?} has no axis {}", case.shape, case.axis));
        }
        case.device.validate(&case.shape)
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let Case { log, dtype, axis, data, .. } = *case;
        check.classify(dtype, data.is_well_scaled());
        let name = if log { "log-softmax" } else { "softmax" };
        let [mut x, g] = ["x", "gradient"].map(|name| data.floats(name, &*case.shape, dtype));
        let mut expected = if log { oracle::log_softmax(&x, axis) } else { oracle::softmax(&x, axis) };
        if *self == Self::Gradient {
            x = expected.mapv(|y| dtype.round(y));
            expected = if log {
                oracle::log_softmax_gradient(&x, &g, axis)
            } else {
                oracle::softmax_gradient(&x, &g, axis)
            };
        }

        let outputs = case.device.run(check, |bench| {
            bench.plan_for(case.tile_bytes)?;
            let result = if *self == Self::Gradient {
                let (y, g) = (bench.floats("y", &x, dtype)?, bench.floats("gradient", &g, dtype)?);
                let kernel = if log { kernels::log_softmax_gradient } else { kernels::softmax_gradient };
                kernel(&mut bench.graph, &mut bench.program, &y, &g, axis)?
            } else {
                let x = bench.floats("x", &x, dtype)?;
                let kernel = if log { kernels::log_softmax } else { kernels::softmax };
                kernel(&mut bench.graph, &mut bench.program, &x, axis)?
            };
            bench.output(name, &result)
        })?;

        let bounds = bounds(&x, (*self == Self::Gradient).then_some(&g), axis, log);
        let bounds = bounds.mapv(|bound| bound.stored(case.device.rounding(dtype)));
        check.within(name, &outputs.floats(name, dtype)?, &expected, &bounds)
    }
}
