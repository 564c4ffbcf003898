use tilewright::DType::I32;
use tilewright::{Sink, Source};

use super::streams::relay;
use super::*;

#[test]
fn each_replica_has_its_own_memory_and_index() -> Result<()> {
    let mut graph = Graph::replicated(target(), 3)?;
    let (x, index) = (visible(&mut graph, "x", I32, 1, 0), graph.add_replica_index()?);
    graph.add_host_read("index", &index)?;
    let step = vertex(&mut graph, 1, decrement(), &[&x]);
    let mut engine = engine(&graph, &[step])?;
    engine.write("x", &ints(&[10]))?;
    engine.write_replica(1, "x", &ints(&[20]))?;
    engine.run(0)?;
    for (replica, expected) in [9, 19, 9].into_iter().enumerate() {
        assert_eq!(values(engine.read_replica(replica, "x")), [expected]);
        assert_eq!(engine.read_replica(replica, "index")?, Array::scalar(replica as u32));
    }
    Ok(())
}

#[test]
fn a_transfer_has_a_chunk_for_each_replica_unless_it_is_broadcast() -> Result<()> {
    for (broadcast, expected) in [(false, [1, 2, 3, 4, 5, 6, 7, 8]), (true, [1, 2, 1, 2, 3, 4, 3, 4])] {
        let mut engine = relay(Graph::replicated(target(), 2)?, broadcast)?;
        engine.connect_input("in", Source::circular(&ints(&[1, 2, 3, 4, 5, 6, 7, 8])))?;
        engine.connect_output("out", Sink::circular(2))?;
        engine.run(0)?;
        engine.run(0)?;
        assert_eq!(engine.output("out")?, Array::new(&[2, 2, 2], &expected)?);
    }
    Ok(())
}

#[test]
fn a_callback_is_told_its_replica() -> Result<()> {
    let mut engine = relay(Graph::replicated(target(), 3)?, false)?;
    let source = Source::callback(|replica, chunk: &mut [i32]| {
        chunk.fill(replica as i32);
        Ok(())
    });
    engine.connect_input("in", source)?;
    engine.connect_output("out", Sink::fixed())?;
    engine.run(0)?;
    assert_eq!(values(engine.output("out")), [0, 0, 1, 1, 2, 2]);
    Ok(())
}

#[test]
fn replicas_that_take_different_paths_see_the_same_broadcasts() -> Result<()> {
    let mut graph = Graph::replicated(target(), 3)?;
    let (rounds, x) = (visible(&mut graph, "rounds", I32, 1, 0), on_tile(&mut graph, "x", I32, 1, 1));
    let (input, output) =
        (graph.add_broadcast_stream("in", I32, 1)?, graph.add_output_stream("out", I32, 1)?);
    let mut body = vertex(&mut graph, 0, decrement(), &[&rounds]);
    body.stream_in(input, &x);
    body.stream_out(&x, output);
    let mut engine = engine(&graph, &[program(|p| p.repeat_while(Program::new(), &rounds, body).unwrap())])?;
    let mut calls = 0;
    let source = Source::callback(move |_, chunk: &mut [i32]| {
        calls += 1;
        chunk.fill(calls);
        Ok(())
    });
    engine.connect_input("in", source)?;
    engine.connect_output("out", Sink::circular(4))?;
    let runs = [
        ([1, 3, 0], [1, 1, 0, 0, 2, 0, 0, 3, 0, 0, 0, 0]),
        ([3, 1, 2], [1, 1, 1, 2, 2, 2, 3, 3, 0, 4, 4, 0]),
    ];
    for (rounds, expected) in runs {
        for (replica, count) in rounds.into_iter().enumerate() {
            engine.write_replica(replica, "rounds", &ints(&[count]))?;
        }
        engine.run(0)?;
        assert_eq!(values(engine.output("out")), expected);
    }
    Ok(())
}
