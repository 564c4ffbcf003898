//! What one step of a kernel is allowed.

use tilewright::DType;

use super::format::Format;
use crate::Float;
use crate::bound::leeway::Factors;
use crate::bound::sum::{Growth, Totals};
use crate::bound::{Accumulator, Bounded, Function, Leeway, Rounding};
use crate::device::values;

/// The error of every library function, in roundings: two ulps. PyTorch's CPU kernels need a little over one, and a
/// quotient by way of a reciprocal about one and a half.
const LIBRARY_ROUNDINGS: f64 = 4.0;
/// The further error of the polynomial that stands for erf in PyTorch's GELU.
const ERF_ABSOLUTE: f64 = 7e-7;

/// The arithmetic of a step that gives one type: it works in f32, or in f64 if that is the type, and may then round.
#[derive(Clone, Debug)]
pub struct Rules {
    pub(super) working: Format,
    pub(super) narrow: Option<Format>,
    pub(super) factors: Option<Format>,
    /// The relative and the absolute error of each [`Function`].
    functions: [(f64, f64); Function::ALL.len()],
    /// None for integers, whose sums are not rounded.
    accumulator: Option<Accumulator>,
    pub(super) trusting: bool,
}

impl Rules {
    /// If `trusting`, a result that is exact and that the type holds has no error. That is true of the step as it is
    /// written, but not of a kernel that moves a factor across it. So it suits only constants, and references in which
    /// every operand is a whole number.
    pub fn new(dtype: DType, leeway: &Leeway, trusting: bool) -> Self {
        let float = match (dtype, leeway.intermediates) {
            (DType::F32 | DType::F64, Some(float)) => Some(float),
            _ => values::float(dtype),
        };
        let working = match (float, dtype) {
            (Some(_), _) => Format::float(Float::F32),
            (None, DType::F64) => Format::double(),
            (None, _) => Format::integer(dtype),
        };
        let functions = Function::ALL.map(|function| {
            let further = leeway.functions[function as usize];
            let usual = if function == Function::Erf { ERF_ABSOLUTE } else { 0.0 };
            (LIBRARY_ROUNDINGS * working.unit + further.relative, usual + further.absolute)
        });
        let factors = leeway.factors.filter(|_| dtype.is_float()).map(|factors| match factors {
            Factors::Tf32 => Format::tf32(),
            Factors::Rounded(float) => Format::float(float),
        });
        let accumulator = Accumulator::rounding_every(1, Rounding::nearest(leeway.sums.unwrap_or_default()));
        Self {
            working,
            narrow: float.filter(|float| float.is_narrow()).map(Format::float),
            factors,
            functions,
            accumulator: dtype.is_float().then_some(accumulator),
            trusting,
        }
    }

    /// For a step that is defined to add up in the type of its result, as a scatter is.
    #[must_use]
    pub fn summing_in(self, dtype: DType) -> Self {
        let narrow = values::float(dtype).filter(|float| float.is_narrow());
        let accumulator = narrow.map(|float| Accumulator::rounding_every(1, Rounding::nearest(float)));
        Self { accumulator: accumulator.or(self.accumulator), ..self }
    }

    #[inline]
    pub(super) fn accuracy(&self, function: Function) -> (f64, f64) {
        self.functions[function as usize]
    }

    /// The result of one IEEE operation.
    #[inline]
    pub(super) fn rounded(&self, x: Bounded) -> Bounded {
        self.working.round(x, self.trusting)
    }

    /// The result of a library function. Only an absolute error moves an exact zero.
    #[inline]
    pub(super) fn approximated(&self, function: Function, y: Bounded) -> Bounded {
        let (relative, absolute) = self.accuracy(function);
        let y = Bounded { error: y.error + absolute, ..y };
        if y.value == 0.0 && y.error == 0.0 {
            y
        } else {
            self.working.perturb(y, relative, self.working.underflow)
        }
    }

    #[inline]
    pub(super) fn stored(&self, x: Bounded) -> Bounded {
        match &self.narrow {
            Some(narrow) => narrow.round(x, self.trusting),
            None => x,
        }
    }

    /// For sums of `count` terms, each of which passes through at most `depth` roundings.
    pub(super) fn adder(&self, count: usize, depth: usize) -> Adder<'_> {
        let growth = self.accumulator.map(|accumulator| {
            let mut growth = accumulator.growth(count, depth);
            growth.underflow += depth as f64 * Float::F32.least_normal();
            growth
        });
        Adder { rules: self, growth }
    }
}

pub(super) struct Adder<'a> {
    rules: &'a Rules,
    growth: Option<Growth>,
}

impl Adder<'_> {
    /// The most by which its roundings scale a term.
    pub(super) fn factor(&self) -> f64 {
        self.growth.map_or(1.0, |growth| growth.factor)
    }

    /// The sum, before it is stored.
    #[inline]
    pub(super) fn sum(&self, totals: &Totals) -> Bounded {
        let Some(growth) = &self.growth else {
            let sum = Bounded::new(totals.finite, totals.inherited);
            return if totals.unbounded { Bounded::UNBOUNDED } else { self.rules.rounded(sum) };
        };
        let may_be_exact = self.rules.trusting || totals.magnitude == 0.0;
        growth.bound(&Totals { grain: if may_be_exact { totals.grain } else { i32::MIN }, ..*totals })
    }
}
