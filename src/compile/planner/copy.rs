//! Plans a copy between two views. Each tile fetches what it is to hold.

use super::{Effects, Planner};
use crate::compile::Span;
use crate::compile::ids::{BlockId, StepId};
use crate::compile::placement::Slot;
use crate::error::Result;
use crate::graph::{Region, Tensor};

/// Elements that go from one block (`there`) to another (`here`).
struct Piece {
    from: BlockId,
    to: BlockId,
    region: Region,
}

impl Planner<'_> {
    pub(super) fn copy(&mut self, from: &Tensor, to: &Tensor) -> Result<StepId> {
        self.graph.check_tensor(from)?;
        self.graph.check_writable("copy", to)?;
        let effects = Effects::default().reading(from)?.writing(to)?;
        let same_variable = effects.0.values().any(|effect| effect.reads && effect.written > 0);
        let staged = same_variable && to.overlaps(from);

        let mut pieces = self.pieces(from, to)?;
        pieces.sort_by_key(|piece| self.plan.placement.tile(piece.to));
        let tiles: Vec<_> = pieces.iter().map(|piece| self.plan.placement.tile(piece.to)).collect();
        let mut pieces = pieces.into_iter();
        let size = to.dtype().size();
        let mut step = self.begin_step();
        for tile in tiles.chunk_by(|a, b| a == b) {
            let mut buffers = self.begin_buffers(tile[0]);
            let first = self.plan.code.moves.next_key();
            let mut arrivals = Vec::new();
            for Piece { from, to, mut region } in pieces.by_ref().take(tile.len()) {
                let mut to = Slot { block: to, offset: 0 };
                if staged {
                    let buffer = self.take_buffer(&mut buffers, region.len() * size);
                    arrivals.push((buffer, to, region.packed(0)));
                    (to, region) = (buffer, region.flipped().packed(0).swapped());
                }
                step.work +=
                    self.add_move(Slot { block: from, offset: 0 }, to, region, size, &mut step.inward);
            }
            let gather = Span::since(first, &self.plan.code.moves);
            for (buffer, to, region) in arrivals {
                step.work += self.add_move(buffer, to, region.normalised(), size, &mut step.outward);
            }
            let scatter = Span::since(gather.end, &self.plan.code.moves);
            self.add_task(buffers, gather, Span::default(), scatter);
        }
        let (action, cycles) = self.end_tasks(step, staged);
        let name =
            self.label.copies.map_or_else(|| format!("copy to {}", self.graph.name_of(to)), String::from);
        Ok(self.finish_step(name, action, cycles, effects))
    }

    fn pieces(&self, from: &Tensor, to: &Tensor) -> Result<Vec<Piece>> {
        let placement = &self.plan.placement;
        let (mut pieces, mut destinations) = (Vec::new(), Vec::new());
        for (variable, region) in to.regions()? {
            placement.cut(variable, region, |block, part| destinations.push((block, part)));
            for (to, destination) in destinations.drain(..) {
                let mut room = Ok(());
                from.resolve(destination.swapped(), |variable, source| {
                    if room.is_ok() {
                        placement.cut(variable, source, |from, part| {
                            pieces.push(Piece { from, to, region: part.swapped() })
                        });
                        room = self.check_budget(size_of_val(&pieces[..]));
                    }
                })?;
                room?;
            }
        }
        Ok(pieces)
    }
}
