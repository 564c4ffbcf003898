//! Many rows, and many classes.

use tilewright::DType;

use super::{Case, Loss};
use crate::data::Kind;
use crate::device::values;
use crate::large::{Family, Stretch, Turn};

impl Case {
    fn stretch(&mut self, axis: usize, turn: Turn) {
        let mut sizes = [self.batch, self.classes];
        turn.along(axis, &mut sizes);
        [self.batch, self.classes] = sizes.map(|size| size.max(2));
        // The counter starts where f32 no longer holds it.
        (self.bad_row, self.counter) = (None, Some((1 << 24) + self.counter.unwrap_or(0)));
        self.masks &= !turn.is_huge();
        if self.classes as i128 > values::limits(self.label_type).1 {
            self.label_type = DType::I32;
        }
        // Among whole numbers, the first maximum of a long row would always come early.
        self.data = self.data.with_kind(if turn.every(2) { Kind::Moderate } else { Kind::Exact });
        turn.float(&mut self.dtype);
        turn.device(self.device.get_or_insert_default());
    }
}

impl Stretch for Loss {
    fn families(&self) -> Vec<Family<Case>> {
        let family = |axis| Family::indexed(move |case: &mut Case, turn| case.stretch(axis, turn));
        // Rows in segments of more than a chunk, several to a tile.
        let segments = Family::new(4, 4097..=4500, |case: &mut Case, turn| {
            case.stretch(1, turn);
            let device = case.device.get_or_insert_default();
            (case.batch, device.tiles, device.memory_budget) = (3, 3, Some(1 << 16));
        });
        vec![family(0), family(1).and(8, 513..=1100), segments]
    }
}
