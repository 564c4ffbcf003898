//! One replica's tiles, and the steps that stay on its chip.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cranelift_entity::PrimaryMap;

use super::control::Outcome;
use super::itinerary::Itinerary;
use super::memory::{Memory, TaskMemory};
use super::{EngineOptions, traps};
use crate::compile::ids::{StepId, TaskId};
use crate::compile::{Action, CompiledStep, Cycles, Image, Span};
use crate::error::{Error, Result};
use crate::graph::{Fields, Lent, PRODUCT_STAGING_FLOATS, Worker};
use crate::numeric::{Generator, Simd};
use crate::target::{TileId, WORKERS};
use crate::threshold::threshold;

/// Below this many host cycles, handing tasks to a busy thread costs more than it saves.
const STRETCH_WORK: u64 = 8_000;
/// A step must be worth this many stretches to wake the threads for it.
const WAKING_STRETCHES: usize = 16;

thread_local! {
    static STAGING: Cell<Vec<f32>> = const { Cell::new(Vec::new()) };
}

/// What all replicas share.
pub(super) struct Machine {
    pub image: Arc<Image>,
    pub itinerary: Arc<Itinerary>,
    pub options: EngineOptions,
    pub simd: Simd,
    pub pool: Option<rayon::ThreadPool>,
}

impl Machine {
    /// The most stretches of tasks that a step is worth cutting into, for different threads.
    fn most_stretches(&self, step: StepId) -> usize {
        let EngineOptions { threads, always_parallel, .. } = self.options;
        match self.image.code.steps[step].action {
            Action::Tasks { tasks, .. } if threads != 1 && always_parallel => tasks.len(),
            Action::Tasks { tasks, work, .. } if threads != 1 => {
                (work / STRETCH_WORK).min(tasks.len() as u64) as usize
            }
            _ => 1,
        }
    }

    /// Whether a step is large enough to wake the threads.
    pub fn wakes_threads(&self, step: StepId) -> bool {
        let least = if self.options.always_parallel { 2 } else { WAKING_STRETCHES };
        self.most_stretches(step) >= least
    }

    /// Runs `work` on one of the threads that steps are spread over.
    pub fn among_threads<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.pool {
            Some(pool) => pool.install(work),
            None => rayon::scope(|_| work()),
        }
    }
}

/// A generator between vertices. Only its tile's task uses it in a step, so it needs no lock, which would make
/// each vertex wait for the stores of the exchange before it.
struct Register([AtomicU32; 4]);

impl Register {
    fn load(&self) -> Generator {
        Generator::from_state(self.0.each_ref().map(|word| word.load(Relaxed)))
    }

    fn store(&self, generator: &Generator) {
        self.0.iter().zip(generator.state()).for_each(|(word, value)| word.store(value, Relaxed));
    }
}

/// By worker and then by tile, since most steps use only the first worker of each.
type Generators = [Vec<Register>; WORKERS];

pub(super) struct Replica {
    pub memory: Memory,
    generators: Generators,
    /// How often each step has run.
    pub runs: PrimaryMap<StepId, u64>,
    /// The cycles of the present run.
    pub cycles: Cycles,
}

impl Replica {
    pub fn new(machine: &Machine, index: usize) -> Result<Self> {
        let image = &machine.image;
        let mut memory = Memory::new(image.clone(), machine.itinerary.clone(), machine.options.poison)?;
        let index = (index as u32).to_ne_bytes();
        for initial in &image.initials {
            memory.upload(initial.upload, initial.values.as_ref().map_or(&index, |values| values.bytes()));
        }
        let mut replica = Self {
            memory,
            generators: Generators::default(),
            runs: vec![0; image.code.steps.len()].into(),
            cycles: Cycles::default(),
        };
        replica.seed(machine.options.seed, image.target.tiles());
        Ok(replica)
    }

    pub fn seed(&mut self, seed: u64, tiles: usize) {
        threshold!("random", [tiles] > u8::MAX);
        let seeded = |tile, worker| {
            Register(Generator::seeded(seed, 0, TileId::new(tile), worker).state().map(AtomicU32::new))
        };
        self.generators = std::array::from_fn(|worker| (0..tiles).map(|tile| seeded(tile, worker)).collect());
    }

    /// Counts a step, and poisons the variables that become live in it.
    pub fn begin(&mut self, machine: &Machine, step: StepId) {
        self.runs[step] += 1;
        self.cycles = self.cycles + machine.image.code.steps[step].cycles;
        if machine.options.poison {
            let image = &machine.image;
            for &id in &image.code.steps[step].born {
                for &(at, bytes) in image.variables[id].blocks.of(&image.blocks) {
                    self.memory.poison(at, bytes);
                }
            }
        }
    }

