//! The helpers for kernels that are written outside the crate.

use std::sync::Arc;

use tilewright::kernels::{RowShares, add_elementwise_vertices};
use tilewright::{
    Array, Codelet, DType, EngineOptions, Fault, Field, Fields, Graph, Program, Result, Tensor, Worker,
};

use super::{graph, run};

/// Each element of `y` is the sum of its equal part of `x`, plus the sum of `all`.
struct Sums;

impl Codelet for Sums {
    fn name(&self) -> String {
        "sums".into()
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::output("y", DType::I32), Field::input("x", DType::I32), Field::input("all", DType::I32)]
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let (y, x, all) = (fields.output::<i32>(0)?, fields.input::<i32>(1)?, fields.input::<i32>(2)?);
        let parts = x.chunks(x.len() / y.len());
        y.iter_mut().zip(parts).for_each(|(y, part)| *y = part.iter().chain(all).sum());
        Ok(())
    }
}

/// A tensor that counts from 0.
fn counting(graph: &mut Graph, shape: &[usize]) -> Result<Tensor> {
    let tensor = graph.add_spread("counting", DType::I32, shape)?;
    let values: Vec<i32> = (0..tensor.len() as i32).collect();
    graph.initialise(&tensor, &Array::new(shape, &values)?, true)?;
    Ok(tensor)
}

#[test]
fn each_vertex_gets_its_share_of_some_tensors_and_the_whole_of_others() -> Result<()> {
    let (mut graph, codelet) = (graph(4), Arc::new(Sums));
    let (x, all) = (counting(&mut graph, &[2, 300])?.permute(&[1, 0])?, counting(&mut graph, &[3])?);
    let set = graph.add_compute_set("sums");
    let shares = RowShares::new(&mut graph, 300, 2);
    assert_eq!(shares.iter().count(), 4);
    let of_rows = shares.add_variable(&mut graph, "of rows", DType::I32, &[300])?;
    shares.add_vertices(&mut graph, set, &codelet, &[&of_rows, &x], &[&all])?;
    let of_elements = graph.add_like("of elements", DType::I32, &x)?;
    add_elementwise_vertices(&mut graph, set, &codelet, &[&of_elements, &x], &[&all])?;
    for (tile, rows) in shares.iter() {
        assert_eq!(graph.tile_of(&of_rows, rows.end - 1)?, tile);
    }

    graph.add_host_read("of rows", &of_rows)?;
    graph.add_host_read("of elements", &of_elements)?;
    let mut program = Program::new();
    program.execute(set);
    let mut engine = run(&graph, program, EngineOptions::default())?;
    let sums: Vec<i32> = (0..300).map(|row| 2 * row + 303).collect();
    assert_eq!(engine.read("of rows")?, Array::new(&[300], &sums)?);
    let raised: Vec<i32> = (0..300).flat_map(|row| [row + 3, row + 303]).collect();
    assert_eq!(engine.read("of elements")?, Array::new(&[300, 2], &raised)?);
    Ok(())
}

#[test]
fn tensors_that_do_not_fit_the_shares_are_refused() -> Result<()> {
    let (mut graph, codelet) = (graph(2), Arc::new(Sums));
    let (six, seven) = (counting(&mut graph, &[6])?, counting(&mut graph, &[7])?);
    let (set, shares) = (graph.add_compute_set("sums"), RowShares::new(&mut graph, 3, 2));
    let refusals = [
        (shares.add_variable(&mut graph, "y", DType::I32, &[7]).map(drop), "[7] does not divide into 3 rows"),
        (shares.add_vertices(&mut graph, set, &codelet, &[&six, &seven], &[&six]), "[7] does not divide"),
        (add_elementwise_vertices(&mut graph, set, &codelet, &[&six, &seven], &[&six]), "differ in shape"),
        (add_elementwise_vertices(&mut graph, set, &codelet, &[], &[&six]), "no tensor to share out"),
    ];
    for (result, words) in refusals {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    Ok(())
}
