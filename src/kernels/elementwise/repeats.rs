//! A broadcast operand that a tile receives once, and repeats as it reads.

use smallvec::SmallVec;

use crate::graph::{Region, Share};
use crate::kernels::lanes::{Lane, Numbers};
use crate::numeric::DType;
use crate::threshold::threshold;

/// Smaller repeats are written out on arrival, which takes less code.
const LEAST_BYTES_SAVED: usize = 1024;
/// A share with more pieces than this is too scattered to be worth describing.
const MOST_PATTERNS: usize = 32;
/// A pattern holds two offsets, and a count and two steps for each loop, as a move's descriptor does.
const PATTERN_BYTES: usize = 8;
const LOOP_BYTES: usize = 6;

/// For each place in a vertex's output, the element of an operand's field that belongs there.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Repeats(Vec<Pattern>);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Pattern {
    first: Step,
    /// Each with its count. The steps in `place` are positive, and the largest comes first.
    loops: SmallVec<[(i32, Step); 3]>,
}

/// A place in the output and an element of the field, or the distance to the next such pair.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Step {
    place: i32,
    element: i32,
}

impl Step {
    fn advanced(self, count: i32, step: Self) -> Self {
        Self { place: self.place + count * step.place, element: self.element + count * step.element }
    }
}

impl Repeats {
    /// What a share of an output of `shape` needs of an operand of shape `distinct`, and how it reads that. There is
    /// none if it would save little.
    pub fn plan(share: &Share, shape: &[usize], distinct: &[usize], dtype: DType) -> Option<(Share, Self)> {
        if distinct == shape || share.len * dtype.size() <= LEAST_BYTES_SAVED {
            return None;
        }
        let (held, readings) = share.without_repeats(shape, distinct, MOST_PATTERNS)?;
        let saved = share.len.saturating_sub(held.len);
        threshold!("elementwise_binary elementwise_select", saved * dtype.size() >= LEAST_BYTES_SAVED);
        let pattern = |reading: Region| {
            let Region { here, there, dims } = reading.swapped();
            let step = |place: i64, element: i64| Step { place: place as i32, element: element as i32 };
            let loops = dims.iter().map(|dim| (dim.len as i32, step(dim.here, dim.there))).collect();
            Pattern { first: step(here, there), loops }
        };
        (saved >= held.len && saved * dtype.size() >= LEAST_BYTES_SAVED)
            .then(|| (held, Self(readings.into_iter().map(pattern).collect())))
    }

    /// Whether the field is read as it stands.
    pub fn is_none(&self) -> bool {
        self.0.is_empty()
    }

    pub fn state_bytes(&self) -> usize {
        self.0.iter().map(|pattern| PATTERN_BYTES + LOOP_BYTES * pattern.loops.len()).sum()
    }

    /// How often an innermost loop starts.
    pub fn runs(&self) -> u64 {
        let runs = |pattern: &Pattern| {
            pattern.loops.iter().rev().skip(1).map(|&(count, _)| count as u64).product::<u64>()
        };
        self.0.iter().map(runs).sum()
    }

    /// Fills `out` with the operand's values for the places from `start` on.
    pub fn read<L: Lane>(&self, field: &Numbers, start: usize, out: &mut [L]) {
        threshold!("elementwise_binary", start > 0, self.0.len() > 1);
        for Pattern { first, loops } in &self.0 {
            read_loops(field, Step { place: first.place - start as i32, ..*first }, loops, out);
        }
    }
}

/// Places count from the start of `out`, and those outside it are passed over.
fn read_loops<L: Lane>(field: &Numbers, first: Step, loops: &[(i32, Step)], out: &mut [L]) {
    let (count, step, inner) = match *loops {
        [] => return read_run(field, first, 1, 0, out),
        [(count, Step { place: 1, element })] => return read_run(field, first, count, element, out),
        [(count, step), ref inner @ ..] => (count, step, inner),
    };
    let reach: i32 = inner.iter().map(|(count, step)| (count - 1) * step.place).sum();
    let rounds_before =
        |place: i32| (place.max(0) as u32).div_ceil(step.place as u32).min(count as u32) as i32;
    let rounds = rounds_before(-first.place - reach)..rounds_before(out.len() as i32 - first.place);
    for (round, from) in rounds.clone().map(|round| (round, first.advanced(round, step))) {
        match *inner {
            // The run before this one has already been widened.
            [(len, Step { place: 1, .. })]
                if step.element == 0 && round > rounds.start && from.place >= step.place =>
            {
                let (to, before) = (from.place as usize, (from.place - step.place) as usize);
                out.copy_within(before..before + (len as usize).min(out.len() - to), to);
            }
            [(len, Step { place: 1, element })] => read_run(field, from, len, element, out),
            _ => read_loops(field, from, inner, out),
        }
    }
}

/// Fills `len` neighbouring places with elements that lie `distance` apart.
#[inline]
fn read_run<L: Lane>(field: &Numbers, first: Step, len: i32, distance: i32, out: &mut [L]) {
    let (start, end) = (first.place.max(0), (first.place + len).min(out.len() as i32));
    if start >= end {
        return;
    }
    let (run, element) =
        (&mut out[start as usize..end as usize], first.element + (start - first.place) * distance);
    match distance {
        0 => run.fill(field.get(element as usize)),
        1 => L::read(field, element as usize, run),
        _ => {
            run.iter_mut().zip(0..).for_each(|(out, at)| *out = field.get((element + at * distance) as usize))
        }
    }
}
