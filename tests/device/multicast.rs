//! The host shares what several tiles receive alike, and no tile may notice.

use std::sync::Arc;

use tilewright::{
    Array, DType, Engine, EngineOptions, Fault, Field, Graph, Program, Result, Target, Tensor, TileId,
    compile,
};

use super::{Custom, on_tile, visible};

/// The wrapping dot product of i32 values, which refuses to be negative.
fn dot() -> Custom {
    Custom {
        name: "dot",
        fields: vec![
            Field::input("a", DType::I32),
            Field::input("b", DType::I32),
            Field::output("y", DType::I32),
        ],
        run: |fields, _| {
            let sum = plain_dot(fields.input(0)?, fields.input(1)?);
            fields.output::<i32>(2)?[0] = sum;
            if sum < 0 { Err(Fault::new("it is negative")) } else { Ok(()) }
        },
    }
}

fn plain_dot(a: &[i32], b: &[i32]) -> i32 {
    a.iter().zip(b).fold(0, |sum, (a, b)| a.wrapping_mul(*b).wrapping_add(sum))
}

/// An engine that takes the dot product of each pair on the tile of its index, into `y`.
fn dots(mut graph: Graph, pairs: &[[Tensor; 2]], threads: usize) -> Result<Engine> {
    let (set, codelet, mut results) = (graph.add_compute_set("dots"), Arc::new(dot()), Vec::new());
    for (tile, [a, b]) in pairs.iter().enumerate() {
        results.push(on_tile(&mut graph, "y", DType::I32, 1, tile));
        graph.add_vertex(set, TileId::new(tile), &codelet, &[a, b, &results[tile]])?;
    }
    graph.add_host_read("y", &Tensor::concat(&results, 0)?)?;
    let mut program = Program::new();
    program.execute(set);
    Engine::with_options(
        &compile(&graph, &[program])?,
        EngineOptions::default().poison(true).threads(threads),
    )
}

#[test]
fn views_that_start_alike_stay_apart_and_each_run_receives_anew() -> Result<()> {
    let mut graph = Graph::new(Target::mk2().with_tiles(5)?);
    let (x, w) = (visible(&mut graph, "x", DType::I32, 8, 4), visible(&mut graph, "w", DType::I32, 2, 4));
    let column = |width: usize| x.reshape(&[8 / width, width])?.index(1, 0)?.slice(0, 0..2);
    let pairs = [column(2)?, column(4)?, column(2)?, column(4)?].map(|view| [view, w.clone()]);
    let mut engine = dots(graph, &pairs, 1)?;
    engine.write("x", &Array::new(&[8], &[1, 2, 3, 4, 5, 6, 7, 8])?)?;
    for (weights, expected) in [([1, 10], [31, 51, 31, 51]), ([10, 1], [13, 15, 13, 15])] {
        engine.write("w", &Array::new(&[2], &weights)?)?;
        engine.run(0)?;
        assert_eq!(engine.read("y")?.as_slice::<i32>()?, expected);
    }
    Ok(())
}

/// Whichever operand orders the tiles, the other's 32 blocks are all due again later, and come to 5 MB.
#[test]
fn more_multicasts_than_the_host_holds_at_once_all_arrive() -> Result<()> {
    const BLOCK: usize = 40_000;
    let values = Vec::from_iter((0..64 * BLOCK as i32).map(|at| at % 251));
    let blocks = |tile: usize| [tile / 2, 32 + tile % 32].map(|block| block * BLOCK..(block + 1) * BLOCK);
    for threads in [1, 2] {
        let mut graph = Graph::new(Target::mk2().with_tiles(128)?);
        let x = graph.add_spread("x", DType::I32, &[values.len()])?;
        graph.add_host_write("x", &x)?;
        let pairs = Vec::from_iter((0..64).map(|tile| blocks(tile).map(|block| x.slice(0, block).unwrap())));
        let mut engine = dots(graph, &pairs, threads)?;
        engine.write("x", &Array::new(&[values.len()], &values)?)?;
        engine.run(0)?;
        let expected = (0..64).map(blocks).map(|[a, b]| plain_dot(&values[a], &values[b]));
        assert_eq!(engine.read("y")?.as_slice::<i32>()?, Vec::from_iter(expected));
    }
    Ok(())
}

#[test]
fn the_lowest_tile_that_fails_is_named_although_the_host_runs_another_first() -> Result<()> {
    let mut graph = Graph::new(Target::mk2().with_tiles(5)?);
    let x = visible(&mut graph, "x", DType::I32, 6, 4);
    // Tiles 0 and 2 share their second operand, and so do 1 and 3.
    let pairs = [[0, 4], [1, 5], [2, 4], [3, 5]].map(|pair| pair.map(|at| x.slice(0, at..at + 1).unwrap()));
    let mut engine = dots(graph, &pairs, 1)?;
    engine.write("x", &Array::new(&[6], &[1, -1, -1, 1, 1, 1])?)?;
    assert_refused!(engine.run(0), Fault, "tile1", "negative");
    Ok(())
}
