//! Declares a case's variables, views and streams, for the device and the model side by side.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use tilewright::{ComputeSet, DType, Function, Graph, Linear, Result, Target, Tensor, TileId};

use super::case::{self, Case, Mapping, Role, View, ViewOp};
use super::model::{Input, Op, Vertex};
use super::view::Twin;
use super::words::{element, poison, to_array};
use crate::Check;

pub(super) struct Variable {
    pub name: String,
    pub role: Role,
    pub whole: Twin,
    /// The address of its first element.
    pub base: usize,
}

pub(super) struct Builder<'a> {
    pub case: &'a Case,
    pub check: &'a mut Check,
    pub graph: Graph,
    /// The case's variables, and then the predicates.
    pub variables: Vec<Variable>,
    /// The variable of each address.
    pub owners: Vec<usize>,
    /// The model's memory before the first run.
    pub memory: Vec<u64>,
    pub inputs: Vec<Input>,
    pub outputs: Vec<DType>,
    pub compute_sets: Vec<(ComputeSet, Vec<Vertex>)>,
    pub functions: Vec<(Function, Op)>,
    pub random: ChaCha8Rng,
}

impl<'a> Builder<'a> {
    pub fn new(case: &'a Case, check: &'a mut Check) -> Result<Self> {
        let mut builder = Self {
            case,
            check,
            graph: Graph::replicated(Target::mk2().with_tiles(case.tiles.into())?, case.replicas.into())?,
            variables: Vec::new(),
            owners: Vec::new(),
            memory: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            compute_sets: Vec::new(),
            functions: Vec::new(),
            random: ChaCha8Rng::seed_from_u64(case.seed.into()),
        };
        for &case::Variable { role, second_dtype, rows, columns, mapping } in &case.variables {
            let dtype = case.dtypes[usize::from(second_dtype)];
            builder.declare(role, dtype, &[rows.into(), columns.into()], mapping)?;
        }
        Ok(builder)
    }

    pub fn declare(&mut self, role: Role, dtype: DType, shape: &[usize], mapping: Mapping) -> Result<Twin> {
        let (name, len) = (format!("v{}", self.variables.len()), shape.iter().product());
        let words = match role {
            Role::Initialised | Role::Constant => self.random_words(dtype, len),
            Role::Temporary | Role::Plain | Role::Host => vec![poison(dtype); len],
        };
        let values = to_array(dtype, shape, &words)?;
        let tensor = match role {
            Role::Constant => self.graph.add_constant(&name, &values)?,
            _ => self.graph.add_variable(&name, dtype, shape)?,
        };
        self.map(&tensor, mapping)?;
        if role == Role::Initialised {
            self.graph.initialise(&tensor, &values, false)?;
        }
        if role == Role::Host {
            self.graph.add_host_read(&name, &tensor)?;
            self.graph.add_host_write(&name, &tensor)?;
        }
        let base = self.memory.len();
        self.memory.extend(words);
        self.owners.resize(base + len, self.variables.len());
        let whole = Twin::whole(tensor, base);
        self.variables.push(Variable { name, role, whole: whole.clone(), base });
        Ok(whole)
    }

    fn map(&mut self, tensor: &Tensor, mapping: Mapping) -> Result<()> {
        let linear = |grain: u8, first| Linear::default().grain(grain.into()).minimum(0).first_tile(first);
        match mapping {
            Mapping::Tile(tile) => self.graph.map_to_tile(tensor, self.tile(tile.into())),
            Mapping::Rows { grain, first } => {
                self.graph.map_linearly_with(tensor, linear(grain, self.tile(first.into())))
            }
            Mapping::Columns { grain, first } => {
                self.graph.map_linearly_with(&tensor.transpose()?, linear(grain, self.tile(first.into())))
            }
            Mapping::Scattered { run } => {
                let (run, len) = (usize::from(run.max(1)), tensor.len());
                (0..len).step_by(run).try_for_each(|start| {
                    let tile = self.random.next_u32() as usize;
                    self.graph.map_to_tile(
                        &tensor.flatten().slice(0, start..len.min(start + run))?,
                        self.tile(tile),
                    )
                })
            }
        }
    }

    pub fn tile(&self, number: usize) -> TileId {
        TileId::new(number % usize::from(self.case.tiles))
    }

    pub fn random_words(&mut self, dtype: DType, len: usize) -> Vec<u64> {
        (0..len).map(|_| element(dtype, self.random.next_u64())).collect()
    }

    pub fn view(&self, view: &View) -> Result<Twin> {
        self.view_of(self.variable(view.variable), &view.ops)
    }

    pub fn view_of(&self, whole: Twin, ops: &[ViewOp]) -> Result<Twin> {
        let dtype = whole.tensor.dtype();
        ops.iter().try_fold(whole, |twin, &op| twin.apply(op, |number| self.variable_of(dtype, number)))
    }

    pub fn variable(&self, number: u8) -> Twin {
        self.variables[usize::from(number) % self.case.variables.len()].whole.clone()
    }

    /// One of the case's variables of this type, of which there must be some.
    pub fn variable_of(&self, dtype: DType, number: u8) -> Twin {
        let own = self.variables[..self.case.variables.len()].iter().map(|variable| &variable.whole);
        let mut alike = own.filter(|whole| whole.tensor.dtype() == dtype).cycle();
        alike.nth(number.into()).expect("some variable has this type").clone()
    }
}
