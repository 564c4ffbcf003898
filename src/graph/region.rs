//! Strided regions, the unit in which views are resolved.
//!
//! A region is a box of points, each with two positions that are affine in its coordinates: `here`, in the
//! index space being resolved, and `there`, carried along (a place in a field, or the far side of a copy).
//! Resolving a view only ever cuts boxes and rewrites `here`, so its cost follows the number of boxes.

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Break, Continue};

use smallvec::SmallVec;

/// One axis of a region, with the step that it makes on each side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Dim {
    pub len: i64,
    pub here: i64,
    pub there: i64,
}

/// One axis of a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub len: i64,
    pub stride: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub here: i64,
    pub there: i64,
    /// Never of length 0. Once normalised: `here` steps are not negative, and the largest comes first.
    pub dims: SmallVec<[Dim; 4]>,
}

impl Region {
    /// `len` consecutive positions on both sides; `len` is not 0.
    pub fn run(here: usize, there: usize, len: usize) -> Self {
        let mut dims = SmallVec::new();
        if len > 1 {
            dims.push(Dim { len: len as i64, here: 1, there: 1 });
        }
        Self { here: here as i64, there: there as i64, dims }
    }

    pub fn len(&self) -> usize {
        self.dims.iter().map(|dim| dim.len as usize).product()
    }

    /// The greatest `here` of a normalised region.
    pub fn last(&self) -> i64 {
        self.here + self.dims.iter().map(|dim| (dim.len - 1) * dim.here).sum::<i64>()
    }

    /// The same points with `there` numbering them from `start`, in the order of the dims.
    pub fn packed(&self, start: usize) -> Self {
        let mut packed = Self { there: start as i64, ..self.clone() };
        let mut step = 1;
        for dim in packed.dims.iter_mut().rev() {
            dim.there = step;
            step *= dim.len;
        }
        packed
    }

    /// The same points with the two sides exchanged, normalised.
    pub fn swapped(self) -> Self {
        self.flipped().normalised()
    }

    /// The same points with the two sides exchanged, and the dims in the same order.
    pub fn flipped(mut self) -> Self {
        std::mem::swap(&mut self.here, &mut self.there);
        self.dims.iter_mut().for_each(|dim| std::mem::swap(&mut dim.here, &mut dim.there));
        self
    }

    /// The same points in the fewest dims, ordered by their step `here`.
    pub fn normalised(mut self) -> Self {
        self.dims.retain(|dim| dim.len > 1);
        for dim in self.dims.iter_mut().filter(|dim| dim.here < 0) {
            self.here += (dim.len - 1) * dim.here;
            self.there += (dim.len - 1) * dim.there;
            (dim.here, dim.there) = (-dim.here, -dim.there);
        }
        if self.dims.len() > 1 {
            self.dims.sort_unstable_by_key(|dim| (-dim.here, -dim.there.abs()));
            self.dims.dedup_by(|inner, outer| {
                let continues =
                    outer.here == inner.here * inner.len && outer.there == inner.there * inner.len;
                if continues {
                    *outer = Dim { len: outer.len * inner.len, ..*inner };
                }
                continues
            });
        }
        self
    }

    /// Cuts a normalised region so that each part lies in one cell of a partition of `here`.
    /// `cell` gives the end of the cell that holds a position, and a tag that is passed on to `emit`.
    pub fn cut<T>(self, cell: impl Fn(i64) -> (i64, T), mut emit: impl FnMut(T, Region)) {
        let (end, tag) = cell(self.here);
        if self.last() < end {
            return emit(tag, self);
        }
        let mut emit = |tag, part| {
            emit(tag, part);
            Continue::<Infallible>(())
        };
        let Continue(()) =
            cut_by_key([self.here, self.there, self.here], &self.dims, &|dim| dim.here, &cell, &mut emit);
    }

    /// Reads `here` as a row-major index into a view, and replaces it by the position that the view gives.
    /// It breaks off once `out` holds more than `most` regions.
    pub fn through(self, offset: i64, axes: &[Axis], out: &mut Vec<Region>, most: usize) -> ControlFlow<()> {
        // Where no point carries into the next axis, every coordinate is affine, and so is the position.
        let first = out.len();
        out.push(self);
        let mut period = 1;
        for axis in axes.iter().skip(1).rev() {
            period *= axis.len;
            for index in (first..out.len()).rev() {
                if out[index].carries(period) {
                    out.swap_remove(index).cut_carries(period, 0, out, most)?;
                }
            }
        }
        let position = |mut index: i64| {
            let mut position = offset;
            for axis in axes.iter().skip(1).rev() {
                position += index % axis.len * axis.stride;
                index /= axis.len;
            }
            position + axes.first().map_or(0, |axis| index * axis.stride)
        };
        for region in &mut out[first..] {
            let origin = position(region.here);
            let mut dims = std::mem::take(&mut region.dims);
            for dim in dims.iter_mut().filter(|dim| dim.len > 1) {
                dim.here = position(region.here + dim.here) - origin;
            }
            *region = Region { here: origin, there: region.there, dims }.normalised();
        }
        Continue(())
    }

