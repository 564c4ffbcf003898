//! Running sums, products and log-sum-exps.

use ndarray::{ArrayD, ArrayRefD};
use proptest::prelude::Strategy;
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::DType;
use tilewright::kernels::{self, Cumulation};
use tilewright_oracles::cumulate as oracle;

use crate::bound::{Accumulator, Bounded, grain};
use crate::data::{Data, Kind};
use crate::device::{Device, values};
use crate::large::{Family, Stretch, Turn};
use crate::{Check, Failure, Float, Property, strategy};

/// The most that one rounding to f32 loses: u of a normal result, or η of any other.
const UNIT: f64 = f32::EPSILON as f64 / 2.0;
const UNDERFLOW: f64 = f32::MIN_POSITIVE as f64 * UNIT;

pub(crate) const ALL: &[Cumulation] = &[Cumulation::Sum, Cumulation::Product, Cumulation::LogSumExp];

/// Where a kernel runs.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub cumulation: Cumulation,
    pub axis: usize,
    pub reverse: bool,
}

impl Run {
    pub fn of_floats(self, x: &ArrayRefD<f64>) -> ArrayD<f64> {
        match self.cumulation {
            Cumulation::Sum => oracle::sum(x, self.axis, self.reverse),
            Cumulation::Product => oracle::product(x, self.axis, self.reverse),
            Cumulation::LogSumExp => oracle::log_sum_exp(x, self.axis, self.reverse),
            other => panic!("{other:?} has no oracle"),
        }
    }

    pub fn of_integers(self, x: &ArrayRefD<i128>, dtype: DType) -> ArrayD<i128> {
        let (start, step): (_, fn(i128, i128) -> i128) = if self.cumulation == Cumulation::Sum {
            (0, i128::wrapping_add)
        } else {
            (1, i128::wrapping_mul)
        };
        oracle::with(x, self.axis, self.reverse, start, step).mapv(|y| values::integer_type(dtype).wrap(y))
    }

    /// In f32, however the axis is cut into shares.
    pub fn bounds(self, x: &ArrayRefD<f64>) -> ArrayD<Bounded> {
        let Self { axis, reverse, .. } = self;
        match self.cumulation {
            Cumulation::Sum => oracle::with(x, axis, reverse, Terms::NONE, Terms::and).mapv(Terms::bound),
            Cumulation::Product => {
                oracle::with(x, axis, reverse, Factors::NONE, Factors::and).mapv(Factors::bound)
            }
            _ => oracle::with(x, axis, reverse, Exponents::NONE, Exponents::and).mapv(Exponents::bound),
        }
    }
}

/// What the bound on a sum in any order needs to know.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    count: usize,
    sum: f64,
    finite: f64,
    magnitude: f64,
    grain: i32,
}

impl Terms {
    pub const NONE: Self = Self { count: 0, sum: 0.0, finite: 0.0, magnitude: 0.0, grain: f32::MAX_EXP };

    pub fn and(self, term: f64) -> Self {
        let finite = if term.is_finite() { term } else { 0.0 };
        Self {
            count: self.count + 1,
            sum: self.sum + term,
            finite: self.finite + finite,
            magnitude: self.magnitude + finite.abs(),
            grain: self.grain.min(grain(finite)),
        }
    }

    pub fn bound(self) -> Bounded {
        Accumulator::F32.dot_of_totals(
            self.count.saturating_sub(1),
            self.sum,
            self.finite,
            self.magnitude,
            self.grain,
        )
    }
}

/// A product of n factors, grouped in any way that keeps their order.
#[derive(Clone, Copy)]
pub(crate) struct Factors {
    count: usize,
    product: f64,
    /// The least and the greatest magnitude of a product of neighbours, zeros and infinities aside: of those that end
    /// at the latest factor, and of all.
    ending: [f64; 2],
    extremes: [f64; 2],
    has_infinity: bool,
}

