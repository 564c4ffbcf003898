//! Sum, mean, max, min and argmax over any set of axes.

mod large;
mod onnx;

use ndarray::{ArrayD, ArrayRefD};
use proptest::prelude::Strategy;
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::DType;
use tilewright::kernels::{self, Reduction};
use tilewright_oracles::reduce as oracle;

use crate::bound::{Accumulator, Bounded};
use crate::data::Data;
use crate::device::Device;
use crate::device::values::{self, integer_type, integers};
use crate::{Check, Failure, Property, strategy};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Op {
    Sum,
    Mean,
    Max,
    Min,
    Argmax,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    op: Op,
    dtype: DType,
    shape: Vec<usize>,
    /// In any order.
    axes: Vec<usize>,
    data: Data,
    device: Device,
}

impl Op {
    pub(crate) fn of_floats(self, x: &ArrayRefD<f64>, axes: &[usize]) -> ArrayD<f64> {
        match self {
            Self::Sum => oracle::sum(x, axes),
            Self::Mean => oracle::mean(x, axes),
            Self::Max => oracle::max(x, axes),
            Self::Min => oracle::min(x, axes),
            Self::Argmax => oracle::argmax(x, axes).mapv(|position| position as f64),
        }
    }

    /// In f32, before the result is stored.
    pub(crate) fn bounds(self, x: &ArrayRefD<f64>, axes: &[usize]) -> ArrayD<Bounded> {
        let sum = |terms: &[f64]| Accumulator::F32.sum(terms.iter().copied().map(Bounded::exact));
        match self {
            Self::Sum => oracle::with(x, axes, sum),
            Self::Mean => oracle::with(x, axes, |terms| sum(terms) / terms.len() as f64),
            Self::Max | Self::Min | Self::Argmax => self.of_floats(x, axes).mapv(Bounded::exact),
        }
    }

    /// Integers are summed in i64, or u64 in itself. That wraps, and the result keeps its low bits.
    pub(crate) fn of_integers(self, x: &ArrayRefD<i128>, dtype: DType, axes: &[usize]) -> ArrayD<i128> {
        let (least, greatest) = values::limits(dtype);
        let wrap = |x| integer_type(dtype).wrap(x);
        let accumulator = integer_type(if dtype == DType::U64 { dtype } else { DType::I64 });
        oracle::with(x, axes, |terms| {
            let sum = accumulator.wrap(terms.iter().sum());
            let max = terms.iter().max();
            match self {
                Self::Sum => wrap(sum),
                Self::Mean => wrap(sum.checked_div(terms.len() as i128).unwrap_or(0)),
                Self::Max => *max.unwrap_or(&least),
                Self::Min => *terms.iter().min().unwrap_or(&greatest),
                Self::Argmax => terms.iter().position(|term| Some(term) == max).unwrap_or(0) as i128,
            }
        })
    }
}

pub(crate) enum Reduce {
    Values,
    Argmax,
}

impl Property for Reduce {
    type Case = Case;

    fn name(&self) -> &str {
        match self {
            Self::Values => "reduce",
            Self::Argmax => "reduce_argmax",
        }
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let ops: &'static [Op] = match self {
            Self::Values => &[Op::Sum, Op::Sum, Op::Mean, Op::Mean, Op::Max, Op::Min],
            Self::Argmax => &[Op::Argmax],
        };
        let picks = proptest::collection::vec(0..12usize, 0..6);
        (
            select(ops),
            values::computable_dtype(),
            strategy::shape(4, 4099),
            picks,
            Data::any(),
            Device::any(1),
        )
            .prop_map(|(op, dtype, shape, picks, data, device)| {
                let mut axes = Vec::new();
                for axis in picks.into_iter().filter_map(|pick| pick.checked_rem(shape.len())) {
                    if !axes.contains(&axis) {
                        axes.push(axis);
                    }
                }
                let dtype =
                    if dtype == DType::Bool && matches!(op, Op::Sum | Op::Mean) { DType::U8 } else { dtype };
                Case { op, dtype, shape, axes, data, device }
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if (0..case.shape.len()).filter(|axis| case.axes.contains(axis)).count() != case.axes.len() {
            return Err(format!("{:?} are not distinct axes of {:?}", case.axes, case.shape));
        }
        if case.dtype == DType::Bool && matches!(case.op, Op::Sum | Op::Mean) {
            return Err("bools have no sum".into());
        }
        case.device.validate(&case.shape)
    }

    /// The reduced axes as one, alone or beside one axis for all the others.
    fn simpler(&self, case: &Case) -> Vec<Case> {
        let merged = |reduced: bool| {
            let axes = (0..case.shape.len()).filter(|axis| case.axes.contains(axis) == reduced);
            axes.map(|axis| case.shape[axis]).product::<usize>()
        };
        let (kept, terms) = (merged(false), merged(true));
        let forms = [(vec![terms], 0), (vec![kept, terms], 1), (vec![terms, kept], 0)];
        let shorter = forms.into_iter().filter(|(shape, _)| shape.len() < case.shape.len());
        shorter.map(|(shape, axis)| Case { shape, axes: vec![axis], ..case.clone() }).collect()
    }

    fn default_cases(&self) -> u64 {
        match self {
            Self::Values => 900,
            Self::Argmax => 400,
        }
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.dtype, case.data.is_well_scaled());
        let name = format!("{:?}", case.op);
        let x = values::generate(case.data, "x", &case.shape, case.dtype);
        let floats = case.dtype.is_float().then(|| x.to_f64());
        let floats = floats.map(|x| (case.op.of_floats(&x, &case.axes), case.op.bounds(&x, &case.axes)));
        let outputs = case.device.run(check, |bench| {
            bench.no_sum_is_rounded =
                floats.iter().flat_map(|(_, bounds)| bounds).all(|bound| bound.error() == 0.0);
            let x = bench.input("x", &x)?;
            let (graph, program) = (&mut bench.graph, &mut bench.program);
            let result = match case.op {
                Op::Sum => kernels::reduce(graph, program, Reduction::Sum, &x, &case.axes),
                Op::Mean => kernels::reduce(graph, program, Reduction::Mean, &x, &case.axes),
                Op::Max => kernels::reduce(graph, program, Reduction::Max, &x, &case.axes),
                Op::Min => kernels::reduce(graph, program, Reduction::Min, &x, &case.axes),
                Op::Argmax => kernels::argmax(graph, program, &x, &case.axes),
            }?;
            bench.output(&name, &result)
        })?;

        let got = outputs.typed(&name, if case.op == Op::Argmax { DType::U32 } else { case.dtype })?;
        match (floats, values::float(got.dtype())) {
            (Some((expected, bounds)), Some(float)) => {
                let bounds = bounds.mapv(|bound| bound.stored(case.device.rounding(float)));
                check.within(&name, &got.to_f64(), &expected, &bounds)
            }
            (Some((positions, _)), None) => check.equal(&name, &got.to_f64(), &positions),
            (None, _) => check.equal(
                &name,
                &integers(got),
                &case.op.of_integers(&integers(&x), case.dtype, &case.axes),
            ),
        }
    }
}
