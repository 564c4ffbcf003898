//! A kernel's output against its bounds.

use rayon::prelude::*;

use super::View;
use super::tracked::TASK;
use crate::bound::Judgement;

/// How many of the elements outside their bounds are kept.
const KEPT: usize = 8;
/// No bound below this is called vague: a sum of thousands of flushed subnormals is smaller.
const NEGLIGIBLE: f64 = 1e-30;

/// An element outside its bound.
#[derive(Clone, Copy, Debug)]
pub struct Stray {
    /// Its row-major index.
    pub index: usize,
    /// Its error over its bound; infinite if either is not a finite number.
    pub share: f64,
    /// The bound.
    pub limit: f64,
}

/// How one output compares.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// How many elements are outside their bounds.
    pub wrong: usize,
    /// The worst of them, worst first.
    pub strays: Vec<Stray>,
    /// The greatest error over its bound, among the others.
    pub worst: f64,
    /// How many have no bound, or one above both their own magnitude and the mean magnitude, which a 0 would keep.
    pub vague: usize,
    /// How many of the others are NaN, as they should be.
    pub nan: usize,
}

impl Verdict {
    /// # Panics
    /// If the lengths differ.
    pub fn new(got: &[f64], expected: View) -> Self {
        assert_eq!(got.len(), expected.values.len(), "each element needs a bound");
        let magnitude = |run: &[f64]| run.iter().filter(|x| x.is_finite()).map(|x| x.abs()).sum::<f64>();
        if got.len() <= TASK {
            return Self::of_run(0, got, expected, magnitude(expected.values) / got.len() as f64);
        }
        let magnitudes: Vec<f64> = expected.values.par_chunks(TASK).map(magnitude).collect();
        let mean = magnitudes.iter().sum::<f64>() / got.len() as f64;
        let runs = got.par_chunks(TASK).enumerate();
        runs.map(|(index, got)| Self::of_run(index * TASK, got, expected, mean))
            .reduce(Self::default, Self::and)
    }

    fn of_run(start: usize, got: &[f64], expected: View, mean: f64) -> Self {
        let (mut verdict, floor) = (Self::default(), mean.max(NEGLIGIBLE));
        for (index, &got) in (start..).zip(got) {
            let bound = expected.get(index);
            let limit = bound.limit();
            verdict.vague += usize::from(limit > floor && limit > bound.value.abs());
            verdict.nan += usize::from(bound.value.is_nan());
            // Most elements are nearer than the worst so far, which is quicker to see than by how much.
            if (got - bound.value).abs() < verdict.worst * limit {
                continue;
            }
            match bound.judge(got, bound.value) {
                Judgement::Within(share) if share > verdict.worst => verdict.worst = share,
                Judgement::Outside(share) => {
                    let share = if share.is_nan() { f64::INFINITY } else { share };
                    verdict.wrong += 1;
                    verdict.keep(Stray { index, share, limit });
                }
                _ => {}
            }
        }
        verdict
    }

    fn keep(&mut self, stray: Stray) {
        if self.strays.get(KEPT - 1).is_none_or(|last| stray.share > last.share) {
            self.strays.insert(self.strays.partition_point(|kept| kept.share >= stray.share), stray);
            self.strays.truncate(KEPT);
        }
    }

    fn and(mut self, later: Self) -> Self {
        later.strays.iter().for_each(|&stray| self.keep(stray));
        Self {
            wrong: self.wrong + later.wrong,
            worst: self.worst.max(later.worst),
            vague: self.vague + later.vague,
            nan: self.nan + later.nan,
            strays: self.strays,
        }
    }
}
