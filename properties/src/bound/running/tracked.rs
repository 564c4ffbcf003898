//! Tensors of bounded numbers, as a flat array of values and one of errors.

use rayon::prelude::*;

use crate::bound::{Bounded, Range};

/// The elements of one task. Smaller tensors stay on the calling thread.
pub(super) const TASK: usize = 1 << 15;

/// Values in row-major order, with their errors.
///
/// An error is infinite if there is no bound, and negated if the value may instead have overflowed to an infinity. So
/// whatever moves elements about can move values and errors alike, knowing nothing of either.
#[derive(Clone, Debug)]
pub struct Tracked {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The ideal values.
    pub values: Vec<f64>,
    /// None if all are 0.
    pub errors: Option<Vec<f64>>,
}

/// A borrowed [`Tracked`].
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    pub(super) shape: &'a [usize],
    pub(super) values: &'a [f64],
    pub(super) errors: Option<&'a [f64]>,
}

/// A run of elements to be written.
pub(super) struct Slots<'a> {
    pub(super) values: &'a mut [f64],
    pub(super) errors: &'a mut [f64],
}

impl Slots<'_> {
    #[inline]
    pub(super) fn set(&mut self, index: usize, x: Bounded) {
        self.values[index] = x.value;
        self.errors[index] = if matches!(x.range, Range::Inside) { x.error } else { -x.error };
    }
}

impl Tracked {
    /// Borrows it.
    pub fn view(&self) -> View<'_> {
        View::new(&self.shape, &self.values, self.errors.as_deref())
    }

    pub(crate) fn collect(shape: &[usize], elements: &[Bounded]) -> Self {
        Self::in_runs(shape.to_vec(), usize::MAX, |_, mut slots| {
            elements.iter().enumerate().for_each(|(index, &x)| slots.set(index, x));
        })
    }

    /// Calls `fill` on runs of `run` elements, with the index of each run's first.
    pub(super) fn in_runs(shape: Vec<usize>, run: usize, fill: impl Fn(usize, Slots) + Sync) -> Self {
        let len = shape.iter().product();
        let (mut values, mut errors) = (vec![0.0; len], vec![0.0; len]);
        if len > run {
            let runs = values.par_chunks_mut(run).zip(errors.par_chunks_mut(run)).enumerate();
            runs.for_each(|(index, (values, errors))| fill(index * run, Slots { values, errors }));
        } else if len > 0 {
            fill(0, Slots { values: &mut values, errors: &mut errors });
        }
        Self { shape, values, errors: errors.iter().any(|&error| error != 0.0).then_some(errors) }
    }

    /// `f` of the operands' elements, which broadcast to `shape`. A place beyond the operands holds 0.
    pub(super) fn zip(
        shape: &[usize],
        operands: &[View],
        f: impl Fn(&[Bounded; 3]) -> Bounded + Sync,
    ) -> Self {
        let (lengths, strides) = merged_axes(shape, operands);
        let (&width, outer) = lengths.split_last().expect("there is always an axis");
        Self::in_runs(shape.to_vec(), TASK, |start, mut slots| {
            let (mut done, mut elements) = (0, [Bounded::exact(0.0); 3]);
            while done < slots.values.len() {
                let (mut row, column) = ((start + done) / width, (start + done) % width);
                let steps = strides[outer.len()];
                let mut at = steps.map(|step| step * column);
                for (&length, strides) in outer.iter().zip(&strides).rev() {
                    at.iter_mut().zip(strides).for_each(|(at, stride)| *at += row % length * stride);
                    row /= length;
                }
                let end = slots.values.len().min(done + width - column);
                for index in done..end {
                    for (place, operand) in operands.iter().enumerate().take(elements.len()) {
                        elements[place] = operand.get(at[place]);
                        at[place] += steps[place];
                    }
                    slots.set(index, f(&elements));
                }
                done = end;
            }
        })
    }
}

/// The axes of `shape` and each operand's stride along them, with neighbours merged where all strides allow.
fn merged_axes(shape: &[usize], operands: &[View]) -> (Vec<usize>, Vec<[usize; 3]>) {
    let (mut lengths, mut strides, mut spans) = (vec![1], vec![[0; 3]], [1; 3]);
    for (back, &length) in shape.iter().rev().enumerate().filter(|&(_, &length)| length != 1) {
        let mut along = [0; 3];
        for (place, operand) in operands.iter().enumerate() {
            if operand.shape.iter().rev().nth(back).is_some_and(|&own| own != 1) {
                along[place] = spans[place];
                spans[place] *= length;
            }
        }
        if lengths[0] == 1 {
            (lengths[0], strides[0]) = (length, along);
        } else if strides[0].map(|stride| stride * lengths[0]) == along {
            lengths[0] *= length;
        } else {
            lengths.insert(0, length);
            strides.insert(0, along);
        }
    }
    (lengths, strides)
}

impl<'a> View<'a> {
    /// # Panics
    /// If the arrays do not have the shape's size.
    pub fn new(shape: &'a [usize], values: &'a [f64], errors: Option<&'a [f64]>) -> Self {
        let len: usize = shape.iter().product();
        assert!(
            values.len() == len && errors.is_none_or(|errors| errors.len() == len),
            "not of shape {shape:?}"
        );
        Self { shape, values, errors }
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Bounded {
        let Some(errors) = self.errors else { return Bounded::exact(self.values[index]) };
        let (value, error) = (self.values[index], errors[index]);
        let range =
            if error < 0.0 { Range::MayOverflow(f64::INFINITY.copysign(value)) } else { Range::Inside };
        Bounded { value, error: error.abs(), range }
    }

    #[inline]
    pub(crate) fn iter(self) -> impl Iterator<Item = Bounded> + Clone + 'a {
        (0..self.values.len()).map(move |index| self.get(index))
    }

    /// The length of the last axis.
    pub(super) fn width(self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// Calls `f` on each lane along the last axis, to fill a lane of `width` in the result.
    pub(super) fn map_lanes(self, width: usize, f: impl Fn(View, Slots) + Sync) -> Tracked {
        let (own, outer) = (self.width(), &self.shape[..self.shape.len().saturating_sub(1)]);
        let lanes_per_task = TASK.div_ceil(own.max(1));
        Tracked::in_runs([outer, &[width]].concat(), lanes_per_task * width, |start, slots| {
            let lanes = slots.values.chunks_mut(width).zip(slots.errors.chunks_mut(width));
            for (index, (values, errors)) in (start / width..).zip(lanes) {
                let part = |plane: &'a [f64]| &plane[index * own..][..own];
                f(View::new(&[own], part(self.values), self.errors.map(part)), Slots { values, errors });
            }
        })
    }
}
