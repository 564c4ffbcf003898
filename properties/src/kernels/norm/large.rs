//! Normalisations of many rows, channels or terms.

use super::{Case, Norm};
use crate::large::{Family, Stretch, Turn, VAST_TILE};

impl Case {
    fn settle(&mut self, turn: Turn) {
        // Whole numbers often have no variance.
        self.epsilon = 0.1;
        turn.float(&mut self.dtype);
        turn.exact(&mut self.data);
        turn.device(&mut self.device);
        turn.tile_bytes(&mut self.tile_bytes);
    }

    /// Makes one of a batch's three kinds of axis long.
    fn stretch_batch(&mut self, axis: usize, turn: Turn) {
        let mut sizes = [self.outer[0], self.outer[1], self.inner.iter().product()];
        turn.along(axis, &mut sizes);
        let [batch, channels, area] = sizes;
        (self.outer, self.inner) = (vec![batch, channels], Vec::from_iter((area > 1).then_some(area)));
        // By its own statistics, a lone value comes out as the bias.
        self.training = batch * area > 1 && (self.training || turn.is_huge());
        self.settle(turn);
    }
}

impl Stretch for Norm {
    fn families(&self) -> Vec<Family<Case>> {
        if self.of_layer() {
            let rows = Family::axis(|case: &mut Case, turn| {
                let mut len = [case.inner.iter().product()];
                turn.thin(&mut len);
                (case.outer, case.inner) = (vec![turn.len], vec![len[0].max(2)]);
                case.settle(turn);
            });
            let terms = Family::axis(|case: &mut Case, turn| {
                turn.thin(&mut case.outer);
                case.inner = vec![turn.len];
                case.settle(turn);
                if turn.every(2) {
                    case.tile_bytes = Some(VAST_TILE);
                }
            });
            // Rows in segments of more than a chunk, several to a tile.
            let segments = Family::new(2, 2049..=4500, |case: &mut Case, turn| {
                (case.outer, case.inner) = (vec![2], vec![turn.len]);
                case.settle(turn);
                (case.device.tiles, case.tile_bytes) = (3, Some(1 << 16));
            });
            return vec![rows, terms.and(1, 40_000..=65_536), segments];
        }
        let axes =
            (0..3).map(|axis| Family::axis(move |case: &mut Case, turn| case.stretch_batch(axis, turn)));
        // Neighbours in memory are then neighbouring channels.
        let flat = Family::new(6, 513..=1100, |case: &mut Case, turn| {
            (case.outer, case.inner, case.training) = (vec![1 + turn.number % 3, turn.len], vec![], false);
            case.settle(turn);
            case.device.tiles = 1;
        });
        axes.chain([flat]).collect()
    }
}
