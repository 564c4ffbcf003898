//! One graph with its inputs and outputs, from building to reading back.

use ndarray::{ArrayD, ArrayRef, Dimension};
use tilewright::{
    Array, CompileOptions, Engine, EngineOptions, Error, Graph, Program, Result, Target, Tensor,
};

use super::values::{self, numbers};
use super::{Chip, Device, Law, Layout};
use crate::{Check, Failure, Float};

const AMPLE_TILE_BYTES: usize = 1 << 30;
/// A case with more in its inputs and outputs need not fit its tiles.
const LARGE_CASE_BYTES: usize = 48 << 10;
/// A kernel whose loops go round more often than this is taken never to end.
const MAX_ROUNDS: u64 = 1 << 20;

/// What a property builds its program on: declare the inputs, call the kernel, and declare the outputs.
///
/// [`Device::run`] makes it. Each input and each output needs a name of its own.
pub struct Bench {
    pub(crate) graph: Graph,
    pub(crate) program: Program,
    pub(crate) options: EngineOptions,
    /// Set this if the order of summation cannot matter, so that the tile count must not.
    pub(crate) no_sum_is_rounded: bool,
    /// Set this if a vertex must stop the run. There are then no outputs.
    pub(crate) must_fault: bool,
    pub(super) tile_bytes: usize,
    pub(super) layouts: Vec<Layout>,
    law: Option<Law>,
    inputs: Vec<(String, Array)>,
    outputs: Vec<(String, Tensor)>,
    gaps: Vec<String>,
    changing: Vec<String>,
}

impl Bench {
    /// A bench for `device`, or for one that differs from it as `law` allows.
    pub(super) fn new(device: &Device, law: Option<Law>) -> Result<Self> {
        let rounding = match device.stochastic_rounding {
            true => tilewright::Rounding::Stochastic,
            false => tilewright::Rounding::Nearest,
        };
        let mut options = EngineOptions::default()
            .poison(true)
            .threads(1)
            .round_limit(MAX_ROUNDS)
            .rounding(rounding)
            .overflow(device.overflow.into());
        let mut tiles = device.tiles;
        let mut layouts =
            if device.layouts.is_empty() { vec![Layout::Linear] } else { device.layouts.clone() };
        match law {
            None => {}
            Some(Law::Threads) => options = options.threads(3).always_parallel(true),
            Some(Law::Simd) => options = options.portable(true),
            Some(Law::Layout) => layouts.iter_mut().for_each(|layout| *layout = layout.another()),
            Some(Law::Tiles) => tiles = if tiles > 5 { tiles / 3 } else { tiles + 6 },
        }
        let chip = match device.target {
            Chip::Mk1 => Target::mk1(),
            Chip::Mk2 => Target::mk2(),
            Chip::Bow => Target::bow(),
        };
        let planned = chip.tile_bytes().max(device.memory_budget.unwrap_or(0));
        Ok(Self {
            graph: Graph::new(
                chip.with_tiles(tiles)?
                    .with_tile_bytes(planned)?
                    .with_memory_budget(device.memory_budget.unwrap_or(usize::MAX)),
            ),
            program: Program::new(),
            options,
            no_sum_is_rounded: false,
            must_fault: false,
            // The code of all the passes that a budget leads to is not what is tested.
            tile_bytes: device.memory_budget.map_or(chip.tile_bytes(), |_| AMPLE_TILE_BYTES),
            layouts,
            law,
            inputs: Vec::new(),
            outputs: Vec::new(),
            gaps: Vec::new(),
            changing: Vec::new(),
        })
    }

    /// Has the kernels plan for tiles this small, and gives the program ample room, as the code of all those
    /// passes is not what is tested. Call it before all else.
    pub(crate) fn plan_for(&mut self, tile_bytes: Option<usize>) -> Result<()> {
        if let Some(bytes) = tile_bytes {
            self.graph = Graph::new(self.graph.target().with_tile_bytes(bytes)?);
            self.tile_bytes = AMPLE_TILE_BYTES;
        }
        Ok(())
    }

    /// What a kernel adds its variables, vertices and steps to.
    pub fn graph_and_program(&mut self) -> (&mut Graph, &mut Program) {
        (&mut self.graph, &mut self.program)
    }

    /// States that the tile count may change no bit: the kernel has no sum whose order depends on it, or on this data
    /// none is rounded. The laws of threads, SIMD and layout need no such statement.
    pub fn require_tile_law(&mut self) {
        self.no_sum_is_rounded = true;
    }

    fn next_layout(&self) -> Layout {
        self.layouts[self.inputs.len() % self.layouts.len()]
    }

    /// A tensor that holds `values`, in the case's next layout.
    pub fn input(&mut self, name: &str, values: &Array) -> Result<Tensor> {
        let placed = self.next_layout().place(&mut self.graph, name, values.dtype(), values.shape())?;
        if let Some(gaps) = placed.gaps {
            let name = format!("around {name}");
            self.graph.add_host_read(&name, &gaps)?;
            self.gaps.push(name);
        }
        self.fill(name, placed.tensor, values)
    }

    /// [`input`](Self::input) for values that are already rounded to `float`.
    pub fn floats(
        &mut self,
        name: &str,
        values: &ArrayRef<f64, impl Dimension>,
        float: Float,
    ) -> Result<Tensor> {
        self.input(name, &values::from_floats(values, float))
    }

    /// [`input`](Self::input) for an operand that its kernel can `create`, which it does in the preferred layout.
    pub fn input_or(
        &mut self,
        name: &str,
        values: &Array,
        create: impl FnOnce(&mut Graph) -> Result<Tensor>,
    ) -> Result<Tensor> {
        if self.next_layout() != Layout::Preferred {
            return self.input(name, values);
        }
        let tensor = create(&mut self.graph)?;
        self.fill(name, tensor, values)
    }

