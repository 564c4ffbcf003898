//! Softmax regression on the graph API, one image at a time.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use tilewright::kernels::{self, Gemm, Loss, MASKED_LABEL, Scale};
use tilewright::{
    Array, DType, Engine, EngineOptions, Graph, Program, Result, Sink, Source, Target, compile,
};

use super::mnist::{CLASSES, Digits, PIXELS};

pub const STEPS_PER_RUN: usize = 300;
pub const LEARNING_RATE: f32 = 0.0009;

/// The programs, by index.
#[derive(Clone, Copy)]
pub enum Mode {
    Train,
    Test,
}

pub struct Regression {
    pub engine: Engine,
}

impl Regression {
    /// Compiles the model, and gives it standard normal weights.
    pub fn new(tiles: usize, seed: u64, options: EngineOptions) -> Result<Self> {
        let mut graph = Graph::new(Target::mk2().with_tiles(tiles)?);
        let programs = build(&mut graph)?;
        let mut engine = Engine::with_options(&compile(&graph, &programs)?, options)?;
        let mut generator = ChaCha8Rng::seed_from_u64(seed);
        engine.write("weights", &standard_normal(&mut generator, [CLASSES, PIXELS])?)?;
        engine.write("biases", &standard_normal(&mut generator, [CLASSES, 1])?)?;
        engine.connect_output("correct", Sink::fixed())?;
        Ok(Self { engine })
    }

    /// Connects a data set, and gives the number of runs that go through it once. The last run is filled up
    /// with masked rows, which neither count nor move the weights.
    pub fn feed(&mut self, digits: &Digits) -> Result<usize> {
        let runs = digits.labels.len().div_ceil(STEPS_PER_RUN);
        let (mut images, mut labels) = (digits.images.clone(), digits.labels.clone());
        images.resize(runs * STEPS_PER_RUN * PIXELS, 0.0);
        labels.resize(runs * STEPS_PER_RUN, MASKED_LABEL);
        self.engine.connect_input("images", Source::circular(&Array::new(&[images.len()], &images)?))?;
        self.engine.connect_input("labels", Source::circular(&Array::new(&[labels.len()], &labels)?))?;
        Ok(runs)
    }

    /// Takes [`STEPS_PER_RUN`] images, and gives the number that were classed correctly.
    pub fn run(&mut self, mode: Mode) -> Result<u32> {
        self.engine.run(mode as usize)?;
        Ok(self.engine.output("correct")?.as_slice::<u32>()?[0])
    }
}

fn build(graph: &mut Graph) -> Result<[Program; 2]> {
    let mut variable = |name, dtype, shape: &[usize]| {
        let tensor = graph.add_variable(name, dtype, shape)?;
        graph.map_linearly(&tensor).map(|()| tensor)
    };
    let x = variable("x", DType::F32, &[PIXELS, 1])?;
    let weights = variable("weights", DType::F32, &[CLASSES, PIXELS])?;
    let biases = variable("biases", DType::F32, &[CLASSES, 1])?;
    let label = variable("label", DType::U32, &[1])?;
    let correct = variable("correct", DType::U32, &[1])?;
    for (name, tensor) in [("weights", &weights), ("biases", &biases)] {
        graph.add_host_write(name, tensor)?;
        graph.add_host_read(name, tensor)?;
    }

    let mut forward = Program::new();
    forward.stream_in(graph.add_input_stream("images", DType::F32, PIXELS)?, &x);
    forward.stream_in(graph.add_input_stream("labels", DType::U32, 1)?, &label);
    let deltas = graph.scoped("forward", |graph| {
        let y = kernels::matmul(graph, &mut forward, &weights, &x, Gemm::default())?;
        kernels::binary_in_place(graph, &mut forward, kernels::Binary::Add, &y, &biases)?;
        let p = kernels::softmax(graph, &mut forward, &y.transpose()?, 1)?;
        kernels::loss(graph, &mut forward, Loss::CROSS_ENTROPY, &p, &label, Some(&correct))?
            .deltas
            .transpose()
    })?;

    let mut step = forward.clone();
    graph.scoped("update", |graph| {
        kernels::scaled_add(graph, &mut step, &biases, Scale::Constant(-LEARNING_RATE), &deltas)?;
        let descent = Gemm::default().alpha(-LEARNING_RATE).beta(1.0).transpose_b(true);
        kernels::gemm(graph, &mut step, &deltas, &x, &weights, descent)
    })?;

    let counts = graph.add_output_stream("correct", DType::U32, 1)?;
    let mut run = |body| {
        let mut program = Program::new();
        kernels::fill(graph, &mut program, &correct, 0.0)?;
        program.repeat(STEPS_PER_RUN, body)?;
        program.stream_out(&correct, counts);
        Ok::<_, tilewright::Error>(program)
    };
    Ok([run(step)?, run(forward)?])
}

/// By the Box-Muller transform.
fn standard_normal(generator: &mut ChaCha8Rng, shape: [usize; 2]) -> Result<Array> {
    let mut uniform = || (f64::from(generator.next_u32()) + 0.5) / 2f64.powi(32);
    let mut normal = |_| (-2.0 * libm::log(uniform())).sqrt() * libm::cos(std::f64::consts::TAU * uniform());
    Array::from_f64(DType::F32, &shape, &(0..shape[0] * shape[1]).map(&mut normal).collect::<Vec<_>>())
}
