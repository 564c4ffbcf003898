//! Steps in which each result is a sum of products, with one factor from each operand and no negative weight: matrix
//! products, convolutions, average pools, scatters and their gradients.
//!
//! The caller gives the step as a function on plain f64 arrays. Applied to the operands' magnitudes it gives the sum of
//! the terms' magnitudes. Applied to the magnitudes with the errors added, it gives more by just what the terms inherit.

use rayon::prelude::*;

use super::tracked::TASK;
use super::{Elementwise, Rules, Tracked, View};
use crate::bound::sum::Totals;
use crate::bound::{Bounded, grain};

/// A weight is itself rounded, and so is its product with a term; or the sum is divided by way of a reciprocal.
const ROUNDINGS_OF_A_WEIGHT: usize = 4;

/// What the terms of each result are.
#[derive(Clone, Copy, Debug)]
pub enum Terms {
    /// At most so many products of two elements.
    Products(usize),
    /// At most so many elements, each times a constant.
    Weighted(usize),
    /// Elements as they are. The step itself counts those that are not 0.
    Plain,
}

/// What the step gives on each kind of plane. Those that are not needed are left out.
struct Passes<'a> {
    values: &'a [f64],
    magnitudes: &'a [f64],
    /// Of the magnitudes with the errors added.
    reaches: Option<&'a [f64]>,
    counts: Option<&'a [f64]>,
    /// NaN where an element without a bound has a part in the result.
    marks: Option<&'a [f64]>,
}

impl Rules {
    /// The result of `step`, which has this `shape` and takes the operands' elements in row-major order.
    pub fn multilinear<P: AsRef<[f64]>, E>(
        &self,
        operands: &[View],
        terms: Terms,
        shape: &[usize],
        mut step: impl FnMut(Vec<Vec<f64>>) -> Result<P, E>,
    ) -> Result<Tracked, E> {
        let cut: Vec<Tracked> = match (terms, self.factors) {
            (Terms::Products(_), Some(format)) => {
                let mut cutting = self.clone();
                cutting.narrow = Some(format);
                operands.iter().map(|&x| cutting.elementwise(Elementwise::Cast, &[x], x.shape)).collect()
            }
            _ => Vec::new(),
        };
        let operands =
            if cut.is_empty() { operands.to_vec() } else { cut.iter().map(Tracked::view).collect() };
        let mut pass = |plane: Plane| step(operands.iter().map(|&x| plane.of(x)).collect());
        let (values, magnitudes) = (pass(Plane::Values)?, pass(Plane::Magnitudes)?);
        let reaches =
            operands.iter().any(|x| x.errors.is_some()).then(|| pass(Plane::Reaches)).transpose()?;
        let counts = matches!(terms, Terms::Plain).then(|| pass(Plane::Counts)).transpose()?;
        let marks = Plane::marks(&operands).map(pass).transpose()?;
        let [reaches, counts, marks] = [&reaches, &counts, &marks].map(|plane| plane.as_ref().map(P::as_ref));
        let passes =
            Passes { values: values.as_ref(), magnitudes: magnitudes.as_ref(), reaches, counts, marks };
        Ok(self.of_passes(&operands, terms, shape, &passes))
    }

    fn of_passes(&self, operands: &[View], terms: Terms, shape: &[usize], passes: &Passes) -> Tracked {
        let finest =
            |x: &View| x.values.iter().filter(|x| x.is_finite()).fold(grain(0.0), |g, &x| g.min(grain(x)));
        let may_be_exact = self.trusting && !matches!(terms, Terms::Weighted(_));
        let grain = if may_be_exact { operands.iter().map(finest).sum() } else { i32::MIN };
        let adder = |count: usize| match terms {
            Terms::Products(_) => self.adder(count, count),
            Terms::Weighted(_) => self.adder(count, count + ROUNDINGS_OF_A_WEIGHT),
            Terms::Plain => self.adder(count, count.saturating_sub(1)),
        };
        Tracked::in_runs(shape.to_vec(), TASK, |start, mut slots| {
            let mut last = (0, adder(0));
            for (index, at) in (start..start + slots.values.len()).enumerate() {
                let count = match terms {
                    Terms::Products(count) | Terms::Weighted(count) => count,
                    Terms::Plain => passes.counts.map_or(0, |counts| counts[at] as usize),
                };
                if count != last.0 {
                    last = (count, adder(count));
                }
                let (value, magnitude) = (passes.values[at], passes.magnitudes[at]);
                let (finite, infinite) = if value.is_finite() { (value, 0.0) } else { (magnitude, value) };
                let totals = Totals {
                    finite,
                    infinite,
                    magnitude,
                    inherited: passes.reaches.map_or(0.0, |reaches| (reaches[at] - magnitude).max(0.0)),
                    grain: if magnitude == 0.0 { 0 } else { grain },
                    unbounded: passes.marks.is_some_and(|marks| marks[at].is_nan()),
                    ..Totals::NONE
                };
                slots.set(index, self.stored(last.1.sum(&totals)));
            }
        })
    }
}

#[derive(Clone, Copy)]
enum Plane {
    Values,
    Magnitudes,
    Reaches,
    Counts,
    /// NaN among ones, which reaches every result that its element does. An infinity is marked too if it may meet a
    /// factor of either sign.
    Marks {
        infinities: bool,
    },
}

impl Plane {
    fn marks(operands: &[View]) -> Option<Self> {
        let all = |test: fn(Bounded) -> bool| operands.iter().all(|&x| elements(x).all(test));
        (!all(is_plain))
            .then(|| Self::Marks { infinities: operands.len() > 1 && !all(Bounded::has_known_sign) })
    }

    fn of(self, x: View) -> Vec<f64> {
        let element = |x: Bounded| match self {
            Self::Values => x.value,
            Self::Magnitudes | Self::Reaches if !is_plain(x) => 0.0,
            Self::Magnitudes => x.value.abs(),
            Self::Reaches => x.value.abs() + x.error,
            Self::Counts => f64::from(u8::from(x.value != 0.0 || x.error != 0.0)),
            Self::Marks { infinities }
                if x.operand().is_unbounded() || infinities && x.value.is_infinite() =>
            {
                f64::NAN
            }
            Self::Marks { .. } => 1.0,
        };
        elements(x).map(element).collect()
    }
}

fn elements(x: View) -> impl IndexedParallelIterator<Item = Bounded> {
    (0..x.values.len()).into_par_iter().with_min_len(TASK).map(move |index| x.get(index))
}

#[inline]
fn is_plain(x: Bounded) -> bool {
    x.value.is_finite() && !x.operand().is_unbounded()
}