    /// Whether `here % period` fails to be affine.
    fn carries(&self, period: i64) -> bool {
        let reach: i64 = self.dims.iter().map(|dim| (dim.len - 1) * (dim.here % period)).sum();
        self.here % period + reach >= period
    }

    /// Cuts the region into parts that do not carry. Dims before `from` already go round at most once.
    fn cut_carries(
        mut self,
        period: i64,
        from: usize,
        out: &mut Vec<Region>,
        most: usize,
    ) -> ControlFlow<()> {
        // A dim that goes round many times becomes two: whole laps, which leave the residue alone, and one lap.
        for index in from..self.dims.len() {
            let dim = self.dims[index];
            let residue = dim.here % period;
            let lap = period / gcd(residue, period);
            if residue == 0 || dim.len < 2 * lap {
                continue;
            }
            // Starting the laps on a boundary keeps rows whole.
            let lead = ((period - self.here % period) + residue - 1) / residue % lap;
            let laps = (dim.len - lead) / lap;
            let tail = lead + laps * lap;
            for (start, len) in [(0, lead), (tail, dim.len - tail)] {
                if len > 0 {
                    self.clone().narrowed(index, start, len).cut_carries(period, index + 1, out, most)?;
                }
            }
            self = self.narrowed(index, lead, lap);
            self.dims.push(Dim { len: laps, here: dim.here * lap, there: dim.there * lap });
        }
        self.dims.sort_unstable_by_key(|dim| -(dim.here % period));
        let cell = |key: i64| ((key / period + 1) * period, ());
        let origin = [self.here, self.there, self.here % period];
        cut_by_key(origin, &self.dims, &|dim| dim.here % period, &cell, &mut |(), part| {
            out.push(part);
            if out.len() > most { Break(()) } else { Continue(()) }
        })
    }

    fn narrowed(mut self, index: usize, start: i64, len: i64) -> Self {
        let dim = &mut self.dims[index];
        self.here += start * dim.here;
        self.there += start * dim.there;
        dim.len = len;
        self
    }

    /// Calls `visit(start, end)` for runs that cover `here` in a normalised region. Steps of 0 are skipped.
    pub fn for_each_run(&self, visit: &mut impl FnMut(i64, i64)) {
        let (dims, run) = self.runs();
        visit_runs(self.here, &dims, run, visit);
    }

    /// How many runs [`Region::for_each_run`] visits.
    pub fn run_count(&self) -> usize {
        self.runs().0.iter().map(|dim| dim.len as usize).product()
    }

    /// The dims that step from run to run, and the length of a run.
    fn runs(&self) -> (SmallVec<[Dim; 4]>, i64) {
        let mut dims: SmallVec<[Dim; 4]> = self.dims.iter().copied().filter(|dim| dim.here > 0).collect();
        let mut run = 1;
        while let Some(&dim) = dims.last().filter(|dim| dim.here == run) {
            dims.pop();
            run *= dim.len;
        }
        (dims, run)
    }
}

fn visit_runs(start: i64, dims: &[Dim], run: i64, visit: &mut impl FnMut(i64, i64)) {
    match dims.split_first() {
        None => visit(start, start + run),
        Some((dim, inner)) => (0..dim.len).for_each(|i| visit_runs(start + i * dim.here, inner, run, visit)),
    }
}

/// Cuts a box by the cells of a third affine function, the key, whose steps descend and are not negative.
/// `origin` is `[here, there, key]`.
fn cut_by_key<T, B>(
    origin: [i64; 3],
    dims: &[Dim],
    key_step: &impl Fn(&Dim) -> i64,
    cell: &impl Fn(i64) -> (i64, T),
    emit: &mut impl FnMut(T, Region) -> ControlFlow<B>,
) -> ControlFlow<B> {
    let Some((outer, inner)) = dims.split_first() else {
        return emit(cell(origin[2]).1, Region { here: origin[0], there: origin[1], dims: SmallVec::new() });
    };
    let reach: i64 = inner.iter().map(|dim| (dim.len - 1) * key_step(dim)).sum();
    let step = key_step(outer);
    let mut row = 0;
    while row < outer.len {
        let [here, there, key] =
            [origin[0] + row * outer.here, origin[1] + row * outer.there, origin[2] + row * step];
        let (end, tag) = cell(key);
        if key + reach >= end {
            cut_by_key([here, there, key], inner, key_step, cell, emit)?;
            row += 1;
            continue;
        }
        let fitting = if step == 0 { outer.len } else { (end - 1 - reach - key) / step + 1 };
        let len = fitting.min(outer.len - row);
        let dims = (len > 1).then_some(Dim { len, ..*outer }).into_iter().chain(inner.iter().copied());
        emit(tag, Region { here, there, dims: dims.collect() })?;
        row += len;
    }
    Continue(())
}

fn gcd(a: i64, b: i64) -> i64 {
    if a == 0 { b } else { gcd(b % a, a) }
}
