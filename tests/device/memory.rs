use tilewright::DType::{F32, I32};
use tilewright::{Error, MemoryKind, Profile, compile};

use super::*;

fn bytes(graph: &Graph, programs: &[Program], kind: MemoryKind) -> Vec<u64> {
    checked(graph, programs).unwrap().memory().of_kind(kind)
}

#[test]
fn values_last_from_run_to_run_and_from_program_to_program() -> Result<()> {
    let mut graph = Graph::new(target());
    let [counter, scratch] = ["counter", "scratch"].map(|name| on_tile(&mut graph, name, I32, 1, 0));
    let shown = visible(&mut graph, "shown", I32, 1, 1);
    let start = graph.add_scalar(I32, 10.0)?.flatten();
    let programs = [
        copy(&start, &counter),
        sequence([copy(&start, &scratch), vertex(&mut graph, 2, decrement(), &[&counter])]),
        copy(&counter, &shown),
    ];
    let mut engine = engine(&graph, &programs)?;
    [0, 1, 1, 1, 2].into_iter().try_for_each(|program| engine.run(program))?;
    assert_eq!(values(engine.read("shown")), [7]);
    Ok(())
}

#[test]
fn a_chain_of_temporaries_needs_room_for_two() {
    let mut graph = Graph::new(target());
    let ends = visible(&mut graph, "ends", F32, 1000, 1);
    let links: Vec<_> = (0..50).map(|_| on_tile(&mut graph, "link", F32, 1000, 0)).collect();
    let chain = [std::slice::from_ref(&ends), &links, std::slice::from_ref(&ends)].concat();
    let pass = sequence(chain.windows(2).map(|pair| copy(&pair[0], &pair[1])));
    for programs in [vec![pass.clone()], vec![repeat(9, pass.clone())], vec![pass.clone(), pass.clone()]] {
        assert_eq!(bytes(&graph, &programs, MemoryKind::Temporaries), [8000, 0, 0, 0]);
        assert_eq!(bytes(&graph, &programs, MemoryKind::Variables), [0, 4000, 0, 0]);
    }
    let read_back = sequence(links.iter().map(|link| copy(link, &ends)));
    assert_eq!(bytes(&graph, &[sequence([pass, read_back])], MemoryKind::Temporaries)[0], 200_000);
}

#[test]
fn a_tile_is_counted_where_most_is_live_and_not_where_its_highest_block_is_placed() -> Result<()> {
    let mut graph = Graph::new(target());
    let far = visible(&mut graph, "far", F32, 1200, 1);
    let [first, pin, second, late] = [("first", 1000), ("pin", 2), ("second", 1000), ("late", 1200)]
        .map(|(name, len)| on_tile(&mut graph, name, F32, len, 0));
    let outside = |x: &Tensor| far.slice(0, 0..x.len()).unwrap();
    let (write, read) = (|x| copy(&outside(x), x), |x| copy(x, &outside(x)));
    // With `pin` above the hole that `first` leaves, `late` reaches higher than `second` did.
    let early = [write(&first), write(&pin), write(&second), read(&first), read(&second)];
    let steps = sequence(early.into_iter().chain([write(&late), read(&late), read(&pin)]));
    let memory = checked(&graph, std::slice::from_ref(&steps))?.memory().clone();
    assert_eq!([MemoryKind::Temporaries, MemoryKind::Gaps].map(|kind| memory.of_kind(kind)[0]), [8008, 800]);
    assert_eq!(memory.need().step.as_deref(), Some("copy to second"));

    // Where the gaps alone would overflow the tile, its blocks are packed again.
    let tight =
        CompileOptions::default().check_plans(true).tile_bytes(memory.bytes_per_tile()[0] as usize - 1);
    assert_eq!(compile_with(&graph, &[steps], tight)?.memory().of_kind(MemoryKind::Gaps)[0], 0);
    Ok(())
}

#[test]
fn small_variables_go_to_the_tiles_that_hold_least() -> Result<()> {
    let mut graph = Graph::new(target());
    for (tile, len) in [(0, 30), (1, 100), (3, 10)] {
        on_tile(&mut graph, "held", F32, len, tile);
    }
    let mut next = || graph.add_spread("small", F32, &[25]).and_then(|small| graph.tile_of(&small, 0));
    assert_eq!([next()?, next()?, next()?, next()?].map(TileId::index), [2, 3, 2, 0]);
    Ok(())
}

#[test]
fn a_variable_filled_in_pieces_is_temporary_only_after_a_discard() -> Result<()> {
    let mut graph = Graph::new(target());
    let (x, y) = (visible(&mut graph, "x", F32, 8, 1), on_tile(&mut graph, "y", F32, 8, 0));
    let half = |range: std::ops::Range<usize>| {
        Ok::<_, Error>(copy(&x.slice(0, range.clone())?, &y.slice(0, range)?))
    };
    let pieces = [sequence([half(0..4)?, half(4..8)?, copy(&y, &x)])];
    assert_eq!(bytes(&graph, &pieces, MemoryKind::Variables)[0], 32);
    let discarded = [sequence([program(|p| p.discard(&y)), pieces[0].clone()])];
    assert_eq!(bytes(&graph, &discarded, MemoryKind::Variables)[0], 0);
    assert_eq!(bytes(&graph, &discarded, MemoryKind::Temporaries)[0], 32);
    Ok(())
}

