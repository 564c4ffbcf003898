//! Padding, composed of views.

use crate::error::Result;
use crate::model::{Model, TensorId};

/// What [`Model::pad`] fills with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// This tensor of one element.
    Value(TensorId),
    /// The nearest element.
    Edge,
    /// The elements mirrored about the edge, which is not repeated.
    Reflect,
    /// The elements from the other end.
    Wrap,
}

impl Model {
    /// Lengthens each axis by a number of elements before and after it. The padding may be longer than the
    /// axis.
    pub fn pad(&mut self, x: TensorId, pads: &[(usize, usize)], padding: Padding) -> Result<TensorId> {
        let mut padded = self.ty(x)?;
        if pads.len() != padded.rank() {
            return Err(self.refuse("Pad", &[x], format!("there are pads for {} axes", pads.len())));
        }
        for (len, &(before, after)) in padded.shape.iter_mut().zip(pads) {
            if *len == 0 && (before, after) != (0, 0) && !matches!(padding, Padding::Value(_)) {
                return Err(self.refuse("Pad", &[x], "an empty axis has no element to pad with"));
            }
            *len = len.saturating_add(before).saturating_add(after);
        }
        padded.check_size()?;
        let mut y = x;
        for (axis, &(before, after)) in pads.iter().enumerate().filter(|(_, pads)| **pads != (0, 0)) {
            y = self.pad_axis(y, axis, before, after, padding)?;
        }
        if y == x { self.identity(x) } else { Ok(y) }
    }

    fn pad_axis(
        &mut self,
        x: TensorId,
        axis: usize,
        before: usize,
        after: usize,
        padding: Padding,
    ) -> Result<TensorId> {
        let len = self.shape(x)?[axis];
        let period = match padding {
            Padding::Reflect if len > 2 => {
                let way_back = self.slice_step(x, axis, len - 2, len - 2, -1)?;
                self.concat(&[x, way_back], axis)?
            }
            _ => x,
        };
        let side = |model: &mut Self, count: usize, edge: usize, start: isize| -> Result<Option<TensorId>> {
            let mut shape = model.ty(x)?.shape;
            shape[axis] = count;
            let filler = match padding {
                _ if count == 0 => return Ok(None),
                Padding::Value(value) => model.reshaped(value, &[])?,
                Padding::Edge => model.slice(x, axis, edge..edge + 1)?,
                Padding::Reflect | Padding::Wrap => model.cycle(period, axis, start, count)?,
            };
            model.stretched(filler, &shape).map(Some)
        };
        let ahead = side(self, before, 0, -(before as isize))?;
        let behind = side(self, after, len.saturating_sub(1), len as isize)?;
        self.concat(&[ahead, Some(x), behind].into_iter().flatten().collect::<Vec<_>>(), axis)
    }

    /// `count` indices, from `start` on, of an axis that repeats for ever in both directions.
    fn cycle(&mut self, period: TensorId, axis: usize, start: isize, count: usize) -> Result<TensorId> {
        let mut shape = self.ty(period)?.shape;
        let start = start.rem_euclid(shape[axis] as isize) as usize;
        let rounds = (start + count).div_ceil(shape[axis]);
        let mut repeated = period;
        if rounds > 1 {
            let with_rounds = |rounds| [&shape[..axis], &[rounds], &shape[axis..]].concat();
            repeated = self.reshape(period, &with_rounds(1))?;
            repeated = self.expand(repeated, &with_rounds(rounds))?;
            shape[axis] *= rounds;
            repeated = self.reshape(repeated, &shape)?;
        }
        self.slice(repeated, axis, start..start + count)
    }
}
