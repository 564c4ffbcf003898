//! Convolutions that are long in one respect, and ones that cross a tile's blocks in each combination.

use super::{Case, Conv};
use crate::Float;
use crate::device::{Device, values};
use crate::kernels::windows::{Long, Spatial};
use crate::large::{Family, Stretch, Turn, VAST_TILE, exact_partials};

fn stretch(long: Long) -> impl Fn(&mut Case, Turn) {
    move |case, turn| {
        let mut sizes = [case.batch, case.groups, case.channels, case.filters];
        long.stretch(&mut case.axes, &mut sizes, turn);
        [case.batch, case.groups, case.channels, case.filters] = sizes;
        if long != Long::Windows || turn.is_huge() {
            case.input_dilation = [1; 3];
        }
        // Long sums of whole numbers are exact only in f32.
        case.partials = Float::F32;
        turn.float(&mut case.dtype);
        turn.exact(&mut case.data);
        turn.tiles(&mut case.device.tiles);
        turn.tile_bytes(&mut case.tile_bytes);
    }
}

impl Case {
    /// All on one tile. Every other turn has too little memory for one pass, and two of every six have two groups.
    fn crowd(&mut self, [positions, channels, filters]: [usize; 3], turn: Turn) {
        (self.batch, self.groups, self.channels, self.filters) =
            (1, 1 + turn.number % 6 / 4, channels, filters);
        (self.axes, self.input_dilation, self.device.tiles) = (vec![Spatial::dense(positions, 1)], [1; 3], 1);
        let elements = self.groups * (positions * channels + channels * filters + positions * filters);
        self.tile_bytes = (!turn.every(2)).then_some(elements * values::dtype(self.dtype).size() * 9 / 4);
        self.partials = exact_partials(self.partials, channels);
        turn.exact(&mut self.data);
    }
}

impl Stretch for Conv {
    fn families(&self) -> Vec<Family<Case>> {
        let axes = (0..4).map(Long::Other).chain([Long::Windows, Long::Distances]);
        let mut families: Vec<_> = axes.map(|long| Family::axis(stretch(long))).collect();
        families.push(match self {
            // Every input meets every tap, so the work is their square.
            Self::DataGradient => Family::new(2, 257..=300, stretch(Long::Taps)),
            _ => Family::axis(stretch(Long::Taps)),
        });
        if let Self::DataGradient = self {
            // Under a wide filter, the weights and the gradient change places.
            families.push(Family::new(8, 257..=280, |case: &mut Case, turn| {
                let own = case.axes[0];
                stretch(Long::Taps)(case, turn);
                let spacing = 1 + turn.number / 6;
                (case.axes, case.input_dilation) = (vec![own.widened(turn.len, spacing)], [spacing; 3]);
                [case.batch, case.groups, case.channels, case.filters] = [1, 1, 1, 1];
                *[&mut case.batch, &mut case.groups, &mut case.channels, &mut case.filters]
                    [turn.number % 4] = 2;
            }));
        }
        // The gradients run the same codelet.
        if let Self::Forward = self {
            families.extend([
                Family::new(12, 97..=200, |case: &mut Case, turn| {
                    case.crowd([turn.len, 96, [16, 3, 2][turn.number % 3]], turn)
                }),
                Family::new(12, 65..=140, |case: &mut Case, turn| case.crowd([3, 96, turn.len], turn)),
                Family::new(4, 97..=110, |case: &mut Case, turn| case.crowd([turn.len, 2, 70], turn)),
                // Many positions and filters leave the planner only the terms to take in passes.
                Family::new(4, 97..=110, |case: &mut Case, turn| {
                    case.crowd([turn.len, 600, 48], turn);
                    case.tile_bytes = Some(turn.len * 600 * values::dtype(case.dtype).size() * 9 / 4);
                }),
                // More terms than the codelet takes at once, so that several groups resume.
                Family::new(4, 4097..=4400, |case: &mut Case, turn| {
                    case.crowd([2, turn.len, 2], turn);
                    (case.groups, case.tile_bytes) = (2, Some(VAST_TILE));
                }),
                Family::new(3, 1025..=2100, |case: &mut Case, turn| {
                    case.crowd([1, turn.len, 50], turn);
                    case.tile_bytes = Some(VAST_TILE);
                }),
                // A filter nearly as wide as its input, whose own layout then cannot follow the outputs.
                Family::new(2, 2600..=4000, |case: &mut Case, turn| {
                    case.crowd([2, 1, 1], turn);
                    (case.axes, case.tile_bytes) = (vec![Spatial::dense(2, turn.len)], None);
                    (case.dtype, case.partials) = (Float::F32, Float::F32);
                    case.device = Device::preferred(1 + 3 * turn.number);
                }),
                // Depthwise, with enough groups on a tile to fill the host's vectors.
                Family::new(16, 8..=40, |case: &mut Case, turn| {
                    (case.groups, case.channels, case.filters) = (turn.len, 1, 1);
                    (case.partials, case.tile_bytes) = (Float::F32, None);
                    case.device.tiles = 1 + turn.number % 2;
                }),
            ]);
        }
        families
    }
}
