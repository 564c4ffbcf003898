//! Tile memory that holds a symbol in each byte.

use crate::compile::ids::{DownloadId, UploadId};
use crate::compile::{Address, Image, Move, Stride, Transfer};

pub(super) type Symbol = u32;
pub(super) type Checked<T = ()> = Result<T, String>;

/// What memory holds before anything is written.
pub(super) const PRISTINE: Symbol = 0;
/// What dead memory holds. As an expectation, it accepts anything.
pub(super) const RUBBISH: Symbol = 1;

pub(super) struct Shadow<'a> {
    image: &'a Image,
    tiles: Vec<Vec<Symbol>>,
}

impl<'a> Shadow<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self { image, tiles: image.memory.data_bytes().map(|bytes| vec![PRISTINE; bytes]).collect() }
    }

    #[inline]
    pub fn bytes(&mut self, at: Address, len: usize) -> Checked<&mut [Symbol]> {
        let outside = || format!("{len} bytes at {} lie outside the memory of {}", at.offset, at.tile);
        let tile = self.tiles.get_mut(at.tile.index()).ok_or_else(outside)?;
        tile.get_mut(at.offset as usize..at.offset as usize + len).ok_or_else(outside)
    }

    pub fn apply(&mut self, planned: &Move<Address>) -> Checked {
        let (mut carried, run) = (Vec::new(), planned.run as usize);
        self.runs(planned, &mut |this, from, to| {
            let (from, to) = (shifted(planned.from, from), shifted(planned.to, to));
            // The symbols might still come out right, but the engine relies on the two sides being apart.
            if from.tile == to.tile && from.offset.abs_diff(to.offset) < planned.run {
                return Err(format!("a move on {} overlaps its own source", to.tile));
            }
            carried.clear();
            carried.extend_from_slice(this.bytes(from, run)?);
            this.bytes(to, run)?.copy_from_slice(&carried);
            Ok(())
        })
    }

    pub fn upload(&mut self, transfer: Transfer<UploadId>, buffer: &[Symbol]) -> Checked {
        for planned in transfer.moves.of(&self.image.code.uploads) {
            self.runs(planned, &mut |this, from, to| {
                let source =
                    buffer.get(buffer_range(planned.from, from, planned.run)).ok_or("an upload overruns")?;
                this.bytes(shifted(planned.to, to), source.len())?.copy_from_slice(source);
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn download(&mut self, transfer: Transfer<DownloadId>) -> Checked<Vec<Symbol>> {
        let mut buffer = vec![RUBBISH; transfer.bytes];
        for planned in transfer.moves.of(&self.image.code.downloads) {
            self.runs(planned, &mut |this, from, to| {
                let target =
                    buffer.get_mut(buffer_range(planned.to, to, planned.run)).ok_or("a download overruns")?;
                target.copy_from_slice(this.bytes(shifted(planned.from, from), target.len())?);
                Ok(())
            })?;
        }
        Ok(buffer)
    }

    /// Visits the distance of each run from the move's source and destination.
    fn runs<F, T>(
        &mut self,
        planned: &Move<F, T>,
        visit: &mut impl FnMut(&mut Self, i64, i64) -> Checked,
    ) -> Checked {
        self.runs_from(0, 0, planned.strides.of(&self.image.code.strides), visit)
    }

    fn runs_from(
        &mut self,
        from: i64,
        to: i64,
        strides: &[Stride],
        visit: &mut impl FnMut(&mut Self, i64, i64) -> Checked,
    ) -> Checked {
        let Some((outer, inner)) = strides.split_first() else { return visit(self, from, to) };
        (0..i64::from(outer.count)).try_for_each(|i| {
            self.runs_from(from + i * i64::from(outer.from), to + i * i64::from(outer.to), inner, visit)
        })
    }
}

fn shifted(at: Address, bytes: i64) -> Address {
    Address { offset: (i64::from(at.offset) + bytes) as u32, ..at }
}

fn buffer_range(start: u32, shift: i64, run: u32) -> std::ops::Range<usize> {
    let start = (i64::from(start) + shift) as u32 as usize;
    start..start + run as usize
}
