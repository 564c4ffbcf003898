//! Compute sets, their vertices, and the edges that bind fields to tensors.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::ledger::VertexCode;
use super::region::Dim;
use super::{Budget, Codelet, Field, Graph, GraphId, Region, Share, Tensor, Variable, VariableId};
use crate::error::{Error, Result};
use crate::target::TileId;

/// The host memory for a codelet with its list of fields, and for a compiled step without its tasks and its name.
const CODELET_BYTES: usize = 256;
const STEP_BYTES: usize = 1024;

/// A group of vertices that run side by side. No element that one writes may be used by another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ComputeSet {
    pub(crate) graph: GraphId,
    pub(crate) index: usize,
}

/// The elements that a field holds.
#[derive(Clone, Copy)]
pub(crate) enum Binding<'a> {
    /// All of the view, in row-major order.
    Whole(&'a Tensor),
    /// A range of its row-major indices, as start and end.
    Range(&'a Tensor, usize, usize),
    /// The indices of a share of some tensor with the same shape.
    Share(&'a Tensor, &'a Share),
}

impl<'a> Binding<'a> {
    pub fn range(tensor: &'a Tensor, range: &Range<usize>) -> Self {
        Self::Range(tensor, range.start, range.end)
    }

    fn tensor(self) -> &'a Tensor {
        let (Self::Whole(tensor) | Self::Range(tensor, ..) | Self::Share(tensor, _)) = self;
        tensor
    }
}

pub(crate) struct VertexData {
    pub tile: TileId,
    /// An index into the compute set's codelets.
    pub codelet: u32,
    edges: Range<u32>,
}

pub(crate) struct Edge {
    pub field: Field,
    pub len: u32,
    regions: Range<u32>,
}

/// A [`Region`] in a fifth of the space, as large graphs hold millions.
struct PackedRegion {
    variable: VariableId,
    here: u32,
    there: u32,
    dims: Range<u32>,
}

#[derive(Default)]
pub(crate) struct ComputeSetData {
    pub name: String,
    pub vertices: Vec<VertexData>,
    pub codelets: Vec<Arc<dyn Codelet>>,
    /// The index, the fields and the ledger's number of each codelet, by its address.
    known: HashMap<usize, (u32, Vec<Field>, usize)>,
    edges: Vec<Edge>,
    regions: Vec<PackedRegion>,
    dims: Vec<[i32; 3]>,
}

fn widen(range: &Range<u32>) -> Range<usize> {
    range.start as usize..range.end as usize
}

impl ComputeSetData {
    pub fn edges(&self, vertex: &VertexData) -> &[Edge] {
        &self.edges[widen(&vertex.edges)]
    }

    /// Regions of variables (`here`) with their places in the field (`there`).
    pub fn regions(&self, edge: &Edge) -> impl Iterator<Item = (VariableId, Region)> {
        self.regions[widen(&edge.regions)].iter().map(|packed| {
            let unpack =
                |dim: &[i32; 3]| Dim { len: dim[0].into(), here: dim[1].into(), there: dim[2].into() };
            let dims = self.dims[widen(&packed.dims)].iter().map(unpack).collect();
            (packed.variable, Region { here: packed.here.into(), there: packed.there.into(), dims })
        })
    }

    /// About how many moves the regions from `first` on will take, were their variables' intervals equally long.
    fn likely_moves(&self, first: usize, variables: &[Variable]) -> usize {
        let moves = self.regions[first..].iter().map(|region| {
            let (mut span, mut len, mut runs) = (1, 1, 1);
            for &[count, step, _] in self.dims[widen(&region.dims)].iter().filter(|dim| dim[1] != 0) {
                let (count, step) = (count as u64, u64::from(step.unsigned_abs()));
                (span, len) = (span + (count - 1) * step, len * count);
                runs *= if step == 1 { 1 } else { count };
            }
            let variable = &variables[region.variable.index()];
            let intervals = |elements: u64| elements * variable.mapping.len() as u64 / variable.len as u64;
            (1 + intervals(span)).min(runs + intervals(len)) as usize
        });
        moves.sum()
    }

    /// The host memory that its tables take.
    fn bytes(&self) -> usize {
        size_of_val(&self.vertices[..])
            + size_of_val(&self.edges[..])
            + size_of_val(&self.regions[..])
            + size_of_val(&self.dims[..])
            + self.codelets.len() * CODELET_BYTES
    }

