//! Each misuse gets a typed error that names its cause.

use tilewright::kernels::{self, Conv, Pool, Statistics, Window};
use tilewright::{Array, DType, Engine, Error, Graph, Program, Result, Target, Tensor, compile};

#[track_caller]
fn assert_refused<T>(result: Result<T>, variant: &str, words: &str) {
    let error = result.map(drop).expect_err("it should be refused");
    assert!(format!("{error:?}").starts_with(variant) && error.to_string().contains(words), "{error:?}");
}

fn graph() -> Graph {
    Graph::new(Target::mk2().with_tiles(4).unwrap())
}

fn floats(graph: &mut Graph, shape: &[usize]) -> Tensor {
    graph.add_spread("operand", DType::F32, shape).unwrap()
}

#[test]
fn convolution() -> Result<()> {
    let (g, p, window) = (&mut graph(), &mut Program::new(), Window::new(3));
    let (x, w, plain) = (floats(g, &[1, 4, 8]), floats(g, &[2, 4, 3]), || Conv::new(&[window]));
    for (settings, variant, words) in [
        (Conv::new(&[]), "Shape", "one to three"),
        (Conv::new(&[window; 2]), "Shape", "2 spatial axes"),
        (Conv::new(&[Window::new(2)]), "Shape", "must be [2, 4, 2]"),
        (Conv::new(&[window.with_stride(0)]), "Shape", "must be positive"),
        (Conv::new(&[window.with_dilation(usize::MAX)]), "TooLarge", "span"),
        (Conv::new(&[window.with_padding(0, usize::MAX)]), "TooLarge", "padding"),
        (plain().groups(0), "Shape", "0 groups"),
        (plain().groups(4), "Shape", "4 groups do not divide"),
        (plain().input_dilation(&[0]), "Shape", "input dilation"),
        (plain().input_dilation(&[1 << 30]), "TooLarge", "input length"),
        (plain().partials(DType::I32), "Type", "partial sums"),
        (plain().memory_share(f64::NAN), "Invalid", "memory share"),
    ] {
        assert_refused(kernels::conv(g, p, &x, &w, &settings), variant, words);
    }
    let half = g.add_spread("half", DType::F16, w.shape())?;
    assert_refused(kernels::conv(g, p, &x, &half, &plain()), "Type", "differ in type");
    assert_refused(
        kernels::conv(g, p, &x, &floats(&mut graph(), w.shape()), &plain()),
        "Invalid",
        "another graph",
    );
    assert_refused(kernels::conv_data_gradient(g, p, &x, &w, x.shape(), &plain()), "Shape", "[1, 2, 6]");
    assert_refused(kernels::conv_weight_gradient(g, p, &x, &x, &plain()), "Shape", "[1, 4, 6]");
    Ok(())
}

#[test]
fn pooling() -> Result<()> {
    let (g, p, pool) = (&mut graph(), &mut Program::new(), Pool::new(&[Window::new(3)]));
    let (x, bytes) = (floats(g, &[1, 4, 8]), g.add_spread("bytes", DType::U8, &[1, 4, 8])?);
    assert_refused(kernels::average_pool(g, p, &bytes, &pool), "Type", "not u8");
    assert_refused(kernels::max_pool(g, p, &x.flatten(), &pool), "Shape", "spatial");
    assert_refused(kernels::max_pool(g, p, &x, &Pool::new(&[Window::new(0)])), "Shape", "must be positive");
    assert_refused(kernels::max_pool_gradient(g, p, &x, &x, &pool), "Shape", "[1, 4, 6]");
    assert_refused(kernels::average_pool_gradient(g, p, &x, &[1, 4, 9], &pool), "Shape", "[1, 4, 7]");
    Ok(())
}

#[test]
fn normalisation() {
    let (g, p) = (&mut graph(), &mut Program::new());
    let (x, row) = (floats(g, &[2, 4, 8]), floats(g, &[8]));
    let statistics = Statistics::new(&row, &row);
    assert_refused(kernels::layer_norm(g, p, &x, &row, &row, 3, 0.0), "Shape", "no axis 3");
    assert_refused(
        kernels::layer_norm(g, p, &x, &row, &row, 1, 0.0),
        "Shape",
        "the scale must be f32 [4, 8]",
    );
    assert_refused(kernels::layer_norm(g, p, &x, &row, &row, 2, -1.0), "Invalid", "epsilon");
    assert_refused(kernels::layer_norm_gradient(g, p, &row, &x, &row, 2, 0.0), "Shape", "the gradient");
    assert_refused(
        kernels::batch_norm(g, p, &x, &row, &row, &statistics, 0.0),
        "Shape",
        "the mean must be f32 [4]",
    );
    assert_refused(kernels::batch_statistics(g, p, &row), "Shape", "channels");
    assert_refused(statistics.update(g, p, &statistics, 1.5), "Invalid", "momentum");
}

#[test]
fn gather() -> Result<()> {
    let (g, p) = (&mut graph(), &mut Program::new());
    let (table, indices) = (floats(g, &[5, 2]), g.add_spread("indices", DType::I32, &[3])?);
    assert_refused(kernels::gather(g, p, &table, &indices, 2), "Shape", "no axis 2");
    assert_refused(kernels::gather(g, p, &table, &table, 0), "Type", "must be integers");
    assert_refused(kernels::gather_gradient(g, p, &table, &indices, &[5, 2], 0), "Shape", "[3, 2]");
    assert_refused(
        kernels::add_gather_table(g, "table", DType::F32, &[1 << 20; 2], 0, 1),
        "TooLarge",
        "limit",
    );
    Ok(())
}

#[test]
fn an_index_out_of_range_is_named_with_its_position() -> Result<()> {
    let (mut graph, mut program) = (graph(), Program::new());
    let (table, indices) = (floats(&mut graph, &[5, 2]), graph.add_spread("indices", DType::I32, &[3])?);
    graph.initialise(&indices, &Array::new(&[3], &[4, -5, -6])?, true)?;
    kernels::gather(&mut graph, &mut program, &table, &indices, 0)?;
    let stopped = Engine::new(&compile(&graph, &[program])?)?.run(0);
    assert!(matches!(stopped, Err(Error::Fault { .. })));
    assert_refused(stopped, "Fault", "index -6, at position 2, is out of range for an axis of 5");
    Ok(())
}
