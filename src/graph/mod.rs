//! The graph: variables on tiles, vertices in compute sets, and the programs that run them.

mod budget;
mod codelet;
mod compute;
mod fields;
mod host;
mod layout;
mod ledger;
mod mapping;
mod overlap;
mod program;
mod region;
mod settle;
mod share;
mod storage;
mod tensor;
mod worker;

use std::sync::atomic::{AtomicU32, Ordering};

use cranelift_entity::{PrimaryMap, entity_impl};
use rangemap::RangeMap;

pub(crate) use budget::Budget;
pub(crate) use codelet::Access;
pub use codelet::{Codelet, Field};
pub use compute::ComputeSet;
pub(crate) use compute::{Binding, ComputeSetData, Edge, VertexData};
pub(crate) use fields::{FieldData, Lent, PRODUCT_STAGING_FLOATS, working_room};
pub use fields::{Fields, Floats, FloatsMut};
pub(crate) use host::{Direction, StreamData, StreamHandle, StreamId, check_array};
pub use host::{InputStream, OutputStream};
pub(crate) use ledger::Tiles;
pub use mapping::Linear;
pub(crate) use overlap::{Clash, Use, find_clash};
pub use program::{Function, Program};
pub(crate) use program::{Label, ProgramStep};
pub(crate) use region::{Dim, Region};
pub(crate) use share::Share;
pub use tensor::Tensor;
pub(crate) use tensor::cuts_across;
pub use worker::{Fault, Worker};

use crate::error::{Error, Result, check_limit};
use crate::numeric::{Array, DType, element_count};
use crate::target::{Target, TileId};
use ledger::{Holding, Ledger};
use storage::Storage;

const MAX_REPLICAS: usize = 1024;

/// Tells the handles of one graph from those of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GraphId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct VariableId(pub u32);
entity_impl!(VariableId);

impl VariableId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a variable holds before the first run.
#[derive(Clone, Debug)]
pub(crate) enum Contents {
    Unset,
    /// Values in the order of `view`, or of the variable itself.
    Values {
        values: Array,
        view: Option<Tensor>,
        constant: bool,
    },
    ReplicaIndex,
}

#[derive(Debug)]
pub(crate) struct Variable {
    pub name: String,
    pub dtype: DType,
    pub len: usize,
    pub contents: Contents,
    pub mapping: RangeMap<u32, TileId>,
    /// What the ledger counts it as, while it does.
    holding: Option<Holding>,
    /// The tiles of the kernel that it was laid out for.
    dealt: Option<Tiles>,
    /// The bytes of the largest field through which a vertex writes it.
    largest_write: usize,
}

impl Variable {
    pub fn is_constant(&self) -> bool {
        matches!(self.contents, Contents::Values { constant: true, .. } | Contents::ReplicaIndex)
    }
}

/// Everything that programs for one target refer to.
///
/// Variables are declared, mapped to tiles and viewed as [`Tensor`]s. Vertices bind a [`Codelet`]'s fields to
/// tensors, and run in [`ComputeSet`]s. [`Program`]s put these in order. The [crate's front page](crate) has
/// a whole example.
pub struct Graph {
    id: GraphId,
    target: Target,
    replicas: usize,
    /// The most bytes that one step of a stream may carry.
    pub(crate) transfer_limit: usize,
    /// Whether the result of a product is spread evenly, instead of staying in the blocks that it was made in.
    pub(crate) spreads_products: bool,
    /// Without a limit, unless the graph is that of a model.
    pub(crate) budget: Budget,
    /// For a model, the name of each op's node.
    pub(crate) owners: Vec<String>,
    scope: String,
    ledger: Ledger,
    pub(crate) variables: Vec<Variable>,
    pub(crate) compute_sets: Vec<ComputeSetData>,
    pub(crate) functions: Vec<Program>,
    pub(crate) streams: PrimaryMap<StreamId, StreamData>,
    pub(crate) host_reads: Vec<(String, Tensor)>,
    pub(crate) host_writes: Vec<(String, Tensor)>,
    host_names: std::collections::HashSet<(&'static str, String)>,
}

impl Graph {
    /// An empty graph for one replica.
    pub fn new(target: Target) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        Self {
            id: GraphId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            target,
            replicas: 1,
            transfer_limit: host::MAX_TRANSFER_BYTES,
            spreads_products: false,
            budget: Budget::new(usize::MAX),
            owners: Vec::new(),
            scope: String::new(),
            ledger: Ledger::new(target.tiles()),
            variables: Vec::new(),
            compute_sets: Vec::new(),
            functions: Vec::new(),
            streams: PrimaryMap::new(),
            host_reads: Vec::new(),
            host_writes: Vec::new(),
            host_names: Default::default(),
        }
    }

