//! An LSTM's forward pass on the simulator, against its matrix products alone in ndarray, one thread each.

#[path = "common/timing.rs"]
mod timing;

use std::hint::black_box;

use ndarray::Array2;
use tilewright::kernels::{Lstm, LstmInputs};
use tilewright::{Array, DType, Engine, EngineOptions, Graph, Program, Result, Target, compile};

const STEPS: usize = 100;
const BATCH: usize = 16;
/// The inputs, and the hidden units.
const WIDTH: usize = 256;

fn load(dtype: DType, tiles: usize) -> Result<Engine> {
    let (mut graph, mut program) = (Graph::new(Target::mk2().with_tiles(tiles)?), Program::new());
    let lstm = Lstm::new(dtype, STEPS, BATCH, WIDTH, WIDTH);
    let weights = lstm.add_weights(&mut graph, "weights", false)?;
    let (x, initial) = (lstm.add_sequence(&mut graph, "x")?, lstm.add_state(&mut graph, "initial")?);
    for tensor in [&weights.input, &weights.recurrent, &weights.biases, &x, &initial.output, &initial.cell] {
        let values: Vec<_> = (0..tensor.len()).map(|at| (at * 7 % 1031) as f64 / 5150.0 - 0.1).collect();
        graph.initialise(tensor, &Array::from_f64(dtype, tensor.shape(), &values)?, true)?;
    }
    let (_, sequence) = lstm.forward(&mut graph, &mut program, &weights, &LstmInputs::new(&x, &initial))?;
    graph.add_host_read("sequence", &sequence)?;
    Engine::with_options(&compile(&graph, &[program])?, EngineOptions::default().threads(1))
}

fn main() -> Result<()> {
    let [x, h, weights] = [(STEPS * BATCH, WIDTH), (BATCH, WIDTH), (WIDTH, 4 * WIDTH)]
        .map(|shape| Array2::from_elem(shape, 0.5f32));
    let mut products = || {
        black_box(x.dot(&weights));
        (0..STEPS).for_each(|_| drop(black_box(h.dot(&weights))));
    };
    println!("type  tiles   run ms  products ms  ratio");
    for (dtype, tiles) in [(DType::F32, 64), (DType::F16, 64), (DType::F32, 1472)] {
        let mut engine = load(dtype, tiles)?;
        let mut simulate = || engine.run(0).expect("the pass runs");
        let [ours, theirs] =
            timing::quickest(10, [&mut simulate, &mut products]).map(|seconds| seconds * 1e3);
        println!("{dtype:<4}{tiles:>7}{ours:>9.1}{theirs:>13.1}{:>7.2}", ours / theirs);
    }
    Ok(())
}