    /// Carries out a step that needs nothing beyond the chip. Any other waits, and is not yet counted.
    pub fn run_on_chip(&mut self, machine: &Machine, id: StepId, among_threads: bool) -> Result<Outcome> {
        match machine.image.code.steps[id].action {
            Action::Tasks { tasks, staged, .. } => {
                self.begin(machine, id);
                let stretches = if among_threads { machine.most_stretches(id) } else { 1 };
                self.run_tasks(machine, &machine.image.code.steps[id], tasks, staged, stretches)?;
            }
            Action::Test(fetch) => {
                self.begin(machine, id);
                let mut value = [0; 8];
                self.memory.download(fetch, &mut value);
                return Ok(Outcome::Predicate(value != [0; 8]));
            }
            Action::Discard => self.begin(machine, id),
            Action::StreamIn { .. } | Action::StreamOut { .. } | Action::AllToAll { .. } => {
                return Ok(Outcome::Waits);
            }
        }
        Ok(Outcome::Done)
    }

    fn run_tasks(
        &mut self,
        machine: &Machine,
        step: &CompiledStep,
        tasks: Span<TaskId>,
        staged: bool,
        stretches: usize,
    ) -> Result<()> {
        let Self { memory, generators, .. } = self;
        // A tile's moves run right before its vertices, so that the data is still in the host's cache.
        memory.run_tasks(tasks, stretches, |mut tile| {
            tile.gather(machine.options.poison);
            run_vertices(machine, step, &mut tile, generators)?;
            if !staged {
                tile.scatter();
            }
            Ok(())
        })?;
        if staged {
            memory.run_tasks(tasks, stretches, |mut tile| {
                tile.scatter();
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn run_vertices(
    machine: &Machine,
    step: &CompiledStep,
    memory: &mut TaskMemory,
    generators: &Generators,
) -> Result<(), Box<Error>> {
    let (Machine { image, itinerary, options, simd, .. }, task) = (machine, memory.visit());
    let vertices = task.vertices.of(&itinerary.vertices);
    if vertices.is_empty() {
        return Ok(());
    }
    threshold!(
        "gemm conv* pool* gather* reduce_argmax elementwise* softmax* loss layer_norm* batch_norm* random",
        [task.tile.index()] > u8::MAX
    );
    threshold!("program", vertices.len() > WORKERS);
    let mut staging = STAGING.take();
    if staging.is_empty() {
        staging = vec![0.0; PRODUCT_STAGING_FLOATS];
    }
    let result = vertices.iter().enumerate().try_for_each(|(position, vertex)| {
        let index = position % WORKERS;
        let register = &generators[index][task.tile.index()];
        let mut worker = Worker {
            tile: task.tile,
            index,
            generator: register.load(),
            rounding: options.rounding,
            overflow: options.overflow,
            overflowed: false,
            simd: *simd,
        };
        let slots = vertex.fields.of(&itinerary.fields);
        let watch = options.traps.then(|| traps::Watch::new(slots, &memory.fields(position)));
        let mut fields = Fields { data: Lent::new(), working: &mut [], staging: &mut staging };
        fields.working = memory.lend(position, &mut fields.data);
        let outcome = image.code.codelets[vertex.codelet].run(&mut fields, &mut worker);
        drop(fields);
        register.store(&worker.generator);
        outcome.map_err(|fault| {
            Box::new(Error::Fault { step: step.name.clone(), tile: task.tile, cause: fault.to_string() })
        })?;
        match watch.and_then(|watch| watch.fired(slots, &memory.fields(position), worker.overflowed)) {
            Some((variable, cause)) => {
                let variable = image.variables[variable].name.clone();
                Err(Box::new(Error::Trap { step: step.name.clone(), tile: task.tile, variable, cause }))
            }
            None => Ok(()),
        }
    });
    STAGING.set(staging);
    result
}

/// Fills this thread's staging area with NaN, so that a codelet cannot lean on the zeros it started as. Once a run,
/// since doing so for each vertex would cost more than most vertices do.
pub(super) fn poison_staging() {
    let mut staging = STAGING.take();
    staging.clear();
    staging.resize(PRODUCT_STAGING_FLOATS, f32::NAN);
    STAGING.set(staging);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Engine, Graph, Program, Target, compile};

    #[test]
    fn poison_reaches_the_staging_area() {
        let executable = compile(&Graph::new(Target::mk2()), &[Program::new()]).unwrap();
        Engine::with_options(&executable, EngineOptions::default().poison(true)).unwrap().run(0).unwrap();
        assert_eq!(STAGING.take().iter().filter(|x| x.is_nan()).count(), PRODUCT_STAGING_FLOATS);
    }
}
