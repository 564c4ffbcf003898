//! Seeding, saving and restoring the workers' generators.

use std::sync::Arc;

use crate::error::Result;
use crate::graph::{Binding, Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker};
use crate::kernels::operands::check_operand;
use crate::numeric::{DType, Generator};
use crate::target::{TileId, WORKERS};
use crate::threshold::threshold;

const STATE_WORDS: usize = 4;

/// A u32 variable `[tiles, 6, 4]` for the state of every worker's generator, each on its own tile.
pub fn add_generator_state(graph: &mut Graph, name: &str) -> Result<Tensor> {
    let (tiles, words) = (graph.target().tiles(), WORKERS * STATE_WORDS);
    let state = graph.add_variable(name, DType::U32, &[tiles, WORKERS, STATE_WORDS])?;
    graph.map_ranges(&state, (0..tiles).map(|tile| (TileId::new(tile), tile * words..(tile + 1) * words)))?;
    Ok(state)
}

/// Copies every worker's generator into `state`: its words a and b, each with the low half first.
pub fn save_generators(graph: &mut Graph, program: &mut Program, state: &Tensor) -> Result<()> {
    on_every_worker(graph, program, State::Save, state)
}

/// Sets every worker's generator from `state`.
pub fn load_generators(graph: &mut Graph, program: &mut Program, state: &Tensor) -> Result<()> {
    on_every_worker(graph, program, State::Load, state)
}

/// Seeds every worker's generator from `seed`, a u32 `[2]` with the low half first. The modifier, the tile and
/// the worker go into the other half of the state, so no two workers share a stream.
pub fn seed_generators(graph: &mut Graph, program: &mut Program, seed: &Tensor, modifier: u32) -> Result<()> {
    on_every_worker(graph, program, State::Seed { modifier }, seed)
}

/// The generator of this worker for a seed field.
pub(super) fn seeded(seed: &[u32], modifier: u32, worker: &Worker) -> Generator {
    threshold!("random", [worker.tile.index()] > u8::MAX);
    Generator::seeded(u64::from(seed[1]) << 32 | u64::from(seed[0]), modifier, worker.tile, worker.index)
}

fn on_every_worker(graph: &mut Graph, program: &mut Program, action: State, words: &Tensor) -> Result<()> {
    let (name, tiles) = (action.name(), graph.target().tiles());
    match action {
        State::Seed { .. } => check_operand(&name, "the seed", words, DType::U32, &[2])?,
        _ => check_operand(&name, "the state", words, DType::U32, &[tiles, WORKERS, STATE_WORDS])?,
    }
    let (set, codelet) = (graph.add_compute_set(&name), Arc::new(action));
    for worker in 0..tiles * WORKERS {
        let binding = match action {
            State::Seed { .. } => Binding::Whole(words),
            _ => Binding::Range(words, worker * STATE_WORDS, (worker + 1) * STATE_WORDS),
        };
        graph.bind_vertex(set, TileId::new(worker / WORKERS), &codelet, &[binding])?;
    }
    program.execute(set);
    Ok(())
}

#[derive(Clone, Copy)]
enum State {
    Save,
    Load,
    Seed { modifier: u32 },
}

impl Codelet for State {
    fn name(&self) -> String {
        match self {
            Self::Save => "save generators",
            Self::Load => "load generators",
            Self::Seed { .. } => "seed generators",
        }
        .into()
    }

    fn fields(&self) -> Vec<Field> {
        vec![if let Self::Save = self {
            Field::output("state", DType::U32)
        } else {
            Field::input("words", DType::U32)
        }]
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        match *self {
            Self::Save => fields.output(0)?.copy_from_slice(&worker.generator.state()),
            Self::Load => {
                let words = fields.input::<u32>(0)?;
                worker.generator = Generator::from_state(std::array::from_fn(|word| words[word]));
            }
            Self::Seed { modifier } => worker.generator = seeded(fields.input(0)?, modifier, worker),
        }
        Ok(())
    }

    fn code_bytes(&self) -> usize {
        64
    }
}
