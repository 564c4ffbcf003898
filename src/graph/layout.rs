//! Layouts for kernels: new tensors shaped for their work, and the work that a layout implies.

use std::ops::Range;

use super::mapping::INTERVAL_BYTES;
use super::{Contents, Graph, Region, Share, Storage, Tensor, Use, VariableId, find_clash};
use crate::error::{Error, Result};
use crate::numeric::{Array, DType};
use crate::target::TileId;

impl Graph {
    /// A variable spread evenly over the tiles.
    pub fn add_spread(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let tensor = self.add_variable(name, dtype, shape)?;
        self.spread(&tensor)?;
        Ok(tensor)
    }

    /// A variable with the shape of `model` and, if that is a rearrangement of one whole mapped variable,
    /// with each element on the same tile. Otherwise it is spread evenly.
    pub fn add_like(&mut self, name: &str, dtype: DType, model: &Tensor) -> Result<Tensor> {
        self.check_tensor(model)?;
        let next = VariableId(self.variables.len() as u32);
        let Some((original, view)) = self.whole_variable(model).zip(model.moved_to(next, dtype)) else {
            return self.add_spread(name, dtype, model.shape());
        };
        self.add_variable(name, dtype, model.shape())?;
        self.budget.spend(self.variable(original).mapping.len() * INTERVAL_BYTES)?;
        self.map_like(next, original);
        Ok(view)
    }

    /// The mapped variable whose elements the view holds exactly once each, if there is one.
    pub(crate) fn whole_variable(&self, tensor: &Tensor) -> Option<VariableId> {
        let regions = tensor.regions().ok()?;
        let id = regions.first()?.0;
        let variable = self.variable(id);
        let whole = variable.len == tensor.len()
            && regions.iter().all(|(other, _)| *other == id)
            && variable.mapping.gaps(&(0..variable.len as u32)).next().is_none();
        (whole && find_clash(&mut uses(regions, true).collect::<Vec<_>>()).ok()?.is_none()).then_some(id)
    }

    /// Whether the views are the same rearrangement of two whole variables that are mapped alike. A share of one is then
    /// in place in the other.
    pub(crate) fn lie_alike(&self, a: &Tensor, b: &Tensor) -> bool {
        let regions = |tensor: &Tensor| tensor.regions().into_iter().flatten().map(|(_, region)| region);
        self.whole_variable(a).zip(self.whole_variable(b)).is_some_and(|(first, second)| {
            self.variable(first).mapping == self.variable(second).mapping && regions(a).eq(regions(b))
        })
    }

    /// Whether the view is one contiguous run on this tile, so that a vertex there needs no buffer for it.
    pub(crate) fn lies_on(&self, view: &Tensor, tile: TileId) -> bool {
        let Ok(regions) = view.regions() else { return false };
        let Some((variable, first)) = regions.first() else { return true };
        let start = first.here - first.there;
        let contiguous = regions.iter().all(|(other, region)| {
            other == variable
                && region.here - region.there == start
                && region.dims.iter().all(|dim| dim.here == dim.there)
        });
        let home = self.variable(*variable).mapping.get_key_value(&(start as u32));
        contiguous
            && home.is_some_and(|(run, &at)| at == tile && i64::from(run.end) >= start + view.len() as i64)
    }

    /// Both sides of a copy along one axis. If they are the same rearrangement of two whole variables, the axis is
    /// the order of storage, so that each tile copies one run.
    pub(crate) fn flatten_alike(&self, from: &Tensor, to: &Tensor) -> [Tensor; 2] {
        let regions = |tensor: &Tensor| tensor.regions().into_iter().flatten().map(|(_, region)| region);
        let stored = |id| Tensor::whole(self.id, from.dtype(), &[from.len()], Storage::Variable(id));
        match self.whole_variable(from).zip(self.whole_variable(to)) {
            Some((source, destination)) if regions(from).eq(regions(to)) => [source, destination].map(stored),
            _ => [from.flatten(), to.flatten()],
        }
    }

