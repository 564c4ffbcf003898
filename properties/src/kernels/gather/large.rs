//! Tables with many entries or columns, and many indices.

use tilewright::DType;

use super::{Case, Gather};
use crate::device::values;
use crate::large::{Family, Stretch, Turn, VAST_TILE};

impl Case {
    fn resize(&mut self, [entries, indices, columns]: [usize; 3], turn: Turn) {
        (self.entries, self.indices, self.stray) = (entries, vec![indices], None);
        (self.before, self.after) =
            if self.before.is_empty() { (vec![], vec![columns]) } else { (vec![columns], vec![]) };
        if entries as i128 > values::limits(self.index_type).1 {
            self.index_type = DType::U32;
        }
        turn.dtype(&mut self.dtype);
        turn.exact(&mut self.data);
        turn.tiles(&mut self.device.tiles);
        turn.tile_bytes(&mut self.tile_bytes);
    }
}

impl Stretch for Gather {
    fn families(&self) -> Vec<Family<Case>> {
        let columns = |case: &Case, turn: Turn| {
            let mut columns = [case.after.iter().product()];
            turn.thin(&mut columns);
            columns[0]
        };
        let mut families = vec![
            Family::indexed(move |case: &mut Case, turn| {
                case.resize([turn.len, 60, columns(case, turn)], turn);
                case.crowded = false;
            }),
            Family::axis(move |case: &mut Case, turn| {
                case.resize([1 + case.entries % 300, turn.len, columns(case, turn)], turn)
            }),
            Family::axis(|case: &mut Case, turn| case.resize([2, 2, turn.len], turn)),
            // One tile could hold more columns than a strip may have.
            Family::new(2, 4097..=9000, |case: &mut Case, turn| {
                case.resize([2, 3, turn.len], turn);
                (case.device.tiles, case.tile_bytes) = (1, Some(VAST_TILE));
            }),
            // Tiles share a strip, and each takes its share in pieces.
            Family::new(4, 600..=1100, |case: &mut Case, turn| {
                case.resize([turn.len, 300, 2], turn);
                (case.device.tiles, case.tile_bytes) = (2 + turn.number, Some(1024));
            }),
            // There are so many indices that it is the table which travels.
            Family::new(6, 2049..=4500, |case: &mut Case, turn| {
                case.resize([turn.len, 2 * turn.len, 1], turn);
                (case.device.tiles, case.tile_bytes) =
                    (12 + 8 * turn.number, Some(8192 << (turn.number % 3)));
            }),
        ];
        if *self == Self::Gradient {
            // A tile has no room for all its sums in f32, with the indices in one batch and in several.
            families.push(Family::new(2, 33_000..=34_000, |case: &mut Case, turn| {
                case.resize([turn.len, if turn.every(2) { 1000 } else { 5000 }, 8], turn);
                (case.device.tiles, case.tile_bytes, case.crowded) = (1, None, false);
            }));
        }
        families
    }
}