    /// `budget` already counts the `counted` bytes of the tables.
    fn add_edge(&mut self, field: Field, binding: Binding, budget: Budget, counted: usize) -> Result<()> {
        let first = self.regions.len() as u32;
        let mut len = 0;
        let mut add = |tensor: &Tensor, region: Region| {
            len += region.len() as u32;
            tensor.resolve(region, |variable, region| {
                let first = self.dims.len() as u32;
                self.dims
                    .extend(region.dims.iter().map(|dim| [dim.len, dim.here, dim.there].map(|n| n as i32)));
                let (here, there) = (region.here as u32, region.there as u32);
                self.regions.push(PackedRegion {
                    variable,
                    here,
                    there,
                    dims: first..self.dims.len() as u32,
                });
            })?;
            budget.check(self.bytes() - counted)
        };
        match binding {
            Binding::Whole(tensor) if !tensor.is_empty() => add(tensor, Region::run(0, 0, tensor.len()))?,
            Binding::Range(tensor, start, end) if start < end => {
                assert!(end <= tensor.len(), "a kernel bound {start}..{end} of {tensor:?}");
                add(tensor, Region::run(start, 0, end - start))?;
            }
            Binding::Share(tensor, share) => {
                share.regions.iter().try_for_each(|region| add(tensor, region.clone()))?
            }
            Binding::Whole(_) | Binding::Range(..) => {}
        }
        self.edges.push(Edge { field, len, regions: first..self.regions.len() as u32 });
        Ok(())
    }
}

impl Graph {
    /// An empty compute set. Profiles and errors call its step by this name.
    pub fn add_compute_set(&mut self, name: &str) -> ComputeSet {
        let name = self.scoped_name(name);
        self.budget.charge(size_of::<ComputeSetData>() + STEP_BYTES + 3 * name.len());
        self.compute_sets.push(ComputeSetData { name, ..Default::default() });
        ComputeSet { graph: self.id, index: self.compute_sets.len() - 1 }
    }

    /// Adds a vertex on a tile, with a tensor for each of the codelet's fields. The tensors may lie anywhere:
    /// the compiler exchanges whatever is not one contiguous run on that tile.
    pub fn add_vertex<C: Codelet>(
        &mut self,
        set: ComputeSet,
        tile: TileId,
        codelet: &Arc<C>,
        tensors: &[&Tensor],
    ) -> Result<()> {
        let bindings: Vec<_> = tensors.iter().map(|tensor| Binding::Whole(tensor)).collect();
        self.bind_vertex(set, tile, codelet, &bindings)
    }

    /// [`Graph::add_vertex`] for parts of tensors.
    pub(crate) fn bind_vertex<C: Codelet>(
        &mut self,
        set: ComputeSet,
        tile: TileId,
        codelet: &Arc<C>,
        bindings: &[Binding],
    ) -> Result<()> {
        self.bind_erased(set, tile, codelet.clone(), bindings)
    }

    fn bind_erased(
        &mut self,
        set: ComputeSet,
        tile: TileId,
        codelet: Arc<dyn Codelet>,
        bindings: &[Binding],
    ) -> Result<()> {
        self.check_owner(set.graph, "compute set")?;
        self.check_tile(tile)?;
        bindings.iter().try_for_each(|binding| self.check_tensor(binding.tensor()))?;
        let set = &mut self.compute_sets[set.index];
        let counted = set.bytes();
        let (index, fields, number) = set
            .known
            .entry(Arc::as_ptr(&codelet).addr())
            .or_insert_with(|| {
                set.codelets.push(codelet.clone());
                (set.codelets.len() as u32 - 1, codelet.fields(), self.ledger.codelet(codelet.name()))
            })
            .clone();
        let what = || format!("vertex '{}' in '{}'", codelet.name(), set.name);
        if fields.len() != bindings.len() {
            let cause = format!("it has {} fields, but was given {} tensors", fields.len(), bindings.len());
            return Err(Error::invalid(what(), cause));
        }
        for (field, given) in fields.iter().zip(bindings.iter().map(|binding| binding.tensor().dtype())) {
            if field.dtype != given {
                return Err(Error::dtype(
                    what(),
                    format!("field '{}' takes {}, not {given}", field.name, field.dtype),
                ));
            }
        }
        let (first, first_region) = (set.edges.len() as u32, set.regions.len());
        for (&field, &binding) in fields.iter().zip(bindings) {
            set.add_edge(field, binding, self.budget, counted)?;
        }
        set.vertices.push(VertexData { tile, codelet: index, edges: first..set.edges.len() as u32 });
        let (shared_bytes, state_bytes) = (codelet.code_bytes(), codelet.state_bytes());
        for edge in set.edges[first as usize..].iter().filter(|edge| edge.field.access.writes()) {
            for region in &set.regions[widen(&edge.regions)] {
                let largest = &mut self.variables[region.variable.index()].largest_write;
                *largest = (edge.len as usize * edge.field.dtype.size()).max(*largest);
            }
        }
        let moves = set.likely_moves(first_region, &self.variables);
        self.ledger.add_vertex(
            tile,
            number,
            VertexCode { shared_bytes, state_bytes, fields: fields.len(), moves },
        );
        self.budget.spend(set.bytes() - counted)
    }
}