    /// Gives values to a tensor fresh from a kernel's layout helper, such as weights. As a `constant` it
    /// can no longer be written; otherwise the values are those before the first run.
    pub fn initialise(&mut self, tensor: &Tensor, values: &Array, constant: bool) -> Result<()> {
        self.check_tensor(tensor)?;
        super::host::check_array("initial values", tensor.dtype(), tensor.shape(), values)?;
        if tensor.is_empty() {
            return Ok(());
        }
        let id = self.whole_variable(tensor).ok_or_else(|| {
            Error::invalid(
                format!("initial values of '{}'", self.name_of(tensor)),
                "not one whole mapped variable",
            )
        })?;
        self.check_not_constant("initialise", id)?;
        let view = Some(tensor.clone());
        self.variables[id.index()].contents = Contents::Values { values: values.clone(), view, constant };
        self.keep(id);
        Ok(())
    }

    /// A variable stored as a grid of blocks of shape `block`, smaller at the far edges. Each block is
    /// contiguous and row-major, and is dealt out evenly to the tiles that `tiles_of` gives for its grid index.
    pub(crate) fn add_blocked(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        block: &[usize],
        tiles_of: impl Fn(&[usize]) -> Vec<TileId>,
    ) -> Result<Tensor> {
        let variable = self.add_variable(name, dtype, shape)?;
        if variable.is_empty() {
            return Ok(variable);
        }
        let blocks: usize = shape.iter().zip(block).map(|(len, each)| len.div_ceil(*each)).product();
        self.budget.check(blocks.saturating_mul(INTERVAL_BYTES + size_of::<(Vec<usize>, Range<usize>)>()))?;
        let mut grid = Grid { flat: variable.flatten(), shape, block, used: 0, blocks: Vec::new() };
        let view = grid.build(&mut Vec::new())?;
        for (index, range) in grid.blocks {
            self.map_ranges(&grid.flat, self.deal(dtype, range, tiles_of(&index)))?;
        }
        Ok(view)
    }

    /// Cuts a range into equal runs of whole vectors, one for each tile or for the first few.
    pub(crate) fn deal(
        &self,
        dtype: DType,
        range: Range<usize>,
        tiles: Vec<TileId>,
    ) -> Vec<(TileId, Range<usize>)> {
        let each = range.len().div_ceil(tiles.len()).max(1).next_multiple_of(self.target.vector_width(dtype));
        tiles
            .into_iter()
            .zip(range.clone().step_by(each).map(|start| start..range.end.min(start + each)))
            .collect()
    }

    /// The view's elements tile by tile. A vertex bound to a share of its output needs no exchange for it.
    pub(crate) fn shares(&self, tensor: &Tensor) -> Result<Vec<Share>> {
        self.check_tensor(tensor)?;
        let mut parts = Vec::new();
        let mut gap = None;
        for (id, region) in tensor.regions()? {
            let mapping = &self.variable(id).mapping;
            let cell = |position: i64| match mapping.get_key_value(&(position as u32)) {
                Some((range, &tile)) => (i64::from(range.end), Some(tile)),
                None => (i64::MAX, None),
            };
            region.cut(cell, |tile, part| match tile {
                Some(tile) => parts.push((tile, id, part)),
                None => gap = gap.or(Some((id, part.here as usize))),
            });
            self.budget.check(2 * size_of_val(&parts[..]))?;
        }
        if let Some((id, element)) = gap {
            return Err(self.unmapped(id, element));
        }
        parts.sort_by_key(|(tile, id, part)| (*tile, *id, part.here));
        let shares = parts.chunk_by(|a, b| a.0 == b.0).map(|parts| {
            let mut share = Share::empty(parts[0].0);
            parts.iter().for_each(|(_, _, part)| share.append(part));
            share
        });
        Ok(shares.collect())
    }

