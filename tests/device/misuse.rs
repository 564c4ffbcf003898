//! Each mistake gets a typed error that names the thing and the cause.

use tilewright::DType::{F16, F32, I32, I64, U8};
use tilewright::{Linear, compile};

use super::*;

#[test]
fn views_refuse_axes_and_indices_that_are_not_there() -> Result<()> {
    let mut graph = Graph::new(target());
    let x = graph.add_variable("x", F32, &[2, 3])?;
    assert_refused!(x.slice(2, 0..1), Shape, "slice", "[2, 3] has no axis 2");
    assert_refused!(x.slice(1, 1..usize::MAX), Shape, "slice", "not within axis 1");
    assert_refused!(x.slice_step(1, 0..3, 0), Shape, "step is 0");
    assert_refused!(x.block(&[0..1, 0..1, 0..1]), Shape, "no axis 2");
    assert_refused!(x.index(0, 2), Shape, "index", "2 is not within axis 0");
    assert_refused!(x.reverse(usize::MAX), Shape, "reverse", "no axis");
    assert_refused!(x.permute(&[1, 1]), Shape, "permute", "[1, 1]");
    assert_refused!(x.move_axis(0, 2), Shape, "no axis 2");
    assert_refused!(x.flatten().transpose(), Shape, "fewer than two axes");
    assert_refused!(x.reshape(&[4]), Shape, "[2, 3] and [4]");
    assert_refused!(x.broadcast(&[4, 3]), Shape, "[2, 3] does not stretch to [4, 3]");
    assert_refused!(Tensor::concat(&[], 0), Shape, "no tensors");
    assert_refused!(Tensor::concat(&[x.clone(), x.flatten()], 0), Shape, "[6] does not join [2, 3]");
    assert_refused!(
        Tensor::concat(&[x.clone(), graph.add_variable("h", F16, &[2, 3])?], 0),
        Type,
        "f16",
        "f32"
    );
    assert_refused!(graph.tile_of(&x, usize::MAX), Shape, "has no element");
    assert_eq!(x.slice_step(1, 0..3, usize::MAX)?.shape(), [2, 1]);
    Ok(())
}

#[test]
fn steps_refuse_other_shapes_and_types() {
    let mut graph = Graph::new(target());
    let [a, b] = [3, 4].map(|len| on_tile(&mut graph, "floats", F32, len, 0));
    let (counts, mut p) = (on_tile(&mut graph, "counts", I32, 3, 0), Program::new());
    assert_refused!(p.copy(&a, &b), Shape, "copy", "f32 [3]", "f32 [4]");
    assert_refused!(p.copy(&a, &counts), Type, "copy", "f32 [3]", "i32 [3]");
    assert_refused!(p.abort_if(&a.index(0, 0).unwrap(), ""), Type, "predicate", "f32");
    assert_refused!(p.repeat_while(Program::new(), &counts, Program::new()), Shape, "predicate", "[3]");

    let (set, codelet) = (graph.add_compute_set("squares"), Arc::new(square(F32)));
    let mut add = |tile, tensors: &[&Tensor]| graph.add_vertex(set, TileId::new(tile), &codelet, tensors);
    assert_refused!(add(0, &[&a]), Invalid, "'square' in 'squares'", "2 fields", "1 tensors");
    assert_refused!(add(0, &[&a, &counts]), Type, "'square'", "field 'y' takes f32, not i32");
    assert_refused!(add(4, &[&a, &b]), Invalid, "tile4", "4 tiles");
    p.execute(set);
    assert!(engine(&graph, &[p]).unwrap().run(0).is_ok(), "a refused call leaves nothing behind");
}

#[test]
fn every_element_needs_a_tile_that_exists() -> Result<()> {
    let mut graph = Graph::new(target());
    let x = graph.scoped("layer", |graph| graph.add_variable("weights", F32, &[10]))?;
    assert_refused!(graph.map_to_tile(&x, TileId::new(4)), Invalid, "tile4", "4 tiles");
    let beyond = Linear::default().first_tile(TileId::new(4));
    assert_refused!(graph.map_linearly_with(&x, beyond), Invalid, "tile4", "4 tiles");
    graph.map_linearly(&x.slice(0, 0..7)?)?;
    assert_refused!(compile(&graph, &[]), Unmapped, "element 7", "'layer/weights'");
    assert_refused!(graph.tile_of(&x, 8), Unmapped, "element 8");
    Ok(())
}

