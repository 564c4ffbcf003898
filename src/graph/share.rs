//! The part of a tensor that one vertex takes.

use super::Region;
use super::region::{Axis, Dim};
use crate::target::TileId;

/// The elements of a tensor that lie on one tile, in the order in which they are stored.
#[derive(Clone, Debug)]
pub(crate) struct Share {
    pub tile: TileId,
    pub len: usize,
    /// `here` is the row-major index in the tensor, and `there` the place in the share.
    pub(super) regions: Vec<Region>,
}

impl Share {
    pub(super) fn empty(tile: TileId) -> Self {
        Self { tile, len: 0, regions: Vec::new() }
    }

    /// Adds a region of storage (`here`) with its tensor indices (`there`), packed densely in storage order.
    pub(super) fn append(&mut self, stored: &Region) {
        self.regions.push(stored.clone().flipped().packed(self.len).normalised());
        self.len += stored.len();
    }

    /// The share in consecutive runs of at most `most` elements.
    pub fn pieces(&self, most: usize) -> Vec<Self> {
        if self.len <= most {
            return vec![self.clone()];
        }
        let (mut pieces, most) = (vec![Self::empty(self.tile); self.len.div_ceil(most)], most as i64);
        for region in &self.regions {
            region.clone().swapped().cut(
                |place| ((place / most + 1) * most, place / most),
                |number, mut part| {
                    part.here -= number * most;
                    let piece = &mut pieces[number as usize];
                    piece.len += part.len();
                    piece.regions.push(part.swapped());
                },
            );
        }
        pieces
    }

    /// With the tensor viewed as three axes of these lengths: regions that give each element's index along the
    /// middle one (`here`), and its place in the share (`there`).
    pub fn coordinates(&self, shape: [usize; 3]) -> Vec<Region> {
        self.broadcast_from(&shape, &[1, shape[1], 1], usize::MAX).expect("there is no limit")
    }

    /// For a tensor of `shape` that repeats one of shape `distinct`, of the same rank: a share of the latter with all
    /// that this one needs, and regions that give each element's place in that share (`here`) and in this one
    /// (`there`). It gives up rather than list more than `most` regions.
    pub fn without_repeats(
        &self,
        shape: &[usize],
        distinct: &[usize],
        most: usize,
    ) -> Option<(Self, Vec<Region>)> {
        let mut readings = self.broadcast_from(shape, distinct, most)?;
        let first = readings.iter().map(|region| region.here).min()?;
        let span = (readings.iter().map(Region::last).max()? + 1 - first) as usize;
        let moving = |region: &Region| Region {
            dims: region.dims.iter().copied().filter(|dim| dim.here > 0).collect(),
            ..*region
        };
        if span <= readings.iter().map(|region| moving(region).len()).sum() {
            readings.iter_mut().for_each(|region| region.here -= first);
            let regions = vec![Region::run(first as usize, 0, span)];
            return Some((Self { tile: self.tile, len: span, regions }, readings));
        }
        let mut held = Self::empty(self.tile);
        for reading in &mut readings {
            let packed = moving(reading).packed(held.len);
            // The dims that repeat come last, and stay as they are.
            reading.here = packed.there;
            reading
                .dims
                .iter_mut()
                .zip(&packed.dims)
                .for_each(|(dim, to)| *dim = Dim { here: to.there, ..*dim });
            held.len += packed.len();
            held.regions.push(packed.normalised());
        }
        Some((held, readings))
    }

    /// Normalised regions with each element's row-major index in `distinct` (`here`), and its place (`there`).
    fn broadcast_from(&self, shape: &[usize], distinct: &[usize], most: usize) -> Option<Vec<Region>> {
        let (mut axes, mut step) = (Vec::<Axis>::new(), 1);
        for (&len, &own) in shape.iter().zip(distinct).rev().filter(|&(&len, _)| len > 1) {
            let (len, stride) = (len as i64, if own == 1 { 0 } else { step });
            match axes.last_mut() {
                Some(inner) if stride == inner.stride * inner.len => inner.len *= len,
                _ => axes.push(Axis { len, stride }),
            }
            step *= own as i64;
        }
        axes.reverse();
        let mut regions = Vec::new();
        for region in &self.regions {
            region.clone().through(0, &axes, &mut regions, most).continue_value()?;
        }
        (regions.len() <= most).then_some(regions)
    }
}