    /// Refuses a view that holds an element twice, or a constant.
    pub(crate) fn check_writable(&self, step: &str, tensor: &Tensor) -> Result<()> {
        self.check_tensor(tensor)?;
        let mut written: Vec<_> = uses(tensor.regions()?, true).collect();
        written.iter().try_for_each(|used| self.check_not_constant(step, used.variable))?;
        find_clash(&mut written)?.map_or(Ok(()), |clash| Err(self.aliased(step, &clash)))
    }

    pub(crate) fn check_not_constant(&self, step: &str, id: VariableId) -> Result<()> {
        let variable = self.variable(id);
        if variable.is_constant() {
            let cause = "it is a constant".into();
            return Err(Error::AliasedWrite { step: step.into(), variable: variable.name.clone(), cause });
        }
        Ok(())
    }

    pub(crate) fn aliased(&self, step: &str, clash: &super::Clash) -> Error {
        Error::AliasedWrite {
            step: step.into(),
            variable: self.variable(clash.variable).name.clone(),
            cause: format!("the view holds element {} more than once", clash.element),
        }
    }
}

impl Tensor {
    /// Whether this writable view has an element in common with `other`, or is too scattered to tell.
    pub(crate) fn overlaps(&self, other: &Tensor) -> bool {
        let clash = || {
            find_clash(&mut Vec::from_iter(uses(self.regions()?, true).chain(uses(other.regions()?, false))))
        };
        !matches!(clash(), Ok(None))
    }
}

fn uses(regions: Vec<(VariableId, Region)>, writes: bool) -> impl Iterator<Item = Use> {
    regions.into_iter().map(move |(variable, region)| Use { variable, region, writes, user: 0 })
}

/// Builds the view of a blocked variable. Each axis has a run of full blocks and perhaps a short one, so the
/// view joins at most `2^rank` even grids, however many blocks there are.
struct Grid<'a> {
    flat: Tensor,
    shape: &'a [usize],
    block: &'a [usize],
    used: usize,
    /// Each block's grid index, and its range in the variable.
    blocks: Vec<(Vec<usize>, Range<usize>)>,
}

/// Equal blocks along one axis.
#[derive(Clone, Copy)]
struct BlockRun {
    first: usize,
    count: usize,
    len: usize,
}

impl Grid<'_> {
    fn build(&mut self, runs: &mut Vec<BlockRun>) -> Result<Tensor> {
        let axis = runs.len();
        let Some((&total, &block)) = self.shape.get(axis).zip(self.block.get(axis)) else {
            return self.even_grid(runs);
        };
        let full = BlockRun { first: 0, count: total / block, len: block };
        let short = BlockRun { first: full.count, count: 1, len: total % block };
        let mut parts = Vec::new();
        for run in [full, short].into_iter().filter(|run| run.count * run.len > 0) {
            runs.push(run);
            parts.push(self.build(runs)?);
            runs.pop();
        }
        Tensor::concat(&parts, axis)
    }

    fn even_grid(&mut self, runs: &[BlockRun]) -> Result<Tensor> {
        let (counts, lens): (Vec<_>, Vec<_>) = runs.iter().map(|run| (run.count, run.len)).unzip();
        let (start, block_len) = (self.used, lens.iter().product::<usize>());
        for index in ndarray::indices(counts.as_slice()) {
            let index = runs.iter().enumerate().map(|(axis, run)| run.first + index[axis]).collect();
            self.blocks.push((index, self.used..self.used + block_len));
            self.used += block_len;
        }
        let interleaved: Vec<_> = (0..runs.len()).flat_map(|axis| [axis, runs.len() + axis]).collect();
        let shape: Vec<_> = runs.iter().map(|run| run.count * run.len).collect();
        self.flat
            .slice(0, start..self.used)?
            .reshape(&[counts, lens].concat())?
            .permute(&interleaved)?
            .reshape(&shape)
    }
}
