//! Collectives under control flow that differs between replicas.

use tilewright::kernels::{self, Binary, Collective, Groups};
use tilewright::{DType, Engine, EngineOptions, Error, Graph, Program, Result, Target, Tensor};

use super::run;

/// Four replicas, of which those below `entering` run `then` and the rest `otherwise`. Each arm gets the
/// replica's index and a variable for its result.
fn branch(
    entering: u32,
    then: impl FnOnce(&mut Graph, &mut Program, &Tensor, &Tensor) -> Result<()>,
    otherwise: impl FnOnce(&mut Graph, &mut Program, &Tensor, &Tensor) -> Result<()>,
) -> Result<Engine> {
    let mut graph = Graph::replicated(Target::mk2().with_tiles(3)?, 4)?;
    let (index, limit) = (graph.add_replica_index()?, graph.add_scalar(DType::U32, entering.into())?);
    let result = graph.add_spread("result", DType::U32, &[])?;
    graph.add_host_read("result", &result)?;
    let (mut program, mut first, mut second) = (Program::new(), Program::new(), Program::new());
    let enters = kernels::binary(&mut graph, &mut program, Binary::Less, &index, &limit)?;
    then(&mut graph, &mut first, &index, &result)?;
    otherwise(&mut graph, &mut second, &index, &result)?;
    program.if_else(&enters, first, second)?;
    run(&graph, program, EngineOptions::default())
}

fn combine(
    op: Collective,
    groups: Groups,
) -> impl FnOnce(&mut Graph, &mut Program, &Tensor, &Tensor) -> Result<()> {
    move |graph, program, index, result| {
        let combined = kernels::all_reduce(graph, program, op, index, groups)?;
        program.copy(&combined, result)
    }
}

fn results(mut engine: Engine) -> [u32; 4] {
    [0, 1, 2, 3].map(|replica| engine.read_replica(replica, "result").unwrap().as_slice().unwrap()[0])
}

#[test]
fn a_replica_that_skips_a_collective_is_an_error_and_not_a_hang() {
    let error = branch(3, combine(Collective::Add, Groups::ALL), |_, _, _, _| Ok(())).unwrap_err();
    assert!(matches!(error, Error::Divergence { .. }));
    let message = error.to_string();
    assert!(message.contains("replica 0 waits") && message.contains("replica 3 has finished"), "{message}");
}

#[test]
fn replicas_at_different_collectives_are_an_error() {
    let error =
        branch(2, combine(Collective::Add, Groups::ALL), combine(Collective::Add, Groups::ALL)).unwrap_err();
    assert!(error.to_string().contains("replica 2 waits"), "{error}");
}

#[test]
fn whole_groups_may_take_different_paths() {
    let pairs = Groups::consecutive(2);
    let engine = branch(2, combine(Collective::Add, pairs), combine(Collective::Mul, pairs)).unwrap();
    assert_eq!(results(engine), [1, 1, 6, 6]);
}

#[test]
fn integers_combine_exactly() {
    let expected =
        [(Collective::Mean, 1), (Collective::SumOfSquares, 14), (Collective::Max, 3), (Collective::And, 0)];
    for (op, value) in expected {
        assert_eq!(results(branch(4, combine(op, Groups::ALL), |_, _, _, _| Ok(())).unwrap()), [value; 4]);
    }
}

#[test]
fn groups_must_divide_the_replicas() {
    for groups in [
        Groups::consecutive(3),
        Groups::consecutive(0),
        Groups::strided(2, 0),
        Groups::strided(usize::MAX, 2),
    ] {
        let error = branch(4, combine(Collective::Add, groups), |_, _, _, _| Ok(())).unwrap_err();
        assert!(error.to_string().contains("do not divide 4 replicas"), "{error}");
    }
}