#[test]
fn a_race_names_the_element_and_both_fields() -> Result<()> {
    let mut graph = Graph::new(target());
    let x = on_tile(&mut graph, "x", F32, 12, 0);
    let (set, codelet) = (graph.add_compute_set("chain"), Arc::new(square(F32)));
    graph.add_vertex(set, TileId::new(1), &codelet, &[&x.slice(0, 0..3)?, &x.slice(0, 3..6)?])?;
    graph.add_vertex(set, TileId::new(2), &codelet, &[&x.slice(0, 5..8)?, &x.slice(0, 9..12)?])?;
    assert_refused!(
        compile(&graph, &[program(|p| p.execute(set))]),
        Race,
        "'chain'",
        "element 5 of 'x'",
        "written by field 'y' of 'square' on tile1",
        "read by field 'x' of 'square' on tile2"
    );
    Ok(())
}

#[test]
fn neither_a_constant_nor_a_repeated_element_can_be_written() -> Result<()> {
    let mut graph = Graph::new(target());
    let x = on_tile(&mut graph, "x", I32, 2, 0);
    let table = graph.add_constant("table", &ints(&[1, 2]))?;
    graph.map_linearly(&table)?;
    let stream = graph.add_input_stream("in", I32, 2)?;
    let twice = x.index(0, 1)?.broadcast(&[2])?;
    for (to, name, cause) in [(&twice, "'x'", "element 1 more than once"), (&table, "'table'", "constant")] {
        let writers =
            [copy(&x, to), program(|p| p.stream_in(stream, to)), vertex(&mut graph, 0, decrement(), &[to])];
        for writer in writers {
            assert_refused!(compile(&graph, &[writer]), AliasedWrite, name, cause);
        }
    }
    assert_refused!(graph.initialise(&table, &ints(&[3, 4]), false), AliasedWrite, "'table'", "constant");
    graph.add_host_write("entries", &table)?;
    assert_refused!(compile(&graph, &[]), AliasedWrite, "entries", "constant");
    Ok(())
}

#[test]
fn handles_of_another_graph_are_refused() -> Result<()> {
    let (mut graph, mut other) = (Graph::new(target()), Graph::new(target()));
    let [own, alien] = [&mut graph, &mut other].map(|graph| on_tile(graph, "x", I32, 1, 0));
    let (own_set, alien_set) = (graph.add_compute_set("set"), other.add_compute_set("set"));
    let (input, output) = (graph.add_input_stream("in", I32, 1)?, graph.add_output_stream("out", I32, 1)?);
    let (alien_input, function) =
        (other.add_input_stream("in", I32, 1)?, other.add_function(Program::new())?);
    let (tile, codelet) = (TileId::new(0), Arc::new(decrement()));
    let compiled = |graph: &Graph, program| compile(graph, &[program]).map(drop);
    let refusals = [
        ("tensor", graph.map_linearly(&alien)),
        ("tensor", graph.tile_of(&alien, 0).map(drop)),
        ("tensor", graph.add_like("y", I32, &alien).map(drop)),
        ("tensor", graph.initialise(&alien, &ints(&[1]), false)),
        ("tensor", graph.add_host_read("x", &alien)),
        ("tensor", graph.add_host_write("x", &alien)),
        ("tensor", graph.add_vertex(own_set, tile, &codelet, &[&alien])),
        ("compute set", graph.add_vertex(alien_set, tile, &codelet, &[&own])),
        ("tensor", compiled(&graph, copy(&alien, &own))),
        ("tensor", compiled(&graph, copy(&own, &alien))),
        ("tensor", compiled(&graph, program(|p| p.discard(&alien)))),
        ("tensor", compiled(&graph, program(|p| p.stream_in(input, &alien)))),
        ("tensor", compiled(&graph, program(|p| p.stream_out(&alien, output)))),
        ("tensor", compiled(&graph, program(|p| p.abort_if(&alien, "").unwrap()))),
        ("stream", compiled(&graph, program(|p| p.stream_in(alien_input, &own)))),
        ("compute set", compiled(&graph, program(|p| p.execute(alien_set)))),
        ("function", compiled(&graph, program(|p| p.call(function)))),
    ];
    for (thing, result) in refusals {
        assert_refused!(result, Invalid, thing, "another graph");
    }
    assert_refused!(Tensor::concat(&[own, alien], 0), Invalid, "different graphs");
    Ok(())
}

