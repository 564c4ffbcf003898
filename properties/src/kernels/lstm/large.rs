//! Long histories, large batches and wide layers.

use tilewright::kernels::LstmCell;

use super::{Case, Lstm, Pass};
use crate::Float;
use crate::data::Kind;
use crate::large::{Family, LONG, LONGER, Stretch, Turn};

impl Lstm {
    /// `sizes` gives the steps, the batch, the inputs and the hidden units for a length.
    fn stretch(&self, sizes: fn(usize) -> [usize; 4]) -> impl Fn(&mut Case, Turn) + use<> {
        let pass = self.pass;
        move |case, turn| {
            [case.steps, case.batch, case.inputs, case.hidden] = sizes(turn.len);
            // The usual activations keep a long history finite.
            let (own, mut cell) = (case.cell, LstmCell::default());
            (cell.gate_order, cell.coupled, cell.reverse) = (own.gate_order, own.coupled, own.reverse);
            (case.cell, case.partials, case.gradients[0]) = (cell, Float::F32, true);
            // An update's sums run over every step and row.
            case.data = case.data.with_kind(if pass == Pass::Update { Kind::Exact } else { Kind::Unit });
            if turn.every(2) {
                (case.lengths, case.splits) = (None, None);
            }
            turn.float(&mut case.dtype);
            turn.tiles(&mut case.device.tiles);
        }
    }
}

impl Stretch for Lstm {
    fn families(&self) -> Vec<Family<Case>> {
        if self.pass == Pass::Training {
            return vec![Family::new(2, 257..=300, self.stretch(|batch| [2, batch, 1, 2]))];
        }
        let (steps, slabs) = (self.stretch(|steps| [steps, 2, 1, 2]), self.stretch(|batch| [2, batch, 1, 4]));
        let history = move |case: &mut Case, turn: Turn| {
            steps(case, turn);
            case.device.tiles = case.device.tiles.min(4);
            if !turn.every(2) {
                case.lengths = Some(super::case::Lengths::PerRow);
            }
        };
        vec![
            Family::new(4, 1000..=1100, history).and(1, 2049..=2100),
            Family::new(4, LONG, self.stretch(|batch| [2, batch, 1, 2])),
            // A tile's rows are more than one slab.
            Family::new(2, 2049..=2100, move |case: &mut Case, turn| {
                slabs(case, turn);
                (case.device.tiles, case.lengths, case.splits) = (1, None, None);
            }),
            Family::new(2, LONG, self.stretch(|inputs| [2, 2, inputs, 1])).and(2, LONGER),
            Family::new(2, 257..=260, self.stretch(|hidden| [2, 1, 1, hidden])),
        ]
    }
}
