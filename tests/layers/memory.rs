//! What the planners promise about memory and exchange.

use tilewright::kernels::{self, Conv, Pool, Statistics, Window};
use tilewright::{
    Array, DType, Engine, Executable, Graph, MemoryKind, Program, Result, Target, Tensor, compile,
};

const KIB: usize = 1024;

/// A spread constant of small whole numbers, on which every sum is exact.
fn whole_numbers(graph: &mut Graph, shape: &[usize]) -> Result<Tensor> {
    let tensor = graph.add_spread("operand", DType::F32, shape)?;
    let values: Vec<f32> = (0..tensor.len()).map(|at| (at * at % 251 % 7) as f32 - 3.0).collect();
    graph.initialise(&tensor, &Array::new(shape, &values)?, true)?;
    Ok(tensor)
}

/// Requires a kernel to fit on small tiles by taking more steps than on large ones, with the same result.
fn assert_serialises(
    tiles: usize,
    tile_bytes: usize,
    build: impl Fn(&mut Graph, &mut Program) -> Result<Tensor>,
) -> Result<()> {
    let run = |tile_bytes| -> Result<(usize, Array)> {
        let (mut graph, mut program) =
            (Graph::new(Target::mk2().with_tiles(tiles)?.with_tile_bytes(tile_bytes)?), Program::new());
        let result = build(&mut graph, &mut program)?;
        graph.add_host_read("result", &result)?;
        let executable = compile(&graph, &[program])?;
        let mut engine = Engine::new(&executable)?;
        engine.run(0)?;
        Ok((executable.step_count(), engine.read("result")?))
    };
    let (small, large) = (run(tile_bytes)?, run(64 * tile_bytes)?);
    assert!(small.0 > large.0, "{} steps on small tiles, {} on large ones", small.0, large.0);
    assert!(small.1 == large.1, "the results differ");
    Ok(())
}

fn largest_exchange_buffer(executable: &Executable) -> usize {
    executable.memory().of_kind(MemoryKind::ExchangeBuffers).into_iter().max().unwrap_or(0) as usize
}

fn square(size: usize, stride: usize) -> [Window; 2] {
    [Window::new(size).with_stride(stride).with_padding(size / 2, size / 2); 2]
}

#[test]
fn a_convolution_and_its_gradients_are_serialised_to_fit() -> Result<()> {
    let (x, w, settings) = ([2, 32, 24, 24], [32, 32, 3, 3], Conv::new(&square(3, 1)));
    assert_serialises(4, 128 * KIB, |graph, program| {
        let (x, w) = (whole_numbers(graph, &x)?, whole_numbers(graph, &w)?);
        kernels::conv(graph, program, &x, &w, &settings)
    })?;
    assert_serialises(4, 128 * KIB, |graph, program| {
        let (dy, w) = (whole_numbers(graph, &x)?, whole_numbers(graph, &w)?);
        kernels::conv_data_gradient(graph, program, &dy, &w, &x, &settings)
    })?;
    assert_serialises(4, 128 * KIB, |graph, program| {
        let (dy, x) = (whole_numbers(graph, &x)?, whole_numbers(graph, &x)?);
        kernels::conv_weight_gradient(graph, program, &dy, &x, &settings)
    })
}

#[test]
fn a_pooling_is_serialised_to_fit() -> Result<()> {
    assert_serialises(4, 64 * KIB, |graph, program| {
        let x = whole_numbers(graph, &[1, 8, 64, 64])?;
        kernels::max_pool(graph, program, &x, &Pool::new(&square(3, 2)))
    })
}

#[test]
fn a_table_that_fills_most_of_the_machine_is_looked_up_in_any_layout() -> Result<()> {
    assert_serialises(8, 64 * KIB, |graph, program| {
        let table = whole_numbers(graph, &[2000, 40])?;
        let indices = graph.add_spread("indices", DType::I32, &[5])?;
        graph.initialise(&indices, &Array::new(&[5], &[1999, 0, -700, 1000, 0])?, true)?;
        kernels::gather(graph, program, &table, &indices, 0)
    })
}

#[test]
fn an_embedding_table_stays_where_it_lies() -> Result<()> {
    let (mut graph, mut program) = (Graph::new(Target::mk2()), Program::new());
    let table = kernels::add_gather_table(&mut graph, "table", DType::F32, &[30522, 384], 0, 128)?;
    let tokens = graph.add_spread("tokens", DType::I64, &[1, 128])?;
    kernels::gather(&mut graph, &mut program, &table, &tokens, 0)?;
    let executable = compile(&graph, &[program])?;
    let total: u64 = executable.memory().bytes_per_tile().iter().sum();
    assert!(total < (4 * table.len() * 3 / 2) as u64, "{total} bytes");
    assert!(executable.memory().bytes_per_tile().iter().all(|&bytes| bytes < 96 * KIB as u64));
    Ok(())
}

#[test]
fn a_convolution_receives_each_input_once() -> Result<()> {
    let (mut graph, mut program) = (Graph::new(Target::mk2().with_tiles(16)?), Program::new());
    let (x, w, settings) = ([1, 3, 128, 128], [16, 3, 7, 7], Conv::new(&square(7, 1)));
    let input = kernels::add_conv_input(&mut graph, "x", DType::F32, &x, &w, &settings)?;
    let weights = kernels::add_conv_weights(&mut graph, "w", DType::F32, &x, &w, &settings)?;
    kernels::conv(&mut graph, &mut program, &input, &weights, &settings)?;
    // An expansion of the windows would hold each input 49 times; twice allows for the halo.
    let most = 4 * (2 * input.len() / 16 + weights.len());
    assert!(largest_exchange_buffer(&compile(&graph, &[program])?) < most);
    Ok(())
}

#[test]
fn batch_normalisation_leaves_the_activations_where_they_are() -> Result<()> {
    let (mut graph, mut program) = (Graph::new(Target::mk2().with_tiles(16)?), Program::new());
    let x = kernels::add_conv_input(
        &mut graph,
        "x",
        DType::F32,
        &[2, 24, 45, 45],
        &[8, 24, 3, 3],
        &Conv::new(&square(3, 1)),
    )?;
    let ones = graph.add_spread("parameter", DType::F32, &[24])?;
    kernels::batch_norm(&mut graph, &mut program, &x, &ones, &ones, &Statistics::new(&ones, &ones), 1e-5)?;
    assert!(largest_exchange_buffer(&compile(&graph, &[program])?) <= 4 * 4 * 24);
    Ok(())
}
