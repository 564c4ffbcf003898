//! Poolings that are long in one respect.

use super::{Case, Pool};
use crate::data::Kind;
use crate::kernels::windows::{Long, Spatial};
use crate::large::{Family, HUGE, Stretch, Turn, VAST_TILE};

impl Pool {
    fn stretch(self, long: Long) -> impl Fn(&mut Case, Turn) {
        move |case, turn| {
            let mut sizes = [case.batch, case.channels];
            long.stretch(&mut case.axes, &mut sizes, turn);
            [case.batch, case.channels] = sizes;
            turn.dtype(&mut case.dtype);
            turn.exact(&mut case.data);
            if matches!(self, Self::Max | Self::MaxGradient) && !turn.every(3)
                || long == Long::Taps && self == Self::Max
            {
                // Among few values, the first maximum of a long window would always come early.
                case.data = case.data.with_kind(Kind::Moderate);
            }
            turn.tiles(&mut case.device.tiles);
            turn.tile_bytes(&mut case.tile_bytes);
            if long == Long::Taps && turn.every(2) {
                // One codelet then sees the whole window. On other turns it mostly arrives in slabs.
                case.tile_bytes = Some(VAST_TILE);
            }
        }
    }
}

impl Stretch for Pool {
    fn families(&self) -> Vec<Family<Case>> {
        let axes = [Long::Other(0), Long::Other(1), Long::Windows, Long::Taps, Long::Distances];
        let (windows, overlapping) = (self.stretch(Long::Windows), self.stretch(Long::Taps));
        let (planes, crowding) = (self.stretch(Long::Windows), self.stretch(Long::Taps));
        let others = [
            // The offset of a second channel, or of a second image, outgrows a u16.
            Family::new(1, HUGE, move |case: &mut Case, turn| {
                planes(case, turn);
                (case.batch, case.channels, case.tile_bytes) = (2, 2, Some(VAST_TILE));
            }),
            Family::new(1, 131_073..=132_000, move |case: &mut Case, turn| {
                windows(case, turn);
                case.tile_bytes = Some(VAST_TILE);
            }),
            // Hundreds of windows lie over one input.
            Family::new(2, 257..=280, move |case: &mut Case, turn| {
                overlapping(case, turn);
                (case.batch, case.channels, case.axes) = (1, 1, vec![Spatial::dense(turn.len, turn.len)]);
            }),
            // Neither one window's inputs nor the windows over one input fit a tile.
            Family::new(4, 8..=9, move |case: &mut Case, turn| {
                crowding(case, turn);
                (case.batch, case.channels) = (1, 1 + turn.number / 2);
                (case.axes, case.tile_bytes) = (vec![Spatial::dense(turn.len, turn.len); 2], Some(512));
            }),
        ];
        axes.into_iter().map(|long| Family::axis(self.stretch(long))).chain(others).collect()
    }
}