impl Factors {
    pub const NONE: Self =
        Self { count: 0, product: 1.0, ending: [1.0; 2], extremes: [1.0; 2], has_infinity: false };

    pub fn and(self, factor: f64) -> Self {
        let size = if factor.is_finite() && factor != 0.0 { factor.abs() } else { 1.0 };
        let ending = [(self.ending[0] * size).min(1.0), (self.ending[1] * size).max(1.0)];
        Self {
            count: self.count + 1,
            product: self.product * factor,
            ending,
            extremes: [self.extremes[0].min(ending[0]), self.extremes[1].max(ending[1])],
            has_infinity: self.has_infinity || factor.is_infinite(),
        }
    }

    /// Each of the n - 1 multiplications scales the result by some 1 + δ with |δ| <= u. One that underflows adds η
    /// instead, which the factors on either side of it then scale, each side by at most the greatest product of
    /// neighbours. If that may overflow, or an infinity may meet a product that has vanished, nothing is known.
    pub fn bound(self) -> Bounded {
        let (steps, [least, greatest]) = (self.count.saturating_sub(1) as f64, self.extremes);
        let growth = libm::expm1(steps * libm::log1p(UNIT));
        let may_vanish = least / (1.0 + growth) < Float::F32.least_normal();
        if greatest * (1.0 + growth) > Float::F32.largest() || may_vanish && self.has_infinity {
            return Bounded::UNBOUNDED;
        }
        if !self.product.is_finite() {
            return Bounded::exact(self.product);
        }
        let underflow = if may_vanish { steps * UNDERFLOW * greatest * greatest } else { 0.0 };
        Bounded::new(self.product, growth * self.product.abs() + (1.0 + growth) * underflow)
    }
}

/// The terms of a log-sum-exp.
#[derive(Clone, Copy)]
struct Exponents {
    count: usize,
    result: f64,
    /// Of the finite terms: the greatest, the sum of `exp(x - greatest)` over the others, and the same sum with each
    /// weighted by `greatest - x`.
    greatest: f64,
    rest: f64,
    gaps: f64,
}

impl Exponents {
    const NONE: Self = Self { count: 0, result: f64::NEG_INFINITY, greatest: f64::MIN, rest: 0.0, gaps: 0.0 };

    fn and(mut self, term: f64) -> Self {
        (self.count, self.result) = (self.count + 1, oracle::log_add_exp(self.result, term));
        if term.is_finite() {
            let gap = (term - self.greatest).abs();
            let (weight, weighted) = (libm::exp(-gap), gap * libm::exp(-gap));
            (self.greatest, self.rest, self.gaps) = match term > self.greatest {
                true => (term, (1.0 + self.rest) * weight, self.gaps * weight + (1.0 + self.rest) * weighted),
                false => (self.greatest, self.rest + weight, self.gaps + weighted),
            };
        }
        self
    }

    /// The kernel holds y = m + log1p(r). Each of the n + 2 steps on a term's way scales r by an exp (2u), a sum and a
    /// product, which moves y by at most 4u r / (1 + r). Let H be the entropy of the terms' softmax. On each of three
    /// levels (a share, the totals, the share again) the subtractions move y by at most uH. So does each level's log1p
    /// by 2uH, and its last sum by u|z| times the weight of its result z, which adds up to u(|y| + H) at most.
    fn bound(self) -> Bounded {
        if !self.result.is_finite() {
            return Bounded::exact(self.result);
        }
        let steps = self.count as f64 + 2.0;
        let entropy = libm::log1p(self.rest) + self.gaps / (1.0 + self.rest);
        let of_steps = 4.0 * steps * (UNIT * self.rest / (1.0 + self.rest) + UNDERFLOW);
        let of_levels = 3.0 * UNIT * (self.result.abs() + 4.0 * entropy);
        Bounded::new(self.result, (of_steps + of_levels) * libm::exp(4.0 * steps * UNIT))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    cumulation: Cumulation,
    dtype: DType,
    shape: Vec<usize>,
    /// It counts round the rank.
    axis: usize,
    tile_bytes: Option<usize>,
    data: Data,
    device: Device,
}

pub(crate) struct Cumulate;

impl Property for Cumulate {
    type Case = Case;

