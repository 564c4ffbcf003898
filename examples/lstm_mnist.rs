//! Trains an LSTM on MNIST, reading each image row by row, on simulated tiles.
//!
//! ```text
//! cargo run --release --example lstm_mnist -- --data DIR --half
//! ```

mod common {
    pub mod mnist;
}

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use common::mnist::{CLASSES, Digits, PIXELS, SIDE, shipped_slice};
use tilewright::kernels::{
    self, Binary, Distribution, Gate, Gemm, Loss, Lstm, LstmInputs, LstmOutputGradients, MASKED_LABEL,
    Randomness, Reduction, Scale,
};
use tilewright::{
    Array, DType, Engine, EngineOptions, Graph, Program, Result, Rounding, Source, Target, Tensor, compile,
};

const BATCH: usize = 24;
/// The programs, by index.
const INITIALISE: usize = 0;
const TRAIN: usize = 1;
const TEST: usize = 2;

/// Trains an LSTM on MNIST read row by row, on simulated tiles.
#[derive(Parser)]
struct Options {
    /// The folder of the four IDX files, gzipped or not [default: the slice in examples/data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Keep weights, activations and gradients in f16, with stochastic rounding
    #[arg(long)]
    half: bool,
    /// Passes over the training images
    #[arg(long, default_value_t = 2)]
    epochs: usize,
    /// The number of hidden units
    #[arg(long, default_value = "32")]
    hidden: NonZeroUsize,
    /// The learning rate of the first epoch, for a batch's mean loss; epoch n has 1/n of it
    #[arg(long, default_value_t = 0.3)]
    rate: f32,
    /// The number of tiles
    #[arg(long, default_value_t = 4)]
    tiles: usize,
    /// The seed of the initial weights and of the rounding
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn main() -> ExitCode {
    let Err(error) = train(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::from(2)
}

fn train(options: &Options) -> Result<(), Box<dyn std::error::Error>> {
    if !(options.rate > 0.0 && options.rate.is_finite()) {
        return Err(format!("--rate must be a positive number, not {}", options.rate).into());
    }
    let folder = options.data.clone().unwrap_or_else(shipped_slice);
    let (training, test) = (Digits::read(&folder, "train", 100.0)?, Digits::read(&folder, "t10k", 100.0)?);
    if training.labels.is_empty() || test.labels.is_empty() {
        return Err(format!("{}: the training set or the test set has no images", folder.display()).into());
    }

    let mut graph = Graph::new(Target::mk2().with_tiles(options.tiles)?);
    let programs =
        build(&mut graph, if options.half { DType::F16 } else { DType::F32 }, options.hidden.get())?;
    let arithmetic = EngineOptions::default().rounding(Rounding::Stochastic).seed(options.seed);
    let mut engine = Engine::with_options(&compile(&graph, &programs)?, arithmetic)?;
    engine.run(INITIALISE)?;
    for epoch in 1..=options.epochs {
        engine.write("step", &Array::new(&[], &[-options.rate / (epoch * BATCH) as f32])?)?;
        println!("epoch {epoch}: running accuracy {:.1}%", accuracy(&mut engine, TRAIN, &training)?);
    }
    println!("test accuracy {:.1}%", accuracy(&mut engine, TEST, &test)?);
    Ok(())
}

/// Runs a program on every batch. The last is filled up with masked rows, which neither count nor move the weights.
fn accuracy(engine: &mut Engine, program: usize, digits: &Digits) -> Result<f64> {
    let rows = digits.labels.len().next_multiple_of(BATCH);
    let (mut images, mut labels) = (digits.images.clone(), digits.labels.clone());
    images.resize(rows * PIXELS, 0.0);
    labels.resize(rows, MASKED_LABEL);
    engine.connect_input("images", Source::circular(&Array::new(&[rows, PIXELS], &images)?))?;
    engine.connect_input("labels", Source::circular(&Array::new(&[rows], &labels)?))?;
    engine.write("correct", &Array::new(&[1], &[0u32])?)?;
    (0..rows / BATCH).try_for_each(|_| engine.run(program))?;
    Ok(100.0 * f64::from(engine.read("correct")?.as_slice::<u32>()?[0]) / digits.labels.len() as f64)
}

/// An LSTM whose last output goes through one dense layer to a softmax, trained by plain gradient descent.
fn build(graph: &mut Graph, dtype: DType, hidden: usize) -> Result<[Program; 3]> {
    let lstm = Lstm::new(dtype, SIDE, BATCH, SIDE, hidden).input_gradient(false);
    let weights = lstm.add_weights(graph, "weights", false)?;
    let inputs = LstmInputs::new(&lstm.add_sequence(graph, "rows")?, &lstm.add_state(graph, "initial")?);
    let dense = graph.add_spread("dense weights", dtype, &[hidden, CLASSES])?;
    let biases = graph.add_spread("dense biases", dtype, &[CLASSES])?;
    let images = graph.add_spread("images", DType::F32, &[BATCH, SIDE, SIDE])?;
    let labels = graph.add_spread("labels", DType::U32, &[BATCH])?;
    let correct = graph.add_spread("correct", DType::U32, &[1])?;
    let step = graph.add_spread("step", DType::F32, &[])?;
    graph.add_host_write("step", &step)?;
    graph.add_host_write("correct", &correct)?;
    graph.add_host_read("correct", &correct)?;

    let (mut initialise, reach) = (Program::new(), (3.0 / hidden as f64).sqrt());
    for matrix in [&weights.input, &weights.recurrent, &dense] {
        let uniform = Distribution::Uniform { low: -reach, high: reach };
        let values = kernels::random(graph, &mut initialise, uniform, dtype, matrix, Randomness::Live)?;
        initialise.copy(&values, matrix)?;
    }
    for zeros in [&weights.biases, &biases, &inputs.initial.output, &inputs.initial.cell] {
        kernels::fill(graph, &mut initialise, zeros, 0.0)?;
    }
    // An open forget gate lets the first rows reach the loss from the start.
    kernels::fill(graph, &mut initialise, &weights.biases.index(0, Gate::Forget as usize)?, 1.0)?;

    let mut load = Program::new();
    load.stream_in(graph.add_input_stream("images", DType::F32, BATCH * PIXELS)?, &images);
    load.stream_in(graph.add_input_stream("labels", DType::U32, BATCH)?, &labels);
    kernels::cast_into(graph, &mut load, &images.move_axis(0, 1)?, &inputs.sequence)?;
    // Counts the correct rows, and gives the gradient at the logits.
    let score = |graph: &mut Graph, program: &mut Program, output: &Tensor| -> Result<Tensor> {
        let logits = kernels::matmul(graph, program, output, &dense, Gemm::default())?;
        kernels::binary_in_place(graph, program, Binary::Add, &logits, &biases)?;
        let p = kernels::softmax(graph, program, &logits, 1)?;
        Ok(kernels::loss(graph, program, Loss::CROSS_ENTROPY, &p, &labels, Some(&correct))?.deltas)
    };

    let mut test = load.clone();
    let last = lstm.last_state(graph, &mut test, &weights, &inputs)?;
    score(graph, &mut test, &last.output)?;

    let mut train = load;
    let (last, saved) = lstm.forward_saving(graph, &mut train, &weights, &inputs)?;
    let d_logits = score(graph, &mut train, &last.output)?;
    let mut given = LstmOutputGradients::default();
    given.last_output =
        Some(kernels::matmul(graph, &mut train, &d_logits, &dense.transpose()?, Gemm::default())?);
    let gradients = lstm.backward(graph, &mut train, &weights, &inputs, &saved, &given)?;
    let deltas = lstm.add_weights(graph, "deltas", false)?;
    lstm.deltas(graph, &mut train, &deltas, &inputs, &saved.states, &gradients.gates)?;
    let d_dense = kernels::matmul(graph, &mut train, &last.output.transpose()?, &d_logits, Gemm::default())?;
    let d_biases = kernels::reduce(graph, &mut train, Reduction::Sum, &d_logits, &[0])?;
    for (parameter, delta) in [
        (&weights.input, &deltas.input),
        (&weights.recurrent, &deltas.recurrent),
        (&weights.biases, &deltas.biases),
        (&dense, &d_dense),
        (&biases, &d_biases),
    ] {
        kernels::scaled_add(graph, &mut train, parameter, Scale::Tensor(&step), delta)?;
    }
    Ok([initialise, train, test])
}
