//! One id type for each table of an executable, and ranges of those ids.

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident => $prefix:literal,)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(u32);
        entity_impl!($name, $prefix);
    )+};
}

ids! {
    /// An op of the control program.
    ControlId => "control",
    StepId => "step",
    TaskId => "task",
    VertexId => "vertex",
    CodeletId => "codelet",
    FieldId => "field",
    /// A move from tile to tile.
    MoveId => "move",
    /// A move onto the chip.
    UploadId => "upload",
    /// A move off the chip.
    DownloadId => "download",
    StrideId => "stride",
    /// A piece of one tile's memory.
    BlockId => "block",
    /// A variable or a step, as what blocks belong to.
    OwnerId => "owner",
}

impl BlockId {
    /// In no table.
    pub const NONE: Self = Self(u32::MAX);
}

/// Consecutive entries of the table that `I` indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span<I> {
    pub start: I,
    pub end: I,
}

impl<I: EntityRef> Default for Span<I> {
    fn default() -> Self {
        Self { start: I::new(0), end: I::new(0) }
    }
}

impl<I: EntityRef> Span<I> {
    /// What has been added to `table` since `start` was its next id.
    pub fn since<T>(start: I, table: &PrimaryMap<I, T>) -> Self {
        Self { start, end: table.next_key() }
    }

    /// Adds `entries` to `table`, and gives their place.
    pub fn append<T>(table: &mut PrimaryMap<I, T>, entries: impl IntoIterator<Item = T>) -> Self {
        let start = table.next_key();
        table.extend(entries);
        Self::since(start, table)
    }

    #[inline]
    pub fn len(self) -> usize {
        self.end.index() - self.start.index()
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    #[inline]
    pub fn ids(self) -> impl Iterator<Item = I> {
        (self.start.index()..self.end.index()).map(I::new)
    }

    #[inline]
    pub fn of<T>(self, table: &PrimaryMap<I, T>) -> &[T] {
        &table.as_values_slice()[self.start.index()..self.end.index()]
    }
}

/// The id that comes `count` entries after `id`.
#[inline]
pub(crate) fn after<I: EntityRef>(id: I, count: usize) -> I {
    I::new(id.index() + count)
}
