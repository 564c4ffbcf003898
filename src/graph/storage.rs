//! What a view looks at: a variable, or other views laid end to end.

use std::sync::Arc;

use smallvec::SmallVec;

use super::budget::MAX_REGIONS;
use super::region::Axis;
use super::{Region, VariableId};
use crate::error::{Result, check_limit};

/// A flat index space.
#[derive(Clone, Debug)]
pub(super) enum Storage {
    Variable(VariableId),
    Joined(Arc<Joined>),
}

/// A strided walk over a storage, reduced to the fewest axes.
#[derive(Clone, Debug)]
pub(super) struct Walk {
    pub offset: i64,
    pub axes: SmallVec<[Axis; 4]>,
    pub storage: Storage,
}

/// The elements of several walks, one after another.
#[derive(Debug)]
pub(super) struct Joined {
    parts: Vec<Walk>,
    ends: Vec<i64>,
    /// The walks in the whole tree below, counting shared ones each time.
    size: usize,
}

impl Storage {
    pub fn join(parts: Vec<Walk>) -> Self {
        let ends = parts.iter().scan(0, |end, part| {
            *end += part.len() as i64;
            Some(*end)
        });
        let size = parts.iter().fold(0usize, |size, part| size.saturating_add(part.storage.tree_size()));
        Self::Joined(Arc::new(Joined { ends: ends.collect(), parts, size }))
    }

    /// The walk that this is, if it is just one.
    pub fn only_part(&self) -> Option<&Walk> {
        match self {
            Self::Joined(joined) if joined.parts.len() == 1 => joined.parts.first(),
            _ => None,
        }
    }

    pub fn tree_size(&self) -> usize {
        match self {
            Self::Variable(_) => 1,
            Self::Joined(joined) => joined.size.saturating_add(1),
        }
    }

    /// The same structure over another variable. It recurses, so callers bound `tree_size`.
    pub fn moved_to(&self, variable: VariableId) -> Self {
        match self {
            Self::Variable(_) => Self::Variable(variable),
            Self::Joined(joined) => {
                let moved = |part: &Walk| Walk { storage: part.storage.moved_to(variable), ..part.clone() };
                Self::join(joined.parts.iter().map(moved).collect())
            }
        }
    }
}

impl Walk {
    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.len as usize).product()
    }

    /// Follows `region.here`, an index into this walk, down to variables. The results are normalised.
    pub fn resolve(&self, region: Region, emit: &mut impl FnMut(VariableId, Region)) -> Result<()> {
        let mut pending: SmallVec<[(&Walk, Region); 2]> = SmallVec::new();
        let (mut mapped, mut emitted) = (Vec::new(), 0);
        pending.push((self, region));
        while let Some((walk, region)) = pending.pop() {
            // Each region that is waiting will give at least one.
            let room = MAX_REGIONS.saturating_sub(emitted + pending.len());
            let is_whole = region.through(walk.offset, &walk.axes, &mut mapped, room).is_continue();
            check_regions(if is_whole { emitted + pending.len() + mapped.len() } else { MAX_REGIONS + 1 })?;
            for region in mapped.drain(..) {
                check_regions(emitted + pending.len())?;
                match &walk.storage {
                    Storage::Variable(variable) => {
                        emitted += 1;
                        emit(*variable, region);
                    }
                    Storage::Joined(joined) => region.cut(
                        |position| {
                            let part = joined.ends.partition_point(|&end| end <= position);
                            (joined.ends[part], part)
                        },
                        |part, mut region| {
                            region.here -= joined.start(part);
                            pending.push((&joined.parts[part], region));
                        },
                    ),
                }
            }
        }
        Ok(())
    }

    /// Where one element lies and how the next ones follow it, by plain index arithmetic that shares nothing with
    /// `resolve`.
    pub fn locate(&self, index: usize) -> Line {
        // `count` elements lie `step` apart from `index` on, in the index space at hand.
        let (mut walk, mut index, mut step, mut count) = (self, index as i64, 1, i64::MAX);
        let within = |index: i64, step: i64, len: i64| match step {
            0 => i64::MAX,
            1.. => (len - 1 - index) / step + 1,
            _ => index / -step + 1,
        };
        loop {
            let mut position = walk.offset;
            let inner = walk.axes.last().copied().unwrap_or(Axis { len: 1, stride: 0 });
            count = count.min(within(index % inner.len, step, inner.len));
            step = if count > 1 { step * inner.stride } else { 0 };
            for axis in walk.axes.iter().rev() {
                position += index % axis.len * axis.stride;
                index /= axis.len;
            }
            match &walk.storage {
                &Storage::Variable(variable) => return Line { variable, position, step, count },
                Storage::Joined(joined) => {
                    let part = joined.ends.partition_point(|&end| end <= position);
                    (walk, index) = (&joined.parts[part], position - joined.start(part));
                    count = count.min(within(index, step, joined.ends[part] - joined.start(part)));
                }
            }
        }
    }
}

/// Evenly spaced elements of a variable.
#[derive(Clone, Copy)]
pub(super) struct Line {
    pub variable: VariableId,
    pub position: i64,
    pub step: i64,
    pub count: i64,
}

fn check_regions(count: usize) -> Result<()> {
    check_limit(count as u128, MAX_REGIONS, || {
        "the number of strided regions found so far in one view".into()
    })
}

impl Joined {
    fn start(&self, part: usize) -> i64 {
        part.checked_sub(1).map_or(0, |previous| self.ends[previous])
    }
}

impl Drop for Joined {
    /// Views nest as deeply as users compose them, so the tree is taken apart without recursion.
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.parts);
        while let Some(walk) = orphans.pop() {
            if let Storage::Joined(joined) = walk.storage
                && let Some(mut joined) = Arc::into_inner(joined)
            {
                orphans.append(&mut joined.parts);
            }
        }
    }
}
