use tilewright::DType::I32;

use super::*;

#[test]
fn a_while_loop_follows_what_its_body_computes() -> Result<()> {
    let mut graph = Graph::new(target());
    let x = visible(&mut graph, "x", I32, 2, 0);
    let (body, mut countdown) = (vertex(&mut graph, 1, decrement(), &[&x]), Program::new());
    countdown.repeat_while(Program::new(), &x.index(0, 0)?, body)?;
    let mut engine = engine(&graph, &[countdown])?;
    for rounds in [0, 1, 300] {
        engine.write("x", &ints(&[rounds, 0]))?;
        engine.run(0)?;
        assert_eq!(values(engine.read("x")), [0, -rounds]);
    }
    Ok(())
}

#[test]
fn an_abort_keeps_what_was_done_and_leaves_the_engine_usable() -> Result<()> {
    let mut graph = Graph::new(target());
    let x = visible(&mut graph, "x", I32, 1, 0);
    let mut body = vertex(&mut graph, 0, decrement(), &[&x]);
    body.abort_if(&x, "x is not 0")?;
    let mut engine = engine(&graph, &[repeat(2, body)])?;
    engine.write("x", &ints(&[2]))?;
    for left in [1, -1] {
        assert_refused!(engine.run(0), Aborted, "x is not 0");
        assert_eq!(values(engine.read("x")), [left]);
    }
    Ok(())
}

#[test]
fn the_round_limit_counts_all_loops_of_one_run() -> Result<()> {
    let mut graph = Graph::new(target());
    let x = visible(&mut graph, "x", I32, 1, 0);
    let mut program = repeat(3, vertex(&mut graph, 0, decrement(), &[&x]));
    program.repeat_while(Program::new(), &x, vertex(&mut graph, 1, decrement(), &[&x]))?;
    let executable = tilewright::compile(&graph, &[program])?;
    let mut engine = Engine::with_options(&executable, EngineOptions::default().round_limit(10))?;
    engine.write("x", &ints(&[11]))?;
    assert_refused!(engine.run(0), Runaway, "does not end", "10 times");
    assert_eq!(values(engine.read("x")), [1]);
    engine.write("x", &ints(&[10]))?;
    engine.run(0)
}