#[test]
fn huge_sizes_meet_a_limit_before_any_allocation() -> Result<()> {
    let (mut graph, huge) = (Graph::new(target()), usize::MAX);
    let one = on_tile(&mut graph, "one", U8, 1, 0);
    assert_refused!(graph.add_variable("big", I64, &[huge, huge, huge]), TooLarge, "'big'", "2147483647");
    assert_refused!(graph.add_variable("hollow", F32, &[0, huge]), TooLarge, "'hollow'");
    assert_refused!(graph.add_variable("deep", F32, &[1; 33]), TooLarge, "'deep'", "rank", "32");
    assert_refused!(graph.add_input_stream("flood", I64, huge), TooLarge, "'flood'", "134217728");
    assert_refused!(one.broadcast(&[1 << 31]), TooLarge, "u8 [2147483648]");
    assert_refused!(one.reshape(&[1 << 32, 1 << 32]), TooLarge, "size in bytes");
    let half = one.broadcast(&[1 << 30])?;
    assert_refused!(Tensor::concat(&[half.clone(), half], 0), TooLarge, "size in bytes");
    assert_refused!(Array::zeros(F32, &[huge]), TooLarge, "size in bytes");
    assert_refused!(target().with_tiles(huge), TooLarge, "tile count", "65536");
    assert_refused!(target().with_tiles(0), Invalid, "at least one tile");
    assert_refused!(target().with_tile_bytes(huge), TooLarge, "memory per tile");
    assert_refused!(Graph::replicated(target(), huge), TooLarge, "replica count", "1024");
    assert_refused!(Graph::replicated(target(), 0), Invalid, "at least one replica");
    let options = EngineOptions::default().threads(huge);
    assert_refused!(Engine::with_options(&compile(&graph, &[])?, options), TooLarge, "thread count");
    graph.map_linearly_with(&one, Linear::default().grain(huge).minimum(huge))
}

#[test]
fn buffers_past_four_gigabytes_are_out_of_memory() -> Result<()> {
    let mut graph = Graph::new(target());
    let wide = on_tile(&mut graph, "one", U8, 1, 0).broadcast(&[i32::MAX as usize])?;
    let reader = Custom { name: "reader", fields: vec![Field::input("x", U8); 4], run: |_, _| Ok(()) };
    let read = vertex(&mut graph, 3, reader, &[&wide; 4]);
    assert_refused!(
        checked(&graph, &[read]),
        OutOfMemory,
        "tile3",
        "exchange buffers of reader' (8589934592)"
    );
    Ok(())
}

#[test]
fn nesting_works_up_to_its_limit() -> Result<()> {
    let mut graph = Graph::new(target());
    let x = visible(&mut graph, "x", I32, 1, 0);
    let mut nested = vertex(&mut graph, 0, decrement(), &[&x]);
    for level in 0..128 {
        nested = match level % 3 {
            0 => repeat(1, nested),
            1 => program(|p| p.if_else(&x, nested, Program::new()).unwrap()),
            _ => program(|p| p.call(graph.add_function(nested).unwrap())),
        };
    }
    assert_refused!(Program::new().repeat(1, nested.clone()), TooLarge, "nesting", "128");
    assert_refused!(graph.add_function(nested.clone()), TooLarge, "nesting", "128");
    let mut engine = engine(&graph, &[nested])?;
    engine.write("x", &ints(&[5]))?;
    engine.run(0)?;
    assert_eq!(values(engine.read("x")), [4]);
    Ok(())
}

#[test]
fn calls_that_double_at_every_level_meet_a_limit() -> Result<()> {
    let mut graph = Graph::new(target());
    let mut calls = Program::new();
    for _ in 0..100 {
        let function = graph.add_function(calls)?;
        calls = program(|p| (0..2).for_each(|_| p.call(function)));
    }
    assert_refused!(compile(&graph, &[calls]), TooLarge, "calls written out");
    Ok(())
}

#[test]
fn a_chain_of_views_may_be_very_long() -> Result<()> {
    let mut graph = Graph::new(target());
    let mut view = visible(&mut graph, "x", I32, 6, 0);
    let y = visible(&mut graph, "y", I32, 6, 1);
    let mut expected = [0, 1, 2, 3, 4, 5];
    for _ in 0..20_001 {
        view = view.reshape(&[2, 3])?.transpose()?.flatten();
        view = Tensor::concat(&[view.slice(0, 1..6)?, view.slice(0, 0..1)?], 0)?;
        expected = [3, 1, 4, 2, 5, 0].map(|index| expected[index]);
    }
    let mut engine = engine(&graph, &[copy(&view, &y)])?;
    engine.write("x", &ints(&[0, 1, 2, 3, 4, 5]))?;
    engine.run(0)?;
    assert_eq!(values(engine.read("y")), expected);
    Ok(())
}

