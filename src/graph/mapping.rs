//! Which tile holds each element.

use std::ops::Range;

use super::{Graph, Region, Tensor, VariableId};
use crate::error::{Error, Result};
use crate::numeric::DType;
use crate::target::{Target, TileId};

/// The host memory for one interval of a mapping, and for the block that the compiler makes of it.
pub(super) const INTERVAL_BYTES: usize = 80;

/// How [`Graph::map_linearly_with`] cuts a tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Linear {
    grain: Option<usize>,
    minimum: Option<usize>,
    first_tile: usize,
}

impl Linear {
    /// Cuts only at multiples of this many elements. The default is one vector.
    pub fn grain(self, elements: usize) -> Self {
        Self { grain: Some(elements.max(1)), ..self }
    }

    /// Uses fewer tiles rather than give one less than this. The default is the elements in 128 bytes.
    pub fn minimum(self, elements: usize) -> Self {
        Self { minimum: Some(elements), ..self }
    }

    /// Starts at this tile instead of tile 0, and wraps round.
    pub fn first_tile(self, tile: TileId) -> Self {
        Self { first_tile: tile.index(), ..self }
    }

    /// The consecutive ranges of `len` elements that go to each tile.
    pub(crate) fn cut(
        self,
        target: Target,
        dtype: DType,
        len: usize,
    ) -> impl ExactSizeIterator<Item = (TileId, Range<usize>)> {
        let grain = self.grain.unwrap_or(target.vector_width(dtype)).min(len.max(1));
        let minimum = self.minimum.unwrap_or(128 / dtype.size());
        let grains = len.div_ceil(grain);
        let mut per_tile = grains.div_ceil(target.tiles()).max(1);
        if minimum > 0 {
            per_tile = per_tile.max(grains.div_ceil((grains / minimum.div_ceil(grain)).max(1)));
        }
        let used = grains.div_ceil(per_tile);
        let boundary = move |i: usize| (i * grains / used * grain).min(len);
        (0..used)
            .map(move |i| (TileId::new((self.first_tile + i) % target.tiles()), boundary(i)..boundary(i + 1)))
    }
}

impl Graph {
    /// Puts every element of the view on one tile. A later mapping replaces an earlier one.
    pub fn map_to_tile(&mut self, tensor: &Tensor, tile: TileId) -> Result<()> {
        self.map_ranges(tensor, [(tile, 0..tensor.len())])
    }

    /// Spreads the view evenly, in row-major order, from tile 0.
    pub fn map_linearly(&mut self, tensor: &Tensor) -> Result<()> {
        self.map_linearly_with(tensor, Linear::default())
    }

    /// [`Graph::map_linearly`] with another grain, minimum or first tile.
    pub fn map_linearly_with(&mut self, tensor: &Tensor, linear: Linear) -> Result<()> {
        self.check_tile(TileId::new(linear.first_tile))?;
        self.map_ranges(tensor, linear.cut(self.target, tensor.dtype(), tensor.len()))
    }

    /// Maps linearly over the emptiest tiles.
    pub(crate) fn spread(&mut self, tensor: &Tensor) -> Result<()> {
        let ranges = self.spread_ranges(Linear::default(), tensor.dtype(), tensor.len());
        self.map_ranges(tensor, ranges)
    }

    /// Cuts `len` elements linearly over the emptiest tiles.
    pub(crate) fn spread_ranges(
        &mut self,
        linear: Linear,
        dtype: DType,
        len: usize,
    ) -> Vec<(TileId, Range<usize>)> {
        let ranges = linear.cut(self.target, dtype, len);
        let tiles = self.deal_tiles(ranges.len());
        ranges.enumerate().map(|(number, (_, range))| (tiles.tile(number), range)).collect()
    }

    /// Maps ranges of the view's row-major indices.
    pub(crate) fn map_ranges(
        &mut self,
        tensor: &Tensor,
        ranges: impl IntoIterator<Item = (TileId, Range<usize>)>,
    ) -> Result<()> {
        self.check_tensor(tensor)?;
        for (tile, range) in ranges {
            self.check_tile(tile)?;
            if range.is_empty() {
                continue;
            }
            tensor.resolve(Region::run(range.start, 0, range.len()), |variable, region| {
                if self.budget.spend(region.run_count().saturating_mul(INTERVAL_BYTES)).is_ok() {
                    let variable = &mut self.variables[variable.index()];
                    region.for_each_run(&mut |start, end| {
                        self.ledger.assign(variable, start as u32..end as u32, tile)
                    });
                }
            })?;
            self.budget.check(0)?;
        }
        Ok(())
    }

    /// The tile of the element with this row-major index.
    pub fn tile_of(&self, tensor: &Tensor, index: usize) -> Result<TileId> {
        self.check_tensor(tensor)?;
        let outside = || Error::shape("tile of an element", format!("{tensor:?} has no element {index}"));
        let (id, element) = tensor.locate(index..tensor.len()).next().ok_or_else(outside)?;
        self.variable(id).mapping.get(&(element as u32)).copied().ok_or_else(|| self.unmapped(id, element))
    }

    pub(crate) fn unmapped(&self, variable: VariableId, element: usize) -> Error {
        Error::Unmapped { variable: self.variable(variable).name.clone(), element }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn linear_mapping_gives_the_documented_shares() {
        let target = Target::mk2().with_tiles(4).unwrap();
        let shares =
            |len| Linear::default().cut(target, DType::F32, len).map(|(_, r)| r.len()).collect::<Vec<_>>();
        assert_eq!(shares(784), [196; 4]);
        assert_eq!(shares(70), [34, 36]);
        assert_eq!(shares(10), [10]);
        assert!(shares(0).is_empty());
    }
}
