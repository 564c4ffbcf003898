//! The suite's check on its own arithmetic: random formulas in the host's f32, f16 and bf16 stay within their bounds.

use half::{bf16, f16};
use ndarray::{Array1, Zip};
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};

use super::{Accumulator, Bounded, Overflow, Rounding};
use crate::data::Data;
use crate::{Check, Failure, Float, Property, strategy};

const LANES: usize = 16;

/// One step of a formula, on the running value x and a fresh input y.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Step {
    Add,
    Subtract,
    Multiply,
    Divide,
    DivideInto,
    Square,
    Max,
    Tanh,
    Dot,
    Narrow,
    NarrowToBf16,
}

impl Step {
    fn in_f32(self, x: f32, y: f32, away: bool) -> f32 {
        match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x * y,
            Self::Divide => x / y,
            Self::DivideInto => y / x,
            Self::Square => x * x,
            Self::Max if x.is_nan() || y.is_nan() => f32::NAN,
            Self::Max => x.max(y),
            Self::Tanh => libm::tanh(x.into()) as f32,
            Self::Dot => x.mul_add(y, y * y) + x * x,
            Self::Narrow => {
                // The worst that stochastic rounding can do in one direction.
                let nearest = f16::from_f32(x);
                let step = away && nearest.to_f32().abs() < x.abs();
                f16::from_bits(nearest.to_bits() + u16::from(step)).to_f32()
            }
            Self::NarrowToBf16 => {
                let nearest = bf16::from_f32(x);
                let step = away && nearest.to_f32().abs() < x.abs();
                bf16::from_bits(nearest.to_bits() + u16::from(step)).to_f32()
            }
        }
    }

    fn bounded(self, x: Bounded, y: Bounded, away: bool) -> Bounded {
        match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x * y,
            Self::Divide => x / y,
            Self::DivideInto => y / x,
            Self::Square => x * x,
            Self::Max => x.max(y),
            Self::Tanh => x.monotone(libm::tanh, 1.0),
            Self::Dot => Accumulator::F32.dot([(y, y), (x, y), (x, x)]),
            Self::Narrow => x.stored(Rounding::new(Float::F16, away, Overflow::Infinity)),
            Self::NarrowToBf16 => x.stored(Rounding::new(Float::BF16, away, Overflow::Infinity)),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Formula {
    steps: Vec<Step>,
    dtype: Float,
    round_away: bool,
    data: Data,
}

pub(crate) struct Soundness;

impl Property for Soundness {
    type Case = Formula;

    fn name(&self) -> &str {
        "bounds"
    }

    fn strategy(&self) -> impl Strategy<Value = Formula> {
        use Step::*;
        let step = select(
            &[Add, Subtract, Multiply, Divide, DivideInto, Square, Max, Tanh, Dot, Narrow, NarrowToBf16][..],
        );
        (proptest::collection::vec(step, 1..6), strategy::working_float(), any::<bool>(), Data::any())
            .prop_map(|(steps, dtype, round_away, data)| Formula { steps, dtype, round_away, data })
    }

    fn check(&self, case: &Formula, check: &mut Check) -> Result<(), Failure> {
        check.classify(case.dtype, case.data.is_well_scaled());
        let x = case.data.floats("x", LANES, case.dtype);
        check.input("x", &x);
        let (mut got, mut bounds) = (x.mapv(|x| x as f32), x.mapv(Bounded::exact));
        for (index, step) in case.steps.iter().enumerate() {
            let name = format!("y{index}");
            let y: Array1<f64> = case.data.floats(&name, LANES, case.dtype);
            check.input(&name, &y);
            Zip::from(&mut got).and(&mut bounds).and(&y).for_each(|got, bound, &y| {
                *got = step.in_f32(*got, y as f32, case.round_away);
                *bound = step.bounded(*bound, Bounded::exact(y), case.round_away);
            });
        }
        check.within("result", &got.mapv(f64::from), &bounds.mapv(Bounded::value), &bounds)
    }
}
