//! Long rows, and many rows.

use super::{Case, Softmax};
use crate::data::Kind;
use crate::large::{Family, Stretch, Turn, VAST_TILE};

impl Case {
    fn settle(&mut self, turn: Turn) {
        // In a flat row every term counts, and in a steep one the maximum does.
        self.data = self.data.with_kind(if turn.number % 3 == 2 { Kind::Moderate } else { Kind::Exact });
        turn.float(&mut self.dtype);
        turn.tiles(&mut self.device.tiles);
    }
}

impl Stretch for Softmax {
    fn families(&self) -> Vec<Family<Case>> {
        let terms = Family::axis(|case: &mut Case, turn| {
            case.axis = turn.along_any(&mut case.shape);
            case.tile_bytes = if turn.every(2) { Some(VAST_TILE) } else { (!turn.is_huge()).then_some(4096) };
            case.settle(turn);
        });
        let rows = Family::axis(|case: &mut Case, turn| {
            let mut len = [case.shape[case.axis]];
            turn.thin(&mut len);
            (case.shape, case.axis) = (vec![turn.len; 2], case.axis % 2);
            case.shape[case.axis] = len[0].max(2);
            case.settle(turn);
        });
        // Rows in segments of more than a chunk, several to a tile.
        let segments = Family::new(4, 2049..=4500, |case: &mut Case, turn| {
            (case.shape, case.axis, case.log) = (vec![2, turn.len], 1, turn.every(2));
            case.settle(turn);
            (case.device.tiles, case.tile_bytes) = (3, Some(1 << 16));
        });
        vec![terms.and(1, 131_073..=132_000), rows, segments]
    }
}