#[test]
fn a_full_tile_is_an_error_unless_only_the_profile_is_wanted() -> Result<()> {
    let mut graph = Graph::new(target());
    on_tile(&mut graph, "weights", F32, 100_000, 2);
    on_tile(&mut graph, "momentum", F32, 60_000, 2);
    assert_refused!(
        compile(&graph, &[]),
        OutOfMemory,
        "tile2",
        "needs 640000 bytes and has 638976",
        "'weights' (400000), 'momentum' (240000)"
    );
    let executable =
        compile_with(&graph, &[Program::new()], CompileOptions::default().allow_out_of_memory(true))?;
    assert!(!executable.memory().fits());
    assert_eq!(executable.memory().bytes_per_tile(), [0, 0, 640_000, 0]);
    assert!(Profile::estimate(&executable, 0)?.to_string().contains("tiles out of memory: 1"));
    assert_refused!(Engine::new(&executable), OutOfMemory, "tile2");
    Ok(())
}

#[test]
fn code_and_exchange_buffers_count_to_the_last_byte() -> Result<()> {
    let compiled = |tile_bytes: u64| {
        let mut graph = Graph::new(target().with_tile_bytes(tile_bytes as usize)?);
        let x = on_tile(&mut graph, "x", I32, 100, 0);
        let step = vertex(&mut graph, 3, decrement(), &[&x]);
        checked(&graph, &[step])
    };
    let memory = compiled(1 << 20)?.memory().clone();
    assert_eq!(memory.of_kind(MemoryKind::ExchangeBuffers), [0, 0, 0, 400]);
    let needed = memory.bytes_per_tile()[3];
    assert!(needed > 400 + CODE_BYTES);
    compiled(needed)?;
    assert_refused!(compiled(needed - 1), OutOfMemory, "tile3", "'code'", "exchange buffers of decrement");
    Ok(())
}

#[test]
fn a_tile_holds_each_codelet_once() {
    let mut graph = Graph::new(target());
    let (x, y) = (on_tile(&mut graph, "x", I32, 1, 0), on_tile(&mut graph, "y", F32, 0, 0));
    let mut steps = sequence([0, 0, 0, 1].map(|tile| vertex(&mut graph, tile, decrement(), &[&x])));
    steps.append(vertex(&mut graph, 1, square(F32), &[&y, &y]));
    assert_eq!(bytes(&graph, &[steps], MemoryKind::Codelets), [CODE_BYTES, 2 * CODE_BYTES, 0, 0]);
}

#[test]
fn a_repeat_or_a_function_is_compiled_once() -> Result<()> {
    let mut graph = Graph::new(target());
    let [x, y] = [0, 1].map(|tile| on_tile(&mut graph, "x", I32, 8, tile));
    let body = sequence([copy(&x, &y), copy(&y, &x)]);
    let function = graph.add_function(body.clone())?;
    let measured = |program| {
        let executable = checked(&graph, &[program]).unwrap();
        (executable.step_count(), executable.memory().of_kind(MemoryKind::ExchangeDescriptors)[0])
    };
    let (steps, descriptors) = measured(body.clone());
    assert!(steps == 2 && descriptors > 0);
    assert_eq!(measured(repeat(usize::MAX, body.clone())), (2, descriptors));
    assert_eq!(measured(program(|p| (0..10).for_each(|_| p.call(function)))), (2, descriptors));
    assert_eq!(measured(sequence(vec![body; 10])), (20, 10 * descriptors));
    Ok(())
}

#[test]
fn poison_shows_an_output_that_was_not_written() -> Result<()> {
    let lazy = || Custom { run: |_, _| Ok(()), ..square(F32) };
    for (tile, poison) in [(0, false), (0, true), (1, true)] {
        let mut graph = Graph::new(target());
        let [x, y] = ["x", "y"].map(|name| visible(&mut graph, name, F32, 1, 0));
        let steps =
            sequence([square(F32), lazy()].map(|codelet| vertex(&mut graph, tile, codelet, &[&x, &y])));
        let mut engine =
            Engine::with_options(&checked(&graph, &[steps])?, EngineOptions::default().poison(poison))?;
        engine.write("x", &Array::new(&[1], &[3.0f32])?)?;
        engine.run(0)?;
        let y = engine.read("y")?.as_slice::<f32>()?[0];
        assert!(
            if poison { y.is_nan() } else { y == 9.0 },
            "{y}: the stale value hides the bug without poison"
        );
    }
    Ok(())
}

#[test]
fn memory_starts_as_zeros_or_as_poison() -> Result<()> {
    let mut graph = Graph::new(target());
    visible(&mut graph, "x", I32, 2, 0);
    assert_eq!(values(Engine::new(&compile(&graph, &[])?)?.read("x")), [0, 0]);
    assert_eq!(values(engine(&graph, &[])?.read("x")), [-1, -1]);
    Ok(())
}

#[test]
fn the_plan_grows_with_regions_and_not_with_elements() -> Result<()> {
    let code_bytes = |side| -> Result<u64> {
        let mut graph = Graph::new(target().with_tile_bytes(1 << 30)?);
        let (x, y) = (graph.add_spread("x", F32, &[side, side])?, graph.add_spread("y", F32, &[side, side])?);
        let steps =
            [copy(&x.transpose()?, &y), copy(&x.index(0, 0)?.broadcast(&[side, side])?, &y.reverse(1)?)];
        Ok(compile(&graph, &steps)?.memory().code_bytes())
    };
    assert_eq!(code_bytes(64)?, code_bytes(16_384)?);
    Ok(())
}