    fn fill(&mut self, name: &str, tensor: Tensor, values: &Array) -> Result<Tensor> {
        self.graph.add_host_write(name, &tensor)?;
        self.graph.add_host_read(&format!("input {name}"), &tensor)?;
        self.inputs.push((name.to_owned(), values.clone()));
        Ok(tensor)
    }

    /// Lets the kernel write to an input. All others must come through the run unchanged.
    pub fn may_change(&mut self, input: &str) {
        self.changing.push(input.to_owned());
    }

    /// Reads `tensor` after the run. An input of the same name [may change](Self::may_change).
    pub fn output(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        self.may_change(name);
        self.outputs.push((name.to_owned(), tensor.clone()));
        self.graph.add_host_read(name, tensor)
    }

    pub(super) fn describe(&self, check: &mut Check) {
        if !check.is_explaining() {
            return;
        }
        for (name, values) in &self.inputs {
            check.input(&format!("{name}: {}", values.dtype()), &numbers(values));
        }
        for (name, tensor) in &self.outputs {
            let tiles = (0..tensor.len()).map_while(|index| self.graph.tile_of(tensor, index).ok());
            check.locate(name, || tiles.map(|tile| tile.index()).collect());
        }
    }

    pub(super) fn describe_change(&self) -> String {
        match self.law {
            Some(Law::Threads) => "three threads".to_owned(),
            Some(Law::Simd) => "no vector extensions".to_owned(),
            Some(Law::Layout) => format!("the layouts {}", serde_json::json!(self.layouts)),
            Some(Law::Tiles) | None => format!("{} tiles", self.graph.target().tiles()),
        }
    }

    pub(super) fn run(&self, check: &mut Check) -> Result<Outputs, Failure> {
        // A large case may crowd one tile on purpose, so that a codelet sees the whole of a long axis.
        let inputs = self.inputs.iter().map(|(_, values)| values.len() * values.dtype().size());
        let outputs = self.outputs.iter().map(|(_, tensor)| tensor.len() * tensor.dtype().size());
        let is_large = inputs.chain(outputs).sum::<usize>() > LARGE_CASE_BYTES;
        let room = if is_large { AMPLE_TILE_BYTES } else { self.tile_bytes };
        let checked = CompileOptions::default().check_plans(true).tile_bytes(room);
        let executable = tilewright::compile_with(&self.graph, std::slice::from_ref(&self.program), checked)?;
        let mut engine = Engine::with_options(&executable, self.options)?;
        let mut untouched = Vec::new();
        for name in &self.gaps {
            untouched.push((name.clone(), engine.read(name)?));
        }
        for (name, values) in &self.inputs {
            engine.write(name, values)?;
            if !self.changing.contains(name) {
                untouched.push((format!("input {name}"), values.clone()));
            }
        }
        match (engine.run(0), self.must_fault) {
            (Err(Error::Fault { .. }), true) => return Ok(Outputs(Vec::new())),
            (Ok(()), true) => return Err(Failure::new("bad data did not stop the run", "")),
            (Err(error @ Error::Runaway { .. }), _) => return Err(Failure::runaway(&error)),
            (result, _) => result?,
        }
        for (name, before) in &untouched {
            same_bits(check, name, "the run", before, &engine.read(name)?, true)?;
        }
        let outputs = self.outputs.iter().map(|(name, _)| Ok((name.clone(), engine.read(name)?)));
        Ok(Outputs(outputs.collect::<Result<_>>()?))
    }
}

/// The outputs of a run, by name. Asking for one that was not declared is a panic.
pub struct Outputs(Vec<(String, Array)>);

impl Outputs {
    pub(crate) fn array(&self, name: &str) -> &Array {
        let found = self.0.iter().find(|(output, _)| output == name);
        &found.unwrap_or_else(|| panic!("`{name}` was not declared as an output")).1
    }

    /// An output that must be of the type `float`.
    pub fn floats(&self, name: &str, float: Float) -> Result<ArrayD<f64>, Failure> {
        Ok(self.typed(name, values::dtype(float))?.to_f64())
    }

    /// An output that must be of the type `dtype`.
    pub fn typed(&self, name: &str, dtype: tilewright::DType) -> Result<&Array, Failure> {
        let array = self.array(name);
        if array.dtype() != dtype {
            let detail = format!("It is {}, not {dtype}.", array.dtype());
            return Err(Failure::new(format!("`{name}` has the wrong type"), detail));
        }
        Ok(array)
    }

    pub(super) fn same_as(&self, other: &Self, law: Law, check: &mut Check) -> Result<(), Failure> {
        // An exact sum that comes to zero may take its sign from the order of its terms.
        let signed_zeros = law != Law::Tiles;
        self.0.iter().try_for_each(|(name, before)| {
            same_bits(check, name, law.change(), before, other.array(name), signed_zeros)
        })
    }
}

fn same_bits(
    check: &mut Check,
    name: &str,
    change: &str,
    before: &Array,
    after: &Array,
    signed_zeros: bool,
) -> Result<(), Failure> {
    if before == after {
        return Ok(());
    }
    let widen = |array: &Array| if signed_zeros { array.to_f64() } else { array.to_f64() + 0.0 };
    check.same_bits(name, change, &widen(before), &widen(after))?;
    if before.dtype().is_float() {
        return Ok(());
    }
    Err(Failure::new(
        format!("`{name}` changes with {change}"),
        "It differs in bits that an f64 does not hold.",
    ))
}
