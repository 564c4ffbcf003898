//! Marks that tell the compiler where ops are to run, and which of them to recompute.

use super::Model;

/// Placing ops.
impl Model {
    /// Runs `build`, and puts the ops that it adds on one of the [chips](super::Options::chips), counted from 0. Their
    /// gradients and their weights go with them. Once any op is marked, one without a mark joins the last op before it.
    /// On a single chip the marks are ignored.
    pub fn on_chip<T>(&mut self, chip: usize, build: impl FnOnce(&mut Self) -> T) -> T {
        self.marked(Some(chip), None, build)
    }

    /// Runs `build`, and has the backward pass work out the ops that it adds again, so that their results need not be
    /// kept. A result that a later forward op reads is kept all the same. Once any op is marked,
    /// [`Options::recompute`](super::Options::recompute) chooses no others.
    pub fn recomputed<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        self.marked(None, Some(self.ops.len() as u32), build)
    }

    /// Either or both. All ops of one `segment` are recomputed together, and one segment holds no other.
    pub(crate) fn marked<T>(
        &mut self,
        chip: Option<usize>,
        segment: Option<u32>,
        build: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = self.place;
        (self.place.chip, self.place.segment) = (chip.or(outer.chip), outer.segment.or(segment));
        let result = build(self);
        self.place = outer;
        result
    }
}
