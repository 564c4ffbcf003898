use std::sync::mpsc;

use tilewright::DType::{F32, I32};
use tilewright::{Sink, Source};

use super::*;

/// Program 0 passes one transfer of two i32 from `in` to `out`. Program 1 uses no stream.
pub fn relay(mut graph: Graph, broadcast: bool) -> Result<Engine> {
    let x = on_tile(&mut graph, "x", I32, 2, 1);
    let add_input = if broadcast { Graph::add_broadcast_stream } else { Graph::add_input_stream };
    let (input, output) = (add_input(&mut graph, "in", I32, 2)?, graph.add_output_stream("out", I32, 2)?);
    let mut pass = Program::new();
    pass.stream_in(input, &x);
    pass.stream_out(&x, output);
    engine(&graph, &[pass, Program::new()])
}

#[test]
fn circular_buffers_wrap_and_keep_their_place_between_runs() -> Result<()> {
    let mut engine = relay(Graph::new(target()), false)?;
    engine.connect_input("in", Source::circular(&ints(&[1, 2, 3, 4, 5, 6])))?;
    engine.connect_output("out", Sink::circular(2))?;
    for expected in [[1, 2, 0, 0], [1, 2, 3, 4], [5, 6, 3, 4], [5, 6, 1, 2]] {
        engine.run(0)?;
        engine.run(1)?;
        assert_eq!(values(engine.output("out")), expected);
    }
    engine.connect_input("in", Source::circular(&ints(&[7, 8, 9, 10])))?;
    engine.run(0)?;
    assert_eq!(values(engine.output("out")), [7, 8, 1, 2], "a new source starts at its beginning");
    Ok(())
}

#[test]
fn fixed_buffers_serve_every_transfer() -> Result<()> {
    let mut engine = relay(Graph::new(target()), false)?;
    engine.connect_output("out", Sink::fixed())?;
    for data in [[1, 2], [3, 4]] {
        engine.connect_input("in", Source::fixed(&ints(&data)))?;
        for _ in 0..2 {
            engine.run(0)?;
            assert_eq!(values(engine.output("out")), data);
        }
    }
    Ok(())
}

#[test]
fn callbacks_see_each_transfer_and_can_fail_one() -> Result<()> {
    let mut engine = relay(Graph::new(target()), false)?;
    let (mut calls, (sender, received)) = (0, mpsc::channel());
    let source = Source::callback(move |_, chunk: &mut [i32]| {
        calls += 1;
        chunk.fill(calls);
        if calls == 2 { Err(Fault::new("the disk is gone")) } else { Ok(()) }
    });
    engine.connect_input("in", source)?;
    let sink = move |_, chunk: &[i32]| sender.send(chunk.to_vec()).map_err(|_| Fault::new("nobody listens"));
    engine.connect_output("out", Sink::callback(sink))?;
    engine.run(0)?;
    assert_refused!(engine.run(0), Stream, "'in'", "the disk is gone");
    engine.run(0)?;
    assert_eq!(received.try_iter().collect::<Vec<_>>(), [[1, 1], [3, 3]]);
    drop(received);
    assert_refused!(engine.run(0), Stream, "'out'", "nobody listens");
    assert_refused!(engine.output("out"), Stream, "'out'", "no output buffer");
    Ok(())
}

#[test]
fn callbacks_stay_on_the_callers_thread_between_steps_that_are_spread() -> Result<()> {
    let (mut graph, mut round, mut program) = (Graph::new(target()), Program::new(), Program::new());
    let (x, y) = (graph.add_spread("x", DType::I32, &[4096])?, graph.add_spread("y", DType::I32, &[4096])?);
    round.stream_in(graph.add_input_stream("in", DType::I32, x.len())?, &x);
    round.copy(&x.reverse(0)?, &y)?;
    round.stream_out(&y, graph.add_output_stream("out", DType::I32, y.len())?);
    program.repeat(2, round)?;
    let options = tilewright::EngineOptions::default().threads(2).always_parallel(true);
    let mut engine = Engine::with_options(&tilewright::compile(&graph, &[program])?, options)?;
    let (sender, received) = mpsc::channel();
    let sink = move |_, chunk: &[i32]| {
        sender.send((std::thread::current().id(), chunk[0])).map_err(|_| Fault::new("nobody listens"))
    };
    engine.connect_input("in", Source::circular(&ints(&Vec::from_iter(0..8192))))?;
    engine.connect_output("out", Sink::callback(sink))?;
    engine.run(0)?;
    let caller = std::thread::current().id();
    assert_eq!(received.try_iter().collect::<Vec<_>>(), [(caller, 4095), (caller, 8191)]);
    Ok(())
}

#[test]
fn an_unconnected_stream_is_refused_before_anything_runs() -> Result<()> {
    let mut engine = relay(Graph::new(target()), false)?;
    engine.run(1)?;
    engine.connect_input("in", Source::circular(&ints(&[1, 2, 3, 4])))?;
    assert_refused!(engine.run(0), Stream, "'out'", "not connected");
    assert_refused!(engine.output("out"), Stream, "'out'", "not connected");
    engine.connect_output("out", Sink::fixed())?;
    engine.run(0)?;
    assert_eq!(values(engine.output("out")), [1, 2]);
    Ok(())
}

#[test]
fn the_host_side_must_fit_the_stream() -> Result<()> {
    let mut engine = relay(Graph::new(target()), false)?;
    let sources = [
        (Source::circular(&ints(&[])), "0 elements"),
        (Source::circular(&ints(&[1, 2, 3])), "3 elements are not one or more whole transfers of 2"),
        (Source::fixed(&ints(&[1])), "takes 2 elements, but the buffer has 1"),
        (Source::fixed(&Array::zeros(F32, &[2])?), "i32, not f32"),
        (Source::callback(|_, _: &mut [u8]| Ok(())), "i32, not u8"),
    ];
    for (source, cause) in sources {
        assert_refused!(engine.connect_input("in", source), Stream, "'in'", cause);
    }
    let sinks = [
        (Sink::circular(0), "no room"),
        (Sink::circular(usize::MAX), "too large"),
        (Sink::callback(|_, _: &[f32]| Ok(())), "i32, not f32"),
    ];
    for (sink, cause) in sinks {
        assert_refused!(engine.connect_output("out", sink), Stream, "'out'", cause);
    }
    assert_refused!(engine.connect_output("in", Sink::fixed()), Stream, "'in'", "it is an input");
    assert_refused!(engine.connect_input("out", Source::fixed(&ints(&[1, 2]))), Stream, "it is an output");
    assert_refused!(engine.connect_output("outt", Sink::fixed()), Unknown, "stream 'outt'");
    Ok(())
}

#[test]
fn the_tensor_must_fit_the_stream() -> Result<()> {
    let mut graph = Graph::new(target());
    let stream = graph.add_input_stream("in", I32, 2)?;
    assert_refused!(graph.add_output_stream("in", I32, 2), Invalid, "stream 'in'", "already taken");
    for (dtype, len, described) in [(I32, 3, "i32 [3]"), (F32, 2, "f32 [2]")] {
        let x = on_tile(&mut graph, "x", dtype, len, 0);
        let load = program(|p| p.stream_in(stream, &x));
        assert_refused!(checked(&graph, &[load]), Stream, "'in'", "2 of i32", described);
    }
    Ok(())
}
