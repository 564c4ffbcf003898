//! How far a result may be from the oracle's.
//!
//! Integers must match. An operator on narrow floats works in f32 and rounds once, so each formula here is in f32,
//! and [`Rule::judge`] adds the rounding to the output's type.

use ndarray::{ArrayD, Zip};
use tilewright::Array;
use tilewright_oracles::onnx::{Invalid, Node, Number, Tensor};

use crate::bound::{Accumulator, Bounded, Rounding};
use crate::device::values;
use crate::formats::elements;
use crate::{Check, Failure, Float};

/// A bound for each element of an output, in row-major order.
pub(crate) type Bounds = Result<Vec<Bounded>, Invalid>;

/// One output of a node, as the oracle has it.
pub(crate) struct Output<'a> {
    pub(crate) node: &'a Node,
    pub(crate) slot: usize,
    pub(crate) ideal: &'a Tensor,
    /// Whether f32 may be computed in f16.
    pub(crate) half: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Rule {
    /// Correctly rounded, with the right sign on a zero.
    Exact,
    /// Correctly rounded. ONNX does not say which of two zeros a maximum gives.
    AnyZero,
    Within(fn(&Output) -> Bounds),
}

impl Output<'_> {
    /// The format that the result is rounded to.
    pub(crate) fn float(&self) -> Option<Float> {
        let float = values::float(elements::dtype(self.ideal.element()))?;
        Some(if self.half && float == Float::F32 { Float::F16 } else { float })
    }

    /// Whether the results are too small for any bound to lie under them: one is below the format's normal range, as a
    /// high power of a fraction is, or all are 0, as the log-probability of a sole class is.
    pub(super) fn vanishes(&self) -> bool {
        let (least, results) = (self.float().map_or(0.0, Float::least_normal), self.ideal.floats());
        results.iter().any(|&y| y != 0.0 && y.abs() < least) || results.iter().all(|&y| y == 0.0)
    }

    /// The bound of each element, from its ideal value.
    pub(super) fn each(&self, bound: &dyn Fn(f64) -> Bounded) -> Bounds {
        Ok(self.ideal.floats().iter().map(|&y| bound(y)).collect())
    }

    /// For an operator whose every result is a sum of at most `terms` products of its inputs' elements, over a
    /// divisor of at most `divisor`. The oracle itself gives the sum of the terms' magnitudes, from those of the inputs.
    pub(super) fn sums(&self, terms: usize, divisor: usize) -> Bounds {
        let with = |change: &dyn Fn(f64) -> f64| {
            let node = self.node.map_floats(&|x| if x.is_finite() { change(x) } else { 0.0 });
            Ok::<_, Invalid>(node.evaluate()?[self.slot].floats() * divisor as f64)
        };
        let mut inputs = self.node.operands().flat_map(Tensor::values);
        let whole = divisor == 1 && inputs.all(|x| x.float().fract() == 0.0);
        let (ideal, finite, magnitudes) = (self.ideal.floats(), with(&|x| x)?, with(&f64::abs)?);
        let bounds =
            Zip::from(&ideal).and(&finite).and(&magnitudes).map_collect(|&y, &finite, &magnitude| {
                // Terms that are all 0, as in a window of padding, are whole too.
                let grain = if whole || magnitude == 0.0 { 0 } else { i32::MIN };
                let sum = Accumulator::F32.dot_of_totals(terms, y, finite, magnitude, grain);
                if divisor == 1 { sum } else { sum / divisor as f64 }
            });
        Ok(bounds.iter().copied().collect())
    }

    /// The bounds with the last rounding, or `None` if the result must be the rounded ideal.
    pub(crate) fn bounds(&self, rule: Rule) -> Result<Option<ArrayD<Bounded>>, Invalid> {
        let Some(float) = self.float() else { return Ok(None) };
        let bounds = match rule {
            Rule::Within(bounds) => bounds(self)?,
            _ if self.half => self.each(&Bounded::rounded)?,
            Rule::AnyZero => self.each(&|y| Bounded::exact(float.round(y)))?,
            Rule::Exact => return Ok(None),
        };
        let stored = |(bound, &ideal): (Bounded, &Number)| {
            // Under `half` arithmetic on constants stays in f32, so it need not overflow.
            let may_overflow = self.half && ideal.float().abs() + bound.error() > float.largest();
            if ideal == Number::Open || may_overflow {
                Bounded::UNBOUNDED
            } else {
                bound.stored(Rounding::nearest(float))
            }
        };
        let bounds = bounds.into_iter().zip(self.ideal.values()).map(stored).collect();
        Ok(Some(ArrayD::from_shape_vec(self.ideal.shape(), bounds).expect("each element has a bound")))
    }

    /// The ideal, rounded once to its type.
    pub(crate) fn rounded(&self) -> ArrayD<Number> {
        self.ideal.values().mapv(|x| match (x, self.float()) {
            (Number::Float(x), Some(float)) => Number::Float(float.round(x)),
            _ => x,
        })
    }
}

impl Rule {
    pub(super) fn judge(self, output: &Output, got: &Array, check: &mut Check) -> Result<(), Failure> {
        let name = format!("{}:{}", output.node.schema().operator(), output.slot);
        elements::check_type(&name, got, elements::dtype(output.ideal.element()))?;
        let Some(bounds) = output.bounds(self)? else {
            return elements::check_identical(&name, got, &output.rounded(), check);
        };
        let is_rounded = matches!(self, Self::AnyZero) && !output.half;
        let ideal = if is_rounded { output.rounded().mapv(Number::float) } else { output.ideal.floats() };
        check.within(&name, &got.to_f64(), &ideal, &bounds)
    }
}