#[test]
fn empty_tensors_go_everywhere() -> Result<()> {
    let mut graph = Graph::new(target());
    let none = graph.add_variable("none", I32, &[3, 0])?;
    let view =
        Tensor::concat(&[none.clone(), none.reverse(1)?], 0)?.transpose()?.broadcast(&[2, 0, 6])?.flatten();
    let like = graph.add_like("like", I32, &view)?;
    graph.add_host_read("view", &view)?;
    graph.add_host_write("view", &view)?;
    let (input, output) = (graph.add_input_stream("in", I32, 0)?, graph.add_output_stream("out", I32, 0)?);
    let mut steps = sequence([copy(&view, &like), vertex(&mut graph, 2, decrement(), &[&view])]);
    steps.stream_in(input, &none);
    steps.stream_out(&like, output);
    steps.discard(&view);
    let mut engine = engine(&graph, &[steps])?;
    engine.connect_input("in", tilewright::Source::circular(&ints(&[])))?;
    engine.connect_output("out", tilewright::Sink::circular(2))?;
    engine.write("view", &ints(&[]))?;
    engine.run(0)?;
    assert_eq!(engine.read("view")?, ints(&[]));
    assert_eq!(engine.output("out")?.shape(), [2, 1, 0]);
    Ok(())
}

#[test]
fn the_host_must_use_the_declared_names_and_shapes() -> Result<()> {
    let mut graph = Graph::new(target());
    let x = visible(&mut graph, "x", I32, 2, 0);
    assert_refused!(graph.add_host_read("x", &x), Invalid, "host read 'x'", "already taken");
    let mut engine = engine(&graph, &[Program::new()])?;
    assert_refused!(engine.run(1), Unknown, "program '1'");
    assert_refused!(engine.read("y"), Unknown, "host read 'y'");
    assert_refused!(engine.read_replica(1, "x"), Unknown, "replica '1'");
    assert_refused!(engine.write("y", &ints(&[1, 2])), Unknown, "host write 'y'");
    assert_refused!(engine.write("x", &ints(&[1])), Shape, "'x'", "[2]", "[1]");
    assert_refused!(engine.write("x", &Array::zeros(F32, &[2])?), Type, "'x'", "i32", "f32");
    assert_refused!(engine.read("x")?.as_slice::<f32>(), Type, "i32", "f32");
    assert_refused!(Array::new(&[3], &[1, 2]), Shape, "3 elements, not 2");
    assert_refused!("mk3".parse::<Target>(), Invalid, "'mk3'", "mk1, mk2 or bow");
    Ok(())
}

#[test]
fn a_codelet_that_misuses_its_fields_stops_the_run() -> Result<()> {
    type Run = fn(&mut Fields, &mut Worker) -> Result<(), Fault>;
    let mistakes: [(Run, _); 6] = [
        (|f, _| f.input::<i32>(0).map(drop), "field 0 holds f32, not i32"),
        (|f, _| f.input::<f32>(1).map(drop), "field 1 is not an input"),
        (|f, _| f.output::<f32>(0).map(drop), "field 0 is an input"),
        (|f, _| f.output::<f32>(1).and(f.output::<f32>(1)).map(drop), "field 1 was already taken"),
        (|f, _| f.floats(2).map(drop), "no field 2"),
        (|_, _| Err(Fault::new("label 12 is out of range")), "label 12 is out of range"),
    ];
    for (run, cause) in mistakes {
        let mut graph = Graph::new(target());
        let [x, y] = ["x", "y"].map(|name| on_tile(&mut graph, name, F32, 1, 0));
        let step = vertex(&mut graph, 3, Custom { run, ..square(F32) }, &[&x, &y]);
        assert_refused!(engine(&graph, &[step])?.run(0), Fault, "'square'", "tile3", cause);
    }
    Ok(())
}

#[test]
fn a_view_that_is_shuffled_down_to_single_elements_is_refused() -> tilewright::Result<()> {
    let (mut graph, shape) = (Graph::new(Target::mk2().with_tiles(1)?), [20011, 19997]);
    let plain = graph.add_spread("plain", DType::U8, &shape)?;
    let shuffled = (0..6).try_fold(plain, |view, _| view.permute(&[1, 0])?.reshape(&shape));
    let refusal = shuffled.and_then(|view| graph.map_to_tile(&view, TileId::new(0))).unwrap_err().to_string();
    assert!(refusal.contains("strided regions") && refusal.contains("limit"), "{refusal}");
    Ok(())
}