    fn name(&self) -> &str {
        "cumulate"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let operand = (values::computable_dtype(), strategy::shape(3, 2000), 0..3usize);
        (select(ALL), operand, strategy::tile_bytes(), Data::any(), Device::any(1)).prop_map(
            |(cumulation, (dtype, shape, axis), tile_bytes, data, device)| {
                let suits = dtype.is_float() || dtype.is_integer() && cumulation != Cumulation::LogSumExp;
                let (dtype, shape) =
                    (if suits { dtype } else { DType::F32 }, if shape.is_empty() { vec![1] } else { shape });
                Case { cumulation, dtype, shape, axis, tile_bytes, data, device }
            },
        )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        let suits = case.dtype.is_working_float()
            || case.dtype.is_integer() && case.cumulation != Cumulation::LogSumExp;
        if !suits || case.shape.is_empty() {
            return Err(format!("{:?} does not take {} {:?}", case.cumulation, case.dtype, case.shape));
        }
        case.device.validate(&case.shape)
    }

    fn default_cases(&self) -> u64 {
        300
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        // A long product soon leaves any format's range.
        check.classify(case.dtype, case.data.is_well_scaled() && case.cumulation != Cumulation::Product);
        let run = Run { cumulation: case.cumulation, axis: case.axis % case.shape.len(), reverse: false };
        let x = values::generate(case.data, "x", &case.shape, case.dtype);
        let outputs = case.device.run(check, |bench| {
            bench.plan_for(case.tile_bytes)?;
            bench.no_sum_is_rounded = case.dtype.is_integer();
            let x = bench.input("x", &x)?;
            let y = kernels::cumulate(&mut bench.graph, &mut bench.program, case.cumulation, &x, run.axis)?;
            bench.output("y", &y)
        })?;
        let got = outputs.typed("y", case.dtype)?;
        let Some(float) = values::float(case.dtype) else {
            return check.equal(
                "y",
                &values::integers(got),
                &run.of_integers(&values::integers(&x), case.dtype),
            );
        };
        let bounds = run.bounds(&x.to_f64()).mapv(|bound| bound.stored(case.device.rounding(float)));
        check.within("y", &got.to_f64(), &run.of_floats(&x.to_f64()), &bounds)
    }
}

impl Stretch for Cumulate {
    fn families(&self) -> Vec<Family<Case>> {
        let stretch = |case: &mut Case, turn: Turn, axis| {
            let mut other = [case.shape[0]];
            turn.thin(&mut other);
            (case.shape, case.axis) = (vec![turn.len, other[0]], axis);
            if case.cumulation == Cumulation::Product && case.dtype.is_float() {
                case.cumulation = Cumulation::Sum;
            }
            turn.dtype(&mut case.dtype);
            turn.exact(&mut case.data);
            turn.tiles(&mut case.device.tiles);
            turn.tile_bytes(&mut case.tile_bytes);
        };
        // Small tiles force shares on rows that are many enough to keep every tile busy.
        let forced = Family::new(3, 200..=400, |case: &mut Case, turn| {
            (case.shape, case.axis, case.cumulation) = (vec![5, turn.len], 1, turn.pick(&[ALL[0], ALL[2]]));
            (case.dtype, case.tile_bytes, case.device.tiles) = (DType::F32, Some(2048), 2 + turn.number);
            case.data = case.data.with_kind(Kind::Moderate);
        });
        vec![
            Family::axis(move |case, turn| stretch(case, turn, 0)),
            Family::axis(move |case, turn| stretch(case, turn, 1)),
            forced,
        ]
    }
}