    /// An empty graph that runs on 1 to 1024 copies of the target, each with its own memory and control flow.
    pub fn replicated(target: Target, replicas: usize) -> Result<Self> {
        if replicas == 0 {
            return Err(Error::invalid("graph", "it needs at least one replica"));
        }
        check_limit(replicas as u128, MAX_REPLICAS, || "the replica count".into())?;
        Ok(Self { replicas, ..Self::new(target) })
    }

    /// The machine of each replica.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The number of replicas.
    pub fn replicas(&self) -> usize {
        self.replicas
    }

    /// Runs `build` with `name/` before the names of the variables and compute sets that it adds.
    /// Errors and profiles show these names.
    pub fn scoped<T>(&mut self, name: &str, build: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.scope.len();
        self.scope.extend([name, "/"]);
        let result = build(self);
        self.scope.truncate(outer);
        result
    }

    /// A variable of at most 2 GiB, which still has to be mapped.
    ///
    /// If a program may read it before writing all of it, or the host accesses it by name, it keeps its
    /// memory and its values from run to run. Otherwise it shares memory with others while it is not live.
    pub fn add_variable(&mut self, name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        self.declare(name, dtype, shape, Contents::Unset)
    }

    /// A constant, which still has to be mapped.
    pub fn add_constant(&mut self, name: &str, values: &Array) -> Result<Tensor> {
        let contents = Contents::Values { values: values.clone(), view: None, constant: true };
        self.declare(name, values.dtype(), values.shape(), contents)
    }

    /// A mapped scalar constant.
    pub fn add_scalar(&mut self, dtype: DType, value: f64) -> Result<Tensor> {
        let scalar = self.add_constant("scalar", &Array::from_f64(dtype, &[], &[value])?)?;
        self.spread(&scalar)?;
        Ok(scalar)
    }

    /// A mapped u32 scalar constant that holds the index of the replica.
    pub fn add_replica_index(&mut self) -> Result<Tensor> {
        let index = self.declare("replica index", DType::U32, &[], Contents::ReplicaIndex)?;
        self.spread(&index)?;
        Ok(index)
    }

    fn declare(&mut self, name: &str, dtype: DType, shape: &[usize], contents: Contents) -> Result<Tensor> {
        let name = self.scoped_name(name);
        dtype.check_on_device(format_args!("variable '{name}'"))?;
        let len = element_count(dtype, shape).map_err(|error| match error {
            Error::TooLarge { what, size, limit } => {
                Error::TooLarge { what: format!("variable '{name}': {what}"), size, limit }
            }
            other => other,
        })?;
        self.budget.spend(size_of::<Variable>() + 2 * name.len())?;
        let id = VariableId(self.variables.len() as u32);
        let holding =
            Some(if matches!(contents, Contents::Unset) { Holding::Passing } else { Holding::Lasting });
        self.variables.push(Variable {
            name,
            dtype,
            len,
            contents,
            mapping: RangeMap::new(),
            holding,
            dealt: None,
            largest_write: 0,
        });
        Ok(Tensor::whole(self.id, dtype, shape, Storage::Variable(id)))
    }

    fn scoped_name(&self, name: &str) -> String {
        format!("{}{name}", self.scope)
    }

    pub(crate) fn variable(&self, id: VariableId) -> &Variable {
        &self.variables[id.index()]
    }

    /// The name of the variable that a view starts in, for messages.
    pub(crate) fn name_of(&self, tensor: &Tensor) -> &str {
        tensor.locate(0..tensor.len()).next().map_or("nothing", |(id, _)| &self.variable(id).name)
    }

    pub(crate) fn check_owner(&self, owner: GraphId, what: &str) -> Result<()> {
        if owner != self.id {
            return Err(Error::invalid(what, "it belongs to another graph"));
        }
        Ok(())
    }

    pub(crate) fn check_tensor(&self, tensor: &Tensor) -> Result<()> {
        self.check_owner(tensor.graph, "tensor")
    }

    fn check_tile(&self, tile: TileId) -> Result<()> {
        if tile.index() >= self.target.tiles() {
            return Err(Error::invalid(
                tile.to_string(),
                format!("the target has {} tiles", self.target.tiles()),
            ));
        }
        Ok(())
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Graph")
            .field("target", &self.target)
            .field("variables", &self.variables.len())
            .field("compute_sets", &self.compute_sets.len())
            .finish_non_exhaustive()
    }
}
